//! The names in a tenant's cluster domain and the reverse names of its addresses, by Kubernetes's DNS specification.

use std::{collections::BTreeMap, net::IpAddr};

use common::Key;
use hickory_proto::rr::{
    Name, RData, Record, RecordType,
    rdata::{CNAME, NS, PTR, SOA, SRV, TXT},
};
use k8s_openapi::api::core::v1::ServiceSpec;

use super::{
    Catalog, Copied,
    members::{self, Asked, Member, Port},
};
use crate::plan::{
    api_address,
    marks::Origin,
    object::{Link, Object},
    service,
    slice::{self, Slice},
};

/// In seconds, also for the absence of a name.
const TTL: u32 = 5;
const SPECIFICATION: &str = "1.1.0";

pub(crate) struct Zone<'a> {
    pub domain: &'a Name,
    pub catalog: &'a dyn Catalog,
    /// Where pods reach the tenant's API server, and us.
    pub api_ip: Option<IpAddr>,
    pub dns_ip: Option<IpAddr>,
}

/// What a name that exists has of one type.
#[derive(Default)]
pub(super) struct Found {
    pub data: Vec<RData>,
    /// The addresses of SRV targets.
    pub additionals: Vec<Record>,
}

/// A name that has an address: a Service's own, or one of its endpoints'.
struct Target {
    name: Name,
    address: IpAddr,
    ports: Vec<Port>,
}

pub(super) fn record(name: &Name, data: RData) -> Record {
    Record::from_rdata(name.clone(), TTL, data)
}

/// The address that a whole reverse name stands for.
pub(super) fn reversed(name: &Name) -> Option<IpAddr> {
    let address = name.parse_arpa_name().ok()?.addr();
    (Name::from(address) == *name).then_some(address)
}

fn of_type(data: impl IntoIterator<Item = RData>, kind: RecordType) -> Option<Found> {
    let mut data: Vec<RData> =
        data.into_iter().filter(|one| [one.record_type(), RecordType::ANY].contains(&kind)).collect();
    data.dedup();
    Some(Found { data, additionals: Vec::new() })
}

fn name_server() -> Key {
    Key::new("kube-system", "kube-dns")
}

