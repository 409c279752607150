//! Tells whether a live child still has our fields, and how to put them back.
//!
//! Deployments and Services are judged by the server's record of field ownership, not by value. Whoever edits or
//! removes a field takes it out of our entry there, while defaults, webhooks and respelled quantities do not.
//! So nothing has to be remembered, and a restart writes nothing.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::children::stamp_of;
use super::merge::{items, protocol};
use super::view::{Child, Meta};
use crate::api::{JobOptions, marks};

/// Whether applying `wanted`, which is stamped, would change nothing of ours.
pub(crate) fn is_in_place(wanted: &Value, live: &Meta) -> bool {
    if live.annotations.get(marks::HASH) != stamp_of(wanted) {
        return false;
    }
    let owned = owned_fields(live);
    covers(&owned["f:spec"], &wanted["spec"])
        && ["labels", "annotations"]
            .iter()
            .all(|marks| covers(&owned["f:metadata"][format!("f:{marks}")], &wanted["metadata"][marks]))
}

pub(crate) fn owns_replicas(live: &Meta) -> bool {
    owned_fields(live)["f:spec"].get("f:replicas").is_some()
}

fn owned_fields(live: &Meta) -> Value {
    live.applied_fields().and_then(|fields| serde_json::from_str(fields.get()).ok()).unwrap_or_default()
}

fn covers(owned: &Value, wanted: &Value) -> bool {
    match (owned.as_object(), wanted) {
        (_, Value::Null) => true,
        (_, Value::Array(list)) if list.is_empty() => true,
        (None, _) => false,
        // No members: the value is owned as a whole.
        (Some(members), _) if members.is_empty() => true,
        (Some(_), Value::Object(map)) => map.iter().all(|(field, value)| covers(&owned[format!("f:{field}")], value)),
        (Some(members), Value::Array(list)) => {
            let members = Members::new(members);
            list.iter().all(|item| members.like(item).any(|(id, owned)| identifies(id, item) && covers(owned, item)))
        }
        (Some(_), _) => true,
    }
}

/// The form and the JSON of a FieldsV1 member such as `k:{"name":"main"}`.
type Id<'a> = (&'a str, Value);
/// With what is owned of it.
type Member<'a> = (Id<'a>, &'a Value);

/// A list's members, by one field of their keys and its value. A list can be very long.
struct Members<'a>(HashMap<Option<String>, HashMap<Value, Vec<Member<'a>>>>);

impl<'a> Members<'a> {
    fn new(members: &'a Map<String, Value>) -> Self {
        let mut this = Self(HashMap::new());
        for (id, owned) in members.iter().filter_map(|(id, owned)| Some((parse_member(id)?, owned))) {
            let key = id.1.as_object().filter(|_| id.0 == "k");
            let (field, value) = key.into_iter().flatten().find(|(field, _)| *field != "protocol").unzip();
            let value = value.unwrap_or(&id.1).clone();
            this.0.entry(field.cloned()).or_default().entry(value).or_default().push((id, owned));
        }
        this
    }

    /// Those that may be this item.
    fn like(&self, item: &Value) -> impl Iterator<Item = &Member<'a>> {
        self.0.iter().flat_map(move |(field, by_value)| {
            let value = field.as_ref().map_or(Some(item), |field| item.get(field));
            let all = value.is_none().then(|| by_value.values()).into_iter().flatten();
            value.and_then(|value| by_value.get(value)).into_iter().chain(all).flatten()
        })
    }
}

fn parse_member(member: &str) -> Option<Id<'_>> {
    let (form, id) = member.split_once(':')?;
    Some((form, serde_json::from_str(id).ok()?))
}

/// Whether a member is this list item. Key fields that the item leaves to their default are not compared.
fn identifies(member: &Id<'_>, item: &Value) -> bool {
    match member {
        ("v", value) => value == item,
        ("k", Value::Object(key)) => key.iter().all(|(field, value)| match field.as_str() {
            "protocol" => value == protocol(item),
            _ => item.get(field).is_none_or(|own| own == value),
        }),
        _ => false,
    }
}

