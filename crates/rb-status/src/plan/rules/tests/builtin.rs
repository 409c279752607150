//! Kubernetes' own kinds.

use super::*;

const JOB: &str = "batch/v1 Job";

#[test]
fn workloads_keep_other_fields_and_print_zeros_as_the_server_does() {
    let old = json!({"collisionCount": 1, "replicas": 4, "readyReplicas": 4});
    let emptied = |kind| update(kind, old.clone(), json!([null]));
    assert_eq!(emptied("apps/v1 Deployment"), json!({"collisionCount": 1}));
    assert_eq!(emptied("apps/v1 ReplicaSet"), json!({"collisionCount": 1, "replicas": 0}));
    assert_eq!(emptied("apps/v1 StatefulSet"), json!({"collisionCount": 1, "replicas": 0, "availableReplicas": 0}));
    assert_eq!(emptied("autoscaling/v2 HorizontalPodAutoscaler"), json!({"desiredReplicas": 0}));
}

#[test]
fn load_balancer_addresses_are_united_and_sorted() {
    let status = |ingress: Value| json!({"loadBalancer": {"ingress": ingress}});
    let port = |port, error: Option<&str>| match error {
        Some(error) => json!({"port": port, "protocol": "TCP", "error": error}),
        None => json!({"port": port, "protocol": "TCP"}),
    };
    let members = json!([
        status(json!([{"ip": "10.0.0.9"}, {"hostname": "b", "ports": [port(443, None), port(80, Some("E"))]}])),
        status(
            json!([{"ip": "10.0.0.9", "ipMode": "VIP"}, {"hostname": "b", "ports": [port(80, None), port(443, None)]}])
        ),
        status(json!([{"ip": "10.0.0.10"}, {"hostname": "a"}, {"ip": "10.0.0.9"}])),
    ]);
    let mut expected = vec![
        json!({"hostname": "a"}),
        json!({"hostname": "b", "ports": [port(80, None), port(80, Some("E")), port(443, None)]}),
        json!({"ip": "10.0.0.10"}),
        json!({"ip": "10.0.0.9", "ipMode": "VIP"}),
        json!({"ip": "10.0.0.9"}),
    ];
    assert_eq!(update("v1 Service", json!({"conditions": []}), members.clone()), status(json!(expected)));
    expected.remove(3);
    assert_eq!(aggregate("networking.k8s.io/v1 Ingress", members), status(json!(expected)));
    assert_eq!(aggregate("v1 Service", json!([])), json!({"loadBalancer": {}}));
}

#[test]
fn cron_jobs_join_their_jobs_and_compare_times_as_instants() {
    let members = json!([
        {"active": [{"name": "b"}], "lastScheduleTime": "2024-01-02T03:00:00+04:00", "lastSuccessfulTime": day(1)},
        {"active": [{"name": "a"}], "lastScheduleTime": day(2)},
    ]);
    let expected =
        json!({"active": [{"name": "b"}, {"name": "a"}], "lastScheduleTime": day(2), "lastSuccessfulTime": day(1)});
    assert_eq!(aggregate("batch/v1 CronJob", members), expected);
    assert_eq!(update("batch/v1 CronJob", expected, json!([{}])), json!({}));
}

#[test]
fn phases_have_an_order_of_precedence() {
    for (kind, phases, expected) in [
        ("v1 Pod", "Succeeded Running", "Running"),
        ("v1 Pod", "Running -", "Pending"),
        ("v1 Pod", "- Failed", "Failed"),
        ("v1 PersistentVolume", "Released Bound", "Bound"),
        ("v1 PersistentVolume", "Bound Available", "Available"),
        ("v1 PersistentVolume", "Available -", "Pending"),
        ("v1 PersistentVolume", "Pending Failed", "Failed"),
        ("v1 PersistentVolumeClaim", "Bound -", "Bound"),
        ("v1 PersistentVolumeClaim", "Pending Bound", "Pending"),
        ("v1 PersistentVolumeClaim", "Lost Pending", "Lost"),
        ("v1 PersistentVolumeClaim", "- -", "Pending"),
    ] {
        let members = phases.split(' ').map(|phase| if phase == "-" { Value::Null } else { json!({"phase": phase}) });
        assert_eq!(
            update(kind, json!({"message": "old"}), members.collect()),
            json!({"phase": expected}),
            "{kind} {phases}"
        );
    }
}

#[test]
fn pods_keep_only_the_readiness_and_state_of_containers() {
    let container = json!({"name": "c", "image": "i", "restartCount": 3, "ready": true, "state": {"running": {}}});
    let status =
        aggregate("v1 Pod", json!([{"phase": "Running", "podIP": "10.0.0.1", "initContainerStatuses": [container]}]));
    let anonymous = json!({
        "name": "", "image": "", "imageID": "", "restartCount": 0, "lastState": {}, "ready": true, "state": {"running": {}},
    });
    assert_eq!(status, json!({"phase": "Running", "initContainerStatuses": [anonymous]}));
    assert_eq!(update("v1 Pod", status.clone(), json!([])), status);
}

#[test]
fn disrupted_pods_are_named_by_cluster() {
    let members = json!([{"disruptedPods": {"p": day(1)}}, {"disruptedPods": {"p": day(2)}}]);
    assert_eq!(
        aggregate("policy/v1 PodDisruptionBudget", members)["disruptedPods"],
        json!({"m1/p": day(1), "m2/p": day(2)})
    );
}

fn completed(start: u8, end: u8) -> Value {
    json!({"succeeded": 1, "startTime": day(start), "completionTime": day(end), "conditions": [holds("Complete")]})
}

#[test]
fn a_job_completes_once_every_scheduled_cluster_has() {
    let members = json!([completed(2, 5), completed(1, 3)]);
    let conditions = [
        stamped("Complete", "Completed", "Job completed"),
        stamped("SuccessCriteriaMet", "CompletionsReached", "All member clusters have met success criteria"),
    ];
    let done = aggregate(JOB, members.clone());
    assert_eq!(done, json!({"succeeded": 2, "startTime": day(1), "completionTime": day(5), "conditions": conditions}));
    assert_eq!(update(JOB, done.clone(), json!([{"active": 1}])), done);
    assert_eq!(attempt(JOB, &Value::Null, &members, true).unwrap(), json!({"succeeded": 2, "startTime": day(1)}));
    assert_eq!(aggregate(JOB, json!([completed(1, 2), null])), json!({"succeeded": 1}));
    assert_eq!(aggregate(JOB, json!([])), json!({}));
    assert_eq!(update(JOB, json!({"startTime": day(9)}), members)["completionTime"], day(9));

    assert_eq!(for_older_server(&done, "cannot set SuccessCriteriaMet").unwrap()["conditions"], json!([conditions[0]]));
    assert_eq!(for_older_server(&done, "something else"), None);
}

#[test]
fn a_job_fails_in_two_steps_and_never_turns_back() {
    let failed = json!({"failed": 2, "conditions": [holds("Failed")]});
    let condition = |kind| stamped(kind, "JobFailed", "Job executed failed in member clusters m1,m3");
    let failing = aggregate(JOB, json!([failed, {"active": 1, "startTime": day(1)}, failed]));
    assert_eq!(failing, json!({"active": 1, "failed": 4, "conditions": [condition("FailureTarget")]}));
    let expected = json!({
        "failed": 4, "succeeded": 1, "startTime": day(1), "conditions": [condition("FailureTarget"), condition("Failed")],
    });
    assert_eq!(update(JOB, failing, json!([completed(1, 2)])), expected);
    assert_eq!(aggregate(JOB, json!([failed]))["startTime"], NOW);
}
