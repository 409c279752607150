//! Changes to a pod on their way down, and its status on its way up.

use anyhow::Result;
use serde_json::{Value, json};
use tests::programs::Version;
use tests::{Fault, condition, eventually_eq};

use crate::world::{TenantCluster, World, items, label_key, named, text};

const SYNCED: &str = "flotilla.dev/Synced";

#[test]
fn the_tenants_changes_go_down_and_the_hosts_own_stay() -> Result<()> {
    let world = World::new("nodes: {allowedTolerationKeys: [gpu]}")?;
    world.pod_with("web", "", "metadata: {labels: {app: web, old: x}}, spec: {initContainers: [{name: init, image: 'init:1'}], tolerations: [{operator: Exists, effect: NoSchedule}]}")?;
    let copy = world.copy("Pod", "web")?;
    let mirrored = json!({"metadata": {"labels": {"theirs": "x", label_key("app"): "drifted"}}, "spec": {"containers": [{"name": "app", "image": "mirror/app:1"}]}});
    world.patch_copy("Pod", "web", mirrored)?;

    let mut tolerations = items(&world.get("Pod", "web")?["spec"]["tolerations"]).to_vec();
    tolerations.extend(["gpu", "control-plane"].map(|key| json!({"key": key, "operator": "Exists"})));
    let spec = json!({"initContainers": [{"name": "init", "image": "init:2"}], "activeDeadlineSeconds": 900, "tolerations": tolerations});
    world.patch("Pod", "web", json!({"metadata": {"labels": {"old": null}}, "spec": spec}))?;
    world.copy_shows("Pod", "web", "/spec/initContainers/0/image", "init:2")?;
    world.copy_shows("Pod", "web", &format!("/metadata/labels/{}", label_key("app").replace('/', "~1")), "web")?;
    let changed = world.copy("Pod", "web")?;
    let (labels, spec) = (&changed["metadata"]["labels"], &changed["spec"]);
    assert_eq!(
        json!([labels["theirs"], labels[label_key("app")], labels[label_key("old")]]),
        json!(["x", "web", null])
    );
    assert_eq!(json!([spec["containers"][0]["image"], spec["activeDeadlineSeconds"]]), json!(["mirror/app:1", 900]));
    let keys: Vec<&str> = items(&spec["tolerations"]).iter().map(|toleration| text(&toleration["key"])).collect();
    assert_eq!(keys, ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "gpu"]);

    world.patch("Pod", "web", json!({"spec": {"containers": [{"name": "app", "image": "app:2"}]}}))?;
    world.copy_shows("Pod", "web", "/spec/containers/0/image", "app:2")?;
    assert_eq!(world.copy("Pod", "web")?["metadata"]["uid"], copy["metadata"]["uid"]);
    assert_eq!(world.get("Pod", "web")?["metadata"]["labels"], json!({"app": "web"}));
    Ok(())
}

