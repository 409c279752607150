//! One seed, from empty clusters to empty clusters.

use std::path::PathBuf;

use anyhow::{Context, Result};
use fastrand::Rng;

use super::rig::{Rig, Site};
use super::schedule::{Outage, Part, Schedule};
use super::team::Team;
use super::{Tally, faults, in_parallel, workload};

pub(super) struct Report {
    pub struck: Tally,
    pub notes: Tally,
    pub outcome: Result<()>,
}

struct Player<'a> {
    team: Team<'a>,
    part: &'a Part,
    rng: Rng,
}

pub(super) fn run(rig: &Rig, seed: u32, schedule: &Schedule, only: Option<&str>) -> Report {
    let (mut struck, mut notes, mut players) = (Tally::default(), Tally::default(), Vec::new());
    let parts = workload::ALL.into_iter().zip(&schedule.parts);
    let started =
        parts.filter(|(_, part)| only.is_none_or(|only| only == part.binary)).try_for_each(|(workload, part)| {
            let team = Team::start(rig, workload, &format!("s{seed}"))?;
            players.push(Player { team, part, rng: Rng::with_seed(part.seed) });
            Ok(())
        });
    let outcome = started.and_then(|()| play(rig, &mut players, schedule, &mut struck)).map_err(|error| {
        let evidence = keep_evidence(seed, &players).map(|folder| folder.display().to_string());
        anyhow::anyhow!("{error:#}\n  Steps and logs: {}", evidence.unwrap_or_else(|error| format!("{error:#}")))
    });
    for Player { team, .. } in &players {
        struck.add(&team.struck);
        notes.add(&team.plot.notes);
    }
    Report { struck, notes, outcome }
}

/// All controllers do `step` at once.
fn all<'a>(players: &mut [Player<'a>], step: impl Fn(&mut Player<'a>) -> Result<()> + Sync) -> Result<()> {
    in_parallel(players, |player| step(player).context(player.part.binary))
}

fn play(rig: &Rig, players: &mut [Player<'_>], schedule: &Schedule, struck: &mut Tally) -> Result<()> {
    let half = |Player { team, part, .. }: &mut Player<'_>, index: usize| {
        for (blow, seed) in &part.halves[index] {
            faults::strike(team, *blow, &mut Rng::with_seed(*seed)).with_context(|| format!("during {blow:?}"))?;
        }
        team.settle()?;
        team.check_secrecy()
    };
    all(players, |player| {
        player.team.workload.open(&mut player.team.plot)?;
        player.team.settle()?;
        half(player, 0)
    })?;
    if let Some((outage, site)) = schedule.outage {
        suffer(rig, players, outage, site).with_context(|| format!("during {outage:?} of {site:?}"))?;
        struck.count(format!("{outage:?}"));
    }
    all(players, |player| {
        half(player, 1)?;
        let team = &mut player.team;
        team.check_rest()?;
        team.workload.close(&mut team.plot)?;
        team.settle().context("after everything was deleted")?;
        team.replicas.kill_all()?;
        team.audit()?;
        team.check_secrecy()?;
        team.plot.clear()
    })
}

/// The outage comes right after work for every controller, so that it finds them busy.
fn suffer(rig: &Rig, players: &mut [Player<'_>], outage: Outage, site: Site) -> Result<()> {
    let cluster = rig.at(site);
    let churn = |players: &mut [Player<'_>]| all(players, |player| player.team.churn(&mut player.rng, 4));
    players.iter_mut().for_each(|player| player.team.plot.tell(format_args!("== {outage:?} of {site:?}")));
    match outage {
        Outage::ApiServerRestart => {
            churn(players)?;
            cluster.stop_apiserver();
            cluster.start_apiserver()?;
        }
        Outage::EtcdRestart => {
            churn(players)?;
            cluster.restart_etcd()?;
        }
        Outage::EtcdRestore => {
            players.iter_mut().for_each(|player| player.team.plot.ledger.expect_restore());
            churn(players)?;
            let backup = cluster.backup_live()?;
            all(players, |Player { team, rng, .. }| {
                let before = team.settled.clone();
                team.churn(rng, 6)?;
                team.settle()?;
                // Whatever is new may be missing from the backup, or have an owner that is.
                team.plot.ledger.release(team.settled.difference(&before).cloned());
                team.plot.ledger.excuse_runs_since_backup();
                Ok(())
            })?;
            cluster.restore(&backup)?;
            all(players, |Player { team, .. }| {
                team.plot.tell("restored");
                let workload = team.workload;
                team.wait_for("the operator's repairs", |plot| workload.recover(plot))?;
                team.settle()?;
                team.plot.ledger.finish_restore();
                Ok(())
            })?;
        }
    }
    churn(players)
}

fn keep_evidence(seed: u32, players: &[Player<'_>]) -> Result<PathBuf> {
    let folder = tests::repository().join(format!("target/chaos/{seed}"));
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    std::fs::create_dir_all(&folder)?;
    for Player { team, part, .. } in players {
        std::fs::write(folder.join(format!("{}.steps", part.binary)), team.plot.story.join("\n") + "\n")?;
        for (number, replica) in team.replicas.all().enumerate() {
            std::fs::copy(replica.log_path(), folder.join(format!("{}-{number}.log", part.binary)))?;
        }
    }
    Ok(folder)
}
