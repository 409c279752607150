//! A Kubermatic master with one Seed, whose copies are edited and deleted.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

use super::pick;
use crate::chaos::oracle::seed_sync::{KUBERMATIC, SEED_KINDS, seed_part};
use crate::chaos::plot::Plot;
use crate::chaos::rig::Site;

pub(super) fn prepare(plot: &mut Plot<'_>) -> Result<()> {
    [Site::Home, plot.remote].into_iter().try_for_each(|site| plot.make_namespace(site, KUBERMATIC))?;
    for kind in ["Seed", "KubermaticConfiguration"] {
        let body = json!({"spec": spec(plot, kind)});
        plot.plant_stranger(&plot.place(plot.remote, kind, "bystander").within(KUBERMATIC), body)?;
    }
    write_configuration(plot)
}

pub(super) fn store_kubeconfig(plot: &Plot<'_>) -> Result<()> {
    plot.home().apply_secret(KUBERMATIC, &plot.name, "kubeconfig", &plot.kubeconfig()).map(drop)
}

fn spec(plot: &mut Plot<'_>, kind: &str) -> Value {
    match kind {
        "Seed" => json!({"kubeconfig": {"name": plot.name}, "location": format!("hall {}", plot.serial())}),
        _ => json!({"ingress": {"domain": format!("kkp{}.example.com", plot.serial())}}),
    }
}

fn write_configuration(plot: &mut Plot<'_>) -> Result<()> {
    let body = json!({"spec": spec(plot, "KubermaticConfiguration")});
    plot.ensure(&seed_part(plot, Site::Home, "KubermaticConfiguration"), body)
}

/// Returns the Seed, unless it has just gone.
pub(super) fn write_seed(plot: &mut Plot<'_>) -> Result<Option<Value>> {
    let initialised = json!({"status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"});
    let body = json!({"spec": spec(plot, "Seed"), "status": {"conditions": {"ClusterInitialized": initialised}}});
    plot.apply(&seed_part(plot, Site::Home, "Seed"), body)
}

pub(super) fn delete_seed(plot: &mut Plot<'_>) -> Result<()> {
    plot.ledger.release(["Seed", "KubermaticConfiguration"].map(|kind| seed_part(plot, plot.remote, kind)));
    plot.delete(&seed_part(plot, Site::Home, "Seed"))
}

pub(super) fn act(plot: &mut Plot<'_>, rng: &mut Rng) -> Result<()> {
    let copy = seed_part(plot, plot.remote, pick(rng, &SEED_KINDS));
    match rng.usize(..10) {
        0..=3 => write_seed(plot).map(drop),
        4 | 5 => write_configuration(plot),
        6 => delete_seed(plot),
        7 => plot.delete(&copy),
        _ => {
            let drift = match copy.kind {
                "Secret" => json!({"data": plot.fresh_data("Secret")}),
                kind => json!({"spec": spec(plot, kind)}),
            };
            plot.patch(&copy, &drift).map(drop)
        }
    }
}
