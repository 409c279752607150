//! Deployments, Services and revisions: creation, repair, ownership and deletion.

use anyhow::Result;
use serde_json::{Value, json};
use tests::json::{name_of, uid_of};
use tests::{eventually_eq, yaml};

use crate::support::{ENV, IMAGE, Site, stays};

#[test]
fn the_examples_become_a_deployment_a_service_and_a_job() -> Result<()> {
    let mut site = Site::without_controller("shop")?;
    site.restart()?;
    for file in ["1-platform", "2-cart", "3-migration"] {
        site.cluster.apply_file(format!("docs/examples/zservice/{file}.yaml"))?;
    }
    let cart = site.wait_for_reason("cart", "Available")?;
    let deployment = site.get("Deployment", "cart")?;
    let expected = yaml(
        "replicas: 3
selector: {matchLabels: {zelda.io/service: cart, zelda.io/kind: Deployment}}
template:
  spec:
    serviceAccountName: cart
    securityContext: {runAsNonRoot: true}
    imagePullSecrets: [{name: corp-pull}, {name: team-pull}]
    hostAliases: [{ip: 192.0.2.10, hostnames: [db.example.com]}]
    containers:
      - image: images.example.com/shop/cart:1.4.2
        env: [{name: LOG, value: debug}, {name: REGION, value: eu}]",
    )?;
    assert!(common::json::contains(&deployment["spec"], &expected), "{deployment}");
    assert_eq!(deployment["metadata"]["labels"]["app.kubernetes.io/managed-by"], "zservice");
    assert_eq!(deployment["metadata"]["ownerReferences"][0]["uid"], uid_of(&cart));
    assert_eq!(cart["status"]["workload"], json!({"kind": "Deployment", "name": "cart", "uid": uid_of(&deployment)}));
    assert_eq!(
        (&cart["status"]["readyReplicas"], &cart["status"]["image"]),
        (&json!(3), deployment.pointer(IMAGE).unwrap())
    );
    let ports = json!([{"name": "tcp-80", "port": 80, "protocol": "TCP", "targetPort": 8080}]);
    assert_eq!(site.field("Service", "cart", "/spec/ports")?, ports);

    site.wait_for_reason("cart-migrate", "Running")?;
    assert_eq!(site.field("Job", "cart-migrate-1", "/spec/template/spec/containers/0/args")?, json!(["migrate"]));
    site.wait_for_field("ZRunTemplate", "standard", "/status/updated", 2)?;
    site.wait_for_field("ZService", "cart-migrate", "/status/readyReplicas", 1)?;
    site.assert_restart_writes_nothing()
}

#[test]
fn an_image_alone_is_enough_and_deleting_the_zservice_removes_everything() -> Result<()> {
    let site = Site::start()?;
    site.apply("{apiVersion: zelda.io/v1alpha1, kind: ZService, metadata: {name: web, labels: {own: x}, annotations: {own: x}}, spec: {image: app, ports: [{port: 80}]}}")?;
    let web = site.wait_for_reason("web", "Available")?;
    assert!(web["metadata"]["finalizers"].is_null());
    let metadata = site.field("Deployment", "web", "/metadata")?;
    assert!(metadata["labels"]["own"].is_null() && metadata["annotations"]["own"].is_null());

    site.delete("ZService", "web")?;
    for kind in ["Deployment", "Service", "ControllerRevision", "Pod"] {
        eventually_eq(kind, 0, || Ok(site.list(kind)?.len()))?;
    }
    site.settle()?;
    assert_eq!(site.controller()?.metric("controller_runtime_reconcile_errors_total", &[])?, 0.0);
    Ok(())
}

