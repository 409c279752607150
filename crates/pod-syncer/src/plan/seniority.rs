//! Which of several `VirtualCluster`s that name one cluster syncs it.

use jiff::Timestamp;

use super::health;
use crate::api::VirtualClusterStatus;

/// The least wins. It goes by what is stored, so that every replica and shard agrees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seniority {
    /// First, because a duplicate's counts are no longer kept up.
    is_duplicate: bool,
    /// Displacing one that runs pods would leave them with nobody to serve them.
    runs_no_pods: bool,
    created: Option<Timestamp>,
}

impl Seniority {
    pub(crate) fn of(created: Option<Timestamp>, status: &VirtualClusterStatus) -> Self {
        Self {
            is_duplicate: status.conditions.get("Ready").is_some_and(|ready| ready.reason == health::DUPLICATE),
            runs_no_pods: status.counts.get("pods").is_none_or(|pods| pods.synced == 0),
            created,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::testing::parse;

    #[test]
    fn having_won_before_counts_first_then_pods_then_age() {
        let of = |second, pods: u32, reason: &str| {
            let ready = json!({"type": "Ready", "status": "False", "reason": reason, "message": "", "lastTransitionTime": Timestamp::UNIX_EPOCH});
            let status = json!({"counts": {"pods": {"synced": pods}}, "conditions": [ready]});
            Seniority::of(Timestamp::from_second(second).ok(), &parse(status))
        };
        let ranked = [of(9, 1, "Paused"), of(2, 0, "Paused"), of(3, 0, "Paused"), of(1, 5, health::DUPLICATE)];
        assert!(ranked.is_sorted_by(|a, b| a < b), "{ranked:?}");
    }
}
