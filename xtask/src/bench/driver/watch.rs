//! Notes when each object of a collection reached its present state.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::BufRead;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;

use super::{Object, Wire};

/// It knows only the objects that have changed since it started.
pub(crate) struct Watch<K, S>(Arc<Shared<K, S>>);

struct Shared<K, S> {
    seen: Mutex<Result<HashMap<K, (S, Instant)>>>,
    changed: Condvar,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Object,
}

impl<K: Eq + Hash + Send + 'static, S: Clone + PartialEq + Send + 'static> Watch<K, S> {
    /// `read` is told whether an object is gone, and gives its key and state, or nothing to pass it over.
    pub(crate) fn start(
        wire: &Wire,
        path: &str,
        mut read: impl FnMut(Object, bool) -> Result<Option<(K, S)>> + Send + 'static,
    ) -> Result<Self> {
        let shared = Arc::new(Shared { seen: Mutex::new(Ok(HashMap::new())), changed: Condvar::new() });
        let (weak, wire, path, mut version) =
            (Arc::downgrade(&shared), wire.clone(), path.to_owned(), wire.version(path)?);
        std::thread::spawn(move || {
            while weak.strong_count() > 0 {
                let followed =
                    wire.watch(&path, &version).and_then(|events| follow(&weak, events, &mut version, &mut read));
                if let (Err(error), Some(shared)) = (followed, weak.upgrade()) {
                    *shared.seen.lock() = Err(error.context(format!("watching {path}")));
                    return;
                }
            }
        });
        Ok(Self(shared))
    }

    pub(crate) fn state(&self, key: &K) -> Result<S> {
        let seen = self.0.seen.lock();
        Ok(seen.as_ref().ok().and_then(|seen| seen.get(key)).context("the object has not been seen")?.0.clone())
    }

    /// Waits a little for an object to be in a wanted state, and says since when it has been.
    pub(crate) fn reached(&self, key: &K, is_wanted: impl Fn(&S) -> bool) -> Result<Option<Instant>> {
        let (mut seen, deadline) = (self.0.seen.lock(), Instant::now() + Duration::from_millis(500));
        loop {
            match seen.as_ref().map(|seen| seen.get(key)) {
                Err(error) => bail!("{error:#}"),
                Ok(Some((state, since))) if is_wanted(state) => return Ok(Some(*since)),
                Ok(_) => {}
            }
            if self.0.changed.wait_until(&mut seen, deadline).timed_out() {
                return Ok(None);
            }
        }
    }
}

fn follow<K: Eq + Hash, S: PartialEq>(
    shared: &Weak<Shared<K, S>>,
    events: impl BufRead,
    version: &mut String,
    read: &mut impl FnMut(Object, bool) -> Result<Option<(K, S)>>,
) -> Result<()> {
    for line in events.lines() {
        let (line, now) = (line?, Instant::now());
        let Some(shared) = shared.upgrade() else { break };
        let event: Event = serde_json::from_str(&line)?;
        ensure!(event.r#type != "ERROR", "{line}");
        version.clone_from(&event.object.metadata.resource_version);
        if event.r#type != "BOOKMARK"
            && let Some((key, state)) = read(event.object, event.r#type == "DELETED")?
            && let Ok(seen) = &mut *shared.seen.lock()
            && seen.get(&key).is_none_or(|(known, _)| *known != state)
        {
            seen.insert(key, (state, now));
            shared.changed.notify_all();
        }
    }
    Ok(())
}
