//! Idle and slow clients on the probe and metrics ports.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Resource;
use serde_json::json;
use tests::{Binary, eventually, eventually_eq};

use crate::support::cluster;

const CROWD: usize = 300;

fn address_of(binary: &Binary, flag: &str) -> Result<String> {
    let entry = binary.log_entries().into_iter().find(|entry| entry["flag"] == flag).context("it does not listen")?;
    Ok(entry["address"].as_str().context("no address")?.to_owned())
}

#[test]
fn a_crowd_of_idle_and_slow_clients_takes_neither_a_port_nor_the_file_descriptors() -> Result<()> {
    let cluster = cluster()?;
    let namespace = &cluster.new_namespace("crowd")?;
    let fixture = Binary::start("fixture", cluster, &["--namespaces", namespace])?;
    fixture.cap(128)?;
    fixture.set_limit(Resource::Nofile, 400)?;
    let open_files = || anyhow::Ok(std::fs::read_dir(format!("/proc/{}/fd", fixture.id()))?.count());
    let at_rest = open_files()?;

    for (flag, path) in [("--health-probe-bind-address", "/healthz"), ("--metrics-bind-address", "/metrics")] {
        let address = address_of(&fixture, flag)?;
        // Some say nothing, some stop halfway, and some never read their answer.
        let starts = [String::new(), format!("GET {path} HTTP/1.1\r\nHo"), format!("GET {path} HTTP/1.1\r\n\r\n")];
        let mut crowd = Vec::new();
        for start in starts.iter().cycle().take(CROWD) {
            let mut client = TcpStream::connect(&address)?;
            // It may have been evicted already.
            let _ = client.write_all(start.as_bytes());
            crowd.push(client);
        }
        // Connections are accepted in order, so the whole crowd is inside by the time that this is answered.
        assert_eq!(tests::http_get(&format!("http://{address}{path}"))?.0, 200);
        let held = open_files()?.saturating_sub(at_rest);
        ensure!(held < 160, "{flag} holds {held} connections");

        let name = path.trim_start_matches('/');
        let metadata = json!({"namespace": namespace, "name": name});
        cluster
            .create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"pause": "0"}}))?;
        eventually_eq("the work", json!("yes"), || cluster.field("ConfigMap", namespace, name, "/data/ended"))?;
        drop(crowd);
        eventually("the crowd to leave", || {
            ensure!(open_files()? < at_rest + 10);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_huge_header_is_refused() -> Result<()> {
    let cluster = cluster()?;
    let fixture = Binary::start("fixture", cluster, &["--namespaces", &cluster.new_namespace("header")?])?;
    let answer_to = |bytes: usize| {
        let mut client = TcpStream::connect(address_of(&fixture, "--health-probe-bind-address")?)?;
        client.set_read_timeout(Some(Duration::from_secs(60)))?;
        // A refusal may close the connection before all is sent, and then reset it.
        let _ = client.write_all(format!("GET /healthz HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(bytes)).as_bytes());
        let mut answer = String::new();
        let _ = client.read_to_string(&mut answer);
        anyhow::Ok(answer)
    };
    assert!(answer_to(16 << 10)?.starts_with("HTTP/1.1 200"));
    assert!(!answer_to(100 << 10)?.starts_with("HTTP/1.1 200"));
    Ok(())
}
