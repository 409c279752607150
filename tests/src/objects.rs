//! What `kubectl` would do, on JSON values. Kinds are spelled as for [`Client::path`].

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::json::{text, text_at};
use crate::{Client, Refusal, User, eventually};

const JSON: &str = "application/json";

/// The one object in a YAML or JSON text.
pub fn yaml(text: &str) -> Result<Value> {
    let mut objects = common::manifest::objects(text.as_bytes())?;
    ensure!(objects.len() == 1, "expected one object, found {}", objects.len());
    Ok(objects.remove(0))
}

/// An object's condition of this type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

impl Client {
    fn path_of(&self, object: &Value, name: &str) -> Result<String> {
        let api_version = text_at(object, "/apiVersion");
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        self.path(
            &format!("{}.{version}.{group}", text_at(object, "/kind")),
            text_at(object, "/metadata/namespace"),
            name,
        )
    }

    /// Fails if it does not exist.
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Value> {
        self.request("GET", &self.path(kind, namespace, name)?, None)
    }

    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<Value>> {
        match self.get(kind, namespace, name) {
            Err(error) if Refusal::code_of(&error) == Some(404) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// The value at a JSON pointer in an object, or null.
    pub fn field(&self, kind: &str, namespace: &str, name: &str, pointer: &str) -> Result<Value> {
        Ok(self.get(kind, namespace, name)?.pointer(pointer).cloned().unwrap_or_default())
    }

    pub fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        self.select(kind, namespace, "")
    }

    /// The objects that match a label selector.
    pub fn select(&self, kind: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let path = format!("{}?labelSelector={}", self.path(kind, namespace, "")?, labels.replace(' ', "+"));
        Ok(serde_json::from_value(self.request("GET", &path, None)?["items"].take())?)
    }

    /// Creates an object. Its `status`, if the server drops it, is then written through the subresource.
    pub fn create(&self, object: &Value) -> Result<Value> {
        let created = self.request("POST", &self.path_of(object, "")?, Some((JSON, object)))?;
        self.ensure_status(object, created)
    }

    /// Forced server-side apply, with `status` as for [`Client::create`].
    pub fn apply(&self, object: &Value) -> Result<Value> {
        let path =
            format!("{}?fieldManager=harness&force=true", self.path_of(object, text_at(object, "/metadata/name"))?);
        let applied = self.request("PATCH", &path, Some(("application/apply-patch+yaml", object)))?;
        self.ensure_status(object, applied)
    }

    fn ensure_status(&self, wanted: &Value, stored: Value) -> Result<Value> {
        let Some(status) = wanted.get("status").filter(|status| **status != stored["status"]) else {
            return Ok(stored);
        };
        let path = self.path_of(wanted, &format!("{}/status", text_at(&stored, "/metadata/name")))?;
        self.request("PATCH", &path, Some(("application/merge-patch+json", &json!({"status": status}))))
    }

    /// Applies each object in a YAML text. A `namespace` that is not empty replaces theirs.
    pub fn apply_yaml(&self, namespace: &str, yaml: &str) -> Result<Vec<Value>> {
        let apply = |mut object: Value| {
            if !namespace.is_empty() {
                object["metadata"]["namespace"] = namespace.into();
            }
            self.apply(&object)
        };
        common::manifest::objects(yaml.as_bytes())?.into_iter().map(apply).collect()
    }

    /// Applies a file as it is. A relative path starts at the root of the checkout.
    pub fn apply_file(&self, path: impl AsRef<Path>) -> Result<Vec<Value>> {
        let path = crate::repository().join(path);
        let applied = std::fs::read_to_string(&path).map_err(Into::into).and_then(|yaml| self.apply_yaml("", &yaml));
        applied.with_context(|| format!("applying {}", path.display()))
    }

    /// Replaces an object that was read before.
    pub fn replace(&self, object: &Value) -> Result<Value> {
        self.request("PUT", &self.path_of(object, text_at(object, "/metadata/name"))?, Some((JSON, object)))
    }

    /// An object is sent as a merge patch, an array as a JSON patch.
    pub fn patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Result<Value> {
        let media = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.request("PATCH", &self.path(kind, namespace, name)?, Some((media, patch)))
    }

    pub fn patch_strategic(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Result<Value> {
        let body = Some(("application/strategic-merge-patch+json", patch));
        self.request("PATCH", &self.path(kind, namespace, name)?, body)
    }

    /// Merges `status` into the object's.
    pub fn patch_status(&self, kind: &str, namespace: &str, name: &str, status: &Value) -> Result<Value> {
        self.patch(kind, namespace, &format!("{name}/status"), &json!({"status": status}))
    }

    /// Posts to a subresource, which `name` ends in.
    pub fn post(&self, kind: &str, namespace: &str, name: &str, body: &Value) -> Result<Value> {
        self.request("POST", &self.path(kind, namespace, name)?, Some((JSON, body)))
    }

    pub fn delete(&self, kind: &str, namespace: &str, name: &str) -> Result<Value> {
        self.delete_with(kind, namespace, name, &json!({"propagationPolicy": "Background"}))
    }

    /// Deletes with options, such as `gracePeriodSeconds`.
    pub fn delete_with(&self, kind: &str, namespace: &str, name: &str, options: &Value) -> Result<Value> {
        ensure!(!name.is_empty(), "refusing to delete every {kind}");
        self.request("DELETE", &self.path(kind, namespace, name)?, Some((JSON, options)))
    }

    /// Waits until the object exists, and returns it.
    pub fn wait_for(&self, kind: &str, namespace: &str, name: &str) -> Result<Value> {
        eventually(&format!("{kind} {namespace}/{name}"), || self.get(kind, namespace, name))
    }

    pub fn wait_until_gone(&self, kind: &str, namespace: &str, name: &str) -> Result<()> {
        eventually(&format!("{kind} {namespace}/{name} to go"), || match self.find(kind, namespace, name)? {
            Some(object) => anyhow::bail!("it is there: {}", object["metadata"]),
            None => Ok(()),
        })
    }

    /// The Events in a namespace that are about objects with this name.
    ///
    /// The API server's own are left out: now and then it takes a new Service's address or port for unallocated.
    pub fn events(&self, namespace: &str, name: &str) -> Result<Vec<Value>> {
        let mut events = self.list("Event", namespace)?;
        let is_the_servers =
            |event: &Value| text(&event["reportingComponent"]).ends_with("allocator-repair-controller");
        events.retain(|event| event["involvedObject"]["name"] == name && !is_the_servers(event));
        Ok(events)
    }

    /// Creates the namespace unless it exists.
    pub fn ensure_namespace(&self, name: &str) -> Result<()> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).map(drop)
    }

