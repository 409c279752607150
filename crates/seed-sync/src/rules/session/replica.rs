//! Reconciles one place: asks what it should hold, has it written or pruned, and books the result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{Action, ApiError, Cached, Failure, Key};

use super::ledger::{History, Slot, State};
use super::{Assignment, Session};
use crate::plan::marks::parse_key;
use crate::plan::object::Replica;
use crate::plan::place::Target;
use crate::plan::problem::{Problem, Reason};
use crate::plan::want::{Lookup, Site, Want};
use crate::rules::pool::Watched;

/// Our watch shows only replicas, so the end of a conflict has to be looked for.
const CONFLICT_POLL: Duration = Duration::from_secs(15);

/// One reconcile of one place.
pub(super) struct Visit<'a> {
    pub session: &'a Session,
    pub assignment: Arc<Assignment>,
    pub target: &'a Target,
    pub watch: Arc<Watched<Replica>>,
    /// Whether the place's namespace matches the rule's selector.
    pub selected: Option<bool>,
    /// When the assignment began. Sources from before then say nothing about how fast changes travel.
    pub began: Instant,
    pub history: History,
    pub wrote: bool,
}

/// How a visit ended.
pub(super) enum Outcome {
    Synced,
    /// Neither wanted nor there.
    Vacant,
    /// Left as it is.
    Idle,
    /// To be looked at again after this time at the latest, or only on news.
    Waiting(Problem, Option<Duration>),
    /// To be tried again with backoff.
    Failed(Problem),
}

impl Session {
    pub(super) async fn reconcile(&self, rule: &Key, target: &Target) -> Result<Action, Failure> {
        let Some(mut visit) = self.begin_visit(rule, target) else { return Ok(Action::Done) };
        let (wanted, outcome) = visit.run().await;
        let slot = |state| Some(Slot { wanted, state, history: visit.history.clone() });
        let (slot, result) = match outcome {
            Outcome::Vacant => (None, Ok(Action::Done)),
            Outcome::Synced => (slot(State::Synced), Ok(Action::Done)),
            Outcome::Idle => (slot(State::Idle), Ok(Action::Done)),
            Outcome::Waiting(problem, again) => {
                (slot(State::Troubled(problem)), Ok(again.map_or(Action::Done, Action::After)))
            }
            Outcome::Failed(problem) => {
                let failure = match problem.reason {
                    Reason::Progressing => Failure::conflict(problem.to_string()),
                    reason => Failure::transient(reason.as_str(), problem.to_string()),
                };
                (slot(State::Troubled(problem)), Err(failure.context(format_args!("on the spoke {}", self.spoke))))
            }
        };
        self.book(rule, &visit, slot);
        result
    }

    /// Gives nothing if the place cannot be worked on yet. Whatever it waits for queues it again.
    fn begin_visit<'a>(&'a self, rule: &Key, target: &'a Target) -> Option<Visit<'a>> {
        let mut ledgers = self.ledgers.lock();
        let ledger = ledgers.get_mut(rule).filter(|ledger| ledger.surveyed)?;
        let assignment = ledger.assignment.clone()?;
        let Some((scope, watch)) = ledger.watch_of(target) else {
            if ledger.slot(target).is_some_and(|slot| slot.state == State::Pending) {
                self.resurvey(rule);
            }
            return None;
        };
        assignment.footprint.add(scope);
        let (watch, slot) = (watch.clone(), ledger.slot(target).cloned().unwrap_or_default());
        if slot.state == State::Pending {
            // The slot makes the place known to a later assignment, should that come while we write.
            ledger.set(target, Some(slot.clone()));
            if ledger.must_wait(target) {
                return None;
            }
        }
        let (selected, began) = (ledger.selects(&target.key.namespace), ledger.began);
        Some(Visit { session: self, assignment, target, watch, selected, began, history: slot.history, wrote: false })
    }

