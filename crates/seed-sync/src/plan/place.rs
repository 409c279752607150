//! Places on a spoke, and the record of them that status keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use common::Key;

use crate::api::{ANY_NAMESPACE, Abandoned, InventoryEntry, KindName};

/// Where one replica belongs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Target {
    pub kind: KindName,
    pub key: Key,
}

impl Target {
    /// Lower ranks are written first: Namespaces, then CRDs, then what may need them.
    pub(crate) fn rank(&self) -> u8 {
        match (self.kind.is_namespace(), self.kind.cascades()) {
            (true, _) => 0,
            (_, true) => 1,
            _ => Self::LAST_RANK,
        }
    }

    pub(crate) const LAST_RANK: u8 = 2;
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.qualified(), self.key)
    }
}

/// What one watch covers: a kind in a namespace, in any namespace, or (empty) a cluster-scoped kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Scope {
    pub kind: KindName,
    pub namespace: String,
}

impl Scope {
    pub(crate) fn new(kind: &KindName, namespace: &str) -> Self {
        Self { kind: kind.clone(), namespace: namespace.to_owned() }
    }

    /// `None` if it spans the cluster.
    pub(crate) fn single_namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty() && *namespace != ANY_NAMESPACE)
    }

    pub(crate) fn covers(&self, target: &Target) -> bool {
        self.kind == target.kind && self.single_namespace().is_none_or(|namespace| namespace == target.key.namespace)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.qualified())?;
        self.single_namespace().map_or(Ok(()), |namespace| write!(f, " in {namespace}"))
    }
}

fn spread<'a>(kind: &'a KindName, namespaces: &'a [String]) -> impl Iterator<Item = Scope> + 'a {
    let cluster_scoped = namespaces.is_empty().then_some("");
    namespaces.iter().map(String::as_str).chain(cluster_scoped).map(|namespace| Scope::new(kind, namespace))
}

pub(crate) fn from_inventory(inventory: &[InventoryEntry]) -> BTreeSet<Scope> {
    inventory.iter().flat_map(|entry| spread(&entry.kind, &entry.namespaces)).collect()
}

pub(crate) fn to_inventory(scopes: &BTreeSet<Scope>) -> Vec<InventoryEntry> {
    // A CRD can come back with another scope, so one kind may need both forms of entry.
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for Scope { kind, namespace } in scopes {
        let namespaces = by_kind.entry((kind, namespace.is_empty())).or_default();
        namespaces.extend((!namespace.is_empty()).then(|| namespace.clone()));
    }
    by_kind.into_iter().map(|((kind, _), namespaces)| InventoryEntry { kind: kind.clone(), namespaces }).collect()
}

/// The recorded scopes under the API versions now in use, so that no replica is seen as two.
pub(crate) fn at_current_versions(recorded: &BTreeSet<Scope>, current: &BTreeSet<Scope>) -> BTreeSet<Scope> {
    let translate = |scope: &Scope| {
        let same_kind = current.iter().find(|other| other.kind.group_kind() == scope.kind.group_kind());
        Scope::new(&same_kind.unwrap_or(scope).kind, &scope.namespace)
    };
    recorded.iter().map(translate).collect()
}

/// The scopes that the records of one rule name.
pub(crate) fn from_abandoned(records: &[Abandoned], rule: &str) -> BTreeSet<Scope> {
    let own = records.iter().filter(|record| record.rule == rule);
    own.flat_map(|record| record.kinds.iter().flat_map(|kind| spread(kind, &record.namespaces))).collect()
}

/// `records` with `scopes` added for `rule`. Kinds share a record only if they share all namespaces,
/// because the spoke's kubeconfig may have no rights in the other combinations.
pub(crate) fn with_abandoned(records: &[Abandoned], rule: &str, scopes: &BTreeSet<Scope>) -> Vec<Abandoned> {
    let mut by_namespaces = BTreeMap::<_, Vec<_>>::new();
    for entry in to_inventory(&(&from_abandoned(records, rule) | scopes)) {
        by_namespaces.entry(entry.namespaces).or_default().push(entry.kind);
    }
    let own = by_namespaces.into_iter().map(|(namespaces, kinds)| Abandoned { rule: rule.into(), kinds, namespaces });
    let mut all: Vec<_> = records.iter().filter(|record| record.rule != rule).cloned().chain(own).collect();
    all.sort_by(|a, b| a.rule.cmp(&b.rule));
    all
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::plan::fixtures::{config_map, target};

    fn scopes() -> impl Strategy<Value = BTreeSet<Scope>> {
        let scope =
            ("[A-C]", "[ab*]?").prop_map(|(kind, namespace)| Scope::new(&KindName::new("v1", &kind), &namespace));
        prop::collection::btree_set(scope, 0..8)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn records_give_back_exactly_the_scopes_put_in(first in scopes(), second in scopes(), other in scopes()) {
            prop_assert_eq!(&from_inventory(&to_inventory(&first)), &first);
            let records = with_abandoned(&with_abandoned(&[], "a/one", &first), "a/two", &other);
            let records = with_abandoned(&records, "a/one", &second);
            prop_assert_eq!(from_abandoned(&records, "a/one"), &first | &second);
            prop_assert_eq!(from_abandoned(&records, "a/two"), other);
            prop_assert_eq!(&with_abandoned(&records, "a/one", &second), &records);
        }
    }

    #[test]
    fn a_scope_covers_its_namespace_or_all() {
        assert!(Scope::new(&config_map(), "a").covers(&target("a", "x")));
        assert!(Scope::new(&config_map(), "*").covers(&target("a", "x")));
        assert!(!Scope::new(&config_map(), "b").covers(&target("a", "x")));
        assert!(!Scope::new(&KindName::new("v1", "Secret"), "a").covers(&target("a", "x")));
    }

    #[test]
    fn a_new_api_version_takes_over_the_recorded_namespaces() {
        let scope = |version, namespace| Scope::new(&KindName::new(version, "Widget"), namespace);
        let recorded = [scope("a.io/v1", "old"), scope("b.io/v1", "old")].into();
        let translated = at_current_versions(&recorded, &[scope("a.io/v2", "new")].into());
        assert_eq!(translated, [scope("a.io/v2", "old"), scope("b.io/v1", "old")].into());
    }
}
