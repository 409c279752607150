//! ZService: the short description of one application.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::{EnvFromSource, EnvVar, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ZServiceStatus;
use super::schema::{DNS_LABEL, DNS_NAME, free_form, port_number_or_name};

/// What to run, and which shared objects of this namespace to combine it with.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "zelda.io",
    version = "v1alpha1",
    kind = "ZService",
    namespaced,
    shortname = "zsvc",
    category = "flotilla",
    doc = "One application. It becomes a Deployment, Job or Pod, and a Service for its ports.",
    status = "ZServiceStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    validation = Rule::new("size(self.metadata.name) <= 52 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')")
        .message("metadata.name must be at most 52 lower-case letters, digits or '-', start with a letter and not end with '-'"),
    printcolumn(name = "Kind", type_ = "string", json_path = ".spec.kind"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Image", type_ = "string", json_path = ".status.image", priority = 1),
    printcolumn(name = "Template", type_ = "string", json_path = ".spec.runTemplate", priority = 1),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = 1
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.project) != has(self.image)", "message": "set exactly one of project and image"},
    {
        "rule": "!has(self.project) || has(self.version) || has(self.digest)",
        "message": "project needs a version or a digest; there is no implicit latest",
        "fieldPath": ".version",
    },
    {
        "rule": "has(self.project) || !(has(self.version) || has(self.digest))",
        "message": "version and digest go only with project; put the tag or digest into image",
    },
    {"rule": "self.kind != 'Job' || self.replicas == 1", "message": "replicas must be 1 for kind Job; use job.parallelism", "fieldPath": ".replicas"},
    {"rule": "self.kind != 'Pod' || self.replicas <= 1", "message": "replicas must be 0 or 1 for kind Pod", "fieldPath": ".replicas"},
    {"rule": "self.kind == 'Job' || !has(self.job)", "message": "job is only for kind Job", "fieldPath": ".job"},
    {"rule": "self.kind != 'Job' || !has(self.service)", "message": "a Job gets no Service; remove service", "fieldPath": ".service"},
    {
        "rule": "!has(self.ports) || self.ports.all(p, !has(p.nodePort)) || (has(self.service) && self.service.type in ['NodePort', 'LoadBalancer'])",
        "message": "nodePort needs service.type NodePort or LoadBalancer",
        "fieldPath": ".ports",
    },
]))]
pub(crate) struct ZServiceSpec {
    /// Number of pods. Must be 1 for a Job, and 0 or 1 for a Pod.
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// Stops all writes to the children. Status keeps updating, and deletion still works.
    #[serde(default)]
    pub suspend: bool,
    #[serde(flatten)]
    pub definition: Definition,
}

fn one() -> i32 {
    1
}

// The part of the spec that is rendered and saved in a revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Definition {
    /// The kind of workload. It may be changed.
    #[serde(default)]
    pub kind: WorkloadKind,
    /// Name of the ZProject that gives the image. Set this or `image`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub project: Option<String>,
    /// A full image reference. Set this or `project`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(r"^\S+$"))]
    pub image: Option<String>,
    /// Image tag. `project` needs this, `digest` or both.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$"))]
    pub version: Option<String>,
    /// Image digest: `sha256:` and 64 hex digits. Only with `project`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^sha256:[0-9a-f]{64}$"))]
    pub digest: Option<String>,
    /// Name of the ZRunTemplate to start from.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub run_template: Option<String>,
    /// Names of ZCustomHosts whose aliases the pods get. Later ones win.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 253), pattern(DNS_NAME)))]
    pub custom_hosts: Vec<String>,
    /// Name of the ServiceAccount to run as. The Secrets that it lists become pull secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub user: Option<String>,
    /// Entrypoint of the main container. Replaces the template's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// Arguments of the main container. They replace the template's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Vec<String>>,
    /// Environment of the main container, merged with the template's by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<EnvVar>")]
    pub env: Vec<Value>,
    /// Sources of environment variables for the main container. They replace the template's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<EnvFromSource>>")]
    pub env_from: Option<Vec<Value>>,
    /// Requests and limits of the main container, merged with the template's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<ResourceRequirements>")]
    pub resources: Option<Value>,
    /// A partial pod template, merged last. `$patch: delete` removes a map or a keyed list item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub overrides: Option<Value>,
    /// Ports of the Service. Without ports there is no Service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["port", "protocol"],
        "x-kubernetes-validations" = [{
            "rule": "self.all(p, !has(p.name) || self.exists_one(q, has(q.name) && q.name == p.name))",
            "message": "port names must be unique",
        }],
    ))]
    pub ports: Vec<Port>,
    /// How the ports are exposed. Not for a Job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceOptions>,
    /// Settings of the Job, over the template's. Only for a Job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobOptions>,
    /// When a Job, or a Pod that does not restart, runs again.
    #[serde(default)]
    pub run: RunOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum WorkloadKind {
    #[default]
    Deployment,
    Job,
    Pod,
}

impl fmt::Display for WorkloadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Port {
    /// The port that the Service listens on.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// The port's protocol.
    #[serde(default)]
    pub protocol: Protocol,
    /// Number or name of the pod's port. Defaults to `port`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "port_number_or_name")]
    pub target_port: Option<IntOrString>,
    /// The application protocol, as a hint for proxies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 316))]
    pub app_protocol: Option<String>,
    /// A fixed port on every node. Needs `service.type` NodePort or LoadBalancer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub node_port: Option<i32>,
    /// A unique name. Defaults to the protocol and port, as in `tcp-80`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15), pattern(DNS_LABEL))]
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ServiceOptions {
    /// The Service's type. `Headless` has no cluster IP, and `None` makes no Service.
    #[serde(default, rename = "type")]
    pub type_: ServiceType,
    /// Annotations of the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
    Headless,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobOptions {
    /// Retries before the Job fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub backoff_limit: Option<i32>,
    /// Pods that must succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub completions: Option<i32>,
    /// Pods that may run at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub parallelism: Option<i32>,
    /// Seconds after which an unfinished Job fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub active_deadline_seconds: Option<i64>,
    /// Seconds after which a finished Job is deleted. Its result stays in the ZService's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
}

impl JobOptions {
    /// These options, with the gaps filled from `base`.
    pub(crate) fn over(self, base: Self) -> Self {
        Self {
            backoff_limit: self.backoff_limit.or(base.backoff_limit),
            completions: self.completions.or(base.completions),
            parallelism: self.parallelism.or(base.parallelism),
            active_deadline_seconds: self.active_deadline_seconds.or(base.active_deadline_seconds),
            ttl_seconds_after_finished: self.ttl_seconds_after_finished.or(base.ttl_seconds_after_finished),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunOptions {
    /// Any text. Changing it starts a new run, or restarts the pods of a long-running service.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub id: Option<String>,
    /// `OnSpecChange` also runs again when a field that shapes the pod changes; `Manual` only when `id` does.
    #[serde(default)]
    pub policy: RunPolicy,
    /// What a new run does about an unfinished one: `Wait` for it, or `Replace` it.
    #[serde(default)]
    pub on_change: OnChange,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum RunPolicy {
    #[default]
    OnSpecChange,
    Manual,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum OnChange {
    #[default]
    Wait,
    Replace,
}
