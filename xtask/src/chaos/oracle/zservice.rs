//! The promises of docs/zservice.md.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::json::{name_of, text_at, uid_of};

use super::Survey;
use super::survey::want_reason;
use crate::chaos::rig::Site;

pub(crate) const CHILDREN: [&str; 5] = ["Deployment", "Service", "Job", "Pod", "ControllerRevision"];
const OWNER: &str = "/metadata/ownerReferences/0/uid";
const KEPT: usize = 3;

pub(crate) fn survey(survey: &mut Survey<'_, '_>) -> Result<()> {
    let plot = survey.plot;
    let all = |kind| plot.place(Site::Home, kind, "");
    let services = survey.sources(&all("ZService"))?;
    CHILDREN.into_iter().try_for_each(|kind| survey.cover(&all(kind)))?;
    for service in &services {
        let is_child = |object: &Value| text_at(object, OWNER) == uid_of(service);
        let revisions = survey.accept(&all("ControllerRevision"), is_child)?.len();
        // The latest run's revision is kept as well.
        ensure!(revisions <= KEPT + 1, "{} has {revisions} revisions", name_of(service));
        match text_at(service, "/spec/kind") {
            "Deployment" => long_running(survey, service)?,
            kind => {
                let runs = survey.accept(&all(if kind == "Job" { "Job" } else { "Pod" }), is_child)?.len();
                ensure!(runs <= KEPT, "{} has {runs} runs", name_of(service));
                latest_run(survey, service)?;
            }
        }
    }
    Ok(())
}

fn long_running(survey: &mut Survey<'_, '_>, service: &Value) -> Result<()> {
    let (plot, spec, owner) = (survey.plot, &service["spec"], json!(uid_of(service)));
    let [deployment, exposure] = ["Deployment", "Service"].map(|kind| plot.place(Site::Home, kind, name_of(service)));
    let port = &spec["ports"][0]["port"];
    if !port.is_null() && plot.ledger.is_strangers(&exposure) {
        survey.optional(&deployment)?;
        return want_reason(service, &["NameConflict"]);
    }
    let template = survey.optional(&plot.place(Site::Home, "ZRunTemplate", "standard"))?.unwrap_or_default();
    let fields = [
        (OWNER, &owner),
        ("/spec/replicas", &spec["replicas"]),
        ("/spec/template/spec/containers/0/image", &spec["image"]),
        ("/spec/template/spec/containers/0/env", &template["spec"]["template"]["spec"]["containers"][0]["env"]),
    ];
    survey.want(&deployment, &fields)?;
    if !port.is_null() {
        survey.want(&exposure, &[(OWNER, &owner), ("/spec/ports/0/port", port)])?;
    }
    want_reason(service, &["Available"])
}

/// The run that was last asked for has run, or a user has deleted it.
fn latest_run(survey: &Survey<'_, '_>, service: &Value) -> Result<()> {
    let (id, ledger) = (text_at(service, "/spec/run/id"), &survey.plot.ledger);
    ensure!(text_at(service, "/status/run/id") == id, "{id} has not begun: {}", service["status"]);
    if ledger.was_deleted(id) {
        return want_reason(service, &["Completed", "RunLost"]);
    }
    ensure!(ledger.has_run(id), "{id} has not run: {}", service["status"]);
    want_reason(service, &["Completed"])
}
