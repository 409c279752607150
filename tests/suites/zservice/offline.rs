//! `zservice render`.

use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result};
use common::{json::contains, manifest};
use serde_json::{Value, json};
use tests::Binary;
use tests::json::name_of;

use crate::support::Site;

const EXAMPLES: &str = "docs/examples/zservice";
const WEB: &str = "apiVersion: zelda.io/v1alpha1\nkind: ZService\nmetadata:\n  name: web\nspec:\n  image: app\n";

pub(crate) struct Outcome {
    pub code: i32,
    pub output: String,
    pub errors: String,
}

impl Outcome {
    fn objects(&self) -> Result<Vec<Value>> {
        assert_eq!(self.code, 0, "{}", self.errors);
        manifest::objects(self.output.as_bytes())
    }

    fn names(&self) -> Result<Vec<String>> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let name = |object: &Value| {
            format!("{} {}/{}", text(&object["kind"]), text(&object["metadata"]["namespace"]), name_of(object))
        };
        Ok(self.objects()?.iter().map(name).collect())
    }
}

pub(crate) fn render(args: &[&str], input: &[u8]) -> Result<Outcome> {
    let mut command = Binary::command("zservice")?;
    command.current_dir(tests::repository()).arg("render").args(args);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    process.stdin.take().context("no pipe")?.write_all(input)?;
    let ended = process.wait_with_output()?;
    Ok(Outcome {
        code: ended.status.code().context("ended by a signal")?,
        output: String::from_utf8(ended.stdout)?,
        errors: String::from_utf8(ended.stderr)?,
    })
}

fn from_text(text: &str) -> Result<Outcome> {
    render(&["-f", "-"], text.as_bytes())
}

#[test]
fn render_prints_what_the_controller_creates() -> Result<()> {
    let site = Site::start()?;
    let mut input = manifest::read(&[tests::repository().join(EXAMPLES)])?;
    input.retain(|document| document.object["kind"] != "Namespace");
    let mut objects: Vec<_> = input.into_iter().map(|document| document.object).collect();
    for object in &mut objects {
        object["metadata"]["namespace"] = json!(site.namespace);
        site.cluster.apply(object)?;
    }
    let rendered = from_text(&json!(objects).to_string())?.objects()?;
    assert_eq!(rendered.len(), 3);
    for object in rendered {
        assert!(object["metadata"]["ownerReferences"].is_null());
        let live = site.wait_for(object["kind"].as_str().unwrap(), name_of(&object))?;
        assert!(contains(&live, &object), "{object}\n{live}");
    }
    Ok(())
}

#[test]
fn an_empty_file_among_others_is_warned_of() -> Result<()> {
    let outcome = render(&["-f", EXAMPLES, "-f", "-"], b"# nothing\n")?;
    assert_eq!(outcome.errors, "zservice: warning: standard input holds no object\n");
    assert_eq!(outcome.objects()?.len(), 3);
    Ok(())
}

#[test]
fn flags_select_services_and_the_format() -> Result<()> {
    let all = render(&["-f", EXAMPLES], b"")?;
    assert_eq!(
        (all.names()?, all.errors.as_str()),
        (["Deployment shop/cart", "Service shop/cart", "Job shop/cart-migrate-1"].map(String::from).into(), "")
    );
    let as_json = render(&["-f", EXAMPLES, "-o", "json"], b"")?;
    assert_eq!(serde_json::from_str::<Value>(&as_json.output)?["items"], json!(all.objects()?));
    assert_eq!(render(&["-f", EXAMPLES, "--name", "cart-migrate"], b"")?.names()?, ["Job shop/cart-migrate-1"]);
    assert_eq!(render(&["-f", EXAMPLES, "-f", "-", "-n", "blue"], WEB.as_bytes())?.names()?, ["Deployment blue/web"]);
    assert_eq!(from_text(WEB)?.names()?, ["Deployment default/web"]);
    Ok(())
}

#[test]
fn files_are_read_as_people_save_them() -> Result<()> {
    let (expected, object) = (from_text(WEB)?.objects()?, tests::yaml(WEB)?);
    let mut exported = object.clone();
    (exported["status"], exported["metadata"]["uid"]) = (json!({"from": "a later release"}), json!("1"));
    for text in [
        format!("\u{feff}{}", WEB.replace('\n', "\r\n")),
        format!("# a comment\n---\n---\n{WEB}---\n# nothing\n---\napiVersion: v1\nkind: ConfigMap\n...\n"),
        format!("{WEB}  replicas: 1.0"),
        format!("{WEB}  env:\n---\n{WEB}"),
        format!("\u{feff}{:#}", json!({"apiVersion": "v1", "kind": "List", "items": [exported]})),
    ] {
        assert_eq!(from_text(&text)?.objects()?, expected, "{text}");
    }
    Ok(())
}

