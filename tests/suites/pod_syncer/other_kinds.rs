//! ConfigMaps, Secrets, Services and EndpointSlices.

use anyhow::Result;
use serde_json::{Value, json};
use tests::{consistently, eventually};

use crate::world::{A_WHILE, World, apply_in, force, label_key, require};

#[test]
fn an_optional_config_map_arrives_changes_and_goes_with_its_original() -> Result<()> {
    let world = World::new("")?;
    world.pod_with("web", "", "spec: {volumes: [{name: v, configMap: {name: late, optional: true}}]}")?;
    world.copy_shows("Pod", "web", "/spec/volumes/0/configMap/optional", true)?;
    world.apply("{kind: ConfigMap, metadata: {name: unused}}\n---\n{kind: ConfigMap, metadata: {name: late}, data: {a: '1', b: '2'}, binaryData: {c: AA==}}")?;
    world.copy_shows("ConfigMap", "late", "/binaryData/c", "AA==")?;
    world.patch("ConfigMap", "late", json!({"data": {"a": "3", "b": null}, "immutable": true}))?;
    world.copy_shows("ConfigMap", "late", "/data", json!({"a": "3"}))?;

    assert_eq!(
        world.patch_copy("ConfigMap", "late", json!({"data": {"a": "drift", "extra": "x"}}))?["immutable"],
        Value::Null
    );
    world.copy_shows("ConfigMap", "late", "/data", json!({"a": "3"}))?;
    let old = world.copy("ConfigMap", "late")?;
    world.delete_copy("ConfigMap", "late", json!({}))?;
    world.new_copy("ConfigMap", "late", &old)?;

    world.delete("ConfigMap", "late")?;
    world.copy_gone("ConfigMap", "late")?;
    require(world.find_copy("ConfigMap", "unused")?.is_none())
}

#[test]
fn a_secret_stays_while_a_pod_on_either_side_needs_it() -> Result<()> {
    let mut world = World::new("")?;
    world.apply("{kind: Secret, metadata: {name: db}, stringData: {password: a}}")?;
    world.pod_with("web", "envFrom: [{secretRef: {name: db}}]", "")?;
    world.start_copy("web", &world.host_node(json!({}))?)?;
    let first = world.copy("Secret", "db")?;

    let recreate = |type_: &'static str| {
        move |tenant: &crate::world::Tenant| {
            tenant.delete("Secret", "db")?;
            tenant
                .apply(&format!("{{kind: Secret, type: {type_}, metadata: {{name: db}}, stringData: {{password: b}}}}"))
                .map(drop)
        }
    };
    world.restart(recreate("Opaque"))?;
    world.copy_shows(
        "Secret",
        "db",
        "/metadata/annotations/flotilla.dev~1uid",
        world.get("Secret", "db")?["metadata"]["uid"].take(),
    )?;
    let restamped = world.copy("Secret", "db")?;
    assert_eq!(
        (&restamped["metadata"]["uid"], &restamped["data"]["password"]),
        (&first["metadata"]["uid"], &json!("Yg=="))
    );
    world.restart(recreate("kubernetes.io/basic-auth"))?;
    assert_eq!(world.new_copy("Secret", "db", &first)?["type"], "kubernetes.io/basic-auth");

    world.cluster.delete_with("Pod", &world.ns, "web", &force())?;
    consistently(A_WHILE, "the host pod keeps its Secret", || require(world.find_copy("Secret", "db")?.is_some()))?;
    world.delete_copy("Pod", "web", force())?;
    world.copy_gone("Secret", "db")?;
    world.get("Secret", "db").map(drop)
}

#[test]
fn a_service_selects_its_own_pods_and_follows_its_original() -> Result<()> {
    let world = World::new("policy: {serviceTypes: [ClusterIP, LoadBalancer]}")?;
    let service = |spec: &str| world.apply(&format!("{{kind: Service, metadata: {{name: web}}, spec: {{{spec}}}}}"));
    world.apply("{kind: Service, metadata: {name: peers}, spec: {clusterIP: None, selector: {app: web}}}")?;
    world.copy_shows("Service", "peers", "/spec/clusterIP", "None")?;
    service("selector: {app: web}, ports: [{port: 80}]")?;
    let selector =
        json!({label_key("app"): "web", "flotilla.dev/tenant": world.id, "flotilla.dev/namespace": world.ns});
    world.copy_shows("Service", "web", "/spec/selector", selector.clone())?;
    world.patch_copy("Service", "web", json!({"spec": {"selector": {"flotilla.dev/tenant": null, "x": "y"}}}))?;
    world.copy_shows("Service", "web", "/spec/selector", selector)?;

    service("type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 81}]")?;
    world.copy_shows("Service", "web", "/spec/externalTrafficPolicy", "Local")?;
    world.patch_copy(
        "Service",
        "web/status",
        json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.80"}]}}}),
    )?;
    world.shows("Service", "web", "/status/loadBalancer/ingress/0/ip", "192.0.2.80")?;
    service("type: ClusterIP, selector: {app: web}, ports: [{port: 82}]")?;
    world.copy_shows("Service", "web", "/spec/ports", json!([{"port": 82, "targetPort": 82, "protocol": "TCP"}]))?;
    world.settle()?;

    service("type: ExternalName, externalName: example.com")?;
    world.copy_gone("Service", "web")?;
    world.delete("Service", "peers")?;
    world.copy_gone("Service", "peers")
}

