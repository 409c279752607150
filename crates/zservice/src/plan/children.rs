//! The objects that a render becomes. The controller and `zservice render` both build them here.

use serde_json::{Map, Value, json};

use super::digest;
use super::merge::{as_map, map_at};
use super::render::Render;
use crate::api::{API_VERSION, JobOptions, WorkloadKind, marks};

/// The ZService that children belong to. Without a UID they get no owner reference.
#[derive(Clone, Copy)]
pub(crate) struct Parent<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: Option<&'a str>,
}

pub(crate) fn selector(name: &str, kind: WorkloadKind) -> Map<String, Value> {
    Map::from_iter([(marks::SERVICE.into(), json!(name)), (marks::KIND.into(), json!(kind))])
}

pub(crate) fn selector_text(name: &str, kind: WorkloadKind) -> String {
    format!("{}={kind},{}={name}", marks::KIND, marks::SERVICE)
}

pub(crate) fn labels(name: &str, kind: Option<WorkloadKind>) -> Map<String, Value> {
    let mut labels = kind.map(|kind| selector(name, kind)).unwrap_or_default();
    labels.extend([(marks::SERVICE.into(), json!(name)), (marks::MANAGED_BY.into(), json!(marks::MANAGER))]);
    labels
}

pub(crate) fn run_name(service: &str, number: i64) -> String {
    format!("{service}-{number}")
}

impl Parent<'_> {
    pub(crate) fn deployment(&self, render: &Render, replicas: Option<i32>) -> Value {
        let mut spec = json!(render.deployment);
        let fields = as_map(&mut spec);
        fields.extend(replicas.map(|replicas| ("replicas".into(), json!(replicas))));
        fields.insert("selector".into(), json!({"matchLabels": selector(self.name, render.kind)}));
        fields.insert("template".into(), render.template.clone());
        self.child("apps/v1", "Deployment", self.name, Some(render.kind), json!({"spec": spec}))
    }

    /// The TTL is left off: the Job must not be collected before its result is recorded.
    fn job(&self, render: &Render, name: &str) -> Value {
        let mut spec = json!(JobOptions { ttl_seconds_after_finished: None, ..render.job });
        as_map(&mut spec).insert("template".into(), render.template.clone());
        self.child("batch/v1", "Job", name, Some(render.kind), json!({"spec": spec}))
    }

    pub(crate) fn pod(&self, render: &Render, name: &str) -> Value {
        self.child("v1", "Pod", name, Some(render.kind), render.template.clone())
    }

    /// The Job or Pod of one run.
    pub(crate) fn run(&self, render: &Render, number: i64) -> Value {
        let name = run_name(self.name, number);
        if render.kind == WorkloadKind::Job { self.job(render, &name) } else { self.pod(render, &name) }
    }

    /// The Deployment, the long-running Pod or the first run.
    pub(crate) fn workload(&self, render: &Render, replicas: i32) -> Value {
        match render.kind {
            WorkloadKind::Deployment => self.deployment(render, Some(replicas)),
            _ if render.runs_once() => self.run(render, 1),
            _ => self.pod(render, self.name),
        }
    }

    /// `selects` differs from the render's kind while a kind switch waits for the new workload.
    pub(crate) fn service(&self, render: &Render, selects: WorkloadKind) -> Option<Value> {
        let mut service = render.service.clone()?;
        map_at(as_map(&mut service), "spec").insert("selector".into(), selector(self.name, selects).into());
        Some(self.child("v1", "Service", self.name, Some(selects), service))
    }

    /// Gives `body` its type, name, labels and owner.
    pub(crate) fn child(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
        workload: Option<WorkloadKind>,
        mut body: Value,
    ) -> Value {
        let fields = as_map(&mut body);
        fields.extend([("apiVersion".into(), json!(api_version)), ("kind".into(), json!(kind))]);
        let metadata = map_at(fields, "metadata");
        metadata.extend([("name".into(), json!(name)), ("namespace".into(), json!(self.namespace))]);
        map_at(metadata, "labels").extend(labels(self.name, workload));
        if let Some(uid) = self.uid {
            let owner = json!({
                "apiVersion": API_VERSION,
                "kind": "ZService",
                "name": self.name,
                "uid": uid,
                "controller": true,
                "blockOwnerDeletion": true,
            });
            metadata.insert("ownerReferences".into(), json!([owner]));
        }
        body
    }
}

pub(crate) fn annotate(object: &mut Value, key: &str, value: &str) {
    map_at(map_at(as_map(object), "metadata"), "annotations").insert(key.into(), json!(value));
}

/// Marks an object with a digest of itself, by which we later tell whether it is the one we want.
pub(crate) fn stamped(mut object: Value) -> Value {
    let hash = digest(&object);
    annotate(&mut object, marks::HASH, &hash);
    object
}

pub(crate) fn stamp_of(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][marks::HASH].as_str()
}
