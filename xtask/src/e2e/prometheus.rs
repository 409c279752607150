//! A real Prometheus that finds the controllers' pods as their PodMonitors describe them.

use std::net::TcpListener;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::programs::PROMETHEUS;
use tests::scenes::{heading, seen, show};
use tests::{Process, eventually, eventually_eq, http_get};

use super::site::{NAMESPACE, Site};
use crate::dist::Shipment;

pub(super) fn scrape(site: &Site, shipments: &[Shipment]) -> Result<()> {
    heading("Prometheus discovers and scrapes every controller");
    let (mut jobs, mut rule_files) = (Vec::new(), Vec::new());
    for Shipment { binary, chart, .. } in shipments {
        let enabled = "--set=monitoring.podMonitor.enabled=true,monitoring.prometheusRule.enabled=true";
        let rendered = site.helm(&["template", binary, &chart.display().to_string(), enabled])?;
        let objects = common::manifest::objects(rendered.as_bytes())?;
        let spec = |kind: &str| {
            objects.iter().find(|object| object["kind"] == kind).map(|object| &object["spec"]).context("not rendered")
        };
        jobs.push(job(site, binary, spec("PodMonitor")?));
        rule_files.push(site.scratch.write(&format!("{binary}.rules"), spec("PrometheusRule")?.to_string())?);
    }
    let global = json!({"scrape_interval": "10s", "evaluation_interval": "5s"});
    let config = json!({"global": global, "rule_files": rule_files, "scrape_configs": jobs});
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = Command::new(PROMETHEUS.path("prometheus")?);
    command.arg("--config.file").arg(site.scratch.write("prometheus.yaml", config.to_string())?);
    command
        .arg("--storage.tsdb.path")
        .arg(site.scratch.path().join("tsdb"))
        .arg(format!("--web.listen-address={address}"));
    let prometheus = Process::spawn(&mut command, &site.scratch.path().join("prometheus.log"))?;

    prometheus.wait_until("Prometheus", || http_get(&format!("http://{address}/-/healthy")))?;
    let query = |expression: &str| {
        let expression: String = form_urlencoded::byte_serialize(expression.as_bytes()).collect();
        let (_, body) = http_get(&format!("http://{address}/api/v1/query?query={expression}"))?;
        anyhow::Ok(serde_json::from_str::<Value>(&body)?["data"]["result"].take())
    };
    for Shipment { binary, .. } in shipments {
        let release = format!("{{job=\"{binary}\",namespace=\"{NAMESPACE}\"}}");
        let value = |expression: String| query(&expression).map(|result| show(&result, "/0/value/1"));
        let pods = site.pods(binary)?.len().to_string();
        eventually_eq(&format!("{binary}'s targets"), pods.as_str(), || value(format!("sum(up{release})")))?;
        eventually_eq(&format!("{binary}'s leader"), "1", || {
            value(format!("sum(leader_election_master_status{release})"))
        })?;
        let memory = value(format!("round(max(process_resident_memory_bytes{release}) / 2^20)"))?;
        seen("site", format!("{binary}: {pods} up, 1 leading, {memory} MiB resident"));
    }
    eventually("no alert to be pending", || {
        let alerts = query("ALERTS")?;
        ensure!(alerts == json!([]), "{alerts}");
        Ok(())
    })
}

/// What the Prometheus Operator makes of a PodMonitor, but scraping through the API server, which every cluster allows.
fn job(site: &Site, name: &str, monitor: &Value) -> Value {
    let (endpoint, meta) = (&monitor["podMetricsEndpoints"][0], |label: &str| format!("__meta_kubernetes_{label}"));
    let keep =
        |label: String, value: &Value| json!({"action": "keep", "source_labels": [meta(&label)], "regex": value});
    let labels = monitor["selector"]["matchLabels"].as_object().into_iter().flatten();
    let mut rules: Vec<_> =
        labels.map(|(key, value)| keep(format!("pod_label_{}", key.replace(['.', '/'], "_")), value)).collect();
    rules.extend([
        keep("pod_container_port_name".to_owned(), &endpoint["port"]),
        json!({"source_labels": [meta("namespace")], "target_label": "namespace"}),
        json!({"source_labels": [meta("pod_name")], "target_label": "pod"}),
        json!({"target_label": "__address__", "replacement": site.cluster.url().trim_start_matches("http://")}),
        json!({
            "source_labels": [meta("pod_name"), meta("pod_container_port_number")], "separator": ":",
            "target_label": "__metrics_path__", "replacement": format!("/api/v1/namespaces/{NAMESPACE}/pods/$1/proxy/metrics"),
        }),
    ]);
    let own = endpoint["relabelings"].as_array().into_iter().flatten();
    rules.extend(own.map(|rule| json!({"target_label": rule["targetLabel"], "replacement": rule["replacement"]})));
    let discovery = json!({"role": "pod", "api_server": site.cluster.url(), "namespaces": {"names": [NAMESPACE]}});
    json!({"job_name": format!("podMonitor/{name}"), "kubernetes_sd_configs": [discovery], "relabel_configs": rules})
}
