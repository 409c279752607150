//! A tenant's spec from a file. No API server has checked it, so a misspelt field is an error here.

use serde_json::{Map, Value, json};

use super::object::to_json;
use crate::api::VirtualClusterSpec;

/// `document` is a `VirtualCluster`, or its spec. `secret` replaces the Secret's name in it.
pub(crate) fn read(mut document: Value, secret: &str) -> Result<VirtualClusterSpec, String> {
    if let Some(kind) = document.get("kind").filter(|kind| *kind != "VirtualCluster") {
        return Err(format!("it holds a {kind}; expected a VirtualCluster or its spec"));
    }
    if document.get("kind").is_some() || document.get("spec").is_some() {
        document = document.get_mut("spec").map(Value::take).unwrap_or_default();
    }
    // Dropped like any other null, a label without a value would open every node.
    for pointer in ["/nodes/selector", "/nodes/selector/matchLabels"] {
        let mut labels = document.pointer(pointer).and_then(Value::as_object).into_iter().flatten();
        if let Some((key, _)) =
            labels.find(|(key, value)| value.is_null() && !["matchLabels", "matchExpressions"].contains(&key.as_str()))
        {
            return Err(format!("spec.nodes.selector: the label {key:?} has no value; give it one, or \"\""));
        }
    }
    drop_nulls(&mut document);
    let mut given = match document {
        Value::Object(fields) => fields,
        Value::Null => Map::new(),
        _ => return Err("the spec must be a map of fields".into()),
    };
    if let Value::Object(reference) = given.entry("kubeconfigSecretRef").or_insert_with(|| json!({})) {
        reference.insert("name".into(), secret.into());
    }
    let given = Value::from(given);
    let spec: VirtualClusterSpec = common::json::decode_value(&given).map_err(|error| format!("spec.{error}"))?;
    match unknown_field(&given, &to_json(&spec)) {
        Some(path) => Err(format!("spec{path} is not a field of a VirtualCluster; check its spelling and indentation")),
        None => Ok(spec),
    }
}

/// YAML gives null for a heading with nothing under it. An API server drops those too.
fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, value| !value.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}

/// The path of something in `given` that decoding lost.
fn unknown_field(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| match kept.get(name) {
            Some(kept) => unknown_field(value, kept).map(|path| format!(".{name}{path}")),
            None => (*value != json!({}) && *value != json!([])).then(|| format!(".{name}")),
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(i, item)| unknown_field(item, &kept[i]).map(|path| format!("[{i}]{path}"))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_may_come_bare_or_inside_its_object() {
        let spec = json!({"paused": true, "nodes": null, "kubeconfigSecretRef": {"name": "other", "key": "value"}});
        for document in [
            spec.clone(),
            json!({"spec": spec}),
            json!({"kind": "VirtualCluster", "metadata": {"name": "a"}, "spec": spec}),
        ] {
            let spec = read(document, "flag").unwrap();
            assert_eq!(
                (spec.paused, &*spec.kubeconfig_secret_ref.name, &*spec.kubeconfig_secret_ref.key),
                (true, "flag", "value")
            );
        }
        assert_eq!(read(Value::Null, "flag").unwrap().kubeconfig_secret_ref.key, "kubeconfig");
    }

    #[test]
    fn a_mistake_is_named_by_its_path() {
        for (document, expected) in [
            (json!({"policy": {"podSecurty": "restricted"}}), "spec.policy.podSecurty is not a field"),
            (json!({"nodes": {"tolerations": [{"kee": "a"}]}}), "spec.nodes.tolerations[0].kee is not a field"),
            (json!({"limits": {"pods": "many"}}), "spec.limits.pods"),
            (json!({"nodes": {"selector": {"pool": null}}}), "spec.nodes.selector: the label \"pool\" has no value"),
            (json!({"kind": "Secret"}), "it holds a \"Secret\""),
            (json!("text"), "the spec must be a map"),
        ] {
            let problem = read(document, "flag").unwrap_err();
            assert!(problem.starts_with(expected), "{problem}");
        }
    }
}
