//! Label selectors that are checked before they become text, so that a value cannot add a term of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, SelectorExt};

/// A valid label selector. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(kube::core::Selector);

/// Says which part of a selector is not valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectorError(String);

impl Selector {
    /// Selects objects whose label `key` is `value`.
    pub fn equals(key: &str, value: &str) -> Result<Self, SelectorError> {
        Self::checked([Expression::Equal(key.into(), value.into())])
    }

    /// Selects objects that have the label `key`.
    pub fn exists(key: &str) -> Result<Self, SelectorError> {
        Self::checked([Expression::Exists(key.into())])
    }

    /// Selects what both select.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(labels)
    }

    /// Whether it has no term.
    pub fn selects_all(&self) -> bool {
        self.0.selects_all()
    }

    fn checked(terms: impl IntoIterator<Item = Expression>) -> Result<Self, SelectorError> {
        terms.into_iter().map(|term| check(&term).map(|()| term)).collect::<Result<_, _>>().map(Self)
    }
}

fn check(term: &Expression) -> Result<(), SelectorError> {
    let (key, values) = match term {
        Expression::In(key, values) | Expression::NotIn(key, values) if values.is_empty() => {
            return Err(SelectorError(format!("the term for {key:?} needs at least one value")));
        }
        Expression::In(key, values) | Expression::NotIn(key, values) => (key, values.iter().collect()),
        Expression::Equal(key, value) | Expression::NotEqual(key, value) => (key, vec![value]),
        Expression::Exists(key) | Expression::DoesNotExist(key) => (key, Vec::new()),
    };
    let cure = "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at both ends";
    if !is_label_key(key) {
        return Err(SelectorError(format!("{key:?} is not a label key; after an optional DNS name and '/', {cure}")));
    }
    match values.into_iter().find(|value| !is_label_value(value)) {
        Some(value) => Err(SelectorError(format!("{value:?} is not a label value; {cure}"))),
        None => Ok(()),
    }
}

/// Whether Kubernetes accepts `text` as a label's value.
pub fn is_label_value(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    let inner = |c: char| edge(c) || "-_.".contains(c);
    text.is_empty() || (text.len() <= 63 && text.starts_with(edge) && text.ends_with(edge) && text.chars().all(inner))
}

/// Whether Kubernetes accepts `text` as a label's key.
pub fn is_label_key(text: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && is_label_value(name);
    text.split_once('/').map_or(is_name(text), |(prefix, name)| is_dns_subdomain(prefix) && is_name(name))
}

/// Whether `text` is a valid name for a namespace.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_dns_subdomain(text)
}

/// Whether `text` is a valid name for most kinds.
pub fn is_dns_subdomain(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part =
        |part: &str| part.starts_with(edge) && part.ends_with(edge) && part.chars().all(|c| edge(c) || c == '-');
    text.len() <= 253 && text.split('.').all(is_part)
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = SelectorError;

    fn try_from(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let terms = kube::core::Selector::try_from(selector.clone()).map_err(|_| {
            SelectorError("each of matchExpressions needs In or NotIn with values, or Exists or DoesNotExist".into())
        })?;
        Self::checked(terms)
    }
}

/// Reads the syntax of `kubectl --selector`.
impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let between_terms = |c: char| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        };
        Self::checked(text.split(between_terms).map(|term| parse_term(term.trim())))
    }
}

/// Text that fits no form becomes a key, which the check then refuses.
fn parse_term(term: &str) -> Expression {
    let owned = |text: &str| text.trim().to_owned();
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values: BTreeSet<_> = set.split(',').map(owned).collect();
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => return Expression::In(owned(key), values),
            [key, "notin"] => return Expression::NotIn(owned(key), values),
            _ => {}
        }
    }
    if let Some((key, value)) = term.split_once("!=") {
        Expression::NotEqual(owned(key), owned(value))
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(owned(key), owned(value))
    } else if let Some(key) = term.strip_prefix('!') {
        Expression::DoesNotExist(owned(key))
    } else {
        Expression::Exists(owned(term))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectl_syntax_is_read() {
        let selector: Selector = "a=1, b != 2,example.com/c in (x, y),!d,e,f==,g notin (z)".parse().unwrap();
        assert_eq!(selector.to_string(), "a=1,b!=2,example.com/c in (x,y),!d,e,f=,g notin (z)");
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["a=1,", "a in (b", "a b", "=1", "a=b=c", "a/b/c", "A.com/b", "a on (b)", "a=-"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_value_cannot_add_a_term() {
        assert!(Selector::equals("app", "x,owner!=us").is_err());
        let labels = BTreeMap::from([("app".to_owned(), "x),!owner".to_owned())]);
        assert!(Selector::try_from(&LabelSelector { match_labels: Some(labels), ..Default::default() }).is_err());
    }
}
