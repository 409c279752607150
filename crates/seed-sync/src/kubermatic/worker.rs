//! One Seed's worker, with its own queue and connection, and the gates that a pass must get through.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{
    Action, Cache, Class, Controller, Event, Failure, Key, KubeconfigSource, Patch, Queue, Selector, Task, Watch,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::cleanup::Debt;
use super::{Master, fingerprints, kind_of, on_difference};
use crate::link::{Connection, Contact, Link, Outage, RETRY};
use crate::meter::Meter;
use crate::plan::object::{items, text};
use crate::plan::seed::{self, FINALIZER, Part};

/// How often a lasting obstacle is looked at again, which also keeps its Event from expiring.
const REMINDER: Duration = Duration::from_secs(300);

pub(super) struct Worker {
    pub master: Arc<Master>,
    pub key: Key,
    pub meter: Arc<Meter>,
    /// Read by the workers of other Seeds, which may share the cluster.
    pub whereabouts: Mutex<Whereabouts>,
    /// When the oldest change on the master that no pass has taken up was seen.
    changed_at: Mutex<Option<Instant>>,
    queue: Queue<Key>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Whereabouts {
    /// The first attempt to connect has not ended.
    Unknown,
    Nowhere,
    /// The cluster's ID or, if that cannot be read, its address.
    At(String),
}

/// What a worker keeps from one pass to the next.
#[derive(Default)]
pub(super) struct Memory {
    link: Option<(Link, Cache<u64>)>,
    copies: Option<CopyWatches>,
    /// Fingerprints of a source and of its copy when they last were as equal as the seed allows.
    pub settled: HashMap<Part, (u64, u64)>,
    pub debt: Option<Debt>,
    pub changed_at: Option<Instant>,
}

struct CopyWatches {
    connection: Arc<Connection>,
    keys: [Key; 3],
    _caches: Vec<Cache<u64>>,
}

impl Worker {
    pub(super) fn start(master: &Arc<Master>, key: &Key) -> (Arc<Self>, Task) {
        let worker = Arc::new(Self {
            master: master.clone(),
            key: key.clone(),
            meter: Meter::of("kubermatic", key),
            whereabouts: Mutex::new(Whereabouts::Unknown),
            changed_at: Mutex::default(),
            queue: Queue::new("seed"),
        });
        let (this, memory) = (worker.clone(), Arc::new(tokio::sync::Mutex::new(Memory::default())));
        let controller = Controller::new(&master.runtime, &worker.queue).workers(1).backoff(RETRY).run(move |_| {
            let (this, memory) = (this.clone(), memory.clone());
            async move { this.reconcile(&mut *memory.lock().await).await }
        });
        (worker, master.runtime.spawn("seed", controller))
    }

    pub(super) fn source_changed(&self) {
        self.changed_at.lock().get_or_insert_with(Instant::now);
        self.queue.add(self.key.clone());
        self.meter.queue_depth.set(1);
    }

    async fn reconcile(&self, memory: &mut Memory) -> Result<Action, Failure> {
        self.meter.queue_depth.set(0);
        memory.changed_at = self.changed_at.lock().take();
        let is_watched = self.master.seeds.get(&self.key).is_some();
        let needs_reading = is_watched || memory.debt.is_some();
        let seed = if needs_reading { self.master.api(Part::Seed).get_as::<Value>(&self.key).await? } else { None };
        if let Some(action) = self.pay_debt(memory, seed.as_ref()).await? {
            return Ok(action);
        }
        let Some(seed) = seed.filter(|_| is_watched) else {
            self.master.retire(&self.key);
            return Ok(Action::Done);
        };
        let outcome = self.pass(memory, seed.clone()).await;
        match &outcome {
            Err(failure) if failure.class != Class::Conflict => self.warn(&seed, &failure.message),
            _ => {}
        }
        outcome
    }

    async fn pass(&self, memory: &mut Memory, seed: Value) -> Result<Action, Failure> {
        let (is_terminating, is_held) = (seed::is_terminating(&seed), seed::has_finalizer(&seed));
        if is_held && let Some(cause) = self.cause_to_abandon(&seed).await? {
            self.set_finalizer(&seed, false).await?;
            self.publish(&seed, "Abandoned", &format!("The copies on the seed cluster were left in place, as {cause}"));
            return Ok(Action::Done);
        }
        if !(seed::is_initialized(&seed) || is_terminating && is_held) {
            (memory.link, memory.copies) = (None, None);
            *self.whereabouts.lock() = Whereabouts::Nowhere;
            return Ok(Action::Done);
        }
        let connection = match self.contact(memory, &seed)? {
            _ if is_terminating && !is_held => return Ok(Action::Done),
            Contact::Connecting => return Ok(Action::Done),
            Contact::Down(outage) if is_terminating => {
                let way_out = format!("to leave the copies, annotate the Seed with {}=true", seed::ABANDON_ANNOTATION);
                return Err(obstacle(format!("cannot clean up: {}; {way_out}", outage.message)));
            }
            Contact::Down(outage) if !outage.is_remote() => return Err(obstacle(outage.message)),
            Contact::Down(outage) => Err(outage),
            Contact::Up(connection) if is_terminating => return self.finish(&connection, &seed).await,
            Contact::Up(connection) => Ok(connection),
        };
        let configuration = self.configuration().await?.map_err(obstacle)?;
        let seed = if is_held { seed } else { self.set_finalizer(&seed, true).await? };
        let connection =
            connection.map_err(|Outage { message, .. }| obstacle(format!("on the seed cluster: {message}")))?;
        let keys = [seed::kubeconfig_ref(&seed).0, self.key.clone(), crate::plan::object::key_of(&configuration)];
        self.watch_copies(memory, &connection, keys);
        self.sync(memory, &connection, seed, configuration).await
    }

