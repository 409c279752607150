//! The `ResourceInterpreterContext` that goes to a webhook, and the status that its answer amounts to.

use common::json::has_more_nodes;
use json_patch::PatchOperation;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Identity;
use crate::api::binding::Item;
use crate::api::config::OPERATION;

const MAX_PATCH_NODES: usize = 200_000;
/// A few `copy` or `move` operations can describe an enormous or bottomless document.
const MAX_PATCH_WEIGHT: usize = 1 << 20;
/// Putting an element into a long array, or taking one out, is work too.
const SHIFTS_PER_WEIGHT: usize = 32;
const MAX_DEPTH: usize = 100;

#[derive(Deserialize)]
struct Answer {
    response: Option<Response>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    uid: String,
    successful: bool,
    status: Option<Refusal>,
    patch: Option<ByteString>,
    patch_type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    code: i64,
    message: String,
}

pub(super) fn request(uid: &str, template: &Value, items: &[Item]) -> serde_json::Result<Vec<u8>> {
    let identity = Identity::of(template)?;
    let (group, version) = identity.type_name.group_and_version();
    let mut request = json!({
        "uid": uid,
        "kind": {"group": group, "version": version, "kind": identity.type_name.kind},
        "name": identity.name,
        "operation": OPERATION,
        "object": template,
        "replicas": 0,
    });
    if !identity.namespace.is_empty() {
        request["namespace"] = json!(identity.namespace);
    }
    if !items.is_empty() {
        request["aggregatedStatus"] = serde_json::to_value(items)?;
    }
    serde_json::to_vec(
        &json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterContext", "request": request}),
    )
}

/// Checks the answer to the request `uid`, and gives the template's status after the answer's patch.
pub(super) fn patched_status(uid: &str, answer: &[u8], mut template: Value) -> Result<Option<Value>, String> {
    let answer: Answer = serde_json::from_slice(answer)
        .map_err(|error| format!("its answer is not a ResourceInterpreterContext: {error}"))?;
    let response = answer.response.ok_or("its answer has no response")?;
    if response.uid != uid {
        return Err("its response.uid does not repeat request.uid".into());
    }
    if !response.successful {
        let Refusal { code, message } = response.status.unwrap_or_default();
        return Err(format!("it reported a failure with code {code}: {message}"));
    }
    match (response.patch.filter(|patch| !patch.0.is_empty()), response.patch_type.as_deref()) {
        (None, None) => {}
        (Some(patch), Some("JSONPatch")) => apply(&patch.0, &mut template)?,
        (Some(_), _) => return Err("its response.patchType must be JSONPatch".into()),
        (None, Some(_)) => return Err("its response has a patchType but no patch".into()),
    }
    match template.as_object_mut().ok_or("its patch must leave an object")?.remove("status") {
        None | Some(Value::Null) => Ok(None),
        Some(status) if status.is_object() => Ok(Some(status)),
        Some(_) => Err("its patch must leave a status that is an object".into()),
    }
}

fn apply(patch: &[u8], document: &mut Value) -> Result<(), String> {
    if has_more_nodes(patch, MAX_PATCH_NODES) {
        return Err(format!("its patch has more than {MAX_PATCH_NODES} keys and values"));
    }
    // Go encodes an empty list of operations as null.
    let operations: Option<Vec<PatchOperation>> =
        serde_json::from_slice(patch).map_err(|error| format!("its response.patch is not a JSON patch: {error}"))?;
    let mut weight = 0;
    for (index, operation) in operations.iter().flatten().enumerate() {
        let placed = match operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Copy(copy) => document.pointer(copy.from.as_str()),
            PatchOperation::Move(shift) => document.pointer(shift.from.as_str()),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        weight += shifted_elements(document, operation) / SHIFTS_PER_WEIGHT;
        let depth = operation.path().count() + placed.map_or(0, |value| measure(value, &mut weight));
        if depth > MAX_DEPTH || weight > MAX_PATCH_WEIGHT {
            return Err("its patch makes the object too large or too deeply nested".into());
        }
        json_patch::patch_unsafe(document, std::slice::from_ref(operation))
            .map_err(|error| format!("operation {index} of its patch fails at {}: {}", error.path, error.kind))?;
    }
    Ok(())
}

/// The lengths of the arrays that an operation changes.
fn shifted_elements(document: &Value, operation: &PatchOperation) -> usize {
    let source = if let PatchOperation::Move(shift) = operation { Some(&*shift.from) } else { None };
    let parents = source.into_iter().chain([operation.path()]).filter_map(|path| path.parent());
    parents.filter_map(|parent| document.pointer(parent.as_str())?.as_array()).map(Vec::len).sum()
}

