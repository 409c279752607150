//! Clients for remote clusters, built from kubeconfig Secrets and rebuilt when those change.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{ApiError, Cache, Client, Key, Kind, KubeconfigError, KubeconfigPolicy, Runtime, Task, Watch};

/// A credential plugin that failed may work later, though the Secret is the same.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// Where a kubeconfig is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeconfigSource {
    /// The Secret.
    pub secret: Key,
    /// Keys of its data; the first that is present is used.
    pub keys: Vec<String>,
}

/// Why there is no client. The text names the Secret and never quotes it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RemoteError {
    /// The Secret has not been read yet. A change will be announced.
    #[error("the Secret {0} has not been read yet")]
    Pending(Key),
    /// We cannot tell whether it exists.
    #[error("cannot read the Secret {0}: {1}")]
    Unreadable(Key, ApiError),
    /// It does not exist.
    #[error("the Secret {0} does not exist; create it with the cluster's kubeconfig")]
    SecretMissing(Key),
    /// It has none of the keys.
    #[error("the Secret {0} has no key {1}; put the kubeconfig there")]
    KeyMissing(Key, String),
    /// Its kubeconfig is invalid or refused.
    #[error("cannot use the kubeconfig in the Secret {0}: {1}")]
    Kubeconfig(Key, KubeconfigError),
}

/// The connection to one remote cluster. It follows the Secret until it and its clones are dropped.
#[derive(Clone)]
pub struct Remote {
    follower: Arc<Follower>,
    _task: Arc<Task>,
}

struct Follower {
    runtime: Runtime,
    source: KubeconfigSource,
    /// The kubeconfig, if the Secret has one of the keys.
    secret: Cache<Option<Vec<u8>>>,
    changed: Arc<Notify>,
    client: Mutex<Result<Client, RemoteError>>,
}

impl Remote {
    /// Watches one Secret in the runtime's cluster. `cluster` is the remote one's name in logs and metrics.
    ///
    /// `on_change` is called whenever [`Remote::client`] starts to give something else. It must not block.
    pub fn follow(
        runtime: &Runtime,
        cluster: &str,
        source: KubeconfigSource,
        policy: &KubeconfigPolicy,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (keys, changed) = (source.keys.clone(), Arc::new(Notify::new()));
        let kubeconfig = move |secret: Secret| {
            let mut data = secret.data?;
            keys.iter().find_map(|key| data.remove(key)).map(|bytes| bytes.0)
        };
        let (on_object, on_state) = (changed.clone(), changed.clone());
        let secret = Watch::new(runtime.client(), &Kind::of::<Secret>(), kubeconfig)
            .only(&source.secret)
            .on_change(move |_| on_object.notify_one())
            .on_state(move |_| on_state.notify_one())
            .start();
        let client = Mutex::new(Err(RemoteError::Pending(source.secret.clone())));
        let follower = Arc::new(Follower { runtime: runtime.clone(), source, secret, changed, client });
        let task = runtime.spawn("remote", follower.clone().run(cluster.to_owned(), policy.clone(), on_change));
        Self { follower, _task: Arc::new(task) }
    }

    /// The client for the Secret as it is now. Building one sends no request, so the cluster may still be unreachable.
    pub fn client(&self) -> Result<Client, RemoteError> {
        self.follower.client.lock().clone()
    }

    /// Where its kubeconfig is kept.
    pub fn source(&self) -> &KubeconfigSource {
        &self.follower.source
    }

    /// Reads the Secret live, for when a 401 suggests that our watch has missed a rotation.
    pub async fn refresh(&self) -> Result<(), ApiError> {
        let follower = &self.follower;
        if let Some(reply) = follower.runtime.client().api(&Kind::of::<Secret>()).get(&follower.source.secret).await? {
            follower.secret.record(&reply)?;
            follower.changed.notify_one();
        }
        Ok(())
    }
}

impl Follower {
    async fn run(self: Arc<Self>, cluster: String, policy: KubeconfigPolicy, on_change: impl Fn()) {
        let mut in_use = None;
        loop {
            let kubeconfig = self.kubeconfig();
            if in_use.is_none() || kubeconfig.as_ref().ok() != in_use.as_ref() {
                let client = match &kubeconfig {
                    Ok(kubeconfig) => self.connect(&cluster, kubeconfig, &policy).await,
                    Err(error) => Err(error.clone()),
                };
                in_use = kubeconfig.ok().filter(|_| client.is_ok());
                let before = std::mem::replace(&mut *self.client.lock(), client.clone());
                if client.is_ok() || before.err() != client.err() {
                    on_change();
                }
            }
            let _ = tokio::time::timeout(RETRY_INTERVAL, self.changed.notified()).await;
        }
    }

    /// While our own API server is away, the last known Secret stays in use.
    fn kubeconfig(&self) -> Result<Vec<u8>, RemoteError> {
        let (state, key) = (self.secret.state(), self.source.secret.clone());
        let Some(secret) = self.secret.get(&key) else {
            return Err(match state.error {
                _ if state.listed => RemoteError::SecretMissing(key),
                Some(error) => RemoteError::Unreadable(key, error),
                None => RemoteError::Pending(key),
            });
        };
        match &secret.value {
            Ok(Some(kubeconfig)) => Ok(kubeconfig.clone()),
            Ok(None) => Err(RemoteError::KeyMissing(key, self.source.keys.join(" or "))),
            Err(invalid) => Err(RemoteError::Unreadable(key, invalid.error.clone().into())),
        }
    }

    async fn connect(
        &self,
        cluster: &str,
        kubeconfig: &[u8],
        policy: &KubeconfigPolicy,
    ) -> Result<Client, RemoteError> {
        let client = self.runtime.connect(cluster, kubeconfig, policy).await;
        client.map_err(|error| RemoteError::Kubeconfig(self.source.secret.clone(), error))
    }
}

/// One [`Remote`] for each cluster, found by the key of the object that names it.
pub struct Remotes<K> {
    runtime: Runtime,
    policy: KubeconfigPolicy,
    on_change: Arc<dyn Fn(&K) + Send + Sync>,
    remotes: Mutex<HashMap<K, Remote>>,
}

impl<K: Clone + Eq + Hash + std::fmt::Display + Send + Sync + 'static> Remotes<K> {
    /// `on_change` is told which cluster's client changed. It must not block.
    pub fn new(runtime: &Runtime, policy: &KubeconfigPolicy, on_change: impl Fn(&K) + Send + Sync + 'static) -> Self {
        Self {
            runtime: runtime.clone(),
            policy: policy.clone(),
            on_change: Arc::new(on_change),
            remotes: Mutex::default(),
        }
    }

    /// The cluster's connection, made or replaced if it does not yet follow `source`.
    pub fn ensure(&self, cluster: &K, source: KubeconfigSource) -> Remote {
        let mut remotes = self.remotes.lock();
        if let Some(remote) = remotes.get(cluster).filter(|remote| *remote.source() == source) {
            return remote.clone();
        }
        let (key, on_change) = (cluster.clone(), self.on_change.clone());
        let remote = Remote::follow(&self.runtime, &cluster.to_string(), source, &self.policy, move || on_change(&key));
        remotes.insert(cluster.clone(), remote.clone());
        remote
    }

    /// Stops following a cluster that has left.
    pub fn forget(&self, cluster: &K) {
        self.remotes.lock().remove(cluster);
    }
}
