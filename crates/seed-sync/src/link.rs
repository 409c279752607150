//! The connection to one spoke, for both front ends: its credentials, its health and its identity.
//!
//! Whatever is known about a spoke hangs off a [`Connection`]. New credentials, another cluster at the same address or
//! an outage each end the connection, and so drop all of that knowledge together.

use std::sync::Arc;
use std::time::Duration;

use common::{
    ApiError, Backoff, Client, Discovery, Key, Kind, KubeconfigError, KubeconfigPolicy, KubeconfigSource, Remote,
    RemoteError, Runtime, Task, Watch,
};
use k8s_openapi::api::core::v1::Namespace;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::meter::{Meter, Verb};

/// Between attempts to reach a spoke, and to write one object there.
pub(crate) const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// A spoke without watches has nothing else that would show an outage.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// A flood of failed requests causes one probe in this time.
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// Bounds how long a watch can be silently dead.
pub(crate) const WATCH_RENEWAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) enum Contact<T = Arc<Connection>> {
    Connecting,
    Down(Outage),
    Up(T),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Outage {
    /// A reason of the SpokeCluster's `Ready` condition.
    pub reason: &'static str,
    pub message: String,
}

impl Outage {
    /// Whether the kubeconfig is usable, so that the fault lies with the spoke.
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.reason, "Unreachable" | "Unauthorized")
    }
}

/// A spoke that has answered.
pub(crate) struct Connection {
    pub client: Client,
    pub cluster_id: Option<String>,
    pub meter: Arc<Meter>,
    server_version: Mutex<Option<String>>,
    doubt: Notify,
}

impl Connection {
    pub(crate) fn server_version(&self) -> Option<String> {
        self.server_version.lock().clone()
    }

    /// Has the spoke probed if this failure may mean that it is gone.
    pub(crate) fn notice(&self, error: &ApiError) {
        if error.is_unavailable() || error.is_unauthorized() {
            self.doubt.notify_one();
        }
    }

    /// Ties a watch to this cluster, and has its failures noticed.
    pub(crate) fn guard<T: Send + Sync + 'static>(self: &Arc<Self>, watch: Watch<T>) -> Watch<T> {
        let (on_state, on_connect) = (self.clone(), self.clone());
        watch
            .renew_after(WATCH_RENEWAL)
            .on_state(move |state| state.error.iter().for_each(|error| on_state.notice(error)))
            .verify(move || on_connect.clone().verify())
    }

    /// Creates a bare namespace, unless somebody else just has.
    pub(crate) async fn create_namespace(&self, name: &str) -> Result<(), ApiError> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        match self.client.api(&Kind::of::<Namespace>()).create("", &namespace).await {
            Err(error) if error.is_already_exists() => Ok(()),
            answer => answer.map(|_| self.meter.wrote(Verb::Create)),
        }
    }

    async fn verify(self: Arc<Self>) -> Result<(), ApiError> {
        if self.cluster_id.is_none() || cluster_id(&self.client).await? == self.cluster_id {
            return Ok(());
        }
        self.doubt.notify_one();
        Err(ApiError::Unverified("another cluster answers at this address".into()))
    }
}

/// The UID of `kube-system`, if we may read it.
pub(crate) async fn cluster_id(client: &Client) -> Result<Option<String>, ApiError> {
    let namespaces = client.api(&Kind::of::<Namespace>()).metadata_only();
    match namespaces.get_as::<Value>(&Key::cluster_scoped("kube-system")).await {
        Err(error) if error.is_forbidden() => Ok(None),
        answer => {
            Ok(answer?.and_then(|namespace| Some(common::text::truncate(namespace["metadata"]["uid"].as_str()?, 63))))
        }
    }
}

/// Keeps trying to reach one spoke until it is dropped.
pub(crate) struct Link {
    prober: Arc<Prober>,
    _task: Task,
}

struct Prober {
    spoke: Key,
    remote: Remote,
    rotated: Arc<Notify>,
    contact: Mutex<Contact>,
    meter: Arc<Meter>,
    on_change: Box<dyn Fn() + Send + Sync>,
}

impl Link {
    /// `on_change` is called when [`Link::contact`] starts to give something else. It must not block.
    pub(crate) fn start(
        runtime: &Runtime,
        policy: &KubeconfigPolicy,
        spoke: &Key,
        source: KubeconfigSource,
        meter: &Arc<Meter>,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let rotated = Arc::new(Notify::new());
        let on_rotation = rotated.clone();
        let remote = Remote::follow(runtime, &spoke.to_string(), source, policy, move || on_rotation.notify_one());
        let contact = Mutex::new(Contact::Connecting);
        let prober = Arc::new(Prober {
            spoke: spoke.clone(),
            remote,
            rotated,
            contact,
            meter: meter.clone(),
            on_change: Box::new(on_change),
        });
        Self { _task: runtime.spawn("link", prober.clone().run()), prober }
    }

