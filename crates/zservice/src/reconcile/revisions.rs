//! Finds the ZService's current revision, takes what rollouts grant, and saves a new revision when one is due.

use std::sync::Arc;

use jiff::Timestamp;

use super::writes::Manner;
use super::{Pass, RECHECK, Step, Stop};
use crate::api::{InputVersion, RunPhase};
use crate::plan::choice::{Choice, Situation};
use crate::plan::revision::{Revision, Saved, number_in, surplus};
use crate::plan::rollout::Gate;
use crate::plan::view::Child;
use crate::plan::{Reason, Verdict, admission, digest};
use crate::rollouts::Standing;
use crate::world::SharedKey;

/// Spares the server the same question at every event of the old workload.
#[derive(Clone)]
pub(super) struct RefusedRender {
    digest: String,
    verdict: Verdict,
    time: Timestamp,
}

fn number(revision: &Child) -> Option<i64> {
    number_in(&revision.metadata.name)
}

impl Pass<'_> {
    /// The current revision is the one with the highest number: creating it is what commits a render.
    pub(super) async fn load_revision(&mut self) -> Step {
        let mut object = self.all_owned(&self.world.revisions).into_iter().max_by_key(|revision| number(revision));
        if let Some(name) = self.status.revision.clone()
            && number_in(&name) > object.as_deref().and_then(number)
        {
            // An older revision must not stand in for a deleted one: that would roll the workload back.
            object = self.recover_revision(&name).await?;
        }
        let revision = object.as_deref().and_then(Revision::read);
        if revision.as_ref().is_some_and(|revision| revision.saved.generation > self.generation) {
            return Err(Stop::Stale);
        }
        if let (Some(object), Some(revision)) = (object, revision) {
            self.adopt(object, revision);
        }
        Ok(())
    }

    async fn recover_revision(&mut self, name: &str) -> Step<Option<Arc<Child>>> {
        let store = &self.world.revisions;
        let live = self.read_live(store, name).await?.filter(|live| self.owns(live));
        let remembered = self.remember(|memory| memory.revision.clone());
        let remembered = remembered.filter(|revision| revision.metadata.name == name && self.owns(revision));
        let restored = match (&live, remembered.as_deref().and_then(Revision::read)) {
            _ if self.spec.suspend => return Ok(live.or(remembered)),
            (Some(live), _) if live.metadata.service_label().is_none() => self.relabel(store, live).await,
            (None, Some(revision)) => self.obtain(store, &revision.object(self.parent()), Manner::Posted).await,
            _ => return Ok(live),
        };
        Ok(self.tolerate(restored)?.or(live).or(remembered))
    }

    fn adopt(&mut self, object: Arc<Child>, revision: Revision) {
        self.remember(|memory| memory.revision = Some(object));
        self.status.revision = Some(revision.name.clone());
        self.status.image = Some(revision.saved.render.image.clone());
        self.status.inputs = revision.saved.inputs.iter().map(|input| input.version.clone()).collect();
        self.revision = Some(Arc::new(revision));
    }

    pub(super) async fn revise(&mut self) -> Step {
        let mut choice = self.choose();
        if self.spec.suspend {
            return choice.next.map(drop).map_err(Stop::Problem);
        }
        if self.take_grants(&choice).await? {
            // Recorded before anything is applied, so that a new leader counts this service too.
            self.store_status().await?;
            choice = self.choose();
        }
        self.explain_waiting(&choice.waiting);
        let outcome = match choice.next {
            Ok(Some(saved)) => self.save(saved).await,
            Ok(None) => Ok(()),
            Err(verdict) => Err(Stop::Problem(verdict)),
        };
        if let Err(Stop::Problem(verdict)) = &outcome {
            self.lag.get_or_insert((verdict.reason, verdict.message.clone()));
        }
        outcome
    }

    fn choose(&self) -> Choice {
        let situation = Situation {
            name: &self.key.name,
            generation: self.generation,
            definition: &self.spec.definition,
            saved: self.revision.as_ref().map(|revision| &revision.saved),
            recorded: &self.status.inputs,
            find: &|kind, name| self.world.input(&SharedKey::new(kind, &self.key.namespace, name)),
        };
        situation.choose(self.status.rollout.admitted.iter().map(|admission| admission.version.clone()).collect())
    }

    fn standing(&self, version: &InputVersion) -> Standing {
        self.world.rollouts.standing(self.world, &self.key.namespace, &self.key.name, version)
    }

    /// Returns whether there were any.
    async fn take_grants(&mut self, choice: &Choice) -> Step<bool> {
        let mut wanted = choice.waiting.clone();
        if choice.next.is_err() {
            // The spec may no longer name what the saved render uses. An untaken grant would hold its slot for good.
            let key = |used: &InputVersion| SharedKey::new(used.kind, &self.key.namespace, &used.name);
            let current = self.status.inputs.iter().filter_map(|used| self.world.input(&key(used)));
            wanted.extend(current.map(|input| input.version).filter(|version| !self.status.inputs.contains(version)));
        }
        let mut has_taken = false;
        for version in wanted {
            let is_admitted = self.status.rollout.admitted.iter().any(|admission| admission.version == version);
            if !is_admitted && let Standing::Granted { slot } = self.standing(&version) {
                if !self.world.rollouts.confirm(self.world, &self.key.namespace, &version).await? {
                    return Err(Stop::Stale);
                }
                admission::admit(&mut self.status, version, slot, self.now);
                has_taken = true;
            }
        }
        Ok(has_taken)
    }

    fn explain_waiting(&mut self, waiting: &[InputVersion]) {
        let explanations = waiting.iter().map(|version| match self.standing(version) {
            Standing::Held(Gate::Halted) => (
                Reason::RolloutHalted,
                format!("the rollout of {version} is halted, since other ZServices failed on it"),
            ),
            Standing::Held(Gate::Suspended) => {
                (Reason::RolloutQueued, format!("the rollout of {version} is suspended"))
            }
            _ => (Reason::RolloutQueued, format!("waiting for a slot in the rollout of {version}")),
        });
        self.lag = explanations.max();
    }

    /// Keeps a render that the server would refuse from displacing one that works, which could then be neither
    /// repaired nor scaled, and from ending a run that it could not replace.
    async fn check_successor(&mut self, next: &Saved) -> Step {
        let Some(saved) = self.revision.as_ref().map(|revision| &revision.saved) else { return Ok(()) };
        let (parent, running) = (self.parent(), self.status.run.as_ref().filter(|run| run.phase == RunPhase::Running));
        let object = match running {
            _ if !next.render.runs_once() => parent.workload(&next.render, 1),
            Some(run) if next.spec != saved.spec => parent.run(&next.render, run.number),
            _ => return Ok(()),
        };
        if parent.workload(&next.render, 1) == parent.workload(&saved.render, 1) {
            return Ok(());
        }
        let digest = digest(&object);
        let known = self.remember(|memory| memory.refused_render.clone());
        if let Some(known) =
            known.filter(|known| known.digest == digest && self.now.duration_since(known.time) < RECHECK)
        {
            return Err(Stop::Problem(known.verdict));
        }
        match self.try_out(self.store(next.render.kind), &object).await {
            Err(Stop::Problem(verdict)) if verdict.reason == Reason::InvalidSpec => {
                let refused = RefusedRender { digest, verdict: verdict.clone(), time: self.now };
                self.remember(|memory| memory.refused_render = Some(refused));
                Err(Stop::Problem(verdict))
            }
            // A quota or policy may refuse a second object and still allow the change.
            Err(Stop::Problem(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// A child that lost its label while we were away is in no cache. If the next render did not want it, it would stay.
    async fn reclaim_children(&self) -> Step {
        let Some(render) = self.revision.as_ref().map(|revision| &revision.saved.render) else { return Ok(()) };
        let workloads = (!render.runs_once()).then(|| self.store(render.kind));
        for store in workloads.into_iter().chain(render.service.as_ref().map(|_| &self.world.services)) {
            let child = self.find(store, &self.key.name).await?;
            if let Some(child) = child.filter(|child| self.owns(child) && child.metadata.service_label().is_none()) {
                self.relabel(store, &child).await?;
            }
        }
        Ok(())
    }

    async fn save(&mut self, saved: Saved) -> Step {
        if !saved.can_be_read_back() {
            let message = "spec.overrides or the ZRunTemplate's spec.template is nested too deeply";
            return Err(Stop::Problem(Verdict::stalled(Reason::InvalidSpec, message)));
        }
        self.check_successor(&saved).await?;
        self.reclaim_children().await?;
        let store = &self.world.revisions;
        let is_own_edit = self.revision.as_ref().is_some_and(|revision| revision.saved.spec != saved.spec);
        let numbers = self.all_owned(store).into_iter().filter_map(|revision| number(&revision));
        let highest = numbers.chain(self.status.revision.as_deref().and_then(number_in)).max().unwrap_or(0);
        let revision = Revision::new(self.parent(), highest.saturating_add(1), saved);
        let object = self.obtain(store, &revision.object(self.parent()), Manner::Posted).await?;
        if Revision::read(&object)
            .is_none_or(|stored| !stored.saved.is_made_from(&revision.saved.spec, &revision.saved.inputs))
        {
            // An earlier write took this number and the cache has not shown it. Start again from there.
            self.status.revision = Some(revision.name);
            self.store_status().await?;
            return Err(Stop::Stale);
        }
        if is_own_edit {
            admission::forget_settled(&mut self.status);
        }
        self.adopt(object, revision);
        Ok(())
    }

    pub(super) async fn prune_revisions(&mut self) -> Step {
        let store = &self.world.revisions;
        let owned = self.all_owned(store);
        let of_run =
            self.status.run.as_ref().filter(|run| !run.superseded).and_then(|run| number_in(run.revision.as_ref()?));
        let surplus = surplus(owned.iter().filter_map(|revision| number(revision)).collect(), of_run);
        for revision in owned.iter().filter(|revision| number(revision).is_some_and(|number| surplus.contains(&number)))
        {
            self.delete(store, revision, false).await?;
        }
        Ok(())
    }
}
