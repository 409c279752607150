//! Rules for the Flink and Spark operators.

use serde_json::json;

use super::members::{Members, first_highest, rank};
use super::steps::Step::*;
use super::{Fields, Rule, RuleError, set};

const SPARK_TIMES: &[&str] = &["lastSubmissionAttemptTime", "terminationTime"];

pub(super) const RULES: &[Rule] = &[
    Rule { api_version: "flink.apache.org/v1beta1", kinds: &["FlinkDeployment"], steps: &[Custom(flink_deployment)] },
    Rule {
        api_version: "sparkoperator.k8s.io/v1beta2",
        kinds: &["SparkApplication"],
        steps: &[
            Solo,
            Sum(&["executionAttempts", "submissionAttempts"]),
            Unite(&["executorState"]),
            Latest(SPARK_TIMES),
            EmptyIfAbsent(SPARK_TIMES),
            Custom(spark_state),
        ],
    },
];

/// A Flink job runs in one cluster at a time, so one member speaks for all.
fn flink_deployment(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let blank = json!({"error": "", "jobManagerDeploymentStatus": "", "lifecycleState": "", "observedGeneration": 0});
    let source = members.reporting.last().map_or(&blank, |member| &member.status);
    for field in [
        "clusterInfo",
        "error",
        "jobManagerDeploymentStatus",
        "jobStatus",
        "lifecycleState",
        "observedGeneration",
        "reconciliationStatus",
        "taskManager",
    ] {
        set(status, field, source.get(field).cloned());
    }
    Ok(())
}

fn spark_state(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    const FIELD: &str = "applicationState";
    const RANKS: &[&str] = &[
        "UNKNOWN",
        "SUBMITTED PENDING_RERUN",
        "COMPLETED",
        "SUSPENDING SUSPENDED",
        "RUNNING RESUMING SUCCEEDING",
        "INVALIDATING",
        "FAILING FAILED SUBMISSION_FAILED",
    ];
    set(status, FIELD, first_highest(members.values(FIELD), |state| rank(RANKS, &state["state"])).cloned());
    Ok(())
}