    fn book(&self, rule: &Key, visit: &Visit<'_>, slot: Option<Slot>) {
        let mut ledgers = self.ledgers.lock();
        let Some(ledger) = ledgers.get_mut(rule) else { return };
        if !ledger.is_at(&visit.assignment) {
            return ledger.keep_history(visit.target, &visit.history);
        }
        let summary = |slot: Option<&Slot>| slot.map(|slot| (slot.wanted, slot.state.clone()));
        if summary(ledger.slot(visit.target)) != summary(slot.as_ref()) {
            self.hub.report_news(rule);
        }
        if visit.wrote {
            ledger.note_write();
        }
        let released = ledger.set(visit.target, slot);
        self.enqueue(rule, released);
        if visit.wrote && visit.target.kind.cascades() {
            // A new CRD may be the kind that this rule, or another, is waiting for.
            for (rule, ledger) in ledgers.iter_mut().filter(|(_, ledger)| ledger.misses > 0) {
                ledger.misses = 0;
                self.resurvey(rule);
            }
        }
    }
}

impl Visit<'_> {
    /// Also gives whether a replica is wanted here.
    async fn run(&mut self) -> (bool, Outcome) {
        let found = match self.watch.cache.get(&self.target.key) {
            None if self.history.contested => self.look().await,
            cached => Ok(cached.map(Found::Cached)),
        };
        let (assignment, hub) = (self.assignment.clone(), &self.session.hub);
        let present = found.iter().flatten().find_map(|found| found.replica().ok());
        let ours = present.filter(|replica| replica.belongs_to(&assignment.owner));
        let want = self.want(ours, self.selected, |index| match &assignment.supply {
            Some(supply) => supply.lookup(hub, index, &self.target.key.name),
            None => Lookup::Unknown,
        });
        if let Err(error) = &found {
            return (matches!(want, Want::Replica(_)), self.failed(error));
        }
        match (want, ours) {
            (Want::Replica(wanted), _) => {
                let outcome = self.write(&wanted, found.ok().flatten()).await;
                // A create that got no answer may have happened all the same.
                self.history.contested |= outcome.as_ref().is_err_and(ApiError::is_unavailable);
                (true, outcome.unwrap_or_else(|error| self.failed(&error)))
            }
            (Want::Ambiguous(problem), _) => (true, Outcome::Waiting(problem, None)),
            (Want::Unknown | Want::Unwanted, None) => (false, Outcome::Vacant),
            (Want::Unwanted, Some(replica)) if assignment.may_delete(self.target) => (false, self.prune(replica).await),
            (Want::Unknown | Want::Unwanted, Some(_)) => (false, Outcome::Idle),
        }
    }

    pub(super) fn want(
        &self,
        ours: Option<&Replica>,
        selected: Option<bool>,
        lookup: impl Fn(usize) -> Lookup,
    ) -> Want {
        let Some(supply) = &self.assignment.supply else { return Want::Unwanted };
        let origin = ours.and_then(|replica| replica.stamp.as_ref()).map(|stamp| parse_key(&stamp.source).namespace);
        supply.blueprint.want(self.target, Site { selected, origin: origin.as_deref() }, lookup)
    }

    pub(super) fn failed(&self, error: &ApiError) -> Outcome {
        self.session.connection.notice(error);
        Outcome::Failed(Problem::on_spoke(self.target, error))
    }

    pub(super) fn blocked(&mut self, problem: Problem) -> Outcome {
        self.history.contested = true;
        Outcome::Waiting(problem, Some(CONFLICT_POLL))
    }

    /// Reads the place live. The cache is not told, since the object may lack the label that the watch selects.
    pub(super) async fn look(&self) -> Result<Option<Found>, ApiError> {
        let object = self.watch.api.get_as(&self.target.key).await?;
        Ok(object.map(|object| Found::Live(Box::new(Replica::new(&self.target.kind, object)))))
    }
}

/// What is at a place.
pub(super) enum Found {
    Cached(Arc<Cached<Replica>>),
    Live(Box<Replica>),
}

impl Found {
    pub(super) fn replica(&self) -> Result<&Replica, ApiError> {
        match self {
            Self::Cached(cached) => cached.value.as_ref().map_err(|invalid| invalid.error.clone().into()),
            Self::Live(replica) => Ok(replica),
        }
    }
}
