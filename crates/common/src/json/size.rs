//! How much JSON there is. Decoded, a few bytes such as `{"a":0}` take hundreds, so bytes alone bound nothing.

use serde_json::Value;

/// The keys and values in JSON text, counted without decoding it. Text that is not JSON gets some count too.
pub fn count_nodes(text: &[u8]) -> usize {
    let (mut nodes, mut position, mut in_word) = (0, 0, false);
    while let Some(&byte) = text.get(position) {
        position += 1;
        let was_in_word = std::mem::take(&mut in_word);
        match byte {
            b'"' => {
                nodes += 1;
                while let Some(&byte) = text.get(position) {
                    position += if byte == b'\\' { 2 } else { 1 };
                    if byte == b'"' {
                        break;
                    }
                }
            }
            b'{' | b'[' => nodes += 1,
            b'}' | b']' | b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => {}
            _ => {
                nodes += usize::from(!was_in_word);
                in_word = true;
            }
        }
    }
    nodes
}

/// Whether JSON text has more than `limit` keys and values. Text too short for that is not read.
pub fn has_more_nodes(text: &[u8], limit: usize) -> bool {
    text.len() > limit && count_nodes(text) > limit
}

/// The extent of a decoded value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Keys and values, itself included.
    pub nodes: usize,
    /// The length of its keys and strings.
    pub bytes: usize,
    /// How many maps and lists lie inside each other.
    pub depth: usize,
}

impl Size {
    /// Measures `value`.
    pub fn of(value: &Value) -> Self {
        let mut size = Self { nodes: 1, bytes: 0, depth: usize::from(value.is_array() || value.is_object()) };
        let mut add = |key: Option<&String>, child: &Value| {
            let child = Self::of(child);
            size.nodes += child.nodes + usize::from(key.is_some());
            size.bytes += child.bytes + key.map_or(0, String::len);
            size.depth = size.depth.max(child.depth + 1);
        };
        match value {
            Value::Array(items) => items.iter().for_each(|item| add(None, item)),
            Value::Object(fields) => fields.iter().for_each(|(key, field)| add(Some(key), field)),
            Value::String(text) => size.bytes = text.len(),
            _ => {}
        }
        size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_values_count_alike() {
        let text = r#"{"a\\": [1.5e-3, true, null, "x\",[{"], "b": {}}"#;
        assert_eq!(count_nodes(text.as_bytes()), 9);
        assert_eq!(Size::of(&serde_json::from_str(text).unwrap()), Size { nodes: 9, bytes: 8, depth: 2 });
        assert!(has_more_nodes(text.as_bytes(), 8) && !has_more_nodes(text.as_bytes(), 9));
    }
}
