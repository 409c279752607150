//! Two clusters in which all four controllers have state, and changes that show whether that state is still served.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::scenes::{await_field, await_reason};
use tests::{Binary, Cluster, ClusterOptions, Request, SimulatedNode, User, condition, eventually, eventually_eq};

use super::surface::text;

/// Every kind that a controller or a chart writes, but for Events.
const KINDS: &str =
    "Namespace Node Pod ConfigMap Secret Service ServiceAccount EndpointSlice Lease Deployment ReplicaSet
    ControllerRevision Job PodDisruptionBudget NetworkPolicy Role RoleBinding ClusterRole ClusterRoleBinding
    PersistentVolumeClaim Ingress CustomResourceDefinition Seed KubermaticConfiguration";
const HOST_KINDS: &str =
    "VirtualCluster SpokeCluster ReplicationRule ZService ZRunTemplate ZProject ZRegistry ZCustomHost";

/// By cluster, kind, namespace and name.
pub(super) type Objects = BTreeMap<String, Value>;

pub(super) struct Fleet {
    /// pod-syncer's host, seed-sync's hub and zservice's cluster.
    pub host: Cluster,
    /// The tenant and the spoke. It has no Deployment controller, so it also plays Karmada's API server.
    remote: Cluster,
    /// Who the controllers are through the kubeconfigs in Secrets.
    visitor: User,
}

impl Fleet {
    /// The caller installs our CRDs on the host.
    pub(super) fn start() -> Result<Self> {
        let start = || Cluster::start_with(ClusterOptions { service_account_admission: true, ..Default::default() });
        let (host, remote) = (start()?, start()?);
        // A ZService that is seen before this account gets a second revision.
        host.ensure_namespace("shop")?;
        host.apply_yaml("shop", "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")?;
        host.install_foreign_crds("kubermatic")?;
        ["kubermatic", "karmada"].into_iter().try_for_each(|project| remote.install_foreign_crds(project))?;
        Ok(Self { host, remote, visitor: User::new_admin()? })
    }

    pub(super) fn grant_everything(&self, user: &User) -> Result<()> {
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        [&self.host, &self.remote].into_iter().try_for_each(|cluster| cluster.grant(user, "", &rules))
    }

    /// Runs a controller in an election, and waits until it is ready.
    pub(super) fn run(&self, program: &Path, binary: &str, user: &User, flags: &[&str]) -> Result<Binary> {
        let home = if binary == "rb-status" { &self.remote } else { &self.host };
        // Handovers are by release, so patience with a stalled server costs no time.
        let patient = ["--leader-election-lease-duration=35s", "--leader-election-renew-deadline=30s"];
        let flags = [&["--leader-elect", "--leader-election-namespace=default"], &patient, flags].concat();
        let controller = Binary::spawn_at(program, binary, home.url(), user, &flags)?;
        controller.wait_until_ready().with_context(|| binary.to_owned())?;
        Ok(controller)
    }

    /// Gives the running controllers work, and waits until it is done. Returns the node that runs the pods.
    pub(super) fn fill(&self) -> Result<SimulatedNode> {
        let (host, remote) = (&self.host, &self.remote);
        host.start_controller_manager(&["--controllers=deployment,replicaset,job,serviceaccount,garbagecollector"])?;
        let node = SimulatedNode::start(host, "node", "")?;
        let example =
            |cluster: &Cluster, name: &str| cluster.apply_file(format!("docs/examples/{name}.yaml")).map(drop);
        for name in [
            "seed-sync/kubermatic",
            "seed-sync/rules",
            "zservice/1-platform",
            "zservice/2-cart",
            "zservice/3-migration",
        ] {
            example(host, name)?;
        }
        ["rb-status/deployment", "rb-status/works"].into_iter().try_for_each(|name| example(remote, name))?;
        remote.apply_yaml("store", include_str!("state/tenant.yaml"))?;
        host.ensure_namespace("team-a")?;
        for (namespace, name) in
            [("team-a", "dev-kubeconfig"), ("fleet", "edge-1-kubeconfig"), ("kubermatic", "kubeconfig-europe")]
        {
            host.apply_secret(namespace, name, "kubeconfig", &self.visitor.kubeconfig(remote.url()))?;
        }
        host.apply_yaml("", include_str!("state/host.yaml"))?;
        // Unlike an apply, a patch leaves out the fields that an older CRD lacks.
        let sync = json!({"ingresses": true, "networkPolicies": true, "podDisruptionBudgets": true});
        let spec =
            json!({"sync": sync, "policy": {"ingressHosts": ["store.example.com"]}, "network": {"isolation": {}}});
        host.patch("VirtualCluster", "team-a", "dev", &json!({"spec": spec}))?;
        let initialised = json!({"status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"});
        host.patch_status("Seed", "kubermatic", "europe", &json!({"conditions": {"ClusterInitialized": initialised}}))?;

        await_field(remote, ["Pod", "store", "web"], "/status/phase", "Running")?;
        await_field(remote, ["Pod", "store", "done"], "/status/phase", "Succeeded")?;
        eventually("the refusal", || {
            let pod = remote.get("Pod", "store", "refused")?;
            ensure!(condition(&pod, "flotilla.dev/Synced")["reason"] == "PolicyDenied", "{}", pod["status"]);
            Ok(())
        })?;
        await_field(remote, ["Deployment", "shop", "web"], "/status/readyReplicas", 4)?;
        remote.wait_for("KubermaticConfiguration", "kubermatic", "kubermatic")?;
        remote.wait_for("ConfigMap", "apps", "frozen")?;
        await_reason(host, ["ReplicationRule", "fleet", "shared-settings"], "Synced")?;
        for (name, reason) in
            [("cart", "Available"), ("single", "Available"), ("finished", "Completed"), ("cart-migrate", "Running")]
        {
            await_reason(host, ["ZService", "shop", name], reason)?;
        }
        Ok(node)
    }

