//! Developers who edit services and ask for runs, and stand-ins for the Deployment and Job controllers.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use tests::json::{is_terminating, name_of, uid_of};

use super::{Workload, pick, service};
use crate::chaos::oracle::zservice::{self as oracle, CHILDREN};
use crate::chaos::oracle::{Exemption, Survey, work_of};
use crate::chaos::plot::{PLANTED, Plot};
use crate::chaos::rig::Site::Home;

const SERVERS: [&str; 3] = ["cart", "shop", "web"];
const TASKS: [(&str, &str); 2] = [("migrate", "Job"), ("report", "Pod")];
/// For every Job, so that a status does not depend on the clock.
const TIME: &str = "2026-01-01T00:00:00Z";

pub(crate) struct ZService;

impl Workload for ZService {
    fn binary(&self) -> &'static str {
        "zservice"
    }

    fn crds(&self) -> &'static [&'static str] {
        &["zservices.zelda.io", "zruntemplates.zelda.io"]
    }

    fn busy_resources(&self, is_remote: bool) -> &'static [&'static str] {
        if is_remote { &[] } else { &["zservices", "jobs", "pods", "deployments", "controllerrevisions"] }
    }

    fn prepare(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.make_namespace(Home, &plot.name.clone())?;
        plot.start_node()?;
        // It has a child's labels, and no owner.
        let mut lookalike = service(1);
        lookalike["metadata"]["labels"] =
            json!({"zelda.io/service": SERVERS[1], "app.kubernetes.io/managed-by": "zservice"});
        plot.plant_stranger(&plot.place(Home, "Service", "lookalike"), lookalike)
    }

    fn declare(&self, plot: &mut Plot<'_>) -> Result<()> {
        write_template(plot)?;
        SERVERS.into_iter().try_for_each(|name| write_server(plot, name, 2, true))?;
        TASKS.into_iter().try_for_each(|task| ask_for_run(plot, task))
    }

    fn act(&self, plot: &mut Plot<'_>, rng: &mut Rng) -> Result<()> {
        let (name, task, replicas) = (pick(rng, &SERVERS), pick(rng, &TASKS), rng.u32(1..4));
        let deployment = plot.place(Home, "Deployment", name);
        // A Job may start at any moment, so one that is replaced before `tend` sees it has run too.
        plot.list(Home, "Job")?.iter().for_each(|job| plot.ledger.note_start(work_of(job), uid_of(job)));
        match rng.usize(..20) {
            0..=2 => write_server(plot, name, replicas, rng.usize(..3) > 0),
            3 => remove(plot, name),
            4 => remove(plot, name).and_then(|()| write_server(plot, name, replicas, true)),
            5 => remove(plot, task.0).and_then(|()| ask_for_run(plot, task)),
            6 => write_template(plot),
            7 => plot.patch(&deployment, &json!({"spec": {"replicas": 9}})).map(drop),
            8 => plot.delete(&plot.place(Home, pick(rng, &["Deployment", "Service"]), name)),
            9..=13 => ask_for_run(plot, task),
            14..=16 => delete_runs(plot, task),
            17 | 18 => self.tend(plot),
            _ => plot.squat(&plot.place(Home, "Service", SERVERS[0]), service(1)),
        }
    }

    fn retire(&self, plot: &mut Plot<'_>) -> Result<()> {
        ["ZService", "ZRunTemplate"].into_iter().try_for_each(|kind| plot.delete_all(Home, kind))
    }

    fn collect_garbage(&self, plot: &mut Plot<'_>) -> Result<()> {
        plot.collect_garbage("ZService", &CHILDREN)
    }

    fn tend(&self, plot: &mut Plot<'_>) -> Result<()> {
        for deployment in plot.list(Home, "Deployment")? {
            let (generation, count) = (&deployment["metadata"]["generation"], &deployment["spec"]["replicas"]);
            if deployment["status"]["observedGeneration"] != *generation {
                let status = json!({
                    "observedGeneration": generation,
                    "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
                });
                set_status(plot, "Deployment", &deployment, status)?;
            }
        }
        for job in plot.list(Home, "Job")?.iter().filter(|job| job["status"]["completionTime"].is_null()) {
            let conditions = ["SuccessCriteriaMet", "Complete"]
                .map(|type_| json!({"type": type_, "status": "True", "lastTransitionTime": TIME}));
            let status = json!({"startTime": TIME, "completionTime": TIME, "succeeded": 1, "conditions": conditions});
            if !is_terminating(job) && set_status(plot, "Job", job, status)? {
                plot.ledger.note_start(work_of(job), uid_of(job));
            }
        }
        Ok(())
    }

    fn survey(&self, survey: &mut Survey<'_, '_>) -> Result<()> {
        oracle::survey(survey)
    }
}

