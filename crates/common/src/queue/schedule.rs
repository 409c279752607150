//! The rules of the work queue. Pure: time comes in as an argument.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use tokio::time::Instant;

/// While fresh keys keep coming, one turn in this many still goes to background work.
const BACKGROUND_TURN: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Fresh,
    Background,
}

#[derive(Clone, Copy)]
struct Wanted {
    priority: Priority,
    order: u64,
    since: Instant,
}

#[derive(Default)]
struct Entry {
    /// In `ready` unless it is running, in which case it joins when it ends.
    wanted: Option<Wanted>,
    running: bool,
    timer: Option<(Instant, u64)>,
    failures: u32,
}

/// A key that is handed out.
pub(super) struct Turn<K> {
    pub(super) key: K,
    pub(super) waiting_since: Instant,
    pub(super) earlier_failures: u32,
}

pub(super) struct Schedule<K> {
    entries: HashMap<K, Entry>,
    ready: [BTreeMap<u64, K>; 2],
    timers: BTreeMap<(Instant, u64), K>,
    orders: u64,
    turns: u64,
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    pub(super) fn new() -> Self {
        Self { entries: HashMap::new(), ready: Default::default(), timers: BTreeMap::new(), orders: 0, turns: 0 }
    }

    /// Returns whether the key was not wanted before.
    pub(super) fn add(&mut self, key: K, priority: Priority, now: Instant) -> bool {
        let entry = self.entries.entry(key.clone()).or_default();
        let before = entry.wanted;
        if before.is_some_and(|wanted| wanted.priority <= priority) {
            return false;
        }
        if let Some(wanted) = before {
            self.ready[wanted.priority as usize].remove(&wanted.order);
        }
        self.orders += 1;
        entry.wanted = Some(Wanted { priority, order: self.orders, since: before.map_or(now, |wanted| wanted.since) });
        if !entry.running {
            self.ready[priority as usize].insert(self.orders, key);
        }
        before.is_none()
    }

