//! One reconcile of one ZService: settle its revision, bring its children in line, and report.

mod long_running;
mod report;
mod revisions;
mod runs;
mod service;
mod workloads;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use common::{Action, ApiError, Failure, Key, json};
use jiff::{SignedDuration, Timestamp};

use crate::api::{Definition, ZServiceSpec, ZServiceStatus, marks};
use crate::plan::children::Parent;
use crate::plan::revision::Revision;
use crate::plan::view::Child;
use crate::plan::{Reason, Verdict};
use crate::world::World;

/// A taken name, a quota or a policy can clear without any event that we would see.
const RECHECK: SignedDuration = SignedDuration::from_secs(30);

/// What is kept between reconciles of one ZService. Losing it never repeats a recorded run or restarts a pod.
#[derive(Default)]
pub(crate) struct Memory {
    /// The current ControllerRevision, to put back if it is deleted.
    revision: Option<Arc<Child>>,
    /// The UID of the unfinished run, and that run once the watch has shown it ended. Someone may delete it
    /// before we have recorded its result.
    pub awaited_run: Option<String>,
    pub ended_run: Option<Arc<Child>>,
    /// A run's object, until its UID is in status. If it were deleted by then, the run would seem never to have begun.
    pub unrecorded_run: Option<Arc<Child>>,
    pod_creations: Option<long_running::Creations>,
    refused_render: Option<revisions::RefusedRender>,
}

/// Why a step did not finish.
enum Stop {
    /// The user must act. Other steps go on, and status names it.
    Problem(Verdict),
    /// Something changed under us. Nothing is reported, and the reconcile starts over.
    Stale,
    Failed(Failure),
}

type Step<T = ()> = Result<T, Stop>;

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        if error.is_conflict() || error.is_not_found() { Self::Stale } else { Self::Failed(error.into()) }
    }
}

/// The state of one reconcile.
struct Pass<'a> {
    world: &'a World,
    key: &'a Key,
    uid: &'a str,
    generation: i64,
    spec: &'a ZServiceSpec,
    now: Timestamp,
    resource_version: String,
    /// Whether the server has confirmed, in this pass, that our copy of the ZService is the latest.
    is_confirmed: bool,
    last_run_annotation: Option<String>,
    /// The status on the server, and the one being prepared.
    stored: ZServiceStatus,
    status: ZServiceStatus,
    revision: Option<Arc<Revision>>,
    /// The Deployment, Job or Pod, if a step has seen it.
    workload: Option<Arc<Child>>,
    /// Why the Job controller cannot create pods.
    pod_refusal: Option<String>,
    /// A verdict that goes before the workload's health: a problem, or something that we wait for.
    obstacle: Option<Verdict>,
    /// Why `UpToDate` is false.
    lag: Option<(Reason, String)>,
    wake_at: Option<Timestamp>,
}

pub(crate) async fn reconcile(world: Arc<World>, key: Key) -> Result<Action, Failure> {
    // Garbage collection removes the children, so a ZService that is going or gone needs nothing from us.
    let service = world.zservices.cache.get(&key).filter(|service| !service.terminating);
    let Some(service) = service.filter(|service| !service.valid().is_some_and(|view| view.is_foreign)) else {
        world.memory.lock().remove(&key);
        return Ok(Action::Done);
    };
    let view = service.value.as_ref().map_err(|invalid| Failure::terminal("InvalidSpec", invalid.error.to_string()))?;
    let (spec, unreadable) = match json::decode::<ZServiceSpec>(view.spec.get().as_bytes()) {
        Ok(spec) => (spec, None),
        Err(error) => (
            ZServiceSpec { replicas: 1, suspend: false, definition: Definition::default() },
            Some(Verdict::stalled(Reason::InvalidSpec, format!("spec: {error}"))),
        ),
    };
    let mut pass = Pass {
        world: &world,
        key: &key,
        uid: &service.uid,
        generation: service.generation,
        spec: &spec,
        now: whole_seconds(Timestamp::now()),
        resource_version: service.resource_version.clone(),
        is_confirmed: false,
        last_run_annotation: view.metadata.annotations.get(marks::LAST_RUN).map(str::to_owned),
        stored: view.status.clone(),
        status: view.status.clone(),
        revision: None,
        workload: None,
        pod_refusal: None,
        obstacle: None,
        lag: unreadable.clone().map(|verdict| (verdict.reason, verdict.message)),
        wake_at: None,
    };
    let outcome = match unreadable {
        Some(verdict) => Err(Stop::Problem(verdict)),
        None => pass.converge().await,
    };
    let outcome = match pass.tolerate(outcome) {
        Ok(_) => pass.report(None).await,
        Err(Stop::Failed(failure)) => pass.report(Some(&failure)).await.and(Err(Stop::Failed(failure))),
        Err(stop) => Err(stop),
    };
    match outcome {
        Ok(()) => Ok(pass.wake_at.map_or(Action::Done, |time| Action::After(time_until(time)))),
        Err(Stop::Failed(failure)) => Err(failure),
        Err(Stop::Stale | Stop::Problem(_)) => Err(Failure::conflict("the ZService or a child changed meanwhile")),
    }
}

/// Status holds whole seconds, so a finer time would read back as a change.
fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

fn time_until(time: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default()
}

impl<'a> Pass<'a> {
    async fn converge(&mut self) -> Step {
        self.load_revision().await?;
        self.track_run().await?;
        let revised = self.revise().await;
        self.tolerate(revised)?;
        if let Some(revision) = self.revision.clone().filter(|_| !self.spec.suspend) {
            let converged = self.converge_children(&revision).await;
            self.tolerate(converged)?;
            self.prune_revisions().await?;
        }
        self.look_for_refusal().await
    }

    fn parent(&self) -> Parent<'a> {
        Parent { namespace: &self.key.namespace, name: &self.key.name, uid: Some(self.uid) }
    }

    /// Notes a problem for the status, so that the next step can go on.
    fn tolerate<T>(&mut self, outcome: Step<T>) -> Step<Option<T>> {
        match outcome {
            Err(Stop::Problem(verdict)) => {
                match verdict.reason {
                    Reason::MissingReference => {}
                    // A quota takes a moment to notice that the Pod which we replace is gone.
                    Reason::QuotaExceeded => {
                        let since =
                            self.stored.conditions.get("Stalled").map_or(self.now, |stall| stall.last_transition_time);
                        self.wake_after(self.now.duration_since(since).clamp(SignedDuration::from_secs(1), RECHECK));
                    }
                    _ => self.wake_after(RECHECK),
                }
                self.note(verdict);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Keeps the more telling of this obstacle and an earlier one.
    fn note(&mut self, verdict: Verdict) {
        self.obstacle =
            self.obstacle.take().into_iter().chain([verdict]).min_by_key(|verdict| (verdict.state, verdict.reason));
    }

    fn wake_after(&mut self, delay: SignedDuration) {
        self.wake(self.now.checked_add(delay).ok());
    }

    fn wake(&mut self, time: Option<Timestamp>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }

    fn remember<T>(&self, access: impl FnOnce(&mut Memory) -> T) -> T {
        access(self.world.memory.lock().entry(self.key.clone()).or_default())
    }
}
