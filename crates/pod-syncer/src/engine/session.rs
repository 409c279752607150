//! One connection to a tenant: its caches, its lanes, and the gate that says whether they may act.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use common::{ApiError, Client, Controller};
use parking_lot::{Mutex, RwLock};
use tokio::{sync::Notify, task::JoinSet};

use super::{
    Change, Extent, Lane, Resource, Side, Tenant,
    access::Access,
    store::{Budget, Store},
};
use crate::plan::{
    custom::Rule,
    health::{Isolation, Problem},
    object::{Object, Wire},
    refusal::Refusal,
    settings::Settings,
};

/// The host objects that every pod of the tenant relies on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fixtures {
    pub account: Result<String, Refusal>,
    pub api_ip: Option<String>,
    pub api_port: i32,
    /// Why pods cannot reach the tenant's API server.
    pub api_problem: Option<String>,
    /// `None` while the tenant's own DNS Service has no copy.
    pub dns_ip: Result<Option<String>, Refusal>,
}

pub(crate) struct Session {
    pub tenant: Arc<Tenant>,
    pub client: Client,
    settings: RwLock<Arc<Settings>>,
    pub extent: Extent,
    stores: HashMap<Resource, Store>,
    /// The host's, for optional kinds.
    host_stores: HashMap<Resource, Arc<Store>>,
    budget: Arc<Budget>,
    pub(super) lanes: Vec<Lane>,
    /// The supervisor's word that this tenant is ours to write for.
    permitted: AtomicBool,
    pub fixtures: Mutex<Option<Fixtures>>,
    pub isolation: Mutex<Isolation>,
    /// Copies that are being created: pods, and all kinds.
    pub(super) creating: Mutex<(usize, usize)>,
    /// Wakes the renewal of node leases.
    pub leases_due: Notify,
}

/// A session and its tasks. Dropping it stops them.
pub(crate) struct Running {
    pub session: Arc<Session>,
    workers: JoinSet<()>,
    background: JoinSet<()>,
}

impl Running {
    pub(crate) fn start(
        tenant: &Arc<Tenant>,
        client: Client,
        settings: Arc<Settings>,
        extent: Extent,
        lanes: Vec<Lane>,
    ) -> Self {
        let budget = Arc::new(Budget::new(tenant.host.cache_limit, tenant.woken.clone()));
        let workers_each = settings.spec.limits.workers as usize;
        let session = Arc::new_cyclic(|this| Session {
            stores: extent
                .in_tenant()
                .map(|resource| {
                    (resource, watch(this, tenant, &client, &budget, resource, extent.rule(resource).cloned()))
                })
                .collect(),
            host_stores: extent.optional_on_host().map(|resource| (resource, tenant.host.optional(resource))).collect(),
            isolation: Mutex::new(extent.unchecked_isolation(&settings)),
            extent,
            tenant: tenant.clone(),
            client,
            settings: RwLock::new(settings),
            budget,
            lanes,
            permitted: AtomicBool::new(false),
            fixtures: Mutex::default(),
            creating: Mutex::default(),
            leases_due: Notify::new(),
        });
        tenant.attach(&session);
        let mut workers = JoinSet::new();
        for (index, lane) in session.lanes.iter().enumerate() {
            let (controller, session) = (Controller::new(&tenant.host.runtime, &lane.queue), session.clone());
            workers.spawn(controller.workers(workers_each).run(move |key| Lane::work(session.clone(), index, key)));
        }
        Self { session, workers, background: JoinSet::new() }
    }

    pub(crate) fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        while self.background.try_join_next().is_some() {}
        self.background.spawn(task);
    }

    /// Lets running reconciles end, so that no write lands afterwards.
    pub(crate) async fn stop(mut self) {
        self.session.permit(false);
        self.session.lanes.iter().for_each(|lane| lane.queue.close());
        self.background.shutdown().await;
        while self.workers.join_next().await.is_some() {}
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.session.permit(false);
    }
}

fn watch(
    this: &Weak<Session>,
    tenant: &Arc<Tenant>,
    client: &Client,
    budget: &Arc<Budget>,
    resource: Resource,
    rule: Option<Rule>,
) -> Store {
    let (session, woken, checked, checker) = (this.clone(), tenant.woken.clone(), tenant.clone(), client.clone());
    let watch = resource.watch(Side::Tenant, client, Some(budget.clone()), rule).on_state(move |_| woken.notify_one());
    // Objects that do not decode are not weighed, so their number is bounded too.
    let watch = watch.max_objects(tenant.host.cache_limit / 1024).verify(move || {
        let (tenant, client) = (checked.clone(), checker.clone());
        async move { tenant.verify(&client).await }
    });
    // The quietest watch doubles as the probe that notices a silent server.
    let watch = if resource == Resource::Namespace { watch.renew_after(Duration::from_secs(30)) } else { watch };
    Store::start(resource, Side::Tenant, watch, move |change| {
        session.upgrade().inspect(|session| session.dispatch(Side::Tenant, resource, change));
    })
}

