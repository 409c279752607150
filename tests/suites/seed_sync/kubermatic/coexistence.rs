//! Running beside Kubermatic's own controller.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tests::{Fault, Proxy, eventually, eventually_eq};

use super::rival::Rival;
use super::*;
use crate::clusters::{east, holds, stays, stays_absent};

#[test]
fn both_controllers_fall_silent_and_both_can_clean_up() -> Result<()> {
    for is_shared in [false, true] {
        let kkp = Installation::new("beside")?;
        let (master, ns, seed) = (kkp.master, &kkp.ns, if is_shared { kkp.master } else { east()? });
        let (controller, rival) = (kkp.start()?, Rival::start(&kkp, seed)?);
        let ours = kkp.add_seed("a", seed)?;
        kkp.wait_until_synced(seed)?;
        for round in 0..5 {
            kkp.move_seed("a", &format!("place {round}"))?;
            master.patch(
                CONFIGURATION,
                ns,
                "kkp",
                &json!({"spec": {"ingress": {"domain": format!("{round}.example.com")}}}),
            )?;
        }
        kkp.wait_for_location(seed, "a", "place 4")?;
        eventually_eq("the domain", "4.example.com", || seed.field(CONFIGURATION, ns, "kkp", "/spec/ingress/domain"))?;
        let writes = || anyhow::Ok((seed.wait_until_quiet(&ours)?, seed.wait_until_quiet(&rival.user)?));
        let settled = writes()?;

        // Each heartbeat wakes the other controller, which must find nothing to change.
        master.patch_status(SEED, ns, "a", &initialised("2026-01-01T00:01:00Z"))?;
        assert_eq!(writes()?, settled);
        assert!(master.writes(&controller.user)?.iter().all(|write| write.resource == "seeds"));

        master.delete(SEED, ns, "a")?;
        master.wait_until_gone(SEED, ns, "a")?;
        seed.wait_until_gone(SEED, ns, "a")?;
        if !is_shared {
            seed.wait_until_gone(CONFIGURATION, ns, "kkp")?;
        }
        master.get(CONFIGURATION, ns, "kkp")?;
        assert_eq!(master.events(ns, "a")?, Vec::<Value>::new(), "a lost race is no failure");
    }
    Ok(())
}

#[test]
fn the_other_controllers_spelling_is_answered_once() -> Result<()> {
    let (kkp, seed) = (Installation::new("spelling")?, east()?);
    let ours = kkp.add_seed("a", seed)?;
    let rival = Rival::start(&kkp, seed)?;
    kkp.wait_until_synced(seed)?;
    let theirs = seed.wait_until_quiet(&rival.user)?;

    let _controller = kkp.start()?;
    let source = kkp.master.field(CONFIGURATION, &kkp.ns, "kkp", "/spec")?;
    eventually_eq("the exact spec", source, || seed.field(CONFIGURATION, &kkp.ns, "kkp", "/spec"))?;
    kkp.master.patch_status(SEED, &kkp.ns, "a", &initialised("2026-01-01T00:01:00Z"))?;
    assert_eq!(seed.wait_until_quiet(&ours)?.len(), 1);
    assert_eq!(seed.writes(&rival.user)?, theirs);
    Ok(())
}

#[test]
fn a_seed_that_stores_something_else_is_not_written_again_and_again() -> Result<()> {
    let (kkp, seed) = (Installation::new("older")?, Cluster::start()?);
    let crds = common::manifest::read(&[tests::repository().join("tests/crds/kubermatic")])?;
    let mut crds: Vec<_> = crds.into_iter().map(|document| document.object).collect();
    for crd in &mut crds {
        let older = json!({"type": "object", "properties": {"location": {"type": "string"}}});
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = older;
    }
    let user = kkp.add_seed("a", &seed)?;
    let _controller = kkp.start()?;
    kkp.failure("a", "does not serve seeds")?;
    seed.install_crds(&crds)?;
    kkp.wait_until_synced(&seed)?;
    assert_eq!(seed.field(SEED, &kkp.ns, "a", "/spec")?, json!({"location": "Hamburg"}));
    assert_eq!(seed.wait_until_quiet(&user)?.len(), 4);

    kkp.move_seed("a", "Berlin")?;
    kkp.wait_for_location(&seed, "a", "Berlin")?;
    assert_eq!(seed.wait_until_quiet(&user)?.len(), 5);
    Ok(())
}

#[test]
fn a_stale_view_of_the_master_never_undoes_a_newer_copy() -> Result<()> {
    let (kkp, seed) = (Installation::new("stale")?, east()?);
    let (to_master, to_seed) = (Proxy::start(kkp.master)?, Proxy::start(seed)?);
    let user = kkp.add_seed_via("a", seed, to_seed.url())?;
    let _controller = kkp.start_via(to_master.url())?;
    kkp.wait_until_synced(seed)?;
    let before = seed.wait_until_quiet(&user)?;

    // The other controller copies a change after a pass has read the master and before it reads the seed.
    to_master.stall_watches("");
    let (ns, mut pending) = (kkp.ns.clone(), true);
    let (done, copied) = mpsc::channel();
    let master = kkp.master;
    to_seed.set_rule(move |request| {
        if request.path.ends_with("/seeds/a") && std::mem::take(&mut pending) {
            let moved = json!({"spec": {"location": "Berlin"}});
            let _ = done.send(master.patch(SEED, &ns, "a", &moved).and_then(|_| seed.patch(SEED, &ns, "a", &moved)));
        }
        Fault::None
    });
    seed.patch(SEED, &kkp.ns, "a", &json!({"spec": {"location": "wakes the controller"}}))?;
    stays(seed, SEED, &copied.recv_timeout(Duration::from_secs(60))??)?;
    assert_eq!(seed.writes(&user)?, before);
    Ok(())
}

#[test]
fn a_create_that_loses_the_race_with_the_others_cleanup_is_taken_back() -> Result<()> {
    let (kkp, seed) = (Installation::new("revived")?, east()?);
    let proxy = Proxy::start(seed)?;
    let user = kkp.add_seed_via("a", seed, proxy.url())?;
    let _controller = kkp.start()?;
    kkp.wait_until_synced(seed)?;

    let (master, ns) = (kkp.master, kkp.ns.clone());
    proxy.set_rule(move |request| {
        if request.method == "POST" {
            let _ = master.delete(SEED, &ns, "a");
            let _ = seed.delete(CONFIGURATION, &ns, "kkp");
            let _ = crate::clusters::set_finalizers(master, SEED, &ns, "a", &[]);
        }
        Fault::None
    });
    seed.delete(SEED, &kkp.ns, "a")?;
    master.wait_until_gone(SEED, &kkp.ns, "a")?;
    eventually("the revived copy's deletion", || {
        holds(seed.writes(&user)?.iter().any(|write| write.verb == "delete"))
    })?;
    stays_absent(seed, SEED, &kkp.ns, "a")
}
