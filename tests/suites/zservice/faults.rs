//! Failed requests, lost answers, lagging caches, oversized input, and the least rights.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde_json::json;
use tests::json::uid_of;
use tests::{Binary, Fault, Proxy, Refusal, Signal, User, eventually_eq, yaml};

use crate::support::{IMAGE, Site, assert_mentions, cluster, object, stays};

fn creations(site: &Site, resource: &str) -> Result<usize> {
    let writes = site.cluster.wait_until_quiet(&site.controller()?.user)?;
    Ok(writes.iter().filter(|write| write.resource == resource && write.code == 201).count())
}

#[test]
fn a_failed_read_is_not_taken_for_a_missing_child() -> Result<()> {
    let site = Site::behind_proxy()?;
    site.service("task", "{kind: Job, image: app}")?;
    site.wait_for_field("ZService", "task", "/status/readyReplicas", 1)?;
    let fails = |code| {
        move |seen: &tests::Seen| match seen.method == "GET" && seen.path.contains("/jobs/") {
            true => Fault::status(code, "Unknown"),
            false => Fault::None,
        }
    };
    site.proxy()?.set_rule(fails(500));
    site.patch("Job", "task-1", "metadata: {labels: {zelda.io/service: null}}")?;
    assert_mentions(&site.wait_for_reason("task", "Progressing")?, &["retrying"]);
    // Such as a proxy's, which does not name the object.
    site.proxy()?.set_rule(fails(404));
    stays("Running", || site.field("ZService", "task", "/status/run/phase"))?;
    site.proxy()?.heal();
    site.wait_for_reason("task", "Running")?;
    assert_eq!(creations(&site, "jobs")?, 1);
    Ok(())
}

#[test]
fn a_failed_write_reaches_status_and_a_failed_status_write_is_retried() -> Result<()> {
    let site = Site::behind_proxy()?;
    let refuse = |part: &'static str| {
        site.proxy().map(|proxy| {
            proxy.set_rule(move |seen| match seen.method == "PATCH" && seen.path.contains(part) {
                true => Fault::status(500, "InternalError"),
                false => Fault::None,
            });
        })
    };
    refuse("/deployments/")?;
    site.service("web", "image: app")?;
    assert_mentions(&site.wait_for_reason("web", "Progressing")?, &["cannot write Deployment web"]);
    refuse("/status")?;
    site.wait_for_field("Deployment", "web", "/status/availableReplicas", 1)?;
    stays("False", || site.field("ZService", "web", "/status/conditions/0/status"))?;
    site.proxy()?.heal();
    site.wait_for_reason("web", "Available").map(drop)
}

#[test]
fn losing_the_answer_to_every_other_write_runs_nothing_twice() -> Result<()> {
    let site = Site::behind_proxy()?;
    for first_is_lost in [true, false] {
        let mut is_lost = !first_is_lost;
        site.proxy()?.set_rule(move |seen| {
            let is_ours = seen.method != "GET" && seen.path.contains("/namespaces/") && !seen.path.contains("/events");
            is_lost ^= is_ours;
            if is_ours && is_lost { Fault::LoseReply } else { Fault::None }
        });
        site.service(
            "task",
            &format!(
                "{{kind: Job, image: succeed, job: {{ttlSecondsAfterFinished: 0}}, run: {{id: '{first_is_lost}'}}}}"
            ),
        )?;
        site.wait_for_reason("task", "Completed")?;
        eventually_eq("Jobs", [""; 0], || site.names("Job"))?;
    }
    assert_eq!((creations(&site, "jobs")?, creations(&site, "controllerrevisions")?), (2, 2));
    Ok(())
}

#[test]
fn a_crash_between_creating_a_job_and_recording_it_finds_the_same_job() -> Result<()> {
    let mut site = Site::behind_proxy()?;
    let has_created = Arc::new(AtomicBool::new(false));
    site.proxy()?.set_rule(move |seen| {
        match has_created.fetch_or(seen.method == "POST" && seen.path.contains("/jobs"), Ordering::SeqCst) {
            true => Fault::Hang,
            false => Fault::None,
        }
    });
    site.service("task", "{kind: Job, image: succeed}")?;
    let job = site.wait_for("Job", "task-1")?;
    site.stop();
    assert_eq!(site.field("ZService", "task", "/status/run/phase")?, "Pending");
    site.proxy()?.heal();
    site.restart()?;
    assert_eq!(site.wait_for_reason("task", "Completed")?["status"]["run"]["uid"], uid_of(&job));
    assert_eq!(site.names("Job")?, ["task-1"]);
    Ok(())
}

