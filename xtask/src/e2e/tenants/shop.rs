//! An ordinary application: installed with Helm, found by name, debugged with kubectl, and keeping its data.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::scenes::{heading, seen, show, step};
use tests::{Process, eventually_eq, http_get, output, repository};

use super::tenant::{SHOP, Tenant};
use crate::e2e::site::{NAMESPACE, Site, forward, ready_pod};

pub(super) const CLIENT: &str = "deployment/client";
const NOTE: &str = "written before the restarts";

pub(super) fn install(site: &Site, tenant: &Tenant) -> Result<()> {
    heading(&format!("{}: Helm installs a StatefulSet with a claim, Services, a Secret and a client", tenant.name));
    let chart = repository().join("xtask/src/e2e/tenants/shop").display().to_string();
    let values = format!("--set=busybox={},owner={}", site.busybox(), tenant.name);
    tenant.helm(&["install", "shop", &chart, &values, "--create-namespace", "--wait", "--timeout=15m"])?;
    let claim = tenant.cluster.get("PersistentVolumeClaim", SHOP, "data-store-0")?;
    ensure!(claim["status"]["phase"] == "Bound", "the claim is {}", claim["status"]);
    seen(tenant.name, format!("data-store-0 is bound to {}", show(&claim, "/spec/volumeName")));
    Ok(())
}

/// Checks what the client's script printed: each name must lead to this tenant's server.
fn check_visits(tenant: &Tenant, visits: &str) -> Result<()> {
    let answered = visits.lines().filter(|line| line.ends_with(&format!(": {}", tenant.name)));
    ensure!(answered.count() == 7, "not every name reached {}'s server:\n{visits}", tenant.name);
    Ok(())
}

pub(super) fn resolve_names(tenant: &Tenant) -> Result<()> {
    heading(&format!("{}: the client reaches the server by its short, namespaced and full names", tenant.name));
    // The first client started beside the server. This one has no such excuse.
    let client = show(&tenant.replace_pod("client")?, "/metadata/name");
    let visits = tenant.kubectl(&["logs", &client, "--container=first-visit"])?;
    check_visits(tenant, &visits).context("in the init container")?;
    check_visits(tenant, &tenant.shell(&client, "sh /scripts/visit")?)?;
    visits.lines().for_each(|visit| seen(tenant.name, visit));
    Ok(())
}

pub(super) fn debug(tenant: &Tenant) -> Result<()> {
    heading(&format!("{}: logs, exec, cp and port-forward", tenant.name));
    let logs = tenant.kubectl(&["logs", "store-0"])?;
    ensure!(logs == format!("serving {}", tenant.name), "the log is {logs:?}");
    let follow =
        Process::spawn(&mut tenant.command(&["logs", "store-0", "--follow"])?, &tenant.scratch.path().join("follow"))?;
    follow.wait_until("the log", || follow.logs().contains(&logs).then_some(()).context("it has not come"))?;
    tenant.shell("store-0", "echo later >/proc/1/fd/1")?;
    follow.wait_until("a new line", || follow.logs().contains("later").then_some(()).context("it has not come"))?;
    eventually_eq("the log's tail", "later", || tenant.kubectl(&["logs", "store-0", "--tail=1"]))?;
    seen(tenant.name, format!("logs: {:?}", follow.logs()));

    let input = File::open(tenant.scratch.write("input", "shout")?)?;
    let shouted = output(tenant.command(&["exec", "--stdin", "store-0", "--", "tr", "a-z", "A-Z"])?.stdin(input))?;
    let status = tenant.command(&["exec", "store-0", "--", "sh", "-c", "exit 7"])?.output()?.status;
    ensure!(shouted == "SHOUT" && status.code() == Some(7), "exec gave {shouted:?} and {status}");
    seen(tenant.name, format!("exec: {shouted}, and {status}"));

    let bytes: Vec<u8> = (0..300_000_u32).map(|index| (index % 251) as u8).collect();
    let (sent, returned) = (tenant.scratch.write("sent", &bytes)?, tenant.scratch.write("returned", "")?);
    tenant.kubectl(&["cp", &sent, "store-0:/tmp/copy"])?;
    tenant.kubectl(&["cp", "store-0:/tmp/copy", &returned])?;
    ensure!(std::fs::read(returned)? == bytes, "the file came back changed");
    seen(tenant.name, format!("cp: {} bytes there and back", bytes.len()));

    let (_forward, port) = forward(&mut tenant.command(&["port-forward", "service/front", ":8080"])?)?;
    let (code, page) = http_get(&format!("http://127.0.0.1:{port}/"))?;
    ensure!(code == 200 && page.trim() == tenant.name, "the server said {code} {page:?}");
    seen(tenant.name, format!("port-forward: {code} {}", page.trim()));
    Ok(())
}

pub(super) fn read_note(tenant: &Tenant) -> Result<()> {
    // A new Node's address, or a new pod-syncer, takes a moment to be routed.
    eventually_eq("the note on the volume", NOTE, || tenant.shell("store-0", "cat /data/note"))?;
    seen(tenant.name, format!("/data/note: {NOTE}"));
    Ok(())
}

pub(super) fn keep_data(site: &Site, tenant: &Tenant) -> Result<()> {
    heading(&format!("{}: data survives its pod and pod-syncer", tenant.name));
    tenant.shell("store-0", &format!("echo {NOTE} >/data/note"))?;
    step("Delete the pod");
    let store = tenant.replace_pod("store")?;
    read_note(tenant)?;

    step("Restart pod-syncer, and delete the pod again");
    let syncer =
        |other_than: &Value| ready_pod(&site.cluster, NAMESPACE, "app.kubernetes.io/instance=pod-syncer", other_than);
    let old = syncer(&Value::Null)?;
    site.cluster.delete("Pod", NAMESPACE, &show(&old, "/metadata/name"))?;
    syncer(&old["metadata"]["uid"])?;
    read_note(tenant)?;
    ensure!(
        tenant.ready_pod("store", &Value::Null)?["metadata"]["uid"] == store["metadata"]["uid"],
        "the restart replaced store-0"
    );
    tenant.replace_pod("store")?;
    read_note(tenant)
}
