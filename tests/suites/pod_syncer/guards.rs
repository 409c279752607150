//! Nothing is lost: a tenant that is away, replaced, half listed or damaged never costs a host pod.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::{Fault, consistently, eventually, eventually_eq};

use crate::world::{A_WHILE, Tenant, TenantCluster, World, apply_in, force, require};

/// Creates pods `p0`, `p1` and so on, and returns the UIDs of their copies.
fn pods(tenant: &Tenant, count: usize) -> Result<Vec<Value>> {
    (0..count).try_for_each(|n| tenant.pod(&format!("p{n}")).map(drop))?;
    eventually_eq("host pods", count, || Ok(tenant.live_host_pods()?.len()))?;
    tenant.live_host_pods()
}

fn remove(tenant: &Tenant, numbers: std::ops::Range<usize>) -> Result<()> {
    numbers
        .into_iter()
        .try_for_each(|n| tenant.cluster.delete_with("Pod", &tenant.ns, &format!("p{n}"), &force()).map(drop))
}

fn untouched(tenant: &Tenant, uids: &[Value]) -> Result<()> {
    consistently(A_WHILE, "the host pods stay", || {
        ensure!(tenant.live_host_pods()? == uids, "they are now {:?}", tenant.live_host_pods()?);
        Ok(())
    })
}

fn empty_list() -> Fault {
    Fault::Answer(200, json!({"kind": "PodList", "metadata": {"resourceVersion": "1"}, "items": []}).to_string())
}

#[test]
fn a_restart_changes_no_pod_and_writes_nothing() -> Result<()> {
    let mut world = World::new("api: {address: 192.0.2.5}, policy: {endpointCIDRs: [192.0.2.0/24]}")?;
    let _kubelet = world.kubelet()?;
    world.apply("{kind: Secret, metadata: {name: db}, stringData: {k: v}}\n---\n
        {kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}\n---\n
        {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: ext, labels: {kubernetes.io/service-name: ext}},
         addressType: IPv4, endpoints: [{addresses: [192.0.2.7]}], ports: [{port: 80}]}")?;
    world.pod_with("web", "envFrom: [{secretRef: {name: db}}]", "metadata: {labels: {app: web}}")?;
    world.pod_with("refused", "securityContext: {privileged: true}", "")?;
    world.running("web")?;
    crate::events::record(&world, "web", "pulled", "Pulled", 1)?;
    world.event("web", "Pulled")?;
    world.event("refused", "PolicyDenied")?;
    world.counts("pods", [1, 1, 0])?;
    world.settle()?;
    let (uids, earlier) = (world.live_host_pods()?, world.cluster.requests(&world.user)?.len());

    world.restart(|_| Ok(()))?;
    world.syncing()?;
    world.settle()?;
    assert_eq!(world.host.writes(&world.syncer.user)?, []);
    let since = &world.cluster.requests(&world.user)?[earlier..];
    let needless = since.iter().filter(|r| {
        r.resource != "leases"
            && !["list", "watch"].contains(&&*r.verb)
            && r.name != "kube-system"
            && !r.resource.is_empty()
    });
    assert_eq!(needless.collect::<Vec<_>>(), [] as [&tests::Request; 0]);
    assert_eq!(world.live_host_pods()?, uids);
    Ok(())
}

#[test]
fn workloads_outlast_an_unreachable_tenant_and_a_lost_secret() -> Result<()> {
    let world = World::new("")?;
    let uids = pods(&world, 3)?;
    world.proxy.go_down();
    world.reports("Ready", "Unreachable")?;
    untouched(&world, &uids)?;
    assert_eq!(world.syncer.probe("/readyz")?.0, 200);

    world.proxy.set_rule(|_| Fault::status(401, "Unauthorized"));
    world.reports("Connected", "Unauthorized")?;
    world.host.delete("Secret", &world.home, "dev-kubeconfig")?;
    world.reports("Ready", "SecretMissing")?;
    untouched(&world, &uids)?;

    world.pod("p3")?;
    world.host.apply_secret(
        &world.home,
        "dev-kubeconfig",
        "kubeconfig",
        &world.user.kubeconfig(world.cluster.url()),
    )?;
    world.copy("Pod", "p3")?;
    assert_eq!(world.live_host_pods()?[..3], uids);
    Ok(())
}

