//! Lays one partial pod template over another.

use std::collections::HashMap;

use common::json::Size;
use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";
/// About 4,000 variables. Lists are matched item by item, so a far larger layer would hold up every other service.
const MAX_LAYER_NODES: usize = 20_000;

/// A layer that cannot be merged. `path` is relative to the layer.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{path}: {problem}")]
pub(crate) struct MergeError {
    path: String,
    problem: String,
}

/// Where in a pod template a value is. Rules go by place, so a label called `env` is only a label.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Template,
    Metadata,
    PodSpec,
    Container,
    Lifecycle,
    Elsewhere,
}

#[derive(Clone, Copy)]
enum Rule {
    /// A map that must be one, because rendering writes into it.
    Map(Place),
    /// Maps merge by key; anything else is replaced.
    Plain,
    /// Replaced whole: merging would give two sources or two handlers.
    Whole,
    /// A list whose items are matched by a field, then merged in a place or replaced whole.
    Keyed(&'static str, Option<Place>),
    Appended,
}

fn rule(place: Place, field: &str) -> Rule {
    match (place, field) {
        (Place::Template, "metadata") => Rule::Map(Place::Metadata),
        (Place::Template, "spec") => Rule::Map(Place::PodSpec),
        (Place::Metadata, "labels" | "annotations") => Rule::Map(Place::Elsewhere),
        (Place::PodSpec, "containers" | "initContainers") => Rule::Keyed("name", Some(Place::Container)),
        (Place::PodSpec, "volumes" | "imagePullSecrets") | (Place::Container, "env") => Rule::Keyed("name", None),
        (Place::PodSpec, "hostAliases") => Rule::Appended,
        (Place::Container, "volumeMounts") => Rule::Keyed("mountPath", Some(Place::Elsewhere)),
        (Place::Container, "ports") => Rule::Keyed("containerPort", Some(Place::Elsewhere)),
        (Place::Container, "lifecycle") => Rule::Map(Place::Lifecycle),
        (Place::Container, "livenessProbe" | "readinessProbe" | "startupProbe") | (Place::Lifecycle, _) => Rule::Whole,
        _ => Rule::Plain,
    }
}

/// Merges `layer` into `template`. The result holds no `null` and no directive.
pub(crate) fn merge(template: &mut Map<String, Value>, layer: &Value) -> Result<(), MergeError> {
    if Size::of(layer).nodes > MAX_LAYER_NODES {
        let cure = "move data into a ConfigMap";
        return Err(error("", &format!("has more than {MAX_LAYER_NODES} keys and values; {cure}")));
    }
    let layer = layer.as_object().ok_or_else(|| error("", "must be a map"))?;
    if layer.contains_key(DIRECTIVE) {
        return Err(error(".$patch", "the whole template cannot be removed; name the part to remove"));
    }
    merge_map(template, layer, Place::Template, "")
}

fn merge_map(
    base: &mut Map<String, Value>,
    layer: &Map<String, Value>,
    place: Place,
    path: &str,
) -> Result<(), MergeError> {
    for (field, value) in layer.iter().filter(|(_, value)| !value.is_null()) {
        let path = format!("{path}.{field:.317}");
        if is_removal(value, &path)? {
            base.remove(field);
            continue;
        }
        match (rule(place, field), value) {
            (Rule::Map(inner), Value::Object(map)) => merge_map(map_at(base, field), map, inner, &path)?,
            (Rule::Map(_), _) => return Err(error(&path, "must be a map")),
            (Rule::Plain, Value::Object(map)) => merge_map(map_at(base, field), map, Place::Elsewhere, &path)?,
            (Rule::Plain | Rule::Whole, _) => drop(base.insert(field.clone(), literal(value, &path)?)),
            (Rule::Keyed(key, inner), Value::Array(items)) => {
                merge_list(list_at(base, field), items, key, inner, &path)?
            }
            (Rule::Appended, Value::Array(items)) => list_at(base, field).extend(literal_items(items, &path)?),
            (Rule::Keyed(..) | Rule::Appended, _) => return Err(error(&path, "must be a list")),
        }
    }
    Ok(())
}

fn merge_list(
    base: &mut Vec<Value>,
    items: &[Value],
    key: &str,
    inner: Option<Place>,
    path: &str,
) -> Result<(), MergeError> {
    let identity = |item: &Value| (item[key].clone(), protocol(item).to_owned());
    let mut positions: HashMap<_, _> = base.iter().enumerate().rev().map(|(at, item)| (identity(item), at)).collect();
    for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.is_null()) {
        let path = format!("{path}[{index}]");
        let fields = item.as_object().filter(|_| item[key].is_string() || item[key].is_number());
        let fields = fields.ok_or_else(|| error(&path, &format!("must be a map with `{key}`")))?;
        if is_removal(item, &path)? {
            positions.remove(&identity(item)).map(|position| base[position].take());
            continue;
        }
        let position = *positions.entry(identity(item)).or_insert(base.len());
        if position == base.len() {
            base.push(Value::Null);
        }
        let mut merged = if inner.is_some() { std::mem::take(as_map(&mut base[position])) } else { Map::new() };
        merge_map(&mut merged, fields, inner.unwrap_or(Place::Elsewhere), &path)?;
        base[position] = merged.into();
    }
    base.retain(|item| !item.is_null());
    Ok(())
}

