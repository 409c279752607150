//! Tenants that come and go, and the other two modes.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::{
    Binary, Cluster, Process, Scratch, SimulatedNode, User, condition, consistently, eventually, eventually_eq,
};

use crate::world::{A_WHILE, Tenant, TenantCluster, World, apply_in, force, host, require, text};

const KINDS: [&str; 6] = ["Pod", "Secret", "ConfigMap", "Service", "EndpointSlice", "ServiceAccount"];

fn count_on_host(tenant: &Tenant) -> Result<usize> {
    KINDS.iter().map(|kind| Ok(tenant.on_host(kind)?.len())).sum()
}

#[test]
fn removing_a_tenant_clears_its_host_objects_and_nobody_elses() -> Result<()> {
    // Starting a control plane can take so long that a watch is renewed meanwhile.
    let (second, world) = (TenantCluster::lease()?, World::new("api: {address: 192.0.2.5}")?);
    let host_watches = || {
        Ok::<_, anyhow::Error>(
            world
                .host
                .requests(&world.syncer.user)?
                .into_iter()
                .filter(|r| r.verb == "watch" && r.resource == "pods")
                .count(),
        )
    };
    let (watches, neighbour, node) = (host_watches()?, world.neighbour_on(second, "")?, world.host_node(json!({}))?);
    assert_eq!(host_watches()?, watches, "tenants share the host's watches");
    for tenant in [&world, &neighbour] as [&Tenant; 2] {
        tenant.pod("web")?;
        tenant.start_copy("web", &node)?;
        tenant.running("web")?;
    }
    let neighbours = count_on_host(&neighbour)?;

    world.host.delete("VirtualCluster", &world.home, "dev")?;
    assert!(text(&world.reports("Ready", "Deleting")?["message"]).contains("1 host pods"));
    assert_eq!(world.on_host("Secret")?.len(), 1, "a pod keeps its token until it has stopped");
    world.delete_copy("Pod", "web", force())?;
    world.host.wait_until_gone("VirtualCluster", &world.home, "dev")?;
    assert_eq!((count_on_host(&world)?, count_on_host(&neighbour)?), (0, neighbours));
    assert_eq!((world.cluster.list("Node", "")?.len(), neighbour.cluster.list("Node", "")?.len()), (0, 1));
    assert_eq!(world.get("Pod", "web")?["metadata"]["deletionTimestamp"], Value::Null);
    eventually("its series to go", || require(!world.syncer.metrics()?.contains(&format!("{}/dev", world.home))))?;

    // It needs no connection.
    neighbour.proxy.go_down();
    neighbour.delete_copy("Pod", "web", force())?;
    world.host.delete("Secret", &world.home, "prod-kubeconfig")?;
    world.host.delete("VirtualCluster", &world.home, "prod")?;
    world.host.wait_until_gone("VirtualCluster", &world.home, "prod")?;
    assert_eq!(count_on_host(&neighbour)?, 0);
    world.syncer.kill()
}

#[test]
fn removing_a_tenant_leaves_a_node_that_someone_has_taken_over() -> Result<()> {
    let world = World::new("")?;
    let node = world.host_node(json!({}))?;
    world.pod("web")?;
    world.start_copy("web", &node)?;
    world.running("web")?;
    let taken = json!({"metadata": {"labels": {"flotilla.dev/controlled-by": "someone"}}});
    world.cluster.patch("Node", "", &node, &taken)?;
    world.host.delete("VirtualCluster", &world.home, "dev")?;
    world.reports("Ready", "Deleting")?;
    world.delete_copy("Pod", "web", force())?;
    world.host.wait_until_gone("VirtualCluster", &world.home, "dev")?;
    world.cluster.delete("Node", "", &node).context("the Node was deleted").map(drop)
}

