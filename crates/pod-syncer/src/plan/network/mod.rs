//! NetworkPolicies: a tenant's own, and those that isolate it.
//!
//! Policies only add up. So under isolation a tenant's rules are clipped to what it may reach, and the general allowance
//! skips the pods that one of its policies selects. No selector can say "selected by none", so those pods get a label.

pub(crate) mod isolation;
#[cfg(test)]
mod tests;

use k8s_openapi::{
    api::networking::v1::{NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicySpec},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{
    labels::{self, Namespaces},
    object::{Link, Object, Strings, Wire, non_empty},
    refusal::Refusal,
    settings::Settings,
};

const INGRESS: &str = "Ingress";
const EGRESS: &str = "Egress";

/// The label of a host pod that a tenant's policy selects in this direction.
fn selected_label(direction: &str) -> &'static str {
    if direction == INGRESS { "flotilla.dev/ingress-policy" } else { "flotilla.dev/egress-policy" }
}

pub(crate) fn project(wire: Wire) -> Object {
    Object { links: [Link::Namespace].into(), ..wire.into() }
}

fn covers(spec: &NetworkPolicySpec, direction: &str) -> bool {
    spec.policy_types.iter().flatten().any(|kind| kind == direction)
}

/// A policy without its rules, which are most of it and do not matter to a pod's labels.
pub(crate) fn scope(policy: &Object) -> NetworkPolicySpec {
    #[derive(Default, serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Scope {
        pod_selector: Option<LabelSelector>,
        policy_types: Option<Vec<String>>,
    }
    let Scope { pod_selector, policy_types } = policy.spec_or_default();
    NetworkPolicySpec { pod_selector, policy_types, ..NetworkPolicySpec::default() }
}

pub(crate) fn limits_egress(policy: &Object) -> bool {
    covers(&scope(policy), EGRESS)
}

/// The spec of the copy of a policy in `namespace`. Every field is named, so a new one fails the build.
pub(crate) fn translate(
    settings: &Settings,
    namespace: &str,
    spec: NetworkPolicySpec,
) -> Result<NetworkPolicySpec, Refusal> {
    let NetworkPolicySpec { pod_selector, policy_types, ingress, egress } = spec;
    let pods = |selector: Option<LabelSelector>, namespaces: Option<&LabelSelector>| {
        let namespaces = namespaces.map_or(Namespaces::One(namespace), Namespaces::Selected);
        Some(labels::pod_selector(&settings.identity, &selector.unwrap_or_default(), namespaces))
    };
    let peer = |NetworkPolicyPeer { ip_block, namespace_selector, pod_selector }| {
        if ip_block.is_some() == (namespace_selector.is_some() || pod_selector.is_some()) {
            return Err(Refusal::unsupported("a peer needs either an ipBlock or selectors; correct it"));
        }
        let pod_selector = pods(pod_selector, namespace_selector.as_ref()).filter(|_| ip_block.is_none());
        Ok(NetworkPolicyPeer { ip_block, pod_selector, namespace_selector: None })
    };
    let peers = |given: Option<Vec<_>>| given.into_iter().flatten().map(peer).collect::<Result<_, _>>().map(non_empty);
    let ingress = ingress.into_iter().flatten().map(|NetworkPolicyIngressRule { from, ports }| {
        peers(from).map(|from| NetworkPolicyIngressRule { from, ports })
    });
    let egress = egress
        .into_iter()
        .flatten()
        .map(|NetworkPolicyEgressRule { to, ports }| peers(to).map(|to| NetworkPolicyEgressRule { to, ports }));
    let scoped = NetworkPolicySpec {
        pod_selector: pods(pod_selector, None),
        policy_types,
        ingress: non_empty(ingress.collect::<Result<_, _>>()?),
        egress: non_empty(egress.collect::<Result<_, _>>()?),
    };
    Ok(isolation::clip(settings, scoped))
}

/// The labels that say which of `policies` select a host pod. `had` is what it has now, `labels` what it is getting.
pub(crate) fn pod_labels(policies: &[NetworkPolicySpec], labels: &Strings, had: Option<&Strings>) -> Strings {
    let selects = |policy: &&NetworkPolicySpec| policy.pod_selector.iter().all(|pods| labels::matches(pods, labels));
    let selecting: Vec<_> = policies.iter().filter(selects).collect();
    let label = |direction| {
        let (key, selected) = (selected_label(direction), selecting.iter().any(|policy| covers(policy, direction)));
        (selected || had.is_some_and(|had| had.contains_key(key))).then(|| (key.to_owned(), selected.to_string()))
    };
    [INGRESS, EGRESS].into_iter().filter_map(label).collect()
}
