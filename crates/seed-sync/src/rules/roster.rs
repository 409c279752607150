//! Goes through a rule's spokes: tells each session what to do, and collects what it has done.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use common::{Cached, Failure, Key};
use jiff::Timestamp;

use super::abandoned;
use super::hub::Hub;
use super::rule::Memory;
use super::session::{Assignment, Basis, Footprint, Session};
use super::supply::Supply;
use crate::api::{ReplicationRule, RuleStatus, SpokeCluster, SpokeProgress};
use crate::link::{Contact, Outage};
use crate::plan::blueprint::{Audience, Pick};
use crate::plan::departure::{self, Role};
use crate::plan::marks::Owner;
use crate::plan::place::{Scope, from_inventory};
use crate::plan::problem::{Problem, Reason};
use crate::plan::status::{Line, Report};

/// `abandonAfter` may have passed while we were down or a finalizer was waited for. One error then proves nothing, so
/// a spoke that answers gets the time for a few more tries.
const SHORTEST_REFUSAL: Duration = Duration::from_secs(10);

pub(super) struct Roster<'a> {
    pub hub: &'a Hub,
    pub cached: &'a Cached<ReplicationRule>,
    pub rule: &'a ReplicationRule,
    pub stored: &'a RuleStatus,
    pub supply: Option<&'a Arc<Supply>>,
    /// Where the rule writes now.
    pub current: &'a BTreeSet<Scope>,
    /// Where status says that replicas may be.
    pub recorded: &'a BTreeSet<Scope>,
}

#[derive(Default)]
pub(super) struct Roll {
    /// Sorted by spoke.
    pub lines: Vec<Line>,
    /// Some spoke may not be written to until status lists it and the rule's scopes.
    pub awaits_record: bool,
    /// The time until a spoke is due to be abandoned.
    pub deadline: Option<Duration>,
    busy: BTreeSet<Key>,
}

impl Roll {
    /// Keeps a restart or a new kubeconfig from showing as a spoke that fell behind.
    pub(super) fn prefer_stored(&mut self, stored: &RuleStatus, generation: i64) {
        for line in
            self.lines.iter_mut().filter(|line| line.report.warming && stored.observed_generation == Some(generation))
        {
            if let Some(progress) = progress_of(stored, &line.spoke) {
                line.report = Report::stored(progress);
            }
        }
    }

    fn wake_in(&mut self, delay: Duration) {
        self.deadline = Some(self.deadline.map_or(delay, |other| other.min(delay)));
    }
}

