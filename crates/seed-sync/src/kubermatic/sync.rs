//! Writes a Seed's three copies.

use std::sync::Arc;

use common::{Action, ApiError, Failure, Key, Kind, Patch, Selector};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use super::cleanup::{Debt, LOOK_AGAIN};
use super::kind_of;
use super::worker::{Memory, Whereabouts, Worker, obstacle, write_failure};
use crate::link::Connection;
use crate::meter::Verb;
use crate::plan::object::{key_of, member};
use crate::plan::seed::{self, Part, Write};

/// The master's objects as one pass read them.
struct Sources {
    secret: Value,
    seed: Value,
    configuration: Value,
}

impl Sources {
    fn get(&self, part: Part) -> &Value {
        match part {
            Part::Secret => &self.secret,
            Part::Seed => &self.seed,
            Part::Configuration => &self.configuration,
        }
    }
}

impl Worker {
    pub(super) async fn sync(
        &self,
        memory: &mut Memory,
        connection: &Arc<Connection>,
        seed: Value,
        configuration: Value,
    ) -> Result<Action, Failure> {
        let secret_key = seed::kubeconfig_ref(&seed).0;
        let secret = self.master.api(Part::Secret).get_as(&secret_key).await?;
        let secret = secret.ok_or_else(|| obstacle(format!("the Secret {secret_key} does not exist")))?;
        let sources = Sources { secret, seed, configuration };

        let seed_copy = read_copy(connection, Part::Seed, &self.key).await?;
        let is_shared = seed_copy.is_some_and(|copy| seed::is_same_object(&copy, &sources.seed));
        if !is_shared {
            self.ensure_namespace(connection, &sources, &self.key.namespace).await?;
            if secret_key.namespace != self.key.namespace {
                self.ensure_namespace(connection, &sources, &secret_key.namespace).await?;
            }
        }
        for part in Part::ALL.into_iter().filter(|part| !is_shared || *part == Part::Configuration) {
            if let Some(interruption) = self.copy(memory, connection, &sources, part).await? {
                return Ok(interruption);
            }
        }
        Ok(Action::Done)
    }

    async fn ensure_namespace(&self, connection: &Connection, sources: &Sources, name: &str) -> Result<(), Failure> {
        let failed = |error| on_seed(connection, error, format!("cannot create the namespace {name}"));
        let namespaces = connection.client.api(&Kind::of::<Namespace>()).metadata_only();
        if namespaces.get(&Key::cluster_scoped(name)).await.map_err(failed)?.is_none() {
            self.confirm(sources).await?;
            connection.create_namespace(name).await.map_err(failed)?;
        }
        Ok(())
    }

    /// Gives an action if the pass must end here.
    async fn copy(
        &self,
        memory: &mut Memory,
        connection: &Arc<Connection>,
        sources: &Sources,
        part: Part,
    ) -> Result<Option<Action>, Failure> {
        let (source, kind) = (sources.get(part), kind_of(part));
        let (key, wanted) = (key_of(source), seed::fingerprint(source));
        let copy = read_copy(connection, part, &key).await?;
        let state = copy.as_ref().map(|copy| (wanted, seed::fingerprint(copy)));
        let settled = memory.settled.get(&part).copied();
        let Some(mut write) = seed::write(part, source, copy.as_ref()).filter(|_| state.is_none() || state != settled)
        else {
            memory.settled.extend(state.map(|state| (part, state)));
            return Ok(None);
        };
        if copy.is_none() && part == Part::Configuration && self.cluster_is_being_cleaned().await? {
            return Ok(Some(Action::After(LOOK_AGAIN)));
        }
        // The copy was read first, so its version makes this write fail if anybody has copied something newer.
        self.confirm(sources).await?;
        let api = connection.client.api(&kind);
        let (verb, reply) = match &mut write {
            Write::Create(object) => {
                *member(object, "apiVersion") = json!(kind.api_version());
                *member(object, "kind") = json!(kind.kind);
                memory.debt = Some(Debt::new(connection, &sources.seed, &sources.configuration));
                (Verb::Create, api.create(&key.namespace, object).await)
            }
            Write::Replace(object) => (Verb::Update, api.replace(&key, object).await),
            Write::Label(patch) => (Verb::Patch, api.patch(&key, Patch::Merge, patch).await),
        };
        let reply =
            reply.map_err(|error| on_seed(connection, error, format!("cannot write the {} {key}", kind.kind)))?;
        memory.settled.insert(part, (wanted, seed::fingerprint(&reply.decode()?)));
        self.meter.wrote(verb);
        tracing::info!(kind = kind.kind, object = %key, "wrote a copy");
        if settled.is_some_and(|(source, _)| source == wanted) {
            self.meter.repairs.inc();
        } else if let Some(changed_at) = memory.changed_at {
            self.meter.latency.observe(changed_at.elapsed().as_secs_f64());
        }
        if memory.debt.is_none() {
            return Ok(None);
        }
        let seed = self.master.api(Part::Seed).get_as::<Value>(&self.key).await?;
        let is_leaving = seed.as_ref().is_none_or(seed::is_terminating);
        Ok(self.pay_debt(memory, seed.as_ref()).await?.or(is_leaving.then_some(Action::Done)))
    }

    /// Fails, quietly, if the master no longer holds what this pass read.
    async fn confirm(&self, sources: &Sources) -> Result<(), Failure> {
        for part in Part::ALL {
            let source = sources.get(part);
            let live = self.master.api(part).get_as::<Value>(&key_of(source)).await?;
            if live.is_none_or(|live| seed::fingerprint(&live) != seed::fingerprint(source)) {
                return Err(Failure::conflict(format!("the {} has changed meanwhile", kind_of(part).kind)));
            }
        }
        Ok(())
    }

    /// Whether another Seed of this cluster is terminating. Its cleanup waits to see the configuration gone.
    async fn cluster_is_being_cleaned(&self) -> Result<bool, Failure> {
        let api = self.master.api(Part::Seed).metadata_only();
        let seeds = api.list::<Value>(Some(&self.key.namespace), &Selector::default()).await?;
        let (here, workers) = (self.whereabouts.lock().clone(), self.master.workers.lock());
        let mut leaving =
            seeds.iter().filter(|seed| seed::is_terminating(seed)).filter_map(|seed| workers.get(&key_of(seed)));
        Ok(leaving.any(|(worker, _)| [&here, &Whereabouts::Unknown].contains(&&*worker.whereabouts.lock())))
    }
}

pub(super) async fn read_copy(connection: &Connection, part: Part, key: &Key) -> Result<Option<Value>, Failure> {
    let kind = kind_of(part);
    let answer = connection.client.api(&kind).get_as(key).await;
    answer.map_err(|error| on_seed(connection, error, format!("cannot read the {} {key}", kind.kind)))
}

pub(super) fn on_seed(connection: &Connection, error: ApiError, doing: String) -> Failure {
    connection.notice(&error);
    write_failure(error).context(format_args!("{doing} on the seed cluster"))
}
