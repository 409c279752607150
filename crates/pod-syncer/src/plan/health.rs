//! A tenant's conditions. No text from a tenant's API server goes into them.

use common::{
    ApiError,
    conditions::{Conditions, Phase},
};
use jiff::Timestamp;

use super::{breaker, refusal::Refusal, settings::Rejection};
use crate::api::CONFIRM;

pub(crate) const DUPLICATE: &str = "DuplicateTenant";
const LISTING: &str = "Listing";
const NOT_INSTALLED: &str = "NotInstalled";
pub(crate) const NETWORK_ISOLATED: &str = "NetworkIsolated";
pub(crate) const NOT_CONFIGURED: &str = "NotConfigured";

/// Why a tenant is not ready.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    phase: Phase,
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub(crate) fn stalled(reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase: Phase::Stalled, reason, message: message.into() }
    }

    pub(crate) fn waiting(reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase: Phase::Waiting, reason, message: message.into() }
    }

    fn working(reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase: Phase::Reconciling, reason, message: message.into() }
    }

    pub(crate) fn listing() -> Self {
        Self::working(LISTING, "reading the tenant's objects")
    }

    pub(crate) fn host_not_listed() -> Self {
        Self::working(LISTING, "reading the host's objects; if this lasts, see pod-syncer's /readyz")
    }

    pub(crate) fn too_large() -> Self {
        Self::waiting(LISTING, "the tenant's objects do not fit in --max-tenant-cache; remove some, or raise the flag")
    }

    pub(crate) fn no_secret_named() -> Self {
        Self::stalled("InvalidSpec", "spec.kubeconfigSecretRef must name a Secret")
    }

    /// Whether it normally ends by itself in a moment.
    pub(crate) fn is_passing(&self) -> bool {
        self.reason == LISTING && self.phase == Phase::Reconciling
    }

    pub(crate) fn cluster_changed(pinned: Option<&str>, found: &str) -> Self {
        Self::stalled(
            "ClusterChanged",
            match pinned.filter(|_| !found.is_empty()) {
                Some(pinned) => format!(
                    "the kubeconfig now leads to another cluster ({found}, not {pinned}), so nothing is synced; to accept it, set the annotation {CONFIRM}={}",
                    breaker::cluster_token(pinned, found)
                ),
                None => "the cluster has no kube-system namespace to tell which one it is, so nothing is synced".into(),
            },
        )
    }

    /// Why one kind waits while the others are synced. `place` is "on the host" or "in the tenant".
    pub(crate) fn of_kind(kind: &str, place: &str, error: Option<&ApiError>) -> Self {
        let waiting = |reason, cause: &str| Self::waiting(reason, format!("{kind} is not synced: {place}, {cause}"));
        match error {
            None | Some(ApiError::Unverified(_)) => Self::working(LISTING, format!("reading {kind} {place}")),
            Some(error) if error.is_not_served() => waiting(NOT_INSTALLED, "it is not served; install its CRD"),
            Some(error) if error.is_forbidden() => {
                waiting("Unauthorized", "pod-syncer may not read it; grant that right")
            }
            Some(_) => waiting("Unavailable", "it cannot be listed; pod-syncer's log has the cause"),
        }
    }

    /// A tenant is ready without a CRD, since it is the tenant's users who install it.
    fn affects_readiness(&self) -> bool {
        self.reason != NOT_INSTALLED
    }

    pub(crate) fn of_watch(resource: &str, error: &ApiError) -> Self {
        match error {
            _ if error.is_unauthorized() => Self::waiting(
                "Unauthorized",
                "the tenant does not accept the credentials in its kubeconfig; renew them",
            ),
            _ if error.is_forbidden() => Self::waiting(
                "Unauthorized",
                format!("the tenant's kubeconfig may not read {resource}; grant it that right"),
            ),
            ApiError::TooLarge(_) => Self::waiting(
                LISTING,
                format!("the tenant's objects do not fit in --max-tenant-cache or in a fixed limit: {error}"),
            ),
            // The pinned cluster is back, and this watch has yet to try again.
            ApiError::Unverified(_) => Self::listing(),
            ApiError::Unreachable(_) | ApiError::Timeout(_) => {
                Self::working("Unreachable", "cannot reach the tenant's API server; pod-syncer's log has the cause")
            }
            _ => Self::working(
                "Unreachable",
                format!("the tenant's API server does not list {resource}; pod-syncer's log has the cause"),
            ),
        }
    }
}

