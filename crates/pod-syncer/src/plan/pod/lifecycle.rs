//! When a pod is created, bound and deleted, on which side, and with how much grace.

use serde::Deserialize;

use super::Source;
use crate::plan::object::Object;

/// How far a pod has come.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Progress {
    phase: String,
    reason: String,
    start_time: Option<String>,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

impl Progress {
    pub(crate) fn of(pod: &Object) -> Self {
        pod.status()
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Whether a kubelet has taken the pod on, so that running it again could repeat its work.
    pub(crate) fn has_started(&self) -> bool {
        self.start_time.is_some() || self.phase == "Running" || self.is_finished()
    }

    pub(super) fn addresses(self) -> impl Iterator<Item = String> {
        self.pod_ips.into_iter().map(|address| address.ip)
    }
}

pub(crate) fn has_reason(pod: &Object, reason: &str) -> bool {
    Progress::of(pod).reason == reason
}

/// What to do about a live tenant pod without a host pod.
#[derive(Debug, PartialEq)]
pub(crate) enum Missing {
    Create,
    /// It has finished, and stays as a record.
    Keep,
    /// It ran, and must not run twice: end it, so that its controller replaces it.
    End,
}

/// `last_seen` is its host pod, if we saw that go.
pub(crate) fn without_host(tenant: &Object, last_seen: Option<&Object>) -> Missing {
    let progress = Progress::of(tenant);
    if progress.is_finished() {
        Missing::Keep
    } else if progress.has_started() || last_seen.is_some_and(|host| Progress::of(host).has_started()) {
        Missing::End
    } else {
        Missing::Create
    }
}

/// Whether a scheduler in the tenant has yet to pick the pod's node.
pub(crate) fn awaits_tenant_scheduler(source: Source<'_>) -> bool {
    source.pod.node().is_none() && !is_ours_to_schedule(source)
}

pub(crate) fn is_ours_to_schedule(source: Source<'_>) -> bool {
    let scheduler = source.spec.scheduler_name.as_deref().unwrap_or_default();
    !source.settings.tenant_schedules() && matches!(scheduler, "" | "default-scheduler")
}

/// How the nodes of a pod and its host pod relate.
#[derive(Debug, PartialEq)]
pub(crate) enum Binding<'a> {
    /// They agree, or the host has yet to pick one.
    Settled,
    Bind(&'a str),
    /// The tenant picked another node, and the host pod has not started: replace it with a pinned one.
    Repin,
    /// The host pod runs on a node that the tenant does not believe in.
    Fail,
}

/// `pin` is the node that the host pod was made for.
pub(crate) fn binding<'a>(tenant: &Object, host: &'a Object, pin: Option<&str>) -> Binding<'a> {
    match (tenant.node(), host.node()) {
        (None, None) => Binding::Settled,
        (None, Some(node)) => Binding::Bind(node),
        (Some(wanted), actual) if actual.or(pin) == Some(wanted) => Binding::Settled,
        _ if Progress::of(host).has_started() => Binding::Fail,
        _ => Binding::Repin,
    }
}

/// The grace period of a delete request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grace {
    /// The pod's own.
    Default,
    Seconds(i64),
}

/// The delete to send to the host pod of a terminating pod, unless it has been sent.
pub(crate) fn host_deletion(tenant: &Object, host: &Object) -> Option<Grace> {
    // A tenant may forget its pod at once, but only the kubelet knows when the containers have stopped.
    let asked = tenant.meta.deletion_grace_period_seconds.filter(|seconds| *seconds > 0);
    match (asked, host.is_terminating()) {
        (None, false) => Some(Grace::Default),
        (None, true) => None,
        (Some(seconds), false) => Some(Grace::Seconds(seconds)),
        (Some(seconds), true) => {
            (Some(seconds) < host.meta.deletion_grace_period_seconds).then_some(Grace::Seconds(seconds))
        }
    }
}

/// The grace period with which to delete a live tenant pod because the host is deleting its copy.
pub(crate) fn tenant_deletion(tenant: &Object, host: &Object) -> Option<i64> {
    let grace = host.meta.deletion_grace_period_seconds.unwrap_or(0);
    let progress = Progress::of(tenant);
    // Without grace the host pod is as good as gone, and a pod that never started is then made again.
    let will_be_restored = grace == 0 && !progress.has_started() && !Progress::of(host).has_started();
    (host.is_terminating() && !progress.is_finished() && !will_be_restored).then_some(grace.max(1))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::{pod::project, testing::wire};

    fn pod(node: Option<&str>, phase: &str, grace: Option<i64>) -> Object {
        let deleted = grace.map(|_| "2026-01-01T00:00:00Z");
        project(wire(json!({
            "metadata": {"deletionTimestamp": deleted, "deletionGracePeriodSeconds": grace},
            "spec": {"nodeName": node}, "status": {"phase": phase},
        })))
    }

    #[test]
    fn a_pod_that_started_is_never_made_again() {
        let (pending, running) = (pod(None, "Pending", None), pod(None, "Running", None));
        let pulling = project(wire(json!({"status": {"phase": "Pending", "startTime": "2026-01-01T00:00:00Z"}})));
        assert_eq!(without_host(&pending, None), Missing::Create);
        assert_eq!(without_host(&pending, Some(&pending)), Missing::Create);
        assert_eq!(without_host(&pending, Some(&running)), Missing::End);
        assert_eq!(without_host(&pulling, None), Missing::End);
        assert_eq!(without_host(&pod(None, "Succeeded", None), Some(&running)), Missing::Keep);
    }

    #[test]
    fn differing_nodes_replace_a_host_pod_only_before_it_starts() {
        for (tenant, host, phase, pin, expected) in [
            (None, None, "Pending", None, Binding::Settled),
            (None, Some("a"), "Running", None, Binding::Bind("a")),
            (Some("a"), Some("a"), "Running", None, Binding::Settled),
            (Some("a"), None, "Pending", Some("a"), Binding::Settled),
            (Some("a"), None, "Pending", None, Binding::Repin),
            (Some("a"), Some("b"), "Pending", None, Binding::Repin),
            (Some("a"), Some("b"), "Running", Some("a"), Binding::Fail),
        ] {
            assert_eq!(binding(&pod(tenant, "Pending", None), &pod(host, phase, None), pin), expected);
        }
    }

    #[test]
    fn the_host_follows_the_tenants_grace_but_is_never_forced() {
        for (tenant, host, expected) in [
            (20, None, Some(Grace::Seconds(20))),
            (20, Some(20), None),
            (5, Some(20), Some(Grace::Seconds(5))),
            (30, Some(20), None),
            (0, None, Some(Grace::Default)),
            (0, Some(20), None),
        ] {
            assert_eq!(host_deletion(&pod(None, "Running", Some(tenant)), &pod(None, "Running", host)), expected);
        }
    }

    #[test]
    fn a_host_deletion_reaches_the_tenant_unless_its_pod_finished_or_can_be_restored() {
        for (phase, grace, expected) in [
            ("Running", None, None),
            ("Running", Some(7), Some(7)),
            ("Pending", Some(7), Some(7)),
            ("Running", Some(0), Some(1)),
            ("Pending", Some(0), None),
            ("Succeeded", Some(0), None),
        ] {
            assert_eq!(
                tenant_deletion(&pod(None, phase, None), &pod(None, phase, grace)),
                expected,
                "{phase} {grace:?}"
            );
        }
    }
}
