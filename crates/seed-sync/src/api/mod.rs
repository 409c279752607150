//! The `flotilla.dev` kinds of rules mode. These types are the source of the CRDs.

#![expect(clippy::duplicated_attributes, reason = "printer columns of one type look like repeats to it")]

mod rule;
mod spoke;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSON};
use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::{rule::*, spoke::*};

pub(crate) const GROUP: &str = "flotilla.dev";
/// Holds a rule or a spoke until its replicas are dealt with.
pub(crate) const FINALIZER: &str = "flotilla.dev/cleanup";
/// Stands for "any namespace" in the lists that status keeps.
pub(crate) const ANY_NAMESPACE: &str = "*";

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![SpokeCluster::crd(), ReplicationRule::crd()];
    for version in crds.iter_mut().flat_map(|crd| &mut crd.spec.versions) {
        let fields = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut()?.properties.as_mut());
        // Tools that follow kstatus take an object without a status for a ready one.
        if let Some(status) = fields.and_then(|fields| fields.get_mut("status")) {
            status.default = Some(JSON(serde_json::json!({"observedGeneration": -1})));
        }
    }
    crds
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum DeletionPolicy {
    Delete,
    Orphan,
}

/// A kind, as a manifest names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KindName {
    /// Group and version, such as `v1` or `apps/v1`.
    #[schemars(length(min = 1, max = 317), pattern(r"^([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*$"))]
    pub api_version: String,
    /// The kind, such as `Secret`.
    #[schemars(length(min = 1, max = 63), pattern(r"^[A-Za-z][-A-Za-z0-9]*$"))]
    pub kind: String,
}

impl KindName {
    pub(crate) fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.to_owned(), kind: kind.to_owned() }
    }

    pub(crate) fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// What stays the same across the versions of a kind.
    pub(crate) fn group_kind(&self) -> (&str, &str) {
        (self.group(), &self.kind)
    }

    /// `Secret`, or `Deployment.apps`.
    pub(crate) fn qualified(&self) -> String {
        match self.group() {
            "" => self.kind.clone(),
            group => format!("{}.{group}", self.kind),
        }
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }

    /// Secrets and ConfigMaps: plain maps of keys, safe to delete and make again.
    pub(crate) fn holds_data(&self) -> bool {
        matches!(self.group_kind(), ("", "Secret" | "ConfigMap"))
    }

    pub(crate) fn is_namespace(&self) -> bool {
        self.group_kind() == ("", "Namespace")
    }

    /// Deleting one of these deletes other objects with it, so they also have to exist first.
    pub(crate) fn cascades(&self) -> bool {
        self.is_namespace() || self.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }
}

const NAMESPACE_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";
const NAME_PATTERN: &str = r"^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$";

fn is_false(value: &bool) -> bool {
    !value
}
