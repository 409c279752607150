//! Writes a status only onto the version that it was computed from, and tells our own writes from others'.

use std::collections::HashMap;
use std::sync::Arc;

use common::{Api, ApiError, Cache, Cached, Change, Key, Origin, Patch};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// For each object with a write in flight, the versions that the watch has shown meanwhile. Clones share it.
#[derive(Clone, Default)]
pub(super) struct OwnWrites(Arc<Mutex<HashMap<Key, Vec<String>>>>);

impl OwnWrites {
    /// Whether a watch's handler may ignore a change: we have already read or written that version or a later one, or
    /// a write in flight will answer for it. An event often outruns the answer to its write, so only the writer can tell.
    pub(super) fn covers<T>(&self, change: &Change<'_, T>, cache: &Cache<T>) -> bool {
        let Some(new) = change.new else { return false };
        let seen = self.0.lock().get_mut(&new.key).map(|seen| seen.push(new.resource_version.clone()));
        let is_superseded = || cache.get(&new.key).is_some_and(|known| known.resource_version != new.resource_version);
        seen.is_some() || change.origin == Origin::Echo || is_superseded()
    }

    fn begin<'a>(&'a self, key: &'a Key) -> InFlight<'a> {
        self.0.lock().insert(key.clone(), Vec::new());
        InFlight(self, key)
    }
}

struct InFlight<'a>(&'a OwnWrites, &'a Key);

impl InFlight<'_> {
    fn end(&self) -> Vec<String> {
        self.0.0.lock().remove(self.1).unwrap_or_default()
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.end();
    }
}

pub(super) enum Attempt<T> {
    /// `overtaken`: someone else's change was held back from the handler, so the caller must look again.
    Written { overtaken: bool },
    /// The object had changed. This is how it is now, if it still exists.
    Outdated(Option<Arc<Cached<T>>>),
}

/// The objects of one kind: their cache, and writes to their status.
pub(super) struct StatusWriter<T> {
    pub(super) api: Api,
    pub(super) cache: Cache<T>,
    pub(super) own_writes: OwnWrites,
}

impl<T> StatusWriter<T> {
    pub(super) async fn read_live(&self, key: &Key) -> Result<Option<Arc<Cached<T>>>, ApiError> {
        self.api.get(key).await?.map(|reply| self.cache.record(&reply)).transpose()
    }

    /// Sends the operations of a JSON patch, on condition that the object is still `basis`.
    pub(super) async fn patch(&self, basis: &Cached<T>, mut operations: Vec<Value>) -> Result<Attempt<T>, ApiError> {
        operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": basis.resource_version}));
        let in_flight = self.own_writes.begin(&basis.key);
        let error = match self.api.status().patch(&basis.key, Patch::Json, &operations).await {
            Ok(reply) => {
                let ours = self.cache.record(&reply)?;
                // Versions arrive in order, and the write vouches for all that came before its own.
                let from_ours = in_flight.end().into_iter().skip_while(|version| *version != ours.resource_version);
                return Ok(Attempt::Written { overtaken: from_ours.count() > 1 });
            }
            Err(error) => error,
        };
        drop(in_flight);
        // The server applies a patch before it compares versions, so an outdated one may also fail as invalid.
        if error.is_conflict() || error.is_invalid() || error.is_not_found() {
            let live = self.read_live(&basis.key).await?;
            if live.as_ref().is_none_or(|live| live.resource_version != basis.resource_version) {
                return Ok(Attempt::Outdated(live));
            }
        }
        Err(error)
    }
}