    /// The one configuration in the Seed's namespace, or why there is none.
    pub(super) async fn configuration(&self) -> Result<Result<Value, String>, Failure> {
        let (namespace, api) = (&self.key.namespace, self.master.api(Part::Configuration));
        let all = api.list::<Value>(Some(namespace), &Selector::default()).await;
        let all = all.map_err(|error| Failure::from(error).context("cannot list the KubermaticConfigurations"))?;
        Ok(<[Value; 1]>::try_from(all).map(|[one]| one).map_err(|all| {
            format!("the namespace {namespace} needs exactly one KubermaticConfiguration, and has {}", all.len())
        }))
    }

    fn contact(&self, memory: &mut Memory, seed: &Value) -> Result<Contact, Failure> {
        let (secret, key) = seed::kubeconfig_ref(seed);
        if !common::selector::is_dns_subdomain(&secret.name) || !common::selector::is_dns_label(&secret.namespace) {
            (memory.link, memory.copies) = (None, None);
            *self.whereabouts.lock() = Whereabouts::Nowhere;
            return Err(obstacle(
                "spec.kubeconfig does not name a Secret; set its name, and its namespace if it differs",
            ));
        }
        let source = KubeconfigSource { secret, keys: vec![key] };
        memory.link.take_if(|(link, _)| *link.source() != source);
        let (link, _) = memory.link.get_or_insert_with(|| {
            let Master { runtime, policy, .. } = &*self.master;
            let secret = self.waking(fingerprints(runtime.client(), Part::Secret).only(&source.secret)).start();
            let (queue, key) = (self.queue.clone(), self.key.clone());
            (Link::start(runtime, policy, &self.key, source, &self.meter, move || queue.add(key.clone())), secret)
        });
        let contact = link.contact();
        let mut whereabouts = self.whereabouts.lock();
        match &contact {
            Contact::Up(up) => {
                *whereabouts = Whereabouts::At(up.cluster_id.clone().unwrap_or_else(|| up.client.server().to_string()));
            }
            Contact::Down(_) if *whereabouts == Whereabouts::Unknown => *whereabouts = Whereabouts::Nowhere,
            _ => {}
        }
        memory.copies.take_if(|copies| !matches!(&contact, Contact::Up(up) if Arc::ptr_eq(up, &copies.connection)));
        Ok(contact)
    }

    fn watch_copies(&self, memory: &mut Memory, connection: &Arc<Connection>, keys: [Key; 3]) {
        if memory.copies.as_ref().is_some_and(|copies| copies.keys == keys) {
            return;
        }
        let watch =
            |(part, key)| self.waking(connection.guard(fingerprints(&connection.client, part).only(key))).start();
        let _caches = Part::ALL.into_iter().zip(&keys).map(watch).collect();
        memory.copies = Some(CopyWatches { connection: connection.clone(), keys, _caches });
    }

    fn waking(&self, watch: Watch<u64>) -> Watch<u64> {
        let (queue, key) = (self.queue.clone(), self.key.clone());
        let wake = move || queue.add(key.clone());
        let on_state = wake.clone();
        // A deletion just before the first list shows as no change at all.
        watch.on_change(on_difference(move |_| wake())).on_state(move |state| {
            if state.synced {
                on_state();
            }
        })
    }

    /// Gives the Seed as it is afterwards.
    pub(super) async fn set_finalizer(&self, seed: &Value, present: bool) -> Result<Value, Failure> {
        let metadata = &seed["metadata"];
        let others = items(&metadata["finalizers"]).map(text).filter(|name| name != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then(|| FINALIZER.to_owned())).collect();
        let patch = json!({"metadata": {
            "uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"], "finalizers": finalizers,
        }});
        let reply = self.master.api(Part::Seed).patch(&self.key, Patch::Merge, &patch).await;
        Ok(reply
            .map_err(|error| write_failure(error).context(format!("cannot change the finalizer {FINALIZER}")))?
            .decode()?)
    }

    pub(super) fn warn(&self, seed: &Value, message: &str) {
        self.publish(seed, "ReconcilingFailed", message);
    }

    fn publish(&self, seed: &Value, reason: &str, message: &str) {
        let event = Event::warning(&kind_of(Part::Seed), &self.key, &text(&seed["metadata"]["uid"]), reason, message);
        self.master.events.publish(event.action("Reconciling"));
    }
}

/// Something that a watch will report the end of.
pub(super) fn obstacle(message: impl Into<String>) -> Failure {
    Failure::waiting("ReconcilingFailed", message, REMINDER)
}

/// Finding an object changed, present or gone means that Kubermatic's controller got there first.
pub(super) fn write_failure(error: common::ApiError) -> Failure {
    if error.is_not_found() { Failure::conflict(error.to_string()) } else { error.into() }
}
