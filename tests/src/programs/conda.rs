//! Gets the programs from conda-forge.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Bundle;

/// Makes an environment beside `cached` and links its programs there. The installer shows its own progress.
pub(super) fn install(installer: &Path, packages: &[&str], bundle: &Bundle, cached: &Path) -> Result<()> {
    let prefix = &cached.with_file_name("conda");
    eprintln!("Installing {} from conda-forge into {}", bundle.programs.join(", "), prefix.display());
    if prefix.exists() {
        std::fs::remove_dir_all(prefix)?;
    }
    let mut command = Command::new(installer);
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]).arg(prefix);
    command.args(packages.iter().map(|package| bundle.with_version(package)));
    let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {}", installer.display()))?;
    ensure!(status.success(), "{} ended with {status}", installer.display());
    for name in bundle.programs {
        let (program, link) = (prefix.join("bin").join(name), cached.join(name));
        ensure!(program.is_file(), "{} did not install {name}", installer.display());
        if link.symlink_metadata().is_ok() {
            std::fs::remove_file(&link)?;
        }
        std::os::unix::fs::symlink(program, link)?;
    }
    Ok(())
}
