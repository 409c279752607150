//! The tenant chart. The tests stand in for the kubelet: they run its containers' programs on loopback.

mod control_plane;
mod secrets;
mod values;

use anyhow::{Context, Result, ensure};
use data_encoding::BASE64;
use serde_json::{Value, json};
use tests::programs::Bundle;
use tests::scenes::show;
use tests::{Binary, Cluster, Scratch, User, eventually, output};

use crate::helm::Release;

fn host() -> Result<&'static Cluster> {
    Cluster::shared("tenant", |cluster| cluster.install_own_crds("pod-syncer"))
}

/// A release named `dev`, in a new namespace that enforces the restricted Pod Security level.
fn release(helm: &'static Bundle) -> Result<Release> {
    let namespace = host()?.new_namespace("team")?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    host()?.patch("Namespace", "", &namespace, &json!({"metadata": {"labels": labels}}))?;
    Ok(Release { helm, name: "dev".to_owned(), ..Release::of("tenant", &namespace) })
}

/// Installs or upgrades, and returns the notes. Helm waits for the Job, so that is run meanwhile.
fn deploy(release: &Release, values: &Value) -> Result<String> {
    let (host, namespace) = (host()?, &release.namespace);
    std::thread::scope(|scope| {
        let helm = scope.spawn(|| release.deploy(host, values));
        let job = eventually("the Job", || match host.get("Job", namespace, "dev-certificates") {
            Err(_) if helm.is_finished() => Ok(None),
            job => job.map(Some),
        })?;
        if let Some(job) = job {
            // The server takes a moment to honour a new binding.
            eventually("the Job to succeed", || run_job(&job, &account_of(&job)?))?;
            let now = &job["metadata"]["creationTimestamp"];
            let conditions = ["SuccessCriteriaMet", "Complete"].map(|type_| json!({"type": type_, "status": "True"}));
            let status = json!({"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions});
            host.patch_status("Job", namespace, "dev-certificates", &status)?;
        }
        helm.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn account_of(job: &Value) -> Result<User> {
    let (namespace, name) = (show(job, "/metadata/namespace"), show(job, "/spec/template/spec/serviceAccountName"));
    let request = host()?.post("ServiceAccount", &namespace, &format!("{name}/token"), &json!({"spec": {}}))?;
    Ok(User { name, token: show(&request, "/status/token") })
}

fn run_job(job: &Value, user: &User) -> Result<()> {
    let scratch = Scratch::new("job")?;
    let args: Vec<String> = serde_json::from_value(job["spec"]["template"]["spec"]["containers"][0]["args"].clone())?;
    let kubeconfig = scratch.write("kubeconfig", user.kubeconfig(host()?.url()))?;
    let printed = output(Binary::command("pod-syncer")?.args(args).env("KUBECONFIG", kubeconfig))?;
    ensure!(printed.is_empty(), "it printed {printed}");
    Ok(())
}

fn secret_file(namespace: &str, name: &str, key: &str) -> Result<String> {
    let secret = host()?.get("Secret", namespace, name)?;
    let encoded = secret["data"][key].as_str().with_context(|| format!("{name} has no {key}"))?;
    Ok(String::from_utf8(BASE64.decode(encoded.as_bytes())?)?)
}
