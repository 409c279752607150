//! A tenant's spec, checked and capped, so that no plan has to check it again.

use common::selector::{is_dns_subdomain, is_label_key, is_label_value};

use super::{
    cidr::Cidr,
    custom::{AllowedKind, Rule},
    ingress,
    marks::Identity,
    network::isolation::Allowed,
    object::{Owner, Strings},
    ports::Reach,
    refusal::Refusal,
};
use crate::api::{ClassMapping, Limits, NodeSync, Operator, Scheduling, SecurityLevel, VirtualClusterSpec};

/// What the process's flags allow any tenant.
#[derive(Clone, Debug)]
pub(crate) struct Caps {
    pub pod_security: SecurityLevel,
    pub limits: Limits,
    pub custom_kinds: Vec<AllowedKind>,
    pub hosts_image: Option<String>,
    pub reach: Reach,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub identity: Identity,
    /// With its limits capped.
    pub spec: VirtualClusterSpec,
    /// The `VirtualCluster`, if there is one.
    pub owner: Option<Owner>,
    pub external_ips: Vec<Cidr>,
    pub endpoint_cidrs: Vec<Cidr>,
    pub service_cidr: Option<Cidr>,
    pub isolation: Option<Allowed>,
    pub custom_rules: Vec<Rule>,
    pub allowed_custom_kinds: Vec<AllowedKind>,
    pub hosts_image: Option<String>,
    pub reach: Reach,
}

/// A spec that cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Rejection {
    pub reason: &'static str,
    pub message: String,
}

impl Rejection {
    pub(crate) fn invalid(message: String) -> Self {
        Self { reason: "InvalidSpec", message }
    }
}

impl Settings {
    pub(crate) fn new(
        identity: Identity,
        mut spec: VirtualClusterSpec,
        owner: Option<Owner>,
        caps: &Caps,
    ) -> Result<Self, Rejection> {
        if spec.policy.pod_security > caps.pod_security {
            let message = format!(
                "spec.policy.podSecurity is {}, but pod-syncer runs with --max-pod-security={}; lower the first or raise the second",
                spec.policy.pod_security, caps.pod_security
            );
            return Err(Rejection { reason: "PolicyNotAllowed", message });
        }
        for requirement in &spec.nodes.selector.match_expressions {
            if matches!(requirement.operator, Operator::In | Operator::NotIn) == requirement.values.is_empty() {
                return Err(Rejection::invalid(format!(
                    "spec.nodes.selector: the requirement on {:?} needs values with In and NotIn, and none otherwise",
                    requirement.key
                )));
            }
        }
        let selector = &mut spec.nodes.selector;
        selector.match_labels.append(&mut selector.plain);
        if let Some((key, value)) =
            selector.match_labels.iter().find(|(key, value)| !is_label_key(key) || !is_label_value(value))
        {
            return Err(Rejection::invalid(format!(
                "spec.nodes.selector: {key:?}: {value:?} is not a valid label; correct it"
            )));
        }
        if let Some(host) = spec.policy.ingress_hosts.iter().find(|host| !ingress::is_host_pattern(host)) {
            return Err(Rejection::invalid(format!(
                "spec.policy.ingressHosts: {host:?} is no host; write one like shop.example.com or *.example.com, in lower case"
            )));
        }
        check_class_names(&spec.classes.storage)?;
        let is_address = |text: &str| text.parse::<std::net::IpAddr>().is_ok() || is_dns_subdomain(text);
        if let Some(address) = spec.kubelet.address.as_ref().filter(|address| !is_address(address)) {
            return Err(Rejection::invalid(format!(
                "spec.kubelet.address: {address:?} is no IP address or DNS name; write one without a port"
            )));
        }
        spec.limits = Limits {
            pods: spec.limits.pods.min(caps.limits.pods),
            objects: spec.limits.objects.min(caps.limits.objects),
            qps: [spec.limits.qps, caps.limits.qps].into_iter().flatten().filter(|qps| *qps > 0).min(),
            workers: spec.limits.workers.min(caps.limits.workers).max(1),
            streams: spec.limits.streams.min(caps.limits.streams),
        };
        Ok(Self {
            external_ips: ranges("spec.policy.externalIPs", &spec.policy.external_ips)?,
            endpoint_cidrs: ranges("spec.policy.endpointCIDRs", &spec.policy.endpoint_cidrs)?,
            service_cidr: ranges("spec.network.serviceCIDR", spec.network.service_cidr.as_slice())?.pop(),
            isolation: spec.network.isolation.as_ref().map(Allowed::new).transpose()?,
            custom_rules: Rule::all(&spec.sync.custom_resources)?,
            allowed_custom_kinds: caps.custom_kinds.clone(),
            hosts_image: caps.hosts_image.clone(),
            reach: caps.reach.clone(),
            identity,
            spec,
            owner,
        })
    }

    /// Whether the tenant may use a host node with these labels.
    pub(crate) fn allows_node(&self, labels: &Strings) -> bool {
        let selector = &self.spec.nodes.selector;
        selector.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && selector.match_expressions.iter().all(|requirement| {
                let value = labels.get(&requirement.key);
                let listed = value.is_some_and(|value| requirement.values.contains(value));
                match requirement.operator {
                    Operator::In => listed,
                    Operator::NotIn => !listed,
                    Operator::Exists => value.is_some(),
                    Operator::DoesNotExist => value.is_none(),
                }
            })
    }

