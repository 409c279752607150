//! What the tenant is told: the host's Events, and why something was refused.

use anyhow::Result;
use serde_json::{Value, json};
use tests::{Fault, consistently, eventually_eq};

use crate::world::{A_WHILE, Tenant, World, apply_in, require, text};

const SYNCED: &str = "flotilla.dev/Synced";

/// Records a host Event about a pod's copy, as a kubelet would.
pub(crate) fn record(tenant: &Tenant, pod: &str, name: &str, reason: &str, count: u32) -> Result<Value> {
    let (copy, home) = (tenant.copy("Pod", pod)?["metadata"].take(), &tenant.home);
    tenant.host.apply(&json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": home, "name": name},
        "involvedObject": {"kind": "Pod", "namespace": home, "name": copy["name"], "uid": copy["uid"], "fieldPath": "spec.containers{app}"},
        "reason": reason, "type": "Warning", "count": count, "source": {"component": "kubelet"},
        "message": format!("{home}/{} lacks {}", text(&copy["name"]), tenant.host_name("kube-root-ca.crt")),
    }))
}

#[test]
fn host_events_come_up_once_in_the_tenants_names() -> Result<()> {
    let world = World::new("")?;
    let pod = world.pod("web")?;
    let mut impostor = record(&world, "web", "mount", "FailedMount", 1)?;
    let event = world.event("web", "FailedMount")?;
    assert_eq!(event["message"], format!("{}/web lacks kube-root-ca.crt", world.ns));
    assert_eq!(event["involvedObject"]["uid"], pod["metadata"]["uid"]);
    assert_eq!(
        (&event["involvedObject"]["fieldPath"], &event["source"]["component"]),
        (&json!("spec.containers{app}"), &json!("kubelet"))
    );

    impostor["metadata"] = json!({"namespace": world.home, "name": "earlier"});
    impostor["involvedObject"]["uid"] = "of-an-earlier-pod".into();
    world.host.create(&impostor)?;
    record(&world, "web", "mount", "FailedMount", 5)?;
    let counts =
        || Ok(world.cluster.events(&world.ns, "web")?.iter().map(|event| event["count"].clone()).collect::<Vec<_>>());
    eventually_eq("the counts", [json!(5)], counts)?;
    consistently(A_WHILE, "one Event", || require(counts()?.len() == 1))
}

#[test]
fn a_pod_over_the_hosts_quota_says_so_in_kubectl_describe() -> Result<()> {
    let world = World::new("")?;
    apply_in(
        world.host,
        &world.home,
        "{kind: ResourceQuota, metadata: {name: small}, spec: {hard: {pods: 1}}, status: {hard: {pods: 1}, used: {pods: 1}}}",
    )?;
    eventually_eq("the quota to be in force", Some(true), || {
        let probe = json!({"metadata": {"name": "probe"}, "spec": {"serviceAccountName": crate::world::name_of(&world.on_host("ServiceAccount")?[0]), "containers": [{"name": "a", "image": "a"}]}});
        let refused = world.host.request(
            "POST",
            &format!("/api/v1/namespaces/{}/pods?dryRun=All", world.home),
            Some(("application/json", &probe)),
        );
        Ok(refused.err().map(|error| format!("{error:#}").contains("exceeded quota")))
    })?;
    world.pod("web")?;
    let refusal = world.pod_condition("web", SYNCED, "False")?;
    assert_eq!(refusal["reason"], "QuotaExceeded");
    assert!(text(&refusal["message"]).starts_with("pods \"web\" is forbidden: exceeded quota: small"), "{refusal}");

    let mut kubectl = std::process::Command::new(tests::programs::KUBERNETES.path("kubectl")?);
    kubectl.arg("--kubeconfig").arg(world.cluster.kubeconfig_path()).args([
        "--cache-dir=",
        "-n",
        &world.ns,
        "describe",
        "pod",
        "web",
    ]);
    let described = String::from_utf8(kubectl.output()?.stdout)?;
    assert!(
        ["Pending", "QuotaExceeded", "exceeded quota: small"].iter().all(|word| described.contains(word)),
        "{described}"
    );
    eventually_eq("refused pods", json!(1), || Ok(world.declared()?["status"]["counts"]["pods"]["refused"].take()))?;
    assert_eq!(world.cluster.events(&world.ns, "web")?.len(), 1);

    world.host.patch_status("ResourceQuota", &world.home, "small", &json!({"used": {"pods": "0"}}))?;
    world.copy("Pod", "web")?;
    world.pod_condition("web", SYNCED, Value::Null).map(drop)
}

