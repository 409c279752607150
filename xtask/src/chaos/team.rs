//! One controller in a run: its replicas, its workload, and the points at which the oracle is asked.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use tests::{Signal, eventually};

use super::Tally;
use super::oracle::{self, Place};
use super::plot::Plot;
use super::replicas::Replicas;
use super::rig::{Rig, Site};
use super::wire::Wire;
use super::workload::Workload;

/// A delayed retry, or a standby that is still connecting, can spoil one handover. A write loop spoils them all.
const HANDOVERS: usize = 6;

pub(super) struct Team<'a> {
    pub workload: &'static dyn Workload,
    pub replicas: Replicas,
    /// To the controller's own cluster.
    pub wire: Wire,
    pub plot: Plot<'a>,
    pub struck: Tally,
    /// The objects of the last state that the oracle accepted.
    pub settled: BTreeSet<Place>,
}

impl<'a> Team<'a> {
    pub(super) fn start(rig: &'a Rig, workload: &'static dyn Workload, run: &str) -> Result<Self> {
        let binary = workload.binary();
        let (wire, plot) = (Wire::to(rig.at(Site::Home))?, Plot::new(rig, binary, run, Site::Remote)?);
        let args = vec!["--max-retry-delay=2s".to_owned(), format!("--leader-election-id={}", plot.name)];
        let replicas = Replicas::start(binary, wire.proxy.url(), &rig.users(binary).home, args)?;
        Ok(Self { workload, replicas, wire, plot, struck: Tally::default(), settled: BTreeSet::new() })
    }

    /// Some steps of the workload, a moment apart.
    pub(super) fn churn(&mut self, rng: &mut Rng, steps: usize) -> Result<()> {
        for _ in 0..steps {
            self.workload.act(&mut self.plot, &mut rng.fork())?;
            sleep(Duration::from_millis(rng.u64(..80)));
        }
        Ok(())
    }

    /// Judges what the controller has done since the last time, and returns its writes.
    pub(super) fn audit(&mut self) -> Result<Vec<(Site, tests::Request)>> {
        let writes = self.plot.rig.take_writes(self.workload.binary())?;
        oracle::check_conduct(&mut self.plot, &writes)?;
        Ok(writes)
    }

    /// Repeats `probe` until it succeeds, while replicas are kept running. Misconduct ends the wait at once.
    pub(super) fn wait_for<T>(&mut self, what: &str, mut probe: impl FnMut(&mut Plot<'a>) -> Result<T>) -> Result<T> {
        eventually(what, || {
            // Looking costs the CPU that the controller needs.
            sleep(Duration::from_millis(400));
            let outcome = probe(&mut self.plot);
            match self.replicas.revive().and_then(|()| self.audit()) {
                Ok(_) => outcome.map(Ok),
                Err(misconduct) => Ok(Err(misconduct)),
            }
        })?
    }

    /// Waits for the state that the documentation promises.
    pub(super) fn settle(&mut self) -> Result<()> {
        let workload = self.workload;
        self.settled = self.wait_for("the state to converge", |plot| workload.tend_and_survey(plot))?;
        self.plot.ledger.close_releases();
        self.plot.tell("converged");
        oracle::check_strangers(&self.plot)
    }

    /// Looks for secrets where the replicas that now run could have put them.
    pub(super) fn check_secrecy(&self) -> Result<()> {
        oracle::check_secrecy(&self.plot, &self.replicas)
    }

    /// At rest nothing is written, not even by a new leader.
    pub(super) fn check_rest(&mut self) -> Result<()> {
        let mut writes = Vec::new();
        for _ in 0..HANDOVERS {
            eventually("both replicas to be ready", || {
                self.replicas.revive()?;
                self.replicas.running.iter().try_for_each(|replica| replica.wait_until_ready())
            })?;
            let leader = self.replicas.await_leader()?;
            self.audit()?;
            self.replicas.stop(leader, Signal::TERM)?;
            self.replicas.await_leader()?;
            sleep(Duration::from_millis(1500));
            writes = self.audit()?;
            if writes.is_empty() {
                return Ok(());
            }
            self.plot.tell(format_args!("not at rest: {writes:?}"));
            self.settle()?;
        }
        bail!("it writes at rest: {:?}", writes.last())
    }
}
