//! The compiled-in aggregation rules. A rule is a list of [`Step`]s, so a new kind takes a few lines.

mod builtin;
mod data_processing;
mod flux;
mod job;
mod kruise;
mod kubeflow;
mod kyverno;
mod load_balancer;
mod members;
mod ray;
mod steps;
mod volcano;

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde_json::{Map, Value};

pub(crate) use self::job::for_older_server;
use self::members::Members;
use self::steps::{Flow, Step};
use super::tables;
use crate::api::TypeName;
use crate::api::binding::Item;
use crate::api::template::Template;

/// The fields of a status.
type Fields = Map<String, Value>;

/// A status that a rule cannot work with.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RuleError {
    #[error("the status from cluster {cluster} is invalid: {problem}; check how that kind's status is collected")]
    Member { cluster: String, problem: String },
    #[error("the template's own status cannot be read: {0}")]
    Template(#[from] serde_json::Error),
}

/// Everything that a status is aggregated from.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) template: &'a Template,
    pub(crate) items: &'a [Item],
    /// Some scheduled cluster has no item yet.
    pub(crate) awaits_clusters: bool,
    pub(crate) now: Timestamp,
}

/// Karmada aggregates Kubernetes' own kinds in Go and the others in Lua, which shows in the results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    BuiltIn,
    ThirdParty,
}

/// How to aggregate one or more kinds.
pub(crate) struct Rule {
    api_version: &'static str,
    kinds: &'static [&'static str],
    steps: &'static [Step],
}

const THIRD_PARTY: [&[Rule]; 7] =
    [flux::RULES, kruise::RULES, kubeflow::RULES, kyverno::RULES, ray::RULES, data_processing::RULES, volcano::RULES];

fn all() -> impl Iterator<Item = (Family, &'static Rule)> {
    let built_in = builtin::RULES.iter().map(|rule| (Family::BuiltIn, rule));
    built_in.chain(THIRD_PARTY.into_iter().flatten().map(|rule| (Family::ThirdParty, rule)))
}

pub(crate) fn find(type_name: &TypeName) -> Option<(Family, &'static Rule)> {
    all().find(|(_, rule)| *rule.api_version == *type_name.api_version && rule.kinds.contains(&&*type_name.kind))
}

impl Rule {
    /// The status that the template should have. `None` means that it should have none.
    pub(crate) fn aggregate(&self, family: Family, input: Input<'_>) -> Result<Option<Value>, RuleError> {
        let old = input.template.parse_status()?;
        let mut members = Members::read(input, family)?;
        let mut start = old.clone().unwrap_or_default();
        if family == Family::ThirdParty {
            tables::drop_nulls(&mut start);
        }
        let mut status = into_fields(start);
        for step in self.steps {
            match step.apply(&mut members, &mut status)? {
                Flow::Next => {}
                Flow::Done => break,
                Flow::Untouched => return Ok(old),
            }
        }
        let mut status = Value::Object(status);
        if family == Family::ThirdParty {
            if tables::is_empty_table(&status) {
                return Ok(None);
            }
            tables::drop_empty_tables(&mut status);
        }
        Ok(Some(status))
    }

    /// Whether writing `new` would leave `old` as it is, given what the API server fills in.
    pub(crate) fn is_stored_as(&self, new: &Value, old: &Value) -> bool {
        self.steps.iter().any(|step| {
            let Step::ServerFills(is_filled) = step else { return false };
            let [new, old] = [new, old].map(|status| without(status, *is_filled));
            new == old
        })
    }
}

/// A copy without nulls and the fields that `unwanted` picks, at any depth.
fn without(value: &Value, unwanted: fn(&str, &Value) -> bool) -> Value {
    match value {
        Value::Array(elements) => elements.iter().map(|element| without(element, unwanted)).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, field)| !field.is_null() && !unwanted(name, field));
            kept.map(|(name, field)| (name, without(field, unwanted))).collect()
        }
        other => other.clone(),
    }
}

/// The fields of an object, and none for anything else.
fn into_fields(value: Value) -> Fields {
    match value {
        Value::Object(fields) => fields,
        _ => Fields::new(),
    }
}

/// Sets a field, or removes it if there is no value.
fn set(status: &mut Fields, name: &str, value: Option<impl Into<Value>>) {
    match value {
        Some(value) => status.insert(name.into(), value.into()),
        None => status.remove(name),
    };
}

/// Sets a list field, or removes it if the list is empty.
fn set_list(status: &mut Fields, name: &str, list: Vec<Value>) {
    set(status, name, (!list.is_empty()).then_some(list));
}
