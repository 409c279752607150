//! What the rule loop asks of one session.

use std::collections::BTreeSet;
use std::sync::Arc;

use common::Cached;
use parking_lot::Mutex;

use crate::api::{Allow, SpokeCluster};
use crate::plan::departure::Role;
use crate::plan::guard;
use crate::plan::marks::Owner;
use crate::plan::place::{Scope, Target};
use crate::rules::supply::Supply;

#[derive(PartialEq)]
pub(in crate::rules) struct Assignment {
    pub owner: Owner,
    pub basis: Basis,
    pub spoke_uid: String,
    /// `None` asks for every replica to be deleted.
    pub supply: Option<Arc<Supply>>,
    /// Where replicas are written.
    pub current: BTreeSet<Scope>,
    /// Where some may be left from before.
    pub retired: BTreeSet<Scope>,
    pub allow: Allow,
    /// Whether Namespaces and CRDs may be deleted.
    pub cascade: bool,
    pub footprint: Footprint,
}

/// What the hub must still say, live, for a deletion under this assignment to go ahead.
#[derive(Clone, PartialEq)]
pub(in crate::rules) enum Basis {
    Rule { uid: String, generation: i64, role: Role },
    NoRule,
}

/// The scopes of a spoke that a rule may ever have written to. It outlives sessions.
///
/// A scope that we may not list normally blocks cleanup, as it may hide replicas. One outside the footprint cannot.
#[derive(Clone, Default)]
pub(in crate::rules) struct Footprint(Arc<Mutex<BTreeSet<Scope>>>);

impl Footprint {
    pub(in crate::rules) fn new(scopes: BTreeSet<Scope>) -> Self {
        Self(Arc::new(Mutex::new(scopes)))
    }

    pub(super) fn add(&self, scope: &Scope) {
        let mut scopes = self.0.lock();
        if !scopes.contains(scope) {
            scopes.insert(scope.clone());
        }
    }

    pub(super) fn touches(&self, scope: &Scope) -> bool {
        let overlaps =
            |other: &Scope| scope.single_namespace().zip(other.single_namespace()).is_none_or(|(a, b)| a == b);
        self.0.lock().iter().any(|other| other.kind.group_kind() == scope.kind.group_kind() && overlaps(other))
    }
}

/// Its growth is no reason to start over.
impl PartialEq for Footprint {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Assignment {
    /// An assignment to do nothing, to be filled in.
    pub(in crate::rules) fn new(
        owner: Owner,
        basis: Basis,
        cached: &Cached<SpokeCluster>,
        spoke: &SpokeCluster,
        footprint: &Footprint,
    ) -> Self {
        Self {
            owner,
            basis,
            spoke_uid: cached.uid.clone(),
            supply: None,
            current: BTreeSet::new(),
            retired: BTreeSet::new(),
            // `allow` binds rules. A spoke that asks to be emptied speaks for itself.
            allow: spoke.spec.allow.clone().filter(|_| !cached.terminating).unwrap_or_default(),
            cascade: false,
            footprint: footprint.clone(),
        }
    }

    /// The current scopes first.
    pub(super) fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.current.iter().chain(&self.retired)
    }

    pub(super) fn allows(&self, target: &Target) -> bool {
        guard::check_write(&self.allow, &target.kind, &target.key.namespace).is_ok()
    }

    pub(super) fn may_delete(&self, target: &Target) -> bool {
        self.supply.as_ref().is_none_or(|supply| supply.blueprint.prune) && (self.cascade || !target.kind.cascades())
    }
}
