//! The host objects that come with a tenant: an account without rights, a Service for its API server, and one that
//! leads to our DNS and kubelet API.

use std::{net::IpAddr, sync::Arc, time::Duration};

use common::{Action, Failure, Key, Selector};
use futures::FutureExt;
use k8s_openapi::api::{core::v1::ServiceSpec, networking::v1::NetworkPolicyEgressRule};
use serde_json::{Map, Value, json};

use super::service::create_at;
use crate::{
    api::DnsMode,
    engine::{
        Change, Context, Error, Fixtures, How, Lane,
        Resource::{self, EndpointSlice, Service, ServiceAccount},
        Session, Side, Triggers,
    },
    plan::{
        api_address::{self, Target},
        cidr,
        dns::aliases,
        marks,
        metadata::{Metadata, fields},
        object::{Object, Wire},
        ports::{self, Ports},
        refusal::Refusal,
        service,
        slice::{self, Slice},
    },
};

// Purposes.
const ACCOUNT: &str = "account";
const API: &str = "api";

/// Neither names nor others' Services are watched.
const LOOK_AGAIN: Duration = Duration::from_secs(30);
const LOOKUP_TIME: Duration = Duration::from_secs(3);

pub(super) fn lane() -> Lane {
    let only_key = || vec![Key::cluster_scoped("fixtures")];
    let mut triggers = Triggers::default();
    for resource in [ServiceAccount, Service, EndpointSlice] {
        triggers.on(Side::Host, resource, move |session, change| {
            if leads_to_us(change) {
                session.tenant.wake();
            }
            let mut origins = change.objects().filter_map(marks::Origin::claimed_by);
            let matters = origins.any(|origin| {
                !origin.purpose.is_empty() || [api_address::service_key(), tenant_dns()].contains(&origin.key())
            });
            if matters { only_key() } else { Vec::new() }
        });
    }
    triggers.on(Side::Tenant, Service, move |_, change| {
        let [old, new] = [&change.old, &change.new].map(|service| aliases::target(service.as_ref()?));
        if old == new { Vec::new() } else { only_key() }
    });
    Lane::new(
        "fixtures",
        triggers,
        move |_| only_key(),
        |cx| reconcile(cx).map(|outcome| outcome.map_err(Failure::from)).boxed(),
    )
}

fn tenant_dns() -> Key {
    Key::new("kube-system", "kube-dns")
}

fn own_key(session: &Session, purpose: &str) -> Key {
    Key::cluster_scoped(format!("{}-{purpose}", session.tenant.identity.name))
}

/// Whether a change is to the Service or slice in front of the tenant's ports.
pub(super) fn leads_to_us(change: &Change) -> bool {
    change.objects().any(|object| object.annotation(marks::PURPOSE) == Some(ports::PURPOSE))
}

/// The status stands in while the slice is being restored.
fn own_ports(session: &Session) -> Option<Ports> {
    let (settings, tenant) = (session.settings(), &session.tenant);
    let slice = session.host(EndpointSlice).ours(ports::PURPOSE, &ports::key(&tenant.identity));
    let ports = slice.and_then(|slice| Ports::of_slice(&slice)).or_else(|| Ports::of_status(&tenant.endpoints.lock()));
    ports.filter(|_| settings.reach.advertised.is_some() || settings.spec.kubelet.address.is_some())
}

fn own_service(session: &Session) -> Option<Arc<Object>> {
    session.host(Service).ours(ports::PURPOSE, &ports::key(&session.tenant.identity))
}

/// What a pod must be allowed in order to reach our name server.
pub(super) fn dns_egress(session: &Session) -> Vec<NetworkPolicyEgressRule> {
    let spec = own_service(session).map(|service| service.spec_or_default());
    let service = spec.as_ref().and_then(service::address).and_then(|address| address.parse().ok());
    own_ports(session).map(|ports| ports.dns_egress(&session.settings().reach, service)).unwrap_or_default()
}

/// Where the tenant's API server finds our kubelet API.
pub(super) fn kubelet_endpoint(session: &Session) -> Option<(String, u16)> {
    let (settings, spec) = (session.settings(), own_service(session).map(|service| service.spec_or_default()));
    let (configured, service) = (settings.spec.kubelet.address.as_deref(), spec.as_ref().and_then(service::address));
    Some((ports::kubelet_address(configured, &settings.reach, service)?, own_ports(session)?.kubelet))
}

/// A stable value that the tenant cannot learn: the UID of its host account.
pub(super) fn seal_secret(session: &Session) -> Result<String, Error> {
    session
        .host(ServiceAccount)
        .ours(ACCOUNT, &own_key(session, ACCOUNT))
        .map(|account| account.meta.uid.clone())
        .ok_or(Error::Stale)
}

