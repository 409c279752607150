//! Gets the programs from the projects' release downloads, checked against their published checksums.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::tls::{RootCerts, TlsConfig};

use super::catalog::Release;

const MAX_BYTES: u64 = 512 << 20;

/// ureq picks no cryptography provider by itself.
pub(crate) fn tls_with(roots: RootCerts) -> TlsConfig {
    TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(common::tls_provider()).build()
}

pub(super) fn install(prefix: &str, release: &Release, name: &str, cached: &Path) -> Result<()> {
    let url = format!("{prefix}{}", release.file);
    let checksums = String::from_utf8(fetch(&format!("{prefix}{}", release.checksums), false)?)?;
    let published = checksum_of(&url, &checksums).with_context(|| format!("no checksum is published for {url}"))?;
    let bytes = fetch(&url, true)?;
    let actual = common::hash::sha256_hex(&bytes);
    ensure!(actual.eq_ignore_ascii_case(published), "{url} has the checksum {actual}, but {published} is published");
    if !url.ends_with(".tar.gz") {
        return store(bytes.as_slice(), cached, name);
    }
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(bytes.as_slice())).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(name) {
            return store(entry, cached, name);
        }
    }
    bail!("{url} holds no {name}")
}

/// A file of checksums is one bare sum, or lines as `sha256sum` prints them.
fn checksum_of<'a>(url: &str, checksums: &'a str) -> Option<&'a str> {
    let file = url.rsplit('/').next();
    checksums.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [sum] => Some(sum),
        [sum, name] if Some(name.trim_start_matches('*')) == file => Some(sum),
        _ => None,
    })
}

fn fetch(url: &str, show_progress: bool) -> Result<Vec<u8>> {
    let config = ureq::Agent::config_builder().tls_config(tls_with(RootCerts::PlatformVerifier));
    let config = config.timeout_connect(Some(Duration::from_secs(30))).timeout_global(Some(Duration::from_secs(1800)));
    let failed = || format!("cannot download {url}");
    let body = ureq::Agent::from(config.build()).get(url).call().with_context(failed)?.into_body();
    let bar = if show_progress {
        // The bar is drawn only on a terminal, so logs get this line.
        eprintln!("Downloading {url}");
        let style = ProgressStyle::with_template("{bar:40} {bytes}/{total_bytes}, {eta} left")?;
        body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style)
    } else {
        ProgressBar::hidden()
    };
    let mut bytes = Vec::new();
    bar.wrap_read(body.into_with_config().limit(MAX_BYTES).reader()).read_to_end(&mut bytes).with_context(failed)?;
    bar.finish_and_clear();
    Ok(bytes)
}

fn store(mut program: impl Read, cached: &Path, name: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(cached)?;
    std::io::copy(&mut program, &mut file)?;
    file.as_file().set_permissions(Permissions::from_mode(0o755))?;
    file.persist(cached.join(name))?;
    Ok(())
}
