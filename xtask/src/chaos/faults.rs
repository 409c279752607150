//! Carries out each fault that one controller can meet.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;
use tests::json::{is_terminating, name_of, uid_of};
use tests::{Fault, Signal};

use super::oracle::check_statuses;
use super::plot::{PLANTED, Plot, unless_overtaken};
use super::rig::Site;
use super::schedule::Blow;
use super::team::Team;
use super::wire::{Aim, Wire};
use super::workload::pod_syncer::{confirm, demanded_token};

/// How long a fault waits for a request to strike, before it counts as missed.
const AMBUSH: Duration = Duration::from_secs(12);
const EVERY: std::ops::Range<usize> = 0..usize::MAX;

/// Inflicts a fault while the workload goes on, and ends it. It does not wait for the controller to recover.
pub(super) fn strike(team: &mut Team<'_>, blow: Blow, rng: &mut Rng) -> Result<()> {
    let leader = team.replicas.await_leader()?;
    let is_remote = team.workload.has_remote() && (rng.bool() || blow == Blow::RemoteCutOff);
    team.plot.tell(format_args!("== {blow:?}; the wire in play is {}", if is_remote { "remote" } else { "home" }));
    let mut scene = Scene { team, rng, is_remote };
    let has_struck = match blow {
        Blow::Kill => scene.kill(leader),
        Blow::KillBetweenWrites => scene.kill_between_writes(),
        Blow::PausePastLease => scene.pause(leader),
        Blow::LeaseDeleted => scene.delete_lease(leader),
        Blow::Downtime => scene.downtime(),
        Blow::Http401 => scene.spoil(Fault::status(401, "Unauthorized"), Aim::Work),
        Blow::Http403 => scene.spoil(Fault::status(403, "Forbidden"), Aim::Work),
        Blow::Http409 => scene.spoil(Fault::status(409, "Conflict"), Aim::Writes),
        Blow::Http429 => scene.spoil(Fault::status(429, "TooManyRequests"), Aim::Work),
        Blow::Http500 => scene.spoil(Fault::status(500, "InternalError"), Aim::Work),
        Blow::Html404 => scene.spoil(Fault::Answer(404, format!("<html>{PLANTED} not found</html>")), Aim::Work),
        Blow::LostReply => scene.spoil(Fault::LoseReply, Aim::Writes),
        Blow::SlowReplies => scene.spoil(Fault::Delay(Duration::from_millis(700)), Aim::Work),
        Blow::Silence => scene.silence(),
        Blow::LaggingWatch => scene.lag(),
        Blow::TruncatedList => scene.spoil(Fault::Truncate, Aim::Lists),
        Blow::Compaction => scene.compact(),
        Blow::RemoteCutOff => scene.cut_off(),
        Blow::NewCredentials => scene.rotate_credentials(),
        Blow::RemoteReplaced => scene.replace_remote(),
        Blow::CrdRemoved => scene.remove_crd(),
    }?;
    match has_struck {
        true => team.struck.count(format!("{blow:?}")),
        false => team.plot.notes.count(format!("missed: {blow:?}")),
    }
    Ok(())
}

/// Each fault returns whether it struck.
struct Scene<'s, 'a> {
    team: &'s mut Team<'a>,
    rng: &'s mut Rng,
    is_remote: bool,
}

impl Scene<'_, '_> {
    fn wire(&self) -> &Wire {
        if self.is_remote { &self.team.plot.wire } else { &self.team.wire }
    }

    fn churn(&mut self, steps: usize) -> Result<()> {
        self.team.churn(self.rng, steps)
    }

    /// Sets a trap on the wire, and works until it has struck.
    fn provoke(&mut self, set_trap: impl FnOnce(&Wire)) -> Result<bool> {
        let (began, before) = (Instant::now(), self.wire().strikes());
        // How many steps it takes depends on timing, and must not change the steps that follow.
        let mut rng = self.rng.fork();
        set_trap(self.wire());
        while self.wire().strikes() == before && began.elapsed() < AMBUSH {
            self.team.churn(&mut rng, 1)?;
            self.team.replicas.revive()?;
            sleep(began.elapsed() / 4);
        }
        Ok(self.wire().strikes() > before)
    }

