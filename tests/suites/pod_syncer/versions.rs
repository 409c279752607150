//! A host and a tenant of different Kubernetes versions, whichever version the rest of the run uses.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::programs::Version;
use tests::{Cluster, ClusterOptions, condition, eventually, eventually_eq};

use crate::world::{TenantCluster, World, apply_in, host, name_of};

const DEPLOYMENT: &str =
    "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: 'app:1'}]}}}}";
/// Puts the copy in another QoS class than the original. Newer servers refuse a status that changes the class.
const LIMITS: &str =
    "{kind: LimitRange, metadata: {name: limits}, spec: {limits: [{type: Container, default: {cpu: 100m}}]}}";

fn host_of(version: Version) -> Result<&'static Cluster> {
    if host()?.minor_version()? == version.minor {
        return host();
    }
    let options = ClusterOptions { service_account_admission: true, ..ClusterOptions::default() };
    let host = Cluster::start_version(Some(version), options)?;
    host.install_own_crds("pod-syncer")?;
    Ok(Box::leak(Box::new(host)))
}

/// `dropped` is what the `VirtualCluster` should list as lost on the way up.
fn a_deployment_becomes_ready_and_then_writes_stop(host: Version, tenant: Version, dropped: Value) -> Result<()> {
    let cluster = TenantCluster::of_version(Some(tenant), &[])?;
    cluster.start_controller_manager(&["--controllers=deployment,replicaset,serviceaccount"])?;
    let mut world = World::undeclared_on(host_of(host)?, cluster, &[])?;
    assert_eq!((world.host.minor_version()?, world.cluster.minor_version()?), (host.minor, tenant.minor));
    apply_in(world.host, &world.home, LIMITS)?;
    world.declare("")?;
    world.apply(DEPLOYMENT)?;
    let pod = eventually("a pod", || world.cluster.list("Pod", &world.ns)?.pop().context("there is none"))?;
    let name = name_of(&pod);
    world.start_copy(name, &world.host_node(json!({}))?)?;

    // What the newest kubelet adds. Each server drops what it does not know.
    let mut app = world.copy("Pod", name)?["status"]["containerStatuses"][0].take();
    app["resources"] = json!({"limits": {"cpu": "100m"}});
    app["stopSignal"] = "SIGTERM".into();
    let ready = json!({"type": "Ready", "status": "True", "observedGeneration": 1});
    let status = json!({"observedGeneration": 1, "conditions": [ready], "containerStatuses": [app], "message": "seen"});
    world.patch_copy("Pod", &format!("{name}/status"), json!({"status": status}))?;
    world.shows("Pod", name, "/status/message", "seen")?;
    world.shows("Deployment", "web", "/status/availableReplicas", 1)?;
    eventually_eq("the dropped fields", dropped, || Ok(world.declared()?["status"]["droppedPodStatusFields"].take()))?;

    world.settle()?;
    let (pod, earlier) = (world.running(name)?, world.cluster.writes(&world.user)?);
    assert_eq!(condition(&pod, "Ready")["status"], "True");
    assert_eq!(pod["status"]["observedGeneration"], Value::Null);
    assert_ne!(pod["status"]["qosClass"], world.copy("Pod", name)?["status"]["qosClass"]);
    assert!(earlier.iter().all(|write| write.code != 422), "the tenant refused a write: {earlier:?}");
    world.restart(|_| Ok(()))?;
    world.syncing()?;
    world.settle()?;
    assert_eq!(world.cluster.writes(&world.user)?, earlier);
    Ok(())
}

#[test]
fn an_old_tenant_on_a_new_host_goes_without_the_fields_that_it_drops() -> Result<()> {
    let dropped = json!([".containerStatuses.stopSignal"]);
    a_deployment_becomes_ready_and_then_writes_stop(Version::NEWEST, Version::OLDEST, dropped)
}

#[test]
fn a_new_tenant_on_an_old_host_is_told_of_no_generation_that_nobody_observed() -> Result<()> {
    a_deployment_becomes_ready_and_then_writes_stop(Version::OLDEST, Version::NEWEST, Value::Null)
}
