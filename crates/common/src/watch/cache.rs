//! The reading side of a watch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::object::{Cached, Head};
use super::store::Store;
use crate::json::{DecodeError, check_size};
use crate::{ApiError, Key, Reply};

type Project<T> = Box<dyn Fn(&[u8]) -> Result<T, DecodeError> + Send + Sync>;

/// Makes the kept part of an object from its JSON.
pub(super) struct Projection<T> {
    pub(super) project: Project<T>,
    pub(super) max_nodes: AtomicUsize,
}

impl<T> Projection<T> {
    pub(super) fn apply(&self, bytes: &[u8]) -> Result<T, DecodeError> {
        check_size(bytes, self.max_nodes.load(Ordering::Relaxed))?;
        (self.project)(bytes)
    }
}

/// How far a cache can be trusted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SyncState {
    /// A whole list has arrived at least once. Before that, absence means nothing.
    pub listed: bool,
    /// It is listed and its watch is connected. It may still lag, so confirm live before deleting.
    pub synced: bool,
    /// Why it is not synced. `None` during the first list and routine relists.
    pub error: Option<ApiError>,
}

/// How a change became known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The object was there when the watch started.
    InitialList,
    /// A later list differed from the cache, so we did not see the change happen.
    Relist,
    /// The server announced it.
    Event,
    /// The server announced a version that [`Cache::record`] already had. An event that outruns the answer to our
    /// write is an [`Origin::Event`].
    Echo,
}

/// A creation, an update or a deletion. Both sides have the same key and UID.
pub struct Change<'a, T> {
    /// `None` for a creation. For a deletion that the server announced, the object's final state.
    pub old: Option<&'a Arc<Cached<T>>>,
    /// `None` for a deletion.
    pub new: Option<&'a Arc<Cached<T>>>,
    /// How it became known.
    pub origin: Origin,
}

impl<'a, T> Change<'a, T> {
    /// The old and the new object, as far as they exist.
    pub fn objects(&self) -> impl Iterator<Item = &'a Arc<Cached<T>>> + use<'a, T> {
        self.old.into_iter().chain(self.new)
    }

    /// The new object or, for a deletion, the old one.
    pub fn object(&self) -> &'a Arc<Cached<T>> {
        self.new.or(self.old).expect("a change has at least one side")
    }
}

pub(super) struct Shared<T> {
    pub(super) store: RwLock<Store<T>>,
    pub(super) state: watch::Sender<SyncState>,
    pub(super) projection: Projection<T>,
}

impl<T> Shared<T> {
    pub(super) fn new(projection: Projection<T>) -> Self {
        Self { store: RwLock::new(Store::new()), state: watch::Sender::default(), projection }
    }

    /// Reuses a known version: a write's answer and its event are one object, and a relist must not hold all twice.
    pub(super) fn decode(&self, head: Head, bytes: &[u8]) -> Arc<Cached<T>> {
        let known = self.store.read().get(&head.key()).cloned();
        let known = known.filter(|known| known.uid == head.uid && known.resource_version == head.resource_version);
        known.unwrap_or_else(|| Arc::new(Cached::new(head, bytes, &self.projection)))
    }
}

/// The objects of a watch. Clones share them.
pub struct Cache<T> {
    shared: Arc<Shared<T>>,
    tasks: Option<Arc<JoinSet<()>>>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), tasks: self.tasks.clone() }
    }
}

impl<T> Cache<T> {
    pub(super) fn new(shared: Arc<Shared<T>>, tasks: Option<JoinSet<()>>) -> Self {
        Self { shared, tasks: tasks.map(Arc::new) }
    }

    /// A view that does not keep the watch running.
    #[must_use]
    pub fn reader(&self) -> Self {
        Self::new(self.shared.clone(), None)
    }

    /// The object with this key.
    pub fn get(&self, key: &Key) -> Option<Arc<Cached<T>>> {
        self.shared.store.read().get(key).cloned()
    }

    /// A test of whether it has a key, as for [`crate::Controller::of_objects`].
    pub fn has_key(&self) -> impl Fn(&Key) -> bool + use<T> {
        let cache = self.reader();
        move |key| cache.get(key).is_some()
    }

    /// Every object, in no particular order.
    pub fn all(&self) -> Vec<Arc<Cached<T>>> {
        self.shared.store.read().all().cloned().collect()
    }

    /// How many objects the watch has delivered.
    pub fn count(&self) -> usize {
        self.shared.store.read().watched_count()
    }

    /// The objects for which the index `name` gave `value`, in no particular order.
    ///
    /// # Panics
    /// If the watch has no such index: an empty answer would pass for "all gone".
    pub fn by_index(&self, name: &str, value: &str) -> Vec<Arc<Cached<T>>> {
        self.shared.store.read().by_index(name, value).expect("the watch declares every index that is read")
    }

    /// How many objects [`Cache::by_index`] would give. It panics likewise.
    pub fn count_by_index(&self, name: &str, value: &str) -> usize {
        self.shared.store.read().count_by_index(name, value).expect("the watch declares every index that is read")
    }

    /// Takes in the answer to our own write or live read, so that readers see it before the watch does.
    ///
    /// No handler runs for it now. An answer that the watch has already passed is returned but not kept.
    pub fn record(&self, reply: &Reply) -> Result<Arc<Cached<T>>, ApiError> {
        let object = self.shared.decode(Head::read(reply.bytes())?, reply.bytes());
        self.shared.store.write().record(&object);
        Ok(object)
    }

    /// Whether this version is the watch's latest, and not only a recorded one.
    pub fn has_delivered(&self, object: &Cached<T>) -> bool {
        self.shared.store.read().watched(&object.key).is_some_and(|it| it.resource_version == object.resource_version)
    }

    /// How far it can be trusted.
    pub fn state(&self) -> SyncState {
        self.shared.state.borrow().clone()
    }

    /// See [`SyncState::synced`].
    pub fn is_synced(&self) -> bool {
        self.shared.state.borrow().synced
    }

    /// See [`SyncState::listed`].
    pub fn is_listed(&self) -> bool {
        self.shared.state.borrow().listed
    }

    /// Waits for the first whole list.
    pub async fn listed(&self) {
        self.state_when(|state| state.listed).await;
    }

    /// Waits until the cache is synced or its watch has failed, and says which.
    pub async fn settled(&self) -> Result<(), ApiError> {
        self.state_when(|state| state.synced || state.error.is_some()).await.error.map_or(Ok(()), Err)
    }

    /// Waits for a state that `wanted` accepts.
    pub async fn state_when(&self, wanted: impl FnMut(&SyncState) -> bool) -> SyncState {
        let mut states = self.shared.state.subscribe();
        // `self` holds the sender, so the channel cannot close.
        states.wait_for(wanted).await.map(|state| state.clone()).unwrap_or_default()
    }
}
