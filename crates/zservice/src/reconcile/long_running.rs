//! Keeps a Deployment or a long-running Pod in line with the render.
//!
//! Each step returns whether the live workload is now the one that the render describes.

use common::{Patch, Selector};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::writes::Manner;
use super::{Pass, Step, Stop};
use crate::api::{ExternalCounts, marks};
use crate::plan::children::{annotate, stamped};
use crate::plan::merge::{as_map, map_at};
use crate::plan::render::Render;
use crate::plan::revision::Revision;
use crate::plan::scaling::external_counts;
use crate::plan::view::Child;
use crate::plan::{Verdict, drift};
use crate::world::Autoscaler;

const LONGEST_POD_DELAY_SECONDS: i64 = 300;
/// A Pod that lasted this long starts the backoff afresh.
const STABLE_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// How often the same Pod has been created in quick succession.
pub(super) struct Creations {
    hash: String,
    count: u32,
    last: Timestamp,
}

impl Pass<'_> {
    pub(super) async fn converge_deployment(&mut self, render: &Render) -> Step<bool> {
        let (store, parent) = (&self.world.deployments, self.parent());
        let (replicas, remembered) = (self.spec.replicas, self.status.external_counts);
        // An autoscaler's count is sent back but is not part of the stamp. Leaving it out could reset it to 1.
        let wanted = |external: Option<ExternalCounts>| {
            stamped(parent.deployment(render, external.is_none().then_some(replicas)))
        };
        let with_count = |mut object: Value, external: Option<ExternalCounts>| {
            map_at(as_map(&mut object), "spec").insert("replicas".into(), json!(external.map_or(replicas, |c| c.live)));
            object
        };

        let mut is_targeted = self.world.is_autoscaled(self.key);
        if is_targeted && remembered.is_some_and(|counts| counts.spec != replicas) {
            // The autoscaler may have been deleted just before this edit.
            is_targeted = self.is_autoscaled_live().await?;
        }
        let external = external_counts(is_targeted, replicas, None, remembered);
        let live = match self.owned(store, &self.key.name) {
            Some(live) => live,
            None => self.obtain(store, &with_count(wanted(external), external), Manner::Applied).await?,
        };
        if external.is_none() && live.spec.replicas != Some(replicas) && !drift::owns_replicas(&live.metadata) {
            // A new autoscaler may act before our cache has heard of it.
            is_targeted = self.is_autoscaled_live().await?;
        }
        let external = external_counts(is_targeted, replicas, live.spec.replicas, remembered);
        (self.status.external_scaling, self.status.external_counts) = (external.is_some(), external);

        self.workload = Some(live.clone());
        let object = wanted(external);
        if !live.metadata.is_terminating() && !drift::is_in_place(&object, &live.metadata) {
            self.workload = Some(self.apply(store, &live, &with_count(object, external)).await?);
        }
        Ok(!live.metadata.is_terminating())
    }

    async fn is_autoscaled_live(&self) -> Step<bool> {
        let all: Vec<Autoscaler> =
            self.world.autoscalers.api.list(Some(&self.key.namespace), &Selector::default()).await?;
        Ok(all.iter().any(|autoscaler| autoscaler.0.as_ref() == Some(&self.key.name)))
    }

    pub(super) async fn converge_pod(&mut self, render: &Render) -> Step<bool> {
        let (store, name, hash) = (&self.world.pods, &self.key.name, render.pod_hash());
        self.workload = self.owned(store, name);
        if self.spec.replicas == 0 {
            self.remember(|memory| memory.pod_creations = None);
            if self.workload.is_none() && self.stored.workload.is_some() {
                self.workload = self.read_live(store, name).await?.filter(|pod| self.owns(pod));
            }
            if let Some(pod) = self.workload.clone() {
                self.delete(store, &pod, false).await?;
                self.note(Verdict::progressing(format!("waiting for Pod {name} to end")));
            }
            return Ok(self.workload.is_none());
        }

        let mut object = self.parent().pod(render, name);
        annotate(&mut object, marks::HASH, &hash);
        let pod = match self.workload.clone() {
            Some(pod) => pod,
            None if self.is_backing_off(&hash) => return Ok(false),
            None => {
                let pod = self.obtain(store, &object, Manner::Posted).await?;
                self.count_creation(&hash);
                self.workload.insert(pod).clone()
            }
        };
        if pod.metadata.is_terminating() {
            return Ok(false);
        }
        let is_current = self.pod_hash(&pod) == Some(&hash);
        if is_current && !pod.pod_has_ended() {
            if let Some(patch) = drift::repair(&object, None, &pod) {
                self.workload = Some(self.patch(store, &pod, Patch::Merge, patch).await?);
            }
            return Ok(true);
        }
        if !pod.pod_has_ended() {
            self.try_out_successor(&pod, render, &object).await?;
        } else if self.is_backing_off(&hash) {
            return Ok(false);
        }
        self.delete(store, &pod, false).await?;
        self.note(Verdict::progressing(format!("waiting for Pod {name} to end")));
        Ok(false)
    }

    /// Which template a Pod was made from. Status is asked first, as anyone can edit the annotation.
    pub(super) fn pod_hash<'p>(&'p self, pod: &'p Child) -> Option<&'p str> {
        let recorded = self.stored.workload.as_ref().filter(|workload| workload.uid == pod.metadata.uid);
        recorded.and_then(|workload| workload.hash.as_deref()).or(pod.metadata.annotations.get(marks::HASH))
    }

    async fn try_out_successor(&self, pod: &Child, render: &Render, object: &Value) -> Step {
        // The trial is counted on top of the Pod that it will replace, so a full quota refuses even its twin.
        let fits_in_its_place = || {
            let revisions = self.all_owned(&self.world.revisions);
            let mut renders =
                revisions.iter().filter_map(|object| Revision::read(object)).map(|revision| revision.saved.render);
            renders.any(|old| Some(&*old.pod_hash()) == self.pod_hash(pod) && old.needs_same_resources(render))
        };
        match self.try_out(&self.world.pods, object).await {
            Err(Stop::Problem(verdict)) if verdict.is_quota_full() && fits_in_its_place() => Ok(()),
            outcome => outcome,
        }
    }

    fn is_backing_off(&mut self, hash: &str) -> bool {
        let until = self.remember(|memory| {
            let creations = memory.pod_creations.as_ref().filter(|creations| creations.hash == hash)?;
            let seconds = (2_i64.saturating_pow(creations.count - 1) - 1).min(LONGEST_POD_DELAY_SECONDS);
            creations.last.checked_add(SignedDuration::from_secs(seconds)).ok()
        });
        let until = until.filter(|until| *until > self.now);
        self.wake(until);
        until.is_some()
    }

    fn count_creation(&self, hash: &str) {
        self.remember(|memory| {
            let recent = memory
                .pod_creations
                .take()
                .filter(|c| c.hash == hash && self.now.duration_since(c.last) < STABLE_AFTER);
            let count = recent.map_or(1, |creations| creations.count.saturating_add(1));
            memory.pod_creations = Some(Creations { hash: hash.to_owned(), count, last: self.now });
        });
    }
}