#[test]
fn orphaned_copies_are_found_again_by_a_tenant_of_the_same_name() -> Result<()> {
    let world = World::new("deletionPolicy: Orphan")?;
    world.pod("web")?;
    let (copy, objects) = (world.copy("Pod", "web")?, count_on_host(&world)?);
    world.host.delete("VirtualCluster", &world.home, "dev")?;
    world.host.wait_until_gone("VirtualCluster", &world.home, "dev")?;
    assert_eq!(
        (world.copy("Pod", "web")?["metadata"]["ownerReferences"].take(), count_on_host(&world)?),
        (Value::Null, objects)
    );

    world.declare("")?;
    world.copy_shows("Pod", "web", "/metadata/ownerReferences/0/uid", world.declared()?["metadata"]["uid"].take())?;
    assert_eq!(world.live_host_pods()?, [copy["metadata"]["uid"].clone()]);
    Ok(())
}

#[test]
fn removing_the_crd_deletes_no_workload() -> Result<()> {
    let (host, tenant) = (Cluster::start()?, TenantCluster::lease()?);
    let syncer = Binary::spawn("pod-syncer", host.url(), &User::new_admin()?, &[])?;
    eventually("the missing CRD to be named", || {
        require(syncer.probe("/readyz")?.1.contains("virtualclusters.flotilla.dev"))
    })?;
    host.install_own_crds("pod-syncer")?;
    tenant.prepare("default")?;
    host.apply_file("docs/examples/pod-syncer/1-host.yaml")?;
    host.apply_secret("team-a", "dev-kubeconfig", "kubeconfig", &User::new_admin()?.kubeconfig(tenant.url()))?;
    tenant.apply_file("docs/examples/pod-syncer/2-tenant.yaml")?;
    eventually_eq("host pods", 1, || Ok(host.list("Pod", "team-a")?.len()))?;
    host.delete("CustomResourceDefinition", "", "virtualclusters.flotilla.dev")?;
    host.wait_until_gone("CustomResourceDefinition", "", "virtualclusters.flotilla.dev")?;
    let pod = host.list("Pod", "team-a")?.pop().context("the pod was deleted")?;
    assert_eq!(
        (&pod["metadata"]["ownerReferences"], &pod["metadata"]["deletionTimestamp"]),
        (&Value::Null, &Value::Null)
    );
    Ok(())
}

#[test]
fn a_second_virtual_cluster_for_one_cluster_waits_for_the_first_to_go() -> Result<()> {
    let mut world = World::new("")?;
    world.pod("web")?;
    world.copy("Pod", "web")?;
    apply_in(
        world.host,
        &world.home,
        "{apiVersion: flotilla.dev/v1alpha1, kind: VirtualCluster, metadata: {name: again}, spec: {kubeconfigSecretRef: {name: dev-kubeconfig}}}",
    )?;
    let (host, home) = (world.host, world.home.clone());
    let reason = || Ok(condition(&host.get("VirtualCluster", &home, "again")?, "Ready")["reason"].clone());
    eventually_eq("the reason", json!("DuplicateTenant"), reason)?;
    world.restart(|_| Ok(()))?;
    world.syncing()?;
    consistently(A_WHILE, "one copy", || require(host.list("Pod", &home)?.len() == 1))?;
    host.delete("VirtualCluster", &home, "dev")?;
    eventually_eq("the reason", json!("Synced"), reason)
}

#[test]
fn an_older_virtual_cluster_that_connects_later_leaves_running_pods_alone() -> Result<()> {
    let (host, home) = (host()?, host()?.new_namespace("home")?);
    let older = "{apiVersion: flotilla.dev/v1alpha1, kind: VirtualCluster, metadata: {name: a}, spec: {kubeconfigSecretRef: {name: none}}}";
    apply_in(host, &home, older)?;
    // Creation times are in whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let tenant = Tenant::new(&home, "b", TenantCluster::lease()?, "incumbent")?;
    let _syncer = Binary::start("pod-syncer", host, &["--namespaces", &home])?;
    tenant.declare("")?;
    tenant.pod("before")?;
    tenant.counts("pods", [1, 0, 0])?;

    host.patch("VirtualCluster", &home, "a", &json!({"spec": tenant.declared()?["spec"]}))?;
    let reason = || Ok(condition(&host.get("VirtualCluster", &home, "a")?, "Ready")["reason"].clone());
    eventually_eq("the reason", json!("DuplicateTenant"), reason)?;
    tenant.pod("later")?;
    tenant.copy("Pod", "later")?;
    assert_eq!(host.list("Pod", &home)?.len(), 2);
    Ok(())
}

