//! Services: the host spec, what the policy forbids, and how the tenant learns the host's addresses.

use common::hash::name_hash;
use k8s_openapi::api::core::v1::{ServicePort, ServiceSpec};
use serde_json::{Map, Value, json};

use super::{
    cidr, labels, marks,
    metadata::{Applied, fields},
    object::{Object, Strings, digest, non_empty, to_json},
    refusal::Refusal,
    settings::Settings,
};
use crate::api::ServiceType;

// Annotations on the tenant's Service.
pub(crate) const HOST_CLUSTER_IP: &str = "flotilla.dev/host-cluster-ip";
const HOST_NODE_PORTS: &str = "flotilla.dev/host-node-ports";
/// Shows that we wrote `HOST_CLUSTER_IP`; otherwise a tenant could ask for any free host address.
const HOST_CLUSTER_IP_SEAL: &str = "flotilla.dev/host-cluster-ip-seal";

const HEADLESS: &str = "None";
/// A label that no pod has.
const NO_PODS: &str = "flotilla.dev/no-pods";

/// The host spec of a Service, without the addresses and node ports that the host allocates.
#[derive(Debug)]
pub(crate) struct HostService {
    /// Repaired when the host changes it.
    routing: ServiceSpec,
    /// Sent when the tenant changes one. Host admission and defaults may overrule them.
    options: Map<String, Value>,
    headless: bool,
}

pub(crate) fn is_external_name(spec: &ServiceSpec) -> bool {
    spec.type_.as_deref() == Some("ExternalName")
}

pub(crate) fn has_selector(spec: &ServiceSpec) -> bool {
    spec.selector.as_ref().is_some_and(|selector| !selector.is_empty())
}

/// The cluster IP, unless the Service has none.
pub(crate) fn address(spec: &ServiceSpec) -> Option<&str> {
    spec.cluster_ip.as_deref().filter(|ip| !ip.is_empty() && *ip != HEADLESS)
}

pub(crate) fn translate(settings: &Settings, namespace: &str, spec: &ServiceSpec) -> Result<HostService, Refusal> {
    let ServiceSpec {
        type_,
        ports,
        selector,
        external_ips,
        load_balancer_ip,
        cluster_ip,
        allocate_load_balancer_node_ports,
        external_traffic_policy,
        internal_traffic_policy,
        load_balancer_class,
        load_balancer_source_ranges,
        publish_not_ready_addresses,
        session_affinity,
        session_affinity_config,
        traffic_distribution,
        // The host picks these.
        cluster_ips: _,
        health_check_node_port: _,
        ip_families: _,
        ip_family_policy: _,
        // Such a Service has no copy.
        external_name: _,
    } = spec;

    let type_ = type_.as_deref().unwrap_or("ClusterIP");
    let allowed =
        |kind: ServiceType| kind == ServiceType::ClusterIP || settings.spec.policy.service_types.contains(&kind);
    if !serde_json::from_value(type_.into()).is_ok_and(allowed) {
        let message = format!("spec.type: {type_} is not in the tenant's policy.serviceTypes; use a listed type");
        return Err(Refusal::denied(message));
    }
    let requested = external_ips.iter().flatten().map(|ip| ("spec.externalIPs", ip));
    for (field, ip) in requested.chain(load_balancer_ip.iter().map(|ip| ("spec.loadBalancerIP", ip))) {
        if !cidr::any_contains(&settings.external_ips, ip) {
            return Err(Refusal::denied(format!("{field}: {ip} is not in the tenant's policy.externalIPs; remove it")));
        }
    }

    let selector = selector.as_ref().filter(|_| has_selector(spec));
    let routing = ServiceSpec {
        type_: Some(type_.into()),
        ports: non_empty(ports.iter().flatten().map(|port| ServicePort { node_port: None, ..port.clone() }).collect()),
        selector: selector.map(|selector| labels::service_selector(&settings.identity, namespace, selector)),
        ..ServiceSpec::default()
    };
    let options = ServiceSpec {
        external_ips: external_ips.clone(),
        load_balancer_ip: load_balancer_ip.clone(),
        allocate_load_balancer_node_ports: *allocate_load_balancer_node_ports,
        external_traffic_policy: external_traffic_policy.clone(),
        internal_traffic_policy: internal_traffic_policy.clone(),
        load_balancer_class: load_balancer_class.clone(),
        load_balancer_source_ranges: load_balancer_source_ranges.clone(),
        publish_not_ready_addresses: *publish_not_ready_addresses,
        session_affinity: session_affinity.clone(),
        session_affinity_config: session_affinity_config.clone(),
        traffic_distribution: traffic_distribution.clone(),
        ..ServiceSpec::default()
    };
    Ok(HostService { routing, options: fields(to_json(&options)), headless: cluster_ip.as_deref() == Some(HEADLESS) })
}

impl HostService {
    pub(crate) fn option_digests(&self) -> Strings {
        self.options.iter().map(|(field, value)| (field.clone(), digest(value))).collect()
    }

