//! Kubermatic mode's decisions. Objects stay untyped, so that fields we do not know survive.

use common::Key;
use serde_json::{Map, Value, json};

use super::object::{items, key_of, member, text};

/// The label value and the finalizer are Kubermatic's own, so that either controller can finish the other's work.
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "kkp-seed-sync-controller");
pub(crate) const FINALIZER: &str = "kubermatic.k8c.io/cleanup-seed-sync";
/// The operator on the master removes this one. On a seed nothing would.
const OPERATOR_FINALIZER: &str = "kubermatic.k8c.io/cleanup";
pub(crate) const ABANDON_ANNOTATION: &str = "flotilla.dev/abandon";

/// The three objects that are copied, in the order that they are written:
/// a webhook on the seed may look for the Secret when the Seed arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Secret,
    Seed,
    Configuration,
}

impl Part {
    pub(crate) const ALL: [Self; 3] = [Self::Secret, Self::Seed, Self::Configuration];

    fn payload(self) -> &'static str {
        if self == Self::Secret { "data" } else { "spec" }
    }
}

/// It has no `Debug`, because it may hold a Secret.
pub(crate) enum Write {
    Create(Value),
    Replace(Value),
    /// A merge patch for the master's own configuration, which must be at no risk.
    Label(Value),
}

pub(crate) fn is_initialized(seed: &Value) -> bool {
    seed["status"]["conditions"]["ClusterInitialized"]["status"] == "True"
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub(crate) fn has_finalizer(seed: &Value) -> bool {
    items(&seed["metadata"]["finalizers"]).any(|finalizer| finalizer == FINALIZER)
}

pub(crate) fn is_abandoned(seed: &Value) -> bool {
    is_terminating(seed) && seed["metadata"]["annotations"][ABANDON_ANNOTATION] == "true"
}

pub(crate) fn is_same_object(a: &Value, b: &Value) -> bool {
    a["metadata"]["uid"] == b["metadata"]["uid"]
}

/// The Secret that holds a Seed's kubeconfig, and the key in it.
pub(crate) fn kubeconfig_ref(seed: &Value) -> (Key, String) {
    let reference = &seed["spec"]["kubeconfig"];
    let given = |field: &str| Some(text(&reference[field])).filter(|value| !value.is_empty());
    let namespace = given("namespace").unwrap_or_else(|| key_of(seed).namespace);
    (Key::new(namespace, text(&reference["name"])), given("fieldPath").unwrap_or_else(|| "kubeconfig".into()))
}

/// Changes with everything of an object that a pass acts on, and so not with a heartbeat in its status.
pub(crate) fn fingerprint(object: &Value) -> u64 {
    let metadata =
        ["uid", "labels", "annotations", "finalizers", "deletionTimestamp"].map(|key| &object["metadata"][key]);
    super::fingerprint(&(metadata, &object["spec"], &object["data"], is_initialized(object)))
}

/// The write that makes `copy` match `source`, if they differ.
pub(crate) fn write(part: Part, source: &Value, copy: Option<&Value>) -> Option<Write> {
    let Some(copy) = copy else {
        let key = key_of(source);
        let bare = json!({"metadata": {"namespace": key.namespace, "name": key.name}});
        return Some(Write::Create(overwritten(part, source, bare)));
    };
    if is_same_object(source, copy) {
        let (label, value) = MANAGED_BY;
        let patch = json!({"metadata": {"uid": copy["metadata"]["uid"], "labels": {label: value}}});
        let lacks_label = part == Part::Configuration && copy["metadata"]["labels"][label] != value;
        return lacks_label.then_some(Write::Label(patch));
    }
    let desired = overwritten(part, source, copy.clone());
    (desired != *copy).then_some(Write::Replace(desired))
}

fn overwritten(part: Part, source: &Value, mut copy: Value) -> Value {
    set(&mut copy, part.payload(), source.get(part.payload()).cloned());
    let metadata = member(&mut copy, "metadata");
    let mut labels = source["metadata"]["labels"].clone();
    *member(&mut labels, MANAGED_BY.0) = json!(MANAGED_BY.1);
    set(metadata, "labels", Some(labels));
    let annotations = source["metadata"].get("annotations");
    set(metadata, "annotations", annotations.filter(|all| !all.as_object().is_some_and(Map::is_empty)).cloned());
    if let (Part::Configuration, Some(Value::Array(finalizers))) = (part, metadata.get_mut("finalizers")) {
        finalizers.retain(|finalizer| finalizer != OPERATOR_FINALIZER);
    }
    copy
}

fn set(parent: &mut Value, key: &str, value: Option<Value>) {
    match (value, parent) {
        (Some(value), parent) => *member(parent, key) = value,
        (None, Value::Object(fields)) => drop(fields.remove(key)),
        (None, _) => {}
    }
}

/// What cleanup does about one object on the seed cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Removal {
    Done,
    Delete,
    Wait,
}

/// `source` is the master's object and `copy` the one of that name on the seed cluster.
pub(crate) fn removal(part: Part, source: &Value, copy: &Value) -> Removal {
    let is_shared = is_same_object(source, copy);
    match part {
        Part::Secret => Removal::Done,
        Part::Configuration if is_shared => Removal::Done,
        Part::Seed if copy["metadata"]["finalizers"] == json!([FINALIZER]) => Removal::Done,
        _ if is_shared => Removal::Wait,
        // No sync has reached it, so it is the seed cluster's own.
        _ if copy["metadata"]["labels"][MANAGED_BY.0] != MANAGED_BY.1 => Removal::Done,
        _ if is_terminating(copy) => Removal::Wait,
        _ => Removal::Delete,
    }
}

#[cfg(test)]
mod tests;
