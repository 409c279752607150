//! What the documentation promises, checked from outside. It uses none of the controllers' code, and reads only the API
//! servers, their audit logs, and the controllers' logs and metrics.

mod ledger;
pub(super) mod pod_syncer;
pub(super) mod rb_status;
pub(super) mod seed_sync;
mod survey;
pub(super) mod zservice;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use data_encoding::BASE64;
use serde_json::Value;
use tests::Request;
use tests::json::{text_at, uid_of};

pub(super) use self::ledger::{Exemption, Ledger, Place};
pub(super) use self::survey::Survey;
use super::plot::{PLANTED, Plot};
use super::replicas::Replicas;
use super::rig::Site;

/// Nothing wanted was deleted, nothing ran twice, and no survey has met a secret.
pub(super) fn check_conduct(plot: &mut Plot<'_>, writes: &[(Site, Request)]) -> Result<()> {
    if let Some(leak) = plot.leak.get() {
        bail!("{leak}");
    }
    // A tenant's Node comes and goes with its pods, by a timer that no step of the workload starts.
    for (site, write) in
        writes.iter().filter(|(_, write)| write.verb.starts_with("delete") && write.resource != "nodes")
    {
        let Request { resource, namespace, name, time, .. } = write;
        let was_released = plot.ledger.was_released(*site, write);
        ensure!(was_released, "it deleted something wanted: {site:?} {resource} {namespace}/{name}, at {time}");
    }
    note_started_pods(plot);
    plot.ledger.judge_repeats()?.into_iter().for_each(|exemption| plot.notes.count(format!("exempt: {exemption}")));
    Ok(())
}

pub(super) fn note_started_pods(plot: &mut Plot<'_>) {
    let started = plot.node.as_ref().map(|node| node.take_started()).unwrap_or_default();
    started.iter().for_each(|pod| plot.ledger.note_start(work_of(pod), uid_of(pod)));
}

/// What a host's object is for: a tenant's object, or the run that its first argument names.
pub(super) fn work_of(object: &Value) -> &str {
    let pointers = [pod_syncer::ORIGINAL_UID, "/spec/containers/0/args/0", "/spec/template/spec/containers/0/args/0"];
    pointers.into_iter().map(|pointer| text_at(object, pointer)).find(|found| !found.is_empty()).unwrap_or_default()
}

/// No stranger's object was touched.
pub(super) fn check_strangers(plot: &Plot<'_>) -> Result<()> {
    for (place, planted) in plot.ledger.strangers() {
        let Some(found) = plot.find(place)? else { bail!("a stranger's object was deleted: {place}") };
        ensure!(found == *planted, "a stranger's object was changed: {place} was {planted} and is {found}");
    }
    Ok(())
}

/// No secret is in a log, a metric or an Event. Statuses are searched as they are surveyed.
pub(super) fn check_secrecy(plot: &Plot<'_>, replicas: &Replicas) -> Result<()> {
    for replica in replicas.all() {
        let logs = replica.logs();
        ensure!(!logs.contains(r#""msg":"panic""#), "it panicked");
        check_for_secrets(plot, "a log", &logs)?;
    }
    for replica in &replicas.running {
        match replica.metrics() {
            Ok(scrape) => check_for_secrets(plot, "a metric", &scrape)?,
            // It has just lost its Lease.
            Err(error) => drop(replica.wait().map_err(|_| error)?),
        }
    }
    for (site, namespace) in &plot.namespaces {
        let events = Value::from(plot.rig.at(*site).list("Event", namespace)?);
        check_for_secrets(plot, "an Event", &events.to_string())?;
    }
    Ok(())
}

/// No secret is in the status of anything in these places' collections. For a fault's end, while statuses tell of it.
pub(super) fn check_statuses(plot: &Plot<'_>, places: &BTreeSet<Place>) -> Result<()> {
    let collections: BTreeSet<_> = places.iter().map(|place| (place.site, place.kind, &place.namespace)).collect();
    collections.into_iter().try_for_each(|(site, kind, namespace)| {
        plot.rig.at(site).list(kind, namespace)?.iter().try_for_each(|object| check_status(plot, object))
    })
}

fn check_status(plot: &Plot<'_>, object: &Value) -> Result<()> {
    check_for_secrets(plot, "a status", &object["status"].to_string())
}

fn check_for_secrets(plot: &Plot<'_>, what: &str, text: &str) -> Result<()> {
    let tokens = plot.credentials.iter().map(|user| user.token.clone());
    let encoded = [PLANTED.to_owned(), plot.kubeconfig()].map(|secret| BASE64.encode(secret.as_bytes()));
    for secret in tokens.chain(encoded).chain([PLANTED.to_owned()]).filter(|secret| text.contains(secret)) {
        if let Some(line) = text.lines().find(|line| line.contains(&secret)) {
            bail!("a secret is in {what}: {line}");
        }
    }
    Ok(())
}
