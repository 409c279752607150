//! Staged rollouts of changes to shared objects.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::json::name_of;
use tests::{User, condition, eventually_eq, eventually_within};

use crate::support::{ENV, IMAGE, Site, assert_mentions, stays};

/// A template whose pods have a sidecar, so that the template decides whether they become ready.
fn template(site: &Site, sidecar: &str, rollout: &str) -> Result<()> {
    let spec =
        format!("{{rollout: {{{rollout}}}, template: {{spec: {{containers: [{{name: side, image: '{sidecar}'}}]}}}}}}");
    site.put("ZRunTemplate", "t", &spec).map(drop)
}

/// The Deployments whose sidecar has this image.
fn using(site: &Site, sidecar: &str) -> Result<Vec<String>> {
    let has_it = |deployment: &&Value| deployment["spec"]["template"]["spec"]["containers"][1]["image"] == sidecar;
    Ok(site.list("Deployment")?.iter().filter(has_it).map(name_of).map(str::to_owned).collect())
}

fn fleet(site: &Site, names: &[&str]) -> Result<()> {
    for name in names {
        site.service(name, "{image: app, runTemplate: t}")?;
    }
    names.iter().try_for_each(|name| site.wait_for_reason(name, "Available").map(drop))
}

fn wait_for_template(site: &Site, reason: &str) -> Result<Value> {
    site.wait_for_condition("ZRunTemplate", "t", "Ready", reason)
}

#[test]
fn one_bad_template_edit_does_not_take_down_200_services() -> Result<()> {
    let site = Site::without_controller(&crate::support::cluster()?.new_namespace("fleet")?)?;
    let elect = ["--leader-elect", "--leader-election-namespace", &site.namespace];
    let leader = site.spawn(&User::new_admin()?, &elect)?;
    template(&site, "good", "")?;
    let names: Vec<_> = (0..200).map(|index| format!("s{index:03}")).collect();
    for name in &names {
        site.service(name, "{image: app, runTemplate: t}")?;
    }
    let ready = || -> Result<usize> {
        Ok(site.list("ZService")?.iter().filter(|service| condition(service, "Ready")["status"] == "True").count())
    };
    let all_ready = || {
        eventually_within(Duration::from_secs(600), "200 Ready services", || {
            // A list of 200 is not cheap, and would compete with the work that it waits for.
            std::thread::sleep(Duration::from_secs(1));
            ensure!(ready()? == 200);
            Ok(())
        })
    };
    all_ready()?;
    let standby = site.spawn(&User::new_admin()?, &elect)?;

    // Leadership changes while the first tenth is in flight, and again after the halt.
    template(&site, "crash", "")?;
    site.wait_for_field("ZRunTemplate", "t", "/status/inFlight", 20)?;
    leader.terminate()?;
    template(&site, "crash", "timeout: 1s")?;
    site.wait_for_field("ZRunTemplate", "t", "/status/failed", 20)?;
    let halted = site.wait_for_condition("ZRunTemplate", "t", "Stalled", "RolloutHalted")?;
    assert_eq!(halted["status"]["failedServices"], json!(names[..10]));
    assert_eq!(
        [&halted["status"]["services"], &halted["status"]["updated"], &halted["status"]["inFlight"]],
        [200, 20, 0]
    );
    site.wait_for_reason("s000", "CrashLoopBackOff")?;
    site.wait_for_lag("s199", "RolloutHalted")?;
    standby.terminate()?;
    let restarted = site.spawn(&User::new_admin()?, &elect)?;
    eventually_eq("the halt to be rebuilt", 1.0, || restarted.metric("flotilla_zservice_halted_rollouts", &[]))?;
    stays(names[..20].to_vec(), || using(&site, "crash"))?;
    assert_eq!(ready()?, 180);
    assert!(site.list("Deployment")?.iter().all(|deployment| deployment["status"]["availableReplicas"] == 1));

    template(&site, "good", "")?;
    all_ready()?;
    wait_for_template(&site, "Available")?;
    let untouched = site.list("Deployment")?.into_iter().filter(|deployment| deployment["metadata"]["generation"] == 1);
    assert_eq!(untouched.count(), 180);
    Ok(())
}

