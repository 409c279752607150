//! Users' Lua scripts in the running controller.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tests::{Fault, Proxy};

use crate::world::{CUSTOMIZATION, World, stays};

fn world_with_script(body: &str) -> Result<World<'static>> {
    let world = World::new()?;
    world.define(&world.api_version(), "Widget", true)?;
    world.script(&world.api_version(), "Widget", body)?;
    Ok(world)
}

#[test]
fn a_script_takes_effect_when_it_is_added_mended_or_removed() -> Result<()> {
    const SIDECARS: (&str, &str) = ("apps.kruise.io/v1alpha1", "SidecarSet");
    let world = World::new()?;
    world.define(SIDECARS.0, SIDECARS.1, true)?;
    let _controller = world.start()?;
    let app = world.app(SIDECARS.0, SIDECARS.1, "side").deploy(json!({"factor": 10}), &[json!({"readyPods": 2})])?;
    let by_rule = json!({"matchedPods": 0, "updatedPods": 0, "readyPods": 2});
    app.expect("", by_rule.clone())?;

    world.script(SIDECARS.0, SIDECARS.1, "obj.status = {n = obj.spec.missing.field}")?;
    app.expect_warning(&format!("{CUSTOMIZATION} {}: luaScript:2: attempt to index field 'missing'", world.namespace))?;
    assert_eq!(app.status("")?, by_rule);

    world.script(
        SIDECARS.0,
        SIDECARS.1,
        "obj.status = {n = obj.spec.factor * items[1].status.readyPods, label = obj.metadata.labels}",
    )?;
    app.expect("", json!({"n": 20}))?;
    app.patch(json!({"metadata": {"labels": {"a": "b"}}}))?;
    app.expect("/label", json!({"a": "b"}))?;

    world.script(SIDECARS.0, SIDECARS.1, "obj.status = nil")?;
    app.expect("", Value::Null)?;
    world.cluster.delete(CUSTOMIZATION, "", &world.namespace)?;
    app.expect("", by_rule)
}

#[test]
fn a_start_waits_for_the_scripts_before_it_applies_any_rule() -> Result<()> {
    const CRON: (&str, &str) = ("apps.kruise.io/v1alpha1", "AdvancedCronJob");
    let world = World::new()?;
    world.define(CRON.0, CRON.1, true)?;
    world.script(CRON.0, CRON.1, "obj.status = {before = obj.status, by = 'script'}")?;
    let app = world.app(CRON.0, CRON.1, "cron").deploy(json!({}), &[json!({"type": "Job"})])?;
    let proxy = Proxy::start(world.cluster)?;
    proxy.set_rule(|seen| {
        if seen.path.contains("customizations") { Fault::Delay(Duration::from_secs(1)) } else { Fault::None }
    });
    let _controller = world.start_behind(&proxy, &[])?;
    app.expect("", json!({"by": "script"}))
}

#[test]
fn our_own_writes_do_not_run_a_script_again() -> Result<()> {
    let world = world_with_script("obj.status = {runs = (obj.status and obj.status.runs or 0) + 1}")?;
    let widget = world.widget("counter", json!({}))?;
    let proxy = Proxy::start(world.cluster)?;
    let _controller = world.start_behind(&proxy, &[])?;
    widget.expect("/runs", json!(1))?;
    for runs in 2..=7 {
        // From here on, the events of several writes arrive together and late.
        if runs == 5 {
            proxy.stall_watches(&format!("/namespaces/{}/", world.namespace));
        }
        widget.report("m1", &json!({"size": 10 + runs}))?;
        widget.expect("/runs", json!(runs))?;
    }
    proxy.heal();
    stays("one run for each change", json!(7), || widget.status("/runs"))
}

