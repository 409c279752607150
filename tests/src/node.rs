//! A stand-in for a scheduler and a kubelet. It runs nothing: it writes the statuses that they would.
//!
//! A word in a container's image picks its fate:
//!
//! | Word | Fate |
//! |---|---|
//! | `unschedulable` | The pod is not bound, and says why |
//! | `manual` | The pod is bound, and its status is left to the test |
//! | `missing` | `ImagePullBackOff` |
//! | `unready` | It runs and is not ready |
//! | `succeed` | It exits with 0 |
//! | `crash` | It exits with 3: `CrashLoopBackOff`, or a failed pod under `restartPolicy: Never` |
//! | anything else | It runs and is ready |

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::json::items;
use crate::{Client, Cluster, Refusal, condition};

const HOST_IP: &str = "192.0.2.1";

/// Binds every pod that has no node, starts it, and ends it when it is deleted. Dropping it stops that.
pub struct SimulatedNode {
    stopped: Arc<AtomicBool>,
    started: Arc<Mutex<Vec<Value>>>,
}

impl SimulatedNode {
    /// Creates the Node `name` and serves the pods of one namespace or, if that is empty, of all.
    pub fn start(cluster: &Cluster, name: &str, namespace: &str) -> Result<Self> {
        let room = json!({"cpu": "64", "memory": "256Gi", "pods": "1000"});
        cluster.apply(&json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
            "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }))?;
        cluster.patch("Node", "", name, &json!({"spec": {"taints": null}}))?;
        let stopped = Arc::new(AtomicBool::new(false));
        let (client, started) = (Client::clone(cluster), Arc::<Mutex<_>>::default());
        let mut kubelet =
            Kubelet { client, node: name.to_owned(), addresses: HashMap::new(), started: started.clone() };
        let (stop, namespace) = (stopped.clone(), namespace.to_owned());
        std::thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                // Each new watch begins with every pod, so it also makes up for a request that failed.
                if kubelet.serve(&namespace, &stop).is_err() {
                    std::thread::sleep(Duration::from_millis(250));
                }
            }
        });
        Ok(Self { stopped, started })
    }

    /// The pods that it has started since the last call, as they were just before.
    pub fn take_started(&self) -> Vec<Value> {
        std::mem::take(&mut self.started.lock())
    }
}

impl Drop for SimulatedNode {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}

struct Kubelet {
    client: Client,
    node: String,
    addresses: HashMap<String, String>,
    started: Arc<Mutex<Vec<Value>>>,
}

fn has_word(container: &Value, word: &str) -> bool {
    container["image"].as_str().is_some_and(|image| image.contains(word))
}

impl Kubelet {
    fn serve(&mut self, namespace: &str, stop: &AtomicBool) -> Result<()> {
        for event in self.client.watch("Pod", namespace, 45)? {
            let event = event?;
            if stop.load(Ordering::Relaxed) {
                break;
            }
            if event["type"] == "ADDED" || event["type"] == "MODIFIED" {
                match self.step(&event["object"]) {
                    // The pod has moved on, and its next event follows.
                    Err(error) if matches!(Refusal::code_of(&error), Some(404 | 409 | 422)) => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, pod: &Value) -> Result<()> {
        let (meta, spec) = (&pod["metadata"], &pod["spec"]);
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| meta[field].as_str().unwrap_or_default());
        let says = |word| items(&spec["containers"]).iter().any(|container| has_word(container, word));
        let status = if spec["nodeName"].is_null() && says("unschedulable") {
            let message = "0/1 nodes are available: 1 Insufficient cpu.";
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]})
        } else if spec["nodeName"].is_null() {
            let binding =
                json!({"metadata": {"name": name, "uid": uid}, "target": {"kind": "Node", "name": self.node}});
            let is_gated = items(&spec["schedulingGates"]).iter().next().is_some();
            return if is_gated {
                Ok(())
            } else {
                self.client.post("Pod", namespace, &format!("{name}/binding"), &binding).map(drop)
            };
        } else if spec["nodeName"] != self.node.as_str() {
            return Ok(());
        } else if !meta["deletionTimestamp"].is_null() {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            let is_done = meta["deletionGracePeriodSeconds"] == 0;
            return if is_done { Ok(()) } else { self.client.delete_with("Pod", namespace, name, &options).map(drop) };
        } else if says("manual") || matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) {
            return Ok(());
        } else {
            let number = self.addresses.len();
            let address = || format!("10.244.{}.{}", number / 250, number % 250 + 1);
            running_status(pod, self.addresses.entry(uid.to_owned()).or_insert_with(address))
        };
        if !is_current(pod, &status) {
            let patch = json!({"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status});
            self.client.patch_strategic("Pod", namespace, &format!("{name}/status"), &patch)?;
            if pod["status"]["startTime"].is_null() && !status["startTime"].is_null() {
                self.started.lock().push(pod.clone());
            }
        }
        Ok(())
    }
}