/// Returns false if the object has changed since it was read.
fn set_status(plot: &mut Plot<'_>, kind: &'static str, object: &Value, status: Value) -> Result<bool> {
    let patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}, "status": status});
    Ok(plot.patch(&plot.place(Home, kind, name_of(object)).status(), &patch)?.is_some())
}

fn release_history(plot: &mut Plot<'_>, kind: &'static str, service: &str) {
    plot.ledger.release([plot.place(Home, kind, format!("{service}-*"))]);
}

fn write_template(plot: &mut Plot<'_>) -> Result<()> {
    SERVERS.into_iter().for_each(|name| release_history(plot, "ControllerRevision", name));
    let env = json!([{"name": "PASSWORD", "value": format!("{PLANTED}{}", plot.serial())}]);
    // A service whose name a stranger has taken counts as failed, and must not halt the others.
    let rollout = json!({"maxInFlight": 2, "maxFailed": SERVERS.len()});
    let spec = json!({"rollout": rollout, "template": {"spec": {"containers": [{"name": "main", "env": env}]}}});
    plot.ensure(&plot.place(Home, "ZRunTemplate", "standard"), json!({"spec": spec}))
}

fn write_server(plot: &mut Plot<'_>, name: &str, replicas: u32, has_port: bool) -> Result<()> {
    release_history(plot, "ControllerRevision", name);
    let serial = plot.serial();
    let mut spec = json!({"image": format!("app:{serial}"), "runTemplate": "standard", "replicas": replicas});
    match has_port {
        true => spec["ports"] = json!([{"port": 1000 + serial % 60_000}]),
        false => plot.ledger.release([plot.place(Home, "Service", name)]),
    }
    plot.ensure(&plot.place(Home, "ZService", name), json!({"spec": spec}))
}

fn ask_for_run(plot: &mut Plot<'_>, (name, kind): (&str, &'static str)) -> Result<()> {
    // The oldest run makes room, and one that has not started is replaced.
    ["ControllerRevision", kind].into_iter().for_each(|kind| release_history(plot, kind, name));
    let id = format!("{name}-run{}", plot.serial());
    let overrides = json!({"spec": {"restartPolicy": "Never"}});
    let spec = json!({"kind": kind, "image": "succeed", "args": [id], "run": {"id": id}, "overrides": overrides});
    plot.ensure(&plot.place(Home, "ZService", name), json!({"spec": spec}))
}

fn remove(plot: &mut Plot<'_>, name: &str) -> Result<()> {
    plot.delete(&plot.place(Home, "ZService", name))?;
    ZService.collect_garbage(plot)
}

/// Deletes a task's runs, finished or not. A Job starts just before.
fn delete_runs(plot: &mut Plot<'_>, (name, kind): (&str, &'static str)) -> Result<()> {
    for run in plot.list(Home, kind)?.iter().filter(|run| !is_terminating(run)) {
        if kind == "Job" {
            plot.ledger.note_start(work_of(run), uid_of(run));
        }
        let record = plot.find(&plot.place(Home, "ZService", name))?.unwrap_or_default()["status"]["run"].take();
        let is_unrecorded = record["name"] == name_of(run) && record["uid"].is_null();
        plot.ledger.note_deletion(work_of(run), is_unrecorded.then_some(Exemption::RunVanishedUnrecorded));
        plot.delete_with(&plot.place(Home, kind, name_of(run)), json!({"preconditions": {"uid": uid_of(run)}}))?;
    }
    Ok(())
}
