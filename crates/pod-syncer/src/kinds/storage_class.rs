//! StorageClasses: those that a tenant may use appear in it. A class that the tenant made itself is left alone.

use common::{Action, DeleteOptions, Failure, Key};
use futures::FutureExt;

use crate::{
    engine::{
        Context, How, Lane, Outcome,
        Resource::{Claim, StorageClass},
        Session, Side, Triggers,
    },
    plan::{
        marks,
        object::Object,
        storage::{
            claim,
            class::{Change, Class, Offer},
        },
    },
};

pub(super) fn offer(session: &Session) -> Offer {
    Offer::new(&session.settings(), &session.host(StorageClass).all())
}

/// Every class that is offered or shown.
fn all_keys(session: &Session) -> Vec<Key> {
    let shown = session.tenant(StorageClass).all().into_iter().filter(|class| session.tenant.identity.made(class));
    offer(session).classes.into_keys().map(Key::cluster_scoped).chain(shown.map(|class| class.key())).collect()
}

pub(super) fn lane() -> Lane {
    let mut triggers = Triggers::default();
    triggers.on(Side::Host, StorageClass, |session, _| all_keys(session));
    triggers.on(Side::Tenant, StorageClass, |_, change| change.objects().take(1).map(Object::key).collect());
    triggers.on(Side::Tenant, Claim, |_, change| {
        change.deleted().and_then(claim::class_of).map(Key::cluster_scoped).into_iter().collect()
    });
    Lane::new("storageclass", triggers, all_keys, |cx| {
        reconcile(cx).map(|outcome| outcome.map_err(Failure::from)).boxed()
    })
    .needing(Side::Tenant, StorageClass)
    .needing(Side::Tenant, Claim)
    .needing(Side::Host, StorageClass)
}

async fn reconcile(cx: &Context<'_>) -> Outcome {
    let (classes, identity, name) = (cx.tenant(StorageClass), &cx.settings.identity, &cx.key.name);
    let offered = offer(cx).classes.remove(name);
    let Some(shown) = classes.get(&cx.key) else {
        if let Some(offered) = offered {
            classes.create(&offered.for_create(identity, name)).await?;
        }
        return Ok(Action::Done);
    };
    if !identity.made(&shown) || marks::is_frozen(&shown) || marks::controlled_elsewhere(&shown) {
        return Ok(Action::Done);
    }
    let is_used = || cx.tenant(Claim).all().iter().any(|user| claim::class_of(user).as_ref() == Some(name));
    match offered.or_else(|| is_used().then(|| Class::withdrawn(&shown))).map(|wanted| wanted.change_of(&shown)) {
        Some(Change::None) => {}
        Some(Change::Patch(patch)) => drop(classes.patch(&shown, How::MERGE, patch).await?),
        // The deletion brings us back.
        Some(Change::Replace) | None => classes.delete(&shown, DeleteOptions::default()).await?,
    }
    Ok(Action::Done)
}
