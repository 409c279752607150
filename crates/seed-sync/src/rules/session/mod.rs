//! All work on one spoke for as long as one connection lasts.
//!
//! A *survey* opens the watches that a rule needs and lists every place that it should or does occupy. Each place is
//! then reconciled on its own, from the caches. Queues hold places, not content, so a slow spoke gets only the newest
//! version of a source.

mod assignment;
mod ledger;
mod prune;
mod replica;
mod survey;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use common::{Action, Controller, Discovery, Failure, Key, Queue, Task};
use parking_lot::Mutex;

pub(super) use self::assignment::{Assignment, Basis, Footprint};
use self::ledger::Ledger;
use super::hub::Hub;
use super::pool::Pool;
use crate::link::{Connection, RETRY};
use crate::plan::object::Replica;
use crate::plan::place::{Scope, Target};
use crate::plan::status::Report;

const WRITES_IN_FLIGHT: usize = 4;

/// The labels of a namespace that is not being deleted.
type NamespaceLabels = Option<BTreeMap<String, String>>;

pub(super) struct Session {
    pub spoke: Key,
    pub connection: Arc<Connection>,
    hub: Arc<Hub>,
    discovery: Discovery,
    queue: Queue<Job>,
    replicas: Pool<Replica>,
    namespaces: Pool<NamespaceLabels>,
    /// By rule. Never held across a request.
    ledgers: Mutex<HashMap<Key, Ledger>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Job {
    Survey(Key),
    Place(Key, Target),
    /// A watch of replicas has listed or failed.
    WatchChanged(Scope),
    NamespacesChanged,
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Survey(rule) | Self::Place(rule, _) => rule.fmt(f),
            Self::WatchChanged(scope) => scope.fmt(f),
            Self::NamespacesChanged => f.write_str("namespaces"),
        }
    }
}

impl Session {
    /// The session works until the task is dropped.
    pub(super) fn start(hub: &Arc<Hub>, spoke: &Key, connection: Arc<Connection>) -> (Arc<Self>, Task) {
        let session = Arc::new(Self {
            spoke: spoke.clone(),
            hub: hub.clone(),
            discovery: Discovery::new(&connection.client),
            connection,
            queue: Queue::new("replica"),
            replicas: Pool::default(),
            namespaces: Pool::default(),
            ledgers: Mutex::default(),
        });
        let this = session.clone();
        let controller = Controller::new(&hub.runtime, &session.queue).workers(WRITES_IN_FLIGHT).backoff(RETRY);
        (session, hub.runtime.spawn("session", controller.run(move |job| this.clone().run(job))))
    }

    /// Sets what a rule wants here, and says how far that has got.
    pub(super) fn assign(&self, assignment: Assignment) -> Report {
        let rule = assignment.owner.rule.clone();
        let mut ledgers = self.ledgers.lock();
        let ledger = ledgers.entry(rule.clone()).or_insert_with(|| Ledger::new(&self.connection.meter));
        if ledger.assignment.as_deref() != Some(&assignment) {
            ledger.begin(assignment);
            self.queue.add(Job::Survey(rule));
        }
        ledger.report()
    }

    /// Stops a rule's writes until its next assignment, and keeps its watches.
    pub(super) fn pause(&self, rule: &Key) {
        if let Some(ledger) = self.ledgers.lock().get_mut(rule) {
            ledger.assignment = None;
        }
    }

    /// Stops a rule's work and leaves its replicas as they are.
    pub(super) fn dismiss(&self, rule: &Key) {
        self.ledgers.lock().remove(rule);
    }

    pub(super) fn resurvey(&self, rule: &Key) {
        self.queue.add(Job::Survey(rule.clone()));
    }

    /// The object `name` in `from` on the hub has changed, appeared or gone.
    pub(super) fn source_changed(&self, rule: &Key, from: &Scope, name: &str) {
        let targets = self.ledgers.lock().get_mut(rule).map(|ledger| ledger.expect_source(from, name));
        self.enqueue(rule, targets.unwrap_or_default());
    }

    fn enqueue(&self, rule: &Key, targets: Vec<Target>) {
        self.queue.add_all(targets.into_iter().map(|target| Job::Place(rule.clone(), target)));
        self.measure_queue();
    }

    fn measure_queue(&self) {
        self.connection.meter.queue_depth.set(self.queue.depth().try_into().unwrap_or(i64::MAX));
    }

    async fn run(self: Arc<Self>, job: Job) -> Result<Action, Failure> {
        self.measure_queue();
        let resurvey = |concerns: &dyn Fn(&Ledger) -> bool| {
            let ledgers = self.ledgers.lock();
            self.queue.add_all(
                ledgers.iter().filter(|(_, ledger)| concerns(ledger)).map(|(rule, _)| Job::Survey(rule.clone())),
            );
            Ok(Action::Done)
        };
        match job {
            Job::WatchChanged(scope) => resurvey(&|ledger| ledger.watches.contains_key(&scope)),
            Job::NamespacesChanged => resurvey(&|ledger| ledger.namespaces.is_some()),
            Job::Survey(rule) => Ok(self.survey(&rule).await),
            Job::Place(rule, target) => self.reconcile(&rule, &target).await,
        }
    }
}
