//! Finds where an API server serves a kind.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::client::group_version_path;
use crate::{ApiError, Client, Kind};

/// Many objects of one missing kind should cost one request, not one each.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// A kind that the server serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Served {
    /// Where it is served.
    pub kind: Kind,
    /// Such as `watch`.
    pub verbs: Vec<String>,
    /// Such as `status`.
    pub subresources: Vec<String>,
}

impl Served {
    /// Whether the kind has this subresource.
    pub fn has_subresource(&self, name: &str) -> bool {
        self.subresources.iter().any(|subresource| subresource == name)
    }
}

type Listing = tokio::sync::Mutex<Option<(Instant, Vec<Arc<Served>>)>>;

/// Cached discovery for one cluster. Clones share the cache.
#[derive(Clone)]
pub struct Discovery {
    client: Client,
    by_api_version: Arc<Mutex<HashMap<String, Arc<Listing>>>>,
}

impl Discovery {
    /// Asks nothing until a kind is needed.
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), by_api_version: Arc::default() }
    }

    /// Finds a kind, asking the server again if it is not known. Gives [`ApiError::NotServed`] if it is missing.
    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Served>, ApiError> {
        let listing = self.by_api_version.lock().entry(api_version.to_owned()).or_default().clone();
        let mut listing = listing.lock().await;
        let find = |kinds: &[Arc<Served>]| kinds.iter().find(|served| served.kind.kind == kind).cloned();
        let missing = || ApiError::NotServed(format!("{kind} ({api_version})"));
        if let Some((fetched, kinds)) = listing.as_ref() {
            match find(kinds) {
                Some(served) => return Ok(served),
                None if fetched.elapsed() < MIN_REFRESH_INTERVAL => return Err(missing()),
                None => {}
            }
        }
        let kinds = self.fetch(api_version).await?;
        find(&listing.insert((Instant::now(), kinds)).1).ok_or_else(missing)
    }

    /// Drops what is known of an API version, for when a request shows that it has changed.
    pub fn forget(&self, api_version: &str) {
        self.by_api_version.lock().remove(api_version);
    }

    /// The server's version, such as `v1.34.3`.
    pub async fn server_version(&self) -> Result<String, ApiError> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        let version: Version = self.client.get_path("/version").await?.decode()?;
        Ok(crate::text::truncate(&version.git_version, 64))
    }

    async fn fetch(&self, api_version: &str) -> Result<Vec<Arc<Served>>, ApiError> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resources = match self.client.get_path(&group_version_path(group, version)?).await {
            Err(error) if error.code() == Some(404) => Vec::new(),
            answer => answer?.decode::<APIResourceList>()?.resources,
        };
        let mut subresources = HashMap::<_, Vec<_>>::new();
        for (parent, name) in resources.iter().filter_map(|resource| resource.name.split_once('/')) {
            subresources.entry(parent).or_default().push(name.to_owned());
        }
        let served = |resource: &APIResource| {
            let kind = Kind::namespaced(api_version, &resource.kind, &resource.name);
            Arc::new(Served {
                kind: Kind { namespaced: resource.namespaced, ..kind },
                verbs: resource.verbs.clone(),
                subresources: subresources.remove(resource.name.as_str()).unwrap_or_default(),
            })
        };
        Ok(resources.iter().filter(|resource| !resource.name.contains('/')).map(served).collect())
    }
}
