//! Everything that the controller watches, and which change wakes which reconcile.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use common::{
    Api, ApiError, Cache, Cached, Change, Key, Kind, Origin, Queue, Recorder, Right, Runtime, Selector, Watch,
    predicate,
};
use k8s_openapi::api::apps::v1::{ControllerRevision, Deployment, ReplicaSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Service, ServiceAccount};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::{
    InputKind, RolloutOptions, SharedStatus, ZCustomHost, ZProject, ZRegistry, ZRunTemplate, ZService, ZServiceSpec,
    ZServiceStatus, marks,
};
use crate::plan::inputs::{Input, direct_references};
use crate::plan::view::{Child, Meta};
use crate::reconcile::Memory;
use crate::rollouts::Rollouts;

/// Index of children and autoscalers by the key of their ZService.
const BY_SERVICE: &str = "service";
/// Index of ZServices by the shared objects that they name or run on.
const BY_INPUT: &str = "input";

/// A rollout looks at all its services, so their changes are gathered for a moment: briefly if a slot may have
/// come free, longer if only the counts move.
const GATHER_ADMISSIONS: Duration = Duration::from_millis(50);
const GATHER_COUNTS: Duration = Duration::from_millis(500);

/// A cache, and the way to its objects on the server.
pub(crate) struct Store<T> {
    pub api: Api,
    pub cache: Cache<T>,
}

pub(crate) type Children = Store<Arc<Child>>;

type Memories = Arc<Mutex<HashMap<Key, Memory>>>;

pub(crate) struct World {
    pub zservices: Store<ServiceView>,
    shared: [Store<SharedView>; 5],
    pub revisions: Children,
    pub deployments: Children,
    pub replica_sets: Children,
    pub jobs: Children,
    pub pods: Children,
    pub services: Children,
    pub autoscalers: Store<Autoscaler>,
    pub events: Api,
    pub recorder: Recorder,
    pub service_queue: Queue<Key>,
    pub rollout_queue: Queue<SharedKey>,
    pub rollouts: Rollouts,
    pub memory: Memories,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SharedKey {
    pub kind: InputKind,
    pub key: Key,
}

impl SharedKey {
    pub(crate) fn new(kind: InputKind, namespace: &str, name: &str) -> Self {
        Self { kind, key: Key::new(namespace, name) }
    }
}

impl fmt::Display for SharedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}:{}", self.key.namespace, self.kind, self.key.name)
    }
}

/// A cached ZService. Its spec stays text, which is far smaller than a tree.
#[derive(Deserialize)]
pub(crate) struct ServiceView {
    pub metadata: Meta,
    pub spec: Box<RawValue>,
    #[serde(default)]
    pub status: ZServiceStatus,
    #[serde(skip)]
    pub is_suspended: bool,
    /// Whether `--watch-label-selector` leaves it to another controller. It still counts in rollouts.
    #[serde(skip)]
    pub is_foreign: bool,
    #[serde(skip)]
    references: Vec<(InputKind, String)>,
}

impl ServiceView {
    fn digested(mut self, selector: &Selector) -> Self {
        self.is_foreign = !selector.selects_all() && !selector.matches(&self.metadata.labels.to_map());
        self.metadata.compact(&[marks::LAST_RUN]);
        if let Ok(spec) = serde_json::from_str::<ZServiceSpec>(self.spec.get()) {
            (self.is_suspended, self.references) = (spec.suspend, direct_references(&spec.definition));
        }
        self
    }
}

fn inputs_of(service: &Cached<ServiceView>) -> Vec<SharedKey> {
    let Some(view) = service.valid() else { return Vec::new() };
    let used = view.status.inputs.iter().map(|input| (input.kind, &input.name));
    let all = view.references.iter().map(|(kind, name)| (*kind, name)).chain(used);
    let mut all: Vec<_> = all.collect();
    all.sort();
    all.dedup();
    all.into_iter().map(|(kind, name)| SharedKey::new(kind, &service.key.namespace, name)).collect()
}

pub(crate) struct SharedView {
    pub input: Input,
    pub options: RolloutOptions,
    pub status: SharedStatus,
}

