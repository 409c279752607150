//! A second tenant, with the same names throughout, sees nothing of the first.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::scenes::{heading, seen, show};
use tests::{Client, Cluster, Refusal, User};

use super::TEAMS;
use super::extensions::GATE;
use super::shop::CLIENT;
use super::tenant::{SHOP, Tenant};
use crate::e2e::site::Site;

/// Whether the client gets an address for `name`, from its own name server or from `server`.
fn resolves(tenant: &Tenant, name: &str, server: &str) -> Result<bool> {
    let printed = tenant
        .shell(CLIENT, &format!("timeout 60 nslookup -type=a {name}.{SHOP}.svc.cluster.local {server} 2>&1 || true"))?;
    Ok(printed.lines().any(|line| line.starts_with("Name:")))
}

/// `token` is one that the first tenant accepts.
pub(super) fn check(site: &Site, first: &Tenant, second: &Tenant, seconds_server: &Cluster, token: &str) -> Result<()> {
    heading(&format!("{} sees nothing of {}", second.name, first.name));
    let pods = second.cluster.list("Pod", "")?;
    let apps: BTreeSet<_> = pods.iter().map(|pod| show(pod, "/metadata/labels/app")).collect();
    ensure!(apps == ["client".to_owned(), "store".to_owned()].into(), "it has the pods of {apps:?}");
    let address = |tenant: &Tenant| tenant.ready_pod("store", &Value::Null).map(|pod| show(&pod, "/status/podIP"));
    ensure!(address(first)? != address(second)?, "both have one store-0");
    ensure!(second.cluster.list("PersistentVolume", "")?.len() == 1, "it has another's volume");

    let files = |tenant: &Tenant| tenant.shell("store-0", "ls /data; cat /data/index.html");
    ensure!(files(first)?.contains("note"), "the first has no note");
    let (files, logs) = (files(second)?, second.kubectl(&["logs", "store-0"])?);
    ensure!(!files.contains("note") && files.ends_with(second.name), "its volume holds {files:?}");
    ensure!(logs == format!("serving {}", second.name), "its log is {logs:?}");
    seen(second.name, "its own pods, volume, Secret and log");

    let firsts_dns = show(&site.cluster.get("VirtualCluster", TEAMS, first.name)?, "/status/endpoints/dnsIP");
    ensure!(
        resolves(first, GATE, &firsts_dns)? && resolves(second, "front", "")?,
        "a tenant cannot resolve its own Service"
    );
    ensure!(!resolves(second, GATE, "")?, "its name server knows the other's Service");
    ensure!(!resolves(second, GATE, &firsts_dns)?, "the other's name server answers it");
    seen(second.name, format!("{GATE} has no address, at its own name server or at {firsts_dns}"));

    let stranger = Client::new(seconds_server.url(), &User { name: first.name.to_owned(), token: token.to_owned() })?;
    let refusal = stranger.request("GET", "/api", None).err().context("the other's token is accepted")?;
    ensure!(Refusal::code_of(&refusal) == Some(401), "{refusal:#}");
    seen(second.name, "the other's token gets 401");
    Ok(())
}
