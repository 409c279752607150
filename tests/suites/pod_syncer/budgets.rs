//! A tenant's disruption budget stops an eviction on the host.

use anyhow::Result;
use serde_json::json;
use tests::{Refusal, eventually_eq};

use crate::{managed::managed_world, world::name_of};

const BUDGET: &str = "PodDisruptionBudget";

#[test]
fn the_host_evicts_only_as_many_pods_as_the_tenants_budget_allows() -> Result<()> {
    let mut world = managed_world()?;
    world.declare("sync: {podDisruptionBudgets: true}")?;
    let node = world.host_node(json!({}))?;
    world.apply(
        "{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web}, spec: {replicas: 3, selector: {matchLabels: {app: web}},
          template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: 'app:1'}]}}}}\n---\n
        {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}}",
    )?;
    eventually_eq("pods", 3, || Ok(world.cluster.list("Pod", &world.ns)?.len()))?;
    let pods: Vec<String> = world.cluster.list("Pod", &world.ns)?.iter().map(|pod| name_of(pod).to_owned()).collect();
    world.pod("unguarded")?;
    pods.iter().map(String::as_str).chain(["unguarded"]).try_for_each(|pod| world.start_copy(pod, &node))?;
    world.copy_shows(BUDGET, "web", "/spec/minAvailable", 2)?;
    world.copy_shows(BUDGET, "web", "/status/disruptionsAllowed", 1)?;
    world.relays_events(BUDGET, "web")?;
    world.counts("poddisruptionbudgets", [1, 0, 0])?;
    world.rests_across_a_restart()?;

    let evict = |pod: &str| {
        let name = world.host_name(pod);
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        world.host.post("Pod", &world.home, &format!("{name}/eviction"), &eviction)
    };
    evict(&pods[0])?;
    assert_eq!(Refusal::code_of(&evict(&pods[1]).unwrap_err()), Some(429));
    evict("unguarded")?;

    world.cluster.patch("ReplicaSet", &world.ns, "web", &json!({"spec": {"replicas": 6}}))?;
    world.copy_shows(BUDGET, "web", "/spec/minAvailable", 5)?;
    world.delete(BUDGET, "web")?;
    world.copy_gone(BUDGET, "web")?;
    evict(&pods[1]).map(drop)
}
