//! A tenant's three sockets, and the loop that takes connections from the two that are TCP.

use std::{io, net::IpAddr, time::Duration};

use common::{Lobby, Seat};
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
};

use crate::plan::ports::Ports;

/// Connections to one port that have not earned a place of their own.
const LOBBY: usize = 128;
/// A peer that vanishes would otherwise keep its stream for ever.
const PROBES: socket2::TcpKeepalive =
    socket2::TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

pub(super) struct Sockets {
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    pub kubelet: TcpListener,
}

impl Sockets {
    /// All three or none. No socket is shared, so one port never leads to two tenants.
    pub(super) async fn bind(address: IpAddr, ports: Ports) -> io::Result<Self> {
        Ok(Self {
            dns_udp: UdpSocket::bind((address, ports.dns)).await?,
            dns_tcp: TcpListener::bind((address, ports.dns)).await?,
            kubelet: TcpListener::bind((address, ports.kubelet)).await?,
        })
    }
}

/// Connections end when this is dropped.
pub(super) async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream, IpAddr, Seat) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (lobby, mut connections) = (Lobby::new(LOBBY), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let Ok((stream, peer)) = accepted else {
            // Usually out of file descriptors, which takes a moment to pass.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        if stream.set_nodelay(true).and_then(|()| socket2::SockRef::from(&stream).set_tcp_keepalive(&PROBES)).is_ok() {
            let source = peer.ip().to_canonical();
            connections.spawn(serve(stream, source, lobby.enter(source).await));
        }
    }
}

/// Some container runtimes start a process with room for only 1,024 files, and let it ask for more.
pub(super) fn allow_many() {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};

    let maximum = getrlimit(Nofile).maximum;
    if let Err(error) = setrlimit(Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
