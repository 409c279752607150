//! The scale subresource, and autoscalers of the ZService or of its Deployment.

use anyhow::Result;
use serde_json::{Value, json};

use crate::support::{IMAGE, Site, stays};

/// Without metrics, the real autoscaler still raises its target to `minReplicas`.
fn autoscale(site: &Site, api_version: &str, kind: &str) -> Result<()> {
    site.apply(&format!(
        "apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{name: scaler}}
spec: {{minReplicas: 3, maxReplicas: 9, scaleTargetRef: {{apiVersion: {api_version}, kind: {kind}, name: web}}}}"
    ))
}

#[test]
fn the_scale_subresource_scales_without_a_new_revision() -> Result<()> {
    let site = Site::start()?;
    let revision = site.ready_service("web", "{image: app}")?["status"]["revision"].clone();
    site.patch("ZService", "web/scale", "spec: {replicas: 0}")?;
    site.wait_for_reason("web", "ScaledToZero")?;
    site.patch("ZService", "web/scale", "spec: {replicas: 1}")?;
    autoscale(&site, "zelda.io/v1alpha1", "ZService")?;
    let status = json!({"replicas": 3, "selector": "zelda.io/kind=Deployment,zelda.io/service=web"});
    site.wait_for_field("ZService", "web/scale", "/status", status)?;
    let status = &site.get("ZService", "web")?["status"];
    assert_eq!((&status["revision"], &status["externalScaling"]), (&revision, &Value::Null));
    Ok(())
}

#[test]
fn an_autoscaler_of_the_deployment_keeps_its_count_on_every_path() -> Result<()> {
    let mut site = Site::start()?;
    site.put("ZRunTemplate", "t", "{}")?;
    site.ready_service("web", "{image: 'app:1', runTemplate: t}")?;
    autoscale(&site, "apps/v1", "Deployment")?;
    site.wait_for_field("ZService", "web", "/status/externalScaling", true)?;
    site.wait_for_field("Deployment", "web", "/spec/replicas", 3)?;
    // Above the minimum, so that the autoscaler would not put it back for us.
    site.patch("Deployment", "web/scale", "spec: {replicas: 4}")?;
    let count = |site: &Site| site.field("Deployment", "web", "/spec/replicas");

    site.ready_service("web", "{image: 'app:2', runTemplate: t, replicas: 2}")?;
    assert_eq!(count(&site)?, 4);
    site.put("ZRunTemplate", "t", "deployment: {revisionHistoryLimit: 1}")?;
    site.wait_for_field("Deployment", "web", "/spec/revisionHistoryLimit", 1)?;
    site.cluster.patch(
        "Deployment",
        &site.namespace,
        "web",
        &json!([{"op": "replace", "path": IMAGE, "value": "app:1"}]),
    )?;
    site.wait_for_field("Deployment", "web", IMAGE, "app:2")?;
    let old = site.get("Deployment", "web")?;
    assert_eq!(old["spec"]["replicas"], 4);
    site.stop();
    site.delete("Deployment", "web")?;
    site.restart()?;
    assert_eq!(site.wait_for_successor("Deployment", &old)?["spec"]["replicas"], 4);

    site.delete("HorizontalPodAutoscaler", "scaler")?;
    site.ready_service("web", "{image: 'app:3', runTemplate: t, replicas: 2}")?;
    site.assert_restart_writes_nothing()?;
    assert_eq!(count(&site)?, 4);
    let status = &site.ready_service("web", "{image: 'app:3', runTemplate: t, replicas: 1}")?["status"];
    assert_eq!((&count(&site)?, &status["externalScaling"]), (&json!(1), &Value::Null));
    Ok(())
}

#[test]
fn an_autoscaler_that_the_cache_has_not_heard_of_keeps_its_count() -> Result<()> {
    let site = Site::behind_proxy()?;
    site.ready_service("web", "{image: app}")?;
    site.proxy()?.stall_watches("horizontalpodautoscalers");
    autoscale(&site, "apps/v1", "Deployment")?;
    site.wait_for_field("ZService", "web", "/status/externalScaling", true)?;
    stays(3, || site.field("Deployment", "web", "/spec/replicas"))
}
