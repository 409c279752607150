//! Which kinds a session is about. A kind outside it costs no watch, no queue and no right.

use std::sync::atomic::Ordering::Relaxed;

use super::{Resource, Tenant};
use crate::plan::{
    custom::Rule,
    health::{Isolation, Problem},
    settings::Settings,
};

/// Fixed for a session's life: another extent takes another session.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Extent {
    /// The optional kinds that are copied, each custom one with its rule.
    optional: Vec<(Resource, Option<Rule>)>,
    /// The host has, or is to have, policies that isolate the tenant.
    isolated: bool,
}

impl Extent {
    /// Also says why custom kinds were left out.
    pub(crate) fn of(tenant: &Tenant, settings: &Settings) -> (Self, Vec<Problem>) {
        let built_in = Resource::OPTIONAL.into_iter().filter(|resource| resource.is_in(&settings.spec.sync));
        let (mut optional, mut left_out): (Vec<_>, _) =
            (built_in.map(|resource| (resource, None)).collect(), Vec::new());
        for rule in &settings.custom_rules {
            match find(tenant, settings, rule) {
                Ok(resource) => optional.push((resource, Some(rule.clone()))),
                Err(problem) => left_out.push(problem),
            }
        }
        let isolated = settings.isolation.is_some() || tenant.was_isolated.load(Relaxed);
        // With its own policies synced, the host's are watched anyway.
        (Self { optional, isolated: isolated && !settings.spec.sync.network_policies }, left_out)
    }

    fn optional(&self) -> impl Iterator<Item = Resource> + Clone {
        self.optional.iter().map(|(resource, _)| *resource)
    }

    pub(crate) fn copied(&self) -> impl Iterator<Item = Resource> {
        Resource::COPIED.into_iter().chain(self.optional())
    }

    /// The kinds that can refer to a ConfigMap or Secret.
    pub(crate) fn users_of_configs(&self) -> impl Iterator<Item = Resource> + Clone {
        let refers = |resource: &Resource| matches!(resource, Resource::Ingress | Resource::Custom(_));
        std::iter::once(Resource::Pod).chain(self.optional().filter(refers))
    }

    pub(super) fn in_tenant(&self) -> impl Iterator<Item = Resource> {
        Resource::IN_TENANT.into_iter().chain(Resource::STORAGE).chain(self.optional())
    }

    pub(super) fn optional_on_host(&self) -> impl Iterator<Item = Resource> {
        self.optional().chain(self.isolated.then_some(Resource::NetworkPolicy))
    }

    pub(crate) fn watches_policies(&self) -> bool {
        self.optional_on_host().any(|resource| resource == Resource::NetworkPolicy)
    }

    pub(crate) fn rule(&self, resource: Resource) -> Option<&Rule> {
        self.optional.iter().find(|(listed, _)| *listed == resource)?.1.as_ref()
    }

    /// The state of isolation before the host's policies have been looked at.
    pub(super) fn unchecked_isolation(&self, settings: &Settings) -> Isolation {
        if self.watches_policies() { Isolation::Pending(settings.isolation.is_some()) } else { Isolation::Off }
    }
}

fn find(tenant: &Tenant, settings: &Settings, rule: &Rule) -> Result<Resource, Problem> {
    let name = rule.name();
    let check = |plural: Option<&str>| {
        let message = format!("spec.sync.customResources: {name} is not synced; add it to --allow-custom-resource");
        let is_allowed = settings.allowed_custom_kinds.iter().any(|allowed| allowed.may_cover(rule, plural));
        if is_allowed { Ok(()) } else { Err(Problem::stalled("PolicyNotAllowed", message)) }
    };
    check(None)?;
    match tenant.host.custom_kind(rule) {
        Some(Ok(Some(resource))) => check(Some(&resource.kind().plural)).map(|()| resource),
        Some(Ok(None)) => Err(Problem::stalled(
            "InvalidSpec",
            format!("spec.sync.customResources: {name} is not synced, since it has no namespace; remove it"),
        )),
        unknown => Err(Problem::of_kind(&name, "on the host", unknown.and_then(Result::err).as_ref())),
    }
}
