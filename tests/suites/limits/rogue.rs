//! A server that poses as an API server, and sends what no real one would.

use std::convert::Infallible;
use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use axum::body::Body;
use bytes::Bytes;
use futures::StreamExt;
use http::{Response, header};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tests::Pki;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use crate::support::TOKIO;

pub(crate) type Answer = Response<Body>;

/// Dropping it closes its port and its connections.
pub(crate) struct Rogue {
    pub url: String,
    task: JoinHandle<()>,
}

impl Rogue {
    /// `answer` gets each request's path and query.
    pub(crate) fn start(answer: impl Fn(&str) -> Answer + Send + Sync + 'static) -> Result<Self> {
        let listener = TOKIO.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let url = format!("https://{}", listener.local_addr()?);
        let (tls, answer) =
            (TlsAcceptor::from(Arc::new(Pki::shared().server_config(&["127.0.0.1"])?)), Arc::new(answer));
        let task = TOKIO.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, answer) = (tls.clone(), answer.clone());
                let service = hyper::service::service_fn(move |request| {
                    std::future::ready(Ok::<_, Infallible>(answer(&request.uri().to_string())))
                });
                connections.spawn(async move {
                    stream.set_nodelay(true)?;
                    let stream = TokioIo::new(tls.accept(stream).await?);
                    anyhow::Ok(hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await?)
                });
            }
        });
        Ok(Self { url, task })
    }

    /// Lists nothing, and then sends these bytes as the watch.
    pub(crate) fn watching<I>(events: impl Fn() -> I + Send + Sync + 'static) -> Result<Self>
    where
        I: Iterator<Item = Bytes> + Send + 'static,
    {
        Self::start(move |path| if path.contains("watch=true") { stream(events()) } else { page("", "") })
    }
}

impl Drop for Rogue {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(crate) fn text(body: impl Into<Body>) -> Answer {
    Response::new(body.into())
}

/// A page of a list. `items` is JSON, without the brackets.
pub(crate) fn page(items: &str, next: &str) -> Answer {
    text(format!(r#"{{"kind":"List","metadata":{{"resourceVersion":"1","continue":"{next}"}},"items":[{items}]}}"#))
}

/// Sends the pieces, and then stays open.
pub(crate) fn stream(pieces: impl Iterator<Item = Bytes> + Send + 'static) -> Answer {
    text(Body::from_stream(futures::stream::iter(pieces).chain(futures::stream::pending()).map(Ok::<_, Infallible>)))
}

pub(crate) fn endless_line() -> impl Iterator<Item = Bytes> {
    std::iter::repeat(Bytes::from(vec![b' '; 1 << 16]))
}

/// One MiB that unpacks to a thousand.
pub(crate) fn compression_bomb() -> Answer {
    static BOMB: LazyLock<Bytes> = LazyLock::new(|| {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        member
            .write_all(&vec![b' '; 1 << 20])
            .and_then(|()| member.finish())
            .expect("a Vec takes all")
            .repeat(1000)
            .into()
    });
    let mut answer = text(BOMB.clone());
    answer.headers_mut().insert(header::CONTENT_ENCODING, header::HeaderValue::from_static("gzip"));
    answer
}

/// An object with this JSON as its `data`.
pub(crate) fn object(name: &str, version: usize, data: &str) -> String {
    let metadata = json!({"name": name, "uid": name, "resourceVersion": version.to_string(), "labels": {"a": "b"}});
    format!(r#"{{"metadata":{metadata},"data":{data}}}"#)
}

pub(crate) fn added(object: &str) -> Bytes {
    format!("{{\"type\":\"ADDED\",\"object\":{object}}}\n").into()
}
