//! The Lease: one writer at a time, a quick handover, and no writes from a leader that was cut off.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tests::{Binary, Cluster, Fault, Proxy, Signal, User, consistently, eventually, eventually_eq};

use crate::support::{cluster, config_map};

/// Short enough to wait out, long enough for a busy machine.
const SHORT: [&str; 3] = [
    "--leader-election-lease-duration=7s",
    "--leader-election-renew-deadline=5s",
    "--leader-election-retry-period=500ms",
];

struct Election {
    cluster: &'static Cluster,
    namespace: String,
}

impl Election {
    fn with_work(data: Value) -> Result<Self> {
        let cluster = cluster()?;
        let namespace = cluster.new_namespace("election")?;
        cluster.create(&config_map(&namespace, "work", data))?;
        Ok(Self { cluster, namespace })
    }

    fn replica(&self, url: &str, more: &[&str]) -> Result<Binary> {
        let args = ["--leader-elect", "--leader-election-namespace", &self.namespace, "--namespaces", &self.namespace];
        let replica = Binary::spawn("fixture", url, &User::new_admin()?, &[&args, more].concat())?;
        replica.wait_until_ready()?;
        Ok(replica)
    }

    fn leader(&self, url: &str, more: &[&str]) -> Result<Binary> {
        let leader = self.replica(url, more)?;
        self.wait_for_writes(&leader)?;
        Ok(leader)
    }

    fn wait_for_writes(&self, replica: &Binary) -> Result<()> {
        eventually("the replica to write", || self.cluster.writes(&replica.user)?.pop().map(drop).context("it has not"))
    }

    fn lease(&self, field: &str) -> Result<Value> {
        self.cluster.field("Lease", &self.namespace, "fixture", &format!("/spec/{field}"))
    }

    fn work(&self, field: &str) -> Result<Value> {
        self.cluster.field("ConfigMap", &self.namespace, "work", &format!("/data/{field}"))
    }
}

fn is_leading(replica: &Binary) -> Result<bool> {
    Ok(replica.metric("leader_election_master_status", &[("name", "fixture")])? == 1.0)
}

fn logged_at(replica: &Binary, message: &str) -> Result<Timestamp> {
    let entry = replica.log_entries().into_iter().find(|entry| entry["msg"] == message).context("not logged")?;
    Ok(serde_json::from_value(entry["ts"].clone())?)
}

#[test]
fn a_standby_is_ready_and_silent_and_takes_a_released_lease_at_its_next_look() -> Result<()> {
    let election = Election::with_work(json!({"tick": "0"}))?;
    let (cluster, url) = (election.cluster, election.cluster.url());
    let (leader, standby) = (election.leader(url, &[])?, election.replica(url, &[])?);
    consistently(Duration::from_secs(1), "one writer", || {
        ensure!(is_leading(&leader)? && !is_leading(&standby)? && cluster.writes(&standby.user)?.is_empty());
        Ok(())
    })?;

    assert_eq!(leader.terminate()?.code(), Some(0));
    let looks = || {
        Ok::<_, anyhow::Error>(
            cluster.requests(&standby.user)?.iter().filter(|r| r.resource == "leases" && r.verb == "get").count(),
        )
    };
    let looks_at_release = looks()?;
    election.wait_for_writes(&standby)?;
    // Looks are at most 2 s apart. One more may have been under way at the release.
    assert!(looks()? <= looks_at_release + 2);
    assert_eq!(election.lease("leaseTransitions")?, 1);
    Ok(())
}

#[test]
fn sigterm_lets_a_running_reconcile_end_and_only_then_releases() -> Result<()> {
    let election = Election::with_work(json!({"pause": "3s"}))?;
    let leader = election.leader(election.cluster.url(), &[])?;
    assert_eq!(leader.terminate()?.code(), Some(0));
    assert_eq!((election.work("ended")?, election.lease("holderIdentity")?), (json!("yes"), Value::Null));
    Ok(())
}

#[test]
fn a_drain_that_does_not_finish_keeps_the_lease() -> Result<()> {
    let election = Election::with_work(json!({"pause": "1h"}))?;
    let leader = election.leader(election.cluster.url(), &["--graceful-shutdown-timeout=100ms"])?;
    assert_eq!(leader.terminate()?.code(), Some(0));
    assert!(election.lease("holderIdentity")?.is_string());
    Ok(())
}

