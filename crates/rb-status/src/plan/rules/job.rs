//! The rule for Jobs, whose status the API server validates more strictly than any other.
//!
//! It refuses `Failed` without `FailureTarget`, `Complete` without `SuccessCriteriaMet` and a completion time, a
//! finished Job that is active or never started, a counter that goes down, and any of these conditions going away.

use serde_json::Value;

use super::members::{Member, Members, list, text};
use super::{Fields, RuleError, set, set_list};

const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";
const FAILURE_TARGET: &str = "FailureTarget";
const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";

fn true_condition<'a>(status: &'a Fields, kind: &str) -> Option<&'a Value> {
    list(status.get("conditions")?).iter().find(|condition| condition["type"] == kind && condition["status"] == "True")
}

pub(super) fn is_finished(_: &Members, status: &Fields) -> bool {
    true_condition(status, COMPLETE).or(true_condition(status, FAILED)).is_some()
}

fn ended_as(member: &Member, outcome: &str) -> bool {
    member.true_conditions(&[COMPLETE, FAILED]).next() == Some(outcome)
}

pub(super) fn aggregate(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let old = std::mem::take(status);
    for counter in ["succeeded", "failed"] {
        let count = members.sum(counter)?.as_i64().max(old.get(counter).and_then(Value::as_i64));
        set(status, counter, count.filter(|count| *count != 0));
    }
    let failure = match members.clusters(",", |member| ended_as(member, FAILED)) {
        Some(clusters) => Some(format!("Job executed failed in member clusters {clusters}")),
        None => true_condition(&old, FAILURE_TARGET).map(|condition| text(&condition["message"]).into()),
    };
    // Completion cannot be taken back, so it waits for clusters whose Work does not exist yet.
    let complete =
        failure.is_none() && !members.input.awaits_clusters && members.all(|member| ended_as(member, COMPLETE));
    let active = Some(members.sum("active")?).filter(|active| *active != 0 && !complete);
    let finished = complete || (failure.is_some() && active.is_none());
    set(status, "active", active);

    let now = members.now();
    let last_completion = members.texts("completionTime").max().unwrap_or(&now);
    let first_start = members.texts("startTime").min();
    let start = match old.get("startTime").and_then(Value::as_str) {
        Some(start) => Some(start),
        None if finished => first_start.or(Some(last_completion)),
        None => first_start.filter(|_| members.all(|member| member.status.get("startTime").is_some())),
    };
    set(status, "startTime", start);
    set(status, "completionTime", Some(last_completion).max(start).filter(|_| complete));

    let mut conditions = Vec::new();
    if let Some(message) = &failure {
        conditions.push(members.condition(FAILURE_TARGET, "JobFailed", message));
        conditions.extend(finished.then(|| members.condition(FAILED, "JobFailed", message)));
    } else if complete {
        let message = "All member clusters have met success criteria";
        conditions.push(members.condition(COMPLETE, "Completed", "Job completed"));
        conditions.push(members.condition(SUCCESS_CRITERIA_MET, "CompletionsReached", message));
    }
    set_list(status, "conditions", conditions);
    Ok(())
}

/// A completed Job's status for an API server that gave `refusal` because it predates `SuccessCriteriaMet`.
pub(crate) fn for_older_server(status: &Value, refusal: &str) -> Option<Value> {
    let mut status = status.clone();
    let conditions = status.get_mut("conditions")?.as_array_mut()?;
    let index = conditions.iter().position(|condition| condition["type"] == SUCCESS_CRITERIA_MET)?;
    conditions.remove(index);
    refusal.contains(SUCCESS_CRITERIA_MET).then_some(status)
}
