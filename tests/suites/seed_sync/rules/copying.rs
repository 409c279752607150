//! What is copied, where to, and at what cost.

use anyhow::Result;
use serde_json::{Value, json};
use tests::{Request, eventually_eq};

use super::*;
use crate::clusters::{any_object, east, holds, stays_absent, west, widget_crd};

/// What `kubectl get flotilla` prints, with single spaces between words.
fn kubectl_get(fleet: &Fleet) -> Result<String> {
    let mut kubectl = std::process::Command::new(tests::programs::KUBERNETES.path("kubectl")?);
    let cache = tests::Scratch::new("kubectl")?;
    kubectl.arg("--kubeconfig").arg(fleet.hub.kubeconfig_path()).arg("--cache-dir").arg(cache.path());
    let table = String::from_utf8(kubectl.args(["-n", &fleet.ns, "get", "flotilla"]).output()?.stdout)?;
    Ok(table.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[test]
fn plain_kubectl_get_names_each_spoke_that_is_behind_and_why() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("glance")?, east()?);
    spoke.ensure_namespace(&fleet.ns)?;
    spoke.create(&fleet.object("v1", MAP, "a"))?;
    fleet.add_spoke("east", spoke)?;
    fleet.add_spoke("west", west()?)?;
    fleet.declare_spoke("north", json!({}))?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({}))?;
    let _controller = fleet.start()?;
    eventually_eq("one synced spoke", 1, || fleet.hub.field(RULE, &fleet.ns, "rule", "/status/summary/spokesSynced"))?;
    let behind = "east (Conflict), north (SpokeUnavailable)";
    fleet.wait_for(RULE, "rule", "Conflict", behind)?;
    let table = kubectl_get(&fleet)?;
    assert!(table.contains(behind), "{table}");

    fleet.set_rule(json!({"spokes": {"names": ["west"]}, "deletionPolicy": "Orphan"}))?;
    assert_eq!(fleet.wait_for_reason("Synced")?["behind"], Value::Null);
    Ok(())
}

#[test]
fn the_documented_example_is_copied_and_shown_by_kubectl() -> Result<()> {
    let (fleet, spoke) = (Fleet { hub: hub()?, ns: "fleet".into() }, east()?);
    fleet.hub.apply_file("docs/examples/seed-sync/rules.yaml")?;
    fleet.set_kubeconfig("edge-1", &User::new_admin()?.kubeconfig(spoke.url()))?;
    let _controller = Binary::start("seed-sync", fleet.hub, &["--namespaces=fleet"])?;
    fleet.wait_for(RULE, "shared-settings", "Synced", "")?;
    assert_eq!(spoke.field(MAP, "apps", "settings", "/data")?, json!({"log-level": "info"}));

    let table = kubectl_get(&fleet)?;
    for expected in [
        "READY SOURCES SPOKES SYNCED REASON AGE BEHIND",
        "shared-settings True 1 1 1 Synced",
        "edge-1 True Connected v1.",
    ] {
        assert!(table.contains(expected), "{table}");
    }
    Ok(())
}

