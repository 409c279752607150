//! A namespace on a cluster with Karmada's CRDs, and the objects that Karmada would create there.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::{Binary, Cluster, Proxy, User, consistently, eventually, eventually_eq};

pub(crate) const LONG_AGO: &str = "2024-01-01T00:00:00Z";
pub(crate) const CUSTOMIZATION: &str = "ResourceInterpreterCustomization";

pub(crate) fn prepare(cluster: &Cluster) -> Result<()> {
    cluster.install_foreign_crds("karmada")?;
    ["m1", "m2", "m3"].iter().try_for_each(|member| cluster.ensure_namespace(&format!("karmada-es-{member}")))
}

/// `base` with a merge patch applied, in which a null stays a null.
pub(crate) fn with(mut base: Value, patch: Value) -> Value {
    match (&mut base, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (name, change) in changes {
                let merged = with(fields.remove(&name).unwrap_or_default(), change);
                fields.insert(name, merged);
            }
            base
        }
        (_, patch) => patch,
    }
}

pub(crate) fn condition(kind: &str, status: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": "Test", "message": message, "lastTransitionTime": LONG_AGO})
}

pub(crate) fn pod_spec() -> Value {
    json!({"containers": [{"name": "app", "image": "example.com/app"}]})
}

/// The spec of a Deployment or a kind like it.
pub(crate) fn workload_spec() -> Value {
    let labels = json!({"app": "a"});
    json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec()}})
}

/// The status of a member that runs `replicas` pods of the template's first generation.
pub(crate) fn running(replicas: u32) -> Value {
    json!({"replicas": replicas, "generation": 4, "observedGeneration": 4, "resourceTemplateGeneration": 1})
}

pub(crate) fn stays(what: &str, expected: Value, mut read: impl FnMut() -> Result<Value>) -> Result<()> {
    consistently(Duration::from_millis(1200), what, || {
        let found = read()?;
        ensure!(found == expected, "expected {expected}, found {found}");
        Ok(())
    })
}

pub(crate) struct World<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) namespace: String,
}

impl World<'static> {
    pub(crate) fn new() -> Result<Self> {
        World::on(Cluster::shared("karmada", prepare)?)
    }
}

impl<'a> World<'a> {
    pub(crate) fn on(cluster: &'a Cluster) -> Result<Self> {
        Ok(Self { cluster, namespace: cluster.new_namespace("rb")? })
    }

    pub(crate) fn start(&self) -> Result<Binary> {
        Binary::start("rb-status", self.cluster, &["--namespaces", &self.namespace])
    }

    /// Does not wait until it is ready.
    pub(crate) fn start_behind(&self, proxy: &Proxy, args: &[&str]) -> Result<Binary> {
        Binary::spawn(
            "rb-status",
            proxy.url(),
            &User::new_admin()?,
            &[&["--namespaces", &self.namespace], args].concat(),
        )
    }

    /// A template that does not exist yet. Its binding gets the same name.
    pub(crate) fn app(&self, api_version: &str, kind: &str, name: &str) -> App<'a> {
        let (api_version, kind, name) = (api_version.into(), kind.into(), name.into());
        App { cluster: self.cluster, api_version, kind, namespace: self.namespace.clone(), name }
    }

    /// A Deployment that is scheduled to, and runs in, m1, m2 and so on.
    pub(crate) fn deployment(&self, name: &str, replicas: &[u32]) -> Result<App<'a>> {
        let statuses: Vec<_> = replicas.iter().copied().map(running).collect();
        self.app("apps/v1", "Deployment", name).deploy(workload_spec(), &statuses)
    }

    /// The API version of this world's own kinds, which no other test's scripts and webhooks touch.
    pub(crate) fn api_version(&self) -> String {
        format!("{}.example.com/v1", self.namespace)
    }

    pub(crate) fn define(&self, api_version: &str, kind: &str, has_status: bool) -> Result<()> {
        let (group, version) = api_version.split_once('/').context("a custom kind has a group")?;
        let plural = format!("{}s", kind.to_lowercase());
        self.cluster.install_crds(&[json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": version, "served": true, "storage": true,
                    "subresources": if has_status { json!({"status": {}}) } else { json!({}) },
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        })])
    }

    /// A Widget, of this world's own kind, with one member that reports a size of 2.
    pub(crate) fn widget(&self, name: &str, spec: Value) -> Result<App<'a>> {
        self.app(&self.api_version(), "Widget", name).deploy(spec, &[json!({"size": 2})])
    }

    /// Creates or changes the customization that is named after the namespace.
    pub(crate) fn script(&self, api_version: &str, kind: &str, body: &str) -> Result<()> {
        let script = format!("function AggregateStatus(obj, items)\n{body}\nreturn obj end");
        let customization = json!({
            "apiVersion": "config.karmada.io/v1alpha1", "kind": CUSTOMIZATION, "metadata": {"name": self.namespace},
            "spec": {
                "target": {"apiVersion": api_version, "kind": kind},
                "customizations": {"statusAggregation": {"luaScript": script}},
            },
        });
        self.cluster.apply(&customization).map(drop)
    }
}

