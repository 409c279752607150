//! What a session knows about one rule: its watches, and the state of each place.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use common::{ApiError, Key};

use super::{Assignment, NamespaceLabels};
use crate::meter::Meter;
use crate::plan::blueprint::{Entry, Placement};
use crate::plan::guard;
use crate::plan::object::Replica;
use crate::plan::place::{Scope, Target};
use crate::plan::problem::{Problem, Reason};
use crate::plan::status::Report;
use crate::rules::pool::Watched;

/// Indexes replicas by the rule that their annotation names.
pub(super) const BY_RULE: &str = "rule";

pub(super) struct Ledger {
    /// `None` while paused.
    pub assignment: Option<Arc<Assignment>>,
    /// For each scope that the spoke allows: its watch, or why the kind could not be found.
    pub watches: BTreeMap<Scope, Result<Arc<Watched<Replica>>, ApiError>>,
    pub namespaces: Option<Arc<Watched<NamespaceLabels>>>,
    pub surveyed: bool,
    /// Surveys in a row that could not find a kind.
    pub misses: u32,
    /// When the hub last confirmed a withdrawal.
    pub confirmed_at: Option<Instant>,
    pub began: Instant,
    warming: bool,
    slots: HashMap<Target, Slot>,
    /// The pending Namespaces and CRDs, which other places wait for.
    early: HashSet<Target>,
    conflicts: i64,
    meter: Arc<Meter>,
}

#[derive(Clone, Default)]
pub(super) struct Slot {
    pub wanted: bool,
    pub state: State,
    pub history: History,
}

#[derive(Clone, Default, PartialEq)]
pub(super) enum State {
    #[default]
    Pending,
    Synced,
    /// Nothing can or may be done about it.
    Idle,
    Troubled(Problem),
}

/// What one reconcile of a place tells the next.
#[derive(Clone, Default)]
pub(super) struct History {
    /// Fingerprints of what we wanted and of the replica, when they last were as equal as the spoke allows.
    pub settled: Option<(u64, u64)>,
    /// The place may hold an object that our watch does not show.
    pub contested: bool,
    /// The recent ones, oldest first.
    pub repairs: Vec<Instant>,
    /// Repairs are being held back.
    pub paused: bool,
}

impl Ledger {
    pub(super) fn new(meter: &Arc<Meter>) -> Self {
        Self {
            assignment: None,
            watches: BTreeMap::new(),
            namespaces: None,
            surveyed: false,
            misses: 0,
            confirmed_at: None,
            began: Instant::now(),
            warming: true,
            slots: HashMap::new(),
            early: HashSet::new(),
            conflicts: 0,
            meter: meter.clone(),
        }
    }

    pub(super) fn begin(&mut self, assignment: Assignment) {
        self.assignment = Some(Arc::new(assignment));
        (self.surveyed, self.warming, self.misses, self.confirmed_at, self.began) =
            (false, true, 0, None, Instant::now());
    }

    pub(super) fn is_at(&self, assignment: &Arc<Assignment>) -> bool {
        self.assignment.as_ref().is_some_and(|current| Arc::ptr_eq(current, assignment))
    }

    pub(super) fn slot(&self, target: &Target) -> Option<&Slot> {
        self.slots.get(target)
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.slots.keys()
    }

    /// The watch that shows a place, if it can be trusted.
    pub(super) fn watch_of(&self, target: &Target) -> Option<(&Scope, &Arc<Watched<Replica>>)> {
        let assignment = self.assignment.as_ref().filter(|assignment| assignment.allows(target))?;
        let covering = assignment.scopes().filter(|scope| scope.covers(target));
        covering
            .filter_map(|scope| Some((scope, self.watches.get(scope)?.as_ref().ok()?)))
            .find(|(_, watch)| watch.is_sound())
    }

    /// The spoke's namespaces that the rule's selector matches.
    pub(super) fn selected_namespaces(&self) -> Vec<String> {
        let all = self.namespaces.iter().flat_map(|watch| watch.cache.all());
        all.map(|namespace| namespace.key.name.clone()).filter(|name| self.selects(name) == Some(true)).collect()
    }

    pub(super) fn selects(&self, namespace: &str) -> Option<bool> {
        let Placement::Matching(selector) = &self.assignment.as_ref()?.supply.as_ref()?.blueprint.placement else {
            return None;
        };
        let watch = self.namespaces.as_ref().filter(|watch| watch.is_sound())?;
        let Some(cached) = watch.cache.get(&Key::cluster_scoped(namespace)) else { return Some(false) };
        Some(cached.valid()?.as_ref().is_some_and(|labels| selector.matches(labels)))
    }

    /// The places for a source of `entry`. `selected` comes from [`Ledger::selected_namespaces`].
    pub(super) fn places(&self, entry: &Entry, name: &str, selected: &[String]) -> Vec<Target> {
        let Some((assignment, supply)) = self.assignment.as_ref().and_then(|own| Some((own, own.supply.as_ref()?)))
        else {
            return Vec::new();
        };
        let place = |namespace| Target { kind: entry.from.kind.clone(), key: Key::new(namespace, name) };
        supply
            .blueprint
            .namespaces_of(entry, selected)
            .into_iter()
            .map(place)
            .filter(|target| assignment.allows(target))
            .collect()
    }