#[test]
fn a_standby_writes_nothing_and_takes_over_with_the_same_pods() -> Result<()> {
    let world = World::with_flags("", &["--leader-elect", "--leader-election-namespace={home}"])?;
    let (standby, _kubelet) = (world.replica(world.host.url())?, world.kubelet()?);
    world.pod("before")?;
    world.running("before")?;
    let uids = world.live_host_pods()?;
    assert_eq!(world.host.writes(&standby.user)?, []);
    assert!(world.syncer.terminate()?.success());
    world.pod("later")?;
    world.running("later")?;
    assert_eq!(world.live_host_pods()?[..1], uids);
    Ok(())
}

#[test]
fn the_documented_rights_are_enough_in_a_tenant() -> Result<()> {
    let (host, tenant) = (host()?, TenantCluster::lease()?);
    let tenant = Tenant::new(&host.new_namespace("rights")?, "dev", tenant, "rights")?;
    let in_tenant = User::new_limited()?;
    let role = std::fs::read_to_string(tests::repository().join("docs/examples/pod-syncer/rights/tenant.yaml"))?;
    tenant.cluster.grant(&in_tenant, "", &tests::yaml(&role)?["rules"])?;
    host.apply_secret(&tenant.home, "dev-kubeconfig", "kubeconfig", &in_tenant.kubeconfig(tenant.cluster.url()))?;
    let _syncer = Binary::start("pod-syncer", host, &["--namespaces", &tenant.home])?;
    let _kubelet = SimulatedNode::start(host, "rights", &tenant.home)?;
    tenant.declare("api: {address: 192.0.2.5}")?;
    tenant.ready()?;
    tenant.apply("{kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}")?;
    for name in ["web", "other"] {
        tenant.pod(name)?;
        tenant.running(name)?;
    }
    tenant.event("web", "ClusterIPDiffers")?;
    tenant.cluster.wait_for("Lease", "kube-node-lease", "rights")?;
    tenant.delete("Pod", "web")?;
    tenant.gone("Pod", "web")?;
    host.delete("VirtualCluster", &tenant.home, "dev")?;
    host.wait_until_gone("VirtualCluster", &tenant.home, "dev")?;
    assert_eq!((count_on_host(&tenant)?, tenant.cluster.list("Node", "")?.len()), (0, 0));
    let denied = tenant.cluster.writes(&in_tenant)?.into_iter().filter(|write| write.code == 403);
    assert_eq!(denied.collect::<Vec<_>>(), []);
    Ok(())
}

#[test]
fn one_tenant_is_served_from_flags_with_its_status_in_a_config_map() -> Result<()> {
    let folder = Scratch::new("spec")?;
    let spec = format!("--tenant-spec={}", folder.write("spec.yaml", "sync:\n  secrets: All\n")?);
    let flags = ["--tenant-name=dev", "--host-namespace={home}", "--tenant-kubeconfig-secret=dev-kubeconfig", &spec];
    let mut world = World::undeclared(TenantCluster::lease()?, &flags)?;
    world.apply("{kind: Secret, metadata: {name: unused}}")?;
    world.copy("Secret", "unused")?;
    for n in 0..6 {
        world.pod(&format!("p{n}"))?;
        assert_eq!(world.copy("Pod", &format!("p{n}"))?["metadata"]["ownerReferences"], Value::Null);
    }
    world.restart(|tenant| (0..6).try_for_each(|n| tenant.delete("Pod", &format!("p{n}")).map(drop)))?;
    let token = eventually("the hold to be reported", || {
        let status: Value = serde_json::from_str(text(&world.host.field(
            "ConfigMap",
            &world.home,
            "pod-syncer-dev",
            "/data/status",
        )?))?;
        let held = condition(&json!({"status": status}), "DeletionsHeld")["message"].clone();
        Ok(text(&held).rsplit_once("confirm=").context("nothing is held")?.1.to_owned())
    })?;
    world.host.patch(
        "ConfigMap",
        &world.home,
        "pod-syncer-dev",
        &json!({"metadata": {"annotations": {"flotilla.dev/confirm": token}}}),
    )?;
    eventually_eq("host pods", 0, || Ok(world.on_host("Pod")?.len()))?;
    require(world.host.requests(&world.syncer.user)?.iter().all(|request| request.resource != "virtualclusters"))
}

