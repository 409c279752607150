//! Reading and writing one kind on one side, for one tenant. Host calls take their turn, and answers reach the cache.

use std::sync::Arc;

use common::{Api, ApiError, DeleteOptions, Key, Patch, Reply};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{
    Error, Resource, Session, Side,
    metrics::METRICS,
    store::{Store, object_of},
};
use crate::plan::{
    marks,
    object::{Link, Meta, Object, Wire},
    refusal::Refusal,
};

#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(super) session: &'a Session,
    pub(super) side: Side,
    pub(super) resource: Resource,
    pub(super) store: &'a Store,
}

/// How a patch is sent. It always names the object's UID.
#[derive(Clone, Copy)]
pub(crate) struct How {
    format: Patch,
    subresource: Option<&'static str>,
    exact_version: bool,
}

impl How {
    pub(crate) const MERGE: Self = Self { format: Patch::Merge, subresource: None, exact_version: false };
    pub(crate) const STRATEGIC: Self = Self { format: Patch::Strategic, ..Self::MERGE };

    pub(crate) const fn to(self, subresource: &'static str) -> Self {
        Self { subresource: Some(subresource), ..self }
    }

    /// For a patch that replaces a list which others write to as well.
    pub(crate) const fn if_unchanged(self) -> Self {
        Self { exact_version: true, ..self }
    }
}

fn key_in(body: &Value) -> Key {
    let text = |field| body.pointer(field).and_then(Value::as_str).unwrap_or_default();
    Key::new(text("/metadata/namespace"), text("/metadata/name"))
}

impl<'a> Access<'a> {
    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Object>> {
        self.store.get(key)
    }

    /// On the host, this is every tenant's.
    pub(crate) fn all(&self) -> Vec<Arc<Object>> {
        self.store.all()
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.store.cache.is_synced()
    }

    /// Whether a whole list has arrived at least once.
    pub(crate) fn is_listed(&self) -> bool {
        self.store.cache.is_listed()
    }

    /// Whether the first list is still on its way.
    pub(crate) fn is_starting(&self) -> bool {
        let state = self.store.cache.state();
        !state.listed && state.error.is_none()
    }

