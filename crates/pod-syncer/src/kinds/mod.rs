//! What is synced. Each kind carries out, on the two APIs, what its plan decides.

mod budget;
mod claim;
mod config;
mod custom;
mod event;
mod fixtures;
mod ingress;
mod isolation;
pub(crate) mod lease;
mod network_policy;
mod node;
pub(crate) mod pod;
mod service;
mod slice;
mod stand_in;
mod storage_class;

use crate::engine::{Extent, Lane, Resource};

/// A session's lanes.
pub(crate) fn lanes(extent: &Extent) -> Vec<Lane> {
    let mut lanes = vec![
        Lane::of(pod::Pods::default()),
        Lane::of(config::Configs(Resource::ConfigMap)),
        Lane::of(config::Configs(Resource::Secret)),
        Lane::of(service::Services),
        Lane::of(slice::Slices),
        Lane::of(event::Events),
        Lane::of(node::Nodes::default()),
        pod::attachments::lane(),
        fixtures::lane(),
        claim::lane(),
        storage_class::lane(),
    ];
    lanes.extend(extent.copied().filter_map(|resource| match resource {
        Resource::Ingress => Some(Lane::of(ingress::Ingresses)),
        Resource::NetworkPolicy => Some(Lane::of(network_policy::Policies)),
        Resource::DisruptionBudget => Some(Lane::of(budget::Budgets)),
        _ => extent.rule(resource).map(|rule| Lane::of(custom::Customs::new(resource, rule))),
    }));
    lanes.extend(extent.watches_policies().then(isolation::lane));
    lanes
}
