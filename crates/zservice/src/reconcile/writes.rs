//! Every write to a child or to the ZService. Each change or deletion of a child is conditional on the very
//! version in which we saw ourselves as its controller.

use std::sync::Arc;

use common::{ApiError, DeleteOptions, Deleted, Key, Patch, Reply, json};
use serde_json::{Value, json};
use tracing::info;

use super::{Pass, Step, Stop};
use crate::api::marks;
use crate::metrics::CHILD_WRITES;
use crate::plan::merge::{as_map, items, map_at};
use crate::plan::view::Child;
use crate::plan::{Reason, Verdict, drift};
use crate::world::Children;

/// How a kind is created and kept up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    /// By server-side apply, so that later applies can remove fields.
    Applied,
    /// Once, since most of it is immutable.
    Posted,
}

impl Pass<'_> {
    fn child_key(&self, name: &str) -> Key {
        Key::new(&self.key.namespace, name)
    }

    pub(super) fn owns(&self, child: &Child) -> bool {
        child.metadata.is_controlled_by(self.uid)
    }

    pub(super) fn all_owned(&self, store: &Children) -> Vec<Arc<Child>> {
        store.around(self.key).into_iter().filter(|child| self.owns(child)).collect()
    }

    pub(super) fn owned(&self, store: &Children, name: &str) -> Option<Arc<Child>> {
        store.cached(&self.child_key(name)).filter(|child| self.owns(child))
    }

    /// The object of this name, whoever owns it. Absence from the cache proves nothing: it may lag, or the label that
    /// it is filtered by may have been removed.
    pub(super) async fn find(&self, store: &Children, name: &str) -> Step<Option<Arc<Child>>> {
        match self.owned(store, name) {
            Some(child) => Ok(Some(child)),
            None => self.read_live(store, name).await,
        }
    }

    pub(super) async fn read_live(&self, store: &Children, name: &str) -> Step<Option<Arc<Child>>> {
        Ok(store.api.get_as::<Child>(&self.child_key(name)).await?.map(|child| Arc::new(child.compact())))
    }

    pub(super) fn check_owned(&self, store: &Children, child: &Child) -> Step {
        if self.owns(child) {
            return Ok(());
        }
        let owner = match child.metadata.controller() {
            Some(owner) if &*owner.kind == "ZService" && *owner.name == self.key.name => {
                "an earlier ZService of this name".into()
            }
            Some(owner) => format!("{} {}", owner.kind, owner.name),
            None => "someone else".into(),
        };
        let message = format!(
            "{} {} already exists and belongs to {owner}; delete it, or give this ZService another name",
            store.api.kind().kind,
            child.metadata.name
        );
        Err(Stop::Problem(Verdict::stalled(Reason::NameConflict, message)))
    }

    /// Our child of `object`'s name, created from `object` if there is none.
    pub(super) async fn obtain(&mut self, store: &Children, object: &Value, manner: Manner) -> Step<Arc<Child>> {
        let name = name_of(object);
        let had_conflict =
            self.stored.conditions.get("Ready").is_some_and(|c| c.reason == Reason::NameConflict.to_string());
        let may_be_taken = had_conflict || store.cached(&self.child_key(name)).is_some();
        let known = if may_be_taken { self.find(store, name).await? } else { None };
        if let Some(child) = known {
            return self.check_owned(store, &child).map(|()| child);
        }
        // A child that was there may be missing because the ZService was deleted a moment ago.
        if self.stored.revision.is_some() {
            self.confirm().await?;
        }
        let api = store.api.strict();
        let created = match manner {
            Manner::Applied => api.apply_new(&self.child_key(name), object).await,
            Manner::Posted => api.create(&self.key.namespace, object).await,
        };
        match created {
            Ok(reply) => written(store, "create", &reply),
            // The server may object to the content before it notices that the name is taken.
            Err(error) if error.is_already_exists() || error.is_invalid() || error.is_forbidden() => {
                match self.read_live(store, name).await? {
                    Some(child) => self.check_owned(store, &child).map(|()| child),
                    None => Err(refusal(store, name, error)),
                }
            }
            Err(error) => Err(refusal(store, name, error)),
        }
    }

    /// Asks whether `object` could be created, before what it replaces is deleted.
    pub(super) async fn try_out(&self, store: &Children, object: &Value) -> Step {
        match store.api.strict().dry_run().create(&self.key.namespace, object).await {
            Err(error) if !error.is_already_exists() => Err(refusal(store, name_of(object), error)),
            _ => Ok(()),
        }
    }

    pub(super) async fn apply(&self, store: &Children, live: &Child, object: &Value) -> Step<Arc<Child>> {
        match self.patch(store, live, Patch::Apply, object.clone()).await {
            Err(Stop::Problem(verdict)) if drift::is_clash(&verdict.message) => {
                Err(if self.clear_rivals(store, live, object).await? { Stop::Stale } else { Stop::Problem(verdict) })
            }
            outcome => outcome,
        }
    }

    pub(super) async fn patch(&self, store: &Children, live: &Child, how: Patch, mut body: Value) -> Step<Arc<Child>> {
        self.check_owned(store, live)?;
        let meta = &live.metadata;
        map_at(as_map(&mut body), "metadata")
            .extend([("uid".into(), json!(meta.uid)), ("resourceVersion".into(), json!(meta.resource_version))]);
        let reply = store.api.strict().patch(&self.child_key(&meta.name), how, &body).await;
        written(store, "update", &reply.map_err(|error| refusal(store, &meta.name, error))?)
    }

    /// Brings a child back into its cache.
    pub(super) async fn relabel(&self, store: &Children, live: &Child) -> Step<Arc<Child>> {
        self.patch(store, live, Patch::Merge, json!({"metadata": {"labels": {marks::SERVICE: self.key.name}}})).await
    }

    /// Returns whether there were any.
    async fn clear_rivals(&self, store: &Children, live: &Child, object: &Value) -> Step<bool> {
        let key = self.child_key(&live.metadata.name);
        let whole: Value = store.api.get_as(&key).await?.ok_or(Stop::Stale)?;
        let mut operations = drift::clear_rivals(object, &whole);
        if operations.is_empty() {
            return Ok(false);
        }
        operations.push(
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live.metadata.resource_version}),
        );
        let reply = store.api.patch(&key, Patch::Json, &operations).await;
        let reply = reply.map_err(|error| refusal(store, &key.name, error))?;
        written(store, "update", &reply)?;

        // That patch made us a second owner of its fields, which would keep later applies from removing them.
        // The entry is addressed by position, and the Deployment controller's writes can move it.
        let mut whole: Value = reply.decode()?;
        for _ in 0..3 {
            let is_second = |entry: &Value| entry["manager"] == marks::FIELD_MANAGER && entry["operation"] == "Update";
            let entries = items(&whole["metadata"]["managedFields"]);
            let Some(index) = entries.iter().position(is_second) else { break };
            let path = format!("/metadata/managedFields/{index}");
            let removal = json!([
                {"op": "test", "path": "/metadata/uid", "value": live.metadata.uid},
                {"op": "test", "path": path, "value": entries[index]},
                {"op": "remove", "path": path},
            ]);
            whole = match store.api.patch(&key, Patch::Json, &removal).await {
                Err(error) if error.is_invalid() => store.api.get_as(&key).await?.ok_or(Stop::Stale)?,
                reply => reply?.decode()?,
            };
        }
        Ok(true)
    }

    /// With `foreground`, the child stays until its pods are gone.
    pub(super) async fn delete(&mut self, store: &Children, child: &Child, foreground: bool) -> Step {
        self.check_owned(store, child)?;
        let meta = &child.metadata;
        if meta.is_terminating() {
            return Ok(());
        }
        self.confirm().await?;
        let options =
            DeleteOptions { resource_version: Some(meta.resource_version.clone()), foreground, ..Default::default() };
        let outcome = store.api.delete(&self.child_key(&meta.name), &meta.uid, &options).await;
        if outcome.map_err(|error| refusal(store, &meta.name, error))? == Deleted::Accepted {
            count(store, "delete", &meta.name);
        }
        Ok(())
    }

    /// Makes sure that the ZService is still exactly what this pass has read.
    pub(super) async fn confirm(&mut self) -> Step {
        if !self.is_confirmed {
            let live = self.world.zservices.api.metadata_only().get_as::<Child>(self.key).await?;
            live.filter(|live| live.metadata.resource_version == self.resource_version).ok_or(Stop::Stale)?;
            self.is_confirmed = true;
        }
        Ok(())
    }

    pub(super) async fn store_status(&mut self) -> Step {
        if self.stored == self.status {
            return Ok(());
        }
        let change = json::merge_diff(&json!(self.stored), &json!(self.status));
        let patch =
            json!({"metadata": {"resourceVersion": self.resource_version}, "status": change.unwrap_or(json!({}))});
        let reply = self.world.zservices.api.status().patch(self.key, Patch::Merge, &patch).await?;
        self.stored = self.status.clone();
        self.note_own_write(&reply)
    }

    pub(super) async fn store_last_run(&mut self, record: String) -> Step {
        let metadata = json!({"resourceVersion": self.resource_version, "annotations": {marks::LAST_RUN: record}});
        let reply = self.world.zservices.api.patch(self.key, Patch::Merge, &json!({"metadata": metadata})).await?;
        self.last_run_annotation = Some(record);
        self.note_own_write(&reply)
    }

    fn note_own_write(&mut self, reply: &Reply) -> Step {
        self.resource_version.clone_from(&self.world.zservices.cache.record(reply)?.resource_version);
        self.is_confirmed = true;
        Ok(())
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn written(store: &Children, action: &str, reply: &Reply) -> Step<Arc<Child>> {
    let object = store.cache.record(reply)?;
    count(store, action, &object.key.name);
    object.value.clone().map_err(|invalid| ApiError::from(invalid.error).into())
}

fn count(store: &Children, action: &str, name: &str) {
    let kind = store.api.kind().kind.as_str();
    CHILD_WRITES.with_label_values(&[kind, action]).inc();
    info!(kind, child = name, action, "wrote a child");
}

fn refusal(store: &Children, name: &str, error: ApiError) -> Stop {
    let (subject, text) = (format!("{} {name}", store.api.kind().kind), error.to_string());
    // Server-side apply answers an unknown field or a wrong type with status 500.
    if error.is_invalid() || text.contains("failed to create typed patch object") {
        Stop::Problem(Verdict::stalled(Reason::InvalidSpec, format!("{subject} was refused: {text}")))
    } else if error.is_forbidden() {
        Stop::Problem(Verdict::denied(&subject, &text))
    } else if error.is_already_exists() {
        Stop::Stale
    } else {
        match error.into() {
            Stop::Failed(failure) => Stop::Failed(failure.context(format_args!("cannot write {subject}"))),
            stop => stop,
        }
    }
}
