//! Keeps one lane for each kind of template in use, and replaces it when the kind's interpreter changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use common::{Cache, Discovery, Key, Kind, Runtime, Watch};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tracing::info;

use super::lane::RunningLane;
use super::{Context, metrics};
use crate::api::TypeName;
use crate::api::config::{CUSTOMIZATION_KIND, Customization, WEBHOOK_CONFIGURATION_KIND, WebhookConfiguration};
use crate::interpreters::Interpreters;
use crate::lua::Printing;

/// How often lanes whose last binding has gone are closed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Lanes {
    context: Arc<Context>,
    discovery: Discovery,
    customizations: Cache<Customization>,
    configurations: Cache<WebhookConfiguration>,
    configuration_changed: Arc<Notify>,
    state: Mutex<State>,
}

/// Under one lock, so that no lane is opened with an interpreter that has just been replaced.
#[derive(Default)]
struct State {
    interpreters: Interpreters,
    open: HashMap<TypeName, RunningLane>,
}

fn watch_configuration<T>(runtime: &Runtime, kind: &str, changed: &Arc<Notify>) -> Cache<T>
where
    T: DeserializeOwned + Send + Sync + 'static,
{
    let kind = Kind::cluster_scoped("config.karmada.io/v1alpha1", kind, &format!("{}s", kind.to_lowercase()));
    let changed = changed.clone();
    let watch = Watch::new(runtime.client(), &kind, |configuration: T| configuration);
    watch.on_change(move |_| changed.notify_one()).required(runtime.readiness()).start()
}

impl Lanes {
    pub(super) fn watch(context: &Arc<Context>) -> Self {
        let (runtime, changed) = (&context.runtime, Arc::default());
        Self {
            context: context.clone(),
            discovery: Discovery::new(runtime.client()),
            customizations: watch_configuration(runtime, CUSTOMIZATION_KIND, &changed),
            configurations: watch_configuration(runtime, WEBHOOK_CONFIGURATION_KIND, &changed),
            configuration_changed: changed,
            state: Mutex::default(),
        }
    }

    /// Waits for the users' scripts and webhooks, and puts them to use.
    pub(super) async fn load(&self) {
        self.customizations.listed().await;
        self.configurations.listed().await;
        self.refresh();
    }

    /// Follows changes to scripts and webhooks.
    pub(super) async fn maintain(&self) -> ! {
        loop {
            let _ = tokio::time::timeout(SWEEP_INTERVAL, self.configuration_changed.notified()).await;
            self.refresh();
        }
    }

    /// Queues a binding for the aggregation of its template, if anything covers that kind.
    pub(super) fn hand_over(&self, binding: &Key, type_name: &TypeName) {
        let mut state = self.state.lock();
        if !state.open.contains_key(type_name)
            && let Some(interpreter) = state.interpreters.find(type_name)
        {
            info!(kind = %type_name, %interpreter, "aggregating");
            let lane = RunningLane::start(&self.context, &self.discovery, type_name, interpreter);
            state.open.insert(type_name.clone(), lane);
        }
        match state.open.get(type_name) {
            Some(lane) => lane.add(binding.clone(), self.context.news.is_urgent(binding)),
            None => drop(self.context.news.take(binding)),
        }
    }

    /// Closes the lanes that are unused or outdated, and queues the bindings whose interpreter has changed.
    fn refresh(&self) {
        let (customizations, configurations) = (self.customizations.all(), self.configurations.all());
        let interpreters = Interpreters::new(
            customizations.iter().filter_map(|customization| customization.valid()),
            configurations.iter().filter_map(|configuration| configuration.valid()),
            Printing::Discarded,
        );
        let mut state = self.state.lock();
        // For each kind in use, whether its interpreter has changed.
        let mut in_use: HashMap<TypeName, bool> = HashMap::new();
        for bindings in self.context.bindings.all() {
            for cached in bindings.objects.cache.all() {
                let Some(type_name) = cached.valid().map(|binding| &binding.spec.template.type_name) else { continue };
                let has_changed = || state.interpreters.find(type_name) != interpreters.find(type_name);
                if *in_use.entry(type_name.clone()).or_insert_with(has_changed) {
                    bindings.queue.add_all_background([cached.key.clone()]);
                }
            }
        }
        state.open.keys().filter(|type_name| !in_use.contains_key(type_name)).for_each(metrics::forget_kind);
        state.open.retain(|type_name, _| in_use.get(type_name) == Some(&false));
        state.interpreters = interpreters;
    }
}
