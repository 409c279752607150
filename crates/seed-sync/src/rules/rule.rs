//! The rule loop: finalizer, sources, assignments and status of one ReplicationRule.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use common::{Action, Cached, Failure, Key};
use jiff::Timestamp;

use super::abandoned;
use super::access::Access;
use super::hub::{Hub, finalizers};
use super::roster::Roster;
use super::session::Footprint;
use super::supply::Supply;
use crate::api::{FINALIZER, ReplicationRule, RuleStatus};
use crate::plan::blueprint::Audience;
use crate::plan::place::{at_current_versions, from_inventory};
use crate::plan::problem::{Problem, Reason};
use crate::plan::status;
use crate::served::POLL_INTERVAL;

/// What is kept about a rule between passes.
pub(super) struct Memory {
    uid: String,
    access: Access,
    pub footprints: HashMap<Key, Footprint>,
    /// Since when each spoke that answers has failed a withdrawal, without a break.
    pub refusals: HashMap<Key, Timestamp>,
}

impl Memory {
    /// Whatever status lists may have been written before this process began.
    fn new(uid: &str, status: &RuleStatus) -> Self {
        let footprint = || Footprint::new(from_inventory(&status.inventory));
        let footprints =
            status.spokes.iter().map(|spoke| (Key::new(&spoke.namespace, &spoke.name), footprint())).collect();
        Self { uid: uid.to_owned(), access: Access::default(), footprints, refusals: HashMap::new() }
    }
}

pub(super) async fn reconcile(hub: Arc<Hub>, key: Key) -> Result<Action, Failure> {
    let Some(cached) = hub.rules.get(&key) else {
        forget(&hub, &key);
        return abandoned::clean_up(&hub, &key).await;
    };
    if cached.terminating && !finalizers(&cached).iter().any(|name| name == FINALIZER) {
        stop(&hub, &key);
        return Ok(Action::Done);
    }
    if cached.terminating && hub.is_being_uninstalled().await? {
        stop(&hub, &key);
        return hub.release(&cached).await.map(|()| Action::Done);
    }
    // Otherwise every spoke would seem deleted, and status would forget where the replicas are.
    if !hub.spokes.is_listed() {
        return Err(Failure::waiting("KindNotServed", "the SpokeClusters have not been listed", POLL_INTERVAL));
    }
    let cached = hub.hold(cached).await.inspect_err(|_| stop(&hub, &key))?;
    let rule = hub.decoded(&cached).inspect_err(|_| stop(&hub, &key))?;

    let stored = rule.status.clone().unwrap_or_default();
    let new_memory = || Memory::new(&cached.uid, &stored);
    let memory = hub.state.memories.lock().entry(key.clone()).or_insert_with(|| Arc::new(new_memory().into())).clone();
    let mut memory = memory.lock().await;
    if memory.uid != cached.uid {
        *memory = new_memory();
    }
    pass(&hub, &cached, rule, &stored, &mut memory).await
}

async fn pass(
    hub: &Arc<Hub>,
    cached: &Cached<ReplicationRule>,
    rule: &ReplicationRule,
    stored: &RuleStatus,
    memory: &mut Memory,
) -> Result<Action, Failure> {
    let key = &cached.key;
    let (supply, mut problems) = read_hub(hub, cached, rule, memory).await;
    let current = supply.as_ref().map(|supply| supply.scopes()).unwrap_or_default();
    let recorded = at_current_versions(&from_inventory(&stored.inventory), &current);
    let roster = Roster { hub, cached, rule, stored, supply: supply.as_ref(), current: &current, recorded: &recorded };
    let mut roll = roster.call(memory, &problems).await?;
    if cached.terminating && roll.lines.is_empty() {
        return hub.release(cached).await.map(|()| Action::Done);
    }

    problems.extend(supply.iter().flat_map(|supply| supply.absentees()));
    let may_hold =
        |scope| roll.lines.iter().any(|line| line.report.occupied.as_ref().is_none_or(|all| all.contains(scope)));
    let inventory: BTreeSet<_> = recorded.iter().filter(|scope| may_hold(*scope)).chain(&current).cloned().collect();
    roll.prefer_stored(stored, cached.generation);
    let sources = supply.map(|supply| supply.count(hub));
    let status = status::compose(rule, sources, &problems, &roll.lines, &inventory, Timestamp::now());
    let wait = hub.write_status(cached, stored, &status).await?;
    announce(hub, cached, stored, &status, wait.is_none());
    if !cached.terminating {
        abandoned::supersede(hub, key).await?;
    }
    // Writes that waited for status to list their place can start now.
    let resume = wait.or(roll.awaits_record.then_some(Duration::ZERO));
    Ok([resume, roll.deadline].into_iter().flatten().min().map_or(Action::Done, Action::After))
}

/// Gives no supply for a rule that must not write.
async fn read_hub(
    hub: &Arc<Hub>,
    cached: &Cached<ReplicationRule>,
    rule: &ReplicationRule,
    memory: &mut Memory,
) -> (Option<Arc<Supply>>, Vec<Problem>) {
    let key = &cached.key;
    let resolved = match Audience::new(&rule.spec.spokes, &key.namespace) {
        _ if cached.terminating => Err(None),
        _ if rule.spec.suspend => Err(Some(Problem::new(Reason::Suspended, "spec.suspend", "the rule is suspended"))),
        Err(problem) => Err(Some(problem)),
        Ok(_) => Supply::resolve(hub, key, rule, &mut memory.access).await.map_err(Some),
    };
    let (supply, problems) = match resolved {
        Ok((supply, problems)) => (Arc::new(supply), problems),
        Err(problem) => {
            hub.state.supplies.write().remove(key);
            return (None, problem.into_iter().collect());
        }
    };
    // Nothing is awaited between this and the new assignments, so a denied source gains no time by it.
    if memory.access.renew_permit() {
        hub.sessions().iter().for_each(|session| session.resurvey(key));
    }
    // Set here and not as the pass's result, so that a pass that fails later does not let the grants lapse.
    let awaits_kind =
        problems.iter().any(|problem| matches!(problem.reason, Reason::KindNotServed | Reason::Progressing));
    if let Some(delay) = memory.access.next_review().into_iter().chain(awaits_kind.then_some(POLL_INTERVAL)).min() {
        hub.rule_queue.add_after(key.clone(), delay);
    }
    let mut supplies = hub.state.supplies.write();
    let supply = supplies.get(key).filter(|old| **old == supply).cloned().unwrap_or(supply);
    supplies.insert(key.clone(), supply.clone());
    (Some(supply), problems)
}

/// Raises an Event when a rule comes to need a person.
fn announce(hub: &Hub, cached: &Cached<ReplicationRule>, old: &RuleStatus, new: &RuleStatus, written: bool) {
    let is_news = |reason: &str| old.conditions.get("Stalled").is_none_or(|old| old.reason != reason);
    if let Some(stalled) = new.conditions.get("Stalled").filter(|stalled| written && is_news(&stalled.reason)) {
        hub.warn(cached, &stalled.reason, &stalled.message);
    }
}

fn forget(hub: &Hub, key: &Key) {
    hub.state.supplies.write().remove(key);
    hub.state.memories.lock().remove(key);
}

fn stop(hub: &Hub, key: &Key) {
    forget(hub, key);
    hub.sessions().iter().for_each(|session| session.dismiss(key));
}