    pub(crate) fn for_create(&self, address: Option<&str>) -> Value {
        let mut spec = fields(to_json(&self.routing));
        spec.extend(self.options.clone());
        if let Some(address) = if self.headless { Some(HEADLESS) } else { address } {
            spec.insert("clusterIP".into(), address.into());
        }
        spec.into()
    }

    /// A Service cannot gain or lose its cluster IP.
    pub(crate) fn can_update(&self, host: &ServiceSpec) -> bool {
        self.headless == (host.cluster_ip.as_deref() == Some(HEADLESS))
    }

    /// `spec` for a merge patch; empty if the host is as it should be.
    pub(crate) fn changes(&self, host: &ServiceSpec, last: &Applied) -> Map<String, Value> {
        let mut changes: Map<_, _> = last.options.keys().map(|field| (field.clone(), Value::Null)).collect();
        for (field, value) in &self.options {
            if last.options.get(field) == Some(&digest(value)) {
                changes.remove(field);
            } else {
                changes.insert(field.clone(), value.clone());
            }
        }
        if self.routing.type_ != host.type_ {
            changes.insert("type".into(), to_json(&self.routing.type_));
        }
        let ports = self.ports_keeping_node_ports(host);
        if ports != host.ports {
            changes.insert("ports".into(), to_json(&ports));
        }
        let wanted = self.selector_replacing(host);
        if wanted != host.selector {
            let removed = host.selector.iter().flatten().map(|(key, _)| (key.clone(), Value::Null));
            let selector = wanted.map(|wanted| removed.chain(fields(to_json(&wanted))).collect::<Map<_, _>>());
            changes.insert("selector".into(), to_json(&selector));
        }
        changes
    }

    /// The host stops updating the endpoints of a Service that loses its selector, and their addresses pass to others'
    /// pods. A selector that matches nothing has it empty them instead.
    fn selector_replacing(&self, host: &ServiceSpec) -> Option<Strings> {
        let had_ours = host.selector.iter().flatten().any(|(key, _)| key == marks::TENANT || key == NO_PODS);
        self.routing.selector.clone().or_else(|| had_ours.then(|| marks::strings([(NO_PODS, "true")])))
    }

    fn ports_keeping_node_ports(&self, host: &ServiceSpec) -> Option<Vec<ServicePort>> {
        let mut ports = self.routing.ports.clone()?;
        if self.routing.type_.as_deref() != Some("ClusterIP") {
            for port in &mut ports {
                port.node_port =
                    host.ports.iter().flatten().find(|old| old.name == port.name).and_then(|p| p.node_port);
            }
        }
        Some(ports)
    }
}

/// `secret` is any stable value that the tenant cannot learn.
fn seal(secret: &str, tenant: &Object, address: &str) -> String {
    name_hash(&[secret, &tenant.meta.uid, address])
}

/// The address to ask the host for: the one that an earlier copy had, or the tenant's own if it is inside its share.
pub(crate) fn wanted_address<'a>(
    settings: &Settings,
    secret: &str,
    tenant: &'a Object,
    spec: &'a ServiceSpec,
) -> Option<&'a str> {
    let sealed = |ip: &&str| tenant.annotation(HOST_CLUSTER_IP_SEAL) == Some(&seal(secret, tenant, ip));
    let own = address(spec).filter(|ip| cidr::any_contains(settings.service_cidr.as_slice(), ip));
    tenant.annotation(HOST_CLUSTER_IP).filter(sealed).or(own)
}

/// The changes to the tenant's annotations that show where the host's addresses differ from its own.
pub(crate) fn address_notes(
    secret: &str,
    tenant: &Object,
    spec: &ServiceSpec,
    host: &ServiceSpec,
) -> Map<String, Value> {
    let node_ports = |spec: &ServiceSpec| {
        let ports = spec.ports.iter().flatten();
        let pairs = ports.filter_map(|port| {
            Some(format!("{}/{}={}", port.port, port.protocol.as_deref().unwrap_or("TCP"), port.node_port?))
        });
        Some(pairs.collect::<Vec<_>>().join(",")).filter(|text| !text.is_empty())
    };
    let differing = address(host).filter(|ip| address(spec) != Some(ip));
    let notes = [
        (HOST_CLUSTER_IP, differing.map(str::to_owned)),
        (HOST_CLUSTER_IP_SEAL, differing.map(|ip| seal(secret, tenant, ip))),
        (HOST_NODE_PORTS, node_ports(host).filter(|ports| node_ports(spec).as_ref() != Some(ports))),
    ];
    let changed = notes.into_iter().filter(|(key, value)| tenant.annotation(key) != value.as_deref());
    changed.map(|(key, value)| (key.to_owned(), to_json(&value))).collect()
}

