//! The variables that a kubelet sets for Services, computed for the tenant's namespace with the host's addresses.

use k8s_openapi::api::core::v1::{EnvVar, ServicePort};

use crate::{
    api::Advertise,
    plan::{object::Strings, settings::Settings},
};

pub(super) const API_NAME: &str = "kubernetes.default.svc";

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

    /// The variables to put before a container's `own`, which win.
    pub(super) fn in_front_of(&self, own: &[EnvVar]) -> Vec<EnvVar> {
        // An overridden link is still needed where the container's own variables expand it.
        let expands = |name: &str| {
            let reference = format!("$({name})");
            own.iter().any(|variable| variable.value.as_ref().is_some_and(|value| value.contains(&reference)))
        };
        let needed =
            self.0.iter().filter(|(name, _)| own.iter().all(|variable| variable.name != **name) || expands(name));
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
