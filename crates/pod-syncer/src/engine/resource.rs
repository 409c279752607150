//! The kinds that are watched, on which side, and what is kept of each.

use std::sync::Arc;

use common::{Client, Kind, Selector, Watch};
use serde::de::DeserializeOwned;

use super::{
    catalog::CustomKind,
    store::{Budget, Entry},
};
use crate::plan::{
    config,
    custom::{self, Rule},
    event, ingress, marks, network, node,
    object::{Object, Wire},
    pod, slice,
    storage::{claim, class, volume},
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
    Claim,
    Volume,
    StorageClass,
    Ingress,
    NetworkPolicy,
    DisruptionBudget,
    Custom(&'static CustomKind),
}

use Resource::*;

impl Resource {
    /// Copied from every tenant to the host.
    pub(crate) const COPIED: [Self; 6] = [Pod, ConfigMap, Secret, Service, EndpointSlice, Claim];
    /// Built in, and watched and copied only where the spec asks for it.
    pub(crate) const OPTIONAL: [Self; 3] = [Ingress, NetworkPolicy, DisruptionBudget];
    /// Nothing is synced for a tenant that does not list these.
    pub(super) const IN_TENANT: [Self; 8] = [Pod, ConfigMap, Secret, Service, EndpointSlice, Event, Node, Namespace];
    /// Watched in every tenant too, but the other kinds go on without the right to them.
    pub(super) const STORAGE: [Self; 3] = [Claim, Volume, StorageClass];
    pub(super) const ON_HOST: [Self; 11] =
        [Pod, ConfigMap, Secret, Service, EndpointSlice, Claim, ServiceAccount, Node, Event, Quota, StorageClass];

    /// API version, kind and plural.
    fn names(self) -> (&'static str, &'static str, &'static str) {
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
            Claim => ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            Volume => ("v1", "PersistentVolume", "persistentvolumes"),
            StorageClass => ("storage.k8s.io/v1", "StorageClass", "storageclasses"),
            Ingress => ("networking.k8s.io/v1", "Ingress", "ingresses"),
            NetworkPolicy => ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
            DisruptionBudget => ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Custom(custom) => (&custom.api_version, &custom.kind, &custom.plural),
        }
    }

    pub(crate) fn api_version(self) -> &'static str {
        self.names().0
    }

    /// As objects spell it.
    pub(crate) fn bare_name(self) -> &'static str {
        self.names().1
    }

    /// In marks and metrics. A custom kind's has its group.
    pub(crate) fn name(self) -> &'static str {
        if let Custom(custom) = self { &custom.name } else { self.bare_name() }
    }

    /// In status. A custom kind's has its group.
    pub(crate) fn plural(self) -> &'static str {
        if let Custom(custom) = self { &custom.crd_name } else { self.names().2 }
    }

    pub(crate) fn kind(self) -> Kind {
        let (api_version, kind, plural) = self.names();
        Kind {
            namespaced: !matches!(self, Node | Namespace | Volume | StorageClass),
            ..Kind::namespaced(api_version, kind, plural)
        }
    }

    pub(crate) fn is_optional(self) -> bool {
        matches!(self, Custom(_)) || Self::OPTIONAL.contains(&self)
    }

    /// Whether `sync` switches this built-in kind on.
    pub(crate) fn is_in(self, sync: &crate::api::SyncScope) -> bool {
        match self {
            Ingress => sync.ingresses,
            NetworkPolicy => sync.network_policies,
            DisruptionBudget => sync.pod_disruption_budgets,
            _ => false,
        }
    }

    pub(crate) fn is_copied(self) -> bool {
        Self::COPIED.contains(&self) || self.is_optional()
    }

    /// Whether the host's objects of this kind are ours, and so carry a tenant's marks.
    pub(crate) fn is_marked(self) -> bool {
        self == ServiceAccount || self.is_copied()
    }

    /// Whether nothing may be synced while the host's objects of this kind are in doubt.
    pub(super) fn is_essential(self) -> bool {
        self.is_marked() || self == Node
    }

    /// `rule` is the tenant's for a custom kind.
    pub(super) fn watch(
        self,
        side: Side,
        client: &Client,
        budget: Option<Arc<Budget>>,
        rule: Option<Rule>,
    ) -> Watch<Entry> {
        fn keeping<W: DeserializeOwned + 'static>(
            project: impl Fn(W) -> Object + Send + Sync + 'static,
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
            (Service | Quota | DisruptionBudget, _) => keeping::<Wire>(Object::from, source),
            (Claim, _) => keeping(claim::project, source),
            (Volume, _) => keeping(volume::project, source),
            (StorageClass, _) => keeping(class::project, source),
            (Ingress, _) => keeping(ingress::project, source),
            (NetworkPolicy, _) => keeping(network::project, source),
            (Custom(_), _) => keeping(move |wire| custom::project(wire, rule.as_ref()), source).page_size(50),
        };
        // Work on these grows faster than their size, and one tenant must not be able to hold up all.
        let is_bounded = side == Side::Tenant && !matches!(self, ConfigMap | Secret | Custom(_));
        let watch = if is_bounded { watch.max_nodes(50_000) } else { watch };
        let only_ours = if side == Side::Host { self.is_marked() } else { matches!(self, Event | Volume) };
        match Selector::exists(marks::TENANT) {
            Ok(marked) if only_ours => watch.labels(&marked),
            _ => watch,
        }
    }
}