/// The second half of a port's key. Items of other lists have none, and so all agree.
pub(crate) fn protocol(item: &Value) -> &str {
    item["protocol"].as_str().unwrap_or("TCP")
}

fn is_removal(value: &Value, path: &str) -> Result<bool, MergeError> {
    match value.get(DIRECTIVE) {
        None => Ok(false),
        Some(directive) if directive == "delete" => Ok(true),
        Some(other) => Err(error(path, &format!("`$patch: {other}` is not supported; only `$patch: delete` is"))),
    }
}

/// A copy of a value that is taken as written.
fn literal(value: &Value, path: &str) -> Result<Value, MergeError> {
    match value {
        Value::Object(map) if map.contains_key(DIRECTIVE) => {
            Err(error(path, "`$patch` has no effect here; write the whole list, probe or hook as you want it"))
        }
        Value::Object(map) => (map.iter().filter(|(_, value)| !value.is_null()))
            .map(|(field, value)| Ok((field.clone(), literal(value, &format!("{path}.{field:.317}"))?)))
            .collect(),
        Value::Array(items) => literal_items(items, path).map(Value::Array),
        scalar => Ok(scalar.clone()),
    }
}

fn literal_items(items: &[Value], path: &str) -> Result<Vec<Value>, MergeError> {
    let items = items.iter().enumerate().filter(|(_, item)| !item.is_null());
    items.map(|(index, item)| literal(item, &format!("{path}[{index}]"))).collect()
}

/// The map at `field`, which replaces anything else that is there.
pub(crate) fn map_at<'a>(parent: &'a mut Map<String, Value>, field: &str) -> &'a mut Map<String, Value> {
    as_map(parent.entry(field).or_insert(Value::Null))
}

pub(crate) fn as_map(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(map) => map,
        other => {
            *other = Map::new().into();
            as_map(other)
        }
    }
}

pub(crate) fn list_at<'a>(parent: &'a mut Map<String, Value>, field: &str) -> &'a mut Vec<Value> {
    fn as_list(value: &mut Value) -> &mut Vec<Value> {
        match value {
            Value::Array(items) => items,
            other => {
                *other = Value::Array(Vec::new());
                as_list(other)
            }
        }
    }
    as_list(parent.entry(field).or_insert(Value::Null))
}