#[test]
fn edits_to_our_fields_are_undone_and_additions_are_kept() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "{image: app, env: [{name: A, value: '1'}], ports: [{port: 80}]}")?;
    let edit = yaml(
        "metadata: {labels: {theirs: x, zelda.io/service: null}}
spec: {replicas: 4, template: {spec: {containers: [{name: main, image: other, env: [{name: B, value: '2'}]}]}}}",
    )?;
    site.cluster.patch_strategic("Deployment", &site.namespace, "web", &edit)?;
    site.wait_for_field("Deployment", "web", IMAGE, "app")?;
    let deployment = site.get("Deployment", "web")?;
    assert_eq!(deployment["spec"]["replicas"], 1);
    assert_eq!(deployment.pointer(ENV).unwrap().as_array().unwrap().len(), 2);
    let labels = &deployment["metadata"]["labels"];
    assert_eq!((&labels["theirs"], &labels["zelda.io/service"]), (&json!("x"), &json!("web")));

    site.patch("Deployment", "web/scale", "spec: {replicas: 3}")?;
    site.wait_for_field("Deployment", "web", "/spec/replicas", 1)?;
    site.patch("Service", "web", "spec: {selector: {zelda.io/service: other}}")?;
    site.wait_for_field("Service", "web", "/spec/selector/zelda.io~1service", "web")?;

    site.service("web", "{image: app, ports: [{port: 80}]}")?;
    site.wait_for_field("Deployment", "web", ENV, json!([{"name": "B", "value": "2"}]))
}

#[test]
fn edits_that_leave_a_rival_to_our_field_are_undone_too() -> Result<()> {
    let site = Site::start()?;
    site.put("ZRunTemplate", "t", "{}")?;
    site.ready_service("web", "{image: app, runTemplate: t, env: [{name: A, value: '1'}], ports: [{port: 80}]}")?;
    let source = json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    site.cluster.patch(
        "Deployment",
        &site.namespace,
        "web",
        &json!([{"op": "replace", "path": ENV, "value": source}]),
    )?;
    site.wait_for_field("Deployment", "web", ENV, json!([{"name": "A", "value": "1"}]))?;
    site.patch("Service", "web", "spec: {ports: [{name: tcp-80, port: 81}]}")?;
    site.wait_for_field(
        "Service",
        "web",
        "/spec/ports",
        json!([{"name": "tcp-80", "port": 80, "protocol": "TCP", "targetPort": 80}]),
    )?;

    // The server's own default for `rollingUpdate` is such a rival.
    site.put("ZRunTemplate", "t", "deployment: {strategy: {type: Recreate}}")?;
    site.wait_for_field("Deployment", "web", "/spec/strategy", json!({"type": "Recreate"}))?;
    site.put("ZRunTemplate", "t", "{}")?;
    site.wait_for_field("Deployment", "web", "/spec/strategy/type", "RollingUpdate")?;
    site.service("web", "{image: app, runTemplate: t, ports: [{port: 80}]}")?;
    site.wait_for_field("Deployment", "web", ENV, Value::Null)
}

#[test]
fn deleted_children_come_back() -> Result<()> {
    let site = Site::start()?;
    let web = site.ready_service("web", "{image: app, ports: [{port: 80}]}")?;
    for (kind, name) in
        [("Deployment", "web"), ("Service", "web"), ("ControllerRevision", web["status"]["revision"].as_str().unwrap())]
    {
        let old = site.get(kind, name)?;
        site.delete(kind, name)?;
        assert_eq!(site.wait_for_successor(kind, &old)?["data"], old["data"]);
    }
    Ok(())
}

