//! Decisions. Nothing here has a client, a clock or randomness; time comes in as an argument.

pub(crate) mod admission;
pub(crate) mod children;
pub(crate) mod choice;
pub(crate) mod drift;
#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod health;
pub(crate) mod inputs;
pub(crate) mod merge;
pub(crate) mod render;
pub(crate) mod revision;
pub(crate) mod rollout;
pub(crate) mod run;
pub(crate) mod scaling;
mod verdict;
pub(crate) mod view;

pub(crate) use verdict::{Reason, State, Verdict};

/// A short digest of JSON. Digests are stored in clusters, so the result must never change.
pub(crate) fn digest(value: &serde_json::Value) -> String {
    common::hash::sha256_hex(value.to_string().as_bytes()).chars().take(16).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn digests_are_stable_and_ignore_the_order_of_fields() {
        // printf '{"a":[1,"x"],"b":true}' | sha256sum
        let value = serde_json::from_str(r#"{"b": true, "a": [1, "x"]}"#).unwrap();
        assert_eq!(super::digest(&value), "c817ea2211dc960f");
    }
}