    /// Makes changes that replace nothing, and waits for each to be served. Each `round` has other values.
    pub(super) fn change(&self, round: u64) -> Result<()> {
        let (host, remote, word) = (&self.host, &self.remote, format!("round-{round}"));
        let word = word.as_str();
        let copy = |kind: &str, name: &str| {
            let mut all = host.list(kind, "team-a")?.into_iter();
            let found = all.find(|copy| copy["metadata"]["annotations"]["flotilla.dev/name"] == name);
            found
                .map(|copy| text(&copy["metadata"]["name"]).to_owned())
                .with_context(|| format!("{kind} {name} has no copy"))
        };
        remote.patch("ConfigMap", "store", "1.conf", &json!({"data": {"colour": word}}))?;
        await_field(host, ["ConfigMap", "team-a", &copy("ConfigMap", "1.conf")?], "/data/colour", word)?;
        remote.patch_strategic(
            "Pod",
            "store",
            "web",
            &json!({"spec": {"containers": [{"name": "app", "image": word}]}}),
        )?;
        await_field(remote, ["Pod", "store", "web"], "/status/containerStatuses/0/image", word)?;

        host.patch("ConfigMap", "fleet", "settings", &json!({"data": {"log-level": word}}))?;
        await_field(remote, ["ConfigMap", "apps", "settings"], "/data/log-level", word)?;
        remote.patch("ConfigMap", "apps", "settings", &json!({"data": {"log-level": "drifted"}}))?;
        await_field(remote, ["ConfigMap", "apps", "settings"], "/data/log-level", word)?;
        host.patch("Seed", "kubermatic", "europe", &json!({"spec": {"location": word}}))?;
        await_field(remote, ["Seed", "kubermatic", "europe"], "/spec/location", word)?;

        let replicas = json!([{"op": "add", "path": "/status/manifestStatuses/0/status/replicas", "value": 2 + round}]);
        remote.patch("Work", "karmada-es-tokyo", "web/status", &replicas)?;
        await_field(remote, ["Deployment", "shop", "web"], "/status/replicas", 5 + round)?;

        host.patch("ZService", "shop", "cart", &json!({"spec": {"replicas": 3 + round}}))?;
        await_field(host, ["ZService", "shop", "cart"], "/status/readyReplicas", 3 + round)?;
        await_reason(host, ["ZService", "shop", "cart"], "Available").map(drop)
    }

    /// Starts a second run and deletes what has finalizers, which works only if the stored marks are still understood.
    pub(super) fn wind_up(&self) -> Result<()> {
        let (host, remote) = (&self.host, &self.remote);
        host.patch("ZService", "shop", "finished", &json!({"spec": {"run": {"id": "again"}}}))?;
        await_field(host, ["Job", "shop", "finished-2"], "/status/succeeded", 1)?;
        for [kind, namespace, name] in [
            ["VirtualCluster", "team-a", "dev"],
            ["ReplicationRule", "fleet", "shared-settings"],
            ["Seed", "kubermatic", "europe"],
        ] {
            host.delete(kind, namespace, name)?;
            host.wait_until_gone(kind, namespace, name)?;
        }
        for (cluster, kind, namespace) in
            [(host, "Pod", "team-a"), (host, "Service", "team-a"), (remote, "ConfigMap", "apps"), (remote, "Seed", "")]
        {
            eventually_eq(&format!("each {kind} in {namespace:?} to go"), 0, || {
                Ok(cluster.list(kind, namespace)?.len())
            })?;
        }
        Ok(())
    }

    pub(super) fn objects(&self) -> Result<Objects> {
        let mut all = Objects::new();
        for (side, cluster, more) in [("host", &self.host, HOST_KINDS), ("remote", &self.remote, "ResourceBinding")] {
            for kind in KINDS.split_whitespace().chain(more.split(' ')) {
                for mut object in cluster.list(kind, "")? {
                    object["kind"] = kind.into();
                    let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
                    all.insert(format!("{side} {kind} {namespace}/{name}"), object);
                }
            }
        }
        Ok(all)
    }

    /// What `user` has written, and what any controller has written through a kubeconfig.
    pub(super) fn writes(&self, user: &User) -> Result<Vec<Request>> {
        Ok([self.remote.writes(&self.visitor)?, self.host.writes(user)?, self.remote.writes(user)?].concat())
    }

    /// Waits until the controllers have no work and have not written for longer than they put any write off.
    pub(super) fn settle(&self, controllers: &[Binary], user: &User) -> Result<Vec<Request>> {
        eventually("the controllers to come to rest", || {
            let before = self.writes(user)?;
            for controller in controllers {
                let busy = controller.metric("workqueue_depth", &[])?
                    + controller.metric("controller_runtime_active_workers", &[])?;
                ensure!(busy == 0.0, "{} has work", controller.log_path().display());
            }
            std::thread::sleep(std::time::Duration::from_secs(5));
            let after = self.writes(user)?;
            ensure!(after == before, "they have written {} times more", after.len() - before.len());
            Ok(after)
        })
    }
}
