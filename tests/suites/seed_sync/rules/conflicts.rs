//! Objects that are not ours.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::clusters::{east, stays, stays_absent, west};

fn stranger(fleet: &Fleet, spoke: &Cluster, name: &str, metadata: Value) -> Result<Value> {
    spoke.ensure_namespace(&fleet.ns)?;
    spoke.create(&merged(fleet.object("v1", MAP, name), json!({"metadata": metadata, "data": {"theirs": "1"}})))
}

#[test]
fn a_stranger_is_reported_left_alone_and_replaced_once_it_is_gone() -> Result<()> {
    let (fleet, spoke, other) = (Fleet::new("skip")?, east()?, west()?);
    let [_, pruned, outlived] =
        ["a", "b", "c"].map(|name| fleet.share(name, "1").and_then(|_| stranger(&fleet, spoke, name, json!({}))));
    let user = fleet.add_spoke("east", spoke)?;
    fleet.add_spoke("west", other)?;
    fleet.set_rule(json!({}))?;
    let controller = fleet.start()?;
    fleet.wait_for(RULE, "rule", "Conflict", "east (Conflict)")?;
    let summary = json!({"sources": 3, "spokes": 2, "spokesSynced": 1, "conflicts": 3});
    eventually_eq("the summary", summary, || fleet.hub.field(RULE, &fleet.ns, "rule", "/status/summary"))?;
    assert_eq!(controller.metric("flotilla_seed_sync_conflicts", &[])?, 3.0);

    fleet.hub.delete(MAP, &fleet.ns, "b")?;
    other.wait_until_gone(MAP, &fleet.ns, "b")?;
    spoke.delete(MAP, &fleet.ns, "a")?;
    fleet.wait_for_value(spoke, "a", "1")?;
    assert_eq!(
        spoke.writes(&user)?.iter().filter(|write| write.name == "c").count(),
        1,
        "a known conflict is only read"
    );
    fleet.hub.delete(RULE, &fleet.ns, "rule")?;
    fleet.hub.wait_until_gone(RULE, &fleet.ns, "rule")?;
    assert_eq!(spoke.list(MAP, &fleet.ns)?.len(), 2);
    assert_eq!((spoke.get(MAP, &fleet.ns, "b")?, spoke.get(MAP, &fleet.ns, "c")?), (pruned?, outlived?));
    Ok(())
}

#[test]
fn adopt_takes_only_what_no_controller_rule_or_hub_claims() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("adopt")?, east()?);
    let ns = &fleet.ns;
    ["free", "controlled", "taken"].iter().try_for_each(|name| fleet.share(name, "1").map(drop))?;
    let free = stranger(&fleet, spoke, "free", json!({}))?;
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": true});
    let controlled = stranger(&fleet, spoke, "controlled", json!({"ownerReferences": [owner]}))?;
    fleet.add_spoke("east", spoke)?;
    fleet.set_named_rule("first", json!({"sources": [named("v1", MAP, &["taken"])]}))?;
    let controller = fleet.start()?;
    let taken = fleet.wait_for_value(spoke, "taken", "1")?;

    fleet.set_rule(json!({"conflictPolicy": "Adopt"}))?;
    eventually_eq("the adopted data", json!({"key": "1"}), || spoke.field(MAP, ns, "free", "/data"))?;
    eventually_eq("the conflicts", 2, || fleet.hub.field(RULE, ns, "rule", "/status/summary/conflicts"))?;
    let adopted = spoke.get(MAP, ns, "free")?;
    assert_eq!(adopted["metadata"]["uid"], free["metadata"]["uid"]);
    assert_eq!((spoke.get(MAP, ns, "controlled")?, spoke.get(MAP, ns, "taken")?), (controlled, taken));

    controller.kill()?;
    let _another_hub = fleet.start_with(fleet.hub.url(), &["--hub-id=another"])?;
    eventually_eq("the conflicts", 3, || fleet.hub.field(RULE, ns, "rule", "/status/summary/conflicts"))?;
    assert_eq!(spoke.get(MAP, ns, "free")?, adopted);
    Ok(())
}

