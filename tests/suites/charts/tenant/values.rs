//! What the tenant chart's values mean, and which are refused.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::helm::{Release, only};

fn render(values: &Value) -> Result<Vec<Value>> {
    Release::of("tenant", "a").render(values)
}

#[test]
fn mistakes_are_refused_by_name() -> Result<()> {
    for (values, named) in [
        (json!({"etcd": {"storage": {"class": "fast"}}}), "class"),
        (json!({"virtualCluster": {"policy": {"podsecurity": "restricted"}}}), "podsecurity"),
        (json!({"virtualCluster": {"deletionPolicy": "Keep"}}), "deletionPolicy"),
        (json!({"virtualCluster": {"scheduling": "Tenant"}}), "no scheduler"),
        (json!({"virtualCluster": {"kubeconfigSecretRef": {"name": "mine"}}}), "leave them out"),
        (json!({"externalURL": "dev.example.com"}), "externalURL"),
        (json!({"certificates": {"extraHosts": ["dev.example.com:443"]}}), "extraHosts"),
        (json!({"kubernetesVersion": "1.34"}), "kubernetesVersion"),
        (json!({"fullnameOverride": "1.dev"}), "cannot name a tenant"),
    ] {
        let refusal = format!("{:#}", render(&values).err().with_context(|| format!("{values} was accepted"))?);
        assert!(refusal.contains(named), "{refusal}");
    }
    Ok(())
}

#[test]
fn the_virtual_clusters_spec_shapes_the_control_plane() -> Result<()> {
    let objects = render(&json!({"externalURL": "https://[2001:db8::1]:6443/", "virtualCluster": {
        "dns": {"clusterDomain": "dev.internal"},
        "network": {"serviceCIDR": "10.96.8.0/24", "isolation": {}},
        "sync": {"customResources": [{"group": "cert-manager.io", "version": "v1", "kind": "Certificate"}]},
    }}))?;
    for (kind, text) in [
        ("Job", r#""--host=kubernetes.default.svc.dev.internal""#),
        ("Job", r#""--host=2001:db8::1""#),
        ("Job", r#""--admin-server=https://[2001:db8::1]:6443""#),
        ("StatefulSet", r#""--service-cluster-ip-range=10.96.8.0/24""#),
        ("ConfigMap", "- cert-manager.io"),
    ] {
        assert!(only(&objects, kind)?.to_string().contains(text), "the {kind} lacks {text}");
    }
    let api_server = json!([{"podSelector": {"matchLabels": only(&objects, "Service")?["spec"]["selector"]}}]);
    assert_eq!(only(&objects, "VirtualCluster")?["spec"]["network"]["isolation"]["ingressFrom"], api_server);
    assert_eq!(only(&render(&json!({}))?, "VirtualCluster")?["spec"]["network"], Value::Null);
    Ok(())
}

#[test]
fn each_image_can_be_replaced_and_the_api_server_may_be_executed() -> Result<()> {
    let digest = format!("sha256:{}", "0".repeat(64));
    let objects = render(&json!({
        "kubernetesVersion": "v1.35.1", "image": {"repository": "example.com/p", "tag": "1"},
        "etcd": {"image": {"repository": "example.com/e", "digest": digest}},
        "controllerManager": {"image": {"tag": "v1.34.9"}},
    }))?;
    let pod = &only(&objects, "StatefulSet")?["spec"]["template"]["spec"];
    let containers = || ["initContainers", "containers"].into_iter().filter_map(|list| pod[list].as_array()).flatten();
    let images: Vec<_> = containers().filter_map(|container| container["image"].as_str()).collect();
    let kubernetes = ["registry.k8s.io/kube-apiserver:v1.35.1", "registry.k8s.io/kube-controller-manager:v1.34.9"];
    assert_eq!(images, [&format!("example.com/e@{digest}"), kubernetes[0], kubernetes[1], "example.com/p:1"]);
    let added = containers().map(|container| container["securityContext"]["capabilities"]["add"].clone());
    assert_eq!(added.collect::<Value>(), json!([null, ["NET_BIND_SERVICE"], null, null]));
    Ok(())
}
