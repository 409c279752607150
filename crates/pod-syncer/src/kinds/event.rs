//! Events: the host's, about a tenant's copies, shown in the tenant about the originals.

use std::sync::Arc;

use common::{Action, Key};

use crate::{
    engine::{
        Context, Direction, Error, How, Outcome,
        Resource::{self, Event},
        Session, Side, Syncer, Triggers,
    },
    plan::{
        event::{self, Note},
        marks,
        object::{Link, Object},
    },
};

pub(super) struct Events;

/// The tenant object whose copy a host Event is about.
fn subject(session: &Session, host_event: &Object) -> Option<(Resource, Arc<Object>)> {
    let (resource, copy) = session.tenant.host.subject_of(host_event, |kind| session.watches(Side::Tenant, kind))?;
    let origin = session.host(resource).origin(&copy).filter(|origin| origin.purpose.is_empty())?;
    let original = session.tenant(resource).get(&origin.key()).filter(|original| original.meta.uid == origin.uid)?;
    let left_alone =
        marks::is_frozen(&original) || [&copy, &original].iter().any(|object| marks::controlled_elsewhere(object));
    (!left_alone).then_some((resource, original))
}

fn translate(cx: &Context<'_>, host_event: &Object, subject: &Object) -> Note {
    let mut note: Note = host_event.spec_or_default();
    note.message = event::in_tenant_names(&cx.settings.identity, subject, &note.message);
    note
}

/// A tenant that refuses an Event, as a terminating namespace does, will refuse it again.
fn best_effort<T>(outcome: Result<T, Error>) -> Outcome {
    match outcome {
        Err(Error::Tenant(error)) if error.is_forbidden() || error.is_invalid() || error.is_already_exists() => {
            Ok(Action::Done)
        }
        outcome => outcome.map(|_| Action::Done),
    }
}

impl Syncer for Events {
    const DIRECTION: Direction = Direction::Up;

    fn name(&self) -> &'static str {
        "event"
    }

    fn resource(&self) -> Resource {
        Event
    }

    fn host_name(&self, session: &Session, key: &Key) -> Option<Key> {
        let found = session.host(Event).find("", &event::source_link(key));
        found.first().filter(|host| self.tenant_name(session, host).as_ref() == Some(key)).map(|host| host.key())
    }

    fn tenant_name(&self, session: &Session, host: &Object) -> Option<Key> {
        subject(session, host).map(|(_, original)| event::copy_key(&original.key(), host))
    }

    fn host_objects(&self, session: &Session) -> Vec<Arc<Object>> {
        session.host(Event).find(&session.tenant.identity.host_namespace, &Link::Namespace)
    }

    fn modify_controller(self: &Arc<Self>, triggers: &mut Triggers) {
        // An Event that expired in the tenant stays gone.
        triggers.ignore(Side::Tenant, Event);
        // An Event can reach us before its subject does.
        triggers.on_copied(Side::Host, |session, change| {
            let about =
                change.created().map(|copy| session.host(Event).find("", &Link::Subject(copy.meta.uid.clone())));
            about.iter().flatten().filter_map(|host_event| Self.tenant_name(session, host_event)).collect()
        });
    }

    async fn sync_down(&self, _: &Context<'_>, _: &Object) -> Outcome {
        Ok(Action::Done)
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        let note = subject(cx, host).map(|(_, subject)| translate(cx, host, &subject));
        match note.filter(|note| !note.is_current(&tenant.spec_or_default())) {
            Some(note) => best_effort(cx.tenant(Event).patch(tenant, How::MERGE, note.for_update()).await),
            None => Ok(Action::Done),
        }
    }

    async fn sync_up(&self, cx: &Context<'_>, host: &Object) -> Outcome {
        let Some((kind, subject)) = subject(cx, host) else { return Ok(Action::Done) };
        let body = translate(cx, host, &subject).for_create(
            &cx.settings.identity,
            &cx.key,
            kind.api_version(),
            kind.bare_name(),
            &subject,
        );
        best_effort(cx.tenant(Event).create(&body).await)
    }
}
