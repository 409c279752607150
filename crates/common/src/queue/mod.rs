//! The work queue, and the loop that reconciles its keys.

mod controller;
mod restraint;
mod schedule;

use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::controller::{Action, Controller};
use self::schedule::{Priority, Schedule, Turn};
use crate::metrics::QueueMetrics;

/// What a queue can hold. Logs show a key that prints as `a/b` as a namespace and a name.
pub trait QueueKey: Clone + Eq + Hash + Display + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Display + Send + Sync + 'static> QueueKey for K {}

/// Keys that need a reconcile, each at most once. Adding never blocks. Clones share the queue.
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    name: &'static str,
    state: Mutex<State<K>>,
    changed: Notify,
    closed: CancellationToken,
}

struct State<K> {
    schedule: Schedule<K>,
    metrics: QueueMetrics,
    reported_depths: [usize; 2],
}

impl<K> State<K> {
    fn report(&mut self, depths: [usize; 2]) {
        for ((gauge, reported), depth) in self.metrics.depth.iter().zip(&mut self.reported_depths).zip(depths) {
            gauge.add(depth as i64 - std::mem::replace(reported, depth) as i64);
        }
    }
}

impl<K> Drop for State<K> {
    fn drop(&mut self) {
        self.report([0, 0]);
    }
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: QueueKey> Queue<K> {
    /// `name` is the `controller` in logs and metrics. Queues may share one.
    pub fn new(name: &'static str) -> Self {
        let state = State { schedule: Schedule::new(), metrics: QueueMetrics::new(name), reported_depths: [0, 0] };
        Self(Arc::new(Shared {
            name,
            state: Mutex::new(state),
            changed: Notify::new(),
            closed: CancellationToken::new(),
        }))
    }

    /// Asks for a reconcile, even if the key is backing off. A key that is running runs again afterwards.
    pub fn add(&self, key: K) {
        self.add_all([key]);
    }

    /// Like [`Queue::add`] for each key.
    pub fn add_all(&self, keys: impl IntoIterator<Item = K>) {
        self.add_with(Priority::Fresh, keys);
    }

    /// Like [`Queue::add_all`], behind fresh changes. For start-up and other bulk work.
    pub fn add_all_background(&self, keys: impl IntoIterator<Item = K>) {
        self.add_with(Priority::Background, keys);
    }

    /// Asks for a reconcile no later than `delay` from now. A key keeps only its earliest timer.
    pub fn add_after(&self, key: K, delay: Duration) {
        // A delay may come from a cluster, and adding a huge one to an instant would panic.
        let due = Instant::now() + delay.min(Duration::from_secs(365 * 24 * 3600));
        self.update(|state| {
            state.metrics.retries.inc();
            state.schedule.add_at(key, due);
        });
        self.0.changed.notify_one();
    }

    /// How many keys wait for a worker.
    pub fn depth(&self) -> usize {
        self.0.state.lock().schedule.depths().iter().sum()
    }

    /// Whether no key is ready or being worked on.
    pub fn is_idle(&self) -> bool {
        self.0.state.lock().schedule.is_idle()
    }

    /// Hands out no more keys. [`Controller::run`] returns when the running ones have ended.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    fn add_with(&self, priority: Priority, keys: impl IntoIterator<Item = K>) {
        // Collected first, since the iterator may read caches and must not do so under our lock.
        let (keys, now): (Vec<_>, _) = (keys.into_iter().collect(), Instant::now());
        if keys.is_empty() {
            return;
        }
        self.update(|state| {
            for key in keys {
                state.metrics.adds.inc_by(state.schedule.add(key, priority, now).into());
            }
        });
        self.0.changed.notify_one();
    }

    fn update<R>(&self, change: impl FnOnce(&mut State<K>) -> R) -> R {
        let mut state = self.0.state.lock();
        let result = change(&mut state);
        let depths = state.schedule.depths();
        state.report(depths);
        result
    }

    /// Cancel-safe. There is one caller, the controller's loop.
    async fn next(&self) -> Turn<K> {
        loop {
            let (turn, due) = self.update(|state| {
                let turn = state.schedule.take(Instant::now());
                let turn =
                    turn.inspect(|turn| state.metrics.waited.observe(turn.waiting_since.elapsed().as_secs_f64()));
                (turn, state.schedule.next_due())
            });
            match (turn, due) {
                (Some(turn), _) => return turn,
                (None, Some(due)) => _ = tokio::time::timeout_at(due, self.0.changed.notified()).await,
                (None, None) => self.0.changed.notified().await,
            }
        }
    }

    /// Only while no key is running. One that is added meanwhile stays, if `is_wanted` holds from then on.
    fn retain(&self, is_wanted: impl Fn(&K) -> bool) {
        // Asked outside our lock, since it reads caches.
        let keys: Vec<K> = self.0.state.lock().schedule.keys().cloned().collect();
        for key in keys.into_iter().filter(|key| !is_wanted(key)) {
            self.update(|state| state.schedule.remove(&key));
            if is_wanted(&key) {
                self.add(key);
            }
        }
    }

    fn finish(&self, key: &K, failed: bool) {
        self.update(|state| state.schedule.finish(key, failed));
        self.0.changed.notify_one();
    }
}
