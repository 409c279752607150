//! Which `VirtualCluster` may sync a cluster, when those that name it may be in different shards.
//!
//! A tenant first stores its cluster's UID in its status, and starts only when this watch has shown that to us.
//! By then it has shown every earlier claim too.

use std::sync::Arc;

use common::{Cache, Cached, Key, Kind, Watch};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::{
    api::{VirtualCluster, VirtualClusterStatus},
    engine::Host,
    plan::{marks::Identity, seniority::Seniority},
    tenant::Precedence,
};

const BY_CLUSTER: &str = "cluster";

#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    status: VirtualClusterStatus,
}

#[derive(PartialEq)]
struct Claim {
    cluster: Option<String>,
    seniority: Seniority,
}

fn project(Stored { metadata, status }: Stored) -> Claim {
    let seniority = Seniority::of(metadata.creation_timestamp.map(|time| time.0), &status);
    Claim { cluster: status.cluster_uid, seniority }
}

fn cluster_of(claim: &Cached<Claim>) -> Option<String> {
    claim.valid()?.cluster.clone()
}

/// The claims of every shard's tenants.
#[derive(Clone)]
pub(super) struct Claims(Cache<Claim>);

impl Claims {
    pub(super) fn watch(host: &Arc<Host>) -> Self {
        let runtime = &host.runtime;
        let watch = Watch::new(runtime.client(), &Kind::of::<VirtualCluster>(), project);
        let (claims, host) = (watch.reader(), Arc::downgrade(host));
        let watch = watch.index(BY_CLUSTER, cluster_of).on_change(move |change| {
            let is_news = change.old.map(|old| old.valid()) != change.new.map(|new| new.valid());
            let Some(host) = host.upgrade().filter(|_| is_news) else { return };
            let clusters = change.objects().filter_map(|claim| cluster_of(claim));
            for rival in clusters.flat_map(|cluster| claims.by_index(BY_CLUSTER, &cluster)) {
                host.wake(&Identity::new(&rival.key.namespace, &rival.key.name));
            }
        });
        Self(watch.namespaces(&runtime.args().namespaces).required(runtime.readiness()).start())
    }

    pub(super) fn precedence(&self, tenant: &Key, cluster: Option<&str>) -> Precedence {
        let claims = cluster.filter(|_| self.0.is_listed()).map(|cluster| self.0.by_index(BY_CLUSTER, cluster));
        let claims = claims.unwrap_or_default();
        match claims.iter().min_by_key(|claim| (claim.valid().map(|claim| claim.seniority), &claim.key)) {
            Some(senior) if senior.key == *tenant => Precedence::First,
            Some(senior) if claims.iter().any(|claim| claim.key == *tenant) => {
                Precedence::Behind(senior.key.to_string())
            }
            _ => Precedence::Unannounced,
        }
    }
}
