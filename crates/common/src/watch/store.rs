//! The objects of a cache and their indexes. Pure: no I/O, locks or clock.
//!
//! Two layers make up what readers see. The watch alone fills the lower one. The upper one holds answers to our own
//! requests until the watch has caught up with them.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Cached;
use crate::Key;

type Object<T> = Arc<Cached<T>>;
type IndexValues<T> = Box<dyn Fn(&Cached<T>) -> Vec<String> + Send + Sync>;

/// The old and the new state of one object.
pub(super) type Difference<T> = (Option<Object<T>>, Option<Object<T>>);

/// Lets a set find an object by its key, so that no map stores keys a second time.
struct ByKey<T>(Object<T>);

impl<T> Borrow<Key> for ByKey<T> {
    fn borrow(&self) -> &Key {
        &self.0.key
    }
}

impl<T> Hash for ByKey<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl<T> PartialEq for ByKey<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl<T> Eq for ByKey<T> {}

struct Index<T> {
    name: &'static str,
    values: IndexValues<T>,
    members: HashMap<String, HashSet<ByKey<T>>>,
}

/// One namespace, or the whole cluster, and how far its watch has come.
struct Scope {
    namespace: Option<String>,
    version: Option<u64>,
}

impl Scope {
    fn holds(&self, key: &Key) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace)
    }
}

pub(super) struct Store<T> {
    watched: HashSet<ByKey<T>>,
    ahead: HashSet<ByKey<T>>,
    indexes: Vec<Index<T>>,
    scopes: Vec<Scope>,
    pub(super) weigh: fn(&T) -> usize,
    watched_bytes: usize,
}

/// Versions of one kind are ordered integers. A server that uses anything else gets no upper layer.
fn number(version: &str) -> Option<u64> {
    version.parse().ok()
}

impl<T> Store<T> {
    pub(super) fn new() -> Self {
        Self {
            watched: HashSet::new(),
            ahead: HashSet::new(),
            indexes: Vec::new(),
            scopes: Vec::new(),
            weigh: |_| 0,
            watched_bytes: 0,
        }
    }

    pub(super) fn add_index(&mut self, name: &'static str, values: IndexValues<T>) {
        self.indexes.push(Index { name, values, members: HashMap::new() });
    }

