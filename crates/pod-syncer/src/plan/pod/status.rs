//! A pod's status: what comes up from the host, what goes down to it, and what is written when the host pod is gone.

use std::collections::{BTreeMap, BTreeSet};

use common::json::merge_diff_fields;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::Source;
use crate::plan::{
    event::renamer,
    metadata::fields,
    object::{Object, cut},
    refusal::Refusal,
};

type Fields = Map<String, Value>;

pub(crate) const SYNCED: &str = "flotilla.dev/Synced";
const RESIZE_PENDING: &str = "PodResizePending";

/// Conditions of the kubelet and the scheduler. The host's word on them is final.
const HOST_CONDITIONS: [&str; 8] = [
    "PodScheduled",
    "PodReadyToStartContainers",
    "Initialized",
    "ContainersReady",
    "Ready",
    RESIZE_PENDING,
    "PodResizeInProgress",
    "AllContainersRestarting",
];
/// Either side may disrupt a pod.
const DISRUPTION: &str = "DisruptionTarget";

const COPIED: [&str; 12] = [
    "phase",
    "reason",
    "message",
    "hostIP",
    "hostIPs",
    "podIP",
    "podIPs",
    "startTime",
    "resize",
    "resources",
    "allocatedResources",
    "volumeHealth",
];
const CONTAINER_LISTS: [&str; 3] = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];

/// How sending the tenant's changes to the host went.
#[derive(Default)]
pub(crate) struct Delivery {
    /// The host pod has all that the tenant wants, so an earlier refusal is over.
    pub complete: bool,
    /// Why the host will not resize the pod.
    pub infeasible: Option<String>,
}

/// A tenant pod's status, as it is and as it should be.
pub(crate) struct Report {
    current: Fields,
    wanted: Fields,
    /// The host's status.
    offered: Value,
}

fn list(status: &Fields, field: &str) -> Vec<Fields> {
    status.get(field).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_object).cloned().collect()
}

fn text<'a>(fields: &'a Fields, field: &str) -> &'a str {
    fields.get(field).and_then(Value::as_str).unwrap_or_default()
}

fn set(fields: &mut Fields, field: &str, value: Option<Value>) {
    match value.filter(|value| value.as_array().is_none_or(|items| !items.is_empty())) {
        Some(value) => fields.insert(field.into(), value),
        None => fields.remove(field),
    };
}

fn is_final(status: &Fields) -> bool {
    matches!(text(status, "phase"), "Succeeded" | "Failed")
}

/// Times are left out: each side stamps its own on a binding.
fn says_the_same(a: &Fields, b: &Fields) -> bool {
    ["status", "reason", "message"].iter().all(|field| text(a, field) == text(b, field))
}

