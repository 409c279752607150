//! Deleting rules, spokes and seed-sync itself.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::clusters::{east, event, set_finalizers, stays, west};

fn delete_and_wait(fleet: &Fleet, kind: &str, name: &str) -> Result<()> {
    fleet.hub.delete(kind, &fleet.ns, name)?;
    fleet.hub.wait_until_gone(kind, &fleet.ns, name)
}

#[test]
fn a_deleted_rule_waits_for_a_held_replica_and_names_the_finalizer() -> Result<()> {
    let (fleet, spoke, other) = (Fleet::new("held")?, east()?, west()?);
    fleet.add_spoke_with("east", spoke.url(), json!({"abandonAfter": "0s"}))?;
    fleet.add_spoke("west", other)?;
    let _controller = fleet.synced(json!({}))?;
    assert_eq!(fleet.hub.field(RULE, &fleet.ns, "rule", "/metadata/finalizers")?, json!(["flotilla.dev/cleanup"]));

    set_finalizers(spoke, MAP, &fleet.ns, "a", &["example.com/hold"])?;
    fleet.patch(RULE, "rule", json!({"spec": {"suspend": true}}))?;
    fleet.hub.delete(RULE, &fleet.ns, "rule")?;
    other.wait_until_gone(MAP, &fleet.ns, "a")?;
    fleet.wait_for(RULE, "rule", "Progressing", "example.com/hold")?;
    stays(spoke, MAP, &spoke.get(MAP, &fleet.ns, "a")?)?;
    fleet.hub.get(RULE, &fleet.ns, "rule")?;
    set_finalizers(spoke, MAP, &fleet.ns, "a", &[])?;
    fleet.hub.wait_until_gone(RULE, &fleet.ns, "rule")
}

#[test]
fn orphaning_needs_no_contact_and_a_new_rule_of_that_name_takes_the_replicas_up() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("orphan")?, east()?);
    let proxy = fleet.add_proxied_spoke("east", spoke, json!({"abandonAfter": "Never"}))?;
    let _controller = fleet.synced(json!({"deletionPolicy": "Orphan"}))?;
    let replica = spoke.get(MAP, &fleet.ns, "a")?;
    proxy.go_down();
    delete_and_wait(&fleet, RULE, "rule")?;
    proxy.heal();
    stays(spoke, MAP, &replica)?;

    fleet.share("a", "2")?;
    fleet.set_rule(json!({}))?;
    assert_eq!(fleet.wait_for_value(spoke, "a", "2")?["metadata"]["uid"], replica["metadata"]["uid"]);
    Ok(())
}

#[test]
fn a_dead_spoke_is_abandoned_after_its_time_and_cleaned_when_it_returns() -> Result<()> {
    let (fleet, spoke, other) = (Fleet::new("abandon")?, east()?, west()?);
    let ns = &fleet.ns;
    let proxy = fleet.add_proxied_spoke("east", spoke, json!({"abandonAfter": "1h"}))?;
    fleet.add_spoke("west", other)?;
    fleet.apply("v1", MAP, "b", json!({"data": {"key": "1"}}))?;
    let reborn = json!({"sources": [named("v1", MAP, &["b"])]});
    fleet.set_named_rule("reborn", reborn.clone())?;
    let controller = fleet.synced(json!({}))?;
    let wanted_again = fleet.wait_for_value(spoke, "b", "1")?;

    proxy.go_down();
    fleet.hub.delete(RULE, ns, "rule")?;
    other.wait_until_gone(MAP, ns, "a")?;
    fleet.wait_for(RULE, "rule", "SpokeUnavailable", "east")?;
    fleet.wait_for(SPOKE, "east", "Unreachable", "")?;
    tests::consistently(crate::clusters::A_WHILE, "the rule waits for the spoke", || {
        fleet.hub.get(RULE, ns, "rule")?;
        crate::clusters::holds(fleet.hub.field(SPOKE, ns, "east", "/status/abandoned")?.is_null())
    })?;
    fleet.patch(SPOKE, "east", json!({"spec": {"abandonAfter": "3s"}}))?;
    delete_and_wait(&fleet, RULE, "reborn")?;
    fleet.hub.wait_until_gone(RULE, ns, "rule")?;
    assert_eq!(event(fleet.hub, ns, "rule", "Abandoned", "east")?["type"], "Warning");
    let record =
        json!({"rule": format!("{ns}/rule"), "kinds": [{"apiVersion": "v1", "kind": MAP}], "namespaces": [ns]});
    assert_eq!(fleet.hub.field(SPOKE, ns, "east", "/status/abandoned/1")?, record);

    controller.kill()?;
    fleet.set_named_rule("reborn", reborn)?;
    proxy.heal();
    let _controller = fleet.start()?;
    eventually_eq("the records to go", Value::Null, || fleet.hub.field(SPOKE, ns, "east", "/status/abandoned"))?;
    assert_eq!((spoke.find(MAP, ns, "a")?, spoke.get(MAP, ns, "b")?), (None, wanted_again));
    Ok(())
}

