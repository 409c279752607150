//! Installs the charts, from freshly built images, on a cluster with real nodes, and has each controller do its job.

mod lifecycle;
mod prometheus;
mod site;
mod stand_ins;
mod tenants;
mod volumes;
mod workloads;

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tests::programs::{HELM_4, KUBERNETES, PROMETHEUS};
use tests::scenes::{self, heading, seen, show, step};
use tests::{BINARIES, Cluster, Scratch, User, output, repository};

use self::site::{NAMESPACE, Site, variable};
use self::tenants::TEAMS;
use self::volumes::STORAGE;
use self::workloads::{APPS, TENANTS};
use crate::dist::{self, Shipment};
use crate::run;

/// Namespaces that the run makes in the cluster under test; the last two come from the examples.
const NAMESPACES: [&str; 7] = [NAMESPACE, APPS, TENANTS, TEAMS, STORAGE, "kubermatic", "fleet"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only get and build what a run needs
    #[arg(long)]
    prepare: bool,
    /// Run only these steps, and build and install only their controllers [default: all]
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    only: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Step {
    Archives,
    PodSyncer,
    Tenants,
    RbStatus,
    SeedSync,
    Zservice,
    Prometheus,
}

impl Step {
    fn binaries(self) -> &'static [&'static str] {
        match self {
            Self::Archives | Self::Prometheus => &BINARIES,
            Self::PodSyncer | Self::Tenants => &["pod-syncer"],
            Self::RbStatus => &["rb-status"],
            Self::SeedSync => &["seed-sync"],
            Self::Zservice => &["zservice"],
        }
    }
}

impl Options {
    fn has(&self, step: Step) -> bool {
        self.only.is_empty() || self.only.contains(&step)
    }

    fn binaries(&self) -> Vec<&'static str> {
        let is_needed =
            |binary: &&str| self.only.is_empty() || self.only.iter().any(|step| step.binaries().contains(binary));
        BINARIES.into_iter().filter(is_needed).collect()
    }
}

/// Gets and builds everything, so that the run itself needs no network.
fn prepare(options: &Options) -> Result<Vec<Shipment>> {
    for (bundle, program) in [(&KUBERNETES, "kubectl"), (&HELM_4, "helm"), (&PROMETHEUS, "prometheus")] {
        bundle.path(program)?;
    }
    let prebuilt = std::env::var_os("FLOTILLA_BIN_DIR").map(|folder| repository().join(folder));
    dist::build_what_changed(&options.binaries(), prebuilt.as_deref())
}

pub(crate) fn e2e(options: &Options) -> Result<()> {
    if options.prepare {
        return prepare(options).map(drop);
    }
    variable("KUBECONFIG", "the kubeconfig of a throw-away cluster with real nodes")?;
    let registry = dist::registry(&variable("E2E_REGISTRY", "a registry that the cluster's nodes pull from")?)?;
    dist::check_can_push()?;
    let (shipments, site) = (prepare(options)?, Site::connect(registry)?);
    refuse_a_cluster_in_use(&site)?;
    // Real nodes pull images and start containers, which takes minutes on a slow one.
    tests::set_patience(Duration::from_secs(600));

    heading("Pushing the images");
    shipments.iter().try_for_each(|shipment| shipment.push_image(&site.registry, &site.tag, true))?;
    exercise(&site, &shipments, options).inspect_err(|_| print_logs(&site))?;
    clean_up(&site)?;
    println!("\nThe end-to-end test passed{}.", if options.only.is_empty() { "" } else { ", in the chosen steps" });
    Ok(())
}

fn print_logs(site: &Site) {
    for namespace in [TEAMS, NAMESPACE] {
        for pod in site.cluster.list("Pod", namespace).unwrap_or_default() {
            let lists = ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].as_array());
            for container in lists.into_iter().flatten().flatten() {
                let logs = site.logs(namespace, &pod, &show(container, "/name"));
                eprintln!(
                    "\n{}: {container}\n{}",
                    pod["metadata"]["name"],
                    logs.unwrap_or_else(|error| format!("{error:#}"))
                );
            }
        }
    }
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

