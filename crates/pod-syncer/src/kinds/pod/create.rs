//! Creating a host pod: gathering what its translation reads, and writing what it needs first.

use std::{sync::Arc, time::Duration};

use common::{Action, Key};
use k8s_openapi::api::core::v1::{PodSpec, ServiceSpec};
use tokio::time::Instant;

use super::attachments;
use crate::{
    engine::{
        Context, Fixtures, Outcome,
        Resource::{self, ConfigMap, Namespace, Node, Pod, Secret, Service},
    },
    kinds::{claim, isolation},
    plan::{
        api_address, labels, marks,
        object::{Link, Object},
        pod::{self, Source, Surroundings, lifecycle, service_links::Links},
        service,
    },
};

/// A pod gets its environment once, so it waits this long for copies that are on their way.
const WAIT_FOR_COPIES: Duration = Duration::from_secs(2);

pub(super) async fn create(cx: &Context<'_>, tenant: &Object) -> Outcome {
    let spec: PodSpec = tenant.spec()?;
    let source = Source { settings: &cx.settings, pod: tenant, spec: &spec };
    let (fixtures, namespace) =
        (cx.fixtures.lock().clone(), cx.tenant(Namespace).get(&Key::cluster_scoped(&cx.key.namespace)));
    // Each of these brings us back when it changes.
    let (Some(fixtures), Some(namespace), false) = (fixtures, namespace, lifecycle::awaits_tenant_scheduler(source))
    else {
        return Ok(Action::Done);
    };
    let account = fixtures.account.clone()?;
    let dns_ip = if source.uses_cluster_dns() { fixtures.dns_ip.clone()? } else { None };
    if source.uses_cluster_dns() && dns_ip.is_none() {
        cx.warn(
            Pod,
            tenant,
            "WaitingForDNS",
            "the pod starts once the Service kube-system/kube-dns has an address on the host",
        )
        .await;
        return Ok(Action::Done);
    }
    wait_for_copies(cx, source).await;

    let links = service_links(cx, source, &fixtures);
    let namespaces = if pod::needs_namespace_list(&spec) { cx.tenant(Namespace).all() } else { Vec::new() };
    let node = tenant.node().and_then(|node| cx.host(Node).get(&Key::cluster_scoped(node)));
    let around = Surroundings {
        account: &account,
        api_ip: fixtures.api_ip.as_deref(),
        dns_ip: dns_ip.as_deref(),
        links: &links,
        namespaces: &namespaces.iter().map(Arc::as_ref).collect::<Vec<_>>(),
        node_labels: node.as_ref().map(|node| &node.meta.labels),
    };
    let mut metadata =
        pod::metadata(source, &cx.cluster_uid, labels::translate(&namespace.meta.labels, labels::namespace_key));
    isolation::label_pod(cx, &mut metadata, None);
    let host_pod = pod::translate(source, &around, &metadata)?;
    cx.check_room_for_pod()?;
    // Each of these brings us back too.
    let own_claims: Vec<_> = pod::ephemeral_claims(tenant, &spec).collect();
    if !isolation::admits_pods(cx)? || !claim::are_usable(cx, tenant, &own_claims).await? {
        return Ok(Action::Done);
    }
    attachments::ensure_tokens(cx, source).await?;
    if host_pod.needs_env_map {
        attachments::ensure_env_map(cx, tenant, &links, true).await?;
    }
    let created = cx.create_copy(Pod, &host_pod.for_create(source, metadata)).await?;

    let dropped =
        host_pod.spec.hostname_override.is_some() && created.spec_or_default::<PodSpec>().hostname_override.is_none();
    let warning = dropped.then_some("the host does not support hostnameOverride, so the hostname is the short name");
    if let Some(warning) = warning.or(host_pod.fqdn_warning) {
        cx.warn(Pod, tenant, "HostnameNotQualified", warning).await;
    }
    Ok(Action::Done)
}

fn linked_services(cx: &Context<'_>, source: Source<'_>) -> Vec<Arc<Object>> {
    if source.spec.enable_service_links == Some(false) {
        return Vec::new();
    }
    let mut services = cx.tenant(Service).find(&cx.key.namespace, &Link::Namespace);
    services.retain(|service| service.key() != api_address::service_key());
    services.sort_by(|a, b| a.meta.name.cmp(&b.meta.name));
    services
}

pub(super) fn service_links(cx: &Context<'_>, source: Source<'_>, fixtures: &Fixtures) -> Links {
    let mut links = Links::default();
    for tenant in linked_services(cx, source) {
        if links.are_too_many() {
            break;
        }
        let on_host: ServiceSpec =
            cx.host(Service).ours("", &tenant.key()).map(|copy| copy.spec_or_default()).unwrap_or_default();
        if let Some(address) = service::address(&on_host) {
            links.add(&tenant.meta.name, address, on_host.ports.as_deref().unwrap_or_default());
        }
    }
    links.0.extend(Links::to_api(&cx.settings, fixtures.api_ip.as_deref(), fixtures.api_port).0);
    links
}

async fn wait_for_copies(cx: &Context<'_>, source: Source<'_>) {
    let referenced = source.pod.links.iter().filter_map(|link| match link {
        Link::ConfigMap(name) => Some((ConfigMap, Key::new(&cx.key.namespace, name))),
        Link::Secret(name) => Some((Secret, Key::new(&cx.key.namespace, name))),
        _ => None,
    });
    let services = linked_services(cx, source).into_iter().map(|service| (Service, service.key()));
    let mut awaited: Vec<(Resource, Key)> = referenced.chain(services).collect();
    let is_on_its_way = |(resource, key): &(Resource, Key)| {
        cx.host(*resource).ours("", key).is_none()
            && cx.lane(*resource).is_some_and(|lane| !lane.is_troubled(key))
            && cx.tenant(*resource).get(key).is_some_and(|tenant| {
                let has_no_copy = *resource == Service && service::is_external_name(&tenant.spec_or_default());
                !(has_no_copy
                    || tenant.is_terminating()
                    || marks::is_frozen(&tenant)
                    || marks::controlled_elsewhere(&tenant))
            })
    };
    let began = Instant::now();
    loop {
        awaited.retain(is_on_its_way);
        if awaited.is_empty() || began.elapsed() > WAIT_FOR_COPIES {
            return;
        }
        tokio::time::sleep(Duration::from_millis(2) + began.elapsed() / 4).await;
    }
}
