//! Reading and writing objects of one kind.

use http::Method;
use hyper::body::Incoming;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::url::{Query, collection_path, object_path};
use super::{ApiError, Call, Client, Cursor, Details, Page, Reply, Status};
use crate::json::count_nodes;
use crate::{Key, Kind, Selector};

const JSON: &str = "application/json";
const APPLY: &str = "application/apply-patch+yaml";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// Requests for one kind on one cluster.
#[derive(Clone)]
pub struct Api {
    client: Client,
    kind: Kind,
    subresource: Option<&'static str>,
    dry_run: bool,
    strict: bool,
    metadata_only: bool,
}

/// How a patch's body is read. Put `metadata.uid` or `metadata.resourceVersion` in it to make it conditional.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch {
    /// RFC 7386.
    Merge,
    /// RFC 6902.
    Json,
    /// Merges lists by key. Built-in kinds only.
    Strategic,
    /// Forced server-side apply. Without a UID it creates a missing object and takes over a stranger's.
    Apply,
}

/// Conditions and manner of a delete, beside the UID that every delete carries.
#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    /// Delete only this version.
    pub resource_version: Option<String>,
    /// `None` keeps the object's own.
    pub grace_period_seconds: Option<i64>,
    /// Keep the object until its dependents are gone. Otherwise they are collected in the background.
    pub foreground: bool,
}

/// What a delete found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deleted {
    /// The object is gone or terminating.
    Accepted,
    /// Nothing has that name.
    AlreadyGone,
}

impl Api {
    pub(super) fn new(client: Client, kind: Kind) -> Self {
        Self { client, kind, subresource: None, dry_run: false, strict: false, metadata_only: false }
    }

    /// The kind that it addresses.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// The client under it.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Addresses a subresource of each object, such as `binding`.
    #[must_use]
    pub fn subresource(&self, name: &'static str) -> Self {
        Self { subresource: Some(name), ..self.clone() }
    }

    /// Addresses the `status` subresource.
    #[must_use]
    pub fn status(&self) -> Self {
        self.subresource("status")
    }

    /// Has writes checked but not stored.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    /// Has unknown fields refused instead of dropped.
    #[must_use]
    pub fn strict(&self) -> Self {
        Self { strict: true, ..self.clone() }
    }

    /// Asks for only the metadata of objects in answers.
    #[must_use]
    pub fn metadata_only(&self) -> Self {
        Self { metadata_only: true, ..self.clone() }
    }

    /// Reads an object live. `None` means that the server said that this very object does not exist.
    pub async fn get(&self, key: &Key) -> Result<Option<Reply>, ApiError> {
        let path = object_path(&self.kind, key, self.subresource)?;
        self.unless_gone(key, self.call(Call::new(Method::GET, path)).await)
    }

    /// Reads an object live and decodes it.
    pub async fn get_as<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, ApiError> {
        self.get(key).await?.map(|reply| reply.decode()).transpose()
    }

