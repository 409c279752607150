//! Finds etcd and the Kubernetes programs, and gets those that are missing.

mod conda;
mod download;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};

pub(crate) use self::download::tls_with;

pub const NAMES: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"];

const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.6.5";

/// Where programs may come from, in the order of the fields.
#[derive(Clone, Debug)]
pub struct Sources {
    /// `KUBEBUILDER_ASSETS`.
    pub assets: Option<PathBuf>,
    /// `PATH`, which is also searched for micromamba, mamba and conda.
    pub search_path: Vec<PathBuf>,
    pub cache: PathBuf,
    /// Base addresses of the two projects' release downloads.
    pub kubernetes_releases: String,
    pub etcd_releases: String,
}

/// The path of one of [`NAMES`]. The first call in a process gets all that are missing.
pub fn path(name: &str) -> Result<&'static Path> {
    static FOUND: OnceLock<Result<HashMap<&str, PathBuf>>> = OnceLock::new();
    let found = FOUND.get_or_init(|| Sources::from_environment()?.provide());
    Ok(found.as_ref().map_err(|error| anyhow!("{error:#}"))?.get(name).context("not a known program")?)
}

fn find_in<'a>(folders: impl IntoIterator<Item = &'a PathBuf>, name: &str) -> Option<PathBuf> {
    let can_run =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    folders.into_iter().map(|folder| folder.join(name)).find(can_run).and_then(|path| std::path::absolute(path).ok())
}

impl Sources {
    pub fn from_environment() -> Result<Self> {
        let text = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        // Tests run in another folder than the command that starts them, so relative paths start at the checkout.
        let folder = |name: &str| text(name).map(|path| crate::repository().join(path));
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let cache = folder("FLOTILLA_CACHE_DIR").or_else(|| Some(caches?.join("flotilla")));
        Ok(Self {
            assets: folder("KUBEBUILDER_ASSETS"),
            search_path: std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
            cache: cache.context("there is no home folder; set FLOTILLA_CACHE_DIR")?,
            kubernetes_releases: text("FLOTILLA_KUBERNETES_RELEASES").unwrap_or("https://dl.k8s.io/release".into()),
            etcd_releases: text("FLOTILLA_ETCD_RELEASES")
                .unwrap_or("https://github.com/etcd-io/etcd/releases/download".into()),
        })
    }

    /// The path of each of [`NAMES`].
    pub fn provide(&self) -> Result<HashMap<&'static str, PathBuf>> {
        if !self.missing().is_empty() {
            self.fill_cache().with_context(|| {
                format!(
                    "cannot get {}; put them on PATH, or name their folder in KUBEBUILDER_ASSETS",
                    self.missing().join(", ")
                )
            })?;
        }
        NAMES
            .into_iter()
            .map(|name| Ok((name, self.find(name).with_context(|| format!("{name} is missing"))?)))
            .collect()
    }

    fn folder(&self) -> PathBuf {
        self.cache.join(format!("kubernetes-{KUBERNETES_VERSION}"))
    }

    /// Only whole, checked programs appear in this folder, so an interrupted run leaves nothing that is trusted.
    fn cached(&self) -> PathBuf {
        self.folder().join("bin")
    }

    fn find(&self, name: &str) -> Option<PathBuf> {
        find_in(self.assets.iter().chain(&self.search_path).chain([&self.cached()]), name)
    }

    fn missing(&self) -> Vec<&'static str> {
        NAMES.into_iter().filter(|name| self.find(name).is_none()).collect()
    }

    fn fill_cache(&self) -> Result<()> {
        std::fs::create_dir_all(self.cached()).with_context(|| format!("cannot create {}", self.cached().display()))?;
        // Another process may be doing the same.
        let lock = File::create(self.folder().join("lock"))?;
        lock.lock()?;
        for installer in ["micromamba", "mamba", "conda"].iter().filter_map(|name| find_in(&self.search_path, name)) {
            if !self.missing().is_empty()
                && let Err(error) = conda::install(&installer, &self.folder().join("conda"), &self.cached())
            {
                eprintln!("{error:#}\nTrying the next source.");
            }
        }
        let architecture = match (std::env::consts::OS, std::env::consts::ARCH) {
            _ if self.missing().is_empty() => return Ok(()),
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, architecture) => bail!("the projects publish no servers for {os} on {architecture}"),
        };
        self.missing().into_iter().try_for_each(|name| match name {
            "etcd" => download::etcd(&self.etcd_releases, architecture, &self.cached()),
            _ => download::kubernetes(&self.kubernetes_releases, architecture, name, &self.cached()),
        })
    }
}
