//! One tenant's kubelet API: the logs, exec, attach and port-forward that its API server asks a node for.

mod admit;
mod relay;
mod tls;

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use axum::body::Body;
use common::Seat;
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::service_fn,
    upgrade::{OnUpgrade, Upgraded},
};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::{Mutex, RwLock};
use rustls::pki_types::CertificateDer;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
};

use self::tls::Credentials;
use super::{
    Offer,
    metrics::METRICS,
    places::{Place, Places, Room},
    sockets,
};
use crate::{
    engine::Tenant,
    plan::{
        kubelet::{Call, Denial},
        serving::Unavailable,
    },
};

/// For the handshake, and again for the request's head.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
/// For a connection to get its stream, with the calls to the tenant that this takes.
const ADMISSION_TIME: Duration = Duration::from_secs(40);
/// An exec's command is part of its request's head.
const MAX_HEAD: usize = 64 << 10;

pub(super) struct Server {
    tenant: Arc<Tenant>,
    current: RwLock<(Offer, Arc<Credentials>)>,
    streams: Places,
}

/// One connection, which carries one request.
struct Visit {
    source: IpAddr,
    admitted: Notify,
    /// Held until the connection ends.
    place: Mutex<Option<Place>>,
    /// The two ends of a stream: the caller's and the host's.
    ends: Mutex<Option<(OnUpgrade, Upgraded)>>,
}

impl Server {
    pub(super) fn new(tenant: &Arc<Tenant>, offer: &Offer) -> Self {
        Self {
            tenant: tenant.clone(),
            current: RwLock::new((offer.clone(), Arc::new(Credentials::follow(tenant, &offer.kubelet)))),
            streams: Places::new(METRICS.streams.with_label_values(&[&tenant.label])),
        }
    }

    /// Says whether the credentials are usable, once that is known.
    pub(super) fn configure(&self, offer: &Offer) -> Option<Result<(), Unavailable>> {
        let mut current = self.current.write();
        if std::mem::replace(&mut current.0, offer.clone()).kubelet != offer.kubelet {
            current.1 = Arc::new(Credentials::follow(&self.tenant, &offer.kubelet));
        }
        current.1.check(self.tenant.session().as_deref())
    }

    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener) {
        sockets::accept(listener, |stream, source, seat| self.clone().receive(stream, source, seat)).await;
    }

    async fn receive(self: Arc<Self>, stream: TcpStream, source: IpAddr, seat: Seat) {
        let visit = Visit { source, admitted: Notify::new(), place: Mutex::default(), ends: Mutex::default() };
        let shown_out = async {
            tokio::select! {
                () = visit.admitted.notified() => {}
                _ = tokio::time::timeout(ADMISSION_TIME, seat.evicted()) => return,
            }
            drop(seat);
            std::future::pending().await
        };
        tokio::select! {
            _ = self.converse(stream, &visit) => {}
            () = shown_out => {}
        }
    }

    async fn converse(&self, stream: TcpStream, visit: &Visit) -> Option<()> {
        let config = self.current.read().1.server_config()?;
        let handshake = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(stream);
        let stream = tokio::time::timeout(CLIENT_PATIENCE, handshake).await.ok()?.ok()?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.respond(request, &chain, visit).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(CLIENT_PATIENCE).max_buf_size(MAX_HEAD);
        http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()?;
        let (caller, host) = visit.ends.lock().take()?;
        relay::splice(caller.await.ok()?, host).await;
        Some(())
    }

    async fn respond(&self, request: Request<Incoming>, chain: &[CertificateDer<'_>], visit: &Visit) -> Response<Body> {
        let call = Call::parse(request.method(), request.uri(), request.headers());
        let route = call.as_ref().map_or("other", |call| call.route.subresource());
        let mut response = Box::pin(self.open(request, call, chain, visit)).await.unwrap_or_else(|denial| {
            let mut response = Response::new(Body::from(denial.message.into_bytes()));
            *response.status_mut() = denial.code;
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
            response
        });
        response.headers_mut().entry(header::CONNECTION).or_insert(HeaderValue::from_static("close"));
        METRICS.kubelet_requests.with_label_values(&[&self.tenant.label, route, response.status().as_str()]).inc();
        response
    }

    async fn open(
        &self,
        mut request: Request<Incoming>,
        call: Result<Call, Denial>,
        chain: &[CertificateDer<'_>],
        visit: &Visit,
    ) -> Result<Response<Body>, Denial> {
        let (offer, credentials) = self.current.read().clone();
        let (session, caller) = admit::authenticate(&self.tenant, &credentials, chain).await?;
        let call = call?;
        let pod = admit::authorise(&session, &caller, &call, offer.pod_security).await?;
        // A stream outlives its session, and must not keep that one's watches running.
        drop(session);
        let room = Room { in_all: offer.streams, for_each: offer.streams };
        let place = self.streams.take(visit.source, room).ok_or_else(|| {
            let message = format!("this cluster may have {} streams open (limits.streams); close one", offer.streams);
            Denial::new(StatusCode::TOO_MANY_REQUESTS, message)
        })?;
        *visit.place.lock() = Some(place);
        visit.admitted.notify_one();
        let route = call.route.subresource();
        tracing::debug!(tenant = self.tenant.label, user = caller.user, pod = %call.pod, route, "opening a stream");
        let (response, host) = relay::open(&self.tenant, request.method().clone(), call, &pod).await?;
        *visit.ends.lock() = host.map(|host| (hyper::upgrade::on(&mut request), host));
        Ok(response)
    }
}
