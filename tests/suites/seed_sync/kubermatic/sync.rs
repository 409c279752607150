//! The gates and the three copies.

use anyhow::Result;
use serde_json::{Value, json};
use tests::{Binary, Fault, Proxy, User, eventually, eventually_eq};

use super::*;
use crate::clusters::{east, holds, set_finalizers, stays, stays_absent, west};

#[test]
fn the_documented_example_reaches_the_seed_with_default_flags() -> Result<()> {
    let (master, seed) = (hub()?, east()?);
    master.apply_file("docs/examples/seed-sync/kubermatic.yaml")?;
    master.apply_secret("kubermatic", "kubeconfig-europe", "kubeconfig", &User::new_admin()?.kubeconfig(seed.url()))?;
    master.patch_status(SEED, "kubermatic", "europe", &initialised("2026-01-01T00:00:00Z"))?;
    let elsewhere = Installation::new("elsewhere")?;
    elsewhere.add_seed("a", seed)?;
    let _controller = Binary::start("seed-sync", master, &["--mode=kubermatic"])?;

    for (kind, name) in [("Secret", "kubeconfig-europe"), (SEED, "europe"), (CONFIGURATION, "kubermatic")] {
        let (copy, source) = (seed.wait_for(kind, "kubermatic", name)?, master.get(kind, "kubermatic", name)?);
        assert_eq!((&copy["spec"], &copy["data"]), (&source["spec"], &source["data"]));
    }
    stays_absent(seed, "Namespace", "", &elsewhere.ns)
}

