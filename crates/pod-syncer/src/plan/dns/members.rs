//! The endpoints of a Service: the pods that it selects or, without a selector, the addresses in its slices.

use std::{cell::LazyCell, collections::HashMap, net::IpAddr};

use k8s_openapi::{
    api::core::v1::{PodSpec, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde::Deserialize;

use super::{Catalog, Copied};
use crate::plan::{
    marks::{self, Origin},
    object::{Link, Object},
    slice::Slice,
};

/// An annotation on a host pod, whose own subdomain is cleared: `HOSTNAME.SUBDOMAIN` of the tenant's.
pub(crate) const POD_NAME: &str = "flotilla.dev/dns-name";

/// Of those asked for. Endpoints times ports must not be without bound.
const MAX_PORTS_OF_A_MEMBER: usize = 100;

/// Whether a query is about the port with this name and protocol.
pub(super) type Asked<'a> = &'a dyn Fn(&str, &str) -> bool;

pub(crate) fn pod_name(spec: &PodSpec) -> Option<String> {
    let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
    Some(format!("{}.{}", given(&spec.hostname)?, given(&spec.subdomain)?))
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Port {
    pub name: String,
    /// In lower case.
    pub protocol: String,
    pub number: u16,
}

#[derive(Debug)]
pub(super) struct Member {
    /// Its hostname, or else its address with dashes.
    pub label: String,
    pub address: IpAddr,
    pub ports: Vec<Port>,
}

pub(crate) struct PodState {
    /// Whether it should be sent traffic.
    pub is_ready: bool,
    pub addresses: Vec<IpAddr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    conditions: Vec<Condition>,
    #[serde(rename = "podIPs")]
    addresses: Vec<PodAddress>,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

#[derive(Deserialize)]
struct PodAddress {
    ip: String,
}

impl PodState {
    pub(crate) fn of(pod: &Object) -> Self {
        let PodStatus { conditions, addresses } = pod.status();
        Self {
            is_ready: !pod.is_terminating() && conditions.iter().any(|c| c.kind == "Ready" && c.status == "True"),
            addresses: addresses.iter().filter_map(|address| address.ip.parse().ok()).collect(),
        }
    }
}

impl Port {
    pub(super) fn new(name: Option<&str>, protocol: Option<&str>, number: i32) -> Option<Self> {
        let (name, protocol) = (name.unwrap_or_default().into(), protocol.unwrap_or("TCP").to_ascii_lowercase());
        Some(Self { name, protocol, number: number.try_into().ok()? })
    }
}

pub(super) fn dashed(address: IpAddr) -> String {
    let label = address.to_string().replace(['.', ':'], "-");
    // A label neither starts nor ends with a dash.
    format!("{}{label}{}", if label.starts_with('-') { "0" } else { "" }, if label.ends_with('-') { "0" } else { "" })
}

pub(super) fn undashed(label: &str) -> Option<IpAddr> {
    [".", ":"].into_iter().find_map(|separator| label.replace('-', separator).parse().ok())
}

/// Whether the host copy of a Service selects a host pod.
pub(super) fn selects(spec: &ServiceSpec, pod: &Object) -> bool {
    let selector = spec.selector.as_ref().filter(|selector| selector.contains_key(marks::TENANT));
    selector.is_some_and(|selector| selector.iter().all(|(key, value)| pod.label(key) == Some(value)))
}

/// Those that may be sent traffic.
pub(super) fn of_service(
    catalog: &dyn Catalog,
    service: &Object,
    mut spec: ServiceSpec,
    asked: Asked<'_>,
) -> Vec<Member> {
    keep_ports(&mut spec, asked);
    let spec = &spec;
    let Some(origin) = Origin::claimed_by(service) else { return Vec::new() };
    let is_member = |pod: &Object| pod.links.contains(&Link::Active) && selects(spec, pod);
    let pods = catalog.find(Copied::Pod, origin.namespace, &Link::Namespace, &is_member);
    let slices = catalog.find(Copied::Slice, origin.namespace, &Link::Service(service.meta.name.clone()), &|_| true);
    let mut members: Vec<Member> = pods.iter().flat_map(|pod| of_pod(origin.name, spec, pod)).collect();
    members.extend(slices.iter().flat_map(|slice| of_slice(spec, slice.spec_or_default(), asked)));
    members.sort_by(|a, b| (&a.label, a.address).cmp(&(&b.label, b.address)));
    members
}

fn keep_ports(spec: &mut ServiceSpec, asked: Asked<'_>) {
    if let Some(ports) = &mut spec.ports {
        ports.retain(|port| asked(port.name.as_deref().unwrap_or_default(), port.protocol.as_deref().unwrap_or("TCP")));
        ports.truncate(MAX_PORTS_OF_A_MEMBER);
    }
}

pub(super) fn of_pod(service: &str, spec: &ServiceSpec, pod: &Object) -> Vec<Member> {
    let PodState { is_ready, addresses } = PodState::of(pod);
    if !is_ready && spec.publish_not_ready_addresses != Some(true) {
        return Vec::new();
    }
    let name = pod.annotation(POD_NAME).and_then(|name| name.split_once('.'));
    let hostname = name.filter(|(_, subdomain)| *subdomain == service).map(|(hostname, _)| hostname);
    let named = LazyCell::new(|| named_ports(pod));
    let target = |port: &ServicePort| {
        let number = match &port.target_port {
            None => port.port,
            Some(IntOrString::Int(number)) => *number,
            Some(IntOrString::String(name)) => *named.get(&(name.clone(), port.protocol.clone()))?,
        };
        Port::new(port.name.as_deref(), port.protocol.as_deref(), number)
    };
    let ports: Vec<Port> = spec.ports.iter().flatten().filter_map(target).collect();
    addresses.into_iter().map(|address| member(hostname, address, &ports)).collect()
}

/// By name and protocol. Of two alike, the first counts.
fn named_ports(pod: &Object) -> HashMap<(String, Option<String>), i32> {
    let spec: PodSpec = pod.spec_or_default();
    let containers = spec.containers.into_iter().chain(spec.init_containers.into_iter().flatten());
    let declared = containers.flat_map(|container| container.ports.into_iter().flatten());
    declared.rev().filter_map(|port| Some(((port.name?, port.protocol), port.container_port))).collect()
}

pub(super) fn of_slice(spec: &ServiceSpec, slice: Slice, asked: Asked<'_>) -> Vec<Member> {
    let ports =
        slice.ports.iter().flatten().filter_map(|p| Port::new(p.name.as_deref(), p.protocol.as_deref(), p.port?));
    let ports: Vec<Port> = ports.filter(|port| asked(&port.name, &port.protocol)).take(MAX_PORTS_OF_A_MEMBER).collect();
    let published = slice.endpoints.iter().flatten().filter(|endpoint| {
        spec.publish_not_ready_addresses == Some(true)
            || endpoint.conditions.as_ref().and_then(|conditions| conditions.ready) != Some(false)
    });
    let addressed =
        published.filter_map(|endpoint| Some((&endpoint.hostname, endpoint.addresses.first()?.parse().ok()?)));
    addressed.map(|(hostname, address)| member(hostname.as_deref(), address, &ports)).collect()
}

fn member(hostname: Option<&str>, address: IpAddr, ports: &[Port]) -> Member {
    Member { label: hostname.map_or_else(|| dashed(address), str::to_owned), address, ports: ports.into() }
}
