//! Sums up what the spokes report into a rule's status.

use std::collections::BTreeSet;

use common::Key;
use common::conditions::Phase;
use jiff::Timestamp;

use super::place::{Scope, to_inventory};
use super::problem::{Problem, Reason};
use crate::api::{ProblemEntry, ReplicationRule, RuleStatus, SpokeProgress, Summary};

const MAX_PROBLEMS: usize = 5;
/// A status that outgrew the size limit of an object could record no further spoke.
const MAX_PROBLEMS_IN_ALL: usize = 500;
const MAX_SPOKES_NAMED: usize = 10;

/// How far one rule has got on one spoke.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Report {
    pub synced: usize,
    pub desired: usize,
    pub conflicts: usize,
    /// The gravest few, sorted.
    problems: Vec<Problem>,
    /// Some places have not been looked at yet.
    pub pending: bool,
    /// The spoke has only just been taken up and nothing has been written, so what status said before still holds.
    pub warming: bool,
    /// Scopes that the rule has left but that are not known to be empty. `None` means that any may hold replicas.
    pub occupied: Option<BTreeSet<Scope>>,
}

impl Report {
    /// For a spoke that has not been looked at.
    pub(crate) fn pending() -> Self {
        Self { pending: true, warming: true, ..Self::default() }
    }

    /// For a spoke where nothing can be done.
    pub(crate) fn blocked(problem: Problem) -> Self {
        Self { problems: vec![problem], ..Self::default() }
    }

