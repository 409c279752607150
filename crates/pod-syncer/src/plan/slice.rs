//! EndpointSlices of Services without a selector, and which addresses they may point at.

use std::net::IpAddr;

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    cidr,
    metadata::{Metadata, fields},
    object::{Link, Meta, Object, non_empty, to_json},
    refusal::Refusal,
    settings::Settings,
};

pub(crate) const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const SELECTOR_CONTROLLER: &str = "endpointslice-controller.k8s.io";

#[derive(Deserialize)]
pub(crate) struct WireSlice {
    metadata: Meta,
    #[serde(flatten)]
    body: Slice,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Slice {
    pub address_type: String,
    pub endpoints: Option<Vec<Endpoint>>,
    pub ports: Option<Vec<EndpointPort>>,
}

pub(crate) fn project(WireSlice { metadata, body }: WireSlice) -> Object {
    let object = Object { meta: metadata, ..Object::default() };
    let Some(service) = service_of(&object) else { return object };
    let addresses = body.endpoints.iter().flatten().flat_map(|endpoint| &endpoint.addresses);
    let links = addresses.cloned().map(Link::Address).chain([Link::Service(service.into())]).collect();
    Object::summarised(object.meta, &body, links)
}

/// The Service that a slice belongs to, unless the slice was computed from a selector: each side does that itself.
pub(crate) fn service_of(slice: &Object) -> Option<&str> {
    slice.label(SERVICE_NAME).filter(|name| !name.is_empty() && slice.label(MANAGED_BY) != Some(SELECTOR_CONTROLLER))
}

pub(crate) fn attach_to(metadata: &mut Metadata, host_service: &str) {
    metadata.force_label(SERVICE_NAME, host_service);
    metadata.force_label(MANAGED_BY, "pod-syncer.flotilla.dev");
}

/// The host's slice, and the refusal for endpoints that were left out of it.
///
/// Leaving them out, rather than refusing the update, takes a pod's address off the host before someone else gets it.
pub(crate) fn translate(
    settings: &Settings,
    slice: Slice,
    is_own_pod: impl Fn(&str) -> bool,
) -> (Slice, Option<Refusal>) {
    let allowed = |address: &String| {
        address.parse::<IpAddr>().is_ok_and(cidr::is_routable)
            && (cidr::any_contains(&settings.endpoint_cidrs, address) || is_own_pod(address))
    };
    let mut refusal = None;
    let mut kept = Vec::new();
    for endpoint in slice.endpoints.into_iter().flatten() {
        let Endpoint {
            addresses,
            conditions,
            hostname,
            node_name,
            zone,
            target_ref: _,
            hints: _,
            deprecated_topology: _,
        } = endpoint;
        match addresses.iter().find(|address| !allowed(address)) {
            None => kept.push(Endpoint { addresses, conditions, hostname, node_name, zone, ..Endpoint::default() }),
            Some(address) if slice.address_type == "FQDN" => {
                refusal.get_or_insert(Refusal::unsupported(format!("endpoints: {address} is a name; use an address")));
            }
            Some(address) => {
                refusal.get_or_insert(Refusal::denied(format!(
                    "endpoints: {address} is neither one of this cluster's pods nor in the tenant's policy.endpointCIDRs, so it was left out"
                )));
            }
        }
    }
    (Slice { address_type: slice.address_type, endpoints: non_empty(kept), ports: slice.ports }, refusal)
}

impl Slice {
    pub(crate) fn for_create(&self, metadata: &Metadata) -> Value {
        let mut body = fields(to_json(self));
        body.insert("metadata".into(), metadata.for_create().into());
        body.into()
    }

    /// The fields of a merge patch; empty if `host` is the same.
    pub(crate) fn changes(&self, host: &Self) -> Map<String, Value> {
        fn list<T>(items: &Option<Vec<T>>) -> &[T] {
            items.as_deref().unwrap_or_default()
        }
        let same = list(&self.endpoints) == list(&host.endpoints) && list(&self.ports) == list(&host.ports);
        if same { Map::new() } else { fields(json!({"endpoints": self.endpoints, "ports": self.ports})) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{parse, settings, wire};

    #[test]
    fn only_own_pods_and_listed_ranges_are_reachable() {
        let settings =
            settings(json!({"policy": {"endpointCIDRs": ["192.0.2.0/24", "127.0.0.0/8", "169.254.0.0/16"]}}));
        let endpoints = ["10.1.0.1", "10.1.0.2", "192.0.2.9", "127.0.0.1", "169.254.1.1"]
            .map(|address| json!({"addresses": [address], "targetRef": {"name": "x"}}));
        let slice = parse(json!({"addressType": "IPv4", "endpoints": endpoints}));
        let (host, refusal) = translate(&settings, slice, |address| address == "10.1.0.1");
        assert_eq!(to_json(&host.endpoints), json!([{"addresses": ["10.1.0.1"]}, {"addresses": ["192.0.2.9"]}]));
        assert!(refusal.unwrap().message.contains("10.1.0.2"));
    }

    #[test]
    fn slices_computed_from_a_selector_stay_in_the_tenant() {
        let slice = |manager| project(wire(json!({"metadata": {"labels": {SERVICE_NAME: "db", MANAGED_BY: manager}}})));
        assert_eq!(service_of(&slice("endpointslicemirroring-controller.k8s.io")), Some("db"));
        assert_eq!(service_of(&slice(SELECTOR_CONTROLLER)), None);
    }
}
