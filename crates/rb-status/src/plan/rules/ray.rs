//! Rules for KubeRay's clusters, jobs and services.

use common::quantity::Quantity;

use super::members::{Members, entries, first_highest, rank};
use super::steps::Step::*;
use super::{Fields, Rule, RuleError, into_fields, set};

const V1: &str = "ray.io/v1";

pub(super) const RULES: &[Rule] = &[
    Rule {
        api_version: V1,
        kinds: &["RayCluster"],
        steps: &[
            Solo,
            Join(&["conditions"]),
            Sum(&["readyWorkerReplicas", "availableWorkerReplicas", "desiredWorkerReplicas"]),
            Sum(&["minWorkerReplicas", "maxWorkerReplicas"]),
            Latest(&["lastUpdateTime"]),
            First(&["endpoints", "head"]),
            // No state outranks another, so the first is taken.
            Highest { field: "state", with: &["stateTransitionTimes"], ranks: &[] },
            Custom(desired_resources),
        ],
    },
    Rule {
        api_version: V1,
        kinds: &["RayJob"],
        steps: &[
            Solo,
            Highest {
                field: "jobDeploymentStatus",
                with: &["reason", "message"],
                ranks: &[
                    "",
                    "Initializing",
                    "Waiting",
                    "Suspending Suspended",
                    "Retrying",
                    "Running",
                    "Complete",
                    "ValidationFailed",
                    "Failed",
                ],
            },
            Custom(job_status),
        ],
    },
    Rule {
        api_version: V1,
        kinds: &["RayService"],
        steps: &[
            Solo,
            Join(&["conditions"]),
            Sum(&["numServeEndpoints"]),
            Latest(&["lastUpdateTime"]),
            Greatest(&["observedGeneration"]),
            Custom(service_statuses),
        ],
    },
];

fn sum_quantities(members: &Members, field: &str) -> Result<Quantity, RuleError> {
    let mut total = Quantity::default();
    for member in &members.reporting {
        let Some(value) = member.status.get(field).filter(|value| *value != "") else { continue };
        let quantity = Quantity::from_json(value).map_err(|error| member.invalid(format!("{field}: {error}")))?;
        // Karmada passes each partial sum on as text, which can change the family of its suffix.
        let sum = total.checked_add(quantity).and_then(|sum| sum.to_string().parse().ok());
        total = sum.ok_or_else(|| member.invalid(format!("{field} is too large")))?;
    }
    Ok(total)
}

fn desired_resources(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    for field in ["desiredCPU", "desiredMemory"] {
        status.insert(field.into(), sum_quantities(members, field)?.to_string().into());
    }
    for field in ["desiredGPU", "desiredTPU"] {
        let count = sum_quantities(members, field)?.millis() as f64 / 1000.0;
        status.insert(field.into(), count.to_string().into());
    }
    Ok(())
}

fn job_status(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    const RANKS: &[&str] = &["", "PENDING", "RUNNING", "SUCCEEDED", "STOPPED", "FAILED"];
    let reported = members.values("jobStatus").filter(|value| *value != "");
    set(status, "jobStatus", first_highest(reported, |value| rank(RANKS, value)).cloned());
    Ok(())
}

fn service_statuses(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    const ACTIVE: &str = "activeServiceStatus";
    const PENDING: &str = "pendingServiceStatus";
    const APPLICATIONS: &str = "applicationStatuses";
    const RANKS: &[&str] = &["RUNNING", "NOT_STARTED", "DEPLOYING", "DELETING", "UNHEALTHY", "DEPLOY_FAILED"];

    let some_are_down = members.values("serviceStatus").any(|value| value == "");
    status.insert("serviceStatus".into(), if some_are_down { "" } else { "Running" }.into());
    if let Some(pending) = members.values(PENDING).next() {
        status.insert(PENDING.into(), pending.clone());
    }
    if let Some(first) = members.values(ACTIVE).next() {
        let mut worst = Fields::new();
        for (name, application) in members.values(ACTIVE).flat_map(|active| entries(&active[APPLICATIONS])) {
            if worst.get(name).is_none_or(|known| rank(RANKS, &application["status"]) > rank(RANKS, &known["status"])) {
                worst.insert(name.clone(), application.clone());
            }
        }
        let mut active = into_fields(first.clone());
        active.insert(APPLICATIONS.into(), worst.into());
        status.insert(ACTIVE.into(), active.into());
    }
    Ok(())
}
