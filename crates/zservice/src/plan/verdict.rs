//! The reasons that conditions give. Their names are a compatibility promise.

use std::fmt;

use common::conditions::{Conditions, Phase};
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    // Of `Ready`, most telling first.
    MissingReference,
    NameConflict,
    InvalidSpec,
    QuotaExceeded,
    AdmissionDenied,
    JobFailed,
    PodFailed,
    RunLost,
    ImagePullBackOff,
    InvalidImageName,
    CreateContainerConfigError,
    CrashLoopBackOff,
    Unschedulable,
    ProgressDeadlineExceeded,
    Progressing,
    Running,
    PodsNotReady,
    Available,
    Completed,
    ScaledToZero,
    // Of `UpToDate`, and of shared objects.
    UpToDate,
    RolloutQueued,
    RolloutHalted,
    NextRun,
    Suspended,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Stalled,
    Reconciling,
    Ready,
}

/// What an object's conditions should say.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Verdict {
    pub state: State,
    pub reason: Reason,
    pub message: String,
}

impl Verdict {
    pub(crate) fn ready(reason: Reason, message: impl Into<String>) -> Self {
        Self { state: State::Ready, reason, message: message.into() }
    }

    pub(crate) fn reconciling(reason: Reason, message: impl Into<String>) -> Self {
        Self { state: State::Reconciling, reason, message: message.into() }
    }

    pub(crate) fn progressing(message: impl Into<String>) -> Self {
        Self::reconciling(Reason::Progressing, message)
    }

    pub(crate) fn stalled(reason: Reason, message: impl Into<String>) -> Self {
        Self { state: State::Stalled, reason, message: message.into() }
    }

    /// Whether a quota refused only for lack of room, and not because the pod lacks requests.
    pub(crate) fn is_quota_full(&self) -> bool {
        self.reason == Reason::QuotaExceeded && self.message.contains("exceeded quota")
    }

    /// Sets `Ready`, `Reconciling` and `Stalled`.
    pub(crate) fn set_on(&self, conditions: &mut Conditions, generation: i64, now: Timestamp) {
        let phase = match self.state {
            State::Stalled => Phase::Stalled,
            State::Reconciling => Phase::Reconciling,
            State::Ready => Phase::Ready,
        };
        conditions.set_phase(phase, &self.reason.to_string(), &self.message, generation, now);
    }

    /// From the API server's refusal to admit `subject`. Generated pod names and quota usage are left out,
    /// since they differ from one attempt to the next and each difference would be a status write.
    pub(crate) fn denied(subject: &str, refusal: &str) -> Self {
        let cause = refusal.split_once(" is forbidden: ").map_or(refusal, |(_, cause)| cause);
        let cause = match (cause.split_once(", used: "), cause.split_once(", limited: ")) {
            (Some((requested, _)), Some((_, limit))) => format!("{requested}, limited: {limit}"),
            _ => cause.to_owned(),
        };
        let is_quota = ["exceeded quota", "failed quota", "insufficient quota"].iter().any(|text| cause.contains(text));
        let reason = if is_quota { Reason::QuotaExceeded } else { Reason::AdmissionDenied };
        Self::stalled(reason, format!("{subject} was refused: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_refusals_read_the_same() {
        let attempt = |pod: &str, used: u8| {
            let text = format!(
                "pods \"{pod}\" is forbidden: exceeded quota: small, requested: pods=1, used: pods={used}, limited: pods=2"
            );
            Verdict::denied("a pod", &text)
        };
        assert_eq!(attempt("web-abcde", 2), attempt("web-fghij", 3));
        let expected = "a pod was refused: exceeded quota: small, requested: pods=1, limited: pods=2";
        assert_eq!(attempt("web-abcde", 2), Verdict::stalled(Reason::QuotaExceeded, expected));
        assert_eq!(Verdict::denied("a pod", "violates PodSecurity").reason, Reason::AdmissionDenied);
    }
}
