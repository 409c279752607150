//! One tenant from its first connection to its removal: its supervisor opens and closes the engine's gate, and reports.

mod connection;
mod report;
mod teardown;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use common::{ApiError, conditions::Phase};
use jiff::Timestamp;
use tokio::time::Instant;

use self::{connection::Connection, report::Reporter};
use crate::{
    api::{DeletionPolicy, SecretKeyRef, SecurityLevel, VirtualClusterSpec, VirtualClusterStatus},
    args::Args,
    engine::Tenant,
    plan::{
        health,
        object::Owner,
        seniority::Seniority,
        settings::{Caps, Rejection, Settings},
    },
    serve::{self, Servers},
};

/// How often a tenant is looked at when nothing wakes its supervisor.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// What is stored about a tenant.
#[derive(Clone)]
pub(crate) struct Declared {
    pub spec: Result<VirtualClusterSpec, String>,
    pub secret: Option<SecretKeyRef>,
    pub owner: Option<Owner>,
    pub generation: i64,
    pub created: Option<Timestamp>,
    pub confirmation: Option<String>,
    pub status: VirtualClusterStatus,
    /// Whether `Record::claim` has been done. Nothing is synced before.
    pub claimed: bool,
    /// Set once the tenant is to be removed.
    pub deletion: Option<DeletionPolicy>,
}

/// Whether a tenant may sync its cluster, among all that name that cluster.
#[derive(PartialEq)]
pub(crate) enum Precedence {
    First,
    /// That one does.
    Behind(String),
    /// The others cannot know of its claim yet.
    Unannounced,
}

/// Where a tenant is declared and its status kept.
pub(crate) trait Record: Send + Sync + 'static {
    /// `None` once the tenant is no longer ours to serve, which alone is no reason to delete anything.
    fn read(&self) -> Option<Declared>;

    /// `None` if every rival would be in this process.
    fn precedence(&self, _cluster: Option<&str>) -> Option<Precedence> {
        None
    }

    /// Makes sure that the status can be kept, and that a removal waits for us.
    fn claim(&self) -> impl Future<Output = Result<(), ApiError>> + Send;

    fn write_status(
        &self,
        old: &VirtualClusterStatus,
        new: &VirtualClusterStatus,
    ) -> impl Future<Output = Result<(), ApiError>> + Send;

    /// Whether the tenant is being removed only because its whole kind is.
    fn is_being_uninstalled(&self) -> impl Future<Output = Result<bool, ApiError>> + Send {
        async { Ok(true) }
    }

    /// Lets a removal complete.
    fn release(&self) -> impl Future<Output = Result<(), ApiError>> + Send {
        async { Ok(()) }
    }
}

pub(crate) struct Supervisor<R> {
    tenant: Arc<Tenant>,
    record: R,
    caps: Caps,
    connection: Connection,
    reporter: Reporter,
    servers: Servers,
    /// The pin in the stored status when we last looked.
    stored_pin: Option<String>,
    last_judged: Option<Instant>,
    removal_passes: u32,
    last_failure: Option<ApiError>,
}

impl<R> Drop for Supervisor<R> {
    fn drop(&mut self) {
        self.connection.disconnect();
        self.tenant.retire();
    }
}

impl<R: Record> Supervisor<R> {
    pub(crate) fn new(tenant: Arc<Tenant>, record: R, args: &Args, shared: &Arc<serve::Shared>) -> Self {
        let (connection, reporter) = (Connection::new(&tenant, &args.kubeconfigs), Reporter::new(&tenant));
        let mut supervisor = Self {
            servers: Servers::new(&tenant, shared),
            tenant,
            record,
            caps: args.caps(),
            connection,
            reporter,
            stored_pin: None,
            last_judged: None,
            removal_passes: 0,
            last_failure: None,
        };
        if let Some(declared) = supervisor.record.read() {
            supervisor.adopt(&declared);
        }
        supervisor
    }

