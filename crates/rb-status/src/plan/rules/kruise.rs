//! Rules for OpenKruise's workloads.

use serde_json::json;

use super::members::{Member, Members, one_per};
use super::steps::Step::*;
use super::{Fields, Rule, RuleError, set_list};

const V1ALPHA1: &str = "apps.kruise.io/v1alpha1";
const REPLICAS: &[&str] = &["replicas", "readyReplicas", "updatedReplicas", "availableReplicas"];

pub(super) const RULES: &[Rule] = &[
    Rule {
        api_version: V1ALPHA1,
        kinds: &["CloneSet"],
        steps: &[
            Generation,
            Sum(REPLICAS),
            Sum(&["updatedReadyReplicas", "expectedUpdatedReplicas"]),
            LastText(&["updateRevision", "currentRevision", "labelSelector"]),
        ],
    },
    Rule {
        api_version: V1ALPHA1,
        kinds: &["DaemonSet"],
        steps: &[
            Generation,
            Sum(&["currentNumberScheduled", "desiredNumberScheduled", "updatedNumberScheduled"]),
            Sum(&["numberAvailable", "numberUnavailable", "numberMisscheduled", "numberReady"]),
            LastText(&["daemonSetHash"]),
        ],
    },
    Rule {
        api_version: V1ALPHA1,
        kinds: &["UnitedDeployment"],
        steps: &[Generation, Sum(REPLICAS), Sum(&["unavailableReplicas"]), Custom(last_condition_of_each_type)],
    },
    Rule {
        api_version: V1ALPHA1,
        kinds: &["SidecarSet"],
        steps: &[Replace, Sum(&["matchedPods", "updatedPods", "readyPods"])],
    },
    Rule {
        api_version: V1ALPHA1,
        kinds: &["AdvancedCronJob"],
        steps: &[Join(&["active"]), Last(&["type", "lastScheduleTime"]), EmptyIfAbsent(&["type"])],
    },
    Rule {
        api_version: V1ALPHA1,
        kinds: &["BroadcastJob"],
        steps: &[
            Sum(&["active", "succeeded", "failed", "desired"]),
            Last(&["phase"]),
            EmptyIfAbsent(&["phase"]),
            Custom(broadcast_outcome),
        ],
    },
    Rule {
        api_version: "apps.kruise.io/v1beta1",
        kinds: &["StatefulSet"],
        steps: &[
            Generation,
            Sum(REPLICAS),
            Sum(&["currentReplicas", "updatedReadyReplicas"]),
            LastText(&["updateRevision", "currentRevision"]),
        ],
    },
];

fn last_condition_of_each_type(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let conditions = one_per("type", members.conditions(), |_, _| true);
    if !conditions.is_empty() {
        set_list(status, "conditions", conditions);
    }
    Ok(())
}

fn broadcast_outcome(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let ended_as = |member: &Member, outcome| member.true_conditions(&["Complete", "Failed"]).next() == Some(outcome);
    let outcome = match members.clusters(", ", |member| ended_as(member, "Failed")) {
        Some(clusters) => Some(("Failed", "JobFailed", format!("Job executed failed in member clusters: {clusters}"))),
        None => members
            .all(|member| ended_as(member, "Complete"))
            .then(|| ("Completed", "Completed", "Job completed".into())),
    };
    let condition =
        |(kind, reason, message)| json!({"type": kind, "status": "True", "reason": reason, "message": message});
    set_list(status, "conditions", outcome.into_iter().map(condition).collect());
    Ok(())
}
