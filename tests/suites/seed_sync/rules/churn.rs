//! Seeded random changes to everything at once, after which the spokes must match a model of the rule.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::clusters::{east, west};

#[test]
fn spokes_converge_after_random_changes_outages_and_restarts() -> Result<()> {
    let (fleet, spokes) = (Fleet::new("churn")?, [("east", east()?), ("west", west()?)]);
    let proxy = fleet.add_proxied_spoke("east", spokes[0].1, json!({}))?;
    fleet.add_spoke("west", spokes[1].1)?;
    let namespaces = ["x", "y", "z"].map(|suffix| format!("{}-{suffix}", fleet.ns));
    let (mut random, mut sources) = (fastrand::Rng::with_seed(7), BTreeMap::new());
    let (mut targets, mut chosen) = (vec![&namespaces[0]], vec!["east", "west"]);
    let mut controller = fleet.start()?;

    for round in 0..3 {
        for step in 0..40 {
            let (name, namespace) = (format!("map-{}", random.u8(..6)), &namespaces[random.usize(..3)]);
            let spoke = spokes[random.usize(..2)].1;
            match random.u8(..12) {
                0..4 => {
                    drop(sources.insert(name.clone(), fleet.share(&name, &format!("{round}.{step}"))?["data"].take()))
                }
                4 if sources.remove(&name).is_some() => drop(fleet.hub.delete(MAP, &fleet.ns, &name)?),
                5 => targets = namespaces.iter().filter(|other| *other == namespace || random.bool()).collect(),
                6 => chosen = [vec!["east"], vec!["west"], vec!["east", "west"]][random.usize(..3)].clone(),
                // These two fail if the replica is not there just now.
                7 => drop(spoke.delete(MAP, namespace, &name)),
                8 => drop(spoke.patch(MAP, namespace, &name, &json!({"data": {"key": "drift", "extra": "x"}}))),
                9 => proxy.cut(),
                10 if random.u8(..4) == 0 => controller = controller.kill().and_then(|()| fleet.start())?,
                _ => std::thread::sleep(std::time::Duration::from_millis(300)),
            }
            fleet.set_rule(json!({"target": {"namespaces": targets}, "spokes": {"names": chosen}}))?;
        }
        for ((name, spoke), namespace) in spokes.iter().flat_map(|spoke| namespaces.iter().map(move |ns| (spoke, ns))) {
            let is_wanted = chosen.contains(name) && targets.contains(&namespace);
            let entry = |mut map: Value| (map["metadata"]["name"].as_str().unwrap().to_owned(), map["data"].take());
            let expected = if is_wanted { sources.clone() } else { BTreeMap::new() };
            let held = || Ok(spoke.list(MAP, namespace)?.into_iter().map(entry).collect::<BTreeMap<_, _>>());
            eventually_eq(&format!("{namespace} on {name} in round {round}"), expected, held)?;
        }
        fleet.wait_for_reason(if sources.is_empty() { "NoSources" } else { "Synced" })?;
    }
    fleet.hub.wait_until_quiet(&controller.user).map(drop)
}
