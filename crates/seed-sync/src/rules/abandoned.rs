//! Replicas that a deleted rule could not remove. A spoke's status remembers them until it returns.

use std::collections::BTreeSet;
use std::time::Duration;

use common::{Action, Cached, Failure, Key};

use super::hub::Hub;
use super::session::{Assignment, Basis, Footprint};
use crate::api::{Abandoned, ReplicationRule, SpokeCluster, SpokeStatus};
use crate::link::Contact;
use crate::plan::marks::Owner;
use crate::plan::place::{Scope, from_abandoned, with_abandoned};

/// Gives a spoke up. Gives the time to wait instead, if the record cannot be written yet.
pub(super) async fn record(
    hub: &Hub,
    rule: &Cached<ReplicationRule>,
    cached: &Cached<SpokeCluster>,
    spoke: &SpokeCluster,
    scopes: &BTreeSet<Scope>,
) -> Result<Option<Duration>, Failure> {
    let waited = &spoke.spec.abandon_after;
    if cached.terminating {
        let message =
            format!("The replicas of the rule {} could not be removed within {waited} and were left", rule.key);
        hub.warn(cached, "Abandoned", &message);
    } else if let Some(wait) =
        store(hub, cached, spoke, with_abandoned(spoke.abandoned(), &rule.key.to_string(), scopes)).await?
    {
        return Ok(Some(wait));
    }
    hub.warn(
        rule,
        "Abandoned",
        &format!("The replicas on the spoke {} could not be removed within {waited}", cached.key),
    );
    Ok(None)
}

/// Removes what a rule that no longer exists has left on the spokes that answer, and ends all its other work.
pub(super) async fn clean_up(hub: &Hub, rule: &Key) -> Result<Action, Failure> {
    let spokes = hub.spokes.all();
    let mut owed = Vec::new();
    for (cached, spoke) in
        spokes.iter().filter(|spoke| hub.inherits(rule, spoke)).filter_map(|cached| Some((cached, cached.valid()?)))
    {
        let scopes = from_abandoned(spoke.abandoned(), &rule.to_string());
        if let (false, Contact::Up(session)) = (scopes.is_empty(), hub.contact(cached)) {
            owed.push((cached, spoke, session, scopes));
        }
    }
    let is_owed = |spoke: &Key| owed.iter().any(|(cached, ..)| cached.key == *spoke);
    hub.sessions().iter().filter(|session| !is_owed(&session.spoke)).for_each(|session| session.dismiss(rule));
    for (cached, spoke, session, retired) in owed {
        let footprint = Footprint::new(retired.clone());
        let assignment = Assignment::new(Owner::new(&hub.id, rule.clone()), Basis::NoRule, cached, spoke, &footprint);
        // A record lists a Namespace or a CRD only if its rule allowed their deletion.
        if session.assign(Assignment { retired, cascade: true, ..assignment }).is_empty() {
            erase(hub, rule, cached, spoke).await?;
        }
    }
    Ok(Action::Done)
}

/// A new rule of the same name takes the replicas up, so spokes that have returned owe nothing.
pub(super) async fn supersede(hub: &Hub, rule: &Key) -> Result<(), Failure> {
    let name = rule.to_string();
    for cached in hub.spokes.all() {
        let Some(spoke) = cached.valid().filter(|spoke| spoke.abandoned().iter().any(|record| record.rule == name))
        else {
            continue;
        };
        if matches!(hub.contact(&cached), Contact::Up(_)) {
            erase(hub, rule, &cached, spoke).await?;
        }
    }
    Ok(())
}

async fn erase(hub: &Hub, rule: &Key, cached: &Cached<SpokeCluster>, spoke: &SpokeCluster) -> Result<(), Failure> {
    let others = spoke.abandoned().iter().filter(|record| record.rule != rule.to_string()).cloned().collect();
    if let Some(wait) = store(hub, cached, spoke, others).await? {
        hub.rule_queue.add_after(rule.clone(), wait);
    }
    Ok(())
}

async fn store(
    hub: &Hub,
    cached: &Cached<SpokeCluster>,
    spoke: &SpokeCluster,
    abandoned: Vec<Abandoned>,
) -> Result<Option<Duration>, Failure> {
    let old = spoke.status.clone().unwrap_or_default();
    let wait = hub.write_status(cached, &old, &SpokeStatus { abandoned, ..old.clone() }).await?;
    if cached.terminating || !hub.owns(cached) {
        hub.spoke_queue.add(cached.key.clone());
    }
    Ok(wait)
}
