//! Install, upgrade and uninstall.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::programs::{Bundle, HELM_3, HELM_4};
use tests::{BINARIES, Binary, Cluster, Scratch, output};

use crate::helm::{Release, cluster};

fn everything() -> Value {
    let on = json!({"enabled": true});
    json!({
        "replicaCount": 2, "networkPolicy": on, "commonLabels": {"team": "123"}, "podLabels": {"tier": "true"},
        "podAnnotations": {"note": "a: b"}, "nodeSelector": {"pool": "system"}, "tolerations": [{"operator": "Exists"}],
        "imagePullSecrets": [{"name": "pull"}], "strategy": {"type": "RollingUpdate"}, "extraEnv": [{"name": "A", "value": "1"}],
        "extraVolumes": [{"name": "more", "emptyDir": {}}], "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
        "monitoring": {"serviceMonitor": on, "prometheusRule": on, "dashboard": on},
        "extraObjects": [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "extra"}, "stringData": {"a": "{{ b }}"}}],
    })
}

/// Fails unless the restricted Pod Security level admits the Deployment's pod.
fn admit_pod(cluster: &Cluster, release: &Release) -> Result<()> {
    let mut pod = cluster.field("Deployment", &release.namespace, &release.name, "/spec/template")?;
    pod["metadata"]["name"] = "trial".into();
    let path = format!("{}?dryRun=All", cluster.path("Pod", &release.namespace, "")?);
    cluster.request("POST", &path, Some(("application/json", &pod))).map(drop)
}

/// A copy of the chart as an older release might have been: its CRDs describe themselves differently.
fn older_chart(scratch: &Scratch, release: &Release) -> Result<String> {
    let copy = scratch.path().join(&release.name);
    output(std::process::Command::new("cp").arg("-r").arg(&release.chart).arg(&copy))?;
    for mut crd in Binary::crds(&release.name)? {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "older".into();
        let name = crd["metadata"]["name"].as_str().context("no name")?;
        std::fs::write(copy.join(format!("files/crds/{name}.yaml")), crd.to_string())?;
    }
    Ok(copy.display().to_string())
}

fn lives_and_leaves_its_crds(helm: &'static Bundle, cluster: &Cluster) -> Result<()> {
    for binary in BINARIES {
        let (scratch, release) =
            (Scratch::new("older")?, Release { helm, ..Release::of(binary, &cluster.new_namespace(binary)?) });
        let namespace = &release.namespace;
        cluster.patch(
            "Namespace",
            "",
            namespace,
            &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
        )?;
        release.run(None, &["lint", "--strict", &release.chart], Some(&everything()))?;
        let older = Release { helm, chart: older_chart(&scratch, &release)?, ..Release::of(binary, namespace) };
        assert!(older.deploy(cluster, &json!({}))?.contains("Next: "));
        admit_pod(cluster, &release)?;
        assert!(cluster.list("PodDisruptionBudget", namespace)?.is_empty(), "one replica must not block a drain");

        release.deploy(cluster, &everything())?;
        admit_pod(cluster, &release)?;
        let kinds = [
            "Deployment",
            "PodDisruptionBudget",
            "NetworkPolicy",
            "Service",
            "ServiceMonitor",
            "PrometheusRule",
            "ConfigMap",
        ];
        for kind in kinds {
            assert_eq!(cluster.field(kind, namespace, binary, "/metadata/labels/team")?, "123", "{kind}");
        }
        let spread = cluster.field("Deployment", namespace, binary, "/spec/template/spec/topologySpreadConstraints")?;
        assert_eq!(spread.as_array().map(Vec::len), Some(2));

        release.run(Some(cluster), &["uninstall", binary], None)?;
        for kind in
            kinds.into_iter().chain(["ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"])
        {
            let left = cluster.select(kind, namespace, &format!("app.kubernetes.io/instance={binary}"))?;
            assert!(left.is_empty(), "a {kind} of {binary} is left");
        }
        for crd in Binary::crds(binary)? {
            let stored =
                cluster.get("CustomResourceDefinition", "", crd["metadata"]["name"].as_str().context("no name")?)?;
            let schema = "/spec/versions/0/schema";
            assert!(stored["metadata"]["deletionTimestamp"].is_null());
            assert_eq!(
                stored.pointer(&format!("{schema}/openAPIV3Schema/description")),
                crd.pointer(&format!("{schema}/openAPIV3Schema/description"))
            );
        }
        release.deploy(cluster, &json!({})).context("installing again over the kept CRDs")?;
    }
    Ok(())
}

#[test]
fn helm_3_installs_upgrades_and_uninstalls_each_chart() -> Result<()> {
    lives_and_leaves_its_crds(&HELM_3, cluster("helm-3")?)
}

#[test]
fn helm_4_installs_upgrades_and_uninstalls_each_chart() -> Result<()> {
    lives_and_leaves_its_crds(&HELM_4, cluster("helm-4")?)
}