    /// A few requests meet `fault`.
    fn spoil(&mut self, fault: Fault, aim: Aim) -> Result<bool> {
        let first = if let Aim::Work | Aim::Writes = aim { self.rng.usize(..3) } else { 0 };
        let range = first..first + self.rng.usize(1..8);
        // Lists and watches are asked for only when the old watches have broken.
        let breaks_watches = matches!(aim, Aim::Lists | Aim::Watches) || self.rng.usize(..4) == 0;
        let has_struck = self.provoke(|wire| {
            wire.arm(fault, aim, range);
            if breaks_watches {
                wire.proxy.cut();
            }
        })?;
        self.churn(3)?;
        check_statuses(&self.team.plot, &self.team.settled)?;
        self.wire().disarm();
        Ok(has_struck)
    }

    fn kill(&mut self, leader: usize) -> Result<bool> {
        self.churn(2)?;
        self.team.workload.act(&mut self.team.plot, self.rng)?;
        sleep(Duration::from_millis(self.rng.u64(..20)));
        self.team.replicas.stop(leader, Signal::KILL)?;
        self.churn(2).map(|()| true)
    }

    /// The leader dies with one write unanswered, which the server has or has not carried out.
    fn kill_between_writes(&mut self) -> Result<bool> {
        let fault = if self.rng.bool() { Fault::WithholdReply } else { Fault::Hang };
        let first = self.rng.usize(..5);
        let has_struck = self.provoke(|wire| wire.arm(fault, Aim::Writes, first..usize::MAX))?;
        match self.team.replicas.leader() {
            Some(leader) => self.team.replicas.stop(leader, Signal::KILL)?,
            None => self.team.replicas.kill_all()?,
        }
        self.wire().disarm();
        self.churn(2).map(|()| has_struck)
    }

    /// The old leader wakes with a backlog of news, when another has long been at work. It must end.
    fn pause(&mut self, leader: usize) -> Result<bool> {
        self.churn(2)?;
        let paused = self.team.replicas.running.remove(leader);
        paused.signal(Signal::STOP)?;
        let meanwhile = self.churn(2).and_then(|()| self.team.replicas.await_leader()).and_then(|_| self.churn(2));
        paused.signal(Signal::CONT)?;
        let status = meanwhile.and_then(|()| paused.wait().context("a leader goes on after a pause past its Lease"));
        self.team.replicas.ended.push(paused);
        ensure!(status?.code() == Some(1), "a leader that has lost its Lease must exit with 1");
        Ok(true)
    }

    /// A replica starts as the Lease goes, so two may lead for a moment.
    fn delete_lease(&mut self, leader: usize) -> Result<bool> {
        self.team.replicas.stop(1 - leader, Signal::KILL)?;
        // The fault before may have deleted it already.
        let deleted = unless_overtaken(self.team.plot.home().delete("Lease", "default", &self.team.plot.name))?;
        self.team.replicas.revive()?;
        self.churn(4).map(|()| deleted.is_some())
    }

    fn downtime(&mut self) -> Result<bool> {
        self.team.replicas.kill_all()?;
        self.churn(10).map(|()| true)
    }

    /// Connections stay open and nothing comes, until whatever lies between closes them or the controller gives up.
    fn silence(&mut self) -> Result<bool> {
        let has_struck = self.provoke(|wire| {
            wire.arm(Fault::Hang, Aim::Everything, EVERY);
            wire.proxy.stall_watches("");
        })?;
        self.churn(3)?;
        sleep(Duration::from_millis(self.rng.u64(500..3000)));
        self.wire().disarm();
        if self.rng.usize(..4) > 0 {
            self.wire().proxy.cut();
        }
        Ok(has_struck)
    }

    /// One kind's cache falls behind while everything else works.
    fn lag(&mut self) -> Result<bool> {
        let watched = self.team.workload.busy_resources(self.is_remote);
        let resource = format!("/{}?", watched[self.rng.usize(..watched.len())]);
        let has_struck = self.provoke(|wire| wire.proxy.stall_watches(&resource))?;
        self.churn(6)?;
        self.wire().disarm();
        Ok(has_struck)
    }

