//! One tenant's name server. It answers only that tenant's pods.

mod catalog;
mod upstream;

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use hickory_proto::{op::ResponseCode, rr::Name};
use parking_lot::RwLock;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
    time::timeout,
};

pub(super) use self::upstream::Upstream;
use super::{
    metrics::METRICS,
    places::{Place, Places, Room},
    sockets,
};
use crate::{
    engine::{Resource, Tenant},
    plan::{
        dns::{Answer, Transport, Zone},
        object::Link,
        serving::Unavailable,
    },
};

/// A pod's first query can come before its address is published. A resolver asks again after this long.
const HOLD: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(50);
const HELD: Room = Room { in_all: 512, for_each: 32 };
const FORWARDED: Room = Room { in_all: 512, for_each: 128 };
const MAX_QUERY: usize = 4096;
/// For a TCP client to send its next query, and to take an answer.
const TCP_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Server {
    tenant: Arc<Tenant>,
    upstream: Arc<Upstream>,
    domain: RwLock<Option<Name>>,
    held: Places,
    forwarded: Places,
}

/// What an answer that is still open waits for.
enum Wait {
    Source(Place),
    Upstream(Place),
}

impl Server {
    pub(super) fn new(tenant: &Arc<Tenant>, upstream: &Arc<Upstream>) -> Self {
        Self {
            tenant: tenant.clone(),
            upstream: upstream.clone(),
            domain: RwLock::default(),
            held: Places::new(METRICS.dns_held.with_label_values(&[&tenant.label])),
            forwarded: Places::new(METRICS.dns_forwarding.with_label_values(&[&tenant.label])),
        }
    }

    pub(super) fn configure(&self, domain: &str) -> Result<(), Unavailable> {
        let name = Name::from_ascii(format!("{domain}.")).ok().filter(|name| !name.is_root());
        self.domain.write().clone_from(&name);
        let message = "spec.dns.clusterDomain has an empty label or one of more than 63 characters; correct it";
        name.map(drop).ok_or_else(|| Unavailable::new("InvalidSpec", message))
    }

    pub(super) async fn serve_datagrams(self: Arc<Self>, socket: UdpSocket) {
        let (socket, mut waiting, mut buffer) = (Arc::new(socket), JoinSet::new(), vec![0; MAX_QUERY]);
        loop {
            // One tenant's flood must leave the threads to others too.
            tokio::task::yield_now().await;
            let received = tokio::select! {
                received = socket.recv_from(&mut buffer) => received,
                Some(_) = waiting.join_next() => continue,
            };
            let Ok((length, peer)) = received else { continue };
            let Some(mut answer) = Answer::begin(&buffer[..length]) else { continue };
            let (source, server, socket) = (peer.ip().to_canonical(), self.clone(), socket.clone());
            let wait = self.advance(&mut answer, source);
            let is_settled = wait.is_none();
            let reply = async move {
                if let Some(bytes) = server.complete(answer, wait, source, Transport::Udp).await {
                    // A client whose answer is lost asks again.
                    let _ = socket.send_to(&bytes, peer).await;
                }
            };
            if is_settled {
                reply.await;
            } else {
                waiting.spawn(reply);
            }
        }
    }

    pub(super) async fn serve_connections(self: Arc<Self>, listener: TcpListener) {
        let serve = |stream, source, seat: common::Seat| {
            let server = self.clone();
            async move {
                tokio::select! {
                    _ = server.converse(stream, source) => {}
                    () = seat.evicted() => {}
                }
            }
        };
        sockets::accept(listener, serve).await;
    }

    async fn converse(&self, mut stream: TcpStream, source: IpAddr) -> io::Result<()> {
        loop {
            let query = timeout(TCP_PATIENCE, read_message(&mut stream, MAX_QUERY)).await??;
            let mut answer = Answer::begin(&query).ok_or(io::ErrorKind::InvalidData)?;
            let wait = self.advance(&mut answer, source);
            let bytes = self.complete(answer, wait, source, Transport::Tcp).await.ok_or(io::ErrorKind::InvalidData)?;
            timeout(TCP_PATIENCE, write_message(&mut stream, &bytes)).await??;
            tokio::task::yield_now().await;
        }
    }

    fn is_own_pod(&self, source: IpAddr) -> bool {
        !self.tenant.on_host(Resource::Pod).find("", &Link::Address(source.to_string()), &|_| true).is_empty()
    }

    /// Does what needs no waiting.
    fn advance(&self, answer: &mut Answer, source: IpAddr) -> Option<Wait> {
        if answer.is_open() && !self.is_own_pod(source) {
            let place = self.held.take(source, HELD);
            if place.is_none() {
                answer.close(ResponseCode::Refused);
            }
            return place.map(Wait::Source);
        }
        self.resolve(answer, source).map(Wait::Upstream)
    }

    fn resolve(&self, answer: &mut Answer, source: IpAddr) -> Option<Place> {
        let (domain, endpoints) = (self.domain.read().clone(), self.tenant.endpoints.lock().clone());
        let [api_ip, dns_ip] = [endpoints.api_ip, endpoints.dns_ip].map(|ip| ip?.parse().ok());
        if let Some(domain) = &domain {
            answer.resolve(&Zone { domain, catalog: &*self.tenant, api_ip, dns_ip }, &self.upstream.boundary);
        }
        let place = (answer.is_open() && domain.is_some()).then(|| self.forwarded.take(source, FORWARDED)).flatten();
        if place.is_none() {
            answer.close(ResponseCode::ServFail);
        }
        place
    }

    async fn complete(
        &self,
        mut answer: Answer,
        mut wait: Option<Wait>,
        source: IpAddr,
        transport: Transport,
    ) -> Option<Vec<u8>> {
        while let Some(reason) = wait.take() {
            match reason {
                Wait::Source(_place) => match timeout(HOLD, self.until_published(source)).await {
                    Ok(()) => wait = self.resolve(&mut answer, source).map(Wait::Upstream),
                    Err(_) => answer.close(ResponseCode::Refused),
                },
                Wait::Upstream(_place) => {
                    let reply = Box::pin(self.upstream.ask(&answer)).await;
                    answer.finish(reply, &self.upstream.boundary);
                }
            }
        }
        METRICS.dns_answers.with_label_values(&[&self.tenant.label, answer.code_name()]).inc();
        answer.encode(transport)
    }

    async fn until_published(&self, source: IpAddr) {
        while !self.is_own_pod(source) {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }
}

async fn read_message(stream: &mut TcpStream, limit: usize) -> io::Result<Vec<u8>> {
    let length = Some(usize::from(stream.read_u16().await?)).filter(|length| *length <= limit);
    let mut message = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
