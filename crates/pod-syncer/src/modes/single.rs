//! One tenant, named by flags. Its status and the operator's confirmations live in a ConfigMap.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use common::{Api, ApiError, Cache, Key, Kind, Patch, Runtime, Watch};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::{
    api::{CONFIRM, VirtualClusterSpec, VirtualClusterStatus},
    args::Args,
    engine::{Host, Tenant},
    plan::{marks::Identity, object::digest, settings::Settings, spec_file},
    serve,
    tenant::{Declared, Record, Supervisor},
};

/// Marks the ConfigMap as ours. Its value is the tenant ID.
const STATUS_OF: &str = "flotilla.dev/status-of";
const STATUS_KEY: &str = "status";
/// The digest of the spec that the status describes.
const SPEC_KEY: &str = "spec-digest";

pub(super) async fn run(
    args: &Args,
    runtime: &Runtime,
    namespace: &str,
    name: &str,
    secret: &str,
) -> anyhow::Result<()> {
    let (identity, file) = (Identity::new(namespace, name), args.tenant_spec.as_deref());
    let checked = read_spec(file, secret).and_then(|spec| {
        Settings::new(identity.clone(), spec.clone(), None, &args.caps())?;
        Ok(spec)
    });
    let spec =
        checked.with_context(|| format!("cannot use --tenant-spec {}", file.unwrap_or(Path::new("")).display()))?;

    let host = Host::start(runtime, &[namespace.to_owned()], args.max_tenant_cache);
    let shared = serve::Shared::start(&host, &[namespace.to_owned()], &args.serve);
    let (tenant, kind) = (Tenant::new(&host, identity), Kind::of::<ConfigMap>());
    let (key, woken) = (Key::new(namespace, format!("pod-syncer-{name}")), tenant.clone());
    let watch = Watch::<ConfigMap>::whole(runtime.client(), &kind).only(&key).required(runtime.readiness());
    let cache = watch.on_change(move |_| woken.wake()).start();
    runtime.set_up();
    cache.listed().await;
    let record = StatusMap { api: runtime.client().api(&kind), cache, key, id: tenant.identity.id.clone(), spec };
    Supervisor::new(tenant, record, args, &shared).run().await;
    Ok(())
}

fn read_spec(file: Option<&Path>, secret: &str) -> anyhow::Result<VirtualClusterSpec> {
    let mut documents = match file {
        Some(file) => common::manifest::objects(&common::manifest::read_bytes(file)?)?,
        None => Vec::new(),
    };
    if file.is_some() && documents.is_empty() {
        bail!("it is empty; leave the flag out to get the defaults");
    }
    // A file that is applied with kubectl may hold the namespace and the Secret too.
    if documents.len() > 1 {
        documents.retain(|document| document["kind"] == "VirtualCluster");
        if documents.len() != 1 {
            bail!("it has several documents, {} of them VirtualClusters; keep one", documents.len());
        }
    }
    spec_file::read(documents.pop().unwrap_or(Value::Null), secret).map_err(|problem| anyhow!(problem))
}

struct StatusMap {
    api: Api,
    cache: Cache<ConfigMap>,
    key: Key,
    id: String,
    spec: VirtualClusterSpec,
}

impl StatusMap {
    fn is_ours(&self, map: &ConfigMap) -> bool {
        map.metadata.labels.as_ref().and_then(|labels| labels.get(STATUS_OF)) == Some(&self.id)
    }
}

impl Record for StatusMap {
    fn read(&self) -> Option<Declared> {
        let cached = self.cache.get(&self.key);
        let map = cached.as_deref().and_then(|cached| cached.valid()).filter(|map| self.is_ours(map));
        let data = |key| map?.data.as_ref()?.get(key);
        let status: VirtualClusterStatus =
            data(STATUS_KEY).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        Some(Declared {
            spec: Ok(self.spec.clone()),
            secret: Some(self.spec.kubeconfig_secret_ref.clone()),
            owner: None,
            generation: status.observed_generation.saturating_add((data(SPEC_KEY) != Some(&digest(&self.spec))).into()),
            created: None,
            confirmation: map.and_then(|map| map.metadata.annotations.as_ref()?.get(CONFIRM).cloned()),
            status,
            claimed: map.is_some(),
            deletion: None,
        })
    }

    async fn claim(&self) -> Result<(), ApiError> {
        if self.cache.get(&self.key).is_some() {
            return Err(ApiError::BadRequest(format!(
                "the ConfigMap {} is not this tenant's; remove it, or choose another --tenant-name",
                self.key
            )));
        }
        let map = json!({"metadata": {"name": self.key.name, "labels": {STATUS_OF: self.id}}});
        self.cache.record(&self.api.create(&self.key.namespace, &map).await?).map(drop)
    }

    async fn write_status(&self, _: &VirtualClusterStatus, new: &VirtualClusterStatus) -> Result<(), ApiError> {
        let Some(cached) =
            self.cache.get(&self.key).filter(|cached| cached.valid().is_some_and(|map| self.is_ours(map)))
        else {
            return Ok(());
        };
        let data =
            json!({STATUS_KEY: serde_json::to_string_pretty(new).unwrap_or_default(), SPEC_KEY: digest(&self.spec)});
        let patch = json!({"metadata": {"uid": cached.uid}, "data": data});
        self.cache.record(&self.api.patch(&self.key, Patch::Merge, &patch).await?).map(drop)
    }
}
