//! What an isolated tenant may reach, the policies that say so, and the clipping of its own to that.

use k8s_openapi::{
    api::{
        core::v1::ServiceSpec,
        networking::v1::{
            IPBlock, NetworkPolicyEgressRule as EgressRule, NetworkPolicyIngressRule as IngressRule,
            NetworkPolicyPeer as Peer, NetworkPolicyPort, NetworkPolicySpec,
        },
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

use super::{EGRESS, INGRESS, selected_label};
use crate::{
    api,
    plan::{
        cidr::Cidr,
        labels::requirement,
        marks::{self, Identity},
        object::{Strings, non_empty},
        settings::{Rejection, Settings},
        slice::Slice,
    },
};

/// The purposes of the host policies that come with a tenant.
const ALWAYS: &str = "network";
const ALLOW_INGRESS: &str = "ingress";
const ALLOW_EGRESS: &str = "egress";

/// The peers that a tenant may have besides its own pods, in the form that the host stores.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Allowed {
    from: Vec<Peer>,
    to: Vec<Peer>,
}

impl Allowed {
    pub(crate) fn new(isolation: &api::Isolation) -> Result<Self, Rejection> {
        let from = isolation.ingress_from.iter().enumerate().map(|(index, peer)| {
            checked(peer.clone()).ok_or_else(|| {
                Rejection::invalid(format!(
                    "spec.network.isolation.ingressFrom[{index}] needs either valid selectors, or an ipBlock like {{cidr: 10.0.0.0/24}} with its exceptions inside it"
                ))
            })
        });
        let to = crate::plan::settings::ranges("spec.network.isolation.egressCIDRs", &isolation.egress_cidrs)?;
        Ok(Self {
            from: from.collect::<Result<_, _>>()?,
            to: to.into_iter().map(|range| Block::whole(range).peer()).collect(),
        })
    }
}

fn checked(mut peer: Peer) -> Option<Peer> {
    let mut selectors = [&mut peer.pod_selector, &mut peer.namespace_selector].into_iter().flatten().peekable();
    if let Some(given) = &peer.ip_block {
        let block = Block::read(given).filter(|_| selectors.peek().is_none())?;
        let is_inside = |hole: &Cidr| block.range.covers(hole) && *hole != block.range;
        return block.holes.iter().all(is_inside).then(|| block.peer());
    }
    selectors.peek()?;
    for selector in selectors {
        kube::core::Selector::try_from(selector.clone()).ok()?;
        selector.match_labels.take_if(|labels| labels.is_empty());
        selector.match_expressions.take_if(|expressions| expressions.is_empty());
        for expression in selector.match_expressions.iter_mut().flatten() {
            expression.values.take_if(|values| values.is_empty());
        }
    }
    Some(peer)
}

/// An `ipBlock`.
#[derive(Clone, PartialEq)]
struct Block {
    range: Cidr,
    holes: Vec<Cidr>,
}

impl Block {
    fn whole(range: Cidr) -> Self {
        Self { range, holes: Vec::new() }
    }

    fn read(IPBlock { cidr, except }: &IPBlock) -> Option<Self> {
        let holes = except.iter().flatten().map(|hole| hole.parse().ok()).collect::<Option<_>>()?;
        Some(Self { range: cidr.parse().ok()?, holes })
    }

    fn peer(&self) -> Peer {
        let except = non_empty(self.holes.iter().map(Cidr::to_string).collect());
        Peer { ip_block: Some(IPBlock { cidr: self.range.to_string(), except }), ..Peer::default() }
    }

    /// The addresses that are in both. Two ranges are either nested or apart.
    fn and(&self, other: &Self) -> Option<Self> {
        let range = [(self.range, other.range), (other.range, self.range)].into_iter().find(|(a, b)| b.covers(a))?.0;
        let (mut holes, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for hole in self.holes.iter().chain(&other.holes) {
            if hole.covers(&range) {
                return None;
            }
            if range.covers(hole) && seen.insert(hole) {
                holes.push(*hole);
            }
        }
        Some(Self { range, holes })
    }
}

fn tenant_pods(identity: &Identity) -> LabelSelector {
    LabelSelector {
        match_labels: Some(marks::strings([(marks::TENANT, identity.id.as_str())])),
        match_expressions: None,
    }
}

/// The tenant's own pods, and `listed`.
fn everyone(identity: &Identity, listed: &[Peer]) -> Vec<Peer> {
    let own = Peer { pod_selector: Some(tenant_pods(identity)), ..Peer::default() };
    std::iter::once(own).chain(listed.iter().cloned()).collect()
}

/// The part of one peer that is allowed.
fn clip_peer(identity: &Identity, listed: &[Peer], peer: Peer) -> Vec<Peer> {
    let Some(given) = &peer.ip_block else {
        let tenant = peer.pod_selector.as_ref().and_then(|pods| pods.match_labels.as_ref()?.get(marks::TENANT));
        let is_own = peer.namespace_selector.is_none() && tenant == Some(&identity.id);
        return if is_own || listed.contains(&peer) { vec![peer] } else { Vec::new() };
    };
    let Some(block) = Block::read(given) else { return Vec::new() };
    let ranges = listed.iter().filter_map(|allowed| Block::read(allowed.ip_block.as_ref()?));
    let mut parts: Vec<Block> = ranges.filter_map(|allowed| block.and(&allowed)).collect();
    if parts.contains(&block) {
        parts = vec![block];
    }
    let mut peers: Vec<Peer> = parts.iter().map(Block::peer).collect();
    // Every pod's address is in this one range. Of a narrower one, we cannot tell.
    if given.cidr == "0.0.0.0/0" && given.except.iter().all(Vec::is_empty) {
        peers.extend(everyone(identity, listed).into_iter().filter(|peer| peer.ip_block.is_none()));
    }
    peers
}

/// `None` if nothing is left, since a rule without peers would allow all.
fn clip_peers(identity: &Identity, listed: &[Peer], peers: Option<Vec<Peer>>) -> Option<Vec<Peer>> {
    let peers = peers.and_then(non_empty).unwrap_or_else(|| everyone(identity, listed));
    let mut seen = std::collections::HashSet::new();
    let clipped = peers.into_iter().flat_map(|peer| clip_peer(identity, listed, peer));
    non_empty(clipped.filter(|peer| seen.insert(crate::plan::object::digest(peer))).collect())
}

/// A host policy without what isolation does not allow. Clipping it again changes nothing.
pub(crate) fn clip(settings: &Settings, mut spec: NetworkPolicySpec) -> NetworkPolicySpec {
    let (Some(allowed), identity) = (&settings.isolation, &settings.identity) else { return spec };
    let ingress = spec.ingress.into_iter().flatten().filter_map(|IngressRule { from, ports }| {
        Some(IngressRule { from: Some(clip_peers(identity, &allowed.from, from)?), ports })
    });
    spec.ingress = non_empty(ingress.collect());
    let egress = spec.egress.into_iter().flatten().filter_map(|EgressRule { to, ports }| {
        Some(EgressRule { to: Some(clip_peers(identity, &allowed.to, to)?), ports })
    });
    spec.egress = non_empty(egress.collect());
    spec
}

/// What pods reach that is part of their cluster, but none of its pods.
#[derive(Clone, Debug, Default)]
pub(crate) struct Essentials {
    pub dns: Vec<EgressRule>,
    api: Vec<EgressRule>,
    /// The API server's pods, which call the tenant's webhooks.
    api_pods: Option<Peer>,
}

/// `None` without an address, since such a rule would allow all.
fn to_addresses<'a>(addresses: impl Iterator<Item = &'a str>, port: i32) -> Option<EgressRule> {
    let peers = addresses.filter_map(|address| Some(Block::whole(address.parse().ok()?).peer()));
    Some(to_peers(non_empty(peers.collect())?, IntOrString::Int(port)))
}

fn to_peers(peers: Vec<Peer>, port: IntOrString) -> EgressRule {
    let port = NetworkPolicyPort { port: Some(port), protocol: Some("TCP".into()), end_port: None };
    EgressRule { to: Some(peers), ports: Some(vec![port]) }
}

impl Essentials {
    /// Network plugins judge a connection before or after a Service has redirected it, so both ends are allowed.
    pub(crate) fn add_api_address(&mut self, address: &str, port: i32) {
        self.api.extend(to_addresses([address].into_iter(), port));
    }

    /// Adds the pods behind a Service, and says whether it has a selector.
    pub(crate) fn add_api_service(&mut self, namespace: &str, service: ServiceSpec, port: i32) -> bool {
        let Some(selector) = service.selector.filter(|selector| !selector.is_empty()) else { return false };
        let selecting = |labels: Strings| Some(LabelSelector { match_labels: Some(labels), match_expressions: None });
        let namespace_selector = selecting(marks::strings([("kubernetes.io/metadata.name", namespace)]));
        let pods = Peer { pod_selector: selecting(selector), namespace_selector, ip_block: None };
        let target = service.ports.into_iter().flatten().find(|found| found.port == port).and_then(|p| p.target_port);
        self.api.push(to_peers(vec![pods.clone()], target.unwrap_or(IntOrString::Int(port))));
        self.api_pods = Some(pods);
        true
    }

    pub(crate) fn add_api_slice(&mut self, slice: &Slice) {
        for port in slice.ports.iter().flatten().filter_map(|port| port.port) {
            let addresses = slice.endpoints.iter().flatten().flat_map(|endpoint| &endpoint.addresses);
            self.api.extend(to_addresses(addresses.map(String::as_str), port));
        }
    }
}

/// The policies that come with a tenant, by purpose; `None` for one that it should not have.
///
/// Without isolation, `limits_egress` says whether a tenant's policy may be cutting its pods off from our name server.
pub(crate) fn policies(
    settings: &Settings,
    essentials: Essentials,
    limits_egress: bool,
) -> [(&'static str, Option<NetworkPolicySpec>); 3] {
    let identity = &settings.identity;
    let policy = |direction: &str, operator: &str| {
        let expressions = vec![requirement(selected_label(direction), operator, vec!["true".into()])];
        let pods = LabelSelector { match_expressions: Some(expressions), ..tenant_pods(identity) };
        NetworkPolicySpec { pod_selector: Some(pods), policy_types: Some(vec![direction.into()]), ..Default::default() }
    };
    let Essentials { dns, api, api_pods } = essentials;
    let Some(allowed) = &settings.isolation else {
        let dns = non_empty(dns).filter(|_| limits_egress);
        let always = dns.map(|dns| NetworkPolicySpec { egress: Some(dns), ..policy(EGRESS, "In") });
        return [(ALWAYS, always), (ALLOW_INGRESS, None), (ALLOW_EGRESS, None)];
    };
    let always = NetworkPolicySpec {
        pod_selector: Some(tenant_pods(identity)),
        policy_types: Some(vec![INGRESS.into(), EGRESS.into()]),
        ingress: api_pods.map(|pods| vec![IngressRule { from: Some(vec![pods]), ports: None }]),
        egress: non_empty([api, dns].concat()),
    };
    let from = IngressRule { from: Some(everyone(identity, &allowed.from)), ports: None };
    let to = EgressRule { to: Some(everyone(identity, &allowed.to)), ports: None };
    [
        (ALLOW_INGRESS, Some(NetworkPolicySpec { ingress: Some(vec![from]), ..policy(INGRESS, "NotIn") })),
        (ALLOW_EGRESS, Some(NetworkPolicySpec { egress: Some(vec![to]), ..policy(EGRESS, "NotIn") })),
        (ALWAYS, Some(always)),
    ]
}
