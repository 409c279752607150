//! Whether a place on a spoke should hold a replica, and of what.
//!
//! The answer is three-valued. Only a hub that can be read in full may say "unwanted".

use std::sync::Arc;

use super::blueprint::{Blueprint, Entry, Placement};
use super::object::Source;
use super::place::Target;
use super::pointer::Pointer;
use super::problem::{Problem, Reason};

/// What the hub says about one name of one entry.
#[derive(Clone)]
pub(crate) enum Lookup {
    /// The hub cannot be read, or the rule may not read it.
    Unknown,
    /// It does not exist, or the entry does not choose it.
    NotChosen,
    Chosen(Arc<Source>),
}

pub(crate) enum Want {
    Replica(Wanted),
    Unwanted,
    /// Leave the place as it is.
    Unknown,
    Ambiguous(Problem),
}

pub(crate) struct Wanted {
    pub source: Arc<Source>,
    /// Sorted.
    pub ignore: Vec<Pointer>,
}

/// What is known on the spoke about a place.
#[derive(Clone, Copy, Default)]
pub(crate) struct Site<'a> {
    /// Whether its namespace matches the rule's selector. `None` if that is not known.
    pub selected: Option<bool>,
    /// The hub namespace that the replica now there was copied from.
    pub origin: Option<&'a str>,
}

impl Blueprint {
    /// The entries that have a say about a place, with their indices.
    pub(crate) fn entries_for<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = (usize, &'a Entry)> {
        let relevant = |entry: &Entry| entry.from.kind == target.kind && entry.may_choose(&target.key.name);
        self.entries.iter().enumerate().filter(move |(_, entry)| relevant(entry))
    }

    /// `lookup` answers for the target's name under the entry with the given index.
    pub(crate) fn want(&self, target: &Target, site: Site<'_>, lookup: impl Fn(usize) -> Lookup) -> Want {
        let mut wanted: Option<Wanted> = None;
        let mut in_doubt = self.may_be_misspelt(target) || self.is_of_another_version(target);
        for (index, entry) in self.entries_for(target) {
            match (lookup(index), self.places(entry, target, site)) {
                (Lookup::Unknown, _) if site.origin == Some(&entry.from.namespace) => return Want::Unknown,
                (Lookup::NotChosen, _) | (_, Some(false)) => {}
                (Lookup::Unknown, _) | (_, None) => in_doubt = true,
                (Lookup::Chosen(source), Some(true)) => {
                    let wanted = wanted.get_or_insert_with(|| Wanted { source: source.clone(), ignore: Vec::new() });
                    if wanted.source.key != source.key {
                        let message =
                            format!("both {} and {} would be copied here; drop one", wanted.source.key, source.key);
                        return Want::Ambiguous(Problem::new(Reason::InvalidRule, target, message));
                    }
                    wanted.ignore.extend_from_slice(&entry.ignore);
                    wanted.ignore.sort();
                    wanted.ignore.dedup();
                }
            }
        }
        match wanted {
            Some(wanted) => Want::Replica(wanted),
            None if in_doubt => Want::Unknown,
            None => Want::Unwanted,
        }
    }

    fn places(&self, entry: &Entry, target: &Target, site: Site<'_>) -> Option<bool> {
        let namespace = &target.key.namespace;
        match &self.placement {
            _ if entry.from.namespace.is_empty() || namespace.is_empty() => Some(entry.from.namespace == *namespace),
            Placement::AsSource => Some(entry.from.namespace == *namespace),
            Placement::Listed(names) => Some(names.contains(namespace)),
            Placement::Matching(_) => site.selected,
        }
    }

    /// Replicas are seen under a former `apiVersion` until the source can be read under the new one.
    fn is_of_another_version(&self, target: &Target) -> bool {
        let mut kinds = self.entries.iter().map(|entry| &entry.from.kind);
        kinds.any(|kind| kind.group_kind() == target.kind.group_kind() && *kind != target.kind)
    }

