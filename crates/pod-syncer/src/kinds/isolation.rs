//! The host policies that come with a tenant, and the labels by which they pick its pods.

use std::time::Duration;

use common::{Action, ApiError, Failure, Key, Selector};
use futures::FutureExt;
use serde_json::json;

use crate::{
    engine::{
        Context, Error, How, Lane, Outcome,
        Resource::{EndpointSlice, NetworkPolicy, Pod, Service},
        Session, Side, Triggers,
    },
    plan::{
        api_address::{self, Target},
        health::Isolation,
        marks::{self, Origin},
        merge,
        metadata::Metadata,
        network::{
            self,
            isolation::{self, Essentials},
        },
        object::{Link, Object, Wire},
        refusal::Refusal,
        slice::{self, WireSlice},
    },
};

/// Others' Services are not watched.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

pub(super) fn lane() -> Lane {
    let only_key = || vec![Key::cluster_scoped("isolation")];
    let mut triggers = Triggers::default();
    triggers.on(Side::Host, NetworkPolicy, move |_, _| only_key());
    triggers.on(Side::Host, EndpointSlice, move |_, change| {
        let is_fixture = change.objects().filter_map(Origin::claimed_by).any(|origin| !origin.purpose.is_empty());
        if is_fixture { only_key() } else { Vec::new() }
    });
    triggers.on(
        Side::Host,
        Service,
        move |_, change| if super::fixtures::leads_to_us(change) { only_key() } else { Vec::new() },
    );
    Lane::new(
        "isolation",
        triggers,
        move |_| only_key(),
        |cx| reconcile(cx).map(|done| done.map_err(Failure::from)).boxed(),
    )
    .needing(Side::Host, NetworkPolicy)
}

/// Whether a new pod would be isolated from its first moment, if it is to be.
pub(super) fn admits_pods(cx: &Context<'_>) -> Result<bool, Refusal> {
    match &*cx.isolation.lock() {
        _ if cx.settings.isolation.is_none() => Ok(true),
        Isolation::Refused(refusal) => Err(refusal.clone()),
        state => Ok(*state == Isolation::InPlace),
    }
}

/// Adds the labels that say whether the tenant's policies select a pod. They follow the copies, which are what is in force.
pub(super) fn label_pod(cx: &Context<'_>, metadata: &mut Metadata, host: Option<&Object>) {
    // Even while the watch is broken: a pod without these labels would get the general allowance.
    if cx.watches(Side::Host, NetworkPolicy) && cx.host(NetworkPolicy).is_listed() {
        let copies = cx.host(NetworkPolicy).find(&cx.key.namespace, &Link::Namespace);
        let policies: Vec<_> = copies.iter().map(|copy| network::scope(copy)).collect();
        let labels = network::pod_labels(&policies, &metadata.labels, host.map(|host| &host.meta.labels));
        metadata.labels.extend(labels);
    }
}

pub(super) fn relabel_pods(triggers: &mut Triggers) {
    triggers.on(Side::Host, NetworkPolicy, |session, change| {
        let origins =
            change.objects().take(1).filter_map(Origin::claimed_by).filter(|origin| origin.purpose.is_empty());
        origins.flat_map(|origin| session.tenant(Pod).keys_of(origin.namespace, &Link::Namespace)).collect()
    });
}

async fn reconcile(cx: &Context<'_>) -> Outcome {
    let Some(api) = cx.fixtures.lock().as_ref().map(|fixtures| (fixtures.api_ip.clone(), fixtures.api_port)) else {
        return Ok(Action::After(Duration::from_millis(100)));
    };
    let is_asked_for = cx.settings.isolation.is_some();
    let mut essentials = Essentials::default();
    essentials.dns = super::fixtures::dns_egress(cx);
    if let (Some(address), port) = api
        && is_asked_for
    {
        add_api(cx, &mut essentials, &address, port).await?;
    }
    let state = match keep_policies(cx, essentials).await {
        Ok(()) if is_asked_for => Isolation::InPlace,
        Ok(()) => Isolation::Off,
        Err(Error::Refused(Refusal { reason, message })) if is_asked_for => {
            Isolation::Refused(Refusal::new(reason, format!("cannot isolate the cluster's network: {message}")))
        }
        Err(failure) => return Err(failure),
    };
    // What was found under earlier settings must not be published under new ones.
    if *cx.settings() == *cx.settings && std::mem::replace(&mut *cx.isolation.lock(), state.clone()) != state {
        cx.lane(Pod).inspect(|pods| pods.enqueue_all(cx));
        cx.tenant.wake();
    }
    Ok(match state {
        Isolation::Refused(_) => Action::After(Duration::from_secs(5)),
        Isolation::InPlace => Action::After(LOOK_AGAIN),
        _ => Action::Done,
    })
}

