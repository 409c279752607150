//! A host node's kubelet, as far as an API server can tell. It runs nothing.
//!
//! | Call | What it does |
//! |---|---|
//! | Logs | Sends its request's target as a line. With `follow` it stays open. The container `waiting` has none |
//! | Exec, attach | Once its input has ended, sends that back, then the last terminal size. `exit N` is the exit code |
//! | Port-forward | Sends everything back in capitals |

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustls::{ServerConnection, StreamOwned};
use serde_json::json;
use tests::Pki;

use crate::world::Tenant;

const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const FIN: u8 = 1;

pub(super) struct HostKubelet {
    pub node: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    /// The request's line and headers.
    pub head: String,
    pub input: Vec<u8>,
}

/// Reads up to the empty line, and no further.
pub(super) fn read_head(stream: &mut impl Read) -> Result<String> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8(head)?)
}

impl HostKubelet {
    pub(super) fn start(tenant: &Tenant) -> Result<Self> {
        let (listener, node) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, tenant.host_node(json!({}))?);
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr()?.port()}},
        });
        tenant.host.patch_status("Node", "", &node, &status)?;
        let kubelet = Self { node, calls: Arc::default() };
        let (config, calls) = (Arc::new(Pki::shared().server_config(&["127.0.0.1"])?), kubelet.calls.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (config, calls) = (config.clone(), calls.clone());
                std::thread::spawn(move || serve(StreamOwned::new(ServerConnection::new(config)?, stream), &calls));
            }
        });
        Ok(kubelet)
    }

    /// Exec and attach calls are here once their input has ended.
    pub(super) fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }
}

fn serve(mut stream: StreamOwned<ServerConnection, TcpStream>, calls: &Mutex<Vec<Call>>) -> Result<()> {
    let head = read_head(&mut stream)?;
    let target = head.split(' ').nth(1).context("no target")?.to_owned();
    let mut note = |input| calls.lock().push(Call { head: head.clone(), input });
    if target.starts_with("/containerLogs/") {
        note(Vec::new());
        let (code, text) = match target.split('?').next().and_then(|path| path.strip_suffix("/waiting")) {
            Some(pod) => (400, format!("pod {:?} is waiting to start", pod.rsplit('/').next().unwrap_or_default())),
            None => (200, format!("{target}\n")),
        };
        write!(
            stream,
            "HTTP/1.1 {code} \r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{text}\r\n",
            text.len()
        )?;
        if !target.contains("follow=true") {
            stream.write_all(b"0\r\n\r\n")?;
        }
    } else {
        let forwards = target.starts_with("/portForward/");
        let protocol = if forwards { "portforward.k8s.io" } else { "v4.channel.k8s.io" };
        write!(
            stream,
            "HTTP/1.1 101 \r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: {protocol}\r\n\r\n"
        )?;
        let mut spdy = Spdy { stream: &mut stream, opened: Vec::new() };
        if forwards { spdy.forward() } else { spdy.run(&target, &mut note) }?;
    }
    // The client closes first, so that it misses nothing.
    Ok(std::io::copy(&mut stream, &mut std::io::sink()).map(drop)?)
}

/// Enough of SPDY/3.1 for a server. Clients open their streams in a fixed order, so no header has to be unpacked.
struct Spdy<S> {
    stream: S,
    opened: Vec<u32>,
}

struct Data {
    stream: u32,
    bytes: Vec<u8>,
    is_last: bool,
}

impl<S: Read + Write> Spdy<S> {
    fn write(&mut self, first_word: u32, flags: u8, payload: &[u8]) -> Result<()> {
        let second_word = u32::from(flags) << 24 | u32::try_from(payload.len())?;
        Ok(self.stream.write_all(&[&first_word.to_be_bytes(), &second_word.to_be_bytes(), payload].concat())?)
    }

    /// Reads one frame, and accepts the stream if it opens one.
    fn read(&mut self) -> Result<Option<Data>> {
        let mut head = [0; 8];
        self.stream.read_exact(&mut head)?;
        let mut bytes = vec![0; u32::from_be_bytes([0, head[5], head[6], head[7]]) as usize];
        self.stream.read_exact(&mut bytes)?;
        if head[0] & 0x80 == 0 {
            return Ok(Some(Data {
                stream: u32::from_be_bytes(head[..4].try_into()?),
                bytes,
                is_last: head[4] & FIN != 0,
            }));
        }
        if head[2..4] == SYN_STREAM.to_be_bytes() {
            // No headers, as a stored block and a flush of one zlib stream.
            let start: &[u8] = if self.opened.is_empty() { &[0x78, 0x01] } else { &[] };
            let headers = [0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];
            self.opened.push(u32::from_be_bytes(bytes[..4].try_into()?));
            self.write(0x8003_0000 | u32::from(SYN_REPLY), 0, &[&bytes[..4], start, &headers].concat())?;
        }
        Ok(None)
    }

    fn run(&mut self, target: &str, note: &mut impl FnMut(Vec<u8>)) -> Result<()> {
        let asked =
            ["input", "output", "error", "tty"].into_iter().filter(|name| target.contains(&format!("{name}=1")));
        let names: Vec<&str> = ["status"].into_iter().chain(asked).collect();
        let (mut input, mut size, mut awaits_input) = (Vec::new(), Vec::new(), names.contains(&"input"));
        let id = |spdy: &Self, name| spdy.opened.get(names.iter().position(|any| *any == name)?).copied();
        while self.opened.len() < names.len() || awaits_input || (names.contains(&"tty") && size.is_empty()) {
            match self.read()? {
                Some(data) if Some(data.stream) == id(self, "input") => {
                    input.extend(data.bytes);
                    awaits_input &= !data.is_last;
                }
                Some(data) if Some(data.stream) == id(self, "tty") => size.extend(data.bytes),
                _ => {}
            }
        }
        note(input.clone());
        let status = match target.split_once("command=exit&command=").and_then(|(_, rest)| rest.split('&').next()) {
            Some(code) => {
                let causes = json!([{"reason": "ExitCode", "message": code}]);
                json!({"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}})
            }
            None => json!({"status": "Success"}),
        };
        for (name, bytes) in
            [("output", [input, size].concat()), ("error", b"done\n".into()), ("status", status.to_string().into())]
        {
            if let Some(stream) = id(self, name) {
                bytes.chunks(1 << 15).try_for_each(|chunk| self.write(stream, 0, chunk))?;
                self.write(stream, FIN, &[])?;
            }
        }
        Ok(())
    }

    fn forward(&mut self) -> Result<()> {
        loop {
            if let Some(Data { stream, bytes, is_last }) = self.read()? {
                self.write(stream, if is_last { FIN } else { 0 }, &bytes.to_ascii_uppercase())?;
            }
        }
    }
}