async fn reconcile(cx: &Context<'_>) -> Result<Action, Error> {
    let body = fields(json!({"automountServiceAccountToken": false}));
    let account = ensure(cx, ServiceAccount, ACCOUNT, &own_key(cx, ACCOUNT), body, |_| Map::new()).await;
    let account = refusable(account, "the cluster's service account")?.map(|account| account.meta.name.clone());
    let dns_ip = refusable(dns_address(cx).await, "the cluster's DNS Service")?;
    let target = api_address::target(
        &cx.settings,
        (cx.client.server().host().unwrap_or_default(), cx.client.server().port_u16().unwrap_or(443)),
    );
    let (api_ip, api_port, api_problem) =
        match refusable(api_address(cx, &target).await, "the Service for the API server")? {
            Ok((ip, port, problem)) => (ip, port, problem),
            Err(refusal) => (None, 443, Some(refusal.message)),
        };

    let settled = account.is_ok() && dns_ip.is_ok() && api_ip.is_some();
    let fixtures = Some(Fixtures { account, api_ip, api_port, api_problem, dns_ip });
    // What was found under earlier settings must not be published under new ones.
    if *cx.settings() == *cx.settings && std::mem::replace(&mut *cx.fixtures.lock(), fixtures.clone()) != fixtures {
        cx.lane(Resource::Pod).inspect(|pods| pods.enqueue_all(cx));
        cx.tenant.wake();
    }
    Ok(match target {
        _ if !settled => Action::After(Duration::from_secs(5)),
        Target::Address { .. } => Action::Done,
        _ => Action::After(LOOK_AGAIN),
    })
}

/// Tells a refusal, which is reported, from a failure, which is retried.
fn refusable<T>(outcome: Result<T, Error>, what: &str) -> Result<Result<T, Refusal>, Error> {
    match outcome {
        Err(Error::Refused(Refusal { reason, message })) => {
            Ok(Err(Refusal::new(reason, format!("cannot create {what}: {message}"))))
        }
        outcome => outcome.map(Ok),
    }
}

async fn ensure(
    cx: &Context<'_>,
    resource: Resource,
    purpose: &str,
    key: &Key,
    body: Map<String, Value>,
    repairs: impl FnOnce(&Object) -> Map<String, Value>,
) -> Result<Arc<Object>, Error> {
    ensure_as(cx, resource, cx.host(resource).ours(purpose, key), &cx.marks(resource, purpose, key, ""), body, repairs)
        .await
}

async fn ensure_as(
    cx: &Context<'_>,
    resource: Resource,
    existing: Option<Arc<Object>>,
    metadata: &Metadata,
    mut body: Map<String, Value>,
    repairs: impl FnOnce(&Object) -> Map<String, Value>,
) -> Result<Arc<Object>, Error> {
    let Some(existing) = existing else {
        body.insert("metadata".into(), metadata.for_create().into());
        return cx.host(resource).create(&body.into()).await;
    };
    match metadata.patch(&existing, repairs(&existing)).filter(|_| !marks::controlled_elsewhere(&existing)) {
        Some(patch) => cx.host(resource).patch(&existing, How::MERGE, patch).await,
        None => Ok(existing),
    }
}

/// Keeps a Service without a selector, and returns its address. A restored one asks for `last_address`, which pods have.
async fn ensure_service(
    cx: &Context<'_>,
    existing: Option<Arc<Object>>,
    metadata: &Metadata,
    ports: Value,
    last_address: Option<String>,
) -> Result<Option<String>, Error> {
    let ensure_at = |address: Option<String>| {
        let repairs = |existing: &Object| {
            let spec: Value = existing.spec_or_default();
            let intact = spec.get("ports") == Some(&ports) && spec.get("selector").is_none();
            if intact { Map::new() } else { fields(json!({"spec": {"ports": ports, "selector": null}})) }
        };
        let body = fields(json!({"spec": {"ports": ports, "clusterIP": address}}));
        ensure_as(cx, Service, existing.clone(), metadata, body, repairs)
    };
    let service = create_at(last_address.as_deref(), ensure_at).await?;
    Ok(service::address(&service.spec_or_default()).map(str::to_owned))
}

async fn dns_address(cx: &Context<'_>) -> Result<Option<String>, Error> {
    if cx.settings.spec.dns.mode == DnsMode::BuiltIn {
        let last = cx.tenant.endpoints.lock().dns_ip.clone();
        return ensure_own_service(cx, last).await;
    }
    // The kubelet API is behind it too.
    if cx.settings.reach.advertised.is_some() {
        ensure_own_service(cx, None).await?;
    }
    let copy = cx.host(Service).ours("", &tenant_dns());
    Ok(copy.and_then(|copy| service::address(&copy.spec_or_default()).map(str::to_owned)))
}

async fn ensure_own_service(cx: &Context<'_>, last_address: Option<String>) -> Result<Option<String>, Error> {
    let (existing, ports) = (own_service(cx), own_ports(cx));
    let mut metadata = cx.marks(Service, ports::PURPOSE, &ports::key(&cx.settings.identity), "");
    let list = aliases::list(cx.tenant(Service).all().iter().map(Arc::as_ref).filter(|_| ports.is_some()));
    if !list.is_empty() || existing.as_ref().is_some_and(|service| service.annotation(aliases::ANNOTATION).is_some()) {
        metadata.annotations.insert(aliases::ANNOTATION.into(), list);
    }
    ensure_service(cx, existing, &metadata, ports::service_ports(ports), last_address).await
}

