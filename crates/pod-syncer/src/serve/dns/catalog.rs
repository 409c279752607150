//! A tenant's records, read from the caches as they are at each query.

use std::sync::Arc;

use common::Key;

use crate::{
    engine::{Resource, Session, Tenant},
    plan::{
        dns::{Catalog, Copied, aliases},
        object::{Link, Object},
        ports,
    },
};

impl Tenant {
    /// A session that has seen the tenant's Services. They stay known when the tenant goes away.
    fn session_with_services(&self) -> Option<Arc<Session>> {
        self.session().filter(|session| session.tenant(Resource::Service).is_listed())
    }

    fn find_listed_alias<T>(&self, pick: impl Fn(Key, &str) -> Option<T>) -> Option<T> {
        let service = self.on_host(Resource::Service).get(ports::PURPOSE, &ports::key(&self.identity))?;
        aliases::listed(service.annotation(aliases::ANNOTATION)?).find_map(|(key, target)| pick(key, target))
    }
}

impl Catalog for Tenant {
    fn service(&self, key: &Key) -> Option<Arc<Object>> {
        self.on_host(Resource::Service).get("", key)
    }

    fn find(&self, kind: Copied, namespace: &str, link: &Link, wanted: &dyn Fn(&Object) -> bool) -> Vec<Arc<Object>> {
        let resource = match kind {
            Copied::Pod => Resource::Pod,
            Copied::Service => Resource::Service,
            Copied::Slice => Resource::EndpointSlice,
        };
        self.on_host(resource).find(namespace, link, wanted)
    }

    fn alias(&self, key: &Key) -> Option<String> {
        match self.session_with_services() {
            Some(session) => aliases::target(&*session.tenant(Resource::Service).get(key)?),
            None => self.find_listed_alias(|listed, target| (listed == *key).then(|| target.to_owned())),
        }
    }

    fn has_aliases(&self, namespace: &str) -> bool {
        match self.session_with_services() {
            Some(session) => {
                let services = session.tenant(Resource::Service).find(namespace, &Link::Namespace);
                services.iter().any(|service| aliases::target(service).is_some())
            }
            None => self.find_listed_alias(|listed, _| (listed.namespace == namespace).then_some(())).is_some(),
        }
    }
}
