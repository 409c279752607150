//! Helpers for text that ends up in logs, Events and status.

use std::any::Any;
use std::error::Error;

/// Cuts `text` to at most `max_bytes`, marking the cut with an ellipsis.
pub fn truncate(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let mark = if max_bytes >= '…'.len_utf8() { "…" } else { "" };
    format!("{}{mark}", &text[..text.floor_char_boundary(max_bytes - mark.len())])
}

/// An error and its causes on one line, without the repeats that wrappers add.
pub fn error_chain(error: &dyn Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let owned = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_stays_within_the_limit_and_on_a_character_boundary() {
        assert_eq!(truncate("short", 5), "short");
        assert_eq!(truncate("ééééé", 8), "éé…");
        assert_eq!(truncate("abcdef", 2), "ab");
    }
}