#[test]
fn a_replica_has_the_sources_content_our_marks_and_nothing_of_the_hubs() -> Result<()> {
    let (fleet, spokes) = (Fleet::new("content")?, [east()?, west()?]);
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1", "controller": true});
    let metadata = json!({
        "labels": {"share": "true", "kustomize.toolkit.fluxcd.io/name": "apps"},
        "annotations": {"note": "kept", "kubectl.kubernetes.io/last-applied-configuration": "{}"},
        "ownerReferences": [owner], "finalizers": ["example.com/hub"],
    });
    let source = fleet.apply(
        "v1",
        MAP,
        "a",
        json!({"metadata": metadata, "data": {"key": "1"}, "binaryData": {"b": "eA=="}}),
    )?;
    fleet.add_spoke("east", spokes[0])?;
    fleet.add_spoke("west", spokes[1])?;
    let targets = [format!("{}-x", fleet.ns), format!("{}-y", fleet.ns)];
    fleet.set_rule(json!({"target": {"namespaces": targets}}))?;
    let _controller = fleet.start()?;

    let status = fleet.wait_for_reason("Synced")?;
    assert_eq!(status["summary"], json!({"sources": 1, "spokes": 2, "spokesSynced": 2, "conflicts": 0}));
    assert_eq!(
        status["spokes"][1],
        json!({"namespace": fleet.ns, "name": "west", "synced": 2, "desired": 2, "reason": "Synced"})
    );
    assert_eq!(status["inventory"], json!([{"apiVersion": "v1", "kind": MAP, "namespaces": targets}]));
    let hub_id = fleet.hub.field("Namespace", "", "kube-system", "/metadata/uid")?;
    let labels = json!({"share": "true", "flotilla.dev/hub": hub_id, "flotilla.dev/rule": common::hash::name_hash(&[&fleet.ns, "rule"])});
    for (spoke, namespace) in spokes.iter().flat_map(|spoke| targets.iter().map(move |namespace| (spoke, namespace))) {
        let replica = spoke.get(MAP, namespace, "a")?;
        let metadata = &replica["metadata"];
        assert_eq!((&replica["data"], &replica["binaryData"]), (&source["data"], &source["binaryData"]));
        assert_eq!(metadata["labels"], labels);
        let annotations: Vec<_> =
            metadata["annotations"].as_object().into_iter().flatten().map(|(key, _)| key).collect();
        assert_eq!(annotations, ["flotilla.dev/replica", "note"]);
        assert_eq!((&metadata["ownerReferences"], &metadata["finalizers"]), (&Value::Null, &Value::Null));
    }
    assert_eq!(fleet.hub.get(MAP, &fleet.ns, "a")?, source);
    Ok(())
}

#[test]
fn an_update_costs_one_write_a_spoke_and_rest_and_restarts_cost_none() -> Result<()> {
    let (fleet, spokes) = (Fleet::new("cost")?, [east()?, west()?]);
    let users = [fleet.add_spoke("east", spokes[0])?, fleet.add_spoke("west", spokes[1])?];
    fleet.share("a", "1")?;
    fleet.patch(MAP, "a", json!({"metadata": {"labels": {"old": "x"}}, "data": {"old": "x"}}))?;
    fleet.set_rule(json!({}))?;
    let controller = fleet.start()?;
    fleet.wait_for_reason("Synced")?;
    let on_hub = fleet.hub.wait_until_quiet(&controller.user)?;
    let on_maps = |cluster: &Cluster, user| {
        let is_on_one = |request: &Request| request.resource == "configmaps" && !request.name.is_empty();
        anyhow::Ok(
            cluster.requests(user)?.into_iter().filter(is_on_one).map(|request| request.verb).collect::<Vec<_>>(),
        )
    };

    fleet.patch(MAP, "a", json!({"metadata": {"labels": {"old": null}}, "data": {"key": "2", "old": null}}))?;
    for spoke in spokes {
        let replica = fleet.wait_for_value(spoke, "a", "2")?;
        assert_eq!((&replica["data"], &replica["metadata"]["labels"]["old"]), (&json!({"key": "2"}), &Value::Null));
    }
    assert_eq!(fleet.hub.wait_until_quiet(&controller.user)?, on_hub);
    assert_eq!(on_maps(fleet.hub, &controller.user)?, Vec::<String>::new());
    let east = [("spoke", &*format!("{}/east", fleet.ns))];
    assert_eq!(controller.metric("flotilla_seed_sync_writes_total", &[east[0], ("verb", "patch")])?, 1.0);
    assert_eq!(controller.metric("flotilla_seed_sync_replication_seconds_count", &east)?, 1.0);
    assert_eq!(controller.metric("flotilla_seed_sync_spoke_connected", &east)?, 1.0);

    controller.kill()?;
    let controller = fleet.start()?;
    let visits = || controller.metric("controller_runtime_reconcile_total", &[("controller", "replica")]);
    eventually("both spokes to be surveyed", || holds(visits()? >= 8.0))?;
    assert_eq!(fleet.hub.wait_until_quiet(&controller.user)?, []);
    for (spoke, user) in spokes.iter().zip(&users) {
        assert_eq!(
            on_maps(spoke, user)?,
            ["patch", "patch", "patch"],
            "a try without the namespace, the create and the update"
        );
    }
    Ok(())
}

