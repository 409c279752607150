//! The four kinds that many ZServices share, and the settings that stage a change to one of them.

use k8s_openapi::api::apps::v1::DeploymentStrategy;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{DNS_LABEL, DNS_NAME, IMAGE_PATH, count_or_percentage, free_form};
use super::{JobOptions, SharedStatus};

pub(crate) const DEFAULT_MAIN_CONTAINER: &str = "main";

/// Declares a shared kind: all have the same status, printer columns and `rollout` field.
macro_rules! shared_kind {
    ($kind:tt, $plural:tt, $doc:tt, $(#[$attribute:meta])* struct $spec:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
        #[kube(
            group = "zelda.io",
            version = "v1alpha1",
            kind = $kind,
            plural = $plural,
            namespaced,
            category = "flotilla",
            doc = $doc,
            status = "SharedStatus",
            printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
            printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
            printcolumn(name = "Services", type_ = "integer", json_path = ".status.services"),
            printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updated"),
            printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"),
            printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
        )]
        #[serde(rename_all = "camelCase")]
        pub(crate) struct $spec {
            $($fields)*
            /// How a change to this object reaches the ZServices that use it.
            #[serde(default)]
            pub rollout: RolloutOptions,
        }
    };
}

shared_kind! {
    "ZRunTemplate", "zruntemplates", "A partial pod template and workload settings that many ZServices start from.",
    /// The settings to share. A block for another kind of workload is ignored.
    struct ZRunTemplateSpec {
        /// A partial pod template.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schemars(schema_with = "free_form")]
        pub template: Option<Value>,
        /// Name of the container that gets the ZService's image, command, environment and resources.
        #[serde(default = "main_container")]
        #[schemars(length(max = 63), pattern(DNS_LABEL))]
        pub main_container: String,
        /// Settings for Deployments.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub deployment: Option<DeploymentOptions>,
        /// Settings for Jobs. A ZService's own `job` fields win.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub job: Option<JobOptions>,
    }
}

shared_kind! {
    "ZProject", "zprojects", "An image repository in a ZRegistry.",
    /// Where the project's images are.
    struct ZProjectSpec {
        /// Name of the ZRegistry that holds the images.
        #[schemars(length(max = 253), pattern(DNS_NAME))]
        pub registry: String,
        /// Lower-case path of the repository, with no tag or digest. Defaults to the project's name.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 255), pattern(IMAGE_PATH))]
        pub repository: Option<String>,
        /// Pull policy of the main container, unless the template or `overrides` set one.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub pull_policy: Option<PullPolicy>,
    }
}

shared_kind! {
    "ZRegistry", "zregistries", "An image server and the Secrets that pull from it.",
    /// Where the server is. The controller never contacts it.
    struct ZRegistrySpec {
        /// `host[:port]`, with no scheme or slash. It must contain `.` or `:`, or be `localhost`.
        #[schemars(
            length(max = 259),
            pattern(r"^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?(\.[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?$"),
            extend("x-kubernetes-validations" = [{
                "rule": "self.contains('.') || self.contains(':') || self == 'localhost'",
                "message": "host must contain '.' or ':', or be localhost; a container runtime would take it for a path on its default registry",
            }])
        )]
        pub host: String,
        /// Lower-case path between the host and each repository.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 255), pattern(IMAGE_PATH))]
        pub path_prefix: Option<String>,
        /// Names of pull Secrets in this namespace.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(inner(length(max = 253), pattern(DNS_NAME)))]
        pub pull_secrets: Vec<String>,
    }
}

shared_kind! {
    "ZCustomHost", "zcustomhosts", "Entries for the hosts file of pods.",
    /// The entries to share.
    struct ZCustomHostSpec {
        /// Addresses and their names.
        #[schemars(length(min = 1, max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["ip"]))]
        pub host_aliases: Vec<HostAlias>,
    }
}

fn main_container() -> String {
    DEFAULT_MAIN_CONTAINER.into()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeploymentOptions {
    /// How pods are replaced. `Recreate` also makes a switch between Deployment and Pod delete the old one first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<DeploymentStrategy>")]
    pub strategy: Option<Value>,
    /// Seconds for which a new pod must be ready before it counts as available.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub min_ready_seconds: Option<i32>,
    /// Seconds without progress after which the Deployment is stalled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub progress_deadline_seconds: Option<i32>,
    /// Old ReplicaSets to keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub revision_history_limit: Option<i32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct HostAlias {
    /// An IPv4 or IPv6 address.
    #[schemars(length(max = 45), extend("x-kubernetes-validations" = [
        {"rule": "isIP(self)", "message": "must be an IPv4 or IPv6 address"},
    ]))]
    pub ip: String,
    /// DNS names that resolve to the address.
    #[schemars(length(min = 1, max = 32), inner(length(max = 253), pattern(DNS_NAME)))]
    pub hostnames: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RolloutOptions {
    /// ZServices that may be updating at once: a count, or a percentage of those that use this object, rounded up.
    #[schemars(schema_with = "count_or_percentage")]
    pub max_in_flight: IntOrString,
    /// The rollout halts when more ZServices than this have failed.
    #[schemars(range(min = 0))]
    pub max_failed: i32,
    /// Time for an admitted ZService to become Ready, such as `90s` or `10m`.
    #[schemars(
        length(max = 32),
        pattern(r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$"),
        extend("x-kubernetes-validations" = [{"rule": "duration(self) > duration('0s')", "message": "must be longer than zero"}])
    )]
    pub timeout: String,
    /// Admits no further ZServices.
    pub suspend: bool,
}

impl Default for RolloutOptions {
    fn default() -> Self {
        Self { max_in_flight: IntOrString::String("10%".into()), max_failed: 0, timeout: "10m".into(), suspend: false }
    }
}
