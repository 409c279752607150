//! Decides which Events are worth a request. Time comes in as an argument.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use tokio::time::Instant;

/// New messages that one object and reason may send at once.
const BURST: u32 = 10;
/// The time in which it earns another.
const REFILL: Duration = Duration::from_secs(30);
/// The least time between two updates of a repeated Event's count.
const REPEAT_INTERVAL: Duration = Duration::from_secs(300);
/// Routine Events that may go at once, over all objects.
const ROUTINE_BURST: u32 = 200;
const ROUTINE_REFILL: Duration = Duration::from_millis(200);
const MAX_TOPICS: usize = 32_768;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Write the Event with this `id` in its name; it exists already if `count` is above 1.
    Send {
        id: u64,
        count: u32,
    },
    Suppress,
}

/// The latest Event of one object and reason. Texts are kept as hashes, to keep it small.
struct Topic {
    message: Option<u64>,
    id: u64,
    count: u32,
    sent: Instant,
    /// When its allowance is whole again.
    rested: Instant,
}

#[derive(Default)]
pub(super) struct Limiter {
    hasher: RandomState,
    topics: HashMap<u64, Topic>,
    /// When the allowance for routine Events is whole again.
    routine_rested: Option<Instant>,
}

/// Takes one from an allowance that is whole again at `rested`, and gives the new such time, unless none is left.
fn spend(rested: Instant, now: Instant, burst: u32, refill: Duration) -> Option<Instant> {
    (rested <= now + refill * (burst - 1)).then(|| rested.max(now) + refill)
}

impl Limiter {
    /// Like `judge`, within one allowance for all objects, so that a burst of writes is not doubled by its Events.
    pub(super) fn judge_routine(&mut self, topic: &impl Hash, message: &str, now: Instant) -> Verdict {
        let Some(rested) = spend(self.routine_rested.unwrap_or(now), now, ROUTINE_BURST, ROUTINE_REFILL) else {
            return Verdict::Suppress;
        };
        let verdict = self.judge(topic, message, now);
        if verdict != Verdict::Suppress {
            self.routine_rested = Some(rested);
        }
        verdict
    }

    pub(super) fn judge(&mut self, topic: &impl Hash, message: &str, now: Instant) -> Verdict {
        if self.topics.len() >= MAX_TOPICS {
            self.forget_older_half();
        }
        let message = Some(self.hasher.hash_one(message));
        let fresh = Topic { message: None, id: 0, count: 0, sent: now, rested: now };
        let topic = self.topics.entry(self.hasher.hash_one(topic)).or_insert(fresh);
        if topic.message == message {
            topic.count = topic.count.saturating_add(1);
            if now < topic.sent + REPEAT_INTERVAL {
                return Verdict::Suppress;
            }
        } else if let Some(rested) = spend(topic.rested, now, BURST, REFILL) {
            *topic = Topic { message, id: fastrand::u64(..), count: 1, sent: now, rested };
        } else {
            return Verdict::Suppress;
        }
        topic.sent = now;
        Verdict::Send { id: topic.id, count: topic.count }
    }

    /// The write failed, so the same message is news again.
    pub(super) fn unsent(&mut self, topic: &impl Hash) {
        if let Some(topic) = self.topics.get_mut(&self.hasher.hash_one(topic)) {
            topic.message = None;
        }
    }

    fn forget_older_half(&mut self) {
        let mut times: Vec<_> = self.topics.values().map(|topic| topic.sent).collect();
        let median = *times.select_nth_unstable(self.topics.len() / 2).1;
        self.topics.retain(|_, topic| topic.sent > median);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_counted_and_sent_rarely() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        let Verdict::Send { id, count: 1 } = limiter.judge(&"a", "same", now) else { panic!("the first must go") };
        assert_eq!(limiter.judge(&"a", "same", now + REFILL), Verdict::Suppress);
        assert_eq!(limiter.judge(&"a", "same", now + REPEAT_INTERVAL), Verdict::Send { id, count: 3 });
    }

    #[test]
    fn changing_messages_get_a_burst_and_then_a_trickle_for_each_topic() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        let mut sent = |topic: &str, at: Instant| {
            (0..50).filter(|n| limiter.judge(&topic, &format!("{at:?} {n}"), at) != Verdict::Suppress).count()
        };
        assert_eq!([sent("a", now), sent("a", now + 2 * REFILL), sent("b", now)], [10, 2, 10]);
    }

    #[test]
    fn routine_events_share_one_allowance_that_repeats_and_other_events_do_not_use() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        let mut sent = |at: Instant| {
            let topics = (0..1000).flat_map(|topic| [topic, topic]);
            topics.filter(|topic| limiter.judge_routine(topic, "written", at) != Verdict::Suppress).count()
        };
        assert_eq!([sent(now), sent(now), sent(now + Duration::from_secs(2))], [200, 0, 10]);
        assert_ne!(limiter.judge(&"other", "failed", now), Verdict::Suppress);
    }

    #[test]
    fn memory_is_bounded() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        for topic in 0..MAX_TOPICS + 10 {
            limiter.judge(&topic, "", now);
        }
        assert!(limiter.topics.len() <= MAX_TOPICS);
    }
}