/// Gives a value's depth, and adds to `weight` its size in units of about 32 bytes of memory.
fn measure(value: &Value, weight: &mut usize) -> usize {
    *weight += match value {
        Value::String(text) => 1 + text.len() / 32,
        Value::Object(fields) => 16 + fields.keys().map(|key| 1 + key.len() / 32).sum::<usize>(),
        _ => 1,
    };
    let children = value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|o| o.values()));
    children.map(|child| 1 + measure(child, weight)).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::items;

    fn template() -> Value {
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, "status": {"old": 1}})
    }

    fn outcome(response: Value) -> Result<Option<Value>, String> {
        patched_status("id", json!({"response": response}).to_string().as_bytes(), template())
    }

    fn with_patch(patch: Value) -> Result<Option<Value>, String> {
        let patch = ByteString(patch.to_string().into());
        outcome(json!({"uid": "id", "successful": true, "patchType": "JSONPatch", "patch": patch}))
    }

    #[test]
    fn a_request_leaves_out_what_is_empty() {
        let sent =
            |items: &[Item]| serde_json::from_slice::<Value>(&request("id", &template(), items).unwrap()).unwrap();
        let expected = json!({
            "uid": "id", "kind": {"group": "", "version": "v1", "kind": "Node"}, "name": "n",
            "operation": "AggregateStatus", "object": template(), "replicas": 0,
        });
        assert_eq!(sent(&[])["request"], expected);
        assert_eq!(
            sent(&items(&json!([null])))["request"]["aggregatedStatus"],
            json!([{"clusterName": "m1", "applied": true}])
        );
    }

    #[test]
    fn a_patch_applies_to_the_whole_template() {
        let copy = json!([{"op": "copy", "from": "/metadata/name", "path": "/status/name"}]);
        assert_eq!(with_patch(copy), Ok(Some(json!({"old": 1, "name": "n"}))));
        assert_eq!(with_patch(json!([{"op": "remove", "path": "/status"}])), Ok(None));
        for unchanged in
            [with_patch(json!([])), with_patch(Value::Null), outcome(json!({"uid": "id", "successful": true}))]
        {
            assert_eq!(unchanged, Ok(Some(json!({"old": 1}))));
        }
    }

    #[test]
    fn bad_answers_say_what_is_wrong() {
        let doubling = (0..60).map(|n| json!({"op": "copy", "from": "/status", "path": format!("/status/{n}")}));
        let deepening = (0..200).flat_map(|_| {
            [
                json!({"op": "add", "path": "/outer", "value": {}}),
                json!({"op": "move", "from": "/status", "path": "/outer/inner"}),
                json!({"op": "move", "from": "/outer", "path": "/status"}),
            ]
        });
        let long_list = json!({"op": "add", "path": "/list", "value": vec![0; 100_000]});
        let shifting = [long_list].into_iter().chain(vec![json!({"op": "remove", "path": "/list/0"}); 1000]);
        for (result, expected) in [
            (with_patch(shifting.collect()), "too large"),
            (with_patch(json!([{"op": "test", "path": "", "value": vec![0; 200_000]}])), "more than 200000 keys"),
            (patched_status("id", b"<html>", template()), "not a ResourceInterpreterContext"),
            (outcome(Value::Null), "no response"),
            (outcome(json!({"uid": "other", "successful": true})), "response.uid"),
            (outcome(json!({"uid": "id", "status": {"code": 503, "message": "busy"}})), "code 503: busy"),
            (outcome(json!({"uid": "id", "successful": true, "patch": "W10="})), "must be JSONPatch"),
            (
                outcome(json!({"uid": "id", "successful": true, "patch": "W10=", "patchType": "Merge"})),
                "must be JSONPatch",
            ),
            (outcome(json!({"uid": "id", "successful": true, "patchType": "JSONPatch"})), "but no patch"),
            (with_patch(json!({"status": 1})), "not a JSON patch"),
            (with_patch(json!([{"op": "add", "path": "/a/b", "value": 1}])), "operation 0 of its patch fails at /a/b"),
            (with_patch(json!([{"op": "add", "path": "/status", "value": 1}])), "a status that is an object"),
            (with_patch(json!([{"op": "add", "path": "", "value": 1}])), "must leave an object"),
            (with_patch(doubling.collect()), "too large"),
            (with_patch(deepening.collect()), "too deeply nested"),
        ] {
            let error = result.unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
