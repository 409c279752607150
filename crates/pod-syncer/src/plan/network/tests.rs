//! The translation, judged by a model of NetworkPolicy that works on JSON and shares no code with it.

use std::net::Ipv4Addr;

use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, json};

use super::{isolation::Essentials, *};
use crate::plan::{
    marks::Identity,
    object::to_json,
    testing::{identity, parse, seeded, settings},
};

const PORTS: [u64; 2] = [80, 443];

/// A pod, or without a namespace an address outside the cluster.
#[derive(Clone, Debug, Default)]
struct End {
    namespace: Option<String>,
    labels: Strings,
    namespace_labels: Strings,
    address: u32,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn selects(selector: &Value, labels: &Strings) -> bool {
    let has = |key: &str, value: &Value| labels.get(key).is_some_and(|found| value == found);
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| has(key, value))
        && list(&selector["matchExpressions"]).iter().all(|term| {
            let key = term["key"].as_str().unwrap();
            let listed = list(&term["values"]).iter().any(|value| has(key, value));
            match term["operator"].as_str().unwrap() {
                "In" => listed,
                "NotIn" => !listed,
                operator => labels.contains_key(key) == (operator == "Exists"),
            }
        })
}

fn in_range(range: &Value, address: u32) -> bool {
    let (base, bits) = range.as_str().unwrap().split_once('/').unwrap();
    let differing = u64::from(base.parse::<Ipv4Addr>().unwrap().to_bits() ^ address);
    differing >> (32 - bits.parse::<u32>().unwrap()) == 0
}

fn is_peer(peer: &Value, home: &str, end: &End) -> bool {
    if let Some(block) = peer.get("ipBlock") {
        return in_range(&block["cidr"], end.address)
            && !list(&block["except"]).iter().any(|r| in_range(r, end.address));
    }
    let in_scope = match peer.get("namespaceSelector") {
        Some(namespaces) => end.namespace.is_some() && selects(namespaces, &end.namespace_labels),
        None => end.namespace.as_deref() == Some(home),
    };
    in_scope && selects(&peer["podSelector"], &end.labels)
}

/// Whether the policies, each with its namespace, let `pod` have this connection with `other`.
fn admits(policies: &[(String, Value)], direction: &str, pod: &End, other: &End, port: u64) -> bool {
    let (rules, peers) = if direction == "Ingress" { ("ingress", "from") } else { ("egress", "to") };
    let applies = |(home, spec): &&(String, Value)| {
        pod.namespace.as_ref() == Some(home)
            && list(&spec["policyTypes"]).contains(&direction.into())
            && selects(&spec["podSelector"], &pod.labels)
    };
    let allows = |(home, spec): &(String, Value)| {
        list(&spec[rules]).iter().any(|rule| {
            let (peers, ports) = (list(&rule[peers]), list(&rule["ports"]));
            (peers.is_empty() || peers.iter().any(|peer| is_peer(peer, home, other)))
                && (ports.is_empty() || ports.iter().any(|allowed| allowed["port"] == port))
        })
    };
    let applying: Vec<_> = policies.iter().filter(applies).collect();
    applying.is_empty() || applying.into_iter().any(allows)
}

fn address(text: &str) -> u32 {
    text.parse::<Ipv4Addr>().unwrap().to_bits()
}