    /// Notes the places that a change on the hub concerns, and gives them.
    pub(super) fn expect_source(&mut self, from: &Scope, name: &str) -> Vec<Target> {
        let supply = self.assignment.as_ref().and_then(|assignment| assignment.supply.clone());
        let entry =
            supply.as_ref().and_then(|supply| supply.blueprint.entries.iter().find(|entry| entry.from == *from));
        let targets = entry.map(|entry| self.places(entry, name, &self.selected_namespaces())).unwrap_or_default();
        for target in &targets {
            if !self.slots.contains_key(target) {
                self.set(target, Some(Slot::default()));
            }
        }
        targets
    }

    /// Whether a Namespace or CRD that this place may need has not had its first try.
    pub(super) fn must_wait(&self, target: &Target) -> bool {
        self.early.iter().any(|other| other.rank() < target.rank())
    }

    /// Stores or forgets the state of a place. Gives the pending places that were waiting for it.
    pub(super) fn set(&mut self, target: &Target, slot: Option<Slot>) -> Vec<Target> {
        let is_pending = slot.as_ref().is_some_and(|slot| slot.state == State::Pending);
        let conflicts = |slot: Option<&Slot>| i64::from(slot.is_some_and(Slot::is_conflict));
        let change = conflicts(slot.as_ref()) - conflicts(self.slots.get(target));
        self.conflicts += change;
        self.meter.conflicts.add(change);
        match slot {
            Some(slot) => self.slots.insert(target.clone(), slot),
            None => self.slots.remove(target),
        };
        if target.rank() < Target::LAST_RANK && is_pending {
            self.early.insert(target.clone());
        } else if self.early.remove(target) && !self.early.iter().any(|other| other.rank() <= target.rank()) {
            return self
                .slots
                .iter()
                .filter(|(_, slot)| slot.state == State::Pending)
                .map(|(target, _)| target.clone())
                .collect();
        }
        Vec::new()
    }

    /// Keeps what a visit has learnt although its assignment has ended, and its verdict with it.
    pub(super) fn keep_history(&mut self, target: &Target, history: &History) {
        if let Some(slot) = self.slots.get_mut(target) {
            slot.history = history.clone();
        }
    }

    pub(super) fn note_write(&mut self) {
        self.warming = false;
    }

    pub(super) fn report(&mut self) -> Report {
        let Some(assignment) = self.assignment.clone().filter(|_| self.surveyed) else { return Report::pending() };
        let mut report = Report::default();
        let mut occupied = BTreeSet::new();
        for scope in assignment.scopes() {
            let is_current = assignment.current.contains(scope);
            match self.obstacle(&assignment, scope) {
                Some(problem) if is_current => report.add(&problem),
                Some(problem) if self.may_hide_replicas(&assignment, scope, &problem) => {
                    if assignment.supply.is_none() {
                        report.add(&problem);
                    }
                    occupied.insert(scope.clone());
                }
                _ => {}
            }
        }
        if let Some(error) = self.namespaces.as_ref().and_then(|watch| watch.cache.state().error) {
            report.add(&Problem::on_spoke("spec.target.namespaceSelector", &error));
        }
        for (target, slot) in &self.slots {
            report.desired += usize::from(slot.wanted);
            report.conflicts += usize::from(slot.is_conflict());
            match &slot.state {
                State::Pending => report.pending = true,
                State::Synced => report.synced += 1,
                State::Idle => {}
                State::Troubled(problem) => report.add(problem),
            }
            if !assignment.current.iter().any(|scope| scope.covers(target)) {
                occupied.extend(assignment.retired.iter().filter(|scope| scope.covers(target)).cloned());
            }
        }
        self.warming &= report.pending;
        (report.warming, report.occupied) = (self.warming, Some(occupied));
        report
    }

    /// Why a scope cannot be seen.
    fn obstacle(&self, assignment: &Assignment, scope: &Scope) -> Option<Problem> {
        if let Err(cause) = guard::check_write(&assignment.allow, &scope.kind, &scope.namespace) {
            return Some(Problem::new(Reason::Forbidden, scope, cause));
        }
        let error = match self.watches.get(scope)? {
            Ok(watch) => watch.cache.state().error?,
            Err(error) => error.clone(),
        };
        Some(Problem::on_spoke(scope, &error))
    }

    fn may_hide_replicas(&self, assignment: &Assignment, scope: &Scope, obstacle: &Problem) -> bool {
        match obstacle.reason {
            // Only discovery's word counts: a watch gets the same 404 from a proxy.
            Reason::KindNotServed => self.watches.get(scope).is_some_and(Result::is_ok),
            // The rule may not delete there, so a withdrawal has nothing to wait for.
            Reason::Forbidden => assignment.supply.is_some() && assignment.footprint.touches(scope),
            Reason::ControllerForbidden => assignment.footprint.touches(scope),
            _ => true,
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.meter.conflicts.sub(self.conflicts);
    }
}

impl Slot {
    fn is_conflict(&self) -> bool {
        matches!(&self.state, State::Troubled(problem) if problem.reason == Reason::Conflict)
    }
}
