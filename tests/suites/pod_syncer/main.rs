//! Tests of pod-syncer on real API servers.

mod changes;
mod events;
mod guards;
mod isolation;
mod lifecycle;
mod nodes;
mod other_kinds;
mod tenants;
mod translation;
mod world;
