//! Makes what is shipped: images, packaged charts, binary archives and their checksums.

mod image;
mod reuse;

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
    /// Push images to REGISTRY/BINARY and charts to REGISTRY/charts/NAME; needs skopeo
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
        for chart in charts_of(&shipment.binary) {
            let mut helm = Command::new(HELM_4.path("helm")?);
            helm.arg("push").arg(chart_path(chart)).arg(format!("oci://{registry}/charts"));
            run(helm.args(options.plain_http.then_some("--plain-http")))?;
        }
    }
    Ok(())
}

fn folder() -> PathBuf {
    repository().join("dist")
}

fn charts_of(binary: &str) -> impl Iterator<Item = &str> {
    std::iter::once(binary).chain((binary == "pod-syncer").then_some(TENANT_CHART))
}

pub(crate) fn chart_path(chart: &str) -> PathBuf {
    folder().join(format!("{chart}-{VERSION}.tgz"))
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
    make_programs(binaries, binaries, None, source)?;
    package_charts(binaries, registry)
}

/// Like [`build`], but keeps the images and archives whose sources have not changed since they were made.
///
/// `prebuilt` is a folder of static programs to pack instead of compiling any.
pub(crate) fn build_what_changed(binaries: &[&str], prebuilt: Option<&Path>) -> Result<Vec<Shipment>> {
    let mut changed = Vec::new();
    for binary in binaries {
        match Shipment::of(binary)?.is_made_from(&reuse::sources(binary, prebuilt)?) {
            true => println!("{binary}: the image in dist/ is current"),
            false => changed.push(*binary),
        }
    }
    if !changed.is_empty() {
        make_programs(binaries, &changed, prebuilt, "")?;
    }
    package_charts(binaries, None)
}

/// The images and archives of `binaries`. Cargo is given all of `together`: with fewer it picks other features, and
/// builds the dependencies anew.
fn make_programs(together: &[&str], binaries: &[&str], prebuilt: Option<&Path>, source: &str) -> Result<()> {
    let (roots, architecture) = (Scratch::new("dist")?, architecture()?);
    // Read first, so that an edit during the build counts as a change.
    let sources = binaries.iter().map(|binary| reuse::sources(binary, prebuilt)).collect::<Result<Vec<_>>>()?;
    let mut script = without_cargo_variables(Command::new(repository().join("docker/build.sh")));
    run(script.env("FLOTILLA_PREBUILT", prebuilt.unwrap_or(Path::new(""))).arg(roots.path()).args(together))?;
    std::fs::create_dir_all(folder())?;
    let revision = output(
        Command::new("git")
            .args(["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"])
            .current_dir(repository()),
    );
    let revision = revision.unwrap_or_default();

    for (binary, sources) in binaries.iter().zip(sources) {
        let (root, shipment) = (roots.path().join(binary), Shipment::of(binary)?);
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
        shipment.note_made_from(&sources)?;
        println!("{binary}: the image is {:.1} MB unpacked", layer.len() as f64 / 1e6);
    }
    Ok(())
}

fn package_charts(binaries: &[&str], registry: Option<&str>) -> Result<Vec<Shipment>> {
    for chart in binaries.iter().flat_map(|binary| charts_of(binary)) {
        package_chart(chart, registry, &folder())?;
    }
    write_checksums(&folder())?;
    binaries.iter().map(|binary| Shipment::of(binary)).collect()
}

fn package_chart(chart: &str, registry: Option<&str>, destination: &Path) -> Result<()> {
    let (copy, mut files) = (Scratch::new("chart")?, read_tree(&repository().join("charts").join(chart))?);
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

/// Copies an image, in skopeo's spelling, to a registry.
pub(crate) fn push(image: &str, target: &str, options: &[&str]) -> Result<()> {
    let mut skopeo = Command::new("skopeo");
    // The policy is about whose images may be read, and this one is our own file.
    run(skopeo
        .args(["--insecure-policy", "copy", "--quiet"])
        .args(options)
        .arg(image)
        .arg(format!("docker://{target}")))?;
    println!("pushed {target}");
    Ok(())
}

impl Shipment {
    fn of(binary: &str) -> Result<Self> {
        let stem = format!("{binary}-{VERSION}-linux-{}", architecture()?);
        let [image, archive] = ["image.tar", "tar.gz"].map(|extension| folder().join(format!("{stem}.{extension}")));
        Ok(Self { binary: binary.to_owned(), image, archive, chart: chart_path(binary) })
    }

    pub(crate) fn push_image(&self, registry: &str, tag: &str, plain_http: bool) -> Result<()> {
        let (image, target) =
            (format!("oci-archive:{}", self.image.display()), format!("{registry}/{}:{tag}", self.binary));
        push(&image, &target, plain_http.then_some("--dest-tls-verify=false").as_slice())
    }
}
