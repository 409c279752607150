//! Jobs and Pods that run once.

use anyhow::Result;
use serde_json::{Value, json};
use tests::eventually_eq;
use tests::json::{name_of, uid_of};

use crate::support::{ENV, IMAGE, Site, stays};

fn completed(site: &Site, spec: &str) -> Result<Value> {
    site.service("task", spec)?;
    Ok(site.wait_for_reason("task", "Completed")?["status"]["run"].clone())
}

/// Starts a run whose pod stays running until the test ends it.
fn running(site: &Site, spec: &str) -> Result<Value> {
    site.service("task", spec)?;
    let pod = site.live_pod("task")?;
    site.set_pod(&pod, "Running", json!({"running": {}}))?;
    Ok(pod)
}

#[test]
fn a_finished_job_that_its_ttl_removed_is_not_run_again() -> Result<()> {
    let mut site = Site::start()?;
    let pod = running(&site, "{kind: Job, image: manual, job: {ttlSecondsAfterFinished: 0}}")?;
    site.wait_for_reason("task", "Running")?;
    assert_eq!(site.field("Job", "task-1", "/spec/ttlSecondsAfterFinished")?, Value::Null);

    // The Job must wait for us, however long we are away.
    site.stop();
    site.finish_pod(&pod)?;
    site.wait_for_field("Job", "task-1", "/status/succeeded", 1)?;
    stays(["task-1"], || site.names("Job"))?;
    site.restart()?;
    site.wait_until_gone("Job", "task-1")?;
    let run = &site.wait_for_reason("task", "Completed")?["status"]["run"];
    assert!(run["number"] == 1 && run["phase"] == "Succeeded" && run["finishTime"].is_string(), "{run}");
    site.assert_restart_writes_nothing()?;
    assert_eq!(site.names("Job")?, [""; 0]);
    Ok(())
}

#[test]
fn shared_edits_metadata_and_suspension_start_no_run_and_the_next_run_takes_the_edits() -> Result<()> {
    let site = Site::start()?;
    site.put("ZRunTemplate", "t", "{}")?;
    completed(&site, "{kind: Job, image: succeed, runTemplate: t}")?;
    site.put(
        "ZRunTemplate",
        "t",
        "{job: {completions: 2}, template: {spec: {containers: [{name: main, env: [{name: A, value: b}]}]}}}",
    )?;
    site.wait_for_lag("task", "NextRun")?;
    site.patch("ZService", "task", "{metadata: {labels: {a: b}}, spec: {suspend: true}}")?;
    site.wait_for_lag("task", "Suspended")?;
    site.patch("ZService", "task", "spec: {suspend: false}")?;
    // More revisions than are kept: the one that the run came from must survive.
    for limit in 1..=3 {
        site.patch("ZService", "task", &format!("spec: {{job: {{backoffLimit: {limit}}}}}"))?;
        site.wait_for_lag("task", "NextRun")?;
    }
    site.wait_for_reason("task", "Completed")?;
    assert_eq!(site.names("Job")?, ["task-1"]);

    site.patch("ZService", "task", "spec: {args: [again]}")?;
    site.wait_for_field("Job", "task-2", ENV, json!([{"name": "A", "value": "b"}]))?;
    site.wait_for_condition("ZService", "task", "UpToDate", "UpToDate").map(drop)
}

#[test]
fn an_edit_to_an_immutable_field_is_a_new_job_and_three_finished_ones_are_kept() -> Result<()> {
    let site = Site::start()?;
    for (number, rest) in (1..).zip(["", "job: {completions: 2}", "run: {id: a}", "run: {id: b}"]) {
        assert_eq!(completed(&site, &format!("{{kind: Job, image: succeed, {rest}}}"))?["number"], number);
    }
    assert_eq!(site.field("Job", "task-2", "/status/succeeded")?, 2);
    eventually_eq("Jobs", ["task-2", "task-3", "task-4"], || site.names("Job"))?;
    assert_eq!(site.controller()?.metric("flotilla_zservice_runs_total", &[("result", "succeeded")])?, 4.0);
    Ok(())
}

