//! The compact form in which every watched object is cached, on both sides.
//!
//! Metadata is decoded, since every decision reads it. The rest stays JSON text until a reconcile needs it.

use std::collections::BTreeMap;

use common::Key;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::refusal::Refusal;

pub(crate) type Strings = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta {
    #[serde(deserialize_with = "short")]
    pub name: String,
    #[serde(deserialize_with = "short")]
    pub namespace: String,
    #[serde(deserialize_with = "short")]
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "short_values")]
    pub labels: Strings,
    #[serde(deserialize_with = "null_as_default")]
    pub annotations: Strings,
    #[serde(deserialize_with = "null_as_default")]
    pub owner_references: Box<[Owner]>,
    #[serde(deserialize_with = "null_as_default")]
    pub finalizers: Box<[String]>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// Far above what Kubernetes allows. A tenant's server need not check, and names are copied for each use of them.
const MAX_NAME_BYTES: usize = 1024;

fn check_length<E: serde::de::Error>(text: &str) -> Result<(), E> {
    if text.len() > MAX_NAME_BYTES { Err(E::invalid_length(text.len(), &"at most 1024 bytes")) } else { Ok(()) }
}

pub(crate) fn short<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    String::deserialize(input).and_then(|text| check_length(&text).map(|()| text))
}

fn short_values<'de, D: Deserializer<'de>>(input: D) -> Result<Strings, D::Error> {
    let labels: Strings = null_as_default(input)?;
    labels.values().try_for_each(|value| check_length(value)).map(|()| labels)
}

/// An object with a spec and a status, as the API server sends it.
#[derive(Deserialize)]
pub(crate) struct Wire {
    pub metadata: Meta,
    pub spec: Option<Box<RawValue>>,
    pub status: Option<Box<RawValue>>,
}

/// Something that an object points at. Caches index these, to find the objects that a change affects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Link {
    ConfigMap(String),
    Secret(String),
    Claim(String),
    Service(String),
    /// An object of any other kind in the same namespace.
    Other(String),
    Node(String),
    Address(String),
    /// The UID of what an Event is about.
    Subject(String),
    /// The end of the name that a host Event has in the tenant.
    EventId(String),
    /// Marks a pod that has not finished.
    Active,
    /// Its namespace.
    Namespace,
    /// Marks a host object that is the copy of a tenant's.
    Copy,
    /// Marks a host object that comes with a tenant.
    Fixture,
    /// Marks a host object that was made for one pod.
    Attachment,
    /// The tenant pod that a host object was made for.
    Pod(String),
}

impl Link {
    /// What sort of link it is, and to what.
    pub(crate) fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::ConfigMap(name) => ("map", name),
            Self::Secret(name) => ("secret", name),
            Self::Claim(name) => ("claim", name),
            Self::Service(name) => ("service", name),
            Self::Other(name) => ("other", name),
            Self::Node(name) => ("node", name),
            Self::Address(address) => ("address", address),
            Self::Subject(uid) => ("subject", uid),
            Self::EventId(id) => ("event", id),
            Self::Pod(name) => ("pod", name),
            Self::Active => ("active", ""),
            Self::Namespace => ("namespace", ""),
            Self::Copy => ("copy", ""),
            Self::Fixture => ("fixture", ""),
            Self::Attachment => ("attachment", ""),
        }
    }

    /// Whether it is looked for in one namespace, rather than in a whole tenant.
    pub(crate) fn is_namespaced(&self) -> bool {
        use Link::*;
        matches!(self, ConfigMap(_) | Secret(_) | Claim(_) | Service(_) | Other(_) | Pod(_) | Namespace)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Object {
    pub meta: Meta,
    /// The spec, or for kinds without one, what their projection keeps.
    pub spec: Option<Box<RawValue>>,
    pub status: Option<Box<RawValue>>,
    pub links: Box<[Link]>,
    /// The field at fault, if nothing but the metadata could be decoded.
    pub unreadable: Option<Box<str>>,
}

impl From<Wire> for Object {
    fn from(wire: Wire) -> Self {
        Self { meta: wire.metadata, spec: wire.spec, status: wire.status, ..Self::default() }
    }
}

impl Object {
    /// An object that keeps `summary` in place of a spec.
    pub(crate) fn summarised(meta: Meta, summary: &impl Serialize, links: Vec<Link>) -> Self {
        Self { meta, spec: serde_json::value::to_raw_value(summary).ok(), links: links.into(), ..Self::default() }
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(&self.meta.namespace, &self.meta.name)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.meta.labels.get(key).map(String::as_str)
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.meta.annotations.get(key).map(String::as_str)
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub(crate) fn controller(&self) -> Option<&Owner> {
        self.meta.owner_references.iter().find(|owner| owner.controller)
    }

    /// The node that a pod is bound to.
    pub(crate) fn node(&self) -> Option<&str> {
        self.links.iter().find_map(|link| if let Link::Node(name) = link { Some(name.as_str()) } else { None })
    }

    pub(crate) fn spec<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_json::from_str(self.spec.as_deref().map_or("{}", RawValue::get))
            .map_err(|error| Refusal::unsupported(format!("spec cannot be read ({error}); correct it")))
    }

    /// The spec of an object that an API server we trust has validated, or that we summarised ourselves.
    pub(crate) fn spec_or_default<T: DeserializeOwned + Default>(&self) -> T {
        self.spec().unwrap_or_default()
    }

    pub(crate) fn status<T: DeserializeOwned + Default>(&self) -> T {
        self.status.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    /// Whether spec and status are both as in `other`.
    pub(crate) fn same_body(&self, other: &Self) -> bool {
        let same = |a: &Option<Box<RawValue>>, b: &Option<Box<RawValue>>| {
            a.as_deref().map(RawValue::get) == b.as_deref().map(RawValue::get)
        };
        same(&self.spec, &other.spec) && same(&self.status, &other.status)
    }

    /// Roughly the bytes that caching this object takes.
    pub(crate) fn weight(&self) -> usize {
        const FIXED: usize = 1024;
        const PER_ENTRY: usize = 96;
        let Meta { name, namespace, uid, resource_version, labels, annotations, owner_references, .. } = &self.meta;
        let identity = 2 * (name.len() + namespace.len() + uid.len() + resource_version.len());
        let pairs: usize = labels.iter().chain(annotations).map(|(k, v)| PER_ENTRY + k.len() + v.len()).sum();
        let owners = owner_references.iter();
        let owners: usize =
            owners.map(|o| PER_ENTRY + o.api_version.len() + o.kind.len() + o.name.len() + o.uid.len()).sum();
        let body: usize = [&self.spec, &self.status].into_iter().flatten().map(|raw| raw.get().len()).sum();
        let finalizers: usize = self.meta.finalizers.iter().map(|name| PER_ENTRY + name.len()).sum();
        FIXED + identity + pairs + owners + finalizers + body + self.links.len() * PER_ENTRY
    }
}

/// A short fingerprint, to remember a value without storing it.
pub(crate) fn digest(value: &impl Serialize) -> String {
    let mut hash = common::hash::name_hash(&[&serde_json::to_string(value).unwrap_or_default()]);
    hash.truncate(16);
    hash
}

/// `value` as JSON. The types that we pass cannot fail to serialise.
pub(crate) fn to_json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// At most `limit` bytes from the start of `text`.
pub(crate) fn cut(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// `None` for an empty list, which is how the API server stores one.
pub(crate) fn non_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}
