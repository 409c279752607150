//! A proxy before an API server that misbehaves on request.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use axum::body::Body;
use futures::StreamExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{Cluster, Pki};

/// A request, as a fault rule sees it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// With its query.
    pub path: String,
    /// Its bearer token, if it has one.
    pub token: Option<String>,
}

impl Seen {
    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }
}

/// What becomes of a request.
#[derive(Clone, Debug)]
pub enum Fault {
    /// It is passed on.
    None,
    /// It is passed on after a while.
    Delay(Duration),
    /// It is never answered.
    Hang,
    /// The connection is closed without passing it on.
    Close,
    /// It is carried out, and the connection is closed before the answer.
    LoseReply,
    /// It is carried out, and never answered.
    WithholdReply,
    /// Only the first half of the answer arrives, as if that were all. Not for watches.
    Truncate,
    /// A watch asks for the oldest version there ever was, so the server itself answers that it has expired.
    Expire,
    /// It gets this status and body.
    Answer(u16, String),
}

impl Fault {
    /// A refusal in the API server's own form.
    pub fn status(code: u16, reason: &str) -> Self {
        let status =
            json!({"kind": "Status", "apiVersion": "v1", "code": code, "reason": reason, "message": "injected"});
        Self::Answer(code, status.to_string())
    }
}

type Rule = Box<dyn FnMut(&Seen) -> Fault + Send>;

struct Shared {
    upstream: Mutex<String>,
    client: Client<HttpsConnector<HttpConnector>, Incoming>,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<Seen>>,
    /// Watches whose path contains this deliver nothing.
    stalled: watch::Sender<Option<String>>,
    held: AtomicUsize,
    cuts: watch::Sender<()>,
}

/// Dropping it closes its port and its connections.
pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
    _runtime: tokio::runtime::Runtime,
}

impl Proxy {
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let url = format!("https://{}", listener.local_addr()?);
        let tls = TlsAcceptor::from(Arc::new(Pki::shared().server_config(&["127.0.0.1", "localhost"])?));
        let https = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(Pki::shared().client_config()?);
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let shared = Arc::new(Shared {
            upstream: Mutex::new(cluster.url().to_owned()),
            client: Client::builder(TokioExecutor::new()).build(https.https_only().enable_http1().wrap_connector(tcp)),
            rule: Mutex::new(Box::new(|_| Fault::None)),
            seen: Mutex::default(),
            stalled: watch::Sender::default(),
            held: AtomicUsize::new(0),
            cuts: watch::Sender::default(),
        });
        let serving = shared.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(serving.clone(), tls.clone(), stream));
            }
        });
        Ok(Self { url, shared, _runtime: runtime })
    }

    /// For [`crate::User::kubeconfig`] and [`crate::Binary::spawn`].
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Has `rule` decide about each new request. Open watches go on.
    pub fn set_rule(&self, rule: impl FnMut(&Seen) -> Fault + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Closes every open connection, watches included.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Acts like a server that is down.
    pub fn go_down(&self) {
        self.set_rule(|_| Fault::Close);
        self.cut();
    }

    /// Acts like a server that hangs: connections stay open and nothing comes.
    pub fn hang(&self) {
        self.set_rule(|_| Fault::Hang);
        self.stall_watches("");
    }

    /// Holds back the events of watches whose path contains `text`, so that a cache lags.
    pub fn stall_watches(&self, text: &str) {
        self.shared.stalled.send_replace(Some(text.to_owned()));
    }

    /// How often a stalled watch has had something to hold back.
    pub fn held_events(&self) -> usize {
        self.shared.held.load(Ordering::Relaxed)
    }

    /// Lets held events through.
    pub fn resume_watches(&self) {
        self.shared.stalled.send_replace(None);
    }

    /// Ends every fault for new requests, and lets held events through. Requests that hang stay so until a cut.
    pub fn heal(&self) {
        self.set_rule(|_| Fault::None);
        self.resume_watches();
    }

    /// Puts another cluster behind the same address.
    pub fn retarget(&self, cluster: &Cluster) {
        self.divert(cluster);
        self.cut();
    }

    /// Sends new requests to another cluster. Open watches stay with the old one.
    pub fn divert(&self, cluster: &Cluster) {
        cluster.url().clone_into(&mut self.shared.upstream.lock());
    }

    /// Every request so far.
    pub fn seen(&self) -> Vec<Seen> {
        self.shared.seen.lock().clone()
    }
}

async fn serve(shared: Arc<Shared>, tls: TlsAcceptor, stream: TcpStream) -> Result<()> {
    let mut cuts = shared.cuts.subscribe();
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(tls.accept(stream).await?);
    let service = hyper::service::service_fn(|request| forward(shared.clone(), request));
    tokio::select! {
        biased;
        _ = cuts.changed() => Ok(()),
        served = hyper::server::conn::http1::Builder::new().serve_connection(stream, service) => Ok(served?),
    }
}

/// An error closes the connection.
async fn forward(shared: Arc<Shared>, mut request: Request<Incoming>) -> Result<Response<Body>> {
    let authorization = request.headers().get("authorization").and_then(|value| value.to_str().ok());
    let token = authorization.and_then(|value| value.strip_prefix("Bearer ")).map(str::to_owned);
    let mut seen = Seen { method: request.method().to_string(), path: request.uri().to_string(), token };
    shared.seen.lock().push(seen.clone());
    let fault = shared.rule.lock()(&seen);
    match &fault {
        Fault::None | Fault::LoseReply | Fault::WithholdReply | Fault::Truncate => {}
        Fault::Expire => seen.path = seen.path.replace("resourceVersion=", "resourceVersion=1&replaced="),
        Fault::Delay(delay) => tokio::time::sleep(*delay).await,
        Fault::Hang => std::future::pending().await,
        Fault::Close => bail!("closed on request"),
        Fault::Answer(code, body) => return Ok(Response::builder().status(*code).body(body.clone().into())?),
    }
    *request.uri_mut() = format!("{}{}", shared.upstream.lock(), seen.path).parse()?;
    let response = shared.client.request(request).await?;
    match fault {
        Fault::LoseReply => bail!("lost on request"),
        Fault::WithholdReply => std::future::pending().await,
        Fault::Truncate => {
            let (mut head, body) = response.into_parts();
            let whole = body.collect().await?.to_bytes();
            head.headers.remove("content-length");
            head.headers.remove("transfer-encoding");
            return Ok(Response::from_parts(head, whole.slice(..whole.len() / 2).into()));
        }
        _ => {}
    }
    if !seen.is_watch() {
        return Ok(response.map(Body::new));
    }
    let hold = move |data| {
        let (mut stalled, path) = (shared.stalled.subscribe(), seen.path.clone());
        let flows = move |stalled: &Option<String>| stalled.as_ref().is_none_or(|text| !path.contains(text));
        shared.held.fetch_add(usize::from(!flows(&stalled.borrow())), Ordering::Relaxed);
        async move {
            let _ = stalled.wait_for(flows).await;
            data
        }
    };
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().then(hold))))
}
