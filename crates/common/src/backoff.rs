//! Delays between retries.

use std::time::Duration;

/// A delay that doubles with each failure, from `min` up to `max`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    min: Duration,
    max: Duration,
}

impl Backoff {
    /// The first delay is `min`; none is longer than `max`.
    pub const fn new(min: Duration, max: Duration) -> Self {
        Self { min, max }
    }

    /// The delay after `earlier_failures` failures and one more, less up to a fifth so that retries spread out.
    pub fn delay(&self, earlier_failures: u32) -> Duration {
        let full = self.min.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(self.max);
        full.mul_f64(1.0 - 0.2 * fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap() {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        for (failures, full) in [(0, 1.0), (1, 2.0), (5, 32.0), (6, 60.0), (u32::MAX, 60.0)] {
            let delay = backoff.delay(failures).as_secs_f64();
            assert!((0.8 * full..=full).contains(&delay), "{failures} failures gave {delay}");
        }
    }
}