#[test]
fn a_script_cannot_claim_a_generation_while_a_cluster_has_no_work() -> Result<()> {
    let world = world_with_script("obj.status = {observedGeneration = obj.metadata.generation, items = #items}")?;
    let _controller = world.start()?;
    let widget = world.app(&world.api_version(), "Widget", "early");
    widget.create(json!({}))?;
    widget.bind(&["m1"], json!({}))?;
    widget.expect("", json!({"items": 0}))?;
    widget.add_work("m1", &json!({}))?;
    widget.expect("", json!({"items": 1, "observedGeneration": 1}))
}

#[test]
fn a_script_that_never_ends_is_named_and_holds_up_no_other_binding() -> Result<()> {
    const STUCK: usize = 8;
    let world = world_with_script(
        "while obj.spec.stuck do pcall(function() while true do end end) end
         obj.status = {size = items[1].status.size}",
    )?;
    let stuck: Vec<_> =
        (0..STUCK).map(|n| world.widget(&format!("stuck-{n}"), json!({"stuck": true}))).collect::<Result<_>>()?;
    let (healthy, web) = (world.widget("healthy", json!({}))?, world.deployment("web", &[1])?);
    let controller = world.start()?;
    web.expect("/replicas", json!(1))?;
    for widget in &stuck {
        widget.expect_items(&["m1"], "True")?;
        widget.expect_warning(&format!("{CUSTOMIZATION} {}: the script ran for more than 1 s", world.namespace))?;
    }

    // Each failure takes a second, so the one worker that the stuck bindings share fails at most once a second.
    let (failures, began) = (
        || controller.metric("flotilla_rb_status_aggregations_total", &[("result", "error")]),
        std::time::Instant::now(),
    );
    let before = failures()?;
    healthy.report("m1", &json!({"size": 3}))?;
    healthy.expect("/size", json!(3))?;
    stays("the stuck template", Value::Null, || stuck[0].status(""))?;
    stays("the stuck template", Value::Null, || stuck[1].status(""))?;
    assert!(failures()? - before <= began.elapsed().as_secs_f64() + 2.0);

    stuck[0].patch(json!({"spec": {"stuck": false}}))?;
    stuck[0].expect("/size", json!(2))
}

#[test]
fn a_healthy_binding_does_not_wait_for_stuck_ones_to_time_out() -> Result<()> {
    const STUCK: usize = 32;
    let world = world_with_script("while obj.spec.stuck do end obj.status = {done = true}")?;
    for n in 0..STUCK {
        world.widget(&format!("stuck-{n}"), json!({"stuck": true}))?;
    }
    // A start takes bindings by name, so these are the last in the queue. A starved machine may make any one seem slow.
    let well = (0..3).map(|n| world.widget(&format!("well-{n}"), json!({}))).collect::<Result<Vec<_>>>()?;
    let controller = world.start()?;
    tests::eventually_eq("a healthy one is done", true, || {
        Ok(well.iter().map(|one| one.status("/done")).collect::<Result<Vec<_>>>()?.contains(&json!(true)))
    })?;
    let overruns = controller.log_entries().into_iter().filter(|entry| entry["reason"] == "InterpreterOverran");
    let timed_out: HashSet<_> = overruns.map(|entry| entry["name"].to_string()).collect();
    // Taking turns, all but the last four would. The slow track ends at most half as many meanwhile.
    assert!(timed_out.len() < STUCK - 6, "{} scripts had to time out first", timed_out.len());
    Ok(())
}

#[test]
fn a_kind_without_a_status_subresource_gets_a_warning_and_heals() -> Result<()> {
    let world = World::new()?;
    world.define(&world.api_version(), "Widget", false)?;
    world.script(&world.api_version(), "Widget", "obj.status = items[1].status")?;
    let widget = world.widget("plain", json!({}))?;
    let controller = world.start()?;
    widget.expect_warning("has no status subresource")?;
    let requests = world.cluster.requests(&controller.user)?;
    assert!(!requests.iter().any(|request| request.verb == "list" && request.resource == "widgets"));

    world.define(&world.api_version(), "Widget", true)?;
    widget.expect("/size", json!(2))
}
