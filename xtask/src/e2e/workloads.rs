//! What only a real kubelet can show.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tests::scenes::{await_field, await_reason, heading, readiness, seen, step};
use tests::{Cluster, ClusterOptions, User, eventually};

use super::site::Site;

pub(super) const APPS: &str = "flotilla-e2e-apps";
pub(super) const TENANTS: &str = "flotilla-e2e-tenants";
pub(super) const WEB: [&str; 3] = ["ZService", APPS, "web"];

/// Ends at once on SIGTERM, which a shell that is a container's first process would ignore.
const IDLE: &str = "trap exit TERM; sleep 86400 & wait";

pub(super) fn zservice(site: &Site) -> Result<()> {
    heading("zservice: pods really start, and a bad image is named");
    let (host, prefix) = site.registry.split_once('/').unwrap_or((&site.registry, ""));
    let mut registry = json!({"host": host});
    if !prefix.is_empty() {
        registry["pathPrefix"] = prefix.into();
    }
    let main = json!({"name": "main", "command": ["sh", "-c", IDLE]});
    site.cluster.ensure_namespace(APPS)?;
    for (kind, name, spec) in [
        ("ZRegistry", "local", registry),
        ("ZProject", "busybox", json!({"registry": "local"})),
        ("ZRunTemplate", "idle", json!({"template": {"spec": {"containers": [main]}}})),
        ("ZService", "web", json!({"project": "busybox", "version": "latest", "runTemplate": "idle"})),
        ("ZService", "broken", json!({"project": "busybox", "version": "no-such-tag"})),
    ] {
        let metadata = json!({"namespace": APPS, "name": name});
        site.cluster
            .apply(&json!({"apiVersion": "zelda.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}))?;
    }
    seen("site", readiness(&await_reason(&site.cluster, WEB, "Available")?));
    seen("site", readiness(&await_reason(&site.cluster, ["ZService", APPS, "broken"], "ImagePullBackOff")?));
    site.cluster.delete("ZService", APPS, "broken")?;
    site.cluster.wait_until_gone("Deployment", APPS, "broken")
}

pub(super) fn pod_syncer(site: &Site) -> Result<()> {
    heading("pod-syncer: a tenant's pod really runs, with its ConfigMap mounted");
    let tenant = &Cluster::start_with(ClusterOptions { service_account_admission: true, ..ClusterOptions::default() })?;
    tenant.start_controller_manager(&[])?;
    site.cluster.ensure_namespace(TENANTS)?;
    site.attach(TENANTS, "dev", &site.expose(tenant, &User::harness().token)?)?;
    let greeting = format!("hello from {}", site.tag);
    let metadata = json!({"namespace": "default", "name": "hello"});
    tenant.create(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"greeting": greeting}}),
    )?;
    tenant.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {
        "volumes": [{"name": "config", "configMap": {"name": "hello"}}],
        "containers": [{
            "name": "main", "image": site.busybox(), "volumeMounts": [{"name": "config", "mountPath": "/config"}],
            "command": ["sh", "-c", format!("cat /config/greeting; echo; {IDLE}")],
        }],
    }}))?;
    let pod = await_field(tenant, ["Pod", "default", "hello"], "/status/phase", "Running")?;
    seen("tenant", format!("Pod hello: Running on {} at {}", pod["spec"]["nodeName"], pod["status"]["podIP"]));
    let logs = eventually("the pod's output", || {
        let logs =
            site.logs(TENANTS, &site.cluster.list("Pod", TENANTS)?.pop().context("there is no host pod")?, "main")?;
        ensure!(logs.contains(&greeting), "it printed {logs:?}");
        Ok(logs)
    })?;
    seen("site", format!("its log: {}", logs.trim()));

    step("Delete the pod in the tenant, and then the VirtualCluster");
    tenant.delete("Pod", "default", "hello")?;
    tenant.wait_until_gone("Pod", "default", "hello")?;
    ensure!(site.cluster.list("Pod", TENANTS)?.is_empty(), "the host pod outlived the tenant's");
    site.detach(TENANTS, "dev")
}
