//! Admission that rewrites our children must not start a fight.

use std::net::TcpListener;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tests::json::uid_of;
use tests::{Pki, eventually_eq, serve_json};

use crate::support::{IMAGE, Site};

/// Moves the first image to a mirror, and leaves a mark that differs at every request.
fn mutation(request: &Value) -> Value {
    let path = if request["kind"]["kind"] == "Pod" { "/spec/containers/0/image" } else { IMAGE };
    json!([
        {"op": "replace", "path": path, "value": "mirror.example/app"},
        {"op": "add", "path": "/metadata/labels/admitted", "value": request["uid"]},
    ])
}

fn answer(review: &Value) -> Value {
    let patch = STANDARD.encode(mutation(&review["request"]).to_string());
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

fn install_webhook(site: &Site) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("https://{}/", listener.local_addr()?);
    serve_json(listener, &["127.0.0.1"], answer)?;
    site.cluster.apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": site.namespace},
        "webhooks": [{
            "name": "mirror.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": STANDARD.encode(&Pki::shared().authority)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.namespace}},
            "rules": [{
                "apiGroups": ["", "apps", "batch"],
                "apiVersions": ["v1"],
                "resources": ["pods", "deployments", "jobs"],
                "operations": ["CREATE", "UPDATE"],
            }],
        }],
    }))?;
    eventually_eq("the webhook to act", "mirror.example/app", || {
        Ok(site.try_pod()?["spec"]["containers"][0]["image"].take())
    })
}

#[test]
fn a_webhook_that_rewrites_our_fields_causes_no_loop_and_hides_no_drift() -> Result<()> {
    let mut site = Site::start()?;
    install_webhook(&site)?;
    site.ready_service("web", "{image: app, args: [ours]}")?;
    site.ready_service("single", "{kind: Pod, image: app}")?;
    site.service("task", "{kind: Job, image: app}")?;
    site.wait_for_field("ZService", "task", "/status/readyReplicas", 1)?;
    assert_eq!(site.field("Deployment", "web", IMAGE)?, "mirror.example/app");
    let pod = site.get("Pod", "single")?;
    site.assert_restart_writes_nothing()?;
    assert_eq!(uid_of(&site.get("Pod", "single")?), uid_of(&pod));

    let args = "/spec/template/spec/containers/0/args";
    site.cluster.patch("Deployment", &site.namespace, "web", &json!([{"op": "remove", "path": args}]))?;
    site.wait_for_field("Deployment", "web", args, json!(["ours"]))
}