#[test]
fn defaults_and_respelled_values_cause_no_writes() -> Result<()> {
    let mut site = Site::start()?;
    let spec = "
image: app
args: []
env: [{name: EMPTY, value: ''}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
resources: {requests: {cpu: 1000m, memory: 1024Mi}}
ports: [{port: 53}, {port: 53, protocol: UDP}]
overrides:
  metadata: {annotations: {}, finalizers: []}
  spec:
    hostNetwork: false
    tolerations: [{operator: Exists}]
    topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
    volumes: [{name: scratch, emptyDir: {}}]
    containers: [{name: main, ports: [{containerPort: 53}], resources: {limits: {cpu: 1.5}}, securityContext: {}}]";
    site.ready_service("dns", spec)?;
    assert_eq!(site.field("Deployment", "dns", "/spec/template/spec/containers/0/resources/requests/memory")?, "1Gi");
    let ports = site.field("Service", "dns", "/spec/ports")?;
    assert_eq!([&ports[0]["name"], &ports[1]["name"]], ["tcp-53", "udp-53"]);
    let child_writes: Vec<_> = site.settle()?.into_iter().filter(|write| !write.contains("/status")).collect();
    assert_eq!(child_writes.len(), 3, "{child_writes:?}");
    site.assert_restart_writes_nothing()
}

#[test]
fn objects_that_are_not_ours_are_never_changed_or_deleted() -> Result<()> {
    let site = Site::start()?;
    // With and without our labels, since only the first kind is in the controller's caches.
    site.apply(
        "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {zelda.io/service: web, app.kubernetes.io/managed-by: zservice}}
spec:
  replicas: 0
  selector: {matchLabels: {a: b}}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: theirs, image: theirs}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 1}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web-1}, spec: {containers: [{name: theirs, image: theirs}]}}",
    )?;
    let strangers = || -> Result<Vec<Value>> {
        let parts = |object: Value| {
            json!([
                object["spec"],
                object["metadata"]["labels"],
                object["metadata"]["ownerReferences"],
                uid_of(&object)
            ])
        };
        Ok(vec![parts(site.get("Deployment", "web")?), parts(site.get("Service", "web")?)])
    };
    let before = strangers()?;
    site.service("web", "{image: app, ports: [{port: 80}]}")?;
    site.wait_for_stall("web", "NameConflict", &["Deployment web"])?;
    site.service("web", "{kind: Pod, image: app, overrides: {spec: {restartPolicy: Never}}}")?;
    site.wait_for_stall("web", "NameConflict", &["Pod web-1"])?;
    site.service("web", "{kind: Pod, image: app}")?;
    site.wait_for_reason("web", "Available")?;
    site.settle()?;
    assert_eq!(strangers()?, before);

    site.service("web", "{image: app}")?;
    site.wait_for_stall("web", "NameConflict", &["Deployment web"])?;
    assert!(
        site.field("Pod", "web", "/metadata/deletionTimestamp")?.is_null(),
        "the Pod serves until it has a successor"
    );
    site.delete("Deployment", "web")?;
    site.wait_for_reason("web", "Available")?;
    assert_eq!(site.field("Pod", "web-1", "/spec/containers/0/image")?, "theirs");
    Ok(())
}

#[test]
fn a_child_whose_owner_reference_was_removed_is_no_longer_ours() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "{image: app}")?;
    site.patch("Deployment", "web", "{metadata: {ownerReferences: null}, spec: {replicas: 2}}")?;
    site.wait_for_stall("web", "NameConflict", &["Deployment web"])?;
    assert_eq!(site.field("Deployment", "web", "/spec/replicas")?, 2);
    Ok(())
}

#[test]
fn nothing_is_made_until_every_reference_exists_and_a_saved_render_outlives_them() -> Result<()> {
    let site = Site::start()?;
    site.service(
        "web",
        "{project: app, version: '1', runTemplate: t, customHosts: [h], user: robot, ports: [{port: 80}]}",
    )?;
    site.wait_for_stall(
        "web",
        "MissingReference",
        &["ZRunTemplate t", "ZProject app", "ZCustomHost h", "ServiceAccount robot"],
    )?;
    site.put("ZRunTemplate", "t", "{}")?;
    site.put("ZCustomHost", "h", "hostAliases: [{ip: '2001:db8::1', hostnames: [db]}]")?;
    site.put("ZProject", "app", "registry: corp")?;
    site.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}, secrets: [{name: bare}]}")?;
    site.settle()?;
    site.wait_for_stall("web", "MissingReference", &["ZRegistry corp", "ZProject app"])?;
    for kind in ["Deployment", "Service", "ControllerRevision"] {
        assert_eq!(site.names(kind)?, [""; 0]);
    }
    site.put("ZRegistry", "corp", "host: r.example")?;
    site.wait_for_reason("web", "Available")?;
    let old = site.get("Deployment", "web")?;
    assert_eq!(old["spec"]["template"]["spec"]["imagePullSecrets"], json!([{"name": "bare"}]));

    site.delete("ZRegistry", "corp")?;
    site.wait_for_stall("web", "MissingReference", &["ZRegistry corp"])?;
    site.delete("Deployment", "web")?;
    assert_eq!(site.wait_for_successor("Deployment", &old)?["spec"]["template"], old["spec"]["template"]);
    site.patch("ZService", "web/scale", "spec: {replicas: 2}")?;
    site.wait_for_field("ZService", "web", "/status/readyReplicas", 2)
}