    /// Creates a namespace that no other test uses, and returns its name.
    pub fn new_namespace(&self, prefix: &str) -> Result<String> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("{prefix}-{}", MADE.fetch_add(1, Ordering::Relaxed));
        self.ensure_namespace(&name)?;
        Ok(name)
    }

    /// Creates or updates a Secret with one key.
    pub fn apply_secret(&self, namespace: &str, name: &str, key: &str, value: &str) -> Result<Value> {
        let data = json!({key: data_encoding::BASE64.encode(value.as_bytes())});
        self.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "data": data}))
    }

    /// Sets a user's RBAC rules in one namespace or, if that is empty, in all. They take a moment to apply.
    pub fn grant(&self, user: &User, namespace: &str, rules: &Value) -> Result<()> {
        self.bind("User", &user.name, namespace, &user.name, rules)
    }

    pub(crate) fn bind(&self, kind: &str, subject: &str, namespace: &str, name: &str, rules: &Value) -> Result<()> {
        const GROUP: &str = "rbac.authorization.k8s.io";
        let (role, version) = (if namespace.is_empty() { "ClusterRole" } else { "Role" }, format!("{GROUP}/v1"));
        let metadata = json!({"namespace": namespace, "name": name});
        self.apply(&json!({"apiVersion": version, "kind": role, "metadata": metadata, "rules": rules}))?;
        self.apply(&json!({
            "apiVersion": version, "kind": format!("{role}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": GROUP, "kind": role, "name": name},
            "subjects": [{"apiGroup": GROUP, "kind": kind, "name": subject}],
        }))?;
        Ok(())
    }
}
