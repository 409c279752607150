//! The Nodes that a tenant sees: what is shown of a host node, and what the tenant may add without being overruled.

use std::collections::{BTreeMap, BTreeSet};

use common::quantity::Quantity;
use k8s_openapi::api::core::v1::{DaemonEndpoint, NodeAddress, NodeCondition, NodeDaemonEndpoints, Taint, Toleration};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    marks,
    metadata::fields,
    object::{Meta, Object, Strings, to_json},
    settings::Settings,
};

pub(crate) const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub(crate) const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// Taints that a controller manager derives from a condition that is true.
const PRESSURE_TAINTS: [(&str, &str); 4] = [
    ("node.kubernetes.io/memory-pressure", "MemoryPressure"),
    ("node.kubernetes.io/disk-pressure", "DiskPressure"),
    ("node.kubernetes.io/pid-pressure", "PIDPressure"),
    ("node.kubernetes.io/network-unavailable", "NetworkUnavailable"),
];

pub(crate) type Amounts = BTreeMap<String, Quantity>;

#[derive(Deserialize)]
pub(crate) struct WireNode {
    metadata: Meta,
    #[serde(flatten)]
    view: NodeView,
}

/// All that is kept of a Node. Heartbeat times are not, so a heartbeat changes nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeView {
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    capacity: Strings,
    allocatable: Strings,
    conditions: Vec<NodeCondition>,
    node_info: NodeInfo,
    addresses: Vec<NodeAddress>,
    daemon_endpoints: NodeDaemonEndpoints,
}

impl NodeStatus {
    fn kubelet_port(&self) -> i32 {
        self.daemon_endpoints.kubelet_endpoint.as_ref().map_or(0, |endpoint| endpoint.port)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    architecture: String,
    operating_system: String,
    kubelet_version: String,
}

/// What we last set on a tenant's Node. The rest is the tenant's own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Set {
    labels: BTreeSet<String>,
    taints: BTreeSet<String>,
    cordoned: bool,
}

pub(crate) fn project(WireNode { mut metadata, mut view }: WireNode) -> Object {
    metadata.annotations.retain(|key, _| marks::is_our_key(key));
    for condition in &mut view.status.conditions {
        condition.last_heartbeat_time = None;
    }
    Object::summarised(metadata, &view, Vec::new())
}

impl NodeView {
    fn condition(&self, kind: &str) -> Option<&str> {
        self.status.conditions.iter().find(|c| c.type_ == kind).map(|condition| condition.status.as_str())
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.condition("Ready") == Some("True")
    }

    /// For a taint that is derived from a node's state, whether this node is in that state.
    fn warrants(&self, taint: &Taint) -> Option<bool> {
        match taint.key.as_str() {
            NOT_READY | UNREACHABLE => Some(!self.is_ready()),
            key => {
                PRESSURE_TAINTS.iter().find(|(k, _)| *k == key).map(|(_, kind)| self.condition(kind) == Some("True"))
            }
        }
    }
}

