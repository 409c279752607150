//! Services: the spec goes down; the host's addresses and load balancer come up.

use std::{sync::Arc, time::Duration};

use common::Action;
use k8s_openapi::api::core::v1::ServiceSpec;
use serde_json::{Map, json};

use super::fixtures;
use crate::{
    engine::{Context, Error, Flow, How, Outcome, Resource::Service, Syncer},
    plan::{
        api_address,
        metadata::{Applied, Metadata},
        object::Object,
        service::{self, HostService},
    },
};

/// The host announces that a Service is gone before it frees the address, so a taken one is worth waiting for.
const RELEASE_WAITS_MS: [u64; 6] = [20, 100, 400, 1000, 2000, 3000];

pub(super) struct Services;

fn wanted(cx: &Context<'_>, tenant: &Object, spec: &ServiceSpec) -> Result<(HostService, Metadata), Error> {
    let service = service::translate(&cx.settings, &cx.key.namespace, spec)?;
    let mut metadata = cx.copy_metadata(Service, tenant);
    metadata.applied.options = service.option_digests();
    Ok((service, metadata))
}

async fn push_down(cx: &Context<'_>, tenant: &Object, spec: &ServiceSpec, host: &Object) -> Result<(), Error> {
    let ((service, metadata), on_host) = (wanted(cx, tenant, spec)?, host.spec_or_default());
    if !service.can_update(&on_host) {
        return cx.discard(Service, host).await;
    }
    let changes = service.changes(&on_host, &Applied::read(host));
    let body: Map<_, _> = (!changes.is_empty()).then(|| ("spec".to_owned(), changes.into())).into_iter().collect();
    if let Some(patch) = metadata.patch(host, body) {
        cx.host(Service).patch(host, How::MERGE, patch).await?;
    }
    Ok(())
}

async fn report_up(cx: &Context<'_>, tenant: &Object, spec: &ServiceSpec, host: &Object) -> Result<(), Error> {
    if let Some(patch) = service::status_patch(tenant, spec, host) {
        cx.tenant(Service).patch(tenant, How::MERGE.to("status"), patch).await?;
    }
    let notes = service::address_notes(&fixtures::seal_secret(cx)?, tenant, spec, &host.spec_or_default());
    if let Some(address) = notes.get(service::HOST_CLUSTER_IP).and_then(|address| address.as_str()) {
        let message =
            format!("on the host this Service has the cluster IP {address}, which is the one that pods must use");
        cx.warn(Service, tenant, "ClusterIPDiffers", &message).await;
    }
    if !notes.is_empty() {
        cx.tenant(Service).patch(tenant, How::MERGE, json!({"metadata": {"annotations": notes}})).await?;
    }
    Ok(())
}

/// Creates a host Service at `address`, or where the host likes if that one is not to be had.
pub(super) async fn create_at<F: Future<Output = Result<Arc<Object>, Error>>>(
    address: Option<&str>,
    create: impl Fn(Option<String>) -> F,
) -> Result<Arc<Object>, Error> {
    let Some(address) = address else { return create(None).await };
    let mut waits = RELEASE_WAITS_MS.into_iter().map(Duration::from_millis);
    loop {
        match create(Some(address.to_owned())).await {
            Err(Error::Refused(refusal)) if refusal.message.contains("spec.clusterIP") => {
                match waits.next().filter(|_| refusal.message.contains("already allocated")) {
                    Some(wait) => tokio::time::sleep(wait).await,
                    None => return create(None).await,
                }
            }
            outcome => return outcome,
        }
    }
}

impl Syncer for Services {
    fn name(&self) -> &'static str {
        "service"
    }

    fn resource(&self) -> crate::engine::Resource {
        Service
    }

    fn start(&self, cx: &Context<'_>) -> Result<Flow, Error> {
        Ok(if cx.key == api_address::service_key() { Flow::Skip } else { Flow::Continue })
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        let spec: ServiceSpec = tenant.spec()?;
        if service::is_external_name(&spec) {
            return Ok(Action::Done);
        }
        let (service, metadata) = wanted(cx, tenant, &spec)?;
        let address = service::wanted_address(&cx.settings, &fixtures::seal_secret(cx)?, tenant, &spec);
        create_at(address, |address| {
            let body = json!({"metadata": metadata.for_create(), "spec": service.for_create(address.as_deref())});
            async move { cx.create_copy(Service, &body).await }
        })
        .await?;
        Ok(Action::Done)
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        let spec: ServiceSpec = tenant.spec()?;
        if service::is_external_name(&spec) {
            cx.discard(Service, host).await?;
            return Ok(Action::Done);
        }
        let down = push_down(cx, tenant, &spec, host).await;
        down.and(report_up(cx, tenant, &spec, host).await).map(|()| Action::Done)
    }
}
