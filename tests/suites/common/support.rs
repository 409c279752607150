//! Calling `common`'s asynchronous parts from synchronous tests.

use std::sync::LazyLock;

use anyhow::Result;
use common::{Client, KubeconfigPolicy};
use serde_json::{Value, json};
use tests::{Cluster, User};
use tokio::runtime::Runtime;

static TOKIO: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("threads can be started"));

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    TOKIO.block_on(work)
}

/// Runs code that spawns tasks.
pub(crate) fn in_runtime<T>(work: impl FnOnce() -> T) -> T {
    let _entered = TOKIO.enter();
    work()
}

pub(crate) fn cluster() -> Result<&'static Cluster> {
    Cluster::shared("common", |_| Ok(()))
}

pub(crate) fn connect(url: &str, user: &User) -> Result<Client> {
    let config = KubeconfigPolicy::default().load(user.kubeconfig(url).as_bytes())?;
    Ok(in_runtime(|| Client::new(config, &user.name, "test"))?)
}

pub(crate) fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": data})
}
