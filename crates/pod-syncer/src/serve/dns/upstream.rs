//! Asks other name servers about names outside a tenant.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use hickory_proto::op::{Message, ResponseCode};
use rustls::crypto::SecureRandom;
use tokio::net::{TcpStream, UdpSocket};

use super::{MAX_QUERY, read_message, write_message};
use crate::{
    plan::dns::{Answer, Boundary, ResolvConf},
    serve::ServeArgs,
};

const RESOLV_CONF: &str = "/etc/resolv.conf";
/// Two tries fit in the five seconds for which a resolver waits.
const TRY_TIME: Duration = Duration::from_secs(2);
const TRIES: usize = 2;

pub(in crate::serve) struct Upstream {
    servers: Vec<SocketAddr>,
    /// Moves on from a server that fails.
    preferred: AtomicUsize,
    random: &'static dyn SecureRandom,
    pub(super) boundary: Boundary,
}

impl Upstream {
    pub(in crate::serve) fn new(args: &ServeArgs) -> Self {
        let text = args.advertise_address.and_then(|_| std::fs::read_to_string(RESOLV_CONF).ok());
        let own = ResolvConf::parse(&text.unwrap_or_default());
        let servers = if args.dns_upstream.is_empty() { own.servers } else { args.dns_upstream.clone() };
        Self {
            servers,
            preferred: AtomicUsize::new(0),
            random: common::tls_provider().secure_random,
            boundary: Boundary::new(own.cluster_domains.iter().chain(&args.host_cluster_domain).map(String::as_str)),
        }
    }

    pub(super) async fn ask(&self, answer: &Answer) -> Option<Message> {
        let first = self.preferred.load(Relaxed);
        for (index, server) in self.servers.iter().enumerate().cycle().skip(first).take(TRIES) {
            match tokio::time::timeout(TRY_TIME, self.exchange(*server, answer)).await {
                Ok(Ok(reply))
                    if matches!(reply.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain) =>
                {
                    return Some(reply);
                }
                _ => self.preferred.store((index + 1) % self.servers.len(), Relaxed),
            }
        }
        None
    }

    /// A new port and a random ID for each query keep others from answering in the server's place.
    async fn exchange(&self, server: SocketAddr, answer: &Answer) -> io::Result<Message> {
        let mut id = [0; 2];
        self.random.fill(&mut id).map_err(|_| io::ErrorKind::Other)?;
        let id = u16::from_be_bytes(id);
        let query = answer.for_upstream(id).ok_or(io::ErrorKind::InvalidInput)?;
        let matching = |bytes: &[u8]| Message::from_vec(bytes).ok().filter(|reply| answer.is_answered_by(id, reply));

        let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let (socket, mut buffer) = (UdpSocket::bind((any, 0)).await?, vec![0; MAX_QUERY]);
        socket.connect(server).await?;
        socket.send(&query).await?;
        loop {
            let length = socket.recv(&mut buffer).await?;
            match matching(&buffer[..length]) {
                Some(reply) if !reply.metadata.truncation => return Ok(reply),
                None if !Answer::is_cut_short(id, &buffer[..length]) => {}
                _ => break,
            }
        }
        let mut stream = TcpStream::connect(server).await?;
        write_message(&mut stream, &query).await?;
        Ok(matching(&read_message(&mut stream, u16::MAX.into()).await?).ok_or(io::ErrorKind::InvalidData)?)
    }
}
