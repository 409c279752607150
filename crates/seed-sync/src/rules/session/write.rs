//! Creates, updates and repairs one replica.

use std::time::{Duration, Instant};

use common::{ApiError, Backoff, DeleteOptions, Key, Patch, Reply};
use serde_json::Value;

use super::replica::{Found, Outcome, Visit};
use crate::api::KindName;
use crate::meter::Verb;
use crate::plan::object::Replica;
use crate::plan::place::{Scope, Target};
use crate::plan::problem::{Problem, Reason};
use crate::plan::step::{Order, Step};
use crate::plan::want::Wanted;

/// Enough for the longest honest path: a lost race, a strip, an apply and the look that finds all well.
const MAX_STEPS: usize = 6;
const MAX_REPAIRS: usize = 5;
const REPAIR_WINDOW: Duration = Duration::from_secs(60);
/// The pause before each further repair within the window.
const REPAIR_PAUSE: Backoff = Backoff::new(Duration::from_secs(8), REPAIR_WINDOW);

impl Visit<'_> {
    pub(super) async fn write(&mut self, wanted: &Wanted, mut found: Option<Found>) -> Result<Outcome, ApiError> {
        let assignment = self.assignment.clone();
        let adopt = assignment.supply.as_ref().is_some_and(|supply| supply.blueprint.adopt);
        let order = Order { owner: &assignment.owner, target: self.target, wanted, adopt };
        let goal = order.fingerprint();
        let is_repair = self.history.settled.is_some_and(|(settled, _)| settled == goal);
        if found.is_none() && self.may_be_source(wanted) {
            found = self.look().await?;
        }
        let (mut applied, mut stripped) = (false, false);
        for _ in 0..MAX_STEPS {
            let replica = found.as_ref().map(Found::replica).transpose()?;
            let state = replica.map(|replica| (goal, replica.fingerprint()));
            let step = match replica.map(|replica| order.step(replica, !stripped)) {
                Some(Step::Blocked(problem)) => return Ok(self.blocked(problem)),
                // If the spoke stores something other than we send, sending it again would never end.
                Some(Step::Apply(_)) if applied => Some(Step::Done),
                Some(_) if state == self.history.settled => Some(Step::Done),
                step => step,
            };
            if let Some(Step::Done) = step {
                (self.history.settled, self.history.contested, self.history.paused) = (state, false, false);
                self.measure(wanted, is_repair);
                return Ok(Outcome::Synced);
            }
            if is_repair
                && !self.wrote
                && let Some(outcome) = self.back_off(replica)
            {
                return Ok(outcome);
            }
            let is_claim = replica.is_none_or(|replica| !replica.belongs_to(&assignment.owner));
            if is_claim && let Some(problem) = self.doubt_about_source(wanted).await {
                return Ok(Outcome::Failed(problem));
            }
            let is_strip = matches!(step, Some(Step::Strip(_)));
            let answer = match (step, replica) {
                (Some(Step::Apply(body)), Some(replica)) => self.update(&order, replica, Patch::Apply, &body).await,
                (Some(Step::Strip(patch)), Some(replica)) => self.update(&order, replica, Patch::Merge, &patch).await,
                _ => self.create(&order.fresh()).await,
            };
            found = match answer {
                Ok(reply) => {
                    (self.wrote, applied, stripped) = (true, applied || !is_strip, stripped || is_strip);
                    Some(Found::Cached(self.watch.cache.record(&reply)?))
                }
                Err(error)
                    if error.is_conflict()
                        || error.is_already_exists()
                        || (error.is_not_found() && replica.is_some()) =>
                {
                    (applied, stripped) = (false, false);
                    self.look().await?
                }
                Err(error) => return Err(error),
            };
        }
        Ok(Outcome::Failed(Problem::new(Reason::Progressing, self.target, "it changes faster than it can be written")))
    }

    /// On the hub itself, a replica's place can be its source's. Only two cluster IDs can rule that out.
    fn may_be_source(&self, wanted: &Wanted) -> bool {
        let (spoke, hub) = (&self.session.connection.cluster_id, &self.session.hub.cluster_id);
        wanted.source.key == self.target.key && (spoke.is_none() || hub.is_none() || spoke == hub)
    }

    /// A lagging cache could have us revive a deleted source, or adopt its successor and then prune it.
    /// If the source still exists after we have seen the place without it, the place is not the source's.
    async fn doubt_about_source(&self, wanted: &Wanted) -> Option<Problem> {
        let supply = self.assignment.supply.as_ref().filter(|_| self.may_be_source(wanted))?;
        match supply.uid_live(&Scope::new(&self.target.kind, &wanted.source.key.namespace), &wanted.source.key).await {
            Ok(uid) if uid.as_ref() == Some(&wanted.source.uid) => None,
            Ok(_) => {
                Some(Problem::new(Reason::Progressing, self.target, "its source has just been deleted or replaced"))
            }
            Err(error) => Some(Problem::on_hub(self.target, &error)),
        }
    }

    async fn create(&self, object: &Value) -> Result<Reply, ApiError> {
        let (key, connection) = (&self.target.key, &self.session.connection);
        let lacks_namespace = |error: &ApiError| {
            error.is_not_found() && error.status().is_some_and(|status| status.details.kind == "namespaces")
        };
        let reply = match self.watch.api.apply_new(key, object).await {
            Err(error) if lacks_namespace(&error) && self.may_create_namespace() => {
                connection.create_namespace(&key.namespace).await?;
                self.watch.api.apply_new(key, object).await?
            }
            answer => answer?,
        };
        connection.meter.wrote(Verb::Create);
        tracing::debug!(spoke = %self.session.spoke, object = %self.target, "created a replica");
        Ok(reply)
    }

    /// A bare namespace would be in the way of one that a rule replicates, and would not match a selector.
    fn may_create_namespace(&self) -> bool {
        let namespace =
            Target { kind: KindName::new("v1", "Namespace"), key: Key::cluster_scoped(&self.target.key.namespace) };
        let ledgers = self.session.ledgers.lock();
        let is_replicated = ledgers.values().any(|ledger| ledger.slot(&namespace).is_some_and(|slot| slot.wanted));
        let is_allowed = self.assignment.supply.as_ref().is_some_and(|supply| supply.blueprint.create_namespace);
        is_allowed && !is_replicated && self.selected.is_none()
    }

    async fn update(&self, order: &Order<'_>, replica: &Replica, how: Patch, body: &Value) -> Result<Reply, ApiError> {
        match self.watch.api.patch(&self.target.key, how, body).await {
            Err(error)
                if error.is_invalid() && error.to_string().contains("immutable") && order.needs_successor(replica) =>
            {
                self.recreate(&order.successor(replica), replica).await
            }
            answer => answer.inspect(|_| self.session.connection.meter.wrote(Verb::Patch)),
        }
    }

    async fn recreate(&self, successor: &Value, replica: &Replica) -> Result<Reply, ApiError> {
        let (api, key) = (&self.watch.api, &self.target.key);
        // The name is checked last, after validation and admission have accepted the content.
        match api.dry_run().create(&key.namespace, successor).await {
            Err(error) if !error.is_already_exists() => return Err(error),
            _ => {}
        }
        let options =
            DeleteOptions { resource_version: Some(replica.resource_version.clone()), ..DeleteOptions::default() };
        api.delete(key, &replica.uid, &options).await?;
        self.session.connection.meter.wrote(Verb::Delete);
        tracing::info!(spoke = %self.session.spoke, object = %self.target, "deleted an immutable replica to make it again");
        self.create(successor).await
    }

    /// Pauses the repairs of an object that somebody else keeps changing.
    fn back_off(&mut self, replica: Option<&Replica>) -> Option<Outcome> {
        self.history.repairs.retain(|repair| repair.elapsed() < REPAIR_WINDOW);
        let excess = self.history.repairs.len().checked_sub(MAX_REPAIRS)?;
        let pause = REPAIR_PAUSE.delay(excess.try_into().unwrap_or(u32::MAX));
        let pause = pause.checked_sub(self.history.repairs.last()?.elapsed())?;
        let rival = replica.and_then(|replica| replica.rival.as_ref());
        let rival = rival.map_or("somebody".to_owned(), |manager| format!("the field manager {manager:?}"));
        let message =
            format!("{rival} keeps changing it, so repairs are paused; stop that, or add the field to ignorePaths");
        let problem = Problem::new(Reason::Conflict, self.target, message);
        let hub = &self.session.hub;
        if let Some(rule) = hub.rules.get(&self.assignment.owner.rule).filter(|_| !self.history.paused) {
            hub.warn(&rule, "DriftFight", &format!("On the spoke {}, {problem}", self.session.spoke));
        }
        // The change may have been to remove the label that our watch selects.
        (self.history.paused, self.history.contested) = (true, true);
        Some(Outcome::Waiting(problem, Some(pause)))
    }

    fn measure(&mut self, wanted: &Wanted, is_repair: bool) {
        let meter = &self.session.connection.meter;
        if self.wrote && is_repair {
            self.history.repairs.push(Instant::now());
            meter.repairs.inc();
            tracing::info!(spoke = %self.session.spoke, object = %self.target, "repaired a replica");
        } else if self.wrote {
            let (key, supply) = (&wanted.source.key, self.assignment.supply.as_ref());
            let arrival = supply.and_then(|supply| supply.arrival(&Scope::new(&self.target.kind, &key.namespace), key));
            arrival.filter(|at| *at > self.began).inspect(|at| meter.latency.observe(at.elapsed().as_secs_f64()));
        }
    }
}
