//! Installing a release's charts, and upgrading them with the earlier release's values.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tests::programs::HELM_4;
use tests::{Cluster, Scratch, output};

use super::release::Release;
use super::surface::{items, text};

/// The namespace of the releases that have default values and hold the CRDs.
const PLAIN: &str = "flotilla";
/// The namespace of those that turn most options on.
const OPTIONS: &str = "flotilla-options";

/// Installs or upgrades both releases of a chart, with every value spelled out as `values_of` has it.
pub(super) fn deploy(cluster: &Cluster, binary: &str, release: &Release, values_of: &Release) -> Result<()> {
    let on = json!({"enabled": true});
    let options = json!({
        "crds": {"enabled": false}, "replicaCount": 2, "namespaces": [OPTIONS], "watchLabelSelector": "tier=a",
        "networkPolicy": on, "monitoring": {"dashboard": on}, "commonLabels": {"team": "a"}, "podLabels": {"tier": "a"},
    });
    let scratch = Scratch::new("helm")?;
    for (namespace, values) in [(PLAIN, json!({})), (OPTIONS, options)] {
        let mut helm = Command::new(HELM_4.path("helm")?);
        helm.args(["upgrade", "--install", "--create-namespace", "--namespace", namespace, binary]);
        helm.arg(release.chart(binary)).arg("--values").arg(values_of.chart(binary).join("values.yaml"));
        helm.args(["--values", &scratch.write("values.json", values.to_string())?]);
        output(helm.env("KUBECONFIG", cluster.kubeconfig_path()).env("HELM_CACHE_HOME", scratch.path()))?;
    }
    Ok(())
}

/// The flags that the release with default values gives its controller, but for those that only a pod can fill in.
pub(super) fn flags(cluster: &Cluster, binary: &str) -> Result<Vec<String>> {
    let args = cluster.field("Deployment", PLAIN, binary, "/spec/template/spec/containers/0/args")?;
    Ok(items(&args).iter().map(text).filter(|arg| !arg.contains("$(")).map(str::to_owned).collect())
}

/// Whether an object is a pod or ReplicaSet of the controllers themselves, which an upgrade does replace.
pub(super) fn is_replaced_by_upgrade(object: &Value) -> bool {
    [PLAIN, OPTIONS].contains(&text(&object["metadata"]["namespace"]))
        && ["Pod", "ReplicaSet"].contains(&text(&object["kind"]))
}