    pub(crate) fn tenant_schedules(&self) -> bool {
        self.spec.scheduling == Scheduling::Tenant
    }

    pub(crate) fn shows_all_nodes(&self) -> bool {
        self.spec.nodes.sync == NodeSync::All || self.tenant_schedules()
    }
}

/// They become names of objects in the tenant.
fn check_class_names(storage: &ClassMapping) -> Result<(), Rejection> {
    let mut names = storage.map.iter().flat_map(<[_; 2]>::from).chain(&storage.default).chain(&storage.force);
    let invalid =
        |name| Rejection::invalid(format!("spec.classes.storage: {name:?} is no name of a class; correct it"));
    names.find(|name| !common::selector::is_dns_subdomain(name)).map_or(Ok(()), |name| Err(invalid(name)))
}

/// The host class for the name in `field`, under `classes.KIND`. `None` leaves the choice to the host.
pub(super) fn host_class(
    classes: &ClassMapping,
    name: Option<&str>,
    field: &str,
    kind: &str,
) -> Result<Option<String>, Refusal> {
    let unmapped = |name| Refusal::denied(format!("{field}: {name:?} is not in the tenant's classes.{kind}.map"));
    match (&classes.force, name) {
        (Some(forced), _) => Ok(Some(forced.clone())),
        (None, None) => Ok(classes.default.clone()),
        (None, Some(name)) => {
            let has_other_name = classes.map.values().any(|host_name| host_name == name);
            let by_default = classes.default.as_ref().filter(|default| *default == name && !has_other_name);
            classes.map.get(name).or(by_default).cloned().map(Some).ok_or_else(|| unmapped(name))
        }
    }
}

pub(super) fn ranges(field: &str, texts: &[String]) -> Result<Vec<Cidr>, Rejection> {
    let invalid =
        |text| Rejection::invalid(format!("{field}: {text:?} is no address or range; write one like 10.0.0.0/24"));
    texts.iter().map(|text| text.parse().map_err(|()| invalid(text))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::{
        marks::strings,
        testing::{identity, parse, settings},
    };

    fn check(mut spec: Value) -> Result<Settings, Rejection> {
        spec["kubeconfigSecretRef"] = json!({"name": "k"});
        let limits = Limits { pods: 5, objects: 50, qps: Some(20), workers: 2, streams: 4 };
        let caps = Caps {
            pod_security: SecurityLevel::Baseline,
            limits,
            custom_kinds: Vec::new(),
            hosts_image: None,
            reach: Reach::default(),
        };
        Settings::new(identity(), parse(spec), None, &caps)
    }

    #[test]
    fn flags_cap_the_spec() {
        let limits = check(json!({"limits": {"pods": 3, "qps": 0}})).unwrap().spec.limits;
        assert_eq!(limits, Limits { pods: 3, objects: 50, qps: Some(20), workers: 2, streams: 4 });
        assert_eq!(check(json!({"policy": {"podSecurity": "privileged"}})).unwrap_err().reason, "PolicyNotAllowed");
        assert!(check(json!({"policy": {"podSecurity": "restricted"}})).is_ok());
    }

    #[test]
    fn a_bad_range_or_label_names_its_field() {
        let rejection = check(json!({"nodes": {"selector": {"pool": "blue."}}})).unwrap_err();
        assert!(rejection.message.starts_with("spec.nodes.selector: \"pool\""), "{rejection}");
        let rejection = check(json!({"kubelet": {"address": "10.0.0.1:10250"}})).unwrap_err();
        assert!(rejection.message.starts_with("spec.kubelet.address: "), "{rejection}");
        let rejection = check(json!({"policy": {"endpointCIDRs": ["10.0.0.0/40"]}})).unwrap_err();
        assert!(rejection.message.starts_with("spec.policy.endpointCIDRs: \"10.0.0.0/40\""), "{rejection}");
    }

    #[test]
    fn a_node_selector_may_be_a_label_selector_or_a_map() {
        for selector in [
            json!({"pool": "a"}),
            json!({"matchLabels": {"pool": "a"}}),
            json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]}),
        ] {
            let settings = settings(json!({"nodes": {"selector": selector}}));
            assert!(settings.allows_node(&strings([("pool", "a")])));
            assert!(!settings.allows_node(&strings([("pool", "b")])));
            assert!(!settings.allows_node(&Strings::new()));
        }
    }

    #[test]
    fn the_default_class_may_be_asked_for_by_name_unless_that_name_is_mapped() {
        let class = |classes: Value, name| host_class(&parse(classes), Some(name), "field", "ingress").ok().flatten();
        assert_eq!(class(json!({"default": "nginx"}), "nginx").as_deref(), Some("nginx"));
        assert_eq!(class(json!({"default": "nginx", "map": {"nginx": "edge"}}), "nginx").as_deref(), Some("edge"));
        assert_eq!(class(json!({"default": "nginx"}), "edge"), None);
        assert_eq!(class(json!({"default": "nginx", "map": {"web": "nginx"}}), "nginx"), None);
    }
}