/// The status patch that gives the tenant the host's load balancer, if it lacks it.
pub(crate) fn status_patch(tenant: &Object, spec: &ServiceSpec, host: &Object) -> Option<Value> {
    let ingress = |object: &Object| object.status::<Value>().pointer("/loadBalancer/ingress").cloned();
    let wanted = ingress(host).filter(|_| spec.type_.as_deref() == Some("LoadBalancer"));
    // Each side defaults `ipMode` by its own version.
    let comparable = |ingress: Option<Value>| -> Vec<_> {
        let entries = ingress.as_ref().and_then(Value::as_array).into_iter().flatten();
        entries.map(|entry| ["ip", "hostname", "ports"].map(|field| entry.get(field).cloned())).collect()
    };
    let differs = comparable(wanted.clone()) != comparable(ingress(tenant));
    differs.then(|| json!({"status": {"loadBalancer": {"ingress": wanted}}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{
        refusal::Reason,
        testing::{named, parse, settings},
    };

    fn open() -> Settings {
        settings(json!({
            "policy": {"serviceTypes": ["NodePort"], "externalIPs": ["192.0.2.0/28"]},
            "network": {"serviceCIDR": "10.96.8.0/24"},
        }))
    }

    fn wanted(spec: Value) -> HostService {
        translate(&open(), "shop", &parse(spec)).unwrap()
    }

    #[test]
    fn the_policy_limits_types_and_external_addresses() {
        for spec in [
            json!({"type": "LoadBalancer"}),
            json!({"type": "Novel"}),
            json!({"externalIPs": ["192.0.2.1", "192.0.2.16"]}),
            json!({"loadBalancerIP": "198.51.100.1"}),
        ] {
            assert_eq!(translate(&open(), "shop", &parse(spec)).unwrap_err().reason, Reason::PolicyDenied);
        }
        assert_eq!(wanted(json!({"externalIPs": ["192.0.2.1"]})).for_create(None)["externalIPs"], json!(["192.0.2.1"]));
    }

    #[test]
    fn the_host_allocates_and_the_selector_is_scoped() {
        let spec = json!({"type": "NodePort", "clusterIP": "10.0.0.9", "ipFamilies": ["IPv6"],
            "selector": {"app": "web"}, "ports": [{"port": 80, "nodePort": 30080}]});
        let selector =
            json!({labels::own_key("app"): "web", marks::TENANT: open().identity.id, marks::NAMESPACE: "shop"});
        let expected = json!({"type": "NodePort", "ports": [{"port": 80}], "selector": selector});
        assert_eq!(wanted(spec).for_create(None), expected);
        assert_eq!(
            wanted(json!({"clusterIP": "None", "selector": {}})).for_create(Some("10.0.0.1")),
            json!({"type": "ClusterIP", "clusterIP": "None"})
        );
    }

    #[test]
    fn updates_keep_node_ports_and_the_hosts_own_options() {
        let before = wanted(json!({"type": "NodePort", "ports": [{"port": 80}], "sessionAffinity": "ClientIP"}));
        let last = Applied { options: before.option_digests(), ..Applied::default() };
        let host =
            parse(json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 31000}], "sessionAffinity": "None"}));
        assert_eq!(before.changes(&host, &last), Map::new());
        let after = wanted(json!({"type": "NodePort", "ports": [{"port": 81}]}));
        let expected = json!({"ports": [{"port": 81, "nodePort": 31000}], "sessionAffinity": null});
        assert_eq!(Value::from(after.changes(&host, &last)), expected);
    }

    #[test]
    fn a_removed_selector_becomes_one_that_matches_no_pod() {
        let (with, without) = (wanted(json!({"selector": {"app": "web"}})), wanted(json!({})));
        let changes = |service: &HostService, host| Value::from(service.changes(&parse(host), &Applied::default()));
        let removal = json!({labels::own_key("app"): null, marks::TENANT: null, marks::NAMESPACE: null,
            "flotilla.dev/no-pods": "true"});
        assert_eq!(changes(&without, with.for_create(None)), json!({"selector": removal}));

        let emptied = json!({"type": "ClusterIP", "selector": {"flotilla.dev/no-pods": "true"}});
        assert_eq!(changes(&without, emptied.clone()), json!({}));
        assert_eq!(changes(&with, emptied)["selector"].get("flotilla.dev/no-pods"), Some(&Value::Null));

        assert_eq!(changes(&without, without.for_create(None)), json!({}));
        let drifted = json!({"type": "ClusterIP", "selector": {"app": "db"}});
        assert_eq!(changes(&without, drifted), json!({"selector": null}));
    }

    #[test]
    fn only_an_address_that_we_noted_or_in_the_tenants_share_is_asked_for() {
        let (own, host) = (parse(json!({"clusterIP": "10.0.0.9"})), parse(json!({"clusterIP": "10.96.0.7"})));
        let mut tenant = named("web");
        tenant.meta.annotations = parse(address_notes("secret", &tenant, &own, &host).into());
        assert_eq!(wanted_address(&open(), "secret", &tenant, &own), Some("10.96.0.7"));
        assert_eq!(address_notes("secret", &tenant, &own, &host), Map::new());

        tenant.meta.annotations.insert(HOST_CLUSTER_IP.into(), "10.96.0.10".into());
        assert_eq!(wanted_address(&open(), "secret", &tenant, &own), None);
        let inside = parse(json!({"clusterIP": "10.96.8.5"}));
        assert_eq!(wanted_address(&open(), "secret", &tenant, &inside), Some("10.96.8.5"));
    }
}
