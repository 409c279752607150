//! Opens the watches that an assignment needs, and queues every place that it concerns.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use common::{Action, ApiError, Backoff, Cached, Change, Key, Kind, Origin, Selector, Watch};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;

use super::ledger::{BY_RULE, Ledger, Slot, State};
use super::{Assignment, Job, NamespaceLabels, Session};
use crate::api::{ANY_NAMESPACE, KindName};
use crate::plan::guard;
use crate::plan::marks::{HUB_LABEL, parse_key};
use crate::plan::object::Replica;
use crate::plan::place::{Scope, Target};
use crate::rules::pool::Watched;
use crate::served;

/// Between looks for a kind that the spoke lacks.
const REDISCOVERY: Backoff = Backoff::new(Duration::from_millis(750), Duration::from_secs(15));
/// What one spoke may make us hold: the replicas of one kind, and its namespaces' labels.
const MAX_REPLICA_BYTES: usize = 1 << 30;
const MAX_LABEL_BYTES: usize = 128 << 20;

impl Session {
    pub(super) async fn survey(&self, rule: &Key) -> Action {
        let known =
            self.ledgers.lock().get(rule).and_then(|ledger| Some((ledger.assignment.clone()?, ledger.watches.clone())));
        let Some((assignment, known)) = known else { return Action::Done };
        let mut watches = BTreeMap::new();
        for scope in assignment
            .scopes()
            .filter(|scope| guard::check_write(&assignment.allow, &scope.kind, &scope.namespace).is_ok())
        {
            let watch = match known.get(scope).and_then(|watch| watch.as_ref().ok()) {
                Some(watch) if !watch.cache.state().error.is_some_and(|error| error.is_not_served()) => {
                    Ok(watch.clone())
                }
                lost => {
                    lost.inspect(|_| self.discovery.forget(&scope.kind.api_version));
                    self.open(scope, assignment.current.contains(scope)).await
                }
            };
            watches.insert(scope.clone(), watch);
        }
        let selects =
            assignment.current.iter().any(|scope| scope.namespace == ANY_NAMESPACE && watches.contains_key(scope));
        let namespaces = selects.then(|| self.watch_namespaces());

        let mut ledgers = self.ledgers.lock();
        let Some(ledger) = ledgers.get_mut(rule).filter(|ledger| ledger.is_at(&assignment)) else {
            return Action::Done;
        };
        // A kind that is missing from a scope we have left has no replicas, now or later.
        let is_missed = |(scope, watch): (&Scope, &Result<_, ApiError>)| {
            watch.as_ref().is_err_and(|error| assignment.current.contains(scope) || !error.is_not_served())
        };
        let retry = watches.iter().any(is_missed).then(|| REDISCOVERY.delay(ledger.misses));
        ledger.misses = retry.map_or(0, |_| ledger.misses.saturating_add(1));
        (ledger.watches, ledger.namespaces) = (watches, namespaces);
        // Each watch asks for another survey when it has listed or failed.
        let is_starting = ledger.watches.values().flatten().any(|watch| watch.is_starting());
        if !is_starting && !ledger.namespaces.as_ref().is_some_and(|watch| watch.is_starting()) {
            let targets = self.take_stock(ledger, &assignment);
            self.queue.add_all_background(targets.into_iter().map(|target| Job::Place(rule.clone(), target)));
            self.measure_queue();
            self.hub.report_news(rule);
        }
        retry.map_or(Action::Done, Action::After)
    }

    /// Gives the places to reconcile, in the order of their ranks.
    fn take_stock(&self, ledger: &mut Ledger, assignment: &Assignment) -> Vec<Target> {
        let selected = ledger.selected_namespaces();
        let sources = assignment.supply.iter().flat_map(|supply| supply.chosen(&self.hub));
        let wanted: HashSet<_> = sources.flat_map(|(entry, name)| ledger.places(entry, &name, &selected)).collect();
        let mut all: HashSet<_> = wanted.iter().chain(ledger.targets()).cloned().collect();
        for (scope, watch) in ledger.watches.iter().filter_map(|(scope, watch)| Some((scope, watch.as_ref().ok()?))) {
            let ours = watch.cache.by_index(BY_RULE, &assignment.owner.rule.to_string());
            all.extend(ours.iter().map(|replica| Target { kind: scope.kind.clone(), key: replica.key.clone() }));
        }
        let mut due = Vec::new();
        for target in all {
            let (is_wanted, old) = (wanted.contains(&target), ledger.slot(&target).cloned().unwrap_or_default());
            let slot = if ledger.watch_of(&target).is_some() {
                due.push(target.clone());
                // Under one assignment a place keeps its state until it is looked at, or status would flicker.
                let is_news = !ledger.surveyed || (is_wanted && old.state == State::Idle);
                Some(if is_news {
                    Slot { wanted: is_wanted, state: State::Pending, ..old }
                } else {
                    Slot { wanted: is_wanted, ..old }
                })
            } else {
                is_wanted.then_some(Slot { wanted: true, state: State::Idle, ..old })
            };
            ledger.set(&target, slot);
        }
        ledger.surveyed = true;
        due.sort_by(|a, b| (a.rank(), a).cmp(&(b.rank(), b)));
        due
    }

