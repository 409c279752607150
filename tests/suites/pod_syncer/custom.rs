//! Custom resources by configuration.

use anyhow::Result;
use serde_json::{Value, json};
use tests::{Cluster, consistently, eventually_eq};

use crate::world::{A_WHILE, Tenant, World, host, label_key, require, text};

const CRD: &str = "CustomResourceDefinition";

/// Installs `Service.GROUP`, whose name is that of a built-in kind on purpose.
fn install(cluster: &Cluster, group: &str, properties: &str, subresources: Value) -> Result<()> {
    let schema = json!({"type": "object", "properties": tests::yaml(properties)?});
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": subresources, "schema": {"openAPIV3Schema": schema}});
    cluster.install_crds(&[json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": CRD, "metadata": {"name": format!("services.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Service", "plural": "services"}, "versions": [version]},
    })])
}

const ANYTHING: &str = "{type: object, x-kubernetes-preserve-unknown-fields: true}";

fn install_open(cluster: &Cluster, group: &str, subresources: Value) -> Result<()> {
    install(cluster, group, &format!("{{spec: {ANYTHING}, status: {ANYTHING}}}"), subresources)
}

fn world_for(group: &str, entry: &str) -> Result<World> {
    let verbs = ["get", "list", "watch", "create", "patch", "delete"];
    host()?.extend_chart_role(
        "pod-syncer",
        group,
        &json!([{"apiGroups": [group], "resources": ["services"], "verbs": verbs}]),
    )?;
    let spec = format!("sync: {{customResources: [{{group: {group}, version: v1, kind: Service, {entry}}}]}}");
    World::with_flags(&spec, &[&format!("--allow-custom-resource=services.{group}")])
}

fn apply(tenant: &Tenant, group: &str, name: &str, spec: &str) -> Result<Value> {
    tenant.apply(&format!("{{apiVersion: {group}/v1, kind: Service, metadata: {{name: {name}}}, spec: {{{spec}}}}}"))
}

#[test]
fn a_body_goes_down_and_status_comes_up_without_a_loop_though_the_schemas_differ() -> Result<()> {
    let (group, kind) = ("body.example.com", "Service.body.example.com");
    let on_host = "{status: {type: object, x-kubernetes-preserve-unknown-fields: true}, spec: {type: object, properties: {
        size: {type: integer, maximum: 9}, note: {type: string}, secret: {type: string}, tier: {type: string, default: basic},
        ports: {type: array, items: {type: object, properties: {port: {type: integer}, protocol: {type: string, default: TCP}}}},
        pods: {type: object, properties: {matchLabels: {type: object, additionalProperties: {type: string}}}}}}}";
    install(host()?, group, on_host, json!({"status": {}}))?;
    let mut world = world_for(group, "references: [{path: spec.secret, kind: Secret}], selectorPaths: [spec.pods]")?;
    world.reports("KindsSynced", "NotInstalled")?;
    let status = "{type: object, properties: {message: {type: string}, observedGeneration: {type: integer}, phase: {type: string, default: New}}}";
    install(&world.cluster, group, &format!("{{spec: {ANYTHING}, status: {status}}}"), json!({"status": {}}))?;

    world.apply("{kind: Secret, metadata: {name: login}}\n---\n{kind: ConfigMap, metadata: {name: login}}")?;
    let rest = "secret: login, pruned: 1, ports: [{port: 80}], pods: {matchLabels: {app: db}}";
    apply(&world, group, "db", &format!("size: 1, note: old, {rest}"))?;
    let spec = world.copy(kind, "db")?["spec"].take();
    assert_eq!((text(&spec["secret"]), text(&spec["tier"])), (&*world.host_name("login"), "basic"));
    let scope = json!({"flotilla.dev/tenant": world.id, "flotilla.dev/namespace": world.ns, label_key("app"): "db"});
    assert_eq!(spec["pods"]["matchLabels"], scope);
    world.copy("Secret", "login")?;
    world.relays_events(kind, "db")?;

    let edit_copy =
        |name: &str, patch: Value| world.host.patch(kind, &world.home, &(world.host_name("db") + name), &patch);
    edit_copy("", json!({"spec": {"size": 7, "tier": "theirs"}}))?;
    world.copy_shows(kind, "db", "/spec/size", 1)?;
    let generation = apply(&world, group, "db", &format!("size: 2, {rest}"))?["metadata"]["generation"].take();
    world.copy_shows(kind, "db", "/spec/size", 2)?;
    let copy = world.copy(kind, "db")?;
    assert_eq!((&copy["spec"]["note"], text(&copy["spec"]["tier"])), (&Value::Null, "theirs"));
    let message = format!("read {}", world.host_name("login"));
    edit_copy(
        "/status",
        json!({"status": {"message": message, "pruned": 1, "observedGeneration": copy["metadata"]["generation"]}}),
    )?;
    world.shows(
        kind,
        "db",
        "/status",
        json!({"message": "read login", "phase": "New", "observedGeneration": generation}),
    )?;

    // The host would prune this one to a selector of everything.
    apply(&world, group, "flat", "pods: {app: db}")?;
    world.event("flat", "Unsupported")?;
    apply(&world, group, "large", "size: 10")?;
    assert!(text(&world.event("large", "HostRefused")?["message"]).contains("\"large\" is invalid"));
    world.counts("services.body.example.com", [1, 2, 0])?;
    for refused in ["flat", "large"] {
        world.delete(kind, refused)?;
    }
    world.rests_across_a_restart()?;
    assert_eq!(world.find_copy("ConfigMap", "login")?, None);

    world.delete(kind, "db")?;
    world.copy_gone(kind, "db")?;
    world.copy_gone("Secret", "login")
}

