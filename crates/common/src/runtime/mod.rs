//! The life of a controller's process: flags, logs, probes, the election and the shutdown.

mod app;
mod args;
mod batching;
mod logging;
mod readiness;
mod rights;
mod server;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub use self::app::{App, NoArgs};
pub use self::args::CommonArgs;
pub(crate) use self::batching::note_answer;
pub use self::readiness::{Check, Readiness};
pub use self::rights::Right;
use self::rights::Rights;
use crate::leader::Gate;
use crate::{Client, KubeconfigError, KubeconfigPolicy};

/// Remote clusters get a shorter deadline than our own, so that one that hangs is soon reported.
const REMOTE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a controller gets from its process. Clones share it.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    program: &'static str,
    args: CommonArgs,
    client: Client,
    readiness: Readiness,
    rights: Rights,
    lifecycle: Lifecycle,
    crash: OnceLock<String>,
    crashed: CancellationToken,
}

/// A background task. Dropping this stops it.
#[must_use = "dropping a task stops it"]
pub struct Task(AbortOnDropHandle<()>);

impl Task {
    /// Waits until the task ends by itself.
    pub async fn finished(self) {
        // A panic is caught inside the task, and only this handle can abort it.
        let _ = self.0.await;
    }
}

impl Runtime {
    fn new(program: &'static str, args: CommonArgs, client: Client) -> Self {
        let readiness = Readiness::default();
        let starting = Some(readiness.check("start", "the controller is still being set up"));
        let lifecycle = Lifecycle { starting, ..Lifecycle::default() };
        let (client, rights) = (client.gated(lifecycle.gate.clone()), Rights::new(&readiness));
        let (crash, crashed) = Default::default();
        Self(Arc::new(Shared { program, args, client, readiness, rights, lifecycle, crash, crashed }))
    }

    /// The shared flags.
    pub fn args(&self) -> &CommonArgs {
        &self.0.args
    }

    /// The client for our own cluster. It refuses writes unless this replica leads.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// A client for a remote cluster, whose writes our Lease guards too. [`crate::Remote`] also follows rotations.
    pub async fn connect(
        &self,
        cluster: &str,
        kubeconfig: &[u8],
        policy: &KubeconfigPolicy,
    ) -> Result<Client, KubeconfigError> {
        let (config, cluster, program) = (policy.load(kubeconfig)?, cluster.to_owned(), self.0.program);
        // An allowed credential plugin, or loading the system's roots, blocks.
        let building = tokio::task::spawn_blocking(move || Client::new(config, &cluster, program));
        match tokio::time::timeout(3 * REMOTE_TIMEOUT, building).await {
            Ok(Ok(client)) => Ok(client?.remote().with_timeout(REMOTE_TIMEOUT).gated(self.0.lifecycle.gate.clone())),
            _ => Err(KubeconfigError::Invalid("its credentials could not be loaded in time".to_owned())),
        }
    }

    /// The checks behind `/readyz`.
    pub fn readiness(&self) -> &Readiness {
        &self.0.readiness
    }

    /// Declares a right in our own cluster. While it is missing, the log and `/readyz` name it.
    pub fn needs(&self, right: Right) {
        self.0.rights.add(right, &self.0.args.namespaces);
    }

    /// Says that every readiness check is in place. Waiting for leadership, as a controller does, implies it.
    pub fn set_up(&self) {
        self.0.lifecycle.set_up();
    }

    /// Waits until this replica leads. Losing the Lease ends the process, so this happens once.
    pub async fn leading(&self) {
        self.0.lifecycle.leading().await;
    }

    /// Whether this replica may write now.
    pub fn is_leading(&self) -> bool {
        self.0.lifecycle.gate.is_open()
    }

    /// Runs `work` in the background. If it panics the process ends, so that no task fails unseen.
    pub fn spawn(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) -> Task {
        let shared = self.0.clone();
        Task(AbortOnDropHandle::new(tokio::spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                shared.crash.get_or_init(|| format!("the task {name:?} panicked"));
                shared.crashed.cancel();
            }
        })))
    }

    pub(crate) fn lifecycle(&self) -> &Lifecycle {
        &self.0.lifecycle
    }
}

/// Says when work may start, and knows what is still running.
#[derive(Clone, Default)]
pub(crate) struct Lifecycle {
    pub(crate) gate: Gate,
    running: TaskTracker,
    starting: Option<Check>,
}

impl Lifecycle {
    fn set_up(&self) {
        self.starting.iter().for_each(Check::pass);
    }

    pub(crate) async fn leading(&self) {
        self.set_up();
        self.gate.opened().await;
    }

    /// A token that holds the shutdown back, or `None` once it has begun.
    pub(crate) fn admit(&self) -> Option<TaskTrackerToken> {
        // Taken before the test, so that a drain cannot slip in between.
        Some(self.running.token()).filter(|_| !self.running.is_closed())
    }

    pub(crate) async fn drain(&self) {
        self.running.close();
        self.running.wait().await;
    }
}
