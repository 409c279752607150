//! Changes made on the spoke, and content that cannot be changed in place.

use anyhow::Result;
use serde_json::{Value, json};

use super::*;
use crate::clusters::{east, event, holds};

#[test]
fn edits_deletions_extra_keys_and_a_removed_label_are_undone() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("drift")?, east()?);
    let ns = &fleet.ns;
    fleet.add_spoke("east", spoke)?;
    let controller = fleet.synced(json!({}))?;
    let labels = spoke.field(MAP, ns, "a", "/metadata/labels")?;

    spoke.delete(MAP, ns, "a")?;
    fleet.wait_for_value(spoke, "a", "1")?;
    spoke.patch(MAP, ns, "a", &json!({"metadata": {"labels": {"flotilla.dev/hub": null}}}))?;
    eventually_eq("the label", labels, || spoke.field(MAP, ns, "a", "/metadata/labels"))?;
    spoke.patch(
        MAP,
        ns,
        "a",
        &json!({"metadata": {"annotations": {"theirs": "x"}}, "data": {"key": "2", "extra": "3"}}),
    )?;
    eventually_eq("the data", json!({"key": "1"}), || spoke.field(MAP, ns, "a", "/data"))?;
    assert_eq!(spoke.field(MAP, ns, "a", "/metadata/annotations/theirs")?, "x");
    eventually_eq("the repairs", 3.0, || controller.metric("flotilla_seed_sync_drift_repairs_total", &[]))
}

#[test]
fn a_fight_over_a_replica_pauses_repairs_and_names_the_rival() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("fight")?, east()?);
    fleet.add_spoke("east", spoke)?;
    let controller = fleet.synced(json!({}))?;

    let path = format!("{}?fieldManager=other-operator", spoke.path(MAP, &fleet.ns, "a")?);
    let edit =
        || spoke.request("PATCH", &path, Some(("application/merge-patch+json", &json!({"data": {"key": "theirs"}}))));

    eventually("a pause", || {
        edit()?;
        fleet
            .hub
            .events(&fleet.ns, "rule")
            .and_then(|events| holds(events.iter().any(|event| event["reason"] == "DriftFight")))
    })?;
    event(fleet.hub, &fleet.ns, "rule", "DriftFight", "other-operator")?;
    assert!(controller.metric("flotilla_seed_sync_drift_repairs_total", &[])? >= 5.0);
    fleet.wait_for_value(spoke, "a", "1")?;
    fleet.wait_for_reason("Synced").map(drop)
}

#[test]
fn an_immutable_secret_is_made_again_only_if_the_spoke_would_accept_the_new_one() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("immutable")?, east()?);
    let ns = &fleet.ns;
    let secret =
        |value: &str| fleet.apply("v1", "Secret", "s", json!({"immutable": true, "stringData": {"key": value}}));
    secret("one")?;
    fleet.add_spoke("east", spoke)?;
    fleet.set_rule(json!({"sources": [named("v1", "Secret", &["s"])]}))?;
    let controller = fleet.start()?;
    fleet.wait_for_reason("Synced")?;
    let first = spoke.get("Secret", ns, "s")?;

    spoke.apply_yaml(
        "",
        &format!(
            r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{name: {ns}}}
spec:
  matchConstraints:
    resourceRules: [{{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}}]
    namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {ns}}}}}
  validations: [{{expression: "false", messageExpression: "'no room for ' + string(object.data.key)"}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{name: {ns}}}
spec: {{policyName: {ns}, validationActions: [Deny]}}
"#
        ),
    )?;
    let probe = merged(fleet.object("v1", "Secret", "s"), json!({"data": {"key": "eA=="}}));
    eventually("the policy to apply", || {
        holds(spoke.create(&probe).is_err_and(|error| format!("{error:#}").contains("no room")))
    })?;
    // Stopped, so that it sees one change and not a deletion.
    controller.kill()?;
    fleet.hub.delete("Secret", ns, "s")?;
    let second = secret("planted-value")?;
    let controller = fleet.start()?;
    let status = fleet.wait_for_reason("Rejected")?;
    assert_eq!(spoke.get("Secret", ns, "s")?, first);
    event(fleet.hub, ns, "rule", "Rejected", "")?;
    let said = format!("{status} {:?} {} {}", fleet.hub.events(ns, "rule")?, controller.logs(), controller.metrics()?);
    assert!(!said.contains("planted-value") && !said.contains(second["data"]["key"].as_str().unwrap()));

    spoke.delete("ValidatingAdmissionPolicyBinding", "", ns)?;
    fleet.wait_for_reason("Synced")?;
    assert_eq!(spoke.field("Secret", ns, "s", "/data")?, second["data"]);
    Ok(())
}

#[test]
fn an_immutable_field_of_another_kind_is_rejected_and_others_carry_on() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("rejected")?, east()?);
    let deployment = |app: &str| {
        let template =
            json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        fleet.apply(
            "apps/v1",
            "Deployment",
            "d",
            json!({"spec": {"selector": {"matchLabels": {"app": app}}, "template": template}}),
        )
    };
    deployment("one")?;
    fleet.share("a", "1")?;
    fleet.add_spoke("east", spoke)?;
    fleet.set_rule(
        json!({"prune": false, "sources": [named("apps/v1", "Deployment", &["d"]), named("v1", MAP, &["a"])]}),
    )?;
    let _controller = fleet.start_reading(fleet.hub.url(), &["deployments"])?;
    fleet.wait_for_reason("Synced")?;
    let replica: Value = spoke.get("Deployment", &fleet.ns, "d")?;

    fleet.hub.delete("Deployment", &fleet.ns, "d")?;
    deployment("two")?;
    let status = fleet.wait_for(RULE, "rule", "Rejected", "immutable")?;
    assert_eq!(status["spokes"][0]["problems"][0]["object"], format!("Deployment.apps {}/d", fleet.ns));
    fleet.share("a", "2")?;
    fleet.wait_for_value(spoke, "a", "2")?;
    assert_eq!(spoke.get("Deployment", &fleet.ns, "d")?, replica);
    Ok(())
}

#[test]
fn a_key_that_the_spoke_keeps_putting_back_does_not_hold_up_an_update() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("injected")?, east()?);
    let (proxy, ns) = (fleet.add_proxied_spoke("east", spoke, json!({}))?, fleet.ns.clone());
    let _controller = fleet.synced(json!({}))?;

    // As under a mutating webhook, the patch that removes the key succeeds and changes nothing.
    let is_strip = |request: &tests::Seen| request.method == "PATCH" && !request.path.contains("force=true");
    proxy.set_rule(move |request| match is_strip(request).then(|| spoke.get(MAP, &ns, "a")) {
        Some(Ok(unchanged)) => tests::Fault::Answer(200, unchanged.to_string()),
        _ => tests::Fault::None,
    });
    spoke.patch(MAP, &fleet.ns, "a", &json!({"data": {"injected": "x"}}))?;
    eventually("a try to remove it", || holds(proxy.seen().iter().any(is_strip)))?;
    fleet.share("a", "2")?;
    assert_eq!(fleet.wait_for_value(spoke, "a", "2")?["data"]["injected"], "x");
    fleet.wait_for_reason("Synced")?;
    let writes = || proxy.seen().iter().filter(|request| request.method == "PATCH").count();
    let before = writes();
    tests::consistently(crate::clusters::A_WHILE, "nothing more is written", || holds(writes() == before))
}