#[test]
fn somebodys_copy_of_a_replica_is_never_pruned() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("lookalike")?, east()?);
    fleet.add_spoke("east", spoke)?;
    let _controller = fleet.synced(json!({}))?;
    let replica = fleet.wait_for_value(spoke, "a", "1")?;
    let marks = json!({"labels": replica["metadata"]["labels"], "annotations": replica["metadata"]["annotations"]});
    let copy = stranger(&fleet, spoke, "backup", marks)?;

    fleet.hub.delete(RULE, &fleet.ns, "rule")?;
    fleet.hub.wait_until_gone(RULE, &fleet.ns, "rule")?;
    assert_eq!(spoke.find(MAP, &fleet.ns, "a")?, None);
    assert_eq!(spoke.get(MAP, &fleet.ns, "backup")?, copy);
    Ok(())
}

#[test]
fn two_sources_for_one_target_are_an_invalid_rule() -> Result<()> {
    let (fleet, other, spoke) = (Fleet::new("ambiguous")?, Fleet::new("ambiguous")?, east()?);
    fleet.share("a", "1")?;
    other.share("a", "2")?;
    fleet.add_spoke("east", spoke)?;
    let sources = [named("v1", MAP, &["a"]), merged(named("v1", MAP, &["a"]), json!({"namespace": other.ns}))];
    fleet.set_rule(json!({"sources": sources, "target": {"namespaces": [fleet.ns]}}))?;
    let _controller = fleet.start()?;
    fleet.wait_for(RULE, "rule", "InvalidRule", &other.ns)?;
    assert_eq!(spoke.find(MAP, &fleet.ns, "a")?, None);

    fleet.hub.delete(MAP, &fleet.ns, "a")?;
    fleet.wait_for_value(spoke, "a", "2").map(drop)
}

#[test]
fn the_hub_as_a_spoke_copies_between_namespaces_and_never_touches_or_chains_a_source() -> Result<()> {
    let fleet = Fleet::new("itself")?;
    let (hub, second, third) = (fleet.hub, format!("{}-second", fleet.ns), format!("{}-third", fleet.ns));
    let source = fleet.share("a", "1")?;
    let user = fleet.add_spoke("hub", hub)?;
    fleet.set_rule(json!({"conflictPolicy": "Adopt", "target": {"namespaces": [fleet.ns, second]}}))?;
    let everything = json!({"apiVersion": "v1", "kind": MAP, "namespace": second, "selector": {}});
    fleet.set_named_rule("chain", json!({"sources": [everything], "target": {"namespaces": [third]}}))?;
    let _controller = fleet.start()?;
    fleet.wait_for_reason("Synced")?;
    hub.get(MAP, &second, "a")?;
    stays_absent(hub, MAP, &third, "a")?;

    hub.delete(RULE, &fleet.ns, "rule")?;
    hub.wait_until_gone(MAP, &second, "a")?;
    stays(hub, MAP, &source)?;
    assert!(hub.writes(&user)?.iter().all(|write| write.namespace != fleet.ns));
    Ok(())
}

#[test]
fn a_stale_view_of_the_hub_neither_adopts_nor_revives_a_source_on_the_hub_itself() -> Result<()> {
    // With the spoke's clusterID, and with a kubeconfig that may not read it.
    for user in [User::new_admin()?, User::new_limited()?] {
        let fleet = Fleet::new("stale")?;
        let (hub, ns, proxy) = (fleet.hub, &fleet.ns, Proxy::start(fleet.hub)?);
        hub.grant(&user, ns, &json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]))?;
        ["replaced", "deleted"].iter().try_for_each(|name| fleet.share(name, "1").map(drop))?;
        fleet.declare_spoke("hub", json!({}))?;
        fleet.set_kubeconfig("hub", &user.kubeconfig(hub.url()))?;
        fleet.set_rule(json!({}))?;
        let _controller = fleet.start_with(proxy.url(), &[])?;
        fleet.wait_for_reason("Synced")?;

        proxy.stall_watches("/configmaps");
        ["replaced", "deleted"].iter().try_for_each(|name| hub.delete(MAP, ns, name).map(drop))?;
        let successor = fleet.share("replaced", "2")?;
        fleet.set_rule(json!({"conflictPolicy": "Adopt"}))?;
        eventually_eq("the new spec to be seen", 2, || hub.field(RULE, ns, "rule", "/status/observedGeneration"))?;
        stays(hub, MAP, &successor)?;
        assert_eq!(hub.find(MAP, ns, "deleted")?, None);
        proxy.heal();
        proxy.cut();
        eventually_eq("the sources", 1, || hub.field(RULE, ns, "rule", "/status/summary/sources"))?;
        fleet.wait_for_reason("Synced")?;
        assert_eq!((hub.get(MAP, ns, "replaced")?, hub.find(MAP, ns, "deleted")?), (successor, None));
    }
    Ok(())
}
