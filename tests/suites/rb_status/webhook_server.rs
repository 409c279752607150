//! An interpreter webhook on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Call {
    /// The request line and the headers, in lower case.
    pub(crate) head: String,
    pub(crate) request: Value,
}

/// Sets the template's status to that of the first item, unless the template's `spec.fault` asks for something else.
pub(crate) struct WebhookServer {
    pub(crate) port: u16,
    pub(crate) calls: Arc<Mutex<Vec<Call>>>,
}

impl WebhookServer {
    pub(crate) fn start(tls: ServerConfig) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server = Self { port: listener.local_addr()?.port(), calls: Arc::default() };
        let (tls, calls) = (Arc::new(tls), server.calls.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, calls) = (tls.clone(), calls.clone());
                std::thread::spawn(move || answer(stream, tls, &calls));
            }
        });
        Ok(server)
    }

    pub(crate) fn last_call(&self) -> Result<Call> {
        self.calls.lock().last().cloned().context("the webhook was not called")
    }
}

fn answer(stream: TcpStream, tls: Arc<ServerConfig>, calls: &Mutex<Vec<Call>>) -> Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls)?, stream));
    let lines = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
    let request = serde_json::from_reader::<_, Value>((&mut stream).take(length.parse()?))?["request"].take();
    calls.lock().push(Call { head, request: request.clone() });

    let patch = json!([{"op": "add", "path": "/status", "value": request["aggregatedStatus"][0]["status"]}]);
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let mut response = json!({"uid": request["uid"], "successful": true, "patchType": "JSONPatch", "patch": patch});
    let mut code = 200;
    match request["object"]["spec"]["fault"].as_str() {
        Some("hang") => return Ok(stream.read_to_end(&mut Vec::new()).map(drop)?),
        Some("huge") => response["padding"] = "x".repeat(5 << 20).into(),
        Some("broken") => code = 500,
        Some("refuse") => response = json!({"uid": request["uid"], "status": {"code": 403, "message": "not today"}}),
        _ => {}
    }
    let body = json!({"response": response}).to_string();
    let stream = stream.get_mut();
    write!(stream, "HTTP/1.1 {code} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
    Ok(stream.flush()?)
}
