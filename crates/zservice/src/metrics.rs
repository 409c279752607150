//! zservice's own metrics. None has a label per object.

use std::sync::LazyLock;

use common::metrics::{counter, gauge};
use prometheus::{IntCounterVec, IntGaugeVec};

pub(crate) static CHILD_WRITES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("flotilla_zservice_child_writes_total", "Children created, updated or deleted.", &["kind", "action"])
});

pub(crate) static RUNS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counter("flotilla_zservice_runs_total", "Runs that ended.", &["result"]));

pub(crate) static HALTED_ROLLOUTS: LazyLock<IntGaugeVec> =
    LazyLock::new(|| gauge("flotilla_zservice_halted_rollouts", "Shared objects whose rollout is halted.", &["kind"]));
