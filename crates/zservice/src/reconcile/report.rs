//! Settles the ZService's status from its live workload and from what the reconcile ran into.

use std::sync::Arc;

use common::{Event, Failure};
use jiff::SignedDuration;
use tracing::warn;

use super::runs::refs;
use super::{Pass, Step};
use crate::api::{InputVersion, Run, RunPhase, WorkloadKind, WorkloadRef};
use crate::plan::admission::{self, Current};
use crate::plan::children::selector_text;
use crate::plan::health::{self, Health};
use crate::plan::view::{Child, DEPLOYMENT_REVISION};
use crate::plan::{Reason, State, Verdict};
use crate::world::SharedKey;

const UP_TO_DATE: &str = "UpToDate";

impl Pass<'_> {
    pub(super) async fn report(&mut self, failure: Option<&Failure>) -> Step {
        let health = self.observe_workload();
        self.wake(health.changes_at);
        if let Some(failure) = failure {
            self.note(Verdict::progressing(format!("retrying: {failure}")));
        }
        let verdict = self.obstacle.take().unwrap_or(health.verdict);
        self.status.observed_generation = Some(self.generation);
        verdict.set_on(&mut self.status.conditions, self.generation, self.now);

        let (world, namespace) = (self.world, &self.key.namespace);
        let current = |version: &InputVersion| {
            let (input, options) = world.rollout_target(&SharedKey::new(version.kind, namespace, &version.name))?;
            let timeout = common::duration::parse(&options.timeout).ok().and_then(|time| time.try_into().ok());
            Some(Current { hash: input.version.hash, timeout: timeout.unwrap_or(SignedDuration::MAX) })
        };
        let timeout = admission::advance(&mut self.status, &verdict, current, self.now);
        self.wake(timeout);

        // A pass that failed may not have got far enough to know.
        if failure.is_none() {
            self.set_up_to_date();
        }
        let earlier = self.stored.conditions.get("Stalled").map(|stalled| stalled.reason.clone());
        self.store_status().await?;
        self.announce(&verdict, earlier.as_deref());
        Ok(())
    }

    fn set_up_to_date(&mut self) {
        let (reason, message) = match self.lag.take() {
            Some(lag) => lag,
            None if self.spec.suspend => (Reason::Suspended, "spec.suspend stops all writes to the children".into()),
            None => (Reason::UpToDate, "rendered from the current spec and shared objects".into()),
        };
        let is_current = reason == Reason::UpToDate;
        self.status.conditions.set(UP_TO_DATE, is_current, &reason.to_string(), &message, self.generation, self.now);
    }

    /// Events mark the start and the end of a stall; routine progress would only cost requests.
    fn announce(&self, verdict: &Verdict, earlier_stall: Option<&str>) {
        let (kind, reason) = (self.world.zservices.api.kind(), verdict.reason.to_string());
        if verdict.state == State::Stalled && earlier_stall != Some(&reason) {
            warn!(reason, error = verdict.message, "stalled");
            self.world.recorder.publish(Event::warning(kind, self.key, self.uid, &reason, &verdict.message));
        } else if verdict.state != State::Stalled && earlier_stall.is_some() {
            self.world.recorder.publish(Event::normal(kind, self.key, self.uid, &reason, &verdict.message));
        }
    }

    /// Fills in the workload's identity and counts, and returns its health.
    fn observe_workload(&mut self) -> Health {
        let render = self.revision.as_ref().map(|revision| &revision.saved.render);
        let runs_once = render.is_some_and(|render| render.runs_once());
        let run = self.status.run.clone().filter(|run| !run.superseded || runs_once);
        let run = run.filter(|run| run.phase != RunPhase::Pending || self.spec.replicas > 0);
        let kind =
            run.as_ref().map(|run| run.kind).or(render.map(|render| render.kind)).unwrap_or(self.spec.definition.kind);
        let name = run.as_ref().map_or(&self.key.name, |run| &run.name);
        let seen = self.workload.take().filter(|workload| workload.metadata.name == *name);
        self.workload = seen.or_else(|| self.owned(self.store(kind), name));

        let (health, pods) = match &run {
            Some(run) => self.run_health(run),
            None => (self.long_running_health(kind), self.workload.iter().cloned().collect()),
        };
        let count = |is_counted: fn(&Child) -> bool| {
            pods.iter().filter(|pod| is_counted(pod)).count().try_into().unwrap_or(i32::MAX)
        };
        let (replicas, ready) = match &self.workload {
            Some(live) if kind == WorkloadKind::Deployment => (live.status.replicas, live.status.ready_replicas),
            _ => (count(|pod| !pod.pod_has_ended()), count(Child::pod_is_ready)),
        };
        (self.status.replicas, self.status.ready_replicas) = (Some(replicas), Some(ready));
        self.status.selector = Some(selector_text(&self.key.name, kind));
        self.status.workload = self.workload.as_ref().map(|live| WorkloadRef {
            kind,
            name: live.metadata.name.clone(),
            uid: live.metadata.uid.clone(),
            hash: self.pod_hash(live).filter(|_| kind == WorkloadKind::Pod).map(str::to_owned),
        });
        health
    }

    fn run_health(&self, run: &Run) -> (Health, Vec<Arc<Child>>) {
        let pods = match run.kind {
            WorkloadKind::Job => self.cached_pods(run),
            _ => self.workload.iter().cloned().collect(),
        };
        (health::of_run(run, &refs(&pods), self.pod_refusal.as_deref(), self.now), pods)
    }

    pub(super) fn long_running_health(&self, kind: WorkloadKind) -> Health {
        let name = &self.key.name;
        match (&self.workload, kind) {
            (Some(deployment), WorkloadKind::Deployment) => {
                health::of_deployment(deployment, &refs(&self.newest_pods(deployment)), self.now)
            }
            (Some(pod), _) => health::of_long_running_pod(pod, self.now),
            (None, WorkloadKind::Pod) if self.spec.replicas == 0 => {
                Verdict::ready(Reason::ScaledToZero, format!("Pod {name} is scaled to zero")).into()
            }
            (None, _) if self.spec.suspend => {
                Verdict::progressing(format!("there is no {kind}, and spec.suspend keeps it from being created")).into()
            }
            (None, _) => Verdict::progressing(format!("{kind} {name} is about to be created")).into(),
        }
    }

    /// Pods are traced by owner, since anyone can give a pod our labels.
    fn newest_pods(&self, deployment: &Child) -> Vec<Arc<Child>> {
        let revision = deployment.metadata.annotations.get(DEPLOYMENT_REVISION);
        let newest = self.world.replica_sets.around(self.key).into_iter().find(|set| {
            set.metadata.is_controlled_by(&deployment.metadata.uid)
                && set.metadata.annotations.get(DEPLOYMENT_REVISION) == revision
        });
        let Some(newest) = newest else { return Vec::new() };
        self.world
            .pods
            .around(self.key)
            .into_iter()
            .filter(|pod| pod.metadata.is_controlled_by(&newest.metadata.uid))
            .collect()
    }
}