/// The merge patch that restores the labels and annotations of a Job or Pod, and a Job's mutable fields.
/// Their specs cannot be applied again: most of them is immutable, and admission may have rewritten it.
pub(crate) fn repair(wanted: &Value, job: Option<JobOptions>, live: &Child) -> Option<Value> {
    let differing = |field: &str, live: &super::view::Marks| -> Map<String, Value> {
        let wanted = wanted["metadata"][field].as_object().into_iter().flatten();
        wanted.filter(|(key, value)| live.get(key) != value.as_str()).map(|(k, v)| (k.clone(), v.clone())).collect()
    };
    let labels = differing("labels", &live.metadata.labels);
    let mut annotations = differing("annotations", &live.metadata.annotations);
    let mut spec = Map::new();
    if let Some(job) = job {
        let (wanted, current) = (mutable_fields(job), mutable_fields(live.mutable_job_options()));
        let (names, earlier) =
            (job_field_names(job), live.metadata.annotations.get(marks::JOB_FIELDS).unwrap_or_default());
        let dropped =
            current.keys().filter(|field| earlier.split(',').any(|set| set == *field) && !wanted.contains_key(*field));
        spec.extend(dropped.map(|field| (field.clone(), Value::Null)));
        spec.extend(wanted.into_iter().filter(|(field, value)| current.get(field) != Some(value)));
        if names != earlier {
            annotations.insert(marks::JOB_FIELDS.into(), json!(names));
        }
    }
    let is_needed = !(labels.is_empty() && annotations.is_empty() && spec.is_empty());
    is_needed.then(|| json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}))
}

fn mutable_fields(job: JobOptions) -> Map<String, Value> {
    json!(JobOptions { completions: None, ..job }).as_object().cloned().unwrap_or_default()
}

/// The value of the annotation that lists the mutable fields that we set.
pub(crate) fn job_field_names(job: JobOptions) -> String {
    mutable_fields(job).keys().map(String::as_str).collect::<Vec<_>>().join(",")
}

/// Whether the server refused an apply because our fields cannot stand beside some that are there.
pub(crate) fn is_clash(refusal: &str) -> bool {
    ["may not be specified when", "may not specify more than 1", "may not have more than one field", "Duplicate value"]
        .iter()
        .any(|text| refusal.contains(text))
}

/// JSON patch operations that clear the way for an apply. An apply only adds our fields back, so it fails where an
/// edit or a default left a rival: another source of a variable, another probe handler, our port's name on another number.
pub(crate) fn clear_rivals(wanted: &Value, live: &Value) -> Vec<Value> {
    let mut operations = Vec::new();
    visit(&wanted["spec"], &live["spec"], "spec", "/spec", &mut operations);
    operations
}

