//! A small HTTPS server, for tests that play a webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use crate::Pki;

/// Answers each request's JSON body, or null, until the process ends. The certificate is [`Pki::shared`]'s, for `hosts`.
pub fn serve_json(listener: TcpListener, hosts: &[&str], answer: fn(&Value) -> Value) -> Result<()> {
    let tls = Arc::new(Pki::shared().server_config(hosts)?);
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let tls = tls.clone();
            std::thread::spawn(move || respond(socket, tls, answer));
        }
    });
    Ok(())
}

fn respond(socket: TcpStream, tls: Arc<rustls::ServerConfig>, answer: fn(&Value) -> Value) -> Result<()> {
    let mut stream = BufReader::new(rustls::StreamOwned::new(rustls::ServerConnection::new(tls)?, socket));
    let head: Vec<String> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let request = match head.iter().find_map(|line| line.strip_prefix("Content-Length: ")) {
        Some(length) => serde_json::from_reader(stream.by_ref().take(length.parse()?))?,
        None => Value::Null,
    };
    let (head, body) =
        ("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json", answer(&request).to_string());
    write!(stream.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    Ok(stream.get_mut().flush()?)
}
