//! Kubernetes' own kinds, each with its own defaults and list types.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::clusters::east;

#[test]
fn built_in_kinds_are_copied_updated_and_recognised_after_a_restart() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("kinds")?, east()?);
    let objects = fleet.hub.apply_yaml(&fleet.ns, include_str!("kinds.yaml"))?;
    let address = |object: &Value| {
        (object["kind"].as_str().unwrap().to_owned(), object["metadata"]["name"].as_str().unwrap().to_owned())
    };
    let source = |object: &Value| json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "names": [address(object).1]});
    let user = fleet.add_spoke("east", spoke)?;
    fleet.set_rule(json!({"sources": objects.iter().map(source).collect::<Value>()}))?;
    let controller = fleet.start_reading(fleet.hub.url(), &["*"])?;
    assert_eq!(fleet.wait_for_reason("Synced")?["spokes"][0]["synced"], objects.len());

    for (kind, name) in objects.iter().map(address) {
        fleet.patch(&kind, &name, json!({"metadata": {"annotations": {"note": "new"}}}))?;
        eventually_eq(&kind, "new", || spoke.field(&kind, &fleet.ns, &name, "/metadata/annotations/note"))?;
    }
    let before = spoke.wait_until_quiet(&user)?.len();
    controller.kill()?;
    fleet.patch(RULE, "rule", json!({"spec": {"prune": false}}))?;
    let _controller = fleet.start_reading(fleet.hub.url(), &["*"])?;
    fleet.wait_for_reason("Synced")?;
    assert_eq!(spoke.wait_until_quiet(&user)?[before..], []);
    Ok(())
}