pub(super) fn is_shown_label(key: &str) -> bool {
    let name = key.strip_prefix("beta.").unwrap_or(key);
    matches!(name, "kubernetes.io/os" | "kubernetes.io/arch" | "kubernetes.io/hostname")
        || key.starts_with("topology.kubernetes.io/")
        || key.starts_with("failure-domain.beta.kubernetes.io/")
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let (key, effect) = (text(&toleration.key), text(&toleration.effect));
    (effect.is_empty() || effect == taint.effect)
        && (key.is_empty() || key == taint.key)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

fn taint_id(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

/// A host node as one tenant should see it.
pub(crate) struct Shown {
    name: String,
    labels: Strings,
    view: NodeView,
}

impl Shown {
    /// `taken` is what others' pods request on the node.
    pub(crate) fn new(settings: &Settings, host: &Object, taken: &Amounts) -> Self {
        let mut labels = host.meta.labels.clone();
        labels.retain(|key, _| is_shown_label(key));
        labels.insert(marks::TENANT.into(), settings.identity.id.clone());
        let mut view: NodeView = host.spec_or_default();
        let mut taints = std::mem::take(&mut view.spec.taints);
        taints.retain(|taint| {
            view.warrants(taint) != Some(false) && !settings.spec.nodes.tolerations.iter().any(|t| tolerates(t, taint))
        });
        view.spec.taints = taints;
        for (resource, text) in &mut view.status.allocatable {
            let left = taken.get(resource).and_then(|taken| text.parse::<Quantity>().ok()?.checked_sub(*taken));
            if let Some(left) = left {
                *text = if left.is_negative() { "0".into() } else { left.to_string() };
            }
        }
        Self { name: host.meta.name.clone(), labels, view }.with_kubelet(None)
    }

    /// The address and port of our kubelet API, which stand in for the host's.
    pub(crate) fn with_kubelet(mut self, endpoint: Option<(String, u16)>) -> Self {
        let (address, port) = endpoint.unzip();
        let typed = |address: String| {
            let type_ = if address.parse::<std::net::IpAddr>().is_ok() { "InternalIP" } else { "InternalDNS" };
            NodeAddress { address, type_: type_.into() }
        };
        self.view.status.addresses = address.map(typed).into_iter().collect();
        self.view.status.daemon_endpoints.kubelet_endpoint = Some(DaemonEndpoint { port: port.unwrap_or(0).into() });
        self
    }

    fn record(&self) -> String {
        let set = Set {
            labels: self.labels.keys().cloned().collect(),
            taints: self.view.spec.taints.iter().map(taint_id).collect(),
            cordoned: self.view.spec.unschedulable,
        };
        serde_json::to_string(&set).unwrap_or_default()
    }

    pub(crate) fn for_create(&self) -> Value {
        json!({
            "metadata": {"name": self.name, "labels": self.labels, "annotations": {marks::APPLIED: self.record()}},
            "spec": self.view.spec,
            "status": self.view.status,
        })
    }

    /// A merge patch for the labels, taints and cordon of the tenant's Node.
    pub(crate) fn patch(&self, tenant: &Object) -> Option<Value> {
        let last: Set =
            tenant.annotation(marks::APPLIED).and_then(|t| serde_json::from_str(t).ok()).unwrap_or_default();
        let current = tenant.spec_or_default::<NodeView>().spec;
        let spec = NodeSpec {
            unschedulable: self.view.spec.unschedulable || (current.unschedulable && !last.cordoned),
            taints: self.merge_taints(&current.taints, &last),
        };
        let stale = last.labels.iter().filter(|key| !self.labels.contains_key(*key) && tenant.label(key).is_some());
        let mut labels: Map<String, Value> = stale.map(|key| (key.clone(), Value::Null)).collect();
        let changed = self.labels.iter().filter(|(key, value)| tenant.label(key) != Some(value));
        labels.extend(changed.map(|(key, value)| (key.clone(), value.as_str().into())));
        let record = self.record();
        let differs = spec != current || !labels.is_empty() || tenant.annotation(marks::APPLIED) != Some(&record);
        differs.then(|| json!({"metadata": {"labels": labels, "annotations": {marks::APPLIED: record}}, "spec": spec}))
    }

    fn merge_taints(&self, current: &[Taint], last: &Set) -> Vec<Taint> {
        let wanted = &self.view.spec.taints;
        let mut merged: Vec<Taint> = Vec::new();
        for taint in current {
            match wanted.iter().find(|wanted| taint_id(wanted) == taint_id(taint)) {
                Some(wanted) => merged.push(Taint { value: wanted.value.clone(), ..taint.clone() }),
                None if self.view.warrants(taint).unwrap_or(!last.taints.contains(&taint_id(taint))) => {
                    merged.push(taint.clone());
                }
                None => {}
            }
        }
        // The tenant's controller manager swaps these two for each other; either says that the node is down.
        let is_down = |taint: &Taint| [NOT_READY, UNREACHABLE].contains(&taint.key.as_str());
        let marked_down = merged.iter().any(is_down);
        for taint in wanted.iter().filter(|taint| !(marked_down && is_down(taint))) {
            if !merged.iter().any(|present| taint_id(present) == taint_id(taint)) {
                merged.push(taint.clone());
            }
        }
        merged
    }

    /// A merge patch for the status of the tenant's Node.
    pub(crate) fn status_patch(&self, tenant: &Object) -> Option<Value> {
        let (wanted, current) = (&self.view.status, tenant.spec_or_default::<NodeView>());
        let mut status = Map::new();
        for (field, wanted, current) in [
            ("capacity", &wanted.capacity, &current.status.capacity),
            ("allocatable", &wanted.allocatable, &current.status.allocatable),
        ] {
            if amounts(wanted) != amounts(current) {
                let removed = current.keys().map(|key| (key.clone(), Value::Null));
                status.insert(field.into(), removed.chain(fields(to_json(wanted))).collect::<Map<_, _>>().into());
            }
        }
        // We let the lease of a node that is not ready lapse, so the tenant rightly calls its state unknown.
        let lapsed = !self.view.is_ready() && current.condition("Ready") == Some("Unknown");
        if wanted.conditions != current.status.conditions && !lapsed {
            status.insert("conditions".into(), to_json(&wanted.conditions));
        }
        if wanted.node_info != current.status.node_info {
            status.insert("nodeInfo".into(), to_json(&wanted.node_info));
        }
        if wanted.addresses != current.status.addresses || wanted.kubelet_port() != current.status.kubelet_port() {
            status.extend(fields(json!({"addresses": wanted.addresses, "daemonEndpoints": wanted.daemon_endpoints})));
        }
        (!status.is_empty()).then(|| json!({"status": status}))
    }
}

pub(crate) fn amounts(texts: &Strings) -> Amounts {
    texts.iter().filter_map(|(name, text)| Some((name.clone(), text.parse().ok()?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{settings, wire};

    fn host(ready: &str, taints: Value) -> Object {
        project(wire(json!({
            "metadata": {"labels": {"kubernetes.io/os": "linux", "billing": "x"}, "annotations": {"internal": "x"}},
            "spec": {"providerID": "cloud://1", "taints": taints},
            "status": {
                "allocatable": {"cpu": "4"}, "images": [{"names": ["private"]}], "addresses": [{"address": "10.9.9.9"}],
                "conditions": [{"type": "Ready", "status": ready, "lastHeartbeatTime": "2026-01-01T00:00:00Z"}],
            },
        })))
    }

    fn taints(keys: &[&str]) -> Value {
        keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect()
    }

    fn shown(host: &Object) -> Shown {
        let settings = settings(json!({"nodes": {"tolerations": [{"key": "pool", "operator": "Exists"}]}}));
        Shown::new(&settings, host, &[("cpu".into(), "1500m".parse().unwrap())].into())
    }

    #[test]
    fn a_tenant_sees_only_what_it_needs_to_place_pods() {
        let shown = shown(&host("True", taints(&["pool", "gpu", NOT_READY])));
        let node = shown.for_create();
        for hidden in ["billing", "internal", "cloud://", "private", "10.9.9.9", "lastHeartbeatTime"] {
            assert!(!node.to_string().contains(hidden), "{hidden}");
        }
        assert_eq!(node["spec"]["taints"], taints(&["gpu"]));
        assert_eq!(node["status"]["allocatable"], json!({"cpu": "2500m"}));
        let stored = project(wire(node));
        assert_eq!((shown.patch(&stored), shown.status_patch(&stored)), (None, None));
    }

    #[test]
    fn a_nodes_only_address_is_ours() {
        let host = host("True", taints(&[]));
        let (without, with) = (shown(&host), shown(&host).with_kubelet(Some(("10.96.0.9".into(), 10301))));
        let expected = json!({"status": {
            "addresses": [{"type": "InternalIP", "address": "10.96.0.9"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": 10301}},
        }});
        assert_eq!(with.status_patch(&project(wire(without.for_create()))), Some(expected));
        let stored = project(wire(with.for_create()));
        assert_eq!(with.status_patch(&stored), None);
        assert_eq!(without.status_patch(&stored).unwrap()["status"]["addresses"], json!([]));
    }

    #[test]
    fn the_tenants_own_taints_and_cordon_stay_and_ours_follow_the_host() {
        let mut node = shown(&host("True", taints(&["gpu"]))).for_create();
        node["spec"] = json!({"unschedulable": true, "taints": taints(&["gpu", "theirs", NOT_READY])});
        let patch = shown(&host("True", taints(&["new"]))).patch(&project(wire(node))).unwrap();
        assert_eq!(patch["spec"], json!({"unschedulable": true, "taints": taints(&["theirs", "new"])}));
    }

    #[test]
    fn we_do_not_fight_the_tenant_over_a_node_that_is_down() {
        let down = shown(&host("False", taints(&[NOT_READY])));
        let mut node = down.for_create();
        node["spec"]["taints"] = taints(&[UNREACHABLE]);
        node["status"]["conditions"][0]["status"] = "Unknown".into();
        let tenant = project(wire(node));
        assert_eq!((down.patch(&tenant), down.status_patch(&tenant)), (None, None));
        let up = shown(&host("True", taints(&[])));
        assert_eq!(up.status_patch(&tenant).unwrap()["status"]["conditions"][0]["status"], "True");
        assert_eq!(up.patch(&tenant).unwrap()["spec"]["taints"], json!([]));
    }
}
