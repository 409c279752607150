//! Pods: how one is translated, changed, reported and ended.

mod containers;
mod create;
mod dns;
mod downward;
pub(crate) mod entry;
pub(crate) mod lifecycle;
mod owner;
mod placement;
mod references;
pub(crate) mod requests;
mod security;
pub(crate) mod service_links;
pub(crate) mod status;
#[cfg(test)]
mod tests;
pub(crate) mod tokens;
mod update;
mod volumes;

use k8s_openapi::api::core::v1::PodSpec;

pub(crate) use self::{
    create::{Surroundings, metadata, translate},
    owner::{disown, owner_changes},
    placement::needs_namespace_list,
    references::project,
    update::{Sent, resize_unavailable, update},
    volumes::ephemeral_claims,
};
use super::{object::Object, settings::Settings};

/// The tenant pod that is being translated.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub settings: &'a Settings,
    pub pod: &'a Object,
    pub spec: &'a PodSpec,
}

impl Source<'_> {
    fn namespace(&self) -> &str {
        &self.pod.meta.namespace
    }

    /// Points a reference to an object in the pod's namespace at that object's copy, whether or not there is one.
    fn redirect(&self, name: &mut String) {
        *name = self.settings.identity.copy_name(self.namespace(), name);
    }

    /// The host name of something that is made for this pod alone.
    fn attachment_name(&self, purpose: &str) -> String {
        self.settings.identity.host_name(purpose, self.namespace(), &self.pod.meta.name)
    }

    pub(crate) fn service_account(&self) -> &str {
        self.spec.service_account_name.as_deref().filter(|name| !name.is_empty()).unwrap_or("default")
    }
}
