//! Decisions about workloads that run once: whether a run is due, how it ended, and what is remembered of it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::children::run_name;
use super::health::{last_exit, pod_failure};
use super::render::run_template;
use super::revision::Saved;
use super::view::Child;
use crate::api::{Definition, JobOptions, Run, RunPhase, RunPolicy, WorkloadKind, marks};

pub(crate) const KEPT_RUNS: usize = 3;

/// Whether `current` asks for something after `run`: another run, or a long-running workload. `ran` is the spec that
/// the run was made from, if its revision still exists. Only the ZService's own fields count, so no edit of a shared
/// object, and no change in how we render, can run anything twice.
pub(crate) fn is_outdated(run: &Run, ran: Option<&Definition>, current: &Saved) -> bool {
    let spec = &current.spec;
    let is_long_running = !current.render.runs_once();
    let has_changed = run.superseded || run.kind != spec.kind || ran.is_some_and(|ran| shape(ran) != shape(spec));
    *ran.map_or(&run.id, |ran| &ran.run.id) != spec.run.id
        || has_changed && (is_long_running || spec.run.policy == RunPolicy::OnSpecChange)
}

/// The fields that make a run a different run. An empty list or map counts as unset.
fn shape(definition: &Definition) -> Definition {
    let completions = definition.job.and_then(|job| job.completions);
    let non_empty =
        |value: &Option<serde_json::Value>| value.clone().filter(|v| v.as_object().is_none_or(|m| !m.is_empty()));
    Definition {
        ports: Vec::new(),
        service: None,
        job: Some(JobOptions { completions, ..JobOptions::default() }),
        run: Default::default(),
        resources: non_empty(&definition.resources),
        overrides: non_empty(&definition.overrides),
        ..definition.clone()
    }
}

/// The settings that a live Job should have: the ZService's own, over those of the template that it started with.
pub(crate) fn live_job_options(ran: &Saved, current: &Definition, has_recorded_result: bool) -> JobOptions {
    let shared = run_template(&ran.inputs).ok().flatten().and_then(|template| template.job).unwrap_or_default();
    let mut options = current.job.unwrap_or_default().over(shared);
    options.ttl_seconds_after_finished = options.ttl_seconds_after_finished.filter(|_| has_recorded_result);
    options
}

pub(crate) fn pending(service: &str, number: i64, revision: &str, spec: &Definition) -> Run {
    Run {
        number,
        phase: RunPhase::Pending,
        kind: spec.kind,
        name: run_name(service, number),
        uid: None,
        id: spec.run.id.clone(),
        revision: Some(revision.to_owned()),
        start_time: None,
        finish_time: None,
        message: None,
        superseded: false,
    }
}

/// The record in the ZService's annotation. One that came along with a copy of another ZService does not count.
pub(crate) fn restored(service: &str, annotation: &str) -> Option<Run> {
    let run: Run = serde_json::from_str(annotation).ok()?;
    (run.phase.has_ended() && run.number > 0 && run.name == run_name(service, run.number)).then_some(run)
}

/// Updates an unfinished run from its live object, or from that object's confirmed absence.
pub(crate) fn observe(run: &mut Run, live: Option<&Child>, pods: &[&Child], now: Timestamp) {
    let Some(live) = live.filter(|live| run.uid.as_ref().is_none_or(|uid| *uid == live.metadata.uid)) else {
        if run.uid.is_some() {
            (run.phase, run.finish_time) = (RunPhase::Lost, Some(Time(now)));
        }
        return;
    };
    if run.uid.is_none() {
        run.uid = Some(live.metadata.uid.clone());
        run.start_time = live.metadata.creation_timestamp.map(Time);
        run.revision = live.metadata.annotations.get(marks::REVISION).map(str::to_owned).or(run.revision.take());
    }
    let container_end = || live.containers().filter_map(|c| c.state.terminated.as_ref()?.finished_at).max();
    let (phase, finished, message) = match (live.condition("Complete", true), live.condition("Failed", true)) {
        (Some(complete), _) if run.kind == WorkloadKind::Job => {
            (RunPhase::Succeeded, complete.last_transition_time, None)
        }
        (_, Some(failed)) if run.kind == WorkloadKind::Job && !was_cut_short(live, failed.last_transition_time) => {
            let exit = last_exit(pods).map(|exit| format!("; {exit}")).unwrap_or_default();
            let message = format!("Job {} failed: {}{exit}", run.name, failed.reason);
            (RunPhase::Failed, failed.last_transition_time, Some(message))
        }
        _ if was_cut_short(live, container_end()) => (RunPhase::Running, None, None),
        _ if &*live.status.phase == "Succeeded" => (RunPhase::Succeeded, container_end(), None),
        _ if &*live.status.phase == "Failed" => (RunPhase::Failed, container_end(), Some(pod_failure(live))),
        _ => (RunPhase::Running, None, None),
    };
    run.phase = phase;
    run.message = message.map(|message| common::text::truncate(&message, 1024));
    run.finish_time = phase.has_ended().then(|| Time(finished.unwrap_or(now)));
}

/// A run that is deleted midway gets a final state too, which says only how it took the signal.
fn was_cut_short(live: &Child, ended: Option<Timestamp>) -> bool {
    live.metadata.deletion_requested_at().is_some_and(|deleted| ended.is_none_or(|ended| ended >= deleted))
}

