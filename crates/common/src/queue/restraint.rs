//! Keeps one queue's costly input from taking the thread that the Lease, the probes and all other queues need.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// An ordinary step takes under a millisecond.
const LONG_STEP: Duration = Duration::from_millis(100);
/// A step also seems long if the process was paused in it.
const LONGEST_REST: Duration = Duration::from_secs(2);

/// Shared by the reconciles of one queue.
#[derive(Default)]
pub(super) struct Restraint {
    rests_until: Mutex<Option<Instant>>,
}

impl Restraint {
    /// Runs `work`. After any of the queue's work has held the thread for long, all of it rests for as long.
    pub(super) async fn apply<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let step = std::future::poll_fn(|context| {
                let began = Instant::now();
                if let Some(end) = self.rests_until.lock().filter(|end| began < *end) {
                    return Poll::Ready(Err(end));
                }
                let (outcome, took) = (work.as_mut().poll(context), began.elapsed());
                if took >= LONG_STEP {
                    *self.rests_until.lock() = Some(began + took + took.min(LONGEST_REST));
                }
                outcome.map(Ok)
            });
            match step.await {
                Ok(outcome) => return outcome,
                Err(end) => tokio::time::sleep_until(end).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn other_work_gets_its_turn_between_long_steps() {
        let (restraint, log) = (Restraint::default(), Mutex::new(String::new()));
        let hog = || {
            restraint.apply(async {
                std::thread::sleep(LONG_STEP);
                log.lock().push('h');
            })
        };
        let bystander = async {
            loop {
                tokio::time::sleep(Duration::from_millis(1)).await;
                log.lock().push('.');
            }
        };
        tokio::select! {
            biased;
            () = bystander => {}
            _ = futures::future::join3(hog(), hog(), hog()) => {}
        }
        let log = log.into_inner();
        assert!(log.matches('h').count() == 3 && !log.contains("hh"), "{log}");
    }
}