    /// What status says of a spoke, for as long as nothing newer is known.
    pub(crate) fn stored(progress: &SpokeProgress) -> Self {
        let read =
            |entry: &ProblemEntry| Some(Problem::new(Reason::parse(&entry.reason)?, &entry.object, &entry.message));
        Self {
            synced: progress.synced.try_into().unwrap_or_default(),
            desired: progress.desired.try_into().unwrap_or_default(),
            problems: progress.problems.iter().filter_map(read).collect(),
            pending: Reason::parse(&progress.reason).is_some(),
            warming: true,
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, problem: &Problem) {
        let place = self.problems.partition_point(|other| other < problem);
        if place < MAX_PROBLEMS && self.problems.get(place) != Some(problem) {
            self.problems.insert(place, problem.clone());
            self.problems.truncate(MAX_PROBLEMS);
        }
    }

    pub(crate) fn gravest(&self) -> Option<&Problem> {
        self.problems.first()
    }

    /// Why the spoke is behind, if it is.
    pub(crate) fn reason(&self) -> Option<Reason> {
        let unfinished = self.pending || self.synced < self.desired;
        self.gravest().map(|problem| problem.reason).or(unfinished.then_some(Reason::Progressing))
    }

    /// Whether a withdrawal is complete.
    pub(crate) fn is_empty(&self) -> bool {
        !self.pending && self.occupied.as_ref().is_some_and(BTreeSet::is_empty)
    }
}

/// One spoke in a rule's status.
#[derive(Debug)]
pub(crate) struct Line {
    pub spoke: Key,
    /// False for a spoke that is listed only until its replicas are gone.
    pub chosen: bool,
    pub report: Report,
}

impl Line {
    fn progress(&self, room: &mut usize) -> SpokeProgress {
        let shown = self.report.problems.len().min(*room);
        *room -= shown;
        SpokeProgress {
            namespace: self.spoke.namespace.clone(),
            name: self.spoke.name.clone(),
            synced: count(self.report.synced),
            desired: count(self.report.desired),
            reason: self.report.reason().map_or("Synced", Reason::as_str).to_owned(),
            problems: self.report.problems.iter().take(shown).map(Problem::entry).collect(),
        }
    }
}

/// What the `Ready` condition says.
#[derive(Debug, PartialEq)]
enum Verdict {
    Ready(&'static str, String),
    NotReady(Reason, String),
}

/// The whole status. `sources` is `None` while the hub is not being read for this rule.
pub(crate) fn compose(
    rule: &ReplicationRule,
    sources: Option<usize>,
    problems: &[Problem],
    lines: &[Line],
    inventory: &BTreeSet<Scope>,
    now: Timestamp,
) -> RuleStatus {
    let mut status = rule.status.clone().unwrap_or_default();
    let before = status.summary.take().unwrap_or_default();
    let sources = sources.unwrap_or(before.sources.try_into().unwrap_or_default());
    let mut summary = summary(sources, lines);
    if lines.iter().any(|line| line.report.warming) {
        summary.conflicts = summary.conflicts.max(before.conflicts);
    }
    let is_deleted = rule.metadata.deletion_timestamp.is_some();
    let (phase, reason, message) = match verdict(sources, problems, lines, is_deleted) {
        Verdict::Ready(reason, message) => (Phase::Ready, reason, message),
        Verdict::NotReady(reason @ Reason::Progressing, message) => (Phase::Reconciling, reason.as_str(), message),
        Verdict::NotReady(reason, message) if reason.stalls() => (Phase::Stalled, reason.as_str(), message),
        Verdict::NotReady(reason, message) => (Phase::Waiting, reason.as_str(), message),
    };
    status.conditions.set_phase(phase, reason, &message, rule.metadata.generation.unwrap_or_default(), now);
    let mut room = MAX_PROBLEMS_IN_ALL;
    RuleStatus {
        observed_generation: rule.metadata.generation,
        conditions: status.conditions,
        summary: Some(summary),
        behind: Some(names(&behind(lines, is_deleted))).filter(|names| !names.is_empty()),
        spokes: lines.iter().map(|line| line.progress(&mut room)).collect(),
        inventory: to_inventory(inventory),
    }
}

fn summary(sources: usize, lines: &[Line]) -> Summary {
    let chosen = || lines.iter().filter(|line| line.chosen);
    Summary {
        sources: count(sources),
        spokes: count(chosen().count()),
        spokes_synced: count(chosen().filter(|line| line.report.reason().is_none()).count()),
        conflicts: count(lines.iter().map(|line| line.report.conflicts).sum()),
    }
}

/// The spokes that keep the rule from being ready, the gravest first. `is_deleted` says that it is terminating.
fn behind(lines: &[Line], is_deleted: bool) -> Vec<(Reason, &Line)> {
    // Deselecting a dead spoke is how users get a rule ready again, so its pending cleanup does not count.
    let counts = |line: &Line, reason| line.chosen || is_deleted || reason != Reason::SpokeUnavailable;
    let mut behind: Vec<_> = lines.iter().filter_map(|line| Some((line.report.reason()?, line))).collect();
    behind.retain(|(reason, line)| counts(line, *reason));
    behind.sort_by_key(|(reason, _)| *reason);
    behind
}

fn names(behind: &[(Reason, &Line)]) -> String {
    let name = |(reason, line): &(Reason, &Line)| format!("{} ({})", line.spoke.name, reason.as_str());
    let names: Vec<_> = behind.iter().take(MAX_SPOKES_NAMED).map(name).collect();
    and_more(names.join(", "), behind.len() - names.len())
}

/// `problems` are those found on the hub.
fn verdict(sources: usize, problems: &[Problem], lines: &[Line], is_deleted: bool) -> Verdict {
    let behind = behind(lines, is_deleted);
    let on_hub =
        problems.iter().min().filter(|problem| behind.first().is_none_or(|(reason, _)| problem.reason <= *reason));
    match (on_hub, behind.first()) {
        (Some(problem), _) => Verdict::NotReady(problem.reason, and_more(problem.to_string(), problems.len() - 1)),
        (None, Some((reason, line))) => {
            let cause = line.report.gravest().map(|problem| format!(". On {}, {problem}", line.spoke.name));
            Verdict::NotReady(*reason, format!("Behind: {}{}", names(&behind), cause.unwrap_or_default()))
        }
        _ if !lines.iter().any(|line| line.chosen) => Verdict::Ready("NoSpokes", "No SpokeCluster matches".into()),
        _ if sources == 0 => Verdict::Ready("NoSources", "No object on the hub matches".into()),
        _ => Verdict::Ready("Synced", "Every spoke holds every replica".into()),
    }
}

fn and_more(text: String, more: usize) -> String {
    if more == 0 { text } else { format!("{text} (and {more} more)") }
}

fn count(number: usize) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(name: &str, chosen: bool, reason: Option<Reason>) -> Line {
        let report = reason.map_or_else(Report::default, |reason| Report::blocked(Problem::new(reason, "x", "why")));
        Line { spoke: Key::new("fleet", name), chosen, report }
    }

