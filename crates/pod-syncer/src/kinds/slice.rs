//! EndpointSlices of Services without a selector. They go down whether or not their Service exists yet.

use std::sync::Arc;

use common::{Action, Key};

use crate::{
    engine::{
        Context, How, Outcome,
        Resource::{self, EndpointSlice},
        Side, Syncer, Triggers,
    },
    plan::{
        api_address,
        metadata::Metadata,
        object::{Link, Object},
        refusal::Refusal,
        service,
        slice::{self, Slice},
    },
};

pub(super) struct Slices;

/// `None` if the slice should have no copy.
fn wanted(cx: &Context<'_>, tenant: &Object) -> Option<(Slice, Metadata, Option<Refusal>)> {
    let service = Key::new(&cx.key.namespace, slice::service_of(tenant)?);
    let selects =
        cx.tenant(Resource::Service).get(&service).is_some_and(|found| service::has_selector(&found.spec_or_default()));
    if selects || service == api_address::service_key() {
        return None;
    }
    let is_own_pod = |address: &str| !cx.host(Resource::Pod).keys_of("", &Link::Address(address.into())).is_empty();
    let (slice, refusal) = slice::translate(&cx.settings, tenant.spec_or_default(), is_own_pod);
    let mut metadata = cx.copy_metadata(EndpointSlice, tenant);
    slice::attach_to(&mut metadata, &cx.settings.identity.copy_name(&service.namespace, &service.name));
    Some((slice, metadata, refusal))
}

impl Syncer for Slices {
    fn name(&self) -> &'static str {
        "endpointslice"
    }

    fn resource(&self) -> Resource {
        EndpointSlice
    }

    fn modify_controller(self: &Arc<Self>, triggers: &mut Triggers) {
        triggers.on(Side::Tenant, Resource::Service, |session, change| {
            let of = |service: &Object| {
                session
                    .tenant(EndpointSlice)
                    .keys_of(&service.meta.namespace, &Link::Service(service.meta.name.clone()))
            };
            change.objects().take(1).flat_map(of).collect()
        });
        triggers.on(Side::Host, Resource::Pod, |session, change| {
            let addresses = change.changed_links().filter(|(_, link)| matches!(link, Link::Address(_)));
            addresses.flat_map(|(_, address)| session.tenant(EndpointSlice).keys_of("", address)).collect()
        });
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        let Some((slice, metadata, refusal)) = wanted(cx, tenant) else { return Ok(Action::Done) };
        if slice.endpoints.is_some() || refusal.is_none() {
            cx.create_copy(EndpointSlice, &slice.for_create(&metadata)).await?;
        }
        refusal.map_or(Ok(Action::Done), |refusal| Err(refusal.into()))
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        let on_host: Slice = host.spec_or_default();
        let same_family = |slice: &Slice| slice.address_type == on_host.address_type;
        let Some((slice, metadata, refusal)) = wanted(cx, tenant).filter(|(slice, ..)| same_family(slice)) else {
            return cx.discard(EndpointSlice, host).await.map(|()| Action::Done);
        };
        if let Some(patch) = metadata.patch(host, slice.changes(&on_host)) {
            cx.host(EndpointSlice).patch(host, How::MERGE, patch).await?;
        }
        refusal.map_or(Ok(Action::Done), |refusal| Err(refusal.into()))
    }
}
