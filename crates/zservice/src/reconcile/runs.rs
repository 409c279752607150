//! Jobs, and Pods that do not restart. Each run is a new object, and the ZService's record of it outlives that object.
//!
//! The order of writes is what keeps a run from being repeated: its number is recorded before it is created, and its
//! result before anything may delete it.

use std::sync::Arc;

use common::{Event, Failure, Patch, Selector};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::writes::Manner;
use super::{Pass, Step, Stop};
use crate::api::{OnChange, Run, RunPhase, WorkloadKind, marks};
use crate::metrics::RUNS;
use crate::plan::children::{annotate, run_name};
use crate::plan::render::Render;
use crate::plan::revision::{Revision, number_in};
use crate::plan::view::{Child, JOB_UID};
use crate::plan::{Reason, Verdict, drift, run};

/// Events are listed, not watched. A Job that stays without pods is asked about less and less often.
const REFUSAL_POLL_SECONDS: std::ops::RangeInclusive<i64> = 2..=30;

pub(super) fn refs(children: &[Arc<Child>]) -> Vec<&Child> {
    children.iter().map(Arc::as_ref).collect()
}

impl Pass<'_> {
    /// Our Jobs and Pods that are runs, newest first.
    fn run_objects(&self) -> Vec<(i64, WorkloadKind, Arc<Child>)> {
        let mut runs = Vec::new();
        for kind in [WorkloadKind::Job, WorkloadKind::Pod] {
            for child in self.all_owned(self.store(kind)) {
                let number =
                    number_in(&child.metadata.name).filter(|n| child.metadata.name == run_name(&self.key.name, *n));
                runs.extend(number.map(|number| (number, kind, child)));
            }
        }
        runs.sort_by_key(|(number, ..)| std::cmp::Reverse(*number));
        runs
    }

    pub(super) fn cached_pods(&self, run: &Run) -> Vec<Arc<Child>> {
        let belongs = |pod: &Arc<Child>| match run.kind {
            WorkloadKind::Job => pod.metadata.labels.get(JOB_UID).is_some_and(|uid| Some(uid) == run.uid.as_deref()),
            _ => Some(&pod.metadata.uid) == run.uid.as_ref(),
        };
        self.world.pods.around(self.key).into_iter().filter(belongs).collect()
    }

    async fn live_pods(&self, run: &Run) -> Step<Vec<Arc<Child>>> {
        let (pods, Some(uid)) = (&self.world.pods, &run.uid) else { return Ok(Vec::new()) };
        if run.kind != WorkloadKind::Job {
            return Ok(self
                .read_live(pods, &run.name)
                .await?
                .into_iter()
                .filter(|pod| pod.metadata.uid == *uid)
                .collect());
        }
        let selector = Selector::equals(JOB_UID, uid)
            .map_err(|error| Stop::Failed(Failure::terminal("InvalidSpec", format!("status.run.uid: {error}"))))?;
        Ok(pods.api.list(Some(&self.key.namespace), &selector).await?)
    }

    /// Brings the record of the latest run up to date. It writes no child, so it also runs while suspended.
    pub(super) async fn track_run(&mut self) -> Step {
        let restored = self.last_run_annotation.as_ref().and_then(|text| run::restored(&self.key.name, text));
        let unrecorded = self.run_objects().first().map(|&(number, kind, _)| Run {
            kind,
            revision: None,
            ..run::pending(&self.key.name, number, "", &self.spec.definition)
        });
        // If status was lost, the annotation and the objects remember. On a tie the last of these wins.
        let records = [unrecorded, restored, self.status.run.clone()];
        let Some(mut record) = records.into_iter().flatten().max_by_key(|run| run.number) else { return Ok(()) };

        let store = self.store(record.kind);
        if record.phase.has_ended() || record.superseded {
            self.workload =
                self.owned(store, &record.name).filter(|live| Some(&live.metadata.uid) == record.uid.as_ref());
        } else {
            if let Some(created) = self.unrecorded(&record).filter(|_| record.uid.is_none()) {
                run::observe(&mut record, Some(&created), &[], self.now);
            }
            let is_it =
                |live: &Arc<Child>| record.uid.as_ref().map_or(self.owns(live), |uid| *uid == live.metadata.uid);
            let live = match self.owned(store, &record.name).filter(is_it) {
                Some(live) => Some(live),
                None => self.read_live(store, &record.name).await?.filter(is_it),
            };
            let mut pods = Vec::new();
            if let Some(job) = live.as_ref().filter(|live| live.condition("Failed", true).is_some()) {
                // The exit code is recorded once, so it must not come from a cache that lags.
                pods = self.live_pods(&Run { uid: Some(job.metadata.uid.clone()), ..record.clone() }).await?;
            }
            let last_seen = live.clone().or_else(|| {
                self.remember(|memory| memory.ended_run.clone())
                    .filter(|ended| Some(&ended.metadata.uid) == record.uid.as_ref())
            });
            run::observe(&mut record, last_seen.as_deref(), &refs(&pods), self.now);
            self.workload = live;
        }
        self.record_run(record).await
    }

    /// The object that was made for this run, though status may not say so and it may be gone.
    fn unrecorded(&self, record: &Run) -> Option<Arc<Child>> {
        let created = self.remember(|memory| memory.unrecorded_run.clone());
        created.filter(|created| self.owns(created) && created.metadata.name == record.name)
    }

    async fn record_run(&mut self, record: Run) -> Step {
        self.status.run = Some(record.clone());
        if !record.phase.has_ended() {
            let is_recorded = self.stored.run.as_ref().is_some_and(|stored| stored.uid == record.uid);
            self.remember(|memory| {
                let created = self.workload.clone().or(memory.unrecorded_run.take());
                memory.unrecorded_run = created.filter(|_| record.uid.is_none() || !is_recorded);
                memory.awaited_run = record.uid;
            });
            return Ok(());
        }
        let is_news =
            self.stored.run.as_ref().is_some_and(|stored| stored.number == record.number && !stored.phase.has_ended());
        if self.stored.run != self.status.run {
            self.store_status().await?;
        }
        self.remember(|memory| memory.unrecorded_run = None);
        if is_news {
            let phase = format!("{:?}", record.phase);
            RUNS.with_label_values(&[phase.to_lowercase()]).inc();
            let message = format!("run {}, {} {}, ended as {phase}", record.number, record.kind, record.name);
            self.world.recorder.publish(Event::normal(
                self.world.zservices.api.kind(),
                self.key,
                self.uid,
                "RunEnded",
                message,
            ));
        }
        let text = json!(record).to_string();
        if self.last_run_annotation.as_ref() != Some(&text) {
            self.store_last_run(text).await?;
        }
        Ok(())
    }

    /// Repairs the latest run's object. Returns whether the revision asks for something after that run.
    pub(super) async fn tend_last_run(&mut self, current: &Arc<Revision>) -> Step<bool> {
        let Some(mut record) = self.status.run.clone().filter(|run| run.phase != RunPhase::Pending) else {
            return Ok(true);
        };
        let ran = match &record.revision {
            Some(name) if *name == current.name => Some(current.clone()),
            Some(name) if !record.superseded => {
                let object = self.find(&self.world.revisions, name).await?.filter(|object| self.owns(object));
                object.and_then(|object| Revision::read(&object)).map(Arc::new)
            }
            _ => None,
        };
        let is_due = run::is_outdated(&record, ran.as_ref().map(|ran| &ran.saved.spec), &current.saved);
        let (ran_render, render) = (ran.as_ref().map(|ran| &ran.saved.render), &current.saved.render);
        let differs = |ran: &Render| ran.template != render.template || ran.job.completions != render.job.completions;
        if !is_due && (record.superseded || ran_render.is_some_and(differs)) {
            self.lag.get_or_insert((
                Reason::NextRun,
                "changes apply to the next run; change spec.run.id to start one".into(),
            ));
        }
        if ran.is_none() && !is_due && !record.superseded {
            // After a restore the old spec is unknown. Later edits are measured against this one.
            record.revision = Some(current.name.clone());
            self.record_run(record.clone()).await?;
        }
        if let Some(live) = self.workload.clone().filter(|live| !live.metadata.is_terminating()) {
            let ran = ran.as_deref().or((!is_due && !record.superseded).then_some(current));
            if let Some(patch) = ran.and_then(|ran| self.run_repair(&record, &live, ran, current, is_due)) {
                let patched = self.patch(self.store(record.kind), &live, Patch::Merge, patch).await;
                self.workload = self.tolerate(patched)?.or(Some(live));
            }
        }
        Ok(is_due)
    }

    fn run_repair(
        &self,
        record: &Run,
        live: &Child,
        ran: &Revision,
        current: &Revision,
        is_due: bool,
    ) -> Option<Value> {
        let has_ended = record.phase.has_ended();
        // Settings that come with a new run are not for this one, but a finished Job still needs its TTL.
        let settings = match (record.kind, is_due || current.saved.spec.kind != WorkloadKind::Job) {
            (WorkloadKind::Job, false) => Some(&current.saved.spec),
            (WorkloadKind::Job, true)
                if has_ended && live.mutable_job_options().ttl_seconds_after_finished.is_none() =>
            {
                Some(&ran.saved.spec)
            }
            _ => None,
        };
        let job = settings.map(|settings| run::live_job_options(&ran.saved, settings, has_ended));
        drift::repair(&self.parent().run(&ran.saved.render, record.number), job, live)
    }

    /// Waits for the latest run, or ends it. Returns whether nothing of it is still running.
    pub(super) async fn end_last_run(&mut self) -> Step<bool> {
        let is_in_the_way = |run: &Run| run.phase != RunPhase::Pending && !run.superseded;
        let Some(record) = self.status.run.clone().filter(is_in_the_way) else { return Ok(true) };
        let subject = format!("{} {}", record.kind, record.name);
        match self.workload.clone().filter(|_| !record.phase.has_ended()) {
            Some(live) if !live.metadata.is_terminating() => {
                let has_started = |pods: &[Arc<Child>]| run::may_have_started(&live, &refs(pods));
                if self.spec.definition.run.on_change == OnChange::Wait
                    && (has_started(&self.cached_pods(&record)) || has_started(&self.live_pods(&record).await?))
                {
                    self.lag.get_or_insert((Reason::NextRun, format!("the changed spec waits for {subject} to end")));
                    return Ok(false);
                }
                self.delete(self.store(record.kind), &live, true).await?;
            }
            Some(_) => {}
            None => {
                let have_ended = |pods: &[Arc<Child>]| pods.iter().all(|pod| pod.pod_has_ended());
                if have_ended(&self.cached_pods(&record)) && have_ended(&self.live_pods(&record).await?) {
                    return Ok(true);
                }
                // Pods that have lost our label end without an event.
                self.wake_after(super::RECHECK);
            }
        }
        self.note(Verdict::progressing(format!("waiting for the pods of {subject} to end")));
        Ok(false)
    }

    pub(super) async fn start_run(&mut self, revision: &Revision) -> Step {
        // A run that was never created keeps its number.
        let number = self
            .status
            .run
            .as_ref()
            .map_or(1, |run| run.number.saturating_add((run.phase != RunPhase::Pending).into()));
        let mut record = run::pending(&self.key.name, number, &revision.name, &revision.saved.spec);
        (self.status.run, self.workload) = (Some(record.clone()), None);
        self.store_status().await?;
        self.confirm().await?;
        if self.unrecorded(&record).is_some() {
            return Err(Stop::Stale);
        }

        let mut object = self.parent().run(&revision.saved.render, number);
        annotate(&mut object, marks::REVISION, &revision.name);
        let fields = drift::job_field_names(run::live_job_options(&revision.saved, &revision.saved.spec, false));
        if record.kind == WorkloadKind::Job && !fields.is_empty() {
            annotate(&mut object, marks::JOB_FIELDS, &fields);
        }
        let live = self.obtain(self.store(record.kind), &object, Manner::Posted).await?;
        run::observe(&mut record, Some(&live), &[], self.now);
        self.workload = Some(live);
        self.record_run(record).await
    }

    pub(super) async fn supersede_last_run(&mut self) -> Step {
        match self.status.run.clone() {
            Some(record) => self.record_run(Run { superseded: true, ..record }).await,
            None => Ok(()),
        }
    }

    pub(super) async fn prune_runs(&mut self) -> Step {
        let finished = self.run_objects().into_iter().filter(|(.., object)| object.has_ended());
        for (_, kind, object) in finished.skip(run::KEPT_RUNS) {
            self.delete(self.store(kind), &object, false).await?;
        }
        Ok(())
    }

    /// A Job whose pods are refused says so only in Events.
    pub(super) async fn look_for_refusal(&mut self) -> Step {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Refusal {
            last_timestamp: Option<Timestamp>,
            message: Option<String>,
        }
        let is_waiting = |run: &&Run| run.kind == WorkloadKind::Job && run.phase == RunPhase::Running;
        let Some(record) = self.status.run.as_ref().filter(is_waiting).filter(|run| self.cached_pods(run).is_empty())
        else {
            return Ok(());
        };
        let (least, most) = REFUSAL_POLL_SECONDS.into_inner();
        let age = record.start_time.as_ref().map_or(most, |start| self.now.duration_since(start.0).as_secs());
        if age >= least {
            let fields =
                [("involvedObject.uid", record.uid.as_deref().unwrap_or_default()), ("reason", "FailedCreate")];
            let events = &self.world.events;
            let refusals: Vec<Refusal> =
                events.list_with_fields(Some(&self.key.namespace), &Selector::default(), &fields).await?;
            self.pod_refusal =
                refusals.into_iter().max_by_key(|refusal| refusal.last_timestamp).and_then(|refusal| refusal.message);
        }
        self.wake_after(SignedDuration::from_secs((age / 2).clamp(least, most)));
        Ok(())
    }
}
