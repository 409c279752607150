//! The decisions of the k3k companion mode.

use common::Key;
use jiff::SignedDuration;
use sha2::{Digest, Sha256};

use super::object::Object;

pub(crate) const KUBECONFIG_KEY: &str = "kubeconfig.yaml";

/// A tenant pod whose host pod is being deleted.
#[derive(Debug, PartialEq)]
pub(crate) struct Doomed {
    pub kubeconfig_secret: Key,
    pub pod: Key,
}

pub(crate) fn doomed(host: &Object) -> Option<Doomed> {
    let cluster = host.controller().filter(|owner| owner.kind == "Cluster" && owner.api_version == "k3k.io/v1beta1")?;
    let annotation = |key| host.annotation(key).filter(|value| !value.is_empty());
    let pod = Key::new(annotation("k3k.io/namespace")?, annotation("k3k.io/name")?);
    host.is_terminating()
        .then(|| Doomed { kubeconfig_secret: Key::new(&host.meta.namespace, secret_name(&cluster.name)), pod })
}

/// k3k records no tenant UID, so a pod made after the host deletion began is taken for a successor.
pub(crate) fn is_successor(tenant: &Object, host: &Object) -> bool {
    // The deletion timestamp lies one grace period after the request.
    let grace = SignedDuration::from_secs(host.meta.deletion_grace_period_seconds.unwrap_or(0));
    let began = host.meta.deletion_timestamp.and_then(|deadline| deadline.checked_sub(grace).ok());
    tenant.meta.creation_timestamp.zip(began).is_none_or(|(created, began)| created > began)
}

/// The name that k3k gives a cluster's kubeconfig Secret.
fn secret_name(cluster: &str) -> String {
    let full = format!("k3k-{cluster}-kubeconfig");
    if full.len() < 64 {
        return full;
    }
    let hash = data_encoding::HEXLOWER.encode(&Sha256::digest(&full));
    let ends_well = full.as_bytes().get(56).is_some_and(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    let (kept, digits) = if ends_well { (57, 5) } else { (56, 6) };
    format!("{}-{}", super::object::cut(&full, kept), &hash[..digits])
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::testing::object;

    fn host(edit: fn(&mut Value)) -> Object {
        let mut metadata = json!({
            "deletionTimestamp": "2026-01-01T00:01:30Z", "deletionGracePeriodSeconds": 30,
            "annotations": {"k3k.io/namespace": "default", "k3k.io/name": "app"},
            "ownerReferences": [{"apiVersion": "k3k.io/v1beta1", "kind": "Cluster", "name": "dev", "controller": true}],
        });
        edit(&mut metadata);
        object(json!({"metadata": metadata}))
    }

    #[test]
    fn only_terminating_annotated_pods_of_a_k3k_cluster_count() {
        let expected =
            Doomed { kubeconfig_secret: Key::new("shop", "k3k-dev-kubeconfig"), pod: Key::new("default", "app") };
        assert_eq!(doomed(&host(|_| ())), Some(expected));
        let edits: [fn(&mut Value); 5] = [
            |meta| meta["deletionTimestamp"] = Value::Null,
            |meta| meta["annotations"]["k3k.io/name"] = "".into(),
            |meta| meta["ownerReferences"][0]["controller"] = false.into(),
            |meta| meta["ownerReferences"][0]["kind"] = "Machine".into(),
            |meta| meta["ownerReferences"][0]["apiVersion"] = "cluster.x-k8s.io/v1beta1".into(),
        ];
        for edit in edits {
            assert_eq!(doomed(&host(edit)), None);
        }
    }

    #[test]
    fn a_pod_made_during_the_grace_period_is_a_successor() {
        let created = |time| object(json!({"metadata": {"creationTimestamp": time}}));
        assert!(!is_successor(&created("2026-01-01T00:01:00Z"), &host(|_| ())));
        assert!(is_successor(&created("2026-01-01T00:01:01Z"), &host(|_| ())));
    }

    #[test]
    fn long_secret_names_are_shortened_as_k3k_does() {
        let a = |count| "a".repeat(count);
        assert_eq!(secret_name(&a(48)), format!("k3k-{}-kubeconfig", a(48)));
        assert_eq!(secret_name(&a(49)), format!("k3k-{}-kub-7d5ab", a(49)));
        assert_eq!(secret_name(&a(52)), format!("k3k-{}-de44b2", a(52)));
    }
}
