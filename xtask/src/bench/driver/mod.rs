//! What the loads are driven and observed with. It shares the cores with the subject, so it does little.

mod audit;
mod program;
mod server;
mod watch;
mod wire;

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

pub(super) use self::audit::{Audit, Entry};
pub(super) use self::program::Program;
pub(super) use self::server::{Fleet, Server};
pub(super) use self::watch::Watch;
pub(super) use self::wire::{Object, Wire};

/// The controllers' default for `--concurrent`.
pub(super) const CONNECTIONS: usize = 16;

/// Does `work` for each number below `count`, in order of their start, and stops at the first failure.
pub(super) fn in_parallel(threads: usize, count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|n| *n < count);
        numbers.try_for_each(&work).inspect_err(|_| next.store(count, Ordering::Relaxed))
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads.min(count)).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().try_for_each(joined)
    })
}

pub(super) fn joined<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
