//! The programs that we use, and where each is published.

use std::path::Path;
use std::process::Command;

use super::Version;

/// Programs that are installed together.
pub struct Bundle {
    name: &'static str,
    /// For a bundle that comes in several. `VERSION` stands for it in the names of packages.
    version: Option<Version>,
    /// Whether only that version will do.
    pub(super) is_exact: bool,
    pub programs: &'static [&'static str],
    pub(super) packages: Packages,
    /// Whether a program that is installed already will do.
    pub(super) accepts: fn(&Self, &Path) -> bool,
    /// Where a program is published for an architecture.
    pub(super) release: fn(&Self, program: &str, architecture: &str) -> Release,
}

impl Bundle {
    /// Its folder in the cache.
    pub(super) fn folder(&self) -> String {
        self.version.map_or(self.name.to_owned(), |version| format!("{}-{version}", self.name))
    }

    pub(super) fn with_version(&self, text: &str) -> String {
        self.version.map_or(text.to_owned(), |version| text.replace("VERSION", &version.to_string()))
    }
}

/// Where a package manager has the programs.
pub(super) enum Packages {
    Conda(&'static [&'static str]),
    /// For what conda-forge lacks.
    Debian(&'static str),
}

/// Addresses without `https://`. A file that ends in `.tar.gz` holds the program; any other is the program.
pub(super) struct Release {
    pub(super) file: String,
    pub(super) checksums: String,
}

/// Whichever version is installed, or else the newest.
pub static KUBERNETES: Bundle = kubernetes(None);

/// Kubernetes and an etcd. If a version is named, no other will do.
pub const fn kubernetes(version: Option<Version>) -> Bundle {
    Bundle {
        name: "kubernetes",
        version: Some(if let Some(version) = version { version } else { Version::NEWEST }),
        is_exact: version.is_some(),
        programs: &["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"],
        packages: Packages::Conda(&["kubernetes-server=VERSION", "kubernetes-client=VERSION", "etcd"]),
        accepts: |bundle, program| !bundle.is_exact || has_version(bundle, program),
        release: |bundle, program, architecture| {
            if program == "etcd" {
                let folder = "github.com/etcd-io/etcd/releases/download/v3.6.5";
                let file = format!("{folder}/etcd-v3.6.5-linux-{architecture}.tar.gz");
                return Release { file, checksums: format!("{folder}/SHA256SUMS") };
            }
            let file = bundle.with_version(&format!("dl.k8s.io/release/vVERSION/bin/linux/{architecture}/{program}"));
            Release { checksums: format!("{file}.sha256"), file }
        },
    }
}

fn has_version(bundle: &Bundle, program: &Path) -> bool {
    let args: &[_] = if program.ends_with("kubectl") { &["version", "--client"] } else { &["--version"] };
    let wanted = bundle.with_version("vVERSION");
    program.ends_with("etcd") || printed(program, args).split([' ', '"', '\n']).any(|word| word == wanted)
}

pub static HELM_4: Bundle = Bundle {
    name: "helm-4",
    version: None,
    is_exact: false,
    programs: &["helm"],
    packages: Packages::Conda(&["kubernetes-helm=4"]),
    accepts: |_, helm| printed(helm, &["version", "--short"]).starts_with("v4."),
    release: |_, _, architecture| helm("4.2.0", architecture),
};

pub static HELM_3: Bundle = Bundle {
    name: "helm-3",
    version: None,
    is_exact: false,
    programs: &["helm"],
    packages: Packages::Conda(&["kubernetes-helm=3"]),
    accepts: |_, helm| printed(helm, &["version", "--short"]).starts_with("v3."),
    release: |_, _, architecture| helm("3.19.0", architecture),
};

pub static PROMETHEUS: Bundle = Bundle {
    name: "prometheus-2",
    version: None,
    is_exact: false,
    programs: &["prometheus"],
    packages: Packages::Conda(&["prometheus>=2.34"]),
    // Debian builds it without Kubernetes service discovery.
    accepts: |_, program| !printed(program, &["--version"]).contains("debian"),
    release: |_, _, architecture| prometheus(architecture),
};

pub static PROMTOOL: Bundle = Bundle {
    name: "promtool-2",
    version: None,
    is_exact: false,
    programs: &["promtool"],
    packages: Packages::Debian("prometheus"),
    accepts: |_, _| true,
    release: |_, _, architecture| prometheus(architecture),
};

fn prometheus(architecture: &str) -> Release {
    let folder = "github.com/prometheus/prometheus/releases/download/v2.53.0";
    let file = format!("{folder}/prometheus-2.53.0.linux-{architecture}.tar.gz");
    Release { file, checksums: format!("{folder}/sha256sums.txt") }
}

fn printed(program: &Path, args: &[&str]) -> String {
    let bytes = Command::new(program).args(args).output().map(|output| [output.stdout, output.stderr].concat());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

fn helm(version: &str, architecture: &str) -> Release {
    let file = format!("get.helm.sh/helm-v{version}-linux-{architecture}.tar.gz");
    Release { checksums: format!("{file}.sha256sum"), file }
}