/// The items of a list; none if `value` is anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn error(path: &str, problem: &str) -> MergeError {
    MergeError { path: path.into(), problem: problem.into() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::plan::fixtures::{arbitrary_template, seeded};

    fn merged(layers: &[Value]) -> Result<Value, MergeError> {
        let mut template = Map::new();
        layers.iter().try_for_each(|layer| merge(&mut template, layer))?;
        Ok(template.into())
    }

    fn in_container(mut fields: Value) -> Value {
        fields["name"] = json!("main");
        json!({"spec": {"containers": [fields]}})
    }

    #[track_caller]
    fn check_container(base: Value, layer: Value, expected: Value) {
        assert_eq!(merged(&[in_container(base), in_container(layer)]).unwrap(), in_container(expected));
    }

    #[test]
    fn maps_merge_and_plain_lists_are_replaced() {
        check_container(
            json!({"args": ["a", "b"], "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}),
            json!({"args": ["c"], "resources": {"requests": {"cpu": "2"}}}),
            json!({"args": ["c"], "resources": {"requests": {"cpu": "2", "memory": "1Gi"}}}),
        );
    }

    #[test]
    fn env_keeps_its_order_and_each_item_has_one_source() {
        let from_field = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
        check_container(
            json!({"env": [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}]}),
            json!({"env": [{"name": "C", "value": "3"}, from_field]}),
            json!({"env": [from_field, {"name": "B", "value": "$(A)"}, {"name": "C", "value": "3"}]}),
        );
    }

    #[test]
    fn probes_and_hooks_are_replaced_whole() {
        let (exec, http) = (json!({"exec": {"command": ["true"]}}), json!({"httpGet": {"port": 80}}));
        check_container(
            json!({"livenessProbe": exec, "lifecycle": {"preStop": exec, "postStart": exec}}),
            json!({"livenessProbe": http, "lifecycle": {"preStop": http}}),
            json!({"livenessProbe": http, "lifecycle": {"preStop": http, "postStart": exec}}),
        );
    }

    #[test]
    fn ports_match_by_number_and_protocol_and_mounts_by_path() {
        check_container(
            json!({"ports": [{"containerPort": 53}], "volumeMounts": [{"mountPath": "/a", "name": "x"}]}),
            json!({
                "ports": [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53, "protocol": "TCP", "name": "dns"}],
                "volumeMounts": [{"mountPath": "/b", "name": "x"}, {"mountPath": "/a", "readOnly": true}],
            }),
            json!({
                "ports": [{"containerPort": 53, "protocol": "TCP", "name": "dns"}, {"containerPort": 53, "protocol": "UDP"}],
                "volumeMounts": [{"mountPath": "/a", "name": "x", "readOnly": true}, {"mountPath": "/b", "name": "x"}],
            }),
        );
    }

    #[test]
    fn a_volume_has_one_source() {
        let volume = |volume: Value| json!({"spec": {"volumes": [volume]}});
        let secret = volume(json!({"name": "v", "secret": {"secretName": "s"}}));
        assert_eq!(merged(&[volume(json!({"name": "v", "emptyDir": {}})), secret.clone()]).unwrap(), secret);
    }

    #[test]
    fn the_directive_removes_and_null_does_not() {
        check_container(
            json!({"env": [{"name": "A"}, {"name": "B"}], "livenessProbe": {"exec": {}}, "workingDir": "/w"}),
            json!({
                "env": [{"name": "A", "$patch": "delete"}, {"name": "absent", "$patch": "delete"}],
                "livenessProbe": {"$patch": "delete"},
                "securityContext": {"$patch": "delete"},
                "workingDir": null,
            }),
            json!({"env": [{"name": "B"}], "workingDir": "/w"}),
        );
    }

    #[test]
    fn names_of_keyed_lists_mean_nothing_elsewhere() {
        let layer = json!({"metadata": {"labels": {"env": "prod"}}, "spec": {"nodeSelector": {"volumes": "ssd"}}});
        assert_eq!(merged(std::slice::from_ref(&layer)).unwrap(), layer);
    }

    #[test]
    fn errors_name_the_field() {
        for (layer, expected) in [
            (json!({"spec": {"containers": {"name": "x"}}}), ".spec.containers: must be a list"),
            (json!({"spec": {"containers": [{"image": "x"}]}}), ".spec.containers[0]: must be a map with `name`"),
            (in_container(json!({"args": vec!["a"; 20_000]})), ": has more than 20000 keys and values"),
            (json!({"metadata": {"labels": ["a"]}}), ".metadata.labels: must be a map"),
            (json!({"spec": {"affinity": {"$patch": "replace"}}}), ".spec.affinity: `$patch: \"replace\"` is not"),
            (json!({"spec": {"tolerations": [{"$patch": "delete"}]}}), ".spec.tolerations[0]: `$patch` has no effect"),
        ] {
            let message = merged(&[layer]).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_directive_or_null_survives(base in arbitrary_template(), layer in arbitrary_template()) {
            if let Ok(result) = merged(&[base, layer]) {
                let text = result.to_string();
                prop_assert!(!text.contains(DIRECTIVE) && !text.contains("null"), "{text}");
                prop_assert_eq!(merged(std::slice::from_ref(&result)).unwrap(), result);
            }
        }
    }
}
