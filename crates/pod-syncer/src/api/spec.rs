//! What an administrator says about a tenant. The comments here become the CRD's descriptions.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1::Toleration, networking::v1::NetworkPolicyPeer};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::VirtualClusterStatus;

/// A tenant: a Kubernetes API server whose pods run in this object's namespace.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flotilla.dev",
    version = "v1alpha1",
    kind = "VirtualCluster",
    namespaced,
    status = "VirtualClusterStatus",
    shortname = "vc",
    category = "flotilla",
    doc = "A tenant: a Kubernetes API server whose pods run in this object's namespace.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.serverVersion"}"#,
    printcolumn = r#"{"name":"Pods","type":"integer","jsonPath":".status.counts.pods.synced"}"#,
    printcolumn = r#"{"name":"Refused","type":"integer","jsonPath":".status.counts.pods.refused"}"#,
    printcolumn = r#"{"name":"Held","type":"integer","jsonPath":".status.counts.pods.held"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VirtualClusterSpec {
    /// The Secret, in this namespace, that holds the tenant's kubeconfig.
    pub kubeconfig_secret_ref: SecretKeyRef,
    /// Stops syncing. Node leases and service account tokens stay fresh; DNS and the kubelet API go on.
    #[serde(default)]
    pub paused: bool,
    /// What becomes of the host copies when this object is deleted: RetainVolumes removes all but volume claims, Delete all, Orphan none.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Who picks a pod's node: Host, or Tenant if the tenant runs a scheduler.
    #[serde(default)]
    pub scheduling: Scheduling,
    /// Where pods reach the tenant's API server. The default is the server in the kubeconfig.
    #[serde(default)]
    pub api: ApiAccess,
    /// How pods resolve names.
    #[serde(default)]
    pub dns: Dns,
    /// How the tenant's API server reaches pod-syncer for logs, exec, attach and port-forward.
    #[serde(default)]
    pub kubelet: Kubelet,
    /// Where the tenant's pods may run.
    #[serde(default)]
    pub nodes: Nodes,
    /// How the tenant's class names become the host's.
    #[serde(default)]
    pub classes: Classes,
    /// Which objects are copied to the host.
    #[serde(default)]
    pub sync: SyncScope,
    /// Labels and annotations that reach the host unchanged.
    #[serde(default)]
    pub metadata: PassedMetadata,
    /// What the tenant may ask of the host.
    #[serde(default)]
    pub policy: Policy,
    /// The tenant's share of the host's network.
    #[serde(default)]
    pub network: Network,
    /// Upper bounds for this tenant. The process's flags cap each one.
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key that holds the kubeconfig.
    #[serde(default = "default_kubeconfig_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

