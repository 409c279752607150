//! What JSON loses on its way through Lua in Karmada. Third-party rules lose the same, to give the same statuses.

use serde_json::Value;

/// Keeps the children of an object or array for which `keep`, which may change them, says so.
fn retain_children(value: &mut Value, mut keep: impl FnMut(&mut Value) -> bool) {
    match value {
        Value::Object(fields) => fields.retain(|_, child| keep(child)),
        Value::Array(elements) => elements.retain_mut(keep),
        _ => {}
    }
}

pub(crate) fn is_empty_table(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| fields.is_empty()) || value.as_array().is_some_and(Vec::is_empty)
}

/// Removes null fields and null array elements, at any depth.
pub(crate) fn drop_nulls(value: &mut Value) {
    retain_children(value, |child| {
        drop_nulls(child);
        !child.is_null()
    });
}

/// Removes empty objects and arrays in one pass: a parent that becomes empty stays.
pub(crate) fn drop_empty_tables(value: &mut Value) {
    retain_children(value, |child| {
        let was_empty = is_empty_table(child);
        drop_empty_tables(child);
        !was_empty
    });
}

/// Removes the values that `unwanted` picks, and every object or array that is or becomes empty.
pub(crate) fn prune(value: &mut Value, unwanted: fn(&Value) -> bool) {
    retain_children(value, |child| {
        prune(child, unwanted);
        !unwanted(child) && !is_empty_table(child)
    });
}

/// A Lua number as JSON: whole numbers are integers. `None` for NaN and the infinities.
pub(crate) fn number(number: f64) -> Option<Value> {
    // Through text, which above 2^53 rounds the last digits as Go does.
    if let Ok(whole) = number.to_string().parse::<i64>() {
        return Some(whole.into());
    }
    serde_json::Number::from_f64(number).map(Value::Number)
}
