//! What users, strangers and Kubernetes' own controllers do around each controller.
//!
//! A step never depends on what it finds, beyond being dropped, so a seed gives the same steps each time. One that makes
//! something unwanted first releases it in the ledger.

mod claims;
mod kubermatic;
pub(super) mod pod_syncer;
mod rb_status;
mod seed_sync;
mod zservice;

use std::collections::BTreeSet;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

pub(super) use self::pod_syncer::PodSyncer;
pub(super) use self::seed_sync::SeedSync;
use super::oracle::{self, Place, Survey};
use super::plot::Plot;

pub(super) const ALL: [&dyn Workload; 4] =
    [&PodSyncer, &rb_status::RbStatus, &SeedSync { has_seed: true }, &zservice::ZService];

pub(super) trait Workload: Sync {
    fn binary(&self) -> &'static str;

    /// CRDs that may be removed.
    fn crds(&self) -> &'static [&'static str];

    /// Resources that the controller watches and the workload often changes.
    fn busy_resources(&self, is_remote: bool) -> &'static [&'static str];

    fn has_remote(&self) -> bool {
        !self.busy_resources(true).is_empty()
    }

    /// Whether another remote cluster has to be confirmed.
    fn waits_for_a_person(&self) -> bool {
        false
    }

    /// Makes namespaces, credentials and strangers' objects, unless they exist.
    fn prepare(&self, plot: &mut Plot<'_>) -> Result<()>;

    fn store_kubeconfig(&self, _plot: &mut Plot<'_>) -> Result<()> {
        Ok(())
    }

    /// Applies the custom resources that put the controller to work.
    fn declare(&self, plot: &mut Plot<'_>) -> Result<()>;

    /// Makes all the objects that those are about.
    fn populate(&self, _plot: &mut Plot<'_>) -> Result<()> {
        Ok(())
    }

    /// One random step.
    fn act(&self, plot: &mut Plot<'_>, rng: &mut Rng) -> Result<()>;

    /// What docs/reliability.md asks of an operator after a restore.
    fn recover(&self, _plot: &mut Plot<'_>) -> Result<()> {
        Ok(())
    }

    /// Deletes the custom resources, after which nothing of the controller's may be left.
    fn retire(&self, plot: &mut Plot<'_>) -> Result<()>;

    fn collect_garbage(&self, _plot: &mut Plot<'_>) -> Result<()> {
        Ok(())
    }

    /// Does what else the controller waits for from Kubernetes or from a person.
    fn tend(&self, _plot: &mut Plot<'_>) -> Result<()> {
        Ok(())
    }

    /// Its part of the oracle.
    fn survey(&self, survey: &mut Survey<'_, '_>) -> Result<()>;

    fn open(&self, plot: &mut Plot<'_>) -> Result<()> {
        self.prepare(plot)?;
        self.declare(plot)?;
        self.populate(plot)
    }

    fn close(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.is_retired = true;
        plot.ledger.release_everything();
        self.retire(plot)
    }

    /// Fails unless the state is the promised one.
    fn tend_and_survey(&self, plot: &mut Plot<'_>) -> Result<BTreeSet<Place>> {
        self.collect_garbage(plot)?;
        self.tend(plot)?;
        oracle::note_started_pods(plot);
        let mut survey = Survey::of(plot);
        self.survey(&mut survey)?;
        survey.finish()
    }
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn service(port: u32) -> Value {
    json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": port}]}})
}
