//! One tenant's pods are created, bound, started and deleted: in four bursts, and one at a time.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tests::Scratch;

use super::pods::{Pods, Stage, add_nodes, declare_tenant, start_syncer};
use super::{Load, SAMPLES};
use crate::bench::Options;
use crate::bench::driver::{CONNECTIONS, Program, Server, Wire, in_parallel};
use crate::bench::report::Subject;
use crate::bench::trial::Trial;

const HOME: &str = "tenant";

pub(super) struct Bursts<'a>(pub(super) &'a Options);

struct Sides {
    host: Pods,
    tenant: Pods,
    nodes: Vec<String>,
}

impl Load for Bursts<'_> {
    fn subjects(&self) -> Vec<Subject> {
        [Subject::Flotilla].into_iter().chain(self.0.pod_syncer_peer.as_ref().map(|_| Subject::Peer)).collect()
    }

    fn run(&mut self, trial: &mut Trial) -> Result<()> {
        let (server, count) = (Server::start()?, self.0.objects(1000));
        let (host, nodes) = (Pods::on_host(server.wire()?, HOME)?, add_nodes(&server.wire()?, count)?);
        trial.observe("", [&server])?;
        let (tenant, _its_server) = match (trial.subject(), &self.0.pod_syncer_peer) {
            (Subject::Peer, Some(command)) => (start_peer(trial, &server, command)?, None),
            _ => start_ours(trial, &server).map(|(pods, server)| (pods, Some(server)))?,
        };
        trial.set("objects", count as f64);
        Sides { host, tenant, nodes }.measure(trial, count)?;
        trial.stop()
    }
}

fn start_ours(trial: &mut Trial, host: &Server) -> Result<(Pods, Server)> {
    let tenant = Server::start()?;
    // A peer that brings its tenant brings a controller manager, which takes its share of the cores.
    tenant.start_controller_manager(&[])?;
    host.install_own_crds("pod-syncer")?;
    declare_tenant(host, HOME, &tenant)?;
    trial.observe("tenant: ", [&tenant])?;
    start_syncer(trial, host)?;
    Ok((Pods::in_tenant(tenant.wire()?)?, tenant))
}

fn start_peer(trial: &mut Trial, host: &Server, command: &str) -> Result<Pods> {
    let folder = Scratch::new("peer")?;
    let kubeconfig = folder.write("kubeconfig", host.counted_kubeconfig()?)?;
    let tenants = folder.path().join("tenant-kubeconfig").display().to_string();
    let values = [("kubeconfig", kubeconfig.as_str()), ("namespace", HOME), ("tenant-kubeconfig", &tenants)];
    trial.adopt(Program::peer(command, &values, folder)?);
    trial.poll(Duration::from_millis(500), || {
        let kubeconfig = std::fs::read_to_string(&tenants).context("the peer has not written {tenant-kubeconfig}")?;
        Pods::in_tenant(Wire::new(&kubeconfig)?)
    })
}

impl Sides {
    fn measure(&self, trial: &mut Trial, count: usize) -> Result<()> {
        let (first, many) = (count..count + 1, 0..count);
        for stage in [Stage::Created, Stage::Bound, Stage::Running, Stage::Gone] {
            self.advance(trial, first.clone(), stage)?;
        }
        trial.settle()?;
        trial.rest("empty")?;
        for (phase, stage) in [("create", Stage::Created), ("bind", Stage::Bound), ("status", Stage::Running)] {
            trial.phase(phase, |trial| self.advance(trial, many.clone(), stage))?;
        }
        self.check(many.clone())?;
        trial.rest("rest")?;
        self.measure_singles(trial, first.end..first.end + trial.options.samples(SAMPLES))?;
        self.check(many.clone())?;
        trial.phase("delete", |trial| self.advance(trial, many.clone(), Stage::Gone))?;
        trial.sum_up(&["create", "bind", "status", "delete"])?;
        self.check(0..0)
    }

    fn measure_singles(&self, trial: &mut Trial, numbers: Range<usize>) -> Result<()> {
        for (phase, stage, next) in [("down", Stage::Created, Stage::Bound), ("up", Stage::Running, Stage::Gone)] {
            trial.singles(phase, numbers.clone(), |trial, number| {
                Ok([self.advance(trial, number..number + 1, stage)?])
            })?;
            self.advance(trial, numbers.clone(), next)?;
            trial.settle()?;
        }
        Ok(())
    }

    /// Does on one side what brings pods to a stage, and says when the other side had followed.
    fn advance(&self, trial: &Trial, numbers: Range<usize>, stage: Stage) -> Result<Instant> {
        in_parallel(CONNECTIONS, numbers.len(), |offset| match (stage, numbers.start + offset) {
            (Stage::Created, number) => self.tenant.create(number),
            (Stage::Bound, number) => self.host.bind(number, &self.nodes),
            (Stage::Running, number) => self.host.start(number),
            (Stage::Terminating | Stage::Gone, number) => self.tenant.delete(number),
        })?;
        Ok(self.host.reach(trial, numbers.clone(), stage)?.max(self.tenant.reach(trial, numbers, stage)?))
    }

    fn check(&self, running: Range<usize>) -> Result<()> {
        self.host.check(running.clone(), Stage::Running).context("on the host")?;
        self.tenant.check(running, Stage::Running).context("in the tenant")
    }
}
