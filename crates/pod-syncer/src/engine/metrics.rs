//! The series that are kept for each tenant.

use std::sync::LazyLock;

use common::metrics::{LATENCY_BUCKETS, counter, forget, gauge, histogram};
use prometheus::{HistogramVec, IntCounterVec, IntGaugeVec};

pub(crate) struct Metrics {
    pub ready: IntGaugeVec,
    pub objects: IntGaugeVec,
    pub held_deletions: IntGaugeVec,
    pub token_age: IntGaugeVec,
    pub queue_depth: IntGaugeVec,
    pub duration: HistogramVec,
    pub writes: IntCounterVec,
    pub refusals: IntCounterVec,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let name = |suffix: &str| format!("flotilla_pod_syncer_{suffix}");
    let (tenant, kind) = (&["tenant"], &["tenant", "kind"]);
    Metrics {
        ready: gauge(&name("tenant_ready"), "1 while the tenant is being synced.", tenant),
        objects: gauge(&name("objects"), "Host copies, and refused tenant objects.", &["tenant", "kind", "state"]),
        held_deletions: gauge(&name("held_deletions"), "Deletions that wait for confirmation.", kind),
        token_age: gauge(&name("token_age_seconds"), "Age of the oldest token of an unfinished pod.", tenant),
        queue_depth: gauge(&name("queue_depth"), "Objects waiting for a worker.", kind),
        duration: histogram(&name("sync_duration_seconds"), "Time that syncing an object took.", kind, LATENCY_BUCKETS),
        writes: counter(&name("writes_total"), "Write requests sent.", &["tenant", "kind", "side", "verb"]),
        refusals: counter(&name("refusals_total"), "Objects that became refused.", &["tenant", "kind", "reason"]),
    }
});

impl Metrics {
    /// For a kind that has been switched off.
    pub(crate) fn forget_counts(&self, tenant: &str, kind: &str) {
        let _ = ["synced", "refused"].map(|state| self.objects.remove_label_values(&[tenant, kind, state]));
        let _ = self.held_deletions.remove_label_values(&[tenant, kind]);
    }
}

pub(super) fn forget_tenant(tenant: &str) {
    let Metrics { ready, objects, held_deletions, token_age, queue_depth, duration, writes, refusals } = &*METRICS;
    [ready, objects, held_deletions, token_age, queue_depth]
        .into_iter()
        .for_each(|family| forget(family, "tenant", tenant));
    [writes, refusals].into_iter().for_each(|family| forget(family, "tenant", tenant));
    forget(duration, "tenant", tenant);
}