#[test]
fn a_burst_shares_one_hub_watch_and_writes_status_at_most_once_a_second() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("burst")?, east()?);
    fleet.add_spoke("east", spoke)?;
    fleet.add_spoke("west", west()?)?;
    fleet.set_rule(json!({}))?;
    fleet.set_named_rule("other", json!({"sources": [named("v1", MAP, &["absent"])]}))?;
    let controller = fleet.start()?;
    fleet.wait_for_reason("NoSources")?;
    fleet.wait_for(RULE, "other", "SourceMissing", "")?;
    let is_status = |request: &&Request| {
        request.resource == "replicationrules/status" && request.name == "rule" && request.code == 200
    };
    let before = fleet.hub.wait_until_quiet(&controller.user)?.iter().filter(is_status).count();

    let began = std::time::Instant::now();
    for index in 0..30 {
        fleet.share(&format!("map-{index}"), "1")?;
        spoke.wait_for(MAP, &fleet.ns, &format!("map-{index}"))?;
    }
    eventually_eq("the count", 30, || fleet.hub.field(RULE, &fleet.ns, "rule", "/status/spokes/1/synced"))?;
    let requests = fleet.hub.requests(&controller.user)?;
    let writes = requests.iter().filter(is_status).count() - before;
    assert!(writes as f64 <= began.elapsed().as_secs_f64() + 1.0, "{writes} writes in {:?}", began.elapsed());
    assert_eq!(requests.iter().filter(|request| request.verb == "list" && request.resource == "configmaps").count(), 1);

    let watches = || anyhow::Ok(controller.metrics()?.contains(r#"resource="configmaps""#));
    assert!(watches()?);
    ["rule", "other"].iter().try_for_each(|name| fleet.hub.delete(RULE, &fleet.ns, name).map(drop))?;
    eventually_eq("the unused watches to stop", false, watches)
}

#[test]
fn workloads_keep_their_local_values_and_are_not_rewritten() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("workloads")?, east()?);
    let ns = &fleet.ns;
    spoke.ensure_namespace(ns)?;
    let deployment = |env: Value| {
        let container = json!({"name": "app", "image": "app:1", "env": env, "ports": [{"containerPort": 80}]});
        let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [container]}});
        let spec = json!({"replicas": 5, "selector": {"matchLabels": {"app": "a"}}, "template": template});
        fleet.apply("apps/v1", "Deployment", "a", json!({"spec": spec}))
    };
    deployment(json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]))?;
    let service = fleet.apply("v1", "Service", "a", json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}}))?;
    let taken = json!({"spec": {"type": "NodePort", "clusterIP": service["spec"]["clusterIP"], "ports": service["spec"]["ports"]}});
    spoke.create(&merged(fleet.object("v1", "Service", "has-the-address"), taken))?;
    let user = fleet.add_spoke("east", spoke)?;
    let scaled_locally = merged(named("apps/v1", "Deployment", &["a"]), json!({"ignorePaths": ["/spec/replicas"]}));
    fleet.set_rule(json!({"sources": [scaled_locally, named("v1", "Service", &["a"])]}))?;
    let controller = fleet.start_reading(fleet.hub.url(), &["deployments", "services"])?;
    fleet.wait_for_reason("Synced")?;
    assert_eq!(spoke.field("Deployment", ns, "a", "/spec/replicas")?, 1);

    spoke.patch("Deployment", ns, "a", &json!({"spec": {"replicas": 3}}))?;
    let sidecar = json!({"spec": {"template": {"spec": {"containers": [{"name": "sidecar", "image": "s"}]}}}});
    spoke.patch_strategic("Deployment", ns, "a", &sidecar)?;
    spoke.patch_status("Deployment", ns, "a", &json!({"replicas": 3}))?;
    deployment(json!([{"name": "B", "value": "2"}]))?;
    let env = || spoke.field("Deployment", ns, "a", "/spec/template/spec/containers/1/env");
    eventually_eq("the variable to go", json!([{"name": "B", "value": "2"}]), env)?;
    assert_eq!(spoke.field("Deployment", ns, "a", "/spec/replicas")?, 3);

    let before = spoke.wait_until_quiet(&user)?;
    controller.kill()?;
    let _controller = fleet.start_reading(fleet.hub.url(), &["deployments", "services"])?;
    fleet.patch(RULE, "rule", json!({"spec": {"prune": false}}))?;
    fleet.wait_for_reason("Synced")?;
    assert_eq!(spoke.wait_until_quiet(&user)?, before);
    Ok(())
}

