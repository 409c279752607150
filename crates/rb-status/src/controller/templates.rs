//! The templates of one kind: finds the kind, watches its objects, and wakes their bindings.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use common::{ApiError, Cache, Cached, Change, Discovery, Key, Origin, Queue, Served, Watch};
use parking_lot::Mutex;

use super::Context;
use super::status_writer::{OwnWrites, StatusWriter};
use crate::api::TypeName;
use crate::api::template::{Template, WireTemplate};

/// Another controller may insist on its own status. Waiting keeps such a fight slow.
pub(super) const OVERWRITE_DELAY: Duration = Duration::from_millis(500);

pub(super) struct Templates {
    context: Arc<Context>,
    discovery: Discovery,
    type_name: TypeName,
    keep_whole: bool,
    /// Takes the keys of bindings.
    queue: Queue<Key>,
    source: Mutex<Option<Arc<Source>>>,
}

/// A kind as the server serves it now.
pub(super) struct Source {
    served: Arc<Served>,
    is_watched: bool,
    /// The cache holds only templates that one of our bindings named when they were last seen.
    is_partial: bool,
    pub(super) objects: StatusWriter<Template>,
}

impl Source {
    /// Reads from the cache, or live while there is no working watch or the cache may have left the template out.
    pub(super) async fn get(&self, key: &Key) -> Result<Option<Arc<Cached<Template>>>, ApiError> {
        if self.is_watched && self.objects.cache.settled().await.is_ok() {
            let cached = self.objects.cache.get(key);
            if cached.is_some() || !self.is_partial {
                return Ok(cached);
            }
        }
        self.objects.read_live(key).await
    }
}

impl Templates {
    pub(super) fn new(
        context: &Arc<Context>,
        discovery: &Discovery,
        type_name: &TypeName,
        keep_whole: bool,
        queue: &Queue<Key>,
    ) -> Self {
        let (context, discovery, type_name) = (context.clone(), discovery.clone(), type_name.clone());
        Self { context, discovery, type_name, keep_whole, queue: queue.clone(), source: Mutex::default() }
    }

    /// Starts the watch at the first call, and again if the kind is now served in another way.
    pub(super) async fn source(&self) -> Result<Arc<Source>, ApiError> {
        let served = self.discovery.resolve(&self.type_name.api_version, &self.type_name.kind).await?;
        let mut source = self.source.lock();
        source.take_if(|source| source.served != served);
        Ok(source.get_or_insert_with(|| Arc::new(self.open(served))).clone())
    }

    /// For when a request suggests that the kind's definition has changed.
    pub(super) fn rediscover(&self) {
        self.discovery.forget(&self.type_name.api_version);
    }

    fn open(&self, served: Arc<Served>) -> Source {
        let (client, type_name) = (self.context.runtime.client(), self.type_name.clone());
        let watch = if self.keep_whole {
            Watch::new(client, &served.kind, move |fields| Template::keep_whole(fields, &type_name))
        } else {
            Watch::new(client, &served.kind, |wire: WireTemplate| wire.into())
        };
        let is_partial = self.context.runtime.args().is_divided();
        let (bindings, type_name) = (self.context.bindings.clone(), self.type_name.clone());
        let watch = watch.sift(move |template| {
            !is_partial
                || !bindings.of_template(&type_name, &Key::new(template.namespace(), template.name())).is_empty()
        });
        // A webhook for every kind must not make us hold every Secret.
        let is_watched = served.has_subresource("status") && served.verbs.iter().any(|verb| verb == "watch");
        let own_writes = OwnWrites::default();
        let cache = if is_watched {
            let has_failed = Arc::new(AtomicBool::new(false));
            let waker = self.waker(own_writes.clone(), watch.reader(), has_failed.clone());
            let watch = watch.on_state(move |state| _ = has_failed.fetch_or(state.error.is_some(), Ordering::Relaxed));
            watch.namespaces(&self.context.runtime.args().namespaces).on_change(waker).start()
        } else {
            watch.reader()
        };
        let objects = StatusWriter { api: client.api(&served.kind), cache, own_writes, share: None };
        Source { objects, served, is_watched, is_partial }
    }

    fn waker(
        &self,
        own_writes: OwnWrites,
        cache: Cache<Template>,
        has_failed: Arc<AtomicBool>,
    ) -> impl Fn(&Change<'_, Template>) + use<> {
        let (bindings, type_name, queue) = (self.context.bindings.clone(), self.type_name.clone(), self.queue.clone());
        move |change| {
            // The reconciles that started the watch are waiting for its first list, unless it failed them.
            let is_awaited = change.origin == Origin::InitialList && !has_failed.load(Ordering::Relaxed);
            if is_awaited || change.new.is_none() || own_writes.covers(change, &cache) {
                return;
            }
            let keys = || bindings.of_template(&type_name, &change.object().key);
            match change.old.and_then(|old| old.valid()).zip(change.object().valid()) {
                Some((old, new)) if (old.generation, &old.spec_type) == (new.generation, &new.spec_type) => {
                    if old.status_text() != new.status_text() {
                        keys().into_iter().for_each(|key| queue.add_after(key, OVERWRITE_DELAY));
                    } else if new.whole.is_some() {
                        queue.add_all(keys());
                    }
                }
                _ => queue.add_all(keys()),
            }
        }
    }
}
