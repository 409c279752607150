//! Nodes: a stand-in in the tenant for each host node that it uses, or may use.

use std::{collections::HashMap, sync::Arc, time::Duration};

use common::{Action, DeleteOptions, Key};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{fixtures, lease};
use crate::{
    engine::{
        Context, Direction, Error, Flow, How, Outcome,
        Resource::{self, Node, Pod, PodRequests},
        Session, Side, Syncer, Triggers,
    },
    plan::{
        node::{Amounts, Shown},
        object::{Link, Object},
        pod::requests,
    },
};

/// How long a Node outlives the tenant's last pod on it, so that a rollout does not remove and re-create it.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Nodes {
    unwanted_since: Mutex<HashMap<String, Instant>>,
}

fn is_wanted(cx: &Context<'_>, host: &Object) -> bool {
    let on_it = Link::Node(cx.key.name.clone());
    cx.host(Pod).count("", &on_it) > 0
        || (cx.settings.allows_node(&host.meta.labels)
            && (cx.settings.shows_all_nodes() || cx.tenant(Pod).count("", &on_it) > 0))
}

fn shown(cx: &Context<'_>, host: &Object) -> Result<Shown, Error> {
    let mut taken = Amounts::new();
    if cx.settings.tenant_schedules() {
        if cx.host(PodRequests).is_starting() {
            return Err(Error::Stale);
        }
        let pods = cx.host(PodRequests).find("", &Link::Node(cx.key.name.clone()));
        taken = requests::taken_by_others(&cx.settings.identity.id, pods.iter().map(Arc::as_ref));
    }
    Ok(Shown::new(&cx.settings, host, &taken).with_kubelet(fixtures::kubelet_endpoint(cx)))
}

impl Nodes {
    /// Whether a pod's coming or going changes nothing, since the Node is there and others keep it there.
    fn stays_shown(&self, session: &Session, node: &Key) -> bool {
        session.host(Pod).count("", &Link::Node(node.name.clone())) > 0
            && session.tenant(Node).get(node).is_some()
            && !self.unwanted_since.lock().contains_key(&node.name)
    }

    async fn remove(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        cx.tenant(Node).delete(tenant, DeleteOptions::default()).await?;
        self.unwanted_since.lock().remove(&cx.key.name);
        lease::remove(&cx.client, &cx.settings.identity, &cx.key.name).await.map_err(Error::Tenant)?;
        Ok(Action::Done)
    }
}

impl Syncer for Nodes {
    const DIRECTION: Direction = Direction::Up;

    fn name(&self) -> &'static str {
        "node"
    }

    fn resource(&self) -> Resource {
        Node
    }

    fn host_name(&self, _: &Session, key: &Key) -> Option<Key> {
        Some(key.clone())
    }

    fn tenant_name(&self, _: &Session, host: &Object) -> Option<Key> {
        Some(host.key())
    }

    fn host_objects(&self, session: &Session) -> Vec<Arc<Object>> {
        session.host(Node).all()
    }

    fn modify_controller(self: &Arc<Self>, triggers: &mut Triggers) {
        for side in [Side::Tenant, Side::Host] {
            let this = self.clone();
            triggers.on(side, Pod, move |session, change| {
                let nodes = change
                    .changed_links()
                    .filter_map(|(_, link)| if let Link::Node(name) = link { Some(name) } else { None });
                nodes.map(Key::cluster_scoped).filter(|node| !this.stays_shown(session, node)).collect()
            });
        }
        triggers.on(Side::Host, PodRequests, |session, change| {
            let nodes = change.objects().filter_map(Object::node).filter(|_| session.settings().tenant_schedules());
            nodes.map(Key::cluster_scoped).collect()
        });
        for resource in [Resource::Service, Resource::EndpointSlice] {
            triggers.on(Side::Host, resource, |session, change| match fixtures::leads_to_us(change) {
                true => session.tenant(Node).all().iter().map(|node| node.key()).collect(),
                false => Vec::new(),
            });
        }
        for side in [Side::Tenant, Side::Host] {
            triggers.on(side, Node, |session, _| {
                session.leases_due.notify_one();
                Vec::new()
            });
        }
    }

    fn start(&self, cx: &Context<'_>) -> Result<Flow, Error> {
        let foreign = cx.tenant(Node).get(&cx.key).is_some_and(|node| !cx.settings.identity.made(&node));
        Ok(if foreign { Flow::Skip } else { Flow::Continue })
    }

    /// The host node seems to be gone.
    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        if cx.tenant(Node).was_deleted(tenant) {
            return Ok(Action::Done);
        }
        match cx.host(Node).fetch(&cx.key).await? {
            Some(_) => Err(Error::Stale),
            None => self.remove(cx, tenant).await,
        }
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        let mut action = Action::Done;
        if is_wanted(cx, host) {
            self.unwanted_since.lock().remove(&cx.key.name);
        } else {
            let since = *self.unwanted_since.lock().entry(cx.key.name.clone()).or_insert_with(Instant::now);
            match LINGER.checked_sub(since.elapsed()) {
                Some(left) => action = Action::After(left),
                None => return self.remove(cx, tenant).await,
            }
        }
        let shown = shown(cx, host)?;
        if let Some(patch) = shown.patch(tenant) {
            cx.tenant(Node).patch(tenant, How::MERGE.if_unchanged(), patch).await?;
        }
        if let Some(patch) = shown.status_patch(tenant) {
            cx.tenant(Node).patch(tenant, How::MERGE.to("status"), patch).await?;
        }
        Ok(action)
    }

    async fn sync_up(&self, cx: &Context<'_>, host: &Object) -> Outcome {
        self.unwanted_since.lock().remove(&cx.key.name);
        if is_wanted(cx, host) {
            // Nothing ties a create to the cluster that it is meant for.
            cx.tenant.verify(&cx.client).await.map_err(Error::Tenant)?;
            cx.tenant(Node).create(&shown(cx, host)?.for_create()).await?;
        }
        Ok(Action::Done)
    }
}
