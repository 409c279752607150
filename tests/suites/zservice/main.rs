//! Tests of zservice on real API servers, with the real controller manager and a simulated node.

mod api;
mod children;
mod conditions;
mod faults;
mod kinds;
mod offline;
mod rollouts;
mod runs;
mod scaling;
mod shards;
mod support;
mod webhook;