impl SharedView {
    fn new(kind: InputKind, object: &Value) -> Self {
        Self {
            input: Input::from_object(kind, object),
            options: RolloutOptions::deserialize(&object["spec"]["rollout"]).unwrap_or_default(),
            status: SharedStatus::deserialize(&object["status"]).unwrap_or_default(),
        }
    }
}

/// The Deployment that a HorizontalPodAutoscaler scales, if it scales one.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Autoscaler(pub Option<String>);

impl From<Value> for Autoscaler {
    fn from(object: Value) -> Self {
        let target = &object["spec"]["scaleTargetRef"];
        let is_built_in = target["apiVersion"].as_str().is_none_or(|version| version.starts_with("apps/"));
        Self(target["name"].as_str().filter(|_| is_built_in && target["kind"] == "Deployment").map(str::to_owned))
    }
}

impl World {
    pub(crate) fn watch(runtime: &Runtime) -> Self {
        let (service_queue, rollout_queue) = (Queue::new("zservice"), Queue::new("zservice-rollout"));
        let memory = Memories::default();
        let wiring = Wiring { runtime, services: &service_queue, rollouts: &rollout_queue, memory: &memory };
        let zservices = wiring.zservices();
        let projects = wiring.shared(InputKind::ZProject, Kind::of::<ZProject>(), &zservices, None);
        let shared = |kind, of| wiring.shared(kind, of, &zservices, Some(&projects));
        let events = Kind::of::<Event>();
        runtime.needs(Right::new(&events, &["list"]));
        Self {
            // In the order of `InputKind`.
            shared: {
                let templates = shared(InputKind::ZRunTemplate, Kind::of::<ZRunTemplate>());
                let registries = shared(InputKind::ZRegistry, Kind::of::<ZRegistry>());
                let hosts = shared(InputKind::ZCustomHost, Kind::of::<ZCustomHost>());
                let accounts = shared(InputKind::ServiceAccount, Kind::of::<ServiceAccount>());
                [templates, projects, registries, hosts, accounts]
            },
            revisions: wiring.children(Kind::of::<ControllerRevision>(), &zservices),
            deployments: wiring.children(Kind::of::<Deployment>(), &zservices),
            replica_sets: wiring.children(Kind::of::<ReplicaSet>(), &zservices),
            jobs: wiring.children(Kind::of::<Job>(), &zservices),
            pods: wiring.children(Kind::of::<Pod>(), &zservices),
            services: wiring.children(Kind::of::<Service>(), &zservices),
            autoscalers: wiring.autoscalers(),
            zservices,
            events: runtime.client().api(&events),
            recorder: Recorder::new(runtime.client(), "zservice"),
            service_queue,
            rollout_queue,
            rollouts: Rollouts::default(),
            memory,
        }
    }

    pub(crate) async fn listed(&self) {
        self.zservices.cache.listed().await;
        self.autoscalers.cache.listed().await;
        for store in &self.shared {
            store.cache.listed().await;
        }
        for store in [&self.revisions, &self.deployments, &self.replica_sets, &self.jobs, &self.pods, &self.services] {
            store.cache.listed().await;
        }
    }

    pub(crate) fn shared(&self, kind: InputKind) -> &Store<SharedView> {
        &self.shared[kind as usize]
    }

    fn current(&self, key: &SharedKey) -> Option<(Input, RolloutOptions)> {
        Some(match &self.shared(key.kind).cache.get(&key.key)?.value {
            Ok(view) => (view.input.clone(), view.options.clone()),
            Err(invalid) => (Input::unreadable(key.kind, &key.key.name, &invalid.error.problem), Default::default()),
        })
    }

    pub(crate) fn input(&self, key: &SharedKey) -> Option<Input> {
        self.current(key).map(|(input, _)| input)
    }

    /// The version that a rollout spreads, and its settings. An account that pods use without naming it may be absent.
    pub(crate) fn rollout_target(&self, key: &SharedKey) -> Option<(Input, RolloutOptions)> {
        let absent = || (Input::absent_account(&key.key.name), RolloutOptions::default());
        self.current(key).or_else(|| (key.kind == InputKind::ServiceAccount).then(absent))
    }

