//! The next write that brings one place in line with its source.

use serde_json::{Map, Value, json};

use super::marks::{HUB_LABEL, Owner, REPLICA_ANNOTATION, RULE_LABEL};
use super::object::{Replica, addressed, member};
use super::place::Target;
use super::pointer::Pointer;
use super::problem::{Problem, Reason};
use super::want::Wanted;
use super::{fields, fingerprint};

/// It has no `Debug`, because it may hold a Secret.
pub(crate) enum Step {
    Done,
    /// A server-side apply, conditional on the version seen.
    Apply(Value),
    /// A merge patch that removes keys which others added, conditional likewise.
    Strip(Value),
    Blocked(Problem),
}

/// A wanted replica and its place.
pub(crate) struct Order<'a> {
    pub owner: &'a Owner,
    pub target: &'a Target,
    pub wanted: &'a Wanted,
    pub adopt: bool,
}

impl Order<'_> {
    /// The object to create in an empty place.
    pub(crate) fn fresh(&self) -> Value {
        addressed(self.body(|_| None), self.target)
    }

    /// The object to create in place of one that cannot be changed. Ignored fields keep their values.
    pub(crate) fn successor(&self, replica: &Replica) -> Value {
        let actual = replica.body();
        addressed(self.body(|path| path.get(&actual).cloned()), self.target)
    }

    /// Changes when what we want does. A write without such a change is a repair.
    pub(crate) fn fingerprint(&self) -> u64 {
        fingerprint(&self.body(|_| None))
    }

    /// Without `may_strip`, keys that others added are put up with.
    pub(crate) fn step(&self, replica: &Replica, may_strip: bool) -> Step {
        if replica.uid == self.wanted.source.uid {
            return Step::Done;
        }
        let is_ours = replica.belongs_to(self.owner);
        if !is_ours && let Some(cause) = self.bar_to_adoption(replica) {
            return Step::Blocked(Problem::new(Reason::Conflict, self.target, cause));
        }
        if let Some(problem) = held(self.target, replica) {
            return Step::Blocked(problem);
        }
        let (actual, owned) = (replica.body(), replica.owned_fields());
        // Leaving out a field that we own would delete it, and a list may be replaced whole.
        let at_risk = |path: &Pointer| fields::owns(&owned, path.keys()) || path.crosses_list(&actual);
        let desired = self.body(|path| path.get(&actual).filter(|_| at_risk(path)).cloned());
        let strays = self.stray_keys(&desired, &actual, &owned);
        if may_strip && is_ours && !strays.is_empty() {
            Step::Strip(conditional(strays.into(), replica))
        } else if fields::applied(&desired, &actual, &owned) {
            Step::Done
        } else {
            Step::Apply(conditional(addressed(desired, self.target), replica))
        }
    }

    /// Whether an invalid update is explained by immutability, so that a new object would do.
    pub(crate) fn needs_successor(&self, replica: &Replica) -> bool {
        let actual = replica.body();
        self.target.kind.holds_data()
            && (actual["immutable"] == true || actual["type"] != self.successor(replica)["type"])
    }

    fn bar_to_adoption(&self, replica: &Replica) -> Option<String> {
        match (&replica.stamp, &replica.controller) {
            (Some(stamp), _) if stamp.hub != self.owner.hub => {
                Some(format!("it is a replica from the hub {}", stamp.hub))
            }
            (Some(stamp), _) => Some(format!("it is a replica of the rule {}", stamp.rule)),
            (None, Some(controller)) => Some(format!("it exists and is controlled by {controller}")),
            (None, None) if self.adopt => None,
            (None, None) => Some("it exists and is not a replica; delete it, or set conflictPolicy: Adopt".into()),
        }
    }

    /// The source's content with our marks. `kept` gives the value, if any, to send for an ignored path.
    fn body(&self, kept: impl Fn(&Pointer) -> Option<Value>) -> Value {
        let mut body = self.wanted.source.content();
        self.wanted.ignore.iter().rev().for_each(|path| path.remove(&mut body));
        for path in &self.wanted.ignore {
            let within = |outer: &Pointer| outer != path && outer.covers(&path.keys().collect::<Vec<_>>());
            if let Some(value) = kept(path).filter(|_| !self.wanted.ignore.iter().any(within)) {
                path.insert(&mut body, value);
            }
        }
        // The server does not store an empty map of keys, so sending one would look like a difference.
        if let (true, Value::Object(fields)) = (self.target.kind.holds_data(), &mut body) {
            fields.retain(|_, value| !value.as_object().is_some_and(Map::is_empty));
        }
        let metadata = member(&mut body, "metadata");
        *member(member(metadata, "labels"), HUB_LABEL) = json!(self.owner.hub);
        *member(member(metadata, "labels"), RULE_LABEL) = json!(self.owner.rule_label());
        let stamp = self.owner.stamp(&self.wanted.source.key, self.target);
        *member(member(metadata, "annotations"), REPLICA_ANNOTATION) = json!(stamp.text());
        body
    }

    /// Keys of a Secret or ConfigMap that an apply would leave, as a merge patch that removes them.
    fn stray_keys(&self, desired: &Value, actual: &Value, owned: &Value) -> Map<String, Value> {
        let mut patch = Map::new();
        for section in ["data", "binaryData"].into_iter().filter(|_| self.target.kind.holds_data()) {
            for key in actual[section].as_object().into_iter().flat_map(Map::keys) {
                let is_ignored = self.wanted.ignore.iter().any(|path| path.covers(&[section, key]));
                let is_ours = owned[format!("f:{section}")].get(format!("f:{key}")).is_some();
                if desired[section].get(key).is_none() && !is_ignored && !is_ours {
                    *member(patch.entry(section).or_insert(Value::Null), key) = Value::Null;
                }
            }
        }
        patch
    }
}

/// Names what keeps a terminating object from going.
pub(crate) fn held(target: &Target, replica: &Replica) -> Option<Problem> {
    let message = match replica.terminating.as_deref()? {
        [] => "it is being deleted".to_owned(),
        finalizers => format!("its deletion waits for the finalizers {}", finalizers.join(", ")),
    };
    Some(Problem::new(Reason::Progressing, target, message))
}

fn conditional(mut write: Value, replica: &Replica) -> Value {
    let metadata = member(&mut write, "metadata");
    *member(metadata, "uid") = json!(replica.uid);
    *member(metadata, "resourceVersion") = json!(replica.resource_version);
    write
}

#[cfg(test)]
mod tests;