#[test]
fn a_gated_pod_is_narrowed_before_its_gate_is_lifted() -> Result<()> {
    let world = World::new("")?;
    let _kubelet = world.kubelet()?;
    world.pod_with("web", "", "spec: {schedulingGates: [{name: example.com/quota}]}")?;
    world.copy_shows("Pod", "web", "/spec/schedulingGates/0/name", "example.com/quota")?;
    let narrowed = json!({"spec": {"schedulingGates": null, "nodeSelector": {"kubernetes.io/os": "linux"}}});
    world.patch("Pod", "web", narrowed)?;
    world.running("web")?;
    assert_eq!(world.copy("Pod", "web")?["spec"]["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
    Ok(())
}

#[test]
fn ephemeral_containers_are_translated_and_checked() -> Result<()> {
    let world = World::new("")?;
    let _kubelet = world.kubelet()?;
    world.apply("{kind: Secret, metadata: {name: debug}, stringData: {k: v}}")?;
    world.pod("web")?;
    world.running("web")?;
    let containers = json!([
        {"name": "root", "image": "shell", "securityContext": {"privileged": true}},
        {"name": "shell", "image": "shell", "targetContainerName": "app", "envFrom": [{"secretRef": {"name": "debug"}}]},
    ]);
    world.patch("Pod", "web/ephemeralcontainers", json!({"spec": {"ephemeralContainers": containers}}))?;
    assert_eq!(world.pod_condition("web", SYNCED, "False")?["reason"], "PolicyDenied");
    let added = world.copy("Pod", "web")?["spec"]["ephemeralContainers"].take();
    assert_eq!(
        (items(&added).len(), &added[0]["name"], &added[0]["targetContainerName"]),
        (1, &json!("shell"), &json!("app"))
    );
    assert_eq!(added[0]["envFrom"][1]["secretRef"]["name"], world.copy("Secret", "debug")?["metadata"]["name"]);
    world.host.get("ConfigMap", &world.home, text(&added[0]["envFrom"][0]["configMapRef"]["name"]))?;

    // Status still comes up while a change is refused.
    let shell = json!({"name": "shell", "image": "shell", "imageID": "", "ready": false, "restartCount": 0, "state": {"running": {}}});
    world.patch_copy("Pod", "web/status", json!({"status": {"ephemeralContainerStatuses": [shell]}}))?;
    world.shows("Pod", "web", "/status/ephemeralContainerStatuses/0/name", "shell")
}

#[test]
fn a_resize_goes_down_or_is_reported_as_infeasible() -> Result<()> {
    let mut world = World::new("")?;
    if world.cluster.lacks("resizing a pod in place", 33)? {
        return Ok(());
    }
    let (proxy, _kubelet) = (world.proxy_host()?, world.kubelet()?);
    world.pod_with("web", "resources: {requests: {cpu: 100m}}", "")?;
    world.running("web")?;
    // An API server allows a resize once the kubelet reports resources.
    let mut statuses = world.copy("Pod", "web")?["status"]["containerStatuses"].take();
    statuses[0]["resources"] = json!({"requests": {"cpu": "100m"}});
    world.patch_copy("Pod", "web/status", json!({"status": {"containerStatuses": statuses}}))?;
    world.shows("Pod", "web", "/status/containerStatuses/0/resources/requests/cpu", "100m")?;
    let uids = world.live_host_pods()?;
    let resize = |cpu: &str| {
        world.patch(
            "Pod",
            "web/resize",
            json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]}}),
        )
    };
    let explained = |word: &str| {
        eventually_eq("the explanation", true, || {
            Ok(text(&world.pod_condition("web", "PodResizePending", "True")?["message"]).contains(word))
        })
    };
    let lacking = Fault::Answer(404, "404 page not found".into());
    for (answer, cpu, word) in
        [(lacking, "200m", "cannot resize"), (Fault::status(403, "Forbidden"), "300m", "injected")]
    {
        proxy.set_rule(move |seen| if seen.path.contains("/resize") { answer.clone() } else { Fault::None });
        resize(cpu)?;
        explained(word)?;
        assert_eq!(world.pod_condition("web", "PodResizePending", "True")?["reason"], "Infeasible");
    }
    proxy.heal();
    resize("400m")?;
    if world.host.minor_version()? < 33 {
        explained("cannot resize")?;
    } else {
        world.copy_shows("Pod", "web", "/spec/containers/0/resources/requests/cpu", "400m")?;
        world.pod_condition("web", "PodResizePending", Value::Null)?;
        world.pod_condition("web", SYNCED, Value::Null)?;
    }
    assert_eq!(world.live_host_pods()?, uids);
    Ok(())
}

#[test]
fn readiness_gates_go_down_and_the_kubelets_conditions_are_restored() -> Result<()> {
    let world = World::new("")?;
    let _kubelet = world.kubelet()?;
    world.pod_with("web", "", "spec: {readinessGates: [{conditionType: example.com/lb}]}")?;
    world.pod_condition("web", "Ready", "False")?;
    let set = |type_: &str, status: &str| {
        world.patch("Pod", "web/status", json!({"status": {"conditions": [{"type": type_, "status": status}]}}))
    };
    set("example.com/other", "True")?;
    set("example.com/lb", "True")?;
    world.pod_condition("web", "Ready", "True")?;
    set("Ready", "False")?;
    world.pod_condition("web", "Ready", "True")?;
    let (pod, copy) = (world.get("Pod", "web")?, world.copy("Pod", "web")?);
    assert_eq!(
        json!([condition(&pod, "example.com/lb")["status"], condition(&pod, "example.com/other")["status"]]),
        json!(["True", "True"])
    );
    assert_eq!(*condition(&copy, "example.com/other"), Value::Null);
    Ok(())
}

