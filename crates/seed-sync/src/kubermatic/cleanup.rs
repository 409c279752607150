//! Removes the copies of a Seed that is being deleted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{Action, DeleteOptions, Failure};
use serde_json::Value;

use super::kind_of;
use super::sync::{on_seed, read_copy};
use super::worker::{Memory, Worker};
use crate::link::Connection;
use crate::meter::Verb;
use crate::plan::object::{key_of, text};
use crate::plan::seed::{self, Part, Removal};
use crate::served::is_crd_terminating;

pub(super) const LOOK_AGAIN: Duration = Duration::from_secs(3);
/// No finalizer holds a debt, so nobody could tell us to give it up.
const DEBT_PATIENCE: Duration = Duration::from_secs(15 * 60);

/// A create may have revived a copy that Kubermatic's controller had just cleaned up. This is kept until the Seed
/// has been seen alive afterwards, or the copies are gone again.
pub(super) struct Debt {
    connection: Arc<Connection>,
    seed: Value,
    configuration: Value,
    since: Instant,
}

impl Debt {
    pub(super) fn new(connection: &Arc<Connection>, seed: &Value, configuration: &Value) -> Self {
        let (seed, configuration) = (seed.clone(), configuration.clone());
        Self { connection: connection.clone(), seed, configuration, since: Instant::now() }
    }
}

impl Worker {
    /// Why a Seed is to go without its copies, if it is.
    pub(super) async fn cause_to_abandon(&self, seed: &Value) -> Result<Option<&'static str>, Failure> {
        if seed::is_abandoned(seed) {
            return Ok(Some("the annotation asks"));
        }
        let is_swept = seed::is_terminating(seed) && self.is_crd_going().await?;
        Ok(is_swept.then_some("the Seeds' CRD is being removed"))
    }

    async fn is_crd_going(&self) -> Result<bool, Failure> {
        // A Seed has just been asked for, so the kind cannot really be gone.
        let verdict = is_crd_terminating(self.master.runtime.client(), &kind_of(Part::Seed)).await?;
        verdict.ok_or_else(|| Failure::transient("ReconcilingFailed", "the master's discovery does not list Seeds"))
    }

    /// Cleans up after a terminating Seed, then lets it go.
    pub(super) async fn finish(&self, connection: &Connection, seed: &Value) -> Result<Action, Failure> {
        if !self.remove(connection, Part::Seed, seed).await? {
            return Ok(Action::After(LOOK_AGAIN));
        }
        match self.configuration().await? {
            Ok(configuration) if !self.remove(connection, Part::Configuration, &configuration).await? => {
                return Ok(Action::After(LOOK_AGAIN));
            }
            Ok(_) => {}
            Err(cause) => self.warn(seed, &format!("the configuration on the seed cluster was left in place: {cause}")),
        }
        self.set_finalizer(seed, false).await?;
        Ok(Action::Done)
    }

    /// `seed` is a live read. Gives an action while a debt remains.
    pub(super) async fn pay_debt(&self, memory: &mut Memory, seed: Option<&Value>) -> Result<Option<Action>, Failure> {
        // While the finalizer is there, the ordinary cleanup is still to come.
        let is_void = seed.is_some_and(|seed| !seed::is_terminating(seed) || seed::has_finalizer(seed));
        memory.debt.take_if(|debt| is_void || debt.since.elapsed() > DEBT_PATIENCE);
        if memory.debt.is_some() && self.is_crd_going().await? {
            memory.debt = None;
        }
        let Some(debt) = &memory.debt else { return Ok(None) };
        for (part, source) in [(Part::Seed, &debt.seed), (Part::Configuration, &debt.configuration)] {
            if !self.remove(&debt.connection, part, source).await? {
                return Ok(Some(Action::After(LOOK_AGAIN)));
            }
        }
        memory.debt = None;
        Ok(None)
    }

    /// Gives whether cleanup may go on to its next step.
    async fn remove(&self, connection: &Connection, part: Part, source: &Value) -> Result<bool, Failure> {
        let (key, kind) = (key_of(source), kind_of(part));
        let copy = match read_copy(connection, part, &key).await {
            Ok(Some(copy)) => copy,
            // A cluster without the CRD has no copy. Discovery confirms that, as a proxy's 404 looks the same.
            Err(failure) if failure.reason == "KindNotServed" && lacks_crd(connection, part).await => return Ok(true),
            other => return other.map(|_| true),
        };
        // Read after the copy: if the two clusters are one, a successor of `source` must not pass for a copy.
        let live = self.master.api(part).get_as::<Value>(&key).await?;
        if live.as_ref().is_some_and(|live| part == Part::Seed && !seed::is_terminating(live)) {
            return Err(Failure::conflict("the Seed has been created again"));
        }
        match seed::removal(part, live.as_ref().unwrap_or(source), &copy) {
            Removal::Done => Ok(true),
            Removal::Wait => Ok(false),
            Removal::Delete => {
                let (api, uid) = (connection.client.api(&kind), text(&copy["metadata"]["uid"]));
                let deleted = api.delete(&key, &uid, &DeleteOptions::default()).await;
                deleted
                    .map_err(|error| on_seed(connection, error, format!("cannot delete the {} {key}", kind.kind)))?;
                self.meter.wrote(Verb::Delete);
                tracing::info!(kind = kind.kind, object = %key, "deleted a copy");
                Ok(read_copy(connection, part, &key).await?.is_none())
            }
        }
    }
}

async fn lacks_crd(connection: &Connection, part: Part) -> bool {
    let (discovery, kind) = (common::Discovery::new(&connection.client), kind_of(part));
    let is_missing = discovery.resolve(&kind.api_version(), &kind.kind).await.is_err_and(|error| error.is_not_served());
    is_missing && discovery.server_version().await.is_ok()
}
