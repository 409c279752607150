//! A rule's spec, checked and with its defaults filled in.

use std::collections::BTreeSet;

use common::Selector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::guard::{self, Clearance};
use super::marks::Owner;
use super::object::Source;
use super::place::Scope;
use super::pointer::Pointer;
use super::problem::{Problem, Reason};
use crate::api::{ANY_NAMESPACE, ConflictPolicy, KindName, RuleSpec, SourceSpec, SpokeChoice, SpokeCluster};

/// What a rule asks of every spoke.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blueprint {
    pub owner: Owner,
    pub entries: Vec<Entry>,
    /// Kinds of the sources that could not be made into entries.
    pub unresolved: Vec<KindName>,
    pub placement: Placement,
    pub create_namespace: bool,
    pub adopt: bool,
    pub prune: bool,
}

/// One usable item of `spec.sources`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    /// The kind and namespace on the hub.
    pub from: Scope,
    pub pick: Pick,
    pub ignore: Vec<Pointer>,
}

/// A choice by name or by label.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pick {
    Names(BTreeSet<String>),
    Labels(Selector),
}

/// Which namespaces of a spoke get the replicas of namespaced sources.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Placement {
    AsSource,
    Listed(BTreeSet<String>),
    Matching(Selector),
}

impl Blueprint {
    /// `is_namespaced` tells what the hub knows of a kind. A bad source is reported and the others go on.
    pub(crate) fn new(
        owner: Owner,
        spec: &RuleSpec,
        is_namespaced: impl Fn(&KindName) -> Result<bool, Problem>,
    ) -> Result<(Self, Vec<Problem>), Problem> {
        let placement = match spec.target.as_ref().map(|target| (&target.namespaces, &target.namespace_selector)) {
            None | Some((None, None)) => Placement::AsSource,
            Some((Some(names), None)) => Placement::Listed(names.iter().cloned().collect()),
            Some((None, Some(labels))) => Placement::Matching(selector(labels, "spec.target.namespaceSelector")?),
            Some(_) => return Err(invalid("spec.target", "set at most one of namespaces and namespaceSelector")),
        };
        let (mut entries, mut unresolved, mut problems) = (Vec::new(), Vec::new(), Vec::new());
        for (index, source) in spec.sources.iter().enumerate() {
            let field = format!("spec.sources[{index}]");
            let rival =
                |other: &SourceSpec| other.kind.group_kind() == source.kind.group_kind() && other.kind != source.kind;
            if spec.sources.iter().any(rival) {
                return Err(invalid(field, format!("use one apiVersion for every {}", source.kind.qualified())));
            }
            match Entry::new(source, &field, &owner.rule.namespace, &is_namespaced) {
                Ok(entry) => entries.push(entry),
                Err(problem) => {
                    unresolved.push(source.kind.clone());
                    problems.push(problem);
                }
            }
        }
        let create_namespace = spec.target.as_ref().is_none_or(|target| target.create_namespace);
        let adopt = spec.conflict_policy == ConflictPolicy::Adopt;
        Ok((Self { owner, entries, unresolved, placement, create_namespace, adopt, prune: spec.prune }, problems))
    }

    /// Where the replicas of an entry go. `any` stands in for the namespaces that a selector matches.
    pub(crate) fn namespaces_of<'a>(&'a self, entry: &'a Entry, any: &'a [String]) -> Vec<&'a str> {
        match &self.placement {
            _ if entry.from.namespace.is_empty() => vec![""],
            Placement::AsSource => vec![&entry.from.namespace],
            Placement::Listed(names) => names.iter().map(String::as_str).collect(),
            Placement::Matching(_) => any.iter().map(String::as_str).collect(),
        }
    }

    /// Everywhere on a spoke that this entry may write.
    pub(crate) fn scopes_of(&self, entry: &Entry) -> Vec<Scope> {
        let any = [ANY_NAMESPACE.to_owned()];
        self.namespaces_of(entry, &any).into_iter().map(|namespace| Scope::new(&entry.from.kind, namespace)).collect()
    }
}

impl Entry {
    fn new(
        source: &SourceSpec,
        field: &str,
        rule_namespace: &str,
        is_namespaced: impl Fn(&KindName) -> Result<bool, Problem>,
    ) -> Result<Self, Problem> {
        let kind = source.kind.qualified();
        if guard::is_never_copied(&source.kind) {
            return Err(invalid(field, format!("{kind} objects are never copied; remove this source")));
        }
        let pick = Pick::new(source.names.as_ref(), source.selector.as_ref(), field)?;
        if let Some(name) = source.names.iter().flatten().find(|name| matches!(name.as_str(), "." | "..")) {
            return Err(invalid(format!("{field}.names"), format!("{name:?} cannot be an object's name; remove it")));
        }
        let ignore = source.ignore_paths.iter().map(|path| Pointer::parse(path)).collect::<Result<_, _>>();
        let ignore = ignore.map_err(|cause| invalid(format!("{field}.ignorePaths"), cause))?;
        let namespace = match (is_namespaced(&source.kind)?, source.namespace.as_deref()) {
            (true, given) => given.unwrap_or(rule_namespace),
            (false, None) => "",
            (false, Some(_)) => {
                return Err(invalid(
                    format!("{field}.namespace"),
                    format!("{kind} is cluster-scoped; remove the field"),
                ));
            }
        };
        Ok(Self { from: Scope::new(&source.kind, namespace), pick, ignore })
    }

    /// Whether an object of this name could be chosen, given the right labels.
    pub(crate) fn may_choose(&self, name: &str) -> bool {
        match &self.pick {
            Pick::Names(names) => names.contains(name),
            Pick::Labels(_) => true,
        }
    }

