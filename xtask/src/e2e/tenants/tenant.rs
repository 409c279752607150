//! A tenant as its user has it: a kubeconfig, with kubectl and Helm.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::programs::{HELM_4, KUBERNETES};
use tests::scenes::seen;
use tests::{Client, Process, Scratch, eventually, output};

use crate::e2e::site::proxy;

/// The namespace of the application and of every other pod.
pub(super) const SHOP: &str = "shop";

/// What kubectl says when an API server on a saturated node was too slow, and the command has not run.
const STALLS: [&str; 2] = ["TLS handshake timeout", "rights cannot be checked"];

pub(super) struct Tenant {
    /// Also its VirtualCluster's.
    pub(super) name: &'static str,
    pub(super) cluster: Client,
    kubeconfig: String,
    _proxy: Process,
    pub(super) scratch: Scratch,
}

impl Tenant {
    pub(super) fn connect(name: &'static str, kubeconfig: &str) -> Result<Self> {
        let scratch = Scratch::new(name)?;
        let kubeconfig = scratch.write("kubeconfig", kubeconfig)?;
        let (_proxy, cluster) = proxy(&scratch, &["--kubeconfig", &kubeconfig])?;
        Ok(Self { name, cluster, kubeconfig, _proxy, scratch })
    }

    pub(super) fn command(&self, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(KUBERNETES.path("kubectl")?);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.scratch.path());
        command.args(["--namespace", SHOP]).args(args);
        Ok(command)
    }

    pub(super) fn kubectl(&self, args: &[&str]) -> Result<String> {
        let printed = eventually("the tenant's API server to answer", || match output(&mut self.command(args)?) {
            Err(error) if STALLS.iter().any(|stall| error.to_string().contains(stall)) => {
                seen(self.name, "its API server is too busy; trying again");
                Err(error)
            }
            outcome => Ok(outcome),
        })?;
        Ok(printed?.trim().to_owned())
    }

    /// Runs a script in the first container of a pod, which may be given as `deployment/NAME`.
    pub(super) fn shell(&self, pod: &str, script: &str) -> Result<String> {
        self.kubectl(&["exec", pod, "--", "sh", "-c", script])
    }

    pub(super) fn helm(&self, args: &[&str]) -> Result<String> {
        output(
            Command::new(HELM_4.path("helm")?)
                .env("KUBECONFIG", &self.kubeconfig)
                .args(["--namespace", SHOP])
                .args(args),
        )
    }

    /// Creates a pod that the restricted Pod Security level admits, labelled with its name.
    pub(super) fn create_pod(&self, name: &str, mut spec: Value) -> Result<()> {
        spec["terminationGracePeriodSeconds"] = 1.into();
        spec["securityContext"] =
            json!({"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}});
        for container in spec["containers"].as_array_mut().context("no containers")? {
            container["securityContext"] =
                json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        }
        self.cluster.wait_for("ServiceAccount", SHOP, "default")?;
        let metadata = json!({"namespace": SHOP, "name": name, "labels": {"app": name}});
        self.cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).map(drop)
    }

    /// Waits until the only pod with this `app` label is ready, and is not the one with the UID `other_than`.
    pub(super) fn ready_pod(&self, app: &str, other_than: &Value) -> Result<Value> {
        crate::e2e::site::ready_pod(&self.cluster, SHOP, &format!("app={app}"), other_than)
    }

    /// Deletes a controller's pod, and returns its successor.
    pub(super) fn replace_pod(&self, app: &str) -> Result<Value> {
        let old = self.ready_pod(app, &Value::Null)?;
        self.cluster.delete("Pod", SHOP, old["metadata"]["name"].as_str().unwrap_or_default())?;
        self.ready_pod(app, &old["metadata"]["uid"])
    }
}
