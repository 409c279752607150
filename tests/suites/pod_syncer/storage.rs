//! Claims bind, grow and go with the real volume controllers on both sides, and no accident costs data.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::{Binary, Cluster, ClusterOptions, Fault, Proxy, Seen, User, consistently, eventually, eventually_eq};

use crate::{
    managed::{manage_host, manage_tenant, managed_world, uid},
    world::{A_WHILE, Tenant, TenantCluster, World, apply_in, force, name_of, require, text},
};

const CLAIM: &str = "PersistentVolumeClaim";
const VOLUME: &str = "PersistentVolume";
const CLASS: &str = "StorageClass";

fn host_class(host: &Cluster, name: &str, more: &str) -> Result<Value> {
    let class = format!("{{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/disk, {more}}}");
    let mut class = tests::yaml(&class)?;
    class["metadata"]["name"] = name.into();
    host.apply(&class)
}

/// Declares the tenant with a host class, named after its home, that it knows as `fast`.
fn declare(tenant: &Tenant, more: &str) -> Result<()> {
    let class = "allowVolumeExpansion: true, volumeBindingMode: WaitForFirstConsumer, parameters: {password: secret}";
    host_class(tenant.host, &tenant.home, class)?;
    tenant.declare(&format!("classes: {{storage: {{map: {{fast: {0}}}, default: {0}}}}}, {more}", tenant.home))?;
    tenant.ready()?;
    tenant.cluster.wait_for(CLASS, "", "fast").map(drop)
}

fn claim_with(tenant: &Tenant, name: &str, more: &str) -> Result<Value> {
    let spec = format!("accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}, {more}");
    tenant.apply(&format!("{{kind: {CLAIM}, metadata: {{name: {name}}}, spec: {{{spec}}}}}"))
}

fn claim(tenant: &Tenant, name: &str) -> Result<Value> {
    claim_with(tenant, name, "storageClassName: fast")
}

/// Plays the host's provisioner, and returns the copy once the host has bound it.
fn provision(tenant: &Tenant, name: &str) -> Result<Value> {
    let copy = tenant.copy(CLAIM, name)?;
    tenant.host.create(&json!({
        "apiVersion": "v1", "kind": VOLUME, "metadata": {"name": format!("disk-{}", uid(&copy))},
        "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}, "storageClassName": tenant.home,
            "csi": {"driver": "example.com", "volumeHandle": "secret"}, "nodeAffinity": in_zone(),
            "claimRef": {"namespace": tenant.home, "name": name_of(&copy), "uid": uid(&copy)},
        },
    }))?;
    tenant.copy_shows(CLAIM, name, "/status/phase", "Bound")?;
    tenant.copy(CLAIM, name)
}

fn in_zone() -> Value {
    let zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]});
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}})
}

/// Makes a claim that is bound on both sides, and returns its copy.
fn bound(tenant: &Tenant, name: &str) -> Result<Value> {
    claim(tenant, name)?;
    let copy = provision(tenant, name)?;
    tenant.shows(CLAIM, name, "/status/phase", "Bound")?;
    Ok(copy)
}

fn stand_in(tenant: &Tenant, name: &str) -> Result<String> {
    Ok(format!("pvc-{}", uid(&tenant.get(CLAIM, name)?)))
}

fn mount(tenant: &Tenant, pod: &str, claim: &str) -> Result<Value> {
    tenant.pod_with(
        pod,
        "",
        &format!("spec: {{volumes: [{{name: v, persistentVolumeClaim: {{claimName: {claim}}}}}]}}"),
    )
}

/// Deletes a claim without waiting for any finalizer.
fn tear_out(tenant: &Tenant, name: &str) -> Result<()> {
    tenant.delete(CLAIM, name)?;
    tenant.cluster.patch(CLAIM, &tenant.ns, name, &json!({"metadata": {"finalizers": null}}))?;
    tenant.gone(CLAIM, name)
}

