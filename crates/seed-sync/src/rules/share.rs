//! What a shard does with the SpokeClusters of other shards.
//!
//! A rule and its replicas are the business of the rule's shard alone, which connects to whichever spokes the rule
//! lists. A spoke's conditions and finalizer are the business of the spoke's shard.

use common::{ApiError, Cached, Key, Queue, Selector, Watch, predicate};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::hub::Hub;
use crate::api::{ReplicationRule, RuleStatus, SpokeCluster, SpokeProgress};
use crate::plan::marks::parse_key;

/// Indexes rules by the spokes that their status lists.
const BY_SPOKE: &str = "spoke";

fn listed(status: Option<&RuleStatus>) -> impl Iterator<Item = (Key, &SpokeProgress)> {
    let lines = status.into_iter().flat_map(|status| &status.spokes);
    lines.map(|line| (Key::new(&line.namespace, &line.name), line))
}

fn spokes_of(rule: &Cached<ReplicationRule>) -> Vec<Key> {
    listed(rule.valid().and_then(|rule| rule.status.as_ref())).map(|(spoke, _)| spoke).collect()
}

/// Has a spoke looked at when a rule's use of it may have begun or ended.
pub(super) fn follow_spokes(rules: Watch<ReplicationRule>, spoke_queue: &Queue<Key>) -> Watch<ReplicationRule> {
    let rules = rules.index(BY_SPOKE, |rule| spokes_of(rule).into_iter().map(|spoke| spoke.to_string()));
    rules.enqueue(spoke_queue, predicate::always(), spokes_of)
}

impl Hub {
    pub(super) fn selects(&self, spoke: &Cached<SpokeCluster>) -> bool {
        let labels = spoke.value.as_ref().map_or_else(|invalid| &invalid.meta.labels, |spoke| &spoke.metadata.labels);
        self.runtime.args().watch_label_selector.matches(labels.as_ref().unwrap_or(&Default::default()))
    }

    pub(super) fn owns(&self, spoke: &Cached<SpokeCluster>) -> bool {
        self.runtime.args().shard().owns(&spoke.key.namespace) && self.selects(spoke)
    }

    /// A rule takes up only spokes that we select, but one that is relabelled still has the rule's replicas.
    pub(super) fn is_in_reach(&self, rule: &ReplicationRule, spoke: &Cached<SpokeCluster>) -> bool {
        // Status also lists a spoke that the rule names and has never reached.
        let is_only_named = |line: &SpokeProgress| {
            let is_named = rule.spec.spokes.names.iter().flatten().any(|name| *name == line.name);
            is_named && line.desired == 0 && line.synced == 0 && rule.metadata.deletion_timestamp.is_none()
        };
        self.selects(spoke) || listed(rule.status.as_ref()).any(|(key, line)| key == spoke.key && !is_only_named(line))
    }

    /// Whether what this deleted rule has left on this spoke is ours to remove.
    pub(super) fn inherits(&self, rule: &Key, spoke: &Cached<SpokeCluster>) -> bool {
        self.runtime.args().shard().owns(&rule.namespace) && self.selects(spoke)
    }

    /// Whether we have work on a spoke that is not ours.
    pub(super) fn borrows(&self, cached: &Cached<SpokeCluster>) -> bool {
        let Some(spoke) = cached.valid() else { return false };
        let uses_it = |rule: &Cached<ReplicationRule>| {
            spoke.admits(&rule.key.namespace) && rule.valid().is_some_and(|rule| self.is_in_reach(rule, cached))
        };
        self.rules.by_index(BY_SPOKE, &cached.key.to_string()).iter().any(|rule| uses_it(rule))
            || spoke.abandoned().iter().any(|record| self.inherits(&parse_key(&record.rule), cached))
    }

    /// Whether a rule that our cache leaves out may still have replicas on a spoke. It asks the server.
    pub(super) async fn is_lent(&self, key: &Key, spoke: &SpokeCluster) -> Result<bool, ApiError> {
        #[derive(Deserialize)]
        struct Rule {
            metadata: ObjectMeta,
            status: Option<RuleStatus>,
        }
        let args = self.runtime.args();
        let namespaces: Vec<_> = match &args.namespaces[..] {
            _ if !args.is_divided() => Vec::new(),
            [] => vec![None],
            some => some.iter().filter(|namespace| spoke.admits(namespace)).map(|name| Some(name.as_str())).collect(),
        };
        let lists_it = |rule: &Rule| {
            spoke.admits(rule.metadata.namespace.as_deref().unwrap_or_default())
                && listed(rule.status.as_ref()).any(|(listed, _)| listed == *key)
        };
        for namespace in namespaces {
            if self.api::<ReplicationRule>().list(namespace, &Selector::default()).await?.iter().any(lists_it) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
