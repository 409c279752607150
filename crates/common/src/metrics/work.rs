//! Queues and reconciles, under controller-runtime's names, so that its dashboards work.

use std::collections::HashMap;
use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus::{GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};
use tokio::time::Instant;

use super::{counter, float_gauge, gauge, histogram};

const RECONCILE_BUCKETS: &[f64] = &[
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5,
    1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0, 25.0, 30.0, 40.0, 50.0, 60.0,
];
const QUEUE_BUCKETS: &[f64] = &[1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3];

struct Families {
    reconciles: IntCounterVec,
    errors: IntCounterVec,
    terminal_errors: IntCounterVec,
    panics: IntCounterVec,
    timeouts: IntCounterVec,
    reconcile_time: HistogramVec,
    max_workers: IntGaugeVec,
    active_workers: IntGaugeVec,
    depth: IntGaugeVec,
    adds: IntCounterVec,
    retries: IntCounterVec,
    queue_time: HistogramVec,
    work_time: HistogramVec,
    unfinished: GaugeVec,
    longest: GaugeVec,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    let (controller, queue) = (&["controller"], &["name", "controller"]);
    let count = |name: &str, help: &str| counter(&format!("controller_runtime_{name}_total"), help, controller);
    Families {
        reconciles: counter("controller_runtime_reconcile_total", "Reconciles, by result.", &["controller", "result"]),
        errors: count("reconcile_errors", "Reconciles that failed."),
        terminal_errors: count("terminal_reconcile_errors", "Reconciles that failed and are not retried."),
        panics: count("reconcile_panics", "Reconciles that panicked."),
        timeouts: count("reconcile_timeouts", "Reconciles that were cut off."),
        reconcile_time: histogram(
            "controller_runtime_reconcile_time_seconds",
            "Length of reconciles.",
            controller,
            RECONCILE_BUCKETS,
        ),
        max_workers: gauge("controller_runtime_max_concurrent_reconciles", "Reconciles allowed at once.", controller),
        active_workers: gauge("controller_runtime_active_workers", "Reconciles running now.", controller),
        depth: gauge("workqueue_depth", "Keys waiting for a worker.", &["name", "controller", "priority"]),
        adds: counter("workqueue_adds_total", "Keys added to the queue.", queue),
        retries: counter("workqueue_retries_total", "Keys put back with a delay.", queue),
        queue_time: histogram("workqueue_queue_duration_seconds", "Wait for a worker.", queue, QUEUE_BUCKETS),
        work_time: histogram("workqueue_work_duration_seconds", "Time spent on a key.", queue, QUEUE_BUCKETS),
        unfinished: float_gauge("workqueue_unfinished_work_seconds", "Summed age of running reconciles.", queue),
        longest: float_gauge("workqueue_longest_running_processor_seconds", "Age of the oldest reconcile.", queue),
    }
});

/// When each running reconcile began, by controller.
static RUNNING: LazyLock<Mutex<HashMap<&'static str, Vec<Instant>>>> = LazyLock::new(Mutex::default);

/// Ages grow without any event, so they are taken at each scrape.
pub(super) fn measure_running() {
    for (name, began) in RUNNING.lock().iter() {
        let ages = || began.iter().map(|began| began.elapsed().as_secs_f64());
        FAMILIES.unfinished.with_label_values(&[name, name]).set(ages().fold(0.0, |sum, age| sum + age));
        FAMILIES.longest.with_label_values(&[name, name]).set(ages().fold(0.0, f64::max));
    }
}

/// Queues of one name, such as one for each tenant, add up in the same series.
pub(crate) struct QueueMetrics {
    /// Fresh keys, then background ones.
    pub(crate) depth: [IntGauge; 2],
    pub(crate) adds: IntCounter,
    pub(crate) retries: IntCounter,
    pub(crate) waited: Histogram,
}

impl QueueMetrics {
    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            depth: ["0", "-100"].map(|priority| FAMILIES.depth.with_label_values(&[name, name, priority])),
            adds: FAMILIES.adds.with_label_values(&[name, name]),
            retries: FAMILIES.retries.with_label_values(&[name, name]),
            waited: FAMILIES.queue_time.with_label_values(&[name, name]),
        }
    }
}

/// How a reconcile ended.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Success,
    Requeue,
    RequeueAfter,
    Error,
    Terminal,
    Panic,
    Timeout,
}

pub(crate) struct ReconcileMetrics {
    name: &'static str,
    workers: i64,
}

impl ReconcileMetrics {
    /// Starts every counter at zero, so that a rate sees the first increase.
    pub(crate) fn new(name: &'static str, workers: usize) -> Self {
        let families = &*FAMILIES;
        for result in ["success", "error", "requeue", "requeue_after"] {
            families.reconciles.with_label_values(&[name, result]);
        }
        for family in [&families.errors, &families.terminal_errors, &families.panics, &families.timeouts] {
            family.with_label_values(&[name]);
        }
        families.reconcile_time.with_label_values(&[name]);
        families.work_time.with_label_values(&[name, name]);
        families.active_workers.with_label_values(&[name]);
        RUNNING.lock().entry(name).or_default();
        let workers = i64::try_from(workers).unwrap_or(i32::MAX.into());
        families.max_workers.with_label_values(&[name]).add(workers);
        Self { name, workers }
    }

    pub(crate) fn begin(&self) -> Running {
        let began = Instant::now();
        RUNNING.lock().entry(self.name).or_default().push(began);
        FAMILIES.active_workers.with_label_values(&[self.name]).inc();
        Running { name: self.name, began }
    }
}

impl Drop for ReconcileMetrics {
    fn drop(&mut self) {
        FAMILIES.max_workers.with_label_values(&[self.name]).sub(self.workers);
    }
}

pub(crate) struct Running {
    name: &'static str,
    began: Instant,
}

impl Running {
    pub(crate) fn end(self, ending: Ending) {
        let (families, name) = (&*FAMILIES, self.name);
        let (result, also) = match ending {
            Ending::Success => ("success", None),
            Ending::Requeue => ("requeue", None),
            Ending::RequeueAfter => ("requeue_after", None),
            Ending::Error => ("error", None),
            Ending::Terminal => ("error", Some(&families.terminal_errors)),
            Ending::Panic => ("error", Some(&families.panics)),
            Ending::Timeout => ("error", Some(&families.timeouts)),
        };
        families.reconciles.with_label_values(&[name, result]).inc();
        for family in also.into_iter().chain((result == "error").then_some(&families.errors)) {
            family.with_label_values(&[name]).inc();
        }
        let took = self.began.elapsed().as_secs_f64();
        families.reconcile_time.with_label_values(&[name]).observe(took);
        families.work_time.with_label_values(&[name, name]).observe(took);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        FAMILIES.active_workers.with_label_values(&[self.name]).dec();
        if let Some(running) = RUNNING.lock().get_mut(self.name)
            && let Some(index) = running.iter().position(|began| *began == self.began)
        {
            running.swap_remove(index);
        }
    }
}
