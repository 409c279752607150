//! The labels and the annotation that make a replica ours. Their format must never change.

use common::Key;
use serde::{Deserialize, Serialize};

use super::place::Target;

pub(crate) const HUB_LABEL: &str = "flotilla.dev/hub";
pub(crate) const RULE_LABEL: &str = "flotilla.dev/rule";
pub(crate) const REPLICA_ANNOTATION: &str = "flotilla.dev/replica";

/// A rule on a hub. It holds no UID, so that a rule made again finds its replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub hub: String,
    pub rule: Key,
}

/// The content of the replica annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub hub: String,
    pub rule: String,
    pub source: String,
    /// Where we wrote the object. Somebody's copy of it elsewhere gives itself away by this.
    location: String,
}

impl Owner {
    pub(crate) fn new(hub: &str, rule: Key) -> Self {
        Self { hub: hub.to_owned(), rule }
    }

    pub(crate) fn rule_label(&self) -> String {
        common::hash::name_hash(&[&self.rule.namespace, &self.rule.name])
    }

    pub(crate) fn stamp(&self, source: &Key, target: &Target) -> Stamp {
        let (hub, rule) = (self.hub.clone(), self.rule.to_string());
        Stamp { hub, rule, source: source.to_string(), location: location(target) }
    }

    pub(crate) fn made(&self, stamp: &Stamp) -> bool {
        stamp.hub == self.hub && parse_key(&stamp.rule) == self.rule
    }
}

impl Stamp {
    pub(crate) fn weight(&self) -> usize {
        self.hub.len() + self.rule.len() + self.source.len() + self.location.len()
    }

    /// Reads the annotation of the object at `place`. One that was written for another place is void.
    pub(crate) fn read(annotation: &str, place: &Target) -> Option<Self> {
        serde_json::from_str::<Self>(annotation).ok().filter(|stamp| stamp.location == location(place))
    }

    pub(crate) fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// The inverse of how a [`Key`] is printed.
pub(crate) fn parse_key(text: &str) -> Key {
    let (namespace, name) = text.split_once('/').unwrap_or(("", text));
    Key::new(namespace, name)
}

fn location(target: &Target) -> String {
    format!("{}/{}", target.kind.qualified(), target.key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::KindName;
    use crate::plan::fixtures::{owner, target};

    fn annotation() -> String {
        owner().stamp(&Key::new("fleet", "x"), &target("apps", "x")).text()
    }

    #[test]
    fn the_stored_format_is_fixed() {
        let expected = r#"{"hub":"hub-1","rule":"fleet/rule","source":"fleet/x","location":"ConfigMap/apps/x"}"#;
        assert_eq!(annotation(), expected);
        assert_eq!(owner().rule_label(), "3o3uxspbjhbbhsmktxmi4eodzl");
    }

    #[test]
    fn a_stamp_is_void_anywhere_else() {
        assert!(Stamp::read(&annotation(), &target("apps", "x")).is_some());
        let secret = Target { kind: KindName::new("v1", "Secret"), ..target("apps", "x") };
        for elsewhere in [target("apps", "copy"), target("other", "x"), secret] {
            assert_eq!(Stamp::read(&annotation(), &elsewhere), None);
        }
        assert_eq!(Stamp::read("{", &target("apps", "x")), None);
    }

    #[test]
    fn hub_and_rule_must_both_match() {
        let stamp = Stamp::read(&annotation(), &target("apps", "x")).unwrap();
        assert!(owner().made(&stamp));
        assert!(!Owner::new("hub-2", owner().rule).made(&stamp));
        assert!(!Owner::new("hub-1", Key::new("other", "rule")).made(&stamp));
    }
}
