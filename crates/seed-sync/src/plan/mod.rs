//! Every decision, as pure functions: no client, no clock and no randomness.

pub(crate) mod blueprint;
mod content;
pub(crate) mod departure;
mod fields;
pub(crate) mod guard;
pub(crate) mod marks;
pub(crate) mod object;
pub(crate) mod place;
mod pointer;
pub(crate) mod problem;
pub(crate) mod seed;
pub(crate) mod status;
pub(crate) mod step;
pub(crate) mod want;

#[cfg(test)]
mod fixtures;

use std::hash::{DefaultHasher, Hash, Hasher};

/// Tells values apart within one process. Never stored and never shown.
pub(crate) fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
