//! Other projects' kinds.

use super::*;

#[test]
fn kruise_workloads_take_the_last_text_that_is_not_empty() {
    let members = json!([{"updateRevision": "a", "daemonSetHash": "h", "replicas": "2"}, {"updateRevision": "b"}, {"updateRevision": ""}]);
    for kind in ["apps.kruise.io/v1alpha1 CloneSet", "apps.kruise.io/v1beta1 StatefulSet"] {
        let status = update(kind, json!({"currentRevision": "old", "kept": 1, "empty": []}), members.clone());
        let picked = ["updateRevision", "currentRevision", "replicas", "readyReplicas", "kept", "empty"]
            .map(|name| &status[name]);
        assert_eq!(json!(picked), json!(["b", "", 2, 0, 1, null]));
    }
    assert_eq!(aggregate("apps.kruise.io/v1alpha1 DaemonSet", members)["daemonSetHash"], "h");
    assert_eq!(aggregate("apps.kruise.io/v1alpha1 DaemonSet", json!([]))["daemonSetHash"], "");
    let sidecars = update("apps.kruise.io/v1alpha1 SidecarSet", json!({"old": 1}), json!([]));
    assert_eq!(sidecars, json!({"matchedPods": 0, "updatedPods": 0, "readyPods": 0}));
}

#[test]
fn a_united_deployment_takes_the_last_condition_of_each_type() {
    let conditions = |members| {
        update("apps.kruise.io/v1alpha1 UnitedDeployment", json!({"conditions": [holds("Old")]}), members)["conditions"]
            .take()
    };
    let members = json!([{"conditions": [holds("B"), holds("A")]}, {"conditions": [{"type": "B", "status": "False"}]}]);
    assert_eq!(conditions(members), json!([{"type": "B", "status": "False"}, holds("A")]));
    assert_eq!(conditions(json!([{}])), json!([holds("Old")]));
}

#[test]
fn an_advanced_cron_job_takes_the_last_schedule_and_not_the_latest() {
    let kind = "apps.kruise.io/v1alpha1 AdvancedCronJob";
    let members =
        json!([{"type": "Job", "active": [{"name": "a"}], "lastScheduleTime": day(2)}, {"lastScheduleTime": day(1)}]);
    let status = aggregate(kind, members);
    assert_eq!(status, json!({"type": "Job", "active": [{"name": "a"}], "lastScheduleTime": day(1)}));
    assert_eq!(update(kind, status, json!([null])), json!({"type": ""}));
}

#[test]
fn a_broadcast_job_judges_each_member_by_its_own_conditions() {
    let outcome = |members| aggregate("apps.kruise.io/v1alpha1 BroadcastJob", members)["conditions"].take();
    let (complete, failed) = (json!({"conditions": [holds("Complete")]}), json!({"conditions": [holds("Failed")]}));
    let completed = json!([{"type": "Completed", "status": "True", "reason": "Completed", "message": "Job completed"}]);
    assert_eq!(outcome(json!([complete, complete])), completed);
    assert_eq!(outcome(json!([complete, {"active": 1}])), Value::Null);
    assert_eq!(outcome(json!([failed, {}, failed]))[0]["message"], "Job executed failed in member clusters: m1, m3");
}

#[test]
fn flux_sources_merge_like_conditions() {
    let ready = |reason, message, time| json!({"type": "Ready", "status": "True", "reason": reason, "message": message, "at": time});
    let members = json!([
        current(
            json!({"conditions": [ready("A", "one", 1)], "artifact": {"revision": "1"}, "url": "u", "observedChartName": "c"})
        ),
        current(json!({"conditions": [ready("B", "two", 2)], "artifact": {"revision": "2", "metadata": {}}})),
        current(json!({"conditions": [ready("A", "three", 3)], "url": ""})),
    ]);
    let mut expected = json!({
        "observedGeneration": 2, "artifact": {"revision": "2"},
        "conditions": [ready("A", "m1=one, m3=three", 1), ready("B", "m2=two", 2)],
    });
    assert_eq!(aggregate("source.toolkit.fluxcd.io/v1 GitRepository", members.clone()), expected);
    expected["url"] = json!("u");
    for kind in ["Bucket", "HelmRepository", "OCIRepository"] {
        let kind = format!("source.toolkit.fluxcd.io/v1beta2 {kind}");
        assert_eq!(aggregate(&kind, members.clone()), expected);
        assert_eq!(update(&kind, expected.clone(), json!([])), json!({"observedGeneration": 2, "url": ""}));
    }
    json_patch::merge(&mut expected, &json!({"observedChartName": "c", "observedSourceArtifactRevision": ""}));
    assert_eq!(aggregate("source.toolkit.fluxcd.io/v1beta2 HelmChart", members), expected);
}

