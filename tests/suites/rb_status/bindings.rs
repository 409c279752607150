//! A binding's own status: its items, `FullyApplied`, and what wakes it.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::{Binary, Fault, Proxy, eventually};

use crate::world::{LONG_AGO, World, condition, running, stays, with, workload_spec};

#[test]
fn a_cluster_stops_counting_when_its_work_terminates_or_goes() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let web = world.deployment("web", &[1, 2, 4])?;
    web.expect("/replicas", json!(7))?;

    web.schedule(&["m1", "m2"])?;
    web.expect_items(&["m1", "m2", "m3"], "False")?;
    web.patch_work("m3", "", json!({"metadata": {"finalizers": ["example.com/hold"]}}))?;
    web.delete_work("m3")?;
    web.expect_items(&["m1", "m2"], "True")?;
    web.expect("/replicas", json!(3))?;

    web.patch_work("m2", "", json!({"metadata": {"labels": null}}))?;
    web.expect("/replicas", json!(1))?;
    web.delete_work("m1")?;
    web.expect("", json!({"observedGeneration": 1}))?;
    web.expect_items(&[], "False")?;
    web.expect_binding("/aggregatedStatus", Value::Null)
}

#[test]
fn a_change_to_only_a_works_condition_is_noticed() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let web = world.deployment("web", &[1])?;
    web.expect_items(&["m1"], "True")?;
    web.patch_work("m1", "/status", json!({"status": {"conditions": [condition("Applied", "False", "quota")]}}))?;
    web.expect_binding(
        "/aggregatedStatus",
        json!([{"clusterName": "m1", "appliedMessage": "quota", "health": "Unknown"}]),
    )?;
    web.expect_items(&["m1"], "False")
}

#[test]
fn a_members_status_is_copied_verbatim_and_restored_when_overwritten() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let app = world.app("example.com/v1", "Unserved", "odd");
    app.bind(&["m1"], json!({}))?;
    app.add_work("m1", &json!({}))?;
    let status =
        json!({"none": null, "list": [{"none": null}], "big": 9_007_199_254_740_993_u64, "text": "<é>", "f": 0.1});
    app.report("m1", &status)?;
    app.expect_binding("/aggregatedStatus/0/status", status.clone())?;

    app.patch_binding_status(json!({"aggregatedStatus": [{"clusterName": "m9"}]}))?;
    app.expect_binding("/aggregatedStatus/0/status", status)?;
    app.patch_binding_status(json!({"conditions": []}))?;
    app.expect_items(&["m1"], "True")?;
    app.ensure_no_warning()
}

#[test]
fn a_write_from_a_lagging_cache_never_undoes_the_schedulers() -> Result<()> {
    let world = World::new()?;
    let proxy = Proxy::start(world.cluster)?;
    let web = world.deployment("web", &[1])?;
    let _controller = world.start_behind(&proxy, &[])?;
    web.expect_items(&["m1"], "True")?;

    proxy.stall_watches("resourcebindings");
    let (scheduled, ours) = (condition("Scheduled", "True", "theirs"), web.binding_status("/conditions/0")?);
    web.patch_binding_status(json!({"conditions": [scheduled, ours], "schedulerObservedGeneration": 9}))?;
    web.patch_work("m1", "/status", json!({"status": {"conditions": []}}))?;
    web.expect_items(&["m1"], "False")?;
    let status = web.binding_status("")?;
    assert_eq!(
        json!([status["conditions"][0], status["schedulerObservedGeneration"], status["lastScheduledTime"]]),
        json!([scheduled, 9, LONG_AGO])
    );

    // The patch now names a place in the list that no longer exists.
    web.patch_binding_status(json!({"conditions": [scheduled]}))?;
    web.report("m1", &running(1))?;
    web.expect_items(&["m1"], "True")?;
    web.ensure_no_warning()
}

#[test]
fn a_change_and_its_reversal_both_land_while_the_caches_lag() -> Result<()> {
    let world = World::new()?;
    let proxy = Proxy::start(world.cluster)?;
    let web = world.deployment("web", &[1])?;
    let controller = world.start_behind(&proxy, &[])?;
    web.expect("/replicas", json!(1))?;
    world.cluster.wait_until_quiet(&controller.user)?;

    proxy.stall_watches(&format!("/namespaces/{}/", world.namespace));
    for replicas in [2, 1] {
        web.report("m1", &running(replicas))?;
        web.expect_binding("/aggregatedStatus/0/status/replicas", json!(replicas))?;
        web.expect("/replicas", json!(replicas))?;
    }
    assert!(!world.cluster.wait_until_quiet(&controller.user)?.iter().any(|write| write.code == 409));
    Ok(())
}