fn selector() -> impl Strategy<Value = Value> {
    select(vec![
        json!({}),
        json!({}),
        json!({"matchLabels": {"a": "x"}}),
        json!({"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["x"]}]}),
        json!({"matchExpressions": [{"key": "a", "operator": "Exists"}]}),
        json!({"matchExpressions": [{"key": "flotilla.dev/tenant", "operator": "DoesNotExist"}]}),
    ])
}

/// The pods' own range, 100.64.0.0/10, is in the first only.
fn block() -> impl Strategy<Value = Value> {
    select(vec![
        json!({"cidr": "0.0.0.0/0"}),
        json!({"cidr": "0.0.0.0/0", "except": ["100.64.0.0/10", "10.1.0.0/16"]}),
        json!({"cidr": "10.0.0.0/8"}),
        json!({"cidr": "10.0.0.0/8", "except": ["10.1.1.0/24"]}),
        json!({"cidr": "10.1.0.0/16", "except": ["10.1.2.0/24"]}),
        json!({"cidr": "10.1.1.0/24"}),
        json!({"cidr": "192.0.2.0/24"}),
    ])
}

fn peer() -> impl Strategy<Value = Value> {
    prop_oneof![
        selector().prop_map(|pods| json!({"podSelector": pods})),
        selector().prop_map(|namespaces| json!({"namespaceSelector": namespaces})),
        (selector(), selector()).prop_map(|(pods, of)| json!({"podSelector": pods, "namespaceSelector": of})),
        block().prop_map(|block| json!({"ipBlock": block})),
    ]
}

fn policy() -> impl Strategy<Value = (String, Value)> {
    let rules = |field: &'static str| {
        let ports = select(vec![json!([]), json!([{"port": 80}])]);
        vec((vec(peer(), 0..3), ports).prop_map(move |(peers, ports)| json!({field: peers, "ports": ports})), 0..3)
    };
    let types = select(vec![json!(["Ingress"]), json!(["Egress"]), json!(["Ingress", "Egress"])]);
    ("shop|bank", selector(), types, rules("from"), rules("to")).prop_map(|(home, pods, types, ingress, egress)| {
        (home, json!({"podSelector": pods, "policyTypes": types, "ingress": ingress, "egress": egress}))
    })
}

fn isolation() -> impl Strategy<Value = Value> {
    let gateway = json!({"namespaceSelector": {"matchLabels": {"role": "gateway"}}});
    let from = vec(prop_oneof![Just(gateway), block().prop_map(|block| json!({"ipBlock": block}))], 0..3);
    (from, vec(block().prop_map(|block| block["cidr"].clone()), 0..3))
        .prop_map(|(from, to)| json!({"ingressFrom": from, "egressCIDRs": to}))
}

fn pods() -> Vec<End> {
    let labelled = |value: Option<&str>| value.map(|value| ("a".to_owned(), value.to_owned())).into_iter().collect();
    let in_namespace = |(name, label): (&str, Option<&'static str>)| {
        [None, Some("x"), Some("y")].map(|own| End {
            namespace: Some(name.into()),
            labels: labelled(own),
            namespace_labels: labelled(label),
            address: address("100.64.0.1"),
        })
    };
    [("shop", Some("x")), ("bank", None)].into_iter().flat_map(in_namespace).collect()
}

fn outside() -> Vec<End> {
    let all = ["10.0.0.1", "10.1.0.1", "10.1.1.1", "10.1.2.1", "192.0.2.1", "198.51.100.1"];
    all.map(|text| End { address: address(text), ..End::default() }).into()
}

/// A tenant's policies and what comes with them, as the host has them.
struct OnHost {
    copies: Vec<NetworkPolicySpec>,
    policies: Vec<(String, Value)>,
}

impl OnHost {
    fn new(settings: &Settings, policies: &[(String, Value)]) -> Self {
        let copy = |(home, spec): &(String, Value)| translate(settings, home, parse(spec.clone())).unwrap();
        let copies: Vec<_> = policies.iter().map(copy).collect();
        let ours = isolation::policies(settings, Essentials::default(), true).into_iter().filter_map(|(_, spec)| spec);
        let policies = ours.chain(copies.clone()).map(|spec| ("team-a".to_owned(), to_json(&spec))).collect();
        Self { copies, policies }
    }

    fn copy(&self, tenant: &Identity, pod: &End) -> End {
        let Some(namespace) = &pod.namespace else { return pod.clone() };
        let mut labels = labels::service_selector(tenant, namespace, &pod.labels);
        labels.extend(labels::translate(&pod.namespace_labels, labels::namespace_key));
        labels.extend(pod_labels(&self.copies, &labels, None));
        End { namespace: Some("team-a".into()), labels, namespace_labels: Strings::new(), address: pod.address }
    }

    /// Other tenants' pods and the host's own, labelled as closely to the tenant's as they can be.
    fn strangers(&self) -> Vec<End> {
        let neighbours = pods().into_iter().map(|pod| self.copy(&Identity::new("team-a", "prod"), &pod));
        let bare = pods().into_iter().map(|pod| End { namespace: Some("team-a".into()), ..pod });
        let gateway = End { namespace_labels: parse(json!({"role": "gateway"})), ..pods().remove(0) };
        let imitation = End { namespace: Some("team-b".into()), ..self.copy(&identity(), &pods()[1]) };
        neighbours.chain(bare).chain([gateway, imitation]).collect()
    }
}

fn connections() -> impl Iterator<Item = (&'static str, u64, End)> {
    let ways = ["Ingress", "Egress"].into_iter().flat_map(|direction| PORTS.map(|port| (direction, port)));
    ways.flat_map(|(direction, port)| pods().into_iter().map(move |pod| (direction, port, pod)))
}

fn is_listed(isolation: &Value, direction: &str, end: &End) -> bool {
    match direction {
        "Ingress" => list(&isolation["ingressFrom"]).iter().any(|peer| is_peer(peer, "team-a", end)),
        _ => list(&isolation["egressCIDRs"]).iter().any(|range| in_range(range, end.address)),
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn policies_mean_the_same_among_a_tenants_pods(policies in vec(policy(), 0..3), isolation in option::of(isolation())) {
        let host = OnHost::new(&settings(json!({"network": {"isolation": isolation}})), &policies);
        let pairs: Vec<_> = pods().into_iter().map(|pod| (host.copy(&identity(), &pod), pod)).collect();
        for (direction, port, pod) in connections() {
            let copy = host.copy(&identity(), &pod);
            for (other_copy, other) in &pairs {
                let meant = admits(&policies, direction, &pod, other, port);
                prop_assert_eq!(admits(&host.policies, direction, &copy, other_copy, port), meant, "{} {:?}", direction, other);
            }
        }
    }

    #[test]
    fn an_address_is_reached_if_both_the_tenant_and_isolation_allow_it(
        policies in vec(policy(), 0..3), isolation in option::of(isolation()),
    ) {
        let host = OnHost::new(&settings(json!({"network": {"isolation": isolation}})), &policies);
        for (direction, port, pod) in connections() {
            let copy = host.copy(&identity(), &pod);
            for other in outside() {
                let meant = admits(&policies, direction, &pod, &other, port)
                    && isolation.iter().all(|isolation| is_listed(isolation, direction, &other));
                prop_assert_eq!(admits(&host.policies, direction, &copy, &other, port), meant, "{} {:?}", direction, other);
            }
        }
    }

    #[test]
    fn no_policy_opens_anything_beyond_isolation_or_binds_a_stranger(policies in vec(policy(), 0..3), isolation in isolation()) {
        let host = OnHost::new(&settings(json!({"network": {"isolation": isolation}})), &policies);
        let strangers = host.strangers();
        for (direction, port, pod) in connections() {
            let copy = host.copy(&identity(), &pod);
            for other in &strangers {
                let is_open = admits(&host.policies, direction, &copy, other, port);
                prop_assert!(!is_open || is_listed(&isolation, direction, other), "{} {:?}", direction, other);
                prop_assert!(admits(&host.policies, direction, other, &copy, port));
            }
        }
    }

    #[test]
    fn a_copy_from_before_a_change_of_isolation_is_clipped_once(
        policy in policy(), before in option::of(isolation()), now in isolation(),
    ) {
        let settings_of = |isolation: Value| settings(json!({"network": {"isolation": isolation}}));
        let (host, settings) = (OnHost::new(&settings_of(before.into()), &[policy]), settings_of(now.clone()));
        let clipped = isolation::clip(&settings, host.copies[0].clone());
        prop_assert_eq!(&isolation::clip(&settings, clipped.clone()), &clipped);
        let (mut policies, others) = (OnHost::new(&settings, &[]).policies, [host.strangers(), outside()].concat());
        policies.push(("team-a".into(), to_json(&clipped)));
        for (direction, port, pod) in connections() {
            let copy = host.copy(&identity(), &pod);
            for other in &others {
                prop_assert!(!admits(&policies, direction, &copy, other, port) || is_listed(&now, direction, other));
            }
        }
    }
}

#[test]
fn a_bad_peer_is_named_by_its_place() {
    for peer in [
        json!({}),
        json!({"ipBlock": {"cidr": "10.0.0.0/8"}, "podSelector": {}}),
        json!({"ipBlock": {"cidr": "10.0.0.0/8", "except": ["11.0.0.0/24"]}}),
        json!({"podSelector": {"matchExpressions": [{"key": "a", "operator": "Like"}]}}),
    ] {
        let rejection = isolation::Allowed::new(&parse(json!({"ingressFrom": [{"podSelector": {}}, peer]})));
        assert!(rejection.unwrap_err().message.starts_with("spec.network.isolation.ingressFrom[1]"), "{peer}");
    }
}
