//! Steps for a ConfigMap `fleet/x` that is copied to `apps/x`.

use std::sync::Arc;

use common::Key;

use super::*;
use crate::plan::fixtures::{config_map, owner, source, target};
use crate::plan::object::FIELD_MANAGER;

fn with_order<T>(data: &Value, ignore: &[&str], adopt: bool, run: impl FnOnce(&Order<'_>) -> T) -> T {
    let source = source(json!({"metadata": {"namespace": "fleet", "name": "x", "uid": "source"}, "data": data}));
    let ignore = ignore.iter().map(|path| Pointer::parse(path).unwrap()).collect();
    let wanted = Wanted { source: Arc::new(source), ignore };
    run(&Order { owner: &owner(), target: &target("apps", "x"), wanted: &wanted, adopt })
}

fn field_set(value: &Value) -> Value {
    value.as_object().into_iter().flatten().map(|(key, value)| (format!("f:{key}"), field_set(value))).collect()
}

/// The object as a server stores it once we have applied `data`.
fn stored(data: &Value) -> Value {
    let mut object = with_order(data, &[], false, |order| order.fresh());
    let fields = field_set(&crate::plan::content::body(object.clone()));
    object["metadata"]["managedFields"] = json!([{"manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}]);
    object["metadata"]["uid"] = json!("replica");
    object["metadata"]["resourceVersion"] = json!("7");
    object
}

fn step(data: &Value, ignore: &[&str], adopt: bool, object: &Value) -> (&'static str, Value) {
    match with_order(data, ignore, adopt, |order| order.step(&Replica::new(&config_map(), object.clone()), true)) {
        Step::Done => ("done", Value::Null),
        Step::Apply(body) => ("apply", body),
        Step::Strip(patch) => ("strip", patch),
        Step::Blocked(problem) => (problem.reason.as_str(), json!(problem.message)),
    }
}

#[test]
fn an_equal_replica_needs_no_write_and_a_changed_one_a_conditional_apply() {
    let replica = stored(&json!({"a": "1", "b": "2"}));
    assert_eq!(step(&json!({"a": "1", "b": "2"}), &[], false, &replica).0, "done");
    let (verb, body) = step(&json!({"a": "1"}), &[], false, &replica);
    assert_eq!((verb, &body["data"]), ("apply", &json!({"a": "1"})));
    assert_eq!((&body["metadata"]["uid"], &body["metadata"]["resourceVersion"]), (&json!("replica"), &json!("7")));
}

#[test]
fn foreign_keys_are_stripped_unless_ignored_and_foreign_labels_stay() {
    let data = json!({"a": "1"});
    let mut replica = stored(&data);
    replica["metadata"]["labels"]["theirs"] = json!("yes");
    assert_eq!(step(&data, &[], false, &replica).0, "done");
    replica["data"]["extra"] = json!("x");
    let patch = json!({"metadata": {"uid": "replica", "resourceVersion": "7"}, "data": {"extra": null}});
    assert_eq!(step(&data, &[], false, &replica), ("strip", patch));
    assert_eq!(step(&data, &["/data/extra"], false, &replica).0, "done");
}

#[test]
fn a_field_that_becomes_ignored_keeps_the_value_it_has() {
    let replica = stored(&json!({"a": "1", "b": "old"}));
    assert_eq!(step(&json!({"a": "1", "b": "new"}), &["/data/b"], false, &replica).0, "done");
    let (_, body) = step(&json!({"a": "2", "b": "new"}), &["/data/b"], false, &replica);
    assert_eq!(body["data"], json!({"a": "2", "b": "old"}));
}

#[test]
fn ignoring_all_labels_keeps_our_marks() {
    let fresh = with_order(&json!({}), &["/metadata/labels", "/metadata/annotations"], false, |order| order.fresh());
    assert_eq!(fresh["metadata"]["labels"][HUB_LABEL], "hub-1");
    assert!(Replica::new(&config_map(), fresh).belongs_to(&owner()));
}

#[test]
fn adoption_takes_only_objects_that_nobody_claims() {
    let data = json!({"a": "1"});
    let stranger = json!({"metadata": {"namespace": "apps", "name": "x", "uid": "u"}, "data": {"theirs": "1"}});
    assert_eq!(step(&data, &[], false, &stranger).0, "Conflict");
    assert_eq!(step(&data, &[], true, &stranger).0, "apply");

    let mut controlled = stranger.clone();
    controlled["metadata"]["ownerReferences"] = json!([{"kind": "App", "name": "a", "controller": true}]);
    assert_eq!(step(&data, &[], true, &controlled).0, "Conflict");
    for other in [Owner::new("hub-2", owner().rule), Owner::new("hub-1", Key::new("fleet", "other"))] {
        let mut claimed = stranger.clone();
        let stamp = other.stamp(&Key::new("fleet", "x"), &target("apps", "x"));
        claimed["metadata"]["annotations"] = json!({REPLICA_ANNOTATION: stamp.text()});
        assert_eq!(step(&data, &[], true, &claimed).0, "Conflict");
    }
}

#[test]
fn the_source_itself_is_never_written() {
    let itself = json!({"metadata": {"namespace": "apps", "name": "x", "uid": "source"}});
    assert_eq!(step(&json!({"a": "1"}), &[], true, &itself).0, "done");
}

#[test]
fn a_terminating_replica_is_waited_for() {
    let mut replica = stored(&json!({"a": "1"}));
    replica["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    replica["metadata"]["finalizers"] = json!(["example.com/hold"]);
    let (reason, message) = step(&json!({"a": "2"}), &[], false, &replica);
    assert_eq!(reason, "Progressing");
    assert!(message.as_str().unwrap().contains("example.com/hold"));
}
