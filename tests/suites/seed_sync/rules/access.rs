//! Who may copy what, and to where.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::clusters::{east, holds, stays, stays_absent};

fn names(cluster: &Cluster, kind: &str, namespace: &str) -> Result<Value> {
    Ok(cluster.list(kind, namespace)?.iter().map(|object| object["metadata"]["name"].clone()).collect())
}

#[test]
fn a_rule_copies_only_what_its_service_account_may_read() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("reader")?, east()?);
    let ns = &fleet.ns;
    ["open", "closed"].iter().try_for_each(|name| fleet.share(name, "1").map(drop))?;
    fleet.let_read(
        "reader",
        &json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"], "resourceNames": ["open"]}]),
    )?;
    fleet.add_spoke("east", spoke)?;
    let as_reader =
        |name: &str| json!({"serviceAccountName": "reader", "sources": [named("v1", MAP, &["open", name])]});
    fleet.set_rule(as_reader("closed"))?;
    let _controller = fleet.start()?;
    fleet.wait_for(RULE, "rule", "Forbidden", "reader does not exist")?;
    assert_eq!(names(spoke, MAP, ns)?, json!([]));

    fleet.add_account("reader")?;
    fleet.wait_for_value(spoke, "open", "1")?;
    fleet
        .set_named_rule("guess", merged(as_reader("absent"), json!({"target": {"namespaces": [format!("{ns}-x")]}})))?;
    fleet.set_named_rule("sweep", json!({"serviceAccountName": "reader"}))?;
    let existing = fleet.wait_for(RULE, "rule", "Forbidden", "may not get")?;
    let missing = fleet.wait_for(RULE, "guess", "Forbidden", "may not get")?;
    let shown = |status: &Value| json!([status["conditions"][0]["message"], status["summary"]["sources"]]).to_string();
    assert_eq!(
        shown(&existing).replace("closed", "absent"),
        shown(&missing),
        "a denial tells whether the source exists"
    );
    assert_eq!(fleet.wait_for(RULE, "sweep", "Forbidden", "may not list")?["summary"]["sources"], 0);
    assert_eq!(names(spoke, MAP, ns)?, json!(["open"]));
    Ok(())
}

#[test]
fn a_revoked_right_freezes_the_replicas_until_it_is_back() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("revoked")?, east()?);
    fleet.add_spoke("east", spoke)?;
    ["edited", "deleted"].iter().try_for_each(|name| fleet.share(name, "1").map(drop))?;
    fleet.set_rule(json!({}))?;
    let _controller = fleet.start()?;
    fleet.wait_for_reason("Synced")?;

    fleet.let_read("default", &json!([]))?;
    // A grant is reviewed again only after 45 s, which leaves too little of the usual deadline.
    tests::eventually_within(std::time::Duration::from_secs(100), "the review", || fleet.wait_for_reason("Forbidden"))?;
    fleet.share("edited", "2")?;
    fleet.hub.delete(MAP, &fleet.ns, "deleted")?;
    stays(spoke, MAP, &fleet.wait_for_value(spoke, "edited", "1")?)?;
    spoke.get(MAP, &fleet.ns, "deleted")?;

    fleet.let_read("default", &json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]))?;
    fleet.wait_for_value(spoke, "edited", "2")?;
    spoke.wait_until_gone(MAP, &fleet.ns, "deleted")
}

#[test]
fn roles_and_one_cluster_wide_right_are_all_that_the_hub_must_grant() -> Result<()> {
    let (fleet, spoke, user) = (Fleet::new("least")?, east()?, User::new_limited()?);
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    fleet.hub.grant(&user, "", &json!([rule("authorization.k8s.io", &["subjectaccessreviews"], &["create"])]))?;
    fleet.hub.grant(
        &user,
        &fleet.ns,
        &json!([
            rule("flotilla.dev", &["replicationrules", "spokeclusters"], &["get", "list", "watch", "patch"]),
            rule("flotilla.dev", &["replicationrules/status", "spokeclusters/status"], &["patch"]),
            rule("", &["secrets", "configmaps"], &["get", "list", "watch"]),
            rule("", &["serviceaccounts"], &["get"]),
        ]),
    )?;
    let spawn = |more: &[&str]| {
        Binary::spawn(
            "seed-sync",
            fleet.hub.url(),
            &user,
            &[&["--mode=rules", "--namespaces", &fleet.ns], more].concat(),
        )
    };
    let unnamed = spawn(&[])?;
    eventually("readiness to name the cure", || holds(unnamed.probe("/readyz")?.1.contains("--hub-id")))?;
    unnamed.kill()?;

    fleet.add_spoke("east", spoke)?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({}))?;
    let controller = spawn(&["--hub-id=main"])?;
    controller.wait_until_ready()?;
    assert_eq!(fleet.wait_for_value(spoke, "a", "1")?["metadata"]["labels"]["flotilla.dev/hub"], "main");
    fleet.hub.delete(RULE, &fleet.ns, "rule")?;
    fleet.hub.wait_until_gone(RULE, &fleet.ns, "rule")?;
    assert_eq!(spoke.find(MAP, &fleet.ns, "a")?, None);
    Ok(())
}

