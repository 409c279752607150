//! Tells whether the files in `dist/` were made from the sources as they are now.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use common::hash::sha256_hex;
use tests::{files_below, repository};

use super::{Shipment, folder};

/// A text that changes with what goes into a controller's image and archive.
pub(super) fn sources(binary: &str, prebuilt: Option<&Path>) -> Result<String> {
    if let Some(program) = prebuilt.map(|folder| folder.join(binary)) {
        let file = program.metadata().with_context(|| format!("cannot read {}", program.display()))?;
        return Ok(format!("{} {:?}", program.display(), file.modified()?));
    }
    let mut files = ["Cargo.toml", "Cargo.lock", "LICENSE"].map(|file| repository().join(file)).to_vec();
    for folder in [".cargo", "docker", "crates/common", &format!("crates/{binary}")] {
        files.extend(files_below(&repository().join(folder))?);
    }
    files.sort();
    let line = |file: &PathBuf| Ok(format!("{} {}\n", sha256_hex(&std::fs::read(file)?), file.display()));
    Ok(sha256_hex(files.iter().map(line).collect::<Result<String>>()?.as_bytes()))
}

impl Shipment {
    /// In a folder of its own, which keeps it out of the checksums.
    fn record_path(&self) -> PathBuf {
        folder().join(".sources").join(&self.binary)
    }

    /// It names the files' times too, so that replacing or removing one voids it.
    fn record(&self, sources: &str) -> Result<String> {
        Ok(format!("{sources} {:?} {:?}\n", self.image.metadata()?.modified()?, self.archive.metadata()?.modified()?))
    }

    pub(super) fn note_made_from(&self, sources: &str) -> Result<()> {
        std::fs::create_dir_all(folder().join(".sources"))?;
        Ok(std::fs::write(self.record_path(), self.record(sources)?)?)
    }

    pub(super) fn is_made_from(&self, sources: &str) -> bool {
        self.record(sources)
            .is_ok_and(|now| std::fs::read_to_string(self.record_path()).is_ok_and(|noted| noted == now))
    }
}
