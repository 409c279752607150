//! Small builders that the unit tests share.

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::inputs::Input;
use super::render::render;
use super::revision::Saved;
use super::view::Child;
use crate::api::{Definition, InputKind, InputVersion, ZServiceStatus};

pub(crate) fn definition(spec: Value) -> Definition {
    serde_json::from_value(spec).unwrap()
}

pub(crate) fn saved(spec: Value) -> Saved {
    let spec = definition(spec);
    Saved { generation: 1, render: render("task", &spec, &[]).unwrap(), spec, inputs: Vec::new() }
}

pub(crate) fn shared(kind: InputKind, name: &str, spec: Value) -> Input {
    Input::from_object(kind, &json!({"metadata": {"name": name}, "spec": spec}))
}

pub(crate) fn finder(objects: &[Input]) -> impl Fn(InputKind, &str) -> Option<Input> {
    move |kind, name| objects.iter().find(|input| input.version.is_of(kind, name)).cloned()
}

pub(crate) fn child(object: Value) -> Child {
    serde_json::from_str(&object.to_string()).unwrap()
}

pub(crate) fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

pub(crate) fn version(hash: &str) -> InputVersion {
    InputVersion { kind: InputKind::ZRunTemplate, name: "standard".into(), hash: hash.into() }
}

/// The status of a service with one available pod, on version `hash` of the template.
pub(crate) fn service_status(hash: &str, is_ready: bool) -> ZServiceStatus {
    let status = if is_ready { "True" } else { "False" };
    let ready = json!({"type": "Ready", "status": status, "reason": "Any", "message": "", "lastTransitionTime": at(0)});
    serde_json::from_value(json!({"conditions": [ready], "readyReplicas": 1, "inputs": [version(hash)]})).unwrap()
}

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// JSON made of the words that pod templates use, in right and wrong places.
pub(crate) fn arbitrary_template() -> impl Strategy<Value = Value> {
    let field = prop::sample::select(vec![
        "name",
        "env",
        "ports",
        "containerPort",
        "volumes",
        "labels",
        "lifecycle",
        "hostAliases",
        "ip",
        "hostnames",
        "imagePullSecrets",
        "restartPolicy",
        "$patch",
    ]);
    let leaf = prop::sample::select(vec![json!(null), json!(1), json!("main"), json!("delete"), json!("::1")]);
    let tree = leaf.prop_recursive(3, 12, 3, move |inner| {
        let map = prop::collection::vec((field.clone(), inner.clone()), 0..3).prop_map(Value::from_iter);
        prop_oneof![3 => map, 1 => prop::collection::vec(inner, 0..3).prop_map(Value::Array)]
    });
    (tree.clone(), tree.clone(), tree).prop_map(|(metadata, mut spec, mut container)| {
        if let (Some(spec), Some(fields)) = (spec.as_object_mut(), container.as_object_mut()) {
            fields.insert("name".into(), json!("main"));
            spec.insert("containers".into(), json!([container]));
        }
        json!({"metadata": metadata.as_object(), "spec": spec})
    })
}
