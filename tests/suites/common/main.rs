//! Tests of the shared runtime and of the harness, on real API servers.

mod client;
mod election;
mod events;
mod harness;
mod process;
mod programs;
mod remote;
mod shards;
mod support;
mod watch;
