//! Which parts of an object are copied.

use serde_json::{Map, Value, json};

use crate::api::KindName;

/// A copy that kept these would be claimed, and then pruned, by the tool that manages the original.
const TRACKING_LABELS: &[&str] = &[
    "app.kubernetes.io/instance",
    "applyset.kubernetes.io/part-of",
    "argocd.argoproj.io/instance",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
];
const TRACKING_ANNOTATIONS: &[&str] = &[
    "argocd.argoproj.io/installation-id",
    "argocd.argoproj.io/tracking-id",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kustomize.toolkit.fluxcd.io/checksum",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];
/// Each cluster's own controllers write these.
const ASSIGNED_ANNOTATIONS: &[&str] = &[
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
];
const JOB_UID_LABELS: &[&str] = &["batch.kubernetes.io/controller-uid", "controller-uid"];

/// The object without its status, and with only the labels and annotations of its metadata.
pub(crate) fn body(object: Value) -> Value {
    let Value::Object(mut fields) = object else { return json!({}) };
    let mut metadata = Map::new();
    if let Some(Value::Object(all)) = fields.remove("metadata") {
        metadata.extend(all.into_iter().filter(|(key, _)| key == "labels" || key == "annotations"));
    }
    fields.retain(|key, _| !matches!(key.as_str(), "status" | "apiVersion" | "kind"));
    fields.insert("metadata".to_owned(), metadata.into());
    fields.into()
}

/// The [`body`] of an object, less what only makes sense in the cluster it came from.
pub(crate) fn portable(kind: &KindName, object: Value) -> Value {
    let mut body = body(object);
    remove(&mut body, "/metadata/labels", TRACKING_LABELS);
    remove(&mut body, "/metadata/annotations", TRACKING_ANNOTATIONS);
    remove(&mut body, "/metadata/annotations", ASSIGNED_ANNOTATIONS);
    if body["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "Helm" {
        remove(&mut body, "/metadata/labels", &["app.kubernetes.io/managed-by"]);
    }
    match kind.group_kind() {
        ("", "Service") => remove_addresses(&mut body),
        ("", "ServiceAccount") => remove(&mut body, "", &["secrets"]),
        ("", "PersistentVolumeClaim") => remove(&mut body, "/spec", &["volumeName"]),
        ("", "PersistentVolume") => remove(&mut body, "/spec/claimRef", &["uid", "resourceVersion"]),
        ("", "Pod") => remove(&mut body, "/spec", &["nodeName"]),
        ("", "Namespace") => remove(&mut body, "", &["spec"]),
        ("batch", "Job") if body["spec"]["manualSelector"] != true => {
            remove(&mut body, "/spec", &["selector"]);
            remove(&mut body, "/metadata/labels", JOB_UID_LABELS);
            remove(&mut body, "/spec/template/metadata/labels", JOB_UID_LABELS);
        }
        ("rbac.authorization.k8s.io", "ClusterRole") if body["aggregationRule"].is_object() => {
            remove(&mut body, "", &["rules"]);
        }
        _ => {}
    }
    body
}

fn remove_addresses(service: &mut Value) {
    // "None" is the author's choice of a headless Service, not an address.
    if service["spec"]["clusterIP"] != "None" {
        remove(service, "/spec", &["clusterIP", "clusterIPs"]);
    }
    remove(service, "/spec", &["healthCheckNodePort"]);
    for port in service.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
        remove(port, "", &["nodePort"]);
    }
}

fn remove(value: &mut Value, parent: &str, keys: &[&str]) {
    if let Some(Value::Object(map)) = value.pointer_mut(parent) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied(api_version: &str, kind: &str, object: Value) -> Value {
        portable(&KindName::new(api_version, kind), object)
    }

    #[test]
    fn only_labels_and_annotations_of_the_metadata_are_kept() {
        let source = json!({
            "metadata": {
                "name": "a", "uid": "u", "finalizers": ["f"], "ownerReferences": [{"uid": "o"}],
                "labels": {"app": "x"}, "annotations": {"note": "y"},
            },
            "spec": {"unknown": {}}, "status": {"ready": true},
        });
        let expected =
            json!({"metadata": {"labels": {"app": "x"}, "annotations": {"note": "y"}}, "spec": {"unknown": {}}});
        assert_eq!(copied("example.com/v1", "Widget", source), expected);
    }

    #[test]
    fn tracking_keys_go_and_their_neighbours_stay() {
        let source = json!({"metadata": {
            "labels": {
                "app.kubernetes.io/managed-by": "Helm", "kustomize.toolkit.fluxcd.io/name": "k",
                "argocd.argoproj.io/secret-type": "repository",
            },
            "annotations": {"meta.helm.sh/release-name": "r", "argocd.argoproj.io/tracking-id": "t"},
        }});
        let expected = json!({"labels": {"argocd.argoproj.io/secret-type": "repository"}, "annotations": {}});
        assert_eq!(copied("v1", "Secret", source)["metadata"], expected);
        let other_tool = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "us"}}});
        assert_eq!(copied("v1", "Secret", other_tool.clone()), other_tool);
    }

    #[test]
    fn values_that_a_cluster_assigns_are_dropped() {
        let ports = json!([{"port": 80, "nodePort": 30080}]);
        let cases = [
            (
                ("v1", "Service"),
                json!({"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"], "healthCheckNodePort": 1, "ports": ports}),
                json!({"ports": [{"port": 80}]}),
            ),
            (("v1", "Service"), json!({"clusterIP": "None"}), json!({"clusterIP": "None"})),
            (("serving.knative.dev/v1", "Service"), json!({"clusterIP": "x"}), json!({"clusterIP": "x"})),
            (("v1", "PersistentVolumeClaim"), json!({"volumeName": "pv"}), json!({})),
            (("batch/v1", "Job"), json!({"selector": {}}), json!({})),
            (
                ("batch/v1", "Job"),
                json!({"selector": {}, "manualSelector": true}),
                json!({"selector": {}, "manualSelector": true}),
            ),
        ];
        for ((api_version, kind), spec, expected) in cases {
            assert_eq!(copied(api_version, kind, json!({"spec": spec}))["spec"], expected, "{kind}");
        }
        assert_eq!(copied("v1", "ServiceAccount", json!({"secrets": [{"name": "t"}]})), json!({"metadata": {}}));
    }

    #[test]
    fn odd_shapes_pass_through() {
        assert_eq!(copied("v1", "Service", json!({"metadata": 1, "spec": []})), json!({"metadata": {}, "spec": []}));
        assert_eq!(copied("v1", "Service", json!("text")), json!({}));
    }
}
