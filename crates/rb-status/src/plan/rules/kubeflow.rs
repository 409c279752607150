//! Rules for Kubeflow's training jobs and notebooks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::members::{Member, Members, entries, one_per, text};
use super::steps::Step::*;
use super::steps::prune;
use super::{Fields, Rule, RuleError, set, set_list};

const V1: &str = "kubeflow.org/v1";
const FAILED: &str = "Failed";
const SUCCEEDED: &str = "Succeeded";

pub(super) const RULES: &[Rule] = &[
    Rule {
        api_version: V1,
        kinds: &["TFJob"],
        steps: &[Earliest(&["startTime"]), Latest(&["lastReconcileTime"]), Custom(tensorflow_job), Prune],
    },
    Rule {
        api_version: V1,
        kinds: &["PyTorchJob"],
        steps: &[
            ClearIfNoItems(&["startTime", "completionTime", "replicaStatuses", "conditions"]),
            Earliest(&["startTime"]),
            Latest(&["lastReconcileTime"]),
            Custom(pytorch_job),
            Prune,
        ],
    },
    Rule { api_version: V1, kinds: &["Notebook"], steps: &[Solo, Replace, Sum(&["readyReplicas"]), Custom(notebook)] },
    Rule {
        api_version: "kubeflow.org/v2beta1",
        kinds: &["MPIJob"],
        steps: &[
            UntouchedIf(|members, _| members.input.items.is_empty()),
            Solo,
            Replace,
            Earliest(&["startTime"]),
            Latest(&["completionTime", "lastReconcileTime"]),
            Custom(mpi_job),
        ],
    },
];

/// Sums the pod counts of each of `roles`.
fn sum_roles<'r>(
    members: &Members,
    status: &mut Fields,
    roles: impl IntoIterator<Item = &'r str>,
) -> Result<(), RuleError> {
    const FIELD: &str = "replicaStatuses";
    let mut by_role = Fields::new();
    for role in roles {
        let mut counts = Fields::new();
        for state in ["active", "succeeded", "failed"] {
            let sum = members.sum_by(&format!("{FIELD}.{role}.{state}"), |status| &status[FIELD][role][state])?;
            counts.insert(state.into(), sum);
        }
        by_role.insert(role.into(), counts.into());
    }
    status.insert(FIELD.into(), by_role.into());
    Ok(())
}

fn tensorflow_job(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    sum_roles(members, status, ["PS", "Worker", "Chief", "Master", "Evaluator"])?;
    let ended_as = |member: &Member, outcome| member.true_conditions(&[SUCCEEDED, FAILED]).next_back() == Some(outcome);
    let mut conditions = Vec::new();
    if let Some(clusters) = members.clusters(", ", |member| ended_as(member, FAILED)) {
        let message = format!("TFJob executed failed in member clusters: {clusters}");
        conditions.push(members.condition(FAILED, "TFJobFailed", &message));
    } else if members.all(|member| ended_as(member, SUCCEEDED)) {
        conditions.push(members.condition(SUCCEEDED, "Completed", "TFJob completed successfully"));
        set(status, "completionTime", members.texts("completionTime").max());
    }
    set_list(status, "conditions", conditions);
    Ok(())
}

fn pytorch_job(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    sum_roles(members, status, ["Master", "Worker"])?;
    let (start, completion) = (members.texts("startTime").min(), members.texts("completionTime").max());
    let failed = members.clusters(", ", |member| member.is(FAILED));
    let succeeded = failed.is_none() && members.all(|member| member.is(SUCCEEDED));

    let mut conditions = Vec::new();
    // Absent times are written as empty texts, which the rule's last step prunes.
    let mut add = |kind: &str, holds: bool, message: &str, [updated, changed]: [Option<&str>; 2]| {
        conditions.push(json!({
            "type": kind, "status": if holds { "True" } else { "False" },
            "reason": format!("PyTorchJob{kind}"), "message": format!("PyTorchJob {message}"),
            "lastUpdateTime": updated.unwrap_or_default(), "lastTransitionTime": changed.unwrap_or_default(),
        }));
    };
    if members.reporting.iter().any(|member| member.is("Created")) {
        add("Created", true, "is created.", [start; 2]);
    }
    if let Some(running) = members.conditions().rfind(|condition| condition["type"] == "Running") {
        let times = ["lastUpdateTime", "lastTransitionTime"].map(|field| running[field].as_str());
        add("Running", failed.is_none() && !succeeded, "is running.", times);
    }
    if let Some(clusters) = failed {
        add(FAILED, true, &format!("executed failed in member clusters: {clusters}"), [completion; 2]);
    } else if succeeded {
        add(SUCCEEDED, true, "is successfully completed.", [completion; 2]);
        set(status, "completionTime", completion);
    }
    set_list(status, "conditions", conditions);
    Ok(())
}

fn mpi_job(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    fn time(condition: &Value) -> &str {
        text(condition.get("lastUpdateTime").unwrap_or(&condition["lastTransitionTime"]))
    }
    let roles = members.values("replicaStatuses").flat_map(entries).map(|(role, _)| role.as_str());
    sum_roles(members, status, roles.collect::<BTreeSet<_>>())?;
    let dated = members.conditions().filter(|condition| !time(condition).is_empty());
    set_list(status, "conditions", one_per("type", dated, |later, earlier| time(later) > time(earlier)));
    prune(status, |_| false);
    Ok(())
}

fn notebook(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    const FIELD: &str = "containerState";
    let has_no_state = |member: &Member| entries(&member.status[FIELD]).next().is_none();
    let is_in = |member: &Member, state: &str| member.status[FIELD].get(state).is_some();
    let is_down = |member: &Member| has_no_state(member) || is_in(member, "terminated") || is_in(member, "waiting");

    let state = match members.reporting.iter().rfind(|member| is_down(member)) {
        Some(member) if has_no_state(member) => Some(json!({"waiting": {"reason": "Unschedulable"}})),
        Some(member) => Some(member.status[FIELD].clone()),
        None => {
            let starts = members.values(FIELD).filter_map(|state| Some(state.get("running")?["startedAt"].as_str()));
            starts.max().map(|start| json!({"running": start.map_or(json!({}), |start| json!({"startedAt": start}))}))
        }
    };
    set(status, FIELD, state);

    let condition = match members.clusters(", ", is_down) {
        Some(clusters) => {
            let message = format!("Notebook executed failed in member clusters: {clusters}");
            Some(members.condition(FAILED, "NotebookFailed", &message))
        }
        None => members
            .all(|member| is_in(member, "running"))
            .then(|| members.condition("Ready", "Ready", "All notebooks are ready")),
    };
    set_list(status, "conditions", condition.into_iter().collect());
    Ok(())
}
