//! `rb-status aggregate`, and the limits on scripts that take a process to enforce.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::{Binary, Scratch, repository, yaml};

const DEPLOYMENT: &str = "docs/examples/rb-status/deployment.yaml";
const WORKS: &str = "docs/examples/rb-status/works.yaml";

/// The exit status, the output and the messages.
fn aggregate(args: &[&str]) -> Result<(Option<i32>, String, String)> {
    let output = Binary::command("rb-status")?.current_dir(repository()).arg("aggregate").args(args).output()?;
    Ok((output.status.code(), String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
}

fn refusal(args: &[&str]) -> Result<String> {
    let (code, output, messages) = aggregate(args)?;
    ensure!(code == Some(1) && output.is_empty(), "{code:?}: {output}{messages}");
    Ok(messages)
}

fn customization(kind: &str, body: &str) -> String {
    let script = format!("function AggregateStatus(obj, items) {body} return obj end");
    let spec = json!({
        "target": {"apiVersion": "apps/v1", "kind": kind}, "customizations": {"statusAggregation": {"luaScript": script}},
    });
    json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": "mine"}, "spec": spec})
        .to_string()
}

#[test]
fn the_manuals_examples_print_the_status_and_its_rule() -> Result<()> {
    let (code, output, messages) = aggregate(&["-f", DEPLOYMENT, WORKS])?;
    assert_eq!((code, messages.as_str()), (Some(0), ""));
    assert!(std::fs::read_to_string(repository().join("docs/rb-status.md"))?.contains(&output), "{output}");
    assert_eq!(yaml(&output)?["status"]["readyReplicas"], 4);

    let (_, output, messages) = aggregate(&[
        "-f",
        "docs/examples/rb-status",
        "-f",
        "docs/examples/rb-status/lua/healthy-only.yaml",
        "-o",
        "json",
    ])?;
    let expected = json!({
        "template": "apps/v1 Deployment shop/web", "rule": "ResourceInterpreterCustomization healthy-only",
        "status": {"replicas": 5, "readyReplicas": 3},
    });
    assert_eq!(serde_json::from_str::<Value>(&output)?, expected);
    assert_eq!(messages, "berlin\tHealthy\ntokyo\tUnhealthy\n");
    Ok(())
}

#[test]
fn either_a_binding_or_works_will_do_also_in_a_list() -> Result<()> {
    let scratch = Scratch::new("aggregate")?;
    let mut objects = common::manifest::objects(&std::fs::read(repository().join(DEPLOYMENT))?)?;
    objects[2]["status"] = json!({"aggregatedStatus": [{"clusterName": "berlin", "status": {"replicas": 8}}]});
    let list = scratch.write("list.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
    let template = scratch.write("template.json", objects[1].to_string())?;
    let replicas = |args: &[&str]| anyhow::Ok(yaml(&aggregate(args)?.1)?["status"]["replicas"].take());
    assert_eq!(replicas(&["-f", &list])?, 8);
    assert_eq!(replicas(&["-f", &list, WORKS])?, 5);
    assert_eq!(replicas(&["-f", &template, WORKS, WORKS])?, 5);
    Ok(())
}

#[test]
fn missing_and_mistaken_objects_are_named() -> Result<()> {
    let scratch = Scratch::new("aggregate")?;
    assert!(refusal(&["-f", WORKS])?.contains("do not hold the template apps/v1 Deployment shop/web"));
    let stray = scratch.write("stray.json", customization("Deploymnet", ""))?;
    assert!(refusal(&["-f", &stray])?.contains("hold no binding and no Work"));
    assert!(aggregate(&["-f", DEPLOYMENT, &stray])?.2.contains("mine is unused"));
    let mut objects = common::manifest::objects(&std::fs::read(repository().join(DEPLOYMENT))?)?;
    objects[1]["metadata"]["uid"] = json!("new");
    objects[2]["spec"]["resource"]["uid"] = json!("old");
    let replaced = scratch.write("replaced.json", json!(objects).to_string())?;
    assert!(aggregate(&["-f", &replaced])?.2.contains("spec.resource.uid"));
    objects[1]["metadata"]["generation"] = json!("2");
    assert!(
        refusal(&["-f", &scratch.write("quoted.json", json!(objects).to_string())?])?.contains("metadata.generation")
    );
    assert!(
        aggregate(&["-f", DEPLOYMENT, &scratch.write("empty.yaml", "")?])?.2.contains("empty.yaml holds no object")
    );
    let nameless = scratch.write("nameless.yaml", "{apiVersion: v1, kind: Work}")?;
    assert!(refusal(&["-f", &nameless])?.contains("nameless.yaml: one Work has no metadata.name"));
    let bad = scratch.write(
        "bad.yaml",
        "{apiVersion: work.karmada.io/v1alpha2, kind: ResourceBinding, metadata: {name: b}, spec: {clusters: 3}}",
    )?;
    assert!(refusal(&["-f", &bad])?.contains("spec.clusters"));
    Ok(())
}

#[test]
fn no_script_can_hang_or_crash_the_program() -> Result<()> {
    let scratch = Scratch::new("aggregate")?;
    let grow = "local function grow(s, times) for i = 1, times do s = s .. s end return s end";
    let (time, memory, crash) = ("ran for more than 1 s", "more than 64 MiB", "ended without a result");
    for (body, problem) in [
        ("while true do xpcall(function() while true do end end, function() while true do end end) end", time),
        ("grow('a', 12):find(grow('a*', 5) .. 'b')", time),
        ("table.insert({}, -2^31 + 1, 1) table.insert({}, -2^31 + 1, 1)", time),
        ("local s = grow('a', 23) while true do local _ = s < s end", time),
        ("grow('a', 40)", memory),
        ("local t = {} while true do t[#t + 1] = grow('a', 20) .. #t end", memory),
        ("grow('a', 19):find(grow('a?', 19))", crash),
        ("local function f() table.sort({1, 2}, f) end f()", "stack overflow"),
    ] {
        let file = scratch.write("script.json", customization("Deployment", &format!("{grow} {body}")))?;
        let message = refusal(&["-f", DEPLOYMENT, &file])?;
        // On a busy machine the time runs out before any other limit is reached.
        let is_named = message.contains("ResourceInterpreterCustomization mine: ");
        assert!(is_named && (message.contains(problem) || message.contains(time)), "{body}: {message}");
    }
    Ok(())
}
