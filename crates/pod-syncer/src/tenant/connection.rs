//! A tenant's connection: a session for its current credentials, and for no cluster but the pinned one.

use std::{sync::Arc, time::Duration};

use common::{Client, Key, KubeconfigPolicy, KubeconfigSource, Remote, RemoteError};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    engine::{Cluster, Extent, Running, Session, Tenant},
    kinds,
    plan::{breaker, health::Problem, object::cut, settings::Settings},
};

/// How long a tenant that outgrew its caches is left alone.
const COOL_DOWN: Duration = Duration::from_secs(60);
const CHECK_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    tenant: Arc<Tenant>,
    policy: KubeconfigPolicy,
    remote: Option<Remote>,
    running: Option<Running>,
    over_budget_since: Option<Instant>,
    /// Asked for again after each outage, which an upgrade is.
    version: Arc<Mutex<Option<String>>>,
    last_check: Option<Instant>,
    /// Why custom kinds that the spec asks for are not part of the session.
    left_out: Vec<Problem>,
}

impl Connection {
    pub(super) fn new(tenant: &Arc<Tenant>, policy: &KubeconfigPolicy) -> Self {
        let (tenant, policy) = (tenant.clone(), policy.clone());
        Self {
            tenant,
            policy,
            remote: None,
            running: None,
            over_budget_since: None,
            version: Arc::default(),
            last_check: None,
            left_out: Vec::new(),
        }
    }

    pub(super) fn session(&self) -> Option<&Arc<Session>> {
        self.running.as_ref().map(|running| &running.session)
    }

    pub(super) fn version(&self) -> Option<String> {
        self.version.lock().clone()
    }

    /// Why kinds that the spec asks for are not being synced.
    pub(super) fn kind_problems(&self) -> Vec<Problem> {
        self.left_out
            .iter()
            .cloned()
            .chain(self.session().into_iter().flat_map(|session| session.kind_problems()))
            .collect()
    }

    pub(super) fn disconnect(&mut self) {
        (self.running, self.last_check, self.version) = (None, None, Arc::default());
    }

    pub(super) async fn stop(&mut self) {
        if let Some(running) = self.running.take() {
            running.stop().await;
        }
    }

    /// The client for the kubeconfig Secret as it is now.
    pub(super) fn client(&mut self, settings: Option<&Settings>) -> Result<Client, Problem> {
        let reference = &settings.ok_or_else(Problem::no_secret_named)?.spec.kubeconfig_secret_ref;
        let secret = Key::new(&self.tenant.identity.host_namespace, &reference.name);
        let source = KubeconfigSource { secret, keys: vec![reference.key.clone()] };
        self.remote.take_if(|remote| *remote.source() != source);
        let remote = self.remote.get_or_insert_with(|| {
            let tenant = self.tenant.clone();
            Remote::follow(&self.tenant.host.runtime, &self.tenant.label, source, &self.policy, move || tenant.wake())
        });
        remote.client().map_err(|error| match error {
            RemoteError::Pending(_) => Problem::listing(),
            RemoteError::Kubeconfig(..) | RemoteError::KeyMissing(..) => {
                Problem::stalled("InvalidKubeconfig", error.to_string())
            }
            RemoteError::SecretMissing(_) | RemoteError::Unreadable(..) => {
                Problem::waiting("SecretMissing", error.to_string())
            }
        })
    }

    /// Starts, replaces or drops the session. `Ok` means that the pinned cluster is fully known.
    pub(super) fn maintain(
        &mut self,
        settings: Option<&Arc<Settings>>,
        confirmation: Option<&str>,
    ) -> Result<(), Problem> {
        let client = self.client(settings.map(Arc::as_ref)).inspect_err(|_| self.disconnect())?;
        let settings = settings.ok_or_else(Problem::no_secret_named)?;
        self.tenant.set_settings(settings.clone());
        if self.session().is_some_and(|session| session.is_over_budget()) {
            self.disconnect();
            self.over_budget_since = Some(Instant::now());
        }
        if self.over_budget_since.is_some_and(|since| since.elapsed() < COOL_DOWN) {
            return Err(Problem::too_large());
        }
        if let Cluster { pinned: Some(pinned), impostor: Some(found) } = self.tenant.cluster()
            && !found.is_empty()
            && confirmation == Some(&breaker::cluster_token(&pinned, &found))
        {
            tracing::info!(tenant = self.tenant.label, "another cluster was confirmed");
            self.disconnect();
            self.tenant.pin(&found);
        }
        let extent;
        (extent, self.left_out) = Extent::of(&self.tenant, settings);
        if self.running.is_none() && self.left_out.iter().any(Problem::is_passing) {
            return Err(Problem::host_not_listed());
        }
        let fits = |session: &Arc<Session>| {
            session.client.same_connection(&client)
                && session.extent == extent
                && session.settings().spec.limits.workers == settings.spec.limits.workers
        };
        if !self.session().is_some_and(fits) {
            self.disconnect();
            self.connect(client, settings, extent)?;
        }
        let session = self.session().ok_or_else(Problem::listing)?.clone();
        session.set_settings(settings);
        let state = self.state(&session);
        if state.is_err() {
            *self.version.lock() = None;
        }
        self.check(&session, state.is_ok());
        state
    }

    fn connect(&mut self, client: Client, settings: &Arc<Settings>, extent: Extent) -> Result<(), Problem> {
        if self.tenant.cluster().pinned.is_none() {
            if !self.tenant.host.is_synced() {
                return Err(Problem::host_not_listed());
            }
            self.tenant.cluster_of_copies().inspect(|uid| self.tenant.pin(uid));
        }
        let lanes = kinds::lanes(&extent);
        let mut running = Running::start(&self.tenant, client, settings.clone(), extent, lanes);
        running.spawn(kinds::lease::keep_renewed(running.session.clone()));
        self.running = Some(running);
        Ok(())
    }

    fn state(&self, session: &Session) -> Result<(), Problem> {
        if let Cluster { pinned, impostor: Some(found) } = self.tenant.cluster() {
            return Err(Problem::cluster_changed(pinned.as_deref(), &found));
        }
        if let Some((resource, error)) = session.watch_errors().next() {
            return Err(Problem::of_watch(resource.plural(), &error));
        }
        if session.is_synced() { Ok(()) } else { Err(Problem::listing()) }
    }

    /// Asks in the background, so that a tenant that hangs does not hold its supervisor up.
    fn check(&mut self, session: &Arc<Session>, connected: bool) {
        let suspect = self.tenant.cluster().impostor.is_some();
        let due = self.last_check.is_none_or(|last| last.elapsed() >= CHECK_EVERY);
        let Some(running) =
            self.running.as_mut().filter(|_| due && (suspect || (connected && self.version.lock().is_none())))
        else {
            return;
        };
        self.last_check = Some(Instant::now());
        let (session, version) = (session.clone(), self.version.clone());
        running.spawn(async move {
            if suspect {
                // It notes what it finds.
                let _ = session.tenant.verify(&session.client).await;
            } else {
                *version.lock() = Some(server_version(&session.client).await.unwrap_or_default());
                session.tenant.wake();
            }
        });
    }
}

async fn server_version(client: &Client) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        git_version: String,
    }
    let version: Version = client.get_path("/version").await.ok()?.decode().ok()?;
    // It is shown in administrators' terminals.
    Some(cut(&version.git_version, 64).chars().filter(|c| c.is_ascii_alphanumeric() || ".+-_".contains(*c)).collect())
}
