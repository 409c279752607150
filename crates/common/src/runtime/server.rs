//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{RawQuery, State};
use axum::routing::get;
use http::{StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{CommonArgs, Readiness};
use crate::Lobby;

/// Clients that send or read slowly lose their connection instead of holding it.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Far below the usual 1,024 file descriptors, which the connections to API servers need too.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 32 << 10;

pub(super) struct Server {
    flag: &'static str,
    listener: TcpListener,
    routes: Router,
}

/// Binds the addresses of the two flags, which may be the same.
pub(super) async fn bind(args: &CommonArgs, readiness: &Readiness) -> Result<Vec<Server>> {
    let probes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readyz));
    let probes = probes.with_state(readiness.clone());
    let metrics = Router::new().route("/metrics", get(scrape));
    let wanted = match (args.health_probe_bind_address.0, args.metrics_bind_address.0) {
        (Some(one), Some(other)) if one == other && one.port() != 0 => {
            vec![("--health-probe-bind-address", Some(one), probes.merge(metrics))]
        }
        (one, other) => vec![("--health-probe-bind-address", one, probes), ("--metrics-bind-address", other, metrics)],
    };
    let mut servers = Vec::new();
    for (flag, address, routes) in wanted {
        let Some(address) = address else { continue };
        let listener = listen(address).await.with_context(|| format!("cannot listen on {address} for {flag}"))?;
        servers.push(Server { flag, listener, routes });
    }
    Ok(servers)
}

/// `:PORT` means both IP families, or IPv4 alone on a machine without IPv6.
async fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(error) if address.ip().is_unspecified() && error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}

/// One at a time, so that a flood of scrapes leaves threads for the probes and the Lease.
async fn scrape() -> ([(header::HeaderName, &'static str); 1], String) {
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = TURN.lock().await;
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], crate::metrics::render())
}

async fn readyz(State(readiness): State<Readiness>, RawQuery(query): RawQuery) -> (StatusCode, String) {
    let verbose = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).any(|(name, _)| name == "verbose");
    match readiness.report() {
        (true, _) if !verbose => (StatusCode::OK, "ok".to_owned()),
        (true, lines) => (StatusCode::OK, lines + "readyz check passed\n"),
        (false, lines) => (StatusCode::INTERNAL_SERVER_ERROR, lines + "readyz check failed\n"),
    }
}

impl Server {
    pub(super) async fn serve(self) {
        let address = self.listener.local_addr().ok().map(|address| address.to_string());
        tracing::info!(flag = self.flag, address, "listening");
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .keep_alive(false);
        let (lobby, mut connections) = (Lobby::new(MAX_CONNECTIONS), JoinSet::new());
        loop {
            while connections.try_join_next().is_some() {}
            let Ok((stream, peer)) = self.listener.accept().await else {
                // Usually out of file descriptors, which takes a moment to pass.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(self.routes.clone()));
            let seat = lobby.enter(peer.ip()).await;
            connections.spawn(async move {
                tokio::select! {
                    _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection) => {}
                    () = seat.evicted() => {}
                }
            });
        }
    }
}
