//! The real controllers under seeded work and faults, judged by an oracle. See docs/reliability.md.

mod faults;
mod oracle;
mod plot;
mod replicas;
mod rig;
mod run;
mod schedule;
pub(crate) mod soak;
mod team;
mod wire;
mod workload;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use tests::BINARIES;

use self::rig::Rig;
use self::schedule::Schedule;

/// Only a failing run waits this long. It outlasts the controllers' longest delays on a busy machine.
const PATIENCE_SECONDS: u64 = 180;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The first seed; further ones count up from it [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Start further seeds until this many minutes have passed
    #[arg(long, value_name = "M", value_parser = minutes)]
    minutes: Option<Duration>,
    /// Stop after this many seeds [default: 1, or no limit with --minutes]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    seeds: Option<u32>,
    /// Run only this controller's part of each seed
    #[arg(long, value_name = "BINARY", value_parser = PossibleValuesParser::new(BINARIES))]
    only: Option<String>,
    /// How long to wait for the state to converge
    #[arg(long, value_name = "SECONDS", default_value_t = PATIENCE_SECONDS)]
    patience: u64,
}

fn minutes(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse::<f64>()? * 60.0)?)
}

/// How often each thing happened, by name.
#[derive(Clone, Default)]
struct Tally(BTreeMap<String, usize>);

impl Tally {
    fn count(&mut self, name: impl ToString) {
        *self.0.entry(name.to_string()).or_default() += 1;
    }

    fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, count)| *self.0.entry(name.clone()).or_default() += count);
    }

    fn total(&self) -> usize {
        self.0.values().sum()
    }

    fn print(&self, heading: &str) {
        println!("\n{heading}: {}", self.total());
        self.0.iter().for_each(|(name, count)| println!("{count:>7}  {name}"));
    }
}

pub(crate) fn chaos(options: &Options) -> Result<()> {
    tests::set_patience(Duration::from_secs(options.patience));
    let (began, first) = (Instant::now(), options.seed.unwrap_or_else(|| fastrand::u32(..1_000_000)));
    let most = options.seeds.unwrap_or(if options.minutes.is_some() { u32::MAX } else { 1 });
    let (mut struck, mut notes, mut failed, mut passed) = (Tally::default(), Tally::default(), Vec::new(), 0);
    let mut reusable = None;
    for seed in (first..=u32::MAX).take(most as usize) {
        if seed != first && options.minutes.is_some_and(|limit| began.elapsed() >= limit) {
            break;
        }
        let (rig, started) = (reusable.take().map_or_else(Rig::start, Ok)?, Instant::now());
        let report = run::run(&rig, seed, &Schedule::of(seed), options.only.as_deref());
        struck.add(&report.struck);
        notes.add(&report.notes);
        let summary = format!("{} faults in {} s", report.struck.total(), started.elapsed().as_secs());
        match report.outcome {
            Ok(()) => {
                println!("seed {seed}: passed, {summary}");
                // A run that passes leaves the clusters empty.
                (passed, reusable) = (passed + 1, Some(rig));
            }
            Err(error) => {
                println!(
                    "seed {seed}: FAILED after {summary}\n{error:#}\n  To rerun it: cargo xtask chaos --seed {seed}"
                );
                failed.push(seed);
            }
        }
    }
    struck.print("Faults that struck");
    notes.print("Holds confirmed, exemptions used and faults that missed");
    println!("\nSeeds: {passed} passed, {} failed", failed.len());
    ensure!(failed.is_empty(), "these seeds failed: {failed:?}");
    Ok(())
}

/// Does `work` for all `items` at once, and gives every failure.
fn in_parallel<T: Send>(items: &mut [T], work: impl Fn(&mut T) -> Result<()> + Sync) -> Result<()> {
    let failures: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter_mut().map(|item| scope.spawn(|| work(item))).collect();
        let outcomes = threads.into_iter().map(|thread| thread.join());
        let outcomes = outcomes.map(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        outcomes.filter_map(Result::err).map(|error| format!("  {error:#}")).collect()
    });
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