#[test]
fn namespaces_and_crds_arrive_before_what_needs_them() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("order")?, east()?);
    let (ns, group) = (&fleet.ns, format!("{}.example.com", fleet.ns));
    fleet.hub.install_crds(&[widget_crd(&group, &any_object())])?;
    fleet.hub.patch("Namespace", "", ns, &json!({"metadata": {"labels": {"team": "a"}}}))?;
    fleet.apply(&format!("{group}/v1"), "Widget", "w", json!({"spec": {"unknown": {"empty": {}}}}))?;
    fleet.share("a", "1")?;
    let user = fleet.add_spoke("east", spoke)?;
    fleet.set_rule(json!({"sources": [
        named(&format!("{group}/v1"), "Widget", &["w"]),
        named("v1", MAP, &["a"]),
        named("apiextensions.k8s.io/v1", "CustomResourceDefinition", &[&format!("widgets.{group}")]),
        named("v1", "Namespace", &[ns]),
    ]}))?;
    let _controller = fleet.start_reading(fleet.hub.url(), &["namespaces", "customresourcedefinitions", "widgets"])?;
    fleet.wait_for_reason("Synced")?;

    let written: Vec<_> = spoke.wait_until_quiet(&user)?.into_iter().map(|write| write.resource).collect();
    assert_eq!(written[..2], ["namespaces", "customresourcedefinitions"]);
    assert_eq!(written.len(), 4, "{written:?}");
    assert_eq!(spoke.field("Namespace", "", ns, "/metadata/labels/team")?, "a");
    assert_eq!(spoke.field(&format!("Widget.{group}"), ns, "w", "/spec")?, json!({"unknown": {"empty": {}}}));
    Ok(())
}

#[test]
fn a_kind_that_is_missing_holds_back_no_other_and_is_picked_up_later() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("late")?, east()?);
    let group = format!("{}.example.com", fleet.ns);
    let (version, kind) = (format!("{group}/v1"), format!("Widget.{group}"));
    let user = fleet.add_spoke("east", spoke)?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({"sources": [named(&version, "Widget", &["w"]), named("v1", MAP, &["a"])]}))?;
    let _controller = fleet.start_reading(fleet.hub.url(), &["widgets"])?;
    fleet.wait_for(RULE, "rule", "KindNotServed", "on the hub")?;
    fleet.wait_for_value(spoke, "a", "1")?;

    fleet.hub.install_crds(&[widget_crd(&group, &any_object())])?;
    fleet.apply(&version, "Widget", "w", json!({"spec": {"size": 1}}))?;
    fleet.wait_for(RULE, "rule", "KindNotServed", "On east")?;
    // The spoke stores a default within an atomic value, so its object never equals what is sent.
    let defaulting = json!({"type": "object", "x-kubernetes-map-type": "atomic", "properties": {
        "size": {"type": "integer"}, "colour": {"type": "string", "default": "red"},
    }});
    spoke.install_crds(&[widget_crd(&group, &defaulting)])?;
    fleet.wait_for_reason("Synced")?;
    assert_eq!(spoke.field(&kind, &fleet.ns, "w", "/spec")?, json!({"size": 1, "colour": "red"}));
    fleet.patch(RULE, "rule", json!({"spec": {"prune": false}}))?;
    fleet.wait_for_reason("Synced")?;
    assert_eq!(spoke.wait_until_quiet(&user)?.iter().filter(|write| write.resource == "widgets").count(), 1);
    Ok(())
}

