//! One Lease: reading it, judging whether it is free, and writing it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::time::Instant;

use super::observer::{Observer, holder};
use crate::{Api, ApiError, Key};

pub(super) fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref().and_then(holder)
}

/// Makes it free at once.
pub(super) fn vacate(lease: &mut Lease) {
    let spec = lease.spec.get_or_insert_default();
    (spec.holder_identity, spec.lease_duration_seconds) = (None, Some(1));
}

/// A Lease as one candidate sees it.
pub(super) struct Candidacy {
    api: Api,
    pub(super) key: Key,
    /// The holder that stands for us.
    pub(super) us: String,
    pub(super) duration: Duration,
    observer: Observer,
    /// Whether a Lease that is missing may be a new one rather than a deleted one.
    awaits_witness: bool,
}

impl Candidacy {
    pub(super) fn new(api: &Api, key: Key, us: String, duration: Duration, has_witness: bool) -> Self {
        Self { api: api.clone(), key, us, duration, observer: Observer::default(), awaits_witness: has_witness }
    }

    pub(super) async fn read(&self) -> Result<Option<Lease>, ApiError> {
        self.api.get_as(&self.key).await
    }

    /// Who held it when we last asked whether it is free.
    pub(super) fn last_holder(&self) -> Option<&str> {
        self.observer.seen().and_then(holder)
    }

    /// Whether we may take `lease`, which has just been read.
    pub(super) async fn is_free(&mut self, lease: Option<&Lease>) -> Result<bool, ApiError> {
        if self.awaits_witness {
            if self.was_used_before().await? && lease.is_none() {
                self.observer.assume_held(Instant::now() + self.duration);
            }
            self.awaits_witness = false;
        }
        let spec = lease.map(|lease| lease.spec.clone().unwrap_or_default());
        Ok(self.observer.may_take(&self.us, spec.as_ref(), self.duration, Instant::now()))
    }

    /// A holder writes on until it finds its Lease deleted. An empty second Lease, which the first candidate creates,
    /// tells that from a first start, and needs no right but `create`.
    async fn was_used_before(&self) -> Result<bool, ApiError> {
        let witness = json!({"metadata": {"name": format!("{}-witness", self.key.name)}});
        match self.api.create(&self.key.namespace, &witness).await {
            Err(error) if error.is_unavailable() => Err(error),
            // A quota or policy that refuses it must not stop the election.
            answer => Ok(answer.is_err_and(|error| error.is_already_exists())),
        }
    }

    /// Takes or renews `lease`, on condition that it is as it was read. One without a version is created.
    pub(super) async fn claim(&self, mut lease: Lease) -> Result<Lease, ApiError> {
        lease.metadata.name = Some(self.key.name.clone());
        self.stamp(lease.spec.get_or_insert_default());
        self.write(&lease).await
    }

    fn stamp(&self, spec: &mut LeaseSpec) {
        let now = MicroTime(Timestamp::now());
        if holder(spec) != Some(&self.us) {
            spec.holder_identity = Some(self.us.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            spec.lease_duration_seconds = None;
        }
        spec.renew_time = Some(now);
        // Shards that hold it together may have different settings, and each counts on its own.
        spec.lease_duration_seconds = spec.lease_duration_seconds.max(Some(self.duration.as_secs_f64().ceil() as i32));
    }

    pub(super) async fn write(&self, lease: &Lease) -> Result<Lease, ApiError> {
        match lease.metadata.resource_version {
            Some(_) => self.api.replace(&self.key, lease).await?.decode(),
            None => self.api.create(&self.key.namespace, lease).await?.decode(),
        }
    }
}
