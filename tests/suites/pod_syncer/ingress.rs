//! Ingresses, and what switching an optional kind on and off does.

use anyhow::Result;
use serde_json::{Value, json};
use tests::consistently;

use crate::world::{A_WHILE, Tenant, World, require, text};

const INGRESS: &str = "Ingress.networking.k8s.io";

fn ingress(tenant: &Tenant, name: &str, host: &str, more: &str) -> Result<Value> {
    let path = "{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}";
    let spec = format!("rules: [{{host: '{host}', http: {{paths: [{path}]}}}}], {more}");
    tenant.apply(&format!(
        "{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: {name}}}, spec: {{{spec}}}}}"
    ))
}

#[test]
fn an_ingress_goes_down_with_its_certificate_while_the_kind_is_on_and_stays_when_it_is_off() -> Result<()> {
    let mut world =
        World::new("policy: {ingressHosts: ['*.example.com']}, classes: {ingress: {map: {public: nginx}}}")?;
    ingress(&world, "shop", "shop.example.com", "ingressClassName: public, tls: [{secretName: cert}]")?;
    ingress(&world, "greedy", "bank.example.org", "")?;
    let asked = [world.host.requests(&world.syncer.user)?, world.cluster.requests(&world.user)?].concat();
    let optional = ["ingresses", "networkpolicies", "poddisruptionbudgets"];
    assert_eq!(asked.iter().find(|request| optional.contains(&&*request.resource)), None);

    world.configure(json!({"sync": {"ingresses": true}}))?;
    let spec = world.copy(INGRESS, "shop")?["spec"].take();
    assert_eq!(spec["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"], world.host_name("web"));
    assert_eq!(
        (text(&spec["ingressClassName"]), text(&spec["tls"][0]["secretName"])),
        ("nginx", &*world.host_name("cert"))
    );
    world.apply("{kind: Secret, metadata: {name: cert}, stringData: {tls.crt: c}}")?;
    world.copy("Secret", "cert")?;
    assert!(text(&world.event("greedy", "PolicyDenied")?["message"]).contains("\"bank.example.org\" is not in"));
    world.counts("ingresses", [1, 1, 0])?;

    let balancer = json!({"ingress": [{"ip": "192.0.2.1"}]});
    world.patch_copy(INGRESS, "shop/status", json!({"status": {"loadBalancer": balancer}}))?;
    world.shows(INGRESS, "shop", "/status/loadBalancer", balancer)?;
    world.relays_events(INGRESS, "shop")?;
    world.patch_copy(INGRESS, "shop", json!({"spec": {"tls": null}}))?;
    world.copy_shows(INGRESS, "shop", "/spec", spec.clone())?;
    world.patch(INGRESS, "shop", json!({"spec": {"tls": [{"secretName": "cert", "hosts": ["bank.example.org"]}]}}))?;
    world.event("shop", "PolicyDenied")?;
    world.rests_across_a_restart()?;
    assert_eq!(world.copy(INGRESS, "shop")?["spec"], spec);

    world.configure(json!({"sync": {"ingresses": false}}))?;
    world.restart(|_| Ok(()))?;
    world.syncing()?;
    consistently(A_WHILE, "the copies stay", || {
        require(world.find_copy(INGRESS, "shop")?.is_some() && world.find_copy("Secret", "cert")?.is_some())
    })?;
    world.delete(INGRESS, "shop")?;
    ingress(&world, "greedy", "polite.example.com", "")?;
    world.configure(json!({"sync": {"ingresses": true}}))?;
    world.copy_gone(INGRESS, "shop")?;
    world.copy_gone("Secret", "cert")?;
    world.copy(INGRESS, "greedy")?;

    world.configure(json!({"sync": {"ingresses": false}}))?;
    world.host.delete("VirtualCluster", &world.home, &world.name)?;
    world.copy_gone(INGRESS, "greedy")
}