    fn scope(&self) -> &'a str {
        if self.side == Side::Host && self.resource.is_marked() { &self.session.tenant.scope } else { "" }
    }

    /// The objects with this link. For marked host objects, `namespace` is the tenant's.
    pub(crate) fn find(&self, namespace: &str, link: &Link) -> Vec<Arc<Object>> {
        self.store.find(self.scope(), namespace, link)
    }

    pub(crate) fn count(&self, namespace: &str, link: &Link) -> usize {
        self.store.count(self.scope(), namespace, link)
    }

    pub(crate) fn origin<'o>(&self, host: &'o Object) -> Option<marks::Origin<'o>> {
        self.session.tenant.identity.origin(self.resource.name(), host)
    }

    /// The host object made for `key` for this purpose, if it is ours.
    pub(crate) fn ours(&self, purpose: &str, key: &Key) -> Option<Arc<Object>> {
        self.get(&self.session.tenant.identity.host_key(purpose, key)).filter(|host| self.origin(host).is_some())
    }

    /// The tenant keys of the copies with this link.
    pub(crate) fn keys_of(&self, namespace: &str, link: &Link) -> Vec<Key> {
        let found = self.find(namespace, link);
        match self.side {
            Side::Tenant => found.iter().map(|object| object.key()).collect(),
            Side::Host => found.iter().filter_map(|host| Some(self.origin(host)?.key())).collect(),
        }
    }

    /// Whether we have deleted this very version, and only the cache has yet to learn of it.
    pub(crate) fn was_deleted(&self, object: &Object) -> bool {
        self.store.was_deleted(object)
    }

    fn api(&self, subresource: Option<&'static str>) -> Api {
        let client =
            if self.side == Side::Host { self.session.tenant.host.runtime.client() } else { &self.session.client };
        let api = client.api(&self.resource.kind());
        subresource.map(|name| api.subresource(name)).unwrap_or(api)
    }

    /// `verb` is set for a write.
    async fn call<T>(
        &self,
        verb: Option<&str>,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, Error> {
        let tenant = &self.session.tenant;
        let _turn = if self.side == Side::Host { Some(tenant.turn().await) } else { None };
        if let Some(verb) = verb {
            // The tenant may have been found replaced since this reconcile began.
            if !self.session.may_write() {
                return Err(Error::Stale);
            }
            let side = if self.side == Side::Host { "host" } else { "tenant" };
            METRICS.writes.with_label_values(&[&tenant.label, self.resource.name(), side, verb]).inc();
        }
        request.await.map_err(|error| match (self.side, verb) {
            (Side::Tenant, _) => Error::Tenant(error),
            (Side::Host, Some(_)) => Error::of_host_write(error),
            (Side::Host, None) => Error::Host(error),
        })
    }

    async fn write(
        &self,
        verb: &str,
        request: impl Future<Output = Result<Reply, ApiError>>,
    ) -> Result<Arc<Object>, Error> {
        self.call(Some(verb), async { Ok(object_of(&*self.store.cache.record(&request.await?)?)) }).await
    }

    /// Reads live. `None` only if the server says that this very object does not exist.
    pub(crate) async fn fetch_as<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, Error> {
        self.call(None, self.api(None).get_as(key)).await
    }

    /// Like `fetch_as`, for an object's metadata.
    pub(crate) async fn fetch(&self, key: &Key) -> Result<Option<Object>, Error> {
        Ok(self.call(None, self.api(None).metadata_only().get_as::<Wire>(key)).await?.map(Object::from))
    }

    /// Never an apply, which would take over a stranger's object.
    pub(crate) async fn create(&self, body: &Value) -> Result<Arc<Object>, Error> {
        match self.write("create", self.api(None).create(&key_in(body).namespace, body)).await {
            Err(Error::Host(error)) if error.is_already_exists() => self.whose(body).await,
            outcome => outcome,
        }
    }

    pub(crate) async fn patch(&self, object: &Object, how: How, body: Value) -> Result<Arc<Object>, Error> {
        let mut body = crate::plan::metadata::fields(body);
        if let Value::Object(metadata) = body.entry("metadata").or_insert_with(|| Map::new().into()) {
            metadata.insert("uid".into(), object.meta.uid.as_str().into());
            if how.exact_version {
                metadata.insert("resourceVersion".into(), object.meta.resource_version.as_str().into());
            }
        }
        self.write("patch", self.api(how.subresource).patch(&object.key(), how.format, &body)).await
    }

    /// Adds or removes one finalizer, if that changes anything.
    pub(crate) async fn set_finalizer(&self, object: &Object, finalizer: &str, wanted: bool) -> Result<(), Error> {
        let current = &object.meta.finalizers;
        if current.iter().any(|name| name == finalizer) == wanted || self.was_deleted(object) {
            return Ok(());
        }
        let others = current.iter().map(String::as_str).filter(|name| *name != finalizer);
        let finalizers: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
        let Meta { uid, resource_version, .. } = &object.meta;
        let patch = json!({"metadata": {"uid": uid, "resourceVersion": resource_version, "finalizers": finalizers}});
        let (api, key) = (self.api(None), object.key());
        if wanted {
            return self.write("patch", api.patch(&key, Patch::Merge, &patch)).await.map(drop);
        }
        // The answer is not cached, since the object may be gone with its last finalizer.
        self.call(Some("patch"), api.patch(&key, Patch::Merge, &patch)).await?;
        self.store.note_deleted(object);
        Ok(())
    }

    /// What the server would store for a create of `body`, or for that merge patch of `existing`.
    pub(crate) async fn preview(&self, existing: Option<&Object>, body: &Value) -> Result<Value, Error> {
        let (api, namespace) = (self.api(None).dry_run(), &self.session.tenant.identity.host_namespace);
        let request = async {
            match existing {
                Some(existing) => api.patch(&existing.key(), Patch::Merge, body).await?.decode(),
                None => api.create(namespace, body).await?.decode(),
            }
        };
        match self.call(Some("dry-run"), request).await {
            Err(Error::Host(error)) if error.is_already_exists() => self.whose(body).await,
            outcome => outcome,
        }
    }

    /// The error for a create whose name is taken.
    async fn whose<T>(&self, body: &Value) -> Result<T, Error> {
        match self.fetch(&key_in(body)).await? {
            Some(found) if self.origin(&found).is_none() && !marks::controlled_elsewhere(&found) => {
                Err(Refusal::name_conflict().into())
            }
            _ => Err(Error::Stale),
        }
    }

    pub(crate) async fn post(&self, key: &Key, subresource: &'static str, body: &Value) -> Result<Reply, Error> {
        self.call(Some(subresource), self.api(Some(subresource)).post(key, body)).await
    }

    /// Deletes the object with this UID, unless we just have.
    pub(crate) async fn delete(&self, object: &Object, options: DeleteOptions) -> Result<(), Error> {
        if !self.was_deleted(object) {
            self.call(Some("delete"), self.api(None).delete(&object.key(), &object.meta.uid, &options)).await?;
            self.store.note_deleted(object);
        }
        Ok(())
    }
}
