//! The cache of Works, which wakes their bindings.

use std::time::{Duration, Instant};

use common::{Cache, Cached, Change, Failure, Kind, Origin, Runtime, Watch};

use super::bindings::Bindings;
use super::news::{News, NewsBoard};
use super::share::needs_work;
use crate::api::Scope;
use crate::api::binding::Binding;
use crate::api::work::{WireWork, Work};
use crate::plan::binding::is_left_alone;
use crate::plan::items::{self, Collected};

/// Works hold whole manifests, which are in memory while their page is.
const PAGE_SIZE: usize = 100;
const STALE_RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Works(Cache<Work>);

fn binding_id(work: &Cached<Work>, scope: Scope) -> Option<String> {
    match &work.value {
        Ok(work) => work.ids.get(scope).map(str::to_owned),
        Err(invalid) => Work::from(&**invalid).ids.get(scope).map(str::to_owned),
    }
}

impl Works {
    pub(super) fn watch(runtime: &Runtime, bindings: &Bindings, news: &NewsBoard) -> Self {
        let kind = Kind::namespaced("work.karmada.io/v1alpha1", "Work", "works");
        let mut watch = Watch::new(runtime.client(), &kind, |wire: WireWork| Work::from(wire)).page_size(PAGE_SIZE);
        let shard = runtime.args().shard();
        watch = watch.sift(move |work| needs_work(shard, work));
        for scope in bindings.all().map(|bindings| bindings.scope) {
            watch = watch.index(scope.id_label(), move |work| binding_id(work, scope));
        }
        let (bindings, news) = (bindings.clone(), news.clone());
        Self(watch.on_change(move |change| wake(&bindings, &news, change)).required(runtime.readiness()).start())
    }

    pub(super) async fn listed(&self) {
        self.0.listed().await;
    }

    /// Fails while the cache may be out of date: a stale item can make Karmada move a workload.
    pub(super) async fn ensure_current(&self) -> Result<(), Failure> {
        let stale = |error| Failure::waiting("WorksStale", format!("cannot watch Works: {error}"), STALE_RECHECK);
        self.0.settled().await.map_err(stale)
    }

    /// A binding's items, unless it is to be left alone.
    pub(super) fn collect(&self, scope: Scope, binding: &Binding) -> Option<Collected> {
        let works = binding.ids.get(scope).map(|id| self.0.by_index(scope.id_label(), id)).unwrap_or_default();
        let unreadable: Vec<Work> =
            works.iter().filter_map(|work| Some(work.value.as_ref().err()?.as_ref().into())).collect();
        let readable = works.iter().filter_map(|work| work.valid());
        (!is_left_alone(binding, !works.is_empty()))
            .then(|| items::collect(&binding.spec.template, readable.chain(&unreadable)))
    }
}

/// Goes by the label, which decides whether a Work counts, rather than by the annotations that name its binding.
fn wake(bindings: &Bindings, news: &NewsBoard, change: &Change<'_, Work>) {
    // Every binding is queued at the start anyway.
    if change.origin == Origin::InitialList
        || change.old.zip(change.new).is_some_and(|(old, new)| old.value == new.value)
    {
        return;
    }
    for bindings in bindings.all() {
        let mut ids: Vec<_> = change.objects().filter_map(|work| binding_id(work, bindings.scope)).collect();
        ids.dedup();
        for key in ids.iter().flat_map(|id| bindings.with_id(id)) {
            news.post(&key, News { urgent: true, work_changed: Some(Instant::now()), ..News::default() });
            bindings.queue.add(key);
        }
    }
}