#[test]
fn nothing_is_done_until_every_list_is_whole() -> Result<()> {
    let mut world = World::new("")?;
    let uids = pods(&world, 2)?;
    world.restart(|tenant| {
        let first_page =
            json!({"kind": "PodList", "metadata": {"resourceVersion": "1", "continue": "more"}, "items": []});
        tenant.proxy.set_rule(move |seen| match () {
            () if !seen.path.starts_with("/api/v1/pods?") => Fault::None,
            () if seen.path.contains("continue=") => Fault::status(500, "InternalError"),
            () => Fault::Answer(200, first_page.to_string()),
        });
        remove(tenant, 0..1)?;
        tenant.apply("{kind: Service, metadata: {name: late}, spec: {ports: [{port: 80}]}}").map(drop)
    })?;
    world.reports("Ready", "Unreachable")?;
    untouched(&world, &uids)?;
    assert_eq!(world.find_copy("Service", "late")?, None);
    world.proxy.heal();
    world.copy_gone("Pod", "p0")?;
    world.copy("Service", "late").map(drop)
}

#[test]
fn only_the_servers_own_not_found_confirms_that_a_pod_is_gone() -> Result<()> {
    let mut world = World::new("")?;
    let uids = pods(&world, 2)?;
    let unnamed = json!({"kind": "Status", "code": 404, "reason": "NotFound"}).to_string();
    let answers = [
        Fault::None,
        Fault::Answer(404, "<html>no route</html>".into()),
        Fault::Answer(404, unnamed),
        Fault::status(403, "Forbidden"),
        Fault::status(503, ""),
    ];
    for answer in answers {
        world.restart(|tenant| {
            // The list leaves the pods out, as a broken cache would.
            tenant.proxy.set_rule(move |seen| match () {
                () if seen.path.starts_with("/api/v1/pods?") => {
                    if seen.is_watch() {
                        Fault::None
                    } else {
                        empty_list()
                    }
                }
                () if seen.path.contains("/pods/p") => answer.clone(),
                () => Fault::None,
            });
            tenant.proxy.stall_watches("/api/v1/pods");
            Ok(())
        })?;
        let asked =
            || world.proxy.seen().iter().filter(|seen| seen.method == "GET" && seen.path.ends_with("/pods/p0")).count();
        let earlier = asked();
        eventually("two live reads", || require(asked() >= earlier + 2))?;
        assert_eq!(world.live_host_pods()?, uids);
    }
    Ok(())
}

#[test]
fn a_tenant_pod_outlives_a_copy_that_only_seems_gone() -> Result<()> {
    let world = World::new("")?;
    let _kubelet = world.kubelet()?;
    world.pod("web")?;
    world.running("web")?;
    // Without the label it leaves our watch, which looks like a deletion.
    world.patch_copy("Pod", "web", json!({"metadata": {"labels": {"flotilla.dev/tenant": null}}}))?;
    world.event("web", "NameConflict")?;
    let pod = world.running("web")?;
    assert_eq!((&pod["metadata"]["deletionTimestamp"], world.on_host("Secret")?.len()), (&Value::Null, 1));
    world.patch_copy("Pod", "web", json!({"metadata": {"labels": {"flotilla.dev/tenant": world.id}}}))?;
    world.pod_condition("web", "flotilla.dev/Synced", Value::Null).map(drop)
}

#[test]
fn a_replaced_cluster_is_not_synced_until_it_is_confirmed() -> Result<()> {
    let (mut world, other) = (World::new("")?, TenantCluster::lease()?);
    let uids = pods(&world, 2)?;
    other.prepare(&world.ns)?;
    apply_in(&other, &world.ns, "{kind: Pod, metadata: {name: new}, spec: {containers: [{name: app, image: app}]}}")?;
    world.proxy.retarget(&other);
    world.proxy.cut();
    world.reports("Ready", "ClusterChanged")?;
    untouched(&world, &uids)?;

    // Neither a restart nor a lost status makes us forget which cluster the copies came from.
    world.restart(|tenant| {
        tenant.edit(json!({"metadata": {"annotations": {"flotilla.dev/confirm": "guess"}}}))?;
        tenant
            .host
            .patch_status("VirtualCluster", &tenant.home, "dev", &json!({"clusterUID": null, "conditions": null}))
            .map(drop)
    })?;
    let changed = world.reports("Ready", "ClusterChanged")?;
    untouched(&world, &uids)?;
    assert_eq!(other.writes(&world.user)?, []);

    world.confirm(&changed)?;
    world.copy("Pod", "new")?;
    world.copy_gone("Pod", "p0")?;
    world.ready()?;
    assert_eq!(
        world.declared()?["status"]["clusterUID"],
        other.field("Namespace", "", "kube-system", "/metadata/uid")?
    );
    world.syncer.kill()
}

