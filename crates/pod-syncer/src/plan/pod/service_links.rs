//! The variables that a kubelet sets for Services, computed for the tenant's namespace with the host's addresses.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{EnvVar, ServicePort};

use crate::{
    api::Advertise,
    plan::{object::Strings, refusal::Refusal, settings::Settings},
};

pub(super) const API_NAME: &str = "kubernetes.default.svc";
/// Over all containers of a pod. The host's etcd could not store more, and making them could take gigabytes.
const MAX_VARIABLES: usize = 50_000;

#[derive(Debug, Default)]
pub(crate) struct Links(pub Strings);

impl Links {
    /// The `KUBERNETES_*` variables, which every pod gets. The host's kubelet would otherwise set its own.
    pub(crate) fn to_api(settings: &Settings, ip: Option<&str>, port: i32) -> Self {
        let host = ip.filter(|_| settings.spec.api.advertise == Advertise::Ip).unwrap_or(API_NAME);
        let https = |port| ServicePort { name: Some("https".into()), port, ..ServicePort::default() };
        let mut links = Self::default();
        links.add("kubernetes", host, &[https(port)]);
        links
    }

    pub(crate) fn add(&mut self, service: &str, host: &str, ports: &[ServicePort]) {
        let variable = |name: &str| name.to_uppercase().replace('-', "_");
        let prefix = variable(service);
        let mut set = |suffix: String, value: String| drop(self.0.insert(format!("{prefix}_{suffix}"), value));
        set("SERVICE_HOST".into(), host.into());
        for (index, ServicePort { name, port, protocol, .. }) in ports.iter().enumerate() {
            let protocol = protocol.as_deref().unwrap_or("TCP");
            let authority = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
            let url = format!("{}://{authority}", protocol.to_lowercase());
            if index == 0 {
                set("SERVICE_PORT".into(), port.to_string());
                set("PORT".into(), url.clone());
            }
            if let Some(name) = name.as_deref().filter(|name| !name.is_empty()) {
                set(format!("SERVICE_PORT_{}", variable(name)), port.to_string());
            }
            let stem = format!("PORT_{port}_{protocol}");
            set(format!("{stem}_PROTO"), protocol.to_lowercase());
            set(format!("{stem}_PORT"), port.to_string());
            set(format!("{stem}_ADDR"), host.into());
            set(stem, url);
        }
    }

    /// Whether no pod could have them, so that it is no use adding more.
    pub(crate) fn are_too_many(&self) -> bool {
        self.0.len() > MAX_VARIABLES
    }

    /// Refuses a pod in which this many containers would each have all of them.
    pub(super) fn check_room(&self, containers: usize) -> Result<(), Refusal> {
        if self.0.len() * containers.max(1) <= MAX_VARIABLES {
            return Ok(());
        }
        Err(Refusal::unsupported(format!(
            "the Services of its namespace would give its containers over {MAX_VARIABLES} variables; set spec.enableServiceLinks to false"
        )))
    }

    /// The variables to put before a container's `own`, which win.
    pub(super) fn in_front_of(&self, own: &[EnvVar]) -> Vec<EnvVar> {
        // An overridden link is still needed where the container's own variables expand it.
        let values = own.iter().filter_map(|variable| variable.value.as_deref());
        let expanded =
            values.flat_map(|value| value.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)));
        let mut overridden: HashSet<&str> = own.iter().map(|variable| variable.name.as_str()).collect();
        expanded.for_each(|name| _ = overridden.remove(name));
        let needed = self.0.iter().filter(|(name, _)| !overridden.contains(name.as_str()));
        needed
            .map(|(name, value)| EnvVar { name: name.clone(), value: Some(value.clone()), value_from: None })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::{object::to_json, testing::parse};

    #[test]
    fn variables_are_those_of_a_kubelet() {
        let mut links = Links::default();
        links.add("my-db", "fd00::1", &parse::<Vec<_>>(json!([{"name": "dns-udp", "port": 53, "protocol": "UDP"}])));
        let expected = json!({
            "MY_DB_SERVICE_HOST": "fd00::1", "MY_DB_SERVICE_PORT": "53", "MY_DB_SERVICE_PORT_DNS_UDP": "53",
            "MY_DB_PORT": "udp://[fd00::1]:53", "MY_DB_PORT_53_UDP": "udp://[fd00::1]:53",
            "MY_DB_PORT_53_UDP_PROTO": "udp", "MY_DB_PORT_53_UDP_PORT": "53", "MY_DB_PORT_53_UDP_ADDR": "fd00::1",
        });
        assert_eq!(to_json(&links.0), expected);
    }
}
