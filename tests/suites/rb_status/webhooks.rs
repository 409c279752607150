//! Users' interpreter webhooks.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tests::Pki;

use crate::webhook_server::WebhookServer;
use crate::world::{World, with};

fn world_with_widgets() -> Result<World<'static>> {
    let world = World::new()?;
    world.define(&world.api_version(), "Widget", true)?;
    Ok(world)
}

/// Creates or changes the webhook for the world's own kinds.
fn configure(world: &World, client_config: Value, authority: &str, timeout_seconds: u32) -> Result<()> {
    let group = format!("{}.example.com", world.namespace);
    let configuration = json!({
        "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterWebhookConfiguration",
        "metadata": {"name": world.namespace},
        "webhooks": [{
            "name": "hook.example.com", "interpreterContextVersions": ["v1alpha1"], "timeoutSeconds": timeout_seconds,
            "rules": [{"operations": ["AggregateStatus"], "apiGroups": [group], "apiVersions": ["*"], "kinds": ["*"]}],
            "clientConfig": with(client_config, json!({"caBundle": BASE64_STANDARD.encode(authority)})),
        }],
    });
    world.cluster.apply(&configuration).map(drop)
}

fn by_url(server: &WebhookServer) -> Value {
    json!({"url": format!("https://127.0.0.1:{}/interpret", server.port)})
}

/// A server whose certificate is its own authority, and that certificate.
fn self_signed(host: &str, last_year: i32) -> Result<(WebhookServer, String)> {
    let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([host.to_owned()])?);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = date_time_ymd(last_year, 1, 1);
    let certificate = params.self_signed(&key)?;
    let tls = ServerConfig::builder_with_provider(common::tls_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    Ok((WebhookServer::start(tls)?, certificate.pem()))
}

#[test]
fn a_webhook_is_called_by_url_with_the_template_and_its_items() -> Result<()> {
    let world = world_with_widgets()?;
    let server = WebhookServer::start(Pki::shared().server_config(&["127.0.0.1"])?)?;
    let _controller = world.start()?;
    let widget = world.widget("one", json!({"colour": "red"}))?;
    widget.expect_items(&["m1"], "True")?;
    configure(&world, by_url(&server), &Pki::shared().authority, 30)?;
    widget.expect("", json!({"size": 2}))?;

    let call = server.last_call()?;
    assert!(
        call.head.starts_with("post /interpret?timeout=30s ") && !call.head.contains("authorization"),
        "{}",
        call.head
    );
    assert_eq!(call.request["object"]["spec"], json!({"colour": "red"}));
    assert_eq!(call.request["namespace"], world.namespace);
    assert_eq!(call.request["aggregatedStatus"], widget.binding_status("/aggregatedStatus")?);
    Ok(())
}

#[test]
fn a_webhook_is_reached_through_its_service_under_the_services_name() -> Result<()> {
    let world = world_with_widgets()?;
    let name = format!("hook.{}.svc", world.namespace);
    let server = WebhookServer::start(Pki::shared().server_config(&[&name])?)?;
    let service = world.app("v1", "Service", "hook");
    service.create(json!({"clusterIP": "None"}))?;
    let reference = json!({"namespace": world.namespace, "name": "hook", "port": server.port, "path": "/status"});
    configure(&world, json!({"service": reference}), &Pki::shared().authority, 30)?;
    let controller = world.start()?;
    let widget = world.widget("one", json!({}))?;
    widget.expect_warning("is headless")?;

    let external = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
    service.patch(json!([{"op": "replace", "path": "/spec", "value": external}]))?;
    widget.expect("", json!({"size": 2}))?;
    assert!(server.last_call()?.head.contains(&format!("host: {name}:{}", server.port)));
    let requests = world.cluster.requests(&controller.user)?;
    assert!(!requests.iter().any(|request| request.verb == "get" && request.resource == "services"));
    Ok(())
}

#[test]
fn a_failing_webhook_is_named_and_other_templates_carry_on() -> Result<()> {
    let world = world_with_widgets()?;
    let server = WebhookServer::start(Pki::shared().server_config(&["127.0.0.1"])?)?;
    configure(&world, by_url(&server), &Pki::shared().authority, 2)?;
    let controller = world.start()?;
    controller.cap(256)?;
    for (fault, problem) in [
        ("hang", "it did not answer within 2 s"),
        ("huge", "its answer is larger than 4 MiB"),
        ("broken", "it answered with HTTP status 500"),
        ("refuse", "it reported a failure with code 403: not today"),
    ] {
        let widget = world.widget(fault, json!({"fault": fault}))?;
        widget.expect_warning(&format!("webhook {}/hook.example.com: {problem}", world.namespace))?;
        assert_eq!(widget.status("")?, Value::Null);
    }
    world.widget("healthy", json!({}))?.expect("", json!({"size": 2}))
}

#[test]
fn a_certificate_must_be_vouched_for_current_and_for_the_right_name() -> Result<()> {
    let world = world_with_widgets()?;
    let _controller = world.start()?;
    let widget = world.widget("one", json!({}))?;
    let (trusted, its_certificate) = self_signed("127.0.0.1", 4000)?;
    let stranger = WebhookServer::start(Pki::shared().server_config(&["127.0.0.1"])?)?;
    let (impostor, _) = self_signed("127.0.0.1", 4000)?;
    let (expired, misnamed) = (self_signed("127.0.0.1", 2001)?, self_signed("other.example.com", 4000)?);
    for (server, authority, problem) in [
        (&stranger, its_certificate.as_str(), "UnknownIssuer"),
        (&impostor, &its_certificate, "CaUsedAsEndEntity"),
        (&expired.0, &expired.1, "expired"),
        (&misnamed.0, &misnamed.1, "not valid for name"),
        (&trusted, "no certificate", "holds no certificate"),
    ] {
        configure(&world, by_url(server), authority, 30)?;
        widget.expect_warning(problem)?;
        assert!(server.calls.lock().is_empty(), "{problem}");
    }
    configure(&world, by_url(&trusted), &its_certificate, 30)?;
    widget.expect("", json!({"size": 2}))
}
