//! Passes an admitted call on to the host pod's subresource. Streams are spliced unread, whatever their protocol.

use std::time::Duration;

use axum::body::Body;
use http::{Method, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::admit::Pair;
use crate::{
    engine::{Resource::Pod, Tenant},
    plan::{
        event::in_tenant_names,
        kubelet::{self, Call, Denial, Route},
    },
};

const MAX_REFUSAL: usize = 64 << 10;
const REFUSAL_TIME: Duration = Duration::from_secs(5);
/// Closing on a caller that is still sending would reset the connection, and could cost it the exit code.
const LINGER: Duration = Duration::from_secs(5);

/// The caller's answer and, if that is a 101, the host's end of the stream.
pub(super) async fn open(
    tenant: &Tenant,
    method: Method,
    call: Call,
    pod: &Pair,
) -> Result<(Response<Body>, Option<Upgraded>), Denial> {
    let refused = |code: StatusCode, cause: String| {
        let denial = kubelet::host_denial(code, in_tenant_names(&tenant.identity, &pod.tenant, &cause));
        if denial.code.is_server_error() {
            tracing::warn!(tenant = tenant.label, pod = %call.pod, error = cause, "the host did not open a stream");
        }
        denial
    };
    let failed = |error: &dyn std::error::Error| refused(StatusCode::BAD_GATEWAY, error.to_string());
    let (client, target) = (tenant.host.runtime.client(), (&Pod.kind(), &pod.host.key(), call.route.subresource()));
    // The turn is only waited for: a node that hangs must not keep others from the host.
    drop(tenant.turn().await);
    let answer =
        client.relay(method, target, &call.query, call.headers.clone()).await.map_err(|error| failed(&error))?;
    match (call.route == Route::Logs, answer.status()) {
        (true, StatusCode::OK) => {
            let mut response = Response::new(Body::new(answer.into_body()));
            response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain"));
            Ok((response, None))
        }
        (false, StatusCode::SWITCHING_PROTOCOLS) => {
            let mut response = Response::new(Body::empty());
            *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
            *response.headers_mut() = kubelet::upgrade_headers(answer.headers())?;
            Ok((response, Some(hyper::upgrade::on(answer).await.map_err(|error| failed(&error))?)))
        }
        (_, code) => Err(refused(code, explanation(answer.into_body()).await)),
    }
}

/// The API server sends a `Status`; a kubelet behind it, plain text.
async fn explanation(body: Incoming) -> String {
    let read = tokio::time::timeout(REFUSAL_TIME, Limited::new(body, MAX_REFUSAL).collect()).await;
    let bytes = read.ok().and_then(Result::ok).unwrap_or_default().to_bytes();
    let status = serde_json::from_slice::<common::Status>(&bytes);
    common::text::truncate(&status.map_or_else(|_| String::from_utf8_lossy(&bytes).into(), |s| s.message), 2048)
}

/// A caller that stops sending goes on receiving. The stream is over when the host says so.
pub(super) async fn splice(caller: Upgraded, host: Upgraded) {
    let (from_caller, to_caller) = tokio::io::split(TokioIo::new(caller));
    let (from_host, to_host) = tokio::io::split(TokioIo::new(host));
    let (mut down, mut up) = (Box::pin(pour(from_caller, to_host)), Box::pin(pour(from_host, to_caller)));
    tokio::select! {
        () = &mut down => up.await,
        () = &mut up => drop(tokio::time::timeout(LINGER, down).await),
    }
}

/// However it ends, the receiver learns that nothing more will come.
async fn pour(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let _ = tokio::io::copy(&mut from, &mut to).await;
    let _ = tokio::time::timeout(LINGER, to.shutdown()).await;
}
