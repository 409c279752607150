//! The Kubermatic front end: one worker for each Seed.
//!
//! Watches only wake the workers. Kubermatic's own controller writes the same objects, so every pass reads live.

mod cleanup;
mod sync;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;

use common::{Cache, Change, Check, Client, Key, Kind, KubeconfigPolicy, Recorder, Right, Runtime, Task, Watch};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::Value;

use self::worker::Worker;
use crate::args::Args;
use crate::plan::seed::{self, Part};

const API_VERSION: &str = "kubermatic.k8c.io/v1";

pub(crate) fn kinds() -> [Kind; 2] {
    [kind_of(Part::Seed), kind_of(Part::Configuration)]
}

fn kind_of(part: Part) -> Kind {
    match part {
        Part::Secret => Kind::of::<Secret>(),
        Part::Seed => Kind::namespaced(API_VERSION, "Seed", "seeds"),
        Part::Configuration => Kind::namespaced(API_VERSION, "KubermaticConfiguration", "kubermaticconfigurations"),
    }
}

/// What the workers share.
struct Master {
    runtime: Runtime,
    policy: KubeconfigPolicy,
    events: Recorder,
    seeds: Cache<u64>,
    workers: Mutex<HashMap<Key, (Arc<Worker>, Task)>>,
}

pub(crate) async fn run(args: &Args, runtime: &Runtime, events: &Recorder, starting: Check) {
    let namespaces = match (&args.kubermatic_namespace, &runtime.args().namespaces[..]) {
        (Some(namespace), _) => vec![namespace.clone()],
        (None, []) => vec!["kubermatic".to_owned()],
        (None, namespaces) => namespaces.to_vec(),
    };
    runtime.needs(Right::new(&kind_of(Part::Seed), &["get", "patch"]).namespaces(&namespaces));
    runtime.needs(Right::new(&kind_of(Part::Configuration), &["get"]).namespaces(&namespaces));
    runtime.needs(Right::new(&kind_of(Part::Secret), &["get", "list", "watch"]).namespaces(&namespaces));

    let watch = |part| {
        let watch = fingerprints(runtime.client(), part).namespaces(&namespaces);
        watch.namespaces_of(runtime.args().shard()).required(runtime.readiness())
    };
    let seeds = watch(Part::Seed).labels(&runtime.args().watch_label_selector);
    let master = Arc::new(Master {
        runtime: runtime.clone(),
        policy: args.kubeconfigs.clone(),
        events: events.clone(),
        seeds: seeds.reader(),
        workers: Mutex::default(),
    });
    let on_seed = master.clone();
    let _seeds = seeds.on_change(on_difference(move |key| on_seed.wake(key))).start();
    let _configurations =
        watch(Part::Configuration).on_change(on_difference(move |key| master.wake_all(&key.namespace))).start();
    drop(starting);
    std::future::pending().await
}

/// A watch that keeps just enough to tell whether something that matters has changed.
fn fingerprints(client: &Client, part: Part) -> Watch<u64> {
    Watch::new(client, &kind_of(part), |object: Value| seed::fingerprint(&object))
}

fn on_difference(wake: impl Fn(&Key) + Send + Sync) -> impl Fn(&Change<'_, u64>) + Send + Sync {
    move |change| {
        if change.old.map(|old| old.valid()) != change.new.map(|new| new.valid()) {
            wake(&change.object().key);
        }
    }
}

impl Master {
    fn api(&self, part: Part) -> common::Api {
        self.runtime.client().api(&kind_of(part))
    }

    fn wake(self: &Arc<Self>, key: &Key) {
        self.workers.lock().entry(key.clone()).or_insert_with(|| Worker::start(self, key)).0.source_changed();
        // A standby runs no reconcile, and would go on reporting a deleted Seed as disconnected.
        if !self.runtime.is_leading() {
            self.retire(key);
        }
    }

    fn wake_all(&self, namespace: &str) {
        let workers = self.workers.lock();
        workers
            .iter()
            .filter(|(key, _)| key.namespace == namespace)
            .for_each(|(_, (worker, _))| worker.source_changed());
    }

    /// Ends a worker, unless its Seed has come back.
    fn retire(&self, key: &Key) {
        let mut workers = self.workers.lock();
        if self.seeds.get(key).is_none() {
            workers.remove(key);
        }
    }
}
