//! The second stage, for one kind: aggregates a binding's items and writes its template's status.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use common::{Action, ApiError, Backoff, Cached, Class, Controller, Discovery, Event, Failure, Key, Queue, Task};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::bindings::ScopedBindings;
use super::news::News;
use super::status_writer::Attempt;
use super::templates::{OVERWRITE_DELAY, Source, Templates};
use super::{Context, FAILED, MAX_WRITE_TRIES, SUCCEEDED, binding_stage, metrics};
use crate::api::TypeName;
use crate::api::binding::Binding;
use crate::api::template::Template;
use crate::interpreters::{Interpreter, InterpreterError};
use crate::lua::{Patience, ScriptError};
use crate::plan::binding::awaits_clusters;
use crate::plan::rules::{self, Input};
use crate::plan::template::status_operation;

const CONTROLLER: &str = "template-status-controller";
/// Each is a process that may use all the memory that a script is allowed.
const MAX_SCRIPT_WORKERS: usize = 4;
const MAX_SLOW_WORKERS: usize = 2;
/// The reason of a failure that sends a binding to quarantine.
const OVERRAN: &str = "InterpreterOverran";
const QUARANTINE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

/// Dropping it stops the lane's workers, its watch and its script's processes.
pub(super) struct RunningLane {
    queue: Queue<Key>,
    _controllers: [Task; 3],
}

struct Lane {
    context: Arc<Context>,
    type_name: TypeName,
    interpreter: Interpreter,
    templates: Templates,
    queue: Queue<Key>,
    slow: Queue<Key>,
    quarantine: Queue<Key>,
    /// The bindings that are not on the ordinary track.
    sidetracked: Mutex<HashMap<Key, Track>>,
}

/// Each has its own queue and workers, so that costly bindings wait only for each other.
#[derive(Clone, Copy, PartialEq)]
enum Track {
    /// A script gets a brief run.
    Ordinary,
    /// The brief run was not enough.
    Slow,
    /// The last aggregation hung or crashed.
    Quarantine,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Written,
    Unchanged,
    /// There is no template to write to.
    Skipped,
    /// The script needs the slow track.
    Deferred,
}

enum Step {
    Done(Outcome),
    Sent(Attempt<Template>),
}

impl RunningLane {
    pub(super) fn start(
        context: &Arc<Context>,
        discovery: &Discovery,
        type_name: &TypeName,
        interpreter: Interpreter,
    ) -> Self {
        let (runtime, queue) = (&context.runtime, Queue::new(CONTROLLER));
        let mut workers = usize::from(runtime.args().concurrent);
        if matches!(interpreter, Interpreter::Script(..)) {
            workers = workers.min(MAX_SCRIPT_WORKERS);
        }
        let lane = Arc::new(Lane {
            context: context.clone(),
            type_name: type_name.clone(),
            templates: Templates::new(context, discovery, type_name, interpreter.is_custom(), &queue),
            interpreter,
            queue: queue.clone(),
            slow: Queue::new(CONTROLLER),
            quarantine: Queue::new(CONTROLLER),
            sidetracked: Mutex::default(),
        });
        let spawn = |controller: Controller<Key>, track| {
            let lane = lane.clone();
            runtime.spawn("templates", controller.run(move |key| lane.clone().take_turn(key, track)))
        };
        let controllers = [
            spawn(Controller::new(runtime, &queue).workers(workers), Track::Ordinary),
            spawn(Controller::new(runtime, &lane.slow).workers(workers.min(MAX_SLOW_WORKERS)), Track::Slow),
            spawn(Controller::new(runtime, &lane.quarantine).workers(1).backoff(QUARANTINE_BACKOFF), Track::Quarantine),
        ];
        Self { queue, _controllers: controllers }
    }

    pub(super) fn add(&self, binding: Key, urgent: bool) {
        if urgent { self.queue.add(binding) } else { self.queue.add_all_background([binding]) }
    }
}

