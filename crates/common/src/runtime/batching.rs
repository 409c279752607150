//! Lets answers and events gather for a moment while API servers are busy.
//!
//! Waking up for each of them costs more than the work itself, since other programs have the processor's caches in
//! between. The pause is a small part of what the servers take to answer, and there is none for a lone change.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_millis(100);
/// In one window. A few slow answers, as from one distant cluster, must not slow the others down.
const FEWEST_ANSWERS: u32 = 12;
/// Requests that were open at once, on average. A lone change has at most two.
const FEWEST_AT_ONCE: u32 = 3;
/// The pause is the mean time of an answer, divided by this.
const DIVISOR: u32 = 8;
const LONGEST_PAUSE: Duration = Duration::from_millis(4);

static PACE: Mutex<Option<Pace>> = Mutex::new(None);

struct Pace {
    window_began: Instant,
    answers: u32,
    waited: Duration,
    /// What the window before calls for.
    pause: Duration,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self { window_began: now, answers: 0, waited: Duration::ZERO, pause: Duration::ZERO }
    }

    fn answered(&mut self, now: Instant, waited: Duration) {
        self.pause(now);
        self.answers += 1;
        self.waited += waited;
    }

    fn pause(&mut self, now: Instant) -> Duration {
        let age = now - self.window_began;
        if age >= WINDOW {
            let is_busy = self.answers >= FEWEST_ANSWERS && age < 2 * WINDOW && self.waited >= FEWEST_AT_ONCE * age;
            let pause = if is_busy { self.waited / self.answers / DIVISOR } else { Duration::ZERO };
            *self = Self { pause: pause.min(LONGEST_PAUSE), ..Self::new(now) };
        }
        self.pause
    }
}

/// Notes how long an API server took to answer.
pub(crate) fn note_answer(waited: Duration) {
    let now = Instant::now();
    PACE.lock().get_or_insert_with(|| Pace::new(now)).answered(now, waited);
}

/// For a thread that has run out of work.
pub(super) fn let_work_gather() {
    let pause = PACE.lock().as_mut().map_or(Duration::ZERO, |pace| pace.pause(Instant::now()));
    std::thread::sleep(pause);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pause, `later` ms after the start of a window in which so many answers took so many ms each.
    fn pause(answers: u32, each: u64, later: u64) -> Duration {
        let began = Instant::now();
        let mut pace = Pace::new(began);
        (0..answers).for_each(|_| pace.answered(began, Duration::from_millis(each)));
        pace.pause(began + Duration::from_millis(later))
    }

    #[test]
    fn only_many_overlapping_answers_just_now_cause_a_pause() {
        assert_eq!(pause(50, 16, 100), Duration::from_millis(2));
        assert_eq!(pause(50, 900, 100), LONGEST_PAUSE);
        assert_eq!(pause(25, 4, 100), Duration::ZERO, "one request after another");
        assert_eq!(pause(4, 20_000, 100), Duration::ZERO, "one slow cluster");
        assert_eq!(pause(50, 900, 200), Duration::ZERO, "the burst is over");
    }
}
