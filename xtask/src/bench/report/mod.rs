//! The results, as they are stored. Tables, verdicts and the plot come from these alone.

mod plot;
mod tables;
mod targets;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tests::output;
use tests::programs::KUBERNETES;

pub(super) use self::plot::plot;
pub(super) use self::tables::{figures, targets};
use super::loads::CLUSTERS;

pub(super) const SHARDS: usize = 4;

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Results {
    pub(super) series: Vec<Series>,
}

/// The turns that were taken under one load at one size.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Series {
    pub(super) load: String,
    pub(super) scale: f64,
    pub(super) clusters: Option<u8>,
    pub(super) controller_args: Vec<String>,
    pub(super) machine: Machine,
    pub(super) runs: Vec<Run>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Machine {
    processor: String,
    cores: usize,
    memory_gib: u64,
    kubernetes: String,
    etcd: String,
    optimised_driver: bool,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Run {
    pub(super) subject: Subject,
    /// Over the last minute of the turn.
    pub(super) load_average: f64,
    /// Most are named `PHASE.FIGURE`.
    pub(super) figures: BTreeMap<String, f64>,
    /// By phase, and by verb and resource.
    pub(super) requests: BTreeMap<String, BTreeMap<String, u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Subject {
    Flotilla,
    /// Our controller as [`SHARDS`] processes.
    Shards,
    Peer,
    /// A bare client that sends only the writes that the job cannot do without.
    Floor,
    /// The same, but it creates by POST what the floor applies, and so could not later remove a field.
    PostFloor,
}

impl Subject {
    pub(super) fn is_floor(self) -> bool {
        matches!(self, Self::Floor | Self::PostFloor)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flotilla => f.write_str("Flotilla"),
            Self::Shards => write!(f, "{SHARDS} shards"),
            Self::Peer => f.write_str("peer"),
            Self::Floor => f.write_str("floor"),
            Self::PostFloor => f.write_str("floor by POST"),
        }
    }
}

impl Results {
    /// A file that does not exist holds no results.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let read = match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(anyhow::Error::from).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        read.with_context(|| {
            format!("{} holds no results of this command; name another file in --results", path.display())
        })
    }

    pub(super) fn write(&self, path: &Path) -> Result<()> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let text = serde_json::to_string_pretty(self)? + "\n";
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Replaces the series of the same load and size, so that a peer's figures are always from the same sitting as ours.
    pub(super) fn merge(&mut self, series: Series) {
        match self.series.iter_mut().find(|known| known.is_like(&series)) {
            Some(known) => *known = series,
            None => self.series.push(series),
        }
    }

    pub(super) fn earlier_runs(&self, series: &Series) -> Result<Vec<Run>> {
        let Some(known) = self.series.iter().find(|known| known.is_like(series)) else { return Ok(Vec::new()) };
        ensure!(
            known.machine == series.machine,
            "{} was measured on another machine or driver; leave out --append",
            known.load
        );
        Ok(known.runs.clone())
    }

    /// Targets hold for the usual number of clusters, and for controllers with their default flags.
    fn standard(&self, load: &str, scale: f64) -> Option<&Series> {
        let mut usual = self.series.iter().filter(|series| series.clusters.is_none_or(|clusters| clusters == CLUSTERS));
        usual.find(|series| series.load == load && series.scale == scale && series.controller_args.is_empty())
    }
}

impl Series {
    fn is_like(&self, other: &Self) -> bool {
        (&self.load, self.scale, self.clusters, &self.controller_args)
            == (&other.load, other.scale, other.clusters, &other.controller_args)
    }

    fn runs_of(&self, subject: Subject) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.subject == subject)
    }

    fn values(&self, subject: Subject, figure: &str) -> Vec<f64> {
        self.runs_of(subject).filter_map(|run| run.figures.get(figure).copied()).collect()
    }

    fn median(&self, subject: Subject, figure: &str) -> Option<f64> {
        median(&mut self.values(subject, figure))
    }
}

impl Run {
    pub(super) fn new(subject: Subject) -> Self {
        Self { subject, load_average: 0.0, figures: BTreeMap::new(), requests: BTreeMap::new() }
    }
}

impl Machine {
    pub(super) fn describe() -> Result<Self> {
        let field = |file: &str, name: &str| {
            let text = std::fs::read_to_string(file).unwrap_or_default();
            text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
        };
        let version = |program: &str| {
            let printed = output(Command::new(KUBERNETES.path(program)?).arg("--version"))?;
            anyhow::Ok(printed.lines().next().and_then(|line| line.rsplit(' ').next()).unwrap_or_default().to_owned())
        };
        let memory_kib =
            field("/proc/meminfo", "MemTotal").and_then(|size| size.trim_end_matches(" kB").parse::<u64>().ok());
        Ok(Self {
            processor: field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.to_owned()),
            cores: std::thread::available_parallelism()?.get(),
            memory_gib: memory_kib.unwrap_or_default() >> 20,
            kubernetes: version("kube-apiserver")?,
            etcd: version("etcd")?,
            optimised_driver: !cfg!(debug_assertions),
        })
    }
}

/// By nearest rank, so it is always one of the values.
pub(super) fn percentile(values: &mut [f64], share: usize) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get((values.len() * share).div_ceil(100).checked_sub(1)?).copied()
}

fn median(values: &mut [f64]) -> Option<f64> {
    Some(f64::midpoint(percentile(values, 50)?, values[values.len() / 2]))
}

/// With three significant digits, and whole numbers in full.
fn number(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        size if size >= 10.0 => 1,
        size if size >= 0.1 => 2,
        _ => 3,
    };
    // Adding zero turns the negative zero of an empty sum into a plain one.
    format!("{:.decimals$}", value + 0.0)
}

#[cfg(test)]
mod test {
    use super::*;

    /// A series with one run for each row.
    pub(super) fn series(load: &str, scale: f64, rows: &[(Subject, &[(&str, f64)])]) -> Series {
        let run = |(subject, figures): &(Subject, &[(&str, f64)])| Run {
            figures: figures.iter().map(|(name, value)| ((*name).to_owned(), *value)).collect(),
            ..Run::new(*subject)
        };
        let runs = rows.iter().map(run).collect();
        Series {
            load: load.to_owned(),
            scale,
            clusters: None,
            controller_args: Vec::new(),
            machine: Machine::default(),
            runs,
        }
    }

    #[test]
    fn percentiles_are_by_nearest_rank_and_a_median_favours_neither_side() {
        let mut values: Vec<_> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([50, 99].map(|share| percentile(&mut values, share)), [Some(100.0), Some(198.0)]);
        assert_eq!(
            [median(&mut [9.0, 1.0, 2.0]), median(&mut [4.0, 1.0]), median(&mut [])],
            [Some(2.0), Some(2.5), None]
        );
    }

    #[test]
    fn a_merge_replaces_only_the_same_load_at_the_same_size() {
        let mut results = Results::default();
        for (load, scale, cpu) in [("a", 1.0, 1.0), ("a", 10.0, 2.0), ("b", 1.0, 3.0), ("a", 1.0, 4.0)] {
            results.merge(series(load, scale, &[(Subject::Flotilla, &[("cpu", cpu)])]));
        }
        let kept: Vec<_> = results.series.iter().flat_map(|series| series.values(Subject::Flotilla, "cpu")).collect();
        assert_eq!(kept, [4.0, 2.0, 3.0]);
    }
}
