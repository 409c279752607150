//! What may cross between a tenant and the upstream servers. Those are usually the host's, which know every tenant's copies.

use std::net::{IpAddr, SocketAddr};

use hickory_proto::rr::{Name, RData, Record, RecordType};

use super::zone::reversed;
use crate::plan::cidr;

/// Where clusters keep their pods and Services, and what else has no public reverse record.
const PRIVATE: [&str; 9] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "240.0.0.0/4",
    "::/3",
    "fc00::/6",
];
const USUAL_DOMAINS: [&str; 2] = ["cluster.local.", "clusterset.local."];

/// What the process's own `resolv.conf` says.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ResolvConf {
    pub servers: Vec<SocketAddr>,
    /// From a pod's search list, which has `svc.` and its cluster's domain.
    pub cluster_domains: Vec<String>,
}

impl ResolvConf {
    pub(crate) fn parse(text: &str) -> Self {
        let mut conf = Self::default();
        for mut words in text.lines().map(str::split_whitespace) {
            match words.next() {
                Some("nameserver") => {
                    conf.servers.extend(words.next().and_then(|ip| Some(SocketAddr::new(ip.parse().ok()?, 53))));
                }
                Some("search") => {
                    conf.cluster_domains.extend(words.filter_map(|w| Some(w.strip_prefix("svc.")?.into())))
                }
                _ => {}
            }
        }
        conf
    }
}

pub(crate) struct Boundary {
    host_domains: Vec<Name>,
}

fn is_public(address: IpAddr) -> bool {
    let is_inside = |range: &str| range.parse::<cidr::Cidr>().is_ok_and(|range| range.contains(address));
    address == address.to_canonical() && cidr::is_routable(address) && !PRIVATE.into_iter().any(is_inside)
}

pub(super) fn is_reverse(name: &Name) -> bool {
    let mut labels = name.iter().rev();
    let mut next_is =
        |any: &[&str]| labels.next().is_some_and(|l| any.iter().any(|a| l.eq_ignore_ascii_case(a.as_bytes())));
    next_is(&["arpa"]) && next_is(&["in-addr", "ip6"])
}

impl Boundary {
    pub(crate) fn new<'a>(host_domains: impl IntoIterator<Item = &'a str>) -> Self {
        let all =
            host_domains.into_iter().chain(USUAL_DOMAINS).map(|domain| format!("{}.", domain.trim_end_matches('.')));
        Self { host_domains: all.filter_map(|domain| Name::from_ascii(domain).ok()).filter(|d| !d.is_root()).collect() }
    }

    fn hides(&self, name: &Name) -> bool {
        self.host_domains.iter().any(|domain| domain.zone_of(name)) || reversed(name).is_some_and(|ip| !is_public(ip))
    }

    /// Any other question about a reverse name would tell which addresses are in use.
    pub(super) fn may_forward(&self, name: &Name, kind: RecordType) -> bool {
        !self.hides(name) && (!is_reverse(name) || (kind == RecordType::PTR && reversed(name).is_some()))
    }

    pub(super) fn may_return(&self, record: &Record) -> bool {
        let target = match &record.data {
            RData::CNAME(name) => Some(&name.0),
            RData::NS(name) => Some(&name.0),
            RData::PTR(name) => Some(&name.0),
            RData::MX(mx) => Some(&mx.exchange),
            RData::SOA(soa) => Some(&soa.mname),
            RData::SRV(srv) => Some(&srv.target),
            _ => None,
        };
        !self.hides(&record.name) && target.is_none_or(|target| !self.hides(target))
    }
}
