//! What someone else's API server may cost us, so that it cannot crowd the other clusters out.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

const BYTES_PER_SECOND: f64 = (32 << 20) as f64;
/// Small events cost more than their bytes.
const LEAST_CHARGE: usize = 4 << 10;
/// After a quiet time, this many seconds' worth is taken at once.
const BURST: Duration = Duration::from_secs(4);
const LARGE_ANSWERS_AT_ONCE: usize = 2;

/// One for each remote cluster, shared by its watches and requests.
pub(super) struct Allowance {
    /// When all that has come so far is paid for.
    paid_at: Mutex<Instant>,
    large_answers: Semaphore,
}

impl Allowance {
    pub(super) fn new() -> Self {
        Self { paid_at: Mutex::new(Instant::now()), large_answers: Semaphore::new(LARGE_ANSWERS_AT_ONCE) }
    }

    /// Accounts for an event or a page, and waits while too many have come. Nothing is dropped: the sender waits too.
    pub(super) async fn pace(&self, bytes: usize) {
        let now = Instant::now();
        let debt = {
            let mut paid_at = self.paid_at.lock();
            *paid_at = now.max(*paid_at) + Duration::from_secs_f64(bytes.max(LEAST_CHARGE) as f64 / BYTES_PER_SECOND);
            *paid_at - now
        };
        if debt > BURST {
            tokio::time::sleep(debt - BURST).await;
        }
    }

    pub(super) async fn admit_large_answer(&self) -> Option<SemaphorePermit<'_>> {
        self.large_answers.acquire().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_a_flood_is_slowed() {
        let (allowance, began) = (Allowance::new(), Instant::now());
        for _ in 0..30_000 {
            allowance.pace(100).await;
        }
        assert_eq!(began.elapsed(), Duration::ZERO);
        for _ in 0..52_000 {
            allowance.pace(100).await;
        }
        assert_eq!(began.elapsed().as_secs(), 6);
        allowance.pace(64 << 20).await;
        assert_eq!(began.elapsed().as_secs(), 8);
    }
}
