//! Each controller's main job, told step by step from what the API servers hold.
//!
//! The scenes apply the examples in `docs/examples`, and fail if the outcome is not the documented one. The demo shows
//! them; other tests use them to put a controller to work. The caller installs CRDs and runs the controller.

#![expect(clippy::print_stdout, reason = "telling is their job")]

mod pod_syncer;
mod rb_status;
mod seed_sync;
mod zservice;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub use self::pod_syncer::pod_syncer;
pub use self::rb_status::rb_status;
pub use self::seed_sync::{seed_sync_kubermatic, seed_sync_rules};
pub use self::zservice::zservice;
use crate::{Binary, Client, Cluster, ClusterOptions, SimulatedNode, User, condition, eventually};

/// Four clusters with the four controllers running against them.
pub struct Stage {
    pub controllers: BTreeMap<&'static str, Binary>,
    _node: SimulatedNode,
    /// Runs workloads, on a simulated node: pod-syncer and zservice work here.
    pub host: Cluster,
    /// A virtual cluster, without nodes of its own.
    pub tenant: Cluster,
    /// Plays Karmada's API server and Kubermatic's master: rb-status and seed-sync work here.
    pub hub: Cluster,
    /// Receives what seed-sync copies.
    pub edge: Cluster,
}

impl Stage {
    /// `args` go to every controller.
    pub fn start(args: &[&str]) -> Result<Self> {
        let start = |own: &[&str], foreign: &[&str], runs_workloads: bool| {
            let cluster = Cluster::start_with(ClusterOptions {
                service_account_admission: runs_workloads,
                ..Default::default()
            })?;
            own.iter().try_for_each(|binary| cluster.install_own_crds(binary))?;
            foreign.iter().try_for_each(|project| cluster.install_foreign_crds(project))?;
            if runs_workloads {
                cluster.start_controller_manager(&[])?;
            }
            anyhow::Ok(cluster)
        };
        let [host, tenant, hub, edge] = std::thread::scope(|scope| {
            let threads = [
                scope.spawn(|| start(&["pod-syncer", "zservice"], &[], true)),
                scope.spawn(|| start(&[], &[], true)),
                scope.spawn(|| start(&["seed-sync"], &["karmada", "kubermatic"], false)),
                scope.spawn(|| start(&[], &["kubermatic"], false)),
            ];
            threads.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let (host, tenant, hub, edge) = (host?, tenant?, hub?, edge?);
        let homes = [("pod-syncer", &host), ("zservice", &host), ("rb-status", &hub), ("seed-sync", &hub)];
        let controllers = homes.into_iter().map(|(name, cluster)| Ok((name, Binary::start(name, cluster, args)?)));
        let controllers = controllers.collect::<Result<_>>()?;
        Ok(Self { controllers, _node: SimulatedNode::start(&host, "simulated-node", "")?, host, tenant, hub, edge })
    }

    /// Plays every scene.
    pub fn play(&self) -> Result<()> {
        let kubeconfig = |cluster: &Cluster| User::harness().kubeconfig(cluster.url());
        pod_syncer(&self.host, &self.tenant, &kubeconfig(&self.tenant))?;
        seed_sync_kubermatic(&self.hub, &self.edge, &kubeconfig(&self.edge))?;
        seed_sync_rules(&self.hub, &self.edge, &kubeconfig(&self.edge))?;
        rb_status(&self.hub)?;
        zservice(&self.host)
    }
}

pub fn heading(text: &str) {
    println!("\n== {text}");
}

/// Says what is done next.
pub fn step(text: &str) {
    println!("\n  {text}");
}

/// Says what was read back from a cluster.
pub fn seen(cluster: &str, text: impl std::fmt::Display) {
    println!("    {cluster:>6} | {text}");
}

/// Applies a file of `docs/examples`.
fn apply_example(client: &Client, cluster: &str, file: &str) -> Result<()> {
    let path = format!("docs/examples/{file}");
    step(&format!("Apply {path} to the {cluster}"));
    client.apply_file(path).map(drop)
}

/// A value as people would write it.
pub fn show(object: &Value, pointer: &str) -> String {
    match object.pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        other => other.map_or("(none)".to_owned(), Value::to_string),
    }
}

/// Waits until the value at `pointer` in an object is `expected`, and returns the object.
pub fn await_field(
    client: &Client,
    [kind, namespace, name]: [&str; 3],
    pointer: &str,
    expected: impl Into<Value>,
) -> Result<Value> {
    let expected = expected.into();
    eventually(&format!("{pointer} of {kind} {namespace}/{name} to be {expected}"), || {
        let object = client.get(kind, namespace, name)?;
        ensure!(
            object.pointer(pointer) == Some(&expected),
            "it is {}; status: {}",
            show(&object, pointer),
            object["status"]
        );
        Ok(object)
    })
}

/// Waits until an object's `Ready` condition is current and has this reason, and returns the object.
pub fn await_reason(client: &Client, [kind, namespace, name]: [&str; 3], reason: &str) -> Result<Value> {
    eventually(&format!("{kind} {namespace}/{name} to be {reason}"), || {
        let object = client.get(kind, namespace, name)?;
        let ready = condition(&object, "Ready");
        let is_there = ready["reason"] == reason && ready["observedGeneration"] == object["metadata"]["generation"];
        is_there.then(|| object.clone()).with_context(|| format!("its Ready condition is {ready}"))
    })
}

/// An object's `Ready` condition on one line.
pub fn readiness(object: &Value) -> String {
    let [status, reason, message] =
        ["/status", "/reason", "/message"].map(|field| show(condition(object, "Ready"), field));
    format!("{} {}: Ready={status} ({reason}) {message}", show(object, "/kind"), show(object, "/metadata/name"))
}