#[test]
fn our_own_limits_hold_under_a_burst_and_give_way_when_room_is_freed() -> Result<()> {
    let world = World::new("paused: false, limits: {pods: 2}")?;
    world.configure(json!({"paused": true}))?;
    (0..6).try_for_each(|n| world.pod(&format!("p{n}")).map(drop))?;
    world.configure(json!({"paused": false}))?;
    let counts = || Ok(world.declared()?["status"]["counts"]["pods"].take());
    eventually_eq("the counts", json!({"synced": 2, "refused": 4, "held": 0}), counts)?;
    let admitted = world.on_host("Pod")?[0]["metadata"]["annotations"]["flotilla.dev/name"].take();
    world.delete("Pod", text(&admitted))?;
    eventually_eq("the counts", json!({"synced": 2, "refused": 3, "held": 0}), counts)?;

    world.configure(json!({"limits": {"objects": 3}}))?;
    world.apply("{kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}")?;
    assert!(text(&world.event("web", "QuotaExceeded")?["message"]).contains("limits.objects"));
    Ok(())
}

#[test]
fn host_admission_is_explained_and_a_refused_pod_leaves_nothing_behind() -> Result<()> {
    let world = World::new("classes: {priority: {default: no-such-class}}")?;
    world.pod("web")?;
    assert!(text(&world.event("web", "HostRefused")?["message"]).contains("no-such-class"));
    assert_eq!(
        world.syncer.metric("flotilla_pod_syncer_refusals_total", &[("kind", "Pod"), ("reason", "HostRefused")])?,
        1.0
    );
    assert_eq!(world.on_host("Secret")?.len(), 1);

    // Its token and its ConfigMap take up the tenant's room, so refused pods cannot fill the host with Secrets.
    world.configure(json!({"limits": {"objects": 2}}))?;
    world.pod("more")?;
    world.event("more", "QuotaExceeded")?;
    assert_eq!(world.on_host("Secret")?.len(), 1);
    world.delete("Pod", "more")?;
    world.delete("Pod", "web")?;
    eventually_eq("token Secrets", 0, || Ok(world.on_host("Secret")?.len()))
}

#[test]
fn a_failing_host_is_reported_only_after_a_while() -> Result<()> {
    let mut world = World::new("")?;
    let proxy = world.proxy_host()?;
    proxy.set_rule(|seen| {
        if seen.method == "POST" && seen.path.contains("/pods") {
            Fault::status(503, "ServiceUnavailable")
        } else {
            Fault::None
        }
    });
    let began = std::time::Instant::now();
    world.pod("web")?;
    assert_eq!(world.pod_condition("web", SYNCED, "False")?["reason"], "HostUnavailable");
    assert!(began.elapsed().as_secs() >= 30);
    proxy.heal();
    world.patch("Pod", "web", json!({"metadata": {"labels": {"try": "now"}}}))?;
    world.pod_condition("web", SYNCED, Value::Null).map(drop)
}

#[test]
fn a_pod_whose_token_the_tenant_denies_waits_and_says_why() -> Result<()> {
    let world = World::new("")?;
    world
        .proxy
        .set_rule(|seen| if seen.path.contains("/token") { Fault::status(403, "Forbidden") } else { Fault::None });
    world.pod("web")?;
    world.event("web", "TokenRequestFailed")?;
    assert_eq!(world.find_copy("Pod", "web")?, None);
    world.proxy.heal();
    world.copy("Pod", "web").map(drop)
}
