//! The two ways to a tenant: the chart, and a control plane that exists already.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use data_encoding::BASE64;
use serde_json::{Value, json};
use tests::programs::{HELM_4, KUBERNETES};
use tests::scenes::{await_reason, heading, readiness, seen, show, step};
use tests::{Cluster, ClusterOptions, Pki, User, output, repository, yaml};

use super::TEAMS;
use super::tenant::Tenant;
use crate::dist;
use crate::e2e::site::{Site, forward, ready_pod};

pub(super) const CHARTED: &str = "dev";
const ATTACHED: &str = "staging";
const CHARTS_OWN: &str = "flotilla.dev/control-plane=dev";

fn helm(args: &[&str]) -> Result<String> {
    output(Command::new(HELM_4.path("helm")?).args(args).args(["--namespace", TEAMS, "--wait", "--timeout=20m"]))
}

/// Installs or upgrades the packaged chart. Only its images differ from the defaults, besides `values`.
fn deploy(site: &Site, mut values: Value) -> Result<()> {
    values["image"] = site.image("pod-syncer");
    for (part, image) in
        [("etcd", "etcd"), ("apiServer", "kube-apiserver"), ("controllerManager", "kube-controller-manager")]
    {
        values[part]["image"] = site.image(image);
    }
    let (values, chart) =
        (site.scratch.write("tenant.json", values.to_string())?, dist::chart_path(dist::TENANT_CHART));
    helm(&["upgrade", "--install", CHARTED, &chart.display().to_string(), "--values", &values]).map(drop)
}

fn await_sync(site: &Site, name: &str) -> Result<()> {
    await_reason(&site.cluster, ["VirtualCluster", TEAMS, name], "Synced")
        .map(|tenant| seen("site", readiness(&tenant)))
}

/// Connects as the chart's notes say, and then straight to the Service, which outlives the pod.
fn connect(site: &Site) -> Result<Tenant> {
    let encoded = site.cluster.field("Secret", TEAMS, &format!("{CHARTED}-admin"), "/data/kubeconfig")?;
    let mut kubeconfig: Value =
        serde_json::from_slice(&BASE64.decode(encoded.as_str().context("no kubeconfig")?.as_bytes())?)?;
    let mut command = Command::new(KUBERNETES.path("kubectl")?);
    command.args(["--namespace", TEAMS, "port-forward", &format!("service/{CHARTED}"), ":443"]);
    let (_forward, port) = forward(&mut command)?;
    kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://localhost:{port}").into();
    Tenant::connect(CHARTED, &kubeconfig.to_string())?.kubectl(&["get", "--raw", "/api/v1/namespaces/default"])?;

    let address: std::net::IpAddr = show(&site.cluster.get("Service", TEAMS, CHARTED)?, "/spec/clusterIP").parse()?;
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["server"] = format!("https://{}", std::net::SocketAddr::new(address, 443)).into();
    cluster["tls-server-name"] = "localhost".into();
    Tenant::connect(CHARTED, &kubeconfig.to_string())
}

pub(super) fn install(site: &Site) -> Result<Tenant> {
    heading("tenant chart: one `helm install --wait` gives a virtual cluster");
    deploy(site, json!({}))?;
    await_sync(site, CHARTED)?;
    connect(site)
}

fn secrets(site: &Site) -> Result<BTreeMap<String, Value>> {
    let secrets = site.cluster.select("Secret", TEAMS, CHARTS_OWN)?;
    ensure!(secrets.len() == 4, "the chart has {} Secrets", secrets.len());
    Ok(secrets.into_iter().map(|mut secret| (show(&secret, "/metadata/name"), secret["data"].take())).collect())
}

/// Fails unless the certificates and the cluster's identity are the same after `change`.
fn keeping_the_cluster<T>(site: &Site, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let identity = || site.cluster.field("VirtualCluster", TEAMS, CHARTED, "/status/clusterUID");
    let before = (secrets(site)?, identity()?);
    let outcome = change()?;
    await_sync(site, CHARTED)?;
    ensure!(secrets(site)? == before.0, "a certificate was replaced");
    ensure!(identity()? == before.1, "it is another cluster");
    Ok(outcome)
}

pub(super) fn upgrade(site: &Site, tenant: &Tenant) -> Result<()> {
    heading("tenant chart: an upgrade restarts the control plane, and keeps certificates, data and pods");
    let control_plane = |other_than: &Value| ready_pod(&site.cluster, TEAMS, CHARTS_OWN, other_than);
    let (old, store) = (control_plane(&Value::Null)?, tenant.ready_pod("store", &Value::Null)?);
    keeping_the_cluster(site, || {
        deploy(site, json!({"apiServer": {"extraArgs": ["--event-ttl=2h"]}}))?;
        control_plane(&old["metadata"]["uid"])
    })?;
    ensure!(
        tenant.ready_pod("store", &Value::Null)?["metadata"]["uid"] == store["metadata"]["uid"],
        "store-0 was replaced"
    );
    seen(CHARTED, "the same kubeconfig finds the same pod");
    Ok(())
}

/// Also waits for pod-syncer to stop the tenant's pods.
pub(super) fn uninstall(site: &Site) -> Result<()> {
    helm(&["uninstall", CHARTED])?;
    site.cluster.wait_until_gone("VirtualCluster", TEAMS, CHARTED)?;
    site.cluster.wait_until_gone("Pod", TEAMS, &format!("{CHARTED}-0"))
}

pub(super) fn reinstall(site: &Site) -> Result<Tenant> {
    heading("tenant chart: after an uninstall, the next install brings the same cluster back");
    keeping_the_cluster(site, || {
        uninstall(site)?;
        let pods = site.cluster.list("Pod", TEAMS)?;
        ensure!(pods.is_empty(), "{} pods outlived the release", pods.len());
        deploy(site, json!({}))
    })?;
    connect(site)
}

/// Starts a control plane on this machine, and attaches it as docs/pod-syncer-tenants.md says.
pub(super) fn attach(site: &Site) -> Result<(Cluster, Tenant)> {
    step("Attach a second control plane, which runs outside the host");
    let (certificate, key) = Pki::shared().issue("kubelet-client", &[])?;
    let apiserver_args = vec![
        format!("--kubelet-client-certificate={}", site.scratch.write("kubelet-client.crt", certificate)?),
        format!("--kubelet-client-key={}", site.scratch.write("kubelet-client.key", key)?),
        "--kubelet-preferred-address-types=InternalIP".to_owned(),
    ];
    let options = ClusterOptions { service_account_admission: true, apiserver_args };
    let cluster = Cluster::start_with(options)?;
    cluster.start_controller_manager(&[])?;
    let kubelet_client = User { name: "kubelet-client".to_owned(), token: String::new() };
    cluster.grant(
        &kubelet_client,
        "",
        &json!([{"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get", "create"]}]),
    )?;
    let syncer = User::new_limited()?;
    let role = yaml(&std::fs::read_to_string(repository().join("docs/examples/pod-syncer/rights/tenant.yaml"))?)?;
    cluster.grant(&syncer, "", &role["rules"])?;

    site.attach(TEAMS, ATTACHED, &site.expose(&cluster, &syncer.token)?)?;
    await_sync(site, ATTACHED)?;
    let tenant = Tenant::connect(ATTACHED, &User::harness().kubeconfig(cluster.url()))?;
    Ok((cluster, tenant))
}
