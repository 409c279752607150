//! One worked example for each kind, and the edges of the shared steps. Templates are at generation 2.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::plan::fixtures::{NOW, any_json, day, items, now, template};

mod builtin;
mod third_party;

fn attempt(kind: &str, old: &Value, members: &Value, awaits_clusters: bool) -> Result<Value, RuleError> {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    let (family, rule) = find(&TypeName { api_version: api_version.into(), kind: kind.into() }).unwrap();
    let input = Input { template: &template(old), items: &items(members), awaits_clusters, now: now() };
    Ok(rule.aggregate(family, input)?.unwrap_or_default())
}

/// The status for a template with the status `old`. A null stands for no status, here and among the members.
fn update(kind: &str, old: Value, members: Value) -> Value {
    attempt(kind, &old, &members, false).unwrap()
}

fn aggregate(kind: &str, members: Value) -> Value {
    update(kind, Value::Null, members)
}

/// `fields`, from a member that has observed the template's generation.
fn current(mut fields: Value) -> Value {
    json_patch::merge(&mut fields, &json!({"generation": 7, "observedGeneration": 7, "resourceTemplateGeneration": 2}));
    fields
}

fn holds(kind: &str) -> Value {
    json!({"type": kind, "status": "True"})
}

fn stamped(kind: &str, reason: &str, message: &str) -> Value {
    json!({
        "type": kind, "status": "True", "reason": reason, "message": message,
        "lastProbeTime": NOW, "lastTransitionTime": NOW,
    })
}

fn kinds() -> impl Iterator<Item = (Family, String)> {
    all().flat_map(|(family, rule)| rule.kinds.iter().map(move |kind| (family, format!("{} {kind}", rule.api_version))))
}

#[test]
fn the_manual_lists_every_kind() {
    let manual = include_str!("../../../../../docs/rb-status-kinds.md");
    for (_, kind) in kinds() {
        let (api_version, kind) = kind.split_once(' ').unwrap();
        let is_row = |line: &str| line.starts_with(&format!("| `{api_version}` |")) && line.contains(kind);
        assert!(manual.lines().any(is_row), "{api_version} {kind}");
    }
    let count = |wanted| kinds().filter(|(family, _)| *family == wanted).count();
    assert_eq!((count(Family::BuiltIn), count(Family::ThirdParty)), (13, 26));
}

#[test]
fn each_counter_is_summed_by_itself() {
    let daemons = "currentNumberScheduled desiredNumberScheduled updatedNumberScheduled numberAvailable \
                   numberUnavailable numberMisscheduled numberReady";
    let replicas = |more: &str| format!("replicas readyReplicas availableReplicas updatedReplicas {more}");
    for (kind, counters) in [
        ("apps/v1 Deployment", replicas("unavailableReplicas")),
        ("apps/v1 ReplicaSet", "replicas readyReplicas availableReplicas".into()),
        ("apps/v1 StatefulSet", replicas("currentReplicas")),
        ("apps/v1 DaemonSet", daemons.into()),
        ("batch/v1 Job", "active succeeded failed".into()),
        ("policy/v1 PodDisruptionBudget", "currentHealthy desiredHealthy expectedPods disruptionsAllowed".into()),
        ("autoscaling/v2 HorizontalPodAutoscaler", "currentReplicas desiredReplicas".into()),
        ("apps.kruise.io/v1alpha1 CloneSet", replicas("updatedReadyReplicas expectedUpdatedReplicas")),
        ("apps.kruise.io/v1alpha1 DaemonSet", daemons.into()),
        ("apps.kruise.io/v1alpha1 UnitedDeployment", replicas("unavailableReplicas")),
        ("apps.kruise.io/v1alpha1 SidecarSet", "matchedPods updatedPods readyPods".into()),
        ("apps.kruise.io/v1alpha1 BroadcastJob", "active succeeded failed desired".into()),
        ("apps.kruise.io/v1beta1 StatefulSet", replicas("currentReplicas updatedReadyReplicas")),
        (
            "batch.volcano.sh/v1alpha1 Job",
            "minAvailable pending running succeeded failed terminating unknown retryCount".into(),
        ),
        ("helm.toolkit.fluxcd.io/v2beta1 HelmRelease", "failures installFailures upgradeFailures".into()),
        ("kubeflow.org/v1 Notebook", "readyReplicas".into()),
        (
            "ray.io/v1 RayCluster",
            ["ready", "available", "desired", "min", "max"].map(|s| format!("{s}WorkerReplicas")).join(" "),
        ),
        ("ray.io/v1 RayService", "numServeEndpoints".into()),
        ("sparkoperator.k8s.io/v1beta2 SparkApplication", "executionAttempts submissionAttempts".into()),
    ] {
        let counts = |unit: i64| counters.split(' ').zip(1..).map(|(name, n)| (name, n * unit)).collect::<Value>();
        let status = update(kind, counts(3), json!([counts(1), null, {}, counts(100)]));
        let summed: Value = counters.split(' ').map(|name| (name, status[name].clone())).collect();
        assert_eq!(summed, counts(101), "{kind}");
    }
}

