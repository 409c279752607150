//! Tests that decide which changes wake a controller, and common ways from an object to keys.
//!
//! A test of one object passes if the old or the new one does, so that leaving a set counts like entering it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use crate::{Cached, Change, Key, Kind, Origin, Selector};

type Test<T> = Box<dyn Fn(&Change<'_, T>) -> bool + Send + Sync>;

/// A test of a change.
pub struct Predicate<T>(Test<T>);

/// A cached value that has kept its metadata.
pub trait HasMeta {
    /// The object's metadata.
    fn object_meta(&self) -> &ObjectMeta;
}

impl<K: kube::Resource> HasMeta for K {
    fn object_meta(&self) -> &ObjectMeta {
        self.meta()
    }
}

impl<T: HasMeta> Cached<T> {
    /// The metadata, which is known even if the rest did not decode.
    pub fn meta(&self) -> &ObjectMeta {
        self.value.as_ref().map_or_else(|invalid| &invalid.meta, HasMeta::object_meta)
    }
}

impl<T: 'static> Predicate<T> {
    /// Accepts the changes for which `test` holds.
    pub fn new(test: impl Fn(&Change<'_, T>) -> bool + Send + Sync + 'static) -> Self {
        Self(Box::new(test))
    }

    /// Whether the change passes.
    pub fn accepts(&self, change: &Change<'_, T>) -> bool {
        (self.0)(change)
    }

    /// Accepts what both accept.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self::new(move |change| self.accepts(change) && other.accepts(change))
    }

    /// Accepts what either accepts.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self::new(move |change| self.accepts(change) || other.accepts(change))
    }
}

/// Every change.
pub fn always<T: 'static>() -> Predicate<T> {
    Predicate::new(|_| true)
}

/// Every change but those that we recorded ourselves.
pub fn not_echo<T: 'static>() -> Predicate<T> {
    Predicate::new(|change| change.origin != Origin::Echo)
}

/// Changes to objects for which `test` holds.
pub fn object<T: 'static>(test: impl Fn(&Cached<T>) -> bool + Send + Sync + 'static) -> Predicate<T> {
    Predicate::new(move |change| change.objects().any(|object| test(object)))
}

/// Changes in these namespaces. None means all.
pub fn in_namespaces<T: 'static>(namespaces: &[String]) -> Predicate<T> {
    let namespaces = namespaces.to_vec();
    object(move |object| namespaces.is_empty() || namespaces.contains(&object.key.namespace))
}

/// Changes to objects whose labels match.
pub fn labelled<T: HasMeta + 'static>(selector: Selector) -> Predicate<T> {
    object(move |object| selector.matches(object.meta().labels.as_ref().unwrap_or(&BTreeMap::new())))
}

/// Changes to objects that have this annotation.
pub fn annotated<T: HasMeta + 'static>(key: &'static str) -> Predicate<T> {
    object(move |object| object.meta().annotations.as_ref().is_some_and(|annotations| annotations.contains_key(key)))
}

/// Changes to objects whose controlling owner is of this kind.
pub fn owned_by<T: HasMeta + 'static>(kind: Kind) -> Predicate<T> {
    object(move |object| controller_of(object.meta(), &kind).is_some())
}

/// Creations, deletions, the start of a deletion, and updates for which `differs` holds or that do not decode.
pub fn changed<T: 'static>(differs: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Predicate<T> {
    updated(move |old, new| old.valid().zip(new.valid()).is_none_or(|(old, new)| differs(old, new)))
}

/// Like [`changed`], for a new generation.
pub fn generation_changed<T: 'static>() -> Predicate<T> {
    updated(|old, new| old.generation != new.generation || old.value.is_ok() != new.value.is_ok())
}

/// Like [`changed`], for a difference in the status, or in any other part that `status` picks.
pub fn status_changed<T: 'static, S: PartialEq + ?Sized + 'static>(status: fn(&T) -> &S) -> Predicate<T> {
    changed(move |old, new| status(old) != status(new))
}