#[test]
fn flux_deployers_keep_a_revision_until_a_member_reports_one() {
    let old = json!({"lastAppliedRevision": "old", "lastAttemptedRevision": "old", "failures": 3});
    let members = json!([{"lastAttemptedRevision": "new", "lastAppliedRevision": "", "lastReleaseRevision": 4, "installFailures": 0}]);
    let mut expected =
        json!({"observedGeneration": 0, "lastAppliedRevision": "old", "lastAttemptedRevision": "new", "failures": 3});
    assert_eq!(update("kustomize.toolkit.fluxcd.io/v1 Kustomization", old.clone(), members.clone()), expected);
    json_patch::merge(&mut expected, &json!({"lastReleaseRevision": 4, "failures": 0}));
    assert_eq!(update("helm.toolkit.fluxcd.io/v2beta1 HelmRelease", old, members), expected);
}

#[test]
fn kyverno_policies_sum_their_rule_counts() {
    let members = json!([
        {"ready": true, "autogen": {"rules": [1]}, "rulecount": {"validate": 1, "mutate": 2}},
        {"ready": false, "rulecount": {"validate": 4, "verifyimages": 8}},
    ]);
    let expected = json!({
        "ready": false, "autogen": {"rules": [1]}, "rulecount": {"validate": 5, "mutate": 2, "generate": 0, "verifyimages": 8},
    });
    for kind in ["kyverno.io/v1 Policy", "kyverno.io/v1 ClusterPolicy"] {
        assert_eq!(update(kind, json!({"old": 1}), members.clone()), expected);
    }
}

#[test]
fn a_lone_member_speaks_for_itself() {
    for kind in [
        "batch.volcano.sh/v1alpha1 Job",
        "kubeflow.org/v1 Notebook",
        "kubeflow.org/v2beta1 MPIJob",
        "ray.io/v1 RayCluster",
        "ray.io/v1 RayJob",
        "ray.io/v1 RayService",
        "sparkoperator.k8s.io/v1beta2 SparkApplication",
    ] {
        assert_eq!(update(kind, json!({"old": 1}), json!([{"any": 0, "empty": {}}])), json!({"any": 0}), "{kind}");
        assert_eq!(update(kind, json!({"old": 1}), json!([null])), Value::Null, "{kind}");
    }
}

#[test]
fn a_volcano_job_follows_its_first_failing_member() {
    let kind = "batch.volcano.sh/v1alpha1 Job";
    let entered = |phase: &str, on| json!({"status": phase, "lastTransitionTime": day(on)});
    let member = |phase: &str, on, duration: &str| {
        json!({
            "state": {"phase": phase}, "version": on, "runningDuration": duration, "pending": 0,
            "conditions": [entered("Pending", on), entered(phase, on)], "controlledResources": {phase: "x"},
            "taskStatusCount": {"worker": {"phase": {"Succeeded": 2, "Failed": 0}}},
        })
    };
    let expected = json!({
        "state": {"phase": "Completed", "reason": "Completed", "message": "Job completed successfully", "lastTransitionTime": NOW},
        "version": 3, "runningDuration": "1m0.5s", "controlledResources": {"Completed": "x"},
        "conditions": [entered("Pending", 3), entered("Completed", 3)],
        "taskStatusCount": {"worker": {"phase": {"Succeeded": 4}}},
    });
    assert_eq!(aggregate(kind, json!([member("Completed", 3, "900ms"), member("Completed", 2, "1m0.5s")])), expected);
    let failed =
        aggregate(kind, json!([member("Running", 3, "1s"), member("Aborted", 1, "1s"), member("Failed", 2, "1s")]));
    assert_eq!(failed["state"]["message"], "Job failed in clusters: m2,m3");
    assert_eq!(failed["conditions"], json!([entered("Pending", 1), entered("Aborted", 1)]));
    assert_eq!(update(kind, expected, json!([])), Value::Null);
}

