//! `ExternalName` Services. They have no copy, so the tenant's DNS Service carries a list of them for a replica that
//! starts while the tenant is away. The list is a stored format: a line of `NAMESPACE/NAME TARGET` for each.

use common::{
    Key,
    selector::{is_dns_label, is_dns_subdomain},
};

use crate::plan::{object::Object, service};

pub(crate) const ANNOTATION: &str = "flotilla.dev/external-names";
/// A quarter of what an object's annotations may take.
const MAX_BYTES: usize = 64 << 10;

/// Of a tenant's Service.
pub(crate) fn target(service: &Object) -> Option<String> {
    // Most Services are ruled out without being decoded.
    service.spec.as_ref().filter(|spec| spec.get().contains("ExternalName"))?;
    let name = Some(service.spec_or_default()).filter(service::is_external_name)?.external_name?;
    Some(name.trim_end_matches('.').to_owned()).filter(|name| is_dns_subdomain(name))
}

/// The oldest come first, so that a new Service never pushes one out.
pub(crate) fn list<'a>(services: impl Iterator<Item = &'a Object>) -> String {
    let valid = services.filter(|service| is_dns_label(&service.meta.namespace) && is_dns_label(&service.meta.name));
    let line =
        |service: &Object| Some((service.meta.creation_timestamp, format!("{} {}\n", service.key(), target(service)?)));
    let mut lines: Vec<_> = valid.filter_map(line).collect();
    lines.sort();
    let mut size = 0;
    let fitting = lines.into_iter().map(|(_, line)| line).take_while(|line| {
        size += line.len();
        size <= MAX_BYTES
    });
    fitting.collect()
}

pub(crate) fn listed(list: &str) -> impl Iterator<Item = (Key, &str)> {
    list.lines().filter_map(|line| {
        let ((namespace, name), target) =
            line.split_once(' ').and_then(|(key, to)| Some((key.split_once('/')?, to)))?;
        Some((Key::new(namespace, name), target))
    })
}