    fn compact(&mut self) -> Result<bool> {
        self.churn(1)?;
        self.team.plot.rig.at(if self.is_remote { self.team.plot.remote } else { Site::Home }).compact()?;
        self.spoil(Fault::Expire, Aim::Watches)
    }

    fn cut_off(&mut self) -> Result<bool> {
        let has_struck = self.provoke(|wire| {
            wire.arm(Fault::Close, Aim::Everything, EVERY);
            wire.proxy.cut();
        })?;
        self.churn(6)?;
        self.wire().disarm();
        Ok(has_struck)
    }

    /// The old credentials stop working before the new ones are stored.
    fn rotate_credentials(&mut self) -> Result<bool> {
        let plot = &mut self.team.plot;
        plot.wire.revoke(&plot.credentials[0]);
        plot.wire.proxy.cut();
        self.churn(3)?;
        self.team.plot.credentials.reverse();
        self.team.workload.store_kubeconfig(&mut self.team.plot)?;
        self.churn(2).map(|()| true)
    }

    fn replace_remote(&mut self) -> Result<bool> {
        let team = &mut *self.team;
        team.settle()?;
        team.workload.populate(&mut team.plot)?;
        team.settle()?;
        let held = in_use(&team.plot)?;
        team.plot.remote = Site::Spare;
        team.plot.wire.proxy.retarget(team.plot.rig.at(Site::Spare));
        if team.workload.waits_for_a_person() {
            for (type_, reason) in [("Ready", "ClusterChanged"), ("DeletionsHeld", "UnwitnessedDeletions")] {
                let token =
                    team.wait_for(reason, |plot| demanded_token(plot, type_, reason)?.context("it is not shown"))?;
                sleep(Duration::from_secs(1));
                ensure!(in_use(&team.plot)? == held, "host objects were deleted in spite of {reason}");
                team.audit()?;
                team.plot.ledger.release_everything();
                confirm(&mut team.plot, reason, &token)?;
            }
        }
        // The controller finds the new cluster empty, and only then do users come back to it.
        team.settle()?;
        team.workload.prepare(&mut team.plot)?;
        team.workload.populate(&mut team.plot)?;
        self.churn(3).map(|()| true)
    }

    fn remove_crd(&mut self) -> Result<bool> {
        const CRD: &str = "CustomResourceDefinition";
        let (home, team) = (self.team.plot.home(), &mut *self.team);
        let (workload, names) = (team.workload, team.workload.crds());
        let name = names[self.rng.usize(..names.len())];
        team.settle()?;
        let mut crd = home.get(CRD, "", name)?;
        crd["metadata"] = json!({"name": name});
        team.plot.tell(format_args!("delete {name}"));
        home.delete(CRD, "", name)?;
        team.wait_for("the CRD to go", |_| {
            ensure!(home.find(CRD, "", name)?.is_none(), "its objects hold it");
            Ok(())
        })?;
        workload.collect_garbage(&mut team.plot)?;
        sleep(Duration::from_secs(1));
        home.install_crds(&[crd])?;
        // The server may go on refusing new objects of the kind for a moment.
        team.wait_for("the objects to be made again", |plot| workload.declare(plot))?;
        team.settle()?;
        self.churn(2).map(|()| true)
    }
}

/// The UIDs of the host's pods and claims, and of what those pods mount.
fn in_use(plot: &Plot<'_>) -> Result<BTreeSet<String>> {
    let mut objects = plot.list(Site::Home, "Pod")?;
    let volumes: String = objects.iter().map(|pod| pod["spec"]["volumes"].to_string()).collect();
    for kind in ["ConfigMap", "Secret"] {
        objects.extend(plot.list(Site::Home, kind)?.into_iter().filter(|object| volumes.contains(name_of(object))));
    }
    objects.extend(plot.list(Site::Home, "PersistentVolumeClaim")?);
    Ok(objects.iter().filter(|object| !is_terminating(object)).map(|object| uid_of(object).to_owned()).collect())
}
