//! What may be copied, and where a rule may write.

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::Value;

use super::place::Target;
use crate::api::{ANY_NAMESPACE, Allow, GROUP, KindName};

/// Whether an object on the hub may be a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clearance {
    Free,
    /// Too sensitive to be swept up by a selector.
    ByNameOnly,
    /// Says why not.
    Never(&'static str),
}

pub(super) fn clearance(place: &Target, object: &Value, is_replica: bool) -> Clearance {
    let secret_type = if place.kind.is_secret() { object["type"].as_str() } else { None };
    match secret_type {
        Some("kubernetes.io/service-account-token") => Clearance::Never("ServiceAccount tokens are never copied"),
        Some("bootstrap.kubernetes.io/token") => Clearance::Never("bootstrap tokens are never copied"),
        _ if is_replica => Clearance::Never("it is one of this hub's replicas; name its source instead"),
        Some("cluster.x-k8s.io/secret") => Clearance::ByNameOnly,
        _ if place.kind.is_secret() && holds_kubeconfig(object) => Clearance::ByNameOnly,
        _ if place.kind.group_kind() == ("", "ConfigMap") && place.key.name == "kube-root-ca.crt" => {
            Clearance::Never("every cluster publishes its own")
        }
        _ => Clearance::Free,
    }
}

/// Whether a value has the keys that every kubeconfig needs. Unlike a parser, this also knows a damaged one.
fn holds_kubeconfig(secret: &Value) -> bool {
    let values = secret["data"].as_object().into_iter().flat_map(|data| data.values());
    values.filter_map(|value| ByteString::deserialize(value).ok()).any(|ByteString(mut bytes)| {
        // What is left of a key is the same in YAML and JSON, and in UTF-16.
        bytes.retain(|byte| !matches!(byte, 0 | b' ' | b'"' | b'\''));
        let text = String::from_utf8_lossy(&bytes);
        ["clusters:", "contexts:", "users:", "server:"].iter().all(|key| text.contains(key))
    })
}

pub(crate) fn is_never_copied(kind: &KindName) -> bool {
    matches!(
        kind.group_kind(),
        ("" | "events.k8s.io", "Event") | ("", "Node") | ("coordination.k8s.io", "Lease") | (GROUP, _)
    )
}

/// Checks a write against a spoke's `spec.allow`. `namespace` is empty for a cluster-scoped kind.
pub(crate) fn check_write(allow: &Allow, kind: &KindName, namespace: &str) -> Result<(), String> {
    let listed = allow.kinds.as_ref().map(|kinds| kinds.iter().any(|entry| names_kind(entry, kind)));
    let needs_listing = namespace.is_empty() && allow.namespaces.is_some();
    if !listed.unwrap_or(!needs_listing) {
        return Err(format!("the SpokeCluster's spec.allow.kinds does not list {}", kind.qualified()));
    }
    let is_specific = !namespace.is_empty() && namespace != ANY_NAMESPACE;
    if is_specific && allow.namespaces.as_ref().is_some_and(|all| !all.iter().any(|allowed| allowed == namespace)) {
        return Err(format!("the SpokeCluster's spec.allow.namespaces does not list {namespace}"));
    }
    Ok(())
}

/// A bare name means Kubernetes' own kind, so that allowing `Service` does not admit another group's.
fn names_kind(entry: &str, kind: &KindName) -> bool {
    let group = kind.group();
    let built_in = !group.contains('.') || group.ends_with(".k8s.io");
    entry == kind.qualified() || (built_in && entry == kind.kind)
}

#[cfg(test)]
mod tests {
    use common::Key;
    use serde_json::json;

    use super::*;

    fn allows(allow: &Value, api_version: &str, kind: &str, namespace: &str) -> bool {
        check_write(&serde_json::from_value(allow.clone()).unwrap(), &KindName::new(api_version, kind), namespace)
            .is_ok()
    }

    #[test]
    fn an_unset_list_allows_all_and_an_empty_one_nothing() {
        assert!(allows(&json!({}), "v1", "Namespace", ""));
        assert!(!allows(&json!({"kinds": []}), "v1", "Secret", "a"));
        assert!(!allows(&json!({"namespaces": []}), "v1", "Secret", "a"));
    }

    #[test]
    fn with_namespaces_set_a_cluster_scoped_kind_must_be_listed() {
        let rbac = "rbac.authorization.k8s.io/v1";
        assert!(allows(&json!({"namespaces": ["a"]}), rbac, "Role", "a"));
        assert!(!allows(&json!({"namespaces": ["a"]}), rbac, "Role", "b"));
        assert!(!allows(&json!({"namespaces": ["a"]}), rbac, "ClusterRole", ""));
        assert!(allows(&json!({"namespaces": ["a"], "kinds": ["ClusterRole"]}), rbac, "ClusterRole", ""));
    }

    #[test]
    fn a_bare_kind_does_not_admit_a_namesake_from_another_project() {
        let allow = json!({"kinds": ["Service", "Deployment", "Widget.example.com"]});
        assert!(allows(&allow, "v1", "Service", "a"));
        assert!(allows(&allow, "apps/v1", "Deployment", "a"));
        assert!(allows(&allow, "example.com/v1", "Widget", "a"));
        assert!(!allows(&allow, "serving.knative.dev/v1", "Service", "a"));
    }

    #[test]
    fn a_kubeconfig_is_known_by_its_content_in_any_encoding() {
        let of = |bytes: &[u8]| {
            let place = Target { kind: KindName::new("v1", "Secret"), key: Key::new("a", "x") };
            clearance(&place, &json!({"data": {"a": "not base64", "b": ByteString(bytes.to_vec())}}), false)
        };
        let yaml = "clusters:\n- cluster: {server: https://a}\ncontexts: []\nusers:\n- user: {token: cut off";
        let utf16: Vec<_> = yaml.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let json = br#"{"clusters" : [{"cluster": {"server": "https://a"}}], "contexts": [], "users": []}"#;
        assert_eq!([yaml.as_bytes(), &utf16, json].map(of), [Clearance::ByNameOnly; 3]);
        assert_eq!(of(b"server: db\nusers: [a]\nclusters: 2"), Clearance::Free);
    }

    #[test]
    fn credentials_of_the_hub_are_held_back() {
        let of = |kind: &str, name: &str, secret_type: &str| {
            let place = Target { kind: KindName::new("v1", kind), key: Key::new("a", name) };
            clearance(&place, &json!({"type": secret_type}), false)
        };
        assert!(matches!(of("Secret", "x", "kubernetes.io/service-account-token"), Clearance::Never(_)));
        assert!(matches!(of("Secret", "x", "bootstrap.kubernetes.io/token"), Clearance::Never(_)));
        assert!(matches!(of("ConfigMap", "kube-root-ca.crt", ""), Clearance::Never(_)));
        assert_eq!(of("Secret", "x", "cluster.x-k8s.io/secret"), Clearance::ByNameOnly);
        assert_eq!(of("Secret", "kube-root-ca.crt", "Opaque"), Clearance::Free);
    }
}
