use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{apply_example, await_field, heading, readiness, seen, show, step};
use crate::{Client, condition, eventually};

const NAMESPACE: &str = "team-a";

/// A tenant's pod runs on the host, and a deletion on either side reaches the other. The host needs a simulated node.
pub fn pod_syncer(host: &Client, tenant: &Client, tenant_kubeconfig: &str) -> Result<()> {
    heading("pod-syncer: a virtual cluster's pods run on the host");
    apply_example(host, "host", "pod-syncer/1-host.yaml")?;
    host.apply_secret(NAMESPACE, "dev-kubeconfig", "kubeconfig", tenant_kubeconfig)?;
    let cluster = eventually("the VirtualCluster to be ready", || {
        let cluster = host.get("VirtualCluster", NAMESPACE, "dev")?;
        ensure!(condition(&cluster, "Ready")["status"] == "True", "{}", readiness(&cluster));
        Ok(cluster)
    })?;
    seen("host", readiness(&cluster));

    run_pod(host, tenant)?;
    step("Delete the pod in the tenant");
    tenant.delete("Pod", "default", "hello")?;
    report_no_pods(host, tenant)?;

    let copy = run_pod(host, tenant)?;
    step("Delete its copy on the host, as draining the node would");
    host.delete("Pod", NAMESPACE, &show(&copy, "/metadata/name"))?;
    report_no_pods(host, tenant)
}

/// Returns the host's pod.
fn run_pod(host: &Client, tenant: &Client) -> Result<Value> {
    apply_example(tenant, "tenant", "pod-syncer/2-tenant.yaml")?;
    let original = await_field(tenant, ["Pod", "default", "hello"], "/status/phase", "Running")?;
    let copy = host.list("Pod", NAMESPACE)?.pop().context("the host has no pod")?;
    let place = |pod: &Value| ["/status/phase", "/spec/nodeName", "/status/podIP"].map(|field| show(pod, field));
    ensure!(place(&copy) == place(&original), "the two pods differ");
    for (cluster, pod) in [("host", &copy), ("tenant", &original)] {
        let [phase, node, address] = place(pod);
        seen(cluster, format!("Pod {}: {phase} on {node} at {address}", show(pod, "/metadata/name")));
    }
    let node = tenant.get("Node", "", &show(&original, "/spec/nodeName"))?;
    seen(
        "tenant",
        format!("Node {}: Ready={}", show(&node, "/metadata/name"), show(condition(&node, "Ready"), "/status")),
    );
    Ok(copy)
}

fn report_no_pods(host: &Client, tenant: &Client) -> Result<()> {
    tenant.wait_until_gone("Pod", "default", "hello")?;
    for (name, cluster) in [("host", host), ("tenant", tenant)] {
        let count = cluster.list("Pod", if name == "host" { NAMESPACE } else { "default" })?.len();
        ensure!(count == 0, "the {name} still has {count} pods");
        seen(name, format!("Pods: {count}"));
    }
    Ok(())
}
