//! Runs the decision table for a kind, and shows its refusals in the tenant.

use std::{sync::Arc, time::Duration};

use common::{Action, Failure, Key};
use futures::FutureExt;
use tokio::time::Instant;

use super::{
    Change, Context, Direction, Error, Flow, Lane, Outcome, Resource, Session, Side, Syncer, Triggers, guards,
    lane::Problem, metrics::METRICS,
};
use crate::plan::{
    event::in_tenant_names,
    object::{Link, Object},
    refusal::{self, Reason, Refusal},
    storage::claim,
    table::{self, HostSide, Step, Succession},
};

/// How long the host may fail before the tenant is told.
const PATIENCE: Duration = Duration::from_secs(30);

impl Lane {
    pub(crate) fn of<S: Syncer>(syncer: S) -> Self {
        let (syncer, mut triggers) = (Arc::new(syncer), Triggers::default());
        let (resource, mapper, lister) = (syncer.resource(), syncer.clone(), syncer.clone());
        triggers.on(Side::Tenant, resource, |_, change| change.objects().take(1).map(Object::key).collect());
        triggers.on(Side::Host, resource, move |session, change| {
            let mut keys: Vec<Key> = change.objects().filter_map(|host| mapper.tenant_name(session, host)).collect();
            keys.dedup();
            keys
        });
        if S::DIRECTION == Direction::Down {
            guards::witness_deletions(resource, &mut triggers);
            retry_when_room_is_freed(resource, &mut triggers);
        }
        syncer.modify_controller(&mut triggers);
        let all_keys = move |session: &Session| {
            let on_host =
                lister.host_objects(session).into_iter().filter_map(|host| lister.tenant_name(session, &host));
            let in_tenant = session.tenant(resource).all().into_iter().map(|tenant| tenant.key());
            in_tenant.chain(on_host).chain(lister.other_keys(session)).collect()
        };
        let mut lane = Self::new(syncer.name(), triggers, all_keys, move |cx| {
            let syncer = syncer.clone();
            async move { reconcile(&*syncer, cx).await }.boxed()
        });
        (lane.resource, lane.succession) = (Some(resource), S::SUCCESSION);
        match Resource::IN_TENANT.contains(&resource) {
            true => lane,
            false => lane.needing(Side::Tenant, resource).needing(Side::Host, resource),
        }
    }
}

fn retry_when_room_is_freed(resource: Resource, triggers: &mut Triggers) {
    let waiting = move |session: &Session, freed: bool| {
        session.lane(resource).filter(|_| freed).map(Lane::over_quota).unwrap_or_default()
    };
    triggers.on_copied(Side::Host, move |session, change| {
        let active = |object: &Object| object.links.contains(&Link::Active);
        waiting(session, change.new.is_none() || change.both().is_some_and(|(old, new)| active(old) && !active(new)))
    });
    triggers.on(Side::Host, Resource::Quota, move |session, Change { old, new, .. }| {
        let ours = old.as_ref().filter(|old| old.meta.namespace == session.tenant.identity.host_namespace);
        waiting(session, ours.is_some_and(|old| refusal::quota_has_more_room(old, new.as_deref())))
    });
}

async fn reconcile<S: Syncer>(syncer: &S, cx: &Context<'_>) -> Result<Action, Failure> {
    let tenant = cx.tenant(syncer.resource()).get(&cx.key);
    let outcome = match syncer.start(cx) {
        Ok(Flow::Continue) => act(syncer, cx, tenant.as_deref()).await,
        Ok(Flow::Skip) => Ok(Action::Done),
        Err(error) => Err(error),
    };
    let ended = syncer.end(cx).await;
    let outcome = outcome.and_then(|action| ended.map(|()| action));
    match (outcome, tenant) {
        (Err(error), Some(tenant)) if S::DIRECTION == Direction::Down => {
            Box::pin(show(syncer, cx, &tenant, error)).await
        }
        (outcome, _) => {
            cx.lane.problems.lock().remove(&cx.key);
            outcome.map_err(Failure::from)
        }
    }
}