#[test]
fn a_job_that_is_deleted_before_its_uid_could_be_recorded_is_not_run_again() -> Result<()> {
    let site = Site::behind_proxy()?;
    let mut has_created = false;
    site.proxy()?.set_rule(move |seen| {
        has_created |= seen.method == "POST" && seen.path.contains("/jobs");
        if has_created && seen.method == "PATCH" { Fault::status(500, "InternalError") } else { Fault::None }
    });
    site.service("task", "{kind: Job, image: app}")?;
    site.live_pod("task")?;
    assert_eq!(site.field("ZService", "task", "/status/run/phase")?, "Pending");
    site.delete("Job", "task-1")?;
    stays([""; 0], || site.names("Job"))?;
    site.proxy()?.heal();
    site.wait_for_reason("task", "RunLost")?;
    assert_eq!(creations(&site, "jobs")?, 1);
    Ok(())
}

#[test]
fn a_standby_does_not_repeat_a_job_that_it_saw_deleted_before_the_leader_learnt_of_it() -> Result<()> {
    let mut site = Site::without_controller(&cluster()?.new_namespace("zservice")?)?;
    let namespace = site.namespace.clone();
    let elect = [
        "--leader-elect",
        "--leader-election-namespace",
        &namespace,
        "--leader-election-lease-duration=8s",
        "--leader-election-renew-deadline=7s",
    ];
    let proxy = site.proxy.insert(Proxy::start(site.cluster)?);
    proxy.set_rule(|seen| match seen.method == "POST" && seen.path.contains("/jobs") {
        true => Fault::WithholdReply,
        false => Fault::None,
    });
    let leader = site.spawn(&User::new_admin()?, &elect)?;
    site.service("task", "{kind: Job, image: app}")?;
    site.live_pod("task")?;
    let _leaders_proxy = site.proxy.take();
    site.controller = Some(site.spawn(&User::new_admin()?, &elect)?);
    site.controller()?.wait_until_ready()?;
    site.delete("Job", "task-1")?;
    leader.stop(Signal::KILL)?;
    site.wait_for_reason("task", "RunLost")?;
    assert_eq!(creations(&site, "jobs")?, 0);
    Ok(())
}

#[test]
fn an_admission_that_cannot_be_recorded_changes_nothing() -> Result<()> {
    let site = Site::behind_proxy()?;
    site.put("ZRunTemplate", "t", "{}")?;
    site.ready_service("web", "{image: app, runTemplate: t}")?;
    site.proxy()?.set_rule(|seen| {
        if seen.path.contains("/web/status") { Fault::status(500, "InternalError") } else { Fault::None }
    });
    site.put("ZRunTemplate", "t", "deployment: {revisionHistoryLimit: 1}")?;
    site.wait_for_condition("ZRunTemplate", "t", "Ready", "Progressing")?;
    stays(10, || site.field("Deployment", "web", "/spec/revisionHistoryLimit"))?;
    site.proxy()?.heal();
    site.wait_for_field("Deployment", "web", "/spec/revisionHistoryLimit", 1)
}

#[test]
fn a_lagging_cache_neither_revives_children_nor_touches_a_stranger() -> Result<()> {
    let site = Site::behind_proxy()?;
    site.ready_service("web", "{image: app, ports: [{port: 80}]}")?;
    site.ready_service("gone", "image: app")?;
    site.settle()?;

    // Our cache still shows the Service as ours.
    site.proxy()?.stall_watches("/services");
    site.patch("Service", "web", "metadata: {ownerReferences: null}")?;
    let released = site.get("Service", "web")?;
    for (spec, revisions) in [("{image: app, ports: [{port: 81}]}", 3), ("image: app", 4)] {
        site.service("web", spec)?;
        eventually_eq("the revisions", revisions, || Ok(site.list("ControllerRevision")?.len()))?;
        stays(released.clone(), || site.get("Service", "web"))?;
    }
    site.proxy()?.heal();
    site.wait_for_reason("web", "Available")?;

    site.proxy()?.stall_watches("/zservices");
    site.delete("ZService", "gone")?;
    site.wait_until_gone("Deployment", "gone")?;
    assert_eq!((creations(&site, "deployments")?, creations(&site, "controllerrevisions")?), (2, 4));
    Ok(())
}

