//! Where a webhook is called: at its URL, or at the address of its Service.

use std::net::IpAddr;

use http::Uri;
use k8s_openapi::api::admissionregistration::v1::{ServiceReference, WebhookClientConfig};
use k8s_openapi::api::core::v1::ServiceSpec;

const DEFAULT_PORT: i32 = 443;

#[derive(Debug, PartialEq)]
pub(super) struct Endpoint {
    /// What to connect to.
    pub(super) url: Uri,
    /// The `Host` header.
    pub(super) authority: String,
}

/// The name that a Service's webhook must have in its certificate, wherever it is reached.
pub(super) fn dns_name(service: &ServiceReference) -> String {
    format!("{}.{}.svc", service.name, service.namespace)
}

/// `spec` is that of the Service which `config` names, if Karmada's API server has it.
pub(super) fn resolve(
    config: &WebhookClientConfig,
    spec: Option<&ServiceSpec>,
    timeout_seconds: u64,
) -> Result<Endpoint, String> {
    let (base, authority) = match (&config.service, &config.url) {
        (Some(service), _) => {
            let port = service.port.unwrap_or(DEFAULT_PORT);
            let host = spec.map_or_else(|| Ok(dns_name(service)), |spec| address(spec, port));
            let host = host.map_err(|problem| format!("Service {}/{} {problem}", service.namespace, service.name))?;
            let path = service.path.as_deref().unwrap_or_default().trim_start_matches('/');
            (format!("https://{host}:{port}/{path}"), Some(format!("{}:{port}", dns_name(service))))
        }
        (None, Some(url)) => (url.clone(), None),
        (None, None) => return Err("its clientConfig needs a url or a service".into()),
    };
    // The URL is not quoted, since it may hold a password.
    let invalid = || "its clientConfig must give an https URL without a user, query or fragment".to_owned();
    let url: Uri = format!("{base}?timeout={timeout_seconds}s").parse().map_err(|_| invalid())?;
    match url.authority().map(ToString::to_string) {
        Some(own) if url.scheme_str() == Some("https") && !own.contains('@') && !base.contains(['?', '#']) => {
            Ok(Endpoint { authority: authority.unwrap_or(own), url })
        }
        _ => Err(invalid()),
    }
}

fn address(spec: &ServiceSpec, port: i32) -> Result<String, String> {
    if spec.type_.as_deref() == Some("ExternalName") {
        return Ok(spec.external_name.clone().unwrap_or_default());
    }
    let Some(ip) = spec.cluster_ip.as_deref().and_then(|ip| ip.parse::<IpAddr>().ok()) else {
        return Err("is headless; give it a cluster IP".into());
    };
    if !spec.ports.iter().flatten().any(|offered| offered.port == port) {
        return Err(format!("has no port {port}; correct clientConfig.service.port"));
    }
    Ok(if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::fixtures::decode;

    fn resolved(config: &Value, spec: Value) -> Result<String, String> {
        let endpoint = resolve(&decode(config), decode::<Option<_>>(&spec).as_ref(), 5)?;
        Ok(format!("{} as {}", endpoint.url, endpoint.authority))
    }

    #[test]
    fn a_service_is_reached_at_its_address_under_its_dns_name() {
        let config = json!({"service": {"namespace": "ns", "name": "hook", "path": "/status"}});
        let at = |host: &str| Ok(format!("https://{host}:443/status?timeout=5s as hook.ns.svc:443"));
        let with_ip = |ip: &str, port: u16| resolved(&config, json!({"clusterIP": ip, "ports": [{"port": port}]}));
        assert_eq!(resolved(&config, Value::Null), at("hook.ns.svc"));
        assert_eq!(
            resolved(&config, json!({"type": "ExternalName", "externalName": "example.com"})),
            at("example.com")
        );
        assert_eq!(with_ip("192.0.2.1", 443), at("192.0.2.1"));
        assert_eq!(with_ip("2001:db8::1", 443), at("[2001:db8::1]"));
        assert!(with_ip("None", 443).unwrap_err().starts_with("Service ns/hook is headless"));
        assert!(with_ip("192.0.2.1", 80).unwrap_err().contains("has no port 443"));
    }

    #[test]
    fn a_url_must_be_plain_https() {
        let with_url = |url: &str| resolved(&json!({"url": url}), Value::Null);
        assert_eq!(
            with_url("https://example.com:8443").unwrap(),
            "https://example.com:8443/?timeout=5s as example.com:8443"
        );
        for url in [
            "http://example.com",
            "https://me:secret@example.com",
            "https://example.com/?a",
            "https://example.com/#a",
            "/a",
            "",
        ] {
            assert!(with_url(url).unwrap_err().contains("an https URL without"), "{url}");
        }
        assert!(resolved(&json!({}), Value::Null).unwrap_err().contains("needs a url or a service"));
    }
}
