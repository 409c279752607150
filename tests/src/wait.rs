//! Waiting for states, never for fixed times.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

/// Generous, since only a failing test waits this long.
static PATIENCE: Mutex<Duration> = Mutex::new(Duration::from_secs(60));

/// Changes how long [`eventually`] waits in this process.
pub fn set_patience(deadline: Duration) {
    *PATIENCE.lock() = deadline;
}

/// Repeats `attempt` until it succeeds. After a minute, gives its last error.
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = *PATIENCE.lock();
    eventually_within(deadline, what, attempt)
}

/// [`eventually`] with another deadline.
pub fn eventually_within<T>(deadline: Duration, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > deadline => {
                return Err(error.context(format!("waited {deadline:?} for {what}")));
            }
            Err(_) => sleep((began.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(250))),
        }
    }
}

/// Repeats `read` until it gives `expected`.
pub fn eventually_eq<E: Debug, T: PartialEq<E> + Debug>(
    what: &str,
    expected: E,
    mut read: impl FnMut() -> Result<T>,
) -> Result<()> {
    eventually(what, || {
        let found = read()?;
        ensure!(found == expected, "expected {expected:?}, found {found:?}");
        Ok(())
    })
}

/// Checks that `holds` keeps succeeding for `time`: the way to see that something does not happen.
pub fn consistently(time: Duration, what: &str, mut holds: impl FnMut() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    loop {
        let is_last = began.elapsed() >= time;
        holds().with_context(|| format!("no longer true after {:?}: {what}", began.elapsed()))?;
        if is_last {
            return Ok(());
        }
        sleep(Duration::from_millis(200));
    }
}
