//! Replicas go when the hub says so, and only then.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use serde_json::json;
use tests::Fault;

use super::*;
use crate::clusters::{any_object, east, holds, stays, west, widget_crd};

#[test]
fn whatever_a_rule_no_longer_wants_is_pruned_also_after_a_restart() -> Result<()> {
    let (fleet, spoke, dropped) = (Fleet::new("prune")?, east()?, west()?);
    let (ns, old) = (&fleet.ns, format!("{}-old", fleet.ns));
    ["kept", "deleted", "deselected", "while-down"].iter().try_for_each(|name| fleet.share(name, "1").map(drop))?;
    fleet.hub.apply_secret(ns, "s", "key", "1")?;
    fleet.add_spoke("east", spoke)?;
    fleet.add_spoke("west", dropped)?;
    let maps = json!({"apiVersion": "v1", "kind": MAP, "selector": {"matchLabels": {"share": "true"}}});
    fleet.set_rule(json!({"sources": [maps, named("v1", "Secret", &["s"])], "target": {"namespaces": [ns, old]}}))?;
    let controller = fleet.start()?;
    fleet.wait_for_reason("Synced")?;
    let kept = spoke.get(MAP, ns, "kept")?;

    fleet.hub.delete(MAP, ns, "deleted")?;
    fleet.patch(MAP, "deselected", json!({"metadata": {"labels": {"share": "false"}}}))?;
    spoke.wait_until_gone(MAP, ns, "deleted")?;
    spoke.wait_until_gone(MAP, ns, "deselected")?;

    controller.kill()?;
    fleet.hub.delete(MAP, ns, "while-down")?;
    fleet.patch(SPOKE, "west", json!({"metadata": {"labels": {"env": "dev"}}}))?;
    fleet.set_rule(json!({}))?;
    let _controller = fleet.start()?;
    let status = fleet.wait_for_reason("Synced")?;
    assert_eq!(status["inventory"], json!([{"apiVersion": "v1", "kind": MAP, "namespaces": [ns]}]));
    assert_eq!(status["spokes"].as_array().map(Vec::len), Some(1));
    let mut left = Vec::new();
    for (cluster, kind, namespace) in
        [spoke, dropped].iter().flat_map(|c| [(c, MAP, ns), (c, MAP, &old), (c, "Secret", ns), (c, "Secret", &old)])
    {
        left.extend(cluster.list(kind, namespace)?.into_iter().map(|object| object["metadata"].clone()));
    }
    assert_eq!(left, [kept["metadata"].clone()]);
    assert!(spoke.field("Namespace", "", &old, "/metadata/deletionTimestamp")?.is_null());
    Ok(())
}

#[test]
fn without_prune_replicas_stay_until_the_rule_goes() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("noprune")?, east()?);
    fleet.add_spoke("east", spoke)?;
    let _controller = fleet.synced(json!({"prune": false}))?;
    let replica = fleet.wait_for_value(spoke, "a", "1")?;
    fleet.set_rule(json!({"prune": false, "target": {"namespaces": [format!("{}-new", fleet.ns)]}}))?;
    fleet.wait_for_reason("Synced")?;
    stays(spoke, MAP, &replica)?;
    fleet.hub.delete(RULE, &fleet.ns, "rule")?;
    spoke.wait_until_gone(MAP, &fleet.ns, "a")
}

#[test]
fn a_replicated_namespace_is_deleted_only_with_prune_cascading() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("cascade")?, east()?);
    let (first, second) = (fleet.hub.new_namespace("cascade")?, fleet.hub.new_namespace("cascade")?);
    let is_terminating =
        |name: &str| anyhow::Ok(spoke.field("Namespace", "", name, "/metadata/deletionTimestamp")?.is_string());
    fleet.add_spoke("east", spoke)?;
    fleet.set_rule(json!({"sources": [named("v1", "Namespace", &[&first, &second])]}))?;
    let _controller = fleet.start_reading(fleet.hub.url(), &["namespaces"])?;
    fleet.wait_for_reason("Synced")?;
    fleet.set_rule(json!({"sources": [named("v1", "Namespace", &[&first])]}))?;
    fleet.wait_for_reason("Synced")?;
    fleet.hub.delete(RULE, &fleet.ns, "rule")?;
    fleet.hub.wait_until_gone(RULE, &fleet.ns, "rule")?;
    assert!(!is_terminating(&first)? && !is_terminating(&second)?);

    fleet.set_rule(json!({"pruneCascading": true, "sources": [named("v1", "Namespace", &[&first])]}))?;
    eventually_eq("the namespace's deletion", true, || is_terminating(&second))?;
    assert!(!is_terminating(&first)?);
    Ok(())
}

