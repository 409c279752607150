//! A ZService's own record of the rollouts that admitted it, and of how it fared.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Reason, State, Verdict};
use crate::api::{Admission, AdmissionState, InputVersion, ZServiceStatus};

/// How long a service that has crashed must stay Ready before it gives its slot back. Without a readiness probe, a
/// crashing container is Ready for a moment after each start.
const STEADY_AFTER: SignedDuration = SignedDuration::from_secs(60);

pub(crate) fn is_ready(status: &ZServiceStatus) -> bool {
    status.conditions.is_true("Ready")
}

pub(crate) fn runs_once(status: &ZServiceStatus) -> bool {
    status.run.as_ref().is_some_and(|run| !run.superseded)
}

pub(crate) fn admit(status: &mut ZServiceStatus, version: InputVersion, slot: bool, now: Timestamp) {
    // A service that the last version broke is still a witness. Otherwise each bad edit would pass
    // through its predecessor's victims uncounted, and go on to claim as many again.
    let is_witness = status.rollout.admitted.iter().any(|earlier| {
        let is_victim = earlier.state == AdmissionState::Failed && earlier.version.same_object(&version);
        earlier.was_ready && (is_victim || earlier.state == AdmissionState::Pending)
    });
    let was_ready = !runs_once(status) && (is_ready(status) || is_witness);
    let admitted = &mut status.rollout.admitted;
    admitted.retain(|earlier| !earlier.version.same_object(&version));
    admitted.push(Admission { version, time: Time(now), was_ready, slot, state: AdmissionState::Pending, cause: None });
}

/// The current version of a shared object, and its `rollout.timeout`.
pub(crate) struct Current {
    pub hash: String,
    pub timeout: SignedDuration,
}

/// Brings each admission in line with the service's verdict, and returns when time alone will next change one.
/// A failure lasts until the service is Ready, so that scaling or editing it does not lift a halt.
pub(crate) fn advance(
    status: &mut ZServiceStatus,
    verdict: &Verdict,
    current: impl Fn(&InputVersion) -> Option<Current>,
    now: Timestamp,
) -> Option<Timestamp> {
    let mut deadlines = Vec::new();
    let inputs = &status.inputs;
    let ready_since =
        status.conditions.get("Ready").filter(|ready| ready.is_true()).map(|ready| ready.last_transition_time);
    let steady_at = ready_since.unwrap_or(now).saturating_add(STEADY_AFTER).unwrap_or(now);
    status.rollout.admitted.retain_mut(|admission| {
        if !inputs.iter().any(|used| used.same_object(&admission.version)) {
            return false;
        }
        // Kept while the object is missing, or deleting and applying it again would lift its halt.
        let Some(current) = current(&admission.version) else { return true };
        let is_current = current.hash == admission.version.hash;
        if !is_current && (verdict.state == State::Ready || admission.state == AdmissionState::Succeeded) {
            return false;
        }
        let deadline = admission.time.0.saturating_add(current.timeout).unwrap_or(Timestamp::MAX);
        let cause = || Some(format!("{}: {}", verdict.reason, verdict.message));
        (admission.state, admission.cause) = match (admission.state, verdict.state) {
            (AdmissionState::Unsteady, State::Ready) if now < steady_at => {
                deadlines.push(steady_at);
                (AdmissionState::Unsteady, None)
            }
            // Without pods it is Ready, and has shown nothing about the version.
            (AdmissionState::Failed | AdmissionState::Relapsed, _) if verdict.reason == Reason::ScaledToZero => {
                (admission.state, admission.cause.take())
            }
            (_, State::Ready) if inputs.contains(&admission.version) => (AdmissionState::Succeeded, None),
            (AdmissionState::Pending | AdmissionState::Failed, State::Stalled) => (AdmissionState::Failed, cause()),
            (AdmissionState::Succeeded | AdmissionState::Unsteady, State::Stalled) => {
                (AdmissionState::Relapsed, cause())
            }
            (AdmissionState::Succeeded, _) if verdict.reason == Reason::CrashLoopBackOff => {
                (AdmissionState::Unsteady, None)
            }
            (AdmissionState::Pending, _) if deadline <= now => {
                (AdmissionState::Failed, cause().map(|cause| format!("not Ready within rollout.timeout: {cause}")))
            }
            (state, _) => (state, admission.cause.take()),
        };
        deadlines.extend((admission.state == AdmissionState::Pending).then_some(deadline));
        true
    });
    deadlines.into_iter().min()
}

