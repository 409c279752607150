//! Service account tokens: which ones a pod needs from its tenant, and when each is due again.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Source;
use crate::plan::{
    config::Summary,
    object::{Object, digest},
};

/// On a token Secret: for each key, when to refresh it.
const DUE: &str = "flotilla.dev/token-refresh";
/// On a token Secret: for each key, when it was issued and the digest of what we stored.
const ISSUED: &str = "flotilla.dev/token-issued";

const DEFAULT_LIFETIME: i64 = 3600;
/// No API server grants less. A tenant that claims to must not keep us busy.
const SHORTEST_LIFETIME: i64 = 600;
const LONGEST_WAIT: i64 = 24 * 3600;

pub(crate) fn token_purpose(pod_uid: &str) -> String {
    format!("token/{pod_uid}")
}

pub(crate) fn env_purpose(pod_uid: &str) -> String {
    format!("env/{pod_uid}")
}

/// The pod UID in the purpose of a token Secret or env ConfigMap.
pub(crate) fn attached_to(purpose: &str) -> Option<&str> {
    purpose.strip_prefix("token/").or(purpose.strip_prefix("env/"))
}

/// The Secret key of a projected volume's source.
pub(super) fn key(volume: &str, index: usize) -> String {
    format!("{volume}.{index}")
}

#[derive(Debug, PartialEq)]
pub(crate) struct Wanted {
    pub key: String,
    audience: Option<String>,
    pub lifetime: i64,
}

pub(crate) fn wanted(source: Source<'_>) -> Vec<Wanted> {
    let mut tokens = Vec::new();
    for volume in source.spec.volumes.iter().flatten() {
        for (index, projection) in volume.projected.iter().flat_map(|p| &p.sources).flatten().enumerate() {
            tokens.extend(projection.service_account_token.iter().map(|token| Wanted {
                key: key(&volume.name, index),
                audience: token.audience.clone().filter(|audience| !audience.is_empty()),
                lifetime: token.expiration_seconds.unwrap_or(DEFAULT_LIFETIME),
            }));
        }
    }
    tokens
}

impl Wanted {
    pub(crate) fn request(&self, pod: &Object) -> Value {
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {
            "audiences": self.audience.as_slice(),
            "expirationSeconds": self.lifetime,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.meta.name, "uid": pod.meta.uid},
        }})
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Issue {
    at: Timestamp,
    digest: String,
}

/// The bookkeeping on a pod's token Secret.
#[derive(Debug, Default)]
pub(crate) struct Schedule {
    due: BTreeMap<String, Timestamp>,
    issued: BTreeMap<String, Issue>,
}

impl Schedule {
    /// Keys whose token was changed or removed on the host are left out, and so are due at once.
    pub(crate) fn read(secret: &Object) -> Self {
        let text = |key| secret.annotation(key).unwrap_or_default();
        let issued: BTreeMap<String, Issue> = serde_json::from_str(text(ISSUED)).unwrap_or_default();
        let mut due: BTreeMap<String, Timestamp> = serde_json::from_str(text(DUE)).unwrap_or_default();
        let stored = secret.spec_or_default::<Summary>().data;
        due.retain(|key, _| issued.get(key).is_some_and(|issue| stored.get(key) == Some(&issue.digest)));
        Self { due, issued }
    }

    pub(crate) fn is_due(&self, token: &Wanted, now: Timestamp) -> bool {
        self.due.get(&token.key).is_none_or(|due| *due <= now)
    }

    pub(crate) fn next(&self, tokens: &[Wanted]) -> Option<Timestamp> {
        tokens.iter().filter_map(|token| self.due.get(&token.key)).min().copied()
    }

    pub(crate) fn oldest(&self) -> Option<Timestamp> {
        self.issued.values().map(|issue| issue.at).min()
    }

    /// Notes a new token, as it is stored. `jitter`, from 0 to 1, brings its refresh forward by up to a tenth.
    pub(crate) fn record(&mut self, key: &str, stored: &str, lifetime: i64, now: Timestamp, jitter: f64) {
        let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
        let wait = (lifetime.max(SHORTEST_LIFETIME) / 2).min(LONGEST_WAIT);
        let wait = SignedDuration::from_secs(wait - (wait as f64 * jitter / 10.0) as i64);
        self.due.insert(key.into(), now.checked_add(wait).unwrap_or(now));
        self.issued.insert(key.into(), Issue { at: now, digest: digest(&stored) });
    }

    pub(crate) fn annotations(&self) -> [(String, String); 2] {
        let (due, issued) = (serde_json::to_string(&self.due), serde_json::to_string(&self.issued));
        [(DUE.into(), due.unwrap_or_default()), (ISSUED.into(), issued.unwrap_or_default())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{config, object::Strings, testing::wire};

    fn token() -> Wanted {
        Wanted { key: "api.0".into(), audience: None, lifetime: 600 }
    }

    #[test]
    fn refresh_is_at_half_the_lifetime_or_a_day() {
        for (lifetime, jitter, wait) in [(600, 0.0, 300), (600, 1.0, 270), (i64::MAX, 0.0, 86_400), (-5, 0.0, 300)] {
            let mut schedule = Schedule::default();
            schedule.record("api.0", "dA==", lifetime, Timestamp::UNIX_EPOCH, jitter);
            assert_eq!(schedule.next(&[token()]).unwrap().as_second(), wait);
        }
    }

    #[test]
    fn a_token_that_was_changed_on_the_host_is_due() {
        let mut schedule = Schedule::default();
        schedule.record("api.0", "dA==", 600, Timestamp::UNIX_EPOCH, 0.0);
        let annotations = Strings::from(schedule.annotations());
        let is_due = |stored: &str, second| {
            let secret =
                config::project(wire(json!({"metadata": {"annotations": annotations}, "data": {"api.0": stored}})));
            Schedule::read(&secret).is_due(&token(), Timestamp::from_second(second).unwrap())
        };
        assert_eq!([is_due("dA==", 299), is_due("dA==", 300), is_due("eA==", 0)], [false, true, true]);
    }
}
