//! Generates the field reference in the manual from the CRDs, and fails when the manual is stale.

use std::fmt::Write;

use serde_json::{Value, json};

use super::crds;
use crate::plan::merge::items;

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/zservice.md");
const START: &str = "<!-- Generated from the types in crates/zservice/src/api. Do not edit below this line. -->\n";
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test --workspace --bin zservice reference";

/// Kubernetes' own types, which its documentation describes.
const NOT_EXPANDED: [&str; 5] = ["env", "envFrom", "resources", "strategy", "conditions"];

fn root_schemas() -> Vec<(String, Value)> {
    let root = |versions: Value| versions[0]["schema"]["openAPIV3Schema"].clone();
    crds().into_iter().map(|crd| (crd.spec.names.kind, root(json!(crd.spec.versions)))).collect()
}

fn type_name(schema: &Value) -> String {
    match schema["type"].as_str() {
        _ if schema["enum"].is_array() => items(&schema["enum"])
            .iter()
            .filter_map(Value::as_str)
            .map(|name| format!("`{name}`"))
            .collect::<Vec<_>>()
            .join(", "),
        Some("array") => format!("list of {}s", type_name(&schema["items"])),
        Some(other) => other.to_owned(),
        None => "integer or string".to_owned(),
    }
}

fn limits(schema: &Value) -> String {
    let bounds = [("minimum", "maximum", ""), ("minItems", "maxItems", " items")];
    let bounds = bounds.iter().filter_map(|(least, most, unit)| {
        match (schema[least].as_f64(), schema[most].as_f64().filter(|most| *most < i32::MAX.into())) {
            (Some(least), Some(most)) => Some(format!(", {least} to {most}{unit}")),
            (Some(least), None) => Some(format!(", at least {least}{unit}")),
            (None, Some(most)) => Some(format!(", up to {most}{unit}")),
            (None, None) => None,
        }
    });
    bounds.collect()
}

fn rows(text: &mut String, prefix: &str, schema: &Value, skipped: &str) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten().filter(|(name, _)| *name != skipped) {
        let is_required = items(&schema["required"]).contains(&json!(name));
        let default = match &field["default"] {
            _ if is_required && prefix.starts_with("spec") => "required".to_owned(),
            Value::Null | Value::Object(_) => String::new(),
            Value::String(text) => format!("`{text}`"),
            other => format!("`{other}`"),
        };
        let description = field["description"].as_str().unwrap();
        writeln!(text, "| `{prefix}.{name}` | {}{} | {default} | {description} |", type_name(field), limits(field))
            .unwrap();
        if !NOT_EXPANDED.contains(&name.as_str()) {
            rows(text, &format!("{prefix}.{name}"), field, "");
            rows(text, &format!("{prefix}.{name}[]"), &field["items"], "");
        }
    }
}

fn section(text: &mut String, title: &str, introduction: &str) {
    writeln!(text, "\n### {title}\n\n{introduction}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|")
        .unwrap();
}

fn reference() -> String {
    let (mut text, schemas) = (String::new(), root_schemas());
    for (kind, root) in &schemas {
        section(&mut text, kind, root["description"].as_str().unwrap());
        rows(&mut text, "spec", &root["properties"]["spec"], "rollout");
        if kind == "ZService" {
            rows(&mut text, "status", &root["properties"]["status"], "");
        }
    }
    let shared = &schemas[1].1["properties"];
    section(&mut text, "All shared kinds", "ZRunTemplate, ZProject, ZRegistry and ZCustomHost also have these fields.");
    rows(&mut text, "spec.rollout", &shared["spec"]["properties"]["rollout"], "");
    rows(&mut text, "status", &shared["status"], "");
    text
}

#[test]
fn the_manual_has_the_current_field_reference() {
    let manual = std::fs::read_to_string(MANUAL).unwrap().replace("\r\n", "\n");
    let (written, generated) = manual.split_once(START).expect("the manual marks where the reference starts");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(MANUAL, format!("{written}{START}{}", reference())).unwrap();
    } else {
        assert!(generated == reference(), "the field reference in docs/zservice.md is stale; run `{REGENERATE}`");
    }
}

#[test]
fn every_field_has_a_description_for_kubectl_explain() {
    fn check(path: &str, schema: &Value) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            assert!(field["description"].as_str().is_some_and(|text| !text.is_empty()), "{path} has no description");
            check(&path, field);
            check(&path, &field["items"]);
        }
    }
    for (kind, root) in root_schemas() {
        check(&kind, &root);
    }
}
