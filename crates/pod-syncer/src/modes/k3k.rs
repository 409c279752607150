//! k3k's companion: when the host deletes one of k3k's pods, delete the tenant's pod too. Nothing else.

use std::{collections::HashMap, sync::Arc, time::Duration};

use common::{
    Action, Cache, Controller, DeleteOptions, Failure, Key, KubeconfigPolicy, KubeconfigSource, Queue, Remote,
    RemoteError, Runtime, Watch, predicate,
};
use parking_lot::Mutex;

use crate::{
    args::Args,
    engine::Resource,
    plan::{
        k3k::{self, Doomed},
        object::{Object, Wire},
    },
};

struct Companion {
    runtime: Runtime,
    policy: KubeconfigPolicy,
    queue: Queue<Key>,
    /// Only those that are being deleted.
    host_pods: Cache<Object>,
    /// By kubeconfig Secret.
    remotes: Mutex<HashMap<Key, Remote>>,
}

pub(super) async fn run(args: &Args, runtime: &Runtime) {
    let queue = Queue::new("k3k-pod");
    let host_pods = Watch::new(runtime.client(), &Resource::Pod.kind(), |pod: Wire| Object::from(pod))
        .metadata_only()
        .namespaces(&runtime.args().namespaces)
        .namespaces_of(runtime.args().shard())
        .labels(&runtime.args().watch_label_selector)
        .retain(|pod| k3k::doomed(pod).is_some())
        .enqueue(&queue, predicate::always(), predicate::own_key)
        .required(runtime.readiness())
        .start();
    let (runtime, policy) = (runtime.clone(), args.kubeconfigs.clone());
    let controller = Controller::new(&runtime, &queue).of_objects(host_pods.has_key());
    let companion = Arc::new(Companion { runtime, policy, queue, host_pods, remotes: Mutex::default() });
    controller.run(move |key| companion.clone().reconcile(key)).await;
}

impl Companion {
    async fn reconcile(self: Arc<Self>, key: Key) -> Result<Action, Failure> {
        let cached = self.host_pods.get(&key);
        let Some((host, doomed)) =
            cached.as_deref().and_then(|pod| pod.valid().and_then(|pod| Some((pod, k3k::doomed(pod)?))))
        else {
            return Ok(Action::Done);
        };
        let Doomed { kubeconfig_secret, pod } = doomed;
        let client = self.remote(kubeconfig_secret).client().map_err(|error| match error {
            RemoteError::Pending(_) => Failure::waiting("Connecting", error.to_string(), Duration::from_secs(1)),
            error => Failure::transient("NoConnection", error.to_string()),
        })?;
        let pods = client.api(&Resource::Pod.kind());
        let tenant = pods.metadata_only().get_as::<Wire>(&pod).await?.map(Object::from);
        if let Some(tenant) = tenant.filter(|tenant| !tenant.is_terminating() && !k3k::is_successor(tenant, host)) {
            pods.delete(&pod, &tenant.meta.uid, &DeleteOptions::default()).await?;
        }
        Ok(Action::Done)
    }

    fn remote(&self, secret: Key) -> Remote {
        let mut remotes = self.remotes.lock();
        // A cluster whose Secret is gone has been removed.
        remotes.retain(|key, remote| *key == secret || !matches!(remote.client(), Err(RemoteError::SecretMissing(_))));
        let follow = |secret: &Key| {
            let source = KubeconfigSource { secret: secret.clone(), keys: vec![k3k::KUBECONFIG_KEY.into()] };
            let (queue, pods, namespace) = (self.queue.clone(), self.host_pods.reader(), secret.namespace.clone());
            Remote::follow(&self.runtime, &secret.to_string(), source, &self.policy, move || {
                queue.add_all(pods.all().iter().map(|pod| pod.key.clone()).filter(|key| key.namespace == namespace));
            })
        };
        remotes.entry(secret).or_insert_with_key(follow).clone()
    }
}
