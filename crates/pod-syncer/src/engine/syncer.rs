//! The trait that each synced kind implements.

use std::sync::Arc;

use common::{Action, Key};

use super::{Context, Error, Outcome, Resource, Session, Triggers};
use crate::plan::{
    object::{Link, Object},
    refusal::Refusal,
    table::Succession,
};

/// Which side a kind's objects come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    /// A host object without a tenant object is deleted, subject to the guards.
    Down,
    /// A host object without a tenant object goes to `sync_up`.
    Up,
}

/// The answer of the `start` hook.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flow {
    Continue,
    Skip,
}

/// Every action must be idempotent, and a crash between two of its writes recoverable from the two APIs alone.
pub(crate) trait Syncer: Send + Sync + 'static {
    const DIRECTION: Direction = Direction::Down;
    const SUCCESSION: Succession = Succession::Restamp;

    /// The `controller` in logs and metrics.
    fn name(&self) -> &'static str;

    fn resource(&self) -> Resource;

    /// Where the counterpart of a tenant object is on the host.
    fn host_name(&self, session: &Session, key: &Key) -> Option<Key> {
        Some(session.tenant.identity.host_key("", key))
    }

    /// The tenant object that a host object belongs to.
    fn tenant_name(&self, session: &Session, host: &Object) -> Option<Key> {
        session.host(self.resource()).origin(host).filter(|origin| origin.purpose.is_empty()).map(|origin| origin.key())
    }

    /// Whether a host object is this tenant's.
    fn is_managed(&self, session: &Session, host: &Object) -> bool {
        self.tenant_name(session, host).is_some()
    }

    /// The host objects that may be this tenant's.
    fn host_objects(&self, session: &Session) -> Vec<Arc<Object>> {
        session.host(self.resource()).find("", &Link::Copy)
    }

    /// Keys that neither an original nor a copy stands for, but that `end` has work for.
    fn other_keys(&self, _session: &Session) -> Vec<Key> {
        Vec::new()
    }

    /// Runs once, before the lane starts. Every other object that the actions read needs a trigger here.
    fn modify_controller(self: &Arc<Self>, _triggers: &mut Triggers) {}

    fn start(&self, _cx: &Context<'_>) -> Result<Flow, Error> {
        Ok(Flow::Continue)
    }

    /// Only the tenant has the object.
    fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> impl Future<Output = Outcome> + Send;

    /// Both sides have it: desired state goes down and status comes up.
    fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> impl Future<Output = Outcome> + Send;

    /// Only the host has it, and the direction is `Up`.
    fn sync_up(&self, _cx: &Context<'_>, _host: &Object) -> impl Future<Output = Outcome> + Send {
        async { Ok(Action::Done) }
    }

    /// The tenant's object is being deleted. By default its copy stays until it is gone.
    fn terminating(
        &self,
        _cx: &Context<'_>,
        _tenant: &Object,
        _host: Option<&Object>,
    ) -> impl Future<Output = Outcome> + Send {
        async { Ok(Action::Done) }
    }

    /// Shows a refusal on the object itself. The engine has recorded an Event.
    fn refused(
        &self,
        _cx: &Context<'_>,
        _tenant: &Object,
        _refusal: &Refusal,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    /// Follows every `start`, whatever came of it.
    fn end(&self, _cx: &Context<'_>) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }
}
