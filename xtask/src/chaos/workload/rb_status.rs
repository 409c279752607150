//! Karmada's other controllers, which schedule bindings and report on Works, and users who overwrite statuses.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use tests::json::uid_of;

use super::{Workload, pick};
use crate::chaos::oracle::Survey;
use crate::chaos::oracle::rb_status::{self as oracle, MEMBERS, work};
use crate::chaos::plot::{PLANTED, Plot};
use crate::chaos::rig::Site;

/// The last one's binding names an earlier Deployment of that name, and the present one is a stranger's.
const TEMPLATES: [&str; 4] = ["cart", "shop", "web", "replaced"];

pub(crate) struct RbStatus;

impl Workload for RbStatus {
    fn binary(&self) -> &'static str {
        "rb-status"
    }

    fn crds(&self) -> &'static [&'static str] {
        &["works.work.karmada.io", "resourcebindings.work.karmada.io"]
    }

    fn busy_resources(&self, is_remote: bool) -> &'static [&'static str] {
        if is_remote { &[] } else { &["works", "resourcebindings", "deployments"] }
    }

    fn prepare(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.make_namespace(Site::Home, &plot.name.clone())?;
        MEMBERS.into_iter().try_for_each(|member| plot.home().ensure_namespace(&work(plot, member, "").namespace))?;
        plot.plant_stranger(&plot.place(Site::Home, "Deployment", TEMPLATES[3]), deployment())
    }

    fn declare(&self, plot: &mut Plot<'_>) -> Result<()> {
        for template in TEMPLATES {
            schedule(plot, template, 2)?;
            MEMBERS[..2].iter().try_for_each(|member| report(plot, template, member, true))?;
        }
        Ok(())
    }

    fn act(&self, plot: &mut Plot<'_>, rng: &mut Rng) -> Result<()> {
        let (name, member, clusters) = (pick(rng, &TEMPLATES), pick(rng, &MEMBERS), rng.usize(1..=MEMBERS.len()));
        let [template, binding] = ["Deployment", "ResourceBinding"].map(|kind| plot.place(Site::Home, kind, name));
        match rng.usize(..12) {
            0..=4 => report(plot, name, member, true),
            5 => report(plot, name, member, false),
            6 => plot.delete(&work(plot, member, name)),
            7 => schedule(plot, name, clusters),
            8 => plot.delete(&template).and_then(|()| schedule(plot, name, clusters)),
            9 => plot.delete(&binding).and_then(|()| schedule(plot, name, clusters)),
            10 if !plot.ledger.is_strangers(&template) => {
                plot.patch(&template.status(), &json!({"status": {"replicas": 9999}})).map(drop)
            }
            _ => plot.patch(&binding.status(), &json!({"status": {"aggregatedStatus": []}})).map(drop),
        }
    }

    fn retire(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.delete_all(Site::Home, "ResourceBinding")?;
        for template in TEMPLATES {
            MEMBERS.into_iter().try_for_each(|member| plot.delete(&work(plot, member, template)))?;
        }
        Ok(())
    }

    fn survey(&self, survey: &mut Survey<'_, '_>) -> Result<()> {
        oracle::survey(survey)
    }
}

fn deployment() -> Value {
    let container = json!({"name": "app", "image": "app", "env": [{"name": "PASSWORD", "value": PLANTED}]});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
    json!({"spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}})
}

fn labels(plot: &Plot<'_>, template: &str) -> Value {
    json!({"resourcebinding.karmada.io/permanent-id": format!("{}-{template}", plot.name)})
}

/// Makes the template unless it exists, and binds it to the first `clusters` members.
fn schedule(plot: &mut Plot<'_>, name: &str, clusters: usize) -> Result<()> {
    let place = plot.place(Site::Home, "Deployment", name);
    let template = match plot.ledger.is_strangers(&place) {
        true => json!({"metadata": {"uid": "00000000-0000-0000-0000-000000000000"}}),
        false => plot.apply(&place, deployment())?.unwrap_or_default(),
    };
    let resource = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "namespace": plot.name, "name": name, "uid": uid_of(&template),
    });
    let clusters: Vec<_> = MEMBERS[..clusters].iter().map(|member| json!({"name": member})).collect();
    let body =
        json!({"metadata": {"labels": labels(plot, name)}, "spec": {"resource": resource, "clusters": clusters}});
    let binding = plot.place(Site::Home, "ResourceBinding", name);
    plot.ensure(&binding, body)?;
    plot.patch(&binding.status(), &json!({"status": {"lastScheduledTime": "2026-01-01T00:00:00Z"}})).map(drop)
}

/// Makes a Work unless it exists, and gives it a new status.
fn report(plot: &mut Plot<'_>, name: &str, member: &str, is_applied: bool) -> Result<()> {
    let (manifest, serial) = (plot.place(Site::Home, "Deployment", name).object(deployment()), plot.serial() % 1000);
    let applied = json!({
        "type": "Applied", "status": if is_applied { "True" } else { "False" }, "reason": "Reported", "message": "reported",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let identifier = json!({
        "ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments",
        "namespace": plot.name, "name": name,
    });
    let counts = json!({"replicas": serial + 1, "readyReplicas": serial / 2});
    let status = json!({
        "conditions": [applied], "manifestStatuses": [{"identifier": identifier, "health": "Healthy", "status": counts}],
    });
    let spec = json!({"workload": {"manifests": [manifest]}});
    let body = json!({"metadata": {"labels": labels(plot, name)}, "spec": spec, "status": status});
    plot.ensure(&work(plot, member, name), body)
}
