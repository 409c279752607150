//! The metrics of one spoke.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use common::{Key, metrics};
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

const LABELS: &[&str] = &["mode", "spoke"];
const VERBS: [&str; 4] = ["create", "update", "patch", "delete"];

struct Families {
    connected: IntGaugeVec,
    queue_depth: IntGaugeVec,
    writes: IntCounterVec,
    repairs: IntCounterVec,
    conflicts: IntGaugeVec,
    latency: HistogramVec,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| Families {
    connected: metrics::gauge("flotilla_seed_sync_spoke_connected", "1 while the spoke answers.", LABELS),
    queue_depth: metrics::gauge("flotilla_seed_sync_queue_depth", "Work waiting for the spoke.", LABELS),
    writes: metrics::counter("flotilla_seed_sync_writes_total", "Successful writes.", &["mode", "spoke", "verb"]),
    repairs: metrics::counter(
        "flotilla_seed_sync_drift_repairs_total",
        "Changes on the spoke that were undone.",
        LABELS,
    ),
    conflicts: metrics::gauge("flotilla_seed_sync_conflicts", "Replicas whose place is taken.", LABELS),
    latency: metrics::histogram(
        "flotilla_seed_sync_replication_seconds",
        "Time from seeing a change on the hub to writing it.",
        LABELS,
        metrics::LATENCY_BUCKETS,
    ),
});

/// A spoke that is made again shares the meter that its predecessor's last tasks still hold.
static IN_USE: LazyLock<Mutex<HashMap<[String; 2], Weak<Meter>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Create,
    Update,
    Patch,
    Delete,
}

/// Its series are removed when it is dropped.
pub(crate) struct Meter {
    labels: [String; 2],
    pub connected: IntGauge,
    pub queue_depth: IntGauge,
    pub repairs: IntCounter,
    pub conflicts: IntGauge,
    pub latency: Histogram,
    writes: [IntCounter; 4],
}

impl Meter {
    pub(crate) fn of(mode: &str, spoke: &Key) -> Arc<Self> {
        let labels = [mode.to_owned(), spoke.to_string()];
        let mut in_use = IN_USE.lock();
        if let Some(meter) = in_use.get(&labels).and_then(Weak::upgrade) {
            return meter;
        }
        let meter = Arc::new(Self {
            connected: FAMILIES.connected.with_label_values(&labels),
            queue_depth: FAMILIES.queue_depth.with_label_values(&labels),
            repairs: FAMILIES.repairs.with_label_values(&labels),
            conflicts: FAMILIES.conflicts.with_label_values(&labels),
            latency: FAMILIES.latency.with_label_values(&labels),
            writes: VERBS.map(|verb| FAMILIES.writes.with_label_values(&[mode, &labels[1], verb])),
            labels: labels.clone(),
        });
        in_use.insert(labels, Arc::downgrade(&meter));
        meter
    }

    pub(crate) fn wrote(&self, verb: Verb) {
        self.writes[verb as usize].inc();
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let mut in_use = IN_USE.lock();
        if in_use.get(&self.labels).is_some_and(|successor| successor.strong_count() > 0) {
            return;
        }
        in_use.remove(&self.labels);
        // The only error is that a series is gone already.
        for gauges in [&FAMILIES.connected, &FAMILIES.queue_depth, &FAMILIES.conflicts] {
            let _ = gauges.remove_label_values(&self.labels);
        }
        let _ =
            (FAMILIES.repairs.remove_label_values(&self.labels), FAMILIES.latency.remove_label_values(&self.labels));
        for verb in VERBS {
            let _ = FAMILIES.writes.remove_label_values(&[self.labels[0].as_str(), &self.labels[1], verb]);
        }
    }
}
