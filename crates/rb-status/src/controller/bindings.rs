//! The caches and queues of both kinds of binding. A key without a namespace is a ClusterResourceBinding's.

use std::sync::Arc;

use common::{Cached, Change, Key, Kind, Origin, Queue, Recorder, Right, Runtime, Watch};

use super::news::{News, NewsBoard};
use super::share::Share;
use super::status_writer::{OwnWrites, StatusWriter};
use crate::api::binding::{Binding, WireBinding};
use crate::api::{Scope, TypeName};
use crate::plan::binding::{inputs_differ, outputs_differ};

const API_VERSION: &str = "work.karmada.io/v1alpha2";
const BY_ID: &str = "permanent-id";
const BY_TEMPLATE: &str = "template";

/// The bindings of one scope.
pub(super) struct ScopedBindings {
    pub(super) scope: Scope,
    pub(super) objects: StatusWriter<Binding>,
    pub(super) queue: Queue<Key>,
    pub(super) recorder: Recorder,
}

/// Clones share the caches.
#[derive(Clone)]
pub(super) struct Bindings(Arc<[ScopedBindings]>);

fn template_index_value(type_name: &TypeName, namespace: &str, name: &str) -> String {
    format!("{type_name} {namespace}/{name}")
}

impl Bindings {
    pub(super) fn watch(runtime: &Runtime, news: &NewsBoard) -> Self {
        let is_served = |scope: &Scope| *scope == Scope::Namespaced || runtime.args().namespaces.is_empty();
        Self(
            Scope::ALL.into_iter().filter(is_served).map(|scope| ScopedBindings::watch(scope, runtime, news)).collect(),
        )
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &ScopedBindings> {
        self.0.iter()
    }

    pub(super) async fn listed(&self) {
        for bindings in self.all() {
            bindings.objects.cache.listed().await;
        }
    }

    /// The scope that a key belongs to.
    pub(super) fn of(&self, key: &Key) -> Option<&ScopedBindings> {
        let scope = if key.namespace.is_empty() { Scope::Cluster } else { Scope::Namespaced };
        self.all().find(|bindings| bindings.scope == scope)
    }

    pub(super) fn of_template(&self, type_name: &TypeName, template: &Key) -> Vec<Key> {
        let value = template_index_value(type_name, &template.namespace, &template.name);
        self.all().flat_map(|bindings| bindings.keys(BY_TEMPLATE, &value)).collect()
    }
}

impl ScopedBindings {
    fn watch(scope: Scope, runtime: &Runtime, news: &NewsBoard) -> Self {
        let (kind, controller) = match scope {
            Scope::Namespaced => {
                (Kind::namespaced(API_VERSION, scope.kind(), "resourcebindings"), "resource-binding-status-controller")
            }
            Scope::Cluster => (
                Kind::cluster_scoped(API_VERSION, scope.kind(), "clusterresourcebindings"),
                "cluster-resource-binding-status-controller",
            ),
        };
        runtime.needs(Right::new(&kind, &["get"]));
        runtime.needs(Right::new(&kind, &["patch"]).subresource("status"));

        let (client, queue, own_writes) = (runtime.client(), Queue::new(controller), OwnWrites::default());
        let watch = Watch::new(client, &kind, |wire: WireBinding| Binding::from(wire));
        let wake = {
            let (queue, own_writes, news, cache) = (queue.clone(), own_writes.clone(), news.clone(), watch.reader());
            move |change: &Change<'_, Binding>| {
                if own_writes.covers(change, &cache) || !matters(change) {
                    return;
                }
                let key = change.object().key.clone();
                if change.origin == Origin::InitialList {
                    return queue.add_all_background([key]);
                }
                news.post(&key, News { urgent: true, ..News::default() });
                queue.add(key);
            }
        };
        let share = Share::new(scope, runtime.args());
        let watched_share = share.clone();
        let cache = watch
            .namespaces(&runtime.args().namespaces)
            .labels(&runtime.args().watch_label_selector)
            .sift(move |binding| watched_share.has_watched(binding))
            .index(BY_ID, move |binding| Some(binding.valid()?.ids.get(scope)?.to_owned()))
            .index(BY_TEMPLATE, |binding| {
                let template = &binding.valid()?.spec.template;
                Some(template_index_value(&template.type_name, &template.namespace, &template.name))
            })
            .on_change(wake)
            .required(runtime.readiness())
            .start();
        let objects = StatusWriter { api: client.api(&kind), cache, own_writes, share: Some(share) };
        Self { scope, objects, queue, recorder: Recorder::new(client, controller) }
    }

    /// The bindings whose permanent ID is `id`.
    pub(super) fn with_id(&self, id: &str) -> Vec<Key> {
        self.keys(BY_ID, id)
    }

    fn keys(&self, index: &str, value: &str) -> Vec<Key> {
        self.objects.cache.by_index(index, value).iter().map(|binding| binding.key.clone()).collect()
    }
}

/// The scheduler's other writes change nothing that we read.
fn matters(change: &Change<'_, Binding>) -> bool {
    let [old, new] = [change.old, change.new].map(|side| side.and_then(|binding| Cached::valid(binding)));
    old.zip(new).is_none_or(|(old, new)| inputs_differ(old, new) || outputs_differ(old, new))
}
