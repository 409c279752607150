//! Leader election by Lease.
//!
//! Every write to the Lease carries the version that was read, so two candidates cannot both win. The leader's
//! [`Gate`] stays open until the renew deadline, counted from when its last successful renewal was *sent*; a standby
//! waits the longer lease duration from when it *saw* that renewal. So their writes cannot overlap.

mod gate;
mod observer;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Error, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use prometheus::{IntGauge, IntGaugeVec};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::{info, warn};

pub(crate) use self::gate::Gate;
use self::observer::{Observer, holder};
use crate::{Api, ApiError, Check, Client, CommonArgs, Key, Kind, metrics};

static LEADING: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    metrics::gauge("leader_election_master_status", "1 on the replica that holds the Lease.", &["name"])
});

pub(crate) struct Elector {
    api: Api,
    key: Key,
    identity: String,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
    gate: Gate,
    check: Check,
    leading: IntGauge,
    observer: Observer,
    /// The Lease as we last wrote it.
    written: Option<Lease>,
    /// Whether the Lease may name us, even if we never heard that a write succeeded.
    tried: bool,
    failure: Option<ApiError>,
}

impl Elector {
    pub(crate) fn new(client: &Client, args: &CommonArgs, key: Key, gate: Gate, check: Check) -> Self {
        let host = std::env::var("POD_NAME").ok().filter(|name| !name.is_empty());
        let host = host.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
        Self {
            // One hung renewal leaves time for another.
            api: client.for_election(args.leader_election_renew_deadline / 2).api(&Kind::of::<Lease>()),
            leading: LEADING.with_label_values(&[&key.name]),
            key,
            identity: format!("{host}_{}", uuid::Uuid::new_v4()),
            lease_duration: args.leader_election_lease_duration,
            renew_deadline: args.leader_election_renew_deadline,
            retry_period: args.leader_election_retry_period,
            gate,
            check,
            observer: Observer::default(),
            written: None,
            tried: false,
            failure: None,
        }
    }

    /// Takes the Lease and keeps it. Returns only when it is lost, with the gate closed.
    pub(crate) async fn run(&mut self) -> Error {
        info!(lease = %self.key, identity = self.identity, "waiting for the Lease");
        let mut sent = Instant::now();
        while !matches!(self.attempt(false).await, Ok(true)) || sent.elapsed() >= self.renew_deadline {
            // Jitter only shortens the wait, so a released Lease is taken within one period.
            sleep(self.retry_period.mul_f64(1.0 - 0.2 * fastrand::f64())).await;
            sent = Instant::now();
        }
        info!(lease = %self.key, "leading");
        self.leading.set(1);
        let loss = self.hold(sent).await;
        self.gate.close();
        self.leading.set(0);
        loss
    }

    async fn hold(&mut self, mut sent: Instant) -> Error {
        let mut deadline = sent + self.renew_deadline;
        self.gate.open_until(deadline);
        loop {
            sleep_until((sent + self.retry_period).min(deadline)).await;
            sent = Instant::now();
            if sent >= deadline {
                let cause = self.failure.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
                return anyhow!("could not renew the Lease {} within {:?}{cause}", self.key, self.renew_deadline);
            }
            match timeout_at(deadline, self.attempt(true)).await {
                // A gate that has closed stays closed: the process may have been paused, and another may have led.
                Ok(Ok(true)) if self.gate.is_open() => {
                    deadline = sent + self.renew_deadline;
                    self.gate.open_until(deadline);
                }
                Ok(Ok(false)) => return anyhow!("another replica took the Lease {}", self.key),
                Ok(_) | Err(_) => {}
            }
        }
    }

    /// Returns whether the Lease is ours.
    async fn attempt(&mut self, leading: bool) -> Result<bool, ApiError> {
        let outcome = self.take_or_renew(leading).await;
        match &outcome {
            Err(error) if !error.is_conflict() && !error.is_already_exists() => {
                if self.failure.as_ref() != Some(error) {
                    warn!(lease = %self.key, %error, "cannot use the Lease; retrying");
                }
                if !error.is_unavailable() {
                    self.check.fail(format!("cannot use the Lease {}: {error}", self.key));
                }
                self.failure = Some(error.clone());
            }
            _ => {
                self.failure = None;
                self.check.pass();
            }
        }
        outcome
    }

    async fn take_or_renew(&mut self, leading: bool) -> Result<bool, ApiError> {
        if let Some(lease) = self.written.take() {
            match self.claim(Some(lease)).await {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                outcome => return outcome.map(|()| true),
            }
        }
        let lease: Option<Lease> = self.api.get_as(&self.key).await?;
        let spec = lease.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        let is_free = match (&spec, leading) {
            // Even an empty holder may mean that another replica has led since our last renewal.
            (Some(spec), true) => holder(spec) == Some(&self.identity),
            _ => self.observer.may_take(&self.identity, spec.as_ref(), self.lease_duration, Instant::now()) || leading,
        };
        if is_free {
            self.claim(lease).await?;
        }
        Ok(is_free)
    }

    async fn claim(&mut self, current: Option<Lease>) -> Result<(), ApiError> {
        let exists = current.is_some();
        let mut lease = current.unwrap_or_default();
        lease.metadata.name = Some(self.key.name.clone());
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        if holder(spec) != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.lease_duration.as_secs_f64().ceil() as i32);
        self.tried = true;
        let reply = match exists {
            true => self.api.replace(&self.key, &lease).await?,
            false => self.api.create(&self.key.namespace, &lease).await?,
        };
        self.written = Some(reply.decode()?);
        Ok(())
    }

    /// Closes the gate and frees the Lease if it is ours, so that a standby need not wait for it to expire.
    pub(crate) async fn release(&mut self) {
        self.gate.close();
        if !self.tried {
            return;
        }
        // A renewal that was cut off by the shutdown may still land between our read and our write.
        let outcome = match self.clear_holder().await {
            Err(error) if error.is_conflict() => self.clear_holder().await,
            outcome => outcome,
        };
        if let Err(error) = outcome {
            warn!(lease = %self.key, %error, "cannot release the Lease; it will expire");
        }
    }

    async fn clear_holder(&self) -> Result<(), ApiError> {
        let lease: Option<Lease> = self.api.get_as(&self.key).await?;
        let Some(mut lease) = lease.filter(|lease| lease.spec.as_ref().and_then(holder) == Some(&self.identity)) else {
            return Ok(());
        };
        lease.spec =
            lease.spec.map(|spec| LeaseSpec { holder_identity: None, lease_duration_seconds: Some(1), ..spec });
        self.api.replace(&self.key, &lease).await?;
        info!(lease = %self.key, "released the Lease");
        Ok(())
    }
}
