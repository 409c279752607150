//! One namespace, controller and node for each test, on a control plane that all of them share.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::json::{name_of, uid_of};
use tests::{Binary, Cluster, Proxy, SimulatedNode, User, condition, consistently, eventually, eventually_eq, yaml};

pub(crate) fn cluster() -> Result<&'static Cluster> {
    Cluster::shared("zservice", |cluster| {
        cluster.install_own_crds("zservice")?;
        // Nothing here reads endpoints, and they would double the work of the largest test.
        let controllers = "*,-node-lifecycle-controller,-endpoints-controller,-endpointslice-controller";
        cluster.start_controller_manager(&[&format!("--controllers={controllers}")])
    })
}

pub(crate) fn object(kind: &str, namespace: &str, name: &str, spec: &str) -> Result<Value> {
    let metadata = json!({"name": name, "namespace": namespace});
    Ok(json!({"apiVersion": "zelda.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": yaml(spec)?}))
}

pub(crate) struct Site {
    pub cluster: &'static Cluster,
    pub namespace: String,
    pub controller: Option<Binary>,
    pub proxy: Option<Proxy>,
    _node: SimulatedNode,
}

impl Site {
    pub(crate) fn start() -> Result<Self> {
        let mut site = Self::without_controller(&cluster()?.new_namespace("zservice")?)?;
        site.restart()?;
        Ok(site)
    }

    pub(crate) fn behind_proxy() -> Result<Self> {
        let mut site = Self::without_controller(&cluster()?.new_namespace("zservice")?)?;
        site.proxy = Some(Proxy::start(site.cluster)?);
        site.restart()?;
        Ok(site)
    }

    pub(crate) fn without_controller(namespace: &str) -> Result<Self> {
        let cluster = cluster()?;
        cluster.ensure_namespace(namespace)?;
        let node = SimulatedNode::start(cluster, namespace, namespace)?;
        Ok(Self { cluster, namespace: namespace.to_owned(), controller: None, proxy: None, _node: node })
    }

    pub(crate) fn spawn(&self, user: &User, args: &[&str]) -> Result<Binary> {
        let url = self.proxy.as_ref().map_or(self.cluster.url(), Proxy::url);
        let args = [&["--namespaces", &self.namespace, "--max-retry-delay=1s"], args].concat();
        let controller = Binary::spawn("zservice", url, user, &args)?;
        controller.wait_until_ready()?;
        Ok(controller)
    }

    /// Kills the controller.
    pub(crate) fn stop(&mut self) {
        self.controller = None;
    }

    pub(crate) fn restart(&mut self) -> Result<()> {
        self.stop();
        self.controller = Some(self.spawn(&User::new_admin()?, &[])?);
        Ok(())
    }

    pub(crate) fn controller(&self) -> Result<&Binary> {
        self.controller.as_ref().context("the controller is stopped")
    }

    pub(crate) fn proxy(&self) -> Result<&Proxy> {
        self.proxy.as_ref().context("this site has no proxy")
    }

    /// Creates one of our kinds, or replaces its spec.
    pub(crate) fn put(&self, kind: &str, name: &str, spec: &str) -> Result<Value> {
        self.cluster.apply(&object(kind, &self.namespace, name, spec)?)
    }

    pub(crate) fn service(&self, name: &str, spec: &str) -> Result<Value> {
        self.put("ZService", name, spec)
    }

    /// Puts a ZService and waits until it is Ready.
    pub(crate) fn ready_service(&self, name: &str, spec: &str) -> Result<Value> {
        self.service(name, spec)?;
        self.wait_for_reason(name, "Available")
    }

    pub(crate) fn apply(&self, text: &str) -> Result<()> {
        self.cluster.apply_yaml(&self.namespace, text).map(drop)
    }

    /// A merge patch, written as YAML.
    pub(crate) fn patch(&self, kind: &str, name: &str, patch: &str) -> Result<Value> {
        self.cluster.patch(kind, &self.namespace, name, &yaml(patch)?)
    }

