//! The life of a release, and of the Secrets that outlive it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::User;
use tests::programs::{Bundle, HELM_3, HELM_4};
use tests::scenes::show;

use super::{deploy, host, release, run_job};
use crate::helm::{Release, only};

const OURS: &str = "flotilla.dev/control-plane=dev";
const ALL: [&str; 4] = ["dev-admin", "dev-ca", "dev-certificates", "dev-kubeconfig"];
const NONE: [&str; 0] = [];

fn secrets(release: &Release) -> Result<BTreeMap<String, Value>> {
    let secrets = host()?.select("Secret", &release.namespace, OURS)?;
    Ok(secrets.into_iter().map(|mut secret| (show(&secret, "/metadata/name"), secret["data"].take())).collect())
}

/// The Secrets that are new or different after `change`. None may go.
fn changed_by<T>(release: &Release, change: impl FnOnce() -> Result<T>) -> Result<Vec<String>> {
    let before = secrets(release)?;
    change()?;
    let after = secrets(release)?;
    assert!(before.keys().all(|name| after.contains_key(name)));
    Ok(after.into_iter().filter(|(name, data)| before.get(name) != Some(data)).map(|(name, _)| name).collect())
}

fn job(release: &Release, values: &Value) -> Result<()> {
    run_job(only(&release.render(values)?, "Job")?, &User::harness())
}

fn refusal(release: &Release) -> Result<String> {
    Ok(format!("{:#}", job(release, &json!({})).err().context("the Job succeeded")?))
}

fn lives_and_leaves_its_secrets(helm: &'static Bundle) -> Result<()> {
    let (host, release) = (host()?, release(helm)?);
    let namespace = &release.namespace;
    let more = json!({
        "certificates": {"extraHosts": ["*.example.com", "2001:db8::1"]}, "kubernetesVersion": "v1.35.0",
        "commonLabels": {"team": "123"}, "podLabels": {"tier": "true"}, "podAnnotations": {"note": "a: b"},
        "nodeSelector": {"pool": "system"}, "tolerations": [{"operator": "Exists"}], "service": {"type": "NodePort"},
        "extraVolumes": [{"name": "more", "emptyDir": {}}], "virtualCluster": {"nodes": {"selector": {"pool": "a"}}},
        "apiServer": {"extraArgs": ["--v=2"], "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}]},
    });
    release.run(None, &["lint", "--strict", &release.chart], Some(&more))?;
    for object in release.render(&more)?.iter().filter(|object| object["spec"]["template"].is_object()) {
        let mut pod = object["spec"]["template"].clone();
        pod["metadata"]["name"] = "trial".into();
        let volumes = pod["spec"]["volumes"].as_array_mut();
        volumes
            .into_iter()
            .for_each(|volumes| volumes.push(json!({"name": "etcd", "persistentVolumeClaim": {"claimName": "a"}})));
        let path = format!("{}?dryRun=All", host.path("Pod", namespace, "")?);
        host.request("POST", &path, Some(("application/json", &pod)))?;
    }

    let install =
        || deploy(&release, &json!({})).map(|notes| assert!(notes.contains("service/dev 8443:443"), "{notes}"));
    assert_eq!(changed_by(&release, install)?, ALL);
    for kind in ["Job", "ServiceAccount", "Role", "RoleBinding"] {
        assert!(host.select(kind, namespace, OURS)?.is_empty(), "a {kind} outlived the hook");
    }
    assert_eq!(changed_by(&release, || deploy(&release, &json!({})))?, NONE);
    assert_eq!(changed_by(&release, || deploy(&release, &more))?, ["dev-certificates"]);
    assert_eq!(host.field("VirtualCluster", namespace, "dev", "/spec/nodes/selector/pool")?, "a");

    assert_eq!(changed_by(&release, || release.run(Some(host), &["uninstall", "dev"], None))?, NONE);
    for kind in ["VirtualCluster", "StatefulSet", "Service", "ConfigMap"] {
        assert!(host.select(kind, namespace, OURS)?.is_empty(), "a {kind} is left");
    }
    assert_eq!(changed_by(&release, || deploy(&release, &more))?, NONE);
    Ok(())
}

#[test]
fn helm_3_keeps_the_certificates_through_an_upgrade_and_a_reinstall() -> Result<()> {
    lives_and_leaves_its_secrets(&HELM_3)
}

#[test]
fn helm_4_keeps_the_certificates_through_an_upgrade_and_a_reinstall() -> Result<()> {
    lives_and_leaves_its_secrets(&HELM_4)
}

#[test]
fn only_what_is_old_or_missing_is_issued_again() -> Result<()> {
    let (host, release) = (host()?, release(&HELM_4)?);
    job(&release, &json!({}))?;
    let old = json!({"metadata": {"annotations": {"flotilla.dev/expires": "2020-01-01T00:00:00Z"}}});
    host.patch("Secret", &release.namespace, "dev-kubeconfig", &old)?;
    host.delete("Secret", &release.namespace, "dev-admin")?;
    assert_eq!(changed_by(&release, || job(&release, &json!({})))?, ["dev-admin", "dev-kubeconfig"]);
    assert_eq!(changed_by(&release, || job(&release, &json!({})))?, NONE);
    Ok(())
}

#[test]
fn a_strangers_secret_stops_the_job_before_it_writes() -> Result<()> {
    for name in ALL {
        let release = release(&HELM_4)?;
        let stranger = host()?.apply_secret(&release.namespace, name, "kubeconfig", "theirs")?;
        let refusal = refusal(&release)?;
        assert!(refusal.contains(&format!("{name} is someone else's")), "{refusal}");
        let left = host()?.list("Secret", &release.namespace)?;
        assert_eq!(left.iter().map(|secret| &secret["data"]).collect::<Vec<_>>(), [&stranger["data"]]);
    }
    Ok(())
}

#[test]
fn a_lost_or_damaged_authority_is_not_replaced() -> Result<()> {
    let (host, release) = (host()?, release(&HELM_4)?);
    job(&release, &json!({}))?;
    let refused = |cause: &str| refusal(&release).map(|refusal| assert!(refusal.contains(cause), "{refusal}"));
    host.delete("Secret", &release.namespace, "dev-admin")?;
    host.patch("Secret", &release.namespace, "dev-ca", &json!({"stringData": {"ca.key": "garbled"}}))?;
    assert_eq!(changed_by(&release, || refused("dev-ca is damaged, so restore it: ca.key is no key"))?, NONE);
    host.delete("Secret", &release.namespace, "dev-ca")?;
    assert_eq!(changed_by(&release, || refused("dev-ca is missing"))?, NONE);
    Ok(())
}
