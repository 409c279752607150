//! `SpokeCluster`: a cluster that replicas are written to.

use common::conditions::Conditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DeletionPolicy, KindName, NAME_PATTERN, NAMESPACE_PATTERN, is_false};

/// A cluster that ReplicationRules copy objects to.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flotilla.dev",
    version = "v1alpha1",
    kind = "SpokeCluster",
    doc = "A cluster that ReplicationRules copy objects to.",
    namespaced,
    status = "SpokeStatus",
    category = "flotilla",
    shortname = "spoke",
    shortname = "spokes",
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.serverVersion"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = 1,
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SpokeSpec {
    /// The Secret, in this namespace, that holds the cluster's kubeconfig.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubeconfig_secret_ref: Option<SecretRef>,
    /// Other hub namespaces whose rules may use this spoke.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), inner(pattern(NAMESPACE_PATTERN)))]
    pub allowed_rule_namespaces: Vec<String>,
    /// What rules may write on this spoke. Everything, if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow: Option<Allow>,
    /// `Delete` removes the replicas when this object is deleted; `Orphan` leaves them.
    #[serde(default = "orphan")]
    pub deletion_policy: DeletionPolicy,
    /// How long a deletion waits for this spoke while it is unreachable: a duration such as `15m`, or `Never`.
    #[serde(default = "fifteen_minutes")]
    #[schemars(length(max = 32), pattern(r"^(Never|0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$"))]
    pub abandon_after: String,
    /// Stops all requests to the spoke. Deletions treat it as unreachable.
    #[serde(default, skip_serializing_if = "is_false")]
    #[schemars(extend("default" = false))]
    pub suspend: bool,
}

/// Where a kubeconfig is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SecretRef {
    /// The Secret's name. Defaults to the SpokeCluster's name followed by `-kubeconfig`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(NAME_PATTERN))]
    pub name: Option<String>,
    /// The key in the Secret. Defaults to `value` if the Secret has it, else `kubeconfig`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

/// Limits on what rules may write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Allow {
    /// Kinds, as `ConfigMap` for those of Kubernetes itself or `Certificate.cert-manager.io`. All, if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(pattern(r"^[A-Za-z][-A-Za-z0-9]*(\.[-a-z0-9.]+)?$")))]
    pub kinds: Option<Vec<String>>,
    /// Namespaces. All, if unset. When set, a cluster-scoped kind must be listed in `kinds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), inner(pattern(NAMESPACE_PATTERN)))]
    pub namespaces: Option<Vec<String>>,
}

/// The state of the connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SpokeStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, and `Reconciling` or `Stalled` while true.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The spoke's Kubernetes version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_version: Option<String>,
    /// The UID of the spoke's `kube-system` namespace, if the kubeconfig may read it.
    #[serde(default, rename = "clusterID", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// Rules that were deleted while the spoke was out of reach. Their replicas are removed when it returns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<Abandoned>,
}

/// Where a deleted rule may have left replicas.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Abandoned {
    /// The rule, as `namespace/name`.
    pub rule: String,
    /// The kinds that it copied.
    pub kinds: Vec<KindName>,
    /// The namespaces that it copied them to: `*` for any, none for cluster-scoped kinds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

fn orphan() -> DeletionPolicy {
    DeletionPolicy::Orphan
}

fn fifteen_minutes() -> String {
    "15m".to_owned()
}

impl SpokeCluster {
    pub(crate) fn secret_name(&self) -> String {
        let given = self.spec.kubeconfig_secret_ref.as_ref().and_then(|secret| secret.name.clone());
        given.unwrap_or_else(|| format!("{}-kubeconfig", self.metadata.name.as_deref().unwrap_or_default()))
    }

    /// The keys that may hold the kubeconfig, in order of preference.
    pub(crate) fn secret_keys(&self) -> Vec<String> {
        match self.spec.kubeconfig_secret_ref.as_ref().and_then(|secret| secret.key.clone()) {
            Some(key) => vec![key],
            None => vec!["value".to_owned(), "kubeconfig".to_owned()],
        }
    }

    /// Whether rules in this hub namespace may use the spoke.
    pub(crate) fn admits(&self, rule_namespace: &str) -> bool {
        self.metadata.namespace.as_deref() == Some(rule_namespace)
            || self.spec.allowed_rule_namespaces.iter().any(|allowed| allowed == rule_namespace)
    }

    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.status.as_ref()?.cluster_id.as_deref()
    }

    pub(crate) fn abandoned(&self) -> &[Abandoned] {
        self.status.as_ref().map_or(&[], |status| &status.abandoned)
    }
}
