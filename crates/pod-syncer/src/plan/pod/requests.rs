//! What a host pod takes of its node, counted as the scheduler does.

use common::quantity::Quantity;
use serde::Deserialize;

use super::lifecycle::Progress;
use crate::plan::{
    marks,
    node::{Amounts, amounts},
    object::{Link, Meta, Object, Strings},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireRequests {
    metadata: Meta,
    spec: Spec,
    status: Progress,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    overhead: Strings,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Strings,
}

/// Only a pod that takes up room on a node links to it.
pub(crate) fn project(WireRequests { metadata, spec, status }: WireRequests) -> Object {
    let (mut total, mut peak) = (Amounts::new(), Amounts::new());
    for container in &spec.init_containers {
        let mut own = amounts(&container.resources.requests);
        if container.restart_policy == "Always" {
            add(&mut total, own);
        } else {
            let of_sidecars = own.keys().filter_map(|name| Some((name.clone(), *total.get(name)?))).collect();
            add(&mut own, of_sidecars);
            raise(&mut peak, own);
        }
    }
    for container in &spec.containers {
        add(&mut total, amounts(&container.resources.requests));
    }
    raise(&mut total, peak);
    total.extend(amounts(&spec.resources.requests));
    add(&mut total, amounts(&spec.overhead));
    total.insert("pods".into(), Quantity::from_millis(1000));

    let mut labels = metadata.labels;
    labels.retain(|key, _| key == marks::TENANT);
    let texts: Strings = total.into_iter().map(|(name, amount)| (name, amount.to_string())).collect();
    let meta = Meta { name: metadata.name, namespace: metadata.namespace, labels, ..Meta::default() };
    let node = Some(spec.node_name).filter(|name| !name.is_empty() && !status.is_finished()).map(Link::Node);
    Object::summarised(meta, &texts, node.into_iter().collect())
}

/// What these pods request, leaving out one tenant's: its own scheduler counts those.
pub(crate) fn taken_by_others<'a>(tenant_id: &str, pods: impl Iterator<Item = &'a Object>) -> Amounts {
    let mut total = Amounts::new();
    for pod in pods.filter(|pod| pod.label(marks::TENANT) != Some(tenant_id)) {
        add(&mut total, amounts(&pod.spec_or_default()));
    }
    total
}

fn add(total: &mut Amounts, more: Amounts) {
    for (name, amount) in more {
        let sum = total.entry(name).or_default();
        *sum = sum.checked_add(amount).unwrap_or(*sum);
    }
}

fn raise(total: &mut Amounts, floor: Amounts) {
    for (name, amount) in floor {
        let most = total.entry(name).or_default();
        *most = amount.max(*most);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::testing::wire;

    #[test]
    fn sidecars_add_up_and_init_containers_set_a_floor() {
        let wants = |cpu, memory, policy| json!({"restartPolicy": policy, "resources": {"requests": {"cpu": cpu, "memory": memory}}});
        let spec = json!({
            "initContainers": [wants("100m", "1Mi", "Always"), wants("2", "1Mi", "")],
            "containers": [wants("500m", "8Mi", ""), wants("500m", "8Mi", "")],
            "overhead": {"cpu": "50m"},
        });
        let theirs = project(wire(json!({"spec": spec})));
        let ours = project(wire(json!({"metadata": {"labels": {marks::TENANT: "us"}}, "spec": spec})));
        let expected = amounts(&marks::strings([("cpu", "2150m"), ("memory", "17Mi"), ("pods", "1")]));
        assert_eq!(taken_by_others("us", [&theirs, &ours].into_iter()), expected);
    }
}