#[test]
fn text_that_looks_like_another_type_stays_text_in_yaml() -> Result<()> {
    let args =
        json!(["yes", "no", "on", "y", "1.0", "0644", "1e3", "null", "~", "", "2026-01-01", "1_000", "12:30", "a: b"]);
    let outcome = from_text(&format!("{WEB}  args: {args}\n"))?;
    assert_eq!(outcome.objects()?[0]["spec"]["template"]["spec"]["containers"][0]["args"], args);
    for bare in ["- yes\n", "- on\n", "- y\n", "- 0644\n", "- 1_000\n"] {
        assert!(!outcome.output.contains(bare), "kubectl would not read {bare:?} as text");
    }
    Ok(())
}

#[test]
fn warnings_do_not_stop_the_render() -> Result<()> {
    let pod = "{colour: red, containers: [{name: app, resources: {limits: {cpu: 0.5}}}], volumes: [{name: v, $patch: delete}]}";
    let outcome = from_text(&format!("{WEB}  user: robot\n  overrides: {{spec: {pod}}}\n"))?;
    assert_eq!(outcome.objects()?[0]["spec"]["template"]["spec"]["serviceAccountName"], "robot");
    let warnings: Vec<_> = outcome
        .errors
        .lines()
        .map(|line| line.strip_prefix("zservice: warning: standard input: ZService default/web: ").unwrap())
        .collect();
    let expected = [
        "spec.overrides.spec.colour: unknown field",
        "ServiceAccount robot is not in the input, so its pull secrets are left out",
        "container \"app\" has no image; only the main container, \"main\", is given one",
    ];
    assert_eq!(warnings, expected);
    Ok(())
}

#[test]
fn errors_name_the_file_object_and_field() -> Result<()> {
    let elsewhere =
        "---\n{apiVersion: zelda.io/v1alpha1, kind: ZRunTemplate, metadata: {name: t, namespace: other}, spec: {}}";
    for (text, expected) in [
        (
            format!("{WEB}  runTemplate: t\n{elsewhere}"),
            "ZService default/web: ZRunTemplate t, named by spec.runTemplate, does not exist",
        ),
        (
            format!("{WEB}  env: [{{name: A, value: 1}}]"),
            "ZService default/web: spec.env[0].value: must be text; put it in quotes",
        ),
        (
            format!("{WEB}  overrides: {{spec: {{hostPID: 1}}}}"),
            "ZService default/web: spec.overrides.spec.hostPID: must be true or false",
        ),
        (format!("{WEB}---\n{WEB}  replicas: 2"), "ZService default/web: is also defined, differently"),
        (WEB.replace("v1alpha1", "v1"), "ZService default/web: apiVersion: must be zelda.io/v1alpha1"),
        (WEB.replace("ZService", "Zservice"), "Zservice default/web: kind: must be ZService"),
        (WEB.replace("kind: ZService\n", ""), "object web: apiVersion and kind are required"),
        (WEB.replace("spec:\n  image: app\n", ""), "ZService default/web: spec: is required"),
        ("a: [".to_owned(), "not valid YAML or JSON"),
    ] {
        let outcome = from_text(&text)?;
        assert_eq!((outcome.code, outcome.output.as_str()), (1, ""), "{text}");
        assert!(outcome.errors.contains(&format!("standard input: {expected}")), "{}", outcome.errors);
    }
    let alone = render(&["-f", "docs/examples/zservice/2-cart.yaml"], b"")?;
    assert!(alone.errors.contains("2-cart.yaml: ZService shop/cart: ZRunTemplate standard"), "{}", alone.errors);
    Ok(())
}

#[test]
fn usage_errors_exit_with_2_and_finding_nothing_with_1() -> Result<()> {
    for (args, code) in [
        (&[][..], 2),
        (&["-f", EXAMPLES, "-o", "xml"], 2),
        (&["-f", EXAMPLES, "-n", "Not/Valid"], 2),
        (&["-f", "absent.yaml"], 1),
        (&["-f", EXAMPLES, "--name", "absent"], 1),
    ] {
        assert_eq!(render(args, b"")?.code, code, "{args:?}");
    }
    Ok(())
}
