//! The PersistentVolumes that stand in for the host's. The tenant's own controller binds each to its claim.

use std::sync::Arc;

use common::{DeleteOptions, Key};

use crate::{
    engine::{
        Context, Error, How,
        Resource::{Claim, Node, Volume},
    },
    plan::{
        marks,
        object::{Object, Wire},
        storage::{
            claim,
            volume::{self, Placement},
        },
    },
};

fn key(tenant: &Object) -> Key {
    Key::cluster_scoped(volume::name_for(&tenant.meta.uid))
}

pub(super) fn of(cx: &Context<'_>, tenant: &Object) -> Option<Arc<Object>> {
    cx.tenant(Volume).get(&key(tenant))
}

/// Read live, since a user sets the policy just before deleting the claim.
pub(super) async fn is_retained(cx: &Context<'_>, tenant: &Object) -> Result<bool, Error> {
    let live = cx.tenant(Volume).fetch_as::<Wire>(&key(tenant)).await?;
    let is_retained = live.is_some_and(|live| volume::is_retained(&live.into()));
    // The guards go by the cache.
    let is_cached = of(cx, tenant).is_some_and(|cached| volume::is_retained(&cached));
    if is_retained == is_cached { Ok(is_retained) } else { Err(Error::Stale) }
}

async fn placement(cx: &Context<'_>, host: &Object) -> Result<Option<Placement>, Error> {
    let Some(name) = claim::volume_of(host).filter(|_| claim::is_bound(host)) else { return Ok(None) };
    let host_volume = cx.fetch_from_host(Volume, &Key::cluster_scoped(name)).await?;
    let nodes = cx.host(Node).all();
    let eligible: Vec<_> =
        nodes.iter().map(|node| &node.meta.labels).filter(|node| cx.settings.allows_node(node)).collect();
    Ok(Some(Placement::of(host_volume.as_ref(), &eligible)))
}

pub(super) async fn ensure(cx: &Context<'_>, tenant: &Object, host: &Object) -> Result<(), Error> {
    match of(cx, tenant) {
        Some(stand_in) => {
            let placement = if volume::is_placed(&stand_in) { None } else { placement(cx, host).await? };
            if let Some(patch) = volume::changes(&stand_in, tenant, host, placement.as_ref()) {
                cx.tenant(Volume).patch(&stand_in, How::MERGE, patch).await?;
            }
        }
        None if claim::volume_of(tenant).is_none() || claim::has_had_volume(tenant) => {
            let body = volume::for_create(&cx.settings.identity, tenant, host, placement(cx, host).await?.as_ref());
            cx.tenant(Volume).create(&body).await?;
        }
        None => {}
    }
    Ok(())
}

/// Removes the stand-ins of earlier claims of this name. A retained one stays for as long as its data does.
pub(super) async fn remove_spent(cx: &Context<'_>) -> Result<(), Error> {
    for stand_in in cx.tenant(Volume).find("", &volume::link(&cx.key)) {
        let Some((_, uid)) = volume::reserved_for(&stand_in) else { continue };
        let is_its_claim = |claim: &Object| claim.meta.uid == uid;
        let has_data = || cx.host(Claim).ours("", &cx.key).is_some_and(|host| marks::recorded_uid(&host) == Some(&uid));
        let keep = cx.tenant(Claim).get(&cx.key).is_some_and(|claim| is_its_claim(&claim))
            || (volume::is_retained(&stand_in) && has_data())
            || stand_in.is_terminating()
            || !cx.settings.identity.made(&stand_in)
            || cx.tenant(Volume).was_deleted(&stand_in);
        if !keep && !cx.tenant(Claim).fetch(&cx.key).await?.is_some_and(|claim| is_its_claim(&claim)) {
            cx.tenant(Volume).delete(&stand_in, DeleteOptions::default()).await?;
        }
    }
    Ok(())
}
