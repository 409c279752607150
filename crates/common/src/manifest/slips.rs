//! What editors, web pages and spreadsheets do to a file.

use serde_json::Value;

const NO_BREAK_SPACE: char = '\u{a0}';

/// Names a common slip at or around the line where parsing failed. It quotes nothing.
pub(super) fn near(text: &str, failed_at: usize) -> Option<String> {
    let slip = |line: &str| {
        let content = line.trim_start_matches([' ', '\t']);
        match () {
            () if content.starts_with("```") => Some("is a Markdown code fence; remove it"),
            () if content.starts_with("//") => Some("is a // comment; remove it, or start it with #"),
            () if has_misplaced_space(content) => Some("has a no-break space; type a plain one"),
            () if line.trim_start_matches(' ').starts_with('\t') && !text.trim_start().starts_with(['{', '[']) => {
                Some("is indented with a tab; use spaces")
            }
            () => None,
        }
    };
    let mut lines = (1..=failed_at + 1).zip(text.lines()).skip(failed_at.saturating_sub(3));
    lines.find_map(|(number, line)| Some(format!("line {number} {}", slip(line)?)))
}

/// As indentation or after a colon, where YAML takes it for part of a word.
fn has_misplaced_space(text: &str) -> bool {
    text.starts_with(NO_BREAK_SPACE) || text.contains(":\u{a0}") || text.starts_with("-\u{a0}")
}

/// Whether such a space has gone into a key, so that its field would be silently missing.
pub(super) fn has_key_with_misplaced_space(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_key_with_misplaced_space),
        Value::Object(fields) => {
            fields.iter().any(|(key, field)| has_misplaced_space(key) || has_key_with_misplaced_space(field))
        }
        _ => false,
    }
}

/// Makes `2.0` the whole number that kubectl would send.
pub(super) fn make_numbers_whole(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_numbers_whole),
        Value::Object(fields) => fields.values_mut().for_each(make_numbers_whole),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e16) {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}
