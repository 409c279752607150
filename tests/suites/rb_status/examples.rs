//! The manual's examples.

use anyhow::Result;
use serde_json::json;
use tests::{Binary, condition, eventually_eq};

use crate::world::World;

#[test]
fn the_quick_start_sums_two_clusters() -> Result<()> {
    let cluster = World::new()?.cluster;
    let controller = Binary::start("rb-status", cluster, &["--namespaces", "shop"])?;
    cluster.apply_file("docs/examples/rb-status/deployment.yaml")?;
    cluster.apply_file("docs/examples/rb-status/works.yaml")?;

    let expected = json!({"observedGeneration": 1, "replicas": 5, "updatedReplicas": 5, "readyReplicas": 4, "availableReplicas": 4});
    eventually_eq("the Deployment", expected, || cluster.field("Deployment", "shop", "web", "/status"))?;
    eventually_eq("the binding", json!(["FullyAppliedSuccess", "tokyo", "Unhealthy"]), || {
        let binding = cluster.get("ResourceBinding", "shop", "web-deployment")?;
        let item = &binding["status"]["aggregatedStatus"][1];
        Ok(json!([condition(&binding, "FullyApplied")["reason"], item["clusterName"], item["health"]]))
    })?;
    for (name, message) in [
        ("web-deployment", "Update ResourceBinding(shop/web-deployment) with AggregatedStatus successfully."),
        ("web", "Update Resource with AggregatedStatus successfully."),
    ] {
        eventually_eq("one Event", vec![json!([message, "resource-binding-status-controller"])], || {
            let events = cluster.events("shop", name)?;
            Ok(events.iter().map(|event| json!([event["message"], event["source"]["component"]])).collect::<Vec<_>>())
        })?;
    }
    assert!(controller.terminate()?.success());
    Ok(())
}
