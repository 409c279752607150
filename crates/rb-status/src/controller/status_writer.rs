//! Writes a status only onto the version that it was computed from, and tells our own writes from others'.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use common::{Api, ApiError, Cache, Cached, Change, Key, Origin, Patch};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::share::Share;

/// Shared by the writer of a kind and the handler of its watch.
#[derive(Clone, Default)]
pub(super) struct OwnWrites(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// For each object with a write in flight, the versions that the handler has been shown meanwhile.
    in_flight: HashMap<Key, Vec<String>>,
    /// Versions of ours that the watch had stored, but not yet shown to the handler, when the answer came.
    about_to_be_shown: HashSet<String>,
}

impl OwnWrites {
    /// Whether a watch's handler may ignore a change: we have already read or written that version or a later one, or
    /// a write in flight will answer for it. An event often outruns its write's answer, so only the writer can tell.
    pub(super) fn covers<T>(&self, change: &Change<'_, T>, cache: &Cache<T>) -> bool {
        let Some(new) = change.new else { return false };
        let mut ledger = self.0.lock();
        let is_ours = ledger.about_to_be_shown.remove(&new.resource_version) || change.origin == Origin::Echo;
        if let Some(shown) = ledger.in_flight.get_mut(&new.key) {
            shown.push(new.resource_version.clone());
            return true;
        }
        is_ours || cache.get(&new.key).is_some_and(|known| known.resource_version != new.resource_version)
    }

    fn begin<'a>(&'a self, key: &'a Key) -> InFlight<'a> {
        self.0.lock().in_flight.insert(key.clone(), Vec::new());
        InFlight(self, key)
    }
}

struct InFlight<'a>(&'a OwnWrites, &'a Key);

impl InFlight<'_> {
    /// Ends a write that made `version`, and says whether a later change was kept from the handler.
    fn succeed(self, version: &str, watch_was_first: bool) -> bool {
        let mut ledger = self.0.0.lock();
        let shown = ledger.in_flight.remove(self.1).unwrap_or_default();
        // The write vouches for all that came before its version, which is itself never shown if the write changed
        // nothing or a relist skipped it. Versions that cannot be compared count as later.
        let is_earlier = |shown: &str| matches!((shown.parse::<u64>(), version.parse()), (Ok(a), Ok(b)) if a < b);
        let latest = shown.last().filter(|shown| !is_earlier(shown));
        if latest.is_none() && watch_was_first {
            ledger.about_to_be_shown.insert(version.to_owned());
        }
        latest.is_some_and(|latest| latest != version)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.0.lock().in_flight.remove(self.1);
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
    /// For bindings.
    pub(super) share: Option<Share>,
}

impl<T> StatusWriter<T> {
    /// A binding that has moved to another shard counts as gone: we do not have its Works, and would erase its items.
    pub(super) async fn read_live(&self, key: &Key) -> Result<Option<Arc<Cached<T>>>, ApiError> {
        let Some(reply) = self.api.get(key).await? else { return Ok(None) };
        let is_ours = self.share.as_ref().map_or(Ok(true), |share| share.has_read(&reply))?;
        is_ours.then(|| self.cache.record(&reply)).transpose()
    }

    /// Sends the operations of a JSON patch, on condition that the object is still `basis`.
    pub(super) async fn patch(&self, basis: &Cached<T>, mut operations: Vec<Value>) -> Result<Attempt<T>, ApiError> {
        operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": basis.resource_version}));
        let in_flight = self.own_writes.begin(&basis.key);
        let error = match self.api.status().patch(&basis.key, Patch::Json, &operations).await {
            Ok(reply) => {
                let ours = self.cache.record(&reply)?;
                let version = &ours.resource_version;
                let watch_was_first = *version != basis.resource_version && self.cache.has_delivered(&ours);
                return Ok(Attempt::Written { overtaken: in_flight.succeed(version, watch_was_first) });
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a write that gave version 10 was overtaken, if the handler was shown these versions meanwhile.
    fn is_overtaken(shown: &[&str]) -> bool {
        let (writes, key) = (OwnWrites::default(), Key::new("shop", "web"));
        let in_flight = writes.begin(&key);
        writes.0.lock().in_flight.insert(key.clone(), shown.iter().map(ToString::to_string).collect());
        in_flight.succeed("10", false)
    }

    #[test]
    fn a_later_change_is_noticed_even_if_our_own_version_is_never_shown() {
        assert!(!is_overtaken(&[]));
        assert!(!is_overtaken(&["9"]));
        assert!(!is_overtaken(&["9", "10"]));
        assert!(is_overtaken(&["10", "11"]));
        // A write that changed nothing makes no event, and a relist skips versions.
        assert!(is_overtaken(&["11"]));
    }
}
