//! Checks a value against the parts of OpenAPI that our CRDs and the pod template use.

use std::collections::{HashMap, HashSet};

use kube::core::cel::{CompiledSchema, compile_schema, validate_compiled};
use serde_json::{Value, json};

use crate::plan::merge::items;

/// Each line starts with the field's path.
#[derive(Default)]
pub(super) struct Report {
    pub invalid: Vec<String>,
    pub unknown: Vec<String>,
}

#[derive(Default)]
pub(super) struct Checker {
    patterns: HashMap<String, CompiledSchema>,
}

impl Checker {
    pub(super) fn check(&mut self, schema: &Value, value: &Value, path: &str) -> Report {
        let mut report = Report::default();
        self.visit(schema, value, path, &mut report);
        report
    }

    fn visit(&mut self, schema: &Value, value: &Value, path: &str, report: &mut Report) {
        if let Some(problem) = wrong_type(schema, value).or_else(|| self.out_of_bounds(schema, value)) {
            return report.invalid.push(format!("{path}: {problem}"));
        }
        let child = |field: &str| format!("{path}{}{field:.317}", if path.is_empty() { "" } else { "." });
        match value {
            Value::Object(fields) => {
                let absent = items(&schema["required"])
                    .iter()
                    .filter_map(Value::as_str)
                    .filter(|field| !fields.contains_key(*field));
                report.invalid.extend(absent.map(|field| format!("{}: is required", child(field))));
                for (field, value) in fields {
                    match schema["properties"].get(field).or(schema.get("additionalProperties")) {
                        Some(schema) => self.visit(schema, value, &child(field), report),
                        None if schema.get("properties").is_some() => {
                            report.unknown.push(format!("{}: unknown field", child(field)))
                        }
                        None => {}
                    }
                }
            }
            Value::Array(list) => {
                let key_fields: Vec<_> =
                    items(&schema["x-kubernetes-list-map-keys"]).iter().filter_map(Value::as_str).collect();
                let mut seen = HashSet::new();
                for (index, item) in list.iter().enumerate() {
                    self.visit(&schema["items"], item, &format!("{path}[{index}]"), report);
                    let key: Vec<_> = key_fields.iter().map(|field| &item[field]).collect();
                    if !key_fields.is_empty() && !seen.insert(key) {
                        report.invalid.push(format!(
                            "{path}[{index}]: an earlier item has the same {}",
                            key_fields.join(" and ")
                        ));
                    }
                }
            }
            _ => {}
        }
    }

    fn out_of_bounds(&mut self, schema: &Value, value: &Value) -> Option<String> {
        if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) {
            let choices: Vec<_> = items(&schema["enum"]).iter().filter_map(Value::as_str).collect();
            return Some(format!("{value} is not one of {}", choices.join(", ")));
        }
        let (size, least, most, subject) = match value {
            Value::Number(number) => (number.as_f64()?, "minimum", "maximum", ""),
            Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", "its length "),
            Value::Array(list) => (list.len() as f64, "minItems", "maxItems", "its number of items "),
            _ => return None,
        };
        let widest = (value.is_number() && schema["format"] == "int32").then_some(f64::from(i32::MAX));
        if let Some(least) = schema[least].as_f64().filter(|least| size < *least) {
            return Some(format!("{subject}must be at least {least}"));
        }
        if let Some(most) = schema[most].as_f64().or(widest).filter(|most| size > *most) {
            return Some(format!("{subject}must be at most {most}"));
        }
        let pattern = schema["pattern"].as_str().filter(|_| value.is_string())?;
        let rule = self.patterns.entry(pattern.to_owned()).or_insert_with(|| {
            compile_schema(&json!({"type": "string", "x-kubernetes-validations": [{"rule": format!("self.matches({})", json!(pattern))}]}))
        });
        let matches = validate_compiled(rule, value, None).is_ok();
        let meaning = schema["description"].as_str().map(|description| format!(" ({description})")).unwrap_or_default();
        (!matches).then(|| format!("{value} does not match {pattern}{meaning}"))
    }
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let is_integer = value.is_i64();
    let (fits, wanted) = match schema["type"].as_str() {
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (is_integer || value.is_string(), "a whole number or text")
        }
        Some("scalar") => (value.is_number() || value.is_string(), "a number or text"),
        Some("string") => (value.is_string(), "text"),
        Some("integer") => (is_integer, "a whole number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("array") => (value.is_array(), "a list"),
        Some("object") => (value.is_object(), "a map"),
        _ => return None,
    };
    let cure = match value {
        Value::Number(_) | Value::Bool(_) if wanted.ends_with("text") => "; put it in quotes",
        Value::String(text) if text.parse::<i64>().is_ok() && wanted == "a whole number" => "; remove the quotes",
        _ => "",
    };
    (!fits).then(|| format!("must be {wanted}{cure}"))
}

/// What reaches a server's validation: no field without a value.
pub(super) fn as_stored(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(field, value)| (field.clone(), as_stored(value)))
            .collect(),
        Value::Array(list) => list.iter().map(as_stored).collect(),
        scalar => scalar.clone(),
    }
}
