//! The promises of docs/rb-status.md, and the Deployment's rule in docs/rb-status-kinds.md.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::condition;
use tests::json::{items, name_of};

use super::{Place, Survey};
use crate::chaos::plot::Plot;
use crate::chaos::rig::Site;

/// In the order of their names.
pub(crate) const MEMBERS: [&str; 3] = ["berlin", "lima", "tokyo"];

/// A binding has the name of its template, and so have its Works.
pub(crate) fn work(plot: &Plot<'_>, member: &str, template: &str) -> Place {
    plot.place(Site::Home, "Work", template).within(format!("karmada-es-{member}"))
}

pub(crate) fn survey(survey: &mut Survey<'_, '_>) -> Result<()> {
    let plot = survey.plot;
    for binding in survey.sources(&plot.place(Site::Home, "ResourceBinding", ""))? {
        let (name, mut expected) = (name_of(&binding), Vec::new());
        for member in MEMBERS {
            let Some(work) = survey.optional(&work(plot, member, name))? else { continue };
            expected.push(match condition(&work, "Applied")["status"] == "True" {
                true => json!([member, true, work["status"]["manifestStatuses"][0]["status"]]),
                false => json!([member, false, null]),
            });
        }
        let summary = |item: &Value| json!([item["clusterName"], item["applied"] == true, item["status"]]);
        let found: Vec<_> = items(&binding["status"]["aggregatedStatus"]).iter().map(summary).collect();
        ensure!(found == expected, "the binding {name} has the items {found:?}, not {expected:?}");

        let scheduled = items(&binding["spec"]["clusters"]).iter().map(|cluster| &cluster["name"]);
        let is_applied =
            expected.iter().all(|item| item[1] == true) && scheduled.eq(expected.iter().map(|item| &item[0]));
        let shown = &condition(&binding, "FullyApplied")["status"];
        ensure!(shown == if is_applied { "True" } else { "False" }, "the binding {name} has FullyApplied={shown}");

        let sum = |field: &str| {
            let sum: u64 = expected.iter().filter_map(|item| item[2][field].as_u64()).sum();
            // The API server leaves a zero out.
            json!((sum > 0).then_some(sum))
        };
        let fields = [("/status/replicas", &sum("replicas")), ("/status/readyReplicas", &sum("readyReplicas"))];
        survey.want(&plot.place(Site::Home, "Deployment", name), &fields)?;
    }
    Ok(())
}
