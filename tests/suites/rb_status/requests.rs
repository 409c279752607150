//! What the work costs, and what goes first.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tests::{Fault, Proxy};

use crate::world::{LONG_AGO, World, pod_spec, running, with, workload_spec};

#[test]
fn a_change_costs_two_writes_and_no_read() -> Result<()> {
    let world = World::new()?;
    let web = world.deployment("web", &[1, 1])?;
    let controller = world.start()?;
    web.expect("/replicas", json!(2))?;
    web.expect_event("Deployment Normal", "")?;
    web.expect_event("ResourceBinding Normal", "")?;
    world.cluster.wait_until_quiet(&controller.user)?;
    let before = world.cluster.requests(&controller.user)?.len();

    for replicas in 2..5 {
        web.report("m1", &running(replicas))?;
        web.expect("/replicas", json!(replicas + 1))?;
    }
    web.patch_work("m1", "", json!({"metadata": {"annotations": {"unread": "1"}}}))?;
    world.cluster.wait_until_quiet(&controller.user)?;
    let requests = world.cluster.requests(&controller.user)?.split_off(before);
    let mut made: Vec<_> =
        (requests.iter().filter(|request| request.verb != "watch" && !request.resource.contains("review")))
            .map(|request| format!("{} {} {}", request.verb, request.resource, request.code))
            .collect();
    made.sort();
    assert_eq!(made, [["patch deployments/status 200"; 3], ["patch resourcebindings/status 200"; 3]].concat());

    assert_eq!(controller.metric("flotilla_rb_status_propagation_seconds_count", &[("kind", "Deployment.apps")])?, 3.0);
    assert_eq!(controller.metric("flotilla_rb_status_aggregations_total", &[("result", "written")])?, 4.0);
    Ok(())
}

#[test]
fn every_built_in_kind_is_accepted_and_costs_no_request_at_a_restart() -> Result<()> {
    let world = World::new()?;
    let balanced =
        json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1", "ports": [{"port": 80, "protocol": "TCP"}]}]}});
    let job = json!({"template": {"spec": with(pod_spec(), json!({"restartPolicy": "Never"}))}});
    let ended = json!({"name": "app", "ready": false, "state": {"terminated": {"exitCode": 1}}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let scaler =
        json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}, "maxReplicas": 9});
    let backend = json!({"defaultBackend": {"service": {"name": "a", "port": {"number": 80}}}});
    let cases = [
        ("apps/v1", "Deployment", workload_spec(), running(2), "/replicas"),
        ("apps/v1", "ReplicaSet", workload_spec(), running(2), "/replicas"),
        ("apps/v1", "StatefulSet", workload_spec(), running(2), "/replicas"),
        ("apps/v1", "DaemonSet", workload_spec(), json!({"numberReady": 2}), "/numberReady"),
        (
            "v1",
            "Service",
            json!({"type": "LoadBalancer", "ports": [{"port": 80}]}),
            balanced.clone(),
            "/loadBalancer/ingress/0/ports",
        ),
        ("networking.k8s.io/v1", "Ingress", backend, balanced, "/loadBalancer"),
        ("batch/v1", "Job", job.clone(), json!({"active": 1, "startTime": LONG_AGO}), "/startTime"),
        (
            "batch/v1",
            "CronJob",
            json!({"schedule": "@daily", "jobTemplate": {"spec": job}}),
            json!({"lastScheduleTime": LONG_AGO}),
            "/lastScheduleTime",
        ),
        ("v1", "Pod", pod_spec(), json!({"phase": "Failed", "containerStatuses": [ended]}), "/phase"),
        ("v1", "PersistentVolumeClaim", claim, json!({"phase": "Bound"}), "/phase"),
        ("policy/v1", "PodDisruptionBudget", json!({"minAvailable": 1}), json!({"expectedPods": 2}), "/expectedPods"),
        ("autoscaling/v2", "HorizontalPodAutoscaler", scaler, json!({"desiredReplicas": 2}), "/desiredReplicas"),
    ];
    let first = world.start()?;
    for (api_version, kind, spec, status, pointer) in &cases {
        let app =
            world.app(api_version, kind, &kind.to_lowercase()).deploy(spec.clone(), std::slice::from_ref(status))?;
        app.expect(pointer, status.pointer(pointer).context("a field of the status")?.clone())?;
    }
    world.cluster.wait_until_quiet(&first.user)?;
    first.terminate()?;

    let second = world.start()?;
    let aggregated = || second.metric("flotilla_rb_status_aggregations_total", &[]);
    tests::eventually_eq("every template to be looked at", cases.len() as f64, aggregated)?;
    world.cluster.wait_until_quiet(&second.user)?;
    let mut requests = world.cluster.requests(&second.user)?;
    requests.retain(|request| !request.name.is_empty());
    assert!(requests.is_empty(), "{requests:#?}");
    Ok(())
}

#[test]
fn a_kind_is_no_longer_watched_once_its_last_binding_has_gone() -> Result<()> {
    let world = World::new()?;
    let controller = world.start()?;
    world.deployment("web", &[1])?.expect("/replicas", json!(1))?;
    let mentions = || {
        Ok(["deployments.apps", "Deployment.apps"]
            .map(|name| controller.metrics().is_ok_and(|text| text.contains(name))))
    };
    tests::eventually_eq("the kind's series", [true; 2], mentions)?;

    world.cluster.delete("ResourceBinding", &world.namespace, "web")?;
    let mut edits = 0;
    tests::eventually_eq("the kind's series to go", [false; 2], || {
        // A change to any customization brings the next sweep forward.
        edits += 1;
        world.script(&world.api_version(), "Unused", &format!("-- {edits}"))?;
        controller.ensure_running().and_then(|()| mentions())
    })
}

#[test]
fn a_fresh_change_overtakes_the_work_of_a_start() -> Result<()> {
    const BACKLOG: usize = 40;
    let world = World::new()?;
    for number in 0..BACKLOG {
        world.app("v1", "ConfigMap", &format!("backlog-{number}")).bind(&[], json!({}))?;
    }
    let last = world.deployment("zebra", &[1])?;
    let proxy = Proxy::start(world.cluster)?;
    proxy.set_rule(
        |seen| if seen.path.contains("/backlog-") { Fault::Delay(Duration::from_secs(1)) } else { Fault::None },
    );
    let controller = world.start_behind(&proxy, &["--concurrent=1"])?;
    controller.wait_until_ready()?;

    last.report("m1", &running(2))?;
    last.expect("/replicas", json!(2))?;
    assert!(proxy.seen().iter().filter(|seen| seen.path.contains("/backlog-")).count() < BACKLOG);
    Ok(())
}
