//! Gives each Cluster API `Cluster` a SpokeCluster. The Cluster owns it, so Kubernetes deletes the two together.

use std::collections::BTreeMap;
use std::sync::Arc;

use common::{Action, Cache, Controller, Event, Failure, Key, Kind, Patch, Queue, Right, Task, Watch, predicate};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::Deserialize;
use serde_json::json;

use super::hub::Hub;
use crate::api::SpokeCluster;
use crate::served::{self, POLL_INTERVAL};

const GROUP: &str = "cluster.x-k8s.io";

#[derive(Deserialize)]
struct Metadata {
    metadata: ObjectMeta,
}

pub(super) fn start(hub: &Arc<Hub>) -> Task {
    hub.runtime.needs(Right::new(&Kind::of::<SpokeCluster>(), &["create"]));
    hub.runtime.spawn("capi", run(hub.clone()))
}

async fn run(hub: Arc<Hub>) {
    let (client, scope) = (hub.runtime.client(), hub.runtime.args());
    let mut reported = false;
    let kind = loop {
        match served::in_any_version(client, GROUP, "Cluster").await {
            Ok(kind) => break kind,
            Err(error) if !std::mem::replace(&mut reported, true) => {
                tracing::warn!(%error, "--capi-discovery waits for Cluster API")
            }
            Err(_) => {}
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    let queue = Queue::new("capi-cluster");
    let clusters = Watch::new(client, &kind, |cluster: Metadata| cluster.metadata.labels.unwrap_or_default())
        .metadata_only()
        .namespaces(&scope.namespaces)
        .namespaces_of(scope.shard())
        .labels(&scope.watch_label_selector)
        .enqueue(&queue, predicate::changed(|old, new| old != new), predicate::own_key)
        .required(hub.runtime.readiness())
        .start();
    // A watch of its own, because only this loop needs the managed fields.
    let spokes = Watch::new(client, &Kind::of::<SpokeCluster>(), |spoke: Metadata| spoke.metadata)
        .metadata_only()
        .namespaces(&scope.namespaces)
        .namespaces_of(scope.shard())
        .enqueue(&queue, predicate::not_echo(), predicate::own_key)
        .start();
    tokio::join!(clusters.listed(), spokes.listed());
    let (is_cluster, is_spoke) = (clusters.has_key(), spokes.has_key());
    let controller = Controller::new(&hub.runtime, &queue).of_objects(move |key| is_cluster(key) || is_spoke(key));
    controller.run(move |key| reconcile(hub.clone(), kind.clone(), clusters.clone(), spokes.clone(), key)).await;
}

async fn reconcile(
    hub: Arc<Hub>,
    kind: Kind,
    clusters: Cache<BTreeMap<String, String>>,
    spokes: Cache<ObjectMeta>,
    key: Key,
) -> Result<Action, Failure> {
    let Some(cluster) = clusters.get(&key).filter(|cluster| !cluster.terminating) else { return Ok(Action::Done) };
    let Some(labels) = cluster.valid() else { return Ok(Action::Done) };
    let owner = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "name": key.name, "uid": cluster.uid, "controller": true});
    let mut desired = json!({
        "apiVersion": Kind::of::<SpokeCluster>().api_version(),
        "kind": "SpokeCluster",
        "metadata": {"namespace": key.namespace, "name": key.name, "labels": labels, "ownerReferences": [owner]},
        "spec": {},
    });
    let api = hub.api::<SpokeCluster>();
    let reply = match spokes.get(&key).as_deref().map(|spoke| (spoke, spoke.valid())) {
        // The cache may still show a Cluster whose SpokeCluster has just been collected.
        None if api.client().api(&kind).metadata_only().get(&key).await?.is_none() => return Ok(Action::Done),
        None => api.apply_new(&key, &desired).await?,
        Some((spoke, Some(meta))) if meta.owner_references.iter().flatten().any(|owner| owner.uid == cluster.uid) => {
            if spoke.terminating || has_labels(meta, labels, api.client().field_manager()) {
                return Ok(Action::Done);
            }
            desired["metadata"]["uid"] = json!(spoke.uid);
            api.patch(&key, Patch::Apply, &desired).await?
        }
        Some(_) => {
            let message = "A SpokeCluster of this name exists and is not owned by this Cluster, so it is left alone";
            hub.events.publish(Event::normal(&kind, &key, &cluster.uid, "SpokeClusterExists", message));
            return Ok(Action::Done);
        }
    };
    spokes.record(&reply)?;
    Ok(Action::Done)
}

/// Whether the spoke has these labels, and none that we copied before and the Cluster has lost.
fn has_labels(spoke: &ObjectMeta, labels: &BTreeMap<String, String>, manager: &str) -> bool {
    let is_ours = |entry: &&ManagedFieldsEntry| {
        entry.manager.as_deref() == Some(manager) && entry.operation.as_deref() == Some("Apply")
    };
    let fields = spoke.managed_fields.iter().flatten().find(is_ours).and_then(|entry| entry.fields_v1.as_ref());
    let owned = fields.map_or(&serde_json::Value::Null, |fields| &fields.0["f:metadata"]["f:labels"]);
    let mut copied = owned.as_object().into_iter().flatten().filter_map(|(member, _)| member.strip_prefix("f:"));
    copied.all(|label| labels.contains_key(label))
        && labels.iter().all(|(label, value)| spoke.labels.as_ref().and_then(|all| all.get(label)) == Some(value))
}
