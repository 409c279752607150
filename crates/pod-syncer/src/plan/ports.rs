//! A tenant's two ports, and the host Service and slice that lead to them. The slice is where the ports are stored.

use std::{collections::HashSet, net::IpAddr, str::FromStr};

use common::Key;
use k8s_openapi::api::{
    discovery::v1::{Endpoint, EndpointConditions, EndpointPort},
    networking::v1::NetworkPolicyEgressRule,
};
use serde_json::{Value, json};

use super::{
    cidr,
    marks::{self, Identity},
    object::{Object, non_empty},
    slice::Slice,
};
use crate::api::Endpoints;

/// Of the Service and of its slice.
pub(crate) const PURPOSE: &str = "dns";
const DNS_UDP: &str = "dns";
const DNS_TCP: &str = "dns-tcp";
const KUBELET: &str = "kubelet";

/// How others find this process.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reach {
    pub advertised: Option<IpAddr>,
    /// Where its replicas run, if they are pods of the host.
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ports {
    pub dns: u16,
    pub kubelet: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PortRange {
    first: u16,
    last: u16,
}

pub(crate) fn key(identity: &Identity) -> Key {
    Key::cluster_scoped(format!("{}-{PURPOSE}", identity.name))
}

impl FromStr for PortRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ends = text.split_once('-').and_then(|(first, last)| first.parse().ok().zip(last.parse().ok()));
        let range = ends.filter(|(first, last)| 0 < *first && first < last).map(|(first, last)| Self { first, last });
        range.ok_or("expected FIRST-LAST with at least two ports, such as 10300-14299")
    }
}

impl PortRange {
    pub(crate) fn contains(self, ports: Ports) -> bool {
        ports.both().iter().all(|port| (self.first..=self.last).contains(port))
    }

    /// The pairs that no slice of another tenant has. Each tenant starts somewhere else, so a freed pair is seldom reused.
    pub(crate) fn candidates(self, identity: &Identity, others: &[Claim<'_>]) -> impl Iterator<Item = Ports> + use<> {
        let taken: HashSet<u16> = others.iter().flat_map(|claim| claim.ports.both()).collect();
        let pairs = u32::from(self.last - self.first).div_ceil(2);
        let start = identity.id.bytes().fold(0, |sum, byte| (sum * 31 + u32::from(byte)) % pairs);
        let all = (0..pairs).map(move |step| self.first + 2 * ((start + step) % pairs) as u16);
        all.map(|dns| Ports { dns, kubelet: dns + 1 })
            .filter(move |ports| !ports.both().iter().any(|p| taken.contains(p)))
    }
}

impl Ports {
    fn both(self) -> [u16; 2] {
        [self.dns, self.kubelet]
    }

    pub(crate) fn of_slice(slice: &Object) -> Option<Self> {
        let ports = slice.spec_or_default::<Slice>().ports?;
        let named = |name| ports.iter().find(|port| port.name.as_deref() == Some(name))?.port;
        Self::checked(named(DNS_UDP)?, named(KUBELET)?)
    }

    pub(crate) fn of_status(endpoints: &Endpoints) -> Option<Self> {
        Self::checked(endpoints.dns_port?, endpoints.kubelet_port?)
    }

    fn checked(dns: i32, kubelet: i32) -> Option<Self> {
        let port = |number| u16::try_from(number).ok().filter(|port| *port > 0);
        Some(Self { dns: port(dns)?, kubelet: port(kubelet)? }).filter(|_| dns != kubelet)
    }

