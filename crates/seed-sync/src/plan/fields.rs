//! Whether a server-side apply would change an object, judged from its `managedFields`.
//!
//! Values alone cannot tell a field that the source lost from one that somebody added on the
//! spoke. The field set that the server keeps for us can, and it needs no mark of our own.

use serde_json::Value;

/// Whether `actual` holds all of `desired`, and we own nothing more. `owned` is our `fieldsV1`.
pub(crate) fn applied(desired: &Value, actual: &Value, owned: &Value) -> bool {
    let Some(members) = owned.as_object().filter(|members| !members.is_empty()) else {
        // A leaf of the field set is a scalar or an atomic value, which an apply replaces whole.
        return same(desired, actual);
    };
    let members = || members.iter().filter(|(member, _)| *member != ".");
    match (desired, actual) {
        (Value::Object(wanted), Value::Object(_)) => {
            members().all(|(member, _)| member.strip_prefix("f:").is_some_and(|key| wanted.contains_key(key)))
                && wanted.iter().all(|(key, value)| applied(value, &actual[key], &owned[format!("f:{key}")]))
        }
        (Value::Array(wanted), Value::Array(present)) => {
            let mut places = Vec::new();
            for (member, owned) in members() {
                let Some(element) = Element::parse(member) else { return false };
                let (Some(from), Some(at)) = (element.position(wanted), element.position(present)) else {
                    return false;
                };
                if !applied(&wanted[from], &present[at], owned) {
                    return false;
                }
                places.push((from, at));
            }
            // Order carries meaning in lists such as `env` and `initContainers`.
            places.sort_unstable();
            places.len() == wanted.len() && places.is_sorted_by_key(|(_, at)| *at)
        }
        _ => same(desired, actual),
    }
}

/// Equality in which a `null` member is the same as none, as it is to the server.
fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Object(a), Value::Object(b)) => {
            a.iter().all(|(key, value)| same(value, &right[key]))
                && b.iter().all(|(key, value)| value.is_null() || a.contains_key(key))
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        _ => left == right,
    }
}

/// How a field set names a list element.
enum Element {
    Keys(serde_json::Map<String, Value>),
    Value(Value),
}

impl Element {
    fn parse(member: &str) -> Option<Self> {
        match member.split_once(':')? {
            ("k", keys) => serde_json::from_str(keys).ok().map(Self::Keys),
            ("v", value) => serde_json::from_str(value).ok().map(Self::Value),
            _ => None,
        }
    }

    fn position(&self, list: &[Value]) -> Option<usize> {
        list.iter().position(|item| match self {
            Self::Keys(keys) => keys.iter().all(|(key, value)| item[key] == *value),
            Self::Value(value) => item == value,
        })
    }
}

/// Whether the field at `path`, a list of map keys, is ours or lies within an atomic value of ours.
pub(crate) fn owns<'a>(mut owned: &Value, path: impl IntoIterator<Item = &'a str>) -> bool {
    for key in path {
        let Some(inner) = owned.get(format!("f:{key}")) else { return false };
        if inner.as_object().is_some_and(serde_json::Map::is_empty) {
            return true;
        }
        owned = inner;
    }
    true
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_map_may_hold_foreign_keys_but_none_that_we_dropped() {
        let owned = json!({"f:data": {"f:a": {}}});
        let desired = json!({"data": {"a": "1"}});
        assert!(applied(&desired, &json!({"data": {"a": "1", "theirs": "2"}, "more": 1}), &owned));
        assert!(!applied(&desired, &json!({"data": {"a": "edited"}}), &owned));
        assert!(!applied(&desired, &json!({}), &owned));
        assert!(!applied(&json!({"data": {}}), &desired, &owned));
        assert!(!applied(&json!({}), &desired, &owned));
    }

    #[test]
    fn an_atomic_value_must_be_equal() {
        let desired = json!({"selector": {"app": "a"}, "args": ["x"]});
        let owned = json!({"f:selector": {}, "f:args": {}});
        assert!(applied(&desired, &desired, &owned));
        assert!(!applied(&desired, &json!({"selector": {"app": "a", "more": "b"}, "args": ["x"]}), &owned));
        assert!(!applied(&desired, &json!({"selector": {"app": "a"}, "args": ["x", "y"]}), &owned));
        assert!(!applied(&json!({"selector": {}, "args": ["x"]}), &desired, &owned));
    }

    #[test]
    fn a_keyed_list_may_hold_foreign_elements_but_keeps_our_order() {
        let fields = json!({".": {}, "f:name": {}});
        let owned = json!({r#"k:{"name":"a"}"#: fields, r#"k:{"name":"b"}"#: fields});
        let list = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
        assert!(applied(&list(&["a", "b"]), &list(&["a", "sidecar", "b"]), &owned));
        assert!(!applied(&list(&["b", "a"]), &list(&["a", "b"]), &owned));
        assert!(!applied(&list(&["a"]), &list(&["a", "b"]), &owned));
        assert!(!applied(&list(&["a", "b", "c"]), &list(&["a", "b"]), &owned));
        assert!(!applied(&list(&["a", "b"]), &list(&["a"]), &owned));
    }

    #[test]
    fn a_set_is_matched_by_value() {
        let owned = json!({r#"v:"a""#: {}});
        assert!(applied(&json!(["a"]), &json!(["z", "a"]), &owned));
        assert!(!applied(&json!(["b"]), &json!(["a"]), &owned));
    }

    #[test]
    fn null_is_the_same_as_absent() {
        assert!(applied(&json!({"a": 1, "when": null}), &json!({"a": 1}), &json!({"f:a": {}, "f:when": {}})));
    }

    #[test]
    fn ownership_reaches_into_atomic_values() {
        let owned = json!({"f:spec": {"f:selector": {}}});
        assert!(owns(&owned, ["spec", "selector", "app"]));
        assert!(!owns(&owned, ["spec", "replicas"]));
        assert!(!owns(&json!({}), ["spec"]));
    }
}