fn exercise(site: &Site, shipments: &[Shipment], options: &Options) -> Result<()> {
    heading("Charts go into namespaces that enforce the restricted Pod Security level");
    site.create_restricted_namespace(NAMESPACE)?;
    let (syncer, others): (Vec<_>, Vec<_>) = shipments.iter().partition(|shipment| shipment.binary == "pod-syncer");
    syncer.into_iter().try_for_each(|shipment| site.deploy(shipment, json!({})))?;
    let rest = || exercise_controllers(site, shipments, &others, options);
    let _remote = if options.has(Step::Tenants) { tenants::exercise(site, rest)? } else { rest()? };
    lifecycle::uninstall(site, &options.binaries())?;
    if options.has(Step::Zservice) { lifecycle::workloads_remain(site) } else { Ok(()) }
}

/// Plays Karmada's API server, which rb-status reaches by a kubeconfig with the shipped rights, and the edge.
fn start_remote(site: &Site) -> Result<Cluster> {
    site.cluster.install_foreign_crds("kubermatic")?;
    let remote = Cluster::start()?;
    ["karmada", "kubermatic"].into_iter().try_for_each(|project| remote.install_foreign_crds(project))?;
    remote.ensure_namespace("karmada-system")?;
    remote.apply_file("charts/rb-status/karmada-rbac.yaml")?;
    let request = json!({"spec": {"expirationSeconds": 86_400}});
    let token = show(&remote.post("ServiceAccount", "karmada-system", "rb-status/token", &request)?, "/status/token");
    site.cluster.apply_secret(NAMESPACE, "karmada", "kubeconfig", &site.expose(&remote, &token)?)?;
    Ok(remote)
}

/// Every step but the tenants'. Returns the server that rb-status needs until it is uninstalled.
fn exercise_controllers(
    site: &Site,
    shipments: &[Shipment],
    to_install: &[&Shipment],
    options: &Options,
) -> Result<Cluster> {
    if options.has(Step::Archives) {
        run_archives(shipments)?;
    }
    let remote = start_remote(site)?;
    for shipment in to_install {
        let values = match shipment.binary.as_str() {
            "rb-status" => {
                json!({"kubeconfig": {"secretName": "karmada"}, "leaderElection": {"namespace": "karmada-system"}})
            }
            _ => json!({}),
        };
        step(&format!("Install {}'s chart", shipment.binary));
        site.deploy(shipment, values)?;
    }
    if options.has(Step::RbStatus) {
        scenes::rb_status(&remote)?;
    }
    if options.has(Step::SeedSync) {
        let edge_kubeconfig = site.expose(&remote, &User::harness().token)?;
        scenes::seed_sync_kubermatic(&site.cluster, &remote, &edge_kubeconfig)?;
        scenes::seed_sync_rules(&site.cluster, &remote, &edge_kubeconfig)?;
    }
    if options.has(Step::PodSyncer) {
        workloads::pod_syncer(site)?;
    }
    if options.has(Step::Zservice) {
        workloads::zservice(site)?;
        let zservice = shipments.iter().find(|shipment| shipment.binary == "zservice");
        lifecycle::fail_over_and_upgrade(site, zservice.context("not built")?)?;
    }
    if options.has(Step::Prometheus) {
        prometheus::scrape(site, shipments)?;
    }
    if options.has(Step::SeedSync) {
        // Their finalizers need seed-sync.
        for (kind, name) in [("ReplicationRule", "shared-settings"), ("SpokeCluster", "edge-1")] {
            site.cluster.delete(kind, "fleet", name)?;
            site.cluster.wait_until_gone(kind, "fleet", name)?;
        }
    }
    Ok(remote)
}

fn clean_up(site: &Site) -> Result<()> {
    let crds = crds(site)?;
    let namespaces = NAMESPACES.into_iter().map(|name| ("Namespace", name));
    for (kind, name) in namespaces.chain(crds.iter().map(|name| ("CustomResourceDefinition", name.as_str()))) {
        // A step that did not run has made no namespace.
        if site.cluster.find(kind, "", name)?.is_some() {
            site.cluster.delete(kind, "", name)?;
            site.cluster.wait_until_gone(kind, "", name)?;
        }
    }
    volumes::remove(site)
}