    pub(crate) fn contact(&self) -> Contact {
        self.prober.contact.lock().clone()
    }

    pub(crate) fn source(&self) -> &KubeconfigSource {
        self.prober.remote.source()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.prober.meter.connected.set(0);
    }
}

impl Prober {
    async fn run(self: Arc<Self>) {
        loop {
            tokio::select! {
                biased;
                () = self.rotated.notified() => {}
                () = self.follow_credentials() => {}
            }
        }
    }

    /// Runs for as long as the Secret stays the same.
    async fn follow_credentials(&self) {
        let client = match self.remote.client() {
            Ok(client) => client,
            Err(error) => {
                self.publish(unusable(&error));
                return std::future::pending().await;
            }
        };
        self.publish(Contact::Connecting);
        let mut failures = 0_u32;
        loop {
            let error = match self.connect(&client).await {
                Ok(connection) => {
                    failures = 0;
                    self.publish(Contact::Up(connection.clone()));
                    let mut outcome = self.keep(&connection).await;
                    // A busy server is still there, and starting over would add a relist to its load.
                    while outcome.as_ref().is_err_and(|error| error.code() == Some(429)) {
                        outcome = self.keep(&connection).await;
                    }
                    let Err(error) = outcome else { continue };
                    error
                }
                Err(error) => error,
            };
            let reason = if error.is_unauthorized() { "Unauthorized" } else { "Unreachable" };
            self.publish(Contact::Down(Outage { reason, message: error.to_string() }));
            if error.is_unauthorized()
                && let Err(error) = self.remote.refresh().await
            {
                tracing::debug!(spoke = client.name(), %error, "cannot read the kubeconfig Secret again");
            }
            tokio::time::sleep(RETRY.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn connect(&self, client: &Client) -> Result<Arc<Connection>, ApiError> {
        Ok(Arc::new(Connection {
            server_version: Mutex::new(server_version(client).await?),
            cluster_id: cluster_id(client).await?,
            client: client.clone(),
            meter: self.meter.clone(),
            doubt: Notify::new(),
        }))
    }

    /// Fails when the spoke does, and returns when it turns out to be another cluster.
    async fn keep(&self, connection: &Connection) -> Result<(), ApiError> {
        // A server that is starting denies everything for a moment, so a denied ID is asked for once more.
        let mut ask_again = connection.cluster_id.is_none();
        loop {
            tokio::time::sleep(MIN_PROBE_INTERVAL).await;
            let in_doubt = tokio::time::timeout(PROBE_INTERVAL, connection.doubt.notified()).await.is_ok();
            let version = server_version(&connection.client).await?;
            if std::mem::replace(&mut *connection.server_version.lock(), version.clone()) != version {
                (self.on_change)();
            }
            // Without a watch, nothing else would show that the cluster has been replaced.
            let checks_id = std::mem::take(&mut ask_again) || in_doubt || connection.cluster_id.is_some();
            if checks_id && cluster_id(&connection.client).await? != connection.cluster_id {
                return Ok(());
            }
        }
    }

    fn publish(&self, contact: Contact) {
        self.meter.connected.set(matches!(contact, Contact::Up(_)).into());
        let before = std::mem::replace(&mut *self.contact.lock(), contact.clone());
        match (before, contact) {
            (Contact::Connecting, Contact::Connecting) => return,
            (Contact::Down(old), Contact::Down(new)) if old == new => return,
            (_, Contact::Down(Outage { reason, message })) => {
                tracing::warn!(spoke = %self.spoke, reason, error = message, "no contact with a spoke")
            }
            (_, Contact::Up(_)) => tracing::info!(spoke = %self.spoke, "connected"),
            _ => {}
        }
        (self.on_change)();
    }
}

async fn server_version(client: &Client) -> Result<Option<String>, ApiError> {
    match Discovery::new(client).server_version().await {
        // A refusal in the API's own form still proves that an API server is there.
        Err(ApiError::Status(status)) if status.reason == "Forbidden" => Ok(None),
        answer => answer.map(Some),
    }
}

fn unusable(error: &RemoteError) -> Contact {
    let reason = match error {
        RemoteError::Pending(_) => return Contact::Connecting,
        RemoteError::Unreadable(..) | RemoteError::SecretMissing(_) => "SecretMissing",
        RemoteError::KeyMissing(..) => "KeyMissing",
        RemoteError::Kubeconfig(_, KubeconfigError::Invalid(_)) => "KubeconfigInvalid",
        RemoteError::Kubeconfig(_, KubeconfigError::Refused { .. }) => "KubeconfigRefused",
    };
    Contact::Down(Outage { reason, message: error.to_string() })
}
