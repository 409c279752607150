//! Puts the controllers under load on real API servers, in turns with a peer and with a bare client.
//!
//! `loads` says what is done, with the tools in `driver`. A `trial` measures one subject under one load. `report`
//! keeps the figures, judges the targets and draws them.

mod driver;
mod loads;
mod report;
mod trial;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use tests::{BINARIES, cargo, output, repository, without_cargo_variables};

use self::driver::Fleet;
use self::loads::{Choice, Plan};
use self::report::{Machine, Results, Series};
use self::trial::Trial;
use crate::run;

const PEERS: &str = "Peers";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The loads to run [default: all]
    #[arg(value_enum)]
    loads: Vec<Choice>,
    /// How often each subject takes its turn
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Multiplies the number of objects; below 1, also the samples and the rests
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = scale)]
    scale: f64,
    /// Tenants or spokes, each a control plane
    #[arg(long, value_name = "N", default_value_t = loads::CLUSTERS, value_parser = clap::value_parser!(u8).range(2..))]
    clusters: u8,
    /// Leave out the bare client
    #[arg(long)]
    no_floor: bool,
    /// A further flag for our controller, as in --controller-arg=--concurrent=8; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    controller_arg: Vec<String>,
    /// How long any one wait may take
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = common::duration::parse)]
    timeout: Duration,
    /// The JSON file that results are merged into; the plot goes beside it
    #[arg(long, value_name = "FILE", default_value = "target/bench/results.json")]
    results: PathBuf,
    /// Add rounds to the file's, instead of replacing those of the same load and size
    #[arg(long)]
    append: bool,
    /// Run nothing; print the tables and draw the plot from the file
    #[arg(long, conflicts_with_all = ["loads", "append"])]
    report: bool,

    /// Shell command of a binding status controller, with {kubeconfig}
    #[arg(long, help_heading = PEERS, value_name = "COMMAND")]
    rb_status_peer: Option<String>,
    /// Shell command of a syncer for {namespace} of the host in {kubeconfig}; it starts a tenant and writes {tenant-kubeconfig}
    #[arg(long, help_heading = PEERS, value_name = "COMMAND")]
    pod_syncer_peer: Option<String>,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.001..=100.0).contains(scale)).ok_or("expected a number from 0.001 to 100")
}

impl Options {
    /// How many objects stand for `usual` at this scale.
    fn objects(&self, usual: usize) -> usize {
        ((usual as f64 * self.scale).round() as usize).max(2)
    }

    fn samples(&self, usual: usize) -> usize {
        self.objects(usual).min(usual)
    }

    /// How long a subject is watched while nothing changes.
    fn rest(&self) -> Duration {
        Duration::from_secs(4).mul_f64(self.scale.min(1.0))
    }
}

pub(crate) fn bench(options: &Options) -> Result<()> {
    let (file, plot) = (&options.results, options.results.with_extension("svg"));
    let mut results = Results::read(file)?;
    if options.report {
        ensure!(!results.series.is_empty(), "{} holds no results; run a load first", file.display());
        results.series.iter().for_each(|series| println!("{}", report::figures(series)));
    } else if std::env::var_os("FLOTILLA_BIN_DIR").is_some() {
        measure(options, &mut results)?;
    } else {
        return start_over_optimised();
    }
    std::fs::write(&plot, report::plot(&results))?;
    println!("{}\nThe runs are in {}, the plot in {}.", report::targets(&results), file.display(), plot.display());
    Ok(())
}

/// Builds the binaries that are shipped. The driver shares the cores with them, so it too is replaced by an optimised build.
fn start_over_optimised() -> Result<()> {
    let metadata: Value =
        serde_json::from_str(&output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?)?;
    let target = PathBuf::from(metadata["target_directory"].as_str().context("Cargo named no target folder")?);
    let (roots, binaries) = (target.join("bench/roots"), target.join("bench/bin"));
    run(without_cargo_variables(Command::new(repository().join("docker/build.sh"))).arg(&roots).args(BINARIES))?;
    std::fs::create_dir_all(&binaries)?;
    for binary in BINARIES {
        std::fs::rename(roots.join(binary).join(binary), binaries.join(binary))?;
    }
    run(cargo().args(["build", "--profile=driver", "--bin", "xtask"]))?;
    let mut driver = Command::new(target.join("driver/xtask"));
    Err(driver.args(std::env::args_os().skip(1)).env("FLOTILLA_BIN_DIR", binaries).exec().into())
}

/// A load that fails is reported, and the others still run.
fn measure(options: &Options, results: &mut Results) -> Result<()> {
    crate::program_folders()?;
    tests::set_patience(options.timeout);
    let (mut fleet, mut failed) = (Fleet::new(options.clusters.into()), Vec::new());
    let choices = if options.loads.is_empty() { Choice::value_variants() } else { &options.loads };
    for plan in choices.iter().flat_map(|choice| choice.plans()) {
        match take_turns(&plan, options, &mut fleet, results) {
            Ok(series) => println!("{}", report::figures(&series)),
            Err(error) => {
                eprintln!("{} failed: {error:#}", plan.name);
                failed.push(plan.name);
            }
        }
    }
    ensure!(failed.is_empty(), "these loads failed: {}", failed.join(", "));
    Ok(())
}

/// Saves each round that is complete.
fn take_turns(plan: &Plan, options: &Options, fleet: &mut Fleet, results: &mut Results) -> Result<Series> {
    let mut series = Series {
        load: plan.name.to_owned(),
        scale: options.scale,
        clusters: plan.needs_fleet.then_some(options.clusters),
        controller_args: options.controller_arg.clone(),
        machine: Machine::describe()?,
        runs: Vec::new(),
    };
    if options.append {
        series.runs = results.earlier_runs(&series)?;
    }
    eprintln!("{}: preparing", plan.name);
    let mut load = (plan.prepare)(options, if plan.needs_fleet { fleet.start()? } else { fleet.stop() })?;
    let mut subjects = load.subjects();
    subjects.retain(|subject| !(options.no_floor && subject.is_floor()));
    for round in 1..=options.rounds {
        for &subject in &subjects {
            eprintln!("{}: round {round} of {}, {subject}", plan.name, options.rounds);
            let mut trial = Trial::new(subject, options);
            load.run(&mut trial).inspect_err(|_| eprintln!("{}", trial.end_of_log()))?;
            series.runs.push(trial.finish()?);
        }
        results.merge(series.clone());
        results.write(&options.results)?;
    }
    Ok(series)
}
