//! Ingresses: which hosts a tenant may serve, and the host's names for what they refer to.

use k8s_openapi::api::networking::v1::{IngressBackend, IngressRule, IngressSpec, IngressTLS};
use serde_json::{Value, json};

use super::{
    merge,
    object::{Link, Object, Wire},
    refusal::Refusal,
    settings::{self, Settings},
};

/// The older way to name a class. Passed through, it would get around `classes.ingress`.
pub(crate) const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub(crate) fn project(wire: Wire) -> Object {
    let mut ingress = Object::from(wire);
    let mut spec: IngressSpec = ingress.spec_or_default();
    let mut links: Vec<Link> = secrets(&mut spec).map(|name| Link::Secret(name.clone())).collect();
    links.extend(backends(&mut spec).filter_map(|backend| Some(Link::Service(backend.service.take()?.name))));
    links.sort();
    links.dedup();
    ingress.links = links.into();
    ingress
}

fn secrets(spec: &mut IngressSpec) -> impl Iterator<Item = &mut String> {
    spec.tls.iter_mut().flatten().flat_map(|tls| &mut tls.secret_name).filter(|name| !name.is_empty())
}

fn backends(spec: &mut IngressSpec) -> impl Iterator<Item = &mut IngressBackend> {
    let paths = spec.rules.iter_mut().flatten().flat_map(|rule| &mut rule.http).flat_map(|http| &mut http.paths);
    paths.map(|path| &mut path.backend).chain(&mut spec.default_backend)
}

/// Whether `pattern` is something that `policy.ingressHosts` may hold.
pub(crate) fn is_host_pattern(pattern: &str) -> bool {
    pattern == "*" || common::selector::is_dns_subdomain(pattern.strip_prefix("*.").unwrap_or(pattern))
}

/// As in an Ingress, a wildcard stands for one label. An empty `host` stands for every host.
fn allows(pattern: &str, host: &str) -> bool {
    let below = |domain| host.split_once('.').is_some_and(|(label, rest)| !label.is_empty() && rest == domain);
    pattern == "*" || pattern == host || pattern.strip_prefix("*.").is_some_and(below)
}

/// The spec of the copy. Every field is named, so a new one fails the build.
pub(crate) fn translate(settings: &Settings, tenant: &Object) -> Result<IngressSpec, Refusal> {
    let mut spec: IngressSpec = tenant.spec()?;
    let IngressSpec { default_backend, ingress_class_name, rules, tls } = &spec;
    let check = |field: &str, host: &str| match host {
        _ if settings.spec.policy.ingress_hosts.iter().any(|pattern| allows(pattern, host)) => Ok(()),
        "" => Err(Refusal::denied(format!(
            "{field}: serving every host needs \"*\" in the tenant's policy.ingressHosts; use a rule with a host"
        ))),
        _ => Err(Refusal::denied(format!("{field}: {host:?} is not in the tenant's policy.ingressHosts"))),
    };
    if default_backend.is_some() {
        check("spec.defaultBackend", "")?;
    }
    for (index, IngressRule { host, http: _ }) in rules.iter().flatten().enumerate() {
        check(&format!("spec.rules[{index}].host"), host.as_deref().unwrap_or_default())?;
    }
    for (index, IngressTLS { hosts, secret_name: _ }) in tls.iter().flatten().enumerate() {
        hosts.iter().flatten().try_for_each(|host| check(&format!("spec.tls[{index}].hosts"), host))?;
    }
    let class = ingress_class_name.as_deref().or(tenant.annotation(CLASS_ANNOTATION));
    spec.ingress_class_name =
        settings::host_class(&settings.spec.classes.ingress, class, "spec.ingressClassName", "ingress")?;

    let redirect = |name: &mut String| *name = settings.identity.copy_name(&tenant.meta.namespace, name);
    secrets(&mut spec).for_each(redirect);
    for IngressBackend { resource, service } in backends(&mut spec) {
        if let Some(resource) = resource {
            let kind = &resource.kind;
            return Err(Refusal::unsupported(format!("backend.resource: a {kind} cannot be a backend; use a Service")));
        }
        service.iter_mut().for_each(|service| redirect(&mut service.name));
    }
    Ok(spec)
}

pub(crate) fn status_patch(tenant: &Object, host: &Object) -> Option<Value> {
    let addresses = |ingress: &Object| json!({"ingress": ingress.status::<Value>()["loadBalancer"]["ingress"]});
    let changes = merge::exactly(&addresses(host), &addresses(tenant));
    (!changes.is_empty()).then(|| json!({"status": {"loadBalancer": changes}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{
        object::to_json,
        testing::{identity, object, settings},
    };

    fn translated(hosts: &[&str], ingress: Value) -> Result<Value, String> {
        let settings =
            settings(json!({"policy": {"ingressHosts": hosts}, "classes": {"ingress": {"map": {"web": "nginx"}}}}));
        translate(&settings, &object(ingress)).map(|spec| to_json(&spec)).map_err(|refusal| refusal.message)
    }

    #[test]
    fn a_wildcard_covers_one_label_and_only_a_star_covers_all() {
        for (pattern, host, allowed) in [
            ("a.example.com", "a.example.com", true),
            ("a.example.com", "*.example.com", false),
            ("*.example.com", "a.example.com", true),
            ("*.example.com", "*.example.com", true),
            ("*.example.com", "example.com", false),
            ("*.example.com", ".example.com", false),
            ("*.example.com", "a.b.example.com", false),
            ("*.example.com", "a.badexample.com", false),
            ("*.example.com", "a.example.com.test", false),
            ("*.example.com", "", false),
            ("*", "", true),
        ] {
            assert_eq!(allows(pattern, host), allowed, "{host:?} under {pattern}");
        }
    }

    #[test]
    fn every_backend_secret_and_the_class_get_their_host_names() {
        let spec = |name: &dyn Fn(&str) -> String| {
            let path = json!({"pathType": "Prefix", "backend": {"service": {"name": name("api")}}});
            let tls = json!([{"secretName": name("cert")}, {"secretName": ""}]);
            json!({"defaultBackend": {"service": {"name": name("rest")}}, "rules": [{"http": {"paths": [path]}}], "tls": tls})
        };
        let given = json!({"metadata": {"annotations": {CLASS_ANNOTATION: "web"}}, "spec": spec(&|name| name.into())});
        let mut expected = spec(&|name| identity().copy_name("shop", name));
        expected["ingressClassName"] = "nginx".into();
        assert_eq!(translated(&["*"], given), Ok(expected));
    }

    #[test]
    fn a_refusal_names_its_field() {
        let bucket = json!({"pathType": "Prefix", "backend": {"resource": {"kind": "Bucket", "name": "b"}}});
        for (spec, field) in [
            (json!({"defaultBackend": {}}), "spec.defaultBackend"),
            (json!({"rules": [{"host": "a.test"}, {}]}), "spec.rules[1].host"),
            (json!({"tls": [{"hosts": ["a.test", "b.test"]}]}), "spec.tls[0].hosts"),
            (json!({"ingressClassName": "nginx"}), "spec.ingressClassName"),
            (json!({"rules": [{"host": "a.test", "http": {"paths": [bucket]}}]}), "backend.resource"),
        ] {
            let message = translated(&["a.test"], json!({"spec": spec})).unwrap_err();
            assert!(message.starts_with(field), "{message}");
        }
    }
}
