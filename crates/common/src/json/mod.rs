//! Decoding and comparing JSON.

mod size;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::size::{Size, count_nodes, has_more_nodes};
use crate::text::truncate;

/// etcd stores objects of up to 1.5 MiB, and escaping can make their JSON six times as long.
pub(crate) const MAX_OBJECT_BYTES: usize = 16 << 20;
/// The keys and values of one object. A real one that fills those 1.5 MiB has about 200,000.
pub const MAX_OBJECT_NODES: usize = 500_000;

/// JSON that does not fit its type. Names the field, and never quotes its value, which may be secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {problem}")]
pub struct DecodeError {
    /// The path of the field, such as `spec.ports[0].port`.
    pub field: String,
    /// What is wrong with it.
    pub problem: String,
}

impl DecodeError {
    pub(crate) fn of_whole(problem: impl Into<String>) -> Self {
        Self { field: "the object".to_owned(), problem: problem.into() }
    }

    fn redacted(error: &serde_path_to_error::Error<serde_json::Error>) -> Self {
        let text = error.inner().to_string();
        let text = text.rsplit_once(" at line ").map_or(text.as_str(), |(message, _)| message);
        // serde puts the value before the last ", expected ", so only what follows is safe to show.
        let quotes_value = ["invalid ", "unknown "].iter().any(|start| text.starts_with(start));
        let problem = match (text.strip_prefix("missing field "), text.rsplit_once(", expected ")) {
            _ if !error.inner().is_data() => "is not valid JSON, or is nested too deeply".to_owned(),
            (Some(field), _) => format!("lacks the field {field}"),
            (_, Some(_)) if text.starts_with("unknown field") => "is not a known field".to_owned(),
            (_, Some((_, expected))) if quotes_value => format!("must be {}", in_words(expected)),
            _ => "has a value that is not valid there".to_owned(),
        };
        match error.path().iter().next() {
            Some(_) => Self { field: truncate(&error.path().to_string(), 512), problem },
            None => Self::of_whole(problem),
        }
    }
}

/// serde calls numbers by their Rust types.
fn in_words(expected: &str) -> &str {
    match expected {
        "u16" => "a whole number from 0 to 65535, without quotes",
        "u32" => "a whole number from 0 to 4294967295, without quotes",
        "i32" => "a whole number of 32 bits, without quotes",
        "u64" | "usize" => "a whole number from 0, without quotes",
        "i64" => "a whole number, without quotes",
        other => other,
    }
}

/// Decodes the JSON text of one object, unless it is far larger than any that an API server stores.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    check_size(bytes, MAX_OBJECT_NODES)?;
    decode_any_size(bytes)
}

pub(crate) fn check_size(bytes: &[u8], max_nodes: usize) -> Result<(), DecodeError> {
    if bytes.len() > MAX_OBJECT_BYTES {
        return Err(DecodeError::of_whole(format!("is larger than {} MiB", MAX_OBJECT_BYTES >> 20)));
    }
    if has_more_nodes(bytes, max_nodes) {
        return Err(DecodeError::of_whole(format!("has more than {max_nodes} keys and values")));
    }
    Ok(())
}

/// For text that has been checked, and for types that skip nearly all of it.
pub(crate) fn decode_any_size<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    // Checking the encoding once is quicker than string by string.
    let text = str::from_utf8(bytes).map_err(|_| DecodeError::of_whole("is not valid UTF-8"))?;
    // Tracking the path costs time, so only a failure pays for it.
    serde_json::from_str(text).map_err(|_| {
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)) {
            Err(error) => DecodeError::redacted(&error),
            Ok(_) => DecodeError::of_whole("is followed by other text"),
        }
    })
}

/// Decodes a JSON value.
pub fn decode_value<T: DeserializeOwned>(value: &Value) -> Result<T, DecodeError> {
    serde_path_to_error::deserialize(value).map_err(|error| DecodeError::redacted(&error))
}

/// The merge patch (RFC 7386) that turns `old` into `new`, or `None` if they are equal.
pub fn merge_diff(old: &Value, new: &Value) -> Option<Value> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => merge_diff_fields(old, new),
        _ => (old != new).then(|| new.clone()),
    }
}

/// [`merge_diff`] for two objects.
pub fn merge_diff_fields(old: &Map<String, Value>, new: &Map<String, Value>) -> Option<Value> {
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), merge_diff(old.get(key).unwrap_or(&Value::Null), value)?)));
    let patch: Map<_, _> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

/// Whether `whole` has everything in `part`. Objects may have more fields; lists must match item by item.
pub fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            part.iter().all(|(key, part)| contains(whole.get(key).unwrap_or(&Value::Null), part))
        }
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| contains(whole, part))
        }
        _ => whole == part,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::json;

    use super::*;

    #[test]
    fn decode_errors_name_the_field_but_not_the_value() {
        let error = |text: &str| decode::<Secret>(text.as_bytes()).unwrap_err().to_string();
        assert_eq!(error(r#"{"immutable": "hunter2, expected hunter2"}"#), "immutable must be a boolean");
        assert_eq!(error(r#"{"data": {"key": "hunter2!"}}"#), "data.key has a value that is not valid there");
        assert_eq!(error("hunter2"), "the object is not valid JSON, or is nested too deeply");
    }

    #[test]
    fn a_merge_diff_holds_only_changes_and_nulls_for_removals() {
        let old = json!({"same": 1, "gone": 2, "deep": {"a": 1, "b": 2}, "list": [1, 2]});
        let new = json!({"same": 1, "deep": {"a": 1}, "list": [1], "empty": {}});
        assert_eq!(merge_diff(&old, &new), Some(json!({"gone": null, "deep": {"b": null}, "list": [1], "empty": {}})));
        assert_eq!(merge_diff(&old, &old), None);
    }

    #[test]
    fn containment_allows_extra_fields_but_not_extra_items() {
        let whole = json!({"a": [{"x": 1, "y": 2}], "b": 2});
        assert!(contains(&whole, &json!({"a": [{"x": 1}]})));
        assert!(!contains(&whole, &json!({"a": []})));
        assert!(!contains(&whole, &json!({"c": {}})));
    }
}
