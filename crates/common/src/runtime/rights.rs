//! Checks RBAC rights before they are needed, so that a missing one is named at once and not at the first write.

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tracing::{info, warn};

use super::{Check, Readiness};
use crate::{ApiError, Backoff, Client, Kind};

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
/// Quotas and admission rules answer 403 too, and must not cause a stream of reviews.
const MIN_INTERVAL: Duration = Duration::from_secs(10);

/// Verbs that a controller needs on a kind in its own cluster. A required watch checks `list` and `watch` itself.
#[derive(Clone, Debug)]
#[must_use]
pub struct Right {
    kind: Kind,
    verbs: &'static [&'static str],
    subresource: Option<&'static str>,
    namespaces: Option<Vec<String>>,
}

impl Right {
    /// Needed in the namespaces of `--namespaces`, or in all.
    pub fn new(kind: &Kind, verbs: &'static [&'static str]) -> Self {
        Self { kind: kind.clone(), verbs, subresource: None, namespaces: None }
    }

    /// Needed on a subresource, such as `status`.
    pub fn subresource(self, name: &'static str) -> Self {
        Self { subresource: Some(name), ..self }
    }

    /// Needed in these namespaces instead. None means all.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { namespaces: Some(namespaces.into_iter().map(Into::into).collect()), ..self }
    }
}

#[derive(Clone, PartialEq)]
struct Question {
    kind: Kind,
    verb: &'static str,
    subresource: Option<&'static str>,
    namespace: Option<String>,
}

impl Question {
    /// Describes the right if it is missing.
    async fn ask(&self, client: &Client) -> Result<Option<String>, ApiError> {
        let Self { kind, verb, subresource, namespace } = self;
        let review = json!({"spec": {"resourceAttributes": {
            "group": kind.group, "resource": kind.plural, "subresource": subresource, "verb": verb, "namespace": namespace,
        }}});
        let reply = client.api(&Kind::of::<SelfSubjectAccessReview>()).create("", &review).await?;
        if reply.decode::<SelfSubjectAccessReview>()?.status.is_some_and(|status| status.allowed) {
            return Ok(None);
        }
        let subresource = subresource.map(|name| format!("/{name}")).unwrap_or_default();
        let place = namespace.as_ref().map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
        Ok(Some(format!("{verb} {kind}{subresource}{place}")))
    }
}

pub(super) struct Rights {
    questions: Mutex<Vec<Question>>,
    added: Notify,
    check: Check,
}

impl Rights {
    pub(super) fn new(readiness: &Readiness) -> Self {
        let check = readiness.check("rights", "");
        check.pass();
        Self { questions: Mutex::default(), added: Notify::new(), check }
    }

    pub(super) fn add(&self, right: Right, default_namespaces: &[String]) {
        let namespaces = match right.namespaces.as_deref().unwrap_or(default_namespaces) {
            namespaces @ [_, ..] if right.kind.namespaced => namespaces.iter().cloned().map(Some).collect(),
            _ => vec![None],
        };
        let mut questions = self.questions.lock();
        for (verb, namespace) in right.verbs.iter().flat_map(|verb| namespaces.iter().map(move |place| (*verb, place)))
        {
            let question = Question {
                kind: right.kind.clone(),
                verb,
                subresource: right.subresource,
                namespace: namespace.clone(),
            };
            if !questions.contains(&question) {
                questions.push(question);
                self.check.fail("not checked yet");
                self.added.notify_one();
            }
        }
    }

    /// Reviews the rights when some are added or a request is forbidden, and again while any is missing.
    pub(super) async fn review(&self, client: Client) {
        let client = client.ungated().with_max_in_flight(4);
        loop {
            tokio::select! {
                () = self.added.notified() => {}
                () = async { tokio::time::sleep(MIN_INTERVAL).await; client.was_forbidden().await } => {}
            }
            self.review_until_granted(&client).await;
        }
    }

    async fn review_until_granted(&self, client: &Client) {
        let mut reported = String::new();
        for round in 0..u32::MAX {
            let questions = self.questions.lock().clone();
            // An outage says nothing of rights, and the watches report it.
            if let Ok(answers) = try_join_all(questions.iter().map(|question| question.ask(client))).await {
                let missing = answers.into_iter().flatten().collect::<Vec<_>>().join(", ");
                if missing.is_empty() {
                    // More questions mean another round, which decides.
                    if self.questions.lock().len() == questions.len() {
                        self.check.pass();
                    }
                    if !reported.is_empty() {
                        info!("every RBAC right is granted now");
                    }
                    return;
                }
                if missing != reported {
                    warn!(missing, "RBAC rights are missing; grant them to this controller");
                }
                self.check.fail(format!("grant this controller the right to {missing}"));
                reported = missing;
            }
            tokio::time::sleep(RETRY.delay(round)).await;
        }
    }
}