#[test]
fn a_flink_deployment_mirrors_its_last_member() {
    let kind = "flink.apache.org/v1beta1 FlinkDeployment";
    let members = json!([{"error": "first"}, {"jobStatus": {"state": "RUNNING"}, "other": 1}, null]);
    assert_eq!(
        update(kind, json!({"error": "old", "kept": 1}), members),
        json!({"jobStatus": {"state": "RUNNING"}, "kept": 1})
    );
    let blank = json!({"error": "", "jobManagerDeploymentStatus": "", "lifecycleState": "", "observedGeneration": 0});
    assert_eq!(aggregate(kind, json!([null])), blank);
}

fn trained(outcome: &str, start: u8) -> Value {
    json!({
        "startTime": day(start), "completionTime": day(start + 10), "lastReconcileTime": day(start + 20),
        "replicaStatuses": {"Worker": {"succeeded": 2}, "PS": {"failed": 1}, "Launcher": {}},
        "conditions": [holds("Created"), {"type": "Running", "lastUpdateTime": day(start)}, holds(outcome)],
    })
}

#[test]
fn a_tensorflow_job_ends_with_its_members() {
    let kind = "kubeflow.org/v1 TFJob";
    let expected = json!({
        "startTime": day(1), "completionTime": day(12), "lastReconcileTime": day(22),
        "replicaStatuses": {"Worker": {"succeeded": 4}, "PS": {"failed": 2}},
        "conditions": [stamped("Succeeded", "Completed", "TFJob completed successfully")],
    });
    assert_eq!(aggregate(kind, json!([trained("Succeeded", 2), trained("Succeeded", 1)])), expected);
    let failed = aggregate(kind, json!([trained("Failed", 2), trained("Succeeded", 1)]));
    assert_eq!(
        failed["conditions"],
        json!([stamped("Failed", "TFJobFailed", "TFJob executed failed in member clusters: m1")])
    );
    assert_eq!(failed.get("completionTime"), None);
}

#[test]
fn a_pytorch_job_dates_its_conditions_by_its_members() {
    let kind = "kubeflow.org/v1 PyTorchJob";
    let dated = |kind: &str, message: &str, on| {
        json!({
            "type": kind, "status": "True", "reason": format!("PyTorchJob{kind}"), "message": message,
            "lastUpdateTime": day(on), "lastTransitionTime": day(on),
        })
    };
    let running = json!({
        "type": "Running", "status": "False", "reason": "PyTorchJobRunning", "message": "PyTorchJob is running.",
        "lastUpdateTime": day(2),
    });
    let expected = json!({
        "startTime": day(1), "completionTime": day(12), "lastReconcileTime": day(22),
        "replicaStatuses": {"Worker": {"succeeded": 4}},
        "conditions": [
            dated("Created", "PyTorchJob is created.", 1), running,
            dated("Succeeded", "PyTorchJob is successfully completed.", 12),
        ],
    });
    assert_eq!(aggregate(kind, json!([trained("Succeeded", 1), trained("Succeeded", 2)])), expected);
    assert_eq!(aggregate(kind, json!([trained("Succeeded", 1), null]))["conditions"][1]["status"], "True");
    let failed = aggregate(kind, json!([trained("Succeeded", 1), trained("Failed", 2)]));
    assert_eq!(failed["conditions"][2], dated("Failed", "PyTorchJob executed failed in member clusters: m2", 12));
    assert_eq!(update(kind, expected, json!([])), json!({"lastReconcileTime": day(22)}));
    assert_eq!(aggregate(kind, json!([])), json!({}));
}

#[test]
fn an_mpi_job_counts_any_role_and_keeps_the_newest_dated_conditions() {
    let kind = "kubeflow.org/v2beta1 MPIJob";
    let counts = |succeeded, failed| json!({"active": 0, "succeeded": succeeded, "failed": failed});
    let expected = json!({
        "startTime": day(1), "completionTime": day(12), "lastReconcileTime": day(22),
        "replicaStatuses": {"Worker": counts(4, 0), "PS": counts(0, 2)},
        "conditions": [{"type": "Running", "lastUpdateTime": day(2)}],
    });
    let mut status = aggregate(kind, json!([trained("Succeeded", 2), trained("Failed", 1)]));
    assert_eq!(status["replicaStatuses"].as_object_mut().unwrap().remove("Launcher"), Some(counts(0, 0)));
    assert_eq!(status, expected);
    assert_eq!(update(kind, expected.clone(), json!([])), expected);
}