/// After an edit of its own, a service's later troubles say nothing about the versions that it had coped with.
pub(crate) fn forget_settled(status: &mut ZServiceStatus) {
    status.rollout.admitted.retain(|admission| admission.state != AdmissionState::Succeeded);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::{at, service_status, version};

    fn admitted_at_zero() -> ZServiceStatus {
        let mut status = service_status("old", true);
        admit(&mut status, version("new"), true, at(0));
        status.inputs = vec![version("new")];
        status
    }

    fn step(status: &mut ZServiceStatus, state: State, seconds: i64) -> (AdmissionState, Option<Timestamp>) {
        let verdict = Verdict { state, reason: Reason::CrashLoopBackOff, message: "why".into() };
        let current = |_: &_| Some(Current { hash: "new".into(), timeout: SignedDuration::from_secs(100) });
        verdict.set_on(&mut status.conditions, 1, at(seconds));
        let deadline = advance(status, &verdict, current, at(seconds));
        (status.rollout.admitted[0].state, deadline)
    }

    #[test]
    fn a_slot_is_held_until_the_timeout() {
        let mut status = admitted_at_zero();
        assert_eq!(step(&mut status, State::Reconciling, 99), (AdmissionState::Pending, Some(at(100))));
        assert_eq!(step(&mut status, State::Reconciling, 100), (AdmissionState::Failed, None));
    }

    #[test]
    fn a_failure_lasts_until_the_service_is_ready() {
        let mut status = admitted_at_zero();
        assert_eq!(step(&mut status, State::Stalled, 1).0, AdmissionState::Failed);
        assert_eq!(step(&mut status, State::Reconciling, 2).0, AdmissionState::Failed);
        assert_eq!(status.rollout.admitted[0].cause.as_deref(), Some("CrashLoopBackOff: why"));
        assert_eq!(step(&mut status, State::Ready, 3).0, AdmissionState::Succeeded);
        assert_eq!(step(&mut status, State::Stalled, 501).0, AdmissionState::Relapsed);
    }

    #[test]
    fn scaling_a_failed_service_to_zero_is_no_recovery() {
        let idle = Verdict::ready(Reason::ScaledToZero, "no pods");
        let states_when_idle = |state, hash: &str| {
            let mut status = admitted_at_zero();
            status.rollout.admitted[0].state = state;
            let current = |_: &_| Some(Current { hash: hash.into(), timeout: SignedDuration::MAX });
            advance(&mut status, &idle, current, at(1));
            status.rollout.admitted.iter().map(|admission| admission.state).collect::<Vec<_>>()
        };
        for state in [AdmissionState::Failed, AdmissionState::Relapsed] {
            assert_eq!(states_when_idle(state, "new"), [state]);
            assert_eq!(states_when_idle(state, "fixed"), []);
        }
        assert_eq!(states_when_idle(AdmissionState::Pending, "new"), [AdmissionState::Succeeded]);
    }

    #[test]
    fn a_crash_after_being_ready_takes_the_slot_back_until_a_minute_passes_without_another() {
        let mut status = admitted_at_zero();
        assert_eq!(step(&mut status, State::Ready, 1).0, AdmissionState::Succeeded);
        assert_eq!(step(&mut status, State::Reconciling, 200).0, AdmissionState::Unsteady);
        assert_eq!(step(&mut status, State::Ready, 210), (AdmissionState::Unsteady, Some(at(270))));
        assert_eq!(step(&mut status, State::Ready, 270), (AdmissionState::Succeeded, None));
    }

    #[test]
    fn being_ready_on_the_old_version_frees_no_slot() {
        let mut status = admitted_at_zero();
        status.inputs = vec![version("old")];
        assert_eq!(step(&mut status, State::Ready, 1).0, AdmissionState::Pending);
    }

    #[test]
    fn the_victim_of_one_version_can_halt_the_next_but_a_service_that_was_broken_anyway_cannot() {
        let mut victim = admitted_at_zero();
        step(&mut victim, State::Stalled, 1);
        victim.conditions.0.clear();
        for (mut status, expected) in [(victim, true), (service_status("old", false), false)] {
            admit(&mut status, version("newer"), true, at(2));
            assert_eq!(status.rollout.admitted.iter().map(|a| a.was_ready).collect::<Vec<_>>(), [expected]);
        }
    }
}
