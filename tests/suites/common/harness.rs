//! The harness itself.

use anyhow::Result;
use serde_json::json;
use tests::{Cluster, SimulatedNode, eventually_eq};

#[test]
fn workloads_reach_their_goal_on_the_simulated_node() -> Result<()> {
    let cluster = Cluster::start()?;
    cluster.start_controller_manager(&[])?;
    let _node = SimulatedNode::start(&cluster, "node", "")?;
    cluster.apply_yaml(
        "default",
        "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: web}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: succeed}]}}}",
    )?;
    eventually_eq("the Deployment", json!(2), || {
        cluster.field("Deployment", "default", "web", "/status/availableReplicas")
    })?;
    eventually_eq("the Job", json!(1), || cluster.field("Job", "default", "once", "/status/succeeded"))?;
    cluster.delete("Deployment", "default", "web")?;
    eventually_eq("its pods to go", 0, || Ok(cluster.select("Pod", "default", "app=web")?.len()))
}
