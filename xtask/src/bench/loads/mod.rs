//! The loads. Each checks its end state by fresh lists, so a subject that is fast and wrong fails.

mod idle;
mod pod_syncer;
mod pods;
mod rb_status;
mod seed_sync;
mod tenants;
mod zservice;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::Backup;

use super::Options;
use super::driver::{Server, Wire};
use super::report::Subject;
use super::trial::Trial;

pub(super) const CLUSTERS: u8 = 30;
/// Where a load's objects are, unless it needs many namespaces.
const NAMESPACE: &str = "load";
/// Enough for a hash of the namespace to divide a load.
const NAMESPACES: usize = 40;
const SAMPLES: usize = 200;

pub(super) trait Load {
    /// In the order of their turns.
    fn subjects(&self) -> Vec<Subject>;

    fn run(&mut self, trial: &mut Trial) -> Result<()>;
}

/// In the order that starts the fleet only once.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Choice {
    /// 1,000 bindings with 3 Works each
    RbStatus,
    /// 1,000 pods of one tenant, from creation to deletion
    PodSyncer,
    /// 2,000 services
    Zservice,
    /// Each controller on an empty cluster
    Idle,
    /// 30 tenants, one of which creates 1,000 pods
    Tenants,
    /// 100 objects to 30 spokes, one of which hangs
    SeedSync,
    /// A cold start of each controller, as one process and as four shards
    Shards,
}

type Prepare = for<'a> fn(&'a Options, &'a [Server]) -> Result<Box<dyn Load + 'a>>;

pub(super) struct Plan {
    pub(super) name: &'static str,
    pub(super) needs_fleet: bool,
    pub(super) prepare: Prepare,
}

impl Choice {
    pub(super) fn plans(self) -> Vec<Plan> {
        let alone = |name, prepare: Prepare| Plan { name, needs_fleet: false, prepare };
        let on_fleet = |name, prepare: Prepare| Plan { name, needs_fleet: true, prepare };
        match self {
            Self::RbStatus => vec![alone("rb-status", |options, _| rb_status::prepare(options, Depth::Whole))],
            Self::PodSyncer => vec![alone("pod-syncer", |options, _| Ok(Box::new(pod_syncer::Bursts(options))))],
            Self::Zservice => vec![alone("zservice", |options, _| zservice::prepare(options, Depth::Whole))],
            Self::Idle => vec![alone("idle", |_, _| idle::prepare())],
            Self::Tenants => vec![on_fleet("tenants", |_, fleet| Ok(Box::new(tenants::Neighbours(fleet))))],
            Self::SeedSync => vec![on_fleet("seed-sync", |_, fleet| Ok(Box::new(seed_sync::FanOut(fleet))))],
            Self::Shards => vec![
                on_fleet("shards/pod-syncer", |_, fleet| Ok(Box::new(tenants::Divided(fleet)))),
                on_fleet("shards/seed-sync", |_, fleet| Ok(Box::new(seed_sync::Divided(fleet)))),
                alone("shards/rb-status", |options, _| rb_status::prepare(options, Depth::Divided)),
                alone("shards/zservice", |options, _| zservice::prepare(options, Depth::Divided)),
            ],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Whole,
    /// Only the cold start, with and without shards.
    Divided,
}

const WITH_FLOORS: [Subject; 3] = [Subject::Flotilla, Subject::Floor, Subject::PostFloor];
const DIVIDED: [Subject; 2] = [Subject::Flotilla, Subject::Shards];

/// A server that is filled once, and put back for each further turn.
struct Seeded {
    server: Server,
    backup: Backup,
    is_used: bool,
}

impl Seeded {
    fn new(server: Server) -> Result<Self> {
        Ok(Self { backup: server.backup()?, server, is_used: false })
    }

    /// Reads each of `collections` too: a server fills its cache of a custom kind only when asked for that kind.
    fn rewind(&mut self, collections: &[&str]) -> Result<Wire> {
        if std::mem::replace(&mut self.is_used, true) {
            self.server.restore(&self.backup)?;
        }
        let wire = self.server.wire()?;
        for path in collections {
            tests::eventually("the server's cache", || {
                wire.list::<serde::de::IgnoredAny>(&format!("{path}?resourceVersion=0"))
            })?;
        }
        Ok(wire)
    }
}

/// How a floor creates an object whose fields the job must own.
fn own(floor: Subject, wire: &Wire, path: &str, object: &Value) -> Result<()> {
    if floor == Subject::PostFloor { wire.create(path, object).map(drop) } else { wire.apply(path, object) }
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn core(namespace: &str, resource: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{resource}")
}

/// With the account that a controller manager would add.
fn ensure_namespace(wire: &Wire, name: &str) -> Result<()> {
    wire.ensure("/api/v1/namespaces", &named(name))?;
    wire.ensure(&core(name, "serviceaccounts"), &named("default"))
}

/// Removes what an earlier turn left on a cluster of the fleet.
fn clear(wire: &Wire) -> Result<()> {
    ensure_namespace(wire, NAMESPACE)?;
    ["pods", "configmaps", "events"]
        .into_iter()
        .try_for_each(|resource| wire.delete(&core(NAMESPACE, resource), &json!({})))
}

/// Fails unless there are `count` objects and each is right.
fn check_all<T>(what: &str, objects: &[T], count: usize, check: impl Fn(&T) -> Result<()>) -> Result<()> {
    ensure!(objects.len() == count, "the end state is wrong: {} {what} instead of {count}", objects.len());
    objects.iter().try_for_each(check).map_err(|error| error.context(format!("the end state of the {what} is wrong")))
}