/// Whether a failure of the tenant's watch holds up its own kind and no other.
fn holds_only(resource: Resource, error: &ApiError) -> bool {
    let is_lasting = error.is_forbidden() || error.is_not_served() || matches!(resource, Resource::Custom(_));
    is_lasting && !Resource::IN_TENANT.contains(&resource)
}

impl Session {
    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    /// Every object is looked at again under new settings.
    pub(crate) fn set_settings(&self, settings: &Arc<Settings>) {
        if *std::mem::replace(&mut *self.settings.write(), settings.clone()) != **settings {
            *self.fixtures.lock() = None;
            *self.isolation.lock() = self.extent.unchecked_isolation(settings);
            *self.tenant.scheduler_conflict.lock() = None;
            self.lanes.iter().for_each(Lane::note_missed);
        }
    }

    /// Objects of one kind in the tenant.
    pub(crate) fn tenant(&self, resource: Resource) -> Access<'_> {
        Access { session: self, side: Side::Tenant, resource, store: &self.stores[&resource] }
    }

    /// This tenant's objects of one kind on the host.
    pub(crate) fn host(&self, resource: Resource) -> Access<'_> {
        let store = self.store(Side::Host, resource);
        Access { session: self, side: Side::Host, resource, store }
    }

    fn store(&self, side: Side, resource: Resource) -> &Store {
        match side {
            Side::Tenant => &self.stores[&resource],
            Side::Host if resource.is_optional() => &self.host_stores[&resource],
            Side::Host => self.tenant.host.store(resource),
        }
    }

    /// Whether this session watches a kind on this side, and has it fully listed.
    pub(crate) fn knows(&self, side: Side, resource: Resource) -> bool {
        self.watches(side, resource) && self.store(side, resource).cache.is_synced()
    }

    pub(crate) fn watches(&self, side: Side, resource: Resource) -> bool {
        let stored = if side == Side::Host {
            self.host_stores.contains_key(&resource)
        } else {
            self.stores.contains_key(&resource)
        };
        stored || !resource.is_optional()
    }

    /// Why kinds wait that the others do not wait for.
    pub(crate) fn kind_problems(&self) -> Vec<Problem> {
        let in_tenant = self.extent.in_tenant().filter(|resource| !Resource::IN_TENANT.contains(resource));
        let on_host = self.extent.optional_on_host().chain([Resource::StorageClass]);
        let all =
            in_tenant.map(|resource| (Side::Tenant, resource)).chain(on_host.map(|resource| (Side::Host, resource)));
        let problem = |(side, resource): (Side, Resource)| {
            let state = self.store(side, resource).cache.state();
            let place = if side == Side::Host { "on the host" } else { "in the tenant" };
            (!state.synced).then(|| Problem::of_kind(resource.plural(), place, state.error.as_ref()))
        };
        all.filter_map(problem).collect()
    }

    /// Reads a host object live, of a kind that may have no cache.
    pub(crate) async fn fetch_from_host(
        &self,
        resource: Resource,
        key: &common::Key,
    ) -> Result<Option<Object>, super::Error> {
        let _turn = self.tenant.turn().await;
        let found = self.tenant.host.runtime.client().api(&resource.kind()).get_as::<Wire>(key).await;
        Ok(found.map_err(super::Error::Host)?.map(Object::from))
    }

    pub(super) fn dispatch(&self, side: Side, resource: Resource, change: &Change) {
        if self.watches(side, resource) {
            self.lanes.iter().for_each(|lane| lane.observe(self, side, resource, change));
        }
    }

    /// The lane of a kind that is synced.
    pub(crate) fn lane(&self, resource: Resource) -> Option<&Lane> {
        self.lanes.iter().find(|lane| lane.resource == Some(resource))
    }

    pub(crate) fn permit(&self, permitted: bool) {
        self.permitted.store(permitted, SeqCst);
    }

    pub(crate) fn is_over_budget(&self) -> bool {
        self.budget.was_exceeded()
    }

    pub(crate) fn is_synced(&self) -> bool {
        let is_excused =
            |resource, store: &Store| store.cache.state().error.is_some_and(|error| holds_only(resource, &error));
        self.stores.iter().all(|(resource, store)| store.cache.is_synced() || is_excused(*resource, store))
    }

    /// The failures of the tenant's watches, in a fixed order.
    pub(crate) fn watch_errors(&self) -> impl Iterator<Item = (Resource, ApiError)> {
        let errors = self
            .extent
            .in_tenant()
            .filter_map(|resource| Some((resource, self.stores[&resource].cache.state().error?)));
        errors.filter(|(resource, error)| !holds_only(*resource, error))
    }

    /// Whether this replica may write to the cluster that answers now.
    pub(crate) fn may_write(&self) -> bool {
        self.permitted.load(SeqCst) && self.tenant.host.runtime.is_leading() && self.tenant.cluster().impostor.is_none()
    }

    /// Whether, besides, both sides are fully known.
    pub(crate) fn is_connected(&self) -> bool {
        self.may_write() && self.is_synced() && self.tenant.host.is_synced()
    }

    /// Catches up on what happened while the gate was closed.
    pub(crate) fn resume(&self) {
        self.leases_due.notify_one();
        self.lanes.iter().for_each(|lane| lane.resume(self));
    }
}