impl Lane {
    async fn take_turn(self: Arc<Self>, key: Key, track: Track) -> Result<Action, Failure> {
        let assigned = self.sidetracked.lock().get(&key).copied().unwrap_or(Track::Ordinary);
        if assigned != track {
            self.queue_of(assigned).add(key);
            return Ok(Action::Done);
        }
        self.context.works.ensure_current().await?;
        let news = self.context.news.take(&key);
        let patience = if track == Track::Ordinary { Patience::Brief } else { Patience::Full };
        let result = self.reconcile(&key, news, patience).await;
        self.measure(&result, news);
        if matches!(result, Err(_) | Ok(Outcome::Deferred)) {
            self.context.news.post(&key, news);
        }
        match &result {
            Ok(Outcome::Deferred) => {
                self.sidetracked.lock().insert(key.clone(), Track::Slow);
                if news.urgent { self.slow.add(key) } else { self.slow.add_all_background([key]) }
            }
            Err(failure) if failure.reason == OVERRAN => _ = self.sidetracked.lock().insert(key, Track::Quarantine),
            _ => _ = self.sidetracked.lock().remove(&key),
        }
        result.map(|_| Action::Done)
    }

    fn queue_of(&self, track: Track) -> &Queue<Key> {
        match track {
            Track::Ordinary => &self.queue,
            Track::Slow => &self.slow,
            Track::Quarantine => &self.quarantine,
        }
    }

    fn measure(&self, result: &Result<Outcome, Failure>, news: News) {
        let label = match result {
            Ok(Outcome::Written) => "written",
            Ok(Outcome::Unchanged) => "unchanged",
            Ok(Outcome::Skipped) => "skipped",
            Ok(Outcome::Deferred) => return,
            Err(failure) if failure.class == Class::Conflict => return,
            Err(_) => "error",
        };
        metrics::count_aggregation(&self.type_name, self.interpreter.label(), label);
        if let (Ok(Outcome::Written), Some(since)) = (result, news.work_changed) {
            metrics::observe_propagation(&self.type_name, since);
        }
    }

    async fn reconcile(&self, key: &Key, news: News, patience: Patience) -> Result<Outcome, Failure> {
        let Some(bindings) = self.context.bindings.of(key) else { return Ok(Outcome::Skipped) };
        let mut live = None;
        for _ in 0..MAX_WRITE_TRIES {
            let Some(cached) = bindings.objects.cache.get(key) else { return Ok(Outcome::Skipped) };
            let Some(binding) = cached.valid().filter(|binding| binding.spec.template.type_name == self.type_name)
            else {
                return Ok(Outcome::Skipped);
            };
            let found = self.find_template(key, binding, live.take()).await;
            let found = found.inspect_err(|failure| binding_stage::warn(bindings, &cached, &failure.message))?;
            let Some((source, template)) = found else { return Ok(Outcome::Skipped) };

            let kind = source.objects.api.kind();
            match self.update(bindings, binding, &source, &template, news, patience).await {
                Ok(Step::Done(outcome)) => return Ok(outcome),
                Ok(Step::Sent(Attempt::Outdated(None))) => return Ok(Outcome::Skipped),
                Ok(Step::Sent(Attempt::Outdated(now))) => live = now,
                Ok(Step::Sent(Attempt::Written { overtaken })) => {
                    if overtaken {
                        self.queue.add_after(key.clone(), OVERWRITE_DELAY);
                    }
                    let message = "Update Resource with AggregatedStatus successfully.";
                    bindings.recorder.publish(Event::routine(kind, &template.key, &template.uid, SUCCEEDED, message));
                    return Ok(Outcome::Written);
                }
                Err(failure) if failure.class == Class::Conflict => return Err(failure),
                Err(failure) => {
                    let event = Event::warning(kind, &template.key, &template.uid, FAILED, &failure.message);
                    bindings.recorder.publish(event);
                    return Err(failure.context(&binding.spec.template));
                }
            }
        }
        Err(Failure::conflict("the template keeps changing"))
    }

