//! Plays a tenant's user, and the host's scheduler and kubelet.
//!
//! A pod is known by a container argument, since syncers differ in what they do with names and labels.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::json;
use tests::Refusal;
use tests::json::items;

use super::{NAMESPACE, check_all, core, ensure_namespace, named};
use crate::bench::driver::{CONNECTIONS, Object, Server, Watch, Wire};
use crate::bench::trial::Trial;

const MARK: &str = "--pod-load=";
const IMAGE: &str = "pod-load:1";
const PODS_PER_NODE: usize = 100;
/// Above any load's size.
const POD_LIMIT: u32 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Created,
    Bound,
    Running,
    Terminating,
    Gone,
}

/// The pods of one namespace, on the host or in a tenant.
pub(super) struct Pods {
    wire: Wire,
    path: String,
    stages: Watch<usize, (Stage, String)>,
}

impl Pods {
    /// Adds what a controller manager would, since a tenant may have none.
    pub(super) fn in_tenant(wire: Wire) -> Result<Self> {
        ensure_namespace(&wire, NAMESPACE)?;
        let authority = json!({"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": wire.authority}});
        wire.ensure(&core(NAMESPACE, "configmaps"), &authority)?;
        Self::follow(wire, core(NAMESPACE, "pods"), |_| {})
    }

    /// A deletion is finished at once, as by a kubelet whose containers stop in no time.
    pub(super) fn on_host(wire: Wire, namespace: &str) -> Result<Self> {
        ensure_namespace(&wire, namespace)?;
        let (path, (sender, receiver)) = (core(namespace, "pods"), mpsc::channel::<(String, String)>());
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..CONNECTIONS {
            let (wire, path, receiver) = (wire.clone(), path.clone(), receiver.clone());
            std::thread::spawn(move || {
                for (name, uid) in std::iter::from_fn(|| receiver.lock().recv().ok()) {
                    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
                    match wire.delete(&format!("{path}/{name}"), &options) {
                        Err(error) if !matches!(Refusal::code_of(&error), Some(404 | 409)) => eprintln!("{error:#}"),
                        _ => {}
                    }
                }
            });
        }
        Self::follow(wire, path, move |pod| drop(sender.send((pod.metadata.name.clone(), pod.metadata.uid.clone()))))
    }

    fn follow(wire: Wire, path: String, on_terminating: impl Fn(&Object) + Send + 'static) -> Result<Self> {
        let mut known = HashMap::new();
        let stages = Watch::start(&wire, &path, move |pod, is_gone| {
            let Some(number) = number_of(&pod) else { return Ok(None) };
            let stage = if is_gone { Stage::Gone } else { stage_of(&pod, number) };
            let (uid, previous) = known.entry(number).or_insert_with(|| (pod.metadata.uid.clone(), Stage::Created));
            ensure!(*uid == pod.metadata.uid, "pod {number} was created twice");
            if std::mem::replace(previous, stage) != stage && stage == Stage::Terminating {
                on_terminating(&pod);
            }
            Ok(Some((number, (stage, pod.metadata.name))))
        })?;
        Ok(Self { wire, path, stages })
    }

    pub(super) fn reach(&self, trial: &Trial, numbers: Range<usize>, wanted: Stage) -> Result<Instant> {
        trial.wait(&self.stages, numbers, |_, (stage, _)| *stage == wanted)
    }

    pub(super) fn has_seen(&self, number: usize) -> bool {
        self.stages.state(&number).is_ok()
    }

    pub(super) fn create(&self, number: usize) -> Result<()> {
        let container = json!({
            "name": "app", "image": IMAGE, "args": [format!("{MARK}{number}")], "env": [{"name": "MODE", "value": "load"}],
            "ports": [{"containerPort": 8080}], "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
        });
        let metadata = json!({"name": format!("load-{number}"), "labels": {"app": "pod-load"}});
        self.wire.create(&self.path, &json!({"metadata": metadata, "spec": {"containers": [container]}})).map(drop)
    }

    pub(super) fn delete(&self, number: usize) -> Result<()> {
        self.wire.delete(&format!("{}/load-{number}", self.path), &json!({}))
    }

    pub(super) fn bind(&self, number: usize, nodes: &[String]) -> Result<()> {
        let name = self.stages.state(&number)?.1;
        let binding =
            json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": nodes[number % nodes.len()]}});
        self.wire.create(&format!("{}/{name}/binding", self.path), &binding).map(drop)
    }

    pub(super) fn start(&self, number: usize) -> Result<()> {
        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let conditions = ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"]
            .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
        let container = json!({
            "name": "app", "image": IMAGE, "imageID": format!("sha256:{:064}", 0), "ready": true, "started": true,
            "containerID": format!("fake://{number:064x}"), "restartCount": 0, "state": {"running": {"startedAt": now}},
        });
        let status = json!({
            "phase": "Running", "startTime": now, "hostIP": "192.0.2.1", "hostIPs": [{"ip": "192.0.2.1"}],
            "podIP": address(number), "podIPs": [{"ip": address(number)}],
            "conditions": conditions, "containerStatuses": [container],
        });
        let name = self.stages.state(&number)?.1;
        self.wire.merge_by_keys(&format!("{}/{name}/status", self.path), &json!({"status": status}))
    }

    /// By a fresh list: there are exactly these pods of the load, each at this stage.
    pub(super) fn check(&self, numbers: Range<usize>, wanted: Stage) -> Result<()> {
        let pods = self.wire.list(&self.path)?.into_iter().filter_map(|pod| Some((number_of(&pod)?, pod)));
        check_all("pods", &pods.collect::<Vec<_>>(), numbers.len(), |(number, pod)| {
            let app = &pod.spec["containers"][0];
            let has_setting =
                items(&app["env"]).iter().any(|entry| entry["name"] == "MODE" && entry["value"] == "load");
            let is_right = numbers.contains(number) && stage_of(pod, *number) == wanted && app["image"] == IMAGE;
            ensure!(is_right && has_setting, "{} has {} and {}", pod.metadata.name, pod.spec, pod.status);
            Ok(())
        })
    }
}

