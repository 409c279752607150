//! Supervised watches that feed compact, indexed caches.
//!
//! Each watch has its own task and backoff and never gives up. It lists, then follows events. A list replaces the
//! cache only when it is whole, and what vanished meanwhile is reported as deleted.

mod cache;
mod event;
mod object;
mod session;
mod store;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

pub use self::cache::{Cache, Change, Origin, SyncState};
use self::cache::{Projection, Shared};
pub use self::object::{Cached, Glance, Invalid};
use crate::client::Query;
use crate::json::{MAX_OBJECT_NODES, decode_any_size};
use crate::{Api, ApiError, Client, Key, Kind, Predicate, Queue, QueueKey, Readiness, Selector, Shard};

const MAX_OWN_OBJECTS: usize = 5_000_000;
const MAX_REMOTE_OBJECTS: usize = 250_000;
const MAX_REMOTE_BYTES: usize = 128 << 20;

type ChangeHandler<T> = Box<dyn Fn(&Change<'_, T>) + Send + Sync>;
type StateHandler = Box<dyn Fn(&SyncState) + Send + Sync>;
type Sieve = Box<dyn Fn(&Glance<'_>) -> bool + Send + Sync>;
type Verifier = Box<dyn Fn() -> BoxFuture<'static, Result<(), ApiError>> + Send + Sync>;

/// Describes a watch; [`Watch::start`] runs it.
#[must_use]
pub struct Watch<T> {
    shared: Arc<Shared<T>>,
    api: Api,
    namespaces: BTreeSet<String>,
    labels: Selector,
    fields: Vec<(String, String)>,
    page_size: usize,
    max_objects: usize,
    max_bytes: usize,
    renew_after: Duration,
    on_change: Vec<ChangeHandler<T>>,
    on_state: Vec<StateHandler>,
    verify: Option<Verifier>,
    retain: Option<fn(&T) -> bool>,
    sieves: Vec<Sieve>,
}

impl<K: kube::Resource + DeserializeOwned + Send + Sync + 'static> Watch<K> {
    /// Keeps whole objects, less their managed fields. Prefer [`Watch::new`] for kinds with many objects.
    pub fn whole(client: &Client, kind: &Kind) -> Self {
        Self::new(client, kind, |mut object: K| {
            object.meta_mut().managed_fields = None;
            object
        })
    }
}

impl<T: Send + Sync + 'static> Watch<T> {
    /// Decodes each object as `W` and keeps what `project` makes of it.
    ///
    /// Listed objects of built-in kinds come without `apiVersion` and `kind`.
    pub fn new<W: DeserializeOwned>(
        client: &Client,
        kind: &Kind,
        project: impl Fn(W) -> T + Send + Sync + 'static,
    ) -> Self {
        let projection = Projection {
            project: Box::new(move |bytes| decode_any_size(bytes).map(&project)),
            max_nodes: MAX_OBJECT_NODES.into(),
        };
        Self {
            shared: Arc::new(Shared::new(projection)),
            api: client.api(kind),
            namespaces: BTreeSet::new(),
            labels: Selector::default(),
            fields: Vec::new(),
            page_size: 250,
            max_objects: if client.is_remote() { MAX_REMOTE_OBJECTS } else { MAX_OWN_OBJECTS },
            max_bytes: if client.is_remote() { MAX_REMOTE_BYTES } else { usize::MAX },
            renew_after: Duration::from_secs(120),
            on_change: Vec::new(),
            on_state: Vec::new(),
            verify: None,
            retain: None,
            sieves: Vec::new(),
        }
    }

    /// Watches only these namespaces, each on its own, so that Roles are enough. None means all.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.namespaces.extend(namespaces.into_iter().map(|namespace| namespace.as_ref().to_owned()));
        self
    }

    /// Has the server select by label. An object that stops matching looks deleted.
    pub fn labels(mut self, selector: &Selector) -> Self {
        self.labels = self.labels.and(selector.clone());
        self
    }

    /// Has the server select objects whose `field` is `value`.
    pub fn field(mut self, field: &str, value: &str) -> Self {
        self.fields.push((field.to_owned(), value.to_owned()));
        self
    }

    /// Keeps only the objects that `wanted` accepts, where no selector can. One that stops being wanted looks deleted.
    pub fn retain(mut self, wanted: fn(&T) -> bool) -> Self {
        self.retain = Some(wanted);
        self
    }

    /// Like [`Watch::retain`], but an unwanted object is not even decoded. It is asked again only at its next change.
    pub fn sift(mut self, wanted: impl Fn(&Glance<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.sieves.push(Box::new(wanted));
        self
    }

    /// Keeps only the objects in namespaces that `shard` owns.
    pub fn namespaces_of(self, shard: Shard) -> Self {
        self.sift(move |object| shard.owns(object.namespace()))
    }

    /// Watches one object.
    pub fn only(self, key: &Key) -> Self {
        self.namespaces([&key.namespace]).field("metadata.name", &key.name)
    }

    /// Has the server send only metadata.
    pub fn metadata_only(mut self) -> Self {
        self.api = self.api.metadata_only();
        self
    }

    /// Objects in a page of a list; 250 by default. Smaller pages lower peak memory for large kinds.
    pub fn page_size(mut self, objects: usize) -> Self {
        self.page_size = objects.max(1);
        self
    }

    /// Goes stale, instead of growing, past this many objects.
    pub fn max_objects(mut self, objects: usize) -> Self {
        self.max_objects = objects;
        self
    }

    /// Takes an object with more keys and values than this for one that does not decode.
    pub fn max_nodes(self, nodes: usize) -> Self {
        self.shared.projection.max_nodes.store(nodes, Ordering::Relaxed);
        self
    }

    /// Goes stale, instead of growing, past `limit` bytes. `weigh` says roughly how many a kept part holds.
    ///
    /// By default a remote cluster's cache has a limit towards which only names and unreadable objects count.
    pub fn max_bytes(mut self, limit: usize, weigh: fn(&T) -> usize) -> Self {
        self.max_bytes = limit;
        self.shared.store.write().weigh = weigh;
        self
    }

    /// Reconnects after half to all of this time, which bounds how long a silent server goes unnoticed; 120 s by default.
    pub fn renew_after(mut self, time: Duration) -> Self {
        self.renew_after = time;
        self
    }

    /// Adds an index for [`Cache::by_index`]. `values` also sees objects that did not decode.
    pub fn index<I>(self, name: &'static str, values: impl Fn(&Cached<T>) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = String>,
    {
        self.shared.store.write().add_index(name, Box::new(move |object| values(object).into_iter().collect()));
        self
    }

    /// Calls `handler` after each change is visible in the cache. It must not block.
    pub fn on_change(mut self, handler: impl Fn(&Change<'_, T>) + Send + Sync + 'static) -> Self {
        self.on_change.push(Box::new(handler));
        self
    }

    /// Queues the keys that `map` gives for the old and the new object of each change that `when` accepts.
    ///
    /// Keys from the initial list wait behind fresh changes.
    pub fn enqueue<K, I>(
        self,
        queue: &Queue<K>,
        when: Predicate<T>,
        map: impl Fn(&Cached<T>) -> I + Send + Sync + 'static,
    ) -> Self
    where
        K: QueueKey,
        I: IntoIterator<Item = K>,
    {
        let queue = queue.clone();
        self.on_change(move |change| {
            if when.accepts(change) {
                let keys = change.objects().flat_map(|object| map(object));
                if change.origin == Origin::InitialList { queue.add_all_background(keys) } else { queue.add_all(keys) }
            }
        })
    }

    /// Calls `handler` when the cache becomes synced or stale, before the changes of a list. It must not block.
    pub fn on_state(mut self, handler: impl Fn(&SyncState) + Send + Sync + 'static) -> Self {
        self.on_state.push(Box::new(handler));
        self
    }

    /// Runs `check` after each list and each reconnect, before anything that came is believed. An error makes the cache
    /// stale. This is the place to check that the cluster is still the same one.
    pub fn verify<F>(mut self, check: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), ApiError>> + Send + 'static,
    {
        self.verify = Some(Box::new(move || check().boxed()));
        self
    }

    /// Makes `/readyz` wait for the first list, and name a missing CRD or right. Not for remote clusters.
    ///
    /// An outage after the first list leaves us ready: taking every replica out of service would not mend it.
    pub fn required(self, readiness: &Readiness) -> Self {
        let check = readiness.check(format!("watch {}", self.api.kind()), "the first list is not complete");
        self.on_state(move |state| match &state.error {
            Some(error)
                if !state.listed || error.is_not_served() || error.is_forbidden() || error.is_unauthorized() =>
            {
                check.fail(error.to_string());
            }
            None if state.listed => check.pass(),
            _ => {}
        })
    }

    /// A view of the future cache that does not keep the watch running, for use in handlers.
    pub fn reader(&self) -> Cache<T> {
        Cache::new(self.shared.clone(), None)
    }

    /// Starts watching. The watch stops when the cache and all its clones are dropped.
    pub fn start(self) -> Cache<T> {
        let scopes: Vec<_> = match self.api.kind().namespaced && !self.namespaces.is_empty() {
            true => self.namespaces.iter().cloned().map(Some).collect(),
            false => vec![None],
        };
        self.shared.store.write().set_scopes(scopes.clone());
        let (shared, watch) = (self.shared.clone(), Arc::new(session::Running::new(self, scopes.len())));
        let mut tasks = JoinSet::new();
        for (scope, namespace) in scopes.into_iter().enumerate() {
            tasks.spawn(session::supervise(watch.clone(), scope, namespace));
        }
        Cache::new(shared, Some(tasks))
    }

    fn retains(&self, object: &Cached<T>) -> bool {
        self.retain.zip(object.valid()).is_none_or(|(wanted, value)| wanted(value))
    }

    fn query(&self) -> Query {
        Query::selecting(&self.labels, &self.fields)
    }
}
