use serde_json::{Value, json};

use super::*;
use crate::plan::fixtures::{at, child};

fn deployment(status: Value) -> Child {
    let mut object = json!({"metadata": {"name": "web", "generation": 2}, "spec": {"replicas": 2}, "status": status});
    object["status"].as_object_mut().unwrap().entry("observedGeneration").or_insert(json!(2));
    child(object).compact()
}

fn pod(name: &str, status: Value) -> Child {
    child(json!({"metadata": {"name": name, "creationTimestamp": at(0)}, "status": status})).compact()
}

fn waiting(name: &str, reason: &str) -> Child {
    let state = json!({"waiting": {"reason": reason, "message": "secret \"db\" not found"}});
    let before = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
    pod(
        name,
        json!({"initContainerStatuses": [{"name": "init", "image": "app:1", "state": state, "lastState": before}]}),
    )
}

fn unschedulable() -> Child {
    pod(
        "p",
        json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no GPU"}]}),
    )
}

fn judge(status: Value, pods: &[&Child], seconds: i64) -> (State, Reason) {
    let verdict = of_deployment(&deployment(status), pods, at(seconds)).verdict;
    (verdict.state, verdict.reason)
}

#[test]
fn ready_needs_the_generation_observed_and_every_pod_updated_and_available() {
    let complete = json!({"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2});
    assert_eq!(judge(complete.clone(), &[], 0), (State::Ready, Reason::Available));
    for (field, value) in [("observedGeneration", 1), ("replicas", 3), ("updatedReplicas", 1), ("availableReplicas", 1)]
    {
        let mut status = complete.clone();
        status[field] = json!(value);
        assert_eq!(judge(status, &[], 0), (State::Reconciling, Reason::Progressing), "{field}");
    }
}

#[test]
fn container_trouble_is_named_at_once_and_stalls_after_a_minute() {
    for (state, reason, detail) in [
        ("ErrImagePull", Reason::ImagePullBackOff, "cannot pull image app:1"),
        ("ImagePullBackOff", Reason::ImagePullBackOff, "cannot pull image app:1"),
        ("InvalidImageName", Reason::InvalidImageName, "has the invalid image name app:1"),
        (
            "CreateContainerConfigError",
            Reason::CreateContainerConfigError,
            "cannot be created: secret \"db\" not found",
        ),
        ("CrashLoopBackOff", Reason::CrashLoopBackOff, "keeps exiting with exit code 137 (OOMKilled)"),
    ] {
        let (pod, message) = (waiting("p", state), format!("container init of pod p {detail}"));
        let early = Health { verdict: Verdict::reconciling(reason, &message), changes_at: Some(at(60)) };
        assert_eq!(of_deployment(&deployment(json!({})), &[&pod], at(59)), early);
        assert_eq!(of_long_running_pod(&pod, at(60)), Verdict::stalled(reason, message).into());
    }
}

#[test]
fn the_same_pods_in_any_order_give_the_same_words() {
    let (a, b, c) = (waiting("a", "CrashLoopBackOff"), waiting("b", "ErrImagePull"), waiting("c", "ErrImagePull"));
    let health = of_deployment(&deployment(json!({})), &[&a, &c, &b], at(0));
    assert_eq!(health, of_deployment(&deployment(json!({})), &[&b, &a, &c], at(0)));
    assert!(health.verdict.message.contains("pod b"), "{health:?}");
}

#[test]
fn a_crash_loop_keeps_its_name_between_crashes_but_an_old_crash_explains_nothing() {
    for (crashed, expected) in [(20, Reason::CrashLoopBackOff), (5, Reason::PodsNotReady)] {
        let before = json!({"terminated": {"exitCode": 1, "finishedAt": at(crashed)}});
        let status = json!({
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": at(10)}],
            "containerStatuses": [{"name": "main", "restartCount": 3, "state": {"running": {}}, "lastState": before}],
        });
        assert_eq!(judge(json!({}), &[&pod("p", status)], 30).1, expected);
    }
}

#[test]
fn the_progress_deadline_is_the_reason_only_when_nothing_explains_it() {
    let timed_out =
        json!({"conditions": [{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]});
    assert_eq!(judge(timed_out.clone(), &[], 0), (State::Stalled, Reason::ProgressDeadlineExceeded));
    assert_eq!(judge(timed_out, &[&unschedulable()], 0), (State::Stalled, Reason::Unschedulable));
    assert_eq!(judge(json!({}), &[&unschedulable()], 599), (State::Reconciling, Reason::Unschedulable));
    assert_eq!(judge(json!({}), &[&unschedulable()], 600), (State::Stalled, Reason::Unschedulable));
}

#[test]
fn the_last_exit_is_the_latest_with_an_error() {
    let exited = |name: &str, code: i32, seconds: i64| {
        let state = json!({"terminated": {"exitCode": code, "finishedAt": at(seconds)}});
        pod(name, json!({"containerStatuses": [{"name": "main", "state": state}]}))
    };
    let pods = [&exited("a", 3, 2), &exited("b", 4, 1), &exited("c", 0, 3)];
    assert_eq!(last_exit(&pods).unwrap(), "container main of pod a exited with exit code 3");
}