/// Creates enough Nodes for some pods, and gives their names.
pub(super) fn add_nodes(host: &Wire, pods: usize) -> Result<Vec<String>> {
    let room = json!({"cpu": "64", "memory": "256Gi", "pods": (2 * PODS_PER_NODE).to_string()});
    let add = |name: String| {
        let mut node = named(&name);
        node["metadata"]["labels"] = json!({"kubernetes.io/hostname": name});
        node["status"] =
            json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
        host.create("/api/v1/nodes", &node).map(|_| name)
    };
    (0..pods.div_ceil(PODS_PER_NODE)).map(|number| add(format!("node-{number}"))).collect()
}

pub(super) fn start_syncer(trial: &mut Trial, host: &Server) -> Result<()> {
    // DNS is on, as in the chart. The advertised address is only written down, and nobody sends a query.
    let own = tests::own_loopback();
    let flags = format!(
        "--advertise-address=192.0.2.10 --tenant-bind-address={own} --dns-upstream={own} --max-pods={POD_LIMIT}"
    );
    trial.start("pod-syncer", host, &flags.split(' ').collect::<Vec<_>>())
}

/// Creates a `VirtualCluster` and its Secret.
pub(super) fn declare_tenant(host: &Server, namespace: &str, tenant: &Server) -> Result<()> {
    host.apply_secret(namespace, "tenant-kubeconfig", "kubeconfig", &tenant.counted_kubeconfig()?)?;
    let cluster = json!({
        "apiVersion": "flotilla.dev/v1alpha1", "kind": "VirtualCluster", "metadata": {"namespace": namespace, "name": "tenant"},
        "spec": {"kubeconfigSecretRef": {"name": "tenant-kubeconfig"}, "limits": {"pods": POD_LIMIT}},
    });
    host.create(&cluster).map(drop)
}

fn number_of(pod: &Object) -> Option<usize> {
    pod.spec["containers"][0]["args"][0].as_str()?.strip_prefix(MARK)?.parse().ok()
}

fn address(number: usize) -> String {
    format!("10.{}.{}.{}", 128 + number / 62_500, number / 250 % 250, number % 250 + 1)
}

fn stage_of(pod: &Object, number: usize) -> Stage {
    let status = &pod.status;
    let is_running = status["phase"] == "Running"
        && status["podIP"] == address(number)
        && items(&status["conditions"])
            .iter()
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        && items(&status["containerStatuses"])
            .iter()
            .any(|container| container["name"] == "app" && container["ready"] == true);
    match () {
        () if pod.metadata.deletion_timestamp.is_some() => Stage::Terminating,
        () if is_running => Stage::Running,
        () if pod.spec["nodeName"].is_string() => Stage::Bound,
        () => Stage::Created,
    }
}
