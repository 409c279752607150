//! The chart's containers, with their own flags and only their own files, make a tenant that pod-syncer serves.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::json::items;
use tests::programs::{HELM_4, KUBERNETES};
use tests::scenes::{await_reason, show};
use tests::{Binary, Port, Process, Scratch, eventually, eventually_eq, http_get, output, yaml};

use super::{deploy, host, release, secret_file};

/// The StatefulSet's pod on loopback, with free ports, and a folder as each container's root.
struct Pod {
    spec: Value,
    namespace: String,
    ports: HashMap<&'static str, Port>,
    folder: Scratch,
}

impl Pod {
    fn of(namespace: &str) -> Result<Self> {
        let spec = host()?.field("StatefulSet", namespace, "dev", "/spec/template/spec")?;
        let ports = ["2379", "2380", "2381", "6443", "10257"].map(|port| Ok((port, Port::reserve()?)));
        let ports = ports.into_iter().collect::<Result<_>>()?;
        Ok(Self { spec, namespace: namespace.to_owned(), ports, folder: Scratch::new("pod")? })
    }

    fn on_loopback(&self, text: &str) -> String {
        let text = text.replace("0.0.0.0", "127.0.0.1").replace("$(POD_IP)", "127.0.0.1");
        let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(String::from_utf8_lossy)
            .map(|run| self.ports.get(&*run).map_or_else(|| run.to_string(), |port| port.number().to_string()))
            .collect()
    }

    fn localize(&self, text: &str, root: &Path) -> String {
        let move_in = |text: String, path: &&str| text.replace(path, &format!("{}{path}", root.display()));
        ["/data/", "/keys/", "/settings/"].iter().fold(self.on_loopback(text), move_in)
    }

    fn mount(&self, mount: &Value, root: &Path) -> Result<()> {
        let folder = root.join(show(mount, "/mountPath").trim_start_matches('/'));
        std::fs::create_dir_all(&folder)?;
        let volume = items(&self.spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
        let volume = volume.unwrap_or(&Value::Null);
        for source in items(&volume["projected"]["sources"]) {
            for item in items(&source["secret"]["items"]) {
                let file = secret_file(&self.namespace, &show(source, "/secret/name"), &show(item, "/key"))?;
                std::fs::write(folder.join(show(item, "/path")), file)?;
            }
        }
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let files = host()?.field("ConfigMap", &self.namespace, name, "/data")?;
            for (name, text) in files.as_object().into_iter().flatten() {
                std::fs::write(folder.join(name), self.localize(text.as_str().unwrap_or_default(), root))?;
            }
        }
        Ok(())
    }

    /// Starts a container, and waits for its probes.
    fn start(&self, name: &str, more_args: &[&str]) -> Result<Process> {
        let mut containers = items(&self.spec["initContainers"]).iter().chain(items(&self.spec["containers"]));
        let container = containers.find(|container| container["name"] == name).context("no such container")?;
        let root = self.folder.path().join(name);
        items(&container["volumeMounts"]).iter().try_for_each(|mount| self.mount(mount, &root))?;
        let mut command = match container["command"][0].as_str() {
            Some(program) => Command::new(KUBERNETES.path(program)?),
            None => Binary::command("pod-syncer")?,
        };
        let local = |text: &Value| self.localize(text.as_str().unwrap_or_default(), &root);
        command.args(items(&container["args"]).iter().map(local)).args(more_args).current_dir(&root);
        command
            .envs(items(&container["env"]).iter().map(|variable| (show(variable, "/name"), local(&variable["value"]))));
        let process = Process::spawn(&mut command, &root.join("log"))?;
        for probe in ["startupProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"]) {
            if probe.is_object() {
                process.wait_until(name, || self.probe(probe))?;
            }
        }
        Ok(process)
    }

    fn probe(&self, probe: &Value) -> Result<()> {
        let (address, path) = (self.on_loopback(&format!("127.0.0.1:{}", probe["port"])), show(probe, "/path"));
        if probe["scheme"] == "HTTP" {
            ensure!(http_get(&format!("http://{address}{path}"))?.0 == 200, "it is not healthy");
            return Ok(());
        }
        // Like the kubelet, it has no credentials that count, and checks no certificate.
        let cluster = json!({"server": format!("https://{address}"), "insecure-skip-tls-verify": true});
        let kubeconfig = json!({
            "current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}], "users": [{"name": "a", "user": {"username": "a"}}],
        });
        kubectl(&self.folder.write("probe", kubeconfig.to_string())?, &["get", "--raw", &path]).map(drop)
    }

    /// A Secret's kubeconfig, sent to loopback. The certificate is still checked for the server that it named.
    fn kubeconfig(&self, secret: &str) -> Result<String> {
        let mut kubeconfig = yaml(&secret_file(&self.namespace, secret, "kubeconfig")?)?;
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        cluster["tls-server-name"] = show(cluster, "/server").split(['/', ':']).nth(3).into();
        cluster["server"] = self.on_loopback("https://127.0.0.1:6443").into();
        self.folder.write(secret, kubeconfig.to_string())
    }
}

