//! Running Helm on our charts.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::programs::{Bundle, HELM_4};
use tests::{Cluster, Scratch, output, repository, yaml};

/// A release of one chart.
pub(crate) struct Release {
    pub(crate) helm: &'static Bundle,
    pub(crate) chart: String,
    pub(crate) name: String,
    pub(crate) namespace: String,
}

impl Release {
    pub(crate) fn of(binary: &str, namespace: &str) -> Self {
        let chart = repository().join("charts").join(binary).display().to_string();
        Self { helm: &HELM_4, chart, name: binary.to_owned(), namespace: namespace.to_owned() }
    }

    pub(crate) fn run(&self, cluster: Option<&Cluster>, args: &[&str], values: Option<&Value>) -> Result<String> {
        let scratch = Scratch::new("helm")?;
        let mut command = Command::new(self.helm.path("helm")?);
        command.args(args).args(["--namespace", &self.namespace]).env("HELM_CACHE_HOME", scratch.path());
        command.env("KUBECONFIG", cluster.map_or(scratch.path().join("none"), Cluster::kubeconfig_path));
        if let Some(values) = values {
            command.args(["--values", &scratch.write("values.json", values.to_string())?]);
        }
        output(&mut command)
    }

    pub(crate) fn render(&self, values: &Value) -> Result<Vec<Value>> {
        let text = self.run(None, &["template", &self.name, &self.chart, "--kube-version=1.34.0"], Some(values))?;
        common::manifest::objects(text.as_bytes())
    }

    /// Installs or upgrades, and returns the notes.
    pub(crate) fn deploy(&self, cluster: &Cluster, values: &Value) -> Result<String> {
        self.run(Some(cluster), &["upgrade", "--install", &self.name, &self.chart], Some(values))
    }
}

pub(crate) fn only<'a>(objects: &'a [Value], kind: &str) -> Result<&'a Value> {
    let mut found = objects.iter().filter(|object| object["kind"] == kind);
    found.next().filter(|_| found.next().is_none()).with_context(|| format!("there is not exactly one {kind}"))
}

/// A cluster that has the Prometheus Operator's kinds.
pub(crate) fn cluster(name: &'static str) -> Result<&'static Cluster> {
    Cluster::shared(name, |cluster| {
        let crds = ["ServiceMonitor", "PodMonitor", "PrometheusRule"].map(|kind| {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            yaml(&format!(
                "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.monitoring.coreos.com}},
                  spec: {{group: monitoring.coreos.com, scope: Namespaced, names: {{kind: {kind}, plural: {plural}}},
                          versions: [{{name: v1, served: true, storage: true, schema: {schema}}}]}}}}"
            ))
        });
        cluster.install_crds(&crds.into_iter().collect::<Result<Vec<_>>>()?)
    })
}