#[test]
fn a_role_with_the_charts_rules_is_enough_and_has_no_wildcard_or_secret() -> Result<()> {
    let site = Site::without_controller(&cluster()?.new_namespace("rights")?)?;
    let chart = yaml(&std::fs::read_to_string(tests::repository().join("charts/zservice/files/rules.yaml"))?)?;
    let rules = &chart["namespaced"];
    assert!(!rules.to_string().contains('*') && !rules.to_string().contains("secrets"));
    let user = User::new_limited()?;
    site.cluster.grant(&user, &site.namespace, rules)?;
    let _controller = site.spawn(&user, &[])?;

    site.put("ZRunTemplate", "t", "{}")?;
    site.ready_service("web", "{image: 'app:1', runTemplate: t, ports: [{port: 80}]}")?;
    site.patch("Deployment", "web/scale", "spec: {replicas: 2}")?;
    site.wait_for_field("Deployment", "web", "/spec/replicas", 1)?;
    site.ready_service("web", "{kind: Pod, image: 'app:2', runTemplate: t}")?;
    site.service(
        "web",
        "{kind: Job, image: crash, runTemplate: t, job: {backoffLimit: 0, ttlSecondsAfterFinished: 0}}",
    )?;
    site.wait_for_reason("web", "JobFailed")?;
    site.wait_until_gone("Job", "web-1")?;
    site.service("web", "{kind: Job, image: 'succeed', runTemplate: t}")?;
    site.wait_for_field("Job", "web-2", IMAGE, "succeed")?;
    site.wait_for_field("ZRunTemplate", "t", "/status/services", json!(1))?;
    let refused: Vec<_> =
        site.cluster.writes(&user)?.into_iter().filter(|write| write.code == 403).map(|write| write.resource).collect();
    assert_eq!(refused, [""; 0]);
    Ok(())
}

#[test]
fn a_new_leader_whose_cache_lags_rolls_nothing_back() -> Result<()> {
    let mut site = Site::behind_proxy()?;
    site.put("ZRunTemplate", "t", "deployment: {revisionHistoryLimit: 1}")?;
    site.ready_service("web", "{image: app, runTemplate: t}")?;
    site.stop();
    let elect = ["--leader-elect", "--leader-election-namespace", &site.namespace];
    let leader = Binary::start("zservice", site.cluster, &[&elect[..], &["--namespaces", &site.namespace]].concat())?;
    eventually_eq("a leader", 1.0, || leader.metric("leader_election_master_status", &[]))?;
    let standby = site.spawn(&User::new_admin()?, &elect)?;

    site.proxy()?.stall_watches("zruntemplates");
    site.put("ZRunTemplate", "t", "deployment: {revisionHistoryLimit: 2}")?;
    site.wait_for_field("Deployment", "web", "/spec/revisionHistoryLimit", 2)?;
    site.wait_for_condition("ZRunTemplate", "t", "Ready", "Available")?;
    leader.terminate()?;
    eventually_eq(
        "the standby to work",
        true,
        || Ok(standby.metric("controller_runtime_reconcile_total", &[])? > 0.0),
    )?;
    stays(2, || site.field("Deployment", "web", "/spec/revisionHistoryLimit"))
}

#[test]
fn nesting_near_the_parsers_limit_is_refused_and_others_carry_on() -> Result<()> {
    let site = Site::start()?;
    // The API server's answers nest deeper still, so only the status of each request is looked at.
    let create = |kind: &str, name: &str, spec: &str, field: &str, depth: usize| -> Result<()> {
        let mut object = object(kind, &site.namespace, name, spec)?;
        object["spec"][field] = (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
        let refusal = site.cluster.create(&object).err().and_then(|error| Refusal::code_of(&error));
        assert_eq!(refusal, None);
        Ok(())
    };
    create("ZService", "near", "image: app", "overrides", 126)?;
    create("ZService", "past", "image: app", "overrides", 200)?;
    create("ZRunTemplate", "t", "{}", "template", 200)?;
    site.service("user", "{image: app, runTemplate: t}")?;
    site.wait_for_stall("user", "InvalidSpec", &["ZRunTemplate t", "nested too deeply"])?;
    for name in ["near", "past"] {
        eventually_eq("a warning", true, || {
            let events = site.cluster.events(&site.namespace, name)?;
            Ok(events
                .iter()
                .any(|event| event["reason"] == "InvalidSpec" && event.to_string().contains("nested too deeply")))
        })?;
    }
    site.ready_service("web", "image: app")?;
    assert_eq!(site.list("ControllerRevision")?.len(), 1);
    Ok(())
}

#[test]
fn a_job_that_is_deleted_between_its_end_and_our_record_of_it_is_not_lost() -> Result<()> {
    let site = Site::behind_proxy()?;
    site.service("task", "{kind: Job, image: manual}")?;
    site.wait_for_reason("task", "Running")?;
    site.proxy()?
        .set_rule(|seen| if seen.method == "PATCH" { Fault::status(500, "InternalError") } else { Fault::None });
    site.finish_pod(&site.live_pod("task")?)?;
    eventually_eq("the Job's end", true, || Ok(site.field("Job", "task-1", "/status/completionTime")?.is_string()))?;
    site.delete("Job", "task-1")?;
    site.proxy()?.heal();
    site.wait_for_reason("task", "Completed").map(drop)
}
