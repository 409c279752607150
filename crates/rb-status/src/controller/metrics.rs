//! Metrics about aggregation itself.

use std::sync::LazyLock;
use std::time::Instant;

use common::metrics::{LATENCY_BUCKETS, counter, forget, histogram};
use prometheus::{HistogramVec, IntCounterVec};

use crate::api::TypeName;

static AGGREGATIONS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Aggregations of a template's status, by what came of them.";
    counter("flotilla_rb_status_aggregations_total", help, &["kind", "interpreter", "result"])
});

static PROPAGATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "Time from seeing a Work change to having written the template's status.";
    histogram("flotilla_rb_status_propagation_seconds", help, &["kind"], LATENCY_BUCKETS)
});

/// Such as `Deployment.apps` or `Pod`.
fn kind_label(type_name: &TypeName) -> String {
    match type_name.group_and_version() {
        ("", _) => type_name.kind.to_string(),
        (group, _) => format!("{}.{group}", type_name.kind),
    }
}

pub(super) fn count_aggregation(type_name: &TypeName, interpreter: &str, result: &str) {
    AGGREGATIONS.with_label_values(&[kind_label(type_name).as_str(), interpreter, result]).inc();
}

pub(super) fn observe_propagation(type_name: &TypeName, work_changed: Instant) {
    PROPAGATION.with_label_values(&[kind_label(type_name)]).observe(work_changed.elapsed().as_secs_f64());
}

/// Drops the series of a kind that no binding names any more.
pub(super) fn forget_kind(type_name: &TypeName) {
    forget(&AGGREGATIONS, "kind", &kind_label(type_name));
    forget(&PROPAGATION, "kind", &kind_label(type_name));
}
