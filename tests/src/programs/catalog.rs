//! The programs that we use, and where each is published.

use std::path::Path;
use std::process::Command;

/// Programs that are installed together.
pub struct Bundle {
    /// Its folder in the cache.
    pub(super) name: &'static str,
    pub programs: &'static [&'static str],
    pub(super) packages: Packages,
    /// Whether a program that is installed already will do.
    pub(super) accepts: fn(&Path) -> bool,
    /// Where a program is published for an architecture.
    pub(super) release: fn(program: &str, architecture: &str) -> Release,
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

pub static KUBERNETES: Bundle = Bundle {
    name: "kubernetes-1.34.3",
    programs: &["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"],
    packages: Packages::Conda(&["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd"]),
    accepts: |_| true,
    release: |program, architecture| {
        if program == "etcd" {
            let folder = "github.com/etcd-io/etcd/releases/download/v3.6.5";
            let file = format!("{folder}/etcd-v3.6.5-linux-{architecture}.tar.gz");
            return Release { file, checksums: format!("{folder}/SHA256SUMS") };
        }
        let file = format!("dl.k8s.io/release/v1.34.3/bin/linux/{architecture}/{program}");
        Release { checksums: format!("{file}.sha256"), file }
    },
};

pub static HELM_4: Bundle = Bundle {
    name: "helm-4",
    programs: &["helm"],
    packages: Packages::Conda(&["kubernetes-helm=4"]),
    accepts: |helm| printed(helm, &["version", "--short"]).starts_with("v4."),
    release: |_, architecture| helm("4.2.0", architecture),
};

pub static HELM_3: Bundle = Bundle {
    name: "helm-3",
    programs: &["helm"],
    packages: Packages::Conda(&["kubernetes-helm=3"]),
    accepts: |helm| printed(helm, &["version", "--short"]).starts_with("v3."),
    release: |_, architecture| helm("3.19.0", architecture),
};

pub static PROMETHEUS: Bundle = Bundle {
    name: "prometheus-2",
    programs: &["prometheus"],
    packages: Packages::Conda(&["prometheus>=2.34"]),
    // Debian builds it without Kubernetes service discovery.
    accepts: |program| !printed(program, &["--version"]).contains("debian"),
    release: |_, architecture| prometheus(architecture),
};

pub static PROMTOOL: Bundle = Bundle {
    name: "promtool-2",
    programs: &["promtool"],
    packages: Packages::Debian("prometheus"),
    accepts: |_| true,
    release: |_, architecture| prometheus(architecture),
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
