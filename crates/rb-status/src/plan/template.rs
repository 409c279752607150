//! Decides whether an aggregated status is worth writing, and keeps repeated aggregation at a fixed point.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::api::binding::Item;

/// Each new condition is compared with this many old ones at most.
const MAX_CONDITIONS: usize = 256;

/// Puts back the old times of each condition that differs from its old self only by having been stamped anew.
///
/// `during` is when the interpreter ran. A time from then that no member reported is its own stamp. An object
/// directly below the status, such as `state`, counts as a condition too.
pub(crate) fn keep_times(new: &mut Value, old: &Value, items: &[Item], during: RangeInclusive<Timestamp>) {
    let seconds = during.start().as_second()..=during.end().as_second();
    let verdicts = RefCell::new(HashMap::new());
    let is_reported =
        |text: &str| items.iter().filter_map(|item| item.status.as_deref()).any(|status| status.get().contains(text));
    let is_stamp = |value: &Value| {
        value.as_str().is_some_and(|text| {
            text.parse::<Timestamp>().is_ok_and(|time| seconds.contains(&time.as_second()))
                && *verdicts.borrow_mut().entry(text.to_owned()).or_insert_with(|| !is_reported(text))
        })
    };
    let is_restamped = |new: &Map<String, Value>, old: &Map<String, Value>| {
        new.keys().eq(old.keys()) && new.values().zip(old.values()).all(|(new, old)| new == old || is_stamp(new))
    };
    for (name, field) in new.as_object_mut().into_iter().flatten() {
        let (new, old) = match (field, &old[name]) {
            (Value::Array(new), Value::Array(old)) if name == "conditions" => (&mut new[..], &old[..]),
            (new, old) => (std::slice::from_mut(new), std::slice::from_ref(old)),
        };
        for new in new.iter_mut().filter_map(Value::as_object_mut).filter(|new| new.values().any(is_stamp)) {
            if let Some(old) =
                old.iter().take(MAX_CONDITIONS).filter_map(Value::as_object).find(|old| is_restamped(new, old))
            {
                new.clone_from(old);
            }
        }
    }
}

/// Undoes a script's or webhook's claim that the template's current generation has been observed.
pub(crate) fn hold_generation(new: &mut Value, old: &Value, generation: i64) {
    const FIELD: &str = "observedGeneration";
    let Some(new) = new.as_object_mut().filter(|new| new.get(FIELD).is_some_and(|claim| *claim == generation)) else {
        return;
    };
    match old.get(FIELD) {
        Some(old) => new.insert(FIELD.into(), old.clone()),
        None => new.remove(FIELD),
    };
}

/// The JSON patch operation that replaces a template's whole status, so that fields can disappear.
pub(crate) fn status_operation(status: Option<&Value>) -> Value {
    match status {
        Some(status) => json!({"op": "add", "path": "/status", "value": status}),
        None => json!({"op": "remove", "path": "/status"}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::{NOW, day, items, now};

    fn kept(mut new: Value, old: &Value, members: Value) -> Value {
        keep_times(&mut new, old, &items(&members), now()..=now());
        new
    }

    #[test]
    fn a_condition_that_was_only_stamped_anew_keeps_its_times() {
        let status = |time: &str, message| {
            json!({
                "state": {"phase": "Failed", "lastTransitionTime": time},
                "conditions": [{"type": "A", "lastProbeTime": time}, {"type": "B", "message": message, "lastProbeTime": time}],
            })
        };
        let old = status(&day(1), "m1");
        assert_eq!(kept(status(NOW, "m1"), &old, json!([])), old);
        let changed = kept(status(NOW, "m1, m2"), &old, json!([]));
        assert_eq!(changed["conditions"][0]["lastProbeTime"], day(1));
        assert_eq!(changed["conditions"][1]["lastProbeTime"], NOW);
    }

    #[test]
    fn times_that_come_from_members_are_news() {
        let status = |time: &str| json!({"conditions": [{"type": "A", "lastUpdateTime": time}]});
        assert_eq!(kept(status(&day(2)), &status(&day(1)), json!([])), status(&day(2)));
        assert_eq!(kept(status(NOW), &status(&day(1)), json!([status(NOW)])), status(NOW));
    }

    #[test]
    fn only_a_claim_on_the_current_generation_is_held_back() {
        let held = |claim: i64, old: Value| {
            let mut new = json!({"observedGeneration": claim});
            hold_generation(&mut new, &old, 5);
            new
        };
        assert_eq!(held(5, json!({"observedGeneration": 3})), json!({"observedGeneration": 3}));
        assert_eq!(held(5, Value::Null), json!({}));
        assert_eq!(held(4, json!({"observedGeneration": 3})), json!({"observedGeneration": 4}));
    }
}
