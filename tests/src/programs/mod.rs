//! Finds etcd, the Kubernetes programs, Helm and Prometheus, and gets those that are missing.

mod catalog;
mod conda;
mod debian;
mod download;
mod version;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;

use self::catalog::Packages;
pub use self::catalog::{Bundle, HELM_3, HELM_4, KUBERNETES, PROMETHEUS, PROMTOOL, kubernetes};
pub(crate) use self::download::tls_with;
pub use self::version::Version;

/// Where programs may come from, in the order of the fields.
#[derive(Clone, Debug)]
pub struct Sources {
    /// `KUBEBUILDER_ASSETS`.
    pub assets: Option<PathBuf>,
    /// `PATH`, which is also searched for micromamba, mamba, conda and apt-get.
    pub search_path: Vec<PathBuf>,
    pub cache: PathBuf,
    /// Stands before the host and path of each release download.
    pub download_prefix: String,
}

type Paths = HashMap<&'static str, PathBuf>;

impl Bundle {
    /// The path of one of its programs. The first call in a process gets all that are missing.
    pub fn path(&self, program: &str) -> Result<PathBuf> {
        type Found = HashMap<(String, bool), Result<Paths>>;
        static FOUND: LazyLock<Mutex<Found>> = LazyLock::new(Mutex::default);
        let mut found = FOUND.lock();
        let paths =
            found.entry((self.folder(), self.is_exact)).or_insert_with(|| Sources::from_environment()?.provide(self));
        paths.as_ref().map_err(|error| anyhow!("{error:#}"))?.get(program).cloned().context("not in this bundle")
    }
}

fn find_in<'a>(folders: impl IntoIterator<Item = &'a PathBuf>, name: &str) -> impl Iterator<Item = PathBuf> {
    let can_run =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    folders.into_iter().map(move |folder| folder.join(name)).filter(can_run).flat_map(std::path::absolute)
}

impl Sources {
    pub fn from_environment() -> Result<Self> {
        let text = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        // Tests run in another folder than the command that starts them, so relative paths start at the checkout.
        let folder = |name: &str| text(name).map(|path| crate::repository().join(path));
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let cache = folder("FLOTILLA_CACHE_DIR").or_else(|| Some(caches?.join("flotilla")));
        let mirror = text("FLOTILLA_DOWNLOAD_MIRROR").map(|mirror| format!("{}/", mirror.trim_end_matches('/')));
        Ok(Self {
            assets: folder("KUBEBUILDER_ASSETS"),
            search_path: std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
            cache: cache.context("there is no home folder; set FLOTILLA_CACHE_DIR")?,
            download_prefix: mirror.unwrap_or("https://".to_owned()),
        })
    }

    /// The path of each of a bundle's programs.
    pub fn provide(&self, bundle: &Bundle) -> Result<Paths> {
        if !self.missing(bundle).is_empty() {
            self.fill_cache(bundle).with_context(|| {
                let missing = self.missing(bundle).join(", ");
                format!(
                    "cannot get {missing} ({}); install it on PATH, or name its folder in KUBEBUILDER_ASSETS",
                    bundle.folder()
                )
            })?;
        }
        let found = |&name| Ok((name, self.find(bundle, name).with_context(|| format!("{name} is missing"))?));
        bundle.programs.iter().map(found).collect()
    }

    /// Only whole, checked programs appear in this folder, so an interrupted run leaves nothing that is trusted.
    fn cached(&self, bundle: &Bundle) -> PathBuf {
        self.cache.join(bundle.folder()).join("bin")
    }

    fn find(&self, bundle: &Bundle, name: &str) -> Option<PathBuf> {
        let installed =
            find_in(self.assets.iter().chain(&self.search_path), name).find(|path| (bundle.accepts)(bundle, path));
        installed.or_else(|| find_in([&self.cached(bundle)], name).next())
    }

    fn missing(&self, bundle: &Bundle) -> Vec<&'static str> {
        bundle.programs.iter().copied().filter(|name| self.find(bundle, name).is_none()).collect()
    }

    fn fill_cache(&self, bundle: &Bundle) -> Result<()> {
        let cached = self.cached(bundle);
        std::fs::create_dir_all(&cached).with_context(|| format!("cannot create {}", cached.display()))?;
        // Another process may be doing the same.
        let lock = File::create(cached.with_file_name("lock"))?;
        lock.lock()?;
        let installers = match bundle.packages {
            Packages::Conda(_) => &["micromamba", "mamba", "conda"][..],
            Packages::Debian(_) => &["apt-get"],
        };
        let install = |installer: &Path| match bundle.packages {
            Packages::Conda(packages) => conda::install(installer, packages, bundle, &cached),
            Packages::Debian(package) => debian::install(installer, package, bundle, &cached),
        };
        for installer in installers.iter().filter_map(|name| find_in(&self.search_path, name).next()) {
            if !self.missing(bundle).is_empty()
                && let Err(error) = install(&installer)
            {
                eprintln!("{error:#}\nTrying the next source.");
            }
        }
        for name in self.missing(bundle) {
            let release = (bundle.release)(bundle, name, architecture()?);
            download::install(&self.download_prefix, &release, name, &cached)?;
        }
        Ok(())
    }
}

/// This machine's architecture, as Go and container images name it.
pub fn architecture() -> Result<&'static str> {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        (os, architecture) => bail!("{os} on {architecture} is not supported; use Linux on x86_64 or aarch64"),
    }
}