async fn act<S: Syncer>(syncer: &S, cx: &Context<'_>, tenant: Option<&Object>) -> Outcome {
    let resource = syncer.resource();
    let host = syncer.host_name(cx, &cx.key).and_then(|key| cx.host(resource).get(&key));
    guards::forget_spent_witnesses(cx, tenant, host.as_deref());
    let side = match host.as_deref() {
        None => HostSide::Absent,
        Some(host) if syncer.is_managed(cx, host) => HostSide::Ours(host),
        Some(host) => HostSide::Stranger(host),
    };
    let step = table::decide(tenant, side, S::SUCCESSION, S::DIRECTION == Direction::Up);
    if let Step::Down(tenant) | Step::Both(tenant, _) = step
        && let Some(fault) = &tenant.unreadable
    {
        return Err(Refusal::unsupported(format!("{fault}; correct that field")).into());
    }
    // Boxed, so that a reconcile with nothing to do does not carry the largest action's state.
    match step {
        Step::Nothing => Ok(Action::Done),
        Step::NameConflict => Err(Refusal::name_conflict().into()),
        Step::Terminating(tenant, host) => Box::pin(syncer.terminating(cx, tenant, host)).await,
        Step::Down(tenant) => Box::pin(syncer.sync_down(cx, tenant)).await,
        Step::Both(tenant, host) => Box::pin(syncer.sync(cx, tenant, host)).await,
        Step::Up(host) => Box::pin(syncer.sync_up(cx, host)).await,
        Step::Delete(host) => {
            let done = Box::pin(guards::delete_orphan(cx, resource, host)).await?;
            let is_held = S::SUCCESSION == Succession::Hold && cx.tenant.breaker.lock().holds(&host.meta.uid);
            if is_held && tenant.is_some() { Err(claim::held().into()) } else { Ok(done) }
        }
    }
}

/// Tells the tenant why its object is not reaching the host, and says when to try again.
async fn show<S: Syncer>(syncer: &S, cx: &Context<'_>, tenant: &Object, error: Error) -> Result<Action, Failure> {
    if !matches!(error, Error::Refused(_) | Error::Host(_)) {
        return Err(error.into());
    }
    let (refusal, failures, is_new) = {
        let mut problems = cx.lane.problems.lock();
        let problem =
            problems.entry(cx.key.clone()).or_insert(Problem { reason: None, since: Instant::now(), failures: 0 });
        let refusal = match &error {
            Error::Refused(refusal) => {
                problem.since = Instant::now();
                Refusal::new(refusal.reason, in_tenant_names(&cx.settings.identity, tenant, &refusal.message))
            }
            _ if problem.since.elapsed() >= PATIENCE => Refusal::new(
                Reason::HostUnavailable,
                "the host has not taken this object's changes for some time; still trying",
            ),
            _ => {
                cx.lane.queue.add_after(cx.key.clone(), PATIENCE.saturating_sub(problem.since.elapsed()));
                return Err(error.into());
            }
        };
        let is_new = problem.reason.replace(refusal.reason) != Some(refusal.reason);
        problem.failures = if is_new { 0 } else { problem.failures.saturating_add(1) };
        (refusal, problem.failures, is_new)
    };
    let (resource, reason) = (syncer.resource(), refusal.reason.as_str());
    if is_new {
        METRICS.refusals.with_label_values(&[&cx.tenant.label, resource.name(), reason]).inc();
        tracing::info!(tenant = cx.tenant.label, reason, error = refusal.message, "refused");
        cx.tenant.wake();
    }
    cx.warn(resource, tenant, reason, &refusal.message).await;
    syncer.refused(cx, tenant, &refusal).await?;
    match error {
        Error::Refused(_) => Ok(refusal.reason.retry_after(failures).map_or(Action::Done, Action::After)),
        failure => Err(failure.into()),
    }
}
