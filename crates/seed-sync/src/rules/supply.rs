//! A rule's view of the hub: the watches that feed it, limited to what its ServiceAccount may read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use common::{ApiError, Cached, Change, Key, Kind, Origin, Watch};
use serde_json::Value;

use super::access::{Access, Permit, Read};
use super::hub::Hub;
use super::pool::Watched;
use crate::api::{Allow, ReplicationRule};
use crate::link::WATCH_RENEWAL;
use crate::plan::blueprint::{Blueprint, Entry, Pick, Placement};
use crate::plan::guard::{self, Clearance};
use crate::plan::marks::Owner;
use crate::plan::object::{Source, text};
use crate::plan::place::Scope;
use crate::plan::problem::{Problem, Reason};
use crate::plan::want::Lookup;

/// Secrets can be large, and a page is held whole while it is decoded.
const PAGE_SIZE: usize = 100;

/// A source, and when this version of it arrived.
pub(super) struct Seen {
    pub source: Arc<Source>,
    pub at: Instant,
}

#[derive(PartialEq)]
pub(super) struct Supply {
    pub blueprint: Blueprint,
    /// One for each entry of the blueprint.
    feeds: Vec<Feed>,
    permit: Permit,
    /// Only here so that a change to them makes this a new supply, and has every replica looked at again.
    kubeconfigs: BTreeSet<Key>,
}

#[derive(PartialEq)]
struct Feed {
    /// `None` if the rule may read nothing of this entry.
    watch: Option<Arc<Watched<Seen>>>,
    denied_names: BTreeSet<String>,
}

impl Supply {
    /// Also gives what is wrong with single sources. It talks only to the hub.
    pub(super) async fn resolve(
        hub: &Arc<Hub>,
        key: &Key,
        rule: &ReplicationRule,
        access: &mut Access,
    ) -> Result<(Self, Vec<Problem>), Problem> {
        let mut kinds = HashMap::new();
        for kind in rule.spec.sources.iter().map(|source| &source.kind).filter(|kind| !guard::is_never_copied(kind)) {
            let served = hub.discovery.resolve(&kind.api_version, &kind.kind).await;
            kinds.insert(
                kind,
                served.map(|served| served.kind.clone()).map_err(|error| Problem::on_hub(kind.qualified(), &error)),
            );
        }
        // A blueprint asks only about these kinds, and has entries only for those that were found.
        let is_namespaced = |kind: &_| kinds[kind].clone().map(|kind| kind.namespaced);
        let (blueprint, mut problems) = Blueprint::new(Owner::new(&hub.id, key.clone()), &rule.spec, is_namespaced)?;
        let mut wanted = Vec::new();
        for entry in &blueprint.entries {
            let kind = kinds[&entry.from.kind].clone()?;
            wanted.push((entry, reads(entry, &kind), kind));
        }
        let account = Key::new(&key.namespace, &rule.spec.service_account_name);
        access
            .review(hub.runtime.client(), account, wanted.iter().flat_map(|(_, reads, _)| reads.clone()).collect())
            .await;

        let mut feeds = Vec::new();
        for (entry, reads, kind) in wanted {
            let denials: Vec<_> =
                reads.iter().filter_map(|read| Some((read.name.clone(), access.denial(read)?))).collect();
            let watch = (denials.len() < reads.len()).then(|| watch(hub, &entry.from, &kind));
            feeds.push(Feed { watch, denied_names: denials.iter().filter_map(|(name, _)| name.clone()).collect() });
            problems.extend(denials.into_iter().map(|(_, problem)| problem));
        }
        for (entry, watch) in
            blueprint.entries.iter().zip(&feeds).filter_map(|(entry, feed)| Some((entry, feed.watch.as_ref()?)))
        {
            // Until every first list is in, a second source for one target could go unnoticed.
            let state = watch.cache.state_when(|state| state.listed || state.error.is_some()).await;
            if let Some(error) = state.error {
                if error.is_not_served() {
                    hub.discovery.forget(&entry.from.kind.api_version);
                }
                problems.push(Problem::on_hub(&entry.from, &error));
            }
        }
        let sweeps = |secret: &Key| {
            let sweeps = |entry: &Entry| entry.from.kind.is_secret() && matches!(entry.pick, Pick::Labels(_));
            blueprint.entries.iter().any(|entry| entry.from.namespace == secret.namespace && sweeps(entry))
        };
        let spokes = hub.spokes.all();
        let secrets =
            spokes.iter().filter_map(|spoke| Some(Key::new(&spoke.key.namespace, spoke.valid()?.secret_name())));
        let kubeconfigs = secrets.filter(sweeps).collect();
        problems.sort();
        problems.dedup();
        Ok((Self { blueprint, feeds, permit: access.permit.clone(), kubeconfigs }, problems))
    }