    /// Lists live, in one namespace or all. Items of built-in kinds come without `apiVersion` and `kind`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        labels: &Selector,
    ) -> Result<Vec<T>, ApiError> {
        self.list_with_fields(namespace, labels, &[]).await
    }

    /// Like [`Api::list`], for the objects whose `fields` have the given values.
    pub async fn list_with_fields<T: DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        labels: &Selector,
        fields: &[(&str, &str)],
    ) -> Result<Vec<T>, ApiError> {
        const MAX_PAGES: usize = 2000;
        // Unlike a cache, this holds whole objects.
        const MAX_REMOTE_BYTES: usize = 64 << 20;
        const MAX_REMOTE_NODES: usize = 1_000_000;
        let query = Query::selecting(labels, fields).with("limit", "500");
        let (mut items, mut cursor, mut bytes, mut nodes) = (Vec::new(), Cursor::default(), 0, 0);
        for _ in 0..MAX_PAGES {
            let reply = self.page(namespace, &query.clone().with("continue", cursor.token())).await?;
            if self.client.is_remote() {
                (bytes, nodes) = (bytes + reply.bytes().len(), nodes + count_nodes(reply.bytes()));
                if bytes > MAX_REMOTE_BYTES || nodes > MAX_REMOTE_NODES {
                    let limit = format!("{} MiB or {MAX_REMOTE_NODES} keys and values", MAX_REMOTE_BYTES >> 20);
                    return Err(ApiError::TooLarge(format!("{limit} in a list of {}", self.kind)));
                }
            }
            let page = Page::parse(&reply)?;
            for item in page.items() {
                items.push(crate::json::decode(item)?);
            }
            if !cursor.advance(&page)? {
                return Ok(items);
            }
        }
        Err(ApiError::TooLarge(format!("{MAX_PAGES} pages of {}", self.kind)))
    }

    /// Creates an object; fails if the name is taken. `namespace` is ignored for a cluster-scoped kind.
    pub async fn create(&self, namespace: &str, object: &impl Serialize) -> Result<Reply, ApiError> {
        self.write(Method::POST, collection_path(&self.kind, Some(namespace))?, JSON, encode(object)?).await
    }

    /// Posts to an object's subresource, such as a pod's `binding` or an account's `token`.
    pub async fn post(&self, key: &Key, body: &impl Serialize) -> Result<Reply, ApiError> {
        self.write(Method::POST, object_path(&self.kind, key, self.subresource)?, JSON, encode(body)?).await
    }

    /// Replaces an object. Send what was read, with its resourceVersion, or unknown fields are lost.
    pub async fn replace(&self, key: &Key, object: &impl Serialize) -> Result<Reply, ApiError> {
        self.write(Method::PUT, object_path(&self.kind, key, self.subresource)?, JSON, encode(object)?).await
    }

    /// Patches an object.
    pub async fn patch(&self, key: &Key, how: Patch, body: &impl Serialize) -> Result<Reply, ApiError> {
        let content_type = match how {
            Patch::Merge => "application/merge-patch+json",
            Patch::Json => "application/json-patch+json",
            Patch::Strategic => "application/strategic-merge-patch+json",
            Patch::Apply => APPLY,
        };
        self.write(Method::PATCH, object_path(&self.kind, key, self.subresource)?, content_type, encode(body)?).await
    }

    /// Creates an object by server-side apply, so that later applies can remove its fields.
    /// Fails with `AlreadyExists`, and changes nothing, if the name is taken.
    pub async fn apply_new(&self, key: &Key, object: &Value) -> Result<Reply, ApiError> {
        // The server ignores the version when it creates, and no stored object has version 1: that is the empty store.
        let mut object = object.clone();
        let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
        let metadata = metadata.ok_or_else(|| ApiError::BadRequest(format!("{key} has no metadata")))?;
        metadata.insert("resourceVersion".into(), "1".into());
        self.patch(key, Patch::Apply, &object).await.map_err(|error| {
            if !error.is_conflict() {
                return error;
            }
            let message = format!("{} {:?} already exists", self.kind, key.name);
            let details = Details { name: key.name.clone(), kind: self.kind.plural.clone(), ..Details::default() };
            Status { code: 409, reason: "AlreadyExists".into(), message, details }.into()
        })
    }

    /// Deletes the object if it has this UID. Another UID gives a conflict.
    pub async fn delete(&self, key: &Key, uid: &str, options: &DeleteOptions) -> Result<Deleted, ApiError> {
        if uid.is_empty() {
            return Err(ApiError::BadRequest(format!("refusing to delete {key} without its UID")));
        }
        let body = json!({
            "preconditions": {"uid": uid, "resourceVersion": options.resource_version},
            "gracePeriodSeconds": options.grace_period_seconds,
            "propagationPolicy": if options.foreground { "Foreground" } else { "Background" },
            "dryRun": self.dry_run.then_some(["All"]),
        });
        let call = Call::new(Method::DELETE, object_path(&self.kind, key, None)?).body(JSON, encode(&body)?);
        Ok(self.unless_gone(key, self.call(call).await)?.map_or(Deleted::AlreadyGone, |_| Deleted::Accepted))
    }

    pub(crate) async fn page(&self, namespace: Option<&str>, query: &Query) -> Result<Reply, ApiError> {
        let call = Call::new(Method::GET, query.after(collection_path(&self.kind, namespace)?)).for_page();
        let call = if self.metadata_only { call.accept(METADATA_LIST) } else { call };
        self.client.call(call).await.map_err(|error| self.explain(error))
    }

    pub(crate) async fn watch(&self, namespace: Option<&str>, query: &Query) -> Result<Incoming, ApiError> {
        let call = Call::new(Method::GET, query.after(collection_path(&self.kind, namespace)?));
        let call = if self.metadata_only { call.accept(METADATA) } else { call };
        self.client.stream(call).await.map_err(|error| self.explain(error))
    }

    async fn write(&self, method: Method, path: String, media: &'static str, body: Vec<u8>) -> Result<Reply, ApiError> {
        let only_if = |wanted: bool, value: &'static str| if wanted { value } else { "" };
        let query = Query::default()
            .with("fieldManager", self.client.field_manager())
            .with("force", only_if(media == APPLY, "true"))
            .with("dryRun", only_if(self.dry_run, "All"))
            // By default the server looks for unknown fields only to warn of them, at the cost of a second decoding.
            .with("fieldValidation", if self.strict { "Strict" } else { "Ignore" });
        self.call(Call::new(method, query.after(path)).body(media, body)).await
    }

    async fn call(&self, call: Call) -> Result<Reply, ApiError> {
        let call = if self.metadata_only { call.accept(METADATA) } else { call };
        self.client.call(call).await.map_err(|error| self.explain(error))
    }

    fn explain(&self, mut error: ApiError) -> ApiError {
        if error.code() == Some(404) && !error.is_not_found() {
            let subresource = self.subresource.map(|name| format!("/{name}")).unwrap_or_default();
            return ApiError::NotServed(format!("{}{subresource} ({})", self.kind, self.kind.version));
        }
        if let (ApiError::Status(status), true) = (&mut error, self.kind.is_secret()) {
            status.hide_values();
        }
        error
    }

    fn unless_gone(&self, key: &Key, answer: Result<Reply, ApiError>) -> Result<Option<Reply>, ApiError> {
        let names_it = |status: &Status| status.details.name == key.name && status.details.kind == self.kind.plural;
        match answer {
            Err(error) if error.is_not_found() && error.status().is_some_and(names_it) => Ok(None),
            other => other.map(Some),
        }
    }
}

fn encode(body: &impl Serialize) -> Result<Vec<u8>, ApiError> {
    serde_json::to_vec(body).map_err(|error| ApiError::BadRequest(format!("cannot encode the request: {error}")))
}

impl Query {
    pub(crate) fn selecting(labels: &Selector, fields: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        let escape = |value: &str| value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let fields: Vec<_> =
            fields.iter().map(|(field, value)| format!("{}={}", field.as_ref(), escape(value.as_ref()))).collect();
        Self::default().with("labelSelector", &labels.to_string()).with("fieldSelector", &fields.join(","))
    }
}
