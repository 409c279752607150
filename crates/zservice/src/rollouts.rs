//! Runs the rollout of each shared object: hands out grants, wakes services, and writes the object's status.
//!
//! A grant lives only in memory. It becomes an admission when its holder has written it to its own status.

use std::collections::HashMap;
use std::sync::Arc;

use common::{Action, ApiError, Cached, Event, Failure, Patch, json};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tracing::warn;

use crate::api::{InputKind, InputVersion, RolloutOptions, SharedStatus};
use crate::metrics::HALTED_ROLLOUTS;
use crate::plan::rollout::{Decision, Gate, Grants, Member, decide};
use crate::world::{ServiceView, SharedKey, World};

#[derive(Default)]
pub(crate) struct Rollouts(Mutex<HashMap<SharedKey, Rollout>>);

struct Rollout {
    version: InputVersion,
    options: RolloutOptions,
    gate: Gate,
    grants: Grants,
    /// Whether the server has confirmed that `version` is not one from the past.
    is_confirmed: bool,
}

/// Where one service stands in a rollout.
pub(crate) enum Standing {
    Granted { slot: bool },
    Held(Gate),
}

impl Rollouts {
    /// Asks the server once for each version. To a new leader whose cache lags, the version before the one that
    /// services run on would look like a change to roll out.
    pub(crate) async fn confirm(
        &self,
        world: &World,
        namespace: &str,
        version: &InputVersion,
    ) -> Result<bool, ApiError> {
        let key = SharedKey::new(version.kind, namespace, &version.name);
        if self.0.lock().get(&key).is_some_and(|rollout| rollout.version == *version && rollout.is_confirmed) {
            return Ok(true);
        }
        let is_latest = world.is_latest(&key).await?
            && world.rollout_target(&key).is_some_and(|(input, _)| input.version == *version);
        if let Some(rollout) = self.0.lock().get_mut(&key).filter(|rollout| rollout.version == *version) {
            rollout.is_confirmed |= is_latest;
        }
        Ok(is_latest)
    }

    pub(crate) fn standing(&self, world: &World, namespace: &str, service: &str, version: &InputVersion) -> Standing {
        let key = SharedKey::new(version.kind, namespace, &version.name);
        let options = world.rollout_target(&key).map(|(_, options)| options);
        let mut rollouts = self.0.lock();
        let is_current = |rollout: &Rollout| rollout.version == *version && Some(&rollout.options) == options.as_ref();
        if !rollouts.get(&key).is_some_and(is_current) {
            evaluate(&mut rollouts, world, &key);
        }
        match rollouts.get(&key).filter(|rollout| rollout.version == *version) {
            Some(rollout) => {
                rollout.grants.get(service).map_or(Standing::Held(rollout.gate), |&slot| Standing::Granted { slot })
            }
            None => Standing::Held(Gate::Open),
        }
    }
}

/// Decides anew and wakes the services that it concerns. The caller's lock makes decisions follow one another.
fn evaluate(rollouts: &mut HashMap<SharedKey, Rollout>, world: &World, key: &SharedKey) -> Option<Decision> {
    let earlier = rollouts.remove(key);
    let was_halted = earlier.as_ref().is_some_and(|earlier| earlier.gate == Gate::Halted);
    let halted = HALTED_ROLLOUTS.with_label_values(&[key.kind.to_string()]);
    halted.sub(was_halted.into());
    let (input, options) = world.rollout_target(key)?;
    let earlier = earlier.filter(|earlier| earlier.version == input.version);

    let is_confirmed = earlier.as_ref().is_some_and(|earlier| earlier.is_confirmed);

    let users = world.users_of(key);
    let members = users.iter().filter(|user| !user.terminating).filter_map(|user| {
        let view = user.valid()?;
        Some(Member { name: &user.key.name, is_suspended: view.is_suspended, status: &view.status })
    });
    let no_grants = Grants::new();
    let granted = earlier.as_ref().map_or(&no_grants, |earlier| &earlier.grants);
    let mut decision = decide(&input.version, &options, &members.collect::<Vec<_>>(), granted);

    // Other controllers reach the same decision for their services. Were we to remember those grants too, two of us
    // could each keep the last slot for the other.
    let keys = || users.iter().filter(|user| !is_foreign(user)).map(|user| &user.key);
    for user in users.iter().filter(|user| is_foreign(user)) {
        decision.grants.remove(&user.key.name);
    }
    let is_newly_granted = |name: &str| decision.grants.contains_key(name) && !granted.contains_key(name);
    world.service_queue.add_all(keys().filter(|key| is_newly_granted(&key.name)).cloned());
    if earlier.is_none_or(|earlier| earlier.gate != decision.gate || earlier.options != options) {
        world.service_queue.add_all_background(keys().cloned());
    }
    if !users.is_empty() {
        halted.add((decision.gate == Gate::Halted).into());
        let (version, grants) = (input.version.clone(), decision.grants.clone());
        rollouts.insert(key.clone(), Rollout { version, options, gate: decision.gate, grants, is_confirmed });
    }
    Some(decision)
}

fn is_foreign(service: &Cached<ServiceView>) -> bool {
    service.valid().is_some_and(|view| view.is_foreign)
}

/// Where selectors divide a shared object's users, the controller of the first that has one writes its status.
fn is_ours_to_report(world: &World, key: &SharedKey) -> bool {
    let is_served =
        |user: &Arc<Cached<ServiceView>>| user.valid().is_some_and(|view| !view.status.conditions.is_empty());
    let first = world.users_of(key).into_iter().filter(is_served).min_by(|a, b| a.key.cmp(&b.key));
    first.is_none_or(|first| !is_foreign(&first))
}

pub(crate) async fn reconcile(world: Arc<World>, key: SharedKey) -> Result<Action, Failure> {
    let store = world.shared(key.kind);
    // Read before deciding: the write is conditional on this version, so it cannot describe another.
    let object = store.cache.get(&key.key);
    let evaluated = evaluate(&mut world.rollouts.0.lock(), &world, &key);
    let (Some(decision), Some(object)) = (evaluated, object) else { return Ok(Action::Done) };
    // An account has no status. Its services say in `UpToDate` what holds them back.
    let Some(view) = object.valid().filter(|_| key.kind != InputKind::ServiceAccount) else { return Ok(Action::Done) };
    if !is_ours_to_report(&world, &key) {
        return Ok(Action::Done);
    }

    let mut conditions = view.status.conditions.clone();
    decision.verdict.set_on(&mut conditions, object.generation, Timestamp::now());
    let status = SharedStatus { observed_generation: Some(object.generation), conditions, ..decision.status };
    let Some(change) = json::merge_diff(&json!(view.status), &json!(status)) else { return Ok(Action::Done) };
    let patch = json!({"metadata": {"resourceVersion": object.resource_version}, "status": change});
    match store.api.status().patch(&key.key, Patch::Merge, &patch).await {
        Err(error) if error.is_not_found() => return Ok(Action::Done),
        reply => store.cache.record(&reply?)?,
    };

    if decision.gate == Gate::Halted && !view.status.conditions.is_true("Stalled") {
        let (reason, message) = (decision.verdict.reason.to_string(), &decision.verdict.message);
        warn!(error = message, "rollout halted");
        world.recorder.publish(Event::warning(store.api.kind(), &key.key, &object.uid, &reason, message));
    }
    Ok(Action::Done)
}
