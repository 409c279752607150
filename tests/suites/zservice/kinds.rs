//! Long-running Pods, and switches between kinds.

use anyhow::Result;
use serde_json::{Value, json};
use tests::json::uid_of;
use tests::{condition, eventually_eq};

use crate::support::{Site, stays};

const SELECTED_KIND: &str = "/spec/selector/zelda.io~1kind";

#[test]
fn a_pod_is_replaced_on_a_new_render_but_only_by_one_that_the_server_accepts() -> Result<()> {
    let mut site = Site::start()?;
    site.ready_service("web", "{kind: Pod, image: 'app:1'}")?;
    let first = site.get("Pod", "web")?;
    site.service("web", "{kind: Pod, image: 'app:2', overrides: {spec: {dnsPolicy: Nonsense}}}")?;
    site.wait_for_stall("web", "InvalidSpec", &["Pod web", "dnsPolicy"])?;
    site.ready_service("web", "{kind: Pod, image: 'app:1', ports: [{port: 80}]}")?;
    site.patch("Pod", "web", "metadata: {labels: null, annotations: null}")?;
    site.wait_for_field("Pod", "web", "/metadata/labels/zelda.io~1kind", "Pod")?;
    site.assert_restart_writes_nothing()?;
    assert_eq!(uid_of(&site.get("Pod", "web")?), uid_of(&first));

    site.ready_service("web", "{kind: Pod, image: 'app:2'}")?;
    let second = site.wait_for_successor("Pod", &first)?;
    assert_eq!(second["spec"]["containers"][0]["image"], "app:2");
    site.ready_service("web", "{kind: Pod, image: 'app:2', run: {id: restart}}")?;
    site.wait_for_successor("Pod", &second).map(drop)
}

#[test]
fn a_pod_comes_back_after_deletion_or_eviction_and_scales_to_zero() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "{kind: Pod, image: app}")?;
    let first = site.get("Pod", "web")?;
    site.delete("Pod", "web")?;
    let second = site.wait_for_successor("Pod", &first)?;
    site.wait_for_field("Pod", "web", "/status/phase", "Running")?;
    let evicted = jiff::Timestamp::now().as_second();
    site.cluster.patch_status("Pod", &site.namespace, "web", &json!({"phase": "Failed", "reason": "Evicted"}))?;
    let third = site.wait_for_successor("Pod", &second)?;
    site.delete("Pod", "web")?;
    let fourth = site.wait_for_successor("Pod", &third)?;
    let created: jiff::Timestamp = fourth["metadata"]["creationTimestamp"].as_str().unwrap().parse()?;
    assert!(created.as_second() - evicted >= 3, "re-creation backs off");

    site.patch("ZService", "web/scale", "spec: {replicas: 0}")?;
    site.wait_for_reason("web", "ScaledToZero")?;
    assert_eq!(site.names("Pod")?, [""; 0]);
    Ok(())
}

#[test]
fn a_full_quota_does_not_keep_a_pod_from_being_replaced_by_its_like() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "{kind: Pod, image: 'app:1', resources: {requests: {cpu: 1}}}")?;
    site.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.cpu: 1}}}")?;
    site.wait_for_field("ResourceQuota", "q", "/status/used/requests.cpu", "1")?;
    let first = site.get("Pod", "web")?;
    site.service("web", "{kind: Pod, image: 'app:2', resources: {requests: {cpu: 2}}}")?;
    site.wait_for_stall("web", "QuotaExceeded", &["Pod web"])?;
    assert_eq!(site.get("Pod", "web")?["metadata"]["resourceVersion"], first["metadata"]["resourceVersion"]);
    site.service("web", "{kind: Pod, image: 'app:2', resources: {requests: {cpu: 1}}}")?;
    site.wait_for_successor("Pod", &first).map(drop)
}