#[test]
fn under_the_manual_policy_only_the_id_starts_a_run() -> Result<()> {
    let site = Site::start()?;
    completed(&site, "{kind: Job, image: 'succeed:1', run: {policy: Manual}}")?;
    assert_eq!(completed(&site, "{kind: Job, image: 'succeed:2', run: {policy: Manual}}")?["number"], 1);
    site.wait_for_lag("task", "NextRun")?;
    completed(&site, "{kind: Job, image: 'succeed:2', run: {policy: Manual, id: now}}")?;
    assert_eq!(site.field("Job", "task-2", IMAGE)?, "succeed:2");
    Ok(())
}

#[test]
fn wait_lets_a_started_run_end_but_not_one_that_never_started() -> Result<()> {
    let site = Site::start()?;
    site.service("task", "{kind: Job, image: missing}")?;
    site.wait_for_reason("task", "ImagePullBackOff")?;
    site.service("task", "{kind: Job, image: manual}")?;
    site.wait_for("Job", "task-2")?;
    let pod = running(&site, "{kind: Job, image: manual}")?;

    site.service("task", "{kind: Job, image: succeed, job: {parallelism: 3}}")?;
    site.wait_for_lag("task", "NextRun")?;
    stays(["task-2"], || site.names("Job"))?;
    assert_eq!(site.field("Job", "task-2", "/spec/parallelism")?, 1);
    site.finish_pod(&pod)?;
    assert_eq!(site.wait_for_reason("task", "Completed")?["status"]["run"]["number"], 3);
    Ok(())
}

/// The garbage collector orphans, or waits for, only pods that it has seen. It shares the Job controller's watch.
fn await_collector(site: &Site, pod: &str) -> Result<()> {
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    site.cluster.patch_status("Pod", &site.namespace, pod, &ready)?;
    site.wait_for_field("Job", "task-1", "/status/ready", 1)
}

#[test]
fn replace_deletes_the_run_and_waits_for_its_pods() -> Result<()> {
    let site = Site::start()?;
    let pod = running(&site, "{kind: Job, image: manual, overrides: {metadata: {finalizers: [example.com/slow]}}}")?;
    let pod = name_of(&pod);
    await_collector(&site, pod)?;
    site.service("task", "{kind: Job, image: succeed, run: {onChange: Replace}, overrides: {spec: {colour: red}}}")?;
    site.wait_for_reason("task", "InvalidSpec")?;
    assert!(site.field("Job", "task-1", "/metadata/deletionTimestamp")?.is_null(), "it has no valid successor");
    site.service("task", "{kind: Job, image: succeed, run: {onChange: Replace}}")?;
    eventually_eq("the pod's deletion", true, || {
        Ok(site.field("Pod", pod, "/metadata/deletionTimestamp")?.is_string())
    })?;
    stays(["task-1"], || site.names("Job"))?;
    site.patch("Pod", pod, "metadata: {finalizers: null}")?;
    site.wait_for_reason("task", "Completed")?;
    assert_eq!(site.names("Job")?, ["task-2"]);
    Ok(())
}

#[test]
fn a_run_that_vanishes_unfinished_is_lost_and_its_orphans_hold_back_the_next() -> Result<()> {
    let mut site = Site::start()?;
    let pod = running(&site, "{kind: Job, image: manual}")?;
    site.wait_for_reason("task", "Running")?;
    await_collector(&site, name_of(&pod))?;
    site.stop();
    site.cluster.delete_with("Job", &site.namespace, "task-1", &json!({"propagationPolicy": "Orphan"}))?;
    site.wait_until_gone("Job", "task-1")?;
    site.restart()?;
    site.wait_for_stall("task", "RunLost", &["Job task-1", "spec.run.id"])?;

    site.service("task", "{kind: Job, image: succeed, run: {id: again}}")?;
    site.wait_for_reason("task", "Progressing")?;
    stays([""; 0], || site.names("Job"))?;
    site.finish_pod(&pod)?;
    assert_eq!(site.wait_for_reason("task", "Completed")?["status"]["run"]["number"], 2);
    Ok(())
}

