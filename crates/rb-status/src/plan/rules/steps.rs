//! The vocabulary of rules. Each step reads the members and changes the status, which starts as the template's own.

use std::collections::HashMap;

use serde_json::Value;

use super::members::{Members, entries, first_highest, list, rank, text};
use super::{Family, Fields, RuleError, into_fields, set, set_list};
use crate::plan::tables;

type Names = &'static [&'static str];

pub(super) enum Step {
    /// Refuses a member's status that this function, made with [`typed`](super::members::typed), refuses.
    Typed(fn(&mut Value) -> Result<(), String>),
    /// Leaves the template as it is if this holds.
    UntouchedIf(fn(&Members, &Fields) -> bool),
    /// With no items, empties these fields and ends the rule.
    ClearIfNoItems(Names),
    /// With exactly one item, its status is the result.
    Solo,
    /// Drops the template's own fields.
    Replace,
    /// Advances `observedGeneration` once every member runs, and has observed, the template's generation.
    Generation,
    /// Adds up; 0 is written.
    Sum(Names),
    /// Adds up; 0 is left out.
    SumOrOmit(Names),
    /// Concatenates lists.
    Join(Names),
    /// Merges maps; the later member wins a key.
    Unite(Names),
    /// The value of the first member that has the field.
    First(Names),
    /// The value of the last member that has the field.
    Last(Names),
    /// The last text that is not empty.
    LastText(Names),
    /// The last value that is not an empty text, or else the template's own.
    LastOrKeep(Names),
    /// The least time.
    Earliest(Names),
    /// The greatest time.
    Latest(Names),
    /// The greatest number, and at least 0.
    Greatest(Names),
    /// Takes `field`, and the fields `with` it, from the first member whose `field` is highest in `ranks`.
    Highest { field: &'static str, with: Names, ranks: Names },
    /// Writes an empty text where earlier steps left no value.
    EmptyIfAbsent(Names),
    /// Makes one condition of those equal in type, status and reason, with the message `m1=text, m2=text`.
    MergeConditions,
    /// Drops 0, empty texts and zero durations, and whatever that empties.
    Prune,
    /// Picks, by name and value, the fields that the API server fills in when a write leaves them out.
    ServerFills(fn(&str, &Value) -> bool),
    /// Whatever only one kind needs.
    Custom(fn(&Members, &mut Fields) -> Result<(), RuleError>),
}

pub(super) enum Flow {
    Next,
    Done,
    Untouched,
}

impl Step {
    pub(super) fn apply(&self, members: &mut Members, status: &mut Fields) -> Result<Flow, RuleError> {
        match self {
            Self::Typed(check) => {
                for member in &mut members.reporting {
                    check(&mut member.status).map_err(|problem| member.invalid(problem))?;
                }
            }
            Self::UntouchedIf(test) if test(members, status) => return Ok(Flow::Untouched),
            Self::Solo if members.input.items.len() == 1 => {
                *status = members.reporting.pop().map(|member| into_fields(member.status)).unwrap_or_default();
                return Ok(Flow::Done);
            }
            Self::ClearIfNoItems(names) if members.input.items.is_empty() => {
                // Empty tables are dropped last, so the status itself stays even if nothing else is in it.
                each(status, names, |_, _| Ok(Some(Fields::new().into())))?;
                return Ok(Flow::Done);
            }
            Self::UntouchedIf(_) | Self::ClearIfNoItems(_) | Self::Solo | Self::ServerFills(_) => {}
            Self::Replace => status.clear(),
            Self::Generation => generation(members, status)?,
            Self::Sum(names) => each(status, names, |name, _| members.sum(name).map(Some))?,
            Self::SumOrOmit(names) => each(status, names, |name, _| Ok(Some(members.sum(name)?).filter(|n| *n != 0)))?,
            Self::Join(names) => {
                for name in *names {
                    set_list(status, name, members.values(name).flat_map(list).cloned().collect());
                }
            }
            Self::Unite(names) => each(status, names, |name, _| {
                let pairs = members.values(name).flat_map(entries).map(|(key, value)| (key.clone(), value.clone()));
                Ok(Some(Value::Object(pairs.collect())))
            })?,
            Self::First(names) => each(status, names, |name, _| Ok(members.values(name).next().cloned()))?,
            Self::Last(names) => each(status, names, |name, _| Ok(members.values(name).next_back().cloned()))?,
            Self::LastText(names) => {
                each(status, names, |name, _| Ok(Some(last_filled(members, name).unwrap_or_else(|| "".into()))))?;
            }
            Self::LastOrKeep(names) => each(status, names, |name, old| Ok(last_filled(members, name).or(old)))?,
            Self::Earliest(names) => each(status, names, |name, _| Ok(members.texts(name).min().map(Value::from)))?,
            Self::Latest(names) => each(status, names, |name, _| Ok(members.texts(name).max().map(Value::from)))?,
            Self::Greatest(names) => each(status, names, |name, _| {
                let mut numbers = members.reporting.iter().map(|member| member.number_at(name));
                numbers.try_fold(0.0, |greatest, number| Ok(number?.max(greatest))).map(tables::number)
            })?,
            Self::Highest { field, with, ranks } => {
                let candidates = members.reporting.iter().filter(|member| member.status.get(field).is_some());
                let chosen = first_highest(candidates, |member| rank(ranks, &member.status[field]));
                for name in [field].into_iter().chain(*with) {
                    set(status, name, chosen.and_then(|member| member.status.get(name)).cloned());
                }
            }
            Self::EmptyIfAbsent(names) => each(status, names, |_, old| Ok(old.or_else(|| Some("".into()))))?,
            Self::MergeConditions => set_list(status, "conditions", merge_conditions(members)),
            Self::Prune => prune(status, |value| *value == 0 || *value == "" || *value == "0s"),
            Self::Custom(step) => step(members, status)?,
        }
        Ok(Flow::Next)
    }
}

/// Replaces each named field by what `compute` makes of its name and present value.
fn each(
    status: &mut Fields,
    names: Names,
    compute: impl Fn(&str, Option<Value>) -> Result<Option<Value>, RuleError>,
) -> Result<(), RuleError> {
    for name in names {
        let value = compute(name, status.remove(*name))?;
        set(status, name, value);
    }
    Ok(())
}

fn last_filled(members: &Members, name: &str) -> Option<Value> {
    members.values(name).rfind(|value| *value != "").cloned()
}

pub(super) fn prune(status: &mut Fields, unwanted: fn(&Value) -> bool) {
    let mut whole = Value::Object(std::mem::take(status));
    tables::prune(&mut whole, unwanted);
    *status = into_fields(whole);
}

fn generation(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    const FIELD: &str = "observedGeneration";
    let generation = members.input.template.generation;
    let has_reached = |seen: f64, wanted: f64| match members.family {
        Family::BuiltIn => seen >= wanted,
        Family::ThirdParty => seen == wanted,
    };
    let mut all_current = !members.some_are_silent() && !members.input.awaits_clusters;
    for member in &members.reporting {
        all_current &= has_reached(member.number_at(FIELD)?, member.number_at("generation")?)
            & has_reached(member.number_at("resourceTemplateGeneration")?, generation as f64);
    }
    if all_current {
        status.insert(FIELD.into(), generation.into());
    } else if members.family == Family::ThirdParty {
        status.entry(FIELD).or_insert(0.into());
    }
    Ok(())
}

fn merge_conditions(members: &Members) -> Vec<Value> {
    let mut merged: Vec<(&Value, Vec<String>)> = Vec::new();
    let mut places = HashMap::new();
    for member in &members.reporting {
        for condition in member.conditions() {
            let message = format!("{}={}", member.cluster, text(&condition["message"]));
            let likeness = ["type", "status", "reason"].map(|key| &condition[key]);
            let place = *places.entry(likeness).or_insert(merged.len());
            match merged.get_mut(place) {
                Some((_, messages)) => messages.push(message),
                None => merged.push((condition, vec![message])),
            }
        }
    }
    let with_message = |(first, messages): (&Value, Vec<String>)| {
        let mut condition = into_fields(first.clone());
        condition.insert("message".into(), messages.join(", ").into());
        Value::Object(condition)
    };
    merged.into_iter().map(with_message).collect()
}
