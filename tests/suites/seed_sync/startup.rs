//! Flags, and which front ends run.

use anyhow::{Result, ensure};
use serde_json::json;
use tests::{Binary, Cluster, User, condition, eventually, eventually_eq};

use crate::clusters::{event, hub};

#[test]
fn auto_starts_each_front_end_when_its_crds_appear() -> Result<()> {
    let cluster = Cluster::start()?;
    let unready = |controller: &Binary, cause: &str| {
        eventually("readiness to name the cause", || {
            let (code, body) = controller.probe("/readyz")?;
            ensure!(code != 200 && body.contains(cause), "{body}");
            Ok(())
        })
    };
    let auto = Binary::spawn("seed-sync", cluster.url(), &User::new_admin()?, &[])?;
    unready(&auto, "seed-sync crds")?;

    cluster.install_own_crds("seed-sync")?;
    cluster.apply_file("docs/examples/seed-sync/rules.yaml")?;
    let reason = || Ok(condition(&cluster.get("SpokeCluster", "fleet", "edge-1")?, "Ready")["reason"].clone());
    eventually_eq("the spoke's status", "SecretMissing", reason)?;
    auto.wait_until_ready()?;
    unready(
        &Binary::spawn("seed-sync", cluster.url(), &User::new_admin()?, &["--mode=both", "--namespaces=none"])?,
        "does not serve seeds",
    )?;

    cluster.install_foreign_crds("kubermatic")?;
    cluster.apply_file("docs/examples/seed-sync/kubermatic.yaml")?;
    let initialised = json!({"ClusterInitialized": {"status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"}});
    cluster.patch_status("Seed", "kubermatic", "europe", &json!({"conditions": initialised}))?;
    event(&cluster, "kubermatic", "europe", "ReconcilingFailed", "kubeconfig-europe does not exist").map(drop)
}

#[test]
fn a_bad_flag_stops_the_start_with_one_sentence() -> Result<()> {
    for (args, cure) in [
        (&["--mode=all"][..], "kubermatic"),
        (&["--hub-id=a,b"], "label value"),
        (&["--kubermatic-namespace=A"], "lower-case"),
        (&["--mode=kubermatic", "--capi-discovery"], "--mode=rules"),
    ] {
        let mut command = Binary::command("seed-sync")?;
        command.arg("--kubeconfig").arg(hub()?.kubeconfig_path()).args(args);
        let output =
            command.args(["--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0"]).output()?;
        let message = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && message.lines().count() == 1 && message.contains(cure), "{message}");
    }
    Ok(())
}
