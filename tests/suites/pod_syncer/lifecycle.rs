//! A pod's life: it appears on the host, its node and status come back, and a deletion on either side ends it.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::{Binary, Fault, SimulatedNode, User, condition, consistently, eventually, eventually_eq};

use crate::world::{A_WHILE, TenantCluster, World, force, host, name_of, require, text};

/// The last state of a tenant pod, from a watch that began before its deletion.
fn final_state(watch: tests::Stream, name: &str) -> Result<Value> {
    for event in watch {
        let event = event?;
        if event["type"] == "DELETED" && name_of(&event["object"]) == name {
            return Ok(event["object"].clone());
        }
    }
    anyhow::bail!("{name} was not deleted")
}

#[test]
fn the_documented_example_runs() -> Result<()> {
    let (host, tenant) = (host()?, TenantCluster::lease()?);
    tenant.prepare("default")?;
    host.apply_file("docs/examples/pod-syncer/1-host.yaml")?;
    host.apply_secret("team-a", "dev-kubeconfig", "kubeconfig", &User::new_admin()?.kubeconfig(tenant.url()))?;
    let _node = SimulatedNode::start(host, "example", "team-a")?;
    let _syncer = Binary::start("pod-syncer", host, &["--namespaces", "team-a"])?;
    tenant.apply_file("docs/examples/pod-syncer/2-tenant.yaml")?;
    tests::eventually_eq("the phase", json!("Running"), || tenant.field("Pod", "default", "hello", "/status/phase"))?;

    let mut kubectl = std::process::Command::new(tests::programs::KUBERNETES.path("kubectl")?);
    kubectl.arg("--kubeconfig").arg(host.kubeconfig_path()).args([
        "--cache-dir=",
        "-n",
        "team-a",
        "get",
        "virtualclusters",
    ]);
    let version = tenant.request("GET", "/version", None)?;
    eventually("kubectl to show the tenant", || {
        let table = String::from_utf8(kubectl.output()?.stdout)?;
        let words: Vec<&str> = table.split_whitespace().collect();
        let header = ["NAME", "READY", "REASON", "VERSION", "PODS", "REFUSED", "HELD", "AGE"];
        let row = ["dev", "True", "Synced", text(&version["gitVersion"]), "1", "0", "0"];
        ensure!(words.starts_with(&[&header[..], &row].concat()), "{table}");
        Ok(())
    })?;
    assert_eq!(host.field("VirtualCluster", "team-a", "dev", "/status/tenantID")?, "i7qlmrowrhyey5ebnfsvj7moc6");
    Ok(())
}

#[test]
fn a_pod_goes_through_its_life_with_no_needless_write() -> Result<()> {
    let world = World::new("")?;
    let node = world.host_node(json!({}))?;
    world.pod("first")?;
    world.start_copy("first", &node)?;
    world.running("first")?;
    world.settle()?;
    let before = (world.host.writes(&world.syncer.user)?.len(), world.cluster.writes(&world.user)?.len());

    let pod = world.pod("web")?;
    let copy = world.copy("Pod", "web")?;
    assert_eq!(copy["metadata"]["annotations"]["flotilla.dev/uid"], pod["metadata"]["uid"]);
    assert_eq!(copy["metadata"]["ownerReferences"][0]["uid"], world.declared()?["metadata"]["uid"]);
    assert_eq!(copy["metadata"]["ownerReferences"][0]["controller"], true);
    world.start_copy("web", &node)?;
    assert_eq!(world.running("web")?["spec"]["nodeName"], node);

    let watch = world.cluster.watch("Pod", &world.ns, 60)?;
    world.cluster.delete_with("Pod", &world.ns, "web", &json!({"gracePeriodSeconds": 45}))?;
    world.copy_shows("Pod", "web", "/metadata/deletionGracePeriodSeconds", 45)?;
    consistently(A_WHILE, "the pod waits for its copy", || world.get("Pod", "web").map(drop))?;
    assert_eq!(world.on_host("Secret")?.len(), 2, "the token stays until the host pod is gone");
    world.delete_copy("Pod", "web", force())?;
    assert_eq!(final_state(watch, "web")?["status"]["phase"], "Failed");
    world.settle()?;
    assert_eq!(world.on_host("Secret")?.len(), 1);

    // A write that lost a race stored nothing.
    let stored = |writes: &[tests::Request]| -> Vec<String> {
        let stored = writes.iter().filter(|write| write.code < 400 && write.resource != "virtualclusters/status");
        stored.map(|write| format!("{} {}", write.verb, write.resource)).collect()
    };
    let on_host = stored(&world.host.writes(&world.syncer.user)?[before.0..]);
    assert_eq!(on_host, ["create secrets", "create pods", "delete pods", "delete secrets"]);
    let in_tenant = stored(&world.cluster.writes(&world.user)?[before.1..]);
    let expected = [
        "create serviceaccounts/token",
        "create pods/binding",
        "patch pods/status",
        "patch pods/status",
        "delete pods",
    ];
    assert_eq!(in_tenant, expected);
    Ok(())
}

