//! Shares watches between their users, and stops each when its last user lets go.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use common::{Api, Cache, SyncState};
use parking_lot::Mutex;

use crate::plan::place::Scope;

/// A running watch, and the way to reach its objects live.
pub(super) struct Watched<T> {
    pub api: Api,
    pub cache: Cache<T>,
}

impl<T> Watched<T> {
    /// Whether the cache is as good as a cache gets. A routine relist only makes it lag.
    pub(super) fn is_sound(&self) -> bool {
        matches!(self.cache.state(), SyncState { listed: true, error: None, .. })
    }

    pub(super) fn is_starting(&self) -> bool {
        matches!(self.cache.state(), SyncState { listed: false, error: None, .. })
    }
}

/// Two are equal only if they are the same watch.
impl<T> PartialEq for Watched<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

pub(super) struct Pool<T>(Mutex<HashMap<Scope, Weak<Watched<T>>>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Pool<T> {
    pub(super) fn share(&self, scope: &Scope, api: Api, start: impl FnOnce() -> Cache<T>) -> Arc<Watched<T>> {
        let mut watches = self.0.lock();
        if let Some(watch) = watches.get(scope).and_then(Weak::upgrade).filter(|watch| watch.api.kind() == api.kind()) {
            return watch;
        }
        watches.retain(|_, watch| watch.strong_count() > 0);
        let watch = Arc::new(Watched { api, cache: start() });
        watches.insert(scope.clone(), Arc::downgrade(&watch));
        watch
    }
}
