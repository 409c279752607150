//! What the tests share: one host, a pool of tenant clusters, and a pod-syncer between them.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use common::hash::name_hash;
use parking_lot::Mutex;
use serde_json::{Value, json};
pub(crate) use tests::json::{items, name_of, text};
use tests::programs::Version;
use tests::{
    Binary, Cluster, ClusterOptions, Proxy, Request, SimulatedNode, User, condition, eventually, eventually_eq, yaml,
};

/// Long enough for a controller that was going to act to have done so.
pub(crate) const A_WHILE: Duration = Duration::from_millis(1500);

pub(crate) fn host() -> Result<&'static Cluster> {
    let options = ClusterOptions { service_account_admission: true, ..ClusterOptions::default() };
    Cluster::shared_with("host", options, |host| host.install_own_crds("pod-syncer"))
}

/// The entry of a list that has this name, or null.
pub(crate) fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

pub(crate) fn label_key(key: &str) -> String {
    format!("l.flotilla.dev/{}", name_hash(&[key]))
}

/// For closures that poll.
#[track_caller]
pub(crate) fn require(holds: bool) -> Result<()> {
    ensure!(holds, "the condition at {} is false", std::panic::Location::caller());
    Ok(())
}

pub(crate) fn force() -> Value {
    json!({"gracePeriodSeconds": 0})
}

fn unique(prefix: &str) -> String {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}-{}", MADE.fetch_add(1, Ordering::Relaxed))
}

static IDLE: Mutex<Vec<Cluster>> = Mutex::new(Vec::new());

/// A tenant's cluster. A syncer sees all of it, so one test has it at a time.
pub(crate) struct TenantCluster {
    cluster: Option<Cluster>,
    pooled: bool,
}

impl TenantCluster {
    pub(crate) fn lease() -> Result<Self> {
        let idle = IDLE.lock().pop();
        let Some(cluster) = idle else {
            let mut new = Self::own(&[])?;
            new.pooled = true;
            return Ok(new);
        };
        let kinds = "Pod Service EndpointSlice ConfigMap Secret Event Node Lease Ingress NetworkPolicy";
        for kind in kinds.split(' ') {
            for object in cluster.list(kind, "")? {
                let (namespace, name) = (text(&object["metadata"]["namespace"]), name_of(&object));
                if name == "kubernetes" || (namespace == "kube-system" && kind != "Service") {
                    continue;
                }
                if !object["metadata"]["finalizers"].is_null() {
                    cluster.patch(kind, namespace, name, &json!({"metadata": {"finalizers": null}}))?;
                }
                if cluster.find(kind, namespace, name)?.is_some() {
                    cluster.delete_with(kind, namespace, name, &force())?;
                }
            }
        }
        Ok(Self { cluster: Some(cluster), pooled: true })
    }

    /// For a test that changes the cluster for good.
    pub(crate) fn own(flags: &[&str]) -> Result<Self> {
        Self::of_version(Version::chosen_for_tenants()?, flags)
    }

    pub(crate) fn of_version(version: Option<Version>, flags: &[&str]) -> Result<Self> {
        let apiserver_args = flags.iter().map(ToString::to_string).collect();
        let options = ClusterOptions { service_account_admission: true, apiserver_args };
        Ok(Self { cluster: Some(Cluster::start_version(version, options)?), pooled: false })
    }

    /// Does what a controller manager would for a namespace.
    pub(crate) fn prepare(&self, namespace: &str) -> Result<()> {
        self.ensure_namespace(namespace)?;
        let objects = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}\n---\n\
            {apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt}, data: {ca.crt: the tenant's}}";
        self.apply_yaml(namespace, objects).map(drop)
    }
}

impl Deref for TenantCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster.as_ref().expect("it is taken only when dropped")
    }
}

impl Drop for TenantCluster {
    fn drop(&mut self) {
        IDLE.lock().extend(self.cluster.take().filter(|_| self.pooled));
    }
}

