//! The controller's own credentials: a kubeconfig file, or its pod's ServiceAccount.
//!
//! The source is chosen, never guessed: falling back after a typo could aim a controller at the wrong cluster.

use std::ffi::OsStr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};
use secrecy::ExposeSecret;

use super::kubeconfig::{parse, select, server_url};
use crate::manifest;

/// Enough for thousands of contexts.
const MAX_BYTES: usize = 8 << 20;
const MAX_NODES: usize = 500_000;

/// `files` is a list like `PATH`, merged as kubectl does.
pub(crate) async fn home_config(files: Option<&OsStr>, context: Option<&str>) -> Result<kube::Config> {
    let mut config = match files.filter(|files| !files.is_empty()) {
        Some(files) => from_files(files, context)
            .await
            .with_context(|| format!("cannot use the kubeconfig {}", files.display()))?,
        None if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            kube::Config::incluster().map_err(|error| {
                anyhow!("cannot use the pod's ServiceAccount ({error}); mount its token or pass --kubeconfig")
            })?
        }
        None => bail!("no cluster is named; pass --kubeconfig, set KUBECONFIG, or run in a pod"),
    };
    // Our own API server is near, so compressing would only cost both sides CPU.
    config.disable_compression = true;
    Ok(config)
}

async fn from_files(files: &OsStr, context: Option<&str>) -> Result<kube::Config> {
    let mut merged = Kubeconfig::default();
    for file in std::env::split_paths(files).filter(|file| !file.as_os_str().is_empty()) {
        let mut kubeconfig = parse(&manifest::read_bytes(&file)?, MAX_BYTES, MAX_NODES)?;
        anchor_paths(&mut kubeconfig, file.parent().unwrap_or(Path::new("")));
        join_wrapped_data(&mut kubeconfig);
        merged = merged.merge(kubeconfig).context("its files differ in apiVersion or kind")?;
    }
    let (name, cluster, user) = select(&merged, context)?;
    server_url(cluster)?;
    check_named_files(cluster, user)?;
    if cluster.proxy_url.as_deref().is_some_and(|proxy| !proxy.is_empty()) {
        bail!("it sets proxy-url, which is not supported; name a server that can be reached directly");
    }
    let options = KubeConfigOptions { context: Some(name.to_owned()), ..KubeConfigOptions::default() };
    kube::Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| anyhow!("{error}"))
}

/// kube reads them whole, however long they are.
fn check_named_files(cluster: &Cluster, user: &AuthInfo) -> Result<()> {
    for (field, path) in [
        ("certificate-authority", &cluster.certificate_authority),
        ("client-certificate", &user.client_certificate),
        ("client-key", &user.client_key),
        ("tokenFile", &user.token_file),
    ] {
        let file = path.as_ref().and_then(|path| std::fs::metadata(path).ok());
        if file.is_some_and(|file| file.file_type().is_char_device() || file.len() > MAX_BYTES as u64) {
            bail!("its {field} must name a file of at most {} MiB", MAX_BYTES >> 20);
        }
    }
    Ok(())
}

/// `base64` breaks its output into lines, which kubectl accepts and kube does not.
fn join_wrapped_data(kubeconfig: &mut Kubeconfig) {
    let join = |data: &str| data.split_whitespace().collect::<String>();
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.certificate_authority_data = cluster.certificate_authority_data.as_deref().map(join);
    }
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        user.client_certificate_data = user.client_certificate_data.as_deref().map(join);
        user.client_key_data = user.client_key_data.as_ref().map(|key| join(key.expose_secret()).into());
    }
}

/// Paths in a kubeconfig are relative to the file.
fn anchor_paths(kubeconfig: &mut Kubeconfig, folder: &Path) {
    let clusters = kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let users = kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let authorities = clusters.filter_map(|cluster| cluster.certificate_authority.as_mut());
    let credentials = users.flat_map(|user| {
        // A bare command is looked up on PATH.
        let program = user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|command| command.contains('/'));
        [user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut(), program]
    });
    for path in authorities.chain(credentials.flatten()) {
        *path = folder.join(&*path).to_string_lossy().into_owned();
    }
}