#[test]
fn no_failure_of_the_hub_prunes() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("errors")?, east()?);
    let proxy = Proxy::start(fleet.hub)?;
    fleet.add_spoke("east", spoke)?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({}))?;
    let controller = fleet.start_with(proxy.url(), &[])?;
    let replica = fleet.wait_for_value(spoke, "a", "1")?;
    fleet.wait_for_reason("Synced")?;
    let failing = |fault: Fault| {
        proxy.set_rule(move |request| if request.path.contains("/configmaps") { fault.clone() } else { Fault::None });
        proxy.cut();
    };

    proxy.go_down();
    stays(spoke, MAP, &replica)?;
    failing(Fault::status(403, "Forbidden"));
    fleet.wait_for_reason("ControllerForbidden")?;
    controller.kill()?;
    failing(Fault::Answer(404, "<html>no such page</html>".into()));
    let controller = fleet.start_with(proxy.url(), &[])?;
    fleet.wait_for_reason("KindNotServed")?;
    stays(spoke, MAP, &replica)?;

    // A list that wrongly comes back empty is caught by the live read.
    controller.kill()?;
    let version = fleet.share("version", "1")?["metadata"]["resourceVersion"].clone();
    let empty = json!({"kind": "ConfigMapList", "metadata": {"resourceVersion": version}, "items": []}).to_string();
    let is_list = |request: &tests::Seen| request.path.contains("/configmaps?") && !request.is_watch();
    proxy.set_rule(move |request| if is_list(request) { Fault::Answer(200, empty.clone()) } else { Fault::None });
    let _controller = fleet.start_with(proxy.url(), &[])?;
    fleet.wait_for(RULE, "rule", "Progressing", "does not confirm")?;
    assert_eq!(spoke.get(MAP, &fleet.ns, "a")?, replica);
    Ok(())
}

#[test]
fn a_retried_delete_is_decided_again_and_spares_a_source_that_came_back() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("retry")?, east()?);
    let to_hub = Proxy::start(fleet.hub)?;
    let to_spoke = fleet.add_proxied_spoke("east", spoke, json!({}))?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({}))?;
    let _controller = fleet.start_with(to_hub.url(), &[])?;
    let replica = fleet.wait_for_value(spoke, "a", "1")?;

    let (deletes, again) = (Arc::new(AtomicUsize::new(0)), Fleet { hub: fleet.hub, ns: fleet.ns.clone() });
    let (counted, to_hub) = (deletes.clone(), Arc::new(to_hub));
    let stalling = Arc::downgrade(&to_hub);
    to_spoke.set_rule(move |request| {
        if request.method != "DELETE" || counted.fetch_add(1, Ordering::Relaxed) > 0 {
            return Fault::None;
        }
        // The source comes back unseen by the controller's cache.
        stalling.upgrade().inspect(|proxy| proxy.stall_watches("/configmaps"));
        let _ = again.share("a", "2");
        Fault::status(500, "InternalError")
    });
    fleet.hub.delete(MAP, &fleet.ns, "a")?;
    fleet.wait_for(RULE, "rule", "Progressing", "does not confirm")?;
    to_hub.heal();
    assert_eq!(fleet.wait_for_value(spoke, "a", "2")?["metadata"]["uid"], replica["metadata"]["uid"]);
    assert_eq!(deletes.load(Ordering::Relaxed), 1);
    Ok(())
}

#[test]
fn a_stranger_that_took_a_replicas_place_unseen_is_neither_written_nor_deleted() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("swapped")?, east()?);
    let proxy = fleet.add_proxied_spoke("east", spoke, json!({}))?;
    ["pruned", "updated"].iter().try_for_each(|name| fleet.share(name, "1").map(drop))?;
    fleet.set_rule(json!({}))?;
    let _controller = fleet.start()?;
    fleet.wait_for_reason("Synced")?;

    proxy.stall_watches("");
    let swap = |name| spoke.delete(MAP, &fleet.ns, name).and_then(|_| spoke.create(&fleet.object("v1", MAP, name)));
    let (pruned, updated) = (swap("pruned")?, swap("updated")?);
    fleet.hub.delete(MAP, &fleet.ns, "pruned")?;
    fleet.share("updated", "2")?;
    eventually("the delete", || holds(proxy.seen().iter().any(|request| request.method == "DELETE")))?;
    fleet.wait_for_reason("Conflict")?;
    stays(spoke, MAP, &pruned)?;
    assert_eq!(spoke.get(MAP, &fleet.ns, "updated")?, updated);
    Ok(())
}

