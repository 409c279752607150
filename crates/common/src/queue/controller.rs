//! Runs reconciles: only on the leader, a bounded number at once, each with a deadline and a net for panics.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinSet;
use tracing::{Instrument, debug, error, error_span, warn};

use super::restraint::Restraint;
use super::schedule::Turn;
use super::{Queue, QueueKey};
use crate::metrics::{Ending, ReconcileMetrics};
use crate::runtime::Lifecycle;
use crate::{Backoff, Class, Failure, Runtime};

const STANDBY_SWEEP: Duration = Duration::from_secs(10);

/// What follows a reconcile that went well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Nothing, until the key is added again.
    Done,
    /// Another reconcile, at the latest after this time.
    After(Duration),
}

/// Takes keys from a queue and reconciles them.
#[must_use]
pub struct Controller<K> {
    queue: Queue<K>,
    lifecycle: Lifecycle,
    workers: usize,
    timeout: Duration,
    backoff: Backoff,
    restraint: Restraint,
    exists: Box<dyn Fn(&K) -> bool + Send + Sync>,
}

impl<K: QueueKey> Controller<K> {
    /// Takes its settings from the flags. A queue has one controller in its life.
    pub fn new(runtime: &Runtime, queue: &Queue<K>) -> Self {
        let args = runtime.args();
        Self {
            queue: queue.clone(),
            lifecycle: runtime.lifecycle().clone(),
            workers: args.concurrent.into(),
            timeout: args.reconcile_timeout,
            backoff: Backoff::new(args.min_retry_delay, args.max_retry_delay),
            restraint: Restraint::default(),
            exists: Box::new(|_| true),
        }
    }

    /// Reconciles at once, instead of `--concurrent`.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: workers.max(1), ..self }
    }

    /// Delays after transient failures, instead of the flags'.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// Lets a standby drop the keys of objects that have gone, which it would otherwise gather for ever.
    pub fn of_objects(self, exists: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        Self { exists: Box::new(exists), ..self }
    }

    /// Waits for leadership, then reconciles until the queue is closed. Dropping it aborts running reconciles.
    ///
    /// At shutdown it starts no more, and the process ends when the running ones have.
    pub async fn run<F, Fut>(self, reconcile: F)
    where
        F: Fn(K) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, Failure>> + Send + 'static,
    {
        let metrics = ReconcileMetrics::new(self.queue.0.name, self.workers);
        let (this, reconcile) = (Arc::new((self, metrics)), Arc::new(reconcile));
        let (Self { queue, lifecycle, workers, exists, .. }, _) = &*this;
        let mut running = JoinSet::new();
        let dispatch = async {
            while tokio::time::timeout(STANDBY_SWEEP, lifecycle.leading()).await.is_err() {
                queue.retain(exists);
            }
            loop {
                let turn = tokio::select! {
                    biased;
                    Some(_) = running.join_next() => continue,
                    turn = queue.next(), if running.len() < *workers => turn,
                };
                let Some(admission) = lifecycle.admit() else { return std::future::pending().await };
                let (this, reconcile) = (this.clone(), reconcile.clone());
                running.spawn(async move {
                    let key = turn.key.clone();
                    // The call is inside the future, so that a panic before its first await is caught too.
                    this.0.take_turn(&this.1, turn, Box::pin(async move { reconcile(key).await })).await;
                    drop(admission);
                });
            }
        };
        queue.0.closed.run_until_cancelled(dispatch).await.unwrap_or(());
        while running.join_next().await.is_some() {}
    }

    async fn take_turn(&self, metrics: &ReconcileMetrics, turn: Turn<K>, reconcile: Reconcile) {
        let text = turn.key.to_string();
        let (namespace, name) = match text.split_once('/') {
            Some((namespace, name)) if !name.contains('/') => (Some(namespace), name),
            _ => (None, text.as_str()),
        };
        let id = format!("{:016x}", fastrand::u64(..));
        let span = error_span!("reconcile", controller = self.queue.0.name, namespace, name, reconcileID = id);

        let running = metrics.begin();
        let outcome =
            tokio::time::timeout(self.timeout, self.restraint.apply(AssertUnwindSafe(reconcile).catch_unwind()));
        let outcome = outcome.instrument(span.clone()).await;
        let _entered = span.enter();
        let backoff = self.backoff.delay(turn.earlier_failures);
        let (ending, again) = match outcome {
            Ok(Ok(Ok(Action::Done))) => (Ending::Success, None),
            Ok(Ok(Ok(Action::After(delay)))) => (Ending::RequeueAfter, Some(delay)),
            Ok(Ok(Err(failure))) => report(&failure, backoff),
            Ok(Err(panic)) => {
                error!(error = crate::text::panic_message(panic.as_ref()), "reconcile panicked; retrying");
                (Ending::Panic, Some(backoff))
            }
            Err(_) => {
                error!(timeout = ?self.timeout, "reconcile took too long; retrying");
                (Ending::Timeout, Some(backoff))
            }
        };
        running.end(ending);
        if let Some(delay) = again {
            self.queue.add_after(turn.key.clone(), delay);
        }
        self.queue.finish(&turn.key, !matches!(ending, Ending::Success | Ending::RequeueAfter | Ending::Terminal));
    }
}

