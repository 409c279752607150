//! Many tenants: one supervisor for each `VirtualCluster`, on every replica, so that a standby is warm.

use std::{collections::HashMap, sync::Arc};

use common::{Api, ApiError, Cache, Key, Kind, Patch, Right, Runtime, Watch, finalizer, json::decode_value};
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::CustomResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Notify, task::JoinSet};

use super::claims::Claims;
use crate::{
    api::{CONFIRM, DeletionPolicy, FINALIZER, VirtualCluster, VirtualClusterStatus},
    args::Args,
    engine::{Host, Tenant},
    plan::{
        marks::Identity,
        object::{Object, Owner, Wire, to_json},
    },
    serve,
    tenant::{Declared, Precedence, Record, Supervisor},
};

/// Spec and status are decoded apart, so that a fault in one does not hide the finalizer or the pinned cluster.
#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

/// JSON trees are large, and every tenant would keep two.
struct Compact {
    metadata: ObjectMeta,
    declared: Declared,
}

fn project(Stored { mut metadata, spec, status }: Stored) -> Compact {
    let finalizers = metadata.finalizers.as_deref().unwrap_or_default();
    let has = |name: &str| finalizers.iter().any(|finalizer| finalizer == name);
    let policy = match spec.get("deletionPolicy") {
        // Set by `kubectl delete --cascade=orphan`.
        _ if has("orphan") => DeletionPolicy::Orphan,
        Some(policy) => decode_value(policy).unwrap_or(DeletionPolicy::Orphan),
        None => DeletionPolicy::default(),
    };
    let kind = Kind::of::<VirtualCluster>();
    let (name, uid) = (metadata.name.clone().unwrap_or_default(), metadata.uid.clone().unwrap_or_default());
    let declared = Declared {
        secret: spec.get("kubeconfigSecretRef").and_then(|reference| decode_value(reference).ok()),
        spec: decode_value(&spec).map_err(|error| format!("spec.{error}")),
        owner: Some(Owner { api_version: kind.api_version(), kind: kind.kind, name, uid, controller: true }),
        generation: metadata.generation.unwrap_or_default(),
        created: metadata.creation_timestamp.as_ref().map(|time| time.0),
        confirmation: metadata.annotations.take().and_then(|mut annotations| annotations.remove(CONFIRM)),
        status: decode_value(&status).unwrap_or_default(),
        claimed: has(FINALIZER),
        deletion: metadata.deletion_timestamp.is_some().then_some(policy),
    };
    metadata.managed_fields = None;
    Compact { metadata, declared }
}

pub(super) async fn run(args: &Args, runtime: &Runtime) {
    let kind = Kind::of::<VirtualCluster>();
    runtime.needs(Right::new(&kind, &["patch"]));
    runtime.needs(Right::new(&kind, &["patch"]).subresource("status"));
    let host = Host::start(runtime, &runtime.args().namespaces, args.max_tenant_cache);
    let (shard, claims) = (runtime.args().shard(), runtime.args().is_divided().then(|| Claims::watch(&host)));
    let shared = serve::Shared::start(&host, &runtime.args().namespaces, &args.serve);
    let changed = Arc::new(Notify::new());
    let (on_change, woken) = (changed.clone(), Arc::downgrade(&host));
    let clusters = Watch::new(runtime.client(), &kind, project)
        .namespaces(&runtime.args().namespaces)
        .labels(&runtime.args().watch_label_selector)
        .sift(move |cluster| shard.owns(&Identity::new(cluster.namespace(), cluster.name()).id))
        .required(runtime.readiness())
        .on_change(move |change| {
            let key = &change.object().key;
            woken.upgrade().inspect(|host| host.wake(&Identity::new(&key.namespace, &key.name)));
            if change.old.is_none() || change.new.is_none() {
                on_change.notify_one();
            }
        })
        .start();
    runtime.set_up();

    // A supervisor ends by itself when its object is gone, and only then does a successor of that name get one.
    let (mut supervisors, mut running) = (JoinSet::new(), HashMap::new());
    loop {
        let all = clusters.all();
        let served: std::collections::HashSet<Key> = running.values().cloned().collect();
        for cluster in all.iter().filter(|cluster| cluster.valid().is_some() && !served.contains(&cluster.key)) {
            let tenant = Tenant::new(&host, Identity::new(&cluster.key.namespace, &cluster.key.name));
            let record = Cluster {
                api: runtime.client().api(&kind),
                cache: clusters.reader(),
                claims: claims.clone(),
                key: cluster.key.clone(),
                uid: cluster.uid.clone(),
            };
            let task = supervisors.spawn(Supervisor::new(tenant, record, args, &shared).run());
            running.insert(task.id(), cluster.key.clone());
        }
        drop(all);
        tokio::select! {
            () = changed.notified() => {}
            Some(ended) = supervisors.join_next_with_id() => {
                let id = ended.as_ref().map_or_else(|error| error.id(), |(id, ())| *id);
                if let (Some(key), Err(_)) = (running.remove(&id), ended) {
                    tracing::error!(tenant = %key, "the tenant's supervisor panicked; starting it again");
                    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                }
            }
        }
    }
}

struct Cluster {
    api: Api,
    cache: Cache<Compact>,
    /// Only where other processes have tenants too.
    claims: Option<Claims>,
    key: Key,
    uid: String,
}

impl Cluster {
    fn cached(&self) -> Option<Arc<common::Cached<Compact>>> {
        self.cache.get(&self.key).filter(|cached| cached.uid == self.uid)
    }
}

fn finalizers(cached: &common::Cached<Compact>) -> &[String] {
    cached.valid().and_then(|stored| stored.metadata.finalizers.as_deref()).unwrap_or_default()
}

impl Record for Cluster {
    fn read(&self) -> Option<Declared> {
        Some(self.cached()?.valid()?.declared.clone())
    }

    fn precedence(&self, cluster: Option<&str>) -> Option<Precedence> {
        Some(self.claims.as_ref()?.precedence(&self.key, cluster))
    }

    async fn claim(&self) -> Result<(), ApiError> {
        if let Some(cached) = self.cached()
            && let Some(reply) = finalizer::add(&self.api, &cached, finalizers(&cached), FINALIZER).await?
        {
            self.cache.record(&reply)?;
        }
        Ok(())
    }

    async fn write_status(&self, old: &VirtualClusterStatus, new: &VirtualClusterStatus) -> Result<(), ApiError> {
        let (Some(cached), Some(status)) = (self.cached(), common::json::merge_diff(&to_json(old), &to_json(new)))
        else {
            return Ok(());
        };
        let patch =
            json!({"metadata": {"uid": self.uid, "resourceVersion": cached.resource_version}, "status": status});
        self.cache.record(&self.api.status().patch(&self.key, Patch::Merge, &patch).await?).map(drop)
    }

    async fn is_being_uninstalled(&self) -> Result<bool, ApiError> {
        let definitions = self.api.client().api(&Kind::of::<CustomResourceDefinition>()).metadata_only();
        let definition = definitions.get_as::<Wire>(&Key::cluster_scoped(VirtualCluster::crd_name())).await?;
        Ok(definition.is_none_or(|definition| Object::from(definition).is_terminating()))
    }

    async fn release(&self) -> Result<(), ApiError> {
        let Some(cached) = self.cached() else { return Ok(()) };
        finalizer::remove(&self.api, &cached, finalizers(&cached), FINALIZER).await.map(drop)
    }
}
