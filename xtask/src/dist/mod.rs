//! Makes what is shipped: images, packaged charts, binary archives and their checksums.

mod image;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use common::hash::sha256_hex;
use serde_json::json;
use tests::programs::{HELM_4, architecture};
use tests::{BINARIES, Scratch, output, repository, without_cargo_variables};

use crate::generate::{description, read_tree, write_tree};
use crate::{VERSION, run};

/// The charts' default, under which no registry can answer with a stranger's image.
const UNPUBLISHED: &str = "localhost/flotilla";
/// Has no image of its own: it runs pod-syncer's, and is shipped with it.
pub(crate) const TENANT_CHART: &str = "tenant";
const MAX_IMAGE_BYTES: usize = 20_000_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The controllers to ship [default: all]
    #[arg(value_parser = BINARIES)]
    binaries: Vec<String>,
    /// The registry that the packaged charts take their images from, such as registry.example.com/team
    #[arg(long, value_parser = registry)]
    registry: Option<String>,
    /// Push images to REGISTRY/BINARY and charts to REGISTRY/charts/BINARY; needs skopeo
    #[arg(long, requires = "registry")]
    push: bool,
    /// The registry has no TLS
    #[arg(long, requires = "push")]
    plain_http: bool,
    /// The address of the source, for the images' labels
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true)]
    source: String,
}

/// The files of one controller, in `dist/`.
pub(crate) struct Shipment {
    pub(crate) binary: String,
    pub(crate) image: PathBuf,
    pub(crate) archive: PathBuf,
    pub(crate) chart: PathBuf,
}

pub(crate) fn dist(options: &Options) -> Result<()> {
    let registry = options.registry.as_deref();
    if options.push {
        check_can_push()?;
    }
    let chosen = |binary: &&str| options.binaries.is_empty() || options.binaries.iter().any(|name| name == binary);
    let binaries: Vec<_> = BINARIES.into_iter().filter(chosen).collect();
    for shipment in build(&binaries, registry, &options.source)? {
        let Some(registry) = registry.filter(|_| options.push) else { continue };
        shipment.push_image(registry, VERSION, options.plain_http)?;
        let mut helm = Command::new(HELM_4.path("helm")?);
        helm.arg("push").arg(&shipment.chart).arg(format!("oci://{registry}/charts"));
        run(helm.args(options.plain_http.then_some("--plain-http")))?;
    }
    Ok(())
}

pub(crate) fn registry(registry: &str) -> Result<String> {
    let host = registry.split('/').next().unwrap_or_default();
    // Without a host, tools would pick a public registry.
    let is_host = !registry.contains("://") && (host == "localhost" || host.contains(['.', ':']));
    ensure!(is_host, "{registry:?} does not start with a registry's host; write it like registry.example.com/team");
    Ok(registry.trim_end_matches('/').to_owned())
}

/// Fails before the long build rather than after it.
pub(crate) fn check_can_push() -> Result<()> {
    output(Command::new("skopeo").arg("--version")).context("pushing images needs skopeo; install it").map(drop)
}

/// With a `registry`, the packaged charts name the images there by default.
pub(crate) fn build(binaries: &[&str], registry: Option<&str>, source: &str) -> Result<Vec<Shipment>> {
    let (roots, folder, architecture) = (Scratch::new("dist")?, repository().join("dist"), architecture()?);
    run(without_cargo_variables(Command::new(repository().join("docker/build.sh"))).arg(roots.path()).args(binaries))?;
    std::fs::create_dir_all(&folder)?;
    let revision = output(
        Command::new("git")
            .args(["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"])
            .current_dir(repository()),
    );
    let revision = revision.unwrap_or_default();

    let mut shipments = Vec::new();
    for binary in binaries {
        let (root, stem) = (roots.path().join(binary), format!("{binary}-{VERSION}"));
        let shipment = Shipment {
            binary: (*binary).to_owned(),
            image: folder.join(format!("{stem}-linux-{architecture}.image.tar")),
            archive: folder.join(format!("{stem}-linux-{architecture}.tar.gz")),
            chart: folder.join(format!("{stem}.tgz")),
        };
        let layer = image::tar_of(&root)?;
        ensure!(
            layer.len() <= MAX_IMAGE_BYTES,
            "the image of {binary} has {} bytes, more than {MAX_IMAGE_BYTES}",
            layer.len()
        );
        let labels = [
            ("title", *binary),
            ("description", &description(binary)?),
            ("version", VERSION),
            ("revision", revision.trim()),
            ("source", source),
            ("licenses", "Apache-2.0"),
        ];
        let labels =
            labels.into_iter().map(|(key, value)| (format!("org.opencontainers.image.{key}"), json!(value))).collect();
        std::fs::write(
            &shipment.image,
            image::archive(&layer, &format!("{UNPUBLISHED}/{binary}"), VERSION, architecture, &labels)?,
        )?;

        std::fs::remove_dir_all(root.join("etc"))?;
        std::fs::remove_file(root.join("controller"))?;
        std::fs::write(&shipment.archive, image::gzip(&image::tar_of(&root)?)?)?;
        package_chart(binary, registry, &folder)?;
        println!("{binary}: the image is {:.1} MB unpacked", layer.len() as f64 / 1e6);
        shipments.push(shipment);
    }
    write_checksums(&folder)?;
    Ok(shipments)
}

fn package_chart(binary: &str, registry: Option<&str>, destination: &Path) -> Result<()> {
    let (copy, mut files) = (Scratch::new("chart")?, read_tree(&repository().join("charts").join(binary))?);
    let values = files.get_mut(Path::new("values.yaml")).context("the chart has no values")?;
    *values = values.replace(UNPUBLISHED, registry.unwrap_or(UNPUBLISHED));
    write_tree(copy.path(), &files)?;
    output(Command::new(HELM_4.path("helm")?).arg("package").arg(copy.path()).arg("--destination").arg(destination))
        .map(drop)
}

/// Covers what earlier runs left in the folder too.
fn write_checksums(folder: &Path) -> Result<()> {
    let mut names = folder.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| name != "SHA256SUMS" && folder.join(name).is_file());
    names.sort();
    let line = |name: &std::ffi::OsString| {
        Ok(format!("{}  {}\n", sha256_hex(&std::fs::read(folder.join(name))?), name.display()))
    };
    Ok(std::fs::write(folder.join("SHA256SUMS"), names.iter().map(line).collect::<Result<String>>()?)?)
}

impl Shipment {
    pub(crate) fn push_image(&self, registry: &str, tag: &str, plain_http: bool) -> Result<()> {
        let mut skopeo = Command::new("skopeo");
        // The policy is about whose images may be read, and this one is our own file.
        skopeo.args(["--insecure-policy", "copy", "--quiet"]).args(plain_http.then_some("--dest-tls-verify=false"));
        let target = format!("{registry}/{}:{tag}", self.binary);
        run(skopeo.arg(format!("oci-archive:{}", self.image.display())).arg(format!("docker://{target}")))?;
        println!("pushed {target}");
        Ok(())
    }
}