#[test]
fn the_hubs_credentials_are_never_swept_up() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("credentials")?, east()?);
    let ns = &fleet.ns;
    fleet.add_spoke("east", spoke)?;
    fleet.hub.apply_secret(ns, "plain", "key", "1")?;
    fleet.hub.apply_secret(ns, "no-spoke-yet", "any-key", &User::new_admin()?.kubeconfig(spoke.url()))?;
    fleet.apply("v1", "Secret", "capi", json!({"type": "cluster.x-k8s.io/secret"}))?;
    let annotations = json!({"kubernetes.io/service-account.name": "default"});
    fleet.apply(
        "v1",
        "Secret",
        "token",
        json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": annotations}}),
    )?;
    fleet.share("kube-root-ca.crt", "1")?;
    let all = |kind| json!({"apiVersion": "v1", "kind": kind, "selector": {}});
    fleet.set_rule(json!({"sources": [all("Secret"), all(MAP)]}))?;
    let _controller = fleet.start()?;
    fleet.wait_for_reason("Synced")?;
    assert_eq!((names(spoke, "Secret", ns)?, names(spoke, MAP, ns)?), (json!(["plain"]), json!([])));

    fleet.declare_spoke("later", json!({"suspend": true, "kubeconfigSecretRef": {"name": "plain"}}))?;
    spoke.wait_until_gone("Secret", ns, "plain")?;
    fleet.set_rule(json!({"sources": [named("v1", "Secret", &["capi", "east-kubeconfig", "token"])]}))?;
    fleet.wait_for(RULE, "rule", "InvalidRule", "never copied")?;
    eventually_eq("the named Secrets", json!(["capi", "east-kubeconfig"]), || names(spoke, "Secret", ns))?;
    stays_absent(spoke, "Secret", ns, "token")
}

#[test]
fn a_spoke_serves_other_namespaces_only_as_far_as_it_allows() -> Result<()> {
    let (fleet, platform, spoke) = (Fleet::new("tenant")?, Fleet::new("platform")?, east()?);
    let (ns, barred) = (&fleet.ns, format!("{}-barred", fleet.ns));
    platform.add_spoke("east", spoke)?;
    fleet.share("a", "1")?;
    fleet.hub.apply_secret(ns, "s", "key", "1")?;
    fleet.set_rule(json!({
        "sources": [named("v1", MAP, &["a"]), named("v1", "Secret", &["s"])],
        "spokes": {"names": ["east"], "namespaces": [platform.ns]}, "target": {"namespaces": [ns, barred]},
    }))?;
    let _controller = fleet.start_with(fleet.hub.url(), &["--namespaces", &format!("{ns},{}", platform.ns)])?;
    platform.wait_for(SPOKE, "east", "Connected", "")?;
    fleet.wait_for(RULE, "rule", "Forbidden", "allowedRuleNamespaces")?;
    stays_absent(spoke, "Namespace", "", ns)?;

    platform
        .declare_spoke("east", json!({"allowedRuleNamespaces": [ns], "allow": {"kinds": [MAP], "namespaces": [ns]}}))?;
    let replica = fleet.wait_for_value(spoke, "a", "1")?;
    fleet.wait_for(RULE, "rule", "Forbidden", "spec.allow.")?;
    assert_eq!((spoke.find("Secret", ns, "s")?, spoke.find("Namespace", "", &barred)?), (None, None));

    platform.declare_spoke("east", json!({}))?;
    fleet.wait_for(RULE, "rule", "Forbidden", "allowedRuleNamespaces")?;
    fleet.share("a", "2")?;
    stays(spoke, MAP, &replica)
}

#[test]
fn a_role_in_the_target_namespace_is_all_that_a_spoke_must_grant() -> Result<()> {
    let (fleet, spoke, user) = (Fleet::new("narrow")?, east()?, User::new_limited()?);
    let ns = &fleet.ns;
    spoke.ensure_namespace(ns)?;
    let verbs = ["get", "list", "watch", "create", "patch", "delete"];
    spoke.grant(&user, ns, &json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]))?;
    fleet.declare_spoke("east", json!({}))?;
    fleet.set_kubeconfig("east", &user.kubeconfig(spoke.url()))?;
    let _controller = fleet.synced(json!({}))?;
    assert_eq!(fleet.wait_for(SPOKE, "east", "Connected", "")?["clusterID"], Value::Null);
    spoke.delete(MAP, ns, "a")?;
    fleet.wait_for_value(spoke, "a", "1")?;

    // A namespace that we could never list holds nothing of ours, so it does not hold up the deletion.
    fleet.set_rule(json!({"target": {"namespaces": [ns, "default"]}}))?;
    fleet.wait_for(RULE, "rule", "ControllerForbidden", "cannot list")?;
    fleet.hub.delete(RULE, ns, "rule")?;
    fleet.hub.wait_until_gone(RULE, ns, "rule")?;
    assert_eq!(spoke.find(MAP, ns, "a")?, None);
    Ok(())
}