#[test]
fn nothing_is_written_while_works_cannot_be_watched() -> Result<()> {
    let world = World::new()?;
    let proxy = Proxy::start(world.cluster)?;
    let controller = world.start_behind(&proxy, &[])?;
    controller.wait_until_ready()?;
    proxy.set_rule(|seen| if seen.path.contains("/works") { Fault::status(500, "InternalError") } else { Fault::None });
    proxy.cut();
    eventually("the watch to fail", || {
        ensure!(controller.metric("flotilla_watch_errors_total", &[("resource", "works.work.karmada.io")])? > 0.0);
        Ok(())
    })?;

    let web = world.deployment("web", &[1])?;
    eventually("the binding to wait", || {
        ensure!(controller.metric("controller_runtime_reconcile_total", &[("result", "requeue_after")])? > 0.0);
        Ok(())
    })?;
    assert_eq!(web.binding_status("/conditions")?, Value::Null);
    proxy.heal();
    web.expect_items(&["m1"], "True")
}

#[test]
fn a_malformed_work_is_listed_as_not_applied_and_the_others_are_served() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let web = world.deployment("web", &[1, 2])?;
    web.patch_work("m1", "", json!({"spec": {"workload": {"manifests": []}}}))?;
    web.expect_binding_warning(&format!("Work karmada-es-m1/{} has no manifest", web.id()))?;
    web.expect_items(&["m1", "m2"], "False")?;
    web.expect("/replicas", json!(2))?;

    world.cluster.create(&with(web.work("m3", &running(8)), json!({"metadata": {"namespace": world.namespace}})))?;
    web.expect_binding_warning("is ignored because its namespace")?;
    web.report("m2", &running(3))?;
    web.expect("/replicas", json!(3))
}

#[test]
fn at_a_start_only_untouched_and_deleted_bindings_are_left_alone() -> Result<()> {
    let world = World::new()?;
    let [fresh, dependency, leaving] =
        ["fresh", "dependency", "leaving"].map(|name| world.app("apps/v1", "Deployment", name));
    let unscheduled = json!({"status": {"lastScheduledTime": null}});
    fresh.create(workload_spec())?;
    fresh.bind(&[], unscheduled.clone())?;
    dependency.bind(
        &[],
        with(unscheduled, json!({"spec": {"requiredBy": [{"name": "web", "clusters": [{"name": "m1"}]}]}})),
    )?;
    dependency.add_work("m1", &running(1))?;
    leaving.bind(&["m1"], json!({"metadata": {"finalizers": ["example.com/hold"]}}))?;
    leaving.add_work("m1", &running(1))?;
    world.cluster.delete("ResourceBinding", &world.namespace, "leaving")?;

    let _controller = world.start()?;
    dependency.expect_items(&["m1"], "True")?;
    stays("no other write", json!([null, {}, null]), || {
        Ok(json!([fresh.binding_status("/conditions")?, fresh.status("")?, leaving.binding_status("/conditions")?]))
    })?;
    fresh.patch_binding_status(json!({"lastScheduledTime": LONG_AGO}))?;
    fresh.expect_items(&[], "False")
}

#[test]
fn a_cluster_resource_binding_reaches_a_cluster_scoped_template() -> Result<()> {
    let world = World::new()?;
    let mut volume = world.app("v1", "PersistentVolume", &world.namespace);
    volume.namespace.clear();
    let selector = format!("{}={}", volume.id_label(), volume.id());
    let _controller = Binary::start("rb-status", world.cluster, &["--watch-label-selector", &selector])?;
    let unselected = world.deployment("web", &[1])?;

    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}});
    let volume = volume.deploy(spec, &[json!({"phase": "Released"}), json!({"phase": "Bound"})])?;
    volume.expect_items(&["m1", "m2"], "True")?;
    volume.expect("/phase", json!("Bound"))?;
    let message = format!("Update ClusterResourceBinding({}) with AggregatedStatus successfully.", volume.name);
    volume.expect_event("ClusterResourceBinding Normal AggregateStatusSucceed", &message)?;
    assert_eq!(unselected.binding_status("/aggregatedStatus")?, Value::Null);
    Ok(())
}
