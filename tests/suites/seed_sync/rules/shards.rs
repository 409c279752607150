//! Rules and spokes divided among shards.

use anyhow::{Context, Result};
use common::Shard;
use serde_json::json;
use tests::Shards;

use super::*;
use crate::clusters::{east, set_finalizers, stays};

/// A namespace that is in these shards of two and of three.
fn fleet_in(prefix: &str, shards: [u16; 2]) -> Result<Fleet> {
    let fits = |name: &String| [2, 3].map(|count| Shard::of(name, count).index()) == shards;
    let ns = (0..).map(|number| format!("{prefix}-{number}")).find(fits).context("the names never end")?;
    let fleet = Fleet { hub: hub()?, ns };
    fleet.hub.ensure_namespace(&fleet.ns)?;
    fleet.add_account("default")?;
    fleet.let_read("default", &json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]))?;
    Ok(fleet)
}

fn borrowing(lender: &Fleet) -> Value {
    json!({"spokes": {"names": ["east"], "namespaces": [lender.ns]}})
}

#[test]
fn a_spoke_that_two_shards_use_has_one_writer_and_waits_to_be_emptied_by_both() -> Result<()> {
    let (lender, borrower, spoke) = (fleet_in("lender", [0, 0])?, fleet_in("borrower", [1, 2])?, east()?);
    let spec = json!({"allowedRuleNamespaces": [borrower.ns], "deletionPolicy": "Delete"});
    let user = lender.add_spoke_with("east", spoke.url(), spec)?;
    let (fleets, namespaces) = ([&lender, &borrower], format!("{},{}", lender.ns, borrower.ns));
    let three =
        Shards::from_two_to_three("seed-sync", lender.hub, &["--mode=rules", "--namespaces", &namespaces], |round| {
            fleets.iter().try_for_each(|fleet| {
                // The rule changes too, so that its status is written.
                fleet.share("a", &round.to_string())?;
                fleet.set_rule(merged(borrowing(&lender), json!({"prune": round != 2})))?;
                fleet.wait_for_value(spoke, "a", &round.to_string())?;
                fleet.wait_for_reason("Synced").map(drop)
            })
        })?;
    let replica_writes =
        spoke.writes(&user)?.into_iter().filter(|write| write.resource == "configmaps" && write.code < 300);
    assert_eq!(replica_writes.count(), 2 * 3, "one for each replica and change, and none for the move");
    assert!(three.members[1].metric("flotilla_seed_sync_spoke_connected", &[]).is_err(), "it has no use for the spoke");

    set_finalizers(spoke, MAP, &borrower.ns, "a", &["example.com/hold"])?;
    lender.hub.delete(SPOKE, &lender.ns, "east")?;
    spoke.wait_until_gone(MAP, &lender.ns, "a")?;
    lender.wait_for_reason("NoSpokes")?;
    tests::consistently(crate::clusters::A_WHILE, "the spoke waits", || {
        lender.hub.get(SPOKE, &lender.ns, "east").map(drop)
    })?;
    set_finalizers(spoke, MAP, &borrower.ns, "a", &[])?;
    lender.hub.wait_until_gone(SPOKE, &lender.ns, "east")?;
    assert_eq!(spoke.find(MAP, &borrower.ns, "a")?, None);
    three.writers().map(drop)
}

#[test]
fn what_a_rule_left_on_another_shards_spoke_is_removed_by_the_rules_shard() -> Result<()> {
    let (lender, borrower, spoke) = (fleet_in("away", [0, 0])?, fleet_in("left", [1, 1])?, east()?);
    let spec = json!({"allowedRuleNamespaces": [borrower.ns], "abandonAfter": "0"});
    lender.add_spoke_with("east", spoke.url(), spec)?;
    let namespaces = format!("{},{}", lender.ns, borrower.ns);
    let two = Shards::start("seed-sync", lender.hub, &lender.ns, 2, &["--mode=rules", "--namespaces", &namespaces])?;
    borrower.share("a", "1")?;
    borrower.set_rule(borrowing(&lender))?;
    borrower.wait_for_value(spoke, "a", "1")?;

    lender.patch(SPOKE, "east", json!({"spec": {"suspend": true}}))?;
    lender.wait_for(SPOKE, "east", "Suspended", "")?;
    borrower.wait_for_reason("SpokeUnavailable")?;
    borrower.hub.delete(RULE, &borrower.ns, "rule")?;
    borrower.hub.wait_until_gone(RULE, &borrower.ns, "rule")?;
    spoke.get(MAP, &borrower.ns, "a")?;
    lender.patch(SPOKE, "east", json!({"spec": {"suspend": false}}))?;
    spoke.wait_until_gone(MAP, &borrower.ns, "a")?;
    eventually_eq("the record to go", Value::Null, || {
        lender.hub.field(SPOKE, &lender.ns, "east", "/status/abandoned")
    })?;
    assert!(two.members[0].metric("flotilla_seed_sync_writes_total", &[("verb", "delete")]).unwrap_or_default() == 0.0);
    Ok(())
}

#[test]
fn a_rule_keeps_a_spoke_that_is_relabelled_and_takes_up_no_other_selectors() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("relabel")?, east()?);
    fleet.add_spoke("east", spoke)?;
    let stranger = fleet.add_spoke("other", spoke)?;
    let relabel = |name| fleet.patch(SPOKE, name, json!({"metadata": {"labels": {"shard": "2"}}}));
    relabel("other")?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({"spokes": {"names": ["east", "other"]}}))?;
    let _controller = fleet.start_with(fleet.hub.url(), &["--watch-label-selector=!shard"])?;
    eventually_eq("the replica to be recorded", json!(1), || {
        fleet.hub.field(RULE, &fleet.ns, "rule", "/status/spokes/0/synced")
    })?;
    relabel("east")?;
    stays(spoke, MAP, &spoke.get(MAP, &fleet.ns, "a")?)?;
    fleet.share("a", "2")?;
    fleet.wait_for_value(spoke, "a", "2")?;
    assert_eq!(spoke.requests(&stranger)?, []);
    fleet.hub.delete(RULE, &fleet.ns, "rule")?;
    spoke.wait_until_gone(MAP, &fleet.ns, "a")
}
