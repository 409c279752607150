//! One object in a cache.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::cache::Projection;
use crate::Key;
use crate::json::{DecodeError, count_nodes, decode, decode_any_size};

/// An object's identity, and the part of it that a controller keeps.
#[derive(Clone, Debug)]
pub struct Cached<T> {
    /// Its namespace and name.
    pub key: Key,
    /// Tells it from earlier and later objects of the same name.
    pub uid: String,
    /// Its version.
    pub resource_version: String,
    /// 0 for kinds that have none.
    pub generation: i64,
    /// Whether it has a deletion timestamp.
    pub terminating: bool,
    /// An object that does not decode still exists, and must never be taken for a deleted one.
    pub value: Result<T, Box<Invalid>>,
}

/// What is known of an object that does not decode.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid {
    /// Its metadata, without managed fields.
    pub meta: ObjectMeta,
    /// The field at fault.
    pub error: DecodeError,
}

impl<T> Cached<T> {
    /// The kept part, if the object decoded.
    pub fn valid(&self) -> Option<&T> {
        self.value.as_ref().ok()
    }

    /// Roughly the bytes that it holds, given those of a value.
    pub(super) fn weight(&self, of_value: fn(&T) -> usize) -> usize {
        const PER_NODE: usize = 48;
        let identity = self.key.namespace.len() + self.key.name.len() + self.uid.len() + self.resource_version.len();
        let of_invalid = |invalid: &Invalid| {
            let meta = serde_json::to_vec(&invalid.meta).unwrap_or_default();
            meta.len() + PER_NODE * count_nodes(&meta)
        };
        identity + self.value.as_ref().map_or_else(|invalid| of_invalid(invalid), of_value)
    }

    pub(super) fn new(head: Head, bytes: &[u8], projection: &Projection<T>) -> Self {
        let value = catch_unwind(AssertUnwindSafe(|| projection.apply(bytes)));
        let value = value.unwrap_or_else(|_| Err(DecodeError::of_whole("could not be processed")));
        let value = value.map_err(|error| {
            // Apart from the rest, whose size may be the fault.
            let meta = decode_any_size::<Envelope<Box<RawValue>>>(bytes);
            let meta: ObjectMeta = meta.and_then(|object| decode(object.metadata.get().as_bytes())).unwrap_or_default();
            Box::new(Invalid { meta: ObjectMeta { managed_fields: None, ..meta }, error })
        });
        Self {
            key: Key::new(head.namespace, head.name),
            uid: head.uid,
            resource_version: head.resource_version,
            generation: head.generation,
            terminating: head.deletion_timestamp.is_some(),
            value,
        }
    }
}

#[derive(Deserialize)]
struct Envelope<M> {
    metadata: M,
}

/// The metadata that the cache itself needs.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Head {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) resource_version: String,
    labels: Option<Box<RawValue>>,
    generation: i64,
    deletion_timestamp: Option<IgnoredAny>,
}

/// What can be known of an object without decoding it.
pub struct Glance<'a>(pub(super) &'a Head);

impl Glance<'_> {
    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        // Labels have no character that JSON escapes.
        serde_json::from_str::<BTreeMap<&str, &str>>(self.0.labels.as_deref()?.get()).ok()?.remove(key)
    }
}

impl Head {
    pub(super) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub(super) fn read(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode_any_size::<Envelope<Self>>(bytes).map(|object| object.metadata)
    }

    /// Reads only the start of an object of a built-in kind, whose metadata ends with its managed fields.
    pub(super) fn skim(bytes: &[u8]) -> Option<Self> {
        static END: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#","managedFields":["#));
        // Custom resources have their keys in alphabetical order.
        let end = bytes.starts_with(br#"{"kind":"#).then(|| END.find(bytes))??;
        let head = Self::read(&[&bytes[..end], b"}}"].concat()).ok()?;
        [&head.name, &head.uid, &head.resource_version].iter().all(|field| !field.is_empty()).then_some(head)
    }
}
