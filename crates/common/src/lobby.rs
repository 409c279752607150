//! Bounds a port's connections without letting idle ones keep others out.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Time enough to serve an honest client, so that a burst of them does not evict its own first members.
const GRACE: Duration = Duration::from_millis(50);

/// The connections of one port that have not earned trust. When it is full, a newcomer takes the place of the oldest
/// connection of the address that holds the most. Clones share it.
#[derive(Clone)]
pub struct Lobby {
    capacity: usize,
    guests: Arc<Mutex<Guests>>,
}

#[derive(Default)]
struct Guests {
    arrivals: u64,
    by_arrival: BTreeMap<u64, Guest>,
}

struct Guest {
    peer: IpAddr,
    since: Instant,
    evicted: CancellationToken,
}

/// A place in a [`Lobby`]. Dropping it frees the place.
pub struct Seat {
    lobby: Lobby,
    arrival: u64,
    evicted: CancellationToken,
}

impl Lobby {
    /// Has room for `capacity` connections.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, guests: Arc::default() }
    }

    /// Seats a connection from `peer`. Await it before accepting the next one.
    pub async fn enter(&self, peer: IpAddr) -> Seat {
        // Lets evicted connections close before more are accepted.
        tokio::task::yield_now().await;
        loop {
            match self.try_enter(peer) {
                Ok(seat) => return seat,
                Err(retry_at) => tokio::time::sleep_until(retry_at).await,
            }
        }
    }

    fn try_enter(&self, peer: IpAddr) -> Result<Seat, Instant> {
        let (mut guests, now) = (self.guests.lock(), Instant::now());
        if guests.by_arrival.len() >= self.capacity
            && let Some((arrival, guest)) = guests.first_to_leave()
        {
            if now < guest.since + GRACE {
                return Err(guest.since + GRACE);
            }
            guest.evicted.cancel();
            guests.by_arrival.remove(&arrival);
        }
        guests.arrivals += 1;
        let (arrival, evicted) = (guests.arrivals, CancellationToken::new());
        guests.by_arrival.insert(arrival, Guest { peer, since: now, evicted: evicted.clone() });
        Ok(Seat { lobby: self.clone(), arrival, evicted })
    }
}

impl Guests {
    fn first_to_leave(&self) -> Option<(u64, &Guest)> {
        let mut held = HashMap::<_, usize>::new();
        self.by_arrival.values().for_each(|guest| *held.entry(guest.peer).or_default() += 1);
        // Of equal ones, `max_by_key` gives the last.
        let newest_first = self.by_arrival.iter().rev();
        newest_first.max_by_key(|(_, guest)| held[&guest.peer]).map(|(arrival, guest)| (*arrival, guest))
    }
}

impl Seat {
    /// Returns when the place has gone to a newcomer. The connection must then be closed.
    pub async fn evicted(&self) {
        self.evicted.cancelled().await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lobby.guests.lock().by_arrival.remove(&self.arrival);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_crowd_from_one_address_evicts_only_its_own_oldest() {
        let (lobby, began) = (Lobby::new(3), Instant::now());
        let mut seats = Vec::new();
        for host in [1, 2, 2, 2, 3] {
            seats.push(lobby.enter([192, 0, 2, host].into()).await);
        }
        let evicted = |seats: &[Seat]| seats.iter().map(|seat| seat.evicted.is_cancelled()).collect::<Vec<_>>();
        assert_eq!(evicted(&seats), [false, true, true, false, false]);
        assert!(began.elapsed() >= GRACE);

        seats.pop();
        seats.push(lobby.enter([192, 0, 2, 4].into()).await);
        assert_eq!(evicted(&seats), [false, true, true, false, false], "a freed place was not used");
    }
}
