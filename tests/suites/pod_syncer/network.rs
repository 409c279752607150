//! The NetworkPolicies that the host ends up with. What they mean is tested against a model, beside the translation.

use anyhow::Result;
use serde_json::{Value, json};
use tests::{Fault, consistently, eventually, eventually_eq};

use crate::world::{A_WHILE, Tenant, World, apply_in, items, label_key, require};

const POLICY: &str = "NetworkPolicy.networking.k8s.io";
const SELECTED: &str = "/metadata/labels/flotilla.dev~1egress-policy";

/// The spec of the policy that comes with the tenant for this purpose, or null.
fn ours(tenant: &Tenant, purpose: &str) -> Result<Value> {
    let mut all = tenant.on_host(POLICY)?.into_iter();
    Ok(all.find(|policy| policy["metadata"]["annotations"]["flotilla.dev/purpose"] == purpose).unwrap_or_default()["spec"].take())
}

fn allows_egress(tenant: &Tenant, to: Value, port: u16) -> Result<()> {
    let rule = json!({"to": [to], "ports": [{"protocol": "TCP", "port": port}]});
    eventually(&format!("the rule {rule}"), || require(items(&ours(tenant, "network")?["egress"]).contains(&rule)))
}

#[test]
fn isolation_comes_before_the_first_pod_clips_every_copy_and_goes_when_it_is_unset() -> Result<()> {
    let mut world = World::new("api: {address: 192.0.2.5, port: 6443}, sync: {networkPolicies: true}")?;
    world.apply(
        "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: out}, spec: {podSelector: {matchLabels: {app: web}},
          policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8}}, {namespaceSelector: {}}]}]}}",
    )?;
    let own_pods = json!({"podSelector": {"matchLabels": {"flotilla.dev/tenant": world.id}}});
    let range = |cidr: &str| json!({"ipBlock": {"cidr": cidr}});
    world.copy_shows(POLICY, "out", "/spec/egress/0/to", json!([range("10.0.0.0/8"), own_pods]))?;
    let subject = json!({"flotilla.dev/tenant": world.id, "flotilla.dev/namespace": world.ns, label_key("app"): "web"});
    assert_eq!(world.copy(POLICY, "out")?["spec"]["podSelector"], json!({"matchLabels": subject}));
    world.relays_events(POLICY, "out")?;
    world.reports("NetworkIsolated", "NotConfigured")?;

    let to_host = world.proxy_host()?;
    let refuse = |seen: &tests::Seen| seen.method == "POST" && seen.path.contains("networkpolicies");
    to_host.set_rule(move |seen| if refuse(seen) { Fault::status(422, "Invalid") } else { Fault::None });
    let gateway =
        json!({"namespaceSelector": {"matchLabels": {"role": "gateway"}}, "podSelector": {"matchLabels": {}}});
    world.configure(json!({"network": {"isolation": {"ingressFrom": [gateway], "egressCIDRs": ["10.1.2.3/16"]}}}))?;
    world.reports("NetworkIsolated", "HostRefused")?;
    world.pod_with("web", "", "metadata: {labels: {app: web}}")?;
    world.event("web", "HostRefused")?;
    consistently(A_WHILE, "the pod waits", || require(world.on_host("Pod")?.is_empty()))?;
    to_host.heal();
    assert_eq!(world.reports("NetworkIsolated", "Isolated")?["status"], "True");

    world.copy_shows("Pod", "web", SELECTED, "true")?;
    world.copy_shows(POLICY, "out", "/spec/egress/0/to", json!([range("10.1.0.0/16"), own_pods]))?;
    assert_eq!(ours(&world, "egress")?["egress"], json!([{"to": [own_pods, range("10.1.0.0/16")]}]));
    assert_eq!(ours(&world, "ingress")?["ingress"][0]["from"][1]["namespaceSelector"], gateway["namespaceSelector"]);
    allows_egress(&world, range("192.0.2.5/32"), 6443)?;
    world.patch("Pod", "web", json!({"metadata": {"labels": {"app": "other"}}}))?;
    world.copy_shows("Pod", "web", SELECTED, "false")?;
    world.patch(POLICY, "out", json!({"spec": {"podSelector": {"matchLabels": {"app": "other"}}}}))?;
    world.copy_shows("Pod", "web", SELECTED, "true")?;

    // A pod that is made while the host's policies cannot be watched is still subject to them.
    let reads_policies = |seen: &tests::Seen| seen.method == "GET" && seen.path.contains("networkpolicies?");
    let reads = || to_host.seen().iter().filter(|seen| reads_policies(seen)).count();
    to_host.set_rule(move |seen| if reads_policies(seen) { Fault::status(500, "InternalError") } else { Fault::None });
    let earlier = reads();
    to_host.cut();
    eventually("the watch to fail", || require(reads() > earlier + 1))?;
    world.pod_with("late", "", "metadata: {labels: {app: other}}")?;
    world.copy_shows("Pod", "late", SELECTED, "true")?;
    to_host.heal();

    let service =
        "{kind: Service, metadata: {name: api}, spec: {selector: {app: api}, ports: [{port: 443, targetPort: 8443}]}}";
    apply_in(world.host, &world.home, service)?;
    world.configure(json!({"api": {"serviceRef": {"name": "api"}, "port": null}}))?;
    let home = json!({"matchLabels": {"kubernetes.io/metadata.name": world.home}});
    allows_egress(&world, json!({"namespaceSelector": home, "podSelector": {"matchLabels": {"app": "api"}}}), 8443)?;
    world.counts("networkpolicies", [1, 0, 0])?;
    world.rests_across_a_restart()?;

    // The copy is no longer synced, and must still not keep open what is now closed.
    world.configure(json!({"sync": {"networkPolicies": false}, "network": {"isolation": {"egressCIDRs": []}}}))?;
    world.copy_shows(POLICY, "out", "/spec/egress/0/to", json!([own_pods]))?;

    world.restart(|tenant| tenant.edit(json!({"spec": {"network": {"isolation": null}}})).map(drop))?;
    world.reports("NetworkIsolated", "NotConfigured")?;
    eventually_eq("the allowances", [Value::Null, Value::Null], || {
        Ok([ours(&world, "ingress")?, ours(&world, "egress")?])
    })?;
    assert!(world.find_copy(POLICY, "out")?.is_some());
    Ok(())
}
