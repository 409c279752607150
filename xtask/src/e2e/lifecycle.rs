//! One release's life: a second replica, the loss of the leader, an upgrade under load, and the uninstall.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::scenes::{await_field, heading, seen, show, step};
use tests::{BINARIES, eventually, eventually_eq};

use super::site::{NAMESPACE, Site};
use super::workloads::{APPS, WEB};
use crate::dist::Shipment;

fn names(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(|pod| show(pod, "/metadata/name")).collect()
}

/// The name of the pod that holds zservice's Lease.
fn leader(site: &Site) -> Result<String> {
    let holder = site.cluster.field("Lease", NAMESPACE, "zservice", "/spec/holderIdentity")?;
    Ok(holder.as_str().and_then(|holder| holder.split_once('_')).context("nobody leads")?.0.to_owned())
}

/// Makes a change that only a working zservice can carry out. It touches the Service, so that no pod restarts.
fn change(site: &Site, port: u16) -> Result<()> {
    site.cluster.patch(WEB[0], APPS, "web", &json!({"spec": {"ports": [{"port": port}]}}))?;
    await_field(&site.cluster, ["Service", APPS, "web"], "/spec/ports/0/port", port).map(drop)
}

pub(super) fn fail_over_and_upgrade(site: &Site, zservice: &Shipment) -> Result<()> {
    heading("zservice: failover, and an upgrade while work goes on");
    change(site, 1000)?;
    let bystanders = || {
        let others = BINARIES.into_iter().filter(|binary| *binary != "zservice").map(|binary| site.pods(binary));
        let pods =
            others.chain([site.cluster.select("Pod", APPS, "zelda.io/service=web")]).collect::<Result<Vec<_>>>()?;
        anyhow::Ok(names(&pods.concat()))
    };
    let before = bystanders()?;

    step("Scale to two replicas, and delete the leader");
    site.deploy(zservice, json!({"replicaCount": 2}))?;
    eventually_eq("two ready replicas", 2, || Ok(site.pods("zservice")?.len()))?;
    let first = eventually("a leader", || leader(site))?;
    site.cluster.delete("Pod", NAMESPACE, &first)?;
    let second = eventually("another leader", || {
        leader(site).and_then(|name| (name != first).then_some(name).context("the same"))
    })?;
    change(site, 1001)?;
    seen("site", format!("{second} leads after {first}, and works"));

    step("Upgrade this chart alone, with a change every second");
    let (old, upgraded) = (names(&site.pods("zservice")?), AtomicBool::new(false));
    let changes = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let ports = (2000..4000).take_while(|_| !upgraded.load(Ordering::SeqCst));
            ports
                .map(|port| change(site, port).inspect(|()| std::thread::sleep(Duration::from_secs(1))))
                .collect::<Result<Vec<_>>>()
        });
        let upgrade = site.deploy(zservice, json!({"replicaCount": 2, "log": {"level": "debug"}})).and_then(|()| {
            eventually("a new pod to lead", || {
                (!old.contains(&leader(site)?) && old.is_disjoint(&names(&site.pods("zservice")?)))
                    .then_some(())
                    .context("an old one runs")
            })
        });
        upgraded.store(true, Ordering::SeqCst);
        upgrade.and(load.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    change(site, 1002)?;
    ensure!(bystanders()? == before, "the upgrade replaced pods that are not zservice's own");
    seen("site", format!("{} changes were carried out meanwhile; no other pod was replaced", changes.len()));
    Ok(())
}

pub(super) fn uninstall(site: &Site, binaries: &[&str]) -> Result<()> {
    heading("Uninstalling leaves CRDs, their objects and the workloads");
    for &binary in binaries {
        for pod in site.pods(binary)? {
            ensure!(
                pod["status"]["containerStatuses"][0]["restartCount"] == 0,
                "{} restarted",
                pod["metadata"]["name"]
            );
        }
        site.helm(&["uninstall", binary, "--wait", "--timeout=5m"])?;
    }
    eventually_eq("the controllers to end", 0, || Ok(site.cluster.list("Pod", NAMESPACE)?.len()))?;
    let roles = site.cluster.select("ClusterRole", "", "app.kubernetes.io/part-of=flotilla")?;
    ensure!(roles.is_empty(), "roles are left: {:?}", names(&roles));
    Ok(())
}

pub(super) fn workloads_remain(site: &Site) -> Result<()> {
    site.cluster.get(WEB[0], APPS, "web")?;
    let deployment = await_field(&site.cluster, ["Deployment", APPS, "web"], "/status/readyReplicas", 1)?;
    seen("site", format!("ZService web is still there, with {} pod ready", deployment["status"]["readyReplicas"]));
    Ok(())
}
