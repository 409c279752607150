//! Shards: each key has one writer, and only one N writes at a time.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use common::Shard;
use serde_json::{Value, json};
use tests::{Binary, Cluster, Fault, Proxy, Shards, User, consistently, eventually, eventually_eq};

use crate::support::{cluster, config_map};

/// A handover that waited for expiry would outlast any test.
const NEVER_EXPIRES: [&str; 2] = ["--leader-election-lease-duration=1h", "--leader-election-renew-deadline=50m"];
const SHORT: [&str; 2] = ["--leader-election-lease-duration=18s", "--leader-election-renew-deadline=15s"];

/// Objects that are written without pause, one for each shard of two and of three.
struct Ticking {
    cluster: &'static Cluster,
    namespace: String,
    names: Vec<String>,
}

impl Ticking {
    fn new() -> Result<Self> {
        let cluster = cluster()?;
        let namespace = cluster.new_namespace("shards")?;
        let name_for = |shards: [u16; 2]| {
            let mut names = (0..).map(|number| format!("work-{number}"));
            names.find(|name| [2, 3].map(|count| Shard::of(name, count).index()) == shards)
        };
        let names: Vec<_> = [[0, 0], [1, 1], [0, 2]].into_iter().filter_map(name_for).collect();
        for name in &names {
            let mut object = config_map(&namespace, name, json!({"tick": "0"}));
            object["metadata"]["labels"] = json!({"a": "1", "b": "1"});
            cluster.create(&object)?;
        }
        Ok(Self { cluster, namespace, names })
    }

    fn start(&self, count: u16, more: &[&str]) -> Result<Shards<'static>> {
        let args = [&["--namespaces", &self.namespace], more].concat();
        Shards::start("fixture", self.cluster, &self.namespace, count, &args)
    }

    fn replica(&self, url: &str, more: &[&str]) -> Result<Binary> {
        let args = ["--leader-elect", "--leader-election-namespace", &self.namespace, "--namespaces", &self.namespace];
        Binary::spawn("fixture", url, &User::new_admin()?, &[&args, more].concat())
    }

    fn wait_for_writes(&self, shards: &Shards) -> Result<()> {
        let count = shards.members.len().try_into()?;
        let object = |name: &String| format!("configmaps/{}/{name}", self.namespace);
        let expected = self.names.iter().map(|name| (object(name), Shard::of(name, count).index().into()));
        let expected: std::collections::BTreeMap<_, usize> = expected.collect();
        eventually_eq("each object's shard to write it", expected, || shards.writers())
    }

    fn holder(&self, lease: &str) -> Result<Value> {
        self.cluster.field("Lease", &self.namespace, lease, "/spec/holderIdentity")
    }

    fn stays_silent(&self, replicas: &[Binary]) -> Result<()> {
        consistently(Duration::from_millis(1500), "no write", || {
            replicas.iter().try_for_each(|replica| {
                ensure!(self.cluster.writes(&replica.user)?.is_empty(), "{} wrote", replica.user.name);
                Ok(())
            })
        })
    }
}

#[test]
fn each_n_waits_for_the_last_shard_of_the_one_before_and_then_takes_over_at_once() -> Result<()> {
    let work = Ticking::new()?;
    let mut old = work.start(1, &NEVER_EXPIRES)?;
    work.wait_for_writes(&old)?;
    for count in [2, 3, 1] {
        let new = work.start(count, &NEVER_EXPIRES)?;
        new.wait_until_waiting()?;
        let (last, others) = old.members.split_last().context("there are shards")?;
        others.iter().try_for_each(|member| member.terminate().map(drop))?;
        work.stays_silent(&new.members)?;
        assert!(last.terminate()?.success());
        new.wait_until_leading()?;
        work.wait_for_writes(&new)?;
        old.ensure_wrote_before(&new)?;
        old = new;
    }
    Ok(())
}

