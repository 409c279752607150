//! PodDisruptionBudgets. The host cannot see a workload's scale, so it is given the number that the tenant worked out.

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudgetSpec as Spec, PodDisruptionBudgetStatus as Status},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{
    labels::{self, Namespaces},
    marks::Identity,
    object::Object,
    refusal::Refusal,
};

/// How many pods must stay healthy. `None` until the tenant's controller has seen this generation.
fn floor(tenant: &Object, min_available: Option<IntOrString>) -> Option<i32> {
    let status: Status = tenant.status();
    let healthy = status.current_healthy.unwrap_or_default();
    match min_available {
        Some(IntOrString::Int(count)) => Some(count),
        // A tenant that cannot work the number out allows no eviction.
        _ if status.conditions.iter().flatten().any(|condition| condition.reason == "SyncFailed") => Some(i32::MAX),
        _ if status.observed_generation.is_none_or(|seen| seen < tenant.meta.generation) => None,
        // Nor does it for pods that have no controller, and so no scale.
        _ if status.expected_pods.unwrap_or_default() == 0 && healthy > 0 => Some(healthy),
        _ => Some(status.desired_healthy.unwrap_or_default()),
    }
}

/// The spec of the copy, without `minAvailable` while that is not known. Every field is named.
pub(crate) fn translate(identity: &Identity, tenant: &Object) -> Result<Spec, Refusal> {
    let Spec { min_available, max_unavailable: _, selector, unhealthy_pod_eviction_policy } = tenant.spec()?;
    let scope = || Namespaces::One(&tenant.meta.namespace);
    Ok(Spec {
        min_available: floor(tenant, min_available).map(IntOrString::Int),
        max_unavailable: None,
        selector: selector.map(|selector| labels::pod_selector(identity, &selector, scope())),
        unhealthy_pod_eviction_policy,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::{
        marks,
        object::to_json,
        testing::{identity, object},
    };

    fn translated(spec: Value, status: Value) -> Value {
        let budget = object(json!({"metadata": {"generation": 2}, "spec": spec, "status": status}));
        to_json(&translate(&identity(), &budget).unwrap())
    }

    #[test]
    fn the_host_keeps_as_many_pods_as_the_tenant_would() {
        let status = |seen, expected, desired| json!({"observedGeneration": seen, "expectedPods": expected, "desiredHealthy": desired, "currentHealthy": 5});
        let failed = json!({"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        for (spec, status, expected) in [
            (json!({"minAvailable": 3}), json!({}), json!({"minAvailable": 3})),
            (json!({"minAvailable": "50%"}), status(2, 8, 4), json!({"minAvailable": 4})),
            (json!({"maxUnavailable": 1}), status(2, 8, 7), json!({"minAvailable": 7})),
            (json!({"maxUnavailable": 1}), status(1, 8, 7), json!({})),
            (json!({"maxUnavailable": 1}), status(2, 0, 0), json!({"minAvailable": 5})),
            (json!({"maxUnavailable": 1}), json!({"conditions": [failed]}), json!({"minAvailable": i32::MAX})),
        ] {
            assert_eq!(translated(spec, status), expected);
        }
    }

    #[test]
    fn an_empty_selector_covers_one_namespace_of_one_tenant() {
        let scope = json!({"matchLabels": {marks::TENANT: identity().id, marks::NAMESPACE: "shop"}});
        assert_eq!(translated(json!({"selector": {}}), json!({})), json!({"selector": scope}));
    }
}