#[test]
fn the_service_follows_ports_and_type_and_keeps_what_it_was_assigned() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "{image: app, ports: [{port: 80}], service: {type: NodePort, annotations: {a: b}}}")?;
    let (first, generation) = (site.get("Service", "web")?, site.field("Deployment", "web", "/metadata/generation")?);
    assert_eq!(first["metadata"]["annotations"]["a"], "b");
    site.ready_service(
        "web",
        "{image: app, ports: [{port: 80, targetPort: http}, {port: 81}], service: {type: NodePort}}",
    )?;
    let second = site.get("Service", "web")?;
    for pointer in ["/spec/clusterIP", "/spec/ports/0/nodePort", "/metadata/uid"] {
        assert!(first.pointer(pointer).is_some() && second.pointer(pointer) == first.pointer(pointer), "{pointer}");
    }
    assert!(second["spec"]["ports"][1]["port"] == 81 && second["metadata"]["annotations"]["a"].is_null());

    site.ready_service("web", "{image: app, ports: [{port: 80}], service: {type: Headless}}")?;
    assert_eq!(site.field("Service", "web", "/spec/clusterIP")?, "None");
    site.ready_service("web", "{image: app, ports: [{port: 80}]}")?;
    assert_ne!(site.field("Service", "web", "/spec/clusterIP")?, "None");
    site.ready_service("web", "{image: app}")?;
    site.wait_until_gone("Service", "web")?;
    assert_eq!(site.field("Deployment", "web", "/metadata/generation")?, generation);
    eventually_eq("revisions", 3, || Ok(site.list("ControllerRevision")?.len()))
}

#[test]
fn a_suspended_zservice_reports_but_writes_no_child() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "{image: app}")?;
    site.service("web", "{image: 'app:2', suspend: true, ports: [{port: 80}]}")?;
    site.wait_for_lag("web", "Suspended")?;
    site.patch("Deployment", "web", "spec: {replicas: 2}")?;
    site.wait_for_field("ZService", "web", "/status/readyReplicas", 2)?;
    stays(2, || site.field("Deployment", "web", "/spec/replicas"))?;
    assert_eq!(site.field("Deployment", "web", IMAGE)?, "app");
    assert_eq!((site.list("Service")?.len(), site.list("ControllerRevision")?.len()), (0, 1));

    site.patch("ZService", "web", "spec: {suspend: false}")?;
    site.wait_for_field("Deployment", "web", IMAGE, "app:2")
}

#[test]
fn nothing_is_created_for_a_terminating_zservice() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "{image: app}")?;
    site.patch("ZService", "web", "metadata: {finalizers: [example.com/hold]}")?;
    site.delete("ZService", "web")?;
    site.delete("Deployment", "web")?;
    stays([""; 0], || site.names("Deployment"))
}

#[test]
fn an_upgrade_that_would_render_differently_restarts_and_runs_nothing() -> Result<()> {
    let mut site = Site::start()?;
    site.service("task", "{kind: Job, image: succeed}")?;
    site.wait_for_reason("task", "Completed")?;
    site.ready_service("web", "{image: app}")?;
    site.stop();
    // Stands for a release whose rendering added a field.
    for mut revision in site.list("ControllerRevision")? {
        site.delete("ControllerRevision", name_of(&revision))?;
        revision["data"]["render"]["template"]["spec"]["subdomain"] = json!("earlier-release");
        revision["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| ["name", "namespace", "labels", "ownerReferences"].contains(&field.as_str()));
        (revision["apiVersion"], revision["kind"]) = (json!("apps/v1"), json!("ControllerRevision"));
        site.cluster.create(&revision)?;
    }
    site.restart()?;
    site.wait_for_field("Deployment", "web", "/spec/template/spec/subdomain", "earlier-release")?;
    site.ready_service("web", "{image: app, replicas: 2}")?;
    site.assert_restart_writes_nothing()?;
    assert_eq!(site.field("Deployment", "web", "/spec/template/spec/subdomain")?, "earlier-release");
    assert_eq!(site.names("Job")?, ["task-1"]);
    Ok(())
}
