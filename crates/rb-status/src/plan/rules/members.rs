//! The members' statuses, parsed, and the questions that rules ask of them.

use std::collections::HashMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Family, Input, RuleError};
use crate::plan::{tables, time_text};

/// One cluster that has reported a status.
pub(super) struct Member<'a> {
    pub(super) cluster: &'a str,
    pub(super) status: Value,
}

pub(super) struct Members<'a> {
    pub(super) input: Input<'a>,
    pub(super) family: Family,
    /// In item order. Items without a status are left out.
    pub(super) reporting: Vec<Member<'a>>,
}

impl Member<'_> {
    pub(super) fn invalid(&self, problem: impl ToString) -> RuleError {
        RuleError::Member { cluster: self.cluster.into(), problem: problem.to_string() }
    }

    /// `value` as a number; `field` names it in an error. Absent is 0, and digits in a string count, as in Lua.
    pub(super) fn number(&self, field: &str, value: &Value) -> Result<f64, RuleError> {
        let number = match value {
            Value::Null => Some(0.0),
            Value::String(text) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
            other => other.as_f64(),
        };
        number.ok_or_else(|| self.invalid(format!("{field} is not a number")))
    }

    pub(super) fn number_at(&self, field: &str) -> Result<f64, RuleError> {
        self.number(field, &self.status[field])
    }

    pub(super) fn conditions(&self) -> &[Value] {
        list(&self.status["conditions"])
    }

    /// The type of each true condition that is one of `types`.
    pub(super) fn true_conditions<'s>(&'s self, types: &'s [&str]) -> impl DoubleEndedIterator<Item = &'s str> {
        let true_ones = self.conditions().iter().filter(|condition| condition["status"] == "True");
        true_ones.map(|condition| text(&condition["type"])).filter(|kind| types.contains(kind))
    }

    pub(super) fn is(&self, condition: &str) -> bool {
        self.true_conditions(&[condition]).next().is_some()
    }
}

impl<'a> Members<'a> {
    pub(super) fn read(input: Input<'a>, family: Family) -> Result<Self, RuleError> {
        let mut reporting = Vec::with_capacity(input.items.len());
        for item in input.items {
            let Some(status) = &item.status else { continue };
            let mut member = Member { cluster: &item.cluster_name, status: Value::Null };
            member.status = serde_json::from_str(status.get()).map_err(|error| member.invalid(error))?;
            if !member.status.is_object() {
                return Err(member.invalid("it is not an object"));
            }
            tables::drop_nulls(&mut member.status);
            reporting.push(member);
        }
        Ok(Self { input, family, reporting })
    }

    /// Whether some item has no status.
    pub(super) fn some_are_silent(&self) -> bool {
        self.reporting.len() < self.input.items.len()
    }

    /// Whether there is an item, and every item has a status that passes `test`.
    pub(super) fn all(&self, test: impl Fn(&Member) -> bool) -> bool {
        !self.reporting.is_empty() && !self.some_are_silent() && self.reporting.iter().all(test)
    }

    /// The clusters that pass `test`, joined by `separator`, if there are any.
    pub(super) fn clusters(&self, separator: &str, test: impl Fn(&Member) -> bool) -> Option<String> {
        let names: Vec<_> = self.reporting.iter().filter(|member| test(member)).map(|member| member.cluster).collect();
        (!names.is_empty()).then(|| names.join(separator))
    }

    /// A field's value in each member that has it.
    pub(super) fn values<'s>(&'s self, field: &'s str) -> impl DoubleEndedIterator<Item = &'s Value> {
        self.reporting.iter().filter_map(move |member| member.status.get(field))
    }

    /// A field's text in each member where it is not empty.
    pub(super) fn texts<'s>(&'s self, field: &'s str) -> impl DoubleEndedIterator<Item = &'s str> {
        self.values(field).map(text).filter(|text| !text.is_empty())
    }

    pub(super) fn conditions(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.reporting.iter().flat_map(Member::conditions)
    }

    /// The sum of the number that `pick` finds in each status.
    pub(super) fn sum_by(&self, field: &str, pick: impl Fn(&Value) -> &Value) -> Result<Value, RuleError> {
        let mut total = 0.0;
        for member in &self.reporting {
            total += member.number(field, pick(&member.status))?;
            if !total.is_finite() {
                return Err(member.invalid(format!("{field} is too large")));
            }
        }
        Ok(tables::number(total).unwrap_or_default())
    }

    pub(super) fn sum(&self, field: &str) -> Result<Value, RuleError> {
        self.sum_by(field, |status| &status[field])
    }

    pub(super) fn now(&self) -> String {
        time_text(self.input.now)
    }

    /// A true condition, stamped with the present time.
    pub(super) fn condition(&self, kind: &str, reason: &str, message: &str) -> Value {
        let now = self.now();
        json!({
            "type": kind, "status": "True", "reason": reason, "message": message,
            "lastProbeTime": now, "lastTransitionTime": now,
        })
    }
}

/// The elements of an array, and none for anything else.
pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The fields of an object, and none for anything else.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The text of a string, and an empty one for anything else.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The first of `candidates` that no other outranks.
pub(super) fn first_highest<T, R: Ord>(candidates: impl Iterator<Item = T>, rank: impl Fn(&T) -> R) -> Option<T> {
    candidates.min_by_key(|candidate| std::cmp::Reverse(rank(candidate)))
}

/// The place of `value` among `ranks`, lowest first. Names of equal rank share an entry, split by spaces.
pub(super) fn rank(ranks: &[&str], value: &Value) -> usize {
    ranks.iter().position(|names| names.split(' ').any(|name| value == name)).unwrap_or(0)
}

/// One condition for each value of `key`, in order of first appearance. A later one wins if `replaces` says so.
pub(super) fn one_per<'v>(
    key: &str,
    conditions: impl Iterator<Item = &'v Value>,
    replaces: impl Fn(&Value, &Value) -> bool,
) -> Vec<Value> {
    let (mut chosen, mut places) = (Vec::new(), HashMap::new());
    for condition in conditions {
        let place = *places.entry(&condition[key]).or_insert(chosen.len());
        match chosen.get_mut(place) {
            None => chosen.push(condition),
            Some(earlier) if replaces(condition, earlier) => *earlier = condition,
            Some(_) => {}
        }
    }
    chosen.into_iter().cloned().collect()
}

/// Checks a status against its Kubernetes type `T`, and gives the fields that `T` knows their canonical form.
pub(super) fn typed<T: DeserializeOwned + Serialize>(status: &mut Value) -> Result<(), String> {
    let decoded: T = serde_path_to_error::deserialize(&*status).map_err(|error| error.to_string())?;
    let canonical = serde_json::to_value(decoded).map_err(|error| error.to_string())?;
    if let Some(fields) = status.as_object_mut() {
        fields.extend(super::into_fields(canonical));
    }
    Ok(())
}