    /// Where the readable entries write on a spoke.
    pub(super) fn scopes(&self) -> BTreeSet<Scope> {
        let readable = self.blueprint.entries.iter().zip(&self.feeds).filter(|(_, feed)| feed.watch.is_some());
        readable.flat_map(|(entry, _)| self.blueprint.scopes_of(entry)).collect()
    }

    /// What the cache says of one name under the entry `index`.
    pub(super) fn lookup(&self, hub: &Hub, index: usize, name: &str) -> Lookup {
        let Some((entry, watch)) = self.readable(index, name) else { return Lookup::Unknown };
        match watch.cache.get(&Key::new(&entry.from.namespace, name)).as_deref().map(Cached::valid) {
            None => Lookup::NotChosen,
            Some(None) => Lookup::Unknown,
            Some(Some(seen)) => choose(hub, entry, &seen.source),
        }
    }

    /// What the hub itself says, for before a deletion.
    pub(super) async fn lookup_live(&self, hub: &Hub, index: usize, name: &str) -> Result<Lookup, ApiError> {
        let Some((entry, watch)) = self.readable(index, name) else { return Ok(Lookup::Unknown) };
        Ok(match watch.api.get_as::<Value>(&Key::new(&entry.from.namespace, name)).await? {
            Some(object) => choose(hub, entry, &Arc::new(Source::new(&entry.from.kind, &hub.id, object))),
            None if crate::served::is_retiring(hub.runtime.client(), watch.api.kind()).await? => Lookup::Unknown,
            None => Lookup::NotChosen,
        })
    }

    /// The UID that the hub itself gives for a source, if it exists.
    pub(super) async fn uid_live(&self, scope: &Scope, key: &Key) -> Result<Option<String>, ApiError> {
        let Some(watch) = self.watch_of(scope) else { return Ok(None) };
        Ok(watch.api.get_as::<Value>(key).await?.map(|object| text(&object["metadata"]["uid"])))
    }

    /// When the present version of a source arrived.
    pub(super) fn arrival(&self, scope: &Scope, key: &Key) -> Option<Instant> {
        Some(self.watch_of(scope)?.cache.get(key)?.valid()?.at)
    }

    /// Each entry with the name of each source that it chooses.
    pub(super) fn chosen<'a>(&'a self, hub: &'a Hub) -> impl Iterator<Item = (&'a Entry, String)> {
        self.blueprint.entries.iter().zip(&self.feeds).enumerate().flat_map(move |(index, (entry, feed))| {
            let names: Vec<_> = match (&entry.pick, &feed.watch) {
                (Pick::Names(names), _) => names.iter().cloned().collect(),
                (Pick::Labels(_), Some(watch)) => {
                    watch.cache.all().iter().map(|object| object.key.name.clone()).collect()
                }
                (Pick::Labels(_), None) => Vec::new(),
            };
            let is_chosen = move |name: &String| matches!(self.lookup(hub, index, name), Lookup::Chosen(_));
            names.into_iter().filter(is_chosen).map(move |name| (entry, name))
        })
    }

    pub(super) fn count(&self, hub: &Hub) -> usize {
        self.chosen(hub).map(|(entry, name)| (&entry.from, name)).collect::<BTreeSet<_>>().len()
    }

    /// How many replicas a spoke should hold, if that can be told without asking it.
    pub(super) fn count_places(&self, hub: &Hub, allow: &Allow) -> Option<usize> {
        if matches!(self.blueprint.placement, Placement::Matching(_)) {
            return None;
        }
        let mut places = BTreeSet::new();
        for (entry, name) in self.chosen(hub) {
            let kind = &entry.from.kind;
            let namespaces = self.blueprint.namespaces_of(entry, &[]).into_iter();
            let allowed = namespaces.filter(|namespace| guard::check_write(allow, kind, namespace).is_ok());
            places.extend(allowed.map(|namespace| (kind, namespace, name.clone())));
        }
        Some(places.len())
    }

    /// Named sources that do not exist or may not be copied.
    pub(super) fn absentees(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, entry) in self.blueprint.entries.iter().enumerate() {
            let Pick::Names(names) = &entry.pick else { continue };
            for (name, (_, watch)) in names.iter().filter_map(|name| Some((name, self.readable(index, name)?))) {
                let key = Key::new(&entry.from.namespace, name);
                let object = format_args!("{} {key}", entry.from.kind.qualified());
                match watch.cache.get(&key).map(|cached| cached.valid().map(|seen| seen.source.clearance)) {
                    None => problems.push(Problem::new(Reason::SourceMissing, object, "it does not exist on the hub")),
                    Some(None) => {
                        problems.push(Problem::new(Reason::InvalidRule, object, "it is nested too deeply to copy"))
                    }
                    Some(Some(Clearance::Never(why))) => problems.push(Problem::new(Reason::InvalidRule, object, why)),
                    Some(Some(_)) => {}
                }
            }
        }
        problems
    }

    fn watch_of(&self, scope: &Scope) -> Option<&Watched<Seen>> {
        let mut feeds = self.blueprint.entries.iter().zip(&self.feeds).filter(|(entry, _)| entry.from == *scope);
        feeds.find_map(|(_, feed)| feed.watch.as_deref())
    }

    fn readable(&self, index: usize, name: &str) -> Option<(&Entry, &Watched<Seen>)> {
        let feed = self.feeds.get(index).filter(|feed| self.permit.is_valid() && !feed.denied_names.contains(name))?;
        Some((self.blueprint.entries.get(index)?, feed.watch.as_deref().filter(|watch| watch.is_sound())?))
    }
}

