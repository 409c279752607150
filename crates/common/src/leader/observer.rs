//! Decides when a Lease may be taken. Pure: time comes in as an argument.
//!
//! Expiry is timed on our own monotonic clock from the last change that we saw, so clock offsets do not matter.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::LeaseSpec;
use tokio::time::Instant;

/// The holder's name, if the Lease has one.
pub(super) fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

#[derive(Default)]
pub(super) struct Observer {
    seen: Option<LeaseSpec>,
    held_until: Option<Instant>,
}

impl Observer {
    pub(super) fn seen(&self) -> Option<&LeaseSpec> {
        self.seen.as_ref()
    }

    /// For a Lease that was deleted before we first saw it.
    pub(super) fn assume_held(&mut self, until: Instant) {
        self.held_until = Some(until);
    }

    /// `spec` is `None` if the Lease does not exist. `fallback` stands in for a missing duration.
    pub(super) fn may_take(&mut self, us: &str, spec: Option<&LeaseSpec>, fallback: Duration, now: Instant) -> bool {
        if self.seen.as_ref() != spec {
            // A holder goes on writing until it notices that its Lease was deleted, so that counts as its last renewal.
            let latest = spec.or(self.seen.as_ref());
            let held = latest.filter(|spec| holder(spec).is_some_and(|holder| holder != us));
            self.held_until = held.map(|spec| {
                let seconds = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
                now + seconds.map_or(fallback, Duration::from_secs)
            });
            self.seen = spec.cloned();
        }
        self.held_until.is_none_or(|until| now >= until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second, the holder and renewal seen (no Lease if `None`), and whether we may take it.
    type Step = (u64, Option<(&'static str, i32)>, bool);

    fn check(steps: &[Step]) {
        let (mut observer, start) = (Observer::default(), Instant::now());
        for &(second, lease, expected) in steps {
            let spec = lease.map(|(holder, renewal)| LeaseSpec {
                holder_identity: Some(holder.to_owned()),
                lease_duration_seconds: Some(15),
                lease_transitions: Some(renewal),
                ..LeaseSpec::default()
            });
            let now = start + Duration::from_secs(second);
            assert_eq!(observer.may_take("us", spec.as_ref(), Duration::ZERO, now), expected, "at {second} s");
        }
    }

    #[test]
    fn a_held_lease_expires_a_full_duration_after_its_last_change() {
        check(&[
            (0, Some(("a", 1)), false),
            (14, Some(("a", 2)), false),
            (28, Some(("a", 2)), false),
            (29, Some(("a", 2)), true),
        ]);
    }

    #[test]
    fn a_new_released_or_own_lease_is_free() {
        check(&[(0, None, true), (1, Some(("a", 1)), false), (2, Some(("", 1)), true), (3, Some(("us", 1)), true)]);
    }

    #[test]
    fn deleting_a_held_lease_does_not_free_it() {
        check(&[(0, Some(("a", 1)), false), (2, None, false), (16, None, false), (17, None, true)]);
    }
}