    pub(crate) fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.cluster.get(kind, &self.namespace, name)
    }

    pub(crate) fn field(&self, kind: &str, name: &str, pointer: &str) -> Result<Value> {
        self.cluster.field(kind, &self.namespace, name, pointer)
    }

    pub(crate) fn list(&self, kind: &str) -> Result<Vec<Value>> {
        self.cluster.list(kind, &self.namespace)
    }

    pub(crate) fn names(&self, kind: &str) -> Result<Vec<String>> {
        Ok(self.list(kind)?.iter().map(name_of).map(str::to_owned).collect())
    }

    pub(crate) fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.cluster.delete_with(kind, &self.namespace, name, &json!({"propagationPolicy": "Background"})).map(drop)
    }

    pub(crate) fn wait_for(&self, kind: &str, name: &str) -> Result<Value> {
        self.cluster.wait_for(kind, &self.namespace, name)
    }

    pub(crate) fn wait_until_gone(&self, kind: &str, name: &str) -> Result<()> {
        self.cluster.wait_until_gone(kind, &self.namespace, name)
    }

    pub(crate) fn wait_for_field(
        &self,
        kind: &str,
        name: &str,
        pointer: &str,
        expected: impl Into<Value>,
    ) -> Result<()> {
        eventually_eq(&format!("{pointer} of {kind} {name}"), expected.into(), || self.field(kind, name, pointer))
    }

    /// Waits until an object of this name has another UID than `old`.
    pub(crate) fn wait_for_successor(&self, kind: &str, old: &Value) -> Result<Value> {
        eventually(&format!("a new {kind}"), || {
            let new = self.get(kind, name_of(old))?;
            ensure!(uid_of(&new) != uid_of(old), "it is still the old one");
            Ok(new)
        })
    }

    /// Waits until a condition has this reason at the current generation, and checks the kstatus rules.
    pub(crate) fn wait_for_condition(&self, kind: &str, name: &str, type_: &str, reason: &str) -> Result<Value> {
        let object = eventually(&format!("{type_} of {kind} {name} to say {reason}"), || {
            let object = self.get(kind, name)?;
            let is_current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
            ensure!(is_current && condition(&object, type_)["reason"] == reason, "status is {}", object["status"]);
            Ok(object)
        })?;
        let holding = ["Ready", "Reconciling", "Stalled"].map(|type_| condition(&object, type_)["status"] == "True");
        ensure!(holding.iter().filter(|holds| **holds).count() == 1, "not exactly one state: {}", object["status"]);
        Ok(object)
    }

    pub(crate) fn wait_for_reason(&self, name: &str, reason: &str) -> Result<Value> {
        self.wait_for_condition("ZService", name, "Ready", reason)
    }

    /// Waits until a ZService is stalled for this reason with a message that has all the `words`.
    pub(crate) fn wait_for_stall(&self, name: &str, reason: &str, words: &[&str]) -> Result<()> {
        assert_mentions(&self.wait_for_condition("ZService", name, "Stalled", reason)?, words);
        Ok(())
    }

    /// Waits until a ZService says why it is not up to date.
    pub(crate) fn wait_for_lag(&self, name: &str, reason: &str) -> Result<()> {
        let service = self.wait_for_condition("ZService", name, "UpToDate", reason)?;
        assert_eq!(condition(&service, "UpToDate")["status"], "False");
        Ok(())
    }

    /// Waits until the controller has stopped writing, and returns what it wrote as `verb resource name`.
    pub(crate) fn settle(&self) -> Result<Vec<String>> {
        let controller = self.controller()?;
        eventually("an empty queue", || {
            let busy = controller.metric("workqueue_depth", &[])?
                + controller.metric("controller_runtime_active_workers", &[])?;
            ensure!(busy == 0.0 && controller.metric("controller_runtime_reconcile_total", &[])? > 0.0, "it is busy");
            Ok(())
        })?;
        let writes = self.cluster.wait_until_quiet(&controller.user)?;
        Ok(writes.iter().map(|write| format!("{} {} {}", write.verb, write.resource, write.name)).collect())
    }

    pub(crate) fn assert_restart_writes_nothing(&mut self) -> Result<()> {
        self.settle()?;
        self.restart()?;
        assert_eq!(self.settle()?, [""; 0]);
        Ok(())
    }

    /// What admission makes of a plain pod, in a dry run.
    pub(crate) fn try_pod(&self) -> Result<Value> {
        let pod = yaml(
            "{apiVersion: v1, kind: Pod, metadata: {name: probe, labels: {a: b}}, spec: {containers: [{name: a, image: b}]}}",
        )?;
        let path = format!("{}?dryRun=All", self.cluster.path("Pod", &self.namespace, "")?);
        self.cluster.request("POST", &path, Some(("application/json", &pod)))
    }

    /// Waits for a pod of a ZService that has not ended.
    pub(crate) fn live_pod(&self, service: &str) -> Result<Value> {
        eventually(&format!("a pod of {service}"), || {
            let pods = self.cluster.select("Pod", &self.namespace, &format!("zelda.io/service={service}"))?;
            let is_live = |pod: &Value| {
                pod["spec"]["nodeName"].is_string()
                    && matches!(pod["status"]["phase"].as_str(), Some("Pending" | "Running"))
            };
            pods.into_iter().find(is_live).context("there is none")
        })
    }

    /// Sets the status of a pod that the node leaves to the test, given its phase and its main container's state.
    pub(crate) fn set_pod(&self, pod: &Value, phase: &str, state: Value) -> Result<()> {
        let image = &pod["spec"]["containers"][0]["image"];
        let container =
            json!({"name": "main", "image": image, "imageID": "", "ready": false, "restartCount": 0, "state": state});
        let status = json!({"phase": phase, "containerStatuses": [container]});
        self.cluster.patch_status("Pod", &self.namespace, name_of(pod), &status).map(drop)
    }

    /// Lets such a pod succeed.
    pub(crate) fn finish_pod(&self, pod: &Value) -> Result<()> {
        let status = json!({"phase": "Succeeded", "containerStatuses": null});
        self.cluster.patch_status("Pod", &self.namespace, name_of(pod), &status).map(drop)
    }
}

#[track_caller]
pub(crate) fn assert_mentions(object: &Value, words: &[&str]) {
    let message = condition(object, "Ready")["message"].as_str().unwrap_or_default();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

/// Checks for two seconds that `read` keeps giving `expected`.
pub(crate) fn stays<T: PartialEq<E> + std::fmt::Debug, E: std::fmt::Debug>(
    expected: E,
    read: impl Fn() -> Result<T>,
) -> Result<()> {
    consistently(Duration::from_secs(2), "the value stays", || {
        let found = read()?;
        ensure!(found == expected, "expected {expected:?}, found {found:?}");
        Ok(())
    })
}

pub(crate) const IMAGE: &str = "/spec/template/spec/containers/0/image";
pub(crate) const ENV: &str = "/spec/template/spec/containers/0/env";