#[test]
fn copies_are_made_in_order_and_follow_every_edit() -> Result<()> {
    let (kkp, seed) = (Installation::new("copies")?, east()?);
    let (master, ns) = (kkp.master, &kkp.ns);
    let metadata =
        json!({"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}, "finalizers": [OPERATOR_FINALIZER]}});
    master.patch(CONFIGURATION, ns, "kkp", &metadata)?;
    let user = kkp.add_seed("a", seed)?;
    let controller = kkp.start()?;
    kkp.wait_until_synced(seed)?;

    // A webhook on the seed needs the Secret by the time the Seed arrives.
    let created: Vec<_> = seed.wait_until_quiet(&user)?.into_iter().map(|write| write.resource).collect();
    assert_eq!(created, ["namespaces", "secrets", "seeds", "kubermaticconfigurations"]);
    assert_eq!(master.field(SEED, ns, "a", "/metadata/finalizers")?, json!([FINALIZER]));
    let copy = seed.get(CONFIGURATION, ns, "kkp")?;
    assert_eq!(copy["metadata"]["labels"], json!({"a": "b", MANAGED_BY.0: MANAGED_BY.1}));
    assert_eq!((&copy["metadata"]["annotations"], &copy["metadata"]["finalizers"]), (&json!({"c": "d"}), &Value::Null));
    let copy = seed.get(SEED, ns, "a")?;
    assert_eq!(copy["spec"]["datacenters"]["own"]["spec"]["bringyourown"], json!({}));
    assert_eq!((&copy["metadata"]["finalizers"], &copy["status"]["conditions"]), (&Value::Null, &Value::Null));

    kkp.move_seed("a", "Berlin")?;
    kkp.wait_for_location(seed, "a", "Berlin")?;
    master.patch(CONFIGURATION, ns, "kkp", &json!({"metadata": {"labels": {"a": null}}}))?;
    eventually_eq("the label", Value::Null, || seed.field(CONFIGURATION, ns, "kkp", "/metadata/labels/a"))?;
    master.patch("Secret", ns, "a", &json!({"data": {"more": "eA=="}}))?;
    eventually_eq("the new key", "eA==", || seed.field("Secret", ns, "a", "/data/more"))?;

    let on_master: Vec<_> = master.writes(&controller.user)?.into_iter().map(|write| write.resource).collect();
    assert_eq!(on_master, ["seeds"], "the finalizer is the only write on the master");
    assert_eq!(master.events(ns, "a")?, Vec::<Value>::new());
    Ok(())
}

#[test]
fn each_gate_holds_everything_back_and_says_why() -> Result<()> {
    let (kkp, seed) = (Installation::new("gates")?, east()?);
    let (master, ns) = (kkp.master, &kkp.ns);
    let _controller = kkp.start()?;
    kkp.add_kubeconfig("a", seed, seed.url())?;
    stays(master, SEED, &master.create(&kkp.seed("a"))?)?;

    master.apply_secret(ns, "a", "kubeconfig", "not: [a kubeconfig")?;
    let initialised = kkp.initialise("a")?;
    let event = kkp.failure("a", "cannot use the kubeconfig")?;
    assert_eq!((&event["type"], &event["action"]), (&json!("Warning"), &json!("Reconciling")));
    kkp.add_configuration("second")?;
    kkp.add_kubeconfig("a", seed, seed.url())?;
    kkp.failure("a", "exactly one KubermaticConfiguration, and has 2")?;
    assert_eq!(master.get(SEED, ns, "a")?, initialised);
    assert_eq!(seed.find("Namespace", "", ns)?, None);

    master.delete(CONFIGURATION, ns, "second")?;
    kkp.wait_until_synced(seed)
}

#[test]
fn drift_on_the_seed_is_undone_and_its_own_fields_stay() -> Result<()> {
    let (kkp, seed) = (Installation::new("drift")?, east()?);
    let ns = &kkp.ns;
    kkp.add_seed("a", seed)?;
    let controller = kkp.start()?;
    kkp.wait_until_synced(seed)?;

    seed.patch_status(SEED, ns, "a", &json!({"clusters": 7}))?;
    let drift =
        json!({"metadata": {"labels": {"foreign": "x"}, "finalizers": ["example.com/own"]}, "spec": {"location": "X"}});
    seed.patch(SEED, ns, "a", &drift)?;
    kkp.wait_for_location(seed, "a", "Hamburg")?;
    let copy = seed.get(SEED, ns, "a")?;
    assert_eq!(copy["metadata"]["labels"], json!({MANAGED_BY.0: MANAGED_BY.1}));
    assert_eq!(
        (&copy["status"]["clusters"], &copy["metadata"]["finalizers"]),
        (&json!(7), &json!(["example.com/own"]))
    );

    for (kind, name) in [("Secret", "a"), (CONFIGURATION, "kkp")] {
        seed.delete(kind, ns, name)?;
        seed.wait_for(kind, ns, name)?;
    }
    set_finalizers(seed, CONFIGURATION, ns, "kkp", &[OPERATOR_FINALIZER, "example.com/own"])?;
    let finalizers = || seed.field(CONFIGURATION, ns, "kkp", "/metadata/finalizers");
    eventually_eq("the operator's finalizer to go", json!(["example.com/own"]), finalizers)?;
    eventually_eq("the repairs", 4.0, || controller.metric("flotilla_seed_sync_drift_repairs_total", &[]))
}

#[test]
fn a_secret_in_another_namespace_and_under_another_key_is_followed() -> Result<()> {
    let (kkp, seed) = (Installation::new("reference")?, east()?);
    let vault = kkp.master.new_namespace("vault")?;
    kkp.master.apply_secret(&vault, "k", "config", &seed_user(seed)?.kubeconfig(seed.url()))?;
    let mut object = kkp.seed("a");
    object["spec"]["kubeconfig"] = json!({"name": "k", "namespace": vault, "fieldPath": "config"});
    kkp.master.create(&object)?;
    kkp.initialise("a")?;
    let _controller = kkp.start()?;
    kkp.wait_until_synced(seed)?;
    assert_eq!(seed.field("Secret", &vault, "k", "/data")?, kkp.master.field("Secret", &vault, "k", "/data")?);
    Ok(())
}

#[test]
fn a_rotated_kubeconfig_is_used_and_copied_at_once() -> Result<()> {
    let (kkp, seed) = (Installation::new("rotation")?, east()?);
    let old = kkp.add_seed("a", seed)?;
    let _controller = kkp.start()?;
    kkp.wait_until_synced(seed)?;

    seed.grant(&old, "", &json!([]))?;
    kkp.add_kubeconfig("a", seed, seed.url())?;
    let rotated = kkp.master.field("Secret", &kkp.ns, "a", "/data")?;
    eventually_eq("the Secret's copy", rotated, || seed.field("Secret", &kkp.ns, "a", "/data"))
}

#[test]
fn on_a_shared_cluster_only_the_configurations_label_is_written() -> Result<()> {
    let kkp = Installation::new("shared")?;
    let (master, ns) = (kkp.master, &kkp.ns);
    let before = set_finalizers(master, CONFIGURATION, ns, "kkp", &[OPERATOR_FINALIZER])?;
    let user = kkp.add_seed("a", master)?;
    let _controller = kkp.start()?;
    kkp.wait_until_synced(master)?;

    let writes: Vec<_> =
        master.wait_until_quiet(&user)?.into_iter().map(|write| write.verb + " " + &write.resource).collect();
    assert_eq!(writes, ["patch kubermaticconfigurations"]);
    let after = master.get(CONFIGURATION, ns, "kkp")?;
    assert_eq!((&after["spec"], &after["metadata"]["finalizers"]), (&before["spec"], &json!([OPERATOR_FINALIZER])));
    Ok(())
}

#[test]
fn a_hanging_seed_delays_no_other_and_catches_up() -> Result<()> {
    let (kkp, slow, healthy) = (Installation::new("hang")?, east()?, west()?);
    let proxy = Proxy::start(slow)?;
    kkp.add_seed_via("a", slow, proxy.url())?;
    kkp.add_seed("b", healthy)?;
    let controller = Binary::start(
        "seed-sync",
        kkp.master,
        &["--mode=kubermatic", "--concurrent=1", "--kubermatic-namespace", &kkp.ns],
    )?;
    kkp.wait_until_synced(slow)?;
    kkp.wait_until_synced(healthy)?;

    proxy.set_rule(|_| Fault::Hang);
    let before = proxy.seen().len();
    kkp.move_seed("a", "Berlin")?;
    eventually("a request to hang", || holds(proxy.seen().len() > before))?;
    kkp.move_seed("b", "Berlin")?;
    kkp.wait_for_location(healthy, "b", "Berlin")?;
    assert!(!controller.logs().contains("did not answer"), "the healthy seed waited for the other's deadline");

    proxy.heal();
    proxy.cut();
    kkp.wait_for_location(slow, "a", "Berlin")
}
