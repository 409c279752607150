//! What is kept of a source and of a replica. Bodies stay JSON text, which is far smaller than a tree.

use std::collections::BTreeMap;

use common::Key;
use serde::Deserialize;
use serde_json::{Value, json};

use super::guard::{self, Clearance};
use super::marks::{Owner, REPLICA_ANNOTATION, Stamp};
use super::place::Target;
use super::{content, fingerprint};
use crate::api::KindName;

pub(crate) const FIELD_MANAGER: &str = "flotilla-seed-sync";

/// An object on the hub. It has no `Debug`, because it may be a Secret.
#[derive(PartialEq)]
pub(crate) struct Source {
    pub key: Key,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub clearance: Clearance,
    content: Box<str>,
}

impl Source {
    pub(crate) fn new(kind: &KindName, hub: &str, object: Value) -> Self {
        let place = place(kind, &object);
        let is_replica = stamp(&place, &object).is_some_and(|stamp| stamp.hub == hub);
        Self {
            uid: text(&object["metadata"]["uid"]),
            labels: BTreeMap::deserialize(&object["metadata"]["labels"]).unwrap_or_default(),
            clearance: guard::clearance(&place, &object, is_replica),
            content: content::portable(kind, object).to_string().into(),
            key: place.key,
        }
    }

    pub(crate) fn content(&self) -> Value {
        parse(&self.content)
    }
}

/// An object on a spoke at a place that we care about. It may turn out not to be ours.
pub(crate) struct Replica {
    pub uid: String,
    pub resource_version: String,
    pub stamp: Option<Stamp>,
    /// The finalizers that hold it, if it is being deleted.
    pub terminating: Option<Vec<String>>,
    /// The kind and name of its controlling owner.
    pub controller: Option<String>,
    /// The last field manager, other than us, to write it.
    pub rival: Option<String>,
    body: Box<str>,
    owned: Box<str>,
}

impl Replica {
    pub(crate) fn new(kind: &KindName, object: Value) -> Self {
        let metadata = &object["metadata"];
        let managers = items(&metadata["managedFields"]).filter(|entry| entry["subresource"] != "status");
        let (ours, theirs): (Vec<_>, Vec<_>) = managers.partition(|entry| entry["manager"] == FIELD_MANAGER);
        let applied = ours.into_iter().find(|entry| entry["operation"] == "Apply");
        let controller = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true);
        let finalizers = || items(&metadata["finalizers"]).map(text).collect();
        Self {
            uid: text(&metadata["uid"]),
            resource_version: text(&metadata["resourceVersion"]),
            stamp: stamp(&place(kind, &object), &object),
            terminating: metadata["deletionTimestamp"].is_string().then(finalizers),
            controller: controller.map(|owner| format!("{} {}", text(&owner["kind"]), text(&owner["name"]))),
            rival: theirs.into_iter().max_by_key(|entry| entry["time"].as_str()).map(|entry| text(&entry["manager"])),
            owned: applied.map_or_else(|| "{}".into(), |entry| entry["fieldsV1"].to_string().into()),
            body: content::body(object).to_string().into(),
        }
    }

    /// Roughly the bytes that it holds.
    pub(crate) fn weight(&self) -> usize {
        let texts = [&self.uid, &self.resource_version].into_iter().chain(&self.controller).chain(&self.rival);
        let texts = texts.chain(self.terminating.iter().flatten()).map(|text| size_of::<String>() + text.len());
        texts.sum::<usize>() + self.stamp.as_ref().map_or(0, Stamp::weight) + self.body.len() + self.owned.len()
    }

    pub(crate) fn belongs_to(&self, owner: &Owner) -> bool {
        self.stamp.as_ref().is_some_and(|stamp| owner.made(stamp))
    }

    pub(crate) fn body(&self) -> Value {
        parse(&self.body)
    }

    /// The `fieldsV1` of our last apply.
    pub(crate) fn owned_fields(&self) -> Value {
        parse(&self.owned)
    }

    /// Changes with anything that we act on, and so not with the object's status.
    pub(crate) fn fingerprint(&self) -> u64 {
        fingerprint(&(&self.uid, &self.terminating, &self.body, &self.owned))
    }
}

/// Takes the labels, annotations and content of `body` as the object to write at `target`.
pub(crate) fn addressed(mut body: Value, target: &Target) -> Value {
    *member(&mut body, "apiVersion") = json!(target.kind.api_version);
    *member(&mut body, "kind") = json!(target.kind.kind);
    let metadata = member(&mut body, "metadata");
    *member(metadata, "name") = json!(target.key.name);
    if !target.key.namespace.is_empty() {
        *member(metadata, "namespace") = json!(target.key.namespace);
    }
    body
}

/// The member of an object, made if need be. Unlike indexing, this cannot panic.
pub(crate) fn member<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if !parent.is_object() {
        *parent = json!({});
    }
    &mut parent[key]
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) fn key_of(object: &Value) -> Key {
    Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

fn place(kind: &KindName, object: &Value) -> Target {
    Target { kind: kind.clone(), key: key_of(object) }
}

fn stamp(place: &Target, object: &Value) -> Option<Stamp> {
    Stamp::read(object["metadata"]["annotations"][REPLICA_ANNOTATION].as_str()?, place)
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).expect("the text was printed from a value that had been parsed")
}
