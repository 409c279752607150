//! The first stage: writes a binding's items and its `FullyApplied` condition.

use std::sync::Arc;

use common::{Action, Cached, Class, Event, Failure, Key};
use jiff::Timestamp;

use super::bindings::ScopedBindings;
use super::lanes::Lanes;
use super::news::News;
use super::status_writer::Attempt;
use super::{Context, FAILED, MAX_WRITE_TRIES, SUCCEEDED};
use crate::api::binding::Binding;
use crate::plan;

pub(super) async fn reconcile(context: Arc<Context>, lanes: Arc<Lanes>, key: Key) -> Result<Action, Failure> {
    context.works.ensure_current().await?;
    let Some(bindings) = context.bindings.of(&key) else { return Ok(Action::Done) };
    let mut current = bindings.objects.cache.get(&key);
    for _ in 0..MAX_WRITE_TRIES {
        let Some(binding) = &current else {
            context.news.take(&key);
            return Ok(Action::Done);
        };
        match update(&context, bindings, binding).await {
            Ok(Step::Retry(live)) => current = live,
            Ok(Step::LeftAlone) => current = None,
            Ok(Step::UpToDate(binding)) => {
                lanes.hand_over(&key, &binding.spec.template.type_name);
                return Ok(Action::Done);
            }
            Err(failure) => {
                if failure.class != Class::Conflict {
                    warn(bindings, binding, &failure.message);
                }
                return Err(failure);
            }
        }
    }
    Err(Failure::conflict("the binding keeps changing"))
}

enum Step<'a> {
    UpToDate(&'a Binding),
    LeftAlone,
    Retry(Option<Arc<Cached<Binding>>>),
}

async fn update<'a>(
    context: &Context,
    bindings: &ScopedBindings,
    cached: &'a Cached<Binding>,
) -> Result<Step<'a>, Failure> {
    let binding = cached.value.as_ref().map_err(|invalid| {
        Failure::terminal(
            "InvalidBinding",
            format!("the binding cannot be read: {}; correct that field", invalid.error),
        )
    })?;
    let Some(collected) = context.works.collect(bindings.scope, binding) else { return Ok(Step::LeftAlone) };
    if !collected.problems.is_empty() {
        warn(bindings, cached, &collected.problems.join(". "));
    }
    let operations = plan::binding::status_operations(binding, &collected.items, Timestamp::now())
        .map_err(|error| Failure::terminal("InvalidStatus", format!("a Work's status cannot be read: {error}")))?;
    if operations.is_empty() {
        return Ok(Step::UpToDate(binding));
    }
    match bindings.objects.patch(cached, operations).await? {
        Attempt::Outdated(live) => return Ok(Step::Retry(live)),
        Attempt::Written { overtaken } => bindings.queue.add_all(overtaken.then(|| cached.key.clone())),
    }
    context.news.post(&cached.key, News { binding_written: true, ..News::default() });
    let kind = bindings.objects.api.kind();
    let message = format!("Update {}({}) with AggregatedStatus successfully.", kind.kind, cached.key);
    bindings.recorder.publish(Event::routine(kind, &cached.key, &cached.uid, SUCCEEDED, message));
    Ok(Step::UpToDate(binding))
}

pub(super) fn warn(bindings: &ScopedBindings, binding: &Cached<Binding>, message: &str) {
    bindings.recorder.publish(Event::warning(bindings.objects.api.kind(), &binding.key, &binding.uid, FAILED, message));
}
