//! A host pod's owner is its `VirtualCluster`, because `kubectl drain` refuses pods that nothing controls.

use serde_json::{Value, json};

use crate::plan::{
    marks::Identity,
    object::{Object, Owner, to_json},
    settings::Settings,
};

fn names_tenant(identity: &Identity, owner: &Owner) -> bool {
    owner.kind == "VirtualCluster" && owner.api_version.starts_with("flotilla.dev/") && owner.name == identity.name
}

/// Entries of a strategic merge patch that remove every reference to a `VirtualCluster` of the tenant's name.
pub(crate) fn disown(identity: &Identity, host: &Object) -> Vec<Value> {
    let ours = host.meta.owner_references.iter().filter(|owner| names_tenant(identity, owner));
    ours.map(|owner| json!({"uid": owner.uid, "$patch": "delete"})).collect()
}

/// The `metadata` field of a strategic merge patch that adopts a pod which an earlier `VirtualCluster` left.
pub(crate) fn owner_changes(settings: &Settings, host: &Object) -> Option<(String, Value)> {
    let owner = settings.owner.as_ref()?;
    let settled = host.meta.owner_references.iter().any(|present| present.uid == owner.uid)
        || host.controller().is_some_and(|other| !names_tenant(&settings.identity, other));
    (!settled).then(|| {
        ("ownerReferences".into(), disown(&settings.identity, host).into_iter().chain([to_json(owner)]).collect())
    })
}