/// What decides whether a tenant is synced at all.
pub(crate) struct Standing {
    pub rejection: Option<Rejection>,
    pub connected: Result<(), Problem>,
    /// The tenant that has the better right to the same cluster.
    pub duplicate: Option<String>,
    pub paused: bool,
}

/// What is found while a tenant is synced.
pub(crate) struct Findings<'a> {
    pub host_synced: bool,
    /// `None` until its host objects have been looked after.
    pub fixtures: Option<FixtureFindings<'a>>,
    pub scheduler_conflict: bool,
    /// `None` until they have been counted.
    pub held: Option<Held>,
    /// Why kinds that the spec asks for are not being synced. `None` without a connection.
    pub kinds: Option<Vec<Problem>>,
    pub isolation: Isolation,
}

/// The deletions that wait for confirmation.
#[derive(Default)]
pub(crate) struct Held {
    pub count: usize,
    pub token: Option<String>,
    /// The host names of the claims among them.
    pub claims: Vec<String>,
}

impl Held {
    fn message(&self, token: &str) -> String {
        let named = self.claims[..self.claims.len().min(5)].join(", ");
        let warning = match self.claims.len() {
            0 => String::new(),
            claims => format!(", including {claims} volume claims WITH THEIR DATA ({named})"),
        };
        format!(
            "{} objects vanished from the tenant unseen, and their host copies are kept{warning}; to delete those, set the annotation {CONFIRM}={token}",
            self.count
        )
    }
}

/// How far the host's policies are as the spec says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Isolation {
    /// Not looked at under these settings; whether they ask for it.
    Pending(bool),
    #[default]
    Off,
    InPlace,
    Refused(Refusal),
}

pub(crate) struct FixtureFindings<'a> {
    pub refusal: Option<&'a Refusal>,
    pub api_problem: Option<&'a str>,
    pub own_dns: bool,
    pub has_dns_address: bool,
}

/// Why the tenant is not ready, if it is not.
pub(crate) fn problem(standing: &Standing, findings: &Findings<'_>) -> Option<Problem> {
    if let Some(Rejection { reason, message }) = &standing.rejection {
        return Some(Problem::stalled(reason, message));
    }
    if let Some(senior) = &standing.duplicate {
        return Some(Problem::stalled(
            DUPLICATE,
            format!("the VirtualCluster {senior} already syncs this cluster; delete one of the two"),
        ));
    }
    if let Err(problem) = &standing.connected {
        return Some(problem.clone());
    }
    if standing.paused {
        return Some(Problem::waiting("Paused", "spec.paused is set; only leases and tokens are kept fresh"));
    }
    let of_kind = findings.kinds.iter().flatten().find(|problem| problem.affects_readiness());
    let of_isolation = match &findings.isolation {
        Isolation::Pending(true) => Some(Problem::working(LISTING, "creating the policies that isolate the tenant")),
        Isolation::Refused(refusal) => Some(Problem::working(refusal.reason.as_str(), &refusal.message)),
        _ => None,
    };
    match &findings.fixtures {
        _ if !findings.host_synced => Some(Problem::host_not_listed()),
        None => Some(Problem::working(
            LISTING,
            "creating the tenant's host account and Services; if this lasts, see pod-syncer's log",
        )),
        Some(FixtureFindings { refusal: Some(refusal), .. }) => {
            Some(Problem::working(refusal.reason.as_str(), &refusal.message))
        }
        Some(_) if of_kind.is_some() || of_isolation.is_some() => of_kind.cloned().or(of_isolation),
        Some(_) => findings.scheduler_conflict.then(|| {
            Problem::waiting(
                "SchedulerConflict",
                "a scheduler in the tenant binds pods too; stop it, or set spec.scheduling to Tenant",
            )
        }),
    }
}

