//! Tests of the shared runtime and of the harness, on real API servers.

mod client;
mod harness;
mod support;
