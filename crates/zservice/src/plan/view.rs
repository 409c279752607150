//! Narrow, read-only views of live objects. They are never sent back to the server.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::{GROUP, JobOptions, marks};

/// On a Deployment and its ReplicaSets: equal values mark the newest ReplicaSet.
pub(crate) const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";
/// On a Job's pods. Unlike the owner reference, it stays when the pods are orphaned.
pub(crate) const JOB_UID: &str = "batch.kubernetes.io/controller-uid";

/// Labels or annotations, in a fraction of a map's memory.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<Box<str>, Box<str>>")]
pub(crate) struct Marks(Vec<(Box<str>, Box<str>)>);

impl From<BTreeMap<Box<str>, Box<str>>> for Marks {
    fn from(map: BTreeMap<Box<str>, Box<str>>) -> Self {
        Self(map.into_iter().collect())
    }
}

impl Marks {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| **known == *key).map(|(_, value)| &**value)
    }

    pub(crate) fn to_map(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    fn keep(&mut self, keys: &[&str]) {
        keep(&mut self.0, |(key, _)| keys.contains(&&**key));
    }
}

fn keep<T>(items: &mut Vec<T>, wanted: impl FnMut(&T) -> bool) {
    items.retain(wanted);
    items.shrink_to_fit();
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: i64,
    pub labels: Marks,
    pub annotations: Marks,
    owner_references: Vec<Owner>,
    managed_fields: Vec<Manager>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Owner {
    api_version: Box<str>,
    pub kind: Box<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    controller: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Manager {
    manager: Box<str>,
    operation: Box<str>,
    #[serde(rename = "fieldsV1")]
    fields: Option<Box<RawValue>>,
}

impl Meta {
    pub(crate) fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// `deletionTimestamp` is the end of the grace period, not its start.
    pub(crate) fn deletion_requested_at(&self) -> Option<Timestamp> {
        let grace = SignedDuration::from_secs(self.deletion_grace_period_seconds);
        self.deletion_timestamp?.checked_sub(grace).ok()
    }

    pub(crate) fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub(crate) fn is_controlled_by(&self, uid: &str) -> bool {
        self.controller().is_some_and(|owner| *owner.uid == *uid)
    }

    fn parent(&self) -> Option<&Owner> {
        let is_ours = |owner: &&Owner| owner.api_version.split('/').next() == Some(GROUP) && &*owner.kind == "ZService";
        self.controller().filter(is_ours)
    }

    /// The ZService that this object may concern. The owner comes first, as anyone can edit a label.
    pub(crate) fn service(&self) -> Option<&str> {
        self.parent().map(|owner| &*owner.name).or_else(|| self.service_label())
    }

    pub(crate) fn service_label(&self) -> Option<&str> {
        self.labels.get(marks::SERVICE)
    }

    /// The fields that we applied and that nobody has changed or removed since, in FieldsV1 form.
    pub(crate) fn applied_fields(&self) -> Option<&RawValue> {
        self.managed_fields.iter().find(|entry| entry.is_our_apply())?.fields.as_deref()
    }

    /// Drops all but the listed annotations and what ownership checks need.
    pub(crate) fn compact(&mut self, annotations: &[&str]) {
        self.labels.keep(&[marks::SERVICE, JOB_UID]);
        self.annotations.keep(annotations);
        self.compact_owners();
    }

    fn compact_owners(&mut self) {
        keep(&mut self.owner_references, |owner| owner.controller);
        keep(&mut self.managed_fields, Manager::is_our_apply);
    }
}

impl Manager {
    fn is_our_apply(&self) -> bool {
        &*self.manager == marks::FIELD_MANAGER && &*self.operation == "Apply"
    }
}

/// A Deployment, ReplicaSet, Job, Pod, Service or ControllerRevision. Each fills the fields that it has.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Child {
    pub metadata: Meta,
    pub spec: Box<Spec>,
    pub status: Box<Status>,
    pub data: Option<Box<RawValue>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub replicas: Option<i32>,
    pub progress_deadline_seconds: Option<i32>,
    backoff_limit: Option<i32>,
    parallelism: Option<i32>,
    active_deadline_seconds: Option<i64>,
    ttl_seconds_after_finished: Option<i32>,
    #[serde(rename = "clusterIP")]
    cluster_ip: Option<Box<str>>,
    pub selector: Selector,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Selector {
    #[serde(rename = "zelda.io/kind")]
    pub kind: Option<Box<str>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub conditions: Vec<Condition>,
    pub observed_generation: i64,
    pub replicas: i32,
    pub updated_replicas: i32,
    pub ready_replicas: i32,
    pub available_replicas: i32,
    pub ready: i32,
    pub succeeded: i32,
    pub failed: i32,
    pub phase: Box<str>,
    pub reason: Box<str>,
    pub message: Box<str>,
    pub start_time: Option<Timestamp>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    type_: Box<str>,
    status: Box<str>,
    pub reason: Box<str>,
    pub message: Box<str>,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub name: Box<str>,
    pub image: Box<str>,
    pub ready: bool,
    pub restart_count: i32,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct ContainerState {
    pub waiting: Option<Box<Detail>>,
    pub running: Option<serde::de::IgnoredAny>,
    pub terminated: Option<Box<Detail>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Detail {
    pub reason: Box<str>,
    pub message: Box<str>,
    pub exit_code: i32,
    pub finished_at: Option<Timestamp>,
}

impl Child {
    /// Drops what no decision reads. Jobs and Pods of ours keep their marks, which are repaired by value.
    pub(crate) fn compact(mut self) -> Self {
        if self.metadata.parent().is_some() && self.metadata.applied_fields().is_none() && self.data.is_none() {
            self.metadata.compact_owners();
        } else {
            self.metadata.compact(&[marks::HASH, DEPLOYMENT_REVISION]);
        }
        keep(&mut self.status.conditions, |condition| match &*condition.type_ {
            "Ready" | "Complete" | "Failed" | "ReplicaFailure" => true,
            "PodScheduled" | "Progressing" => &*condition.status == "False",
            _ => false,
        });
        self.status.container_statuses.shrink_to_fit();
        self
    }

    pub(crate) fn condition(&self, type_: &str, holds: bool) -> Option<&Condition> {
        let status = if holds { "True" } else { "False" };
        self.status.conditions.iter().find(|condition| *condition.type_ == *type_ && *condition.status == *status)
    }

    /// A pod's init containers, then its others.
    pub(crate) fn containers(&self) -> impl Iterator<Item = &Container> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    pub(crate) fn pod_has_ended(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    pub(crate) fn pod_is_ready(&self) -> bool {
        !self.pod_has_ended() && !self.metadata.is_terminating() && self.condition("Ready", true).is_some()
    }

    /// Whether a Job or a Pod has ended.
    pub(crate) fn has_ended(&self) -> bool {
        self.pod_has_ended() || self.condition("Complete", true).or(self.condition("Failed", true)).is_some()
    }

    pub(crate) fn is_headless(&self) -> bool {
        self.spec.cluster_ip.as_deref() == Some("None")
    }

    /// The fields of a Job that Kubernetes lets us change.
    pub(crate) fn mutable_job_options(&self) -> JobOptions {
        JobOptions {
            backoff_limit: self.spec.backoff_limit,
            completions: None,
            parallelism: self.spec.parallelism,
            active_deadline_seconds: self.spec.active_deadline_seconds,
            ttl_seconds_after_finished: self.spec.ttl_seconds_after_finished,
        }
    }
}