/// What is not known at the moment stays as it was.
pub(crate) fn set_conditions(
    conditions: &mut Conditions,
    standing: &Standing,
    findings: &Findings<'_>,
    generation: i64,
    now: Timestamp,
) {
    match problem(standing, findings) {
        Some(Problem { phase, reason, message }) => conditions.set_phase(phase, reason, &message, generation, now),
        None => conditions.set_phase(Phase::Ready, "Synced", "the tenant's objects are being synced", generation, now),
    }
    let never_counted = conditions.get("DeletionsHeld").is_none();
    let was_isolated = conditions.get(NETWORK_ISOLATED).map(|isolated| isolated.reason != NOT_CONFIGURED);
    let mut set = |kind, status, reason, message: &str| conditions.set(kind, status, reason, message, generation, now);
    match &standing.connected {
        Ok(()) => set("Connected", true, "Connected", "the pinned cluster answers"),
        Err(problem) => set("Connected", false, problem.reason, &problem.message),
    }
    match &findings.held {
        Some(held @ Held { token: Some(token), .. }) => {
            set("DeletionsHeld", true, "UnwitnessedDeletions", &held.message(token));
        }
        None if !never_counted => {}
        _ => set("DeletionsHeld", false, "NoneHeld", "no deletion waits for confirmation"),
    }
    match findings.kinds.as_deref() {
        None => {}
        Some([]) => set("KindsSynced", true, "Synced", "every kind that the spec asks for is being synced"),
        Some(all @ [first, ..]) => {
            let messages: Vec<_> = all.iter().map(|problem| problem.message.as_str()).collect();
            set("KindsSynced", false, first.reason, &messages.join(". "));
        }
    }
    match &findings.isolation {
        Isolation::Pending(_) if was_isolated == Some(true) => {}
        Isolation::Pending(true) => set(NETWORK_ISOLATED, false, "Pending", "new pods wait for the host's policies"),
        Isolation::Pending(false) | Isolation::Off => {
            let message = "pod-syncer does not limit which pods this tenant's pods can reach";
            set(NETWORK_ISOLATED, false, NOT_CONFIGURED, message);
        }
        Isolation::InPlace => {
            let message = "the host has the policies; enforcing them is up to its network plugin";
            set(NETWORK_ISOLATED, true, "Isolated", message);
        }
        Isolation::Refused(refusal) => set(NETWORK_ISOLATED, false, refusal.reason.as_str(), &refusal.message),
    }
    let Some(fixtures) = &findings.fixtures else { return };
    match fixtures.api_problem {
        None => set("APIAddressUsable", true, "Usable", "pods are given an address of the tenant's API server"),
        Some(problem) => set("APIAddressUsable", false, "Unusable", problem),
    }
    match (fixtures.own_dns, fixtures.has_dns_address) {
        (true, true) => set("DNSAvailable", true, "TenantDNS", "pods use the tenant's kube-system/kube-dns Service"),
        (true, false) => {
            set("DNSAvailable", false, "ServiceMissing", "pods wait for the tenant's kube-system/kube-dns Service")
        }
        // `Serving` says how our own name server is doing.
        (false, _) => {}
    }
}

#[cfg(test)]
mod tests {
    use common::Status;

    use super::*;

    #[test]
    fn a_tenants_own_words_never_reach_its_status() {
        for (code, reason) in [(401, "Unauthorized"), (403, "Unauthorized"), (500, "Unreachable"), (404, "Unreachable")]
        {
            let problem =
                Problem::of_watch("pods", &Status { code, message: "planted".into(), ..Status::default() }.into());
            assert_eq!(problem.reason, reason);
            assert!(!problem.message.contains("planted"));
        }
    }

    #[test]
    fn a_hold_is_still_shown_while_the_tenant_is_away() {
        let mut conditions = Conditions::default();
        let mut set = |connected, held| {
            let standing = Standing { rejection: None, connected, duplicate: None, paused: false };
            let findings = Findings {
                host_synced: true,
                fixtures: None,
                scheduler_conflict: false,
                held,
                kinds: None,
                isolation: Isolation::Off,
            };
            set_conditions(&mut conditions, &standing, &findings, 1, Timestamp::UNIX_EPOCH);
            conditions.is_true("DeletionsHeld")
        };
        assert!(set(Ok(()), Some(Held { count: 7, token: Some("token".into()), claims: Vec::new() })));
        assert!(set(Err(Problem::listing()), None));
        assert!(!set(Ok(()), Some(Held::default())));
    }
}
