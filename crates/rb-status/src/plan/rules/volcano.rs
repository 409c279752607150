//! The rule for Volcano's Jobs. Their conditions have no type: `status` holds a phase.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::members::{Member, Members, entries, first_highest, one_per, text};
use super::steps::Step::*;
use super::{Fields, Rule, RuleError, set, set_list};

pub(super) const RULES: &[Rule] = &[Rule {
    api_version: "batch.volcano.sh/v1alpha1",
    kinds: &["Job"],
    steps: &[
        Solo,
        Replace,
        Sum(&["minAvailable", "pending", "running", "succeeded", "failed", "terminating", "unknown", "retryCount"]),
        Greatest(&["version"]),
        Unite(&["controlledResources"]),
        Custom(longest_duration),
        Custom(task_counts),
        Custom(state),
        Custom(conditions),
        Prune,
    ],
}];

fn longest_duration(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    const FIELD: &str = "runningDuration";
    let length = |value: &&Value| text(value).parse::<SignedDuration>().unwrap_or_default();
    set(status, FIELD, first_highest(members.values(FIELD), length).cloned());
    Ok(())
}

fn task_counts(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    const FIELD: &str = "taskStatusCount";
    // A task's name is a DNS label, and is compared anew for each of its phases.
    let is_overlong = |member: &Member| entries(&member.status[FIELD]).any(|(task, _)| task.len() > 253);
    if let Some(cluster) = members.clusters(",", is_overlong) {
        return Err(RuleError::Member { cluster, problem: format!("{FIELD} has a name of over 253 bytes") });
    }
    let mut tasks: BTreeMap<&String, Fields> = BTreeMap::new();
    for (task, counts) in members.values(FIELD).flat_map(entries) {
        let phases = tasks.entry(task).or_default();
        for (phase, _) in entries(&counts["phase"]) {
            if !phases.contains_key(phase) {
                let path = format!("{FIELD}.{task}.phase.{phase}");
                phases.insert(phase.clone(), members.sum_by(&path, |status| &status[FIELD][task]["phase"][phase])?);
            }
        }
    }
    let tasks = tasks.into_iter().map(|(task, phases)| (task.clone(), json!({"phase": phases})));
    status.insert(FIELD.into(), Value::Object(tasks.collect()));
    Ok(())
}

fn state(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let is_in = |member: &Member, phase: &str| member.status["state"]["phase"] == phase;
    let (phase, reason, message) =
        match members.clusters(",", |member| is_in(member, "Failed") || is_in(member, "Aborted")) {
            Some(clusters) => ("Failed", "VolcanoJobFailed", format!("Job failed in clusters: {clusters}")),
            None if members.all(|member| is_in(member, "Completed")) => {
                ("Completed", "Completed", "Job completed successfully".into())
            }
            None => return Ok(()),
        };
    let state = json!({"phase": phase, "reason": reason, "message": message, "lastTransitionTime": members.now()});
    status.insert("state".into(), state);
    Ok(())
}

fn conditions(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    const FAILING: [&str; 5] = ["Failed", "Aborted", "Aborting", "Terminated", "Terminating"];
    let is_failing =
        |member: &&Member| member.conditions().iter().any(|entry| FAILING.contains(&text(&entry["status"])));
    let conditions = match members.reporting.iter().find(is_failing) {
        Some(member) => member.conditions().to_vec(),
        None => one_per("status", members.conditions(), |later, earlier| {
            text(&later["lastTransitionTime"]) > text(&earlier["lastTransitionTime"])
        }),
    };
    set_list(status, "conditions", conditions);
    Ok(())
}