#[test]
fn many_unwitnessed_deletions_wait_for_a_person() -> Result<()> {
    let mut world = World::new("")?;
    let uids = pods(&world, 8)?;
    world.restart(|tenant| {
        remove(tenant, 0..6)?;
        // A successor of the same name counts too.
        tenant.pod("p0")?;
        tenant.delete("ConfigMap", "kube-root-ca.crt").map(drop)
    })?;
    let held = world.reports("DeletionsHeld", "UnwitnessedDeletions")?;
    untouched(&world, &uids)?;
    assert!(world.find_copy("ConfigMap", "kube-root-ca.crt")?.is_some(), "held pods keep what they mount");
    assert_eq!(world.declared()?["status"]["counts"]["pods"]["held"], 6);
    assert_eq!(world.syncer.metric("flotilla_pod_syncer_held_deletions", &[("kind", "Pod")])?, 6.0);

    // Other syncing goes on, and does not dilute the loss.
    (10..16).try_for_each(|n| world.pod(&format!("p{n}")).map(drop))?;
    remove(&world, 7..8)?;
    world.copy_gone("Pod", "p7")?;
    eventually_eq("host pods", 13, || Ok(world.live_host_pods()?.len()))?;
    let uids_while_held = world.live_host_pods()?;
    world.restart(|tenant| {
        tenant.edit(json!({"metadata": {"annotations": {"flotilla.dev/confirm": "guess"}}})).map(drop)
    })?;
    world.syncing()?;
    untouched(&world, &uids_while_held)?;

    world.confirm(&held)?;
    world.copy_gone("Pod", "p5")?;
    world.new_copy("Pod", "p0", &json!({"metadata": {"uid": uids[0]}}))?;
    world.reports("DeletionsHeld", "NoneHeld")?;
    eventually_eq("host pods", 8, || Ok(world.live_host_pods()?.len()))?;

    world.restart(|tenant| remove(tenant, 10..16))?;
    world.reports("DeletionsHeld", "UnwitnessedDeletions")?;
    assert_eq!(world.live_host_pods()?.len(), 8, "the old token does not cover a new loss");
    Ok(())
}

#[test]
fn few_unwitnessed_and_any_number_of_witnessed_deletions_go_ahead() -> Result<()> {
    let mut world = World::new("")?;
    pods(&world, 12)?;
    world.restart(|tenant| remove(tenant, 0..5))?;
    eventually_eq("host pods", 7, || Ok(world.live_host_pods()?.len()))?;
    world.configure(json!({"paused": true}))?;
    remove(&world, 5..12)?;
    untouched(&world, &world.live_host_pods()?)?;
    world.configure(json!({"paused": false}))?;
    eventually_eq("host pods", 0, || Ok(world.live_host_pods()?.len()))
}

#[test]
fn a_stranger_with_the_copys_name_is_never_touched() -> Result<()> {
    let world = World::new("sync: {configMaps: All}")?;
    let marks = format!(
        "labels: {{flotilla.dev/tenant: {}, flotilla.dev/namespace: {}}},
        annotations: {{flotilla.dev/kind: ConfigMap, flotilla.dev/name: absent}}",
        world.id, world.ns
    );
    let mut strangers = Vec::new();
    for (name, marks) in [("plain", ""), ("labelled", marks.as_str())] {
        let map =
            format!("{{kind: ConfigMap, metadata: {{name: {}, {marks}}}, data: {{theirs: x}}}}", world.host_name(name));
        strangers.push((name, apply_in(world.host, &world.home, &map)?));
        world.apply(&format!("{{kind: ConfigMap, metadata: {{name: {name}}}, data: {{ours: x}}}}"))?;
        world.event(name, "NameConflict")?;
        world.delete("ConfigMap", name)?;
    }
    world.host.delete("VirtualCluster", &world.home, "dev")?;
    world.host.wait_until_gone("VirtualCluster", &world.home, "dev")?;
    for (name, stranger) in strangers {
        assert_eq!(world.find_copy("ConfigMap", name)?, Some(stranger));
    }
    Ok(())
}

