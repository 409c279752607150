//! The order in which tenants call the host.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until, timeout},
};

/// Calls that a tenant keeps in flight while it has company. More would form a queue inside a busy host's API server,
/// where the others' calls could not pass them.
const SHARE: usize = 1;
/// A call waits no longer for its tenant's share, so that a distant host or a slow webhook leaves it 100 calls a second.
const LONGEST_YIELD: Duration = Duration::from_millis(10);
/// How long a tenant counts as company after its last call.
const COMPANY: Duration = Duration::from_secs(30);

/// What all tenants share.
pub(super) struct Line {
    /// Calls in flight. It is first come, first served, and one caller of each tenant waits for it.
    calls: Semaphore,
    callers: Mutex<Callers>,
}

#[derive(Default)]
struct Callers {
    latest: Option<(String, Instant)>,
    /// The last call of any tenant but the latest.
    other: Option<Instant>,
}

impl Callers {
    /// Notes a call, and says whether another tenant has called of late.
    fn has_company(&mut self, tenant: &str, now: Instant) -> bool {
        match &mut self.latest {
            Some((latest, at)) if latest == tenant => *at = now,
            latest => self.other = latest.replace((tenant.into(), now)).map(|(_, at)| at),
        }
        self.other.is_some_and(|at| now - at < COMPANY)
    }
}

/// One tenant's place in the line.
pub(super) struct Place {
    tenant: String,
    /// When its next call may start. Holding the lock is holding the place.
    next_call: tokio::sync::Mutex<Instant>,
    share: Semaphore,
}

/// Held while a call is in flight.
pub(crate) struct Turn<'a> {
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl Place {
    pub(super) fn new(tenant: &str) -> Self {
        Self { tenant: tenant.into(), next_call: Instant::now().into(), share: Semaphore::new(SHARE) }
    }
}

impl Line {
    pub(super) fn new(calls: usize) -> Self {
        Self { calls: Semaphore::new(calls), callers: Mutex::default() }
    }

    /// `qps` is the tenant's limit.
    pub(super) async fn turn<'a>(&'a self, place: &'a Place, qps: Option<u32>) -> Turn<'a> {
        let mut next_call = place.next_call.lock().await;
        if let Some(qps) = qps {
            sleep_until(*next_call).await;
            // Up to a second's calls can be saved up.
            let earliest = Instant::now().checked_sub(Duration::from_secs(1)).unwrap_or(*next_call);
            *next_call = earliest.max(*next_call) + Duration::from_secs(1) / qps;
        }
        let has_company = self.callers.lock().has_company(&place.tenant, Instant::now());
        let share = match has_company {
            true => timeout(LONGEST_YIELD, place.share.acquire()).await.ok().and_then(Result::ok),
            false => None,
        };
        Turn { _permits: [share, self.calls.acquire().await.ok()] }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    /// The milliseconds that 160 calls take if the host answers each in so many.
    async fn burst(line: &Line, place: &Place, each: u64) -> u128 {
        let call = || async {
            let _turn = line.turn(place, None).await;
            sleep(Duration::from_millis(each)).await;
        };
        let began = Instant::now();
        futures::future::join_all((0..160).map(|_| call())).await;
        began.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_has_the_whole_line_only_while_no_other_calls() {
        let (line, busy, quiet) = (Line::new(16), Place::new("busy"), Place::new("quiet"));
        assert_eq!(burst(&line, &busy, 5).await, 50);
        line.turn(&quiet, None).await;
        assert_eq!(burst(&line, &busy, 5).await, 800);
        sleep(COMPANY).await;
        assert_eq!(burst(&line, &busy, 5).await, 50);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_host_leaves_a_tenant_in_company_a_hundred_calls_a_second() {
        let (line, busy, quiet) = (Line::new(16), Place::new("busy"), Place::new("quiet"));
        line.turn(&quiet, None).await;
        assert!(burst(&line, &busy, 100).await <= 160 * 10 + 100);
    }
}
