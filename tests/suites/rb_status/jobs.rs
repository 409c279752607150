//! Jobs must end with a status that the API server accepts.

use anyhow::Result;
use serde_json::{Value, json};
use tests::programs::Version;
use tests::{Cluster, ClusterOptions, eventually_eq};

use crate::world::{App, LONG_AGO, World, condition, pod_spec, prepare, with};

fn job<'a>(world: &World<'a>, members: &[Value]) -> Result<App<'a>> {
    let spec = json!({"template": {"spec": with(pod_spec(), json!({"restartPolicy": "Never"}))}});
    world.app("batch/v1", "Job", "work").deploy(spec, members)
}

fn active() -> Value {
    json!({"active": 1, "startTime": LONG_AGO})
}

/// As a cluster that predates `SuccessCriteriaMet` reports it.
fn completed() -> Value {
    json!({"succeeded": 1, "startTime": LONG_AGO, "completionTime": LONG_AGO, "conditions": [condition("Complete", "True", "")]})
}

fn expect_conditions(job: &App, expected: &[&str]) -> Result<()> {
    eventually_eq("the Job's conditions", json!(expected), || {
        Ok(job
            .status("/conditions")?
            .as_array()
            .into_iter()
            .flatten()
            .map(|one| one["type"].clone())
            .collect::<Value>())
    })
}

#[test]
fn a_job_that_fails_in_a_member_reaches_failed() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let job = job(&world, &[json!({"failed": 2, "conditions": [condition("Failed", "True", "")]}), active()])?;
    expect_conditions(&job, &["FailureTarget"])?;
    job.report("m2", &completed())?;
    expect_conditions(&job, &["FailureTarget", "Failed"])?;
    assert_eq!(job.status("/conditions/1/message")?, "Job executed failed in member clusters m1");
    job.ensure_no_warning()
}

#[test]
fn a_job_completes_on_older_members_and_its_counters_survive_a_lost_cluster() -> Result<()> {
    let world = World::new()?;
    let _controller = world.start()?;
    let job = job(&world, &[completed(), with(active(), json!({"succeeded": 3, "failed": 1}))])?;
    job.expect("/succeeded", json!(4))?;
    job.delete_work("m2")?;
    job.expect("", json!({"succeeded": 4, "failed": 1, "startTime": LONG_AGO}))?;
    job.schedule(&["m1"])?;
    // A server that wants `SuccessCriteriaMet` too accepts neither alone.
    job.expect("/conditions/0/type", json!("Complete"))?;
    job.ensure_no_warning()
}

#[test]
fn a_job_completes_on_a_control_plane_that_refuses_success_criteria_met() -> Result<()> {
    // With these gates off, the server validates Jobs as Kubernetes 1.30 does.
    let gates = "--feature-gates=JobSuccessPolicy=false,JobManagedBy=false,JobPodReplacementPolicy=false";
    let mut apiserver_args = vec![gates.to_owned()];
    if Version::chosen()?.is_none_or(|version| version.minor > 32) {
        // Later versions have locked them on.
        apiserver_args.push("--emulated-version=1.32".to_owned());
    }
    let cluster = Cluster::start_with(ClusterOptions { apiserver_args, ..Default::default() })?;
    prepare(&cluster)?;
    let world = World::on(&cluster)?;
    let _controller = world.start()?;
    let job = job(&world, &[completed()])?;
    expect_conditions(&job, &["Complete"])?;
    job.ensure_no_warning()
}
