//! A tenant's status and gauges, and when a change is worth a write.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{Declared, connection::Connection};
use crate::{
    api::{Counts, DnsMode, VirtualClusterStatus},
    engine::{Resource, Session, Tenant, metrics::METRICS},
    kinds::pod::attachments,
    plan::{
        health::{self, Findings, FixtureFindings, Isolation, Standing},
        serving::Serving,
    },
};

/// A restart or a relist that is over by then leaves the status alone.
const SETTLING_TIME: Duration = Duration::from_secs(10);
/// Counts change with every pod, and are written no more often.
const COUNTS_EVERY: Duration = Duration::from_secs(2);
const CONFLICT_MEMORY: Duration = Duration::from_secs(300);
const TOKEN_AGE_EVERY: Duration = Duration::from_secs(15);

pub(super) struct Reporter {
    tenant: Arc<Tenant>,
    /// Since when something that normally passes has kept the tenant from being ready.
    unsettled_since: Option<Instant>,
    /// The last write, or the last time that the counts could not be trusted.
    quiet_since: Instant,
    /// Whether every object has been looked at since then. Refusals are only counted as they happen.
    caught_up: bool,
    token_age_taken: Option<Instant>,
    /// The kinds that have gauges.
    counted: Vec<Resource>,
    logged_reason: &'static str,
    was_leading: bool,
}

impl Reporter {
    pub(super) fn new(tenant: &Arc<Tenant>) -> Self {
        let (tenant, quiet_since) = (tenant.clone(), Instant::now());
        Self {
            tenant,
            unsettled_since: None,
            quiet_since,
            caught_up: false,
            token_age_taken: None,
            counted: Vec::new(),
            logged_reason: "",
            was_leading: false,
        }
    }

