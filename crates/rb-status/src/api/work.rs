//! Works: one member cluster's copy of a template, and what became of it there.

use std::sync::Arc;

use common::Invalid;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{BindingIds, Identity, Metadata};

/// A Work as the cache holds it: of each manifest, only the name and the reported status.
#[derive(Debug, PartialEq)]
pub(crate) struct Work {
    pub(crate) namespace: Box<str>,
    pub(crate) name: Box<str>,
    pub(crate) ids: BindingIds,
    pub(crate) deleting: bool,
    /// `Err` holds the `Applied` condition's message, which is empty if there is no such condition.
    pub(crate) applied: Result<(), Box<str>>,
    /// `Err` says why the Work could not be read.
    pub(crate) manifests: Result<Box<[Manifest]>, Box<str>>,
}

impl From<&Invalid> for Work {
    fn from(Invalid { meta, error }: &Invalid) -> Self {
        Self {
            namespace: meta.namespace.as_deref().unwrap_or_default().into(),
            name: meta.name.as_deref().unwrap_or_default().into(),
            ids: meta.labels.as_ref().map(BindingIds::from_labels).unwrap_or_default(),
            deleting: meta.deletion_timestamp.is_some(),
            applied: Err(Box::default()),
            manifests: Err(error.to_string().into()),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Manifest {
    pub(crate) identity: Identity,
    pub(crate) report: Option<Report>,
}

/// What the member cluster says of one manifest.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) status: Option<Arc<RawValue>>,
    pub(crate) health: Box<str>,
}

impl PartialEq for Report {
    fn eq(&self, other: &Self) -> bool {
        self.health == other.health
            && self.status.as_deref().map(RawValue::get) == other.status.as_deref().map(RawValue::get)
    }
}

/// A Work as the API server sends it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireWork {
    metadata: Metadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    workload: Workload,
}

#[derive(Default, Deserialize)]
struct Workload {
    /// No schema checks these, so each is read by itself and may fail by itself.
    manifests: Option<Vec<Box<RawValue>>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    conditions: Option<Vec<Condition>>,
    manifest_statuses: Option<Vec<ManifestStatus>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Box<str>,
    status: Box<str>,
    message: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManifestStatus {
    identifier: Identifier,
    status: Option<Arc<RawValue>>,
    health: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identifier {
    ordinal: i64,
    group: Box<str>,
    version: Box<str>,
    kind: Box<str>,
    namespace: Box<str>,
    name: Box<str>,
}

impl Identifier {
    fn names(&self, identity: &Identity) -> bool {
        (&*self.group, &*self.version) == identity.type_name.group_and_version()
            && self.kind == identity.type_name.kind
            && self.namespace == identity.namespace
            && self.name == identity.name
    }
}

impl From<WireWork> for Work {
    fn from(WireWork { metadata, spec, status }: WireWork) -> Self {
        let status = status.unwrap_or_default();
        let applied = match status.conditions.into_iter().flatten().find(|condition| &*condition.r#type == "Applied") {
            Some(condition) if &*condition.status == "True" => Ok(()),
            Some(condition) => Err(condition.message),
            None => Err(Box::default()),
        };
        let mut entries = status.manifest_statuses.unwrap_or_default();
        entries.sort_by_key(|entry| entry.identifier.ordinal);
        let manifests = spec.workload.manifests.iter().flatten().zip(0..).filter_map(|(manifest, ordinal)| {
            let identity = Identity::of(&**manifest).ok()?;
            let from_here = &entries[entries.partition_point(|entry| entry.identifier.ordinal < ordinal)..];
            let mut here = from_here.iter().take_while(|entry| entry.identifier.ordinal == ordinal);
            let entry = here.find(|entry| entry.identifier.names(&identity));
            let report = entry.map(|entry| Report { status: entry.status.clone(), health: entry.health.clone() });
            Some(Manifest { identity, report })
        });
        Self {
            namespace: metadata.namespace,
            name: metadata.name,
            ids: metadata.labels.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            applied,
            manifests: Ok(manifests.collect()),
        }
    }
}
