//! Leader election by Lease.
//!
//! Every write to a Lease carries the version that was read, so two candidates cannot both win. The leader's
//! [`Gate`] stays open until the renew deadline, counted from when its last successful renewal was *sent*; a standby
//! waits the longer lease duration from when it *saw* that renewal. So their writes cannot overlap.
//!
//! A shard's leader must also have a part in the [`joint`] Lease, to which the same reasoning applies.

mod gate;
mod joint;
mod lease;
mod observer;
mod own;
mod seats;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Error, anyhow};
use k8s_openapi::api::coordination::v1::Lease;
use prometheus::{IntGauge, IntGaugeVec};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::{info, warn};

pub(crate) use self::gate::Gate;
use self::joint::{JointLease, Standing};
use self::lease::Candidacy;
use self::own::OwnLease;
pub(crate) use self::seats::Seats;
use crate::{ApiError, Backoff, Check, Client, CommonArgs, Key, Kind, metrics};

/// Shards that start together wait for each other only briefly.
const FIRST_WAIT: Duration = Duration::from_millis(50);

static LEADING: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    metrics::gauge("leader_election_master_status", "1 on the replica that holds the Lease.", &["name"])
});
static WAITING: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    metrics::gauge("flotilla_shard_waiting", "1 while another division into shards keeps it from writing.", &["name"])
});

pub(crate) struct Elector {
    own: OwnLease,
    joint: Vec<JointLease>,
    renew_deadline: Duration,
    retry_period: Duration,
    gate: Gate,
    check: Check,
    leading: IntGauge,
    waiting: IntGauge,
    /// The holder that the log last said we wait for.
    awaited: Option<String>,
    failure: Option<ApiError>,
}

/// How one attempt at all our Leases ended.
enum Round {
    Held,
    /// Our own Lease is held, and a joint one is not.
    Waiting,
    Lost(Error),
}

impl Elector {
    pub(crate) fn new(client: &Client, args: &CommonArgs, seats: Seats, gate: Gate, check: Check) -> Self {
        let host = std::env::var("POD_NAME").ok().filter(|name| !name.is_empty());
        let host = host.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
        let identity = format!("{host}_{}", uuid::Uuid::new_v4());
        // One hung renewal leaves time for another.
        let api = client.for_election(args.leader_election_renew_deadline / 2).api(&Kind::of::<Lease>());
        let candidacy =
            |key, us, has_witness| Candidacy::new(&api, key, us, args.leader_election_lease_duration, has_witness);
        let joint = |(key, holder)| JointLease::new(candidacy(key, holder, true), args.shard(), &identity);
        Self {
            leading: LEADING.with_label_values(&[&seats.own.name]),
            waiting: WAITING.with_label_values(&[&seats.own.name]),
            // A shard's signature on the joint Lease is witness enough.
            own: OwnLease::new(candidacy(seats.own, identity.clone(), args.shard().is_whole())),
            joint: seats.joint.into_iter().map(joint).collect(),
            renew_deadline: args.leader_election_renew_deadline,
            retry_period: args.leader_election_retry_period,
            gate,
            check,
            awaited: None,
            failure: None,
        }
    }

    fn key(&self) -> &Key {
        &self.own.candidacy.key
    }

    /// Takes the Lease and keeps it. Returns only when it is lost, with the gate closed.
    pub(crate) async fn run(&mut self) -> Error {
        info!(lease = %self.key(), identity = self.own.candidacy.us, "waiting for the Lease");
        let mut sent = Instant::now();
        while !self.take().await || sent.elapsed() >= self.renew_deadline {
            // Jitter only shortens the wait, so a released Lease is taken within one period.
            sleep(self.retry_period.mul_f64(1.0 - 0.2 * fastrand::f64())).await;
            sent = Instant::now();
        }
        self.leading.set(1);
        let loss = match self.join(sent).await {
            Ok(sent) => self.hold(sent).await,
            Err(loss) => loss,
        };
        self.gate.close();
        self.leading.set(0);
        loss
    }

    /// Returns whether our own Lease is ours.
    async fn take(&mut self) -> bool {
        let outcome = self.own.take_or_renew(false).await;
        self.report(&self.key().clone(), outcome.as_ref().err());
        let shards = self.own.candidacy.last_holder().filter(|holder| outcome == Ok(false) && joint::is_joint(holder));
        self.note_waiting(shards.map(|holder| (self.key().clone(), holder.to_owned())));
        outcome == Ok(true)
    }

