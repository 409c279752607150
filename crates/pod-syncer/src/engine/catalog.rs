//! The custom kinds that tenants ask for, as the host serves them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use common::{ApiError, Discovery};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Host, Resource};
use crate::plan::custom::Rule;

/// How often the host is asked about a kind that it lacks.
const ASK_EVERY: Duration = Duration::from_secs(5);

/// Never freed, so that a `Resource` stays `Copy`. There is at most one for each kind and version of the host's.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct CustomKind {
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) plural: String,
    /// `Kind.group`.
    pub(super) name: String,
    /// `plural.group`.
    pub(super) crd_name: String,
}

/// `None` for a kind whose objects have no namespace.
type Answer = Result<Option<Resource>, ApiError>;

#[derive(Default)]
struct Entry {
    answer: Option<Answer>,
    asked: Option<Instant>,
}

/// By API version and kind.
#[derive(Default)]
pub(super) struct Catalog(Mutex<HashMap<(String, String), Entry>>);

impl Host {
    /// What the host last said of a kind. Until that is a kind to sync, this asks again in the background.
    pub(super) fn custom_kind(self: &Arc<Self>, rule: &Rule) -> Option<Answer> {
        let mut catalog = self.catalog.0.lock();
        let entry = catalog.entry((rule.api_version(), rule.kind.clone())).or_default();
        if !matches!(entry.answer, Some(Ok(Some(_)))) && entry.asked.is_none_or(|at| at.elapsed() >= ASK_EVERY) {
            entry.asked = Some(Instant::now());
            let (host, rule) = (self.clone(), rule.clone());
            tokio::spawn(async move { host.look_up(&rule).await });
        }
        entry.answer.clone()
    }

    /// Asks the host about a kind. Once found, a kind keeps its `Resource`; its watch tells whether it is still served.
    pub(crate) async fn look_up(&self, rule: &Rule) -> Answer {
        let served = Discovery::new(self.runtime.client()).resolve(&rule.api_version(), &rule.kind).await;
        let mut catalog = self.catalog.0.lock();
        let entry = catalog.entry((rule.api_version(), rule.kind.clone())).or_default();
        if let Some(found @ Ok(Some(_))) = &entry.answer {
            return found.clone();
        }
        let answer = served.map(|served| {
            served.kind.namespaced.then(|| {
                Resource::Custom(Box::leak(Box::new(CustomKind {
                    api_version: rule.api_version(),
                    kind: rule.kind.clone(),
                    plural: served.kind.plural.clone(),
                    name: rule.name(),
                    crd_name: format!("{}.{}", served.kind.plural, rule.group),
                })))
            })
        });
        if entry.answer.replace(answer.clone()).as_ref() != Some(&answer) {
            drop(catalog);
            if let Err(error) = &answer {
                tracing::warn!(kind = rule.name(), %error, "cannot find a custom kind on the host; retrying");
            }
            self.wake_all();
        }
        answer
    }
}
