//! Objects for unit tests.

use jiff::Timestamp;
use proptest::collection::vec;
use proptest::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::binding::Item;
use crate::api::template::{Template, WireTemplate};

pub(crate) const NOW: &str = "2030-06-01T12:00:00Z";

pub(crate) fn now() -> Timestamp {
    NOW.parse().unwrap()
}

/// Midnight on a day of January 2024.
pub(crate) fn day(number: u8) -> String {
    format!("2024-01-{number:02}T00:00:00Z")
}

/// Decodes from text, as the watches do.
pub(crate) fn decode<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

/// Items for the clusters m1, m2, ... A null stands for a member without status.
pub(crate) fn items(statuses: &Value) -> Vec<Item> {
    let item = |(status, n)| decode(&json!({"clusterName": format!("m{n}"), "applied": true, "status": status}));
    statuses.as_array().unwrap().iter().zip(1..).map(item).collect()
}

/// A template at generation 2.
pub(crate) fn template(status: &Value) -> Template {
    let object = json!({"metadata": {"generation": 2}, "spec": {"type": "LoadBalancer"}, "status": status});
    decode::<WireTemplate>(&object).into()
}

/// Any small JSON value whose keys and texts match the regular expression `words`.
pub(crate) fn any_json(words: &'static str) -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        any::<i16>().prop_map(|whole| Value::from(f64::from(whole) + 0.25)),
        words.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            vec((words, inner), 0..4).prop_map(Value::from_iter)
        ]
    })
}