    async fn open(&self, scope: &Scope, is_current: bool) -> Result<Arc<Watched<Replica>>, ApiError> {
        let client = &self.connection.client;
        let kind = self.find(scope, is_current).await.inspect_err(|error| self.connection.notice(error))?;
        let ours =
            Selector::equals(HUB_LABEL, &self.hub.id).map_err(|error| ApiError::BadRequest(error.to_string()))?;
        Ok(self.replicas.share(scope, client.api(&kind), || {
            let (name, hub) = (scope.kind.clone(), self.hub.id.clone());
            let rule_of = move |replica: &Cached<Replica>| {
                replica.valid()?.stamp.as_ref().filter(|stamp| stamp.hub == hub).map(|stamp| stamp.rule.clone())
            };
            let (on_change, on_state) = ((self.queue.clone(), scope.kind.clone()), (self.queue.clone(), scope.clone()));
            let watch = Watch::new(client, &kind, move |object: Value| Replica::new(&name, object));
            self.connection
                .guard(watch.namespaces(scope.single_namespace()).labels(&ours).index(BY_RULE, rule_of))
                .max_bytes(MAX_REPLICA_BYTES, Replica::weight)
                .on_change(move |change| on_change.0.add_all(drifted(&on_change.1, change)))
                .on_state(move |_| on_state.0.add(Job::WatchChanged(on_state.1.clone())))
                .start()
        }))
    }

    async fn find(&self, scope: &Scope, is_current: bool) -> Result<Kind, ApiError> {
        let KindName { api_version, kind: name } = &scope.kind;
        let kind = match self.discovery.resolve(api_version, name).await {
            // Replicas outlive the version that they were written under, and any version can delete them.
            Err(ApiError::NotServed(_)) if !is_current => {
                self.discovery.server_version().await?;
                served::in_any_version(&self.connection.client, scope.kind.group(), name).await?
            }
            answer => answer?.kind.clone(),
        };
        if kind.namespaced == scope.namespace.is_empty() {
            self.discovery.forget(api_version);
            return Err(ApiError::NotServed(format!("{name} with the scope that it has on the hub")));
        }
        Ok(kind)
    }

    fn watch_namespaces(&self) -> Arc<Watched<NamespaceLabels>> {
        let (client, kind) = (&self.connection.client, Kind::of::<Namespace>());
        self.namespaces.share(
            &Scope::new(&KindName::new("v1", "Namespace"), ""),
            client.api(&kind).metadata_only(),
            || {
                let (on_change, on_state) = (self.queue.clone(), self.queue.clone());
                self.connection
                    .guard(Watch::new(client, &kind, |namespace: Value| labels_of(&namespace)).metadata_only())
                    .max_bytes(MAX_LABEL_BYTES, weight_of)
                    .on_change(move |change| {
                        if change.old.map(|old| old.valid()) != change.new.map(|new| new.valid()) {
                            on_change.add(Job::NamespacesChanged);
                        }
                    })
                    .on_state(move |_| on_state.add(Job::NamespacesChanged))
                    .start()
            },
        )
    }
}

pub(super) fn labels_of(namespace: &Value) -> NamespaceLabels {
    let labels = || serde_json::from_value(namespace["metadata"]["labels"].clone()).unwrap_or_default();
    namespace["metadata"]["deletionTimestamp"].is_null().then(labels)
}

fn weight_of(labels: &NamespaceLabels) -> usize {
    const PER_LABEL: usize = 96;
    labels.iter().flatten().map(|(key, value)| PER_LABEL + key.len() + value.len()).sum()
}

/// The jobs for a change on the spoke. Our own writes and changes to status need none.
fn drifted(kind: &KindName, change: &Change<'_, Replica>) -> Vec<Job> {
    let [old, new] = [change.old, change.new].map(|side| side.and_then(|side| side.valid()));
    if matches!(change.origin, Origin::InitialList | Origin::Echo)
        || old.map(Replica::fingerprint) == new.map(Replica::fingerprint)
    {
        return Vec::new();
    }
    let target = Target { kind: kind.clone(), key: change.object().key.clone() };
    let stamps = old.into_iter().chain(new).filter_map(|replica| replica.stamp.as_ref());
    stamps.map(|stamp| Job::Place(parse_key(&stamp.rule), target.clone())).collect()
}
