//! The labels and annotations of a host object: what they should be, and the patch that gets them there.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    custom::Exchange,
    labels,
    marks::{self, Origin},
    object::{Object, Strings, digest},
    pod::Sent,
    settings::Settings,
};

/// What was last sent to the host, for values that are sent only when the tenant changes them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Applied {
    /// Digests of passed-through labels.
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub labels: Strings,
    /// Digests of passed-through annotations.
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub annotations: Strings,
    /// Digests of a Service's options, or of an Ingress's class.
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub options: Strings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Sent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom: Option<Exchange>,
    /// The optional kinds that refer to a ConfigMap or Secret. It stays while one of them is not being synced.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub users: BTreeSet<String>,
}

impl Applied {
    pub(crate) fn read(host: &Object) -> Self {
        host.annotation(marks::APPLIED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub(crate) fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// The metadata that a host object should have.
#[derive(Clone, Debug)]
pub(crate) struct Metadata {
    name: String,
    namespace: String,
    /// Repaired when the host changes them.
    pub labels: Strings,
    pub annotations: Strings,
    passed_labels: Strings,
    pub passed_annotations: Strings,
    pub applied: Applied,
}

impl Metadata {
    /// Nothing but the marks.
    pub(crate) fn marked(settings: &Settings, cluster_uid: &str, origin: Origin<'_>) -> Self {
        let identity = &settings.identity;
        let (labels, annotations) = identity.marks(origin, cluster_uid);
        Self {
            name: identity.host_name(origin.purpose, origin.namespace, origin.name),
            namespace: identity.host_namespace.clone(),
            labels,
            annotations,
            passed_labels: Strings::new(),
            passed_annotations: Strings::new(),
            applied: Applied::default(),
        }
    }

    /// For the copy of a tenant's object.
    pub(crate) fn of_copy(settings: &Settings, cluster_uid: &str, kind: &str, tenant: &Object) -> Self {
        let mut metadata = Self::marked(settings, cluster_uid, Origin::copy_of(kind, tenant));
        metadata.labels.extend(labels::translate(&tenant.meta.labels, labels::own_key));
        metadata.passed_labels = passed(&tenant.meta.labels, &settings.spec.metadata.pass_labels);
        metadata.passed_annotations = passed(&tenant.meta.annotations, &settings.spec.metadata.pass_annotations);
        metadata.applied.labels = digests(&metadata.passed_labels);
        metadata.applied.annotations = digests(&metadata.passed_annotations);
        metadata
    }

    /// Sets a label outside our domain, whatever the tenant passes through.
    pub(crate) fn force_label(&mut self, key: &str, value: &str) {
        self.passed_labels.remove(key);
        self.applied.labels.remove(key);
        self.labels.insert(key.into(), value.into());
    }

    /// Keeps annotations from the host, whatever the tenant passes through.
    pub(crate) fn without_annotations(mut self, is_withheld: impl Fn(&str) -> bool) -> Self {
        self.passed_annotations.retain(|key, _| !is_withheld(key));
        self.applied.annotations.retain(|key, _| !is_withheld(key));
        self
    }

    fn our_annotations(&self) -> Strings {
        let mut annotations = self.annotations.clone();
        if self.applied != Applied::default() {
            annotations.insert(marks::APPLIED.into(), self.applied.text());
        }
        annotations
    }

    /// `metadata` for a create.
    pub(crate) fn for_create(&self) -> Map<String, Value> {
        let (mut labels, mut annotations) = (self.passed_labels.clone(), self.passed_annotations.clone());
        labels.extend(self.labels.clone());
        annotations.extend(self.our_annotations());
        fields(json!({"name": self.name, "namespace": self.namespace, "labels": labels, "annotations": annotations}))
    }

    /// `metadata` for a merge patch; empty if `host` is as it should be.
    pub(crate) fn changes(&self, host: &Object) -> Map<String, Value> {
        let last = Applied::read(host);
        let mut labels = passed_changes(&self.passed_labels, &last.labels);
        labels.extend(repairs(&self.labels, &host.meta.labels));
        let mut annotations = passed_changes(&self.passed_annotations, &last.annotations);
        annotations.extend(repairs(&self.our_annotations(), &host.meta.annotations));
        let changed = [("labels", labels), ("annotations", annotations)].into_iter().filter(|(_, map)| !map.is_empty());
        changed.map(|(field, map)| (field.to_owned(), map.into())).collect()
    }

    /// A merge patch with these changes and `body`; `None` if there is nothing to change.
    pub(crate) fn patch(&self, host: &Object, mut body: Map<String, Value>) -> Option<Value> {
        let metadata = self.changes(host);
        if metadata.is_empty() && body.is_empty() {
            return None;
        }
        body.insert("metadata".into(), metadata.into());
        Some(body.into())
    }
}

/// The fields of a JSON object.
pub(crate) fn fields(value: Value) -> Map<String, Value> {
    if let Value::Object(map) = value { map } else { Map::new() }
}

fn passed(pairs: &Strings, allowed: &[String]) -> Strings {
    let allows = |key: &str| {
        allowed.iter().any(|entry| match entry.strip_suffix('*') {
            Some(prefix) => key.starts_with(prefix),
            None if entry.ends_with('/') => key.starts_with(entry),
            None => key == entry,
        })
    };
    let kept = pairs.iter().filter(|(key, _)| allows(key) && !marks::is_our_key(key));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn digests(pairs: &Strings) -> Strings {
    pairs.iter().map(|(key, value)| (key.clone(), digest(value))).collect()
}

fn passed_changes(wanted: &Strings, last: &Strings) -> Map<String, Value> {
    let removed = last.keys().filter(|key| !wanted.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = wanted.iter().filter(|(key, value)| last.get(*key) != Some(&digest(value)));
    removed.chain(changed.map(|(key, value)| (key.clone(), value.as_str().into()))).collect()
}

fn repairs(wanted: &Strings, actual: &Strings) -> Map<String, Value> {
    let stale = actual.keys().filter(|key| is_set_by_us(key) && !wanted.contains_key(*key));
    let changed = wanted.iter().filter(|(key, value)| actual.get(*key) != Some(value));
    let removals = stale.map(|key| (key.clone(), Value::Null));
    removals.chain(changed.map(|(key, value)| (key.clone(), value.as_str().into()))).collect()
}

/// Keys that we remove when they are no longer wanted. Others in our domain are a user's or another controller's.
fn is_set_by_us(key: &str) -> bool {
    key == marks::APPLIED
        || ["l.flotilla.dev/", "n.flotilla.dev/", "a.flotilla.dev/"].iter().any(|p| key.starts_with(p))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{object, settings};

    fn wanted(metadata: Value) -> Metadata {
        let settings = settings(json!({"metadata": {"passLabels": ["team"], "passAnnotations": ["mesh.io/", "fl*"]}}));
        Metadata::of_copy(&settings, "cluster-1", "ConfigMap", &object(json!({"metadata": metadata})))
    }

    fn created(metadata: &Metadata) -> Object {
        object(json!({"metadata": metadata.for_create()}))
    }

    #[test]
    fn only_listed_keys_reach_the_host_verbatim_and_never_our_own() {
        let host = created(&wanted(json!({
            "labels": {"app": "web", "team": "a", "teams": "b"},
            "annotations": {"mesh.io/inject": "yes", "other.io/x": "1", "flag": "2", "flotilla.dev/uid": "forged"},
        })));
        let foreign = |pairs: &Strings| pairs.keys().filter(|key| !marks::is_our_key(key)).cloned().collect::<Vec<_>>();
        assert_eq!(foreign(&host.meta.labels), ["team"]);
        assert_eq!(foreign(&host.meta.annotations), ["flag", "mesh.io/inject"]);
        assert_eq!(host.label(&labels::own_key("app")), Some("web"));
        assert_eq!(host.annotation(marks::UID), Some("uid-1"));
    }

    #[test]
    fn our_keys_are_repaired_and_passed_keys_follow_only_the_tenant() {
        let metadata = wanted(json!({"labels": {"app": "web", "team": "a"}}));
        let mut host = created(&metadata);
        host.meta.labels.extend(marks::strings([("team", "edited"), ("theirs", "x")]));
        assert_eq!(metadata.patch(&host, Map::new()), None);

        host.meta.labels.insert(labels::own_key("app"), "edited".into());
        assert_eq!(Value::from(metadata.changes(&host)), json!({"labels": {labels::own_key("app"): "web"}}));

        let changes = wanted(json!({})).changes(&host);
        let removed = json!({labels::own_key("app"): null, labels::own_key("team"): null, "team": null});
        assert_eq!(changes["labels"], removed);
    }
}
