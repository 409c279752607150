//! Tests of pod-syncer on real API servers.

mod events;
mod guards;
mod isolation;
mod lifecycle;
mod world;