/// A tenant, one of its namespaces, and its place on the host.
pub(crate) struct Tenant {
    pub host: &'static Cluster,
    /// The host namespace.
    pub home: String,
    /// Of the `VirtualCluster`.
    pub name: String,
    pub id: String,
    /// The tenant namespace that the test works in.
    pub ns: String,
    /// Who pod-syncer is in the tenant.
    pub user: User,
    /// Stands between pod-syncer and the tenant.
    pub proxy: Proxy,
    pub cluster: TenantCluster,
}

impl Tenant {
    pub(crate) fn new(home: &str, name: &str, cluster: TenantCluster, ns: &str) -> Result<Self> {
        Self::on(host()?, home, name, cluster, ns)
    }

    fn on(host: &'static Cluster, home: &str, name: &str, cluster: TenantCluster, ns: &str) -> Result<Self> {
        let (user, proxy) = (User::new_admin()?, Proxy::start(&cluster)?);
        cluster.prepare(ns)?;
        host.apply_secret(home, &format!("{name}-kubeconfig"), "kubeconfig", &user.kubeconfig(proxy.url()))?;
        let id = name_hash(&[home, name]);
        Ok(Self { host, home: home.into(), name: name.into(), id, ns: ns.into(), user, proxy, cluster })
    }

    /// Creates the `VirtualCluster`, with these further spec fields in YAML.
    pub(crate) fn declare(&self, spec: &str) -> Result<()> {
        let mut spec = yaml(&format!("{{kubeconfigSecretRef: {{}}, {spec}}}"))?;
        spec["kubeconfigSecretRef"]["name"] = format!("{}-kubeconfig", self.name).into();
        let metadata = json!({"namespace": self.home, "name": self.name});
        let object = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "VirtualCluster", "metadata": metadata, "spec": spec});
        self.host.create(&object).map(drop)
    }

    /// Merges fields into the spec, and waits until pod-syncer has seen them.
    pub(crate) fn configure(&self, spec: Value) -> Result<()> {
        let generation = self.edit(json!({"spec": spec}))?["metadata"]["generation"].clone();
        eventually_eq("the spec to be observed", generation, || {
            Ok(self.declared()?["status"]["observedGeneration"].clone())
        })
    }

    pub(crate) fn edit(&self, patch: Value) -> Result<Value> {
        self.host.patch("VirtualCluster", &self.home, &self.name, &patch)
    }

    pub(crate) fn declared(&self) -> Result<Value> {
        self.host.get("VirtualCluster", &self.home, &self.name)
    }

    /// Waits for a condition to have this reason, and returns it.
    pub(crate) fn reports(&self, type_: &str, reason: &str) -> Result<Value> {
        eventually(&format!("{type_} with the reason {reason}"), || {
            let found = condition(&self.declared()?, type_).clone();
            ensure!(found["reason"] == reason, "it is {found}");
            Ok(found)
        })
    }

    pub(crate) fn ready(&self) -> Result<()> {
        self.reports("Ready", "Synced").map(drop)
    }

    /// Sets the token at the end of a condition's message.
    pub(crate) fn confirm(&self, condition: &Value) -> Result<()> {
        let token = text(&condition["message"]).rsplit_once("flotilla.dev/confirm=").context("no token")?.1;
        self.edit(json!({"metadata": {"annotations": {"flotilla.dev/confirm": token}}})).map(drop)
    }

    /// Applies YAML in the tenant; `apiVersion` may be left out for the core group.
    pub(crate) fn apply(&self, objects: &str) -> Result<Value> {
        apply_in(&self.cluster, &self.ns, objects)
    }

    /// Creates a pod with one container, `app`. `more` is a YAML merge patch of the pod; `container` of that container.
    pub(crate) fn pod_with(&self, name: &str, container: &str, more: &str) -> Result<Value> {
        let mut app = json!({"name": "app", "image": "app:1"});
        merge(&mut app, yaml(&format!("{{name: app, {container}}}"))?);
        let mut pod = json!({"metadata": {"namespace": self.ns, "name": name}, "spec": {"containers": [app]}});
        merge(&mut pod, yaml(&format!("{{apiVersion: v1, kind: Pod, {more}}}"))?);
        self.cluster.create(&pod)
    }

    pub(crate) fn pod(&self, name: &str) -> Result<Value> {
        self.pod_with(name, "", "")
    }

    pub(crate) fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.cluster.get(kind, &self.ns, name)
    }

    pub(crate) fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        self.cluster.patch_strategic(kind, &self.ns, name, &patch)
    }

    pub(crate) fn delete(&self, kind: &str, name: &str) -> Result<Value> {
        self.cluster.delete(kind, &self.ns, name)
    }

    pub(crate) fn gone(&self, kind: &str, name: &str) -> Result<()> {
        self.cluster.wait_until_gone(kind, &self.ns, name)
    }

    /// Waits for a value in a tenant object.
    pub(crate) fn shows(&self, kind: &str, name: &str, pointer: &str, expected: impl Into<Value>) -> Result<()> {
        eventually_eq(&format!("{pointer} of {name}"), expected.into(), || {
            self.cluster.field(kind, &self.ns, name, pointer)
        })
    }

    pub(crate) fn running(&self, name: &str) -> Result<Value> {
        self.shows("Pod", name, "/status/phase", "Running")?;
        self.get("Pod", name)
    }

    /// Waits for a pod's condition to have this status, and returns it.
    pub(crate) fn pod_condition(&self, name: &str, type_: &str, status: impl Into<Value>) -> Result<Value> {
        let status = status.into();
        eventually(&format!("{type_} of {name} to be {status}"), || {
            let found = condition(&self.get("Pod", name)?, type_).clone();
            ensure!(found["status"] == status, "it is {found}");
            Ok(found)
        })
    }

    /// Waits for an Event with this reason, and returns it.
    pub(crate) fn event(&self, name: &str, reason: &str) -> Result<Value> {
        eventually(&format!("the Event {reason} about {name}"), || {
            let events = self.cluster.events(&self.ns, name)?;
            events
                .iter()
                .find(|event| event["reason"] == reason)
                .cloned()
                .with_context(|| format!("there are {events:?}"))
        })
    }

    /// The host name of a copy, worked out apart from the product. Names in these tests start with a letter.
    pub(crate) fn host_name_in(&self, namespace: &str, name: &str) -> String {
        let stem: String = format!("{name}-{namespace}").replace('.', "-").chars().take(36).collect();
        format!("{}-{}", stem.trim_end_matches('-'), name_hash(&[&self.id, "", namespace, name]))
    }

    pub(crate) fn host_name(&self, name: &str) -> String {
        self.host_name_in(&self.ns, name)
    }

    /// Waits for a copy, and returns it.
    pub(crate) fn copy(&self, kind: &str, name: &str) -> Result<Value> {
        self.host.wait_for(kind, &self.home, &self.host_name(name))
    }

    pub(crate) fn find_copy(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        self.host.find(kind, &self.home, &self.host_name(name))
    }

    pub(crate) fn copy_gone(&self, kind: &str, name: &str) -> Result<()> {
        self.host.wait_until_gone(kind, &self.home, &self.host_name(name))
    }

    /// Waits for a value in a copy.
    pub(crate) fn copy_shows(&self, kind: &str, name: &str, pointer: &str, expected: impl Into<Value>) -> Result<()> {
        let read = || self.host.field(kind, &self.home, &self.host_name(name), pointer);
        eventually_eq(&format!("{pointer} of the copy of {name}"), expected.into(), read)
    }

    /// Waits for a copy with another UID than `old`.
    pub(crate) fn new_copy(&self, kind: &str, name: &str, old: &Value) -> Result<Value> {
        eventually("a new copy", || {
            self.find_copy(kind, name)?
                .filter(|new| new["metadata"]["uid"] != old["metadata"]["uid"])
                .context("there is none")
        })
    }

    /// `name` may end in a subresource.
    pub(crate) fn patch_copy(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        let (name, subresource) = name.split_at(name.find('/').unwrap_or(name.len()));
        self.host.patch_strategic(kind, &self.home, &(self.host_name(name) + subresource), &patch)
    }

    pub(crate) fn delete_copy(&self, kind: &str, name: &str, options: Value) -> Result<Value> {
        self.host.delete_with(kind, &self.home, &self.host_name(name), &options)
    }

    /// All of the tenant's host objects of a kind.
    pub(crate) fn on_host(&self, kind: &str) -> Result<Vec<Value>> {
        self.host.select(kind, &self.home, &format!("flotilla.dev/tenant={}", self.id))
    }

    /// The UIDs of its host pods that are not being deleted.
    pub(crate) fn live_host_pods(&self) -> Result<Vec<Value>> {
        let live = self.on_host("Pod")?.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        Ok(live.map(|pod| pod["metadata"]["uid"].clone()).collect())
    }

    /// Creates a host Node that is ready and runs nothing.
    pub(crate) fn host_node(&self, labels: Value) -> Result<String> {
        let (name, room) = (unique("node"), json!({"cpu": "8", "pods": "100"}));
        let status =
            json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
        self.host.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}))?;
        Ok(name)
    }

    /// Plays the host's scheduler.
    pub(crate) fn bind_copy(&self, name: &str, node: &str) -> Result<()> {
        bind(self.host, &self.home, name_of(&self.copy("Pod", name)?), node)
    }

    /// Plays the host's scheduler and kubelet, which then does nothing more for the pod.
    pub(crate) fn start_copy(&self, name: &str, node: &str) -> Result<()> {
        self.bind_copy(name, node)?;
        let time = "2026-01-01T00:00:00Z";
        let app = json!({"name": "app", "image": "app:1", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {"startedAt": time}}});
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let status =
            json!({"phase": "Running", "startTime": time, "containerStatuses": [app], "conditions": conditions});
        self.patch_copy("Pod", &format!("{name}/status"), json!({"status": status})).map(drop)
    }
}