#[test]
fn a_shortened_grace_goes_down_and_a_forced_deletion_does_not() -> Result<()> {
    let world = World::new("")?;
    let node = world.host_node(json!({}))?;
    for name in ["slow", "forced"] {
        world.pod_with(name, "", "spec: {terminationGracePeriodSeconds: 600}")?;
        world.start_copy(name, &node)?;
        world.running(name)?;
    }
    world.delete("Pod", "slow")?;
    world.copy_shows("Pod", "slow", "/metadata/deletionGracePeriodSeconds", 600)?;
    world.cluster.delete_with("Pod", &world.ns, "slow", &json!({"gracePeriodSeconds": 200}))?;
    world.copy_shows("Pod", "slow", "/metadata/deletionGracePeriodSeconds", 200)?;

    let old = world.copy("Pod", "forced")?;
    world.cluster.delete_with("Pod", &world.ns, "forced", &force())?;
    let successor = world.pod("forced")?;
    world.copy_shows("Pod", "forced", "/metadata/deletionGracePeriodSeconds", 600)?;
    consistently(A_WHILE, "the successor waits, and gets nothing of the old pod's", || {
        let pod = world.get("Pod", "forced")?;
        ensure!(pod["status"]["phase"] == "Pending" && pod["metadata"]["deletionTimestamp"].is_null());
        Ok(())
    })?;
    world.delete_copy("Pod", "forced", force())?;
    let new = world.new_copy("Pod", "forced", &old)?;
    assert_eq!(new["metadata"]["annotations"]["flotilla.dev/uid"], successor["metadata"]["uid"]);
    Ok(())
}

#[test]
fn a_pod_deleted_on_the_host_is_deleted_in_the_tenant() -> Result<()> {
    let world = World::new("")?;
    let node = world.host_node(json!({}))?;
    world.pod_with("web", "", "metadata: {finalizers: [example.com/keep]}")?;
    world.start_copy("web", &node)?;
    world.running("web")?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": world.host_name("web")},
        "deleteOptions": {"gracePeriodSeconds": 77}});
    world.host.post("Pod", &world.home, &format!("{}/eviction", world.host_name("web")), &eviction)?;
    world.shows("Pod", "web", "/metadata/deletionGracePeriodSeconds", 77)?;
    assert_eq!(world.pod_condition("web", "DisruptionTarget", "True")?["reason"], "EvictionByEvictionAPI");

    world.delete_copy("Pod", "web", force())?;
    world.shows("Pod", "web", "/metadata/deletionGracePeriodSeconds", 0)?;
    let pod = world.get("Pod", "web")?;
    assert_eq!(
        (&pod["status"]["phase"], &pod["metadata"]["finalizers"]),
        (&json!("Failed"), &json!(["example.com/keep"]))
    );
    assert_eq!(condition(&pod, "Ready")["status"], "False");
    assert_eq!(pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 137);
    Ok(())
}

