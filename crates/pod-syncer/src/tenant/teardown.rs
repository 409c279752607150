//! Carrying out a deletion policy. It works from live lists, and needs no connection to the tenant.

use std::time::Duration;

use common::{ApiError, Client, DeleteOptions, Patch, Selector};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::{
    engine::{Resource, Tenant},
    kinds::lease,
    plan::{
        marks,
        object::{Object, Wire},
        pod,
    },
};

const AT_ONCE: usize = 8;
const TENANT_PATIENCE: Duration = Duration::from_secs(10);

async fn labelled(
    tenant: &Tenant,
    client: &Client,
    resource: Resource,
    namespace: Option<&str>,
) -> Result<Vec<Object>, ApiError> {
    let selector = Selector::equals(marks::TENANT, &tenant.identity.id)
        .map_err(|error| ApiError::BadRequest(error.to_string()))?;
    let listed = client.api(&resource.kind()).metadata_only().list::<Wire>(namespace, &selector).await?;
    Ok(listed.into_iter().map(Object::from).collect())
}

/// Deletes the tenant's host objects, or with `orphan` lets go of them. Returns how many pods have yet to stop.
pub(super) async fn clear_host(tenant: &Tenant, orphan: bool) -> Result<usize, ApiError> {
    let (client, identity) = (tenant.host.runtime.client(), &tenant.identity);
    for resource in Resource::COPIED.into_iter().chain([Resource::ServiceAccount]) {
        let objects = labelled(tenant, client, resource, Some(&identity.host_namespace)).await?;
        let is_doomed = |object: &Object| {
            !orphan && identity.origin(resource.name(), object).is_some() && !marks::controlled_elsewhere(object)
        };
        let doomed = objects.iter().filter(|object| is_doomed(object)).count();
        let api = client.api(&resource.kind()).metadata_only();
        let clear = async |object: Object| {
            // A pod that stays must not be left for the garbage collector to take.
            let references = pod::disown(identity, &object);
            if is_doomed(&object) && !object.is_terminating() {
                let _turn = tenant.turn().await;
                api.delete(&object.key(), &object.meta.uid, &DeleteOptions::default()).await?;
            } else if !is_doomed(&object) && !references.is_empty() {
                let _turn = tenant.turn().await;
                let patch = json!({"metadata": {"uid": object.meta.uid, "ownerReferences": references}});
                api.patch(&object.key(), Patch::Strategic, &patch).await?;
            }
            Ok::<_, ApiError>(())
        };
        let calls: Vec<_> = objects.into_iter().map(|object| clear(object)).collect();
        futures::stream::iter(calls).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        // Pods need their Secrets and ConfigMaps until they have stopped.
        if orphan || (resource == Resource::Pod && doomed > 0) {
            return Ok(doomed);
        }
    }
    Ok(0)
}

/// Removes our Nodes and their leases, if the pinned cluster can be reached.
pub(super) async fn clear_tenant(tenant: &Tenant, client: &Client) {
    let clear = async {
        tenant.verify(client).await?;
        for node in labelled(tenant, client, Resource::Node, None).await? {
            client.api(&Resource::Node.kind()).delete(&node.key(), &node.meta.uid, &DeleteOptions::default()).await?;
            lease::remove(client, &tenant.identity, &node.meta.name).await?;
        }
        Ok(())
    };
    if let Err(error) =
        tokio::time::timeout(TENANT_PATIENCE, clear).await.unwrap_or(Err(ApiError::Timeout(TENANT_PATIENCE)))
    {
        tracing::warn!(tenant = tenant.label, %error, "left Nodes behind in the tenant; delete them there");
    }
}
