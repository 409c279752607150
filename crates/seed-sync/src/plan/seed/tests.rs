//! Copies and cleanup, on objects that are told apart by their UID.

use super::*;

fn object(uid: &str, spec: Value) -> Value {
    json!({"metadata": {"namespace": "kubermatic", "name": "a", "uid": uid}, "spec": spec})
}

fn with(mut object: Value, field: &str, value: Value) -> Value {
    object["metadata"][field] = value;
    object
}

fn labelled(object: Value) -> Value {
    with(object, "labels", json!({MANAGED_BY.0: MANAGED_BY.1}))
}

fn replacement(part: Part, source: &Value, copy: &Value) -> Option<Value> {
    write(part, source, Some(copy)).map(|write| match write {
        Write::Replace(object) => object,
        _ => panic!("expected a replace"),
    })
}

#[test]
fn a_new_copy_has_no_status_finalizer_or_secret_type() {
    let mut source = with(object("m", Value::Null), "finalizers", json!(["f"]));
    source["type"] = json!("custom");
    source["status"] = json!({"a": 1});
    source["data"] = json!({"kubeconfig": "eA=="});
    let Some(Write::Create(copy)) = write(Part::Secret, &source, None) else { panic!("expected a create") };
    let expected = json!({"metadata": {"namespace": "kubermatic", "name": "a"}, "data": {"kubeconfig": "eA=="}});
    assert_eq!(copy, labelled(expected));
}

#[test]
fn an_empty_object_differs_from_none() {
    let source = object("m", json!({"bringyourown": {}}));
    assert_eq!(replacement(Part::Seed, &source, &labelled(object("s", json!({"bringyourown": {}})))), None);
    assert_eq!(replacement(Part::Seed, &source, &labelled(object("s", json!({})))).unwrap()["spec"], source["spec"]);
}

#[test]
fn foreign_labels_and_annotations_go_and_everything_else_stays() {
    let mut expected = with(labelled(object("s", json!({}))), "finalizers", json!([OPERATOR_FINALIZER]));
    expected["status"] = json!({"clusters": 3});
    let copy = with(with(expected.clone(), "labels", json!({"a": "b"})), "annotations", json!({"c": "d"}));
    assert_eq!(replacement(Part::Seed, &object("m", json!({})), &copy), Some(expected));
}

#[test]
fn a_configuration_copy_loses_only_the_operators_finalizer() {
    let copy = with(labelled(object("s", json!({}))), "finalizers", json!([OPERATOR_FINALIZER, "other"]));
    let repaired = replacement(Part::Configuration, &object("m", json!({})), &copy).unwrap();
    assert_eq!(repaired["metadata"]["finalizers"], json!(["other"]));
}

#[test]
fn the_masters_own_objects_gain_at_most_a_label() {
    let own = with(object("m", json!({})), "finalizers", json!([OPERATOR_FINALIZER]));
    assert!(write(Part::Seed, &own, Some(&own)).is_none());
    assert!(write(Part::Secret, &own, Some(&own)).is_none());
    let Some(Write::Label(patch)) = write(Part::Configuration, &own, Some(&own)) else { panic!("expected a patch") };
    assert_eq!(patch, labelled(json!({"metadata": {"uid": "m"}})));
    assert!(write(Part::Configuration, &own, Some(&labelled(own.clone()))).is_none());
}

#[test]
fn cleanup_deletes_copies_and_never_the_masters_objects() {
    let (master, strangers) = (object("m", json!({})), object("s", json!({})));
    let copy = labelled(strangers.clone());
    let terminating = with(copy.clone(), "deletionTimestamp", json!("2026-01-01T00:00:00Z"));
    let held_by = |finalizers| with(master.clone(), "finalizers", finalizers);
    for (part, copy, expected) in [
        (Part::Seed, copy.clone(), Removal::Delete),
        (Part::Seed, terminating.clone(), Removal::Wait),
        (Part::Seed, held_by(json!([FINALIZER])), Removal::Done),
        (Part::Seed, held_by(json!([FINALIZER, "other"])), Removal::Wait),
        (Part::Configuration, copy.clone(), Removal::Delete),
        (Part::Configuration, terminating, Removal::Wait),
        (Part::Configuration, master.clone(), Removal::Done),
        (Part::Secret, copy, Removal::Done),
        (Part::Seed, strangers.clone(), Removal::Done),
        (Part::Configuration, strangers, Removal::Done),
    ] {
        assert_eq!(removal(part, &master, &copy), expected, "{part:?} {copy}");
    }
}

#[test]
fn empty_fields_of_the_kubeconfig_reference_take_defaults() {
    let of = |reference| kubeconfig_ref(&object("m", json!({"kubeconfig": reference})));
    assert_eq!(of(json!({"name": "k", "namespace": ""})), (Key::new("kubermatic", "k"), "kubeconfig".into()));
    assert_eq!(of(json!({"name": "k", "namespace": "n", "fieldPath": "f"})), (Key::new("n", "k"), "f".into()));
}

#[test]
fn only_a_terminating_seed_can_be_abandoned() {
    let marked = with(object("m", json!({})), "annotations", json!({ABANDON_ANNOTATION: "true"}));
    assert!(!is_abandoned(&marked));
    assert!(is_abandoned(&with(marked, "deletionTimestamp", json!("2026-01-01T00:00:00Z"))));
}