type Reconcile = futures::future::BoxFuture<'static, Result<Action, Failure>>;

fn report(failure: &Failure, backoff: Duration) -> (Ending, Option<Duration>) {
    let (reason, error) = (failure.reason, failure.message.as_str());
    match failure.class {
        Class::Terminal => {
            warn!(reason, error, "cannot reconcile until an input changes");
            (Ending::Terminal, None)
        }
        Class::Waiting(delay) => {
            debug!(reason, error, "waiting");
            (Ending::RequeueAfter, Some(delay))
        }
        Class::Conflict => {
            debug!(reason, error, "lost a race; retrying");
            (Ending::Requeue, Some(backoff))
        }
        Class::Transient { not_before } => {
            error!(reason, error, "reconcile failed; retrying");
            (Ending::Error, Some(backoff.max(not_before)))
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::time::{Instant, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn controller<K: QueueKey>(name: &'static str, workers: usize) -> Controller<K> {
        let lifecycle = Lifecycle::default();
        lifecycle.gate.open_for_good();
        Controller {
            queue: Queue::new(name),
            lifecycle,
            workers,
            timeout: 5 * SECOND,
            backoff: Backoff::new(SECOND, 4 * SECOND),
            restraint: Restraint::default(),
            exists: Box::new(|_| true),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_ending_leads_to_its_own_retry() {
        let controller = controller("endings", 8);
        controller.queue.add_all(["done", "terminal", "waiting", "transient", "panic", "hang"]);
        let (began, starts) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let log = starts.clone();
        tokio::spawn(controller.run(move |key| {
            log.lock().push((key, began.elapsed().as_secs_f64()));
            assert_ne!(key, "panic");
            async move {
                match key {
                    "terminal" => Err(Failure::terminal("Bad", "")),
                    "waiting" => Err(Failure::waiting("Absent", "", 10 * SECOND)),
                    "transient" => Err(Failure::transient("Down", "")),
                    "hang" => std::future::pending().await,
                    _ => Ok(Action::Done),
                }
            }
        }));
        sleep(Duration::from_millis(11_500)).await;

        let expected: [(_, &[f64]); 6] = [
            ("done", &[]),
            ("terminal", &[]),
            ("waiting", &[10.0]),
            ("transient", &[1.0, 2.0, 4.0, 4.0]),
            ("panic", &[1.0, 2.0, 4.0, 4.0]),
            ("hang", &[6.0]),
        ];
        for (key, gaps) in expected {
            let times: Vec<_> = starts.lock().iter().filter(|start| start.0 == key).map(|start| start.1).collect();
            assert_eq!(times.len(), gaps.len() + 1, "{key} ran at {times:?}");
            for (pair, gap) in times.windows(2).zip(gaps) {
                assert!((0.8 * gap..gap + 0.01).contains(&(pair[1] - pair[0])), "{key} ran at {times:?}");
            }
        }
        let scrape = crate::metrics::render();
        for (series, count) in [("reconcile_panics", 5), ("reconcile_timeouts", 2), ("terminal_reconcile_errors", 1)] {
            let value = |line: &str| {
                line.strip_prefix(&format!("controller_runtime_{series}_total{{controller=\"endings\"}} "))?
                    .parse()
                    .ok()
            };
            assert!(scrape.lines().find_map(value).is_some_and(|value: u32| value == count), "{series} in {scrape}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_keeps_only_the_keys_of_objects_that_exist() {
        let standby = Controller { lifecycle: Lifecycle::default(), ..controller("standby", 1) };
        let (queue, lifecycle, done) = (standby.queue.clone(), standby.lifecycle.clone(), Arc::new(Mutex::new(vec![])));
        queue.add_all(0..4);
        (4..6).for_each(|key| queue.add_after(key, SECOND));
        let log = done.clone();
        tokio::spawn(standby.of_objects(|key| key % 2 == 0).run(move |key| {
            log.lock().push(key);
            async { Ok(Action::Done) }
        }));
        sleep(STANDBY_SWEEP + SECOND).await;
        lifecycle.gate.open_for_good();
        sleep(SECOND).await;
        assert_eq!(*done.lock(), [0, 2, 4]);
    }

    #[tokio::test(start_paused = true)]
    async fn work_needs_the_lease_and_a_free_worker_and_stops_at_shutdown() {
        let controller = Controller { lifecycle: Lifecycle::default(), ..controller("bounded", 2) };
        let (queue, lifecycle) = (controller.queue.clone(), controller.lifecycle.clone());
        queue.add_all(0..10);
        tokio::spawn(controller.run(|_| sleep(2 * SECOND).map(|()| Ok(Action::Done))));
        sleep(SECOND).await;
        assert_eq!(queue.depth(), 10);

        lifecycle.gate.open_for_good();
        sleep(3 * SECOND).await;
        assert_eq!(queue.depth(), 6);

        let began = Instant::now();
        lifecycle.drain().await;
        assert_eq!(began.elapsed(), SECOND, "the drain waits for the running two and for no others");
    }
}
