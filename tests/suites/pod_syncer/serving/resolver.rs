//! A DNS client that plays a pod, and a name server that plays the host's.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType, rdata::PTR};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tests::eventually_eq;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) struct Resolver {
    pub source: Ipv4Addr,
    pub server: SocketAddr,
}

fn query(name: &str, kind: RecordType) -> Result<Vec<u8>> {
    let mut query = Message::new(fastrand::u16(..), MessageType::Query, OpCode::Query);
    query.add_query(Query::query(Name::from_ascii(format!("{name}."))?, kind));
    Ok(query.to_vec()?)
}

fn send(stream: &mut TcpStream, message: &[u8]) -> Result<()> {
    Ok(stream.write_all(&[&u16::try_from(message.len())?.to_be_bytes(), message].concat())?)
}

fn receive(stream: &mut TcpStream) -> Result<Message> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message)?;
    Ok(Message::from_vec(&message)?)
}

/// The records' data in order, or the code if there are none.
pub(super) fn summary(reply: &Message) -> String {
    let mut data: Vec<String> = reply.answers.iter().map(|record| record.data.to_string()).collect();
    data.sort();
    if data.is_empty() { format!("{:?}", reply.metadata.response_code) } else { data.join(", ") }
}

impl Resolver {
    /// Sends a query, and returns what waits for its answer.
    pub(super) fn begin(self, name: &str, kind: RecordType) -> Result<impl FnOnce() -> Result<Message> + use<>> {
        let socket = UdpSocket::bind((self.source, 0))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.connect(self.server)?;
        socket.send(&query(name, kind)?)?;
        Ok(move || {
            let mut buffer = [0; 512];
            let length = socket.recv(&mut buffer)?;
            Ok(Message::from_vec(&buffer[..length])?)
        })
    }

    pub(super) fn ask(self, name: &str, kind: RecordType) -> Result<String> {
        Ok(summary(&self.begin(name, kind)?()?))
    }

    pub(super) fn connect(self) -> Result<TcpStream> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((self.source, 0)).into())?;
        socket.connect(&self.server.into())?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(socket.into())
    }

    /// Asks twice on one connection.
    pub(super) fn ask_over_tcp(self, name: &str, kind: RecordType) -> Result<Message> {
        let mut stream = self.connect()?;
        (0..2).try_for_each(|_| send(&mut stream, &query(name, kind)?))?;
        let (first, second) = (receive(&mut stream)?, receive(&mut stream)?);
        ensure!(summary(&first) == summary(&second), "the answers differ");
        Ok(second)
    }

    /// Asks over TCP with this many bytes in the message.
    pub(super) fn ask_padded(self, name: &str, bytes: usize) -> Result<Message> {
        let (mut stream, mut padded) = (self.connect()?, query(name, RecordType::A)?);
        padded.resize(bytes, 0);
        send(&mut stream, &padded).and_then(|()| receive(&mut stream))
    }

    pub(super) fn finds(self, name: &str, kind: RecordType, expected: &str) -> Result<()> {
        eventually_eq(&format!("{kind} of {name}"), expected, || self.ask(name, kind))
    }
}

/// Knows every name, as a host's server knows those of all tenants. `big.example` does not fit in a datagram, and
/// `silent.example` gets no answer.
pub(super) struct Upstream {
    pub address: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
}

fn reply_to(query: Message, over_tcp: bool) -> Result<Vec<u8>> {
    let Query { name, query_type, .. } = query.queries[0].clone();
    let mut reply = query.into_response();
    let address = |last| RData::from(IpAddr::from([203, 0, 113, last]));
    let data = match (name.to_ascii().as_str(), query_type) {
        ("big.example.", _) if over_tcp => (0..100).map(address).collect(),
        ("big.example.", _) => {
            reply.metadata.truncation = true;
            Vec::new()
        }
        ("broken.example.", _) => {
            reply.metadata.response_code = ResponseCode::Refused;
            Vec::new()
        }
        (_, RecordType::PTR) => vec![RData::PTR(PTR(Name::from_ascii("copy.team-b.svc.host.test.")?))],
        _ => vec![address(1)],
    };
    reply.add_answers(data.into_iter().map(|data| Record::from_rdata(name.clone(), 30, data)));
    Ok(reply.to_vec()?)
}

impl Upstream {
    pub(super) fn start() -> Result<Self> {
        let listener = TcpListener::bind((super::own_loopback(), 0))?;
        let upstream = Self { address: listener.local_addr()?, asked: Arc::default() };
        let (socket, asked) = (UdpSocket::bind(upstream.address)?, upstream.asked.clone());
        std::thread::spawn(move || -> Result<()> {
            let mut buffer = [0; 512];
            loop {
                let (length, peer) = socket.recv_from(&mut buffer)?;
                let query = Message::from_vec(&buffer[..length])?;
                asked.lock().push(query.queries[0].name.to_ascii());
                if query.queries[0].name.to_ascii() != "silent.example." {
                    socket.send_to(&reply_to(query, false)?, peer)?;
                }
            }
        });
        let serve = |mut stream: TcpStream| {
            let reply = reply_to(receive(&mut stream)?, true)?;
            send(&mut stream, &reply)
        };
        std::thread::spawn(move || listener.incoming().flatten().map(serve).for_each(drop));
        Ok(upstream)
    }

    /// The distinct names so far, in order.
    pub(super) fn asked(&self) -> Vec<String> {
        let mut names = self.asked.lock().clone();
        names.sort();
        names.dedup();
        names
    }
}
