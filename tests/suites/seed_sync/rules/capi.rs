//! SpokeClusters made from Cluster API's Clusters.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::clusters::{any_object, east, event, widget_crd};

#[test]
fn each_cluster_gets_an_owned_spoke_that_follows_its_labels() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("capi")?, east()?);
    let (ns, version) = (&fleet.ns, "cluster.x-k8s.io/v1");
    let controller = fleet.start_with(fleet.hub.url(), &["--capi-discovery"])?;
    let names = json!({"metadata": {"name": "clusters.cluster.x-k8s.io"}, "spec": {"names": {"kind": "Cluster", "plural": "clusters"}}});
    fleet.hub.install_crds(&[merged(widget_crd("cluster.x-k8s.io", &any_object()), names)])?;
    fleet.declare_spoke("own", json!({"suspend": true}))?;
    fleet.apply(version, "Cluster", "own", json!({"metadata": {"labels": {"from": "capi"}}}))?;
    let cluster =
        fleet.apply(version, "Cluster", "edge", json!({"metadata": {"labels": {"env": "prod", "old": "x"}}}))?;
    fleet.set_kubeconfig("edge", &User::new_admin()?.kubeconfig(spoke.url()))?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({}))?;
    fleet.wait_for_value(spoke, "a", "1")?;
    assert_eq!(fleet.hub.field(SPOKE, ns, "edge", "/metadata/ownerReferences/0/uid")?, cluster["metadata"]["uid"]);

    fleet.patch(SPOKE, "edge", json!({"metadata": {"labels": {"added": "y"}}, "spec": {"abandonAfter": "1h"}}))?;
    fleet.patch("Cluster", "edge", json!({"metadata": {"labels": {"old": null}}}))?;
    eventually_eq("the labels", json!({"env": "prod", "added": "y"}), || {
        fleet.hub.field(SPOKE, ns, "edge", "/metadata/labels")
    })?;
    assert_eq!(fleet.hub.field(SPOKE, ns, "edge", "/spec/abandonAfter")?, "1h");
    event(fleet.hub, ns, "own", "SpokeClusterExists", "")?;
    assert_eq!(fleet.hub.field(SPOKE, ns, "own", "/metadata/labels")?, json!({"env": "prod"}));
    fleet.hub.wait_until_quiet(&controller.user).map(drop)
}
