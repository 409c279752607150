//! Whole pods through the translation, the update and the status plans. A new case is new data for `host`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use super::{service_links::Links, status::*, *};
use crate::plan::{
    labels, marks,
    object::{Link, Strings, to_json},
    refusal::{Reason, Refusal},
    testing::{identity, object, settings, wire},
};

fn pod(mut spec: Value) -> Object {
    if spec["containers"].is_null() {
        spec["containers"] = json!([{"name": "app", "image": "app:1"}]);
    }
    project(wire(json!({"metadata": {"labels": {"app": "web"}, "generation": 3}, "spec": spec})))
}

fn create_with(settings: &Settings, pod: &Object) -> Result<Value, Refusal> {
    let spec = pod.spec()?;
    let source = Source { settings, pod, spec: &spec };
    let namespaces = [("blue", "b"), ("green", "g")]
        .map(|(name, team)| object(json!({"metadata": {"name": name, "labels": {"team": team}}})));
    let around = Surroundings {
        account: "account",
        api_ip: Some("10.0.0.1"),
        dns_ip: Some("10.0.0.2"),
        links: &Links::to_api(settings, Some("10.0.0.1"), 443),
        namespaces: &namespaces.each_ref(),
        node_labels: Some(&marks::strings([("pool", "a")])),
    };
    let metadata = metadata(source, "cluster-1", Strings::new());
    Ok(translate(source, &around, &metadata)?.for_create(source, metadata))
}

/// The host spec of a pod with this spec, for a tenant with this spec.
fn host(tenant: Value, spec: Value) -> Result<Value, Refusal> {
    create_with(&settings(tenant), &pod(spec)).map(|mut pod| pod["spec"].take())
}

#[test]
fn every_reference_is_translated_and_noted() {
    let env = |field: &str, name: &str| json!({"name": name, "valueFrom": {field: {"name": name, "key": "k", "optional": true}}});
    let container = |name: &str| {
        json!({
            "name": name,
            "env": [env("secretKeyRef", &format!("ref-{name}-a")), env("configMapKeyRef", &format!("ref-{name}-b"))],
            "envFrom": [{"secretRef": {"name": format!("ref-{name}-c")}}, {"configMapRef": {"name": format!("ref-{name}-d")}}],
        })
    };
    let pod = pod(json!({
        "containers": [container("app")], "initContainers": [container("init")], "imagePullSecrets": [{"name": "ref-pull"}],
        "volumes": [
            {"name": "a", "secret": {"secretName": "ref-secret"}},
            {"name": "b", "configMap": {"name": "ref-map"}},
            {"name": "c", "persistentVolumeClaim": {"claimName": "ref-claim"}},
            {"name": "d", "csi": {"driver": "vault", "nodePublishSecretRef": {"name": "ref-csi"}}},
            {"name": "e", "projected": {"sources": [{"secret": {"name": "ref-p1"}}, {"configMap": {"name": "ref-p2"}}]}},
        ],
    }));
    let created = create_with(&settings(json!({"policy": {"inlineCSIDrivers": ["vault"]}})), &pod).unwrap();
    let names = |pod: &Object| -> BTreeSet<String> {
        let links = pod.links.iter().cloned();
        links
            .filter_map(
                |link| if let Link::Secret(n) | Link::ConfigMap(n) | Link::Claim(n) = link { Some(n) } else { None },
            )
            .collect()
    };
    let mut expected: BTreeSet<String> = names(&pod).iter().map(|name| identity().copy_name("shop", name)).collect();
    assert_eq!(expected.len(), 15);
    expected.insert(identity().host_name("env/uid-1", "shop", "web"));
    assert_eq!(names(&project(wire(created))), expected);
}

