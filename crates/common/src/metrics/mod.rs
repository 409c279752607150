//! Prometheus metrics: helpers for a controller's own series, and the series that every controller has.
//!
//! Define a family once, in a `static` with `LazyLock`. Names start with `flotilla_`.

mod requests;
mod work;

use std::collections::HashMap;
use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, TextEncoder};

pub(crate) use self::requests::RequestMetrics;
pub(crate) use self::work::{Ending, QueueMetrics, ReconcileMetrics};

/// Bounds, in seconds, for the time that a change takes to travel.
pub const LATENCY_BUCKETS: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

fn registered<C: Collector + Clone + 'static>(family: prometheus::Result<C>) -> C {
    let family = family.expect("metric names and labels are valid constants");
    prometheus::register(Box::new(family.clone())).expect("each metric family is defined once");
    family
}

/// Registers a family of counters.
pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    registered(IntCounterVec::new(Opts::new(name, help), labels))
}

/// Registers a family of gauges of whole numbers.
pub fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    registered(IntGaugeVec::new(Opts::new(name, help), labels))
}

/// Registers a family of gauges of fractions.
pub fn float_gauge(name: &str, help: &str, labels: &[&str]) -> GaugeVec {
    registered(GaugeVec::new(Opts::new(name, help), labels))
}

/// Registers a family of histograms.
pub fn histogram(name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
    registered(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.to_vec()), labels))
}

/// Drops every series of `family` whose `label` is `value`, for when a cluster leaves.
pub fn forget<B: MetricVecBuilder>(family: &MetricVec<B>, label: &str, value: &str) {
    for series in family.collect().iter().flat_map(|collected| collected.get_metric()) {
        let labels: HashMap<_, _> = series.get_label().iter().map(|pair| (pair.name(), pair.value())).collect();
        if labels.get(label) == Some(&value) {
            // The only error is that it is gone already.
            let _ = family.remove(&labels);
        }
    }
}

/// A share in some series. The last share with an `id` to be dropped removes them.
pub(crate) struct Share {
    id: String,
    remove: Box<dyn Fn() + Send + Sync>,
}

static SHARES: LazyLock<Mutex<HashMap<String, usize>>> = LazyLock::new(Mutex::default);

impl Share {
    /// Take the share before looking the series up, or the last owner may remove them in between.
    pub(crate) fn new(id: String, remove: impl Fn() + Send + Sync + 'static) -> Self {
        *SHARES.lock().entry(id.clone()).or_default() += 1;
        Self { id, remove: Box::new(remove) }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut shares = SHARES.lock();
        match shares.get_mut(&self.id) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                shares.remove(&self.id);
                (self.remove)();
            }
        }
    }
}

/// Every series in Prometheus's text format.
pub fn render() -> String {
    static TASKS: LazyLock<IntGaugeVec> = LazyLock::new(|| gauge("flotilla_tasks", "Tasks that are alive.", &[]));
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        TASKS.with_label_values::<&str>(&[]).set(runtime.metrics().num_alive_tasks() as i64);
    }
    work::measure_running();
    TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default()
}