#[test]
fn a_kind_waits_for_the_flag_and_both_crds_and_their_absence_deletes_nothing() -> Result<()> {
    let (group, kind, crd) = ("late.example.com", "Service.late.example.com", "services.late.example.com");
    let mut world = world_for(group, "references: [{path: spec.secret, kind: Secret}]")?;
    assert!(text(&world.reports("KindsSynced", "NotInstalled")?["message"]).contains("on the host"));
    install_open(&world.cluster, group, json!({}))?;
    world.apply("{kind: Secret, metadata: {name: login}}")?;
    apply(&world, group, "db", "secret: login")?;
    install_open(world.host, group, json!({}))?;
    let first = world.copy(kind, "db")?;
    world.reports("KindsSynced", "Synced")?;
    // Neither CRD has the status subresource, so every write of a status is a new generation.
    let status = json!({"observedGeneration": 2});
    world.host.patch(kind, &world.home, &world.host_name("db"), &json!({"status": status}))?;
    world.shows(kind, "db", "/status", status)?;
    world.settle()?;

    world.host.delete(CRD, "", crd)?;
    world.host.wait_until_gone(CRD, "", crd)?;
    world.reports("KindsSynced", "NotInstalled")?;
    install_open(world.host, group, json!({}))?;
    world.new_copy(kind, "db", &first)?;
    world.copy("Secret", "login")?;

    world.restart(|tenant| {
        tenant.cluster.delete(CRD, "", crd)?;
        tenant.cluster.wait_until_gone(CRD, "", crd)
    })?;
    world.pod("carries-on")?;
    world.copy("Pod", "carries-on")?;
    let stay = || require(world.find_copy(kind, "db")?.is_some() && world.find_copy("Secret", "login")?.is_some());
    consistently(A_WHILE, "the copies stay", stay)?;

    let listed = world.declared()?["spec"]["sync"]["customResources"][0].take();
    let unlisted = json!({"group": "other.example.com", "version": "v1", "kind": "Thing"});
    world.configure(json!({"sync": {"customResources": [listed, unlisted]}}))?;
    assert!(text(&world.reports("Ready", "PolicyNotAllowed")?["message"]).contains("--allow-custom-resource"));
    world.host.delete("VirtualCluster", &world.home, &world.name)?;
    eventually_eq("copies", 0, || Ok(world.on_host(kind)?.len()))
}
