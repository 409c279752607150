//! Nodes and their leases, and who schedules.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::{consistently, eventually, eventually_eq};

use crate::world::{A_WHILE, World, apply_in, bind, force, require};

const PIN: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";

fn node_shows(world: &World, node: &str, pointer: &str, expected: Value) -> Result<()> {
    eventually_eq(pointer, expected, || world.cluster.field("Node", "", node, pointer))
}

#[test]
fn a_node_follows_the_host_keeps_its_lease_and_goes_when_unused() -> Result<()> {
    let world = World::new("nodes: {tolerations: [{key: tenants, operator: Exists}]}")?;
    let node = world.host_node(json!({"topology.kubernetes.io/zone": "a", "billing": "x"}))?;
    world.pod("web")?;
    world.start_copy("web", &node)?;
    world.running("web")?;
    node_shows(&world, &node, "/spec/taints", Value::Null)?;
    node_shows(
        &world,
        &node,
        "/metadata/labels",
        json!({"topology.kubernetes.io/zone": "a", "flotilla.dev/tenant": world.id}),
    )?;
    assert_eq!(world.cluster.list("Node", "")?.len(), 1);

    let taints = ["tenants", "gpu"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    world.host.patch(
        "Node",
        "",
        &node,
        &json!({"spec": {"unschedulable": true, "taints": taints, "providerID": "cloud://1"}}),
    )?;
    world.host.patch_status("Node", "", &node, &json!({"capacity": {"cpu": "16"}}))?;
    node_shows(&world, &node, "/spec", json!({"unschedulable": true, "taints": [taints[1]]}))?;
    node_shows(&world, &node, "/status/capacity/cpu", json!("16"))?;
    world.host.patch("Node", "", &node, &json!({"spec": {"unschedulable": null, "taints": null}}))?;
    node_shows(&world, &node, "/spec", json!({}))?;

    world.configure(json!({"paused": true}))?;
    let lease = world.cluster.wait_for("Lease", "kube-node-lease", &node)?["spec"].take();
    assert_eq!(lease["leaseDurationSeconds"], 40);
    eventually("a renewal while paused", || {
        require(world.cluster.field("Lease", "kube-node-lease", &node, "/spec/renewTime")? != lease["renewTime"])
    })?;
    world.configure(json!({"paused": false}))?;

    world.delete_copy("Pod", "web", force())?;
    world.gone("Pod", "web")?;
    world.host.patch_status("Node", "", &node, &json!({"conditions": [{"type": "Ready", "status": "False"}]}))?;
    node_shows(&world, &node, "/status/conditions/0/status", json!("False"))?;
    std::thread::sleep(A_WHILE);
    let renewals = || {
        Ok::<_, anyhow::Error>(
            world.proxy.seen().iter().filter(|seen| seen.method == "PATCH" && seen.path.contains("/leases/")).count(),
        )
    };
    let until_it_failed = renewals()?;
    world.cluster.get("Node", "", &node)?;
    world.cluster.wait_until_gone("Lease", "kube-node-lease", &node)?;
    assert_eq!(renewals()?, until_it_failed, "a node that is not ready gets no heartbeat");
    require(world.cluster.find("Node", "", &node)?.is_none())
}

#[test]
fn a_removed_host_node_takes_its_stand_in_and_pods_along() -> Result<()> {
    let world = World::new("")?;
    let node = world.host_node(json!({}))?;
    world.pod("web")?;
    world.start_copy("web", &node)?;
    world.running("web")?;
    world.host.delete("Node", "", &node)?;
    world.cluster.wait_until_gone("Node", "", &node)?;
    // As the host's pod collector does.
    world.delete_copy("Pod", "web", force())?;
    world.gone("Pod", "web")
}

#[test]
fn a_node_name_becomes_an_affinity_and_only_for_an_eligible_node() -> Result<()> {
    let world = World::new("nodes: {sync: All, selector: {pool: pinned}}")?;
    let (eligible, other) = (world.host_node(json!({"pool": "pinned"}))?, world.host_node(json!({}))?);
    world.cluster.wait_for("Node", "", &eligible)?;
    for (name, node) in [("near", &eligible), ("far", &other)] {
        world.pod_with(name, "", &format!("spec: {{nodeName: {node}}}"))?;
    }
    world.copy_shows("Pod", "near", PIN, eligible.as_str())?;
    let spec = world.copy("Pod", "near")?["spec"].take();
    assert_eq!((&spec["nodeName"], &spec["nodeSelector"]), (&Value::Null, &json!({"pool": "pinned"})));
    world.event("far", "PolicyDenied")?;
    assert_eq!(world.cluster.list("Node", "")?.len(), 1);
    world.host.patch("Node", "", &other, &json!({"metadata": {"labels": {"pool": "pinned"}}}))?;
    world.copy_shows("Pod", "far", PIN, other)
}

#[test]
fn a_tenants_scheduler_sees_what_is_left_of_each_node_and_places_the_pod() -> Result<()> {
    let world = World::new("scheduling: Tenant, nodes: {selector: {matchLabels: {pool: own-scheduler}}}")?;
    let node = world.host_node(json!({"pool": "own-scheduler"}))?;
    let elsewhere = world.host.new_namespace("others")?;
    apply_in(world.host, &elsewhere, &format!("{{kind: ServiceAccount, metadata: {{name: default}}}}\n---\n
        {{kind: Pod, metadata: {{name: theirs}}, spec: {{nodeName: {node}, containers: [{{name: a, image: a, resources: {{requests: {{cpu: 1500m}}}}}}]}}}}"))?;
    node_shows(&world, &node, "/status/allocatable", json!({"cpu": "6500m", "pods": "99"}))?;

    world.pod_with("web", "resources: {requests: {cpu: 1}}", "")?;
    consistently(A_WHILE, "the pod waits for a node", || require(world.find_copy("Pod", "web")?.is_none()))?;
    bind(&world.cluster, &world.ns, "web", &node)?;
    world.copy_shows("Pod", "web", PIN, node.as_str())?;
    world.start_copy("web", &node)?;
    world.running("web")?;
    world.host.patch_status("Pod", &elsewhere, "theirs", &json!({"phase": "Succeeded"}))?;
    node_shows(&world, &node, "/status/allocatable", json!({"cpu": "8", "pods": "100"}))
}

#[test]
fn a_second_scheduler_is_reported_and_never_runs_a_pod_twice() -> Result<()> {
    let world = World::new("")?;
    let (hosts_pick, tenants_pick) = (world.host_node(json!({}))?, world.host_node(json!({}))?);
    world.pod_with("custom", "", "spec: {schedulerName: batch}")?;
    for name in ["waiting", "started"] {
        world.pod(name)?;
    }
    let waiting = world.copy("Pod", "waiting")?;
    world.copy("Pod", "started")?;
    assert_eq!(world.find_copy("Pod", "custom")?, None);
    bind(&world.cluster, &world.ns, "custom", &tenants_pick)?;
    assert_eq!(world.copy("Pod", "custom")?["spec"]["schedulerName"], "default-scheduler");
    world.ready()?;

    world.configure(json!({"paused": true}))?;
    world.start_copy("started", &hosts_pick)?;
    for name in ["waiting", "started"] {
        bind(&world.cluster, &world.ns, name, &tenants_pick)?;
    }
    world.configure(json!({"paused": false}))?;
    assert_eq!(
        world.new_copy("Pod", "waiting", &waiting)?.pointer(PIN).context("it is not pinned")?,
        &json!(tenants_pick)
    );
    world.gone("Pod", "started")?;
    world.copy_shows("Pod", "started", "/metadata/deletionGracePeriodSeconds", 30)?;
    world.reports("Ready", "SchedulerConflict").map(drop)
}

#[test]
fn a_node_that_is_not_ours_and_its_pods_are_left_alone() -> Result<()> {
    let world = World::new("")?;
    let name = world.host_node(json!({}))?;
    let theirs = world.cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}))?;
    world.pod("web")?;
    world.bind_copy("web", &name)?;
    world.event("web", "NameConflict")?;
    world.pod_with("local", "", &format!("spec: {{nodeName: {name}}}"))?;
    world.pod("later")?;
    world.copy("Pod", "later")?;
    world.delete("Pod", "local")?;
    world.host.delete("Node", "", &name)?;
    consistently(A_WHILE, "neither is touched", || {
        require(
            world.cluster.get("Node", "", &name)? == theirs
                && world.cluster.list("Lease", "kube-node-lease")?.is_empty(),
        )?;
        require(
            world.find_copy("Pod", "local")?.is_none() && world.get("Pod", "local")?["status"]["phase"] == "Pending",
        )
    })
}
