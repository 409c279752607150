//! A lane: one tenant's queue for one job, and the changes that feed it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use common::{Action, Failure, Key, Queue};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Context, Resource, Session, Side, metrics::METRICS};
use crate::plan::{object::Object, refusal::Reason, table::Succession};

/// A creation, update or deletion in a cache.
pub(crate) struct Change {
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
    /// The server told us as it happened, rather than us finding it in a list.
    pub announced: bool,
}

impl Change {
    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.old.as_deref().into_iter().chain(self.new.as_deref())
    }

    pub(crate) fn both(&self) -> Option<(&Object, &Object)> {
        self.old.as_deref().zip(self.new.as_deref())
    }

    /// The object that was created.
    pub(crate) fn created(&self) -> Option<&Object> {
        self.new.as_deref().filter(|_| self.old.is_none())
    }

    /// The object that was deleted.
    pub(crate) fn deleted(&self) -> Option<&Object> {
        self.old.as_deref().filter(|_| self.new.is_none())
    }

    /// The links that only one of the two states has, each with that state.
    pub(crate) fn changed_links(&self) -> impl Iterator<Item = (&Object, &crate::plan::object::Link)> {
        let (old, new) = (self.old.as_deref(), self.new.as_deref());
        let differ = self.both().is_none_or(|(old, new)| old.links != new.links);
        [(old, new), (new, old)]
            .into_iter()
            .filter(move |_| differ)
            .filter_map(|(one, other)| Some((one?, other)))
            .flat_map(|(one, other)| {
                let others: BTreeSet<_> = other.iter().flat_map(|other| &other.links).collect();
                one.links.iter().filter(move |link| !others.contains(link)).map(move |link| (one, link))
            })
    }
}

type Trigger = Box<dyn Fn(&Session, &Change) -> Vec<Key> + Send + Sync>;

/// Which changes put which keys on a lane's queue. A trigger without a kind is for every kind that is copied.
#[derive(Default)]
pub(crate) struct Triggers(Vec<(Side, Option<Resource>, Trigger)>);

impl Triggers {
    /// `keys` also runs while the tenant is paused and on a standby, and must not block.
    pub(crate) fn on(
        &mut self,
        side: Side,
        resource: Resource,
        keys: impl Fn(&Session, &Change) -> Vec<Key> + Send + Sync + 'static,
    ) {
        self.0.push((side, Some(resource), Box::new(keys)));
    }

    pub(crate) fn on_copied(
        &mut self,
        side: Side,
        keys: impl Fn(&Session, &Change) -> Vec<Key> + Send + Sync + 'static,
    ) {
        self.0.push((side, None, Box::new(keys)));
    }

    pub(crate) fn ignore(&mut self, side: Side, resource: Resource) {
        self.0.retain(|trigger| (trigger.0, trigger.1) != (side, Some(resource)));
    }
}

/// An object that is not reaching the host.
pub(super) struct Problem {
    /// `None` while a failure is too young to be shown.
    pub reason: Option<Reason>,
    pub since: Instant,
    pub failures: u32,
}

type Work = Box<dyn for<'a> Fn(&'a Context<'a>) -> BoxFuture<'a, Result<Action, Failure>> + Send + Sync>;
type AllKeys = Box<dyn Fn(&Session) -> Vec<Key> + Send + Sync>;

pub(crate) struct Lane {
    name: &'static str,
    /// The kind that it syncs, if that is its job.
    pub(super) resource: Option<Resource>,
    pub(super) succession: Succession,
    runs_while_paused: bool,
    /// Caches that it waits for, though the session does not.
    needs: Vec<(Side, Resource)>,
    pub(super) queue: Queue<Key>,
    triggers: Triggers,
    all_keys: AllKeys,
    work: Work,
    /// Keys were dropped while the gate was closed.
    missed: AtomicBool,
    pub(super) problems: Mutex<HashMap<Key, Problem>>,
    /// The UIDs of tenant objects that we saw being deleted, while they may have a copy.
    pub(super) witnessed: Mutex<HashMap<Key, Vec<String>>>,
}

