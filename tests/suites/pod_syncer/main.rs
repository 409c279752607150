//! Tests of pod-syncer on real API servers.

mod budgets;
mod changes;
mod custom;
mod events;
mod guards;
mod ingress;
mod isolation;
mod lifecycle;
mod limits;
mod managed;
mod network;
mod nodes;
mod other_kinds;
mod serving;
mod shards;
mod storage;
mod tenants;
mod translation;
mod versions;
mod world;
