//! A control plane on loopback: etcd, kube-apiserver and, on request, kube-controller-manager.

use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde_json::json;

use crate::identity::{AUDITED, token_file};
use crate::programs::Version;
use crate::versions::without_insecure_port;
use crate::{Client, Pki, Process, Scratch, Signal, User, eventually, programs};

/// How a cluster differs from the default.
#[derive(Clone, Debug, Default)]
pub struct ClusterOptions {
    /// Pods then need their ServiceAccount and get a token volume, as on a real cluster.
    pub service_account_admission: bool,
    /// Further flags for kube-apiserver. They override the defaults.
    pub apiserver_args: Vec<String>,
}

/// A running control plane. It dereferences to an administrator's [`Client`]; dropping it ends it.
pub struct Cluster {
    client: Client,
    version: Option<Version>,
    options: ClusterOptions,
    manager: Mutex<Option<Process>>,
    apiserver: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    ports: [Port; 3],
    folder: Scratch,
}

/// A copy of a cluster's etcd data.
pub struct Backup(Scratch);

/// A TCP port below the range for outgoing connections. Its UDP twin is held so that no other harness picks it.
pub struct Port(u16, #[expect(dead_code, reason = "held, never read")] UdpSocket);

impl Port {
    pub fn number(&self) -> u16 {
        self.0
    }

    pub fn reserve() -> Result<Self> {
        let reserve = |port| {
            let twin = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| Self(port, twin))
        };
        (0..1000).find_map(|_| reserve(fastrand::u16(15_000..30_000))).context("no free port on loopback")
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Cluster {
    /// A cluster of the caller's own. This costs seconds of CPU, so prefer [`Cluster::shared`].
    pub fn start() -> Result<Self> {
        Self::start_with(ClusterOptions::default())
    }

    pub fn start_with(options: ClusterOptions) -> Result<Self> {
        Self::start_version(Version::chosen()?, options)
    }

    /// A cluster of this version, whichever the run names. Without one, whatever is installed will do.
    pub fn start_version(version: Option<Version>, options: ClusterOptions) -> Result<Self> {
        let (ports, folder, pki) =
            ([Port::reserve()?, Port::reserve()?, Port::reserve()?], Scratch::new("cluster")?, Pki::shared());
        let url = format!("https://127.0.0.1:{}", ports[0].0);
        let signing_key = crate::identity::new_key()?;
        let audit_policy = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "userGroups": [AUDITED]}],
        });
        for (name, content) in [
            ("ca.crt", pki.authority.as_str()),
            ("server.crt", &pki.certificate),
            ("server.key", &pki.key),
            ("accounts.key", &signing_key.serialize_pem()),
            ("accounts.pub", &signing_key.public_key_pem()),
            ("tokens.csv", token_file()),
            ("audit-policy.json", &audit_policy.to_string()),
            ("kubeconfig", &User::harness().kubeconfig(&url)),
        ] {
            folder.write(name, content)?;
        }
        let (client, (manager, apiserver, etcd)) = (Client::new(&url, &User::harness())?, Default::default());
        let cluster = Self { client, version, options, manager, apiserver, etcd, ports, folder };
        cluster.start_etcd()?;
        // A server that starts at version 1 would replay its history to `Fault::Expire`, instead of refusing.
        cluster.call_etcd("/v3/kv/put", json!({"key": "AA=="}))?;
        cluster.start_apiserver()?;
        cluster.install_chart_roles()?;
        Ok(cluster)
    }

    /// The cluster of this name, which the tests of one process share. The first caller starts and prepares it.
    pub fn shared(name: &'static str, prepare: impl FnOnce(&Self) -> Result<()>) -> Result<&'static Self> {
        Self::shared_with(name, ClusterOptions::default(), prepare)
    }

    pub fn shared_with(
        name: &'static str,
        options: ClusterOptions,
        prepare: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<&'static Self> {
        type Slot = &'static OnceLock<Result<Cluster>>;
        static SHARED: LazyLock<Mutex<HashMap<&str, Slot>>> = LazyLock::new(Mutex::default);
        let slot: Slot = SHARED.lock().entry(name).or_insert_with(|| Box::leak(Box::default()));
        let cluster =
            slot.get_or_init(|| Self::start_with(options).and_then(|cluster| prepare(&cluster).map(|()| cluster)));
        cluster.as_ref().map_err(|error| anyhow!("the shared cluster {name} did not start: {error:#}"))
    }

    /// An administrator's kubeconfig file.
    pub fn kubeconfig_path(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    pub(crate) fn audit_log(&self) -> PathBuf {
        self.folder.path().join("audit.log")
    }

    fn spawn(
        &self,
        program: &str,
        flags: &str,
        more: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>,
    ) -> Result<Process> {
        let mut command = Command::new(programs::kubernetes(self.version).path(program)?);
        command.args(without_insecure_port(program, self.version));
        // Rarer garbage collection trades memory for the CPU that many clusters at once are short of.
        command.args(flags.split_whitespace()).args(more).current_dir(self.folder.path()).env("GOGC", "300");
        Process::spawn(&mut command, &self.folder.path().join(format!("{program}.log")))
    }

    fn start_etcd(&self) -> Result<()> {
        let [_, clients, peers] = self.ports.each_ref().map(|port| format!("http://127.0.0.1:{}", port.0));
        let flags = format!(
            "--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}
             --initial-advertise-peer-urls={peers} --initial-cluster=default={peers} --unsafe-no-fsync"
        );
        let etcd = self.spawn("etcd", &flags, None::<&str>)?;
        etcd.wait_until("etcd", || {
            let (code, _) = crate::http_get(&format!("{clients}/health"))?;
            ensure!(code == 200, "it is not healthy");
            Ok(())
        })?;
        *self.etcd.lock() = Some(etcd);
        Ok(())
    }

    /// Starts the API server again after [`Cluster::stop_apiserver`], on the same port and data.
    pub fn start_apiserver(&self) -> Result<()> {
        let (port, etcd) = (self.ports[0].0, self.ports[1].0);
        let admission =
            if self.options.service_account_admission { "" } else { "--disable-admission-plugins=ServiceAccount" };
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --secure-port={port} --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt
             --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged=true --profiling=false
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16
             --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.pub
             --service-account-signing-key-file=accounts.key
             --audit-policy-file=audit-policy.json --audit-log-path=audit.log --audit-log-maxsize=10000 {admission}"
        );
        let apiserver = self.spawn("kube-apiserver", &flags, &self.options.apiserver_args)?;
        apiserver.wait_until("kube-apiserver", || {
            let paths = ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"];
            paths.into_iter().try_for_each(|path| self.request("GET", path, None).map(drop))
        })?;
        *self.apiserver.lock() = Some(apiserver);
        Ok(())
    }

    /// Kills the API server.
    pub fn stop_apiserver(&self) {
        self.apiserver.lock().take();
    }

    /// Starts kube-controller-manager; `args` override the defaults.
    ///
    /// Install CRDs first: its garbage collector looks for new kinds only every 30 s. Its node lifecycle controller is
    /// off, since no kubelet sends heartbeats.
    pub fn start_controller_manager(&self, args: &[&str]) -> Result<()> {
        let controllers = match args.iter().any(|arg| arg.starts_with("--controllers")) {
            true => "",
            false => "--controllers=*,-node-lifecycle-controller",
        };
        let flags = format!(
            "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=500 --kube-api-burst=1000
             --root-ca-file=ca.crt --service-account-private-key-file=accounts.key {controllers}"
        );
        let manager = self.spawn("kube-controller-manager", &flags, args)?;
        manager.wait_until("kube-controller-manager", || self.get("ServiceAccount", "default", "default").map(drop))?;
        *self.manager.lock() = Some(manager);
        Ok(())
    }

    /// Copies etcd's data. The API server restarts.
    pub fn backup(&self) -> Result<Backup> {
        let backup = Backup(Scratch::new("backup")?);
        self.while_stopped(|data| copy(data, &backup.0.path().join("etcd")))?;
        Ok(backup)
    }

    /// Copies etcd's data while it is paused for a moment. The very last writes may be missing from the copy.
    pub fn backup_live(&self) -> Result<Backup> {
        let (backup, etcd) = (Backup(Scratch::new("backup")?), self.etcd.lock());
        let etcd = etcd.as_ref().context("etcd is not running")?;
        etcd.signal(Signal::STOP)?;
        let copied = copy(&self.folder.path().join("etcd"), &backup.0.path().join("etcd"));
        etcd.signal(Signal::CONT)?;
        copied.map(|()| backup)
    }

    /// Stops etcd and starts it again under the running API server.
    pub fn restart_etcd(&self) -> Result<()> {
        // Not killed, since etcd 3.4 may then lose a write that it has acknowledged.
        self.stop_etcd()?;
        self.start_etcd()?;
        eventually("the API server to find etcd again", || self.request("GET", "/readyz", None).map(drop))
    }

    /// Has etcd forget every revision but the newest.
    pub fn compact(&self) -> Result<()> {
        let revision = self.call_etcd("/v3/kv/range", json!({"key": "AA=="}))?["header"]["revision"].take();
        match self.call_etcd("/v3/kv/compaction", json!({"revision": revision})) {
            Err(error) if format!("{error:#}").contains("has been compacted") => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Writes an object straight into etcd, for a state that no request can be made to leave.
    pub fn store_unchecked(&self, path: &str, object: &serde_json::Value) -> Result<()> {
        let [key, value] = [format!("/registry/{path}"), object.to_string()].map(|text| STANDARD.encode(text));
        self.call_etcd("/v3/kv/put", json!({"key": key, "value": value})).map(drop)
    }

    fn call_etcd(&self, path: &str, body: serde_json::Value) -> Result<serde_json::Value> {
        let etcd = Client::without_credentials(&format!("http://127.0.0.1:{}", self.ports[1].0))?;
        etcd.request("POST", path, Some(("application/json", &body)))
    }

    fn stop_etcd(&self) -> Result<()> {
        self.etcd.lock().take().context("etcd is not running")?.stop(Signal::TERM).map(drop)
    }

    /// Puts the cluster back as it was, resource versions included. The API server restarts.
    pub fn restore(&self, backup: &Backup) -> Result<()> {
        self.while_stopped(|data| {
            std::fs::remove_dir_all(data)?;
            copy(&backup.0.path().join("etcd"), data)
        })
    }

    fn while_stopped(&self, change: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.stop_apiserver();
        self.stop_etcd()?;
        change(&self.folder.path().join("etcd"))?;
        self.start_etcd()?;
        self.start_apiserver()
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    ensure!(Command::new("cp").arg("-a").args([from, to]).status()?.success(), "cannot copy {}", from.display());
    Ok(())
}
