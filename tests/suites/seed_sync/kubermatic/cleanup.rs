//! Deleting a Seed.

use anyhow::Result;
use serde_json::json;
use tests::{Fault, Proxy, eventually_eq};

use super::*;
use crate::clusters::{east, set_finalizers, stays, stays_absent, west};

#[test]
fn the_seed_copy_goes_first_then_the_configuration_and_the_secret_stays() -> Result<()> {
    let (kkp, seed) = (Installation::new("cleanup")?, east()?);
    let (master, ns) = (kkp.master, &kkp.ns);
    kkp.add_seed("a", seed)?;
    let controller = kkp.start()?;
    kkp.wait_until_synced(seed)?;

    set_finalizers(seed, SEED, ns, "a", &["example.com/hold"])?;
    master.delete(SEED, ns, "a")?;
    eventually_eq("the copy to terminate", true, || {
        Ok(seed.field(SEED, ns, "a", "/metadata/deletionTimestamp")?.is_string())
    })?;
    stays(seed, CONFIGURATION, &seed.get(CONFIGURATION, ns, "kkp")?)?;
    master.get(SEED, ns, "a")?;

    set_finalizers(seed, SEED, ns, "a", &[])?;
    master.wait_until_gone(SEED, ns, "a")?;
    assert_eq!((seed.find(SEED, ns, "a")?, seed.find(CONFIGURATION, ns, "kkp")?), (None, None));
    seed.get("Secret", ns, "a")?;
    master.get(CONFIGURATION, ns, "kkp")?;
    eventually_eq("the seed's series to go", false, || Ok(controller.metrics()?.contains(&format!("{ns}/a"))))
}

#[test]
fn cleanup_finishes_for_every_mix_of_present_and_absent_copies() -> Result<()> {
    let seed = east()?;
    let both = [(SEED, "a"), (CONFIGURATION, "kkp")];
    for missing in [&both[..1], &both[1..], &both[..], &[]] {
        let kkp = Installation::new("mix")?;
        kkp.add_seed("a", seed)?;
        let controller = kkp.start()?;
        kkp.wait_until_synced(seed)?;
        controller.kill()?;
        missing.iter().try_for_each(|(kind, name)| seed.delete(kind, &kkp.ns, name).map(drop))?;
        kkp.master.delete(SEED, &kkp.ns, "a")?;

        let _controller = kkp.start()?;
        kkp.master.wait_until_gone(SEED, &kkp.ns, "a")?;
        for (kind, name) in both {
            assert_eq!(seed.find(kind, &kkp.ns, name)?, None, "with {missing:?} missing");
        }
    }
    Ok(())
}

#[test]
fn deleting_the_seed_of_a_shared_cluster_never_deletes_the_masters_configuration() -> Result<()> {
    let kkp = Installation::new("own")?;
    let (master, ns) = (kkp.master, &kkp.ns);
    let user = kkp.add_seed("a", master)?;
    let _controller = kkp.start()?;
    kkp.wait_until_synced(master)?;
    let configuration = master.get(CONFIGURATION, ns, "kkp")?;

    set_finalizers(master, SEED, ns, "a", &[FINALIZER, "example.com/other"])?;
    master.delete(SEED, ns, "a")?;
    stays(master, SEED, &master.get(SEED, ns, "a")?)?;
    set_finalizers(master, SEED, ns, "a", &[FINALIZER])?;
    master.wait_until_gone(SEED, ns, "a")?;
    assert_eq!(master.get(CONFIGURATION, ns, "kkp")?, configuration);
    assert!(master.writes(&user)?.iter().all(|write| write.verb != "delete"));
    Ok(())
}

#[test]
fn without_a_configuration_cleanup_warns_and_still_finishes() -> Result<()> {
    let (kkp, seed) = (Installation::new("unconfigured")?, east()?);
    kkp.add_seed("a", seed)?;
    let _controller = kkp.start()?;
    kkp.wait_until_synced(seed)?;
    kkp.master.delete(CONFIGURATION, &kkp.ns, "kkp")?;
    kkp.master.delete(SEED, &kkp.ns, "a")?;
    kkp.master.wait_until_gone(SEED, &kkp.ns, "a")?;
    kkp.failure("a", "was left in place")?;
    assert_eq!(seed.find(SEED, &kkp.ns, "a")?, None);
    seed.get(CONFIGURATION, &kkp.ns, "kkp").map(drop)
}

#[test]
fn cleanup_leaves_a_seed_clusters_own_objects_that_no_sync_has_reached() -> Result<()> {
    let (kkp, seed) = (Installation::new("unreached")?, east()?);
    let (master, ns) = (kkp.master, &kkp.ns);
    seed.ensure_namespace(ns)?;
    let own = [kkp.seed("a"), kkp.object(CONFIGURATION, "kkp", json!({"ingress": {"domain": "own.example.com"}}))];
    let own = own.iter().map(|object| seed.create(object)).collect::<Result<Vec<_>>>()?;
    kkp.add_seed("a", seed)?;
    set_finalizers(master, SEED, ns, "a", &[FINALIZER])?;
    master.delete(SEED, ns, "a")?;

    let _controller = kkp.start()?;
    master.wait_until_gone(SEED, ns, "a")?;
    assert_eq!(own, [seed.get(SEED, ns, "a")?, seed.get(CONFIGURATION, ns, "kkp")?]);
    Ok(())
}

