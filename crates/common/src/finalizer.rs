//! Adding and removing one finalizer.
//!
//! Each patch carries the UID and version that were read, so it can neither hit a successor of the same name nor drop
//! a finalizer that someone else just added. A conflict means "read again".

use serde_json::json;

use crate::{Api, ApiError, Cached, Patch, Reply};

/// Adds `finalizer` to `object`, whose finalizers are `current`. `None` means that no write was needed or possible:
/// it is there already, or the object is terminating.
pub async fn add<T>(
    api: &Api,
    object: &Cached<T>,
    current: &[String],
    finalizer: &str,
) -> Result<Option<Reply>, ApiError> {
    if object.terminating || current.iter().any(|name| name == finalizer) {
        return Ok(None);
    }
    write(api, object, current.iter().map(String::as_str).chain([finalizer]).collect()).await.map(Some)
}

/// Removes `finalizer`; call it only when cleanup is done. `None` means that it, or the object, was gone already.
///
/// Do not record the answer in a cache: if this was the last finalizer, the object no longer exists.
pub async fn remove<T>(
    api: &Api,
    object: &Cached<T>,
    current: &[String],
    finalizer: &str,
) -> Result<Option<Reply>, ApiError> {
    let others: Vec<_> = current.iter().map(String::as_str).filter(|name| *name != finalizer).collect();
    if others.len() == current.len() {
        return Ok(None);
    }
    match write(api, object, others).await {
        Err(error) if error.is_not_found() => Ok(None),
        answer => answer.map(Some),
    }
}

async fn write<T>(api: &Api, object: &Cached<T>, finalizers: Vec<&str>) -> Result<Reply, ApiError> {
    let metadata = json!({"uid": object.uid, "resourceVersion": object.resource_version, "finalizers": finalizers});
    api.patch(&object.key, Patch::Merge, &json!({"metadata": metadata})).await
}