#[test]
fn a_spoke_that_answers_but_keeps_refusing_the_cleanup_is_abandoned_too() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("refusing")?, east()?);
    let proxy = fleet.add_proxied_spoke("east", spoke, json!({"abandonAfter": "1s"}))?;
    let _controller = fleet.synced(json!({}))?;
    proxy.set_rule(|request| {
        if request.method == "DELETE" { tests::Fault::status(403, "Forbidden") } else { tests::Fault::None }
    });
    let began = std::time::Instant::now();
    delete_and_wait(&fleet, RULE, "rule")?;
    assert!(began.elapsed().as_secs() >= 10, "it gave up after {:?}, without further tries", began.elapsed());
    spoke.get(MAP, &fleet.ns, "a")?;
    proxy.heal();
    spoke.wait_until_gone(MAP, &fleet.ns, "a")
}

#[test]
fn a_deleted_spoke_keeps_or_loses_its_replicas_by_its_own_policy() -> Result<()> {
    let (fleet, kept, emptied) = (Fleet::new("leaving")?, east()?, west()?);
    fleet.add_spoke("east", kept)?;
    fleet.add_spoke_with("west", emptied.url(), json!({"deletionPolicy": "Delete"}))?;
    let proxy =
        fleet.add_proxied_spoke("dead", fleet.hub, json!({"deletionPolicy": "Delete", "abandonAfter": "1s"}))?;
    let controller = fleet.synced(json!({"spokes": {"names": ["east", "west", "dead"]}}))?;
    let replica = kept.get(MAP, &fleet.ns, "a")?;

    proxy.go_down();
    ["east", "west", "dead"].iter().try_for_each(|name| delete_and_wait(&fleet, SPOKE, name))?;
    assert_eq!((kept.get(MAP, &fleet.ns, "a")?, emptied.find(MAP, &fleet.ns, "a")?), (replica, None));
    event(fleet.hub, &fleet.ns, "dead", "Abandoned", "rule")?;
    eventually_eq("the spokes' series to go", false, || Ok(controller.metrics()?.contains(&format!("{}/", fleet.ns))))?;
    delete_and_wait(&fleet, RULE, "rule")
}

#[test]
fn renaming_a_spoke_does_not_delete_what_the_rule_still_wants_there() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("rename")?, east()?);
    fleet.add_spoke("old", spoke)?;
    let _controller = fleet.synced(json!({"spokes": {"names": ["old"]}}))?;
    let replica = spoke.get(MAP, &fleet.ns, "a")?;
    fleet.add_spoke("new", spoke)?;
    fleet.wait_for(SPOKE, "new", "Connected", "")?;
    fleet.set_rule(json!({"spokes": {"names": ["new"]}}))?;
    assert_eq!(fleet.wait_for_reason("Synced")?["spokes"].as_array().map(Vec::len), Some(1));
    assert_eq!(spoke.get(MAP, &fleet.ns, "a")?, replica);
    Ok(())
}

#[test]
fn a_rule_that_moves_to_another_shard_is_not_taken_for_deleted() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("shard")?, east()?);
    fleet.add_spoke("east", spoke)?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({}))?;
    let _controller = fleet.start_with(fleet.hub.url(), &["--watch-label-selector=!shard"])?;
    fleet.wait_for_reason("Synced")?;
    let rule = fleet.patch(RULE, "rule", json!({"metadata": {"labels": {"shard": "2"}}}))?;
    stays(spoke, MAP, &spoke.get(MAP, &fleet.ns, "a")?)?;
    assert_eq!(fleet.hub.get(RULE, &fleet.ns, "rule")?, rule);
    Ok(())
}

#[test]
fn deleting_our_crds_orphans_whatever_the_policies() -> Result<()> {
    let (hub, spoke) = (Cluster::shared("uninstalled", |_| Ok(()))?, east()?);
    // Without the right to read CRDs, and with it.
    for (plurals, reads_crds) in
        [(["replicationrules", "spokeclusters"], false), (["spokeclusters", "replicationrules"], true)]
    {
        hub.install_own_crds("seed-sync")?;
        let fleet = Fleet::on(hub, "uninstall")?;
        fleet.add_spoke_with("east", spoke.url(), json!({"deletionPolicy": "Delete"}))?;
        fleet.share("a", "1")?;
        fleet.set_rule(json!({}))?;
        let _controller = if reads_crds {
            fleet.start()?
        } else {
            let (user, mut rules) = (User::new_limited()?, tests::chart_rules("seed-sync")?);
            rules.retain(|rule| rule["resources"] != json!(["customresourcedefinitions"]));
            hub.grant(&user, "", &rules.into())?;
            fleet.start_as(&user, hub.url(), &[])?
        };
        fleet.wait_for_reason("Synced")?;
        let replica = spoke.get(MAP, &fleet.ns, "a")?;
        for name in plurals.map(|plural| format!("{plural}.flotilla.dev")) {
            hub.delete("CustomResourceDefinition", "", &name)?;
            hub.wait_until_gone("CustomResourceDefinition", "", &name)?;
        }
        assert_eq!(spoke.get(MAP, &fleet.ns, "a")?, replica);
    }
    Ok(())
}