impl Lane {
    pub(crate) fn new(
        name: &'static str,
        triggers: Triggers,
        all_keys: impl Fn(&Session) -> Vec<Key> + Send + Sync + 'static,
        work: impl for<'a> Fn(&'a Context<'a>) -> BoxFuture<'a, Result<Action, Failure>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name,
            resource: None,
            succession: Succession::Restamp,
            runs_while_paused: false,
            needs: Vec::new(),
            queue: Queue::new(name),
            triggers,
            all_keys: Box::new(all_keys),
            work: Box::new(work),
            missed: AtomicBool::new(true),
            problems: Mutex::default(),
            witnessed: Mutex::default(),
        }
    }

    pub(crate) fn also_while_paused(self) -> Self {
        Self { runs_while_paused: true, ..self }
    }

    pub(crate) fn needing(mut self, side: Side, resource: Resource) -> Self {
        self.needs.push((side, resource));
        self
    }

    /// Whether the caches that only this lane waits for are current.
    pub(crate) fn is_informed(&self, session: &Session) -> bool {
        self.needs.iter().all(|(side, resource)| session.knows(*side, *resource))
    }

    pub(super) fn is_open(&self, session: &Session) -> bool {
        (self.runs_while_paused || !session.settings().spec.paused)
            && session.is_connected()
            && self.is_informed(session)
    }

    pub(super) fn note_missed(&self) {
        self.missed.store(true, SeqCst);
    }

    /// A closed lane keeps no keys, so that a standby or a paused tenant does not pile them up.
    fn passes_gate(&self, session: &Session) -> bool {
        let open = self.is_open(session);
        if !open && !self.missed.swap(true, SeqCst) {
            session.tenant.wake();
        }
        open
    }

    pub(super) fn resume(&self, session: &Session) {
        if !self.is_informed(session) {
            // The breaker forgets a kind that it cannot count.
            self.note_missed();
        } else if self.is_open(session) && self.missed.swap(false, SeqCst) {
            self.enqueue_all(session);
        }
    }

    pub(crate) fn enqueue_all(&self, session: &Session) {
        let troubled: Vec<Key> = self.problems.lock().keys().cloned().collect();
        let witnessed: Vec<Key> = self.witnessed.lock().keys().cloned().collect();
        self.queue.add_all_background((self.all_keys)(session).into_iter().chain(troubled).chain(witnessed));
        self.report_depth(session);
    }

    pub(super) fn observe(&self, session: &Session, side: Side, resource: Resource, change: &Change) {
        let triggers = self
            .triggers
            .0
            .iter()
            .filter(|trigger| trigger.0 == side && trigger.1.map_or(resource.is_copied(), |kind| kind == resource));
        let keys: Vec<Key> = triggers.flat_map(|(_, _, keys)| keys(session, change)).collect();
        if !keys.is_empty() && self.passes_gate(session) {
            self.queue.add_all(keys);
            self.report_depth(session);
        }
    }

    fn labels<'a>(&'a self, session: &'a Session) -> [&'a str; 2] {
        [&session.tenant.label, self.resource.map_or(self.name, Resource::name)]
    }

    fn report_depth(&self, session: &Session) {
        METRICS.queue_depth.with_label_values(&self.labels(session)).set(self.queue.depth() as i64);
    }

    pub(super) async fn work(session: Arc<Session>, index: usize, key: Key) -> Result<Action, Failure> {
        let lane = &session.lanes[index];
        lane.report_depth(&session);
        if !lane.passes_gate(&session) {
            return Ok(Action::Done);
        }
        let began = Instant::now();
        let outcome = (lane.work)(&Context::new(&session, lane, key)).await;
        METRICS.duration.with_label_values(&lane.labels(&session)).observe(began.elapsed().as_secs_f64());
        outcome.map_err(|failure| failure.context(format_args!("tenant {}", session.tenant.label)))
    }

    /// Whether this object's last reconcile was refused, or failed on the host.
    pub(crate) fn is_troubled(&self, key: &Key) -> bool {
        self.problems.lock().contains_key(key)
    }

    pub(crate) fn refused(&self) -> usize {
        self.problems.lock().values().filter(|problem| problem.reason.is_some()).count()
    }

    pub(super) fn over_quota(&self) -> Vec<Key> {
        let problems = self.problems.lock();
        problems
            .iter()
            .filter(|(_, problem)| problem.reason == Some(Reason::QuotaExceeded))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Whether no object waits for a worker, or has one.
    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }
}
