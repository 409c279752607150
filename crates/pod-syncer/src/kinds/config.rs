//! ConfigMaps and Secrets: on the host while a pod on either side refers to them.

use std::sync::Arc;

use common::{Action, Key};
use serde_json::Map;

use crate::{
    api::Scope,
    engine::{Access, Context, Error, How, Outcome, Resource, Side, Syncer, Triggers},
    plan::{
        config::{self, Content, Difference},
        marks::Origin,
        object::{Link, Object},
    },
};

pub(super) struct Configs(pub Resource);

impl Configs {
    fn is_wanted(&self, cx: &Context<'_>) -> bool {
        let (sync, Key { namespace, name }) = (&cx.settings.spec.sync, &cx.key);
        let used = |pods: Access<'_>, name: &str| {
            config::link(self.0.name(), name).is_some_and(|link| pods.count(namespace, &link) > 0)
        };
        (if self.0 == Resource::Secret { sync.secrets } else { sync.config_maps }) == Scope::All
            || used(cx.tenant(Resource::Pod), name)
            || used(cx.host(Resource::Pod), &cx.settings.identity.copy_name(namespace, name))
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
        triggers.on(Side::Tenant, Resource::Pod, move |_, change| {
            let names = change.changed_links().filter_map(|(pod, link)| Some((pod, this.referenced(link)?)));
            names.map(|(pod, name)| Key::new(&pod.meta.namespace, name)).collect()
        });
        let this = self.clone();
        triggers.on(Side::Host, Resource::Pod, move |session, change| {
            let names = change
                .changed_links()
                .filter_map(|(pod, link)| Some(Key::new(&pod.meta.namespace, this.referenced(link)?)));
            let copies = names.filter_map(|key| session.host(this.0).get(&key));
            copies
                .filter_map(|copy| {
                    Origin::claimed_by(&copy).filter(|origin| origin.purpose.is_empty()).map(|origin| origin.key())
                })
                .collect()
        });
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        if self.is_wanted(cx) {
            let body = self.content(cx, tenant).await?.for_create(&cx.copy_metadata(self.0, tenant));
            cx.create_copy(self.0, &body).await?;
        }
        Ok(Action::Done)
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        let data = match config::difference(tenant, host) {
            // The deletion brings us back to `sync_down`.
            difference if difference == Difference::Replace || !self.is_wanted(cx) => {
                return cx.discard(self.0, host).await.map(|()| Action::Done);
            }
            Difference::Data => self.content(cx, tenant).await?.changes(host),
            _ => Map::new(),
        };
        if let Some(patch) = cx.copy_metadata(self.0, tenant).patch(host, data) {
            cx.host(self.0).patch(host, How::MERGE, patch).await?;
        }
        Ok(Action::Done)
    }
}