fn choose(hub: &Hub, entry: &Entry, source: &Arc<Source>) -> Lookup {
    let is_kubeconfig = entry.from.kind.is_secret() && hub.is_kubeconfig(&source.key);
    if entry.chooses(source, is_kubeconfig) { Lookup::Chosen(source.clone()) } else { Lookup::NotChosen }
}

fn reads(entry: &Entry, kind: &Kind) -> Vec<Read> {
    let read = |name| Read { kind: kind.clone(), namespace: entry.from.namespace.clone(), name };
    match &entry.pick {
        Pick::Names(names) => names.iter().cloned().map(Some).map(read).collect(),
        Pick::Labels(_) => vec![read(None)],
    }
}

fn watch(hub: &Arc<Hub>, scope: &Scope, kind: &Kind) -> Arc<Watched<Seen>> {
    let client = hub.runtime.client();
    hub.state.sources.share(scope, client.api(kind), || {
        let (name, id) = (scope.kind.clone(), hub.id.clone());
        let project =
            move |object: Value| Seen { source: Arc::new(Source::new(&name, &id, object)), at: Instant::now() };
        let (on_change, on_state) = ((hub.clone(), scope.clone()), (hub.clone(), scope.clone()));
        Watch::new(client, kind, project)
            .namespaces(scope.single_namespace())
            .page_size(PAGE_SIZE)
            .renew_after(WATCH_RENEWAL)
            .on_change(move |change| route(&on_change.0, &on_change.1, change))
            .on_state(move |_| resurvey(&on_state.0, &on_state.1))
            .start()
    })
}

fn readers(hub: &Hub, scope: &Scope) -> Vec<Arc<Supply>> {
    let reads = |supply: &&Arc<Supply>| supply.blueprint.entries.iter().any(|entry| entry.from == *scope);
    hub.state.supplies.read().values().filter(reads).cloned().collect()
}

/// Takes a change on the hub straight to the queues of the spokes that it concerns.
fn route(hub: &Hub, scope: &Scope, change: &Change<'_, Seen>) {
    let [old, new] = [change.old, change.new].map(|side| side.and_then(|side| side.valid()).map(|seen| &*seen.source));
    if change.origin == Origin::InitialList || old == new {
        return;
    }
    let name = &change.object().key.name;
    for supply in readers(hub, scope) {
        let entries = || supply.blueprint.entries.iter().filter(|entry| entry.from == *scope && entry.may_choose(name));
        let is_chosen =
            |side: Option<&Source>| side.is_some_and(|source| entries().any(|entry| entry.chooses(source, false)));
        let rule = &supply.blueprint.owner.rule;
        // The old side of a deletion is its final state, which need not be the one that was chosen.
        if is_chosen(old) || is_chosen(new) || (new.is_none() && entries().next().is_some()) {
            hub.sessions().iter().for_each(|session| session.source_changed(rule, scope, name));
        }
        if entries().next().is_some() && (is_chosen(old) != is_chosen(new) || old.is_none() || new.is_none()) {
            hub.report_news(rule);
        }
    }
}

fn resurvey(hub: &Hub, scope: &Scope) {
    for supply in readers(hub, scope) {
        let rule = &supply.blueprint.owner.rule;
        hub.sessions().iter().for_each(|session| session.resurvey(rule));
        hub.report_news(rule);
    }
}