#[test]
fn a_live_job_is_patched_where_kubernetes_allows() -> Result<()> {
    let site = Site::start()?;
    site.service("task", "{kind: Job, image: app, job: {completions: 3, activeDeadlineSeconds: 9000}}")?;
    let job = site.wait_for("Job", "task-1")?;
    site.service("task", "{kind: Job, image: app, job: {completions: 3, parallelism: 2}}")?;
    site.wait_for_field("ZService", "task", "/status/readyReplicas", 2)?;
    assert_eq!(site.field("Job", "task-1", "/spec/activeDeadlineSeconds")?, Value::Null);

    // Without its label the Job leaves the cache, which must not pass for a deletion.
    site.patch(
        "Job",
        "task-1",
        "{metadata: {labels: {zelda.io/service: null}}, spec: {parallelism: 1, backoffLimit: 9}}",
    )?;
    site.wait_for_field("Job", "task-1", "/spec/parallelism", 2)?;
    let repaired = site.get("Job", "task-1")?;
    assert!(repaired["metadata"]["labels"]["zelda.io/service"] == "task" && repaired["spec"]["backoffLimit"] == 9);
    assert_eq!(site.wait_for_reason("task", "Running")?["status"]["run"]["uid"], uid_of(&job));
    Ok(())
}

#[test]
fn a_restore_that_drops_status_does_not_run_the_job_again() -> Result<()> {
    let site = Site::start()?;
    completed(&site, "{kind: Job, image: succeed, run: {id: first}}")?;
    let mut backup = site.get("ZService", "task")?;
    site.delete("ZService", "task")?;
    site.wait_until_gone("Job", "task-1")?;
    let annotations = backup["metadata"]["annotations"].take();
    backup["metadata"] = json!({"name": "task", "namespace": site.namespace, "annotations": annotations});
    backup.as_object_mut().unwrap().remove("status");
    site.cluster.create(&backup)?;
    assert_eq!(site.wait_for_reason("task", "Completed")?["status"]["run"]["number"], 1);
    stays([""; 0], || site.names("Job"))?;

    site.patch("ZService", "task", "spec: {args: [edited]}")?;
    assert_eq!(site.wait_for_reason("task", "Completed")?["status"]["run"]["number"], 2);
    Ok(())
}

#[test]
fn an_unfinished_job_is_found_again_if_every_record_of_it_is_lost() -> Result<()> {
    let mut site = Site::start()?;
    completed(&site, "{kind: Job, image: succeed}")?;
    site.delete("Job", "task-1")?;
    site.service("task", "{kind: Job, image: app}")?;
    let uid = site.wait_for_reason("task", "Running")?["status"]["run"]["uid"].clone();
    site.stop();
    site.patch("ZService", "task/status", "status: null")?;
    site.patch("ZService", "task", "metadata: {annotations: null}")?;
    site.restart()?;
    assert_eq!(site.wait_for_reason("task", "Running")?["status"]["run"]["uid"], uid);
    stays(["task-2"], || site.names("Job"))
}

#[test]
fn a_failed_run_gives_its_reason_and_exit_code_even_after_it_is_gone() -> Result<()> {
    let site = Site::start()?;
    site.service("job", "{kind: Job, image: crash, job: {backoffLimit: 0, ttlSecondsAfterFinished: 0}}")?;
    site.service("pod", "{kind: Pod, image: crash, overrides: {spec: {restartPolicy: Never}}}")?;
    site.wait_for_stall("pod", "PodFailed", &["Pod pod-1", "exit code 3"])?;
    site.delete("Pod", "pod-1")?;
    site.wait_for_reason("job", "JobFailed")?;
    site.wait_until_gone("Job", "job-1")?;
    site.settle()?;
    site.wait_for_stall("job", "JobFailed", &["BackoffLimitExceeded", "container main", "exit code 3"])?;
    site.wait_for_stall("pod", "PodFailed", &["exit code 3"])?;
    eventually_eq("pods", [""; 0], || site.names("Pod"))
}

#[test]
fn a_template_that_makes_pods_restart_does_not_bring_a_finished_pod_back() -> Result<()> {
    let site = Site::start()?;
    site.put("ZRunTemplate", "t", "template: {spec: {restartPolicy: Never}}")?;
    completed(&site, "{kind: Pod, image: succeed, runTemplate: t}")?;
    site.put("ZRunTemplate", "t", "{}")?;
    site.wait_for_lag("task", "NextRun")?;
    stays(["task-1"], || site.names("Pod"))
}

#[test]
fn a_run_that_the_server_refuses_keeps_its_number_until_it_is_corrected() -> Result<()> {
    let site = Site::start()?;
    site.service("task", "{kind: Job, image: succeed, run: {policy: Manual}, overrides: {spec: {colour: red}}}")?;
    site.wait_for_stall("task", "InvalidSpec", &["Job task-1", "colour"])?;
    assert_eq!(completed(&site, "{kind: Job, image: succeed, run: {policy: Manual}}")?["number"], 1);
    Ok(())
}
