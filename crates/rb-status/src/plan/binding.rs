//! Decides what to write to a binding: its items and the `FullyApplied` condition, and nothing else.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::time_text;
use crate::api::binding::{Binding, Item, ItemsDigest, Spec};

const CONDITION_TYPE: &str = "FullyApplied";

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<String>,
    observed_generation: Option<i64>,
}

/// Our condition and its place in the binding's list.
fn find_condition(binding: &Binding) -> Option<(usize, Condition)> {
    binding.conditions.iter().enumerate().find_map(|(index, text)| {
        let condition: Condition = serde_json::from_str(text.get()).ok()?;
        (condition.r#type == CONDITION_TYPE).then_some((index, condition))
    })
}

/// Whether a binding is none of our business, for now or for good.
pub(crate) fn is_left_alone(binding: &Binding, has_works: bool) -> bool {
    binding.deleting || !(binding.scheduled || has_works || binding.items.is_some())
}

/// Whether the inputs of a reconcile differ between two versions of a binding.
pub(crate) fn inputs_differ(old: &Binding, new: &Binding) -> bool {
    (&old.ids, &old.spec, old.scheduled) != (&new.ids, &new.spec, new.scheduled)
}

/// Whether the fields that we write differ between two versions of a binding.
pub(crate) fn outputs_differ(old: &Binding, new: &Binding) -> bool {
    let condition = |binding| find_condition(binding).map(|(_, condition)| condition);
    old.items != new.items || condition(old) != condition(new)
}

/// Whether some scheduled cluster has no item yet, so that the items tell only part of the story.
pub(crate) fn awaits_clusters(spec: &Spec, items: &[Item]) -> bool {
    let listed: HashSet<_> = items.iter().map(|item| item.cluster_name.as_str()).collect();
    spec.scheduled_clusters.iter().any(|cluster| !listed.contains(&**cluster))
}

fn is_fully_applied(spec: &Spec, items: &[Item]) -> bool {
    !items.is_empty()
        && items.iter().all(|item| item.applied)
        && items.iter().map(|item| item.cluster_name.as_str()).eq(spec.expected_clusters.iter().map(|name| &**name))
}

/// The operation that brings the condition up to date, if it is not.
fn condition_operation(binding: &Binding, items: &[Item], now: Timestamp) -> Option<Value> {
    let (status, reason, message) = if is_fully_applied(&binding.spec, items) {
        ("True", "FullyAppliedSuccess", "All works have been successfully applied")
    } else {
        ("False", "FullyAppliedFailed", "Failed to apply all works, see status.aggregatedStatus for details")
    };
    let (index, old) = find_condition(binding).unzip();
    let old = old.filter(|old| old.status == status);
    if old
        .as_ref()
        .is_some_and(|old| old.reason == reason && old.message == message && old.observed_generation.is_none())
    {
        return None;
    }
    let since = old.and_then(|old| old.last_transition_time).unwrap_or_else(|| time_text(now));
    let condition = json!({
        "type": CONDITION_TYPE, "status": status, "reason": reason, "message": message, "lastTransitionTime": since,
    });
    Some(match index {
        Some(index) => json!({"op": "replace", "path": format!("/status/conditions/{index}"), "value": condition}),
        None if binding.conditions.is_empty() => {
            json!({"op": "add", "path": "/status/conditions", "value": [condition]})
        }
        None => json!({"op": "add", "path": "/status/conditions/-", "value": condition}),
    })
}

/// The operations of a JSON patch for the binding's status. Empty if it is up to date.
///
/// A merge patch would have to repeat the scheduler's conditions, and would drop nulls from members' statuses.
pub(crate) fn status_operations(binding: &Binding, items: &[Item], now: Timestamp) -> serde_json::Result<Vec<Value>> {
    let mut operations = Vec::new();
    if !binding.has_status {
        operations.push(json!({"op": "add", "path": "/status", "value": {}}));
    }
    if binding.items != ItemsDigest::of(items) {
        operations.push(if items.is_empty() {
            json!({"op": "remove", "path": "/status/aggregatedStatus"})
        } else {
            json!({"op": "add", "path": "/status/aggregatedStatus", "value": serde_json::to_value(items)?})
        });
    }
    operations.extend(condition_operation(binding, items, now));
    Ok(operations)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::binding::WireBinding;
    use crate::plan::fixtures::{NOW, day, decode, items, now};

    fn binding(object: &Value) -> Binding {
        decode::<WireBinding>(object).into()
    }

    fn patched(mut object: Value, items: &[Item]) -> Value {
        let operations = status_operations(&binding(&object), items, now()).unwrap();
        json_patch::patch(&mut object, &decode::<json_patch::Patch>(&operations.into())).unwrap();
        assert_eq!(status_operations(&binding(&object), items, now()).unwrap(), [] as [Value; 0], "a fixed point");
        object["status"].take()
    }

    #[test]
    fn fully_applied_needs_exactly_the_expected_clusters() {
        let check = |spec: Value, items: &[Item]| is_fully_applied(&binding(&json!({"spec": spec})).spec, items);
        let mut two = items(&json!([null, null]));
        let (m1, m2, m3) = (json!({"name": "m1"}), json!({"name": "m2"}), json!({"name": "m3"}));
        let evicting =
            |mode| json!({"clusters": [m1], "gracefulEvictionTasks": [{"fromCluster": "m2", "purgeMode": mode}]});
        assert!(check(json!({"clusters": [m2, m1]}), &two));
        assert!(check(json!({"clusters": [m1], "requiredBy": [{"clusters": [m1, m2]}, {}]}), &two));
        assert!(check(evicting("Immediately"), &two));
        assert!(!check(evicting("Directly"), &two));
        assert!(!check(json!({"clusters": [m1, m3]}), &two));
        assert!(!check(json!({"clusters": [m1, m2, m3]}), &two));
        assert!(!check(json!({}), &[]));
        two[1].applied = false;
        assert!(!check(json!({"clusters": [m1, m2]}), &two));
    }

    #[test]
    fn the_condition_is_updated_in_place_and_its_time_follows_its_status() {
        let scheduled = json!({"type": "Scheduled", "status": "True", "future": 1});
        let ours = json!({
            "type": "FullyApplied", "status": "True", "reason": "Old", "observedGeneration": 3, "lastTransitionTime": day(1),
        });
        let object = json!({
            "spec": {"clusters": [{"name": "m1"}]},
            "status": {"conditions": [ours, scheduled], "aggregatedStatus": [{"clusterName": "gone"}], "theirs": 1},
        });
        let kept = patched(object.clone(), &items(&json!([{"n": 1}])));
        let expected = json!({
            "type": "FullyApplied", "status": "True", "reason": "FullyAppliedSuccess", "lastTransitionTime": day(1),
            "message": "All works have been successfully applied",
        });
        assert_eq!(kept["conditions"], json!([expected, scheduled]));
        let flipped = patched(object, &[]);
        assert_eq!(flipped["conditions"][0]["lastTransitionTime"], NOW);
        assert_eq!((flipped.get("aggregatedStatus"), &flipped["theirs"]), (None, &json!(1)));
    }

    #[test]
    fn the_condition_is_appended_to_whatever_is_there() {
        assert_eq!(patched(json!({}), &[])["conditions"][0]["reason"], "FullyAppliedFailed");
        let status = patched(json!({"status": {"conditions": [{"type": "Scheduled"}]}}), &[]);
        assert_eq!(status["conditions"][0], json!({"type": "Scheduled"}));
        assert_eq!(status["conditions"][1]["type"], "FullyApplied");
    }

    #[test]
    fn only_deleted_and_wholly_untouched_bindings_are_left_alone() {
        assert!(is_left_alone(&binding(&json!({})), false));
        assert!(is_left_alone(&binding(&json!({"metadata": {"deletionTimestamp": day(1)}})), true));
        assert!(!is_left_alone(&binding(&json!({})), true));
        assert!(!is_left_alone(&binding(&json!({"status": {"lastScheduledTime": day(1)}})), false));
        assert!(!is_left_alone(&binding(&json!({"status": {"aggregatedStatus": [{"clusterName": "m1"}]}})), false));
    }
}