/// Conditions are merged by type, so others may stand among ours.
fn is_current(pod: &Value, status: &Value) -> bool {
    status.as_object().into_iter().flatten().all(|(field, wanted)| match field.as_str() {
        "conditions" => items(wanted)
            .iter()
            .all(|ours| common::json::contains(condition(pod, ours["type"].as_str().unwrap_or_default()), ours)),
        _ => common::json::contains(&pod["status"][field], wanted),
    })
}

/// Every time is the pod's creation, so that the same pod always gives the same status.
fn running_status(pod: &Value, address: &str) -> Value {
    let time = &pod["metadata"]["creationTimestamp"];
    let containers: Vec<_> =
        items(&pod["spec"]["containers"]).iter().map(|container| container_status(pod, container)).collect();
    let exit_codes: Option<Vec<_>> =
        containers.iter().map(|status| status["state"]["terminated"]["exitCode"].as_i64()).collect();
    let phase = match exit_codes {
        Some(codes) if codes.iter().all(|code| *code == 0) => "Succeeded",
        Some(_) => "Failed",
        None if containers.iter().any(|status| status["state"]["waiting"]["reason"] == "ImagePullBackOff") => "Pending",
        None => "Running",
    };
    let containers_ready = containers.iter().all(|status| status["ready"] == true);
    let is_met = |gate: &Value| condition(pod, gate["conditionType"].as_str().unwrap_or_default())["status"] == "True";
    let ready = containers_ready && items(&pod["spec"]["readinessGates"]).iter().all(is_met);
    let conditions = [("Initialized", true), ("ContainersReady", containers_ready), ("Ready", ready)].map(|(type_, holds)| {
        json!({"type": type_, "status": if holds { "True" } else { "False" }, "lastTransitionTime": time})
    });
    json!({
        "phase": phase, "startTime": time, "conditions": conditions, "containerStatuses": containers,
        "hostIP": HOST_IP, "hostIPs": [{"ip": HOST_IP}], "podIP": address, "podIPs": [{"ip": address}],
    })
}

fn container_status(pod: &Value, container: &Value) -> Value {
    let (time, restart) = (&pod["metadata"]["creationTimestamp"], &pod["spec"]["restartPolicy"]);
    let exit = |code: u8, reason: &str| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": time, "finishedAt": time}});
    let waiting = |reason: &str, message: String| json!({"waiting": {"reason": reason, "message": message}});
    let looping = waiting("CrashLoopBackOff", "back-off restarting failed container".to_owned());
    let (state, last_state) = match ["missing", "succeed", "crash"].into_iter().find(|word| has_word(container, word)) {
        Some("missing") => {
            (waiting("ImagePullBackOff", format!("Back-off pulling image {}", container["image"])), None)
        }
        Some("succeed") if restart == "Always" => (looping, Some(exit(0, "Completed"))),
        Some("succeed") => (exit(0, "Completed"), None),
        Some(_) if restart == "Never" => (exit(3, "Error"), None),
        Some(_) => (looping, Some(exit(3, "Error"))),
        None => (json!({"running": {"startedAt": time}}), None),
    };
    let started = !state["running"].is_null();
    json!({
        "name": container["name"], "image": container["image"], "imageID": "", "state": state, "started": started,
        "restartCount": u8::from(last_state.is_some()), "lastState": last_state.unwrap_or(json!({})),
        "ready": started && !has_word(container, "unready"),
    })
}
