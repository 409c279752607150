//! Gets a program from the system's Debian archive, without installing anything and without being root.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::Bundle;
use crate::output;

/// Unpacks `package`, whose signature APT checks, and moves the bundle's programs into `cached`.
pub(super) fn install(apt_get: &Path, package: &str, bundle: &Bundle, cached: &Path) -> Result<()> {
    eprintln!("Unpacking {} from the Debian package {package}", bundle.programs.join(", "));
    let work = tempfile::tempdir_in(cached)?;
    std::fs::create_dir_all(work.path().join("lists/partial"))?;
    // Package lists of our own, since the system's may be old or absent.
    let options = [("Dir::State::Lists", "lists"), ("Dir::Cache", "")];
    let options = options.map(|(option, folder)| format!("-o={option}={}", work.path().join(folder).display()));
    for action in [&["update"][..], &["download", package]] {
        output(Command::new(apt_get).args(&options).args(action).current_dir(&work))?;
    }
    let mut files = work.path().read_dir()?.flatten().map(|entry| entry.path());
    let archive = files.find(|path| path.extension().is_some_and(|extension| extension == "deb"));
    output(
        Command::new("dpkg-deb")
            .arg("--extract")
            .arg(archive.context("APT downloaded nothing")?)
            .arg(work.path().join("root")),
    )?;
    for name in bundle.programs {
        let program = work.path().join("root/usr/bin").join(name);
        std::fs::rename(program, cached.join(name)).with_context(|| format!("{package} holds no {name}"))?;
    }
    Ok(())
}