/// Whether any container of a run may have started. A run that never did has done nothing, and is not waited for.
pub(crate) fn may_have_started(live: &Child, pods: &[&Child]) -> bool {
    let has_started = |pod: &&Child| {
        !matches!(&*pod.status.phase, "" | "Pending")
            || pod.containers().any(|container| {
                let (now, before) = (&container.state, &container.last_state);
                container.restart_count > 0
                    || now.running.is_some()
                    || now.terminated.is_some()
                    || before.terminated.is_some()
            })
    };
    let job = &live.status;
    job.succeeded > 0 || job.failed > 0 || job.ready > 0 || pods.iter().any(has_started)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::fixtures::{at, child, definition, saved};

    fn job_with(edit: Value) -> Value {
        let mut spec = json!({"kind": "Job", "image": "app:1"});
        spec.as_object_mut().unwrap().extend(edit.as_object().unwrap().clone());
        spec
    }

    fn first_run(spec: Value) -> Run {
        pending("task", 1, "revision-1", &definition(spec))
    }

    #[test]
    fn only_edits_that_shape_the_run_start_another() {
        let manual = json!({"policy": "Manual"});
        for (edit, expected) in [
            (json!({}), false),
            (json!({"image": "app:2"}), true),
            (json!({"env": [{"name": "A"}]}), true),
            (json!({"kind": "Pod", "overrides": {"spec": {"restartPolicy": "Never"}}}), true),
            (json!({"job": {"completions": 2}}), true),
            (json!({"run": {"id": "again"}}), true),
            (json!({"job": {"parallelism": 2, "ttlSecondsAfterFinished": 1}}), false),
            (json!({"ports": [{"port": 80}], "resources": {}, "run": {"onChange": "Replace"}}), false),
            (json!({"image": "app:2", "run": manual}), false),
            (json!({"run": {"policy": "Manual", "id": "again"}}), true),
            (json!({"kind": "Deployment", "run": manual}), true),
        ] {
            let (run, ran) = (first_run(job_with(json!({}))), definition(job_with(json!({}))));
            assert_eq!(is_outdated(&run, Some(&ran), &saved(job_with(edit.clone()))), expected, "{edit}");
        }
    }

    #[test]
    fn a_template_cannot_restart_a_finished_pod_by_making_it_long_running() {
        let spec = json!({"kind": "Pod", "image": "app"});
        let current = saved(spec.clone());
        assert!(!current.render.runs_once());
        assert!(!is_outdated(&first_run(spec), Some(&current.spec), &current));
    }

    #[test]
    fn without_the_old_spec_only_the_id_or_kind_starts_a_run() {
        let run = first_run(job_with(json!({})));
        assert!(!is_outdated(&run, None, &saved(job_with(json!({"image": "app:2"})))));
        assert!(is_outdated(&run, None, &saved(job_with(json!({"run": {"id": "2"}})))));
    }

    #[test]
    fn absence_loses_only_a_run_that_was_seen() {
        let mut run = first_run(job_with(json!({})));
        observe(&mut run, None, &[], at(1));
        assert_eq!(run.phase, RunPhase::Pending);
        observe(&mut run, Some(&child(json!({"metadata": {"uid": "a"}}))), &[], at(2));
        assert_eq!(run.phase, RunPhase::Running);
        observe(&mut run, Some(&child(json!({"metadata": {"uid": "b"}}))), &[], at(3));
        assert_eq!((run.phase, run.uid.as_deref()), (RunPhase::Lost, Some("a")));
    }

    #[test]
    fn a_pod_that_exits_cleanly_because_it_was_deleted_has_not_succeeded() {
        for (ended, expected) in [(5, RunPhase::Succeeded), (11, RunPhase::Running)] {
            let pod = child(json!({
                "metadata": {"uid": "a", "deletionTimestamp": at(40), "deletionGracePeriodSeconds": 30},
                "status": {"phase": "Succeeded", "containerStatuses": [{"state": {"terminated": {"finishedAt": at(ended)}}}]},
            }));
            let mut run = first_run(json!({"kind": "Pod", "image": "app"}));
            observe(&mut run, Some(&pod), &[&pod], at(50));
            assert_eq!(run.phase, expected);
        }
    }

    #[test]
    fn a_copied_annotation_is_not_a_result() {
        let annotation = json!(Run { phase: RunPhase::Succeeded, ..first_run(job_with(json!({}))) }).to_string();
        assert!(restored("task", &annotation).is_some());
        assert_eq!((restored("copy", &annotation), restored("task", "{")), (None, None));
    }

    #[test]
    fn an_init_container_counts_as_a_start() {
        let pod =
            |state: Value| child(json!({"status": {"phase": "Pending", "initContainerStatuses": [{"state": state}]}}));
        let job = child(json!({}));
        assert!(may_have_started(&job, &[&pod(json!({"running": {}}))]));
        assert!(!may_have_started(&job, &[&pod(json!({"waiting": {"reason": "ImagePullBackOff"}}))]));
        assert!(may_have_started(&child(json!({"status": {"failed": 1}})), &[]));
    }
}