#[test]
fn a_namespace_selector_follows_the_labels_on_the_spoke() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("selector")?, east()?);
    let label = |namespace: &str, value: Value| {
        spoke.patch("Namespace", "", namespace, &json!({"metadata": {"labels": {"wants": value}}}))
    };
    let (first, second) = (spoke.new_namespace("selected")?, spoke.new_namespace("selected")?);
    label(&first, json!(fleet.ns))?;
    fleet.add_spoke("east", spoke)?;
    let _controller = fleet.synced(json!({"target": {"namespaceSelector": {"matchLabels": {"wants": fleet.ns}}}}))?;
    spoke.get(MAP, &first, "a")?;
    assert_eq!(spoke.find(MAP, &second, "a")?, None);

    label(&second, json!(fleet.ns))?;
    label(&first, Value::Null)?;
    spoke.wait_for(MAP, &second, "a")?;
    spoke.wait_until_gone(MAP, &first, "a")
}

#[test]
fn status_explains_a_rule_that_has_nothing_to_do_or_cannot_do_it() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("reasons")?, east()?);
    let _controller = fleet.start()?;
    fleet.set_rule(json!({}))?;
    fleet.wait_for_reason("NoSpokes")?;
    fleet.add_spoke("east", spoke)?;
    fleet.wait_for_reason("NoSources")?;
    fleet.set_rule(json!({"spokes": {"names": ["east", "nowhere"]}}))?;
    fleet.wait_for(RULE, "rule", "SpokeUnavailable", "nowhere")?;
    fleet.set_rule(json!({"sources": [named("v1", MAP, &["a"])], "target": {"createNamespace": false}}))?;
    fleet.wait_for_reason("SourceMissing")?;
    fleet.share("a", "1")?;
    fleet.wait_for(RULE, "rule", "Rejected", "not found")?;
    spoke.ensure_namespace(&fleet.ns)?;
    fleet.wait_for_reason("Synced")?;

    fleet.set_rule(json!({"sources": [merged(named("v1", "Namespace", &["a"]), json!({"namespace": "b"}))]}))?;
    fleet.wait_for(RULE, "rule", "InvalidRule", "spec.sources[0].namespace")?;
    fleet.set_rule(json!({"suspend": true}))?;
    fleet.wait_for_reason("Suspended")?;
    fleet.share("b", "1")?;
    fleet.hub.delete(MAP, &fleet.ns, "a")?;
    stays_absent(spoke, MAP, &fleet.ns, "b")?;
    spoke.get(MAP, &fleet.ns, "a")?;
    fleet.set_rule(json!({}))?;
    fleet.wait_for_value(spoke, "b", "1")?;
    spoke.wait_until_gone(MAP, &fleet.ns, "a")
}

#[test]
fn the_api_server_refuses_rules_that_make_no_sense_and_fills_in_defaults() -> Result<()> {
    let fleet = Fleet::new("schema")?;
    for (spec, cause) in [
        (json!({"sources": []}), "at least 1"),
        (json!({"sources": [{"apiVersion": "v1", "kind": MAP}]}), "exactly one of names and selector"),
        (json!({"sources": [named("v1", MAP, &["../a"])]}), "names[0]"),
        (json!({"spokes": {"names": ["a"], "selector": {}}}), "exactly one of names and selector"),
        (json!({"target": {"namespaces": ["a"], "namespaceSelector": {}}}), "at most one of"),
        (json!({"conflictPolicy": "Overwrite"}), "Adopt"),
    ] {
        let error = format!("{:#}", fleet.set_rule(spec).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
    assert!(fleet.declare_spoke("a", json!({"abandonAfter": "soon"})).is_err());
    let spoke = fleet.declare_spoke("a", json!({}))?;
    assert_eq!(spoke["spec"], json!({"abandonAfter": "15m", "deletionPolicy": "Orphan", "suspend": false}));
    let rule = fleet.set_rule(json!({}))?;
    assert_eq!((&rule["spec"]["conflictPolicy"], &rule["spec"]["deletionPolicy"]), (&json!("Skip"), &json!("Delete")));
    assert_eq!(rule["status"], json!({"observedGeneration": -1}));
    Ok(())
}
