//! What one reconcile works with, and the steps that several kinds share.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use common::{Action, DeleteOptions, Key};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Error, How, Lane, Outcome, Resource, Session};
use crate::plan::{
    event::{self, Note, Written},
    marks::Origin,
    merge,
    metadata::Metadata,
    object::{Link, Object},
    refusal::{Reason, Refusal},
    settings::Settings,
};

/// Dereferences to the session.
pub(crate) struct Context<'a> {
    session: &'a Session,
    pub(super) lane: &'a Lane,
    /// The tenant's namespace and name of what is being reconciled.
    pub key: Key,
    pub settings: Arc<Settings>,
    pub cluster_uid: String,
    copy_confirmed_gone: AtomicBool,
}

impl Deref for Context<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session
    }
}

/// Counts a copy against the tenant's limits while it is being created.
struct Reservation<'a>(&'a Session, usize);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut creating = self.0.creating.lock();
        *creating = (creating.0 - self.1, creating.1 - 1);
    }
}

impl<'a> Context<'a> {
    pub(super) fn new(session: &'a Session, lane: &'a Lane, key: Key) -> Self {
        let cluster_uid = session.tenant.cluster().pinned.unwrap_or_default();
        Self {
            session,
            lane,
            key,
            settings: session.settings(),
            cluster_uid,
            copy_confirmed_gone: AtomicBool::new(false),
        }
    }

    /// For a failure that the outcome of this reconcile does not report.
    fn retry_soon(&self) {
        self.lane.queue.add_after(self.key.clone(), std::time::Duration::from_secs(1));
    }

    /// The outcome of two directions that fail independently. A refusal is not retried, but the other failure must be.
    pub(crate) fn both(&self, down: Result<(), Error>, up: Result<(), Error>) -> Outcome {
        if let (Err(_), Err(failure)) = (&down, &up) {
            tracing::debug!(tenant = self.tenant.label, error = %failure, "cannot report an object's status");
            self.retry_soon();
        }
        down.and(up).map(|()| Action::Done)
    }

    /// The metadata that the copy of `tenant` should have.
    pub(crate) fn copy_metadata(&self, resource: Resource, tenant: &Object) -> Metadata {
        Metadata::of_copy(&self.settings, &self.cluster_uid, resource.name(), tenant)
    }

    /// The metadata of a host object that is no copy.
    pub(crate) fn marks(&self, resource: Resource, purpose: &str, key: &Key, uid: &str) -> Metadata {
        let origin = Origin { kind: resource.name(), purpose, namespace: &key.namespace, name: &key.name, uid };
        Metadata::marked(&self.settings, &self.cluster_uid, origin)
    }

    /// Refuses a pod before anything is made for it, if the tenant is at its limits.
    ///
    /// What was made for pods that the host then refused counts too, or those could fill the host with Secrets.
    pub(crate) fn check_room_for_pod(&self) -> Result<(), Refusal> {
        let without_pod = |resource| {
            let (made, own) = (self.host(resource), Link::Pod(self.key.name.clone()));
            made.count("", &Link::Attachment)
                .saturating_sub(made.count(&self.key.namespace, &own) + self.copies(Resource::Pod))
        };
        self.check_limits(Resource::Pod, (0, without_pod(Resource::Secret).max(without_pod(Resource::ConfigMap))))
    }

    fn check_limits(&self, resource: Resource, (pods, objects): (usize, usize)) -> Result<(), Refusal> {
        let limits = self.settings.spec.limits;
        let full = |what, limit, field| {
            Refusal::new(
                Reason::QuotaExceeded,
                format!("this cluster may have {limit} {what} on the host (limits.{field}); remove some"),
            )
        };
        if resource == Resource::Pod && pods + self.host(Resource::Pod).count("", &Link::Active) >= limits.pods as usize
        {
            return Err(full("unfinished pods", limits.pods, "pods"));
        }
        let copies: usize = self.extent.copied().map(|resource| self.copies(resource)).sum();
        if objects + copies >= limits.objects as usize {
            return Err(full("objects", limits.objects, "objects"));
        }
        Ok(())
    }

    /// Creates a copy, within the tenant's limits.
    pub(crate) async fn create_copy(&self, resource: Resource, body: &Value) -> Result<Arc<Object>, Error> {
        let _reservation = {
            let (mut creating, pods) = (self.session.creating.lock(), usize::from(resource == Resource::Pod));
            self.check_limits(resource, *creating)?;
            *creating = (creating.0 + pods, creating.1 + 1);
            Reservation(self.session, pods)
        };
        self.host(resource).create(body).await
    }

    /// Creates or corrects a copy whose whole spec is ours.
    pub(crate) async fn mirror(
        &self,
        resource: Resource,
        metadata: &Metadata,
        spec: &impl serde::Serialize,
        host: Option<&Object>,
    ) -> Result<(), Error> {
        match host {
            None => {
                self.create_copy(resource, &json!({"metadata": metadata.for_create(), "spec": spec})).await.map(drop)
            }
            Some(host) => match metadata.patch(host, merge::spec_changes(spec, host)) {
                Some(patch) => self.host(resource).patch(host, How::MERGE, patch).await.map(drop),
                None => Ok(()),
            },
        }
    }

    /// Deletes a copy whose original exists, but should have no copy or another one.
    pub(crate) async fn discard(&self, resource: Resource, host: &Object) -> Result<(), Error> {
        if host.is_terminating() { Ok(()) } else { self.host(resource).delete(host, DeleteOptions::default()).await }
    }

    /// Reads live what has the name of this object's copy. An answer of "nothing" holds for the rest of the reconcile.
    pub(crate) async fn live_copy(&self, resource: Resource) -> Result<Option<Object>, Error> {
        if self.copy_confirmed_gone.load(Relaxed) {
            return Ok(None);
        }
        let found = self.host(resource).fetch(&self.settings.identity.host_key("", &self.key)).await?;
        self.copy_confirmed_gone.store(found.is_none(), Relaxed);
        Ok(found)
    }

    /// Shows a Warning Event on a tenant object, unless it is there already. A failure is only logged.
    pub(crate) async fn warn(&self, resource: Resource, subject: &Object, reason: &str, message: &str) {
        let (events, key) = (self.tenant(Resource::Event), event::warning_key(subject, reason));
        let earlier = events.get(&key);
        let written: Option<Written> = earlier.as_ref().map(|earlier| earlier.spec_or_default());
        let note = Note::warning(reason, message, written.as_ref(), Timestamp::now());
        let outcome = match &earlier {
            Some(_) if written.is_some_and(|written| note.says_the_same(&written)) => return,
            Some(earlier) => events.patch(earlier, How::MERGE, note.for_update()).await,
            None => {
                let identity = &self.settings.identity;
                events
                    .create(&note.for_create(identity, &key, resource.api_version(), resource.bare_name(), subject))
                    .await
            }
        };
        if let Err(error) = outcome {
            tracing::debug!(tenant = self.tenant.label, %error, "cannot record an Event");
        }
    }
}

impl Session {
    /// How many of the tenant's objects of a kind have a copy.
    pub(crate) fn copies(&self, resource: Resource) -> usize {
        let host = self.host(resource);
        // The Service in front of the tenant's API server has a copy's name, but is ours rather than the tenant's.
        let fixture =
            resource == Resource::Service && host.ours("", &crate::plan::api_address::service_key()).is_some();
        host.count("", &Link::Copy).saturating_sub(fixture.into())
    }
}
