//! Kubermatic mode. These tests must also pass on Kubermatic's real CRDs, so their objects are valid there.

mod cleanup;
mod coexistence;
mod rival;
mod shards;
mod sync;

use anyhow::Result;
use serde_json::{Value, json};
use tests::{Binary, Cluster, User, eventually_eq};

use crate::clusters::{event, hub};

const SEED: &str = "Seed";
const CONFIGURATION: &str = "KubermaticConfiguration";
const FINALIZER: &str = "kubermatic.k8c.io/cleanup-seed-sync";
const OPERATOR_FINALIZER: &str = "kubermatic.k8c.io/cleanup";
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "kkp-seed-sync-controller");

/// A namespace on the master with one configuration, named `kkp`.
struct Installation {
    master: &'static Cluster,
    ns: String,
}

impl Installation {
    fn new(name: &str) -> Result<Self> {
        Self::on(hub()?, name)
    }

    fn on(master: &'static Cluster, name: &str) -> Result<Self> {
        let installation = Self { master, ns: master.new_namespace(name)? };
        installation.add_configuration("kkp")?;
        Ok(installation)
    }

    fn start(&self) -> Result<Binary> {
        self.start_via(self.master.url())
    }

    /// Runs the controller with its chart's rights.
    fn start_via(&self, url: &str) -> Result<Binary> {
        let user = User::new_admin()?;
        let binary = Binary::spawn("seed-sync", url, &user, &["--mode=kubermatic", "--namespaces", &self.ns])?;
        binary.wait_until_ready()?;
        Ok(binary)
    }

    fn add_configuration(&self, name: &str) -> Result<Value> {
        self.master.create(&self.object(CONFIGURATION, name, json!({"ingress": {"domain": "one.example.com"}})))
    }

    fn object(&self, kind: &str, name: &str, spec: Value) -> Value {
        json!({"apiVersion": "kubermatic.k8c.io/v1", "kind": kind, "metadata": {"namespace": self.ns, "name": name}, "spec": spec})
    }

    /// A Seed that is not yet initialised. Its Secret has its name.
    fn seed(&self, name: &str) -> Value {
        let datacenters = json!({"own": {"spec": {"bringyourown": {}}}});
        self.object(
            SEED,
            name,
            json!({"location": "Hamburg", "kubeconfig": {"name": name}, "datacenters": datacenters}),
        )
    }

    /// Stores a kubeconfig for a new user with the documented rights on `cluster`, reached at `url`.
    fn add_kubeconfig(&self, name: &str, cluster: &Cluster, url: &str) -> Result<User> {
        let user = seed_user(cluster)?;
        self.master.apply_secret(&self.ns, name, "kubeconfig", &user.kubeconfig(url))?;
        Ok(user)
    }

    fn add_seed(&self, name: &str, cluster: &Cluster) -> Result<User> {
        self.add_seed_via(name, cluster, cluster.url())
    }

    fn add_seed_via(&self, name: &str, cluster: &Cluster, url: &str) -> Result<User> {
        let user = self.add_kubeconfig(name, cluster, url)?;
        self.master.create(&self.seed(name))?;
        self.initialise(name)?;
        Ok(user)
    }

    fn initialise(&self, name: &str) -> Result<Value> {
        self.master.patch_status(SEED, &self.ns, name, &initialised("2026-01-01T00:00:00Z"))
    }

    /// The configuration is written last.
    fn wait_until_synced(&self, cluster: &Cluster) -> Result<()> {
        let label = || Ok(cluster.get(CONFIGURATION, &self.ns, "kkp")?["metadata"]["labels"][MANAGED_BY.0].clone());
        eventually_eq("the configuration's label", MANAGED_BY.1, label)
    }

    fn move_seed(&self, name: &str, location: &str) -> Result<Value> {
        self.master.patch(SEED, &self.ns, name, &json!({"spec": {"location": location}}))
    }

    fn wait_for_location(&self, cluster: &Cluster, name: &str, location: &str) -> Result<()> {
        eventually_eq("the copy's location", location, || cluster.field(SEED, &self.ns, name, "/spec/location"))
    }

    fn failure(&self, seed: &str, text: &str) -> Result<Value> {
        event(self.master, &self.ns, seed, "ReconcilingFailed", text)
    }
}

fn initialised(heartbeat: &str) -> Value {
    json!({"conditions": {"ClusterInitialized": {"status": "True", "lastHeartbeatTime": heartbeat}}})
}

fn seed_user(cluster: &Cluster) -> Result<User> {
    let user = User::new_limited()?;
    let rules = json!([
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "create"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch", "create", "update"]},
        {
            "apiGroups": ["kubermatic.k8c.io"], "resources": ["seeds", "kubermaticconfigurations"],
            "verbs": ["get", "list", "watch", "create", "update", "patch", "delete"],
        },
    ]);
    cluster.grant(&user, "", &rules)?;
    let client = tests::Client::new(cluster.url(), &user)?;
    tests::eventually("the rights to apply", || client.request("GET", "/api/v1/namespaces/default", None))?;
    Ok(user)
}
