//! ConfigMaps and Secrets: on the host while a synced object on either side refers to them.

use std::{collections::BTreeSet, sync::Arc};

use common::{Action, Key};
use serde_json::Map;

use crate::{
    api::Scope,
    engine::{Access, Context, Error, How, Outcome, Resource, Side, Syncer, Triggers},
    plan::{
        config::{self, Content, Difference},
        marks::Origin,
        metadata::{Applied, Metadata},
        object::{Link, Object},
    },
};

pub(super) struct Configs(pub Resource);

impl Configs {
    /// The metadata of the copy, if there should be one.
    fn wanted(&self, cx: &Context<'_>, tenant: &Object, host: Option<&Object>) -> Option<Metadata> {
        let (sync, Key { namespace, name }) = (&cx.settings.spec.sync, &cx.key);
        let host_name = cx.settings.identity.copy_name(namespace, name);
        let names = |objects: Access<'_>, name: &str| {
            config::link(self.0.name(), name).is_some_and(|link| objects.count(namespace, &link) > 0)
        };
        let uses = |kind: &Resource| names(cx.tenant(*kind), name) || names(cx.host(*kind), &host_name);
        let optional = cx.extent.users_of_configs().filter(|kind| kind.is_optional());
        // A kind that is off, or cannot be read, may still have copies that need this one.
        let mut users: BTreeSet<String> = host.map(|host| Applied::read(host).users).unwrap_or_default();
        for kind in optional {
            if uses(&kind) {
                users.insert(kind.name().into());
            } else if cx.lane(kind).is_some_and(|lane| lane.is_informed(cx)) {
                users.remove(kind.name());
            }
        }
        let scope = if self.0 == Resource::Secret { sync.secrets } else { sync.config_maps };
        (scope == Scope::All || !users.is_empty() || uses(&Resource::Pod)).then(|| {
            let mut metadata = cx.copy_metadata(self.0, tenant);
            metadata.applied.users = users;
            metadata
        })
    }

    /// The data, which no cache holds.
    async fn content(&self, cx: &Context<'_>, tenant: &Object) -> Result<Content, Error> {
        let content = cx.tenant(self.0).fetch_as::<Content>(&cx.key).await?;
        content.filter(|content| content.metadata.uid == tenant.meta.uid).ok_or(Error::Stale)
    }

    fn referenced<'a>(&self, link: &'a Link) -> Option<&'a str> {
        match (self.0, link) {
            (Resource::ConfigMap, Link::ConfigMap(name)) | (Resource::Secret, Link::Secret(name)) => Some(name),
            _ => None,
        }
    }
}

impl Syncer for Configs {
    fn name(&self) -> &'static str {
        if self.0 == Resource::Secret { "secret" } else { "configmap" }
    }

    fn resource(&self) -> Resource {
        self.0
    }

    fn modify_controller(self: &Arc<Self>, triggers: &mut Triggers) {
        let this = self.clone();
        triggers.on_copied(Side::Tenant, move |_, change| {
            let names = change.changed_links().filter_map(|(user, link)| Some((user, this.referenced(link)?)));
            names.map(|(user, name)| Key::new(&user.meta.namespace, name)).collect()
        });
        let this = self.clone();
        triggers.on_copied(Side::Host, move |session, change| {
            let names = change
                .changed_links()
                .filter_map(|(user, link)| Some(Key::new(&user.meta.namespace, this.referenced(link)?)));
            let copies = names.filter_map(|key| session.host(this.0).get(&key));
            copies
                .filter_map(|copy| {
                    Origin::claimed_by(&copy).filter(|origin| origin.purpose.is_empty()).map(|origin| origin.key())
                })
                .collect()
        });
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        if let Some(metadata) = self.wanted(cx, tenant, None) {
            let body = self.content(cx, tenant).await?.for_create(&metadata);
            cx.create_copy(self.0, &body).await?;
        }
        Ok(Action::Done)
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        let difference = config::difference(tenant, host);
        let Some(metadata) = self.wanted(cx, tenant, Some(host)).filter(|_| difference != Difference::Replace) else {
            // The deletion brings us back to `sync_down`.
            return cx.discard(self.0, host).await.map(|()| Action::Done);
        };
        let data = match difference {
            Difference::Data => self.content(cx, tenant).await?.changes(host),
            _ => Map::new(),
        };
        if let Some(patch) = metadata.patch(host, data) {
            cx.host(self.0).patch(host, How::MERGE, patch).await?;
        }
        Ok(Action::Done)
    }
}
