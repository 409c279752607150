//! `ReplicationRule`: which objects go to which spokes.

use common::conditions::Conditions;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DeletionPolicy, KindName, NAME_PATTERN, NAMESPACE_PATTERN, is_false};

/// Copies objects from this cluster to spokes and keeps the copies equal to them.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flotilla.dev",
    version = "v1alpha1",
    kind = "ReplicationRule",
    doc = "Copies objects from this cluster to spokes and keeps the copies equal to them.",
    namespaced,
    status = "RuleStatus",
    category = "flotilla",
    shortname = "rrule",
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Sources", type_ = "integer", json_path = ".status.summary.sources"),
    printcolumn(name = "Spokes", type_ = "integer", json_path = ".status.summary.spokes"),
    printcolumn(name = "Synced", type_ = "integer", json_path = ".status.summary.spokesSynced"),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Behind", type_ = "string", json_path = ".status.behind"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = 1,
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RuleSpec {
    /// The ServiceAccount, in this namespace, that must be allowed to read the sources.
    #[serde(default = "default_account")]
    #[schemars(pattern(NAME_PATTERN))]
    pub service_account_name: String,
    /// The objects to copy.
    #[schemars(length(min = 1, max = 32))]
    pub sources: Vec<SourceSpec>,
    /// The SpokeClusters to copy them to.
    pub spokes: SpokeChoice,
    /// The namespaces that replicas go to. Each source's own, if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<TargetSpec>,
    /// When a replica's name is taken by another object: `Skip` leaves and reports it, `Adopt` takes it over.
    #[serde(default)]
    pub conflict_policy: ConflictPolicy,
    /// Deletes replicas that are no longer wanted.
    #[serde(default = "yes")]
    pub prune: bool,
    /// Allows deleting a replicated Namespace or CustomResourceDefinition, and so everything in it.
    #[serde(default, skip_serializing_if = "is_false")]
    #[schemars(extend("default" = false))]
    pub prune_cascading: bool,
    /// What happens to the replicas when the rule is deleted or a spoke stops matching.
    #[serde(default = "delete")]
    pub deletion_policy: DeletionPolicy,
    /// Stops writing and pruning. Deleting the rule still cleans up.
    #[serde(default, skip_serializing_if = "is_false")]
    #[schemars(extend("default" = false))]
    pub suspend: bool,
}

/// Objects of one kind in one namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.names) != has(self.selector)", "message": "set exactly one of names and selector"}
]))]
pub(crate) struct SourceSpec {
    #[serde(flatten)]
    pub kind: KindName,
    /// The hub namespace to read. Defaults to the rule's; leave it unset for a cluster-scoped kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
    /// The objects' names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024), inner(length(min = 1, max = 253), pattern(r"^[^/%]+$")))]
    pub names: Option<Vec<String>>,
    /// Chooses objects by label. `{}` chooses all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// JSON pointers, such as `/spec/replicas`, to fields that are neither copied nor repaired.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 1024)))]
    pub ignore_paths: Vec<String>,
}

/// A choice of SpokeClusters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.names) != has(self.selector)", "message": "set exactly one of names and selector"}
]))]
pub(crate) struct SpokeChoice {
    /// The SpokeClusters' names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024), inner(pattern(NAME_PATTERN)))]
    pub names: Option<Vec<String>>,
    /// Chooses SpokeClusters by label. `{}` chooses all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The hub namespaces to look in. Defaults to the rule's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(pattern(NAMESPACE_PATTERN)))]
    pub namespaces: Vec<String>,
}

/// Where replicas of namespaced objects go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.namespaces) && has(self.namespaceSelector))",
    "message": "set at most one of namespaces and namespaceSelector"
}]))]
pub(crate) struct TargetSpec {
    /// The namespaces' names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), inner(pattern(NAMESPACE_PATTERN)))]
    pub namespaces: Option<Vec<String>>,
    /// Chooses namespaces by their labels on each spoke. `{}` chooses all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Creates a missing namespace. It gets no labels and is never deleted.
    #[serde(default = "yes")]
    pub create_namespace: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ConflictPolicy {
    #[default]
    Skip,
    Adopt,
}

/// How far the rule has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RuleStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, and `Reconciling` or `Stalled` while true.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Counts over all spokes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    /// For display: the first ten spokes that are behind, each with its reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind: Option<String>,
    /// Each spoke that the rule chooses or may still have replicas on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spokes: Vec<SpokeProgress>,
    /// The kinds and namespaces that may hold replicas.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inventory: Vec<InventoryEntry>,
}

/// Counts over all spokes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    /// Objects on the hub that the rule copies.
    pub sources: i64,
    /// Spokes that the rule chooses.
    pub spokes: i64,
    /// Chosen spokes that hold every replica.
    pub spokes_synced: i64,
    /// Replicas whose place is taken by another object.
    pub conflicts: i64,
}

/// The rule's state on one spoke.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SpokeProgress {
    /// The SpokeCluster's namespace.
    pub namespace: String,
    /// The SpokeCluster's name.
    pub name: String,
    /// Replicas known to equal their source.
    pub synced: i64,
    /// Replicas that the spoke should hold.
    pub desired: i64,
    /// `Synced`, or why the spoke is behind.
    pub reason: String,
    /// The five gravest problems.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<ProblemEntry>,
}

/// Why one object is not as it should be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ProblemEntry {
    /// The object's kind, namespace and name.
    pub object: String,
    /// One of the reasons of the `Ready` condition.
    pub reason: String,
    /// The cause and the cure.
    pub message: String,
}

/// Where replicas of one kind may be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct InventoryEntry {
    #[serde(flatten)]
    pub kind: KindName,
    /// Namespaces on the spokes: `*` for any, none for a cluster-scoped kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

fn default_account() -> String {
    "default".to_owned()
}

fn delete() -> DeletionPolicy {
    DeletionPolicy::Delete
}

fn yes() -> bool {
    true
}
