//! JSON merge patches between what is wanted and what a server stores.

use serde_json::{Map, Value, json};

use super::object::Object;

/// The patch that gives `stored` exactly this spec; empty if it has it.
pub(crate) fn spec_changes(spec: &impl serde::Serialize, stored: &Object) -> Map<String, Value> {
    exactly(&json!({"spec": spec}), &json!({"spec": stored.spec_or_default::<Value>()}))
}

/// The patch that makes `stored` exactly `wanted`; empty if it is.
pub(crate) fn exactly(wanted: &Value, stored: &Value) -> Map<String, Value> {
    patch(wanted, stored, &Value::Null, Value::eq)
}

/// The patch that gives `stored` the fields of `wanted`.
///
/// Another field is removed if it is in `ours`, an earlier [`shape`]. A value that is no object there stands for
/// everything below it. `same` compares what a merge patch can only replace whole.
pub(crate) fn patch(
    wanted: &Value,
    stored: &Value,
    ours: &Value,
    same: fn(&Value, &Value) -> bool,
) -> Map<String, Value> {
    let is_ours = |field: &str| ours.as_object().is_none_or(|ours| ours.contains_key(field));
    let unwanted = present(stored).filter(|(field, _)| wanted[field].is_null() && is_ours(field));
    let mut changes: Map<String, Value> = unwanted.map(|(field, _)| (field.clone(), Value::Null)).collect();
    let nothing = Value::Object(Map::new());
    for (field, value) in present(wanted) {
        if value.is_object() && stored[field].is_object() {
            let inner = patch(value, &stored[field], if is_ours(field) { &ours[field] } else { &nothing }, same);
            changes.extend((!inner.is_empty()).then(|| (field.clone(), inner.into())));
        } else if !same(value, &stored[field]) {
            changes.insert(field.clone(), value.clone());
        }
    }
    changes
}

/// Whether `stored` is `wanted`, apart from fields that were added to it.
pub(crate) fn is_within(wanted: &Value, stored: &Value) -> bool {
    match (wanted, stored) {
        (Value::Object(_), Value::Object(_)) => present(wanted).all(|(field, value)| is_within(value, &stored[field])),
        (Value::Array(wanted), Value::Array(stored)) => {
            wanted.len() == stored.len() && wanted.iter().zip(stored).all(|(wanted, stored)| is_within(wanted, stored))
        }
        _ => wanted == stored,
    }
}

/// The names of the fields of `value`, down to `depth` levels.
pub(crate) fn shape(value: &Value, depth: usize) -> Value {
    match depth.checked_sub(1).filter(|_| value.is_object()) {
        Some(depth) => present(value).map(|(field, value)| (field.clone(), shape(value, depth))).collect(),
        None => 0.into(),
    }
}

/// A merge patch cannot set a field to null, so such a field counts as absent.
fn present(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_patch_removes_at_every_depth() {
        let stored = json!({"a": {"b": 1, "c": 2}, "d": [1, 2], "e": 3, "same": {"f": [{}]}});
        let wanted = json!({"a": {"b": 1}, "d": [1], "e": null, "same": {"f": [{}]}, "new": {}});
        assert_eq!(Value::from(exactly(&wanted, &stored)), json!({"a": {"c": null}, "d": [1], "e": null, "new": {}}));
        assert!(exactly(&stored, &stored).is_empty());
    }

    #[test]
    fn only_fields_that_we_sent_are_removed() {
        let sent = json!({"spec": {"old": 1, "deep": {"x": 1}}});
        let stored = json!({"spec": {"old": 1, "theirs": 2, "deep": {"x": 1, "y": 2}, "late": {"z": 1}}});
        let wanted = json!({"spec": {"deep": {}, "late": {}}});
        let with = |depth| Value::from(patch(&wanted, &stored, &shape(&sent, depth), is_within));
        assert_eq!(with(9), json!({"spec": {"old": null, "deep": {"x": null}}}));
        assert_eq!(with(2), json!({"spec": {"old": null, "deep": {"x": null, "y": null}}}));
    }

    #[test]
    fn defaults_inside_a_list_are_no_difference_but_another_item_is() {
        let wanted = json!([{"port": 80}]);
        assert!(is_within(&wanted, &json!([{"port": 80, "protocol": "TCP"}])));
        assert!(!is_within(&wanted, &json!([{"port": 81}])));
        assert!(!is_within(&wanted, &json!([{"port": 80}, {"port": 81}])));
    }
}