fn intact(tenant: &Tenant, copies: &[&Value]) -> Result<()> {
    consistently(A_WHILE, "the host's claims stay", || {
        copies.iter().try_for_each(|copy| {
            let now = tenant.host.get(CLAIM, &tenant.home, name_of(copy))?;
            require(uid(&now) == uid(copy) && now["metadata"]["deletionTimestamp"].is_null())
        })
    })
}

fn has_our_finalizer(tenant: &Tenant, name: &str) -> Result<bool> {
    Ok(tenant.get(CLAIM, name)?["metadata"]["finalizers"].to_string().contains("flotilla.dev/claim"))
}

#[test]
fn a_claim_binds_after_its_first_pod_grows_and_goes_after_its_last() -> Result<()> {
    let mut world = managed_world()?;
    declare(&world, "metadata: {passAnnotations: ['*']}")?;
    let class = world.cluster.get(CLASS, "", "fast")?;
    assert_eq!((text(&class["volumeBindingMode"]), &class["parameters"]), ("WaitForFirstConsumer", &Value::Null));

    // The host's provisioner waits for a pod, so the pod must not wait for it.
    claim(&world, "data")?;
    mount(&world, "db", "data")?;
    world.copy_shows("Pod", "db", "/spec/volumes/0/persistentVolumeClaim/claimName", world.host_name("data"))?;
    assert_eq!(world.copy(CLAIM, "data")?["spec"]["storageClassName"], world.home);
    assert_eq!(world.cluster.list(VOLUME, "")?, [] as [Value; 0]);
    let copy = provision(&world, "data")?;
    let (_kubelet, name) = (world.kubelet()?, stand_in(&world, "data")?);
    world.shows(CLAIM, "data", "/spec/volumeName", name.as_str())?;
    world.shows(CLAIM, "data", "/status/capacity/storage", "2Gi")?;
    let volume = world.cluster.get(VOLUME, "", &name)?;
    assert_eq!(volume["spec"]["nodeAffinity"], in_zone());
    assert!(!volume.to_string().contains("secret") && !volume.to_string().contains(&world.home), "{volume}");
    world.running("db")?;
    world.relays_events(CLAIM, "data")?;

    world.patch(CLAIM, "data", json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}}))?;
    world.copy_shows(CLAIM, "data", "/spec/resources/requests/storage", "5Gi")?;
    world.patch_copy(
        CLAIM,
        "data/status",
        json!({"status": {"conditions": [{"type": "Resizing", "status": "True"}]}}),
    )?;
    world.shows(CLAIM, "data", "/status/conditions/0/type", "Resizing")?;
    world.patch_copy(CLAIM, "data/status", json!({"status": {"conditions": null, "capacity": {"storage": "5Gi"}}}))?;
    world.shows(CLAIM, "data", "/status/capacity/storage", "5Gi")?;
    world.shows(CLAIM, "data", "/status/conditions", Value::Null)?;
    eventually_eq("the stand-in's size", "5Gi", || world.cluster.field(VOLUME, "", &name, "/spec/capacity/storage"))?;

    claim_with(&world, "clone", &format!("dataSource: {{kind: {CLAIM}, name: data}}"))?;
    world.copy_shows(CLAIM, "clone", "/spec/dataSource/name", world.host_name("data"))?;
    claim_with(&world, "theirs", &format!("volumeName: {}", text(&copy["spec"]["volumeName"])))?;
    claim_with(&world, "unmapped", &format!("storageClassName: {}", world.home))?;
    world.event("theirs", "Unsupported")?;
    world.event("unmapped", "PolicyDenied")?;
    assert!(!has_our_finalizer(&world, "unmapped")?);
    mount(&world, "waits", "unmapped")?;
    assert!(text(&world.event("waits", "PolicyDenied")?["message"]).starts_with("claim \"unmapped\": "));
    world.counts("persistentvolumeclaims", [2, 2, 0])?;

    let template = "{spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}";
    let ephemeral = format!("spec: {{volumes: [{{name: tmp, ephemeral: {{volumeClaimTemplate: {template}}}}}]}}");
    claim(&world, "thief-tmp")?;
    world.copy(CLAIM, "thief-tmp")?;
    world.pod_with("thief", "", &ephemeral)?;
    world.pod_with("job", "", &ephemeral)?;
    world.copy_shows("Pod", "job", "/spec/volumes/0/persistentVolumeClaim/claimName", world.host_name("job-tmp"))?;
    assert_eq!(world.copy(CLAIM, "job-tmp")?["spec"]["storageClassName"], world.home);
    world.rests_across_a_restart()?;
    assert_eq!(world.find_copy("Pod", "thief")?, None);

    world.delete(CLAIM, "data")?;
    intact(&world, &[&copy])?;
    world.delete("Pod", "db")?;
    world.gone(CLAIM, "data")?;
    assert_eq!(world.find_copy(CLAIM, "data")?, None);
    world.cluster.wait_until_gone(VOLUME, "", &name)?;

    // The tenant's scheduler places no pod until its claim is bound.
    world.configure(json!({"scheduling": "Tenant"}))?;
    world.shows(CLAIM, "clone", "/status/phase", "Bound")?;
    provision(&world, "clone")?;
    let name = stand_in(&world, "clone")?;
    eventually_eq("the stand-in's place", in_zone(), || world.cluster.field(VOLUME, "", &name, "/spec/nodeAffinity"))?;

    world.cluster.delete("Namespace", "", &world.ns)?;
    world.cluster.wait_until_gone("Namespace", "", &world.ns)?;
    assert_eq!(world.on_host(CLAIM)?, [] as [Value; 0]);
    eventually_eq("stand-ins", 0, || Ok(world.cluster.list(VOLUME, "")?.len()))
}

