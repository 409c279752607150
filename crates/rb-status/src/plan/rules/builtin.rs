//! Rules for Kubernetes' own kinds. Zeros are written only where the API server prints them.

use k8s_openapi::api::apps::v1::{DaemonSetStatus, DeploymentStatus, ReplicaSetStatus, StatefulSetStatus};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerStatus;
use k8s_openapi::api::batch::v1::{CronJobStatus, JobStatus};
use k8s_openapi::api::core::v1::{PersistentVolumeClaimStatus, PersistentVolumeStatus, PodStatus, ServiceStatus};
use k8s_openapi::api::networking::v1::IngressStatus;
use k8s_openapi::api::policy::v1::PodDisruptionBudgetStatus;
use serde_json::{Value, json};

use super::members::{Members, entries, list, text, typed};
use super::steps::Step::*;
use super::{Fields, Rule, RuleError, job, load_balancer, set, set_list};

const PENDING: &str = "Pending";

pub(super) const RULES: &[Rule] = &[
    Rule {
        api_version: "apps/v1",
        kinds: &["Deployment"],
        steps: &[
            Typed(typed::<DeploymentStatus>),
            Generation,
            SumOrOmit(&["replicas", "readyReplicas", "updatedReplicas", "availableReplicas", "unavailableReplicas"]),
        ],
    },
    Rule {
        api_version: "apps/v1",
        kinds: &["ReplicaSet"],
        steps: &[
            Typed(typed::<ReplicaSetStatus>),
            Generation,
            Sum(&["replicas"]),
            SumOrOmit(&["readyReplicas", "availableReplicas"]),
        ],
    },
    Rule {
        api_version: "apps/v1",
        kinds: &["DaemonSet"],
        steps: &[
            Typed(typed::<DaemonSetStatus>),
            Generation,
            Sum(&["currentNumberScheduled", "desiredNumberScheduled", "numberMisscheduled", "numberReady"]),
            SumOrOmit(&["updatedNumberScheduled", "numberAvailable", "numberUnavailable"]),
        ],
    },
    Rule {
        api_version: "apps/v1",
        kinds: &["StatefulSet"],
        steps: &[
            Typed(typed::<StatefulSetStatus>),
            Generation,
            Sum(&["replicas", "availableReplicas"]),
            SumOrOmit(&["readyReplicas", "currentReplicas", "updatedReplicas"]),
        ],
    },
    Rule {
        api_version: "v1",
        kinds: &["Service"],
        steps: &[
            UntouchedIf(|members, _| members.input.template.spec_type.as_deref() != Some("LoadBalancer")),
            Typed(typed::<ServiceStatus>),
            Replace,
            Custom(load_balancer::unite),
            ServerFills(|name, value| name == "ipMode" && value == "VIP"),
        ],
    },
    Rule {
        api_version: "networking.k8s.io/v1",
        kinds: &["Ingress"],
        steps: &[Typed(typed::<IngressStatus>), Replace, Custom(load_balancer::unite)],
    },
    Rule {
        api_version: "batch/v1",
        kinds: &["Job"],
        steps: &[UntouchedIf(job::is_finished), Typed(typed::<JobStatus>), Custom(job::aggregate)],
    },
    Rule {
        api_version: "batch/v1",
        kinds: &["CronJob"],
        steps: &[Typed(typed::<CronJobStatus>), Join(&["active"]), Latest(&["lastScheduleTime", "lastSuccessfulTime"])],
    },
    Rule {
        api_version: "v1",
        kinds: &["Pod"],
        steps: &[
            UntouchedIf(|members, _| members.input.items.is_empty()),
            Typed(typed::<PodStatus>),
            Replace,
            Custom(pod),
            ServerFills(|name, _| name == "qosClass"),
        ],
    },
    Rule {
        api_version: "v1",
        kinds: &["PersistentVolume"],
        steps: &[
            Typed(typed::<PersistentVolumeStatus>),
            Replace,
            Custom(volume),
            ServerFills(|name, _| name == "lastPhaseTransitionTime"),
        ],
    },
    Rule {
        api_version: "v1",
        kinds: &["PersistentVolumeClaim"],
        steps: &[
            Typed(typed::<PersistentVolumeClaimStatus>),
            Replace,
            Custom(claim),
            ServerFills(|name, value| name == "phase" && value == PENDING),
        ],
    },
    Rule {
        api_version: "policy/v1",
        kinds: &["PodDisruptionBudget"],
        steps: &[
            Typed(typed::<PodDisruptionBudgetStatus>),
            Replace,
            Sum(&["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"]),
            Custom(disrupted_pods),
        ],
    },
    Rule {
        api_version: "autoscaling/v2",
        kinds: &["HorizontalPodAutoscaler"],
        steps: &[
            Typed(typed::<HorizontalPodAutoscalerStatus>),
            Replace,
            Sum(&["desiredReplicas"]),
            SumOrOmit(&["currentReplicas"]),
            ServerFills(|name, _| name == "currentMetrics"),
        ],
    },
];

/// The first of `phases` that any member is in. A member without status is pending.
fn first_phase(members: &Members, phases: &[&'static str]) -> Option<&'static str> {
    let is_held = |phase: &&str| {
        (*phase == PENDING && members.some_are_silent()) || members.texts("phase").any(|held| held == *phase)
    };
    phases.iter().copied().find(is_held)
}

fn pod(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    set(status, "phase", first_phase(members, &["Failed", PENDING, "Running", "Succeeded"]));
    let anonymous = |container: &Value| {
        json!({
            "ready": container["ready"] == true, "state": container.get("state").unwrap_or(&json!({})),
            "name": "", "image": "", "imageID": "", "lastState": {}, "restartCount": 0,
        })
    };
    for field in ["containerStatuses", "initContainerStatuses"] {
        set_list(status, field, members.values(field).flat_map(list).map(anonymous).collect());
    }
    Ok(())
}

fn volume(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let phase = first_phase(members, &["Failed", PENDING, "Available", "Bound", "Released"]);
    status.insert("phase".into(), phase.unwrap_or(PENDING).into());
    Ok(())
}

fn claim(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let phases = || members.reporting.iter().map(|member| text(&member.status["phase"]));
    let phase = phases()
        .find(|phase| *phase == "Lost")
        .or_else(|| phases().rfind(|phase| *phase != "Bound"))
        .or_else(|| phases().next());
    set(status, "phase", phase.or(Some(PENDING)).filter(|phase| !phase.is_empty()));
    Ok(())
}

fn disrupted_pods(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let pods = members.reporting.iter().flat_map(|member| {
        entries(&member.status["disruptedPods"]).map(|(pod, time)| (format!("{}/{pod}", member.cluster), time.clone()))
    });
    set(status, "disruptedPods", Some(pods.collect::<Fields>()).filter(|pods| !pods.is_empty()));
    Ok(())
}