fn visit(wanted: &Value, live: &Value, field: &str, pointer: &str, operations: &mut Vec<Value>) {
    let has_extra = |choices: &dyn Fn(&str) -> bool| {
        live.as_object().is_some_and(|live| live.keys().any(|key| choices(key) && wanted.get(key).is_none()))
    };
    let is_rival = match field {
        "strategy" => wanted["type"] == "Recreate" && live.get("rollingUpdate").is_some(),
        "env" | "valueFrom" | "volumes" => wanted.is_object() && has_extra(&|_| true),
        "livenessProbe" | "readinessProbe" | "startupProbe" | "postStart" | "preStop" => {
            has_extra(&|key| matches!(key, "exec" | "httpGet" | "tcpSocket" | "grpc" | "sleep"))
        }
        "ports" => {
            let differs = |number: &str| wanted[number] != live[number];
            differs("port") || differs("containerPort") || protocol(wanted) != protocol(live)
        }
        _ => false,
    };
    match wanted {
        _ if is_rival => operations.push(json!({"op": "replace", "path": pointer, "value": wanted})),
        Value::Object(map) => {
            for (field, value) in
                map.iter().filter(|(field, _)| live.get(field).is_some() && !field.contains(['/', '~']))
            {
                visit(value, &live[field], field, &format!("{pointer}/{field}"), operations);
            }
        }
        Value::Array(list) => {
            let by_name: HashMap<_, _> =
                list.iter().rev().filter_map(|item| Some((item["name"].as_str()?, item))).collect();
            for (index, other) in items(live).iter().enumerate() {
                if let Some(item) = other["name"].as_str().and_then(|name| by_name.get(name)) {
                    visit(item, other, field, &format!("{pointer}/{index}"), operations);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::children::stamped;
    use crate::plan::fixtures::child;

    fn wanted() -> Value {
        stamped(json!({"spec": {"selector": {"a": "b"}, "ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]}}))
    }

    fn owned() -> Value {
        json!({
            "f:metadata": {"f:annotations": {"f:zelda.io/hash": {}}},
            "f:spec": {
                "f:selector": {},
                "f:ports": {
                    r#"k:{"port":53,"protocol":"TCP"}"#: {".": {}, "f:port": {}},
                    r#"k:{"port":53,"protocol":"UDP"}"#: {".": {}, "f:port": {}, "f:protocol": {}},
                },
            },
        })
    }

    fn live(manager: &str, owned: Value) -> Meta {
        let entry = json!({"manager": manager, "operation": "Apply", "fieldsV1": owned});
        child(json!({"metadata": {"annotations": wanted()["metadata"]["annotations"], "managedFields": [entry]}}))
            .metadata
    }

    #[test]
    fn a_child_is_in_place_while_we_own_every_field_of_the_same_render() {
        assert!(is_in_place(&wanted(), &live(marks::FIELD_MANAGER, owned())));
        assert!(!is_in_place(&wanted(), &live("kubectl", owned())));
        assert!(!is_in_place(
            &stamped(json!({"spec": {"selector": {"a": "c"}}})),
            &live(marks::FIELD_MANAGER, owned())
        ));
    }

    #[test]
    fn losing_any_one_field_or_item_is_drift() {
        for (parent, member) in [
            ("/f:spec", "f:selector"),
            ("/f:spec/f:ports", r#"k:{"port":53,"protocol":"TCP"}"#),
            (r#"/f:spec/f:ports/k:{"port":53,"protocol":"UDP"}"#, "f:protocol"),
            ("/f:metadata", "f:annotations"),
        ] {
            let mut owned = owned();
            owned.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(member).unwrap();
            assert!(!is_in_place(&wanted(), &live(marks::FIELD_MANAGER, owned)), "{member}");
        }
    }

    #[test]
    fn an_item_is_found_by_its_value_or_by_the_key_fields_that_it_has() {
        let owned = json!({r#"v:"a""#: {}, r#"k:{"mode":"x","name":"b"}"#: {"f:name": {}}, ".": {}});
        assert!(covers(&owned, &json!(["a", {"name": "b"}])));
        assert!(!covers(&json!({r#"v:"a""#: {}}), &json!(["b"])));
        for other in [json!({"name": "a"}), json!({"mode": "y", "name": "b"})] {
            assert!(!covers(&owned, &json!([other])), "{other}");
        }
    }

    #[test]
    fn a_job_loses_only_the_fields_that_we_had_set() {
        let live = child(json!({
            "metadata": {"labels": {"ours": "edited", "theirs": "x"}, "annotations": {marks::JOB_FIELDS: "activeDeadlineSeconds"}},
            "spec": {"activeDeadlineSeconds": 60, "backoffLimit": 6, "parallelism": 1},
        }));
        let job = JobOptions { parallelism: Some(2), completions: Some(9), ..JobOptions::default() };
        let expected = json!({
            "metadata": {"labels": {"ours": "right"}, "annotations": {marks::JOB_FIELDS: "parallelism"}},
            "spec": {"activeDeadlineSeconds": null, "parallelism": 2},
        });
        assert_eq!(repair(&json!({"metadata": {"labels": {"ours": "right"}}}), Some(job), &live), Some(expected));
        assert_eq!(repair(&json!({"metadata": {"labels": {"ours": "edited"}}}), None, &live), None);
    }

    #[test]
    fn rivals_are_replaced_and_additions_are_not() {
        let ours = json!({"name": "A", "value": "1"});
        let probe = json!({"httpGet": {"port": 80}});
        let wanted = json!({"spec": {"containers": [{"name": "main", "env": [ours], "readinessProbe": probe}]}});
        let live = json!({"spec": {"containers": [
            {"name": "sidecar", "env": [{"name": "A", "valueFrom": {}}]},
            {
                "name": "main",
                "env": [{"name": "theirs", "valueFrom": {}}, {"name": "A", "valueFrom": {}}],
                "readinessProbe": {"httpGet": {"port": 80}, "periodSeconds": 10},
            },
        ]}});
        assert_eq!(
            clear_rivals(&wanted, &live),
            [json!({"op": "replace", "path": "/spec/containers/1/env/1", "value": ours})]
        );
    }
}