impl Roster<'_> {
    /// `problems` are those found on the hub; they keep every chosen spoke from counting as synced.
    pub(super) async fn call(&self, memory: &mut Memory, problems: &[Problem]) -> Result<Roll, Failure> {
        let key = &self.cached.key;
        let audience = Audience::new(&self.rule.spec.spokes, &key.namespace).ok().filter(|_| !self.cached.terminating);
        let mut spokes = self.hub.spokes.all();
        spokes.retain(|spoke| self.hub.is_in_reach(self.rule, spoke));
        let mut roll = Roll::default();
        let mut overdue = Vec::new();
        let mut earlier_refusals = std::mem::take(&mut memory.refusals);
        for cached in &spokes {
            let was_listed = progress_of(self.stored, &cached.key);
            let is_chosen =
                |spoke| !cached.terminating && audience.as_ref().is_some_and(|audience| audience.includes(spoke));
            let chosen = cached.valid().is_some_and(is_chosen);
            if !chosen && was_listed.is_none() {
                continue;
            }
            let footprint = memory.footprints.entry(cached.key.clone()).or_default();
            let mut report = match (cached.valid().map(|spoke| (spoke, self.role(spoke, &spokes))), self.supply) {
                (Some((_, Role::Release)), _) => continue,
                (Some((spoke, Role::Serve)), Some(supply)) => self.serve(&mut roll, cached, spoke, supply, footprint),
                (Some((spoke, Role::Withdraw)), _) if was_listed.is_some() => {
                    let Some(report) = self.withdraw(&mut roll, cached, spoke, footprint) else { continue };
                    let refusing_since = self
                        .refuses(cached, &report)
                        .then(|| earlier_refusals.remove(&cached.key).unwrap_or_else(Timestamp::now));
                    memory.refusals.extend(refusing_since.map(|since| (cached.key.clone(), since)));
                    if self.is_overdue(&mut roll, cached, spoke, refusing_since) {
                        overdue.push((cached, spoke));
                    }
                    report
                }
                _ => held(was_listed),
            };
            problems.iter().min().filter(|_| chosen).into_iter().for_each(|problem| report.add(problem));
            roll.lines.push(Line { spoke: cached.key.clone(), chosen, report });
        }
        self.hub
            .sessions()
            .iter()
            .filter(|session| !roll.busy.contains(&session.spoke))
            .for_each(|idle| idle.dismiss(key));
        for (cached, spoke) in overdue {
            match abandoned::record(self.hub, self.cached, cached, spoke, &self.deletable()).await? {
                Some(wait) => roll.wake_in(wait),
                None => roll.lines.retain(|line| line.spoke != cached.key),
            }
        }
        let absent = audience.map(|audience| self.named_but_absent(&audience, &roll.lines)).unwrap_or_default();
        roll.lines.extend(absent);
        roll.lines.sort_by(|a, b| a.spoke.cmp(&b.spoke));
        memory.footprints.retain(|spoke, _| roll.lines.binary_search_by(|line| line.spoke.cmp(spoke)).is_ok());
        Ok(roll)
    }

    /// Replicas stay when the rule still wants them on the same cluster under another SpokeCluster's name.
    fn role(&self, spoke: &SpokeCluster, all: &[Arc<Cached<SpokeCluster>>]) -> Role {
        let role = departure::role(self.rule, spoke);
        if role != Role::Withdraw || spoke.cluster_id().is_none() {
            return role;
        }
        let serving = || {
            all.iter()
                .filter_map(|other| other.valid())
                .filter(|other| departure::role(self.rule, other) == Role::Serve)
        };
        let is_new = |other: &SpokeCluster| other.status.as_ref().is_none_or(|status| status.conditions.is_empty());
        match () {
            () if serving().any(|other| other.cluster_id() == spoke.cluster_id()) => Role::Release,
            () if serving().any(is_new) => Role::Hold,
            () => role,
        }
    }

    fn serve(
        &self,
        roll: &mut Roll,
        cached: &Cached<SpokeCluster>,
        spoke: &SpokeCluster,
        supply: &Arc<Supply>,
        footprint: &Footprint,
    ) -> Report {
        let progress = progress_of(self.stored, &cached.key);
        let is_recorded = progress.is_some() && self.current.is_subset(&from_inventory(&self.stored.inventory));
        roll.awaits_record |= !is_recorded;
        let mut report = self.with_session(roll, cached, |session| {
            if !is_recorded {
                session.pause(&self.cached.key);
                return Report::pending();
            }
            let assignment = self.assignment(cached, spoke, Role::Serve, footprint);
            let (current, retired) = (self.current.clone(), self.recorded - self.current);
            session.assign(Assignment { supply: Some(supply.clone()), current, retired, ..assignment })
        });
        if !roll.busy.contains(&cached.key) {
            let expected = supply.count_places(self.hub, &spoke.spec.allow.clone().unwrap_or_default());
            report.desired = expected.unwrap_or_else(|| held(progress).desired);
        }
        report
    }

    /// Gives nothing once the spoke is empty.
    fn withdraw(
        &self,
        roll: &mut Roll,
        cached: &Cached<SpokeCluster>,
        spoke: &SpokeCluster,
        footprint: &Footprint,
    ) -> Option<Report> {
        let retired = Some(self.deletable()).filter(|scopes| !scopes.is_empty())?;
        let assignment = Assignment { retired, ..self.assignment(cached, spoke, Role::Withdraw, footprint) };
        let mut report = self.with_session(roll, cached, |session| session.assign(assignment));
        if report.is_empty() {
            roll.busy.remove(&cached.key);
            return None;
        }
        report.pending |= report.gravest().is_none();
        Some(report)
    }

    fn deletable(&self) -> BTreeSet<Scope> {
        self.recorded.iter().filter(|scope| self.rule.spec.prune_cascading || !scope.kind.cascades()).cloned().collect()
    }

    fn assignment(
        &self,
        cached: &Cached<SpokeCluster>,
        spoke: &SpokeCluster,
        role: Role,
        footprint: &Footprint,
    ) -> Assignment {
        let basis = Basis::Rule { uid: self.cached.uid.clone(), generation: self.cached.generation, role };
        let owner = Owner::new(&self.hub.id, self.cached.key.clone());
        Assignment {
            cascade: self.rule.spec.prune_cascading,
            ..Assignment::new(owner, basis, cached, spoke, footprint)
        }
    }

    fn with_session(
        &self,
        roll: &mut Roll,
        spoke: &Cached<SpokeCluster>,
        work: impl FnOnce(&Session) -> Report,
    ) -> Report {
        match self.hub.contact(spoke) {
            Contact::Connecting => Report::pending(),
            Contact::Down(Outage { reason, message }) => unavailable(&spoke.key, format!("{reason}: {message}")),
            Contact::Up(session) => {
                roll.busy.insert(spoke.key.clone());
                work(&session)
            }
        }
    }

    /// Whether a spoke answers and still fails. A finalizer there is no failure.
    fn refuses(&self, cached: &Cached<SpokeCluster>, report: &Report) -> bool {
        matches!(self.hub.contact(cached), Contact::Up(_))
            && report.reason().is_some_and(|reason| reason != Reason::Progressing)
    }

    /// Whether a deletion has waited long enough for a spoke that is away or refuses.
    fn is_overdue(
        &self,
        roll: &mut Roll,
        cached: &Cached<SpokeCluster>,
        spoke: &SpokeCluster,
        refusing_since: Option<Timestamp>,
    ) -> bool {
        let is_away = matches!(self.hub.contact(cached), Contact::Down(_)) && departure::lost_at(spoke).is_some();
        let is_stuck = is_away || refusing_since.is_some();
        let deleted = self.rule.metadata.deletion_timestamp.as_ref().or(spoke.metadata.deletion_timestamp.as_ref());
        let Some(due) = deleted.filter(|_| is_stuck).and_then(|deleted| departure::abandon_at(deleted.0, spoke)) else {
            return false;
        };
        let due = refusing_since.map_or(due, |since| due.max(since + SHORTEST_REFUSAL));
        Duration::try_from(due.duration_since(Timestamp::now())).map(|left| roll.wake_in(left)).is_err()
    }

    /// The answer for another namespace is the same whether or not the spoke exists.
    fn named_but_absent(&self, audience: &Audience, lines: &[Line]) -> Vec<Line> {
        let Pick::Names(names) = &audience.pick else { return Vec::new() };
        let own = &self.cached.key.namespace;
        let absent = |name: &String| {
            let namespace = audience.namespaces.iter().find(|namespace| *namespace != own).unwrap_or(own);
            let spoke = Key::new(namespace, name);
            let mut report = if namespace == own {
                unavailable(&spoke, "it does not exist, or is being deleted")
            } else {
                let message = format!("it does not exist, or its spec.allowedRuleNamespaces does not list {own}");
                Report::blocked(Problem::new(Reason::Forbidden, format_args!("SpokeCluster {spoke}"), message))
            };
            report.occupied = Some(BTreeSet::new());
            Line { spoke, chosen: true, report }
        };
        let is_listed = |name: &String| {
            lines.iter().any(|line| line.spoke.name == *name && audience.namespaces.contains(&line.spoke.namespace))
        };
        // A spoke that is being emptied goes once no rule lists it.
        let is_leaving = |line: &Line| {
            self.hub
                .spokes
                .get(&line.spoke)
                .is_some_and(|spoke| spoke.terminating && spoke.valid().is_some_and(|spoke| spoke.admits(own)))
        };
        names.iter().filter(|name| !is_listed(name)).map(absent).filter(|line| !is_leaving(line)).collect()
    }
}

fn progress_of<'a>(status: &'a RuleStatus, spoke: &Key) -> Option<&'a SpokeProgress> {
    status.spokes.iter().find(|progress| progress.name == spoke.name && progress.namespace == spoke.namespace)
}

/// A spoke that nothing is done about keeps its counts.
fn held(progress: Option<&SpokeProgress>) -> Report {
    let stored = progress.map(Report::stored).unwrap_or_default();
    let mut report = Report::default();
    (report.synced, report.desired, report.pending) = (stored.synced, stored.desired, true);
    report
}

fn unavailable(spoke: &Key, message: impl std::fmt::Display) -> Report {
    Report::blocked(Problem::new(Reason::SpokeUnavailable, format_args!("SpokeCluster {spoke}"), message))
}