fn updated<T: 'static>(differs: impl Fn(&Cached<T>, &Cached<T>) -> bool + Send + Sync + 'static) -> Predicate<T> {
    Predicate::new(move |change| {
        change.old.zip(change.new).is_none_or(|(old, new)| old.terminating != new.terminating || differs(old, new))
    })
}

/// The controlling owner, if it is of `kind` in any version.
pub fn controller_of<'a>(meta: &'a ObjectMeta, kind: &Kind) -> Option<&'a OwnerReference> {
    let group = |owner: &'a OwnerReference| owner.api_version.split_once('/').map_or("", |(group, _)| group);
    let controller = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
    controller.filter(|owner| owner.kind == kind.kind && group(owner) == kind.group)
}

/// Maps an object to its own key.
pub fn own_key<T>(object: &Cached<T>) -> [Key; 1] {
    [object.key.clone()]
}

/// Maps an object to the key of its controlling owner of `kind`.
pub fn owner_key<T: HasMeta>(kind: Kind) -> impl Fn(&Cached<T>) -> Option<Key> {
    move |object| {
        let namespace = if kind.namespaced { object.key.namespace.as_str() } else { "" };
        Some(Key::new(namespace, &controller_of(object.meta(), &kind)?.name))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::apps::v1::ReplicaSet;
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::*;

    fn pod(fields: Value) -> Arc<Cached<Pod>> {
        let pod: Pod = serde_json::from_value(fields).unwrap();
        Arc::new(Cached {
            key: Key::of(&pod.metadata),
            uid: String::new(),
            resource_version: String::new(),
            generation: pod.metadata.generation.unwrap_or_default(),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            value: Ok(pod),
        })
    }

    /// Whether an update from a bare pod to `fields` passes, which must also hold for the way back.
    fn passes(predicate: &Predicate<Pod>, fields: Value) -> bool {
        let (bare, other) = (pod(json!({"metadata": {}})), pod(fields));
        let accepts = |old, new| predicate.accepts(&Change { old: Some(old), new: Some(new), origin: Origin::Event });
        assert_eq!(accepts(&bare, &other), accepts(&other, &bare));
        accepts(&bare, &other)
    }

    fn owned(api_version: &str, controller: bool) -> Value {
        let owner = json!({"apiVersion": api_version, "kind": "ReplicaSet", "name": "rs", "controller": controller});
        json!({"metadata": {"namespace": "a", "ownerReferences": [owner]}})
    }

    #[test]
    fn each_predicate_passes_its_own_change_and_no_other() {
        let cases = [
            (in_namespaces(&["b".to_owned()]), json!({"metadata": {"namespace": "b"}})),
            (labelled("app=x".parse().unwrap()), json!({"metadata": {"labels": {"app": "x"}}})),
            (annotated("note"), json!({"metadata": {"annotations": {"note": ""}}})),
            (owned_by(Kind::of::<ReplicaSet>()), owned("apps/v1", true)),
            (generation_changed(), json!({"metadata": {"generation": 2}})),
            (status_changed(|pod: &Pod| &pod.status), json!({"metadata": {}, "status": {"phase": "Running"}})),
        ];
        for (row, (predicate, _)) in cases.iter().enumerate() {
            for (column, (_, fields)) in cases.iter().enumerate() {
                assert_eq!(passes(predicate, fields.clone()), row == column, "predicate {row}, change {column}");
            }
        }
    }

    #[test]
    fn the_start_of_a_deletion_counts_as_a_change() {
        assert!(passes(&generation_changed(), json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})));
    }

    #[test]
    fn only_a_controller_of_the_right_group_is_an_owner() {
        let map = owner_key(Kind::of::<ReplicaSet>());
        assert_eq!(map(&pod(owned("apps/v2", true))), Some(Key::new("a", "rs")));
        assert_eq!(map(&pod(owned("apps/v1", false))), None);
        assert_eq!(map(&pod(owned("example.com/v1", true))), None);
    }
}
