//! Conditions name the real cause.

use anyhow::{Result, ensure};
use serde_json::json;
use tests::json::name_of;
use tests::{condition, eventually, eventually_eq};

use crate::support::{IMAGE, Site, assert_mentions};

#[test]
fn trouble_in_a_pod_is_named_and_ends_with_the_fix() -> Result<()> {
    let mut site = Site::start()?;
    let cases: [(_, _, &[_]); 4] = [
        ("missing", "ImagePullBackOff", &["container main of pod missing-", "image missing:1"]),
        ("crash", "CrashLoopBackOff", &["container main of pod crash-", "exit code 3"]),
        ("unschedulable", "Unschedulable", &["pod unschedulable-", "Insufficient cpu"]),
        ("unready", "PodsNotReady", &["container main of pod unready-"]),
    ];
    for (name, ..) in cases {
        site.service(name, &format!("image: '{name}:1'"))?;
    }
    for (name, reason, words) in cases {
        let service = site.wait_for_reason(name, reason)?;
        assert_eq!(condition(&service, "Ready")["status"], "False");
        assert_mentions(&service, words);
        site.wait_for_field("ZService", name, "/status/replicas", 1)?;
    }
    site.assert_restart_writes_nothing()?;
    site.ready_service("crash", "image: app").map(drop)
}

#[test]
fn an_update_that_cannot_pull_is_not_ready_although_old_pods_serve() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "image: app")?;
    site.service("web", "image: missing")?;
    let status = &site.wait_for_reason("web", "ImagePullBackOff")?["status"];
    assert_eq!(status["readyReplicas"], 1);
    Ok(())
}

#[test]
fn trouble_stalls_after_a_minute_without_any_further_event() -> Result<()> {
    let site = Site::start()?;
    site.service("web", "{kind: Pod, image: manual}")?;
    let pod = site.live_pod("web")?;
    let began = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - 56)?;
    site.cluster.patch_status("Pod", &site.namespace, "web", &json!({"startTime": began}))?;
    site.set_pod(
        &pod,
        "Pending",
        json!({"waiting": {"reason": "CreateContainerConfigError", "message": "secret \"db\" not found"}}),
    )?;
    site.wait_for_stall(
        "web",
        "CreateContainerConfigError",
        &["container main of pod web", "secret \"db\" not found"],
    )?;
    eventually("a warning", || {
        let events = site.cluster.events(&site.namespace, "web")?;
        ensure!(
            events.iter().any(|event| event["reason"] == "CreateContainerConfigError" && event["type"] == "Warning")
        );
        Ok(())
    })
}

#[test]
fn a_strangers_pod_with_our_labels_says_nothing_about_us() -> Result<()> {
    let site = Site::start()?;
    site.apply(
        "apiVersion: v1
kind: Pod
metadata: {name: aaa, labels: {zelda.io/service: web, zelda.io/kind: Deployment}}
spec: {containers: [{name: main, image: missing}]}",
    )?;
    site.wait_for_field("Pod", "aaa", "/status/containerStatuses/0/state/waiting/reason", "ImagePullBackOff")?;
    site.service("web", "image: unready")?;
    site.wait_for_reason("web", "PodsNotReady").map(drop)
}

#[test]
fn the_progress_deadline_stalls_a_deployment() -> Result<()> {
    let site = Site::start()?;
    site.put("ZRunTemplate", "t", "deployment: {progressDeadlineSeconds: 2}")?;
    site.service("slow", "{image: manual, runTemplate: t}")?;
    site.service("large", "{image: unschedulable, runTemplate: t}")?;
    site.wait_for_stall("slow", "ProgressDeadlineExceeded", &["Deployment slow"])?;
    site.wait_for_stall("large", "Unschedulable", &["Insufficient cpu"])
}

#[test]
fn a_quota_is_named_for_every_kind_and_retried() -> Result<()> {
    let site = Site::start()?;
    site.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: tight}, spec: {hard: {pods: 0}}}")?;
    site.wait_for_field("ResourceQuota", "tight", "/status/used/pods", "0")?;
    let kinds = ["Deployment", "Job", "Pod"];
    for kind in kinds {
        site.service(&kind.to_lowercase(), &format!("{{kind: {kind}, image: app}}"))?;
    }
    for kind in kinds {
        site.wait_for_stall(&kind.to_lowercase(), "QuotaExceeded", &["tight", "limited: pods=0"])?;
    }
    site.delete("ResourceQuota", "tight")?;
    site.wait_for_reason("pod", "Available").map(drop)
}

#[test]
fn an_admission_policy_is_named_for_every_kind() -> Result<()> {
    let site = Site::start()?;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    site.cluster.patch("Namespace", "", &site.namespace, &restricted)?;
    eventually_eq("the policy to hold", true, || Ok(site.try_pod().is_err()))?;
    let services = ["Deployment", "Job", "Pod"]
        .map(|kind| site.service(&kind.to_lowercase(), &format!("{{kind: {kind}, image: app}}")));
    for service in services {
        site.wait_for_stall(name_of(&service?), "AdmissionDenied", &["violates PodSecurity"])?;
    }
    Ok(())
}

#[test]
fn a_spec_that_cannot_be_used_is_explained_and_leaves_the_workload_alone() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "image: 'app:1'")?;
    for (pod, words) in [
        ("{colour: red}", "colour"),
        ("{hostNetwork: maybe}", "hostNetwork"),
        ("{volumes: 3}", "spec.overrides.spec.volumes: must be a list"),
        ("{containers: [{name: side}]}", "containers[1].image"),
        ("{containers: [{name: main, resources: {limits: {cpu: lots}}}]}", "quantities must match"),
    ] {
        site.service("web", &format!("{{image: 'app:2', overrides: {{spec: {pod}}}}}"))?;
        site.wait_for_stall("web", "InvalidSpec", &[words])?;
        assert_eq!(site.field("Deployment", "web", IMAGE)?, "app:1");
    }
    let old = site.get("Deployment", "web")?;
    site.delete("Deployment", "web")?;
    assert_eq!(site.wait_for_successor("Deployment", &old)?["spec"], old["spec"]);
    site.patch("ZService", "web/scale", "spec: {replicas: 2}")?;
    site.wait_for_field("ZService", "web", "/status/readyReplicas", 2)?;
    site.ready_service("web", "image: 'app:2'").map(drop)
}