    /// Whether another tenant has had one of them for longer. `own` is this tenant's slice.
    pub(crate) fn are_taken(self, own: Option<&Object>, others: &[Claim<'_>]) -> bool {
        let age = |slice: &Object| (slice.meta.creation_timestamp, slice.key());
        let mut rivals = others.iter().filter(|claim| claim.ports.both().iter().any(|p| self.both().contains(p)));
        rivals.any(|rival| own.is_none_or(|own| age(rival.slice) < age(own)))
    }

    /// Network plugins judge a query before or after the Service has redirected it, so both ends are allowed.
    pub(crate) fn dns_egress(self, reach: &Reach, service: Option<IpAddr>) -> Vec<NetworkPolicyEgressRule> {
        let Some(advertised) = reach.advertised else { return Vec::new() };
        let block = |ip: IpAddr| json!({"ipBlock": {"cidr": format!("{ip}/{}", if ip.is_ipv4() { 32 } else { 128 })}});
        let pods_in =
            |namespace| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
        let replicas = reach.namespace.as_ref().map_or_else(|| block(advertised), pods_in);
        let rule = |(peer, port): (Value, u16)| {
            let ports = ["UDP", "TCP"].map(|protocol| json!({"protocol": protocol, "port": port}));
            serde_json::from_value(json!({"to": [peer], "ports": ports})).ok()
        };
        service.map(|ip| (block(ip), 53)).into_iter().chain([(replicas, self.dns)]).filter_map(rule).collect()
    }

    /// `advertised` gives the family. An address that cannot be an endpoint is left out.
    pub(crate) fn slice(self, advertised: Option<IpAddr>, replicas: &[IpAddr]) -> Slice {
        let is_v6 = advertised.is_some_and(|address| address.is_ipv6());
        let is_usable = |address: &IpAddr| address.is_ipv6() == is_v6 && cidr::is_routable(*address);
        let mut addresses: Vec<IpAddr> = replicas.iter().copied().filter(is_usable).collect();
        if addresses.is_empty() {
            addresses.extend(advertised.filter(is_usable));
        }
        addresses.sort();
        addresses.dedup();
        let endpoint = |address: IpAddr| Endpoint {
            addresses: vec![address.to_string()],
            conditions: Some(EndpointConditions { ready: Some(true), ..EndpointConditions::default() }),
            ..Endpoint::default()
        };
        let ports = [(DNS_UDP, "UDP", self.dns), (DNS_TCP, "TCP", self.dns), (KUBELET, "TCP", self.kubelet)];
        let ports = ports.map(|(name, protocol, port)| EndpointPort {
            name: Some(name.into()),
            port: Some(port.into()),
            protocol: Some(protocol.into()),
            app_protocol: None,
        });
        Slice {
            address_type: if is_v6 { "IPv6" } else { "IPv4" }.into(),
            endpoints: non_empty(addresses.into_iter().map(endpoint).collect()),
            ports: Some(ports.into()),
        }
    }
}

/// The ports of another tenant.
pub(crate) struct Claim<'a> {
    slice: &'a Object,
    ports: Ports,
}

pub(crate) fn claims_of_others<'a>(identity: &Identity, slices: impl Iterator<Item = &'a Object>) -> Vec<Claim<'a>> {
    let others = slices.filter(|slice| {
        slice.annotation(marks::PURPOSE) == Some(PURPOSE) && slice.label(marks::TENANT) != Some(&identity.id)
    });
    others.filter_map(|slice| Some(Claim { slice, ports: Ports::of_slice(slice)? })).collect()
}

/// `spec.ports` of the Service.
pub(crate) fn service_ports(ports: Option<Ports>) -> Value {
    let port =
        |name, protocol, port, target| json!({"name": name, "protocol": protocol, "port": port, "targetPort": target});
    let dns = ports.map_or(53, |ports| ports.dns);
    let kubelet = ports.map(|ports| port(KUBELET, "TCP", ports.kubelet, ports.kubelet));
    [port(DNS_UDP, "UDP", 53, dns), port(DNS_TCP, "TCP", 53, dns)].into_iter().chain(kubelet).collect()
}

