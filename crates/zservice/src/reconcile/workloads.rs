//! Decides which workload should exist, and moves from one kind to another.

use std::sync::Arc;

use super::{Pass, Step, Stop};
use crate::api::WorkloadKind;
use crate::plan::revision::Revision;
use crate::plan::view::Child;
use crate::plan::{Reason, State, Verdict};
use crate::world::Children;

impl<'a> Pass<'a> {
    pub(super) fn store(&self, kind: WorkloadKind) -> &'a Children {
        match kind {
            WorkloadKind::Deployment => &self.world.deployments,
            WorkloadKind::Job => &self.world.jobs,
            WorkloadKind::Pod => &self.world.pods,
        }
    }

    pub(super) async fn converge_children(&mut self, revision: &Arc<Revision>) -> Step {
        if revision.saved.render.kind != WorkloadKind::Deployment {
            (self.status.external_scaling, self.status.external_counts) = (false, None);
        }
        let is_due = self.tend_last_run(revision).await?;
        if revision.saved.render.runs_once() || !is_due {
            self.converge_run(revision, is_due).await?;
        } else if self.end_last_run().await? {
            self.supersede_last_run().await?;
            self.converge_long_running(revision).await?;
        }
        self.prune_runs().await
    }

    /// Our long-running workloads, other than the one of kind `except`.
    fn long_running(&self, except: Option<WorkloadKind>) -> Vec<(WorkloadKind, Arc<Child>)> {
        let kinds = [WorkloadKind::Deployment, WorkloadKind::Pod].into_iter().filter(|kind| Some(*kind) != except);
        kinds.filter_map(|kind| Some((kind, self.owned(self.store(kind), &self.key.name)?))).collect()
    }

    async fn retire(&mut self, old: &[(WorkloadKind, Arc<Child>)], wait_for_pods: bool) -> Step {
        for (kind, workload) in old {
            self.delete(self.store(*kind), workload, wait_for_pods && *kind != WorkloadKind::Pod).await?;
        }
        Ok(())
    }

    async fn converge_run(&mut self, revision: &Revision, is_due: bool) -> Step {
        let render = &revision.saved.render;
        let mut is_in_place = true;
        if is_due && (render.kind == WorkloadKind::Job || self.spec.replicas > 0) {
            let started = if self.end_last_run().await? { Some(self.start_run(revision).await) } else { None };
            is_in_place = started.map(|started| self.tolerate(started)).transpose()?.flatten().is_some();
        } else if is_due {
            self.lag.get_or_insert((Reason::NextRun, "the next run waits until spec.replicas is 1".into()));
        }
        let old = self.long_running(None);
        // A workload and its Service stay as they are until their successor exists.
        if is_in_place || old.is_empty() {
            let exposed = self.converge_service(render, render.kind).await;
            self.tolerate(exposed)?;
            self.retire(&old, false).await?;
        }
        Ok(())
    }

    async fn converge_long_running(&mut self, revision: &Revision) -> Step {
        let (render, kind) = (&revision.saved.render, revision.saved.render.kind);
        let old = self.long_running(Some(kind));
        let must_clear_first = !old.is_empty()
            && revision.saved.forbids_overlap()
            && self.owned(self.store(kind), &self.key.name).is_none();
        self.workload = None;
        let outcome = match kind {
            _ if must_clear_first => self.clear_the_way(revision, &old).await,
            WorkloadKind::Deployment => self.converge_deployment(render).await,
            _ => self.converge_pod(render).await,
        };
        let is_in_place = self.tolerate(outcome)?.is_some_and(|is_current| is_current);
        let is_ready = || is_in_place && self.long_running_health(kind).verdict.state == State::Ready;
        let takes_over = old.is_empty() || is_ready();

        let service = self.owned(&self.world.services, &self.key.name);
        let has_moved =
            service.as_ref().is_some_and(|service| service.spec.selector.kind.as_deref() == Some(&kind.to_string()));
        let selects = old.first().filter(|_| !takes_over && !has_moved).map_or(kind, |(old_kind, _)| *old_kind);
        let exposed = self.converge_service(render, selects).await;
        let is_exposed = self.tolerate(exposed)?.is_some();
        if takes_over && (is_exposed || has_moved || service.is_none()) {
            self.retire(&old, false).await?;
        }
        Ok(())
    }

    /// Deletes the old workload before the new one is made, but only if the new one would be accepted.
    async fn clear_the_way(&mut self, revision: &Revision, old: &[(WorkloadKind, Arc<Child>)]) -> Step<bool> {
        let (render, store) = (&revision.saved.render, self.store(revision.saved.render.kind));
        if old.iter().any(|(_, workload)| !workload.metadata.is_terminating()) {
            if let Some(holder) = self.read_live(store, &self.key.name).await? {
                self.check_owned(store, &holder)?;
            }
            match self.try_out(store, &self.parent().workload(render, self.spec.replicas)).await {
                // The old pods still count against the quota.
                Err(Stop::Problem(verdict)) if verdict.is_quota_full() => {}
                outcome => outcome?,
            }
            self.retire(old, true).await?;
        }
        self.note(Verdict::progressing(format!(
            "waiting for the old workload to end before the {} starts",
            render.kind
        )));
        Ok(false)
    }
}
