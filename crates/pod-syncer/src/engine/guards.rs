//! What stands between a missing tenant object and the deletion of its copy.

use std::collections::BTreeMap;

use common::{Action, DeleteOptions, Key};

use super::{Context, Error, Lane, Outcome, Resource, Session, Side, Triggers};
use crate::plan::{
    breaker::Census,
    marks,
    object::{Link, Object},
};

/// Notes each deletion that we see happen, for as long as the object may have a copy.
pub(super) fn witness_deletions(resource: Resource, triggers: &mut Triggers) {
    triggers.on(Side::Tenant, resource, move |session, change| {
        if let Some(gone) = change.deleted().filter(|gone| change.announced || gone.is_terminating())
            && let Some(lane) = session.lane(resource)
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
    if original.is_some_and(|original| resource != Resource::Pod || !marks::records_another(host, &original)) {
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
        let censuses: Vec<Census> =
            Resource::COPIED.into_iter().map(|resource| self.census(resource, &mut waiting)).collect();
        waiting.retain(|(_, _, uid)| !breaker.has_released(uid));
        breaker.judge(&censuses, confirmation.as_deref());
        for (lane, key, _) in waiting.into_iter().filter(|(_, _, uid)| breaker.has_released(uid)) {
            lane.queue.add(key);
        }
    }

    fn census<'a>(&'a self, resource: Resource, found: &mut Vec<(&'a Lane, Key, String)>) -> Census {
        let mut census = Census { kind: resource.name(), copies: 0, unwitnessed: BTreeMap::new() };
        let (Some(lane), copies) = (self.lane(resource), self.host(resource)) else { return census };
        for host in copies.find("", &Link::Copy) {
            let Some(key) = copies.origin(&host).map(|origin| origin.key()) else { continue };
            let is_fixture = resource == Resource::Service && key == crate::plan::api_address::service_key();
            if is_fixture || host.is_terminating() || marks::controlled_elsewhere(&host) {
                continue;
            }
            census.copies += 1;
            // Only a pod's copy is deleted for a successor; the others are restamped.
            let succeeded = |tenant: &Object| resource == Resource::Pod && marks::records_another(&host, tenant);
            if self.tenant(resource).get(&key).is_none_or(|tenant| succeeded(&tenant))
                && !lane.saw_deletion(&key, &host)
            {
                let link = crate::plan::config::link(resource.name(), &host.meta.name);
                let users = link.iter().flat_map(|link| self.host(Resource::Pod).find(&key.namespace, link));
                census.unwitnessed.insert(host.meta.uid.clone(), users.map(|pod| pod.meta.uid.clone()).collect());
                found.push((lane, key, host.meta.uid.clone()));
            }
        }
        census
    }
}