#[test]
fn a_stale_cache_cannot_delete_or_patch_a_successor() -> Result<()> {
    let mut world = World::new("sync: {configMaps: All}")?;
    let proxy = world.proxy_host()?;
    for name in ["deleted", "edited"] {
        world.apply(&format!("{{kind: ConfigMap, metadata: {{name: {name}}}}}"))?;
        world.copy("ConfigMap", name)?;
    }
    world.settle()?;
    proxy.stall_watches("configmaps");
    let mut successors = Vec::new();
    for name in ["deleted", "edited"] {
        world.delete_copy("ConfigMap", name, json!({}))?;
        successors.push((
            name,
            apply_in(
                world.host,
                &world.home,
                &format!("{{kind: ConfigMap, metadata: {{name: {}}}}}", world.host_name(name)),
            )?,
        ));
    }
    world.delete("ConfigMap", "deleted")?;
    world.patch("ConfigMap", "edited", json!({"data": {"k": "v"}}))?;
    eventually("both writes to be tried", || {
        let writes = world.host.writes(&world.syncer.user)?;
        require(
            ["delete", "patch"].iter().all(|verb| writes.iter().any(|w| w.verb == *verb && w.resource == "configmaps")),
        )
    })?;
    for (name, successor) in successors {
        assert_eq!(world.find_copy("ConfigMap", name)?, Some(successor));
    }
    Ok(())
}

#[test]
fn a_lost_reply_to_a_create_makes_no_second_pod() -> Result<()> {
    let mut world = World::new("")?;
    let (proxy, _kubelet) = (world.proxy_host()?, world.kubelet()?);
    let mut lost = std::collections::HashSet::new();
    proxy.set_rule(move |seen| {
        if seen.method == "POST" && lost.insert(seen.path.clone()) { Fault::LoseReply } else { Fault::None }
    });
    world.pod("web")?;
    world.running("web")?;
    assert_eq!((world.on_host("Pod")?.len(), world.on_host("Secret")?.len()), (1, 1));
    assert_eq!(world.cluster.events(&world.ns, "web")?, [] as [Value; 0]);
    Ok(())
}

#[test]
fn skip_sync_freezes_a_pair_and_controlled_by_even_stops_its_deletion() -> Result<()> {
    let world = World::new("")?;
    world.pod_with("never", "", "metadata: {annotations: {flotilla.dev/skip-sync: 'true'}}")?;
    world.pod_with("theirs", "", "metadata: {labels: {flotilla.dev/controlled-by: other}}")?;
    world.pod_with("ours", "", "metadata: {annotations: {flotilla.dev/controlled-by: pod-syncer}}")?;
    world.copy("Pod", "ours")?;
    let uids = [world.live_host_pods()?, pods_named(&world, &["p0", "p1"])?].concat();

    let image = json!({"containers": [{"name": "app", "image": "app:2"}]});
    world.patch(
        "Pod",
        "p0",
        json!({"metadata": {"annotations": {"flotilla.dev/skip-sync": "true"}}, "spec": image}),
    )?;
    world.patch_copy("Pod", "p1", json!({"metadata": {"labels": {"flotilla.dev/controlled-by": "other"}}}))?;
    // This comes up the same watch, and so shows that the label has been seen.
    let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    world.patch_copy("Pod", "ours/status", json!({"status": {"conditions": [unschedulable]}}))?;
    world.pod_condition("ours", "PodScheduled", "False")?;
    world.delete("Pod", "p1")?;
    untouched(&world, &uids)?;
    assert_eq!(world.copy("Pod", "p0")?["spec"]["containers"][0]["image"], "app:1");

    world.patch("Pod", "p0", json!({"metadata": {"annotations": {"flotilla.dev/skip-sync": null}}}))?;
    world.copy_shows("Pod", "p0", "/spec/containers/0/image", "app:2")
}

fn pods_named(tenant: &Tenant, names: &[&str]) -> Result<Vec<Value>> {
    names
        .iter()
        .map(|name| tenant.pod(name).and_then(|_| Ok(tenant.copy("Pod", name)?["metadata"]["uid"].take())))
        .collect()
}

#[test]
fn an_empty_cluster_that_answers_only_new_requests_confirms_no_deletion() -> Result<()> {
    let (mut world, empty) = (World::new("")?, TenantCluster::lease()?);
    let uids = pods(&world, 6)?;
    world.restart(|tenant| remove(tenant, 0..6))?;
    let held = world.reports("DeletionsHeld", "UnwitnessedDeletions")?;
    // The open watches stay with the old cluster, so nothing looks wrong.
    world.proxy.divert(&empty);
    world.confirm(&held)?;
    world.reports("Ready", "ClusterChanged")?;
    untouched(&world, &uids)?;
    world.proxy.retarget(&world.cluster);
    eventually_eq("host pods", 0, || Ok(world.live_host_pods()?.len()))
}
