//! ConfigMaps and Secrets. Caches keep a digest of each value, never the value.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    metadata::{Metadata, fields},
    object::{Link, Meta, Object, Strings, digest},
};

/// A ConfigMap or Secret as the API server sends it. No `Debug`: it holds the data.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Content {
    pub metadata: Meta,
    #[serde(rename = "type")]
    pub secret_type: Option<String>,
    pub data: Option<Strings>,
    pub binary_data: Option<Strings>,
    pub immutable: Option<bool>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Summary {
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_type: Option<String>,
    pub data: Strings,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    binary_data: Strings,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    immutable: bool,
}

/// Holds a second copy of a Secret's data.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(crate) fn project(content: Content) -> Object {
    let summary = content.summary();
    let mut meta = content.metadata;
    meta.annotations.remove(LAST_APPLIED);
    Object::summarised(meta, &summary, Vec::new())
}

/// Types that the host's controllers would fill with a host identity, or accept as one, become plain data.
fn host_type(tenant_type: Option<&str>) -> Option<&str> {
    match tenant_type {
        Some("kubernetes.io/service-account-token" | "bootstrap.kubernetes.io/token") => Some("Opaque"),
        other => other,
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Difference {
    None,
    Data,
    /// The host copy cannot be changed into what is wanted.
    Replace,
}

pub(crate) fn difference(tenant: &Object, host: &Object) -> Difference {
    let (tenant, host): (Summary, Summary) = (tenant.spec_or_default(), host.spec_or_default());
    let same_data = tenant.data == host.data && tenant.binary_data == host.binary_data;
    if host_type(tenant.secret_type.as_deref()) != host.secret_type.as_deref() || (host.immutable && !same_data) {
        Difference::Replace
    } else if same_data {
        Difference::None
    } else {
        Difference::Data
    }
}

impl Content {
    fn summary(&self) -> Summary {
        let digests = |data: &Option<Strings>| data.iter().flatten().map(|(k, v)| (k.clone(), digest(v))).collect();
        Summary {
            secret_type: self.secret_type.clone(),
            data: digests(&self.data),
            binary_data: digests(&self.binary_data),
            immutable: self.immutable == Some(true),
        }
    }

    pub(crate) fn for_create(&self, metadata: &Metadata) -> Value {
        let mut body = fields(json!({
            "metadata": metadata.for_create(),
            "type": host_type(self.secret_type.as_deref()),
            "data": self.data,
            "binaryData": self.binary_data,
        }));
        body.retain(|_, value| !value.is_null());
        body.into()
    }

    /// The fields of a merge patch that give `host` this data.
    pub(crate) fn changes(&self, host: &Object) -> Map<String, Value> {
        let stored: Summary = host.spec_or_default();
        let mut patch = Map::new();
        for (field, wanted, stored) in
            [("data", &self.data, &stored.data), ("binaryData", &self.binary_data, &stored.binary_data)]
        {
            let mut changes: Map<String, Value> = stored.keys().map(|key| (key.clone(), Value::Null)).collect();
            for (key, value) in wanted.iter().flatten() {
                if stored.get(key) == Some(&digest(value)) {
                    changes.remove(key);
                } else {
                    changes.insert(key.clone(), value.as_str().into());
                }
            }
            if !changes.is_empty() {
                patch.insert(field.into(), changes.into());
            }
        }
        patch
    }
}

/// How a pod refers to an object of this kind, if it is a ConfigMap or Secret.
pub(crate) fn link(kind: &str, name: &str) -> Option<Link> {
    match kind {
        "ConfigMap" => Some(Link::ConfigMap(name.into())),
        "Secret" => Some(Link::Secret(name.into())),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::wire;

    fn cached(value: Value) -> Object {
        project(wire(value))
    }

    #[test]
    fn the_cache_holds_no_data() {
        let secret =
            cached(json!({"metadata": {"annotations": {LAST_APPLIED: "aHVudGVy"}}, "data": {"k": "aHVudGVy"}}));
        assert!(!format!("{secret:?}").contains("aHVudGVy"));
    }

    #[test]
    fn a_patch_carries_changed_and_removed_keys_only() {
        let host = cached(json!({"data": {"same": "1", "changed": "2", "moved": "3"}}));
        let wanted: Content = wire(json!({"data": {"same": "1", "changed": "4"}, "binaryData": {"moved": "Mw=="}}));
        let expected = json!({"data": {"changed": "4", "moved": null}, "binaryData": {"moved": "Mw=="}});
        assert_eq!(Value::from(wanted.changes(&host)), expected);
    }

    #[test]
    fn copies_are_compared_in_the_form_that_the_host_stores() {
        let opaque = cached(json!({"type": "Opaque"}));
        for (tenant, expected) in [
            (json!({"type": "kubernetes.io/service-account-token", "immutable": true}), Difference::None),
            (json!({"type": "bootstrap.kubernetes.io/token", "data": {"k": "dg=="}}), Difference::Data),
            (json!({"type": "kubernetes.io/tls"}), Difference::Replace),
        ] {
            assert_eq!(difference(&cached(tenant), &opaque), expected);
        }
    }
}
