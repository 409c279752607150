//! Upgrades from an earlier commit to the working tree, on real API servers, and reports all that this disturbs.

mod charts;
mod fleet;
mod release;
#[cfg(test)]
mod snapshots;
mod surface;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tests::scenes::step;
use tests::{BINARIES, Binary, User, eventually_eq, http_get};

use self::fleet::{Fleet, Objects};
use self::release::Release;
use self::surface::{Surface, losses};

const LEADING: &str = "leader_election_master_status";

pub(crate) fn upgrade_test(commit: &str) -> Result<()> {
    let (old, new) = (Release::build(commit)?, Release::current()?);
    let mut findings = Vec::new();
    let outcome = upgrade(&old, &new, &mut findings);
    println!();
    findings.iter().for_each(|finding| println!("  BROKEN: {finding}"));
    outcome?;
    ensure!(findings.is_empty(), "the upgrade from {commit} breaks or rewrites {} things", findings.len());
    println!("The upgrade from {commit} re-creates, restarts and rewrites nothing.");
    Ok(())
}

fn upgrade(old: &Release, new: &Release, findings: &mut Vec<String>) -> Result<()> {
    step("Compare commands, flags, CRD fields and chart values");
    for binary in BINARIES {
        let before = old.interface(binary)?;
        println!("    {binary}: {}", before.len());
        findings.extend(losses(&before, &new.interface(binary)?));
    }

    step("Install the old charts, and let the old binaries store state");
    let fleet = Fleet::start()?;
    BINARIES.into_iter().try_for_each(|binary| charts::deploy(&fleet.host, binary, old, old))?;
    let flags = BINARIES.into_iter().map(|binary| charts::flags(&fleet.host, binary)).collect::<Result<Vec<_>>>()?;
    let start = |release: &Release, user: &User| {
        let start = |(binary, flags): (&str, &Vec<String>)| {
            fleet.run(&release.program(binary), binary, user, &flags.iter().map(String::as_str).collect::<Vec<_>>())
        };
        BINARIES.into_iter().zip(&flags).map(start).collect::<Result<Vec<_>>>()
    };
    // The old binaries may need a right that today's charts no longer grant.
    let (old_user, new_user) = (User::new_limited()?, User::new_admin()?);
    fleet.grant_everything(&old_user)?;
    let leaders = start(old, &old_user)?;
    let _node = fleet.fill()?;
    fleet.change(1)?;
    fleet.settle(&leaders, &old_user)?;
    let (served, stored, earlier) = (endpoints(&leaders)?, fleet.objects()?, fleet.writes(&new_user)?);

    step("Upgrade the charts with the old values, and hand over to the new binaries, which get the old flags");
    BINARIES.into_iter().try_for_each(|binary| charts::deploy(&fleet.host, binary, new, old))?;
    let successors = start(new, &new_user)?;
    for ((binary, leader), successor) in BINARIES.into_iter().zip(&leaders).zip(&successors) {
        if successor.metric(LEADING, &[])? > 0.0 {
            findings.push(format!("the new {binary} leads beside the old one"));
        }
        ensure!(leader.terminate()?.success(), "the old {binary} did not stop cleanly:\n{}", leader.last_lines(10));
        eventually_eq(&format!("the new {binary} to lead"), 1.0, || successor.metric(LEADING, &[]))?;
    }
    eventually_eq("the tenant to be served", 1.0, || successors[0].metric("flotilla_pod_syncer_tenant_ready", &[]))?;
    // The earlier writes are all the visitor's, whose come first.
    for write in &fleet.settle(&successors, &new_user)?[earlier.len()..] {
        findings.push(format!(
            "{} sent: {} {} {}/{}",
            write.user_agent, write.verb, write.resource, write.namespace, write.name
        ));
    }
    findings.extend(replacements(&stored, &fleet.objects()?));
    println!("    objects in both clusters: {}", stored.len());

    step("Change the stored state, and compare routes and metrics");
    fleet.change(2).context("a change after the upgrade is not served")?;
    fleet.settle(&successors, &new_user)?;
    let changed = replacements(&stored, &fleet.objects()?);
    // Scaling up adds a pod.
    findings.extend(
        changed
            .into_iter()
            .filter(|finding| !finding.starts_with("host Pod shop/cart-") || !finding.ends_with("is new")),
    );
    findings.extend(losses(&served, &endpoints(&successors)?));
    println!("    routes and series: {}", served.len());
    findings.sort();
    findings.dedup();

    step("Start a new run, and remove the tenant, the rule and the Seed");
    fleet.wind_up().context("the new binaries do not clean up after the old ones")
}

/// The routes and series that the controllers serve.
fn endpoints(controllers: &[Binary]) -> Result<Surface> {
    let mut all = Surface::new();
    for (binary, controller) in BINARIES.into_iter().zip(controllers) {
        for route in ["/healthz", "/readyz", "/readyz?verbose"] {
            all.insert(format!("{binary} {route}"), json!({"status": controller.probe(route)?.0}));
        }
        let (status, scrape) = http_get(&controller.metrics_url())?;
        all.insert(format!("{binary} /metrics"), json!({"status": status}));
        all.extend(surface::of_scrape(binary, &scrape));
    }
    // These appear with their first event, which the new process need not have had.
    all.retain(|name, _| {
        !["_events_total", "_retries_total", "_refusals_total", "_runs_total"].iter().any(|end| name.ends_with(end))
    });
    Ok(all)
}

/// The objects that were deleted or made again, and the workloads that were started, whoever did it.
fn replacements(before: &Objects, after: &Objects) -> Vec<String> {
    let mut found = Vec::new();
    for (name, old) in before.iter().filter(|(_, object)| !charts::is_replaced_by_upgrade(object)) {
        match after.get(name).map(|new| &new["metadata"]) {
            Some(new) if new["uid"] != old["metadata"]["uid"] => found.push(format!("{name} was made again")),
            Some(new) if new["deletionTimestamp"].is_null() => {}
            _ => found.push(format!("{name} was deleted")),
        }
    }
    for (name, new) in after.iter().filter(|(name, _)| !before.contains_key(*name)) {
        if ["Pod", "ReplicaSet", "Job"].contains(&surface::text(&new["kind"])) && !charts::is_replaced_by_upgrade(new) {
            found.push(format!("{name} is new"));
        }
    }
    found
}

#[cfg(test)]
mod test {
    use super::*;

    #[test]
    fn deleted_remade_and_started_objects_are_found() {
        let objects = |all: &[(&str, &str, u8)]| -> Objects {
            all.iter()
                .map(|(name, kind, uid)| (name.to_string(), json!({"kind": kind, "metadata": {"uid": uid}})))
                .collect()
        };
        let before = objects(&[("a", "Secret", 1), ("b", "Secret", 2), ("c", "Pod", 3)]);
        let after = objects(&[("b", "Secret", 4), ("c", "Pod", 3), ("d", "Job", 5), ("e", "Role", 6)]);
        assert_eq!(replacements(&before, &after), ["a was deleted", "b was made again", "d is new"]);
    }
}
