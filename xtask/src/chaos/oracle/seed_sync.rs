//! The promises of docs/seed-sync-rules.md and docs/seed-sync-kubermatic.md.

use anyhow::{Result, ensure};
use serde_json::json;
use tests::json::{items, name_of, text, text_at, uid_of};

use super::survey::want_reason;
use super::{Place, Survey};
use crate::chaos::plot::Plot;
use crate::chaos::rig::Site;

/// Each has a rule of its own.
pub(crate) const REPLICATED: [&str; 2] = ["ConfigMap", "Secret"];
pub(crate) const KUBERMATIC: &str = "kubermatic";
/// What Kubermatic mode copies. Each has the plot's name.
pub(crate) const SEED_KINDS: [&str; 3] = ["Secret", "Seed", "KubermaticConfiguration"];

/// The spoke's namespaces that a rule may name.
pub(crate) fn targets(plot: &Plot<'_>) -> [String; 2] {
    [plot.name.clone(), format!("{}-annex", plot.name)]
}

pub(crate) fn seed_part(plot: &Plot<'_>, site: Site, kind: &'static str) -> Place {
    plot.place(site, kind, &plot.name).within(KUBERMATIC)
}

pub(crate) fn survey_rules(survey: &mut Survey<'_, '_>) -> Result<()> {
    let plot = survey.plot;
    if let Some(spoke) = survey.optional(&plot.place(Site::Home, "SpokeCluster", &plot.name))? {
        ensure!(!plot.is_retired, "the SpokeCluster is still there");
        want_reason(&spoke, &["Connected"])?;
        let (shown, real) =
            (text_at(&spoke, "/status/clusterID"), plot.rig.at(plot.remote).get("Namespace", "", "kube-system")?);
        // An injected 403 says that the ID may not be read.
        ensure!(shown.is_empty() || shown == uid_of(&real), "the spoke has another cluster's ID");
    }
    let rules = survey.sources(&plot.place(Site::Home, "ReplicationRule", ""))?;
    for kind in REPLICATED {
        let replica = |namespace: &str, name: &str| plot.place(plot.remote, kind, name).within(namespace);
        targets(plot).iter().try_for_each(|namespace| survey.cover(&replica(namespace, "")))?;
        let mut sources = survey.sources(&plot.place(Site::Home, kind, ""))?;
        sources.retain(|source| source["metadata"]["labels"]["share"] == "true");
        let Some(rule) = rules.iter().find(|rule| rule["spec"]["sources"][0]["kind"] == kind) else { continue };
        let mut reason = if sources.is_empty() { "NoSources" } else { "Synced" };
        for namespace in items(&rule["spec"]["target"]["namespaces"]).iter().map(text) {
            for source in &sources {
                let place = replica(namespace, name_of(source));
                survey.want(&place, &[("/data", &source["data"]), ("/metadata/labels/share", &json!("true"))])?;
                if plot.ledger.is_strangers(&place) {
                    reason = "Conflict";
                }
            }
        }
        want_reason(rule, &[reason])?;
    }
    Ok(())
}

pub(crate) fn survey_kubermatic(survey: &mut Survey<'_, '_>) -> Result<()> {
    let plot = survey.plot;
    let seed = survey.optional(&seed_part(plot, Site::Home, "Seed"))?;
    if let Some(seed) = &seed {
        let is_held = seed["metadata"]["finalizers"] == json!(["kubermatic.k8c.io/cleanup-seed-sync"]);
        ensure!(is_held, "the Seed lacks its finalizer");
    }
    for kind in SEED_KINDS {
        let (source, copy) = (survey.optional(&seed_part(plot, Site::Home, kind))?, seed_part(plot, plot.remote, kind));
        match source.filter(|_| seed.is_some()) {
            Some(source) => survey.want(&copy, &[("/data", &source["data"]), ("/spec", &source["spec"])])?,
            // The Secret's copy outlives its Seed.
            None if kind == "Secret" => drop(survey.optional(&copy)?),
            None => survey.cover(&copy)?,
        }
    }
    Ok(())
}
