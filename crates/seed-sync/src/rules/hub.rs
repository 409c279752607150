//! What the loops of rules mode share, and their writes to the hub.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{
    Api, ApiError, Cache, Cached, Discovery, Event, Failure, Key, Kind, KubeconfigPolicy, Patch, Queue, Recorder,
    Runtime, StaticScope, finalizer,
};
use kube::{Resource, ResourceExt};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde_json::json;

use super::pool::Pool;
use super::rule::Memory;
use super::session::Session;
use super::spoke::Member;
use super::supply::{Seen, Supply};
use crate::api::{FINALIZER, ReplicationRule, SpokeCluster};
use crate::link::Contact;

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// Lets a burst of news share one pass of the rule loop.
const REPORT_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Hub {
    /// The value of the hub label.
    pub id: String,
    pub cluster_id: Option<String>,
    pub runtime: Runtime,
    pub policy: KubeconfigPolicy,
    pub events: Recorder,
    pub discovery: Discovery,
    pub rules: Cache<ReplicationRule>,
    /// Those of other shards too: our rules may use them, and their kubeconfigs are no less secret.
    pub spokes: Cache<SpokeCluster>,
    pub rule_queue: Queue<Key>,
    pub spoke_queue: Queue<Key>,
    pub state: State,
}

#[derive(Default)]
pub(super) struct State {
    pub sources: Pool<Seen>,
    /// What each rule reads, for routing changes on the hub.
    pub supplies: RwLock<HashMap<Key, Arc<Supply>>>,
    pub memories: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Memory>>>>,
    pub members: RwLock<HashMap<Key, Member>>,
    /// When statuses were last written, by UID.
    status_writes: Mutex<HashMap<String, Instant>>,
}

/// One of our two kinds.
pub(super) trait Own: Resource<DynamicType = (), Scope: StaticScope> + Sized {
    fn cache(hub: &Hub) -> &Cache<Self>;
}

impl Own for ReplicationRule {
    fn cache(hub: &Hub) -> &Cache<Self> {
        &hub.rules
    }
}

impl Own for SpokeCluster {
    fn cache(hub: &Hub) -> &Cache<Self> {
        &hub.spokes
    }
}

impl Hub {
    pub(super) fn api<K: Own>(&self) -> Api {
        self.runtime.client().api(&Kind::of::<K>())
    }

    /// The state of the connection that belongs to this very SpokeCluster, at its present spec.
    pub(super) fn contact(&self, spoke: &Cached<SpokeCluster>) -> Contact<Arc<Session>> {
        let members = self.state.members.read();
        members.get(&spoke.key).filter(|member| member.follows(spoke)).map_or(Contact::Connecting, Member::contact)
    }

    pub(super) fn sessions(&self) -> Vec<Arc<Session>> {
        self.state.members.read().values().filter_map(Member::session).collect()
    }

    /// Has a rule's status brought up to date soon.
    pub(super) fn report_news(&self, rule: &Key) {
        self.rule_queue.add_after(rule.clone(), REPORT_DELAY);
    }

    pub(super) fn is_kubeconfig(&self, secret: &Key) -> bool {
        !self.spokes.by_index(super::BY_SECRET, &secret.to_string()).is_empty()
    }

    /// Whether one of our CRDs is being deleted. That uninstalls seed-sync; it does not ask for replicas to go.
    pub(super) async fn is_being_uninstalled(&self) -> Result<bool, ApiError> {
        for kind in super::kinds() {
            if crate::served::is_retiring(self.runtime.client(), &kind).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives the object as it is with the finalizer.
    pub(super) async fn hold<K: Own>(&self, object: Arc<Cached<K>>) -> Result<Arc<Cached<K>>, Failure> {
        match finalizer::add(&self.api::<K>(), &object, finalizers(&object), FINALIZER).await? {
            Some(reply) => Ok(K::cache(self).record(&reply)?),
            None => Ok(object),
        }
    }

    pub(super) async fn release<K: Own>(&self, object: &Cached<K>) -> Result<(), Failure> {
        finalizer::remove(&self.api::<K>(), object, finalizers(object), FINALIZER).await?;
        Ok(())
    }

    /// Writes a status that differs, on the condition that the object is still as cached.
    /// Gives the time to wait instead, if its last one was written less than a second ago.
    pub(super) async fn write_status<K: Own, S: Serialize + PartialEq>(
        &self,
        object: &Cached<K>,
        old: &S,
        new: &S,
    ) -> Result<Option<Duration>, Failure> {
        let Some(difference) = (old != new).then(|| common::json::merge_diff(&json!(old), &json!(new))).flatten()
        else {
            return Ok(None);
        };
        if let Some(last) =
            self.state.status_writes.lock().get(&object.uid).filter(|last| last.elapsed() < STATUS_INTERVAL)
        {
            return Ok(Some(STATUS_INTERVAL.saturating_sub(last.elapsed())));
        }
        let metadata = json!({"uid": object.uid, "resourceVersion": object.resource_version});
        let patch = json!({"metadata": metadata, "status": difference});
        let reply = self.api::<K>().status().patch(&object.key, Patch::Merge, &patch).await.map_err(|error| {
            if error.is_not_found() {
                Failure::conflict(error.to_string())
            } else {
                Failure::from(error).context("cannot write status")
            }
        })?;
        K::cache(self).record(&reply)?;
        let mut writes = self.state.status_writes.lock();
        writes.retain(|_, last| last.elapsed() < STATUS_INTERVAL);
        writes.insert(object.uid.clone(), Instant::now());
        Ok(None)
    }

    pub(super) fn warn<K: Own>(&self, object: &Cached<K>, reason: &str, message: &str) {
        tracing::warn!(kind = %K::kind(&()), object = %object.key, reason, "{message}");
        self.events.publish(Event::warning(&Kind::of::<K>(), &object.key, &object.uid, reason, message));
    }

    /// The object, or a failure that its owner can see in an Event.
    pub(super) fn decoded<'a, K: Own>(&self, object: &'a Cached<K>) -> Result<&'a K, Failure> {
        object.value.as_ref().map_err(|invalid| {
            let message = format!("{}; correct that field", invalid.error);
            self.warn(object, "Invalid", &message);
            Failure::terminal("Invalid", message)
        })
    }
}

pub(super) fn finalizers<K: Own>(object: &Cached<K>) -> &[String] {
    match &object.value {
        Ok(object) => object.finalizers(),
        Err(invalid) => invalid.meta.finalizers.as_deref().unwrap_or_default(),
    }
}
