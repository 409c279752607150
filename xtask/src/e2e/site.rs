//! The cluster under test, and how it reaches the control planes that run beside it.

use std::net::{IpAddr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tests::programs::{HELM_4, KUBERNETES};
use tests::{Client, Cluster, Process, Scratch, User, condition, eventually, output};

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

/// Starts `kubectl proxy`, and returns it with a client that goes through it.
pub(super) fn proxy(scratch: &Scratch, args: &[&str]) -> Result<(Process, Client)> {
    let mut command = Command::new(KUBERNETES.path("kubectl")?);
    let proxy = Process::spawn(command.args(["proxy", "--port=0"]).args(args), &scratch.path().join("proxy.log"))?;
    let client = Client::without_credentials(&format!("http://127.0.0.1:{}", announced_port(&proxy)?))?;
    Ok((proxy, client))
}

/// Starts a `kubectl port-forward`, and returns it with its port on loopback.
pub(super) fn forward(command: &mut Command) -> Result<((Process, Scratch), u16)> {
    let scratch = Scratch::new("forward")?;
    let forward = Process::spawn(command, &scratch.path().join("log"))?;
    let port = announced_port(&forward)?;
    Ok(((forward, scratch), port))
}

fn announced_port(kubectl: &Process) -> Result<u16> {
    kubectl.wait_until("kubectl to listen", || {
        let logs = kubectl.logs();
        let port = logs.split_once("127.0.0.1:").and_then(|(_, rest)| rest.split_once([' ', '\n']));
        Ok(port.context("it has named no port")?.0.parse()?)
    })
}

/// Waits until the only pod with these labels is ready, and is not the one with the UID `other_than`.
pub(super) fn ready_pod(cluster: &Client, namespace: &str, labels: &str, other_than: &Value) -> Result<Value> {
    eventually(&format!("a ready pod with {labels}"), || {
        let pods = cluster.select("Pod", namespace, labels)?;
        let [pod] = pods.as_slice() else { bail!("there are {}", pods.len()) };
        ensure!(pod["metadata"]["uid"] != *other_than, "it is the old one");
        ensure!(is_ready(pod), "its status is {}", pod["status"]);
        Ok(pod.clone())
    })
}

fn is_ready(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null() && condition(pod, "Ready")["status"] == "True"
}

impl Site {
    pub(super) fn connect(registry: String) -> Result<Self> {
        let scratch = Scratch::new("e2e")?;
        let (proxy, cluster) = proxy(&scratch, &[])?;
        let address = match std::env::var("E2E_HOST_IP") {
            Ok(address) => address.parse().context("E2E_HOST_IP is no IP address")?,
            Err(_) => address_facing_nodes(&cluster)?,
        };
        let tag = format!("e2e-{}", std::time::UNIX_EPOCH.elapsed()?.as_secs());
        Ok(Self { cluster, registry, address, tag, _proxy: proxy, scratch })
    }

    /// On a port that pods can reach.
    pub(super) fn listen(&self) -> Result<TcpListener> {
        TcpListener::bind((self.address, 0)).context("cannot listen on E2E_HOST_IP")
    }

    pub(super) fn create_restricted_namespace(&self, name: &str) -> Result<()> {
        let metadata = json!({"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        self.cluster.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).map(drop)
    }

    /// Makes a VirtualCluster, and a Secret of the same name for its kubeconfig.
    pub(super) fn attach(&self, namespace: &str, name: &str, kubeconfig: &str) -> Result<()> {
        self.cluster.apply_secret(namespace, name, "kubeconfig", kubeconfig)?;
        self.cluster.apply(&json!({
            "apiVersion": "flotilla.dev/v1alpha1", "kind": "VirtualCluster", "metadata": {"namespace": namespace, "name": name},
            "spec": {"kubeconfigSecretRef": {"name": name}},
        }))?;
        Ok(())
    }

    pub(super) fn detach(&self, namespace: &str, name: &str) -> Result<()> {
        self.cluster.delete("VirtualCluster", namespace, name)?;
        self.cluster.wait_until_gone("VirtualCluster", namespace, name)
    }

    /// Makes a loopback control plane reachable from pods, and returns a kubeconfig with this token for it.
    pub(super) fn expose(&self, cluster: &Cluster, token: &str) -> Result<String> {
        let listener = self.listen()?;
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
        values["image"] = self.image(&shipment.binary);
        // An emulated node is saturated while a control plane starts on it, and shares its CPU out by requests.
        values["resources"]["requests"]["cpu"] = if shipment.binary == "pod-syncer" { "300m" } else { "100m" }.into();
        values["extraArgs"] = json!(["--leader-election-lease-duration=60s", "--leader-election-renew-deadline=45s"]);
        let (values, chart) =
            (self.scratch.write("values.json", values.to_string())?, shipment.chart.display().to_string());
        let args = ["upgrade", "--install", &shipment.binary, &chart, "--values", &values, "--wait", "--timeout=10m"];
        self.helm(&args).map(drop)
    }

    /// A release's pods that are ready and not terminating.
    pub(super) fn pods(&self, release: &str) -> Result<Vec<Value>> {
        let mut pods = self.cluster.select("Pod", NAMESPACE, &format!("app.kubernetes.io/instance={release}"))?;
        pods.retain(is_ready);
        Ok(pods)
    }

    pub(super) fn logs(&self, namespace: &str, pod: &Value, container: &str) -> Result<String> {
        let path = self.cluster.path(
            "Pod",
            namespace,
            &format!("{}/log", pod["metadata"]["name"].as_str().unwrap_or_default()),
        )?;
        let logs = self.cluster.request("GET", &format!("{path}?tailLines=30&container={container}"), None)?;
        Ok(logs.as_str().map_or_else(|| logs.to_string(), str::to_owned))
    }

    /// An image that this run has pushed, as a chart's values name it.
    pub(super) fn image(&self, name: &str) -> Value {
        json!({"repository": format!("{}/{name}", self.registry), "tag": self.tag})
    }

    /// The same image, as a pod names it.
    pub(super) fn reference(&self, name: &str) -> String {
        format!("{}/{name}:{}", self.registry, self.tag)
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
