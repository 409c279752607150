//! Turns a binding's Works into the items of its `status.aggregatedStatus`.

use crate::api::Identity;
use crate::api::binding::Item;
use crate::api::work::{Manifest, Work};

/// Karmada keeps each member cluster's Works in a namespace of this prefix and the cluster's name.
const EXECUTION_SPACE_PREFIX: &str = "karmada-es-";
const UNKNOWN_HEALTH: &str = "Unknown";

#[derive(Debug, Default)]
pub(crate) struct Collected {
    /// Sorted by cluster.
    pub(crate) items: Vec<Item>,
    /// A sentence for each malformed Work.
    pub(crate) problems: Vec<String>,
}

pub(crate) fn collect<'a>(template: &Identity, works: impl IntoIterator<Item = &'a Work>) -> Collected {
    let mut works: Vec<_> = works.into_iter().filter(|work| !work.deleting).collect();
    works.sort_unstable_by_key(|work| (&work.namespace, &work.name));
    let mut collected = Collected::default();
    for work in works {
        let Some(cluster) = work.namespace.strip_prefix(EXECUTION_SPACE_PREFIX) else {
            collected.problems.push(format!(
                "Work {}/{} is ignored because its namespace is not {EXECUTION_SPACE_PREFIX}CLUSTER; \
                 delete it or remove its permanent-id label",
                work.namespace, work.name
            ));
            continue;
        };
        let mut item = Item { cluster_name: cluster.into(), health: UNKNOWN_HEALTH.into(), ..Item::default() };
        match (find_manifest(work, template), &work.applied) {
            (Err(problem), _) => {
                item.applied_message = format!("Work {}/{} {problem}; correct or delete it", work.namespace, work.name);
                collected.problems.push(item.applied_message.clone());
            }
            (Ok(_), Err(message)) => item.applied_message = message.to_string(),
            (Ok(manifest), Ok(())) => {
                item.applied = true;
                if let Some(report) = &manifest.report {
                    item.status = report.status.clone();
                    item.health = report.health.to_string();
                }
            }
        }
        collected.items.push(item);
    }
    collected
}

fn find_manifest<'a>(work: &'a Work, template: &Identity) -> Result<&'a Manifest, String> {
    let manifests = work.manifests.as_ref().map_err(|problem| format!("cannot be read: {problem}"))?;
    let found = manifests.iter().find(|manifest| manifest.identity == *template);
    found.ok_or_else(|| format!("has no manifest for {template} in spec.workload.manifests"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::Scope;
    use crate::api::work::WireWork;
    use crate::plan::fixtures::decode;

    fn manifest(name: &str) -> Value {
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": name}})
    }

    fn entry(ordinal: u8, status: Value) -> Value {
        let identifier = json!({
            "ordinal": ordinal, "group": "apps", "version": "v1", "kind": "Deployment", "namespace": "shop", "name": "web",
        });
        json!({"identifier": identifier, "status": status, "health": "Healthy"})
    }

    fn work(cluster: &str) -> Value {
        json!({
            "metadata": {"namespace": format!("karmada-es-{cluster}"), "name": "w"},
            "spec": {"workload": {"manifests": [manifest("web")]}},
            "status": {"conditions": [{"type": "Applied", "status": "True", "message": "fine"}]},
        })
    }

    fn collected(works: &[Value]) -> (Value, Vec<String>) {
        let works: Vec<Work> = works.iter().map(|work| decode::<WireWork>(work).into()).collect();
        let Collected { items, problems } = collect(&Identity::of(&manifest("web")).unwrap(), &works);
        (json!(items), problems)
    }

    #[test]
    fn items_follow_the_applied_condition_and_sort_bytewise() {
        let (mut silent, mut refused, mut reported, mut leaving) = (work("m2"), work("m10"), work("m1"), work("m0"));
        silent["status"] = json!({});
        refused["status"] = json!({
            "conditions": [{"type": "Applied", "status": "Unknown", "message": "denied"}],
            "manifestStatuses": [entry(0, json!({"stale": true}))],
        });
        reported["status"]["manifestStatuses"] = json!([entry(0, json!({"n": 1, "none": null}))]);
        leaving["metadata"]["deletionTimestamp"] = json!("2024-01-01T00:00:00Z");
        let expected = json!([
            {"clusterName": "m1", "applied": true, "health": "Healthy", "status": {"n": 1, "none": null}},
            {"clusterName": "m10", "appliedMessage": "denied", "health": "Unknown"},
            {"clusterName": "m2", "health": "Unknown"},
            {"clusterName": "m3", "applied": true, "health": "Unknown"},
        ]);
        assert_eq!(collected(&[silent, work("m3"), reported, leaving, refused]), (expected, vec![]));
    }

    #[test]
    fn an_entry_must_match_the_manifest_by_position_and_by_name() {
        let mut work = work("m1");
        work["spec"]["workload"]["manifests"] = json!([{"metadata": 7}, manifest("other"), manifest("web")]);
        let mut entries = vec![entry(0, json!({"wrong": "ordinal"}))];
        for field in ["group", "version", "kind", "namespace", "name"] {
            let mut near_miss = entry(2, json!({"wrong": field}));
            near_miss["identifier"][field] = json!("x");
            entries.push(near_miss);
        }
        entries.extend([entry(2, json!({"right": true})), entry(2, json!({"wrong": "second"}))]);
        work["status"]["manifestStatuses"] = entries.into();
        assert_eq!(collected(&[work]).0[0]["status"], json!({"right": true}));
    }

    #[test]
    fn a_work_that_does_not_decode_still_has_an_item() {
        let mut broken = work("m1");
        broken["status"]["conditions"] = json!(7);
        broken["metadata"]["labels"] = json!({Scope::Cluster.id_label(): "id"});
        let error = common::json::decode_value::<WireWork>(&broken).err().unwrap();
        let work = Work::from(&common::Invalid { meta: decode(&broken["metadata"]), error });
        assert_eq!(Scope::ALL.map(|scope| work.ids.get(scope)), [None, Some("id")]);
        let item = &collect(&Identity::default(), [&work]).items[0];
        assert!(!item.applied && item.applied_message.starts_with("Work karmada-es-m1/w cannot be read"));
    }

    #[test]
    fn malformed_works_are_reported_and_the_others_served() {
        let (mut empty, mut astray) = (work("m1"), work("m2"));
        empty["spec"] = json!({});
        astray["metadata"]["namespace"] = json!("m2");
        let (items, problems) = collected(&[empty, astray, work("m3")]);
        assert!(problems[0].starts_with("Work karmada-es-m1/w has no manifest for apps/v1 Deployment shop/web"));
        assert!(problems[1].starts_with("Work m2/w is ignored"));
        let expected = json!([
            {"clusterName": "m1", "appliedMessage": problems[0], "health": "Unknown"},
            {"clusterName": "m3", "applied": true, "health": "Unknown"},
        ]);
        assert_eq!(items, expected);
    }
}