/// Where pods reach the tenant's API server, and what is wrong with that.
async fn api_address(cx: &Context<'_>, target: &Target) -> Result<(Option<String>, i32, Option<String>), Error> {
    let backend = match locate(cx, target).await? {
        Located::Service(ip, port) => return Ok((Some(ip), port, None)),
        Located::Addresses(addresses, port) => Ok((addresses, port)),
        Located::Nowhere(problem) => Err(problem),
    };
    // Made even with nothing behind it: pods keep this address, and work once the spec is corrected.
    let ports = json!([{"name": "https", "protocol": "TCP", "port": 443, "targetPort": 443}]);
    let (key, last) = (api_address::service_key(), cx.tenant.endpoints.lock().api_ip.clone());
    let ip = ensure_service(cx, cx.host(Service).ours("", &key), &cx.marks(Service, "", &key, ""), ports, last).await?;
    let (addresses, port) = match backend {
        Ok(backend) => backend,
        // The endpoints stay as they are: a lookup that fails now says nothing about them.
        Err(problem) => return Ok((ip, 443, Some(problem))),
    };
    let is_v6 = ip.as_ref().is_some_and(|ip| ip.contains(':'));
    let usable: Vec<IpAddr> =
        addresses.iter().copied().filter(|a| cidr::is_routable(*a) && a.is_ipv6() == is_v6).collect();
    let wanted = api_address::slice(&usable, is_v6, port);
    let mut metadata = cx.marks(EndpointSlice, API, &key, "");
    slice::attach_to(&mut metadata, &cx.settings.identity.copy_name(&key.namespace, &key.name));
    let existing = cx.host(EndpointSlice).ours(API, &key);
    if existing.is_some() || !usable.is_empty() {
        let repairs = |existing: &Object| wanted.changes(&existing.spec_or_default::<Slice>());
        ensure_as(cx, EndpointSlice, existing, &metadata, fields(wanted.for_create(&metadata)), repairs).await?;
    }
    let problem = addresses.first().filter(|_| usable.is_empty()).map(|address| {
        format!("pods cannot reach the API server at {address}; set spec.api.serviceRef or spec.api.address")
    });
    Ok((ip, 443, problem))
}

enum Located {
    Service(String, i32),
    Addresses(Vec<IpAddr>, i32),
    Nowhere(String),
}

async fn locate(cx: &Context<'_>, target: &Target) -> Result<Located, Error> {
    Ok(match target {
        Target::Service { namespace, name, port } => {
            let key = Key::new(namespace, name);
            let missing = || {
                Located::Nowhere(format!(
                    "the host Service {key} is missing or cannot be read; create it or correct spec.api"
                ))
            };
            host_service(cx, &key, *port).await?.unwrap_or_else(missing)
        }
        Target::ServiceOrName { namespace, name, host, port } => {
            match host_service(cx, &Key::new(namespace, name), Some(*port)).await? {
                Some(located) => located,
                None => resolve(host, *port).await,
            }
        }
        Target::Name { host, port } => resolve(host, *port).await,
        Target::Address { ip, port } if cidr::is_routable(*ip) && is_cluster_ip(cx, *ip).await => {
            Located::Service(ip.to_string(), *port)
        }
        Target::Address { ip, port } => Located::Addresses(vec![*ip], *port),
    })
}

async fn host_service(cx: &Context<'_>, key: &Key, port: Option<i32>) -> Result<Option<Located>, Error> {
    let found = match cx.host(Service).fetch_as::<Wire>(key).await {
        Err(Error::Host(error)) if !error.is_unavailable() => None,
        found => found?,
    };
    Ok(found.map(|found| {
        match api_address::through_service(&Object::from(found).spec_or_default::<ServiceSpec>(), port) {
            Ok((ip, port)) => Located::Service(ip, port),
            Err(problem) => Located::Nowhere(format!("the host Service {key} {problem}; correct spec.api")),
        }
    }))
}

/// A cluster IP cannot be an endpoint, but pods can use it as it is.
async fn is_cluster_ip(cx: &Context<'_>, ip: IpAddr) -> bool {
    let runtime = &cx.tenant.host.runtime;
    let (services, ip) = (runtime.client().api(&Service.kind()).metadata_only(), ip.to_string());
    for namespace in [Some(cx.settings.identity.host_namespace.as_str()), None] {
        let found =
            services.list_with_fields::<Wire>(namespace, &Selector::default(), &[("spec.clusterIP", &ip)]).await;
        if found.is_ok_and(|found| !found.is_empty()) {
            return true;
        }
    }
    false
}

async fn resolve(host: &str, port: i32) -> Located {
    match tokio::time::timeout(LOOKUP_TIME, tokio::net::lookup_host((host, 0))).await {
        Ok(Ok(found)) => {
            let sorted: std::collections::BTreeSet<IpAddr> = found.map(|address| address.ip()).collect();
            Located::Addresses(sorted.into_iter().collect(), port)
        }
        _ => {
            Located::Nowhere(format!("the name {host:?} does not resolve; set spec.api.serviceRef or spec.api.address"))
        }
    }
}