    /// Keeps our own Lease until we have a part in the joint ones too. Returns when that round began.
    async fn join(&mut self, mut sent: Instant) -> Result<Instant, Error> {
        let pauses = Backoff::new(FIRST_WAIT.min(self.retry_period), self.retry_period);
        let (mut round, mut rounds) = (self.attempt_joint(false).await, 0_u32);
        loop {
            match round {
                // After a slower round, too little time would be left for the first renewal.
                Ok(Round::Held) if sent.elapsed() < self.renew_deadline / 2 => return Ok(sent),
                Ok(Round::Lost(loss)) => return Err(loss),
                _ => sleep(pauses.delay(rounds)).await,
            }
            (sent, rounds) = (Instant::now(), rounds.saturating_add(1));
            round = self.attempt(false).await;
        }
    }

    async fn hold(&mut self, mut sent: Instant) -> Error {
        info!(lease = %self.key(), "leading");
        let mut deadline = sent + self.renew_deadline;
        self.gate.open_until(deadline);
        loop {
            sleep_until((sent + self.retry_period).min(deadline)).await;
            sent = Instant::now();
            if sent >= deadline {
                let cause = self.failure.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
                return anyhow!("could not renew the Lease {} within {:?}{cause}", self.key(), self.renew_deadline);
            }
            match timeout_at(deadline, self.attempt(true)).await {
                // A gate that has closed stays closed: the process may have been paused, and another may have led.
                Ok(Ok(Round::Held)) if self.gate.is_open() => {
                    deadline = sent + self.renew_deadline;
                    self.gate.open_until(deadline);
                }
                Ok(Ok(Round::Lost(loss))) => return loss,
                Ok(_) | Err(_) => {}
            }
        }
    }

    async fn attempt(&mut self, writing: bool) -> Result<Round, ApiError> {
        let key = self.key().clone();
        if !self.own.take_or_renew(true).await.inspect_err(|error| self.report(&key, Some(error)))? {
            return Ok(Round::Lost(anyhow!("another replica took the Lease {key}")));
        }
        self.attempt_joint(writing).await
    }

    /// Everyone takes them in one order, so that two cannot wait for each other.
    async fn attempt_joint(&mut self, writing: bool) -> Result<Round, ApiError> {
        let mut obstacle = None;
        for index in 0..self.joint.len() {
            let key = self.joint[index].candidacy.key.clone();
            let standing = self.joint[index].join_or_renew(writing, self.own.created).await;
            match standing.inspect_err(|error| self.report(&key, Some(error)))? {
                Standing::Member => {}
                Standing::Behind(_) if writing => return Ok(Round::Lost(anyhow!("another took the Lease {key}"))),
                Standing::Behind(holder) => {
                    obstacle = Some((key, holder));
                    break;
                }
            }
        }
        self.report(&self.key().clone(), None);
        let round = if obstacle.is_some() { Round::Waiting } else { Round::Held };
        self.note_waiting(obstacle);
        Ok(round)
    }

    fn note_waiting(&mut self, obstacle: Option<(Key, String)>) {
        self.waiting.set(obstacle.is_some().into());
        if let Some((lease, holder)) = obstacle.as_ref().filter(|(_, holder)| self.awaited.as_ref() != Some(holder)) {
            warn!(%lease, holder, "waiting for other shards to stop; nothing is written until then");
        }
        self.awaited = obstacle.map(|(_, holder)| holder);
    }

    fn report(&mut self, lease: &Key, error: Option<&ApiError>) {
        let failure = error.filter(|error| !error.is_conflict() && !error.is_already_exists());
        match failure {
            Some(error) => {
                if self.failure.as_ref() != Some(error) {
                    warn!(%lease, %error, "cannot use the Lease; retrying");
                }
                if !error.is_unavailable() {
                    self.check.fail(format!("cannot use the Lease {lease}: {error}"));
                }
            }
            None => self.check.pass(),
        }
        self.failure = failure.cloned();
    }

    /// Closes the gate and frees what is ours, so that the next leader need not wait for it to expire.
    pub(crate) async fn release(&mut self) {
        self.gate.close();
        for joint in self.joint.iter().rev() {
            give_up(&joint.candidacy.key, || joint.leave()).await;
        }
        give_up(self.key(), || self.own.release()).await;
    }
}

/// Another shard's write, or a renewal that the shutdown cut off, may land between our read and our write.
async fn give_up<F: Future<Output = Result<(), ApiError>>>(lease: &Key, release: impl Fn() -> F) {
    let mut outcome = release().await;
    for _ in 1..joint::TRIES {
        if !outcome.as_ref().is_err_and(ApiError::is_conflict) {
            break;
        }
        sleep(FIRST_WAIT.mul_f64(fastrand::f64())).await;
        outcome = release().await;
    }
    if let Err(error) = outcome {
        warn!(%lease, %error, "cannot release the Lease; it will expire");
    }
}