pub(crate) fn bind(cluster: &Cluster, namespace: &str, name: &str, node: &str) -> Result<()> {
    let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": node}});
    cluster.post("Pod", namespace, &format!("{name}/binding"), &binding).map(drop)
}

/// Returns the last object.
pub(crate) fn apply_in(cluster: &Cluster, namespace: &str, objects: &str) -> Result<Value> {
    let mut last = Value::Null;
    for given in objects.split("\n---") {
        let mut object = json!({"apiVersion": "v1", "metadata": {"namespace": namespace}});
        merge(&mut object, yaml(given)?);
        last = cluster.apply(&object)?;
    }
    Ok(last)
}

fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            more.into_iter().for_each(|(field, value)| merge(base.entry(field).or_insert(Value::Null), value));
        }
        (base, more) => *base = more,
    }
}

/// A tenant and the pod-syncer that serves its host namespace. It dereferences to the tenant.
pub(crate) struct World {
    // First, so that it stops before its tenant's cluster goes back to the pool.
    pub syncer: Binary,
    flags: Vec<String>,
    tenant: Tenant,
}

impl Deref for World {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

impl World {
    /// With these spec fields, and ready.
    pub(crate) fn new(spec: &str) -> Result<Self> {
        Self::with_flags(spec, &[])
    }

