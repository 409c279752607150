//! Walking folders.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Every file in `folder` and in the folders below it, sorted.
pub fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_below(&path)? } else { vec![path] });
    }
    files.sort();
    Ok(files)
}
