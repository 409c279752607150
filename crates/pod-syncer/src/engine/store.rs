//! One kind's cache on one side, searchable by what its objects link to.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use common::{Cache, Cached, Key, Origin as ChangeOrigin, Watch};
use tokio::sync::Notify;

use super::{Change, Resource, Side};
use crate::plan::{
    marks::{self, Origin},
    object::{Link, Object, to_json},
    pod::tokens,
};

const LINKS: &str = "links";

/// Bounds the memory that one tenant's caches take.
pub(super) struct Budget {
    limit: usize,
    used: AtomicUsize,
    exceeded: AtomicBool,
    on_exceeded: Arc<Notify>,
}

impl Budget {
    pub(super) fn new(limit: usize, on_exceeded: Arc<Notify>) -> Self {
        Self { limit, used: AtomicUsize::new(0), exceeded: AtomicBool::new(false), on_exceeded }
    }

    pub(super) fn was_exceeded(&self) -> bool {
        self.exceeded.load(Relaxed)
    }
}

pub(super) struct Entry {
    pub object: Arc<Object>,
    /// We have deleted this version, and the watch has yet to say so.
    deleted: AtomicBool,
    charge: Option<(Arc<Budget>, usize)>,
}

impl Entry {
    pub(super) fn new(object: Object, budget: Option<&Arc<Budget>>) -> Self {
        let charge = budget.map(|budget| (budget.clone(), object.weight()));
        if let Some((budget, bytes)) = &charge
            && budget.used.fetch_add(*bytes, Relaxed) + bytes > budget.limit
            && !budget.exceeded.swap(true, Relaxed)
        {
            budget.on_exceeded.notify_one();
        }
        Self { object: Arc::new(object), deleted: AtomicBool::new(false), charge }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some((budget, bytes)) = &self.charge {
            budget.used.fetch_sub(*bytes, Relaxed);
        }
    }
}

/// An object that did not decode still exists, and must not be taken for a deleted one.
pub(super) fn object_of(cached: &Cached<Entry>) -> Arc<Object> {
    match &cached.value {
        Ok(entry) => entry.object.clone(),
        Err(invalid) => {
            let mut object = Object { unreadable: Some(invalid.error.to_string().into()), ..Object::default() };
            object.meta = serde_json::from_value(to_json(&invalid.meta)).unwrap_or_default();
            (object.meta.namespace, object.meta.name) = (cached.key.namespace.clone(), cached.key.name.clone());
            object.meta.uid.clone_from(&cached.uid);
            Arc::new(object)
        }
    }
}

fn index_value(tenant: &str, namespace: &str, link: &Link) -> String {
    let (sort, name) = link.parts();
    [tenant, if link.is_namespaced() { namespace } else { "" }, sort, name].join("/")
}

/// Our host objects are indexed under their tenant and its namespace, so that one cache serves all tenants.
fn index_values(resource: Resource, side: Side, object: &Object) -> Vec<String> {
    if side == Side::Tenant || !resource.is_marked() {
        let by_namespace =
            matches!(resource, Resource::Pod | Resource::Service | Resource::Event).then_some(&Link::Namespace);
        return object
            .links
            .iter()
            .chain(by_namespace)
            .map(|link| index_value("", &object.meta.namespace, link))
            .collect();
    }
    let (Some(tenant), Some(origin)) = (object.label(marks::TENANT), Origin::claimed_by(object)) else {
        return Vec::new();
    };
    let roles = match origin.purpose {
        "" if matches!(resource, Resource::Pod | Resource::Service) => vec![Link::Copy, Link::Namespace],
        "" => vec![Link::Copy],
        purpose if tokens::attached_to(purpose).is_some() => vec![Link::Attachment, Link::Pod(origin.name.into())],
        _ => vec![Link::Fixture],
    };
    // A pod's references already have their host names, which are unique in the tenant.
    let tenant = format!("{}/{tenant}", object.meta.namespace);
    object.links.iter().chain(&roles).map(|link| index_value(&tenant, origin.namespace, link)).collect()
}

#[derive(Clone)]
pub(crate) struct Store {
    pub(super) cache: Cache<Entry>,
}

impl Store {
    pub(super) fn start(
        resource: Resource,
        side: Side,
        watch: Watch<Entry>,
        on_change: impl Fn(&Change) + Send + Sync + 'static,
    ) -> Self {
        let watch = watch.index(LINKS, move |cached| index_values(resource, side, &object_of(cached)));
        let watch = watch.on_change(move |change| {
            let (old, new) = (change.old.map(|old| object_of(old)), change.new.map(|new| object_of(new)));
            on_change(&Change {
                old,
                new,
                announced: matches!(change.origin, ChangeOrigin::Event | ChangeOrigin::Echo),
            });
        });
        Self { cache: watch.start() }
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Object>> {
        self.cache.get(key).map(|cached| object_of(&cached))
    }

    pub(crate) fn all(&self) -> Vec<Arc<Object>> {
        self.cache.all().iter().map(|cached| object_of(cached)).collect()
    }

    /// `tenant` is empty unless these are marked host objects.
    pub(super) fn find(&self, tenant: &str, namespace: &str, link: &Link) -> Vec<Arc<Object>> {
        self.cache
            .by_index(LINKS, &index_value(tenant, namespace, link))
            .iter()
            .map(|cached| object_of(cached))
            .collect()
    }

    pub(super) fn count(&self, tenant: &str, namespace: &str, link: &Link) -> usize {
        self.cache.count_by_index(LINKS, &index_value(tenant, namespace, link))
    }

    fn with_entry<T>(&self, object: &Object, read: impl FnOnce(&Entry) -> T) -> Option<T> {
        let cached = self.cache.get(&object.key())?;
        cached
            .valid()
            .filter(|_| cached.uid == object.meta.uid && cached.resource_version == object.meta.resource_version)
            .map(read)
    }

    pub(super) fn note_deleted(&self, object: &Object) {
        self.with_entry(object, |entry| entry.deleted.store(true, Relaxed));
    }

    /// Whether we have already deleted this very version.
    pub(super) fn was_deleted(&self, object: &Object) -> bool {
        self.with_entry(object, |entry| entry.deleted.load(Relaxed)) == Some(true)
    }
}