#[test]
fn deleting_a_source_kinds_crd_prunes_nothing() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("retired")?, east()?);
    let group = format!("{}.example.com", fleet.ns);
    let (version, kind) = (format!("{group}/v1"), format!("Widget.{group}"));
    [fleet.hub, spoke].iter().try_for_each(|cluster| cluster.install_crds(&[widget_crd(&group, &any_object())]))?;
    fleet.apply(&version, "Widget", "w", json!({}))?;
    // Keeps the CRD terminating, and so its kind served, after the source has gone.
    fleet.apply(&version, "Widget", "held", json!({"metadata": {"finalizers": ["example.com/hold"]}}))?;
    fleet.add_spoke("east", spoke)?;
    fleet.set_rule(json!({"sources": [named(&version, "Widget", &["w"])]}))?;
    let _controller = fleet.start_reading(fleet.hub.url(), &["widgets"])?;
    fleet.wait_for_reason("Synced")?;
    let replica = spoke.get(&kind, &fleet.ns, "w")?;

    fleet.hub.delete("CustomResourceDefinition", "", &format!("widgets.{group}"))?;
    fleet.wait_for_reason("SourceMissing")?;
    stays(spoke, &kind, &replica)?;
    fleet.patch(&kind, "held", json!({"metadata": {"finalizers": null}}))?;
    fleet.wait_for_reason("KindNotServed")?;
    stays(spoke, &kind, &replica)
}

#[test]
fn nothing_is_written_to_a_spoke_before_status_records_it() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("record")?, east()?);
    let proxy = Proxy::start(fleet.hub)?;
    let is_status = |request: &tests::Seen| request.path.contains("/replicationrules/rule/status");
    proxy.set_rule(move |request| if is_status(request) { Fault::status(500, "InternalError") } else { Fault::None });
    fleet.add_spoke("east", spoke)?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({}))?;
    let _controller = fleet.start_with(proxy.url(), &[])?;
    fleet.wait_for(SPOKE, "east", "Connected", "")?;
    eventually("a status write", || holds(proxy.seen().iter().any(is_status)))?;
    crate::clusters::stays_absent(spoke, MAP, &fleet.ns, "a")?;
    proxy.heal();
    fleet.wait_for_value(spoke, "a", "1").map(drop)
}

#[test]
fn a_new_api_version_whose_access_review_fails_prunes_nothing() -> Result<()> {
    let (fleet, spoke, kind) = (Fleet::new("version")?, east()?, "HorizontalPodAutoscaler");
    let proxy = Proxy::start(fleet.hub)?;
    let spec =
        json!({"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}});
    fleet.apply("autoscaling/v2", kind, "a", json!({"spec": spec}))?;
    fleet.add_spoke("east", spoke)?;
    fleet.set_rule(json!({"sources": [named("autoscaling/v1", kind, &["a"])]}))?;
    let _controller = fleet.start_reading(proxy.url(), &["horizontalpodautoscalers"])?;
    fleet.wait_for_reason("Synced")?;
    let replica = spoke.get(kind, &fleet.ns, "a")?;

    let is_review = |request: &tests::Seen| request.path.contains("/subjectaccessreviews");
    proxy.set_rule(move |request| if is_review(request) { Fault::status(500, "InternalError") } else { Fault::None });
    fleet.set_rule(json!({"sources": [named("autoscaling/v2", kind, &["a"])]}))?;
    fleet.wait_for(RULE, "rule", "Progressing", "on the hub")?;
    stays(spoke, kind, &replica)?;
    proxy.heal();
    fleet.wait_for_reason("Synced")?;
    assert_eq!(spoke.field(kind, &fleet.ns, "a", "/metadata/uid")?, replica["metadata"]["uid"]);
    Ok(())
}
