//! A tenant's DNS. Its records come from the host copies, so that they are there while the tenant is not.

pub(crate) mod aliases;
mod answer;
mod boundary;
mod members;
#[cfg(test)]
mod tests;
mod zone;

use std::sync::Arc;

use common::Key;

pub(crate) use self::{
    answer::{Answer, Transport},
    boundary::{Boundary, ResolvConf},
    members::{POD_NAME, PodState, pod_name},
    zone::Zone,
};
use super::object::{Link, Object};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Copied {
    Pod,
    Service,
    Slice,
}

/// What is known of one tenant. Keys and namespaces are the tenant's; objects are host copies that are proved to be its own.
pub(crate) trait Catalog {
    fn service(&self, key: &Key) -> Option<Arc<Object>>;

    fn find(&self, kind: Copied, namespace: &str, link: &Link, wanted: &dyn Fn(&Object) -> bool) -> Vec<Arc<Object>>;

    /// The target of an `ExternalName` Service.
    fn alias(&self, key: &Key) -> Option<String>;

    /// Whether a namespace has such a Service.
    fn has_aliases(&self, namespace: &str) -> bool;
}
