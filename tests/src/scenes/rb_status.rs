use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{apply_example, await_field, heading, seen, show, step};
use crate::{Client, condition, eventually};

/// Work statuses reach the binding and then the Deployment. `hub` must run no Deployment controller, as in Karmada.
pub fn rb_status(hub: &Client) -> Result<()> {
    heading("rb-status: member clusters' statuses are summed into the user's Deployment");
    apply_example(hub, "hub", "rb-status/deployment.yaml")?;
    apply_example(hub, "hub", "rb-status/works.yaml")?;
    report(hub, 4)?;

    step("The last pod in tokyo becomes ready");
    let set = |field: &str, value: Value| json!({"op": "add", "path": format!("/status/manifestStatuses/0/{field}"), "value": value});
    let patch = [
        set("health", json!("Healthy")),
        set("status/readyReplicas", json!(2)),
        set("status/availableReplicas", json!(2)),
    ];
    hub.patch("Work", "karmada-es-tokyo", "web/status", &json!(patch))?;
    report(hub, 5)
}

fn report(hub: &Client, ready: u64) -> Result<()> {
    let deployment = await_field(hub, ["Deployment", "shop", "web"], "/status/readyReplicas", ready)?;
    let (binding, applied) = eventually("the binding to be fully applied", || {
        let binding = hub.get("ResourceBinding", "shop", "web-deployment")?;
        let applied = show(condition(&binding, "FullyApplied"), "/status");
        ensure!(applied == "True", "it has {}", binding["status"]);
        Ok((binding, applied))
    })?;
    seen("hub", format!("ResourceBinding web-deployment: FullyApplied={applied}"));
    for item in binding["status"]["aggregatedStatus"].as_array().into_iter().flatten() {
        let [cluster, health, ready, all] =
            ["/clusterName", "/health", "/status/readyReplicas", "/status/replicas"].map(|field| show(item, field));
        seen("hub", format!("  {cluster}: {ready} of {all} ready, {health}"));
    }
    let [ready, all] = ["/status/readyReplicas", "/status/replicas"].map(|field| show(&deployment, field));
    seen("hub", format!("Deployment web: {ready} of {all} ready"));
    Ok(())
}