    fn reason(sources: usize, problems: &[Reason], lines: &[Line]) -> &'static str {
        let problems: Vec<_> = problems.iter().map(|reason| Problem::new(*reason, "x", "why")).collect();
        match verdict(sources, &problems, lines, false) {
            Verdict::Ready(reason, _) => reason,
            Verdict::NotReady(reason, _) => reason.as_str(),
        }
    }

    #[test]
    fn the_gravest_reason_wins_wherever_it_arises() {
        assert_eq!(reason(1, &[], &[]), "NoSpokes");
        assert_eq!(reason(0, &[], &[line("a", true, None)]), "NoSources");
        assert_eq!(reason(1, &[], &[line("a", true, None)]), "Synced");
        assert_eq!(reason(1, &[Reason::SourceMissing], &[line("a", true, Some(Reason::Conflict))]), "Conflict");
        assert_eq!(reason(1, &[Reason::Forbidden], &[line("a", true, Some(Reason::Conflict))]), "Forbidden");
    }

    #[test]
    fn the_message_names_each_spoke_that_is_behind() {
        let lines = [
            line("a", true, Some(Reason::SpokeUnavailable)),
            line("b", true, None),
            line("c", true, Some(Reason::Conflict)),
        ];
        let expected = "Behind: c (Conflict), a (SpokeUnavailable). On c, x: why";
        assert_eq!(verdict(1, &[], &lines, false), Verdict::NotReady(Reason::Conflict, expected.into()));
        assert_eq!(summary(1, &lines), Summary { sources: 1, spokes: 3, spokes_synced: 1, conflicts: 0 });
    }

    #[test]
    fn a_dead_spoke_that_was_deselected_matters_only_to_a_deletion() {
        let lines = [line("a", true, None), line("b", false, Some(Reason::SpokeUnavailable))];
        assert_eq!(reason(1, &[], &lines), "Synced");
        assert!(matches!(verdict(1, &[], &lines, true), Verdict::NotReady(Reason::SpokeUnavailable, _)));
    }

    #[test]
    fn a_large_failing_fleet_keeps_every_reason_and_a_bounded_number_of_problems() {
        let lines: Vec<_> = (0..600).map(|index| line(&index.to_string(), true, Some(Reason::Rejected))).collect();
        let rule = crate::plan::fixtures::rule(serde_json::json!({}));
        let status = compose(&rule, Some(1), &[], &lines, &BTreeSet::new(), Timestamp::UNIX_EPOCH);
        assert_eq!(status.spokes.iter().filter(|spoke| spoke.reason == "Rejected").count(), 600);
        assert_eq!(status.spokes.iter().flat_map(|spoke| &spoke.problems).count(), MAX_PROBLEMS_IN_ALL);
    }

    #[test]
    fn a_report_keeps_the_five_gravest_problems() {
        let mut report = Report::default();
        (0..9).for_each(|index| report.add(&Problem::new(Reason::Rejected, index, "")));
        report.add(&Problem::new(Reason::Conflict, "last", ""));
        let objects: Vec<_> = report.problems.iter().map(|problem| problem.object.as_str()).collect();
        assert_eq!(objects, ["last", "0", "1", "2", "3"]);
    }
}
