//! Decides which ZServices may take the current version of a shared object.
//!
//! Everything that counts is read from the services' statuses, so a restart or a new leader reaches the same answer.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::admission::{is_ready, runs_once};
use super::{Reason, Verdict};
use crate::api::{Admission, AdmissionState, InputKind, InputVersion, RolloutOptions, SharedStatus, ZServiceStatus};

const NAMED_FAILURES: usize = 10;

/// A ZService that uses the shared object.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub name: &'a str,
    pub is_suspended: bool,
    pub status: &'a ZServiceStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Open,
    Suspended,
    Halted,
}

/// Services that may admit themselves and have not yet recorded it, each with whether it takes a slot.
pub(crate) type Grants = BTreeMap<String, bool>;

#[derive(Debug)]
pub(crate) struct Decision {
    pub gate: Gate,
    pub grants: Grants,
    /// The counts; conditions are left to the caller.
    pub status: SharedStatus,
    pub verdict: Verdict,
}

impl Member<'_> {
    fn admission(&self, current: &InputVersion) -> Option<&Admission> {
        self.status.rollout.admitted.iter().find(|admission| admission.version == *current)
    }

    fn is_behind(&self, current: &InputVersion) -> bool {
        let is_older = |used: &InputVersion| used.same_object(current) && used != current;
        self.status.inputs.iter().any(is_older) && self.admission(current).is_none()
    }

    /// A service that lacks a reference cannot try the new version, and an admission kept for later would get round a
    /// halt. A ZProject is the exception, as its new version may name a registry that exists.
    fn can_update(&self, current: &InputVersion) -> bool {
        let reason = Reason::MissingReference.to_string();
        let lacks_reference = self.status.conditions.get("Ready").is_some_and(|ready| ready.reason == reason);
        !self.is_suspended && (!lacks_reference || current.kind == InputKind::ZProject)
    }

    fn needs_slot(&self) -> bool {
        !runs_once(self.status) && self.status.ready_replicas.unwrap_or(0) > 0
    }
}

/// `granted` is the last decision's grants for this same version.
pub(crate) fn decide(
    current: &InputVersion,
    options: &RolloutOptions,
    members: &[Member],
    granted: &Grants,
) -> Decision {
    let (mut waiting, skipped): (Vec<&Member>, Vec<&Member>) =
        members.iter().filter(|member| member.is_behind(current)).partition(|member| member.can_update(current));
    waiting.sort_by_key(|member| (!granted.contains_key(member.name), is_ready(member.status), member.name));

    let admissions = || members.iter().filter_map(|member| Some((member.name, member.admission(current)?)));
    // Trouble long after a finished rollout is the service's own affair.
    let holds_slot = |admission: &Admission| match admission.state {
        AdmissionState::Pending => admission.slot,
        AdmissionState::Unsteady => admission.slot && !waiting.is_empty(),
        AdmissionState::Succeeded | AdmissionState::Failed | AdmissionState::Relapsed => false,
    };
    let in_flight = admissions().filter(|(_, admission)| holds_slot(admission)).count();
    let has_failed = |admission: &Admission| match admission.state {
        AdmissionState::Failed => admission.was_ready,
        AdmissionState::Relapsed => admission.was_ready && !waiting.is_empty(),
        AdmissionState::Pending | AdmissionState::Succeeded | AdmissionState::Unsteady => false,
    };
    let failures: BTreeMap<_, _> = admissions().filter(|(_, admission)| has_failed(admission)).collect();

    let gate = if count(failures.len()) > options.max_failed.into() {
        Gate::Halted
    } else if options.suspend {
        Gate::Suspended
    } else {
        Gate::Open
    };
    let mut grants = Grants::new();
    let mut free = limit(&options.max_in_flight, members.len()).saturating_sub(in_flight);
    for member in waiting.iter().filter(|_| gate == Gate::Open) {
        // A grant is not taken back while the gate is open: its holder may be recording it right now.
        let earlier = granted.get(member.name).copied();
        let slot = earlier.unwrap_or_else(|| member.needs_slot());
        if earlier.is_some() || !slot || free > 0 {
            free = free.saturating_sub(slot.into());
            grants.insert(member.name.to_owned(), slot);
        }
    }

    let failed_services: Vec<String> = failures.keys().take(NAMED_FAILURES).map(|&name| name.to_owned()).collect();
    let verdict = match (gate, failures.first_key_value()) {
        (Gate::Halted, Some((name, admission))) => {
            let (names, cause) = (failed_services.join(", "), admission.cause.as_deref().unwrap_or_default());
            let cure = "Fix or revert this object, or raise rollout.maxFailed";
            Verdict::stalled(Reason::RolloutHalted, format!("failed on this version: {names}. {cure}. {name}: {cause}"))
        }
        (Gate::Suspended, _) if !waiting.is_empty() => {
            Verdict::reconciling(Reason::Suspended, "rollout.suspend holds ZServices on an older version")
        }
        _ if in_flight + waiting.len() > 0 => Verdict::progressing("ZServices are being moved to this version"),
        _ if !skipped.is_empty() => {
            Verdict::ready(Reason::Available, "ZServices that are suspended or lack a reference keep an older version")
        }
        _ => Verdict::ready(Reason::Available, "no ZService is waiting for this version"),
    };
    let status = SharedStatus {
        services: Some(count(members.len())),
        updated: Some(count(members.iter().filter(|member| member.status.inputs.contains(current)).count())),
        in_flight: Some(count(in_flight)),
        failed: Some(count(failures.len())),
        failed_services,
        ..SharedStatus::default()
    };
    Decision { gate, grants, status, verdict }
}

fn count(number: usize) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn limit(max_in_flight: &IntOrString, services: usize) -> usize {
    let limit = match max_in_flight {
        IntOrString::Int(count) => usize::try_from(*count).ok(),
        IntOrString::String(text) => {
            let percent = text.strip_suffix('%').and_then(|number| number.parse::<usize>().ok());
            percent.map(|percent| services.saturating_mul(percent).div_ceil(100))
        }
    };
    limit.unwrap_or(1).max(1)
}

#[cfg(test)]
mod tests;