    pub(crate) fn chooses(&self, source: &Source, is_kubeconfig: bool) -> bool {
        match (&self.pick, source.clearance) {
            (_, Clearance::Never(_)) | (Pick::Labels(_), Clearance::ByNameOnly) => false,
            (Pick::Names(names), _) => names.contains(&source.key.name),
            (Pick::Labels(selector), Clearance::Free) => !is_kubeconfig && selector.matches(&source.labels),
        }
    }
}

impl Pick {
    fn new(names: Option<&Vec<String>>, labels: Option<&LabelSelector>, field: &str) -> Result<Self, Problem> {
        match (names, labels) {
            (Some(names), None) => Ok(Self::Names(names.iter().cloned().collect())),
            (None, Some(labels)) => selector(labels, &format!("{field}.selector")).map(Self::Labels),
            _ => Err(invalid(field, "set exactly one of names and selector")),
        }
    }
}

/// The spokes that a rule asks for. Whether they admit it is theirs to say.
#[derive(Debug)]
pub(crate) struct Audience {
    pub namespaces: BTreeSet<String>,
    pub pick: Pick,
}

impl Audience {
    pub(crate) fn new(choice: &SpokeChoice, rule_namespace: &str) -> Result<Self, Problem> {
        let own = choice.namespaces.is_empty().then(|| rule_namespace.to_owned());
        let pick = Pick::new(choice.names.as_ref(), choice.selector.as_ref(), "spec.spokes")?;
        Ok(Self { namespaces: choice.namespaces.iter().cloned().chain(own).collect(), pick })
    }

    pub(crate) fn includes(&self, spoke: &SpokeCluster) -> bool {
        let metadata = &spoke.metadata;
        metadata.namespace.as_ref().is_some_and(|namespace| self.namespaces.contains(namespace))
            && match &self.pick {
                Pick::Names(names) => metadata.name.as_ref().is_some_and(|name| names.contains(name)),
                Pick::Labels(selector) => selector.matches(kube::ResourceExt::labels(spoke)),
            }
    }
}

fn selector(labels: &LabelSelector, field: &str) -> Result<Selector, Problem> {
    Selector::try_from(labels).map_err(|cause| invalid(field, cause))
}

fn invalid(field: impl std::fmt::Display, cure: impl std::fmt::Display) -> Problem {
    Problem::new(Reason::InvalidRule, field, cure)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::fixtures::{blueprint, rule, spoke};

    #[test]
    fn a_bad_source_is_named_and_the_others_go_on() {
        let bad_selector = json!({"matchLabels": {"a": "b,c"}});
        for (source, field) in [
            (json!({"apiVersion": "v1", "kind": "Node", "selector": {}}), "spec.sources[1]"),
            (json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "SpokeCluster", "selector": {}}), "spec.sources[1]"),
            (
                json!({"apiVersion": "v1", "kind": "Namespace", "namespace": "a", "names": ["a"]}),
                "spec.sources[1].namespace",
            ),
            (json!({"apiVersion": "v1", "kind": "Secret", "selector": bad_selector}), "spec.sources[1].selector"),
            (json!({"apiVersion": "v1", "kind": "Secret", "names": [".."]}), "spec.sources[1].names"),
            (
                json!({"apiVersion": "v1", "kind": "Secret", "names": ["a"], "ignorePaths": ["x"]}),
                "spec.sources[1].ignorePaths",
            ),
        ] {
            let good = json!({"apiVersion": "v1", "kind": "ConfigMap", "selector": {}});
            let (blueprint, problems) = blueprint(json!({"sources": [good, source]})).unwrap();
            assert_eq!((problems[0].reason, problems[0].object.as_str()), (Reason::InvalidRule, field));
            assert_eq!((blueprint.entries.len(), blueprint.unresolved.len()), (1, 1));
        }
    }

    #[test]
    fn two_versions_of_one_kind_are_refused() {
        let widget = |version| json!({"apiVersion": version, "kind": "Widget", "selector": {}});
        let problem = blueprint(json!({"sources": [widget("a.io/v1"), widget("a.io/v2")]})).unwrap_err();
        assert!(problem.message.contains("one apiVersion"));
    }

    #[test]
    fn only_selectors_and_cluster_scoped_kinds_need_a_cluster_wide_watch() {
        let namespaces = |kind: &str, target| {
            let sources = json!([{"apiVersion": "v1", "kind": kind, "selector": {}}]);
            let (blueprint, _) = blueprint(json!({"sources": sources, "target": target})).unwrap();
            blueprint.scopes_of(&blueprint.entries[0]).into_iter().map(|scope| scope.namespace).collect::<Vec<_>>()
        };
        assert_eq!(namespaces("Secret", json!({})), ["fleet"]);
        assert_eq!(namespaces("Secret", json!({"namespaces": ["b", "a", "b"]})), ["a", "b"]);
        assert_eq!(namespaces("Secret", json!({"namespaceSelector": {}})), ["*"]);
        assert_eq!(namespaces("Namespace", json!({"namespaces": ["a"]})), [""]);
    }

    #[test]
    fn spokes_are_looked_for_in_the_rules_namespace_unless_others_are_given() {
        let includes = |spokes, namespace| {
            let audience = Audience::new(&rule(json!({"spokes": spokes})).spec.spokes, "fleet").unwrap();
            audience.includes(&spoke(namespace, json!({})))
        };
        assert!(includes(json!({"names": ["edge"]}), "fleet"));
        assert!(!includes(json!({"names": ["edge"]}), "other"));
        assert!(!includes(json!({"names": ["edge"], "namespaces": ["other"]}), "fleet"));
        assert!(includes(json!({"selector": {"matchLabels": {"env": "prod"}}, "namespaces": ["other"]}), "other"));
        assert!(!includes(json!({"selector": {"matchLabels": {"env": "dev"}}}), "fleet"));
    }
}
