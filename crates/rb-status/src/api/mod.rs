//! Narrow views of the objects that rb-status reads. Each keeps only the fields in use, and none is ever written back.

pub(crate) mod binding;
pub(crate) mod config;
pub(crate) mod template;
pub(crate) mod work;

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

/// The exact group, version and kind by which a rule is chosen.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TypeName {
    pub(crate) api_version: Box<str>,
    pub(crate) kind: Box<str>,
}

impl TypeName {
    pub(crate) fn group_and_version(&self) -> (&str, &str) {
        self.api_version.split_once('/').unwrap_or(("", &self.api_version))
    }
}

impl fmt::Display for TypeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.api_version, self.kind)
    }
}

/// Names one object. The namespace is empty if it is cluster-scoped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) type_name: TypeName,
    pub(crate) namespace: Box<str>,
    pub(crate) name: Box<str>,
}

impl Identity {
    /// Reads the identity of a whole object, skipping everything else in it.
    pub(crate) fn of<'de, D: serde::Deserializer<'de>>(object: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Header {
            api_version: Box<str>,
            kind: Box<str>,
            metadata: Names,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Names {
            namespace: Option<Box<str>>,
            name: Box<str>,
        }
        let Header { api_version, kind, metadata } = Header::deserialize(object)?;
        let namespace = metadata.namespace.unwrap_or_default();
        Ok(Self { type_name: TypeName { api_version, kind }, namespace, name: metadata.name })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{separator}{}", self.type_name, self.namespace, self.name)
    }
}

/// Which of Karmada's two kinds of binding an object is, or belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Namespaced,
    Cluster,
}

impl Scope {
    pub(crate) const ALL: [Self; 2] = [Self::Namespaced, Self::Cluster];

    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Namespaced => "ResourceBinding",
            Self::Cluster => "ClusterResourceBinding",
        }
    }

    /// The label that a binding shares with its Works.
    pub(crate) fn id_label(self) -> &'static str {
        match self {
            Self::Namespaced => "resourcebinding.karmada.io/permanent-id",
            Self::Cluster => "clusterresourcebinding.karmada.io/permanent-id",
        }
    }
}

/// The values of the two labels that join bindings and Works.
#[derive(Debug, Default, Deserialize, PartialEq)]
pub(crate) struct BindingIds {
    #[serde(rename = "resourcebinding.karmada.io/permanent-id")]
    namespaced: Option<Box<str>>,
    #[serde(rename = "clusterresourcebinding.karmada.io/permanent-id")]
    cluster: Option<Box<str>>,
}

impl BindingIds {
    fn from_labels(labels: &BTreeMap<String, String>) -> Self {
        let [namespaced, cluster] = Scope::ALL.map(|scope| labels.get(scope.id_label()).map(|id| id.as_str().into()));
        Self { namespaced, cluster }
    }

    pub(crate) fn get(&self, scope: Scope) -> Option<&str> {
        let id = match scope {
            Scope::Namespaced => &self.namespaced,
            Scope::Cluster => &self.cluster,
        };
        id.as_deref().filter(|id| !id.is_empty())
    }
}

/// The metadata read from bindings and Works.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Box<str>,
    name: Box<str>,
    labels: Option<BindingIds>,
    deletion_timestamp: Option<Box<str>>,
}
