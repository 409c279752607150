//! What all tenants share: one watch for each kind on the host, and the turns in which they call it.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
};

use common::{Key, Right, Runtime};
use parking_lot::{Mutex, RwLock};

use super::{
    Change, Resource, Side, Tenant,
    catalog::Catalog,
    store::{Entry, Store},
    turns::Line,
};
use crate::plan::{
    event::Note,
    marks::{self, Identity},
    object::Object,
};

pub(crate) struct Host {
    pub runtime: Runtime,
    /// Bytes that one tenant's caches may take.
    pub(crate) cache_limit: usize,
    stores: HashMap<Resource, Store>,
    /// Each is watched for as long as a session holds it.
    optional: Mutex<HashMap<Resource, Weak<Store>>>,
    pub(super) catalog: Catalog,
    namespaces: Vec<String>,
    /// Only tenants with their own scheduler need every pod of the host watched.
    requests: OnceLock<Store>,
    /// By tenant ID.
    pub(super) tenants: RwLock<HashMap<String, Weak<Tenant>>>,
    pub(super) line: Line,
    this: Weak<Self>,
}

impl Host {
    /// Watches `namespaces`, or all if there are none.
    pub(crate) fn start(runtime: &Runtime, namespaces: &[String], cache_limit: usize) -> Arc<Self> {
        declare_rights(runtime, namespaces);
        Arc::new_cyclic(|this: &Weak<Self>| {
            let start = |resource: Resource| {
                let watch = Self::watch(this, runtime, namespaces, resource).required(runtime.readiness());
                (resource, Self::route(this, resource, watch))
            };
            Self {
                runtime: runtime.clone(),
                cache_limit,
                stores: Resource::ON_HOST.map(start).into(),
                optional: Mutex::default(),
                catalog: Catalog::default(),
                namespaces: namespaces.to_vec(),
                requests: OnceLock::new(),
                tenants: RwLock::default(),
                line: Line::new(runtime.args().concurrent.into()),
                this: this.clone(),
            }
        })
    }

    fn watch(this: &Weak<Self>, runtime: &Runtime, namespaces: &[String], resource: Resource) -> common::Watch<Entry> {
        let (host, mut watch) = (this.clone(), resource.watch(Side::Host, runtime.client(), None, None));
        let shard = runtime.args().shard();
        // The marked objects of other shards' tenants are left out.
        if !shard.is_whole() && resource.is_marked() {
            watch = watch.sift(move |object| {
                // The slice that has a tenant's ports stays, so that they are still its own in another shard.
                let has_ports = resource == Resource::EndpointSlice && object.label(marks::NAMESPACE) == Some("");
                has_ports || object.label(marks::TENANT).is_none_or(|tenant| shard.owns(tenant))
            });
        }
        watch.namespaces(namespaces).on_state(move |_| {
            host.upgrade().inspect(|host| host.wake_all());
        })
    }

    /// The store of an optional kind, which all tenants that have that kind share.
    pub(super) fn optional(&self, resource: Resource) -> Arc<Store> {
        let mut optional = self.optional.lock();
        optional.get(&resource).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watch = Self::watch(&self.this, &self.runtime, &self.namespaces, resource);
            let store = Arc::new(Self::route(&self.this, resource, watch));
            optional.insert(resource, Arc::downgrade(&store));
            store
        })
    }

    fn route(this: &Weak<Self>, resource: Resource, watch: common::Watch<Entry>) -> Store {
        let this = this.clone();
        Store::start(resource, Side::Host, watch, move |change| {
            let tenants = this.upgrade().map(|host| host.concerned(resource, change)).unwrap_or_default();
            for session in tenants.iter().filter_map(|tenant| tenant.session()) {
                session.dispatch(Side::Host, resource, change);
            }
        })
    }

    fn concerned(&self, resource: Resource, change: &Change) -> Vec<Arc<Tenant>> {
        let owner = |object: &Object| self.tenants.read().get(object.label(marks::TENANT)?)?.upgrade();
        let mut tenants: Vec<_> = match resource {
            Resource::Event => {
                change.objects().filter_map(|event| owner(&self.subject_of(event, |_| true)?.1)).collect()
            }
            _ if resource.is_marked() => change.objects().filter_map(owner).collect(),
            _ if change.both().is_some_and(|(old, new)| old.same_body(new) && old.meta.labels == new.meta.labels) => {
                Vec::new()
            }
            _ => self.all_tenants(),
        };
        tenants.dedup_by(|a, b| Arc::ptr_eq(a, b));
        tenants
    }

    /// The marked host object, of a kind that is `wanted`, that an Event is about.
    pub(crate) fn subject_of(
        &self,
        event: &Object,
        wanted: impl Fn(Resource) -> bool,
    ) -> Option<(Resource, Arc<Object>)> {
        let subject = event.spec_or_default::<Note>().subject;
        let key = Key::new(&event.meta.namespace, &subject.name);
        let fits =
            |resource: Resource| resource.is_copied() && resource.bare_name() == subject.kind && wanted(resource);
        let find =
            |resource, store: &Store| Some((resource, store.get(&key).filter(|found| found.meta.uid == subject.uid)?));
        let mut always = self.stores.iter().filter(|(resource, _)| fits(**resource));
        always.find_map(|(resource, store)| find(*resource, store)).or_else(|| {
            let optional = self.optional.lock();
            let mut fitting = optional.iter().filter(|(resource, _)| fits(**resource));
            fitting.find_map(|(resource, store)| find(*resource, &*store.upgrade()?))
        })
    }

    pub(super) fn store(&self, resource: Resource) -> &Store {
        self.stores.get(&resource).unwrap_or_else(|| {
            self.requests.get_or_init(|| {
                let watch = Resource::PodRequests.watch(Side::Host, self.runtime.client(), None, None);
                Self::route(&self.this, Resource::PodRequests, watch)
            })
        })
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.stores.iter().all(|(resource, store)| !resource.is_essential() || store.cache.is_synced())
    }

    pub(super) fn all_tenants(&self) -> Vec<Arc<Tenant>> {
        self.tenants.read().values().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn wake(&self, tenant: &Identity) {
        self.tenants.read().get(&tenant.id).and_then(Weak::upgrade).inspect(|tenant| tenant.wake());
    }

    pub(crate) fn wake_all(&self) {
        self.all_tenants().iter().for_each(|tenant| tenant.wake());
    }
}

/// The rights to list and watch are checked by the watches themselves.
fn declare_rights(runtime: &Runtime, namespaces: &[String]) {
    let right = |resource: Resource, verbs| Right::new(&resource.kind(), verbs).namespaces(namespaces);
    for resource in Resource::ON_HOST.into_iter().filter(|resource| resource.is_marked()) {
        runtime.needs(right(resource, &["get", "create", "patch", "delete"]));
    }
    for subresource in ["status", "resize", "ephemeralcontainers"] {
        runtime.needs(right(Resource::Pod, &["patch"]).subresource(subresource));
    }
    for resource in [Resource::Node, Resource::Volume] {
        runtime.needs(Right::new(&resource.kind(), &["get"]));
    }
}
