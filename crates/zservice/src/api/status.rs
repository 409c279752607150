//! What the controller reports. A ZService's status is also its memory of admissions and runs.

use std::fmt;

use common::conditions::Conditions;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::WorkloadKind;

/// The state of the live workload, and the controller's record of rollouts and runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ZServiceStatus {
    /// The generation that this status describes; -1 until the controller has seen the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, `Reconciling` and `Stalled` as kstatus reads them, and `UpToDate`.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The main container's image in the current revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Pods that exist and have not ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// Pods that are ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<i32>,
    /// Label selector of the pods, for the scale subresource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// True while the Deployment's count is left to a HorizontalPodAutoscaler that targets or targeted it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub external_scaling: bool,
    /// The counts remembered while `externalScaling` is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_counts: Option<ExternalCounts>,
    /// The live Deployment, Job or Pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<WorkloadRef>,
    /// Name of the ControllerRevision that holds the current render.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The versions of shared objects in the current revision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputVersion>,
    /// This ZService's part in rollouts of shared objects.
    #[serde(default, skip_serializing_if = "RolloutStatus::is_empty")]
    pub rollout: RolloutStatus,
    /// The latest run of a Job, or of a Pod that does not restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ExternalCounts {
    /// The Deployment's last count, used if it has to be created again.
    pub live: i32,
    /// `spec.replicas` when an autoscaler was last seen. Another value takes the count back.
    pub spec: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WorkloadRef {
    /// The workload's kind.
    pub kind: WorkloadKind,
    /// The workload's name.
    pub name: String,
    /// The workload's UID.
    pub uid: String,
    /// For a long-running Pod, a digest of the template that it was made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub(crate) enum InputKind {
    ZRunTemplate,
    ZProject,
    ZRegistry,
    ZCustomHost,
    ServiceAccount,
}

impl fmt::Display for InputKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct InputVersion {
    /// The shared object's kind.
    pub kind: InputKind,
    /// The shared object's name.
    pub name: String,
    /// A digest of its content, without `rollout`.
    pub hash: String,
}

impl InputVersion {
    pub(crate) fn is_of(&self, kind: InputKind, name: &str) -> bool {
        self.kind == kind && self.name == name
    }

    pub(crate) fn same_object(&self, other: &Self) -> bool {
        self.is_of(other.kind, &other.name)
    }
}

impl fmt::Display for InputVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RolloutStatus {
    /// The latest version of each shared object that a rollout let this ZService take.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub admitted: Vec<Admission>,
}

impl RolloutStatus {
    fn is_empty(&self) -> bool {
        self.admitted.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Admission {
    #[serde(flatten)]
    pub version: InputVersion,
    /// When it was admitted.
    pub time: Time,
    /// Whether the ZService was Ready before. Only then can it halt the rollout.
    pub was_ready: bool,
    /// Whether it counts against `maxInFlight` while `Pending`.
    pub slot: bool,
    /// How the ZService has fared. After being Ready it may become `Unsteady` by crashing, or `Relapsed` by stalling.
    pub state: AdmissionState,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum AdmissionState {
    Pending,
    Succeeded,
    Failed,
    Unsteady,
    Relapsed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    /// The run's number, from 1.
    pub number: i64,
    /// `Pending` until the object exists. `Lost` if it disappeared unfinished.
    pub phase: RunPhase,
    /// Whether the run is a Job or a Pod.
    pub kind: WorkloadKind,
    /// Name of the Job or Pod.
    pub name: String,
    /// UID of the Job or Pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// `spec.run.id` when it started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Name of the ControllerRevision that it was made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// When the Job or Pod was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_time: Option<Time>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// True once a long-running workload has followed it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum RunPhase {
    Pending,
    Running,
    Succeeded,
    Failed,
    Lost,
}

impl RunPhase {
    pub(crate) fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

/// How far the current version has spread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SharedStatus {
    /// The generation that this status describes; -1 until the controller has seen the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, `Reconciling` and `Stalled` as kstatus reads them.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// ZServices that use this object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub services: Option<i64>,
    /// ZServices that have taken the current version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated: Option<i64>,
    /// ZServices that hold a rollout slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<i64>,
    /// ZServices that were Ready and failed on the current version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<i64>,
    /// Names of the first ten of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_services: Vec<String>,
}
