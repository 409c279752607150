//! Carrying out a deletion policy. It works from live lists, and needs no connection to the tenant.

use std::time::Duration;

use common::{ApiError, Client, DeleteOptions, Patch, Selector};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::Declared;
use crate::{
    api::DeletionPolicy,
    engine::{Resource, Tenant},
    kinds::lease,
    plan::{
        custom::Rule,
        marks,
        object::{Object, Wire},
        pod,
        storage::claim,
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

/// The kinds that may have objects to delete, pods first, each with whether the spec asks for it.
async fn kinds_to_clear(tenant: &Tenant, declared: &Declared) -> Result<Vec<(Resource, bool)>, ApiError> {
    let always = Resource::COPIED.into_iter().chain([Resource::ServiceAccount]);
    let mut kinds: Vec<_> = always.map(|resource| (resource, true)).collect();
    let spec = declared.spec.clone().unwrap_or_default();
    let is_isolated = |resource| resource == Resource::NetworkPolicy && spec.network.isolation.is_some();
    kinds.extend(Resource::OPTIONAL.map(|resource| (resource, resource.is_in(&spec.sync) || is_isolated(resource))));
    for rule in Rule::all(&spec.sync.custom_resources).unwrap_or_default() {
        match tenant.host.look_up(&rule).await {
            Err(error) if error.is_not_served() => {}
            found => {
                kinds.extend(found?.map(|resource| (resource, declared.status.counts.contains_key(resource.plural()))))
            }
        }
    }
    Ok(kinds)
}

/// Deletes the tenant's host objects, or lets go of them, as `policy` says. Returns how many pods have yet to stop.
pub(super) async fn clear_host(
    tenant: &Tenant,
    declared: &Declared,
    policy: DeletionPolicy,
) -> Result<usize, ApiError> {
    let (client, identity) = (tenant.host.runtime.client(), &tenant.identity);
    let orphan = policy == DeletionPolicy::Orphan;
    let kinds = if orphan { vec![(Resource::Pod, true)] } else { kinds_to_clear(tenant, declared).await? };
    for (resource, is_asked_for) in kinds {
        if resource == Resource::Claim && policy != DeletionPolicy::Delete {
            continue;
        }
        let objects = match labelled(tenant, client, resource, Some(&identity.host_namespace)).await {
            Err(error) if error.is_not_served() && resource.is_optional() => continue,
            // A kind that is off may have left copies, but needs no right.
            Err(error) if error.is_forbidden() && !is_asked_for => continue,
            listed => listed?,
        };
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
        if resource == Resource::Pod && doomed > 0 {
            return Ok(doomed);
        }
    }
    Ok(0)
}

/// Nobody will be there to let these claims go.
async fn release_claims(client: &Client) -> Result<(), ApiError> {
    let claims = client.api(&Resource::Claim.kind()).metadata_only();
    let all = claims.list::<Wire>(None, &Selector::default()).await?.into_iter().map(Object::from);
    let release = async |claim: Object| {
        let metadata = json!({"uid": claim.meta.uid, "$deleteFromPrimitiveList/finalizers": [claim::FINALIZER]});
        match claims.patch(&claim.key(), Patch::Strategic, &json!({"metadata": metadata})).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    };
    let ours = all.filter(|claim| claim.meta.finalizers.iter().any(|name| name == claim::FINALIZER));
    let calls: Vec<_> = ours.map(release).collect();
    futures::stream::iter(calls).buffer_unordered(AT_ONCE).try_collect().await
}

/// Removes our finalizers and, unless the tenant is orphaned, our Nodes and classes, if the pinned cluster can be reached.
///
/// The finalizers belong to the first of all tenants that name this cluster.
pub(super) async fn clear_tenant(tenant: &Tenant, client: &Client, policy: DeletionPolicy, is_first: bool) {
    let clear = async {
        tenant.verify(client).await?;
        let released = if is_first { release_claims(client).await } else { Ok(()) };
        if policy == DeletionPolicy::Orphan {
            return released;
        }
        let is_ours = |object: &&Object| !marks::controlled_elsewhere(object);
        for node in labelled(tenant, client, Resource::Node, None).await?.iter().filter(is_ours) {
            client.api(&Resource::Node.kind()).delete(&node.key(), &node.meta.uid, &DeleteOptions::default()).await?;
            lease::remove(client, &tenant.identity, &node.meta.name).await?;
        }
        let classes = client.api(&Resource::StorageClass.kind());
        for class in labelled(tenant, client, Resource::StorageClass, None).await?.iter().filter(is_ours) {
            classes.delete(&class.key(), &class.meta.uid, &DeleteOptions::default()).await?;
        }
        released
    };
    if let Err(error) =
        tokio::time::timeout(TENANT_PATIENCE, clear).await.unwrap_or(Err(ApiError::Timeout(TENANT_PATIENCE)))
    {
        tracing::warn!(tenant = tenant.label, %error, "left Nodes, classes or claim finalizers behind in the tenant; remove them there");
    }
}
