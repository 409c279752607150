//! The clusters that the tests share, and checks that both front ends need.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::{Client, Cluster, consistently, eventually};

/// Long enough for a controller that wrongly acts on an event to have done so.
pub(crate) const A_WHILE: Duration = Duration::from_secs(2);

pub(crate) fn hub() -> Result<&'static Cluster> {
    Cluster::shared("hub", |cluster| {
        cluster.install_own_crds("seed-sync")?;
        cluster.install_foreign_crds("kubermatic")
    })
}

pub(crate) fn east() -> Result<&'static Cluster> {
    Cluster::shared("east", |cluster| cluster.install_foreign_crds("kubermatic"))
}

pub(crate) fn west() -> Result<&'static Cluster> {
    Cluster::shared("west", |cluster| cluster.install_foreign_crds("kubermatic"))
}

/// Waits for an Event about the object `name` with this reason and this text in its message.
pub(crate) fn event(cluster: &Client, namespace: &str, name: &str, reason: &str, text: &str) -> Result<Value> {
    eventually(&format!("the event {reason} with {text:?}"), || {
        let events = cluster.events(namespace, name)?;
        let matches = |event: &&Value| event["reason"] == reason && event["message"].to_string().contains(text);
        events.iter().find(matches).cloned().with_context(|| format!("there are only {events:?}"))
    })
}

/// Checks that nobody writes to or deletes an object for a while.
pub(crate) fn stays(cluster: &Client, kind: &str, object: &Value) -> Result<()> {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    consistently(A_WHILE, "the object is untouched", || {
        let now = cluster.get(kind, text("namespace"), text("name"))?;
        ensure!(now["metadata"]["resourceVersion"] == text("resourceVersion"), "it is now {now}");
        Ok(())
    })
}

pub(crate) fn stays_absent(cluster: &Client, kind: &str, namespace: &str, name: &str) -> Result<()> {
    consistently(A_WHILE, "the object is absent", || {
        ensure!(cluster.find(kind, namespace, name)?.is_none(), "{kind} {name} exists");
        Ok(())
    })
}

pub(crate) fn set_finalizers(cluster: &Client, kind: &str, namespace: &str, name: &str, all: &[&str]) -> Result<Value> {
    cluster.patch(kind, namespace, name, &json!({"metadata": {"finalizers": all}}))
}

/// A CRD for the kind `Widget`, in a group that only the calling test uses.
pub(crate) fn widget_crd(group: &str, spec_schema: &Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec_schema}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

pub(crate) fn any_object() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A condition for `eventually` and `consistently`, which name it in their error.
pub(crate) fn holds(condition: bool) -> Result<()> {
    ensure!(condition, "it is not so");
    Ok(())
}
