//! The sync engine: caches of both sides, a queue for each tenant and kind, the decision table and its guards.
//!
//! The [`Host`] is shared by all tenants. A [`Tenant`] lasts as long as its `VirtualCluster`, and has one [`Session`]
//! for each set of credentials. A session has one [`Lane`] for each [`Syncer`].

mod access;
mod catalog;
mod context;
mod copies;
mod error;
mod extent;
mod guards;
mod host;
mod lane;
pub(crate) mod metrics;
mod reconcile;
mod resource;
mod session;
mod store;
mod syncer;
mod tenant;
mod turns;

pub(crate) use self::{
    access::{Access, How},
    context::Context,
    error::{Error, Outcome},
    extent::Extent,
    host::Host,
    lane::{Change, Lane, Triggers},
    resource::{Resource, Side},
    session::{Fixtures, Running, Session},
    syncer::{Direction, Flow, Syncer},
    tenant::{Cluster, Tenant},
};
