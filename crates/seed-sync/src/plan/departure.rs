//! What a rule owes a spoke as either of them comes and goes.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::blueprint::Audience;
use crate::api::{DeletionPolicy, FINALIZER, ReplicationRule, SpokeCluster};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Keep the replicas equal to their sources.
    Serve,
    /// Write nothing, and remember the spoke.
    Hold,
    /// Delete the replicas, then forget the spoke.
    Withdraw,
    /// Forget the spoke and leave what is there.
    Release,
}

pub(crate) fn role(rule: &ReplicationRule, spoke: &SpokeCluster) -> Role {
    let namespace = rule.metadata.namespace.as_deref().unwrap_or_default();
    let by = |policy| if policy == DeletionPolicy::Delete { Role::Withdraw } else { Role::Release };
    let is_leaving = spoke.metadata.deletion_timestamp.is_some();
    if !spoke.admits(namespace) || (is_leaving && !wants_emptying(spoke)) {
        return Role::Release;
    }
    if rule.metadata.deletion_timestamp.is_some() {
        return by(rule.spec.deletion_policy);
    }
    if is_leaving {
        return Role::Withdraw;
    }
    match Audience::new(&rule.spec.spokes, namespace).map(|audience| audience.includes(spoke)) {
        Ok(true) if !rule.spec.suspend => Role::Serve,
        Ok(false) if !rule.spec.suspend => by(rule.spec.deletion_policy),
        _ => Role::Hold,
    }
}

/// Whether the spoke is being deleted and has asked for its replicas to go first.
pub(crate) fn wants_emptying(spoke: &SpokeCluster) -> bool {
    spoke.metadata.deletion_timestamp.is_some()
        && spoke.spec.deletion_policy == DeletionPolicy::Delete
        && spoke.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// When a deletion stops waiting for a spoke. `None` means never.
///
/// Only stored timestamps count, so that a restart neither resets nor shortens the wait.
pub(crate) fn abandon_at(deleted: Timestamp, spoke: &SpokeCluster) -> Option<Timestamp> {
    let patience = SignedDuration::try_from(common::duration::parse(&spoke.spec.abandon_after).ok()?).ok()?;
    let since = lost_at(spoke).map_or(deleted, |lost| lost.max(deleted));
    // Stored times are rounded down to the second.
    since.checked_add(patience.checked_add(SignedDuration::from_secs(1))?).ok()
}

/// When the spoke's status says that contact ended, if it says so.
pub(crate) fn lost_at(spoke: &SpokeCluster) -> Option<Timestamp> {
    let ready = spoke.status.as_ref()?.conditions.get("Ready")?;
    (ready.status == "False").then_some(ready.last_transition_time)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::fixtures::{rule, spoke};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn role_of(rule_spec: Value, rule_deleted: bool, spoke_spec: Value, spoke_deleted: bool) -> Role {
        let (mut rule, mut spoke) = (rule(rule_spec), spoke("fleet", spoke_spec));
        rule.metadata.deletion_timestamp = rule_deleted.then(|| Time(at(0)));
        spoke.metadata.deletion_timestamp = spoke_deleted.then(|| Time(at(0)));
        spoke.metadata.finalizers = Some(vec![FINALIZER.into()]);
        role(&rule, &spoke)
    }

    #[test]
    fn each_side_decides_by_its_own_policy() {
        let other = json!({"names": ["other"]});
        let (orphan, delete) = (json!({"deletionPolicy": "Orphan"}), json!({"deletionPolicy": "Delete"}));
        for (rule, rule_deleted, spoke, spoke_deleted, expected) in [
            (json!({}), false, json!({}), false, Role::Serve),
            (json!({}), true, json!({}), false, Role::Withdraw),
            (orphan.clone(), true, json!({}), false, Role::Release),
            (json!({"spokes": other}), false, json!({}), false, Role::Withdraw),
            (json!({"spokes": other, "deletionPolicy": "Orphan"}), false, json!({}), false, Role::Release),
            (json!({}), false, json!({}), true, Role::Release),
            (orphan, false, delete, true, Role::Withdraw),
            (json!({"suspend": true}), false, json!({}), false, Role::Hold),
            (json!({"suspend": true, "spokes": other}), false, json!({}), false, Role::Hold),
            (json!({"suspend": true}), true, json!({}), false, Role::Withdraw),
            (json!({"spokes": {"selector": {"matchLabels": {"": ""}}}}), false, json!({}), false, Role::Hold),
        ] {
            assert_eq!(role_of(rule.clone(), rule_deleted, spoke, spoke_deleted), expected, "{rule}");
        }
    }

    #[test]
    fn a_spoke_in_another_namespace_must_list_the_rules() {
        let rule = rule(json!({"spokes": {"selector": {}, "namespaces": ["infra"]}}));
        assert_eq!(role(&rule, &spoke("infra", json!({}))), Role::Release);
        assert_eq!(role(&rule, &spoke("infra", json!({"allowedRuleNamespaces": ["fleet"]}))), Role::Serve);
    }

    #[test]
    fn the_wait_starts_at_the_later_of_deletion_and_loss_of_contact() {
        let lost = |second, patience| {
            let mut spoke = spoke("fleet", json!({"abandonAfter": patience}));
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": at(second)});
            spoke.status = serde_json::from_value(json!({"conditions": [ready]})).unwrap();
            spoke
        };
        assert_eq!(abandon_at(at(100), &lost(50, "1m")), Some(at(161)));
        assert_eq!(abandon_at(at(100), &lost(200, "1m")), Some(at(261)));
        assert_eq!(abandon_at(at(100), &lost(50, "Never")), None);
        assert_eq!(abandon_at(Timestamp::MAX, &lost(50, "1m")), None);
    }
}