#[test]
fn shards_that_were_killed_are_waited_out() -> Result<()> {
    let work = Ticking::new()?;
    let two = work.start(2, &SHORT)?;
    work.wait_for_writes(&two)?;
    let three = work.start(3, &NEVER_EXPIRES)?;
    three.wait_until_waiting()?;
    two.members.iter().try_for_each(Binary::kill)?;
    work.wait_for_writes(&three)?;
    assert_eq!(work.holder("fixture")?, "3 shards");
    two.ensure_wrote_before(&three)
}

#[test]
fn a_shard_that_can_renew_only_its_own_lease_stops() -> Result<()> {
    let work = Ticking::new()?;
    let proxy = Proxy::start(work.cluster)?;
    let shard = work.replica(proxy.url(), &[&SHORT[..], &["--shards=2", "--shard=1"]].concat())?;
    eventually("a write", || work.cluster.writes(&shard.user)?.pop().context("there is none"))?;
    assert!(work.holder("fixture-1-of-2")?.is_string());
    let is_joint = |path: &str| path.split('?').next().is_some_and(|path| path.ends_with("/leases/fixture"));
    proxy.set_rule(move |seen| if is_joint(&seen.path) { Fault::Hang } else { Fault::None });
    assert_eq!(shard.wait()?.code(), Some(1));
    Ok(())
}

#[test]
fn shards_make_a_deleted_joint_lease_again_and_yield_a_taken_one() -> Result<()> {
    let work = Ticking::new()?;
    let two = work.start(2, &NEVER_EXPIRES)?;
    two.wait_until_leading()?;
    work.cluster.delete("Lease", &work.namespace, "fixture")?;
    eventually_eq("both signatures", Some(2), || {
        let annotations = work.cluster.field("Lease", &work.namespace, "fixture", "/metadata/annotations")?;
        Ok(annotations.as_object().map(serde_json::Map::len))
    })?;
    work.cluster.patch("Lease", &work.namespace, "fixture", &json!({"spec": {"holderIdentity": "another"}}))?;
    for member in &two.members {
        assert_eq!(member.wait()?.code(), Some(1));
    }
    assert_eq!(work.holder("fixture")?, "another");
    Ok(())
}

#[test]
fn a_replica_that_starts_just_after_a_lease_was_deleted_does_not_write() -> Result<()> {
    let (whole, first, other) = (["--shards=1", "--shard=0"], ["--shards=2", "--shard=0"], ["--shards=3", "--shard=0"]);
    // The leader writes on, and will not notice the deletion.
    let rarely = [&NEVER_EXPIRES[..], &["--leader-election-retry-period=30m"]].concat();
    for (leader, lease, newcomer) in
        [(whole, "fixture", whole), (first, "fixture-0-of-2", first), (first, "fixture", other)]
    {
        let work = Ticking::new()?;
        let leader = work.replica(work.cluster.url(), &[&rarely[..], &leader].concat())?;
        eventually("a write", || work.cluster.writes(&leader.user)?.pop().context("there is none"))?;
        work.cluster.delete("Lease", &work.namespace, lease)?;
        let newcomer = work.replica(work.cluster.url(), &[NEVER_EXPIRES, newcomer].concat())?;
        newcomer.wait_until_ready()?;
        work.stays_silent(&[newcomer]).context(lease)?;
    }
    Ok(())
}

#[test]
fn exclusive_selectors_take_turns() -> Result<()> {
    let work = Ticking::new()?;
    let start = |count, selector| {
        let args = ["--leader-election-exclusive", "--watch-label-selector", selector];
        work.start(count, &[&NEVER_EXPIRES[..], &args].concat())
    };
    let mut old = start(1, "a=1")?;
    work.wait_for_writes(&old)?;
    for (count, selector) in [(2, "b=1"), (1, "")] {
        let new = start(count, selector)?;
        new.wait_until_waiting()?;
        old.stop()?;
        work.wait_for_writes(&new)?;
        old.ensure_wrote_before(&new)?;
        old = new;
    }
    Ok(())
}