impl Zone<'_> {
    /// `None` if the result is too long for a name.
    fn name(&self, labels: &[&str]) -> Option<Name> {
        Name::from_labels(labels.iter().map(|label| label.as_bytes()).chain(self.domain.iter())).ok()
    }

    fn service_name(&self, key: &Key) -> Option<Name> {
        self.name(&[&key.name, &key.namespace, "svc"])
    }

    pub(super) fn soa(&self) -> RData {
        let [server, contact] =
            [&["ns", "dns"][..], &["hostmaster"]].map(|labels| self.name(labels).unwrap_or_default());
        RData::SOA(SOA::new(server, contact, 1, 7200, 1800, 86_400, TTL))
    }

    /// For a name in the domain. `None` means that it does not exist. An alias gives its CNAME, whatever `kind` is.
    pub(super) fn look_up(&self, name: &Name, kind: RecordType) -> Option<Found> {
        let inside = name.iter().take(name.iter().len().saturating_sub(self.domain.iter().len()));
        let labels: Vec<String> = inside.map(|label| String::from_utf8_lossy(label).to_ascii_lowercase()).collect();
        let has = |kind, namespace| !self.catalog.find(kind, namespace, &Link::Namespace, &|_| true).is_empty();
        match labels.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => of_type([self.soa(), RData::NS(NS(self.name(&["ns", "dns"])?))], kind),
            ["svc" | "pod" | "dns"] => Some(Found::default()),
            ["ns", "dns"] => of_type(self.dns_ip.map(RData::from), kind),
            ["dns-version"] => of_type([RData::TXT(TXT::try_new([SPECIFICATION.as_bytes()].into_iter()).ok()?)], kind),
            [namespace, "pod"] => has(Copied::Pod, namespace).then(Found::default),
            [label, namespace, "pod"] => {
                let address = members::undashed(label)?;
                let is_there =
                    |pod: &Object| Origin::claimed_by(pod).is_some_and(|origin| origin.namespace == namespace);
                self.catalog.find(Copied::Pod, "", &Link::Address(address.to_string()), &is_there).first()?;
                of_type([address.into()], kind)
            }
            [namespace, "svc"] => {
                let built_in = [api_address::service_key(), name_server()].iter().any(|key| key.namespace == namespace);
                (built_in || has(Copied::Service, namespace) || self.catalog.has_aliases(namespace))
                    .then(Found::default)
            }
            [ref prefix @ .., service, namespace, "svc"] => {
                self.below_service(&Key::new(namespace, service), prefix, kind)
            }
            _ => None,
        }
    }

    fn below_service(&self, key: &Key, prefix: &[&str], kind: RecordType) -> Option<Found> {
        let endpoint = matches!(prefix, [label] if !label.starts_with('_'));
        let is_asked = |name: &str, protocol: &str| match *prefix {
            [ref port @ .., asked] if !endpoint => {
                asked.strip_prefix('_').is_some_and(|asked| asked.eq_ignore_ascii_case(protocol))
                    && !name.is_empty()
                    && port.iter().all(|port| port.strip_prefix('_') == Some(name))
            }
            _ => kind == RecordType::SRV,
        };
        let Some(mut targets) = self.targets(key, endpoint, &is_asked) else {
            let target = Name::from_ascii(self.catalog.alias(key).filter(|_| prefix.is_empty())? + ".").ok()?;
            return of_type([RData::CNAME(CNAME(target))], RecordType::CNAME);
        };
        match *prefix {
            [] => {}
            [label] if endpoint => targets.retain(|target| {
                target.name.iter().next() == Some(label.as_bytes()) || members::undashed(label) == Some(target.address)
            }),
            [_] | [_, _] => {
                targets.iter_mut().for_each(|target| target.ports.retain(|port| is_asked(&port.name, &port.protocol)));
                targets.retain(|target| !target.ports.is_empty());
            }
            _ => return None,
        }
        targets.first()?;
        match kind {
            RecordType::SRV if prefix.len() != 1 || endpoint => Some(locations(&targets)),
            _ if prefix.is_empty() || endpoint => {
                let mut addresses: Vec<IpAddr> = targets.iter().map(|target| target.address).collect();
                addresses.sort();
                of_type(addresses.into_iter().map(RData::from), kind)
            }
            _ => Some(Found::default()),
        }
    }

    /// A Service's own addresses; its endpoints if it is headless, or if they are asked for. `None` if there is no such Service.
    fn targets(&self, key: &Key, endpoints: bool, asked: Asked<'_>) -> Option<Vec<Target>> {
        let (name, copy) = (self.service_name(key)?, self.catalog.service(key));
        let built_in = |address: Option<IpAddr>, ports: &[(&str, &str, i32)]| {
            let ports =
                ports.iter().filter_map(|(name, protocol, number)| Port::new(Some(name), Some(protocol), *number));
            let target = Target { name: name.clone(), address: address?, ports: ports.collect() };
            Some(if endpoints { Vec::new() } else { vec![target] })
        };
        if *key == api_address::service_key() {
            return built_in(self.api_ip, &[("https", "TCP", 443)]);
        }
        let Some(copy) = copy else {
            // Proxies are often configured with this name.
            return built_in(
                self.dns_ip.filter(|_| *key == name_server()),
                &[("dns", "UDP", 53), ("dns-tcp", "TCP", 53)],
            );
        };
        let spec: ServiceSpec = copy.spec_or_default();
        if endpoints || service::address(&spec).is_none() {
            let members = members::of_service(self.catalog, &copy, spec, asked).into_iter();
            let target = |Member { label, address, ports }| {
                Some(Target { name: name.prepend_label(label.as_bytes()).ok()?, address, ports })
            };
            return Some(members.filter_map(target).collect());
        }
        let ports = spec.ports.iter().flatten();
        let ports: Vec<Port> =
            ports.filter_map(|p| Port::new(p.name.as_deref(), p.protocol.as_deref(), p.port)).collect();
        Some(cluster_ips(&spec).map(|address| Target { name: name.clone(), address, ports: ports.clone() }).collect())
    }

    /// For a reverse name. `None` means that the address is not the tenant's, or has no name.
    pub(super) fn look_up_address(&self, address: IpAddr, kind: RecordType) -> Option<Found> {
        let mut names = self.services_at(address);
        names.extend(self.endpoints_at(address));
        names.sort();
        names.first()?;
        of_type(names.into_iter().map(|name| RData::PTR(PTR(name))), kind)
    }

    fn services_at(&self, address: IpAddr) -> Vec<Name> {
        let quoted = format!("\"{address}\"");
        let has_it = |copy: &Object| {
            copy.spec.as_ref().is_some_and(|spec| spec.get().contains(&quoted))
                && cluster_ips(&copy.spec_or_default()).any(|ip| ip == address)
        };
        let copies = self.catalog.find(Copied::Service, "", &Link::Copy, &has_it);
        let copied = copies.iter().filter_map(|copy| Some(Origin::claimed_by(copy)?.key()));
        let built_in = [(self.api_ip, api_address::service_key()), (self.dns_ip, name_server())];
        let built_in = built_in.into_iter().filter(|(ip, _)| *ip == Some(address)).map(|(_, key)| key);
        copied.chain(built_in).filter_map(|key| self.service_name(&key)).collect()
    }

    /// Its names under headless Services.
    fn endpoints_at(&self, address: IpAddr) -> Vec<Name> {
        let (link, mut names) = (Link::Address(address.to_string()), Vec::new());
        let mut holders = BTreeMap::<String, Vec<_>>::new();
        for kind in [Copied::Pod, Copied::Slice] {
            for holder in self.catalog.find(kind, "", &link, &|_| true) {
                if let Some(Origin { namespace, purpose: "", .. }) = Origin::claimed_by(&holder) {
                    holders.entry(namespace.to_owned()).or_default().push((kind, holder));
                }
            }
        }
        let may_be_headless = |copy: &Object| copy.spec.as_ref().is_some_and(|spec| spec.get().contains("\"None\""));
        for (namespace, holders) in &holders {
            for copy in self.catalog.find(Copied::Service, namespace, &Link::Namespace, &may_be_headless) {
                let spec = ServiceSpec { ports: None, ..copy.spec_or_default() };
                let Some(origin) = Origin::claimed_by(&copy).filter(|_| service::address(&spec).is_none()) else {
                    continue;
                };
                let members = holders.iter().flat_map(|(kind, holder)| match kind {
                    Copied::Pod if members::selects(&spec, holder) => members::of_pod(origin.name, &spec, holder),
                    Copied::Slice if slice::service_of(holder) == Some(&copy.meta.name) => {
                        members::of_slice(&spec, holder.spec_or_default::<Slice>(), &|_, _| false)
                    }
                    _ => Vec::new(),
                });
                let here = members.filter(|member| member.address == address);
                names.extend(here.filter_map(|member| self.name(&[&member.label, origin.name, namespace, "svc"])));
            }
        }
        names
    }
}

fn cluster_ips(spec: &ServiceSpec) -> impl Iterator<Item = IpAddr> {
    let all = spec.cluster_ips.as_deref().unwrap_or(spec.cluster_ip.as_slice());
    all.iter().filter_map(|address| address.parse().ok())
}

/// A headless Service may have no ports, and peers still find each other by its SRV records.
fn locations(targets: &[Target]) -> Found {
    let mut places: Vec<(&Name, u16)> = Vec::new();
    for target in targets {
        let numbers = target.ports.iter().map(|port| port.number).chain(target.ports.is_empty().then_some(0));
        places.extend(numbers.map(|number| (&target.name, number)));
    }
    places.sort();
    places.dedup();
    Found {
        data: places.into_iter().map(|(name, port)| RData::SRV(SRV::new(0, 100, port, name.clone()))).collect(),
        additionals: targets.iter().map(|target| record(&target.name, target.address.into())).collect(),
    }
}
