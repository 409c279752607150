//! The kinds that are watched, on which side, and what is kept of each.

use std::sync::Arc;

use common::{Client, Kind, Selector, Watch};
use serde::de::DeserializeOwned;

use super::store::{Budget, Entry};
use crate::plan::{
    config, event, marks, node,
    object::{Object, Wire},
    pod, slice,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Tenant,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Resource {
    Pod,
    ConfigMap,
    Secret,
    Service,
    EndpointSlice,
    Event,
    Node,
    Namespace,
    ServiceAccount,
    Quota,
    /// Every running host pod, reduced to what it requests.
    PodRequests,
}

use Resource::*;

impl Resource {
    /// Copied from the tenant to the host.
    pub(crate) const COPIED: [Self; 5] = [Pod, ConfigMap, Secret, Service, EndpointSlice];
    pub(super) const IN_TENANT: [Self; 8] = [Pod, ConfigMap, Secret, Service, EndpointSlice, Event, Node, Namespace];
    pub(super) const ON_HOST: [Self; 9] =
        [Pod, ConfigMap, Secret, Service, EndpointSlice, ServiceAccount, Node, Event, Quota];

    /// API version, kind and plural.
    const fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Pod | PodRequests => ("v1", "Pod", "pods"),
            ConfigMap => ("v1", "ConfigMap", "configmaps"),
            Secret => ("v1", "Secret", "secrets"),
            Service => ("v1", "Service", "services"),
            EndpointSlice => ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
            Event => ("v1", "Event", "events"),
            Node => ("v1", "Node", "nodes"),
            Namespace => ("v1", "Namespace", "namespaces"),
            ServiceAccount => ("v1", "ServiceAccount", "serviceaccounts"),
            Quota => ("v1", "ResourceQuota", "resourcequotas"),
        }
    }

    pub(crate) const fn api_version(self) -> &'static str {
        self.names().0
    }

    pub(crate) const fn name(self) -> &'static str {
        self.names().1
    }

    pub(crate) const fn plural(self) -> &'static str {
        self.names().2
    }

    pub(crate) fn kind(self) -> Kind {
        let (api_version, kind, plural) = self.names();
        Kind { namespaced: !matches!(self, Node | Namespace), ..Kind::namespaced(api_version, kind, plural) }
    }

    pub(crate) fn copied_as(kind: &str) -> Option<Self> {
        Self::COPIED.into_iter().find(|resource| resource.name() == kind)
    }

    /// Whether the host's objects of this kind are ours, and so carry a tenant's marks.
    pub(crate) fn is_marked(self) -> bool {
        self == ServiceAccount || Self::COPIED.contains(&self)
    }

    /// Whether nothing may be synced while the host's objects of this kind are in doubt.
    pub(super) fn is_essential(self) -> bool {
        self.is_marked() || self == Node
    }

    pub(super) fn watch(self, side: Side, client: &Client, budget: Option<Arc<Budget>>) -> Watch<Entry> {
        fn keeping<W: DeserializeOwned + 'static>(
            project: fn(W) -> Object,
            (client, kind, budget): (&Client, Kind, Option<Arc<Budget>>),
        ) -> Watch<Entry> {
            Watch::new(client, &kind, move |wire| Entry::new(project(wire), budget.as_ref()))
        }
        let source = (client, self.kind(), budget);
        let watch = match (self, side) {
            (Pod, _) => keeping(pod::project, source),
            (ConfigMap | Secret, _) => keeping(config::project, source).page_size(50),
            (EndpointSlice, _) => keeping(slice::project, source),
            (Event, Side::Tenant) => keeping(event::project_tenant, source),
            (Event, Side::Host) => {
                keeping(event::project_host, source).retain(|event| event::may_be_about_a_copy(&event.object))
            }
            (Node, _) => keeping(node::project, source).page_size(50),
            (PodRequests, _) => keeping(pod::requests::project, source).retain(|pod| pod.object.node().is_some()),
            (Namespace | ServiceAccount, _) => keeping::<Wire>(Object::from, source).metadata_only(),
            (Service | Quota, _) => keeping::<Wire>(Object::from, source),
        };
        let only_ours = if side == Side::Host { self.is_marked() } else { self == Event };
        match Selector::exists(marks::TENANT) {
            Ok(marked) if only_ours => watch.labels(&marked),
            _ => watch,
        }
    }
}
