//! Files that are too large, too deep or endless, in every place that takes one.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::{Scratch, User};

use crate::support::{Outcome, alias_bomb, dense_list, run_capped};

const MEBIBYTES: u64 = 512;

/// Each way to give a program a file. None gets as far as a request, so no server is needed.
pub(crate) struct Readers {
    kubeconfig: String,
    pub scratch: Scratch,
}

impl Readers {
    pub(crate) const ALL: [&str; 4] = ["render", "aggregate", "--tenant-spec", "--kubeconfig"];

    pub(crate) fn new() -> Result<Self> {
        let scratch = Scratch::new("files")?;
        let kubeconfig = scratch.write("kubeconfig", User::harness().kubeconfig("https://127.0.0.1:1"))?;
        Ok(Self { kubeconfig, scratch })
    }

    pub(crate) fn read(&self, reader: &str, file: &str) -> Result<Outcome> {
        let quiet = ["--metrics-bind-address=0", "--health-probe-bind-address=0", reader, file];
        let tenant = ["--tenant-name=a", "--host-namespace=a", "--tenant-kubeconfig-secret=a", "--kubeconfig"];
        match reader {
            "render" => run_capped(MEBIBYTES, "zservice", &[reader, "-f", file]),
            "aggregate" => run_capped(MEBIBYTES, "rb-status", &[reader, "-f", file]),
            "--tenant-spec" => {
                run_capped(MEBIBYTES, "pod-syncer", &[&quiet[..], &tenant, &[&self.kubeconfig]].concat())
            }
            _ => run_capped(MEBIBYTES, "seed-sync", &quiet),
        }
    }

    pub(crate) fn refuses(&self, reader: &str, file: &str, cause: &str) -> Result<()> {
        let Outcome { code, output, errors } = self.read(reader, file)?;
        let is_clear = errors.contains(cause) && errors.lines().count() == 1 && errors.len() < 1024;
        ensure!(code == Some(1) && output.is_empty() && is_clear, "{reader} {file}: {code:?}, {errors:.2000}");
        Ok(())
    }
}

#[test]
fn every_reader_refuses_what_is_endless_deep_or_dense() -> Result<()> {
    let readers = Readers::new()?;
    let write = |name: &str, text: String| readers.scratch.write(name, text);
    let cases = [
        ("/dev/zero".to_owned(), "larger than 64 MiB"),
        ("-".to_owned(), "larger than 64 MiB"),
        (write("deep.json", "[".repeat(400_000))?, "nested more than"),
        (write("deep.yaml", "- ".repeat(400_000))?, "nested more than"),
        (write("flow.yaml", format!("a: {}", "{a: ".repeat(400_000)))?, "nested more than"),
        (write("long.yaml", format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(9000)))?, "YAML aliases"),
        (write("dense.json", format!("[{}0]", "{},".repeat(2_000_000)))?, "more than"),
    ];
    for reader in Readers::ALL {
        cases.iter().try_for_each(|(file, cause)| readers.refuses(reader, file, cause))?;
    }
    Ok(())
}

/// These take a second each, and the readers share their code.
#[test]
fn small_files_cannot_stand_for_huge_ones() -> Result<()> {
    let readers = Readers::new()?;
    let write = |name: &str, text: String| readers.scratch.write(name, text);
    readers.refuses("render", &write("aliases.yaml", alias_bomb())?, "YAML aliases")?;
    readers.refuses("render", &write("maps.json", dense_list(2_000_000))?, "more than 5000000 keys and values")?;
    let list = json!({"apiVersion": "v".repeat(1 << 20), "kind": "PodList", "items": vec![json!({}); 10_000]});
    readers.refuses("aggregate", &write("list.json", list.to_string())?, "larger than 64 MiB")?;

    let folder = Scratch::new("folder")?;
    for number in 0..100 {
        folder.write(&format!("{number}.yaml"), format!("a: &a {}\nb: [{}]", "x".repeat(50_000), "*a,".repeat(600)))?;
    }
    readers.refuses("aggregate", &folder.path().display().to_string(), "YAML aliases")
}

#[test]
fn a_kubeconfig_cannot_name_an_endless_file() -> Result<()> {
    let readers = Readers::new()?;
    for (part, field) in [("cluster", "certificate-authority"), ("user", "tokenFile"), ("user", "client-key")] {
        let mut kubeconfig = User::harness().kubeconfig_value("https://127.0.0.1:1");
        let fields = json!({field: "/dev/zero", "server": "https://127.0.0.1:1"});
        kubeconfig[format!("{part}s")][0][part] = fields;
        let file = readers.scratch.write("named", kubeconfig.to_string())?;
        readers.refuses("--kubeconfig", &file, &format!("its {field} must name a file of at most 8 MiB"))?;
    }
    Ok(())
}

fn zelda(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "zelda.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[test]
fn render_copes_with_long_lists_and_many_mistakes() -> Result<()> {
    let readers = Readers::new()?;
    let render = |objects: Value| readers.read("render", &readers.scratch.write("in.json", objects.to_string())?);
    let named = |count: usize| (0..count).map(|n| json!({"name": format!("n{n}")})).collect::<Vec<_>>();

    let overrides = json!({"spec": {"volumes": named(40_000)}});
    let refused = render(zelda("ZService", "web", json!({"image": "app", "overrides": overrides})))?;
    let cause = "default/web: spec.overrides: has more than 20000 keys and values";
    assert!(refused.code == Some(1) && refused.errors.contains(cause), "{refused:.2000?}");

    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a"}, "imagePullSecrets": named(40_000)});
    let rendered = render(json!([account, zelda("ZService", "web", json!({"image": "app", "user": "a"}))]))?;
    assert!(rendered.code == Some(0) && rendered.output.contains("name: n39999"), "{:.2000}", rendered.errors);

    let unknown: Value = (0..20_000).map(|n| (format!("f{n}"), 1)).collect();
    let refused = render(zelda("ZService", &"a".repeat(100_000), unknown))?;
    assert_eq!((refused.code, refused.errors.lines().count()), (Some(1), 1001));
    assert!(refused.errors.ends_with("zservice: and 19001 more\n") && refused.errors.len() < 1 << 20);
    Ok(())
}

#[test]
fn a_script_cannot_take_memory_through_the_kube_module() -> Result<()> {
    let script = "function AggregateStatus(obj)
        local namespace, secrets = 'n', {}
        for i = 1, 23 do namespace = namespace .. namespace end
        for i = 1, 5000 do secrets[i] = {name = tostring(i)} end
        require('kube').getPodDependencies({spec = {imagePullSecrets = secrets}}, namespace)
    end";
    let spec = json!({
        "target": {"apiVersion": "apps/v1", "kind": "Deployment"}, "customizations": {"statusAggregation": {"luaScript": script}},
    });
    let customization = json!({
        "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": "a"}, "spec": spec,
    });
    let scratch = Scratch::new("script")?;
    let file = scratch.write("script.json", customization.to_string())?;
    let ended = run_capped(2048, "rb-status", &["aggregate", "-f", "docs/examples/rb-status", &file])?;
    // On a busy machine the time runs out first.
    let is_named = ["ended without a result", "ran for more than 1 s"].iter().any(|cause| ended.errors.contains(cause));
    assert!(ended.code == Some(1) && is_named, "{ended:?}");
    Ok(())
}