    /// A key has one timer, and the earlier time wins: that reconcile asks again for what is still due.
    pub(super) fn add_at(&mut self, key: K, due: Instant) {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.timer.is_some_and(|(earlier, _)| earlier <= due) {
            return;
        }
        self.orders += 1;
        if let Some(later) = entry.timer.replace((due, self.orders)) {
            self.timers.remove(&later);
        }
        self.timers.insert((due, self.orders), key);
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|((due, _), _)| *due)
    }

    pub(super) fn take(&mut self, now: Instant) -> Option<Turn<K>> {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let ((due, _), key) = timer.remove_entry();
            self.entries.entry(key.clone()).or_default().timer = None;
            self.add(key, Priority::Fresh, due);
        }
        let [fresh, background] = &mut self.ready;
        let (first, second) =
            if self.turns % BACKGROUND_TURN == BACKGROUND_TURN - 1 { (background, fresh) } else { (fresh, background) };
        let (_, key) = first.pop_first().or_else(|| second.pop_first())?;
        self.turns += 1;
        let entry = self.entries.get_mut(&key)?;
        entry.running = true;
        Some(Turn { key, waiting_since: entry.wanted.take()?.since, earlier_failures: entry.failures })
    }

    pub(super) fn finish(&mut self, key: &K, failed: bool) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.running = false;
        entry.failures = if failed { entry.failures.saturating_add(1) } else { 0 };
        match entry.wanted {
            Some(wanted) => drop(self.ready[wanted.priority as usize].insert(wanted.order, key.clone())),
            None if entry.timer.is_none() => drop(self.entries.remove(key)),
            None => {}
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &K> {
        self.entries.keys()
    }

    /// For a key that is not running.
    pub(super) fn remove(&mut self, key: &K) {
        let Some(entry) = self.entries.remove(key) else { return };
        entry.wanted.and_then(|wanted| self.ready[wanted.priority as usize].remove(&wanted.order));
        entry.timer.and_then(|timer| self.timers.remove(&timer));
    }

    pub(super) fn is_idle(&self) -> bool {
        self.depths() == [0, 0] && !self.entries.values().any(|entry| entry.running)
    }

    /// Keys that wait for a worker, by priority.
    pub(super) fn depths(&self) -> [usize; 2] {
        [self.ready[0].len(), self.ready[1].len()]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashSet};
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Add(u8, bool),
        AddAfter(u8, u64),
        Take,
        Finish(u8, bool),
        Wait(u64),
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            (0..5_u8, any::<bool>()).prop_map(|(key, fresh)| Step::Add(key, fresh)),
            (0..5_u8, 0..20_u64).prop_map(|(key, delay)| Step::AddAfter(key, delay)),
            Just(Step::Take),
            (0..5_u8, any::<bool>()).prop_map(|(key, failed)| Step::Finish(key, failed)),
            (0..10_u64).prop_map(Step::Wait),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..ProptestConfig::default() })]

        /// Against a plain model: no key runs twice at once, none is lost or invented, none comes early, nothing leaks.
        #[test]
        fn keys_run_exactly_when_owed(steps in prop::collection::vec(step(), 0..120)) {
            let (mut schedule, mut now) = (Schedule::new(), Instant::now());
            let (mut owed, mut running, mut timers) = (BTreeSet::new(), HashSet::new(), HashMap::<u8, Instant>::new());
            let drain = (0..3).flat_map(|_| (0..5).flat_map(|key| [Step::Wait(20), Step::Finish(key, false)]).chain(vec![Step::Take; 5]));
            for step in steps.into_iter().chain(drain) {
                match step {
                    Step::Add(key, fresh) => {
                        let is_new = schedule.add(key, if fresh { Priority::Fresh } else { Priority::Background }, now);
                        prop_assert_eq!(is_new, owed.insert(key));
                    }
                    Step::AddAfter(key, delay) => {
                        let due = now + Duration::from_secs(delay);
                        schedule.add_at(key, due);
                        timers.entry(key).and_modify(|earlier| *earlier = due.min(*earlier)).or_insert(due);
                    }
                    Step::Take => {
                        owed.extend(timers.extract_if(|_, due| *due <= now).map(|(key, _)| key));
                        match schedule.take(now) {
                            Some(turn) => prop_assert!(owed.remove(&turn.key) && running.insert(turn.key)),
                            None => prop_assert!(owed.iter().all(|key| running.contains(key))),
                        }
                    }
                    Step::Finish(key, failed) if running.remove(&key) => schedule.finish(&key, failed),
                    Step::Finish(..) => {}
                    Step::Wait(seconds) => now += Duration::from_secs(seconds),
                }
                prop_assert_eq!(schedule.next_due(), timers.values().min().copied());
                let waiting = owed.iter().filter(|key| !running.contains(key)).count();
                prop_assert_eq!(schedule.depths().iter().sum::<usize>(), waiting);
            }
            prop_assert!(owed.is_empty() && schedule.entries.is_empty());
        }
    }

    #[test]
    fn fresh_keys_go_ahead_without_starving_the_rest() {
        let (mut schedule, now) = (Schedule::new(), Instant::now());
        (100..103).for_each(|key| assert!(schedule.add(key, Priority::Background, now)));
        (0..8).chain([102]).for_each(|key| assert_eq!(schedule.add(key, Priority::Fresh, now), key != 102));
        let order: Vec<_> = std::iter::from_fn(|| schedule.take(now)).map(|turn| turn.key).collect();
        assert_eq!(order, [0, 1, 2, 3, 4, 5, 6, 100, 7, 102, 101]);
    }

    #[test]
    fn failures_count_up_until_a_success() {
        let (mut schedule, now) = (Schedule::new(), Instant::now());
        schedule.add_at("key", now);
        let counts = [true, true, false, true].map(|failed| {
            let turn = schedule.take(now).unwrap();
            schedule.add_at("key", now);
            schedule.finish(&"key", failed);
            turn.earlier_failures
        });
        assert_eq!(counts, [0, 1, 2, 0]);
    }
}