#[test]
fn a_slot_is_held_until_ready_and_own_edits_do_not_wait() -> Result<()> {
    let mut site = Site::start()?;
    template(&site, "old", "")?;
    fleet(&site, &["a", "b", "c"])?;
    // The new pods become ready only when the test says so.
    site.put(
        "ZRunTemplate",
        "t",
        "template: {spec: {readinessGates: [{conditionType: go}], containers: [{name: side, image: new}]}}",
    )?;
    site.wait_for_lag("c", "RolloutQueued")?;
    site.wait_for_reason("a", "PodsNotReady")?;
    site.restart()?;
    site.ready_service("c", "{image: 'app:2', runTemplate: t, replicas: 2}")?;
    assert_eq!(using(&site, "new")?, ["a"]);

    let release = |name: &str| {
        eventually_eq("a released pod", true, || {
            let pods = site.cluster.select("Pod", &site.namespace, &format!("zelda.io/service={name}"))?;
            let Some(pod) = pods.iter().find(|pod| pod["spec"]["readinessGates"].is_array()) else { return Ok(false) };
            let gate = json!({"status": {"conditions": [{"type": "go", "status": "True"}]}});
            site.cluster
                .patch_strategic("Pod", &site.namespace, &format!("{}/status", name_of(pod)), &gate)
                .map(|_| true)
        })
    };
    release("a")?;
    eventually_eq("the next service", ["a", "b"], || using(&site, "new"))?;
    site.service("d", "{image: app, runTemplate: t}")?;
    eventually_eq("a new service to take the current template", ["a", "b", "d"], || using(&site, "new"))
}

#[test]
fn an_edit_of_any_referenced_kind_reaches_the_service() -> Result<()> {
    let site = Site::start()?;
    site.put("ZRunTemplate", "t", "{}")?;
    site.put("ZRegistry", "corp", "host: a.example")?;
    site.put("ZProject", "app", "registry: corp")?;
    site.put("ZCustomHost", "h", "hostAliases: [{ip: 192.0.2.1, hostnames: [db]}]")?;
    site.ready_service("web", "{project: app, version: '1', runTemplate: t, customHosts: [h]}")?;
    let reaches = |pointer: &str, expected: Value| site.wait_for_field("Deployment", "web", pointer, expected);

    site.put("ZRunTemplate", "t", "template: {spec: {containers: [{name: main, env: [{name: A}]}]}}")?;
    reaches(ENV, json!([{"name": "A"}]))?;
    site.put("ZRegistry", "corp", "host: b.example")?;
    reaches(IMAGE, json!("b.example/app:1"))?;
    site.put("ZCustomHost", "h", "hostAliases: [{ip: 192.0.2.2, hostnames: [db]}]")?;
    reaches("/spec/template/spec/hostAliases/0/ip", json!("192.0.2.2"))?;
    site.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, imagePullSecrets: [{name: pull}]}")?;
    reaches("/spec/template/spec/imagePullSecrets", json!([{"name": "pull"}]))?;

    site.wait_for_reason("web", "Available")?;
    site.put("ZProject", "app", "registry: later")?;
    site.wait_for_stall("web", "MissingReference", &["ZRegistry later", "ZProject app"])?;
    site.wait_for_condition("ZProject", "app", "Stalled", "RolloutHalted")?;
    site.put("ZRegistry", "later", "host: c.example")?;
    reaches(IMAGE, json!("c.example/app:1"))?;
    site.wait_for_condition("ZProject", "app", "Ready", "Available")?;
    site.wait_for_field("ZRegistry", "corp", "/status/services", 0)
}

#[test]
fn a_halt_names_its_cause_survives_more_bad_edits_and_ends_with_a_fix() -> Result<()> {
    let mut site = Site::start()?;
    template(&site, "old", "")?;
    fleet(&site, &["a", "b", "c"])?;
    site.put("ZRunTemplate", "t", "template: {spec: {colour: red}}")?;
    assert_mentions(&wait_for_template(&site, "RolloutHalted")?, &["a: InvalidSpec", "colour"]);
    site.restart()?;
    for bad in ["template: {spec: {volumes: 3}}", "template: {spec: {dnsPolicy: Nonsense}}"] {
        site.put("ZRunTemplate", "t", bad)?;
        assert_eq!(wait_for_template(&site, "RolloutHalted")?["status"]["failedServices"], json!(["a"]));
    }
    site.wait_for_lag("b", "RolloutHalted")?;
    site.wait_for_reason("b", "Available")?;

    template(&site, "new", "")?;
    site.wait_for_field("ZRunTemplate", "t", "/status/updated", 3)?;
    assert_eq!(wait_for_template(&site, "Available")?["status"]["failed"], 0);
    assert_eq!(using(&site, "new")?, ["a", "b", "c"]);
    Ok(())
}