#[test]
fn what_cannot_be_translated_is_refused_by_name() {
    let volume = |source: Value| json!({"volumes": [source]});
    let container = |more: Value| json!({"containers": [more]});
    for (spec, reason, word) in [
        (volume(json!({"name": "v", "nfs": {"server": "a", "path": "/"}})), Reason::Unsupported, "nfs"),
        (volume(json!({"name": "v", "novel": {}})), Reason::Unsupported, "\"v\""),
        (volume(json!({"name": "v", "csi": {"driver": "vault"}})), Reason::PolicyDenied, "inlineCSIDrivers"),
        (
            volume(json!({"name": "v", "projected": {"sources": [{"clusterTrustBundle": {"path": "a"}}]}})),
            Reason::Unsupported,
            "clusterTrustBundle",
        ),
        (
            volume(json!({"name": "v", "projected": {"sources": [{"podCertificate": {}}]}})),
            Reason::Unsupported,
            "podCertificate",
        ),
        (json!({"resourceClaims": [{"name": "gpu"}]}), Reason::Unsupported, "resourceClaims"),
        (json!({"schedulingGroup": {}}), Reason::Unsupported, "schedulingGroup"),
        (json!({"runtimeClassName": "runc"}), Reason::PolicyDenied, "runtimeClassName"),
        (
            container(json!({"name": "a", "volumeMounts": [{"name": "injected", "mountPath": "/"}]})),
            Reason::PolicyDenied,
            "injected",
        ),
        (
            container(
                json!({"name": "a", "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "spec.novel"}}}]}),
            ),
            Reason::Unsupported,
            "spec.novel",
        ),
        (json!({"containers": 7}), Reason::Unsupported, "cannot be read"),
    ] {
        let refusal = host(json!({}), spec).unwrap_err();
        assert!(refusal.reason == reason && refusal.message.contains(word), "{refusal:?}");
    }
}

#[test]
fn classes_are_forced_mapped_or_default() {
    let classes = json!({"classes": {"priority": {"map": {"high": "gold"}, "default": "bronze"}, "runtime": {"map": {"safe": "gvisor"}}}});
    let forced =
        json!({"classes": {"priority": {"map": {"high": "gold"}, "force": "tin"}, "runtime": {"force": "kata"}}});
    for (tenant, priority, runtime, expected) in [
        (&classes, "high", Some("safe"), json!(["gold", "gvisor"])),
        (&classes, "system-node-critical", None, json!(["bronze", null])),
        (&json!({}), "system-node-critical", None, json!([null, null])),
        (&forced, "high", Some("runc"), json!(["tin", "kata"])),
    ] {
        let spec = json!({"priorityClassName": priority, "priority": 7, "runtimeClassName": runtime, "overhead": {"cpu": "1"}});
        let spec = host(tenant.clone(), spec).unwrap();
        assert_eq!(json!([spec["priorityClassName"], spec["runtimeClassName"]]), expected);
        assert!(spec["priority"].is_null() && spec["overhead"].is_null());
    }
}

#[test]
fn a_node_name_and_the_tenants_selector_narrow_every_term_but_an_empty_one() {
    let zone = json!({"key": "zone", "operator": "In", "values": ["z"]});
    let pool = json!({"key": "pool", "operator": "Exists"});
    let pin = json!({"key": "metadata.name", "operator": "In", "values": ["n1"]});
    let required = |terms: Value| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let tenant = json!({"nodes": {"selector": {"matchLabels": {"pool": "a"}, "matchExpressions": [pool]}}});
    let spec = host(
        tenant.clone(),
        json!({"nodeName": "n1", "affinity": required(json!([{"matchExpressions": [zone]}, {}]))}),
    )
    .unwrap();
    assert_eq!(spec["affinity"], required(json!([{"matchExpressions": [pool, zone], "matchFields": [pin]}, {}])));
    assert_eq!((&spec["nodeName"], &spec["nodeSelector"]), (&Value::Null, &json!({"pool": "a"})));
    assert_eq!(host(tenant, json!({"nodeSelector": {"pool": "b"}})).unwrap_err().reason, Reason::PolicyDenied);
}

#[test]
fn namespaces_of_an_affinity_term_stay_inside_the_tenant() {
    let translated = |mut term: Value| {
        term["topologyKey"] = "zone".into();
        let spec = json!({"affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}}});
        host(json!({}), spec).unwrap()["affinity"]["podAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0]
            ["podAffinityTerm"]
            .take()
    };
    assert_eq!(translated(json!({"namespaces": ["kube-system"]})), json!({"topologyKey": "zone"}));
    let both = translated(
        json!({"labelSelector": {}, "namespaces": ["red"], "namespaceSelector": {"matchLabels": {"team": "b"}}}),
    );
    let listed = json!([{"key": marks::NAMESPACE, "operator": "In", "values": ["blue", "red"]}]);
    assert_eq!(
        both["labelSelector"],
        json!({"matchLabels": {marks::TENANT: identity().id}, "matchExpressions": listed})
    );
    let unfolded = translated(json!({"labelSelector": {}, "mismatchLabelKeys": ["app", "absent"]}));
    assert_eq!(
        unfolded["labelSelector"]["matchExpressions"],
        json!([{"key": labels::own_key("app"), "operator": "NotIn", "values": ["web"]}])
    );
}

#[test]
fn only_cluster_dns_policies_are_replaced() {
    for (policy, host_network, replaced) in [
        ("ClusterFirst", false, true),
        ("ClusterFirst", true, false),
        ("ClusterFirstWithHostNet", true, true),
        ("Default", false, false),
    ] {
        let spec = host(
            json!({"policy": {"podSecurity": "privileged"}}),
            json!({"dnsPolicy": policy, "hostNetwork": host_network}),
        )
        .unwrap();
        assert_eq!(spec["dnsPolicy"], if replaced { "None" } else { policy });
        assert_eq!(spec["dnsConfig"].is_object(), replaced);
    }
    let mut long = pod(json!({}));
    long.meta.name = format!("a.{}-b", "x".repeat(60));
    assert_eq!(create_with(&settings(json!({})), &long).unwrap()["spec"]["hostname"], format!("a-{}", "x".repeat(60)));
}

#[test]
fn the_hosts_script_takes_names_as_text() {
    let script = |input: &str| {
        let run = format!("printf '{input}' | sh -c \"$0\" sh web 'web.$(false).svc' /dev/stdin /dev/stdout");
        std::process::Command::new("sh").args(["-c", &run, dns::HOSTS_SCRIPT]).output().unwrap().stdout
    };
    let hosts = script("127.0.0.1\\tlocalhost\\n10.1.0.1\\tweb\\n");
    assert_eq!(String::from_utf8(hosts).unwrap(), "127.0.0.1\tlocalhost\n10.1.0.1\tweb.$(false).svc web\n");
}

/// The update for a pod that was created as `before` under the privileged level and is now `after`.
fn change(tenant: Value, before: Value, after: Value) -> update::Update {
    let created = create_with(&settings(json!({"policy": {"podSecurity": "privileged"}})), &pod(before)).unwrap();
    let (on_host, settings, pod) = (object(created), settings(tenant), pod(after));
    let spec = pod.spec().unwrap();
    let source = Source { settings: &settings, pod: &pod, spec: &spec };
    update(source, &on_host.spec().unwrap(), &Sent::read(source, &on_host), &Links::default())
}

#[test]
fn a_tenant_that_misreports_a_pod_gains_nothing() {
    let app = |name, image, privileged| json!({"containers": [{"name": name, "image": image, "securityContext": {"privileged": privileged}}]});
    let hidden_privilege = change(json!({}), app("app", "a:1", true), app("app", "a:2", false));
    assert!(hidden_privilege.spec.is_empty() && hidden_privilege.refusal.is_some());
    assert!(change(json!({}), app("app", "a:1", false), app("host-sidecar", "a:2", false)).spec.is_empty());
    for after in [
        json!({"volumes": [{"name": "injected", "emptyDir": {}}], "ephemeralContainers": [{"name": "d", "volumeMounts": [{"name": "injected", "mountPath": "/a"}]}]}),
        json!({"ephemeralContainers": [{"name": "d", "targetContainerName": "host-sidecar"}]}),
    ] {
        let update = change(json!({}), json!({}), after);
        assert!(update.ephemeral.is_empty() && update.refusal.is_some(), "{update:?}");
    }
}

#[test]
fn a_gate_stays_while_the_placement_is_refused() {
    let tenant = json!({"nodes": {"selector": {"pool": "a"}}});
    let update = change(tenant, json!({"schedulingGates": [{"name": "g"}]}), json!({"nodeSelector": {"pool": "b"}}));
    assert!(update.spec.is_empty() && update.refusal.is_some());
}

fn report(tenant_status: Value, host_status: Value, complete: bool) -> Report {
    let (mut tenant, settings) = (pod(json!({"nodeName": "n1"})), settings(json!({})));
    tenant.status = serde_json::value::to_raw_value(&tenant_status).ok();
    let spec: PodSpec = tenant.spec().unwrap();
    let host = object(json!({"metadata": {"generation": 7}, "status": host_status}));
    let mut report = Report::new(&tenant);
    let source = Source { settings: &settings, pod: &tenant, spec: &spec };
    report.follow(source, &host, &Delivery { complete, infeasible: None }, Timestamp::UNIX_EPOCH);
    report
}

#[test]
fn the_observed_generation_is_the_tenants_once_the_host_has_caught_up() {
    for (observed, complete, expected) in [(7, true, Some(3)), (6, true, None), (7, false, None)] {
        let patch = report(json!({"observedGeneration": 2}), json!({"observedGeneration": observed}), complete)
            .patch(&BTreeSet::new());
        assert_eq!(patch, expected.map(|generation| json!({"status": {"observedGeneration": generation}})));
    }
}

#[test]
fn a_terminal_phase_is_final() {
    for phase in ["Running", "Succeeded"] {
        assert_eq!(report(json!({"phase": "Failed"}), json!({"phase": phase}), true).patch(&BTreeSet::new()), None);
    }
}

#[test]
fn a_field_that_the_tenant_drops_is_a_difference_only_once() {
    let app = |user: Value| json!({"containerStatuses": [{"name": "app", "user": user}]});
    let stored = json!({"containerStatuses": [{"name": "app"}]});
    let current = json!({"containerStatuses": [{"name": "app"}], "invented": 1});
    let (first, mut dropped) = (report(current, app(json!({"linux": {}})), true), BTreeSet::new());
    assert!(first.patch(&dropped).is_some());
    first.learn(&object(json!({"status": stored})), &mut dropped);
    assert_eq!(to_json(&dropped), json!([".containerStatuses.user"]));
    assert_eq!(report(stored, app(json!({"linux": {}})), true).patch(&dropped), None);
    first.learn(&object(json!({"status": app(json!({"linux": {}}))})), &mut dropped);
    assert!(dropped.is_empty());
}

#[test]
fn a_gate_cannot_set_the_kubelets_own_conditions() {
    let spec = json!({"readinessGates": [{"conditionType": "Ready"}, {"conditionType": "lb"}]});
    let conditions = ["Ready", "lb", "other"].map(|kind| json!({"type": kind, "status": "True"}));
    let tenant = object(json!({"spec": spec, "status": {"conditions": conditions}}));
    let source = Source { settings: &settings(json!({})), pod: &tenant, spec: &tenant.spec().unwrap() };
    let patch = gates_patch(source, &object(json!({"spec": spec}))).unwrap();
    assert_eq!(
        patch["status"]["conditions"].as_array().unwrap().iter().map(|c| &c["type"]).collect::<Vec<_>>(),
        ["lb"]
    );
}

#[test]
fn a_small_pod_cannot_ask_for_a_huge_copy() {
    let (settings, many) = (settings(json!({})), |item: Value| vec![item; 2000]);
    let refusal = |spec: Value, links: &Links, namespaces: &[&Object]| {
        let pod = pod(spec);
        let source = Source { settings: &settings, pod: &pod, spec: &pod.spec().unwrap() };
        let around = Surroundings { account: "a", api_ip: None, dns_ip: None, links, namespaces, node_labels: None };
        translate(source, &around, &metadata(source, "cluster-1", Strings::new())).err().map(|refusal| refusal.message)
    };
    let links = Links((0..26).map(|number| (format!("V{number}"), String::new())).collect());
    let with_links = |container| refusal(json!({"containers": many(container)}), &links, &[]);
    assert!(with_links(json!({"name": "a"})).unwrap().contains("enableServiceLinks"));
    assert_eq!(with_links(json!({"name": "a", "envFrom": [{"secretRef": {"name": "s"}}]})), None);

    let debugged = pod(json!({"ephemeralContainers": many(json!({"name": "a"}))}));
    let source = Source { settings: &settings, pod: &debugged, spec: &debugged.spec().unwrap() };
    let host = PodSpec::default();
    let changes = update(source, &host, &Sent::new(source, Default::default()), &links);
    assert!(changes.ephemeral.is_empty() && changes.refusal.unwrap().message.contains("enableServiceLinks"));

    let term = json!({"namespaces": ["a"], "namespaceSelector": {"matchLabels": {"a": "b"}}, "topologyKey": "k"});
    let spec = json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": many(term)}}});
    let among = |namespaces| refusal(spec.clone(), &Links::default(), &vec![&Object::default(); namespaces]);
    assert!(among(251).unwrap().contains("spec.affinity"));
    assert_eq!(among(2), None);

    let spec = json!({"readinessGates": many(json!({"conditionType": "lb"}))});
    let tenant = object(json!({"spec": spec, "status": {"conditions": [{"type": "lb", "status": "True"}]}}));
    let source = Source { settings: &settings, pod: &tenant, spec: &tenant.spec().unwrap() };
    let patch = gates_patch(source, &object(json!({"spec": spec}))).unwrap();
    assert_eq!(patch["status"]["conditions"].as_array().unwrap().len(), 1);
}

#[test]
fn names_that_no_api_server_allows_are_not_read() {
    let long = "a".repeat(1025);
    for list in ["containers", "volumes"] {
        assert!(pod(json!({list: [{"name": long}]})).unreadable.is_some(), "{list}");
    }
    for (metadata, field) in [(json!({"namespace": long}), "namespace"), (json!({"labels": {"a": long}}), "labels")] {
        let error = common::json::decode_value::<crate::plan::object::Meta>(&metadata).unwrap_err();
        assert_eq!(error.to_string(), format!("{field} must be at most 1024 bytes"));
    }
}