    pub(crate) fn with_flags(spec: &str, flags: &[&str]) -> Result<Self> {
        let world = Self::undeclared(TenantCluster::lease()?, flags)?;
        world.declare(spec)?;
        world.ready()?;
        Ok(world)
    }

    pub(crate) fn undeclared(cluster: TenantCluster, flags: &[&str]) -> Result<Self> {
        Self::undeclared_on(host()?, cluster, flags)
    }

    pub(crate) fn undeclared_on(host: &'static Cluster, cluster: TenantCluster, flags: &[&str]) -> Result<Self> {
        let home = host.new_namespace("home")?;
        let tenant = Tenant::on(host, &home, "dev", cluster, &unique("shop"))?;
        let flags = ["--namespaces", "{home}"].iter().chain(flags).map(|flag| flag.replace("{home}", &home));
        let flags: Vec<String> = flags.collect();
        let syncer = Binary::start("pod-syncer", tenant.host, &flags.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(Self { syncer, flags, tenant })
    }

    /// Another process with the same flags, which reaches the host at `url`.
    pub(crate) fn replica(&self, url: &str) -> Result<Binary> {
        let flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        let syncer = Binary::spawn("pod-syncer", url, &User::new_admin()?, &flags)?;
        syncer.wait_until_ready()?;
        Ok(syncer)
    }

    /// Kills pod-syncer, does `meanwhile`, and starts another.
    pub(crate) fn restart(&mut self, meanwhile: impl FnOnce(&Tenant) -> Result<()>) -> Result<()> {
        self.syncer.kill()?;
        meanwhile(&self.tenant)?;
        self.syncer = self.replica(self.host.url())?;
        Ok(())
    }

    /// Has pod-syncer reach the host through a proxy from now on.
    pub(crate) fn proxy_host(&mut self) -> Result<Proxy> {
        let proxy = Proxy::start(self.host)?;
        self.syncer.kill()?;
        self.syncer = self.replica(proxy.url())?;
        self.syncing()?;
        Ok(proxy)
    }

    /// Waits until this very process has the tenant ready; the status may be an earlier one's.
    pub(crate) fn syncing(&self) -> Result<()> {
        let tenant = format!("{}/{}", self.home, self.name);
        eventually_eq("the tenant to be ready", 1.0, || {
            self.syncer.metric("flotilla_pod_syncer_tenant_ready", &[("tenant", &tenant)])
        })
    }

    /// A scheduler and kubelet for the host namespace, and the node's name.
    pub(crate) fn kubelet(&self) -> Result<(SimulatedNode, String)> {
        let name = unique("node");
        Ok((SimulatedNode::start(self.host, &name, &self.home)?, name))
    }

    /// A second tenant in the same host namespace, with a namespace of the same name.
    pub(crate) fn neighbour(&self, spec: &str) -> Result<Tenant> {
        self.neighbour_on(TenantCluster::lease()?, spec)
    }

    pub(crate) fn neighbour_on(&self, cluster: TenantCluster, spec: &str) -> Result<Tenant> {
        let neighbour = Tenant::new(&self.home, "prod", cluster, &self.ns)?;
        neighbour.declare(spec)?;
        neighbour.ready()?;
        Ok(neighbour)
    }

    /// Every write of this process to the host, and of any to the tenant. Events count; node leases do not.
    pub(crate) fn writes(&self) -> Result<Vec<Request>> {
        let mut all = [self.host.requests(&self.syncer.user)?, self.cluster.requests(&self.user)?].concat();
        all.retain(|request| {
            request.is_write() || (request.resource == "events" && ["create", "patch"].contains(&&*request.verb))
        });
        Ok(all)
    }

    /// Waits until nothing is written any more and the status has caught up, and returns the writes so far.
    pub(crate) fn settle(&self) -> Result<Vec<Request>> {
        self.settle_apart_from(|_| false)
    }

    pub(crate) fn settle_apart_from(&self, ignored: impl Fn(&Request) -> bool) -> Result<Vec<Request>> {
        let writes = || self.writes().map(|all| all.into_iter().filter(|write| !ignored(write)).collect::<Vec<_>>());
        eventually("the writes to stop", || {
            let before = writes()?;
            std::thread::sleep(3 * A_WHILE);
            ensure!(writes()? == before, "they go on");
            Ok(before)
        })
    }
}