#[test]
fn a_notebook_shows_the_last_member_that_is_down() {
    let kind = "kubeflow.org/v1 Notebook";
    let running = |on| json!({"containerState": {"running": {"startedAt": day(on)}}});
    let up = aggregate(kind, json!([running(2), running(1)]));
    assert_eq!(up["containerState"], running(2)["containerState"]);
    assert_eq!(up["conditions"], json!([stamped("Ready", "Ready", "All notebooks are ready")]));
    let down = aggregate(kind, json!([{"containerState": {"waiting": {"reason": "Pull"}}}, {}, running(1)]));
    assert_eq!(down["containerState"], json!({"waiting": {"reason": "Unschedulable"}}));
    let message = "Notebook executed failed in member clusters: m1, m2";
    assert_eq!(down["conditions"], json!([stamped("Failed", "NotebookFailed", message)]));
}

#[test]
fn a_ray_cluster_adds_its_resources_as_text() {
    let members = json!([
        {"desiredCPU": "500m", "desiredMemory": "1Gi", "desiredGPU": "1", "stateTransitionTimes": {"no": 1}, "conditions": [holds("A")]},
        {"desiredCPU": "2", "desiredMemory": "512Mi", "desiredGPU": "1k", "state": "ready", "head": {"podIP": "a"}},
        {"desiredCPU": "", "state": "failed", "head": {"podIP": "b"}, "lastUpdateTime": day(1), "conditions": [holds("A")]},
    ]);
    let mut status = into_fields(aggregate("ray.io/v1 RayCluster", members));
    status.retain(|name, _| !name.ends_with("WorkerReplicas"));
    let expected = json!({
        "desiredCPU": "2500m", "desiredMemory": "1536Mi", "desiredGPU": "1001", "desiredTPU": "0", "state": "ready",
        "head": {"podIP": "a"}, "lastUpdateTime": day(1), "conditions": [holds("A"), holds("A")],
    });
    assert_eq!(json!(status), expected);
}

#[test]
fn a_ray_job_takes_the_first_of_the_highest_states() {
    let members = json!([
        {"jobDeploymentStatus": "Waiting", "jobStatus": "STOPPED", "message": "one"},
        {"jobDeploymentStatus": "Suspended", "jobStatus": "SUCCEEDED", "reason": "two"},
        {"jobDeploymentStatus": "Suspending", "jobStatus": "", "reason": "three"},
    ]);
    let expected =
        json!({"jobDeploymentStatus": "Suspended", "jobStatus": "STOPPED", "reason": "two", "jobId": "kept"});
    assert_eq!(update("ray.io/v1 RayJob", json!({"message": "old", "jobId": "kept"}), members), expected);
}

#[test]
fn a_ray_service_shows_each_application_at_its_worst() {
    let active =
        |name, a, b| json!({"rayClusterName": name, "applicationStatuses": {"a": {"status": a}, "b": {"status": b}}});
    let members = json!([
        {"activeServiceStatus": active("one", "RUNNING", "UNHEALTHY"), "observedGeneration": 5, "serviceStatus": "Running"},
        {"activeServiceStatus": active("two", "DEPLOYING", "DELETING"), "observedGeneration": 3, "serviceStatus": ""},
    ]);
    let expected = json!({
        "activeServiceStatus": active("one", "DEPLOYING", "UNHEALTHY"), "observedGeneration": 5, "serviceStatus": "",
        "numServeEndpoints": 0, "pendingServiceStatus": {"kept": 1},
    });
    assert_eq!(update("ray.io/v1 RayService", json!({"pendingServiceStatus": {"kept": 1}}), members), expected);
}

#[test]
fn a_spark_application_takes_the_first_of_the_highest_states() {
    let member = |state: &str, on| json!({"applicationState": {"state": state}, "executorState": {state: "x"}, "lastSubmissionAttemptTime": day(on)});
    let members = json!([member("COMPLETED", 1), member("RESUMING", 3), member("RUNNING", 2)]);
    let expected = json!({
        "applicationState": {"state": "RESUMING"}, "executorState": {"COMPLETED": "x", "RESUMING": "x", "RUNNING": "x"},
        "lastSubmissionAttemptTime": day(3), "terminationTime": "", "executionAttempts": 0, "submissionAttempts": 0,
    });
    assert_eq!(aggregate("sparkoperator.k8s.io/v1beta2 SparkApplication", members), expected);
}
