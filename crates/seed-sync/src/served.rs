//! Questions about which kinds a cluster serves, for kinds that come and go with their CRDs.

use std::time::Duration;

use common::{ApiError, Client, Discovery, Key, Kind};
use serde_json::Value;

use crate::plan::seed::is_terminating;

pub(crate) const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Waits until one of `kinds` is served.
pub(crate) async fn any(client: &Client, kinds: &[Kind]) {
    let discovery = Discovery::new(client);
    let mut reported = None;
    loop {
        for kind in kinds {
            match discovery.resolve(&kind.api_version(), &kind.kind).await {
                Ok(_) => return,
                Err(error) if kinds.first() == Some(kind) && reported.as_ref() != Some(&error) => {
                    tracing::info!(%kind, %error, "a front end waits for its CRDs");
                    reported = Some(error);
                }
                Err(_) => {}
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Finds a kind under whichever version serves it, the server's preferred one first.
pub(crate) async fn in_any_version(client: &Client, group: &str, kind: &str) -> Result<Kind, ApiError> {
    let not_served = || ApiError::NotServed(format!("{kind}.{group}"));
    if !common::selector::is_dns_subdomain(group) {
        return Err(not_served());
    }
    let listing: Value = match client.get_path(&format!("/apis/{group}")).await {
        Err(error) if error.code() == Some(404) => return Err(not_served()),
        answer => answer?.decode()?,
    };
    let discovery = Discovery::new(client);
    for version in crate::plan::object::items(&listing["versions"]).filter_map(|entry| entry["groupVersion"].as_str()) {
        match discovery.resolve(version, kind).await {
            Err(ApiError::NotServed(_)) => {}
            answer => return Ok(answer?.kind.clone()),
        }
    }
    Err(not_served())
}

/// Whether a kind's CRD is being deleted or gone. Its objects then vanish without anybody having meant them to.
pub(crate) async fn is_retiring(client: &Client, kind: &Kind) -> Result<bool, ApiError> {
    Ok(is_crd_terminating(client, kind).await?.unwrap_or(true))
}

/// `None` if the kind seems to be gone, as it also does after a proxy's 404.
pub(crate) async fn is_crd_terminating(client: &Client, kind: &Kind) -> Result<Option<bool>, ApiError> {
    if !kind.group.contains('.') {
        return Ok(Some(false));
    }
    let crds = Kind::cluster_scoped("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
    match client.api(&crds).metadata_only().get_as::<Value>(&Key::cluster_scoped(kind.to_string())).await {
        Ok(Some(crd)) => return Ok(Some(is_terminating(&crd))),
        Err(error) if !error.is_forbidden() => return Err(error),
        _ => {}
    }
    // Discovery needs no right, and a terminating CRD stops offering `create` before its objects are deleted.
    match Discovery::new(client).resolve(&kind.api_version(), &kind.kind).await {
        Err(ApiError::NotServed(_)) => Ok(None),
        answer => answer.map(|served| {
            let offers = |verb: &str| served.verbs.iter().any(|offered| offered == verb);
            Some(offers("deletecollection") && !offers("create"))
        }),
    }
}