#[test]
fn a_halt_holds_through_scaling_and_recreation_and_ends_by_deletion_or_a_higher_limit() -> Result<()> {
    let site = Site::start()?;
    template(&site, "old", "")?;
    fleet(&site, &["a", "b", "c", "d"])?;
    template(&site, "missing", "timeout: 1s")?;
    assert_mentions(&wait_for_template(&site, "RolloutHalted")?, &["rollout.timeout"]);
    site.patch("ZService", "a/scale", "spec: {replicas: 2}")?;
    stays(["a"], || using(&site, "missing"))?;
    site.delete("ZRunTemplate", "t")?;
    site.wait_for_reason("a", "MissingReference")?;
    template(&site, "missing", "timeout: 1s")?;
    site.wait_for_lag("b", "RolloutHalted")?;
    assert_eq!(using(&site, "missing")?, ["a"]);

    site.delete("ZService", "a")?;
    site.wait_for_field("ZRunTemplate", "t", "/status/failedServices", json!(["b"]))?;
    template(&site, "missing", "timeout: 1s, maxFailed: 1")?;
    site.wait_for_field("ZRunTemplate", "t", "/status/failedServices", json!(["b", "c"]))?;
    stays(["d"], || using(&site, "old"))
}

#[test]
fn services_with_nothing_to_lose_need_no_slot_and_suspended_ones_are_skipped() -> Result<()> {
    let site = Site::start()?;
    template(&site, "old", "")?;
    fleet(&site, &["a", "b", "c"])?;
    site.ready_service("a", "{image: app, runTemplate: t, suspend: true}")?;
    site.service("idle", "{image: app, runTemplate: t, replicas: 0}")?;
    site.service("task", "{kind: Job, image: app, runTemplate: t}")?;
    site.wait_for_reason("idle", "ScaledToZero")?;
    site.wait_for_reason("task", "Running")?;

    template(&site, "unready", "suspend: true")?;
    wait_for_template(&site, "Suspended")?;
    site.wait_for_lag("task", "RolloutQueued")?;
    stays([""; 0], || using(&site, "unready"))?;
    template(&site, "unready", "")?;
    site.wait_for_lag("task", "NextRun")?;
    eventually_eq("updated services", ["b", "idle"], || using(&site, "unready"))?;
    stays(["b", "idle"], || using(&site, "unready"))?;
    assert!(site.names("Job")? == ["task-1"] && site.field("Job", "task-1", "/metadata/deletionTimestamp")?.is_null());
    Ok(())
}

#[test]
fn a_change_that_does_not_show_in_the_render_passes_a_suspended_rollout() -> Result<()> {
    let site = Site::start()?;
    site.put("ZRunTemplate", "t", "rollout: {suspend: true}")?;
    let before = site.ready_service("web", "{image: app, runTemplate: t}")?;
    site.put("ZRunTemplate", "t", "{rollout: {suspend: true}, job: {backoffLimit: 1}}")?;
    assert_eq!(wait_for_template(&site, "Available")?["status"]["updated"], 1);
    assert_ne!(site.get("ZService", "web")?["status"]["inputs"], before["status"]["inputs"]);
    assert_eq!(site.field("Deployment", "web", "/metadata/generation")?, 1);
    Ok(())
}

#[test]
fn neither_deleted_revisions_nor_a_recreated_template_get_round_the_staging() -> Result<()> {
    let mut site = Site::start()?;
    template(&site, "old", "")?;
    fleet(&site, &["a", "b", "c"])?;
    site.delete("ZRunTemplate", "t")?;
    site.wait_for_reason("c", "MissingReference")?;
    template(&site, "unready", "suspend: true")?;
    site.wait_for_lag("c", "RolloutQueued")?;
    site.stop();
    for name in site.names("ControllerRevision")? {
        site.delete("ControllerRevision", &name)?;
    }
    site.restart()?;
    template(&site, "unready", "")?;
    eventually_eq("one service", 1, || Ok(using(&site, "unready")?.len()))?;
    stays(2, || Ok(using(&site, "old")?.len()))
}