#[test]
fn a_restored_service_waits_for_the_host_to_free_its_address() -> Result<()> {
    let world = World::new("")?;
    world.apply("{kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}")?;
    let address = world.copy("Service", "web")?["spec"]["clusterIP"].take();
    world.settle()?;
    world.configure(json!({"paused": true}))?;
    world.delete_copy("Service", "web", json!({}))?;
    let holder =
        format!("{{kind: Service, metadata: {{name: holder}}, spec: {{clusterIP: {address}, ports: [{{port: 80}}]}}}}");
    apply_in(world.host, &world.home, &holder)?;

    let mut seen = 0;
    world.host.new_writes(&mut seen)?;
    world.edit(json!({"spec": {"paused": false}}))?;
    eventually("the address is refused", || {
        let writes = world.host.new_writes(&mut seen)?;
        require(writes.iter().any(|write| write.code == 422 && write.user == world.syncer.user.name))
    })?;
    world.host.delete("Service", &world.home, "holder")?;
    assert_eq!(world.copy("Service", "web")?["spec"]["clusterIP"], address);
    Ok(())
}

#[test]
fn the_host_allocates_what_it_cannot_give_and_the_tenant_is_told() -> Result<()> {
    let mut world =
        World::new("network: {serviceCIDR: 10.96.0.128/28}, policy: {serviceTypes: [ClusterIP, NodePort]}")?;
    let taken = "spec: {type: NodePort, clusterIP: 10.96.0.130, ports: [{port: 80, nodePort: 30007}]}";
    apply_in(world.host, &world.home, &format!("{{kind: Service, metadata: {{name: theirs}}, {taken}}}"))?;
    world.apply("{kind: Service, metadata: {name: free}, spec: {clusterIP: 10.96.0.129, ports: [{port: 80}]}}")?;
    let original = world.apply(&format!("{{kind: Service, metadata: {{name: web}}, {taken}}}"))?;
    world.copy_shows("Service", "free", "/spec/clusterIP", "10.96.0.129")?;
    let copy = world.copy("Service", "web")?;
    world.shows(
        "Service",
        "web",
        "/metadata/annotations/flotilla.dev~1host-cluster-ip",
        copy["spec"]["clusterIP"].clone(),
    )?;
    world.shows(
        "Service",
        "web",
        "/metadata/annotations/flotilla.dev~1host-node-ports",
        format!("80/TCP={}", copy["spec"]["ports"][0]["nodePort"]),
    )?;
    world.event("web", "ClusterIPDiffers")?;
    assert_eq!(world.get("Service", "free")?["metadata"]["annotations"], Value::Null);

    world.restart(|tenant| tenant.delete_copy("Service", "web", json!({})).map(drop))?;
    assert_eq!(world.new_copy("Service", "web", &copy)?["spec"]["clusterIP"], copy["spec"]["clusterIP"]);
    assert_eq!(world.get("Service", "web")?["metadata"]["uid"], original["metadata"]["uid"]);
    Ok(())
}

#[test]
fn slices_go_down_in_either_order_until_their_service_has_a_selector() -> Result<()> {
    let world = World::new("policy: {endpointCIDRs: [192.0.2.0/24]}")?;
    let slice = |name: &str, address: &str| {
        world.apply(&format!("{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {{name: {name}, labels: {{kubernetes.io/service-name: db}}}},
            addressType: IPv4, ports: [{{port: 5432}}], endpoints: [{{addresses: [{address}], targetRef: {{kind: Pod, name: x}}}}]}}"))
    };
    slice("before", "192.0.2.1")?;
    world.apply("{kind: Service, metadata: {name: db}, spec: {ports: [{port: 5432}]}}")?;
    slice("after", "192.0.2.2")?;
    for name in ["before", "after"] {
        let copy = world.copy("EndpointSlice", name)?;
        assert_eq!(
            copy["metadata"]["labels"]["kubernetes.io/service-name"],
            world.copy("Service", "db")?["metadata"]["name"]
        );
        assert_eq!(copy["endpoints"][0]["targetRef"], Value::Null);
    }
    slice("after", "192.0.2.3")?;
    world.copy_shows("EndpointSlice", "after", "/endpoints/0/addresses/0", "192.0.2.3")?;
    world.patch("Service", "db", json!({"spec": {"selector": {"app": "db"}}}))?;
    eventually("the slices to go", || require(world.on_host("EndpointSlice")?.is_empty()))
}
