//! Resource templates: the users' own objects, of any kind, whose status is the end result.

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::TypeName;

/// A template as the cache holds it.
#[derive(Debug)]
pub(crate) struct Template {
    pub(crate) generation: i64,
    /// `spec.type`, the one spec field that a compiled-in rule reads.
    pub(crate) spec_type: Option<Box<str>>,
    pub(crate) status: Option<Box<RawValue>>,
    /// The whole object, kept only where a script or a webhook needs it.
    pub(crate) whole: Option<Box<RawValue>>,
}

/// The parts of a template that compiled-in rules read.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireTemplate {
    metadata: Metadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    generation: i64,
}

#[derive(Deserialize)]
struct TypedSpec {
    r#type: Box<str>,
}

impl From<WireTemplate> for Template {
    fn from(WireTemplate { metadata, spec, status }: WireTemplate) -> Self {
        let spec = spec.and_then(|spec| serde_json::from_str::<TypedSpec>(spec.get()).ok());
        Self { generation: metadata.generation, spec_type: spec.map(|spec| spec.r#type), status, whole: None }
    }
}

impl Template {
    /// Keeps all of a template but its managed fields. Listed objects may lack their type, so it is put back.
    pub(crate) fn keep_whole(mut fields: Map<String, Value>, type_name: &TypeName) -> Self {
        fields.insert("apiVersion".into(), type_name.api_version.as_ref().into());
        fields.insert("kind".into(), type_name.kind.as_ref().into());
        if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        let object = Value::Object(fields);
        Self {
            generation: object["metadata"]["generation"].as_i64().unwrap_or_default(),
            spec_type: object["spec"]["type"].as_str().map(Box::from),
            status: Some(&object["status"])
                .filter(|status| !status.is_null())
                .and_then(|status| to_raw_value(status).ok()),
            whole: to_raw_value(&object).ok(),
        }
    }

    pub(crate) fn parse_status(&self) -> serde_json::Result<Option<Value>> {
        self.status.as_deref().map(|status| serde_json::from_str(status.get())).transpose()
    }

    pub(crate) fn status_text(&self) -> Option<&str> {
        self.status.as_deref().map(RawValue::get)
    }
}
