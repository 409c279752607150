//! StorageClasses: which of the host's a tenant may use, and under which names it sees them.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::DRIVER;
use crate::{
    api::ClassMapping,
    plan::{
        marks::{self, Identity},
        object::{Meta, Object},
        refusal::Refusal,
        settings::Settings,
    },
};

const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
const WAS_DEFAULT: &str = "storageclass.beta.kubernetes.io/is-default-class";

#[derive(Deserialize)]
pub(crate) struct WireClass {
    metadata: Meta,
    #[serde(flatten)]
    class: Class,
}

/// What a tenant is told of a class. Its parameters may name the host's Secrets and servers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Class {
    allow_volume_expansion: Option<bool>,
    volume_binding_mode: Option<String>,
    is_default: bool,
}

pub(crate) fn project(WireClass { mut metadata, mut class }: WireClass) -> Object {
    let annotations = &mut metadata.annotations;
    class.is_default = [IS_DEFAULT, WAS_DEFAULT].iter().any(|key| annotations.get(*key).is_some_and(|is| is == "true"));
    annotations.retain(|key, _| marks::is_our_key(key));
    Object::summarised(metadata, &class, Vec::new())
}

/// The classes that a tenant may name.
pub(crate) struct Offer {
    /// With the default under the name that the tenant sees.
    mapping: ClassMapping,
    /// By the tenant's name; only those that the host has.
    pub classes: BTreeMap<String, Class>,
}

impl Offer {
    pub(crate) fn new(settings: &Settings, on_host: &[Arc<Object>]) -> Self {
        let mut mapping = settings.spec.classes.storage.clone();
        // Among several defaults, the host takes the newest and then the first by name.
        let age = |class: &Object| {
            (std::cmp::Reverse::<Option<Timestamp>>(class.meta.creation_timestamp), class.meta.name.clone())
        };
        let defaults = on_host.iter().filter(|class| class.spec_or_default::<Class>().is_default);
        let hosts_default = defaults.min_by_key(|class| age(class)).map(|class| class.meta.name.clone());
        let default = mapping.force.clone().or(mapping.default.clone()).or(hosts_default).map(|host_name| {
            let mapped = mapping.map.iter().find(|(_, mapped)| **mapped == host_name).map(|(name, _)| name.clone());
            let mut name = mapped.unwrap_or(host_name.clone());
            while *mapping.map.entry(name.clone()).or_insert(host_name.clone()) != host_name {
                name += "-default";
            }
            name
        });
        let shown = mapping.map.iter().filter_map(|(name, host_name)| {
            let host_name = mapping.force.as_ref().unwrap_or(host_name);
            let class: Class = on_host.iter().find(|class| class.meta.name == *host_name)?.spec_or_default();
            Some((name.clone(), Class { is_default: default.as_ref() == Some(name), ..class }))
        });
        Self { classes: shown.collect(), mapping }
    }

    /// `None` leaves the choice to the host.
    pub(super) fn host_class(&self, name: Option<&str>) -> Result<Option<String>, Refusal> {
        crate::plan::settings::host_class(&self.mapping, name, "spec.storageClassName", "storage")
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    None,
    Patch(Value),
    /// The binding mode cannot be changed.
    Replace,
}

impl Class {
    /// For a class that is no longer offered, but that claims still need in order to grow.
    pub(crate) fn withdrawn(shown: &Object) -> Self {
        Self { is_default: false, ..shown.spec_or_default() }
    }

    pub(crate) fn for_create(&self, identity: &Identity, name: &str) -> Value {
        let annotations = self.is_default.then(|| json!({IS_DEFAULT: "true"}));
        json!({
            "metadata": {"name": name, "labels": {marks::TENANT: identity.id}, "annotations": annotations},
            "provisioner": DRIVER,
            "allowVolumeExpansion": self.allow_volume_expansion,
            "volumeBindingMode": self.volume_binding_mode,
        })
    }

    pub(crate) fn change_of(&self, shown: &Object) -> Change {
        let shown: Self = shown.spec_or_default();
        if shown.volume_binding_mode != self.volume_binding_mode {
            Change::Replace
        } else if shown == *self {
            Change::None
        } else {
            let annotations = json!({IS_DEFAULT: self.is_default.then_some("true"), WAS_DEFAULT: null});
            Change::Patch(
                json!({"metadata": {"annotations": annotations}, "allowVolumeExpansion": self.allow_volume_expansion}),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{settings, wire};

    fn offer(mapping: Value) -> Offer {
        let class = |name: &str, default: &str, year: u32| {
            let created = format!("{year}-01-01T00:00:00Z");
            let metadata = json!({"name": name, "creationTimestamp": created, "annotations": {IS_DEFAULT: default}});
            Arc::new(project(wire(json!({"metadata": metadata}))))
        };
        let on_host = [class("old", "true", 2020), class("standard", "true", 2021), class("ssd", "false", 2022)];
        Offer::new(&settings(json!({"classes": {"storage": mapping}})), &on_host)
    }

    #[test]
    fn the_tenant_sees_mapped_classes_and_one_default() {
        for (mapping, shown, default, on_host) in [
            (json!({}), vec!["standard"], "standard", "standard"),
            (json!({"map": {"fast": "ssd", "gone": "none"}}), vec!["fast", "standard"], "standard", "standard"),
            (json!({"map": {"fast": "ssd"}, "default": "ssd"}), vec!["fast"], "fast", "ssd"),
            (json!({"map": {"standard": "ssd"}}), vec!["standard", "standard-default"], "standard-default", "standard"),
            (json!({"map": {"slow": "old"}, "force": "ssd"}), vec!["slow", "ssd"], "ssd", "ssd"),
        ] {
            let offer = offer(mapping);
            assert_eq!(offer.classes.keys().collect::<Vec<_>>(), shown);
            assert_eq!(
                offer.classes.iter().filter(|(_, class)| class.is_default).map(|(name, _)| name).collect::<Vec<_>>(),
                [default]
            );
            assert_eq!(offer.host_class(Some(default)), Ok(Some(on_host.into())));
        }
    }

    #[test]
    fn a_host_class_that_is_not_offered_is_refused() {
        assert!(offer(json!({})).host_class(Some("ssd")).is_err());
        assert!(offer(json!({"default": "ssd"})).host_class(Some("standard")).is_err());
        assert_eq!(offer(json!({})).host_class(None), Ok(None));
    }
}