/// Where the tenant's API server finds the kubelet API.
pub(crate) fn kubelet_address(configured: Option<&str>, reach: &Reach, service: Option<&str>) -> Option<String> {
    match reach.advertised {
        _ if configured.is_some() => configured.map(str::to_owned),
        // The Service cannot lead there.
        Some(address) if !cidr::is_routable(address) => Some(address.to_string()),
        advertised => advertised.and(service).map(str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::{
        object::to_json,
        slice,
        testing::{identity, seeded, wire},
    };

    fn stored(tenant: &str, dns: u16, year: u32) -> Object {
        let mut body = to_json(&Ports { dns, kubelet: dns + 1 }.slice(None, &[]));
        body["metadata"] = json!({
            "name": tenant, "creationTimestamp": format!("{year}-01-01T00:00:00Z"),
            "labels": {marks::TENANT: tenant, "kubernetes.io/service-name": "x"}, "annotations": {marks::PURPOSE: PURPOSE},
        });
        slice::project(wire(body))
    }

    #[test]
    fn of_two_tenants_with_one_port_the_earlier_keeps_it() {
        let (own, ports) = (stored(&identity().id, 2000, 2025), Ports { dns: 2000, kubelet: 2001 });
        assert_eq!(Ports::of_slice(&own), Some(ports));
        for (rival, taken) in
            [(stored("b", 2001, 2024), true), (stored("b", 2001, 2026), false), (stored("b", 2002, 2024), false)]
        {
            assert_eq!(ports.are_taken(Some(&own), &claims_of_others(&identity(), [&own, &rival].into_iter())), taken);
        }
        assert!(ports.are_taken(None, &claims_of_others(&identity(), [&stored("b", 2000, 2026)].into_iter())));
    }

    #[test]
    fn the_slice_has_the_ready_replicas_or_else_this_one() {
        let listed = |own: &str, replicas: &[&str]| {
            let replicas: Vec<IpAddr> = replicas.iter().map(|address| address.parse().unwrap()).collect();
            let slice = Ports { dns: 1, kubelet: 2 }.slice(own.parse().ok(), &replicas);
            slice.endpoints.into_iter().flatten().flat_map(|endpoint| endpoint.addresses).collect::<Vec<_>>()
        };
        assert_eq!(listed("10.0.0.1", &["10.0.0.3", "fd00::1", "10.0.0.2"]), ["10.0.0.2", "10.0.0.3"]);
        assert_eq!(listed("10.0.0.1", &[]), ["10.0.0.1"]);
        assert_eq!(listed("127.0.0.1", &[]), [""; 0]);
    }

    #[test]
    fn the_kubelet_address_is_the_given_one_or_one_that_leads_to_us() {
        let address = |configured, own: &str| {
            kubelet_address(configured, &Reach { advertised: own.parse().ok(), namespace: None }, Some("10.96.0.9"))
        };
        assert_eq!(address(Some("192.0.2.1"), "10.0.0.1").unwrap(), "192.0.2.1");
        assert_eq!(address(None, "10.0.0.1").unwrap(), "10.96.0.9");
        assert_eq!(address(None, "127.0.0.1").unwrap(), "127.0.0.1");
        assert_eq!(address(None, ""), None);
    }

    #[test]
    fn a_range_needs_room_for_one_tenant() {
        for text in ["", "10", "10-10", "11-10", "0-10", "1-65536", "a-b"] {
            assert!(text.parse::<PortRange>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn candidates_are_the_free_pairs_of_the_range(first in 65_500..65_535u16, name in "[a-z]{1,8}") {
            let (range, rival) = (PortRange { first, last: 65_535 }, stored("b", first, 2025));
            let others = claims_of_others(&identity(), [&rival].into_iter());
            let found: Vec<Ports> = range.candidates(&Identity::new("a", &name), &others).collect();
            let distinct: HashSet<u16> = found.iter().flat_map(|ports| ports.both()).collect();
            prop_assert!(found.iter().all(|ports| range.contains(*ports) && !ports.are_taken(None, &others)));
            prop_assert_eq!(distinct.len(), (usize::from(65_535 - first).div_ceil(2) - 1) * 2);
        }
    }
}