#[test]
fn a_mistake_in_the_flags_or_the_spec_file_stops_the_start_with_one_sentence() -> Result<()> {
    let folder = Scratch::new("spec")?;
    let one = ["--tenant-name=dev", "--host-namespace=a", "--tenant-kubeconfig-secret=k"];
    let with_spec = |name: &str, spec: &str| {
        Ok::<_, anyhow::Error>(format!("{} --tenant-spec={}", one.join(" "), folder.write(name, spec)?))
    };
    for (flags, words) in [
        (one[0].to_owned(), "--host-namespace"),
        (format!("{} --k3k-companion", one.join(" ")), "--k3k-companion"),
        (with_spec("a", "policy: {podSecurty: baseline}")?, "spec.policy.podSecurty"),
        (with_spec("b", "policy: {podSecurity: privileged}")?, "--max-pod-security"),
        (with_spec("d", "")?, "it is empty"),
        (with_spec("c", "network: {serviceCIDR: nonsense}")?, "spec.network.serviceCIDR"),
    ] {
        let mut command = Binary::command("pod-syncer")?;
        command.arg("--kubeconfig").arg(host()?.kubeconfig_path()).args(flags.split(' '));
        command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0", "--leader-elect=false"]);
        let output = Scratch::new("output")?;
        let process = Process::spawn(&mut command, &output.path().join("log"))?;
        let (status, said) = (process.wait()?, process.logs());
        assert!(!status.success() && said.contains(words) && said.lines().count() == 1, "{flags}: {said}");
    }
    Ok(())
}

#[test]
fn k3ks_companion_deletes_the_tenant_pods_of_terminating_host_pods_and_no_others() -> Result<()> {
    let world = World::undeclared(TenantCluster::lease()?, &["--k3k-companion"])?;
    world.host.apply_secret(
        &world.home,
        "k3k-dev-kubeconfig",
        "kubeconfig.yaml",
        &world.user.kubeconfig(world.proxy.url()),
    )?;
    apply_in(world.host, &world.home, "{kind: ServiceAccount, metadata: {name: default}}")?;
    let host_pod = |name: &str, owner: &str| {
        apply_in(world.host, &world.home, &format!("{{kind: Pod, spec: {{nodeName: n1, containers: [{{name: a, image: a}}]}}, metadata: {{name: {name},
            annotations: {{k3k.io/namespace: {}, k3k.io/name: {name}}}, ownerReferences: [{{apiVersion: {owner}, kind: Cluster, name: dev, uid: u, controller: true}}]}}}}", world.ns))
    };
    for (name, owner) in
        [("doomed", "k3k.io/v1beta1"), ("live", "k3k.io/v1beta1"), ("foreign", "cluster.x-k8s.io/v1beta1")]
    {
        world.pod_with(name, "", "spec: {nodeName: n1}")?;
        host_pod(name, owner)?;
    }
    host_pod("succeeded", "k3k.io/v1beta1")?;
    consistently(A_WHILE, "no connection is made for live pods", || require(world.proxy.seen().is_empty()))?;

    world.proxy.go_down();
    for name in ["doomed", "foreign", "succeeded"] {
        world.host.delete("Pod", &world.home, name)?;
    }
    // Creation times are in whole seconds.
    std::thread::sleep(A_WHILE);
    world.pod_with("succeeded", "", "spec: {nodeName: n1}")?;
    world.proxy.heal();
    world.shows("Pod", "doomed", "/metadata/deletionGracePeriodSeconds", 30)?;
    eventually("the successor to be read", || {
        require(world.cluster.requests(&world.user)?.iter().any(|request| request.name == "succeeded"))
    })?;
    consistently(A_WHILE, "one deletion, and nothing written to the host", || require(world.writes()?.len() == 1))
}