fn kubectl(kubeconfig: &str, args: &[&str]) -> Result<String> {
    let cache = format!("--cache-dir={kubeconfig}.cache");
    output(Command::new(KUBERNETES.path("kubectl")?).args(["--kubeconfig", kubeconfig, &cache]).args(args))
}

#[test]
fn the_charts_containers_make_a_tenant_and_pod_syncer_has_only_its_own_rights() -> Result<()> {
    let (host, release) = (host()?, release(&HELM_4)?);
    let namespace = &release.namespace;
    deploy(&release, &json!({}))?;
    // What runs below was signed by a stored authority, not by one that was still in memory.
    deploy(&release, &json!({"certificates": {"days": 30}}))?;
    let (pod, loopback) = (Pod::of(namespace)?, "--bind-address=127.0.0.1");
    let _etcd = pod.start("etcd", &["--unsafe-no-fsync"])?;
    let _api_server = pod.start("kube-apiserver", &[loopback, "--endpoint-reconciler-type=none"])?;
    let _manager = pod.start("kube-controller-manager", &[loopback])?;
    let rights = pod.start("rights", &[])?;

    let (admin, syncer) = (pod.kubeconfig("dev-admin")?, pod.kubeconfig("dev-kubeconfig")?);
    host.apply_secret(namespace, "dev-kubeconfig", "kubeconfig", &std::fs::read_to_string(&syncer)?)?;
    let _syncer = Binary::start("pod-syncer", host, &["--namespaces", namespace])?;
    let tenant = await_reason(host, ["VirtualCluster", namespace, "dev"], "Synced")?;
    assert_eq!(tenant["status"]["endpoints"]["apiIP"], host.field("Service", namespace, "dev", "/spec/clusterIP")?);

    // The copy needs the controller manager's pod, account and authority, and a token from pod-syncer.
    host.patch(
        "Namespace",
        "",
        namespace,
        &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}}),
    )?;
    kubectl(&admin, &["create", "deployment", "web", "--image=web"])?;
    eventually_eq("the host pod", 1, || Ok(host.list("Pod", namespace)?.len()))?;

    let may = |kubeconfig: &str, args: &[&str]| kubectl(kubeconfig, &[&["auth", "can-i"], args].concat());
    let denial = may(&syncer, &["delete", "secrets"]).err().context("pod-syncer may delete Secrets")?;
    assert!(format!("{denial:#}").contains("\nno"), "{denial:#}");
    let kubelet_client = ["create", "nodes", "--subresource=proxy", "--as=kube-apiserver-kubelet-client"];
    eventually("the kubelet client's rights", || may(&admin, &kubelet_client))?;

    assert_eq!(rights.stop(tests::Signal::TERM)?.code(), Some(0));
    let version =
        |kind| kubectl(&admin, &["get", kind, "flotilla:pod-syncer", "-o=jsonpath={.metadata.resourceVersion}"]);
    let role = version("clusterrole")?;
    kubectl(&admin, &["delete", "clusterrolebinding", "flotilla:pod-syncer"])?;
    let _rights = pod.start("rights", &[])?;
    eventually("the binding to return", || version("clusterrolebinding"))?;
    assert_eq!(version("clusterrole")?, role);
    Ok(())
}
