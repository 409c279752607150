//! Checks on pod templates that, in a cluster, the API server makes on the rendered workload.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::plan::merge::items;

pub(super) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The schema of a partial pod template: nothing is required, and any map may hold a directive.
pub(super) fn pod_template_schema() -> Value {
    fn loosen(schema: &mut Value) {
        let Some(fields) = schema.as_object_mut() else { return };
        fields.remove("required");
        if fields.remove("x-kubernetes-int-or-string").is_some() {
            // Built-in kinds also take a quantity such as 0.5.
            fields.insert("type".into(), json!("scalar"));
        }
        if let Some(properties) = fields.get_mut("properties").and_then(Value::as_object_mut) {
            properties.values_mut().for_each(loosen);
            properties.insert("$patch".into(), json!({}));
        }
        for inner in ["items", "additionalProperties"] {
            fields.get_mut(inner).into_iter().for_each(loosen);
        }
    }
    let mut schema = schema_of::<PodTemplateSpec>();
    loosen(&mut schema);
    schema
}

/// Usually a container that was meant to be the main one, under another name.
pub(super) fn containers_without_image(template: &Value) -> impl Iterator<Item = String> {
    let containers = items(&template["spec"]["containers"]);
    let main = containers.first().map_or(&Value::Null, |main| &main["name"]);
    let all = containers.iter().chain(items(&template["spec"]["initContainers"]));
    all.filter(|container| container["image"].is_null()).map(move |container| {
        format!("container {} has no image; only the main container, {main}, is given one", container["name"])
    })
}