    /// The object that a binding names, unless it is gone or is a later one of the same name.
    async fn find_template(
        &self,
        key: &Key,
        binding: &Binding,
        just_read: Option<Arc<Cached<Template>>>,
    ) -> Result<Option<(Arc<Source>, Arc<Cached<Template>>)>, Failure> {
        let (identity, uid) = (&binding.spec.template, &*binding.spec.template_uid);
        let wanted = Key::new(&*identity.namespace, &*identity.name);
        if !key.namespace.is_empty() && key.namespace != wanted.namespace {
            let message =
                format!("spec.resource names {identity}, which is outside the binding's namespace; correct it");
            return Err(Failure::terminal("ForeignTemplate", message));
        }
        let source = self.templates.source().await?;
        let template = match just_read.filter(|template| template.key == wanted) {
            Some(template) => Some(template),
            None => source.get(&wanted).await.inspect_err(|error| self.rediscover_after(error))?,
        };
        Ok(template.filter(|template| uid.is_empty() || template.uid == uid).map(|template| (source, template)))
    }

    async fn update(
        &self,
        bindings: &ScopedBindings,
        binding: &Binding,
        source: &Source,
        cached: &Cached<Template>,
        news: News,
        patience: Patience,
    ) -> Result<Step, Failure> {
        let Some(collected) = self.context.works.collect(bindings.scope, binding) else {
            return Ok(Step::Done(Outcome::Skipped));
        };
        let template = cached.value.as_ref().map_err(|invalid| {
            Failure::terminal("InvalidTemplate", format!("the object cannot be read: {}", invalid.error))
        })?;
        let items = &collected.items;
        let input =
            Input { template, items, awaits_clusters: awaits_clusters(&binding.spec, items), now: Timestamp::now() };
        let new = match self.interpreter.aggregate(input, Some(self.context.runtime.client()), patience).await {
            Err(InterpreterError::Script(ScriptError::Unfinished)) => return Ok(Step::Done(Outcome::Deferred)),
            new => new.map_err(|error| self.interpreter_failure(&error))?,
        };
        if self.is_unchanged(new.as_ref(), template.parse_status().ok().flatten().as_ref(), news) {
            return Ok(Step::Done(Outcome::Unchanged));
        }
        self.write(source, cached, new).await.map(Step::Sent)
    }

    /// After new items a status is written whenever Karmada would write it, so that the same Events appear.
    fn is_unchanged(&self, new: Option<&Value>, old: Option<&Value>, news: News) -> bool {
        match (&self.interpreter, new, old) {
            _ if new == old => true,
            (Interpreter::Rule(_, rule), Some(new), Some(old)) => !news.binding_written && rule.is_stored_as(new, old),
            _ => false,
        }
    }

    async fn write(
        &self,
        source: &Source,
        template: &Cached<Template>,
        status: Option<Value>,
    ) -> Result<Attempt<Template>, Failure> {
        let mut attempt = source.objects.patch(template, vec![status_operation(status.as_ref())]).await;
        if let (Err(refusal), Some(status), false) = (&attempt, &status, self.interpreter.is_custom())
            && let Some(older) = rules::for_older_server(status, &refusal.to_string()).filter(|_| refusal.is_invalid())
        {
            attempt = source.objects.patch(template, vec![status_operation(Some(&older))]).await;
        }
        attempt.inspect_err(|error| self.rediscover_after(error)).map_err(|error| {
            if error.is_not_found() || error.is_not_served() {
                let kind = source.objects.api.kind();
                return Failure::transient("NoStatus", format!("{kind} has no status subresource; add it to the CRD"));
            }
            Failure::from(error).context("cannot write the status")
        })
    }

    fn rediscover_after(&self, error: &ApiError) {
        if error.is_not_found() || error.is_not_served() {
            self.templates.rediscover();
        }
    }

    fn interpreter_failure(&self, error: &InterpreterError) -> Failure {
        const MAX_MESSAGE_BYTES: usize = 1024;
        let message = common::text::truncate(&format!("{}: {error}", self.interpreter), MAX_MESSAGE_BYTES);
        match error {
            _ if error.is_final() => Failure::terminal("InterpreterFailed", message),
            _ if error.is_costly() => Failure::transient(OVERRAN, message),
            _ => Failure::transient("InterpreterFailed", message),
        }
    }
}