#[test]
fn data_outlasts_a_restore_and_a_claim_that_is_torn_out_and_no_pod_gets_the_wrong_data() -> Result<()> {
    manage_host()?;
    let mut world = World::undeclared(TenantCluster::own(&[])?, &[])?;
    let before_any_claim = world.cluster.backup()?;
    manage_tenant(&world.cluster)?;
    declare(&world, "")?;
    let [torn, renewed] = [bound(&world, "torn")?, bound(&world, "renewed")?];
    world.restart(|tenant| {
        tear_out(tenant, "torn")?;
        tear_out(tenant, "renewed")?;
        claim(tenant, "renewed")?;
        mount(tenant, "on-torn", "torn")?;
        mount(tenant, "on-renewed", "renewed").map(drop)
    })?;
    world.counts("persistentvolumeclaims", [2, 1, 2])?;
    for waiting in ["renewed", "on-renewed", "on-torn"] {
        world.event(waiting, "HostClaimHeld")?;
    }
    intact(&world, &[&torn, &renewed])?;
    assert_eq!(world.on_host("Pod")?, [] as [Value; 0]);

    // Deleting the new claim says nothing about the old one's data.
    world.delete(CLAIM, "renewed")?;
    world.gone(CLAIM, "renewed")?;
    intact(&world, &[&renewed])?;

    claim(&world, "renewed")?;
    world.patch_copy(CLAIM, "renewed", json!({"metadata": {"annotations": {"flotilla.dev/uid": null}}}))?;
    world.shows(CLAIM, "renewed", "/status/phase", "Bound")?;
    world.copy("Pod", "on-renewed")?;
    world.counts("persistentvolumeclaims", [2, 0, 1])?;
    let held = world.reports("DeletionsHeld", "UnwitnessedDeletions")?;
    assert!(text(&held["message"]).contains(&format!("DATA ({})", name_of(&torn))), "{held}");
    world.confirm(&held)?;
    world.copy_gone(CLAIM, "torn")?;

    let retained = bound(&world, "retained")?;
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    world.cluster.patch(VOLUME, "", &stand_in(&world, "retained")?, &retain)?;
    world.delete(CLAIM, "retained")?;
    world.gone(CLAIM, "retained")?;
    world.counts("persistentvolumeclaims", [2, 0, 1])?;

    world.cluster.restore(&before_any_claim)?;
    world.counts("persistentvolumeclaims", [2, 0, 2])?;
    intact(&world, &[&renewed, &retained])
}

