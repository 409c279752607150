//! The Lease that the leaders of all shards of one N hold together.
//!
//! It is the very Lease that an undivided controller takes, with a holder such as `4 shards`. So one object decides
//! which N writes, there is no tie to break, and a process that knows nothing of shards waits its turn too.
//! Each leader signs an annotation; the last to leave frees the Lease.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::Instant;

use super::lease::{Candidacy, holder_of, vacate};
use crate::{ApiError, Shard};

const SIGNATURE: &str = "flotilla.dev/shard-";
/// Conflicts in a row before an attempt gives up. Shards that start or stop together cause them.
pub(super) const TRIES: usize = 8;

/// The holder that stands for all `count` shards. `selector` is set where it takes turns with other selectors too.
pub(super) fn holder(count: u16, selector: Option<&str>) -> String {
    format!("{count} shards{}", selector.map(|hash| format!(" of selector {hash}")).unwrap_or_default())
}

/// No replica's identity has a space.
pub(super) fn is_joint(holder: &str) -> bool {
    holder.contains(" shards")
}

pub(super) enum Standing {
    Member,
    /// Who is in the way.
    Behind(String),
}

pub(super) struct JointLease {
    pub(super) candidacy: Candidacy,
    annotation: String,
    identity: String,
    /// The Lease as we last saw it with our signature.
    signed: Option<Lease>,
    tried: bool,
}

fn signatures(lease: &mut Lease) -> &mut BTreeMap<String, String> {
    lease.metadata.annotations.get_or_insert_default()
}

impl JointLease {
    pub(super) fn new(candidacy: Candidacy, shard: Shard, identity: &str) -> Self {
        let annotation = format!("{SIGNATURE}{}", shard.index());
        Self { candidacy, annotation, identity: identity.to_owned(), signed: None, tried: false }
    }

    fn signer<'a>(&self, lease: &'a Lease) -> Option<&'a String> {
        let annotations = lease.metadata.annotations.as_ref().filter(|_| holder_of(lease) == Some(&self.candidacy.us));
        annotations?.get(&self.annotation)
    }

    fn is_signed(&self, lease: &Lease) -> bool {
        self.signer(lease) == Some(&self.identity)
    }

    /// `Member` means that the Lease was renewed, with our signature on it, after this call began.
    ///
    /// `writing` says that we have been a member. `own_created` is when we found our own Lease missing, if we did.
    pub(super) async fn join_or_renew(
        &mut self,
        writing: bool,
        own_created: Option<Instant>,
    ) -> Result<Standing, ApiError> {
        let (mut current, mut tries) = (self.candidacy.read().await?, 1);
        loop {
            if let Some(obstacle) = self.obstacle(current.as_ref(), writing, own_created).await? {
                return Ok(Standing::Behind(obstacle));
            }
            self.tried = true;
            let error = match self.candidacy.claim(self.sign(current.clone())).await {
                Ok(written) => return Ok(self.member_of(written)),
                Err(error) if error.is_conflict() || error.is_already_exists() || error.is_not_found() => error,
                Err(error) => return Err(error),
            };
            let before = std::mem::replace(&mut current, self.candidacy.read().await?);
            // Another shard's renewal is as good as ours.
            let is_renewed = |now: &mut Lease| before.is_some_and(|old| old.spec != now.spec) && self.is_signed(now);
            if let Some(renewed) = current.take_if(is_renewed) {
                return Ok(self.member_of(renewed));
            }
            if tries == TRIES {
                return Err(error);
            }
            tries += 1;
        }
    }

    fn member_of(&mut self, lease: Lease) -> Standing {
        self.signed = Some(lease);
        Standing::Member
    }

    async fn obstacle(
        &mut self,
        lease: Option<&Lease>,
        writing: bool,
        own_created: Option<Instant>,
    ) -> Result<Option<String>, ApiError> {
        let is_open = match writing {
            true => lease.is_none_or(|lease| holder_of(lease) == Some(&self.candidacy.us)),
            false => self.candidacy.is_free(lease).await?,
        };
        if !is_open {
            return Ok(Some(lease.and_then(holder_of).unwrap_or("its last holder").to_owned()));
        }
        // Our own Lease may have been deleted under a leader that has yet to notice.
        let may_still_write = !writing && own_created.is_some_and(|at| at.elapsed() < self.candidacy.duration);
        let predecessor = lease.and_then(|lease| self.signer(lease)).filter(|signer| **signer != self.identity);
        Ok(predecessor.filter(|_| may_still_write).cloned())
    }

    fn sign(&self, current: Option<Lease>) -> Lease {
        // A deleted Lease comes back with the others' signatures, or we could free it while they write.
        let mut lease = current.unwrap_or_else(|| {
            let Lease { metadata, spec } = self.signed.clone().unwrap_or_default();
            Lease { metadata: ObjectMeta { annotations: metadata.annotations, ..ObjectMeta::default() }, spec }
        });
        if holder_of(&lease) != Some(&self.candidacy.us) {
            signatures(&mut lease).retain(|name, _| !name.starts_with(SIGNATURE));
        }
        signatures(&mut lease).insert(self.annotation.clone(), self.identity.clone());
        lease
    }

    /// The signature of a leader that crashed stays until its successor leaves; without one, the Lease has to expire.
    pub(super) async fn leave(&self) -> Result<(), ApiError> {
        let lease = if self.tried { self.candidacy.read().await? } else { None };
        if let Some(mut lease) = lease.filter(|lease| self.is_signed(lease)) {
            signatures(&mut lease).remove(&self.annotation);
            if !signatures(&mut lease).keys().any(|name| name.starts_with(SIGNATURE)) {
                vacate(&mut lease);
            }
            self.candidacy.write(&lease).await?;
        }
        Ok(())
    }
}