/// A template, its binding and its Works. The namespace is empty for a cluster-scoped template.
pub(crate) struct App<'a> {
    cluster: &'a Cluster,
    api_version: String,
    kind: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl App<'_> {
    /// Creates everything, with a Work in m1, m2 and so on for each of `statuses`.
    pub(crate) fn deploy(self, spec: Value, statuses: &[Value]) -> Result<Self> {
        let uid = self.create(spec)?["metadata"]["uid"].take();
        let members = &["m1", "m2", "m3"][..statuses.len()];
        members.iter().zip(statuses).try_for_each(|(member, status)| self.add_work(member, status))?;
        self.bind(members, json!({"spec": {"resource": {"uid": uid}}}))?;
        Ok(self)
    }

    fn manifest(&self) -> Value {
        json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": {"namespace": self.namespace, "name": self.name}})
    }

    pub(crate) fn create(&self, spec: Value) -> Result<Value> {
        self.cluster.create(&with(self.manifest(), json!({"spec": spec})))
    }

    /// How the harness names the template's kind.
    pub(crate) fn kind(&self) -> String {
        self.api_version.split_once('/').map_or(self.kind.clone(), |(group, _)| format!("{}.{group}", self.kind))
    }

    fn binding_kind(&self) -> &'static str {
        if self.namespace.is_empty() { "ClusterResourceBinding" } else { "ResourceBinding" }
    }

    /// The permanent ID, which is also the name of the Works.
    pub(crate) fn id(&self) -> String {
        format!("id-{}-{}", self.namespace, self.name)
    }

    pub(crate) fn id_label(&self) -> String {
        format!("{}.karmada.io/permanent-id", self.binding_kind().to_lowercase())
    }

    /// Creates a scheduled binding, with `changes` merged in.
    pub(crate) fn bind(&self, members: &[&str], changes: Value) -> Result<()> {
        let binding = json!({
            "apiVersion": "work.karmada.io/v1alpha2", "kind": self.binding_kind(),
            "metadata": {"namespace": self.namespace, "name": self.name, "labels": {self.id_label(): self.id()}},
            "spec": {
                "resource": {"apiVersion": self.api_version, "kind": self.kind, "namespace": self.namespace, "name": self.name},
                "clusters": clusters(members),
            },
            "status": {"lastScheduledTime": LONG_AGO},
        });
        self.cluster.create(&with(binding, changes)).map(drop)
    }

    pub(crate) fn schedule(&self, members: &[&str]) -> Result<()> {
        self.patch_binding(json!({"spec": {"clusters": clusters(members)}}))
    }

    pub(crate) fn work(&self, member: &str, status: &Value) -> Value {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", &self.api_version));
        let identifier = json!({
            "ordinal": 0, "group": group, "version": version, "kind": self.kind, "resource": "unused",
            "namespace": self.namespace, "name": self.name,
        });
        json!({
            "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work",
            "metadata": {"namespace": format!("karmada-es-{member}"), "name": self.id(), "labels": {self.id_label(): self.id()}},
            "spec": {"workload": {"manifests": [self.manifest()]}},
            "status": {
                "conditions": [condition("Applied", "True", "")],
                "manifestStatuses": [{"identifier": identifier, "health": "Healthy", "status": status}],
            },
        })
    }

    pub(crate) fn add_work(&self, member: &str, status: &Value) -> Result<()> {
        self.cluster.create(&self.work(member, status)).map(drop)
    }

    /// Replaces what a member reports. A JSON patch keeps nulls.
    pub(crate) fn report(&self, member: &str, status: &Value) -> Result<()> {
        let patch = json!([{"op": "add", "path": "/status", "value": self.work(member, status)["status"]}]);
        self.patch_work(member, "/status", patch)
    }

    pub(crate) fn patch_work(&self, member: &str, subresource: &str, patch: Value) -> Result<()> {
        self.cluster
            .patch("Work", &format!("karmada-es-{member}"), &format!("{}{subresource}", self.id()), &patch)
            .map(drop)
    }

    pub(crate) fn delete_work(&self, member: &str) -> Result<()> {
        self.cluster.delete("Work", &format!("karmada-es-{member}"), &self.id()).map(drop)
    }

    pub(crate) fn patch(&self, patch: Value) -> Result<()> {
        self.cluster.patch(&self.kind(), &self.namespace, &self.name, &patch).map(drop)
    }

    pub(crate) fn patch_status(&self, status: Value) -> Result<()> {
        self.cluster.patch_status(&self.kind(), &self.namespace, &self.name, &status).map(drop)
    }

    pub(crate) fn patch_binding(&self, patch: Value) -> Result<()> {
        self.cluster.patch(self.binding_kind(), &self.namespace, &self.name, &patch).map(drop)
    }

    pub(crate) fn patch_binding_status(&self, status: Value) -> Result<()> {
        self.cluster.patch_status(self.binding_kind(), &self.namespace, &self.name, &status).map(drop)
    }

    /// The value at a JSON pointer into the template's status.
    pub(crate) fn status(&self, pointer: &str) -> Result<Value> {
        self.cluster.field(&self.kind(), &self.namespace, &self.name, &format!("/status{pointer}"))
    }

    pub(crate) fn binding_status(&self, pointer: &str) -> Result<Value> {
        self.cluster.field(self.binding_kind(), &self.namespace, &self.name, &format!("/status{pointer}"))
    }

    pub(crate) fn expect(&self, pointer: &str, expected: Value) -> Result<()> {
        eventually_eq(&format!("{}'s status{pointer}", self.name), expected, || self.status(pointer))
    }

    pub(crate) fn expect_binding(&self, pointer: &str, expected: Value) -> Result<()> {
        eventually_eq(&format!("the binding's status{pointer}"), expected, || self.binding_status(pointer))
    }

    /// Waits for the binding to list these clusters, and for this status of its `FullyApplied` condition.
    pub(crate) fn expect_items(&self, members: &[&str], fully_applied: &str) -> Result<()> {
        eventually_eq("the binding's items", json!([members, fully_applied]), || {
            let binding = json!({"status": self.binding_status("")?});
            let items = binding["status"]["aggregatedStatus"].as_array().into_iter().flatten();
            let listed: Vec<_> = items.map(|item| &item["clusterName"]).collect();
            Ok(json!([listed, tests::condition(&binding, "FullyApplied")["status"]]))
        })
    }

    /// The Events of the binding and the template, each as `KIND TYPE REASON: MESSAGE`.
    pub(crate) fn events(&self) -> Result<Vec<String>> {
        let namespace = if self.namespace.is_empty() { "default" } else { &self.namespace };
        let line = |event: &Value| {
            let [kind, level, reason, message] = ["/involvedObject/kind", "/type", "/reason", "/message"]
                .map(|pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default());
            format!("{kind} {level} {reason}: {message}")
        };
        Ok(self.cluster.events(namespace, &self.name)?.iter().map(line).collect())
    }

    pub(crate) fn expect_event(&self, start: &str, text: &str) -> Result<()> {
        eventually(&format!("an Event {start} with {text:?}"), || {
            let events = self.events()?;
            ensure!(events.iter().any(|event| event.starts_with(start) && event.contains(text)), "found {events:?}");
            Ok(())
        })
    }

    /// Waits for a Warning on the template.
    pub(crate) fn expect_warning(&self, text: &str) -> Result<()> {
        self.expect_event(&format!("{} Warning AggregateStatusFailed", self.kind), text)
    }

    pub(crate) fn expect_binding_warning(&self, text: &str) -> Result<()> {
        self.expect_event(&format!("{} Warning AggregateStatusFailed", self.binding_kind()), text)
    }

    pub(crate) fn ensure_no_warning(&self) -> Result<()> {
        let events = self.events()?;
        ensure!(!events.iter().any(|event| event.contains(" Warning ")), "found {events:?}");
        Ok(())
    }
}

fn clusters(members: &[&str]) -> Value {
    members.iter().map(|name| json!({"name": name})).collect()
}
