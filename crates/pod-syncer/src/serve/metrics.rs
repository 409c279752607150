//! The series of each tenant's DNS and kubelet API.

use std::sync::LazyLock;

use common::metrics::{counter, forget, gauge};
use prometheus::{IntCounterVec, IntGaugeVec};

pub(super) struct Metrics {
    pub listening: IntGaugeVec,
    pub dns_answers: IntCounterVec,
    pub dns_held: IntGaugeVec,
    pub dns_forwarding: IntGaugeVec,
    pub kubelet_requests: IntCounterVec,
    pub streams: IntGaugeVec,
}

pub(super) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let (name, tenant) = (|suffix: &str| format!("flotilla_pod_syncer_{suffix}"), &["tenant"]);
    Metrics {
        listening: gauge(&name("ports_listening"), "1 while this replica listens on the tenant's ports.", tenant),
        dns_answers: counter(&name("dns_answers_total"), "DNS queries answered.", &["tenant", "code"]),
        dns_held: gauge(&name("dns_held_queries"), "Queries from addresses that no pod has yet.", tenant),
        dns_forwarding: gauge(&name("dns_forwarded_queries"), "Queries that wait for an upstream server.", tenant),
        kubelet_requests: counter(&name("kubelet_requests_total"), "Kubelet API calls.", &["tenant", "route", "code"]),
        streams: gauge(&name("streams"), "Open log, exec, attach and port-forward streams.", tenant),
    }
});

pub(super) fn forget_tenant(tenant: &str) {
    let Metrics { listening, dns_answers, dns_held, dns_forwarding, kubelet_requests, streams } = &*METRICS;
    [listening, dns_held, dns_forwarding, streams].into_iter().for_each(|family| forget(family, "tenant", tenant));
    [dns_answers, kubelet_requests].into_iter().for_each(|family| forget(family, "tenant", tenant));
}
