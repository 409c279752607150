//! Two replicas of a controller, started again when they end, as a Deployment would.

use anyhow::{Context, Result, ensure};
use tests::{Binary, Signal, User, eventually};

pub(super) struct Replicas {
    binary: &'static str,
    url: String,
    user: User,
    args: Vec<String>,
    lease_seconds: u32,
    pub running: Vec<Binary>,
    /// Kept for their logs.
    pub ended: Vec<Binary>,
}

impl Replicas {
    pub(super) fn start(binary: &'static str, url: &str, user: &User, args: Vec<String>) -> Result<Self> {
        let (url, user) = (url.to_owned(), user.clone());
        let mut replicas = Self { binary, url, user, args, lease_seconds: 3, running: Vec::new(), ended: Vec::new() };
        replicas.revive()?;
        Ok(replicas)
    }

    /// Fails if one has ended by itself in any way but the documented one for a lost Lease.
    pub(super) fn revive(&mut self) -> Result<()> {
        for index in (0..self.running.len()).rev() {
            if let Some(status) = self.running[index].exit_status()? {
                let last_words = self.bury(index).last_lines(10);
                ensure!(
                    status.code() == Some(1) && last_words.contains("Lease"),
                    "it ended with {status}:\n{last_words}"
                );
                // A short Lease makes failovers quick, but on a starved machine nobody would ever keep it.
                self.lease_seconds = (self.lease_seconds + 2).min(15);
            }
        }
        let lease = self.lease_seconds * 1000;
        let timings = [("lease-duration", lease), ("renew-deadline", lease - 500), ("retry-period", lease / 4)]
            .map(|(flag, milliseconds)| format!("--leader-election-{flag}={milliseconds}ms"));
        let args: Vec<_> = timings.iter().chain(&self.args).map(String::as_str).chain(["--leader-elect"]).collect();
        while self.running.len() < 2 {
            self.running.push(Binary::spawn(self.binary, &self.url, &self.user, &args)?);
        }
        Ok(())
    }

    fn bury(&mut self, index: usize) -> &Binary {
        self.ended.push(self.running.remove(index));
        &self.ended[self.ended.len() - 1]
    }

    /// The index of a replica that says that it leads.
    pub(super) fn leader(&self) -> Option<usize> {
        let leads = |replica: &Binary| replica.metric("leader_election_master_status", &[]).is_ok_and(|is| is > 0.0);
        self.running.iter().position(leads)
    }

    pub(super) fn await_leader(&mut self) -> Result<usize> {
        eventually("a leader", || match self.revive() {
            Ok(()) => self.leader().map(Ok).context("neither replica leads"),
            Err(error) => Ok(Err(error)),
        })?
    }

    /// Ends a replica, which stays down until the next [`Replicas::revive`].
    pub(super) fn stop(&mut self, index: usize, signal: Signal) -> Result<()> {
        self.bury(index).stop(signal).map(drop)
    }

    pub(super) fn kill_all(&mut self) -> Result<()> {
        (0..self.running.len()).rev().try_for_each(|index| self.stop(index, Signal::KILL))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Binary> {
        self.ended.iter().chain(&self.running)
    }
}