    pub(super) fn set_scopes(&mut self, namespaces: Vec<Option<String>>) {
        self.scopes = namespaces.into_iter().map(|namespace| Scope { namespace, version: None }).collect();
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Object<T>> {
        self.ahead.get(key).map(|found| &found.0).or_else(|| self.watched(key))
    }

    pub(super) fn watched(&self, key: &Key) -> Option<&Object<T>> {
        self.watched.get(key).map(|found| &found.0)
    }

    pub(super) fn watched_count(&self) -> usize {
        self.watched.len()
    }

    /// How many objects the watch would hold with this one, and their weight.
    pub(super) fn extent_with(&self, object: &Cached<T>) -> (usize, usize) {
        let old = self.watched(&object.key);
        let others = self.watched_bytes - old.map_or(0, |old| old.weight(self.weigh));
        (self.watched.len() + usize::from(old.is_none()), others + object.weight(self.weigh))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Object<T>> {
        self.watched.difference(&self.ahead).chain(&self.ahead).map(|object| &object.0)
    }

    /// `None` if there is no such index.
    pub(super) fn by_index(&self, name: &str, value: &str) -> Option<Vec<Object<T>>> {
        let index = self.indexes.iter().find(|index| index.name == name)?;
        let watched = index.members.get(value).into_iter().flat_map(|members| members.difference(&self.ahead));
        let ahead = self.ahead.iter().filter(|object| (index.values)(&object.0).iter().any(|has| has == value));
        Some(watched.chain(ahead).map(|object| object.0.clone()).collect())
    }

    /// The length of [`Store::by_index`], without visiting every member.
    pub(super) fn count_by_index(&self, name: &str, value: &str) -> Option<usize> {
        let index = self.indexes.iter().find(|index| index.name == name)?;
        let watched = index.members.get(value).map_or(0, |all| all.len() - all.intersection(&self.ahead).count());
        let ahead = self.ahead.iter().filter(|object| (index.values)(&object.0).iter().any(|has| has == value));
        Some(watched + ahead.count())
    }

    /// Shows `object` to readers if nothing newer is known.
    pub(super) fn record(&mut self, object: &Object<T>) {
        let reached = self.scopes.iter().find(|scope| scope.holds(&object.key)).and_then(|scope| scope.version);
        let recorded = self.ahead.get(&object.key).and_then(|earlier| number(&earlier.0.resource_version));
        if reached.is_some() && number(&object.resource_version) > reached.max(recorded) {
            self.ahead.replace(ByKey(object.clone()));
        }
    }

    /// The recorded object that an event of this version only repeats.
    pub(super) fn recorded(&self, key: &Key, version: &str) -> Option<&Object<T>> {
        self.ahead.get(key).map(|found| &found.0).filter(|object| object.resource_version == version)
    }

    /// Notes how far a watch has come, and drops the recorded objects that it has passed.
    pub(super) fn advance(&mut self, scope: usize, version: &str) {
        let scope = &mut self.scopes[scope];
        scope.version = number(version);
        let is_ahead = |object: &Cached<T>| scope.version.is_some() && number(&object.resource_version) > scope.version;
        self.ahead.retain(|object| !scope.holds(&object.0.key) || is_ahead(&object.0));
    }

    pub(super) fn insert(&mut self, object: Object<T>) -> Option<Object<T>> {
        let old = self.remove(&object.key);
        for index in &mut self.indexes {
            for value in (index.values)(&object) {
                index.members.entry(value).or_default().insert(ByKey(object.clone()));
            }
        }
        self.watched_bytes += object.weight(self.weigh);
        self.watched.insert(ByKey(object));
        old
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Object<T>> {
        let old = self.watched.take(key)?.0;
        self.watched_bytes -= old.weight(self.weigh);
        for index in &mut self.indexes {
            for value in (index.values)(&old) {
                if index.members.get_mut(&value).is_some_and(|members| members.remove(key) && members.is_empty()) {
                    index.members.remove(&value);
                }
            }
        }
        Some(old)
    }

    /// Replaces a scope by a whole list. A name with a new UID gives a deletion and then a creation.
    ///
    /// Readers have acted on recorded objects, so one that the list has left behind gives a difference of its own.
    pub(super) fn replace(&mut self, scope: usize, version: &str, list: Vec<Object<T>>) -> Vec<Difference<T>> {
        let listed: HashSet<_> = list.iter().map(|object| (&object.key, &object.uid)).collect();
        let within = &self.scopes[scope];
        let is_gone = |old: &&Object<T>| within.holds(&old.key) && !listed.contains(&(&old.key, &old.uid));
        let gone: Vec<_> = self.watched.iter().map(|old| &old.0).filter(is_gone).cloned().collect();
        let is_passed = |old: &&Object<T>| within.holds(&old.key) && number(&old.resource_version) <= number(version);
        let (recorded_gone, recorded): (Vec<_>, Vec<_>) =
            self.ahead.iter().map(|old| &old.0).filter(is_passed).cloned().partition(|old| is_gone(&old));
        let is_unannounced = |old: &Object<T>| self.watched(&old.key).is_none_or(|watched| watched.uid != old.uid);
        let unannounced: Vec<_> = recorded_gone.into_iter().filter(is_unannounced).collect();
        let mut recorded: HashSet<_> = recorded.into_iter().map(ByKey).collect();
        // After a restore from backup versions start lower, and a recorded object would stay ahead for ever.
        self.ahead.retain(|object| !within.holds(&object.0.key));
        self.advance(scope, version);

        let mut differences: Vec<_> = gone.iter().map(|old| (self.remove(&old.key), None)).collect();
        differences.extend(unannounced.into_iter().map(|old| (Some(old), None)));
        for object in list {
            if self.watched(&object.key).is_none_or(|old| old.resource_version != object.resource_version) {
                differences.push((self.insert(object.clone()), Some(object.clone())));
            }
            if let Some(old) =
                recorded.take(&object.key).filter(|old| old.0.resource_version != object.resource_version)
            {
                differences.push((Some(old.0), Some(object)));
            }
        }
        differences
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(namespace: &str, name: &str, uid: &str, version: u64, color: &'static str) -> Object<&'static str> {
        let (key, resource_version) = (Key::new(namespace, name), version.to_string());
        Arc::new(Cached { key, uid: uid.into(), resource_version, generation: 0, terminating: false, value: Ok(color) })
    }

    fn store(namespaces: &[&str]) -> Store<&'static str> {
        let mut store = Store::new();
        store.add_index("color", Box::new(|object| object.valid().map(ToString::to_string).into_iter().collect()));
        store.set_scopes(namespaces.iter().map(|namespace| Some(namespace.to_string())).collect());
        store
    }

    fn colored(store: &Store<&str>, color: &str) -> Vec<String> {
        let mut uids: Vec<_> = store.by_index("color", color).unwrap().iter().map(|found| found.uid.clone()).collect();
        uids.sort();
        assert_eq!(store.count_by_index("color", color), Some(uids.len()));
        uids
    }

    #[test]
    fn a_relist_reports_what_vanished_changed_or_was_replaced_in_its_scope_only() {
        let mut store = store(&["a", "b"]);
        store.replace(1, "9", vec![object("b", "elsewhere", "e", 1, "red")]);
        let red = |name, uid, version| object("a", name, uid, version, "red");
        store.replace(
            0,
            "9",
            vec![red("same", "s", 2), red("gone", "g", 3), red("edited", "d", 4), red("new", "n1", 5)],
        );

        let list = vec![red("same", "s", 2), object("a", "edited", "d", 10, "blue"), red("new", "n2", 11)];
        let uid = |side: Option<Object<_>>| side.map_or("-".to_owned(), |object| object.uid.clone());
        let mut seen: Vec<_> =
            store.replace(0, "12", list).into_iter().map(|(old, new)| uid(old) + &uid(new)).collect();
        seen[..2].sort();
        assert_eq!(seen, ["g-", "n1-", "dd", "-n2"]);
        assert_eq!(colored(&store, "red"), ["e", "n2", "s"]);
        assert_eq!(colored(&store, "blue"), ["d"]);
    }

    #[test]
    fn a_recorded_write_shows_until_the_watch_passes_it() {
        let (mut store, key) = (store(&["a"]), Key::new("a", "x"));
        store.replace(0, "1", vec![object("a", "x", "u", 1, "red")]);
        store.record(&object("a", "x", "u", 5, "blue"));
        store.record(&object("a", "x", "u", 4, "green"));
        store.insert(object("a", "x", "u", 4, "green"));
        store.advance(0, "4");
        assert_eq!(store.get(&key).unwrap().value, Ok("blue"));
        assert_eq!((colored(&store, "blue").len(), colored(&store, "green").len(), store.all().count()), (1, 0, 1));

        store.remove(&key);
        store.advance(0, "6");
        store.record(&object("a", "x", "u", 5, "blue"));
        assert!(store.get(&key).is_none(), "a late answer must not revive a deleted object");
    }

    #[test]
    fn a_relist_reports_the_undoing_of_a_write_that_only_readers_saw() {
        let mut store = store(&["a"]);
        store.replace(0, "2", vec![object("a", "reverted", "r", 1, "red"), object("a", "gone", "g", 2, "red")]);
        for (name, uid, version) in [("reverted", "r", 3), ("gone", "g", 4), ("brief", "b", 5), ("kept", "k", 6)] {
            store.record(&object("a", name, uid, version, "blue"));
        }
        store.record(&object("a", "after-the-list", "a", 10, "blue"));

        let list = vec![object("a", "reverted", "r", 7, "red"), object("a", "kept", "k", 6, "blue")];
        let name =
            |side: Option<Object<_>>| side.map_or("-".into(), |object| object.uid.clone() + &object.resource_version);
        let seen: Vec<_> = store.replace(0, "9", list).into_iter().map(|(old, new)| name(old) + &name(new)).collect();
        assert_eq!(seen, ["g2-", "b5-", "r1r7", "r3r7", "-k6"]);
    }

    #[test]
    fn the_weight_follows_what_is_held() {
        let mut store = store(&["a"]);
        store.weigh = |color| 100 * color.len();
        store.replace(0, "2", vec![object("a", "x", "u", 1, "red"), object("a", "y", "v", 2, "red")]);
        assert_eq!(store.extent_with(&object("a", "y", "v", 3, "blue")), (2, 304 + 404));
        store.replace(0, "4", vec![object("a", "y", "v", 3, "blue")]);
        assert_eq!(store.extent_with(&object("a", "z", "w", 5, "")), (2, 404 + 4));
    }

    #[test]
    fn a_list_from_a_restored_server_drops_recorded_writes() {
        let mut store = store(&["a"]);
        store.replace(0, "100", Vec::new());
        store.record(&object("a", "x", "u", 101, "red"));
        store.replace(0, "50", Vec::new());
        assert_eq!(store.all().count(), 0);
    }
}
