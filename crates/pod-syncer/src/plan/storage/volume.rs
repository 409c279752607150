//! The PersistentVolume that stands in for a host's in the tenant. It says how large that is and where, and no more.

use k8s_openapi::{
    api::core::v1::{NodeSelectorRequirement, PersistentVolumeClaimSpec, PersistentVolumeSpec, VolumeNodeAffinity},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use serde_json::{Value, json};

use super::{DRIVER, claim};
use crate::plan::{
    labels,
    marks::{self, Identity},
    merge, node,
    object::{Link, Object, Strings, Wire},
};

/// Set once the host has bound its claim, and the stand-in has that volume's node affinity.
const PLACED: &str = "flotilla.dev/placed";
const HOSTNAME: &str = "kubernetes.io/hostname";

pub(crate) fn name_for(claim_uid: &str) -> String {
    format!("pvc-{claim_uid}")
}

pub(super) fn is_stand_in_name(name: &str) -> bool {
    name.starts_with("pvc-")
}

/// The link from a stand-in to its claim.
pub(crate) fn link(claim: &common::Key) -> Link {
    Link::Claim(format!("{}/{}", claim.namespace, claim.name))
}

pub(crate) fn project(wire: Wire) -> Object {
    let mut volume = Object { status: None, ..wire.into() };
    volume.links = reserved_for(&volume).map(|(claim, _)| link(&claim)).into_iter().collect();
    volume
}

/// The key and UID of the claim that a stand-in was made for.
pub(crate) fn reserved_for(volume: &Object) -> Option<(common::Key, String)> {
    let claim = volume.spec_or_default::<PersistentVolumeSpec>().claim_ref?;
    let uid = claim.uid.filter(|uid| volume.meta.name == name_for(uid))?;
    Some((common::Key::new(claim.namespace?, claim.name?), uid))
}

/// Whether the tenant has asked for the data to outlast its claim.
pub(crate) fn is_retained(volume: &Object) -> bool {
    volume.spec_or_default::<PersistentVolumeSpec>().persistent_volume_reclaim_policy.as_deref() == Some("Retain")
}

pub(crate) fn is_placed(volume: &Object) -> bool {
    volume.annotation(PLACED).is_some()
}

/// Where the host's volume can be mounted.
pub(crate) struct Placement(Option<VolumeNodeAffinity>);

impl Placement {
    /// A requirement on a label that the tenant's Nodes do not show becomes a list of the nodes that meet it now.
    pub(crate) fn of(host_volume: Option<&Object>, nodes: &[&Strings]) -> Self {
        let mut affinity =
            host_volume.and_then(|volume| volume.spec_or_default::<PersistentVolumeSpec>().node_affinity);
        let terms = affinity.iter_mut().flat_map(|affinity| &mut affinity.required);
        let terms = terms.flat_map(|required| &mut required.node_selector_terms);
        for requirement in terms.flat_map(|term| &mut term.match_expressions).flatten() {
            let NodeSelectorRequirement { key, operator, values } = requirement.clone();
            if node::is_shown_label(&key) {
                continue;
            }
            let expressions = Some(vec![LabelSelectorRequirement { key, operator, values }]);
            let selector = LabelSelector { match_expressions: expressions, match_labels: None };
            let meeting = nodes.iter().filter(|node| labels::matches(&selector, node));
            let mut names: Vec<String> = meeting.filter_map(|node| node.get(HOSTNAME).cloned()).collect();
            names.sort();
            if !names.is_empty() {
                *requirement =
                    NodeSelectorRequirement { key: HOSTNAME.into(), operator: "In".into(), values: Some(names) };
            }
        }
        Self(affinity)
    }

    fn fields(&self) -> Value {
        json!({"metadata": {"annotations": {PLACED: "true"}}, "spec": {"nodeAffinity": self.0}})
    }
}

/// The tenant binds a claim only to a volume that is as large as it asks.
fn size(tenant: &Object, host: &Object) -> Option<common::quantity::Quantity> {
    claim::capacity(host).max(claim::request(tenant).filter(|_| !claim::is_bound(tenant)))
}

pub(crate) fn for_create(identity: &Identity, tenant: &Object, host: &Object, placement: Option<&Placement>) -> Value {
    let (spec, name): (PersistentVolumeClaimSpec, _) = (tenant.spec_or_default(), name_for(&tenant.meta.uid));
    let mut volume = json!({
        // The annotation keeps the tenant's controller from trying to delete the storage itself.
        "metadata": {
            "name": name, "labels": {marks::TENANT: identity.id}, "annotations": {"pv.kubernetes.io/provisioned-by": DRIVER},
        },
        "spec": {
            "accessModes": spec.access_modes, "volumeMode": spec.volume_mode, "storageClassName": claim::class_of(tenant),
            "capacity": {"storage": size(tenant, host).or(claim::request(tenant)).map(|size| size.to_string())},
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "claimRef": {
                "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                "namespace": tenant.meta.namespace, "name": tenant.meta.name, "uid": tenant.meta.uid,
            },
        },
    });
    if let Some(Placement(affinity)) = placement {
        volume["metadata"]["annotations"][PLACED] = "true".into();
        volume["spec"]["nodeAffinity"] = json!(affinity);
    }
    volume
}

/// A patch for a volume that has grown, or has just been placed.
pub(crate) fn changes(volume: &Object, tenant: &Object, host: &Object, placement: Option<&Placement>) -> Option<Value> {
    let spec: PersistentVolumeSpec = volume.spec_or_default();
    let mut wanted = placement.map_or(json!({}), Placement::fields);
    if spec.node_affinity.is_some() {
        // It cannot change once it is set.
        wanted["spec"] = Value::Null;
    }
    let shown = spec.capacity.and_then(|capacity| capacity.get("storage")?.0.parse().ok());
    if let Some(size) = size(tenant, host).filter(|size| Some(*size) > shown) {
        wanted["spec"]["capacity"] = json!({"storage": size.to_string()});
    }
    Some(merge::exactly(&wanted, &Value::Null)).filter(|patch| !patch.is_empty()).map(Value::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{marks::strings, object::to_json, testing::object};

    #[test]
    fn a_label_that_the_tenant_cannot_see_becomes_a_list_of_nodes() {
        let needs = |key: &str, value: &[&str]| json!({"key": key, "operator": "In", "values": value});
        let affinity = |all: Value| json!({"required": {"nodeSelectorTerms": [{"matchExpressions": all}]}});
        let zone = needs("topology.kubernetes.io/zone", &["a"]);
        let volume = object(json!({"spec": {"nodeAffinity": affinity(json!([zone, needs("csi.io/rack", &["1"])]))}}));
        let nodes = [("n2", "1"), ("n3", "2"), ("n1", "1")]
            .map(|(name, rack)| strings([(HOSTNAME, name), ("csi.io/rack", rack)]));
        let Placement(shown) = Placement::of(Some(&volume), &nodes.iter().collect::<Vec<_>>());
        assert_eq!(to_json(&shown), affinity(json!([zone, needs(HOSTNAME, &["n1", "n2"])])));
    }

    #[test]
    fn a_stand_in_shows_what_the_host_has_and_never_shrinks() {
        let claim = |phase: &str, size: &str| {
            let status = json!({"phase": phase, "capacity": {"storage": size}});
            object(json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}, "status": status}))
        };
        let volume = object(json!({"spec": {"capacity": {"storage": "2Gi"}}}));
        let grown = |tenant, host| changes(&volume, &claim(tenant, "2Gi"), &claim("Bound", host), None);
        assert_eq!(grown("Bound", "1Gi"), None);
        assert_eq!(grown("Bound", "3Gi"), Some(json!({"spec": {"capacity": {"storage": "3Gi"}}})));
        assert_eq!(grown("Pending", "3Gi"), Some(json!({"spec": {"capacity": {"storage": "5Gi"}}})));
    }
}