#[test]
fn the_generation_advances_only_when_every_scheduled_cluster_has_observed_it() {
    let member = |own, observed, template| json!({"generation": own, "observedGeneration": observed, "resourceTemplateGeneration": template});
    let has_rule = |rule: &Rule| rule.steps.iter().any(|step| matches!(step, Step::Generation));
    let rules: Vec<_> = all().filter(|(_, rule)| has_rule(rule)).collect();
    assert_eq!(rules.iter().map(|(_, rule)| rule.kinds.len()).sum::<usize>(), 15);
    for (family, rule) in rules {
        let kind = format!("{} {}", rule.api_version, rule.kinds[0]);
        let observed = |members: Value, awaits| {
            attempt(&kind, &json!({"observedGeneration": 1}), &members, awaits).unwrap()["observedGeneration"].take()
        };
        assert_eq!(observed(json!([member(9, 9, 2), member(1, 1, 2)]), false), 2, "{kind}");
        assert_eq!(observed(json!([]), false), 2, "{kind}");
        assert_eq!(observed(json!([]), true), 1, "{kind}");
        assert_eq!(observed(json!([member(9, 9, 2)]), true), 1, "{kind}");
        assert_eq!(observed(json!([member(9, 9, 2), null]), false), 1, "{kind}");
        assert_eq!(observed(json!([member(9, 8, 2)]), false), 1, "{kind}");
        assert_eq!(observed(json!([member(1, 1, 1)]), false), 1, "{kind}");
        let (ahead, unset) = if family == Family::BuiltIn { (2, Value::Null) } else { (1, json!(0)) };
        assert_eq!(observed(json!([member(1, 1, 3)]), false), ahead, "{kind}");
        assert_eq!(aggregate(&kind, json!([null]))["observedGeneration"], unset, "{kind}");
    }
}

#[test]
fn a_wrongly_typed_field_names_the_cluster_and_the_field() {
    for (kind, status, field) in [
        ("apps/v1 Deployment", json!({"replicas": "3"}), "replicas"),
        ("apps/v1 Deployment", json!({"generation": true}), "generation"),
        ("batch/v1 CronJob", json!({"lastScheduleTime": "noon"}), "lastScheduleTime"),
        ("apps.kruise.io/v1alpha1 CloneSet", json!({"replicas": "many"}), "replicas"),
        ("ray.io/v1 RayCluster", json!({"desiredCPU": "lots"}), "desiredCPU"),
    ] {
        let error = attempt(kind, &Value::Null, &json!([{}, status]), false).unwrap_err().to_string();
        assert!(error.starts_with(&format!("the status from cluster m2 is invalid: {field}")), "{error}");
    }
}

const WORDS: &str = "conditions|type|status|True|Failed|Complete|Running|phase|state|active|replicas|replicaStatuses|\
                     Worker|containerState|running|loadBalancer|ingress|taskStatusCount|activeServiceStatus|\
                     applicationStatuses|rulecount|startTime|2024-01-01T00:00:00Z|desiredCPU|artifact|";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_status_causes_a_panic_and_every_result_is_a_fixed_point(
        members in vec(vec((WORDS, any_json(WORDS)), 0..4).prop_map(Value::from_iter), 0..4),
    ) {
        let members = Value::from(members);
        for (_, kind) in kinds() {
            if let Ok(first) = attempt(&kind, &Value::Null, &members, false) {
                prop_assert_eq!(attempt(&kind, &first, &members, false).unwrap(), first, "{}", kind);
            }
        }
    }
}
