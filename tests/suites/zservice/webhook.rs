//! Admission that rewrites our children must not start a fight.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tests::{Pki, eventually_eq};

use crate::support::{IMAGE, Site, uid_of};

/// Moves the first image to a mirror, and leaves a mark that differs at every request.
fn mutation(request: &Value) -> Value {
    let path = if request["kind"]["kind"] == "Pod" { "/spec/containers/0/image" } else { IMAGE };
    json!([
        {"op": "replace", "path": path, "value": "mirror.example/app"},
        {"op": "add", "path": "/metadata/labels/admitted", "value": request["uid"]},
    ])
}

fn answer(socket: TcpStream, tls: Arc<rustls::ServerConfig>) -> Result<()> {
    let mut stream = BufReader::new(rustls::StreamOwned::new(rustls::ServerConnection::new(tls)?, socket));
    let head: Vec<String> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")).context("no body")?.parse()?;
    let request = serde_json::from_reader::<_, Value>(stream.by_ref().take(length))?["request"].take();
    let patch = STANDARD.encode(mutation(&request).to_string());
    let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    let body =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json";
    write!(stream.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    Ok(stream.get_mut().flush()?)
}

fn install_webhook(site: &Site) -> Result<()> {
    let (listener, tls) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(Pki::shared().server_config(&["127.0.0.1"])?));
    let url = format!("https://{}/", listener.local_addr()?);
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let tls = tls.clone();
            std::thread::spawn(move || answer(socket, tls));
        }
    });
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
