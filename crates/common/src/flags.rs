//! Parsers for values that several binaries' flags take.

use crate::selector::is_dns_label;

/// The name of a namespace. Spaces around it are dropped, as after a comma.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let expected = "expected the name of a namespace: up to 63 lower-case letters, digits and dashes";
    is_dns_label(name).then(|| name.to_owned()).ok_or(expected)
}
