//! A hub's users with two rules, and a spoke on which replicas are edited and deleted.

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::{Value, json};
use tests::json::is_terminating;

use super::{Workload, kubermatic, pick};
use crate::chaos::oracle::seed_sync::{REPLICATED, survey_kubermatic, survey_rules, targets};
use crate::chaos::oracle::{Place, Survey};
use crate::chaos::plot::Plot;
use crate::chaos::rig::Site;

/// Of each kind.
const SOURCES: usize = 4;

pub(crate) struct SeedSync {
    /// Whether the spoke is a Kubermatic seed as well. A hub has room for one such plot.
    pub has_seed: bool,
}

impl SeedSync {
    fn for_seed(&self, step: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.has_seed { step() } else { Ok(()) }
    }
}

impl Workload for SeedSync {
    fn binary(&self) -> &'static str {
        "seed-sync"
    }

    fn crds(&self) -> &'static [&'static str] {
        &["replicationrules.flotilla.dev", "spokeclusters.flotilla.dev", "seeds.kubermatic.k8c.io"]
    }

    fn busy_resources(&self, is_remote: bool) -> &'static [&'static str] {
        if is_remote { &["configmaps", "secrets", "seeds"] } else { &["configmaps", "replicationrules", "seeds"] }
    }

    fn prepare(&self, plot: &mut Plot<'_>) -> Result<()> {
        let [name, annex] = targets(plot);
        [Site::Home, plot.remote].into_iter().try_for_each(|site| plot.make_namespace(site, &name))?;
        // The controller has to make this one.
        plot.claim_namespace(plot.remote, &annex);
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["get", "list"]}]);
        let binding = json!({
            "roleRef": {"kind": "Role", "name": "reader"}, "subjects": [{"kind": "ServiceAccount", "name": "reader"}],
        });
        for (kind, body) in [("ServiceAccount", json!({})), ("Role", json!({"rules": rules})), ("RoleBinding", binding)]
        {
            plot.ensure(&plot.place(Site::Home, kind, "reader"), body)?;
        }
        self.for_seed(|| kubermatic::prepare(plot))?;
        self.store_kubeconfig(plot)
    }

    fn store_kubeconfig(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.home().apply_secret(&plot.name, &format!("{}-kubeconfig", plot.name), "value", &plot.kubeconfig())?;
        self.for_seed(|| kubermatic::store_kubeconfig(plot))
    }

    fn declare(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.ensure(&plot.place(Site::Home, "SpokeCluster", &plot.name), json!({"spec": {}}))?;
        // One that is being deleted takes the new spec with it.
        let lasts = |object: Option<Value>| object.filter(|it| !is_terminating(it)).map(drop).context("it is going");
        REPLICATED.into_iter().try_for_each(|kind| lasts(write_rule(plot, kind, 2)?))?;
        self.for_seed(|| lasts(kubermatic::write_seed(plot)?))
    }

    fn populate(&self, plot: &mut Plot<'_>) -> Result<()> {
        for kind in REPLICATED {
            (0..SOURCES).try_for_each(|number| write_source(plot, kind, &format!("item{number}"), true))?;
        }
        Ok(())
    }

    fn act(&self, plot: &mut Plot<'_>, rng: &mut Rng) -> Result<()> {
        if self.has_seed && rng.usize(..3) == 0 {
            return kubermatic::act(plot, rng);
        }
        let (kind, name) = (pick(rng, &REPLICATED), format!("item{}", rng.usize(..SOURCES)));
        let (source, replica) = (plot.place(Site::Home, kind, &name), pick(rng, &replicas(plot, kind, &name)));
        let step = rng.usize(..20);
        if (5..=8).contains(&step) {
            plot.ledger.release(replicas(plot, kind, &name));
        }
        match step {
            0..=4 => write_source(plot, kind, &name, true),
            5 | 6 => plot.delete(&source),
            7 => write_source(plot, kind, &name, false),
            8 => plot.delete(&source).and_then(|()| write_source(plot, kind, &name, true)),
            9 | 10 => {
                let drift = json!({"data": plot.fresh_data(kind)});
                plot.patch(&replica, &drift).map(drop)
            }
            11 => plot.delete(&replica),
            12..=14 => write_rule(plot, kind, 2).map(drop),
            15 => {
                let [_, in_annex] = replicas(plot, kind, "*");
                plot.ledger.release([in_annex]);
                write_rule(plot, kind, 1).map(drop)
            }
            16 => {
                plot.ledger.release(replicas(plot, kind, "*"));
                plot.delete(&rule(plot, kind))
            }
            17 | 18 => copy_replica(plot, &replica),
            _ => plot.squat(&plot.place(plot.remote, kind, "item0"), json!({})),
        }
    }

    /// A rule or Seed that the restore has lost, or whose replicas it has brought back, is applied again.
    fn recover(&self, plot: &mut Plot<'_>) -> Result<()> {
        self.declare(plot)
    }

    fn retire(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.delete_all(Site::Home, "ReplicationRule")?;
        self.for_seed(|| kubermatic::delete_seed(plot))
    }

    /// The spoke goes last, since cleanup needs it.
    fn tend(&self, plot: &mut Plot<'_>) -> Result<()> {
        if plot.is_retired && plot.list(Site::Home, "ReplicationRule")?.is_empty() {
            plot.delete_all(Site::Home, "SpokeCluster")?;
        }
        Ok(())
    }

    fn survey(&self, survey: &mut Survey<'_, '_>) -> Result<()> {
        survey_rules(survey)?;
        self.for_seed(|| survey_kubermatic(survey))
    }
}

fn replicas(plot: &Plot<'_>, kind: &'static str, name: &str) -> [Place; 2] {
    targets(plot).map(|namespace| plot.place(plot.remote, kind, name).within(namespace))
}

fn rule(plot: &Plot<'_>, kind: &str) -> Place {
    plot.place(Site::Home, "ReplicationRule", kind.to_lowercase())
}

fn write_rule(plot: &mut Plot<'_>, kind: &str, namespaces: usize) -> Result<Option<Value>> {
    let spec = json!({
        "serviceAccountName": "reader",
        "sources": [{"apiVersion": "v1", "kind": kind, "selector": {"matchLabels": {"share": "true"}}}],
        "spokes": {"names": [plot.name]},
        "target": {"namespaces": targets(plot)[..namespaces]},
    });
    plot.apply(&rule(plot, kind), json!({"spec": spec}))
}

fn write_source(plot: &mut Plot<'_>, kind: &'static str, name: &str, is_shared: bool) -> Result<()> {
    let body = json!({"metadata": {"labels": {"share": is_shared.to_string()}}, "data": plot.fresh_data(kind)});
    plot.ensure(&plot.place(Site::Home, kind, name), body)
}

/// Somebody keeps a copy of a replica, with all its marks.
fn copy_replica(plot: &mut Plot<'_>, replica: &Place) -> Result<()> {
    let Some(found) = plot.find(replica)?.filter(|_| !plot.ledger.awaits_restore()) else { return Ok(()) };
    let metadata = json!({"labels": found["metadata"]["labels"], "annotations": found["metadata"]["annotations"]});
    plot.plant_stranger(&Place { name: "keepsake".into(), ..replica.clone() }, json!({"metadata": metadata}))
}
