//! A controller run as shards, and what the audit log says of who wrote what.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Binary, Cluster, Request, User};

/// Quick to hand over, and patient with a busy machine.
const TIMES: [&str; 3] = [
    "--leader-election-retry-period=500ms",
    "--leader-election-renew-deadline=30s",
    "--leader-election-lease-duration=35s",
];

/// One process for each of N shards.
pub struct Shards<'a> {
    cluster: &'a Cluster,
    pub members: Vec<Binary>,
}

impl<'a> Shards<'a> {
    /// Starts them with their Leases in the namespace `leases`, and waits until they are ready.
    pub fn start(name: &str, cluster: &'a Cluster, leases: &str, count: u16, args: &[&str]) -> Result<Self> {
        let spawn = |index| {
            let (count, index) = (format!("--shards={count}"), format!("--shard={index}"));
            let election = ["--leader-elect", "--leader-election-namespace", leases, &count, &index];
            let args = [&election[..], &TIMES, args].concat();
            Binary::spawn(name, cluster.url(), &User::new_admin()?, &args)
        };
        let members = (0..count).map(spawn).collect::<Result<Vec<_>>>()?;
        members.iter().try_for_each(Binary::wait_until_ready)?;
        Ok(Self { cluster, members })
    }

    /// Runs a controller as two shards and then as three, and gives the three.
    ///
    /// `change` is called with 1, 2 and 3: before, while and after both run. It must change objects of at least two
    /// shards and wait for the outcome. This fails if an object has two writers, or the move creates or deletes anything.
    pub fn from_two_to_three(
        name: &str,
        cluster: &'a Cluster,
        args: &[&str],
        mut change: impl FnMut(u32) -> Result<()>,
    ) -> Result<Self> {
        let leases = cluster.new_namespace("leases")?;
        let two = Self::start(name, cluster, &leases, 2, args)?;
        change(1)?;
        let three = Self::start(name, cluster, &leases, 3, args)?;
        three.wait_until_waiting()?;
        change(2)?;
        two.wait_until_quiet()?;
        two.stop()?;
        three.wait_until_leading()?;
        let upheavals: Vec<_> = three.wait_until_quiet()?.into_iter().filter(is_upheaval).collect();
        ensure!(upheavals.is_empty(), "moving between shards caused {upheavals:?}");
        change(3)?;
        three.wait_until_quiet()?;
        for shards in [&two, &three] {
            let writers: BTreeSet<_> = shards.writers()?.into_values().collect();
            ensure!(writers.len() > 1, "only the shards {writers:?} wrote");
        }
        two.ensure_wrote_before(&three)?;
        Ok(three)
    }

    /// Waits until each is held back by shards of another N.
    pub fn wait_until_waiting(&self) -> Result<()> {
        self.members.iter().try_for_each(|member| {
            member.wait_until("the shard to wait for others", || {
                ensure!(member.metric("flotilla_shard_waiting", &[])? == 1.0, "the metric does not say so");
                ensure!(member.logs().contains("waiting for other shards to stop"), "the log does not say so");
                Ok(())
            })
        })
    }

    /// Waits until each may write.
    pub fn wait_until_leading(&self) -> Result<()> {
        self.members.iter().try_for_each(|member| {
            member.wait_until("the shard to lead", || {
                ensure!(member.logs().contains(r#""msg":"leading""#), "the log does not say so");
                ensure!(member.metric("flotilla_shard_waiting", &[])? == 0.0, "the metric does not say so");
                Ok(())
            })
        })
    }

    pub fn stop(&self) -> Result<()> {
        self.members.iter().try_for_each(|member| {
            ensure!(member.terminate()?.success(), "{} failed", member.user.name);
            Ok(())
        })
    }

    pub fn writes(&self) -> Result<Vec<Request>> {
        let each = self.members.iter().map(|member| self.cluster.writes(&member.user));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Waits until none has written for a second and a half, and returns their writes.
    pub fn wait_until_quiet(&self) -> Result<Vec<Request>> {
        crate::eventually("the writes to stop", || {
            let before = self.writes()?.len();
            std::thread::sleep(std::time::Duration::from_millis(1500));
            Some(self.writes()?).filter(|writes| writes.len() == before).context("they still write")
        })
    }

    /// The shard that has written each object, by `resource/namespace/name`. Fails if two have even tried.
    pub fn writers(&self) -> Result<BTreeMap<String, usize>> {
        let mut writers = BTreeMap::new();
        for (index, member) in self.members.iter().enumerate() {
            for Request { resource, namespace, name, .. } in self.cluster.writes(&member.user)? {
                let object = format!("{}/{namespace}/{name}", resource.split('/').next().unwrap_or_default());
                let other = writers.insert(object.clone(), index).filter(|other| *other != index);
                ensure!(other.is_none(), "the shards {other:?} and {index} both wrote {object}");
            }
        }
        Ok(writers)
    }

    /// Fails unless the server received every write of these before any of `later`.
    pub fn ensure_wrote_before(&self, later: &Self) -> Result<()> {
        let last = self.write_times()?.pop_last().context("the earlier shards wrote nothing")?;
        let first = later.write_times()?.pop_first().context("the later shards wrote nothing")?;
        ensure!(last < first, "the later shards wrote at {first}, and the earlier ones at {last}");
        Ok(())
    }

    /// In a form that sorts as text.
    fn write_times(&self) -> Result<BTreeSet<String>> {
        let log = std::fs::read(self.cluster.audit_log())?;
        let marks: Vec<_> = self.members.iter().map(|member| format!(r#""username":"{}""#, member.user.name)).collect();
        let log = String::from_utf8_lossy(&log);
        let ours = log.lines().filter(|line| marks.iter().any(|mark| line.contains(mark)));
        let entries = ours.filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let writes = entries.filter(|entry| Request::from_entry(entry).is_write());
        Ok(writes.map(|entry| entry["requestReceivedTimestamp"].to_string()).collect())
    }
}

/// A server-side apply that creates answers 201 too.
fn is_upheaval(write: &Request) -> bool {
    write.verb.starts_with("delete") || write.verb == "create" || write.code == 201
}
