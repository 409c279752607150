//! Calls users' interpreter webhooks.

mod endpoint;
mod review;
mod tls;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use common::text::error_chain;
use common::{Cache, Cached, Client, Key, Kind, Watch};
use http::{Request, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::binding::Item;
use crate::api::config::Hook;

const DEFAULT_TIMEOUT_SECONDS: u64 = 10;
const MAX_TIMEOUT_SECONDS: i64 = 30;
const MAX_ANSWER_MIB: usize = 4;

type HttpClient = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WebhookError {
    #[error("{0}")]
    Failed(String),
    #[error("it did not answer within {0} s")]
    TimedOut(u64),
}

/// One webhook, with its connections. Nothing is opened until the first call.
pub(crate) struct Webhook {
    pub(crate) hook: Hook,
    http: OnceLock<Result<HttpClient, String>>,
    service: OnceLock<Cache<Option<ServiceSpec>>>,
}

impl Webhook {
    pub(crate) fn new(hook: Hook) -> Self {
        Self { hook, http: OnceLock::new(), service: OnceLock::new() }
    }

    /// Gives the template's status after the webhook's patch. `karmada` is where its Service is looked up.
    pub(crate) async fn aggregate(
        &self,
        karmada: &Client,
        template: &RawValue,
        items: &[Item],
    ) -> Result<Option<Value>, WebhookError> {
        let configured = self.hook.timeout_seconds.map(|seconds| seconds.clamp(1, MAX_TIMEOUT_SECONDS).unsigned_abs());
        let seconds = configured.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let call = tokio::time::timeout(Duration::from_secs(seconds), self.call(karmada, template, items, seconds));
        call.await.map_err(|_| WebhookError::TimedOut(seconds))?.map_err(WebhookError::Failed)
    }

    async fn call(
        &self,
        karmada: &Client,
        template: &RawValue,
        items: &[Item],
        timeout_seconds: u64,
    ) -> Result<Option<Value>, String> {
        if !self.hook.interpreter_context_versions.iter().any(|version| version == "v1alpha1") {
            return Err("its interpreterContextVersions must hold v1alpha1".into());
        }
        let service = self.find_service(karmada).await?;
        let spec = service.as_ref().and_then(|service| service.valid()?.as_ref());
        let endpoint = endpoint::resolve(&self.hook.client_config, spec, timeout_seconds)?;
        let http = self.http.get_or_init(|| self.build_client()).as_ref()?;

        let uid = uuid::Uuid::new_v4().to_string();
        let unreadable = |error| format!("the template or a member's status cannot be read: {error}");
        let template: Value = serde_json::from_str(template.get()).map_err(unreadable)?;
        let request = Request::post(endpoint.url)
            .header(header::HOST, endpoint.authority)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "application/json")
            .header(header::USER_AGENT, concat!("rb-status/", env!("CARGO_PKG_VERSION")))
            .body(review::request(&uid, &template, items).map_err(unreadable)?.into())
            .map_err(|error| format!("its clientConfig does not make a valid request: {error}"))?;

        let answer = http.request(request).await.map_err(|error| format!("cannot call it: {}", error_chain(&error)))?;
        if !answer.status().is_success() {
            return Err(format!("it answered with HTTP status {}", answer.status()));
        }
        let body = Limited::new(answer.into_body(), MAX_ANSWER_MIB << 20).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                return format!("its answer is larger than {MAX_ANSWER_MIB} MiB");
            }
            format!("its answer broke off: {}", error_chain(&*error))
        })?;
        review::patched_status(&uid, &body.to_bytes(), template)
    }

    /// The Service that the webhook names, if there is one. It is watched, so that a call costs no read.
    async fn find_service(&self, karmada: &Client) -> Result<Option<Arc<Cached<Option<ServiceSpec>>>>, String> {
        let Some(reference) = &self.hook.client_config.service else { return Ok(None) };
        let key = Key::new(&reference.namespace, &reference.name);
        let watch = || Watch::new(karmada, &Kind::of::<Service>(), |service: Service| service.spec).only(&key).start();
        let cache = self.service.get_or_init(watch);
        cache.settled().await.map_err(|error| format!("cannot look up Service {key}: {error}"))?;
        Ok(cache.get(&key))
    }

    fn build_client(&self) -> Result<HttpClient, String> {
        let config = &self.hook.client_config;
        let ca_bundle = config.ca_bundle.as_ref().map_or(&[][..], |bundle| &bundle.0);
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls::config(ca_bundle)?).https_only();
        if let Some(service) = &config.service {
            let name = endpoint::dns_name(service).try_into();
            let name = name.map_err(|_| "its clientConfig.service needs a valid name and namespace")?;
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        Ok(pool.pool_timer(TokioTimer::new()).build(https.enable_http1().wrap_connector(tcp)))
    }
}
