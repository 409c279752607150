//! `tenant-rights`: keeps the roles in a tenant that pod-syncer and the API server's kubelet client depend on.
//!
//! It runs beside the API server and not before it, so that a tenant's broken webhook cannot keep that from starting.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use common::{Key, Kind, Patch, manifest};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

const LOOK_AGAIN: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// ClusterRoles and ClusterRoleBindings, to be kept in the cluster in KUBECONFIG
    file: PathBuf,
}

pub(crate) fn run(args: Args) -> Result<()> {
    super::block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let keep = async {
            loop {
                let outcome = restore(&args).await.inspect_err(|error| eprintln!("{error:#}; trying again"));
                tokio::time::sleep(if outcome.is_ok() { LOOK_AGAIN } else { RETRY }).await;
            }
        };
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            never = keep => never,
        }
    })
}

/// Reads the file and the credentials anew, since the kubelet replaces both in place.
async fn restore(args: &Args) -> Result<()> {
    let client = super::connect().await?;
    for manifest::Document { object, file } in manifest::read(std::slice::from_ref(&args.file))? {
        let (kind, field) = match object["kind"].as_str() {
            Some("ClusterRole") => (Kind::of::<ClusterRole>(), "rules"),
            Some("ClusterRoleBinding") => (Kind::of::<ClusterRoleBinding>(), "subjects"),
            _ => bail!("{file} may hold only ClusterRoles and ClusterRoleBindings"),
        };
        let (api, key) =
            (client.api(&kind), Key::cluster_scoped(object["metadata"]["name"].as_str().unwrap_or_default()));
        let stored = api.get_as::<Value>(&key).await.with_context(|| format!("cannot read {kind} {key}"))?;
        if stored.is_none_or(|stored| stored[field] != object[field]) {
            api.patch(&key, Patch::Apply, &object).await.with_context(|| format!("cannot write {kind} {key}"))?;
            eprintln!("{kind} {key}: applied");
        }
    }
    Ok(())
}
