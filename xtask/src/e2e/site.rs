//! The cluster under test, and how it reaches the control planes that run beside it.

use std::net::{IpAddr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::programs::{HELM_4, KUBERNETES};
use tests::{Client, Cluster, Process, Scratch, User, condition, output};

use crate::dist::Shipment;

/// Where the charts are installed.
pub(super) const NAMESPACE: &str = "flotilla-e2e";

pub(super) struct Site {
    /// Goes through `kubectl proxy`, so that every sort of kubeconfig works.
    pub(super) cluster: Client,
    pub(super) registry: String,
    /// This machine, as pods see it.
    address: IpAddr,
    /// New for each run, so that no node uses an image that it has cached.
    pub(super) tag: String,
    _proxy: Process,
    pub(super) scratch: Scratch,
}

pub(super) fn variable(name: &str, meaning: &str) -> Result<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).with_context(|| format!("set {name} to {meaning}"))
}

impl Site {
    pub(super) fn connect(registry: String) -> Result<Self> {
        let scratch = Scratch::new("e2e")?;
        let mut command = Command::new(KUBERNETES.path("kubectl")?);
        let proxy = Process::spawn(command.args(["proxy", "--port=0"]), &scratch.path().join("proxy.log"))?;
        let url = proxy.wait_until("kubectl proxy", || {
            let logs = proxy.logs();
            let address = logs.lines().find_map(|line| line.strip_prefix("Starting to serve on "));
            address.map(|address| format!("http://{address}")).context("it does not listen yet")
        })?;
        let cluster = Client::without_credentials(&url)?;
        let address = match std::env::var("E2E_HOST_IP") {
            Ok(address) => address.parse().context("E2E_HOST_IP is no IP address")?,
            Err(_) => address_facing_nodes(&cluster)?,
        };
        let tag = format!("e2e-{}", std::time::UNIX_EPOCH.elapsed()?.as_secs());
        Ok(Self { cluster, registry, address, tag, _proxy: proxy, scratch })
    }

    /// Makes a loopback control plane reachable from pods, and returns a kubeconfig with this token for it.
    pub(super) fn expose(&self, cluster: &Cluster, token: &str) -> Result<String> {
        let listener = TcpListener::bind((self.address, 0)).context("cannot listen on E2E_HOST_IP")?;
        let user = User { name: "e2e".to_owned(), token: token.to_owned() };
        let mut kubeconfig = user.kubeconfig_value(&format!("https://{}", listener.local_addr()?));
        kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = "localhost".into();
        let server = cluster.url().trim_start_matches("https://").to_owned();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = relay(client, &server)));
        Ok(kubeconfig.to_string())
    }

    pub(super) fn helm(&self, args: &[&str]) -> Result<String> {
        output(Command::new(HELM_4.path("helm")?).args(args).args(["--namespace", NAMESPACE]))
    }

    /// Installs or upgrades a release, and waits for its pods.
    pub(super) fn deploy(&self, shipment: &Shipment, mut values: Value) -> Result<()> {
        values["image"] = json!({"repository": format!("{}/{}", self.registry, shipment.binary), "tag": self.tag});
        let (values, chart) =
            (self.scratch.write("values.json", values.to_string())?, shipment.chart.display().to_string());
        let args = ["upgrade", "--install", &shipment.binary, &chart, "--values", &values, "--wait", "--timeout=10m"];
        self.helm(&args).map(drop)
    }

    /// A release's pods that are ready and not terminating.
    pub(super) fn pods(&self, release: &str) -> Result<Vec<Value>> {
        let mut pods = self.cluster.select("Pod", NAMESPACE, &format!("app.kubernetes.io/instance={release}"))?;
        pods.retain(|pod| {
            pod["metadata"]["deletionTimestamp"].is_null() && condition(pod, "Ready")["status"] == "True"
        });
        Ok(pods)
    }

    pub(super) fn logs(&self, namespace: &str, pod: &Value) -> Result<String> {
        let path = self.cluster.path(
            "Pod",
            namespace,
            &format!("{}/log", pod["metadata"]["name"].as_str().unwrap_or_default()),
        )?;
        let logs = self.cluster.request("GET", &format!("{path}?tailLines=30"), None)?;
        Ok(logs.as_str().map_or_else(|| logs.to_string(), str::to_owned))
    }

    /// An image with a shell.
    pub(super) fn busybox(&self) -> String {
        format!("{}/busybox:latest", self.registry)
    }
}

/// The source address of the route to a node. Connecting a UDP socket sends nothing.
fn address_facing_nodes(cluster: &Client) -> Result<IpAddr> {
    let nodes = cluster.list("Node", "")?;
    let mut addresses = nodes.iter().flat_map(|node| node["status"]["addresses"].as_array()).flatten();
    let node =
        addresses.find(|address| address["type"] == "InternalIP").and_then(|address| address["address"].as_str());
    let node: IpAddr = node.context("the cluster has no node with an address")?.parse()?;
    let socket = UdpSocket::bind(if node.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect((node, 10250)).context("there is no route to the nodes; set E2E_HOST_IP")?;
    let address = socket.local_addr()?.ip();
    ensure!(!address.is_loopback(), "pods cannot reach {address}; set E2E_HOST_IP");
    Ok(address)
}

fn relay(client: TcpStream, server: &str) -> Result<()> {
    let server = TcpStream::connect(server)?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        std::thread::spawn(move || {
            // Either end may go away at any time, and the other learns of it by the shutdown.
            let _ = std::io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}
