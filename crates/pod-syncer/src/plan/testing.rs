//! Fixtures for the unit tests of the plans.

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{
    marks::{Identity, Origin},
    object::{Object, Wire},
    settings::{Caps, Settings},
};
use crate::api::{Limits, SecurityLevel};

pub(crate) fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

pub(crate) fn identity() -> Identity {
    Identity::new("team-a", "dev")
}

/// The settings of a tenant with these spec fields.
pub(crate) fn settings(mut spec: Value) -> Settings {
    spec["kubeconfigSecretRef"] = json!({"name": "kubeconfig"});
    let caps = Caps {
        pod_security: SecurityLevel::Privileged,
        limits: Limits::default(),
        custom_kinds: Vec::new(),
        hosts_image: None,
        reach: Default::default(),
    };
    Settings::new(identity(), serde_json::from_value(spec).unwrap(), None, &caps).unwrap()
}

pub(crate) fn parse<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

/// An object `shop/web` with UID `uid-1`, unless `value` says otherwise.
pub(crate) fn wire<T: serde::de::DeserializeOwned>(mut value: Value) -> T {
    for (field, default) in [("name", "web"), ("namespace", "shop"), ("uid", "uid-1")] {
        if value["metadata"][field].is_null() {
            value["metadata"][field] = default.into();
        }
    }
    parse(value)
}

pub(crate) fn object(value: Value) -> Object {
    wire::<Wire>(value).into()
}

pub(crate) fn named(name: &str) -> Object {
    object(json!({"metadata": {"name": name}}))
}

/// The marked, otherwise empty, host copy of `tenant`.
pub(crate) fn copy_of(kind: &str, tenant: &Object) -> Object {
    let (labels, annotations) = identity().marks(Origin::copy_of(kind, tenant), "cluster-1");
    let name = identity().copy_name(&tenant.meta.namespace, &tenant.meta.name);
    let uid = format!("host-{}", tenant.meta.name);
    object(json!({"metadata": {
        "name": name, "namespace": "team-a", "uid": uid, "labels": labels, "annotations": annotations,
    }}))
}
