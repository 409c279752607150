//! Every decision, as pure functions: no client, no clock, no randomness.

pub(crate) mod binding;
pub(crate) mod items;
pub(crate) mod rules;
pub(crate) mod tables;
pub(crate) mod template;

#[cfg(test)]
pub(crate) mod fixtures;

use jiff::Timestamp;

/// A time as Kubernetes writes it: UTC, in whole seconds.
pub(crate) fn time_text(time: Timestamp) -> String {
    format!("{time:.0}")
}
