//! Request paths, in which names from users stay one segment each.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::ApiError;
use crate::{Key, Kind};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// An empty or dotted name would address the collection or its parent, and a delete would then take them all.
fn push(path: &mut String, what: &str, segment: &str) -> Result<(), ApiError> {
    if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
        return Err(ApiError::BadRequest(format!("{segment:?} is not a valid {what}")));
    }
    path.push('/');
    path.extend(utf8_percent_encode(segment, ESCAPED));
    Ok(())
}

pub(crate) fn group_version_path(group: &str, version: &str) -> Result<String, ApiError> {
    let mut path = String::from(if group.is_empty() { "/api" } else { "/apis" });
    if !group.is_empty() {
        push(&mut path, "API group", group)?;
    }
    push(&mut path, "API version", version)?;
    Ok(path)
}

/// `None` means every namespace.
pub(super) fn collection_path(kind: &Kind, namespace: Option<&str>) -> Result<String, ApiError> {
    let mut path = group_version_path(&kind.group, &kind.version)?;
    if let Some(namespace) = namespace.filter(|_| kind.namespaced) {
        path.push_str("/namespaces");
        push(&mut path, "namespace", namespace)?;
    }
    push(&mut path, "resource", &kind.plural)?;
    Ok(path)
}

pub(super) fn object_path(kind: &Kind, key: &Key, subresource: Option<&str>) -> Result<String, ApiError> {
    let mut path = collection_path(kind, Some(&key.namespace))?;
    push(&mut path, "name", &key.name)?;
    if let Some(subresource) = subresource {
        push(&mut path, "subresource", subresource)?;
    }
    Ok(path)
}

/// Query parameters. Empty values are left out.
#[derive(Clone, Default)]
pub(crate) struct Query(String);

impl Query {
    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            form_urlencoded::Serializer::new(&mut self.0).append_pair(name, value);
        }
        self
    }

    pub(super) fn after(&self, path: String) -> String {
        if self.0.is_empty() { path } else { format!("{path}?{}", self.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_never_leaves_its_segment() {
        let pods = Kind::namespaced("v1", "Pod", "pods");
        let path = |namespace: &str, name: &str| object_path(&pods, &Key::new(namespace, name), None);
        assert_eq!(path("a", "b?x=1#").unwrap(), "/api/v1/namespaces/a/pods/b%3Fx%3D1%23");
        for (namespace, name) in [("a", ""), ("", "b"), ("a", ".."), ("a", "b/status"), ("..", "b"), ("a", "%2e")] {
            assert!(path(namespace, name).is_err(), "{namespace}/{name}");
        }
    }
}
