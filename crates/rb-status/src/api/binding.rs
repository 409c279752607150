//! ResourceBindings and ClusterResourceBindings, which have one shape, and the items of their status.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{BindingIds, Identity, Metadata, TypeName};

/// One entry of `status.aggregatedStatus`: what one member cluster reports.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Item {
    pub(crate) cluster_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<Arc<RawValue>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) applied: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) applied_message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) health: String,
}

/// Stands for a list of items, so that a cached binding need not hold a second copy of its Works' statuses.
///
/// Statuses are hashed as text: the API server prints equal values alike in a Work and in a binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ItemsDigest(u64);

impl ItemsDigest {
    /// `None` stands for no items.
    pub(crate) fn of(items: &[Item]) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        for item in items {
            let status = item.status.as_deref().map(RawValue::get);
            (&item.cluster_name, status, item.applied, &item.applied_message, &item.health).hash(&mut hasher);
        }
        (!items.is_empty()).then(|| Self(hasher.finish()))
    }
}

/// A binding as the cache holds it.
#[derive(Debug)]
pub(crate) struct Binding {
    pub(crate) ids: BindingIds,
    pub(crate) deleting: bool,
    pub(crate) spec: Spec,
    pub(crate) has_status: bool,
    pub(crate) scheduled: bool,
    pub(crate) items: Option<ItemsDigest>,
    /// Verbatim, because the scheduler's conditions share a list with ours.
    pub(crate) conditions: Vec<Box<RawValue>>,
}

/// What a binding asks for.
#[derive(Debug, PartialEq)]
pub(crate) struct Spec {
    pub(crate) template: Identity,
    pub(crate) template_uid: Box<str>,
    /// Karmada changes it whenever the template is edited.
    pub(crate) template_version: Box<str>,
    /// The clusters of `spec.clusters`.
    pub(crate) scheduled_clusters: Vec<Box<str>>,
    /// Every cluster that should have a Work, sorted.
    pub(crate) expected_clusters: Vec<Box<str>>,
}

/// A binding as the API server sends it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireBinding {
    metadata: Metadata,
    spec: WireSpec,
    status: Option<WireStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    resource: Reference,
    clusters: Option<Vec<Cluster>>,
    required_by: Option<Vec<Dependant>>,
    graceful_eviction_tasks: Option<Vec<EvictionTask>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: Box<str>,
    kind: Box<str>,
    namespace: Box<str>,
    name: Box<str>,
    uid: Box<str>,
    resource_version: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cluster {
    name: Box<str>,
}

#[derive(Deserialize)]
struct Dependant {
    clusters: Option<Vec<Cluster>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EvictionTask {
    from_cluster: Box<str>,
    purge_mode: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    last_scheduled_time: Option<Box<str>>,
    aggregated_status: Option<Vec<Item>>,
    conditions: Option<Vec<Box<RawValue>>>,
}

impl WireBinding {
    /// The items that the binding holds now.
    pub(crate) fn items(&self) -> &[Item] {
        self.status.as_ref().and_then(|status| status.aggregated_status.as_deref()).unwrap_or_default()
    }
}

impl From<WireSpec> for Spec {
    fn from(spec: WireSpec) -> Self {
        let scheduled_clusters: Vec<_> = spec.clusters.into_iter().flatten().map(|cluster| cluster.name).collect();
        let required = spec.required_by.into_iter().flatten().filter_map(|dependant| dependant.clusters).flatten();
        let draining =
            spec.graceful_eviction_tasks.into_iter().flatten().filter(|task| &*task.purge_mode != "Directly");
        let mut expected_clusters = scheduled_clusters.clone();
        expected_clusters.extend(required.map(|cluster| cluster.name).chain(draining.map(|task| task.from_cluster)));
        expected_clusters.sort_unstable();
        expected_clusters.dedup();
        let Reference { api_version, kind, namespace, name, uid, resource_version } = spec.resource;
        Self {
            template: Identity { type_name: TypeName { api_version, kind }, namespace, name },
            template_uid: uid,
            template_version: resource_version,
            scheduled_clusters,
            expected_clusters,
        }
    }
}

impl From<WireBinding> for Binding {
    fn from(wire: WireBinding) -> Self {
        let items = ItemsDigest::of(wire.items());
        let has_status = wire.status.is_some();
        let status = wire.status.unwrap_or_default();
        Self {
            ids: wire.metadata.labels.unwrap_or_default(),
            deleting: wire.metadata.deletion_timestamp.is_some(),
            spec: wire.spec.into(),
            has_status,
            scheduled: status.last_scheduled_time.is_some(),
            items,
            conditions: status.conditions.unwrap_or_default(),
        }
    }
}
