//! Writes the slice behind a tenant's host Service.
//!
//! This is no lane: a replica that takes over must say where it is even while the tenant is paused or away.

use common::{ApiError, DeleteOptions, Patch};
use serde_json::Value;

use crate::{
    engine::{Resource::EndpointSlice, Tenant},
    plan::{
        marks::{self, Origin},
        metadata::Metadata,
        object::Object,
        ports,
        settings::Settings,
        slice::{self, Slice},
    },
};

/// With nothing wanted, `existing` is removed.
pub(super) async fn write(
    tenant: &Tenant,
    settings: &Settings,
    existing: Option<&Object>,
    wanted: Option<Slice>,
) -> Result<(), ApiError> {
    let (api, key) = (tenant.host.runtime.client().api(&EndpointSlice.kind()), ports::key(&tenant.identity));
    let origin =
        Origin { kind: EndpointSlice.name(), purpose: ports::PURPOSE, namespace: "", name: &key.name, uid: "" };
    let mut metadata = Metadata::marked(settings, &tenant.cluster().pinned.unwrap_or_default(), origin);
    slice::attach_to(&mut metadata, &tenant.identity.host_key(ports::PURPOSE, &key).name);

    let reply = match (existing, wanted) {
        (None, None) => return Ok(()),
        (Some(existing), _) if marks::controlled_elsewhere(existing) => return Ok(()),
        (None, Some(wanted)) => {
            let _turn = tenant.turn().await;
            api.create(&tenant.identity.host_namespace, &wanted.for_create(&metadata)).await?
        }
        (Some(existing), wanted) => {
            let stored: Slice = existing.spec_or_default();
            // A slice cannot change its family.
            let Some(wanted) =
                wanted.filter(|wanted| stored.address_type.is_empty() || wanted.address_type == stored.address_type)
            else {
                let _turn = tenant.turn().await;
                return api.delete(&existing.key(), &existing.meta.uid, &DeleteOptions::default()).await.map(drop);
            };
            let Some(mut patch) = metadata.patch(existing, wanted.changes(&stored)) else { return Ok(()) };
            patch["metadata"]["uid"] = Value::from(existing.meta.uid.as_str());
            let _turn = tenant.turn().await;
            api.patch(&existing.key(), Patch::Merge, &patch).await?
        }
    };
    tenant.on_host(EndpointSlice).record(&reply)
}