pub(crate) fn default_kubeconfig_key() -> String {
    "kubeconfig".into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum DeletionPolicy {
    #[default]
    RetainVolumes,
    Delete,
    Orphan,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Scheduling {
    #[default]
    Host,
    Tenant,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ApiAccess {
    /// A host Service in front of the tenant's API server. It takes precedence over address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_ref: Option<ServiceRef>,
    /// An IP address or DNS name of the tenant's API server that pods can reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The port at that Service or address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// What KUBERNETES_SERVICE_HOST holds: Name (kubernetes.default.svc), or IP, which must be in the server's certificate.
    pub advertise: Advertise,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ServiceRef {
    /// The Service's name.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The Service's namespace. The default is this object's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Advertise {
    #[default]
    Name,
    #[serde(rename = "IP")]
    Ip,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Dns {
    /// BuiltIn points pods at pod-syncer's name server; Tenant at the copy of its kube-system/kube-dns Service.
    pub mode: DnsMode,
    /// The tenant's cluster domain.
    #[schemars(length(min = 1, max = 180), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub cluster_domain: String,
}

impl Default for Dns {
    fn default() -> Self {
        Self { mode: DnsMode::default(), cluster_domain: "cluster.local".into() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum DnsMode {
    #[default]
    BuiltIn,
    Tenant,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Kubelet {
    /// The address of the tenant's Nodes: an IP address or DNS name that leads to pod-syncer. The default is the cluster IP of the tenant's host Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// A Secret, in this namespace, with the CA of callers' certificates. The default is the tenant's own client CA.
    #[serde(rename = "clientCASecretRef", skip_serializing_if = "Option::is_none")]
    pub client_ca_secret_ref: Option<AuthorityRef>,
    /// A Secret, in this namespace, with the tls.crt and tls.key to serve. The default is a self-signed certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving_cert_secret_ref: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct AuthorityRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key that holds the CA's certificates, in PEM.
    #[serde(default = "default_authority_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

fn default_authority_key() -> String {
    "ca.crt".into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SecretRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Nodes {
    /// The host nodes that the tenant may use: a label selector, or a plain map of labels. Empty means all.
    pub selector: NodeSelector,
    /// Tolerations added to every pod.
    pub tolerations: Vec<Toleration>,
    /// Taint keys that the tenant's pods may tolerate, besides not-ready and unreachable.
    pub allowed_toleration_keys: Vec<String>,
    /// Which nodes the tenant sees: InUse (those that run its pods) or All eligible ones, which DaemonSets need.
    pub sync: NodeSync,
}

// A plain map is accepted too: pruned to an empty label selector, it would silently open every node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeSelector {
    /// Labels that a node must have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that a node must meet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<NodeRequirement>,
    #[serde(flatten)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub plain: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct NodeRequirement {
    /// The label's key.
    pub key: String,
    /// How the label is compared with the values.
    pub operator: Operator,
    /// The values for In and NotIn.
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum NodeSync {
    #[default]
    InUse,
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Classes {
    /// Priority classes. An unmapped name gets the default.
    pub priority: ClassMapping,
    /// Runtime classes. An unmapped name is refused.
    pub runtime: ClassMapping,
    /// Storage classes. An unmapped name is refused; a claim that names none gets the default, or else the host's.
    pub storage: ClassMapping,
    /// Ingress classes. An unmapped name is refused.
    pub ingress: ClassMapping,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ClassMapping {
    /// From the tenant's class name to the host's.
    pub map: BTreeMap<String, String>,
    /// The host class of an object that names none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// The host class of every object, whatever it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SyncScope {
    /// Referenced copies a ConfigMap while a synced object refers to it; All copies every one.
    pub config_maps: Scope,
    /// Referenced copies a Secret while a synced object refers to it; All copies every one.
    pub secrets: Scope,
    /// Copies Ingresses whose hosts are in policy.ingressHosts.
    pub ingresses: bool,
    /// Copies NetworkPolicies.
    pub network_policies: bool,
    /// Copies PodDisruptionBudgets, so that evictions on the host respect them.
    pub pod_disruption_budgets: bool,
    /// Further namespaced kinds to copy. Each must be installed on both sides and allowed by --allow-custom-resource.
    #[schemars(length(max = 64))]
    pub custom_resources: Vec<CustomResourceSync>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CustomResourceSync {
    /// The API group, such as cert-manager.io.
    pub group: String,
    /// A version that both sides serve.
    pub version: String,
    /// The kind, such as Certificate.
    pub kind: String,
    /// Fields that name another object in the same namespace. Any other reference reaches the host unchanged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
    /// Fields that hold a label selector or a plain map of labels, such as spec.selector.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub selector_paths: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Reference {
    /// Where the name is, such as spec.secretName or spec.routes[*].service.name.
    pub path: String,
    /// The kind that it names. A Secret or ConfigMap is copied while it is referred to.
    pub kind: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Scope {
    #[default]
    Referenced,
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PassedMetadata {
    /// Label keys, or prefixes ending in / or *.
    pub pass_labels: Vec<String>,
    /// Annotation keys, or prefixes ending in / or *.
    pub pass_annotations: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Policy {
    /// The Pod Security level that every pod must meet. The flag --max-pod-security caps it.
    pub pod_security: SecurityLevel,
    /// The Service types that are copied. ClusterIP, which covers headless Services, always is.
    pub service_types: Vec<ServiceType>,
    /// Addresses or CIDRs that Services may use as externalIPs and loadBalancerIP.
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    /// CIDRs that EndpointSlices may point at, besides the tenant's own pods.
    #[serde(rename = "endpointCIDRs")]
    pub endpoint_cidrs: Vec<String>,
    /// Hosts that Ingresses may serve: a name, *.domain for the names one label below it, or * for all and for rules without a host.
    pub ingress_hosts: Vec<String>,
    /// CSI drivers that pods may use in inline volumes.
    #[serde(rename = "inlineCSIDrivers")]
    pub inline_csi_drivers: Vec<String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            pod_security: SecurityLevel::default(),
            service_types: vec![ServiceType::ClusterIP],
            external_ips: Vec::new(),
            endpoint_cidrs: Vec::new(),
            ingress_hosts: Vec::new(),
            inline_csi_drivers: Vec::new(),
        }
    }
}

// Ordered by how much a level allows.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SecurityLevel {
    Restricted,
    #[default]
    Baseline,
    Privileged,
}

impl std::fmt::Display for SecurityLevel {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Restricted => "restricted",
            Self::Baseline => "baseline",
            Self::Privileged => "privileged",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ServiceType {
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Network {
    /// The part of the host's Service range that belongs to the tenant. A cluster IP inside it is the same on both sides.
    #[serde(default, rename = "serviceCIDR", skip_serializing_if = "Option::is_none")]
    pub service_cidr: Option<String>,
    /// If set, even to {}, pods reach only each other, the tenant's API server, its DNS and the peers listed here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Isolation {
    /// Who else may connect to the tenant's pods: NetworkPolicy peers, in the host's terms.
    pub ingress_from: Vec<NetworkPolicyPeer>,
    /// Addresses or CIDRs that the tenant's pods may connect to.
    #[serde(rename = "egressCIDRs")]
    pub egress_cidrs: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Limits {
    /// Host pods that have not finished.
    pub pods: u32,
    /// Host copies of all kinds.
    pub objects: u32,
    /// Requests a second to the host. Unset or 0 means no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qps: Option<u32>,
    /// Objects of one kind that are worked on at once.
    #[schemars(range(min = 1))]
    pub workers: u32,
    /// Log, exec, attach and port-forward streams that are open at once on one replica.
    pub streams: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { pods: 10_000, objects: 100_000, qps: None, workers: 16, streams: 50 }
    }
}
