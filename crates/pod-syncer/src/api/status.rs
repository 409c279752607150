//! What pod-syncer reports about a tenant. The comments here become the CRD's descriptions.

use std::collections::{BTreeMap, BTreeSet};

use common::conditions::Conditions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The tenant's state as pod-syncer last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub(crate) struct VirtualClusterStatus {
    /// The generation that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// The value of the label flotilla.dev/tenant on this tenant's host copies.
    #[serde(default, rename = "tenantID", skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<String>,
    /// The pinned UID of the tenant's kube-system namespace.
    #[serde(default, rename = "clusterUID", skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<String>,
    /// The Kubernetes version of the tenant's API server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_version: Option<String>,
    /// Host addresses that the tenant's pods are given, and pod-syncer's ports for this tenant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoints: Option<Endpoints>,
    /// Objects by kind, under the kind's plural name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, Counts>,
    /// Pod status fields that the tenant's API server does not store. Their absence causes no write.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub dropped_pod_status_fields: BTreeSet<String>,
    /// Ready, Connected, DeletionsHeld, APIAddressUsable, DNSAvailable, KubeletAPIAvailable and NetworkIsolated.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Endpoints {
    /// Where pods reach the tenant's API server.
    #[serde(default, rename = "apiIP", skip_serializing_if = "Option::is_none")]
    pub api_ip: Option<String>,
    /// The pods' name server.
    #[serde(default, rename = "dnsIP", skip_serializing_if = "Option::is_none")]
    pub dns_ip: Option<String>,
    /// The port on which each replica serves this tenant's DNS, over UDP and TCP.
    #[serde(default, rename = "dnsPort", skip_serializing_if = "Option::is_none")]
    pub dns_port: Option<i32>,
    /// The port on which each replica serves this tenant's kubelet API.
    #[serde(default, rename = "kubeletPort", skip_serializing_if = "Option::is_none")]
    pub kubelet_port: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Counts {
    /// Copies on the host.
    pub synced: u32,
    /// Tenant objects that were refused, or whose last change was.
    pub refused: u32,
    /// Copies whose deletion waits for confirmation.
    pub held: u32,
}
