//! What stands between a missing tenant object and the deletion of its copy.

use common::{Action, DeleteOptions, Key};

use super::{Context, Error, Lane, Outcome, Resource, Session, Side, Triggers};
use crate::plan::{
    breaker::Census,
    health::Held,
    marks,
    object::{Link, Object},
    storage::volume,
    table::Succession,
};

/// Notes each deletion that we see happen, for as long as the object may have a copy.
pub(super) fn witness_deletions(resource: Resource, triggers: &mut Triggers) {
    triggers.on(Side::Tenant, resource, move |session, change| {
        // A restore can undo a deletion, and what we saw then says nothing about the next one.
        if let Some((back, lane)) = change.created().zip(session.lane(resource)) {
            lane.keep_witnesses(&back.key(), |uid| uid != back.meta.uid);
        }
        if let Some(gone) = change.deleted().filter(|gone| change.announced || gone.is_terminating())
            && let Some(lane) = session.lane(resource)
            && !(resource == Resource::Claim && is_retained(session, gone))
            // An open lane may be creating the copy right now, and will forget the note itself.
            && (lane.is_open(session) || session.host(resource).ours("", &gone.key()).is_some())
        {
            lane.witnessed.lock().entry(gone.key()).or_default().push(gone.meta.uid.clone());
            return vec![gone.key()];
        }
        Vec::new()
    });
    triggers.on(Side::Host, resource, move |session, change| {
        if let Some((origin, lane)) = change.deleted().and_then(marks::Origin::claimed_by).zip(session.lane(resource)) {
            lane.keep_witnesses(&origin.key(), |uid| uid != origin.uid);
        }
        Vec::new()
    });
}

/// The deletion of a claim whose volume the tenant asked to retain is no consent to losing its data.
fn is_retained(session: &Session, claim: &Object) -> bool {
    let stand_in = session.tenant(Resource::Volume).get(&Key::cluster_scoped(volume::name_for(&claim.meta.uid)));
    stand_in.is_some_and(|stand_in| volume::is_retained(&stand_in))
}

/// Only the reconcile of a key creates its copy, so at its start a note without a copy is of no more use.
pub(super) fn forget_spent_witnesses(cx: &Context<'_>, tenant: Option<&Object>, host: Option<&Object>) {
    let may_be_copied = |uid: &str| tenant.is_some_and(|tenant| tenant.meta.uid == uid);
    cx.lane.keep_witnesses(&cx.key, |uid| may_be_copied(uid) || host.and_then(marks::recorded_uid) == Some(uid));
}

impl Lane {
    fn keep_witnesses(&self, key: &Key, keep: impl Fn(&str) -> bool) {
        let mut witnessed = self.witnessed.lock();
        if let Some(uids) = witnessed.get_mut(key) {
            uids.retain(|uid| keep(uid));
            if uids.is_empty() {
                witnessed.remove(key);
            }
        }
    }

    fn saw_deletion(&self, key: &Key, host: &Object) -> bool {
        self.witnessed.lock().get(key).into_iter().flatten().any(|uid| marks::recorded_uid(host) == Some(uid))
    }

    /// Whether `host` is to go because `tenant` has taken its original's name. Most kinds are restamped instead.
    fn is_succeeded(&self, host: &Object, tenant: &Object) -> bool {
        self.succession != Succession::Restamp && marks::records_another(host, tenant)
    }
}

/// Deletes a copy whose original is missing from the cache, or has been succeeded by another of its name.
pub(super) async fn delete_orphan(cx: &Context<'_>, resource: Resource, host: &Object) -> Outcome {
    if host.is_terminating() || cx.host(resource).was_deleted(host) {
        return Ok(Action::Done);
    }
    let witnessed = cx.lane.saw_deletion(&cx.key, host);
    if !witnessed && !cx.breaker_releases(host) {
        return Ok(Action::Done);
    }
    let original = cx.tenant(resource).fetch(&cx.key).await?;
    if original.is_some_and(|original| !cx.lane.is_succeeded(host, &original)) {
        return Err(Error::Stale);
    }
    if !witnessed {
        // An empty replacement says NotFound too, and a new connection can reach one before any watch breaks.
        cx.tenant.verify(&cx.client).await.map_err(Error::Tenant)?;
    }
    cx.host(resource).delete(host, DeleteOptions::default()).await?;
    Ok(Action::Done)
}

impl Session {
    fn breaker_releases(&self, host: &Object) -> bool {
        let uid = &host.meta.uid;
        let judged = |breaker: &crate::plan::breaker::Breaker| breaker.has_released(uid) || breaker.holds(uid);
        if !judged(&self.tenant.breaker.lock()) {
            self.judge_deletions();
            self.tenant.wake();
        }
        self.tenant.breaker.lock().has_released(uid)
    }

    /// Has the breaker look at every copy whose original vanished unseen, and queues those that it lets go.
    pub(crate) fn judge_deletions(&self) {
        let (confirmation, mut breaker) = (self.tenant.confirmation.lock().clone(), self.tenant.breaker.lock());
        if !self.is_connected() {
            return;
        }
        let mut waiting = Vec::new();
        let censuses: Vec<Census> = self.extent.copied().map(|resource| self.census(resource, &mut waiting)).collect();
        waiting.retain(|(_, _, uid)| !breaker.has_released(uid));
        breaker.judge(&censuses, confirmation.as_deref());
        for (lane, key, _) in waiting.into_iter().filter(|(_, _, uid)| breaker.has_released(uid)) {
            lane.queue.add(key);
        }
    }

    pub(crate) fn held(&self) -> Held {
        let breaker = self.tenant.breaker.lock();
        let any_claim = breaker.held(Resource::Claim.plural()) > 0;
        let claims = if any_claim { self.host(Resource::Claim).find("", &Link::Copy) } else { Vec::new() };
        let claims = claims.iter().filter(|claim| breaker.holds(&claim.meta.uid));
        let mut claims: Vec<_> = claims.map(|claim| claim.meta.name.clone()).collect();
        claims.sort();
        let count = self.extent.copied().map(|resource| breaker.held(resource.plural())).sum();
        Held { count, token: breaker.token(), claims }
    }

    fn census<'a>(&'a self, resource: Resource, found: &mut Vec<(&'a Lane, Key, String)>) -> Census {
        let mut census = Census { kind: resource.plural(), ..Census::default() };
        let Some(lane) = self.lane(resource).filter(|lane| lane.is_informed(self)) else { return census };
        let copies = self.host(resource);
        census.holds_data = lane.succession == Succession::Hold;
        for host in copies.find("", &Link::Copy) {
            let Some(key) = copies.origin(&host).map(|origin| origin.key()) else { continue };
            let is_fixture = resource == Resource::Service && key == crate::plan::api_address::service_key();
            if is_fixture || host.is_terminating() || marks::controlled_elsewhere(&host) {
                continue;
            }
            census.copies += 1;
            if self.tenant(resource).get(&key).is_none_or(|tenant| lane.is_succeeded(&host, &tenant))
                && !lane.saw_deletion(&key, &host)
            {
                let link = crate::plan::config::link(resource.name(), &host.meta.name);
                let kinds = self.extent.users_of_configs();
                let users = link
                    .iter()
                    .flat_map(|link| kinds.clone().flat_map(|kind| self.host(kind).find(&key.namespace, link)));
                census.unwitnessed.insert(host.meta.uid.clone(), users.map(|user| user.meta.uid.clone()).collect());
                found.push((lane, key, host.meta.uid.clone()));
            }
        }
        census
    }
}
