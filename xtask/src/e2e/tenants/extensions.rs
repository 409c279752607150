//! The tenant's API server reaches a webhook and an aggregated API at one of the tenant's pods.

use anyhow::{Context, Result, ensure};
use data_encoding::BASE64;
use serde_json::{Value, json};
use tests::scenes::{heading, seen};
use tests::{Pki, eventually, eventually_eq};

use super::tenant::{SHOP, Tenant};
use crate::e2e::site::Site;

/// The pod, and the Service in front of it.
pub(super) const GATE: &str = "gate";
const GROUP: &str = "gate.example.com";
const VERDICT: &str = "the gate says no";

/// Denies every review, and lists an API without resources for any other request.
fn answer(request: &Value) -> Value {
    if request["kind"] != "AdmissionReview" {
        return json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{GROUP}/v1"), "resources": []});
    }
    let response = json!({"uid": request["request"]["uid"], "allowed": false, "status": {"message": VERDICT}});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

pub(super) fn are_reached(site: &Site, tenant: &Tenant) -> Result<()> {
    heading(&format!("{}: its API server reaches a webhook and an aggregated API in a pod", tenant.name));
    // BusyBox serves no TLS, so the pod hands each connection on to us.
    let listener = site.listen()?;
    let address = listener.local_addr()?;
    tests::serve_json(listener, &[&format!("{GATE}.{SHOP}.svc")], answer)?;
    let relay = format!("exec nc -ll -p 8443 -e nc {} {}", address.ip(), address.port());
    tenant.create_pod(
        GATE,
        json!({"containers": [{"name": "relay", "image": site.busybox(), "command": ["sh", "-c", relay]}]}),
    )?;
    let backend = format!(
        "service: {{namespace: {SHOP}, name: {GATE}}}, caBundle: {}",
        BASE64.encode(Pki::shared().authority.as_bytes())
    );
    let service = format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: {GATE}}}, spec: {{selector: {{app: {GATE}}}, ports: [{{port: 443, targetPort: 8443}}]}}}}"
    );
    tenant.cluster.apply_yaml(SHOP, &service)?;
    tenant.ready_pod(GATE, &Value::Null)?;

    tenant.cluster.apply_yaml("", &format!(
        "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: {GATE}}}, webhooks: [{{
            name: {GROUP}, admissionReviewVersions: [v1], sideEffects: None, timeoutSeconds: 30, clientConfig: {{{backend}}},
            rules: [{{apiGroups: [''], apiVersions: [v1], resources: [limitranges], operations: [CREATE]}}]}}]}}"
    ))?;
    let trial = json!({"metadata": {"name": "trial"}, "spec": {"limits": []}});
    let path = format!("{}?dryRun=All", tenant.cluster.path("LimitRange", SHOP, "")?);
    let denial = eventually("the webhook's verdict", || {
        let outcome = tenant.cluster.request("POST", &path, Some(("application/json", &trial)));
        let denial = outcome.err().context("it was admitted")?.root_cause().to_string();
        ensure!(denial.contains(VERDICT), "{denial}");
        Ok(denial)
    })?;
    seen(tenant.name, denial);

    tenant.cluster.apply_yaml(
        "",
        &format!(
            "{{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {{name: v1.{GROUP}}},
          spec: {{group: {GROUP}, version: v1, groupPriorityMinimum: 1, versionPriority: 1, {backend}}}}}"
        ),
    )?;
    eventually_eq("the aggregated API", answer(&Value::Null), || {
        tenant.cluster.request("GET", &format!("/apis/{GROUP}/v1"), None)
    })?;
    seen(tenant.name, format!("/apis/{GROUP}/v1 is answered through the pod"));
    tenant.cluster.delete("APIService", "", &format!("v1.{GROUP}"))?;
    tenant.cluster.delete("ValidatingWebhookConfiguration", "", GATE).map(drop)
}