    /// A source that could not be resolved may be this kind, or a slip of the pen for one that seems dropped.
    fn may_be_misspelt(&self, target: &Target) -> bool {
        let is_kind = |kind: &crate::api::KindName| kind.group_kind() == target.kind.group_kind();
        let is_dropped = !self.entries.iter().any(|entry| is_kind(&entry.from.kind));
        self.unresolved.iter().any(|kind| is_dropped || is_kind(kind))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::fixtures::{blueprint, source, target};

    fn maps_in(namespace: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "selector": {}})
    }

    fn chosen(namespace: &str) -> Lookup {
        Lookup::Chosen(Arc::new(source(json!({"metadata": {"namespace": namespace, "name": "x"}}))))
    }

    fn want(spec: &Value, namespace: &str, site: Site<'_>, lookups: &[Lookup]) -> String {
        match blueprint(spec.clone()).unwrap().0.want(&target(namespace, "x"), site, |index| lookups[index].clone()) {
            Want::Replica(wanted) => wanted.source.key.to_string(),
            Want::Unwanted => "unwanted".into(),
            Want::Unknown => "unknown".into(),
            Want::Ambiguous(_) => "ambiguous".into(),
        }
    }

    #[test]
    fn only_a_readable_hub_makes_a_replica_unwanted() {
        let (spec, site) = (json!({"sources": [maps_in("a")]}), Site::default());
        assert_eq!(want(&spec, "a", site, &[chosen("a")]), "a/x");
        assert_eq!(want(&spec, "a", site, &[Lookup::NotChosen]), "unwanted");
        assert_eq!(want(&spec, "a", site, &[Lookup::Unknown]), "unknown");
        assert_eq!(want(&spec, "dropped", site, &[chosen("a")]), "unwanted");
    }

    #[test]
    fn the_replicas_of_an_unreadable_source_are_frozen_wherever_they_are() {
        let site = Site { origin: Some("a"), selected: None };
        assert_eq!(want(&json!({"sources": [maps_in("a")]}), "dropped", site, &[Lookup::Unknown]), "unknown");
        let two = json!({"sources": [maps_in("b"), maps_in("a")], "target": {"namespaces": ["t"]}});
        assert_eq!(want(&two, "t", site, &[chosen("b"), Lookup::Unknown]), "unknown");
        assert_eq!(want(&two, "t", Site::default(), &[chosen("b"), Lookup::Unknown]), "b/x");
    }

    #[test]
    fn two_sources_for_one_place_are_ambiguous_but_one_source_chosen_twice_is_not() {
        let spec = |second| json!({"sources": [maps_in("a"), maps_in(second)], "target": {"namespaces": ["t"]}});
        assert_eq!(want(&spec("b"), "t", Site::default(), &[chosen("a"), chosen("b")]), "ambiguous");
        assert_eq!(want(&spec("a"), "t", Site::default(), &[chosen("a"), chosen("a")]), "a/x");
    }

    #[test]
    fn unknown_namespace_labels_decide_nothing() {
        let spec = json!({"sources": [maps_in("a")], "target": {"namespaceSelector": {}}});
        for (selected, expected) in [(Some(true), "a/x"), (Some(false), "unwanted"), (None, "unknown")] {
            assert_eq!(want(&spec, "t", Site { selected, origin: None }, &[chosen("a")]), expected);
        }
    }

    #[test]
    fn a_misspelt_kind_does_not_prune_the_kind_it_replaced() {
        let other = |kind| json!({"apiVersion": "v1", "kind": kind, "selector": {}});
        assert_eq!(want(&json!({"sources": [other("Missing")]}), "a", Site::default(), &[]), "unknown");
        assert_eq!(want(&json!({"sources": [other("Secret")]}), "a", Site::default(), &[]), "unwanted");
        let beside = json!({"sources": [maps_in("a"), other("Missing")]});
        assert_eq!(want(&beside, "a", Site::default(), &[Lookup::NotChosen]), "unwanted");
    }
}
