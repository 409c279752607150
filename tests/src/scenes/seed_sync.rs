use anyhow::Result;
use serde_json::json;

use super::{apply_example, await_field, await_reason, heading, readiness, seen, show, step};
use crate::Client;

const NAMESPACE: &str = "kubermatic";
const SEED: [&str; 3] = ["Seed", NAMESPACE, "europe"];
const CONFIGURATION: [&str; 3] = ["KubermaticConfiguration", NAMESPACE, "kubermatic"];

/// A Seed, its Secret and the configuration reach the seed cluster, follow an edit, and are cleaned up.
pub fn seed_sync_kubermatic(hub: &Client, edge: &Client, edge_kubeconfig: &str) -> Result<()> {
    heading("seed-sync: a Kubermatic Seed and its configuration are copied to the seed cluster");
    apply_example(hub, "hub", "seed-sync/kubermatic.yaml")?;
    step("Store the edge's kubeconfig, and mark the Seed as initialised, as Kubermatic's operator would");
    hub.apply_secret(NAMESPACE, "kubeconfig-europe", "kubeconfig", edge_kubeconfig)?;
    let initialised = json!({"status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"});
    hub.patch_status("Seed", NAMESPACE, "europe", &json!({"conditions": {"ClusterInitialized": initialised}}))?;
    let configuration = await_field(edge, CONFIGURATION, "/spec/ingress/domain", "kkp.example.com")?;
    seen("edge", format!("Secret {}", show(&edge.get("Secret", NAMESPACE, "kubeconfig-europe")?, "/metadata/name")));
    report_location(edge, "Hamburg")?;
    seen(
        "edge",
        format!("KubermaticConfiguration kubermatic: domain {}", show(&configuration, "/spec/ingress/domain")),
    );

    step("Move the Seed to Frankfurt on the hub");
    let seed = hub.patch("Seed", NAMESPACE, "europe", &json!({"spec": {"location": "Frankfurt"}}))?;
    report_location(edge, "Frankfurt")?;

    step(&format!(
        "Delete the Seed on the hub; {} holds it until the copies are gone",
        show(&seed, "/metadata/finalizers/0")
    ));
    hub.delete("Seed", NAMESPACE, "europe")?;
    hub.wait_until_gone("Seed", NAMESPACE, "europe")?;
    for (name, cluster, configurations) in [("edge", edge, 0), ("hub", hub, 1)] {
        let counts = (cluster.list("Seed", NAMESPACE)?.len(), cluster.list(CONFIGURATION[0], NAMESPACE)?.len());
        anyhow::ensure!(counts == (0, configurations), "the {name} has {counts:?} Seeds and configurations");
        seen(name, format!("Seeds: {}, KubermaticConfigurations: {}", counts.0, counts.1));
    }
    Ok(())
}

fn report_location(edge: &Client, location: &str) -> Result<()> {
    let seed = await_field(edge, SEED, "/spec/location", location)?;
    seen("edge", format!("Seed europe: location {}", show(&seed, "/spec/location")));
    Ok(())
}

/// A rule copies a ConfigMap, and an edit of the copy is undone.
pub fn seed_sync_rules(hub: &Client, edge: &Client, edge_kubeconfig: &str) -> Result<()> {
    heading("seed-sync: a rule copies any object to any number of clusters");
    apply_example(hub, "hub", "seed-sync/rules.yaml")?;
    hub.apply_secret("fleet", "edge-1-kubeconfig", "value", edge_kubeconfig)?;
    seen("hub", readiness(&await_reason(hub, ["ReplicationRule", "fleet", "shared-settings"], "Synced")?));
    let report = || {
        let copy = await_field(edge, ["ConfigMap", "apps", "settings"], "/data", json!({"log-level": "info"}))?;
        seen("edge", format!("ConfigMap apps/settings: {}", copy["data"]));
        anyhow::Ok(())
    };
    report()?;

    step("Someone edits the copy on the edge, and it is put back");
    let edited = edge.patch("ConfigMap", "apps", "settings", &json!({"data": {"log-level": "debug"}}))?;
    seen("edge", format!("ConfigMap apps/settings: {}", edited["data"]));
    report()
}