    /// Whether the cache has the server's latest version of a shared object, or both have none.
    pub(crate) async fn is_latest(&self, key: &SharedKey) -> Result<bool, ApiError> {
        let (store, by_name) = (self.shared(key.kind), [("metadata.name", key.key.name.as_str())]);
        let cached = store.cache.get(&key.key).map(|object| object.resource_version.clone());
        // A list needs no right beyond those of the watch.
        let live: Vec<Child> = store
            .api
            .metadata_only()
            .list_with_fields(Some(&key.key.namespace), &Selector::default(), &by_name)
            .await?;
        Ok(live.into_iter().next().map(|object| object.metadata.resource_version) == cached)
    }

    pub(crate) fn users_of(&self, key: &SharedKey) -> Vec<Arc<Cached<ServiceView>>> {
        self.zservices.cache.by_index(BY_INPUT, &key.to_string())
    }

    pub(crate) fn is_autoscaled(&self, service: &Key) -> bool {
        !self.autoscalers.cache.by_index(BY_SERVICE, &service.to_string()).is_empty()
    }
}

impl Children {
    /// What the cache has under a ZService's name. Not all of it need be that ZService's own.
    pub(crate) fn around(&self, service: &Key) -> Vec<Arc<Child>> {
        self.cache
            .by_index(BY_SERVICE, &service.to_string())
            .iter()
            .filter_map(|child| child.valid().cloned())
            .collect()
    }

    pub(crate) fn cached(&self, key: &Key) -> Option<Arc<Child>> {
        self.cache.get(key)?.valid().cloned()
    }
}

struct Wiring<'a> {
    runtime: &'a Runtime,
    services: &'a Queue<Key>,
    rollouts: &'a Queue<SharedKey>,
    memory: &'a Memories,
}

