//! Objects for the unit tests of this module's siblings.

use common::Key;
use serde_json::{Value, json};

use super::blueprint::Blueprint;
use super::marks::Owner;
use super::object::Source;
use super::place::Target;
use super::problem::Problem;
use crate::api::{KindName, ReplicationRule, SpokeCluster};

pub(super) fn config_map() -> KindName {
    KindName::new("v1", "ConfigMap")
}

pub(super) fn target(namespace: &str, name: &str) -> Target {
    Target { kind: config_map(), key: Key::new(namespace, name) }
}

pub(super) fn owner() -> Owner {
    Owner::new("hub-1", Key::new("fleet", "rule"))
}

pub(super) fn source(object: Value) -> Source {
    Source::new(&config_map(), "hub-1", object)
}

/// A rule in the namespace `fleet` that chooses every spoke, unless `spec` says otherwise.
pub(super) fn rule(mut spec: Value) -> ReplicationRule {
    spec.as_object_mut().unwrap().entry("spokes").or_insert(json!({"selector": {}}));
    spec.as_object_mut().unwrap().entry("sources").or_insert(json!([]));
    serde_json::from_value(json!({"metadata": {"namespace": "fleet", "name": "rule"}, "spec": spec})).unwrap()
}

pub(super) fn spoke(namespace: &str, spec: Value) -> SpokeCluster {
    let metadata = json!({"namespace": namespace, "name": "edge", "labels": {"env": "prod"}});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// The hub serves every kind but `Missing`. Only `Namespace` is cluster-scoped.
pub(super) fn blueprint(spec: Value) -> Result<(Blueprint, Vec<Problem>), Problem> {
    Blueprint::new(owner(), &rule(spec).spec, |kind| match kind.kind.as_str() {
        "Missing" => Err(Problem::new(super::problem::Reason::KindNotServed, "Missing", "not served")),
        kind => Ok(kind != "Namespace"),
    })
}