#[test]
fn removing_the_masters_seed_crd_leaves_the_copies() -> Result<()> {
    let master = Cluster::shared("master without the CRD", |cluster| cluster.install_foreign_crds("kubermatic"))?;
    let (kkp, seed) = (Installation::on(master, "uninstalled")?, east()?);
    kkp.add_seed("a", seed)?;
    let _controller = kkp.start()?;
    kkp.wait_until_synced(seed)?;
    let copies = || anyhow::Ok([seed.get(SEED, &kkp.ns, "a")?, seed.get(CONFIGURATION, &kkp.ns, "kkp")?]);
    let before = copies()?;

    master.delete("CustomResourceDefinition", "", "seeds.kubermatic.k8c.io")?;
    master.wait_until_gone("CustomResourceDefinition", "", "seeds.kubermatic.k8c.io")?;
    assert_eq!(copies()?, before);
    Ok(())
}

#[test]
fn a_proxys_404_is_not_taken_for_the_removal_of_the_crd() -> Result<()> {
    let (kkp, seed) = (Installation::new("misled")?, east()?);
    let to_master = Proxy::start(kkp.master)?;
    kkp.add_seed("a", seed)?;
    let _controller = kkp.start_via(to_master.url())?;
    kkp.wait_until_synced(seed)?;

    to_master.set_rule(|request| match request.path.split('?').next().unwrap_or_default() {
        "/apis/kubermatic.k8c.io/v1" => Fault::Answer(404, "<html>not found</html>".into()),
        path if path.contains("/customresourcedefinitions/") => Fault::status(403, "Forbidden"),
        _ => Fault::None,
    });
    kkp.master.delete(SEED, &kkp.ns, "a")?;
    kkp.failure("a", "discovery does not list Seeds")?;
    to_master.heal();
    kkp.master.wait_until_gone(SEED, &kkp.ns, "a")?;
    assert_eq!(seed.find(SEED, &kkp.ns, "a")?, None);
    Ok(())
}

#[test]
fn a_dead_seed_is_waited_for_until_a_person_abandons_it() -> Result<()> {
    let (kkp, seed) = (Installation::new("dead")?, east()?);
    let (master, ns) = (kkp.master, &kkp.ns);
    let proxy = Proxy::start(seed)?;
    kkp.add_seed_via("a", seed, proxy.url())?;
    let to_master = Proxy::start(master)?;
    let _controller = kkp.start_via(to_master.url())?;
    kkp.wait_until_synced(seed)?;

    proxy.go_down();
    master.delete(SEED, ns, "a")?;
    kkp.failure("a", "flotilla.dev/abandon")?;
    stays(master, SEED, &master.get(SEED, ns, "a")?)?;
    // The master's webhook may refuse the finalizer's removal while the seed is away.
    to_master.set_rule(|request| {
        if request.method == "PATCH" && request.path.contains("/seeds/") {
            Fault::status(400, "BadRequest")
        } else {
            Fault::None
        }
    });
    master.patch(SEED, ns, "a", &json!({"metadata": {"annotations": {"flotilla.dev/abandon": "true"}}}))?;
    kkp.failure("a", "cannot change the finalizer kubermatic.k8c.io/cleanup-seed-sync: injected")?;
    to_master.heal();
    master.wait_until_gone(SEED, ns, "a")?;
    seed.get(SEED, ns, "a").map(drop)
}

#[test]
fn a_configuration_that_two_seeds_share_is_restored_only_after_the_cleanup() -> Result<()> {
    let (kkp, seed, other) = (Installation::new("twins")?, east()?, west()?);
    let (master, ns) = (kkp.master, &kkp.ns);
    kkp.add_seed("a", seed)?;
    let proxy = Proxy::start(seed)?;
    let twin = kkp.add_seed_via("b", seed, proxy.url())?;
    kkp.add_seed("c", other)?;
    let _controller = kkp.start()?;
    for (cluster, name) in [(seed, "a"), (seed, "b"), (other, "c")] {
        cluster.wait_for(SEED, ns, name)?;
        kkp.wait_until_synced(cluster)?;
    }
    seed.wait_until_quiet(&twin)?;

    set_finalizers(master, SEED, ns, "a", &[FINALIZER, "example.com/other"])?;
    master.delete(SEED, ns, "a")?;
    eventually_eq("our finalizer to go", json!(["example.com/other"]), || {
        master.field(SEED, ns, "a", "/metadata/finalizers")
    })?;
    other.delete(CONFIGURATION, ns, "kkp")?;
    kkp.wait_until_synced(other)?;
    stays_absent(seed, CONFIGURATION, ns, "kkp")?;

    set_finalizers(master, SEED, ns, "a", &[])?;
    kkp.wait_until_synced(seed)
}

#[test]
fn a_standby_stops_reporting_a_deleted_seed() -> Result<()> {
    let kkp = Installation::new("standby")?;
    let args = ["--mode=kubermatic", "--namespaces", &kkp.ns, "--leader-elect", "--leader-election-namespace", &kkp.ns];
    let leader = Binary::start("seed-sync", kkp.master, &args)?;
    eventually_eq("a leader", 1.0, || leader.metric("leader_election_master_status", &[]))?;
    let standby = Binary::start("seed-sync", kkp.master, &args)?;
    let reports_it = || Ok(standby.metrics()?.contains(&format!("{}/europe", kkp.ns)));
    kkp.master.create(&kkp.seed("europe"))?;
    eventually_eq("its series", true, reports_it)?;
    kkp.master.delete(SEED, &kkp.ns, "europe")?;
    eventually_eq("its series to go", false, reports_it)
}