#[test]
fn a_second_signal_ends_the_drain() -> Result<()> {
    let election = Election::with_work(json!({"pause": "1h"}))?;
    let leader = election.leader(election.cluster.url(), &["--graceful-shutdown-timeout=1h"])?;
    leader.signal(Signal::INT)?;
    eventually("the drain", || logged_at(&leader, "draining"))?;
    assert_eq!(leader.terminate()?.code(), Some(1));
    Ok(())
}

#[test]
fn a_leader_whose_renewals_hang_stops_before_the_standby_starts() -> Result<()> {
    let election = Election::with_work(json!({"tick": "0"}))?;
    let proxy = Proxy::start(election.cluster)?;
    let (leader, standby) = (election.leader(proxy.url(), &SHORT)?, election.replica(election.cluster.url(), &SHORT)?);
    proxy.set_rule(|seen| if seen.path.contains("/leases/") { Fault::Hang } else { Fault::None });
    assert_eq!(leader.wait()?.code(), Some(1));
    assert!(leader.logs().contains("could not renew the Lease"));
    election.wait_for_writes(&standby)?;
    assert!(logged_at(&leader, "stopping")? < logged_at(&standby, "leading")?);
    Ok(())
}

#[test]
fn a_leader_paused_past_its_lease_starts_no_write_when_it_resumes() -> Result<()> {
    let election = Election::with_work(json!({"pause": "6s"}))?;
    let cluster = election.cluster;
    let leader = election.leader(cluster.url(), &SHORT)?;
    leader.signal(Signal::STOP)?;
    let (standby, writes) = (election.replica(cluster.url(), &SHORT)?, cluster.writes(&leader.user)?.len());
    election.wait_for_writes(&standby)?;

    // Its reconcile is overdue and goes straight for its second write.
    leader.signal(Signal::CONT)?;
    assert_eq!(leader.wait()?.code(), Some(1));
    assert_eq!(cluster.wait_until_quiet(&leader.user)?.len(), writes);
    Ok(())
}

#[test]
fn a_leader_survives_lost_replies_and_a_deleted_lease_but_yields_a_taken_one() -> Result<()> {
    let election = Election::with_work(json!({"tick": "0"}))?;
    let (cluster, proxy) = (election.cluster, Proxy::start(election.cluster)?);
    let leader = election.leader(proxy.url(), &["--leader-election-retry-period=300ms"])?;
    let holder = election.lease("holderIdentity")?;

    let mut faults = vec![Fault::LoseReply; 2];
    proxy.set_rule(move |seen| if seen.method == "PUT" { faults.pop().unwrap_or(Fault::None) } else { Fault::None });
    let renewals = || proxy.seen().iter().filter(|seen| seen.method == "PUT").count();
    let before = renewals();
    eventually("more renewals", || (renewals() > before + 3).then_some(()).context("too few"))?;
    cluster.delete("Lease", &election.namespace, "fixture")?;
    eventually_eq("the Lease to return", holder, || election.lease("holderIdentity"))?;
    leader.ensure_running()?;

    cluster.patch("Lease", &election.namespace, "fixture", &json!({"spec": {"holderIdentity": "another"}}))?;
    assert_eq!(leader.wait()?.code(), Some(1));
    assert_eq!(election.lease("holderIdentity")?, "another");
    Ok(())
}

#[test]
fn of_replicas_that_start_together_one_leads_and_each_selector_has_its_own_lease() -> Result<()> {
    let election = Election::with_work(json!({}))?;
    let start = |args: &'static [&str]| election.replica(election.cluster.url(), args);
    let replicas = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|_| scope.spawn(|| start(&[]))).collect();
        threads.into_iter().map(|thread| thread.join().expect("no panic")).collect::<Result<Vec<_>>>()
    })?;
    eventually_eq("the leaders", 1, || {
        replicas.iter().map(|replica| Ok(usize::from(is_leading(replica)?))).sum::<Result<usize>>()
    })?;
    assert_eq!(election.lease("leaseTransitions")?, 0);

    let _shard = start(&["--watch-label-selector=shard=a"])?;
    let name = format!("fixture-{:.8}", common::hash::sha256_hex(b"shard=a"));
    election.cluster.wait_for("Lease", &election.namespace, &name).map(drop)
}
