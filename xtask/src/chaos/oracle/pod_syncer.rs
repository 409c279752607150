//! The promises of docs/pod-syncer-objects.md and docs/pod-syncer-storage.md.

use anyhow::{Result, ensure};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tests::condition;
use tests::json::{items, name_of, text_at, uid_of};

use super::survey::want_reason;
use super::{Place, Survey};
use crate::chaos::plot::Plot;
use crate::chaos::rig::Site;

pub(super) const ORIGINAL_UID: &str = "/metadata/annotations/flotilla.dev~1uid";
const PURPOSE: &str = "/metadata/annotations/flotilla.dev~1purpose";
pub(crate) const CLAIM: &str = "PersistentVolumeClaim";
pub(crate) const VOLUME: &str = "PersistentVolume";
const COPIED: [&str; 6] = ["Pod", "ConfigMap", "Secret", "Service", "ServiceAccount", CLAIM];

fn hash(parts: &[&str]) -> String {
    data_encoding::BASE32_NOPAD.encode(&Sha256::digest(parts.join("\0"))).to_lowercase().chars().take(26).collect()
}

/// The VirtualCluster has the plot's name, as its namespace does.
pub(crate) fn tenant_id(plot: &Plot<'_>) -> String {
    hash(&[&plot.name, &plot.name])
}

/// Where the copy of a tenant's object is or, with a `purpose`, what is made for a pod.
pub(crate) fn on_host(plot: &Plot<'_>, kind: &'static str, purpose: &str, name: &str) -> Place {
    let stem: String = format!("{name}-{}", plot.name).chars().take(36).collect();
    let hash = hash(&[&tenant_id(plot), purpose, &plot.name, name]);
    plot.place(Site::Home, kind, format!("{}-{hash}", stem.trim_end_matches('-')))
}

/// What is made for one pod: its environment and its tokens.
pub(crate) fn attachments(plot: &Plot<'_>, pod: &Value) -> [Place; 2] {
    [("ConfigMap", "env"), ("Secret", "token")]
        .map(|(kind, purpose)| on_host(plot, kind, &format!("{purpose}/{}", uid_of(pod)), name_of(pod)))
}

/// The volume that the tenant is shown for a claim.
pub(crate) fn stand_in(plot: &Plot<'_>, claim: &Value) -> Place {
    plot.place(plot.remote, VOLUME, format!("pvc-{}", uid_of(claim))).within("")
}

/// The kinds and names of what a pod mounts.
pub(crate) fn mounted(pod: &Value) -> impl Iterator<Item = (&'static str, &str)> {
    let sources = [("ConfigMap", "/configMap/name"), ("Secret", "/secret/secretName")];
    let all = items(&pod["spec"]["volumes"])
        .iter()
        .flat_map(move |volume| sources.map(|(kind, at)| (kind, text_at(volume, at))));
    all.filter(|(_, name)| !name.is_empty())
}

/// Its purpose is a word, where that of a pod's attachment has a UID after a slash.
fn comes_with_the_tenant(object: &Value) -> bool {
    let purpose = text_at(object, PURPOSE);
    !purpose.is_empty() && !purpose.contains('/')
}

pub(crate) fn survey(survey: &mut Survey<'_, '_>) -> Result<()> {
    let plot = survey.plot;
    let (on_home, in_tenant) = (|kind| plot.place(Site::Home, kind, ""), |kind| plot.place(plot.remote, kind, ""));
    let cluster = survey.optional(&plot.place(Site::Home, "VirtualCluster", &plot.name))?;
    let pods = survey.sources(&in_tenant("Pod"))?;
    for uid in plot.ledger.wanted_uids() {
        ensure!(pods.iter().any(|pod| uid_of(pod) == uid), "the tenant's pod {uid} is gone, though nobody gave it up");
    }
    COPIED.into_iter().try_for_each(|kind| survey.cover(&on_home(kind)))?;
    survey.want(&plot.place(Site::Home, "Secret", "kubeconfig"), &[])?;
    let Some(cluster) = cluster else { return Ok(()) };
    want_reason(&cluster, &["Synced"])?;
    ensure!(condition(&cluster, "DeletionsHeld")["status"] != "True", "deletions are held");
    let is_api_service = |object: &Value| object["metadata"]["annotations"]["flotilla.dev/name"] == "kubernetes";
    survey.accept(&on_home("Service"), is_api_service)?;
    for kind in ["Service", "ServiceAccount"] {
        survey.accept(&on_home(kind), comes_with_the_tenant)?;
    }

    for pod in &pods {
        let status = &pod["status"];
        ensure!(status["phase"] == "Running", "the tenant's pod {} is not running: {status}", name_of(pod));
        let label = format!("/metadata/labels/l.flotilla.dev~1{}", hash(&["edition"]));
        let fields = [
            (ORIGINAL_UID, &pod["metadata"]["uid"]),
            (&label, &pod["metadata"]["labels"]["edition"]),
            ("/spec/nodeName", &pod["spec"]["nodeName"]),
            ("/status/phase", &status["phase"]),
            ("/status/podIP", &status["podIP"]),
        ];
        survey.want(&on_host(plot, "Pod", "", name_of(pod)), &fields)?;
        let [environment, tokens] = attachments(plot, pod);
        survey.optional(&environment)?;
        if items(&pod["spec"]["volumes"]).iter().any(|volume| !volume["projected"].is_null()) {
            survey.want(&tokens, &[])?;
        }
        for (kind, name) in mounted(pod) {
            if let Some(source) = survey.sources(&in_tenant(kind))?.iter().find(|source| name_of(source) == name) {
                survey.want(&on_host(plot, kind, "", name), &[("/data", &source["data"])])?;
            }
        }
    }
    survey.cover(&in_tenant(VOLUME).within(""))?;
    for claim in survey.sources(&in_tenant(CLAIM))? {
        let uid = &claim["metadata"]["uid"];
        survey.want(&on_host(plot, CLAIM, "", name_of(&claim)), &[(ORIGINAL_UID, uid)])?;
        survey.want(&stand_in(plot, &claim), &[("/spec/claimRef/uid", uid)])?;
    }
    for service in survey.sources(&in_tenant("Service"))? {
        let fields = [("/spec/ports", &service["spec"]["ports"]), (ORIGINAL_UID, &service["metadata"]["uid"])];
        survey.want(&on_host(plot, "Service", "", name_of(&service)), &fields)?;
    }
    Ok(())
}
