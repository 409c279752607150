//! Which bindings are this process's, when several divide them.
//!
//! A binding is hashed by its permanent ID. Its Works carry that too, so a shard has all of them without asking.

use common::{ApiError, CommonArgs, Glance, Key, Reply, Selector, Shard};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::api::Scope;

/// Our share of the bindings of one scope.
#[derive(Clone)]
pub(super) struct Share {
    scope: Scope,
    shard: Shard,
    selector: Selector,
}

impl Share {
    pub(super) fn new(scope: Scope, args: &CommonArgs) -> Self {
        Self { scope, shard: args.shard(), selector: args.watch_label_selector.clone() }
    }

    /// A binding without an ID has no Works, and goes by its name.
    fn owns(&self, id: Option<&str>, key: impl FnOnce() -> Key) -> bool {
        match id.filter(|id| !id.is_empty()) {
            Some(id) => self.shard.owns(id),
            None => self.shard.owns(&key().to_string()),
        }
    }

    /// For a watch, to which the server has already applied the selector.
    pub(super) fn has_watched(&self, binding: &Glance<'_>) -> bool {
        let key = || Key::new(binding.namespace(), binding.name());
        self.shard.is_whole() || self.owns(binding.label(self.scope.id_label()), key)
    }

    pub(super) fn has_read(&self, binding: &Reply) -> Result<bool, ApiError> {
        #[derive(Deserialize)]
        struct Object {
            metadata: ObjectMeta,
        }
        let mut metadata = binding.decode::<Object>()?.metadata;
        let labels = metadata.labels.take().unwrap_or_default();
        let id = labels.get(self.scope.id_label()).map(String::as_str);
        Ok(self.selector.matches(&labels) && self.owns(id, || Key::of(&metadata)))
    }
}

/// Whether a Work may count for a binding of this shard.
pub(super) fn needs_work(shard: Shard, work: &Glance<'_>) -> bool {
    shard.is_whole() || Scope::ALL.iter().filter_map(|scope| work.label(scope.id_label())).any(|id| shard.owns(id))
}
