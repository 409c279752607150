//! PersistentVolumeClaims. A copy holds data, so it goes only with a deletion that we saw, and is never made twice.

use std::{collections::HashMap, sync::Arc};

use common::{Action, Key};
use parking_lot::Mutex;
use serde_json::Map;

use super::{stand_in, storage_class};
use crate::{
    engine::{
        Context, Error, How, Lane, Outcome,
        Resource::{self, Claim, StorageClass, Volume},
        Session, Side, Syncer, Triggers,
    },
    plan::{
        marks,
        metadata::Metadata,
        object::{Link, Object, Wire},
        refusal::Refusal,
        storage::{claim, volume},
        table::Succession,
    },
};

#[derive(Default)]
struct Claims {
    /// Copies that were bound when they vanished, by their claim's UID. One can bind and go between two reconciles.
    vanished: Mutex<HashMap<String, Arc<Object>>>,
}

pub(super) fn lane() -> Lane {
    Lane::of(Claims::default()).needing(Side::Tenant, Volume).needing(Side::Host, StorageClass)
}

/// Whether a copy of `user` may name the claims that it refers to. Those in `own` must have been made for it.
///
/// The claims are read live: a cache that lags would show the claim that a new one has replaced.
pub(super) async fn are_usable(cx: &Context<'_>, user: &Object, own: &[String]) -> Result<bool, Error> {
    for link in &user.links {
        let Link::Claim(name) = link else { continue };
        let key = Key::new(&user.meta.namespace, name);
        // No claim can have another name, and no request either.
        if !common::selector::is_dns_subdomain(name) {
            continue;
        }
        let tenant = cx.tenant(Claim).fetch_as::<Wire>(&key).await?.map(Object::from);
        if own.contains(name)
            && tenant.as_ref().and_then(Object::controller).is_none_or(|owner| owner.uid != user.meta.uid)
        {
            return Ok(false);
        }
        let about = |Refusal { reason, message }| Refusal::new(reason, format!("claim {name:?}: {message}"));
        if !claim::is_usable(tenant.as_ref(), cx.host(Claim).ours("", &key).as_deref()).map_err(about)? {
            // A claim that is refused will never be in step, and its user should say so.
            let is_new = |claim: &Object| !claim.is_terminating() && cx.host(Claim).ours("", &claim.key()).is_none();
            if let Some(claim) = tenant.filter(|claim| is_new(claim) && cx.knows(Side::Host, StorageClass)) {
                claim::translate(&cx.settings, &storage_class::offer(cx), &claim).map_err(about)?;
            }
            return Ok(false);
        }
    }
    Ok(true)
}

/// Has objects of `kind` that wait in [`are_usable`] looked at again.
pub(super) fn wake_users(triggers: &mut Triggers, kind: Resource) {
    let waiting = move |session: &Session, claim: Key| {
        let mut users = session.tenant(kind).keys_of(&claim.namespace, &Link::Claim(claim.name));
        users.retain(|user| session.host(kind).ours("", user).is_none());
        users
    };
    triggers.on(Side::Tenant, Claim, move |session, change| {
        change.objects().take(1).flat_map(|claim| waiting(session, claim.key())).collect()
    });
    triggers.on(Side::Host, Claim, move |session, change| {
        let origins = change.objects().take(1).filter_map(marks::Origin::claimed_by);
        origins.flat_map(|origin| waiting(session, origin.key())).collect()
    });
    triggers.on(Side::Host, StorageClass, move |session, _| {
        session.tenant(Claim).all().iter().flat_map(|claim| waiting(session, claim.key())).collect()
    });
}

fn metadata(cx: &Context<'_>, tenant: &Object) -> Metadata {
    cx.copy_metadata(Claim, tenant).without_annotations(claim::is_bookkeeping)
}

/// Fails unless the host confirms that it has no copy of this very claim.
async fn confirm_gone(cx: &Context<'_>, tenant: &Object) -> Result<Option<Object>, Error> {
    match cx.live_copy(Claim).await? {
        Some(found) if cx.host(Claim).origin(&found).is_some() && !marks::records_another(&found, tenant) => {
            Err(Error::Stale)
        }
        other => Ok(other),
    }
}

async fn push_down(cx: &Context<'_>, tenant: &Object, host: &Object) -> Result<(), Error> {
    // Apart, so that a growth that the host refuses does not hold the marks back.
    if let Some(patch) = metadata(cx, tenant).patch(host, Map::new()) {
        cx.host(Claim).patch(host, How::MERGE, patch).await?;
    }
    if let Some(patch) = claim::growth(tenant, host)? {
        cx.host(Claim).patch(host, How::MERGE, patch).await?;
    }
    Ok(())
}

