//! A tenant's host objects of one kind. Reading them needs no session, so it works while the tenant is away.

use std::sync::Arc;

use common::{ApiError, Key, Reply};

use super::{Resource, Tenant, store::Store};
use crate::plan::object::{Link, Object};

#[derive(Clone, Copy)]
pub(crate) struct Copies<'a> {
    tenant: &'a Tenant,
    resource: Resource,
    store: &'a Store,
}

impl Tenant {
    pub(crate) fn on_host(&self, resource: Resource) -> Copies<'_> {
        Copies { tenant: self, resource, store: self.host.store(resource) }
    }
}

impl Copies<'_> {
    fn is_ours(&self, object: &Object) -> bool {
        self.tenant.identity.origin(self.resource.name(), object).is_some()
    }

    /// Whether a whole list has arrived at least once.
    pub(crate) fn is_listed(&self) -> bool {
        self.store.cache.is_listed()
    }

    /// The object made for `key` for this purpose.
    pub(crate) fn get(&self, purpose: &str, key: &Key) -> Option<Arc<Object>> {
        self.store.get(&self.tenant.identity.host_key(purpose, key)).filter(|object| self.is_ours(object))
    }

    /// Those with this link that `wanted` accepts. `namespace` is the tenant's.
    pub(crate) fn find(&self, namespace: &str, link: &Link, wanted: &dyn Fn(&Object) -> bool) -> Vec<Arc<Object>> {
        let mut found = self.store.find(&self.tenant.scope, namespace, link);
        found.retain(|object| wanted(object) && self.is_ours(object));
        found
    }

    /// Every tenant's, also of those that another process serves.
    pub(crate) fn of_all_tenants(&self) -> Vec<Arc<Object>> {
        self.store.all()
    }

    /// Takes in the answer to a write.
    pub(crate) fn record(&self, reply: &Reply) -> Result<(), ApiError> {
        self.store.cache.record(reply).map(drop)
    }
}
