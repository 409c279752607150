//! The HTTP stack under a client.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, Response, header};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{AuthError, Body, ConfigExt};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::{ApiError, KubeconfigError, unreachable};

/// kube's TLS and authentication layers on a connector of our own. kube's client would add retries, which also repeat
/// POSTs, and a task that every request passes through.
pub(super) struct Transport(BoxCloneSyncService<Request<Body>, Response<Incoming>, BoxError>);

impl Transport {
    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, ApiError> {
        self.0.clone().oneshot(request).await.map_err(|error| match error.is::<AuthError>() {
            // Its text may quote what a plugin printed.
            true => ApiError::Unreachable("the token file or credential plugin gave no credentials".to_owned()),
            false => unreachable(&*error),
        })
    }
}

/// The cryptography behind every TLS connection, for `builder_with_provider`.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is kube's default and keeps the binaries small"
)]
pub fn tls_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(super) fn build(mut config: kube::Config, program: &str) -> Result<Transport, KubeconfigError> {
    let agent = format!("{program}/{} (flotilla)", env!("CARGO_PKG_VERSION"));
    config.headers.extend(HeaderValue::from_str(&agent).map(|agent| (header::USER_AGENT, agent)));
    check_token(&mut config)?;

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    // Load balancers drop quiet connections without a word. Probes keep them open, and find a dead one in 30 s.
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(Duration::from_secs(30)));

    // The errors' own text is dropped, since it may quote a key or a plugin's output.
    let invalid = |problem: &str| KubeconfigError::Invalid(problem.to_owned());
    let auth = config.auth_layer().map_err(|_| invalid("its token file or credential plugin gave no credentials"))?;
    let https = config.rustls_https_connector_with_connector(tcp).map_err(|_| {
        invalid("its certificate authority, client certificate, client key or tls-server-name cannot be used")
    })?;
    let headers = config.extra_headers_layer().map_err(|_| invalid("its impersonation fields are not valid"))?;
    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(30))
        .pool_max_idle_per_host(32)
        .build::<_, Body>(https);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(auth)
        .layer(headers)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Transport(BoxCloneSyncService::new(service)))
}

/// kube panics on a token that is no valid header. One read from a file often ends in a line break.
fn check_token(config: &mut kube::Config) -> Result<(), KubeconfigError> {
    use secrecy::ExposeSecret;

    let token = config.auth_info.token.take();
    let Some(token) = token.as_ref().map(|token| token.expose_secret().trim()).filter(|token| !token.is_empty()) else {
        return Ok(());
    };
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(KubeconfigError::Invalid("its token holds spaces, line breaks or non-ASCII characters".into()));
    }
    config.auth_info.token = Some(token.into());
    Ok(())
}