async fn report_up(cx: &Context<'_>, tenant: &Object, host: &Object) -> Result<(), Error> {
    // The tenant's scheduler places no pod whose claim is unbound, and the host may be waiting for that pod.
    if claim::is_bound(host) || cx.settings.tenant_schedules() {
        stand_in::ensure(cx, tenant, host).await?;
    }
    if let Some(patch) = claim::status_patch(&cx.settings.identity, tenant, host) {
        cx.tenant(Claim).patch(tenant, How::MERGE.to("status").if_unchanged(), patch).await?;
    }
    Ok(())
}

impl Syncer for Claims {
    const SUCCESSION: Succession = Succession::Hold;

    fn name(&self) -> &'static str {
        "persistentvolumeclaim"
    }

    fn resource(&self) -> Resource {
        Claim
    }

    fn other_keys(&self, session: &Session) -> Vec<Key> {
        session.tenant(Volume).all().iter().filter_map(|stand_in| Some(volume::reserved_for(stand_in)?.0)).collect()
    }

    fn modify_controller(self: &Arc<Self>, triggers: &mut Triggers) {
        let this = self.clone();
        triggers.on(Side::Host, Claim, move |session, change| {
            if let Some(gone) =
                change.old.as_ref().filter(|old| change.new.is_none() && claim::volume_of(old).is_some())
                && let Some(origin) = session.host(Claim).origin(gone)
            {
                let mut vanished = this.vanished.lock();
                if session.tenant(Claim).get(&origin.key()).is_some_and(|tenant| tenant.meta.uid == origin.uid) {
                    vanished.insert(origin.uid.into(), gone.clone());
                }
            }
            Vec::new()
        });
        let this = self.clone();
        triggers.on(Side::Tenant, Claim, move |_, change| {
            change.deleted().and_then(|gone| this.vanished.lock().remove(&gone.meta.uid));
            Vec::new()
        });
        triggers.on(Side::Tenant, Volume, |_, change| {
            change.objects().filter_map(|stand_in| Some(volume::reserved_for(stand_in)?.0)).collect()
        });
        triggers.on(Side::Host, StorageClass, |session, _| {
            let claims = session.tenant(Claim).all().into_iter().map(|claim| claim.key());
            claims.filter(|key| session.host(Claim).ours("", key).is_none()).collect()
        });
        wake_users(triggers, Claim);
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        let vanished = self.vanished.lock().get(&tenant.meta.uid).cloned();
        if claim::has_had_volume(tenant) || stand_in::of(cx, tenant).is_some() || vanished.is_some() {
            if confirm_gone(cx, tenant).await?.is_some() {
                return Err(Refusal::name_conflict().into());
            }
            // A stand-in is how the next process will know.
            if let Some(vanished) = vanished.filter(|_| stand_in::of(cx, tenant).is_none()) {
                stand_in::ensure(cx, tenant, &vanished).await?;
            }
            return Err(claim::lost().into());
        }
        let spec = claim::translate(&cx.settings, &storage_class::offer(cx), tenant)?;
        if are_usable(cx, tenant, &[]).await? {
            cx.tenant(Claim).set_finalizer(tenant, claim::FINALIZER, true).await?;
            cx.mirror(Claim, &metadata(cx, tenant), &spec, None).await?;
        }
        Ok(Action::Done)
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        if !tenant.meta.finalizers.iter().any(|name| name == claim::FINALIZER) {
            // The change brings us back.
            return cx.tenant(Claim).set_finalizer(tenant, claim::FINALIZER, true).await.map(|()| Action::Done);
        }
        let down = push_down(cx, tenant, host).await;
        cx.both(claim::check_pair(tenant, host).map_err(Error::from).and(down), report_up(cx, tenant, host).await)
    }

    async fn terminating(&self, cx: &Context<'_>, tenant: &Object, host: Option<&Object>) -> Outcome {
        // Another finalizer may stand for a pod that still writes, or for a backup.
        if *tenant.meta.finalizers != [claim::FINALIZER] || cx.tenant(Claim).was_deleted(tenant) {
            return Ok(Action::Done);
        }
        match host {
            Some(host) if marks::recorded_uid(host).is_none() || stand_in::is_retained(cx, tenant).await? => {}
            // Its removal brings us back.
            Some(host) => return cx.discard(Claim, host).await.map(|()| Action::Done),
            None => drop(confirm_gone(cx, tenant).await?),
        }
        cx.tenant(Claim).set_finalizer(tenant, claim::FINALIZER, false).await.map(|()| Action::Done)
    }

    async fn end(&self, cx: &Context<'_>) -> Result<(), Error> {
        let (tenant, host) =
            (cx.tenant(Claim).get(&cx.key), cx.host(Claim).get(&cx.settings.identity.host_key("", &cx.key)));
        if ![&tenant, &host].into_iter().flatten().any(|claim| marks::controlled_elsewhere(claim)) {
            return stand_in::remove_spent(cx).await;
        }
        // Whoever has taken the claim over does not know of our finalizer.
        match tenant.filter(|tenant| tenant.is_terminating()) {
            Some(tenant) => cx.tenant(Claim).set_finalizer(&tenant, claim::FINALIZER, false).await,
            None => Ok(()),
        }
    }
}