#[test]
fn the_service_moves_and_the_old_workload_goes_only_when_the_new_one_is_ready() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "{image: app, ports: [{port: 80}]}")?;
    let service = site.get("Service", "web")?;
    for (kind, old_kind) in [("Pod", "Deployment"), ("Deployment", "Pod")] {
        site.service("web", &format!("{{kind: {kind}, image: unready, ports: [{{port: 80}}]}}"))?;
        site.wait_for_reason("web", "PodsNotReady")?;
        assert_eq!(site.field("Service", "web", SELECTED_KIND)?, old_kind);
        assert!(site.field(old_kind, "web", "/metadata/deletionTimestamp")?.is_null());

        let status =
            &site.ready_service("web", &format!("{{kind: {kind}, image: app, ports: [{{port: 80}}]}}"))?["status"];
        assert_eq!(status["workload"]["kind"], kind);
        assert_eq!(site.field("Service", "web", SELECTED_KIND)?, kind);
        site.wait_until_gone(old_kind, "web")?;
    }
    assert_eq!(uid_of(&site.get("Service", "web")?), uid_of(&service));
    Ok(())
}

#[test]
fn with_strategy_recreate_the_old_pods_end_first() -> Result<()> {
    let site = Site::start()?;
    site.put("ZRunTemplate", "t", "deployment: {strategy: {type: Recreate}}")?;
    site.ready_service("web", "{image: app, runTemplate: t, overrides: {metadata: {finalizers: [example.com/slow]}}}")?;
    let old = site.names("Pod")?;
    site.service("web", "{kind: Pod, image: app, runTemplate: t, overrides: {spec: {dnsPolicy: Nonsense}}}")?;
    site.wait_for_reason("web", "InvalidSpec")?;
    assert!(site.field("Deployment", "web", "/metadata/deletionTimestamp")?.is_null());

    site.service("web", "{kind: Pod, image: app, runTemplate: t}")?;
    site.wait_for_reason("web", "Progressing")?;
    stays(old.clone(), || site.names("Pod"))?;
    site.patch("Pod", &old[0], "metadata: {finalizers: null}")?;
    site.wait_for_reason("web", "Available")?;
    assert_eq!((site.names("Pod")?, site.list("Deployment")?.len()), (vec!["web".to_owned()], 0));
    Ok(())
}

#[test]
fn a_job_takes_over_from_a_deployment_and_is_waited_for_on_the_way_back() -> Result<()> {
    let site = Site::start()?;
    site.ready_service("web", "{image: app, ports: [{port: 80}]}")?;
    let selector = site.field("Service", "web", "/spec/selector")?;
    site.service("web", "{kind: Job, image: manual, ports: [{port: 80}]}")?;
    site.wait_until_gone("Deployment", "web")?;
    site.wait_until_gone("Service", "web")?;
    let owner = |pod: &Value| pod["metadata"]["ownerReferences"][0]["kind"].clone();
    eventually_eq("the pods' owners", ["Job"], || Ok(site.list("Pod")?.iter().map(owner).collect::<Vec<_>>()))?;
    let pod = site.live_pod("web")?;
    assert!(!common::json::contains(&pod["metadata"]["labels"], &selector), "a Service must not select batch pods");
    site.set_pod(&pod, "Running", json!({"running": {}}))?;

    site.service("web", "{image: app}")?;
    site.wait_for_lag("web", "NextRun")?;
    stays([""; 0], || site.names("Deployment"))?;
    site.finish_pod(&pod)?;
    let web = site.wait_for_reason("web", "Available")?;
    assert_eq!(condition(&web, "UpToDate")["status"], "True");

    // The same spec as the first run's, but the kind has changed since.
    site.service("web", "{kind: Job, image: manual, ports: [{port: 80}]}")?;
    site.wait_for("Job", "web-2").map(drop)
}

#[test]
fn children_that_lost_their_label_meanwhile_are_not_left_behind() -> Result<()> {
    let mut site = Site::start()?;
    site.ready_service("web", "{image: app, ports: [{port: 80}]}")?;
    site.stop();
    for kind in ["Deployment", "Service"] {
        site.patch(kind, "web", "metadata: {labels: null}")?;
    }
    site.service("web", "{kind: Job, image: app}")?;
    site.restart()?;
    site.wait_until_gone("Deployment", "web")?;
    site.wait_until_gone("Service", "web")
}
