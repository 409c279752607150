//! Installs the charts, from freshly built images, on a cluster with real nodes, and has each controller do its job.

mod lifecycle;
mod prometheus;
mod site;
mod workloads;

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tests::programs::{HELM_4, KUBERNETES, PROMETHEUS};
use tests::scenes::{self, heading, seen, show};
use tests::{BINARIES, Cluster, ClusterOptions, Scratch, User, output};

use self::site::{NAMESPACE, Site, variable};
use self::workloads::{APPS, TENANTS};
use crate::dist::{self, Shipment};
use crate::run;

/// Namespaces that the run makes in the cluster under test; the last two come from the examples.
const NAMESPACES: [&str; 5] = [NAMESPACE, APPS, TENANTS, "kubermatic", "fleet"];

/// Gets and builds everything, so that the run itself needs no network.
pub(crate) fn prepare() -> Result<Vec<Shipment>> {
    for (bundle, program) in [(&KUBERNETES, "kubectl"), (&HELM_4, "helm"), (&PROMETHEUS, "prometheus")] {
        bundle.path(program)?;
    }
    dist::build(&BINARIES, None, "")
}

pub(crate) fn e2e() -> Result<()> {
    variable("KUBECONFIG", "the kubeconfig of a throw-away cluster with real nodes")?;
    let registry = dist::registry(&variable("E2E_REGISTRY", "a registry that the cluster's nodes pull from")?)?;
    dist::check_can_push()?;
    let (shipments, site) = (prepare()?, Site::connect(registry)?);
    refuse_a_cluster_in_use(&site)?;
    // Real nodes pull images and start containers, which takes minutes on a slow one.
    tests::set_patience(Duration::from_secs(300));

    run_archives(&shipments)?;
    heading("Pushing the images");
    shipments.iter().try_for_each(|shipment| shipment.push_image(&site.registry, &site.tag, true))?;
    exercise(&site, &shipments).inspect_err(|_| {
        for pod in site.cluster.list("Pod", NAMESPACE).unwrap_or_default() {
            let logs = site.logs(NAMESPACE, &pod).unwrap_or_else(|error| format!("{error:#}"));
            eprintln!("\n{}: {}\n{logs}", pod["metadata"]["name"], pod["status"]["containerStatuses"]);
        }
    })?;
    clean_up(&site)?;
    println!("\nThe end-to-end test passed.");
    Ok(())
}

/// The run ends by deleting its namespaces and CRDs, so none may be someone else's.
fn refuse_a_cluster_in_use(site: &Site) -> Result<()> {
    let mut taken = crds(site)?;
    for namespace in NAMESPACES {
        taken.extend(site.cluster.find("Namespace", "", namespace)?.map(|_| format!("namespace {namespace}")));
    }
    ensure!(taken.is_empty(), "the cluster already has {}; use a fresh one", taken.join(", "));
    Ok(())
}

fn crds(site: &Site) -> Result<Vec<String>> {
    let mut crds = site.cluster.list("CustomResourceDefinition", "")?;
    crds.retain(|crd| matches!(crd["spec"]["group"].as_str(), Some("flotilla.dev" | "zelda.io" | "kubermatic.k8c.io")));
    Ok(crds.iter().map(|crd| show(crd, "/metadata/name")).collect())
}

/// The demo, on the programs from the archives alone.
fn run_archives(shipments: &[Shipment]) -> Result<()> {
    heading("The programs in the archives do their jobs outside the checkout");
    let folder = Scratch::new("archives")?;
    for shipment in shipments {
        run(Command::new("tar").arg("-xzf").arg(&shipment.archive).current_dir(folder.path()))?;
    }
    let mut demo = Command::new(std::env::current_exe()?);
    let told = output(demo.arg("demo").env("FLOTILLA_BIN_DIR", folder.path()).current_dir(folder.path()))?;
    seen("local", format!("{} scenes passed", told.lines().filter(|line| line.starts_with("== ")).count()));
    Ok(())
}

fn exercise(site: &Site, shipments: &[Shipment]) -> Result<()> {
    let shipment = |binary: &str| shipments.iter().find(|shipment| shipment.binary == binary).context("not built");
    heading("Installing the charts into a namespace that enforces the restricted Pod Security level");
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    site.cluster
        .create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}))?;
    site.cluster.install_foreign_crds("kubermatic")?;

    // Plays Karmada's API server, which rb-status reaches by a kubeconfig with the shipped rights, and the edge.
    let remote = Cluster::start()?;
    ["karmada", "kubermatic"].into_iter().try_for_each(|project| remote.install_foreign_crds(project))?;
    remote.ensure_namespace("karmada-system")?;
    remote.apply_file("charts/rb-status/karmada-rbac.yaml")?;
    let request = json!({"spec": {"expirationSeconds": 86_400}});
    let token = show(&remote.post("ServiceAccount", "karmada-system", "rb-status/token", &request)?, "/status/token");
    site.cluster.apply_secret(NAMESPACE, "karmada", "kubeconfig", &site.expose(&remote, &token)?)?;

    for shipment in shipments {
        let values = match shipment.binary.as_str() {
            "rb-status" => {
                json!({"kubeconfig": {"secretName": "karmada"}, "leaderElection": {"namespace": "karmada-system"}})
            }
            _ => json!({}),
        };
        site.deploy(shipment, values)?;
        seen("site", format!("{} is ready", shipment.binary));
    }

    scenes::rb_status(&remote)?;
    let edge_kubeconfig = site.expose(&remote, &User::harness().token)?;
    scenes::seed_sync_kubermatic(&site.cluster, &remote, &edge_kubeconfig)?;
    scenes::seed_sync_rules(&site.cluster, &remote, &edge_kubeconfig)?;
    workloads::zservice(site)?;
    let tenant = Cluster::start_with(ClusterOptions { service_account_admission: true, ..ClusterOptions::default() })?;
    tenant.start_controller_manager(&[])?;
    workloads::pod_syncer(site, &tenant)?;

    lifecycle::fail_over_and_upgrade(site, shipment("zservice")?)?;
    prometheus::scrape(site, shipments)?;
    // Their finalizers need seed-sync.
    for (kind, name) in [("ReplicationRule", "shared-settings"), ("SpokeCluster", "edge-1")] {
        site.cluster.delete(kind, "fleet", name)?;
        site.cluster.wait_until_gone(kind, "fleet", name)?;
    }
    lifecycle::uninstall(site)
}

fn clean_up(site: &Site) -> Result<()> {
    let crds = crds(site)?;
    let namespaces = NAMESPACES.into_iter().map(|name| ("Namespace", name));
    for (kind, name) in namespaces.chain(crds.iter().map(|name| ("CustomResourceDefinition", name.as_str()))) {
        site.cluster.delete(kind, "", name)?;
        site.cluster.wait_until_gone(kind, "", name)?;
    }
    Ok(())
}