    /// The status to write, if any.
    pub(super) fn next_status(
        &mut self,
        declared: &Declared,
        connection: &Connection,
        standing: Standing,
        serving: Option<Serving>,
    ) -> Option<VirtualClusterStatus> {
        let (tenant, stored) = (self.tenant.clone(), &declared.status);
        let session = connection.session().map(Arc::as_ref);
        let active = session.filter(|session| session.is_connected() && !standing.paused);
        let fixtures = session.and_then(|session| session.fixtures.lock().clone());
        let findings = Findings {
            host_synced: tenant.host.is_synced(),
            fixtures: fixtures.as_ref().map(|fixtures| FixtureFindings {
                refusal: fixtures.account.as_ref().err().or(fixtures.dns_ip.as_ref().err()),
                api_problem: fixtures.api_problem.as_deref(),
                own_dns: session.is_some_and(|session| session.settings().spec.dns.mode == DnsMode::Tenant),
                has_dns_address: matches!(fixtures.dns_ip, Ok(Some(_))),
            }),
            scheduler_conflict: tenant.scheduler_conflict.lock().is_some_and(|at| at.elapsed() < CONFLICT_MEMORY),
            held: active.map(Session::held),
            kinds: active.map(|_| connection.kind_problems()),
            isolation: session.map_or(Isolation::Pending(false), |session| session.isolation.lock().clone()),
        };

        let problem = health::problem(&standing, &findings);
        METRICS.ready.with_label_values(&[&tenant.label]).set(problem.is_none().into());
        let passing = problem.as_ref().is_some_and(health::Problem::is_passing);
        // A standby is never ready, and gets the same time to settle when it takes over.
        let waiting_since = self.unsettled_since.filter(|_| self.was_leading);
        self.unsettled_since = passing.then(|| waiting_since.unwrap_or_else(Instant::now));
        self.was_leading = tenant.host.runtime.is_leading();
        if active.is_none() || passing {
            (self.quiet_since, self.caught_up) = (Instant::now(), false);
        }
        let counts = active.map(|session| self.count(session));
        let awaits_version =
            standing.connected.is_ok() && connection.version().is_none() && stored.server_version.is_none();
        let has_status = !stored.conditions.is_empty();
        if (has_status && self.unsettled_since.is_some_and(|since| since.elapsed() < SETTLING_TIME)) || awaits_version {
            return None;
        }
        let (reason, message) = problem.as_ref().map_or(("Synced", ""), |problem| (problem.reason, &problem.message));
        if std::mem::replace(&mut self.logged_reason, reason) != reason && self.was_leading {
            tracing::info!(tenant = tenant.label, reason, detail = message, "the tenant's state changed");
        }

        let mut status = stored.clone();
        health::set_conditions(&mut status.conditions, &standing, &findings, declared.generation, Timestamp::now());
        status.observed_generation = declared.generation;
        status.tenant_id = Some(tenant.identity.id.clone());
        status.cluster_uid = tenant.cluster().pinned;
        if let Some(version) = connection.version().filter(|version| !version.is_empty())
            && status.server_version.replace(version.clone()).is_some_and(|earlier| earlier != version)
        {
            tenant.dropped_status_fields.lock().clear();
        }
        status.dropped_pod_status_fields = tenant.dropped_status_fields.lock().clone();
        let mut endpoints = stored.endpoints.clone().unwrap_or_default();
        if let Some(serving) = &serving {
            let own_dns = declared.spec.as_ref().is_ok_and(|spec| spec.dns.mode == DnsMode::Tenant);
            serving.set_conditions(&mut status.conditions, own_dns, declared.generation, Timestamp::now());
            (endpoints.dns_port, endpoints.kubelet_port) =
                serving.ports.map(|ports| (ports.dns.into(), ports.kubelet.into())).unzip();
        }
        if let Some(fixtures) = &fixtures {
            (endpoints.api_ip, endpoints.dns_ip) = (fixtures.api_ip.clone(), fixtures.dns_ip.clone().ok().flatten());
            tenant.endpoints.lock().clone_from(&endpoints);
        }
        status.endpoints = Some(endpoints).filter(|endpoints| *endpoints != Default::default());
        let counts_due = self.caught_up && self.quiet_since.elapsed() >= COUNTS_EVERY;
        if let Some(counts) = counts.filter(|_| status != *stored || counts_due) {
            status.counts = counts;
        }
        (status != *stored).then(|| {
            self.quiet_since = Instant::now();
            status
        })
    }

    fn count(&mut self, session: &Session) -> BTreeMap<String, Counts> {
        let tenant = &self.tenant;
        self.caught_up |= self.quiet_since.elapsed() > SETTLING_TIME
            || session.extent.copied().all(|resource| session.lane(resource).is_some_and(|lane| lane.is_idle()));
        if self.token_age_taken.is_none_or(|at| at.elapsed() >= TOKEN_AGE_EVERY) {
            METRICS.token_age.with_label_values(&[&tenant.label]).set(attachments::oldest_token_age(session));
            self.token_age_taken = Some(Instant::now());
        }
        let count = |resource: Resource| {
            let refused = session.lane(resource).map_or(0, |lane| lane.refused());
            let held = tenant.breaker.lock().held(resource.plural());
            let [synced, refused, held] =
                [session.copies(resource), refused, held].map(|n| u32::try_from(n).unwrap_or(u32::MAX));
            for (state, count) in [("synced", synced), ("refused", refused)] {
                METRICS.objects.with_label_values(&[&tenant.label, resource.name(), state]).set(count.into());
            }
            METRICS.held_deletions.with_label_values(&[&tenant.label, resource.name()]).set(held.into());
            (resource.plural().to_owned(), Counts { synced, refused, held })
        };
        for gone in self.counted.iter().filter(|resource| session.lane(**resource).is_none()) {
            METRICS.forget_counts(&tenant.label, gone.name());
        }
        self.counted = session.extent.copied().collect();
        session.extent.copied().map(count).collect()
    }
}