#[test]
fn only_a_pod_that_never_started_is_made_again_even_if_we_were_down() -> Result<()> {
    let mut world = World::new("")?;
    let node = world.host_node(json!({}))?;
    for name in ["started", "evicted", "waiting"] {
        world.pod(name)?;
    }
    for name in ["started", "evicted"] {
        world.start_copy(name, &node)?;
        world.running(name)?;
    }
    world.patch_copy("Pod", "evicted/status", json!({"status": {"phase": "Failed", "reason": "Evicted"}}))?;
    world.shows("Pod", "evicted", "/status/reason", "Evicted")?;
    let waiting = world.copy("Pod", "waiting")?;
    world.delete_copy("Pod", "waiting", json!({}))?;
    let waiting = world.new_copy("Pod", "waiting", &waiting)?;

    let watch = world.cluster.watch("Pod", &world.ns, 120)?;
    world.restart(|tenant| {
        ["started", "evicted", "waiting"].iter().try_for_each(|name| tenant.delete_copy("Pod", name, force()).map(drop))
    })?;
    world.new_copy("Pod", "waiting", &waiting)?;
    assert_eq!(final_state(watch, "started")?["status"]["phase"], "Failed");
    consistently(A_WHILE, "nothing runs twice, and the finished pod stays", || {
        ensure!(world.on_host("Pod")?.len() == 1);
        ensure!(world.get("Pod", "evicted")?["metadata"]["deletionTimestamp"].is_null());
        Ok(())
    })?;
    tests::eventually_eq("token Secrets", 1, || Ok(world.on_host("Secret")?.len()))
}

#[test]
fn a_pod_that_ran_and_went_while_paused_keeps_its_result_and_does_not_run_again() -> Result<()> {
    let world = World::new("")?;
    let node = world.host_node(json!({}))?;
    world.pod_with("job", "", "metadata: {finalizers: [example.com/keep]}, spec: {restartPolicy: Never}")?;
    world.bind_copy("job", &node)?;
    world.shows("Pod", "job", "/spec/nodeName", node)?;
    world.configure(json!({"paused": true}))?;
    world.patch_copy(
        "Pod",
        "job/status",
        json!({"status": {"phase": "Succeeded", "startTime": "2026-01-01T00:00:00Z"}}),
    )?;
    world.delete_copy("Pod", "job", force())?;
    world.configure(json!({"paused": false}))?;
    world.shows("Pod", "job", "/status/phase", "Succeeded")?;
    assert_eq!(world.on_host("Pod")?, Vec::<Value>::new());
    Ok(())
}

#[test]
fn deletion_needs_neither_the_service_account_nor_a_translation() -> Result<()> {
    let world = World::new("")?;
    let (_kubelet, node) = world.kubelet()?;
    world.pod("web")?;
    world.running("web")?;
    world.pod_with("refused", "securityContext: {privileged: true}", &format!("spec: {{nodeName: {node}}}"))?;
    world.event("refused", "PolicyDenied")?;
    world.delete("ServiceAccount", "default")?;
    for name in ["web", "refused"] {
        world.delete("Pod", name)?;
        world.gone("Pod", name)?;
    }
    tests::eventually_eq("Secrets", 0, || Ok(world.on_host("Secret")?.len()))
}

