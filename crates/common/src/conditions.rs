//! Status conditions as kstatus reads them.
//!
//! `Ready` is always present. `Reconciling` and `Stalled` are present only while true, and never together.

use std::borrow::Cow;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::text::truncate;
use crate::{Class, Failure};

const MAX_MESSAGE_BYTES: usize = 4096;

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// Such as `Ready`.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// A stable CamelCase word.
    pub reason: String,
    /// For people.
    pub message: String,
    /// The generation that it describes.
    pub observed_generation: i64,
    /// When `status` last changed, in whole seconds.
    pub last_transition_time: Timestamp,
}

impl Condition {
    /// Whether its status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// The overall state of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is as its spec says.
    Ready,
    /// It is not, and we wait for something else.
    Waiting,
    /// It is not, and we are working on it.
    Reconciling,
    /// It is not, and someone must act.
    Stalled,
}

impl From<&Failure> for Phase {
    fn from(failure: &Failure) -> Self {
        match failure.class {
            Class::Terminal => Self::Stalled,
            Class::Waiting(_) => Self::Waiting,
            Class::Conflict | Class::Transient { .. } => Self::Reconciling,
        }
    }
}

/// The `conditions` of a status. Setting what they already say leaves them equal, so no write follows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    /// The condition of this type.
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether the condition of this type is there and true.
    pub fn is_true(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(Condition::is_true)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets `Ready`, `Reconciling` and `Stalled`.
    pub fn set_phase(&mut self, phase: Phase, reason: &str, message: &str, generation: i64, now: Timestamp) {
        self.set("Ready", phase == Phase::Ready, reason, message, generation, now);
        for (type_, when) in [("Reconciling", Phase::Reconciling), ("Stalled", Phase::Stalled)] {
            if phase == when { self.set(type_, true, reason, message, generation, now) } else { self.remove(type_) }
        }
    }

    /// Sets one condition. Its transition time moves only if its status does.
    pub fn set(&mut self, type_: &str, status: bool, reason: &str, message: &str, generation: i64, now: Timestamp) {
        let status = if status { "True" } else { "False" };
        let unchanged_since = self.get(type_).filter(|old| old.status == status).map(|old| old.last_transition_time);
        let condition = Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: truncate(message, MAX_MESSAGE_BYTES),
            observed_generation: generation,
            last_transition_time: unchanged_since.unwrap_or(Timestamp::from_second(now.as_second()).unwrap_or(now)),
        };
        match self.0.iter_mut().find(|old| old.type_ == type_) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    /// Removes the condition of this type.
    pub fn remove(&mut self, type_: &str) {
        self.0.retain(|condition| condition.type_ != type_);
    }
}

/// Written out, because a derived schema has no list type.
impl JsonSchema for Conditions {
    fn schema_name() -> Cow<'static, str> {
        "Conditions".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let text = |description: &str| serde_json::json!({"type": "string", "description": description});
        json_schema!({
            "description": "Aspects of the object's state. Ready is always present.",
            "type": "array",
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
            "items": {
                "type": "object",
                "required": ["type", "status"],
                "properties": {
                    "type": text("The aspect, such as Ready."),
                    "status": text("True, False or Unknown."),
                    "reason": text("The cause, as one stable CamelCase word."),
                    "message": text("The cause, for people."),
                    "observedGeneration": {
                        "type": "integer", "format": "int64", "description": "The generation that this describes."
                    },
                    "lastTransitionTime": {
                        "type": "string", "format": "date-time", "description": "When the status last changed."
                    },
                },
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phases_follow_kstatus_and_times_move_only_on_a_flip() {
        let mut conditions = Conditions::default();
        let mut set = |phase, second| {
            conditions.set_phase(phase, "Why", "", 1, Timestamp::new(second, 500).unwrap());
            let show = |c: &Condition| {
                format!("{}={}@{}", c.type_, c.status, c.last_transition_time.as_duration().as_secs_f64())
            };
            conditions.0.iter().map(show).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(set(Phase::Reconciling, 1), "Ready=False@1 Reconciling=True@1");
        assert_eq!(set(Phase::Stalled, 2), "Ready=False@1 Stalled=True@2");
        assert_eq!(set(Phase::Waiting, 3), "Ready=False@1");
        assert_eq!(set(Phase::Ready, 4), "Ready=True@4");
        assert_eq!(set(Phase::Ready, 5), "Ready=True@4");
    }
}
