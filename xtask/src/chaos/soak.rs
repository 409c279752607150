//! Long churn without faults, in which each process must stop growing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tests::{BINARIES, Binary, eventually};

use super::plot::Plot;
use super::replicas::Replicas;
use super::rig::{Rig, Site};
use super::workload::{ALL, PodSyncer, SeedSync, Workload};
use super::{PATIENCE_SECONDS, in_parallel, oracle};
use crate::usage::Usage;

/// A tenant and a spoke that stay from start to end, beside those that come and go.
const RESIDENTS: [&dyn Workload; 2] = [&PodSyncer, &SeedSync { has_seed: false }];
const STEPS_IN_A_ROUND: usize = 20;
/// Each third of the samples needs a few for its median.
const FEWEST_ROUNDS: usize = 9;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long to go on; at least nine rounds are played
    #[arg(long, value_name = "M", default_value = "30", value_parser = super::minutes)]
    minutes: Duration,
    /// Chooses the work
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u32,
}

struct Gauge {
    name: &'static str,
    read: fn(&Binary) -> Result<f64>,
    /// How much a level may wander: an amount, and a share of itself.
    slack: (f64, f64),
}

const GAUGES: [Gauge; 4] = [
    Gauge {
        name: "memory (KiB)",
        // Without the executable's pages, which the kernel may take back and so hide a leak.
        read: |replica| Ok(Usage::of(replica.id())?.anonymous_mib * 1024.0),
        slack: (0.0, 0.05),
    },
    Gauge { name: "descriptors", read: |replica| replica.metric("process_open_fds", &[]), slack: (6.0, 0.0) },
    Gauge { name: "tasks", read: |replica| replica.metric("flotilla_tasks", &[]), slack: (6.0, 0.0) },
    Gauge {
        name: "series",
        read: |replica| Ok(replica.metrics()?.lines().filter(|line| !line.starts_with('#')).count() as f64),
        slack: (6.0, 0.0),
    },
];

impl Gauge {
    /// The first third is for warming up, and the last must be no higher than the second.
    fn levels_off(&self, [_, second, last]: [f64; 3]) -> bool {
        last <= second + self.slack.0 + self.slack.1 * second
    }
}

fn medians_of_thirds(samples: &[f64]) -> [f64; 3] {
    [0, 1, 2].map(|third| {
        let mut part = samples[third * samples.len() / 3..(third + 1) * samples.len() / 3].to_vec();
        part.sort_by(f64::total_cmp);
        part[part.len() / 2]
    })
}

struct Player<'a> {
    workload: &'static dyn Workload,
    plot: Plot<'a>,
    rng: Rng,
}

impl<'a> Player<'a> {
    fn new(rig: &'a Rig, workload: &'static dyn Workload, run: &str, remote: Site, rng: &mut Rng) -> Result<Self> {
        Ok(Self { workload, plot: Plot::new(rig, workload.binary(), run, remote)?, rng: rng.fork() })
    }

    fn settle(&mut self) -> Result<()> {
        eventually(&format!("{} to converge", self.plot.name), || {
            sleep(Duration::from_secs(1));
            self.workload.tend_and_survey(&mut self.plot)
        })?;
        oracle::check_strangers(&self.plot)
    }

    fn churn(&mut self) -> Result<()> {
        for _ in 0..STEPS_IN_A_ROUND {
            self.workload.act(&mut self.plot, &mut self.rng)?;
            sleep(Duration::from_millis(500));
        }
        self.settle()
    }

    /// Comes, works and goes.
    fn visit(&mut self) -> Result<()> {
        self.workload.open(&mut self.plot)?;
        self.churn()?;
        self.workload.close(&mut self.plot)?;
        self.settle()?;
        self.plot.clear()
    }
}

pub(crate) fn soak(options: &Options) -> Result<()> {
    tests::set_patience(Duration::from_secs(PATIENCE_SECONDS));
    let (rig, mut rng) = (Rig::start()?, Rng::with_seed(options.seed.into()));
    // A long Lease, since a replica that lost it would start afresh.
    let args = [
        "--log-level=info",
        "--leader-election-lease-duration=2m",
        "--leader-election-renew-deadline=90s",
        "--leader-election-retry-period=5s",
    ];
    let start = |binary| {
        Replicas::start(binary, rig.at(Site::Home).url(), &rig.users(binary).home, args.map(str::to_owned).into())
    };
    let controllers = BINARIES.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    let replicas: Vec<_> = controllers.iter().flat_map(|controller| &controller.running).collect();
    let residents =
        RESIDENTS.into_iter().map(|workload| Player::new(&rig, workload, "resident", Site::Spare, &mut rng));
    let mut residents = residents.collect::<Result<Vec<_>>>()?;
    in_parallel(&mut residents, |resident| resident.workload.open(&mut resident.plot))?;

    let (began, mut rounds) = (Instant::now(), 0);
    let mut samples = vec![GAUGES.map(|_| Vec::new()); replicas.len()];
    while began.elapsed() < options.minutes || rounds < FEWEST_ROUNDS {
        rounds += 1;
        let run = format!("r{rounds}");
        let visitors = ALL.into_iter().map(|workload| Player::new(&rig, workload, &run, Site::Remote, &mut rng));
        let mut visitors = visitors.collect::<Result<Vec<_>>>()?;
        let mut all: Vec<_> =
            visitors.iter_mut().map(|v| (v, true)).chain(residents.iter_mut().map(|r| (r, false))).collect();
        in_parallel(&mut all, |(player, is_visitor)| if *is_visitor { player.visit() } else { player.churn() })?;
        for (replica, samples) in replicas.iter().zip(&mut samples) {
            replica.ensure_running()?;
            for (gauge, samples) in GAUGES.iter().zip(samples) {
                samples.push((gauge.read)(replica).context(gauge.name)?);
            }
        }
        println!("round {rounds} ended after {} s", began.elapsed().as_secs());
    }

    println!("\nThe medians of each third of {rounds} rounds:");
    let mut growing = Vec::new();
    for (index, (replica, samples)) in replicas.iter().zip(&samples).enumerate() {
        let role = if replica.metric("leader_election_master_status", &[])? > 0.0 { "leader" } else { "standby" };
        for (gauge, samples) in GAUGES.iter().zip(samples) {
            let (subject, thirds) =
                (format!("{} {role}, {}", BINARIES[index / 2], gauge.name), medians_of_thirds(samples));
            println!("  {subject:<36}{:>8.0}{:>8.0}{:>8.0}", thirds[0], thirds[1], thirds[2]);
            growing.extend((!gauge.levels_off(thirds)).then_some(subject));
        }
    }
    ensure!(growing.is_empty(), "these do not level off: {}", growing.join("; "));
    println!("\nEverything levels off.");
    Ok(())
}

#[cfg(test)]
mod test {
    use super::*;

    #[test]
    fn a_leak_fails_but_warming_up_and_spikes_do_not() {
        let levels_off = |level: fn(u32) -> u32| {
            let samples: Vec<_> = (0..60).map(|round| f64::from(level(round))).collect();
            GAUGES[1].levels_off(medians_of_thirds(&samples))
        };
        assert!(levels_off(|round| 20 + round.min(20)));
        assert!(levels_off(|round| if round == 55 { 500 } else { 20 }));
        assert!(!levels_off(|round| 20 + round / 2));
    }
}