#[test]
fn workloads_reach_their_goal_under_a_real_controller_manager() -> Result<()> {
    let world = World::undeclared(TenantCluster::own(&[])?, &[])?;
    let controllers = "--controllers=deployment,replicaset,statefulset,job,serviceaccount,nodelifecycle,endpointslicemirroring,ephemeral-volume";
    world.cluster.start_controller_manager(&[controllers])?;
    world.declare("policy: {endpointCIDRs: [192.0.2.0/24]}")?;
    let (_kubelet, node) = world.kubelet()?;
    let template = |name: &str, image: &str, restart: &str| {
        format!(
            "template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{restartPolicy: {restart}, containers: [{{name: app, image: '{image}'}}]}}}}"
        )
    };
    for (kind, name) in [("Deployment", "web"), ("StatefulSet", "db")] {
        let template = template(name, "app:1", "Always");
        world.apply(&format!("{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: {name}}}, spec: {{replicas: 3, selector: {{matchLabels: {{app: {name}}}}}, {template}}}}}"))?;
    }
    let job = template("once", "succeed:1", "Never");
    world.apply(&format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: once}}, spec: {{completions: 2, {job}}}}}"
    ))?;
    world.shows("Deployment", "web", "/status/availableReplicas", 3)?;
    world.shows("StatefulSet", "db", "/status/readyReplicas", 3)?;
    world.shows("Job", "once", "/status/succeeded", 2)?;

    let old = world.copy("Pod", "db-1")?;
    world.delete_copy("Pod", "db-1", json!({}))?;
    assert_eq!(world.new_copy("Pod", "db-1", &old)?["spec"]["hostname"], "db-1");
    world.patch(
        "Deployment",
        "web",
        json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "app:2"}]}}}}),
    )?;
    eventually("the rollout to reach the host", || {
        let mut images: Vec<String> =
            world.on_host("Pod")?.iter().map(|pod| text(&pod["spec"]["containers"][0]["image"]).into()).collect();
        images.sort();
        ensure!(images == [&["app:1"; 3][..], &["app:2"; 3], &["succeed:1"; 2]].concat(), "{images:?}");
        Ok(())
    })?;
    assert_eq!(world.cluster.field("Node", "", &node, "/spec/taints")?, Value::Null);

    // These two need controllers of the tenant's as well.
    world.apply(
        "{kind: Service, metadata: {name: legacy}, spec: {ports: [{port: 80}]}}\n---\n
        {kind: Endpoints, metadata: {name: legacy}, subsets: [{addresses: [{ip: 192.0.2.9}], ports: [{port: 80}]}]}",
    )?;
    let selector = format!("kubernetes.io/service-name={}", world.host_name("legacy"));
    tests::eventually_eq("mirrored slices", 1, || {
        Ok(world.host.select("EndpointSlice", &world.home, &selector)?.len())
    })?;
    let claim = "{spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}";
    world.pod_with(
        "scratch",
        "",
        &format!("spec: {{volumes: [{{name: tmp, ephemeral: {{volumeClaimTemplate: {claim}}}}}]}}"),
    )?;
    world.copy_shows(
        "Pod",
        "scratch",
        "/spec/volumes/0/persistentVolumeClaim/claimName",
        world.host_name("scratch-tmp"),
    )
}

#[test]
fn the_token_of_a_pod_that_never_reached_the_host_goes_even_if_nobody_saw_the_pod_go() -> Result<()> {
    let mut world = World::new("")?;
    let to_host = world.proxy_host()?;
    to_host.set_rule(|seen| match seen.method == "POST" && seen.path.contains("/pods") {
        true => Fault::status(500, "InternalError"),
        false => Fault::None,
    });
    world.pod("web")?;
    eventually_eq("its token", 1, || Ok(world.on_host("Secret")?.len()))?;
    world.restart(|tenant| tenant.delete("Pod", "web").map(drop))?;
    eventually_eq("its token to go", 0, || Ok(world.on_host("Secret")?.len()))
}

#[test]
fn a_removal_that_the_tenants_server_left_half_done_is_completed() -> Result<()> {
    let mut world = World::new("")?;
    let node = world.host_node(json!({}))?;
    world.pod("web")?;
    world.start_copy("web", &node)?;
    let mut pod = world.running("web")?;
    pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    pod["metadata"]["deletionGracePeriodSeconds"] = 0.into();
    (pod["metadata"]["resourceVersion"], pod["status"]["phase"]) = ("".into(), "Failed".into());
    world.restart(|tenant| {
        tenant.delete_copy("Pod", "web", force())?;
        tenant.cluster.store_unchecked(&format!("pods/{}/web", tenant.ns), &pod)
    })?;
    world.gone("Pod", "web")
}

#[test]
fn a_copy_that_goes_before_our_binding_is_seen_is_made_again_for_the_same_node() -> Result<()> {
    let world = World::new("")?;
    let node = world.host_node(json!({}))?;
    world.pod("web")?;
    let first = world.copy("Pod", "web")?;
    world.proxy.stall_watches("/pods?");
    world.bind_copy("web", &node)?;
    world.shows("Pod", "web", "/spec/nodeName", node.as_str())?;
    world.delete_copy("Pod", "web", force())?;
    consistently(A_WHILE, "no copy that could go anywhere", || require(world.find_copy("Pod", "web")?.is_none()))?;
    world.proxy.resume_watches();
    assert!(world.new_copy("Pod", "web", &first)?["spec"]["affinity"].to_string().contains(&node));
    Ok(())
}
