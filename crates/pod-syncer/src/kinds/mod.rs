//! What is synced. Each kind carries out, on the two APIs, what its plan decides.

mod config;
mod event;
mod fixtures;
pub(crate) mod lease;
mod node;
pub(crate) mod pod;
mod service;
mod slice;

use crate::engine::{Lane, Resource};

/// A session's lanes.
pub(crate) fn lanes() -> Vec<Lane> {
    vec![
        Lane::of(pod::Pods::default()),
        Lane::of(config::Configs(Resource::ConfigMap)),
        Lane::of(config::Configs(Resource::Secret)),
        Lane::of(service::Services),
        Lane::of(slice::Slices),
        Lane::of(event::Events),
        Lane::of(node::Nodes::default()),
        pod::attachments::lane(),
        fixtures::lane(),
    ]
}