#[test]
fn status_shows_the_tenants_containers_names_and_qos_class_only() -> Result<()> {
    let world = World::new("")?;
    crate::world::apply_in(
        world.host,
        &world.home,
        "{kind: LimitRange, metadata: {name: d}, spec: {limits: [{type: Container, default: {cpu: 1, memory: 1Gi}}]}}",
    )?;
    world.pod("web")?;
    assert_eq!(world.copy("Pod", "web")?["status"]["qosClass"], "Guaranteed");
    let unschedulable =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes"});
    world.patch_copy("Pod", "web/status", json!({"status": {"conditions": [unschedulable]}}))?;
    assert_eq!(world.pod_condition("web", "PodScheduled", "False")?["reason"], "Unschedulable");

    world.start_copy("web", &world.host_node(json!({}))?)?;
    let waiting = json!({"waiting": {"reason": "CreateContainerConfigError", "message": format!("configmap \"{}\" not found", world.host_name("kube-root-ca.crt"))}});
    let statuses = ["mesh", "app"].map(
        |name| json!({"name": name, "image": "a", "imageID": "", "ready": false, "restartCount": 0, "state": waiting}),
    );
    world.patch_copy("Pod", "web/status", json!({"status": {"containerStatuses": statuses}}))?;
    world.shows(
        "Pod",
        "web",
        "/status/containerStatuses/0/state/waiting/message",
        "configmap \"kube-root-ca.crt\" not found",
    )?;
    let status = world.running("web")?["status"].take();
    assert_eq!(
        (named(&status["containerStatuses"], "mesh"), &status["qosClass"]),
        (&Value::Null, &json!("BestEffort"))
    );
    world.pod_condition("web", "PodScheduled", "True").map(drop)
}

#[test]
fn the_observed_generation_is_the_tenants() -> Result<()> {
    let world = World::new("")?;
    world.pod("web")?;
    world.start_copy("web", &world.host_node(json!({}))?)?;
    let image = |image: &str| json!({"spec": {"containers": [{"name": "app", "image": image}]}});
    // Unless both sides track generations, the tenant's pod shows none.
    let is_tracked = world.host.minor_version()?.min(world.cluster.minor_version()?) >= 34;
    let shown = |generation: u8| json!(is_tracked.then_some(generation));
    let observe = || {
        world.patch_copy(
            "Pod",
            "web/status",
            json!({"status": {"observedGeneration": world.copy("Pod", "web")?["metadata"]["generation"]}}),
        )
    };
    world.patch_copy("Pod", "web", image("mirror:1"))?;
    world.patch_copy("Pod", "web", image("mirror:2"))?;
    observe()?;
    world.shows("Pod", "web", "/status/observedGeneration", shown(1))?;
    world.patch("Pod", "web", image("app:2"))?;
    world.copy_shows("Pod", "web", "/spec/containers/0/image", "app:2")?;
    world.patch_copy("Pod", "web/status", json!({"status": {"message": "pulling"}}))?;
    world.shows("Pod", "web", "/status/message", "pulling")?;
    assert_eq!(world.get("Pod", "web")?["status"]["observedGeneration"], shown(1));
    observe()?;
    world.shows("Pod", "web", "/status/observedGeneration", shown(2))
}

#[test]
fn status_converges_in_a_tenant_that_drops_fields_and_then_writes_stop() -> Result<()> {
    // Before 1.34 the field is unknown, or off already.
    let gate = Version::chosen_for_tenants()?.is_none_or(|version| version.minor >= 34);
    let gate = gate.then_some("--feature-gates=PodObservedGenerationTracking=false");
    let mut world = World::undeclared(TenantCluster::own(gate.as_slice())?, &[])?;
    world.declare("")?;
    world.pod("web")?;
    world.start_copy("web", &world.host_node(json!({}))?)?;
    let ready = json!({"type": "Ready", "status": "True", "observedGeneration": 1});
    world.patch_copy(
        "Pod",
        "web/status",
        json!({"status": {"observedGeneration": 1, "conditions": [ready], "message": "seen"}}),
    )?;
    world.shows("Pod", "web", "/status/message", "seen")?;
    assert_eq!(world.running("web")?["status"]["observedGeneration"], Value::Null);
    world.settle()?;
    let earlier = world.cluster.writes(&world.user)?;
    world.restart(|_| Ok(()))?;
    world.syncing()?;
    world.settle()?;
    assert_eq!(world.cluster.writes(&world.user)?, earlier);
    Ok(())
}