/// Stops writes with this method and path, by default the tenant's, and kills the process once it has tried one.
fn crash_before(
    world: &mut World,
    proxy: Option<&Proxy>,
    write: [&'static str; 2],
    begin: impl FnOnce(&Tenant) -> Result<()>,
) -> Result<()> {
    let is_next = move |seen: &Seen| seen.method == write[0] && seen.path.contains(write[1]);
    let (proxy, earlier) = (proxy.unwrap_or(&world.proxy), proxy.unwrap_or(&world.proxy).seen().len());
    proxy.set_rule(move |seen| if is_next(seen) { Fault::Close } else { Fault::None });
    begin(world)?;
    eventually("the write", || require(proxy.seen()[earlier..].iter().any(is_next)))?;
    world.syncer.kill()?;
    proxy.heal();
    Ok(())
}

#[test]
fn a_crash_between_two_writes_loses_nothing_and_a_lost_volume_is_not_replaced() -> Result<()> {
    let mut world = managed_world()?;
    declare(&world, "")?;
    crash_before(&mut world, None, ["PATCH", "/persistentvolumeclaims/"], |tenant| claim(tenant, "data").map(drop))?;
    assert_eq!(world.find_copy(CLAIM, "data")?, None);
    let to_host = Proxy::start(world.host)?;
    let url = to_host.url().to_owned();
    to_host.set_rule(|seen| {
        if seen.method == "POST" && seen.path.contains("volumeclaims") { Fault::LoseReply } else { Fault::None }
    });
    world.syncer = world.replica(&url)?;
    world.copy(CLAIM, "data")?;
    crash_before(&mut world, None, ["POST", "/persistentvolumes"], |tenant| provision(tenant, "data").map(drop))?;
    let copy = world.copy(CLAIM, "data")?;
    world.syncer = world.replica(&url)?;
    world.shows(CLAIM, "data", "/status/phase", "Bound")?;
    assert_eq!(uid(&world.copy(CLAIM, "data")?), uid(&copy));

    let name = stand_in(&world, "data")?;
    crash_before(&mut world, Some(&to_host), ["DELETE", "/persistentvolumeclaims/"], |t| {
        t.delete(CLAIM, "data").map(drop)
    })?;
    assert!(has_our_finalizer(&world, "data")?);
    for write in [["PATCH", "/persistentvolumeclaims/"], ["DELETE", "/persistentvolumes/"]] {
        world.proxy.go_down();
        world.restart(|_| Ok(()))?;
        crash_before(&mut world, None, write, |_| Ok(()))?;
        assert_eq!(world.find_copy(CLAIM, "data")?, None);
    }
    world.restart(|_| Ok(()))?;
    world.cluster.wait_until_gone(VOLUME, "", &name)?;

    // Only a claim that never had a volume gets another copy.
    claim(&world, "empty")?;
    let empty = world.copy(CLAIM, "empty")?;
    bound(&world, "lost")?;
    world.restart(|tenant| {
        for name in ["empty", "lost"] {
            tenant.delete_copy(CLAIM, name, force())?;
            tenant.copy_gone(CLAIM, name)?;
        }
        mount(tenant, "db", "lost").map(drop)
    })?;
    world.new_copy(CLAIM, "empty", &empty)?;
    world.event("lost", "HostClaimLost")?;
    assert_eq!(world.pod_condition("db", "flotilla.dev/Synced", "False")?["reason"], "HostClaimLost");

    world.configure(json!({"paused": true}))?;
    provision(&world, "empty")?;
    world.delete_copy(CLAIM, "empty", force())?;
    world.copy_gone(CLAIM, "empty")?;
    world.configure(json!({"paused": false}))?;
    world.event("empty", "HostClaimLost")?;
    world.rests_across_a_restart()?;
    assert_eq!([world.on_host(CLAIM)?, world.on_host("Pod")?].concat(), [] as [Value; 0]);
    world.delete(CLAIM, "lost")?;
    world.gone(CLAIM, "lost")?;

    removing_a_tenant_follows_its_policy(&world)
}

fn removing_a_tenant_follows_its_policy(world: &World) -> Result<()> {
    let copy = bound(world, "kept")?;
    let remove = |policy: &str| {
        world.configure(json!({"deletionPolicy": policy}))?;
        world.host.delete("VirtualCluster", &world.home, &world.name)?;
        world.host.wait_until_gone("VirtualCluster", &world.home, &world.name)?;
        ensure!(!has_our_finalizer(world, "kept")?, "{policy} left our finalizer");
        Ok(())
    };
    for policy in ["RetainVolumes", "Orphan"] {
        remove(policy)?;
        intact(world, &[&copy])?;
        assert_eq!(world.cluster.list(CLASS, "")?.len(), usize::from(policy == "Orphan"));
        declare(world, "")?;
        eventually("the claim to be found again", || require(has_our_finalizer(world, "kept")?))?;
        world.counts("persistentvolumeclaims", [1, 1, 0])?;
    }
    remove("Delete")?;
    world.copy_gone(CLAIM, "kept")
}

#[test]
fn the_hosts_default_class_is_the_tenants_and_follows_the_host() -> Result<()> {
    // A default class would show in every tenant of the shared host.
    let host = Cluster::shared_with("classes", ClusterOptions::default(), |host| host.install_own_crds("pod-syncer"))?;
    let default =
        |is: bool| format!("metadata: {{annotations: {{storageclass.kubernetes.io/is-default-class: '{is}'}}}}");
    host_class(host, "standard", &default(true))?;
    host_class(host, "private", &default(false))?;
    let (cluster, user) = (TenantCluster::own(&[])?, User::new_limited()?);
    let mut tenant = Tenant::new(&crate::world::host()?.new_namespace("classes")?, "dev", cluster, "shop")?;
    tenant.host = host;
    host.ensure_namespace(&tenant.home)?;
    let role = tests::yaml(&std::fs::read_to_string(
        tests::repository().join("docs/examples/pod-syncer/rights/tenant.yaml"),
    )?)?;
    let mut without_storage = role["rules"].clone();
    without_storage
        .as_array_mut()
        .into_iter()
        .for_each(|rules| rules.retain(|rule| rule["resources"][0] != "persistentvolumes"));
    tenant.cluster.grant(&user, "", &without_storage)?;
    host.apply_secret(&tenant.home, "dev-kubeconfig", "kubeconfig", &user.kubeconfig(tenant.cluster.url()))?;
    let _syncer = Binary::start("pod-syncer", host, &[])?;
    tenant.declare("")?;
    tenant.pod("needs-no-storage")?;
    tenant.copy("Pod", "needs-no-storage")?;
    let lacking = tenant.reports("KindsSynced", "Unauthorized")?;
    assert!(text(&lacking["message"]).starts_with("persistentvolumes is not synced"), "{lacking}");
    tenant.cluster.grant(&user, "", &role["rules"])?;

    let shown = || {
        let classes = tenant.cluster.list(CLASS, "")?;
        let is_default =
            |class: &Value| class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true";
        Ok(classes
            .iter()
            .map(|class| format!("{}:{}", name_of(class), is_default(class)))
            .collect::<Vec<_>>()
            .join(" "))
    };
    eventually_eq("the classes", "standard:true", shown)?;
    claim_with(&tenant, "data", "storageClassName: standard")?;
    tenant.copy_shows(CLAIM, "data", "/spec/storageClassName", "standard")?;

    apply_in(
        &tenant.cluster,
        "",
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: own}, provisioner: a.io/b}",
    )?;
    host_class(host, "standard", &default(false))?;
    host_class(host, "private", &default(true))?;
    eventually_eq("the classes", "own:false private:true standard:false", shown)?;
    tear_out(&tenant, "data")?;
    eventually_eq("the classes", "own:false private:true", shown)
}