async fn keep_policies(cx: &Context<'_>, essentials: Essentials) -> Result<(), Error> {
    let on_host = cx.host(NetworkPolicy);
    let mut copies = on_host.find("", &Link::Copy);
    copies.retain(|copy| on_host.origin(copy).is_some() && !marks::controlled_elsewhere(copy));
    let limits_egress = copies.iter().any(|copy| network::limits_egress(copy));
    for (purpose, wanted) in isolation::policies(&cx.settings, essentials, limits_egress) {
        let key = Key::cluster_scoped(format!("{}-{purpose}", cx.settings.identity.name));
        let metadata = cx.marks(NetworkPolicy, purpose, &key, "");
        match (wanted, on_host.ours(purpose, &key)) {
            (_, Some(existing)) if marks::controlled_elsewhere(&existing) => {}
            (Some(spec), None) => {
                drop(on_host.create(&json!({"metadata": metadata.for_create(), "spec": spec})).await?)
            }
            (Some(spec), Some(existing)) => cx.mirror(NetworkPolicy, &metadata, &spec, Some(&existing)).await?,
            (None, Some(existing)) => cx.discard(NetworkPolicy, &existing).await?,
            (None, None) => {}
        }
    }
    // A copy that is frozen, held or no longer synced must not keep open what isolation has closed since.
    for copy in copies.iter().filter(|_| cx.settings.isolation.is_some()) {
        let changes = merge::spec_changes(&isolation::clip(&cx.settings, copy.spec()?), copy);
        if !changes.is_empty() {
            on_host.patch(copy, How::MERGE.if_unchanged(), changes.into()).await?;
        }
    }
    Ok(())
}

/// What we may not read is left out; only a host that is away is a failure.
fn readable<T: Default>(answer: Result<T, ApiError>) -> Result<T, Error> {
    answer.or_else(|error| if error.is_unavailable() { Err(Error::Host(error)) } else { Ok(T::default()) })
}

/// Adds the address that pods have for the tenant's API server, and what is behind it.
async fn add_api(cx: &Context<'_>, essentials: &mut Essentials, address: &str, port: i32) -> Result<(), Error> {
    essentials.add_api_address(address, port);
    let Some(service) = service_at(cx, address).await? else { return Ok(()) };
    if essentials.add_api_service(&service.meta.namespace, service.spec_or_default(), port) {
        return Ok(());
    }
    let Ok(of_service) = Selector::equals(slice::SERVICE_NAME, &service.meta.name) else { return Ok(()) };
    let slices = cx.tenant.host.runtime.client().api(&EndpointSlice.kind());
    let _turn = cx.tenant.turn().await;
    for found in readable(slices.list::<WireSlice>(Some(&service.meta.namespace), &of_service).await)? {
        essentials.add_api_slice(&slice::project(found).spec_or_default());
    }
    Ok(())
}

/// The host Service that has this cluster IP.
async fn service_at(session: &Session, address: &str) -> Result<Option<Object>, Error> {
    let has_it = |service: &Object| crate::plan::service::address(&service.spec_or_default()) == Some(address);
    if let Some(own) = session.host(Service).ours("", &api_address::service_key()).filter(|own| has_it(own)) {
        return Ok(Some(Object::clone(&own)));
    }
    let (services, settings) = (session.tenant.host.runtime.client().api(&Service.kind()), session.settings());
    let _turn = session.tenant.turn().await;
    if let Target::Service { namespace, name, .. } | Target::ServiceOrName { namespace, name, .. } =
        api_address::target(&settings, (session.client.server().host().unwrap_or_default(), 443))
    {
        return Ok(readable(services.get_as::<Wire>(&Key::new(namespace, name)).await)?.map(Object::from));
    }
    for namespace in [Some(settings.identity.host_namespace.as_str()), None] {
        let found =
            services.list_with_fields::<Wire>(namespace, &Selector::default(), &[("spec.clusterIP", address)]).await;
        if let Some(found) = readable(found)?.pop() {
            return Ok(Some(found.into()));
        }
    }
    Ok(None)
}
