//! Where a tenant's pods reach its API server.

use std::net::IpAddr;

use common::Key;
use k8s_openapi::api::{
    core::v1::ServiceSpec,
    discovery::v1::{Endpoint, EndpointConditions, EndpointPort},
};

use super::{service, settings::Settings, slice::Slice};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    /// A host Service, used as it is.
    Service {
        namespace: String,
        name: String,
        port: Option<i32>,
    },
    /// A name that is a host Service if there is one, and is resolved otherwise.
    ServiceOrName {
        namespace: String,
        name: String,
        host: String,
        port: i32,
    },
    Name {
        host: String,
        port: i32,
    },
    Address {
        ip: IpAddr,
        port: i32,
    },
}

/// `server` is the host and port in the tenant's kubeconfig.
pub(crate) fn target(settings: &Settings, server: (&str, u16)) -> Target {
    let (api, own_namespace) = (&settings.spec.api, &settings.identity.host_namespace);
    if let Some(reference) = &api.service_ref {
        let namespace = reference.namespace.as_ref().unwrap_or(own_namespace).clone();
        return Target::Service { namespace, name: reference.name.clone(), port: api.port };
    }
    let host = api.address.as_deref().unwrap_or(server.0).trim_matches(['[', ']']);
    let port = api.port.unwrap_or(server.1.into());
    if let Ok(ip) = host.parse() {
        return Target::Address { ip, port };
    }
    let maybe = |name: &str, namespace: &str| Target::ServiceOrName {
        namespace: namespace.into(),
        name: name.into(),
        host: host.into(),
        port,
    };
    match host.split('.').collect::<Vec<_>>()[..] {
        [name, namespace, "svc", ..] => {
            Target::Service { namespace: namespace.into(), name: name.into(), port: Some(port) }
        }
        [name, namespace] => maybe(name, namespace),
        [name] if name != "localhost" => maybe(name, own_namespace),
        _ => Target::Name { host: host.into(), port },
    }
}

/// The address and port of a host Service in front of the API server: `port` if given, else 443, else its first.
pub(crate) fn through_service(spec: &ServiceSpec, port: Option<i32>) -> Result<(String, i32), String> {
    let ip = service::address(spec).ok_or("has no cluster IP")?;
    let ports: Vec<i32> = spec.ports.iter().flatten().map(|port| port.port).collect();
    let port = port.or(ports.contains(&443).then_some(443)).or(ports.first().copied()).unwrap_or(443);
    if ports.contains(&port) { Ok((ip.into(), port)) } else { Err(format!("has no port {port}")) }
}

/// The tenant's Service for its API server. Its host counterpart is ours to define.
pub(crate) fn service_key() -> Key {
    Key::new("default", "kubernetes")
}

/// The endpoints behind that counterpart.
pub(crate) fn slice(addresses: &[IpAddr], is_v6: bool, port: i32) -> Slice {
    let endpoint = |address: &IpAddr| Endpoint {
        addresses: vec![address.to_string()],
        conditions: Some(EndpointConditions { ready: Some(true), ..EndpointConditions::default() }),
        ..Endpoint::default()
    };
    let port =
        EndpointPort { name: Some("https".into()), port: Some(port), protocol: Some("TCP".into()), app_protocol: None };
    Slice {
        address_type: if is_v6 { "IPv6" } else { "IPv4" }.into(),
        endpoints: Some(addresses.iter().map(endpoint).collect()),
        ports: Some(vec![port]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::testing::{parse, settings};

    #[test]
    fn the_spec_comes_before_the_kubeconfig() {
        let service = |namespace: &str, port| Target::Service { namespace: namespace.into(), name: "api".into(), port };
        let address = |ip: &str, port| Target::Address { ip: ip.parse().unwrap(), port };
        for (api, server, expected) in [
            (json!({"serviceRef": {"name": "api"}}), "192.0.2.1", service("team-a", None)),
            (json!({}), "api.control.svc.cluster.local", service("control", Some(6443))),
            (json!({"address": "192.0.2.7", "port": 8443}), "api.control.svc", address("192.0.2.7", 8443)),
            (json!({}), "[2001:db8::1]", address("2001:db8::1", 6443)),
            (json!({}), "k8s.example.com", Target::Name { host: "k8s.example.com".into(), port: 6443 }),
        ] {
            assert_eq!(target(&settings(json!({"api": api})), (server, 6443)), expected);
        }
    }

    #[test]
    fn a_service_needs_an_address_and_the_port() {
        let spec = parse(json!({"clusterIP": "10.0.0.5", "ports": [{"port": 2379}, {"port": 443}]}));
        assert_eq!(through_service(&spec, None), Ok(("10.0.0.5".into(), 443)));
        assert_eq!(through_service(&spec, Some(1)), Err("has no port 1".into()));
        assert_eq!(through_service(&parse(json!({"clusterIP": "None"})), None), Err("has no cluster IP".into()));
    }
}
