//! A bound on work in progress, in all and for each source address. Whoever finds no place is turned away at once.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;
use prometheus::IntGauge;

#[derive(Clone)]
pub(super) struct Places {
    taken: Arc<Mutex<HashMap<IpAddr, usize>>>,
    gauge: IntGauge,
}

/// Dropping it frees the place.
pub(super) struct Place(Places, IpAddr);

#[derive(Clone, Copy)]
pub(super) struct Room {
    pub in_all: usize,
    pub for_each: usize,
}

impl Places {
    pub(super) fn new(gauge: IntGauge) -> Self {
        Self { taken: Arc::default(), gauge }
    }

    pub(super) fn take(&self, source: IpAddr, room: Room) -> Option<Place> {
        let mut taken = self.taken.lock();
        if taken.values().sum::<usize>() >= room.in_all || taken.get(&source).is_some_and(|own| *own >= room.for_each) {
            return None;
        }
        *taken.entry(source).or_default() += 1;
        self.gauge.inc();
        Some(Place(self.clone(), source))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut taken = self.0.taken.lock();
        if let Some(left) = taken.remove(&self.1).map(|own| own - 1).filter(|left| *left > 0) {
            taken.insert(self.1, left);
        }
        self.0.gauge.dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_source_leaves_room_for_others_and_a_freed_place_is_used_again() {
        let places = Places::new(IntGauge::new("taken", "taken").unwrap());
        let take = |host| places.take([192, 0, 2, host].into(), Room { in_all: 3, for_each: 2 });
        let mut held = [1, 1, 1, 2, 3].map(take);
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true, false]);
        held[0] = None;
        assert!(take(3).is_some());
        assert_eq!(places.gauge.get(), 2);
    }
}