    /// Returns when the tenant is no longer declared.
    pub(crate) async fn run(mut self) {
        let runtime = self.tenant.host.runtime.clone();
        while let Some(declared) = self.record.read() {
            let leading = runtime.is_leading();
            let outcome = Box::pin(self.step(&declared)).await;
            let failure = outcome.clone().err().filter(|error| !error.is_conflict() && !error.is_not_found());
            if let Some(error) = failure.as_ref().filter(|_| failure != self.last_failure) {
                tracing::error!(tenant = self.tenant.label, %error, "cannot update the tenant's record; retrying");
            }
            self.last_failure = failure;
            let wait = outcome.unwrap_or(HEARTBEAT / 2);
            tokio::select! {
                () = self.tenant.until_woken() => {}
                () = tokio::time::sleep(wait) => {}
                () = runtime.leading(), if !leading => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// Takes over what is stored, which another replica may have written.
    fn adopt(&mut self, declared: &Declared) {
        let (tenant, status) = (&self.tenant, &declared.status);
        if !tenant.host.runtime.is_leading() || self.stored_pin.is_none() {
            tenant.dropped_status_fields.lock().extend(status.dropped_pod_status_fields.iter().cloned());
            for (kind, counts) in &status.counts {
                tenant.breaker.lock().inherit(kind, counts.held as usize);
            }
            *tenant.endpoints.lock() = status.endpoints.clone().unwrap_or_default();
        }
        let isolated = status.conditions.get(health::NETWORK_ISOLATED);
        tenant.was_isolated.store(isolated.is_some_and(|isolated| isolated.reason != health::NOT_CONFIGURED), Relaxed);
        tenant.set_seniority(Seniority::of(declared.created, status));
        if std::mem::replace(&mut self.stored_pin, status.cluster_uid.clone()) != status.cluster_uid
            && let Some(uid) = status.cluster_uid.as_ref().filter(|uid| tenant.cluster().pinned.as_ref() != Some(uid))
        {
            self.connection.disconnect();
            tenant.pin(uid);
        }
        if std::mem::replace(&mut *tenant.confirmation.lock(), declared.confirmation.clone()) != declared.confirmation {
            self.last_judged = None;
        }
    }

    /// A tenant whose spec cannot be used is treated as paused, so that its leases and tokens do not lapse.
    fn settings(&self, declared: &Declared) -> (Option<Arc<Settings>>, Option<Rejection>) {
        let check =
            |spec| Settings::new(self.tenant.identity.clone(), spec, declared.owner.clone(), &self.caps).map(Arc::new);
        match declared.spec.clone().map_err(Rejection::invalid).and_then(check) {
            Ok(settings) => (Some(settings), None),
            Err(rejection) => {
                let paused = declared.secret.clone().and_then(|kubeconfig_secret_ref| {
                    let mut spec =
                        VirtualClusterSpec { kubeconfig_secret_ref, paused: true, ..VirtualClusterSpec::default() };
                    spec.policy.pod_security = SecurityLevel::Restricted;
                    check(spec).ok()
                });
                (paused, Some(rejection))
            }
        }
    }

    fn precedence(&self, cluster: Option<&str>) -> Precedence {
        let in_this_process = || self.tenant.duplicate_of().map_or(Precedence::First, Precedence::Behind);
        self.record.precedence(cluster).unwrap_or_else(in_this_process)
    }

    /// Returns how long to wait for news.
    async fn step(&mut self, declared: &Declared) -> Result<Duration, ApiError> {
        self.adopt(declared);
        let (settings, rejection) = self.settings(declared);
        declared.spec.iter().for_each(|spec| self.servers.configure(spec, &self.caps));
        if let Some(policy) = declared.deletion {
            // Pods that are stopping still resolve names.
            self.servers.maintain(None).await;
            return self.remove(declared, settings, policy).await;
        }
        let leading = self.tenant.host.runtime.is_leading();
        let connected = self.connection.maintain(settings.as_ref(), declared.confirmation.as_deref());
        let pinned = self.tenant.cluster().pinned;
        let precedence = self.precedence(pinned.as_deref());
        let is_announced = precedence != Precedence::Unannounced;
        let duplicate = match precedence {
            Precedence::Behind(senior) => Some(senior),
            Precedence::First | Precedence::Unannounced => None,
        };
        if let Some(session) = self.connection.session() {
            session.permit(declared.claimed && is_announced && duplicate.is_none());
            let holding = self.tenant.breaker.lock().token().is_some();
            let judgement_due = self.last_judged.is_none_or(|at| holding && at.elapsed() >= HEARTBEAT);
            if !session.is_connected() || session.settings().spec.paused {
                self.last_judged = None;
            } else if judgement_due {
                session.judge_deletions();
                self.last_judged = Some(Instant::now());
            }
            session.resume();
        }
        if leading && !declared.claimed {
            return self.record.claim().await.map(|()| Duration::ZERO);
        }
        if leading && !is_announced && pinned.is_some() && pinned != declared.status.cluster_uid {
            let status = VirtualClusterStatus { cluster_uid: pinned, ..declared.status.clone() };
            return self.record.write_status(&declared.status, &status).await.map(|()| HEARTBEAT);
        }
        let may_publish = leading && duplicate.is_none() && pinned.is_some();
        let serving = self.servers.maintain(settings.as_deref().filter(|_| may_publish)).await;
        let standing =
            health::Standing { rejection, connected, duplicate, paused: settings.is_some_and(|s| s.spec.paused) };
        if let Some(status) =
            self.reporter.next_status(declared, &self.connection, standing, serving).filter(|_| leading)
        {
            self.record.write_status(&declared.status, &status).await?;
        }
        Ok(HEARTBEAT)
    }

    async fn remove(
        &mut self,
        declared: &Declared,
        settings: Option<Arc<Settings>>,
        policy: DeletionPolicy,
    ) -> Result<Duration, ApiError> {
        // Or the tenant would be told that the host deleted its pods.
        self.connection.stop().await;
        if !declared.claimed || !self.tenant.host.runtime.is_leading() {
            return Ok(HEARTBEAT);
        }
        let client = self.connection.client(settings.as_deref());
        if client.as_ref().is_err_and(|problem| problem.is_passing()) && self.removal_passes < 3 {
            self.removal_passes += 1;
            return Ok(HEARTBEAT / 4);
        }
        let progress = async {
            let policy = match policy != DeletionPolicy::Orphan && self.record.is_being_uninstalled().await? {
                true => DeletionPolicy::Orphan,
                false => policy,
            };
            Ok::<_, ApiError>((policy, teardown::clear_host(&self.tenant, declared, policy).await?))
        };
        let message = match progress.await {
            Ok((policy, 0)) => {
                if let Ok(client) = client {
                    let is_first = self.precedence(self.tenant.cluster().pinned.as_deref()) == Precedence::First;
                    teardown::clear_tenant(&self.tenant, &client, policy, is_first).await;
                }
                return self.record.release().await.map(|()| HEARTBEAT);
            }
            Ok((_, pods)) => format!("waiting for {pods} host pods to stop"),
            Err(error) if error.is_conflict() => return Ok(HEARTBEAT / 20),
            Err(error) => format!("cannot remove the tenant's host objects: {error}"),
        };
        let mut status = declared.status.clone();
        status.conditions.set_phase(Phase::Reconciling, "Deleting", &message, declared.generation, Timestamp::now());
        status.observed_generation = declared.generation;
        if status != declared.status {
            self.record.write_status(&declared.status, &status).await?;
        }
        self.removal_passes = self.removal_passes.saturating_add(1);
        Ok((HEARTBEAT / 8 * self.removal_passes).min(5 * HEARTBEAT))
    }
}
