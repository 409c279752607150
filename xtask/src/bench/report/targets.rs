//! What the controllers are meant to achieve, judged by the medians of the results.

use tests::BINARIES;

use super::{Results, Subject};

/// What a figure is divided by before it is held against its limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Basis {
    Nothing,
    /// The same figure of another subject.
    Other(Subject),
    /// The figure is taken for each object at ten times the size, and divided by that at the usual size.
    UsualSize,
}

const PEER: Basis = Basis::Other(Subject::Peer);
const FLOOR: Basis = Basis::Other(Subject::Floor);
const OWN: Basis = Basis::Nothing;

const TARGETS: &[(&str, &str, &str, Basis, f64)] = &[
    ("rb-status", "CPU, cold start and burst, s", "work.cpu_s", PEER, 1.0 / 5.0),
    ("rb-status", "Peak RSS, MiB", "peak_rss_mib", PEER, 1.0 / 5.0),
    ("rb-status", "Latency p50, ms", "single.p50_ms", PEER, 0.8),
    ("rb-status", "Cold start, s", "cold.last_write_seconds", FLOOR, 1.25),
    ("rb-status", "Requests for a change, Events aside", "single.requests_each", OWN, 2.0),
    // Lists come in pages, and the one pending change is written.
    ("rb-status", "Requests for each binding at a restart", "restart.requests_each", OWN, 0.1),
    ("pod-syncer", "CPU, four bursts, s", "work.cpu_s", PEER, 1.0 / 10.0),
    ("pod-syncer", "Peak RSS, MiB", "peak_rss_mib", PEER, 1.0 / 6.0),
    ("pod-syncer", "Four bursts, s", "work.seconds", PEER, 0.85),
    ("pod-syncer", "Latency down p50, ms", "down.p50_ms", PEER, 1.25),
    ("pod-syncer", "Latency up p50, ms", "up.p50_ms", PEER, 1.0),
    ("tenants", "Each further idle tenant, MiB", "further.mib_each", OWN, 1.0),
    ("tenants", "p99 beside another's burst, over p99 alone", "beside_burst.p99_ratio", OWN, 2.0),
    ("seed-sync", "Cold start, s", "cold.seconds", FLOOR, 1.25),
    ("seed-sync", "p99 beside a hung spoke, over p99 without", "hung.p99_ratio", OWN, 1.1),
    ("seed-sync", "Peak RSS, MiB", "peak_rss_mib", OWN, 40.0),
    ("zservice", "Cold start, s", "cold.last_write_seconds", FLOOR, 1.25),
    ("zservice", "Writes at a restart", "restart.writes", OWN, 0.0),
    ("zservice", "Peak RSS, MiB", "peak_rss_mib", OWN, 40.0),
];
const WHEN_IDLE: [(&str, &str, f64); 3] =
    [("RSS, MiB", "rss_mib", 15.0), ("writes but Leases", "writes", 0.0), ("ready after, s", "seconds", 0.5)];
const AT_TEN_TIMES: [(&str, &str); 2] = [("CPU ms", "work.cpu_s"), ("peak KiB", "peak_rss_mib")];

pub(super) struct Verdict {
    pub(super) load: &'static str,
    pub(super) what: String,
    pub(super) basis: Basis,
    pub(super) limit: f64,
    pub(super) ours: Option<f64>,
    pub(super) divisor: Option<f64>,
}

impl Verdict {
    /// What is held against the limit, if it was measured.
    pub(super) fn value(&self) -> Option<f64> {
        Some(self.ours? / self.divisor?)
    }

    pub(super) fn is_met(&self) -> Option<bool> {
        self.value().map(|value| value <= self.limit)
    }
}

pub(super) fn judge(results: &Results) -> Vec<Verdict> {
    let verdict = |load: &'static str, what: String, figure: &str, basis, limit| {
        let median = |subject, scale, figure: &str| results.standard(load, scale)?.median(subject, figure);
        let smaller_unit = if figure.ends_with("_mib") { 1024.0 } else { 1000.0 };
        let each = |scale| {
            Some(
                smaller_unit * median(Subject::Flotilla, scale, figure)? / median(Subject::Flotilla, scale, "objects")?,
            )
        };
        let (ours, divisor) = match basis {
            Basis::Nothing => (median(Subject::Flotilla, 1.0, figure), Some(1.0)),
            Basis::Other(subject) => (median(Subject::Flotilla, 1.0, figure), median(subject, 1.0, figure)),
            Basis::UsualSize => (each(10.0), each(1.0)),
        };
        Verdict { load, what, basis, limit, ours, divisor }
    };
    let listed =
        TARGETS.iter().map(|&(load, what, figure, basis, limit)| verdict(load, what.to_owned(), figure, basis, limit));
    let idle = BINARIES.into_iter().flat_map(|binary| {
        WHEN_IDLE.map(|(what, figure, limit)| {
            verdict("idle", format!("{binary}: {what}"), &format!("{binary}.{figure}"), OWN, limit)
        })
    });
    let grown = BINARIES.into_iter().chain(["tenants"]).flat_map(|load| {
        AT_TEN_TIMES.map(|(what, figure)| {
            verdict(load, format!("Ten times the objects, {what} each"), figure, Basis::UsualSize, 1.3)
        })
    });
    listed.chain(idle).chain(grown).collect()
}

#[cfg(test)]
mod test {
    use super::*;
    use crate::bench::report::test::series;

    fn outcome(results: &Results, what: &str) -> (Option<f64>, Option<bool>) {
        let mut verdicts = judge(results).into_iter();
        let verdict = verdicts.find(|verdict| verdict.load == "rb-status" && verdict.what.contains(what)).unwrap();
        (verdict.value(), verdict.is_met())
    }

    #[test]
    fn a_target_is_met_missed_or_not_measured_by_the_medians() {
        let ours =
            |cpu| [("work.cpu_s", cpu), ("peak_rss_mib", 25.0), ("cold.last_write_seconds", 1.0), ("objects", 1000.0)];
        let rows: [(Subject, &[_]); 4] = [
            (Subject::Flotilla, &ours(1.0)),
            (Subject::Flotilla, &ours(9.0)),
            (Subject::Flotilla, &ours(2.0)),
            (Subject::Peer, &[("work.cpu_s", 16.0), ("peak_rss_mib", 100.0)]),
        ];
        let grown = series("rb-status", 10.0, &[(Subject::Flotilla, &[("work.cpu_s", 30.0), ("objects", 10_000.0)])]);
        let results = Results { series: vec![grown, series("rb-status", 1.0, &rows)] };
        assert_eq!(outcome(&results, "CPU, cold start"), (Some(0.125), Some(true)));
        assert_eq!(outcome(&results, "Peak RSS"), (Some(0.25), Some(false)));
        assert_eq!(outcome(&results, "Cold start"), (None, None));
        assert_eq!(outcome(&results, "CPU ms each"), (Some(1.5), Some(false)));
    }

    #[test]
    fn a_smaller_load_or_a_tuned_controller_meets_no_target() {
        let rows: [(Subject, &[_]); 1] = [(Subject::Flotilla, &[("single.requests_each", 2.0)])];
        let usual = series("rb-status", 1.0, &rows);
        let tuned = super::super::Series { controller_args: vec!["--concurrent=1".to_owned()], ..usual.clone() };
        let results = Results { series: vec![series("rb-status", 0.1, &rows), tuned] };
        assert_eq!(outcome(&results, "for a change"), (None, None));
        assert_eq!(outcome(&Results { series: vec![usual] }, "for a change"), (Some(2.0), Some(true)));
    }
}
