//! Deletes one replica. A cache only ever suggests a deletion; live reads decide it, anew on each try.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use common::{ApiError, DeleteOptions, Key, Kind};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;

use super::Basis;
use super::replica::{Outcome, Visit};
use super::survey::labels_of;
use crate::api::{ReplicationRule, SpokeCluster};
use crate::meter::Verb;
use crate::plan::blueprint::Placement;
use crate::plan::departure;
use crate::plan::object::Replica;
use crate::plan::problem::{Problem, Reason};
use crate::plan::step;
use crate::plan::want::{Lookup, Want};

/// One confirmation of a withdrawal serves this long, so that emptying a spoke does not flood the hub.
const CONFIRMATION_LIFETIME: Duration = Duration::from_millis(500);
/// The watch normally brings the news sooner.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

impl Visit<'_> {
    /// `replica` is ours, and the caches say that it is unwanted.
    pub(super) async fn prune(&mut self, replica: &Replica) -> Outcome {
        if let Some(problem) = step::held(self.target, replica) {
            return Outcome::Waiting(problem, self.history.contested.then_some(LOOK_AGAIN));
        }
        let waiting = |message| Problem::new(Reason::Progressing, self.target, message);
        let selected = match self.is_selected_live().await {
            Ok(selected) => selected,
            Err(error) => return self.failed(&error),
        };
        match self.is_confirmed(replica, selected).await {
            Ok(true) => {}
            Ok(false) => return Outcome::Failed(waiting("the hub does not confirm that it is unwanted")),
            Err(error) => return Outcome::Failed(Problem::on_hub(self.target, &error)),
        }
        // The version as well as the UID: since we looked, somebody may have taken the object over in place.
        let options =
            DeleteOptions { resource_version: Some(replica.resource_version.clone()), ..DeleteOptions::default() };
        if let Err(error) = self.watch.api.delete(&self.target.key, &replica.uid, &options).await {
            return self.failed(&error);
        }
        self.session.connection.meter.wrote(Verb::Delete);
        tracing::info!(spoke = %self.session.spoke, object = %self.target, "deleted a replica");
        let outcome = Outcome::Waiting(waiting("it is being deleted"), Some(LOOK_AGAIN));
        (self.wrote, self.history.settled) = (true, None);
        outcome
    }

    async fn is_selected_live(&self) -> Result<Option<bool>, ApiError> {
        let placement = self.assignment.supply.as_ref().map(|supply| &supply.blueprint.placement);
        let (Some(Placement::Matching(selector)), Some(false), false) =
            (placement, self.selected, self.target.key.namespace.is_empty())
        else {
            return Ok(self.selected);
        };
        let namespaces = self.session.connection.client.api(&Kind::of::<Namespace>()).metadata_only();
        let namespace = namespaces.get_as::<Value>(&Key::cluster_scoped(&self.target.key.namespace)).await?;
        Ok(Some(namespace.as_ref().and_then(labels_of).is_some_and(|labels| selector.matches(&labels))))
    }

    async fn is_confirmed(&self, replica: &Replica, selected: Option<bool>) -> Result<bool, ApiError> {
        let Some(supply) = &self.assignment.supply else { return self.is_withdrawal_confirmed().await };
        if !self.basis_holds().await? {
            return Ok(false);
        }
        let mut live = HashMap::new();
        for index in supply.blueprint.entries_for(self.target).map(|(index, _)| index).collect::<Vec<_>>() {
            live.insert(index, supply.lookup_live(&self.session.hub, index, &self.target.key.name).await?);
        }
        let want = self.want(Some(replica), selected, |index| live.get(&index).cloned().unwrap_or(Lookup::Unknown));
        Ok(matches!(want, Want::Unwanted))
    }

    async fn is_withdrawal_confirmed(&self) -> Result<bool, ApiError> {
        let (ledgers, rule) = (&self.session.ledgers, &self.assignment.owner.rule);
        let last = ledgers
            .lock()
            .get(rule)
            .filter(|ledger| ledger.is_at(&self.assignment))
            .and_then(|ledger| ledger.confirmed_at);
        if last.is_some_and(|last| last.elapsed() < CONFIRMATION_LIFETIME) {
            return Ok(true);
        }
        let asked = Instant::now();
        if !self.basis_holds().await? || self.session.hub.is_being_uninstalled().await? {
            return Ok(false);
        }
        if let Some(ledger) = ledgers.lock().get_mut(rule).filter(|ledger| ledger.is_at(&self.assignment)) {
            ledger.confirmed_at = Some(asked);
        }
        Ok(true)
    }

    /// Whether the rule and the SpokeCluster are still as they were when the assignment was made.
    async fn basis_holds(&self) -> Result<bool, ApiError> {
        let hub = &self.session.hub;
        let rule = hub.api::<ReplicationRule>().get_as::<ReplicationRule>(&self.assignment.owner.rule).await?;
        let spoke = hub.api::<SpokeCluster>().get_as::<SpokeCluster>(&self.session.spoke).await?;
        let is_same = |spoke: &SpokeCluster| spoke.metadata.uid.as_ref() == Some(&self.assignment.spoke_uid);
        let Some(spoke) = spoke.filter(|spoke| is_same(spoke) && !spoke.spec.suspend) else { return Ok(false) };
        Ok(match (&self.assignment.basis, rule) {
            (Basis::Rule { uid, generation, role }, Some(rule)) => {
                rule.metadata.uid.as_ref() == Some(uid)
                    && rule.metadata.generation == Some(*generation)
                    && departure::role(&rule, &spoke) == *role
            }
            (basis, rule) => *basis == Basis::NoRule && rule.is_none(),
        })
    }
}
