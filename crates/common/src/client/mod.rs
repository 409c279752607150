//! Talking to API servers.
//!
//! [`Client`] adds what kube's own leaves out: deadlines, socket options, bounded answers, metrics, and a gate that
//! refuses writes unless this replica leads.

mod allowance;
mod api;
mod error;
mod kubeconfig;
mod list;
mod relay;
mod source;
mod transport;
mod url;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use self::allowance::Allowance;
pub use self::api::{Api, DeleteOptions, Deleted, Patch};
pub use self::error::{ApiError, Cause, Details, Status};
pub use self::kubeconfig::{KubeconfigError, KubeconfigPolicy};
pub(crate) use self::list::{Cursor, Page};
pub(crate) use self::source::home_config;
pub use self::transport::tls_provider;
pub(crate) use self::url::{Query, group_version_path};
use crate::Kind;
use crate::json::MAX_OBJECT_BYTES;
use crate::leader::Gate;
use crate::metrics::RequestMetrics;
use crate::text::error_chain;

const MAX_PAGE_BYTES: usize = 64 << 20;
const LARGE_ANSWER_BYTES: usize = 2 << 20;
const MAX_REFUSAL_BYTES: usize = 4 << 20;
const MAX_IN_FLIGHT: usize = 64;
const THROTTLED_RETRIES: u32 = 2;

/// A connection pool to one API server. Clones share it.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    timeout: Duration,
    in_flight: Arc<Semaphore>,
    /// `None` lets every write through.
    gate: Option<Gate>,
    retries: u32,
    /// `None` for our own cluster.
    allowance: Option<Arc<Allowance>>,
}

struct Shared {
    transport: transport::Transport,
    name: String,
    server: http::Uri,
    field_manager: String,
    compress: bool,
    metrics: RequestMetrics,
    forbidden: Notify,
}

/// The body of a successful answer.
#[derive(Clone)]
pub struct Reply(Bytes);

impl Reply {
    /// Decodes the answer. An error names the field and never quotes a value.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        Ok(crate::json::decode(&self.0)?)
    }

    /// The answer as it came.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The body stays out of debug output: it may be a Secret.
impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Reply({} bytes)", self.0.len())
    }
}

impl Client {
    /// A client for `config`, whose writes no Lease guards. Controllers get theirs from the [`crate::Runtime`].
    ///
    /// `cluster` names the cluster in logs and metrics; `program` goes into the User-Agent and the field manager.
    /// This blocks while a credential plugin runs.
    pub fn new(config: kube::Config, cluster: &str, program: &str) -> Result<Self, KubeconfigError> {
        let server = config.cluster_url.clone();
        let shared = Shared {
            compress: !config.disable_compression,
            transport: transport::build(config, program)?,
            name: cluster.to_owned(),
            metrics: RequestMetrics::new(server.authority().map_or("", |authority| authority.as_str())),
            server,
            field_manager: format!("flotilla-{program}"),
            forbidden: Notify::new(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            timeout: Duration::from_secs(30),
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            gate: None,
            retries: THROTTLED_RETRIES,
            allowance: None,
        })
    }

    /// Requests for objects of one kind.
    pub fn api(&self, kind: &Kind) -> Api {
        Api::new(self.clone(), kind.clone())
    }

    /// The cluster's name in logs and metrics.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The API server's address.
    pub fn server(&self) -> &http::Uri {
        &self.shared.server
    }

    /// The field manager of our writes: `flotilla-` and the program's name.
    pub fn field_manager(&self) -> &str {
        &self.shared.field_manager
    }

