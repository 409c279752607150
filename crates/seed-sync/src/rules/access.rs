//! Asks the hub what a rule's ServiceAccount may read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{ApiError, Backoff, Client, Key, Kind};
use futures::StreamExt;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ServiceAccount;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::plan::problem::{Problem, Reason};

const GRANT_LIFETIME: Duration = Duration::from_secs(60);
/// Early enough that a slow review does not let a grant lapse.
const RENEW_AFTER: Duration = Duration::from_secs(45);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
/// Quick at first, since a rule and its RoleBinding often arrive together.
const ASK_AGAIN: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));
const REVIEWS_AT_ONCE: usize = 8;

/// A `get` of one name or, without a name, a `list`.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Read {
    pub kind: Kind,
    pub namespace: String,
    pub name: Option<String>,
}

/// The answers for one rule.
#[derive(Default)]
pub(super) struct Access {
    account: Key,
    answers: HashMap<Read, Answer>,
    pub permit: Permit,
}

/// Says until when a rule's grants hold, so that its writes stop even if the loop that renews them is stuck.
#[derive(Clone, Default)]
pub(super) struct Permit(Arc<Mutex<Option<Instant>>>);

impl Permit {
    pub(super) fn is_valid(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }
}

impl PartialEq for Permit {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

struct Answer {
    denial: Option<Problem>,
    refusals: u32,
    asked: Instant,
    expires: Instant,
}

impl Access {
    /// Makes sure that there is a current answer for each of `reads`, and forgets all others.
    pub(super) async fn review(&mut self, client: &Client, account: Key, reads: BTreeSet<Read>) {
        self.answers.retain(|read, _| self.account == account && reads.contains(read));
        self.account = account;
        // Renewing a little early keeps the answers of one rule in one batch.
        let (asked, early) = (Instant::now(), Duration::from_millis(200));
        let is_due = |read: &Read| self.answers.get(read).is_none_or(|answer| answer.expires <= asked + early);
        let due: Vec<_> = reads.into_iter().filter(is_due).collect();
        if due.is_empty() {
            return;
        }
        let (client, account) = (&client.with_timeout(REVIEW_TIMEOUT), &self.account);
        let missing = &missing_account(client, account).await;
        let reviews = futures::stream::iter(due).map(|read| async move {
            let denial = if missing.is_some() { missing.clone() } else { denial(client, account, &read).await };
            (read, denial)
        });
        for (read, denial) in reviews.buffer_unordered(REVIEWS_AT_ONCE).collect::<Vec<_>>().await {
            let earlier = self.answers.get(&read).map_or(0, |answer| answer.refusals);
            let (refusals, lifetime) = match denial {
                Some(_) => (earlier.saturating_add(1), ASK_AGAIN.delay(earlier)),
                None => (0, RENEW_AFTER),
            };
            self.answers.insert(read, Answer { denial, refusals, asked, expires: asked + lifetime });
        }
    }

    /// Why a read is not allowed, if it is not. One that was not reviewed is not.
    pub(super) fn denial(&self, read: &Read) -> Option<Problem> {
        let unreviewed = || Some(Problem::new(Reason::Progressing, &read.kind, "access has not been checked"));
        self.answers.get(read).map_or_else(unreviewed, |answer| answer.denial.clone())
    }

    /// Extends the permit to cover the present answers. Gives whether it had lapsed.
    pub(super) fn renew_permit(&self) -> bool {
        let granted = self.answers.values().filter(|answer| answer.denial.is_none());
        let until = granted.map(|answer| answer.asked + GRANT_LIFETIME).min();
        let before = std::mem::replace(&mut *self.permit.0.lock(), until);
        before.is_some_and(|before| before <= Instant::now())
    }

    pub(super) fn next_review(&self) -> Option<Duration> {
        self.answers.values().map(|answer| answer.expires.saturating_duration_since(Instant::now())).min()
    }
}

/// A RoleBinding can outlive its ServiceAccount, and a review would still say yes.
async fn missing_account(client: &Client, account: &Key) -> Option<Problem> {
    let field = "spec.serviceAccountName";
    match client.api(&Kind::of::<ServiceAccount>()).metadata_only().get(account).await {
        Ok(Some(_)) => None,
        Ok(None) => Some(Problem::new(
            Reason::Forbidden,
            field,
            format!("the ServiceAccount {account} does not exist; create it"),
        )),
        Err(error) => Some(Problem::on_hub(field, &error)),
    }
}

async fn denial(client: &Client, account: &Key, read: &Read) -> Option<Problem> {
    let verb = if read.name.is_some() { "get" } else { "list" };
    let place = if read.namespace.is_empty() { String::new() } else { format!(" in {}", read.namespace) };
    let object =
        format!("{}{}{place}", read.kind, read.name.as_ref().map(|name| format!("/{name}")).unwrap_or_default());
    match is_allowed(client, account, read, verb).await {
        Ok(true) => None,
        Ok(false) => {
            let message = format!("the ServiceAccount {account} may not {verb} it; bind a role that allows that");
            Some(Problem::new(Reason::Forbidden, object, message))
        }
        Err(error) => Some(Problem::on_hub(object, &error)),
    }
}

async fn is_allowed(client: &Client, account: &Key, read: &Read, verb: &str) -> Result<bool, ApiError> {
    let Key { namespace, name } = account;
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {
            "user": format!("system:serviceaccount:{namespace}:{name}"),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}"), "system:authenticated"],
            "resourceAttributes": {
                "verb": verb, "group": read.kind.group, "version": read.kind.version, "resource": read.kind.plural,
                "namespace": read.namespace, "name": read.name,
            },
        },
    });
    let answer: Value = client.api(&Kind::of::<SubjectAccessReview>()).create("", &review).await?.decode()?;
    Ok(answer["status"]["allowed"] == true)
}
