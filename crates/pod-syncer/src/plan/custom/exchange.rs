//! What a copy remembers of our writes, so that fields which a schema prunes or fills in cause no further ones.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Body;
use crate::plan::{merge, object::digest};

/// Annotations share 256 KiB.
const SHAPE_LIMIT: usize = 32 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Exchange {
    /// The digest of the body that was last sent.
    sent: String,
    /// The names of its fields. Only those are removed again.
    shape: Value,
    /// The kinds and host names that it refers to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uses: Vec<(String, String)>,
    /// The digest of what the host did not take of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<String>,
    /// The digest of what the tenant did not take of the status.
    #[serde(rename = "refusedStatus", skip_serializing_if = "Option::is_none")]
    refused_status: Option<String>,
}

fn fingerprint(patch: &Map<String, Value>) -> Option<String> {
    (!patch.is_empty()).then(|| digest(patch))
}

impl Exchange {
    pub(crate) fn has_sent(&self, body: &Body) -> bool {
        self.sent == digest(&body.fields)
    }

    /// The record that goes with a write of `body`.
    pub(crate) fn sending(&self, body: &Body) -> Self {
        let mut shapes = [usize::MAX, 3, 2, 1].into_iter().map(|depth| merge::shape(&body.fields, depth));
        let shape = shapes.find(|shape| shape.to_string().len() <= SHAPE_LIMIT).unwrap_or_default();
        Self { sent: digest(&body.fields), shape, uses: body.uses.clone(), ..self.clone() }
    }

    fn difference(&self, body: &Body, stored: &Value) -> Map<String, Value> {
        // Only a whole list says that a field has left one of its items.
        match self.has_sent(body) {
            true => merge::patch(&body.fields, stored, &merge::shape(&body.fields, usize::MAX), merge::is_within),
            false => merge::patch(&body.fields, stored, &self.shape, Value::eq),
        }
    }

    /// The patch that the host's `stored` body needs; empty if it has all that it will take.
    pub(crate) fn body_changes(&self, body: &Body, stored: &Value) -> Map<String, Value> {
        let patch = self.difference(body, stored);
        if self.has_sent(body) && fingerprint(&patch) == self.refused { Map::new() } else { patch }
    }

    /// Notes what the host made of `body`.
    pub(crate) fn note_body(&mut self, body: &Body, stored: &Value) {
        self.refused = fingerprint(&self.difference(body, stored));
    }

    /// The patch that the tenant's `shown` status needs; empty if it has all that it will take.
    pub(crate) fn status_changes(&self, wanted: &Value, shown: &Value) -> Map<String, Value> {
        let patch = merge::exactly(wanted, shown);
        if Self::status_fingerprint(wanted, shown) == self.refused_status { Map::new() } else { patch }
    }

    /// Notes what the tenant made of a status, and says whether it took all of it.
    pub(crate) fn note_status(&mut self, wanted: &Value, shown: &Value) -> bool {
        self.refused_status = Self::status_fingerprint(wanted, shown);
        self.refused_status.is_none()
    }

    /// A removal that a default undid is the same patch as one that is due, so what is shown counts too.
    fn status_fingerprint(wanted: &Value, shown: &Value) -> Option<String> {
        let both_ways = [merge::exactly(wanted, shown), merge::exactly(shown, wanted)];
        (!both_ways[0].is_empty()).then(|| digest(&both_ways))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn body(spec: Value) -> Body {
        Body { fields: json!({"spec": spec}), uses: Vec::new() }
    }

    #[test]
    fn what_the_host_prunes_or_adds_is_not_sent_again_but_drift_is() {
        let wanted = body(json!({"size": 1, "pruned": true, "ports": [{"port": 80}]}));
        let mut stored = json!({"spec": {"size": 1, "added": "x", "ports": [{"port": 80, "protocol": "TCP"}]}});
        let mut exchange = Exchange::default().sending(&wanted);
        exchange.note_body(&wanted, &stored);
        assert!(exchange.body_changes(&wanted, &stored).is_empty());
        stored["spec"]["size"] = 2.into();
        assert_eq!(exchange.body_changes(&wanted, &stored)["spec"], json!({"size": 1, "pruned": true}));
    }

    #[test]
    fn a_field_that_the_tenant_removes_goes_also_from_a_list() {
        let exchange = Exchange::default().sending(&body(json!({"size": 1, "ports": [{"port": 80, "name": "a"}]})));
        let stored = json!({"spec": {"size": 1, "added": "x", "ports": [{"port": 80, "name": "a"}]}});
        let changes = exchange.body_changes(&body(json!({"ports": [{"port": 80}]})), &stored);
        assert_eq!(changes["spec"], json!({"size": null, "ports": [{"port": 80}]}));
    }

    #[test]
    fn a_large_map_is_remembered_by_its_name() {
        let data: Map<_, _> = (0..5000).map(|n| (format!("key-{n}"), n.into())).collect();
        assert_eq!(Exchange::default().sending(&body(json!({"data": data}))).shape, json!({"spec": {"data": 0}}));
    }

    #[test]
    fn a_status_default_in_the_tenant_is_left_but_another_value_is_not() {
        let (mut exchange, wanted) = (Exchange::default(), json!({"ready": true}));
        assert!(!exchange.note_status(&wanted, &json!({"ready": true, "phase": "New"})));
        assert!(exchange.status_changes(&wanted, &json!({"ready": true, "phase": "New"})).is_empty());
        assert!(!exchange.status_changes(&wanted, &json!({"ready": true, "phase": "Old"})).is_empty());
    }
}