    /// Whether both come from one build of a client. A rotated kubeconfig gives a different one.
    pub fn same_connection(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// The same pool, with another deadline for each request that is not a watch.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The same pool, with a limit of its own on requests in flight. Watches do not count.
    #[must_use]
    pub fn with_max_in_flight(&self, limit: usize) -> Self {
        Self { in_flight: Arc::new(Semaphore::new(limit.clamp(1, Semaphore::MAX_PERMITS))), ..self.clone() }
    }

    /// The same pool, usable on a standby too. For POSTs that store nothing, such as access reviews.
    #[must_use]
    pub fn ungated(&self) -> Self {
        Self { gate: None, ..self.clone() }
    }

    /// The same pool, for a server that someone else runs: what it sends is paced, and its caches are bounded.
    #[must_use]
    pub fn remote(self) -> Self {
        Self { allowance: Some(Arc::new(Allowance::new())), ..self }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.allowance.is_some()
    }

    /// Waits while a remote server has sent too much.
    pub(crate) async fn pace(&self, bytes: usize) {
        if let Some(allowance) = &self.allowance {
            allowance.pace(bytes).await;
        }
    }

    pub(crate) fn gated(self, gate: Gate) -> Self {
        Self { gate: Some(gate), ..self }
    }

    /// Renewals must never wait behind other requests or sleep between tries.
    pub(crate) fn for_election(&self, timeout: Duration) -> Self {
        Self { gate: None, retries: 0, timeout, ..self.with_max_in_flight(1) }
    }

    /// Returns after a request was refused with 403.
    pub(crate) async fn was_forbidden(&self) {
        self.shared.forbidden.notified().await;
    }

    /// Reads a path that belongs to no kind, such as `/version`. The path must not hold users' text.
    pub async fn get_path(&self, path: &str) -> Result<Reply, ApiError> {
        self.call(Call::new(Method::GET, path.to_owned())).await
    }

    /// One deadline covers the wait for a slot, the retries and the body.
    pub(crate) async fn call(&self, call: Call) -> Result<Reply, ApiError> {
        let deadline = Instant::now() + self.timeout;
        let attempts = async {
            let _slot = self.in_flight.acquire().await;
            for _ in 0..self.retries {
                // A 429 means that the request was not carried out, so repeating it is safe for every method.
                let error = match self.attempt(&call).await {
                    Err(error) if error.code() == Some(429) => error,
                    settled => return settled,
                };
                let resume = Instant::now() + error.retry_after().unwrap_or(Duration::from_millis(250));
                if resume >= deadline {
                    return Err(error);
                }
                self.shared.metrics.retried(&call.method);
                tokio::time::sleep_until(resume).await;
            }
            self.attempt(&call).await
        };
        tokio::time::timeout_at(deadline, attempts).await.unwrap_or(Err(ApiError::Timeout(self.timeout)))
    }

    /// Opens a stream. The deadline covers only the answer's head.
    pub(crate) async fn stream(&self, call: Call) -> Result<Incoming, ApiError> {
        let opened = tokio::time::timeout(self.timeout, self.send(&call, false)).await;
        Ok(opened.map_err(|_| ApiError::Timeout(self.timeout))??.into_body())
    }

    async fn attempt(&self, call: &Call) -> Result<Reply, ApiError> {
        let response = self.send(call, self.shared.compress).await?;
        self.read_body(response, call.max_answer_bytes).await.map(Reply)
    }

    async fn send(&self, call: &Call, compress: bool) -> Result<Response<Incoming>, ApiError> {
        if call.method != Method::GET && self.gate.as_ref().is_some_and(|gate| !gate.is_open()) {
            return Err(ApiError::NotLeader);
        }
        let request = call.request(compress)?;
        let mut measured = self.shared.metrics.start(&call.method);
        let response = self.shared.transport.send(request).await?;
        let code = response.status();
        crate::runtime::note_answer(measured.answered(code));
        if code.is_success() {
            return Ok(response);
        }
        if code == http::StatusCode::FORBIDDEN {
            self.shared.forbidden.notify_one();
        }
        let retry_after = response.headers().get(header::RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
        let mut status = Status::from_answer(code.as_u16(), &self.read_body(response, MAX_REFUSAL_BYTES).await?);
        status.details.retry_after_seconds = retry_after.or(status.details.retry_after_seconds);
        Err(status.into())
    }

    async fn read_body(&self, response: Response<Incoming>, limit: usize) -> Result<Bytes, ApiError> {
        let compressed = response.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
        let (mut body, mut bytes, mut turn) = (response.into_body(), Vec::new(), None);
        while bytes.len() <= limit
            && let Some(frame) = body.frame().await
        {
            bytes.extend_from_slice(&frame.map_err(|error| unreachable(&error))?.into_data().unwrap_or_default());
            if let Some(allowance) =
                self.allowance.as_ref().filter(|_| bytes.len() > LARGE_ANSWER_BYTES && turn.is_none())
            {
                turn = allowance.admit_large_answer().await;
            }
        }
        if compressed && bytes.len() <= limit {
            let packed = std::mem::take(&mut bytes);
            let mut decoder = flate2::read::MultiGzDecoder::new(&packed[..]).take(limit as u64 + 1);
            decoder.read_to_end(&mut bytes).map_err(|error| unreachable(&error))?;
        }
        if bytes.len() <= limit {
            return Ok(bytes.into());
        }
        drop((bytes, body, turn));
        self.pace(limit).await;
        Err(ApiError::TooLarge(format!("{} MiB in one answer", limit >> 20)))
    }
}

/// A request that can be sent more than once.
pub(crate) struct Call {
    method: Method,
    path: String,
    accept: &'static str,
    body: Option<(&'static str, Bytes)>,
    max_answer_bytes: usize,
}

impl Call {
    pub(crate) fn new(method: Method, path: String) -> Self {
        Self { method, path, accept: "application/json", body: None, max_answer_bytes: MAX_OBJECT_BYTES }
    }

    fn for_page(self) -> Self {
        Self { max_answer_bytes: MAX_PAGE_BYTES, ..self }
    }

    pub(crate) fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    fn body(self, content_type: &'static str, body: Vec<u8>) -> Self {
        Self { body: Some((content_type, body.into())), ..self }
    }

    fn request(&self, compress: bool) -> Result<Request<Body>, ApiError> {
        // Leaves room for the server's own path, which kube puts in front and panics if the two are too long.
        if self.path.len() > 32 << 10 {
            return Err(ApiError::BadRequest("the name or selector is too long for a request".to_owned()));
        }
        let mut request = Request::builder().method(&self.method).uri(&self.path).header(header::ACCEPT, self.accept);
        if compress {
            request = request.header(header::ACCEPT_ENCODING, "gzip");
        }
        let request = match &self.body {
            Some((content_type, body)) => request.header(header::CONTENT_TYPE, *content_type).body(body.clone().into()),
            None => request.body(Body::empty()),
        };
        request.map_err(|error| ApiError::BadRequest(format!("cannot build the request: {error}")))
    }
}

/// The innermost cause says what happened; the wrappers around it only name libraries.
pub(crate) fn unreachable(error: &(dyn std::error::Error + 'static)) -> ApiError {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    ApiError::Unreachable(error_chain(root))
}