impl Wiring<'_> {
    fn store<W: DeserializeOwned, T: Send + Sync + 'static>(
        &self,
        kind: &Kind,
        project: impl Fn(W) -> T + Send + Sync + 'static,
        configure: impl FnOnce(Watch<T>) -> Watch<T>,
    ) -> Store<T> {
        let (client, args) = (self.runtime.client(), self.runtime.args());
        let watch = Watch::new(client, kind, project).namespaces(&args.namespaces).required(self.runtime.readiness());
        // Nothing refers across namespaces, so a shard needs nothing from those of the others.
        Store { api: client.api(kind), cache: configure(watch.namespaces_of(args.shard())).start() }
    }

    fn zservices(&self) -> Store<ServiceView> {
        let kind = Kind::of::<ZService>();
        self.runtime.needs(Right::new(&kind, &["get", "patch"]));
        self.runtime.needs(Right::new(&kind, &["patch"]).subresource("status"));
        self.runtime.needs(Right::new(&kind, &["update"]).subresource("finalizers"));
        let rollouts = self.rollouts.clone();
        let tell_rollouts = move |change: &Change<ServiceView>| {
            let mut views = change.objects().filter_map(|service| service.valid());
            let is_admitted = views.any(|view| !view.status.rollout.admitted.is_empty());
            for key in change.objects().flat_map(|service| inputs_of(service)) {
                rollouts.add_after(key, if is_admitted { GATHER_ADMISSIONS } else { GATHER_COUNTS });
            }
        };
        let selector = self.runtime.args().watch_label_selector.clone();
        let project = move |service: ServiceView| service.digested(&selector);
        self.store(&kind, project, |watch| {
            watch
                .index(BY_INPUT, |service| inputs_of(service).into_iter().map(|key| key.to_string()))
                // Our own status writes count too: an input may have changed before the index knew of its use.
                .enqueue(self.services, predicate::always(), predicate::own_key)
                .on_change(tell_rollouts)
        })
    }

    fn shared(
        &self,
        input_kind: InputKind,
        kind: Kind,
        zservices: &Store<ServiceView>,
        projects: Option<&Store<SharedView>>,
    ) -> Store<SharedView> {
        if input_kind != InputKind::ServiceAccount {
            self.runtime.needs(Right::new(&kind, &["patch"]).subresource("status"));
        }
        let (services, rollouts, zservices) = (self.services.clone(), self.rollouts.clone(), zservices.cache.reader());
        let projects = projects.filter(|_| input_kind == InputKind::ZRegistry).map(|store| store.cache.reader());
        let on_change = move |change: &Change<SharedView>| {
            let changed = SharedKey { kind: input_kind, key: change.object().key.clone() };
            if let (Some(old), Some(new)) = (change.old, change.new) {
                // An edit reaches services through its rollout. A change of status alone is no news.
                if old.generation != new.generation || input_kind == InputKind::ServiceAccount {
                    rollouts.add(changed);
                }
                return;
            }
            rollouts.add(changed.clone());
            if change.origin == Origin::InitialList {
                return;
            }
            // A service that lacks its registry knows it only through a project.
            let names_it = |project: &Arc<Cached<SharedView>>| {
                project.key.namespace == changed.key.namespace
                    && project.valid().is_some_and(|view| view.input.content["registry"] == changed.key.name)
            };
            let through = projects.iter().flat_map(Cache::all).filter(names_it);
            let through = through.map(|project| SharedKey { kind: InputKind::ZProject, key: project.key.clone() });
            for key in through.chain([changed.clone()]) {
                services
                    .add_all(zservices.by_index(BY_INPUT, &key.to_string()).iter().map(|service| service.key.clone()));
            }
        };
        self.store(&kind, move |object: Value| SharedView::new(input_kind, &object), |watch| watch.on_change(on_change))
    }

    fn children(&self, kind: Kind, zservices: &Store<ServiceView>) -> Children {
        fn service_of(child: &Cached<Arc<Child>>) -> Option<Key> {
            Some(Key::new(&child.key.namespace, child.valid()?.metadata.service()?))
        }
        let is_ours_to_write = kind != Kind::of::<ReplicaSet>();
        if is_ours_to_write {
            self.runtime.needs(Right::new(&kind, &["get", "create", "patch", "delete"]));
        }
        let memory = self.memory.clone();
        let note_ending = move |change: &Change<Arc<Child>>| {
            let Some(child) =
                change.object().valid().filter(|child| child.has_ended() && !child.metadata.is_terminating())
            else {
                return;
            };
            if let Some(service) = service_of(change.object())
                && let Some(memory) = memory.lock().get_mut(&service)
                && memory.awaited_run.as_ref() == Some(&child.metadata.uid)
            {
                memory.ended_run = Some(child.clone());
            }
        };
        let (memory, zservices, name) = (self.memory.clone(), zservices.cache.reader(), kind.kind.clone());
        // A standby notes this too: the leader may stop without ever learning that its create was carried out.
        let note_vanishing = move |change: &Change<Arc<Child>>| {
            let Some(gone) = change.old.filter(|_| change.new.is_none()) else { return };
            let Some(service) = service_of(gone).and_then(|key| zservices.get(&key)) else { return };
            let run = service.valid().and_then(|view| view.status.run.as_ref());
            if run.is_some_and(|run| run.uid.is_none() && run.name == gone.key.name && run.kind.to_string() == name) {
                memory.lock().entry(service.key.clone()).or_default().unrecorded_run = gone.valid().cloned();
            }
        };
        let project = |child: Child| Arc::new(child.compact());
        self.store(&kind, project, |watch| {
            let watch = if is_ours_to_write { watch } else { watch.metadata_only() };
            watch
                .labels(&Selector::exists(marks::SERVICE).expect("the key is a valid constant"))
                .index(BY_SERVICE, |child| service_of(child).map(|key| key.to_string()))
                .on_change(note_ending)
                .on_change(note_vanishing)
                .enqueue(self.services, predicate::always(), service_of)
        })
    }

    fn autoscalers(&self) -> Store<Autoscaler> {
        fn target(autoscaler: &Cached<Autoscaler>) -> Option<Key> {
            Some(Key::new(&autoscaler.key.namespace, autoscaler.valid()?.0.as_ref()?))
        }
        self.store(&Kind::of::<HorizontalPodAutoscaler>(), std::convert::identity, |watch| {
            watch.index(BY_SERVICE, |autoscaler| target(autoscaler).map(|key| key.to_string())).enqueue(
                self.services,
                predicate::always(),
                target,
            )
        })
    }
}
