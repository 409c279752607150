//! The Lease that the replicas of one shard compete for.

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;
use tracing::info;

use super::lease::{Candidacy, holder_of, vacate};
use crate::ApiError;

pub(super) struct OwnLease {
    pub(super) candidacy: Candidacy,
    /// When we last took it while it was missing, which says nothing of whether its last holder has stopped.
    pub(super) created: Option<Instant>,
    /// The Lease as we last wrote it.
    written: Option<Lease>,
    /// Whether the Lease may name us, even if we never heard that a write succeeded.
    tried: bool,
}

impl OwnLease {
    pub(super) fn new(candidacy: Candidacy) -> Self {
        Self { candidacy, created: None, written: None, tried: false }
    }

    /// Returns whether the Lease is ours.
    pub(super) async fn take_or_renew(&mut self, leading: bool) -> Result<bool, ApiError> {
        if let Some(lease) = self.written.take() {
            match self.claim(lease).await {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                outcome => return outcome.map(|()| true),
            }
        }
        let lease = self.candidacy.read().await?;
        let is_free = match leading {
            // Even an empty holder may mean that another replica has led since our last renewal.
            true => lease.as_ref().is_none_or(|lease| holder_of(lease) == Some(&self.candidacy.us)),
            false => self.candidacy.is_free(lease.as_ref()).await?,
        };
        if is_free {
            if lease.is_none() && !leading {
                self.created = Some(Instant::now());
            }
            self.claim(lease.unwrap_or_default()).await?;
        }
        Ok(is_free)
    }

    async fn claim(&mut self, lease: Lease) -> Result<(), ApiError> {
        self.tried = true;
        self.written = Some(self.candidacy.claim(lease).await?);
        Ok(())
    }

    pub(super) async fn release(&self) -> Result<(), ApiError> {
        let lease = if self.tried { self.candidacy.read().await? } else { None };
        if let Some(mut lease) = lease.filter(|lease| holder_of(lease) == Some(&self.candidacy.us)) {
            vacate(&mut lease);
            self.candidacy.write(&lease).await?;
            info!(lease = %self.candidacy.key, "released the Lease");
        }
        Ok(())
    }
}
