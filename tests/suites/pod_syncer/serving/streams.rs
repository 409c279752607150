//! A client that speaks to the kubelet API, or to an API server, with a certificate of its choice.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tests::Pki;

use super::host_kubelet::read_head;

/// A certificate and its key.
pub(super) type Identity = (String, String);

pub(super) struct Answer {
    pub code: u16,
    stream: StreamOwned<ClientConnection, TcpStream>,
}

/// The server must show a certificate for `localhost` from the harness's authority. Each header ends its own line.
pub(super) fn get(server: SocketAddr, identity: Option<&Identity>, target: &str, headers: &str) -> Result<Answer> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(Pki::shared().authority.as_bytes())?)?;
    let builder = ClientConfig::builder_with_provider(common::tls_provider()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots);
    let config = match identity {
        Some((certificate, key)) => builder.with_client_auth_cert(
            vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
            PrivateKeyDer::from_pem_slice(key.as_bytes())?,
        )?,
        None => builder.with_no_client_auth(),
    };
    let socket = TcpStream::connect(server)?;
    socket.set_read_timeout(Some(Duration::from_secs(60)))?;
    let mut stream = StreamOwned::new(ClientConnection::new(Arc::new(config), "localhost".try_into()?)?, socket);
    stream.write_all(format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n").as_bytes())?;
    let code = read_head(&mut stream)?.split(' ').nth(1).context("no status")?.parse()?;
    Ok(Answer { code, stream })
}

pub(super) const WEBSOCKET: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: v5.channel.k8s.io\r\n";

impl Answer {
    /// The body, with any framing.
    pub(super) fn text(mut self) -> Result<String> {
        let mut text = String::new();
        self.stream.read_to_string(&mut text)?;
        Ok(text)
    }

    /// Over a WebSocket: sets a terminal's size, types `hello`, ends the input, and returns what each channel said.
    pub(super) fn type_at_terminal(mut self) -> Result<BTreeMap<u8, String>> {
        ensure!(self.code == 101, "the status is {}", self.code);
        for message in [&b"\x04{\"Width\":120,\"Height\":40}"[..], b"\x00hello", b"\xff\x00"] {
            // Binary, with a mask of zeroes.
            self.stream.write_all(&[&[0x82, 0x80 | u8::try_from(message.len())?, 0, 0, 0, 0], message].concat())?;
        }
        let (mut channels, mut head) = (BTreeMap::<u8, String>::new(), [0; 2]);
        while channels.get(&3).is_none_or(String::is_empty) {
            self.stream.read_exact(&mut head)?;
            let mut length = [0, head[1]];
            if head[1] == 126 {
                self.stream.read_exact(&mut length)?;
            }
            let mut message = vec![0; u16::from_be_bytes(length).into()];
            self.stream.read_exact(&mut message)?;
            if let [channel, text @ ..] = &message[..] {
                channels.entry(*channel).or_default().push_str(str::from_utf8(text)?);
            }
        }
        Ok(channels)
    }
}
