//! What has happened to a binding since its template was last aggregated.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use common::{Key, Runtime};
use parking_lot::Mutex;

#[derive(Clone, Copy, Default)]
pub(super) struct News {
    /// The cause was a live change rather than a start or a new script.
    pub(super) urgent: bool,
    /// When the first change to a Work was seen.
    pub(super) work_changed: Option<Instant>,
    pub(super) binding_written: bool,
}

/// Carries news from the watches, through the binding stage, to a lane. Clones share it.
#[derive(Clone)]
pub(super) struct NewsBoard {
    runtime: Runtime,
    by_binding: Arc<Mutex<HashMap<Key, News>>>,
}

impl NewsBoard {
    pub(super) fn new(runtime: &Runtime) -> Self {
        Self { runtime: runtime.clone(), by_binding: Arc::default() }
    }

    /// Adds to what is known. A standby keeps nothing: the leader is dealing with it.
    pub(super) fn post(&self, binding: &Key, news: News) {
        if self.runtime.is_leading() {
            let mut by_binding = self.by_binding.lock();
            let known = by_binding.entry(binding.clone()).or_default();
            known.urgent |= news.urgent;
            known.binding_written |= news.binding_written;
            known.work_changed = known.work_changed.into_iter().chain(news.work_changed).min();
        }
    }

    pub(super) fn is_urgent(&self, binding: &Key) -> bool {
        self.by_binding.lock().get(binding).is_some_and(|news| news.urgent)
    }

    pub(super) fn take(&self, binding: &Key) -> News {
        self.by_binding.lock().remove(binding).unwrap_or_default()
    }
}
