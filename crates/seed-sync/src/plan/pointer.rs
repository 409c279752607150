//! The JSON pointers of `ignorePaths`.

use std::cmp::Ordering;

use serde_json::{Value, json};

/// A parsed RFC 6901 pointer to a field below the root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pointer(Vec<String>);

impl Pointer {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let Some(path) = text.strip_prefix('/') else {
            return Err(format!("{text:?} is not a JSON pointer; write it like /spec/replicas"));
        };
        if path.split('~').skip(1).any(|escaped| !escaped.starts_with(['0', '1'])) {
            return Err(format!("{text:?} has a bare \"~\"; write ~0 for \"~\" and ~1 for \"/\""));
        }
        let keys: Vec<_> = path.split('/').map(|key| key.replace("~1", "/").replace("~0", "~")).collect();
        match keys.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["apiVersion" | "kind" | "metadata"] | ["metadata", "name" | "namespace"] => {
                Err(format!("{text:?} identifies the object and cannot be ignored"))
            }
            ["metadata", "labels" | "annotations", _, _, ..] | ["data" | "binaryData", .., ""] | [""] => {
                Err(format!("{text:?} names no field; write ~1 for a \"/\" within a key"))
            }
            _ => Ok(Self(keys)),
        }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Whether this names the field at `path`, or one that holds it.
    pub(crate) fn covers(&self, path: &[&str]) -> bool {
        self.0.len() <= path.len() && self.keys().zip(path).all(|(ours, theirs)| ours == *theirs)
    }

    pub(crate) fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.keys().try_fold(root, child)
    }

    pub(crate) fn crosses_list(&self, root: &Value) -> bool {
        let mut at = Some(root);
        self.keys().any(|key| {
            let in_list = at.is_some_and(Value::is_array);
            at = at.and_then(|value| child(value, key));
            in_list
        })
    }

    pub(crate) fn remove(&self, root: &mut Value) {
        let Some((last, parents)) = self.0.split_last() else { return };
        match parents.iter().try_fold(root, |value, key| child_mut(value, key)) {
            Some(Value::Object(map)) => drop(map.remove(last)),
            Some(Value::Array(list)) => {
                if let Some(index) = last.parse().ok().filter(|index| *index < list.len()) {
                    list.remove(index);
                }
            }
            _ => {}
        }
    }

    /// Undoes a [`remove`](Self::remove). Missing maps on the way are made; missing list elements are not.
    pub(crate) fn insert(&self, root: &mut Value, value: Value) {
        let Some((last, parents)) = self.0.split_last() else { return };
        let parent = parents.iter().try_fold(root, |value, key| match value {
            Value::Object(map) => Some(map.entry(key.as_str()).or_insert_with(|| json!({}))),
            other => child_mut(other, key),
        });
        match parent {
            Some(Value::Object(map)) => drop(map.insert(last.clone(), value)),
            Some(Value::Array(list)) => {
                if let Some(index) = last.parse().ok().filter(|index| *index <= list.len()) {
                    list.insert(index, value);
                }
            }
            _ => {}
        }
    }

    /// Shorter keys come first, which puts list indices in numeric order.
    fn sort_key(&self) -> impl Iterator<Item = (usize, &str)> {
        self.keys().map(|key| (key.len(), key))
    }
}

impl Ord for Pointer {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(other.sort_key())
    }
}

impl PartialOrd for Pointer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn child<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    match value {
        Value::Array(list) => list.get(key.parse::<usize>().ok()?),
        other => other.get(key),
    }
}

fn child_mut<'a>(value: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    match value {
        Value::Array(list) => list.get_mut(key.parse::<usize>().ok()?),
        other => other.get_mut(key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pointer(text: &str) -> Pointer {
        Pointer::parse(text).unwrap()
    }

    #[test]
    fn bad_pointers_are_refused_with_the_cure() {
        for (text, cure) in [
            ("spec.replicas", "/spec/replicas"),
            ("", "/spec/replicas"),
            ("/a~b", "~0"),
            ("/metadata/name", "identifies"),
            ("/metadata/annotations/example.com/note", "~1"),
        ] {
            assert!(Pointer::parse(text).unwrap_err().contains(cure), "{text}");
        }
    }

    #[test]
    fn escapes_are_decoded_once() {
        assert_eq!(pointer("/a~1b/~01").keys().collect::<Vec<_>>(), ["a/b", "~1"]);
    }

    #[test]
    fn insert_undoes_remove() {
        let original = json!({"a": {"b": 1}, "list": [{"x": 1}, {"x": 2}]});
        for text in ["/a", "/a/b", "/list/0", "/list/1/x"] {
            let (pointer, mut value) = (pointer(text), original.clone());
            pointer.remove(&mut value);
            assert_ne!(value, original);
            pointer.insert(&mut value, pointer.get(&original).unwrap().clone());
            assert_eq!(value, original);
        }
    }

    #[test]
    fn paths_that_lead_nowhere_change_nothing() {
        let original = json!({"text": "t", "list": [1]});
        for text in ["/text/a/b", "/list/7", "/list/x/y", "/list/99999999999999999999999"] {
            let mut value = original.clone();
            pointer(text).remove(&mut value);
            pointer(text).insert(&mut value, json!(0));
            assert_eq!(value, original, "{text}");
        }
    }

    #[test]
    fn indices_sort_as_numbers() {
        assert!(pointer("/list/9") < pointer("/list/10"));
    }
}