fn whole_seconds(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

impl Report {
    /// Starts from no change.
    pub(crate) fn new(tenant: &Object) -> Self {
        let current: Fields = tenant.status();
        Self { wanted: current.clone(), current, offered: Value::Null }
    }

    fn condition(&self, kind: &str) -> Option<Fields> {
        let conditions = self.current.get("conditions")?.as_array()?;
        conditions.iter().find(|condition| condition["type"] == kind)?.as_object().cloned()
    }

    /// Sets or removes a condition, keeping the order of the others.
    fn put(&mut self, kind: &str, condition: Option<Fields>) {
        let mut conditions =
            if let Some(Value::Array(all)) = self.wanted.remove("conditions") { all } else { Vec::new() };
        match (conditions.iter().position(|present| present["type"] == kind), condition.map(Value::from)) {
            (Some(index), Some(condition)) => conditions[index] = condition,
            (Some(index), None) => drop(conditions.remove(index)),
            (None, condition) => conditions.extend(condition),
        }
        set(&mut self.wanted, "conditions", Some(conditions.into()));
    }

    /// Sets a condition of our own making. Its time moves only with its status.
    fn declare(&mut self, kind: &str, status: &str, reason: &str, message: &str, now: Timestamp) {
        let mut condition = self.condition(kind).filter(|old| text(old, "status") == status).unwrap_or_else(|| {
            fields(json!({"type": kind, "status": status, "lastProbeTime": null, "lastTransitionTime": whole_seconds(now)}))
        });
        condition.insert("reason".into(), reason.into());
        set(&mut condition, "message", (!message.is_empty()).then(|| cut(message, 4096).into()));
        self.put(kind, Some(condition));
    }

    pub(crate) fn refuse(&mut self, refusal: &Refusal, now: Timestamp) {
        self.declare(SYNCED, "False", refusal.reason.as_str(), &refusal.message, now);
    }

    /// Takes over what the host says about the pod.
    pub(crate) fn follow(&mut self, source: Source<'_>, host: &Object, delivery: &Delivery, now: Timestamp) {
        let from: Fields = host.status();
        if delivery.complete {
            self.put(SYNCED, None);
        }
        if is_final(&self.current) && text(&from, "phase") != text(&self.current, "phase") {
            return;
        }
        let in_tenant_names = renamer(&source.settings.identity, source.pod);
        let rename = |fields: &mut Fields| {
            if let Some(Value::String(message)) = fields.get_mut("message") {
                *message = in_tenant_names(message);
            }
        };
        // The host's generations mean nothing in the tenant, but "has seen the latest" does.
        let observed = |of_host: &Fields, of_tenant: Option<&Fields>| {
            let seen = of_host.get("observedGeneration").and_then(Value::as_i64);
            let latest = delivery.complete
                && source.pod.meta.generation > 0
                && seen.is_some_and(|seen| seen >= host.meta.generation);
            if latest { Some(source.pod.meta.generation.into()) } else { of_tenant?.get("observedGeneration").cloned() }
        };

        let bound = source.pod.node().is_some();
        let conditions = from.get("conditions").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        for kind in HOST_CONDITIONS.into_iter().chain([DISRUPTION]) {
            let (mut theirs, ours) = (
                conditions.iter().find(|c| c["type"] == kind).and_then(Value::as_object).cloned(),
                self.condition(kind),
            );
            // The tenant sets `PodScheduled` itself when a pod is bound or gated.
            let left_to_tenant = match (kind, &theirs) {
                ("PodScheduled", Some(theirs)) => !bound && text(theirs, "status") == "True",
                ("PodScheduled" | DISRUPTION, None) => true,
                _ => !bound,
            };
            if left_to_tenant {
                continue;
            }
            if let Some(theirs) = &mut theirs {
                rename(theirs);
                let generation = observed(theirs, ours.as_ref());
                if let Some(ours) = ours.filter(|ours| kind == "PodScheduled" && says_the_same(ours, theirs)) {
                    *theirs = ours;
                }
                set(theirs, "observedGeneration", generation);
            }
            self.put(kind, theirs);
        }
        if let Some(message) = &delivery.infeasible {
            self.declare(RESIZE_PENDING, "True", "Infeasible", message, now);
        }
        if !bound && !is_final(&from) {
            self.offered = from.into();
            return;
        }

        for field in COPIED {
            set(&mut self.wanted, field, from.get(field).cloned());
        }
        rename(&mut self.wanted);
        set(&mut self.wanted, "observedGeneration", observed(&from, Some(&self.current)));
        let spec = source.spec;
        let own_containers: [Vec<&str>; 3] = [
            spec.init_containers.iter().flatten().map(|c| c.name.as_str()).collect(),
            spec.containers.iter().map(|c| c.name.as_str()).collect(),
            spec.ephemeral_containers.iter().flatten().map(|c| c.name.as_str()).collect(),
        ];
        for (field, names) in CONTAINER_LISTS.into_iter().zip(own_containers) {
            let mut statuses = list(&from, field);
            statuses.retain(|status| names.contains(&text(status, "name")));
            for (_, state) in
                statuses.iter_mut().flatten().filter(|(field, _)| ["state", "lastState"].contains(&field.as_str()))
            {
                state
                    .as_object_mut()
                    .into_iter()
                    .flat_map(Map::values_mut)
                    .filter_map(Value::as_object_mut)
                    .for_each(rename);
            }
            set(&mut self.wanted, field, Some(statuses.into()));
        }
        self.offered = from.into();
    }

    /// Gives a pod whose containers are gone a terminal phase, unless it has one.
    pub(crate) fn end(&mut self, cause: Option<(&str, &str)>, now: Timestamp) {
        if is_final(&self.wanted) {
            return;
        }
        self.wanted.insert("phase".into(), "Failed".into());
        if let Some((reason, message)) = cause {
            self.wanted.extend(fields(json!({"reason": reason, "message": message})));
        }
        for kind in ["Ready", "ContainersReady"] {
            if list(&self.wanted, "conditions").iter().any(|condition| text(condition, "type") == kind) {
                self.declare(kind, "False", "PodFailed", "", now);
            }
        }
        for field in CONTAINER_LISTS {
            let mut statuses = list(&self.wanted, field);
            for status in
                statuses.iter_mut().filter(|status| status.get("state").is_none_or(|s| s.get("terminated").is_none()))
            {
                // What a kubelet reports for a container whose end it did not see.
                let terminated =
                    json!({"exitCode": 137, "reason": "ContainerStatusUnknown", "finishedAt": whole_seconds(now)});
                status.extend(fields(json!({"state": {"terminated": terminated}, "ready": false, "started": false})));
            }
            set(&mut self.wanted, field, Some(statuses.into()));
        }
    }

    /// The merge patch, unless the only difference is in fields that the tenant is known to drop.
    pub(crate) fn patch(&self, dropped: &BTreeSet<String>) -> Option<Value> {
        if self.current == self.wanted {
            return None;
        }
        let mut lacking = BTreeSet::new();
        if compare_fields(&self.wanted, &self.current, "", &mut lacking) && lacking.is_subset(dropped) {
            return None;
        }
        let status = merge_diff_fields(&self.current, &self.wanted)?;
        Some([("status", status)].into_iter().collect())
    }

    /// Updates `dropped` from what the tenant stored when it was sent our patch.
    pub(crate) fn learn(&self, stored: &Object, dropped: &mut BTreeSet<String>) {
        const MOST: usize = 64;
        let (stored, mut lacking) = (stored.status::<Value>(), BTreeSet::new());
        if let Value::Object(stored) = &stored {
            compare_fields(&self.wanted, stored, "", &mut lacking);
        }
        // The paths are shown on the host, so none may be the tenant's invention.
        lacking.retain(|path| has_path(&self.offered, path));
        dropped.extend(lacking.into_iter().take(MOST.saturating_sub(dropped.len())));
        dropped.retain(|path| !has_path(&stored, path));
    }
}

/// Whether `actual` is `wanted`, but for missing fields, whose paths are added to `lacking`. Null counts as missing.
fn compare(wanted: &Value, actual: &Value, path: &str, lacking: &mut BTreeSet<String>) -> bool {
    match (wanted, actual) {
        _ if wanted == actual => true,
        (Value::Object(wanted), Value::Object(actual)) => compare_fields(wanted, actual, path, lacking),
        (Value::Array(wanted), Value::Array(actual)) => {
            let differing =
                wanted.iter().zip(actual).filter(|(wanted, actual)| !compare(wanted, actual, path, lacking));
            differing.count() == 0 && wanted.len() == actual.len()
        }
        _ => false,
    }
}

fn compare_fields(wanted: &Fields, actual: &Fields, path: &str, lacking: &mut BTreeSet<String>) -> bool {
    let mut same = actual.iter().all(|(field, value)| value.is_null() || wanted.contains_key(field));
    for (field, value) in wanted {
        let path = || [path, field].join(".");
        match actual.get(field) {
            Some(actual) => same &= actual == value || compare(value, actual, &path(), lacking),
            None if value.is_null() => {}
            None => drop(lacking.insert(path())),
        }
    }
    same
}

/// Whether a field is at this path, in any item of the lists on the way.
fn has_path(value: &Value, path: &str) -> bool {
    match value {
        _ if path.is_empty() => true,
        Value::Array(items) => items.iter().any(|item| has_path(item, path)),
        Value::Object(fields) => fields.iter().any(|(field, value)| {
            let rest = path.strip_prefix('.').and_then(|path| path.strip_prefix(field.as_str()));
            rest.is_some_and(|rest| has_path(value, rest))
        }),
        _ => false,
    }
}

/// A strategic merge patch that gives the host pod the tenant's readiness gate conditions.
pub(crate) fn gates_patch(source: Source<'_>, host: &Object) -> Option<Value> {
    let gates = source.spec.readiness_gates.as_ref()?;
    let conditions = [source.pod, host].map(|pod| list(&pod.status(), "conditions"));
    let [ours, theirs]: [BTreeMap<_, _>; 2] = conditions
        .each_ref()
        .map(|all| all.iter().rev().map(|condition| (text(condition, "type"), condition)).collect());
    let declared = host.spec_or_default::<k8s_openapi::api::core::v1::PodSpec>().readiness_gates.unwrap_or_default();
    // A gate may be named any number of times.
    let mut declared: BTreeSet<_> = declared.iter().map(|gate| gate.condition_type.as_str()).collect();
    let mut changes = Vec::new();
    for kind in gates.iter().map(|gate| gate.condition_type.as_str()).filter(|kind| declared.remove(kind)) {
        if HOST_CONDITIONS.contains(&kind) || kind == DISRUPTION {
            continue;
        }
        match [&ours, &theirs].map(|conditions| conditions.get(kind)) {
            [Some(ours), theirs] if theirs.is_none_or(|theirs| !says_the_same(ours, theirs)) => {
                let copied = ["type", "status", "reason", "message", "lastTransitionTime"];
                changes.push(copied.into_iter().map(|field| (field, ours.get(field).cloned())).collect::<Value>());
            }
            [None, Some(_)] => changes.push(json!({"type": kind, "$patch": "delete"})),
            _ => {}
        }
    }
    (!changes.is_empty()).then(|| json!({"status": {"conditions": changes}}))
}
