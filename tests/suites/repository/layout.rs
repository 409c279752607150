//! The invariants of docs/architecture.md that show in the source tree.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tests::{BINARIES, cargo, files_below, output, repository};

fn files_of_type(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    Ok(files_below(folder)?.into_iter().filter(|path| path.extension() == Some(extension.as_ref())).collect())
}

#[test]
fn a_controller_links_no_other_and_pays_only_for_what_it_uses() -> Result<()> {
    for binary in BINARIES {
        let tree = output(cargo().args(["tree", "--locked", "--edges=normal", "--prefix=none", "--package", binary]))?;
        let links = |name: &str| tree.lines().any(|line| line.split(' ').next() == Some(name));
        assert!(links("common") && !links("tests"), "{binary}");
        assert!(BINARIES.into_iter().all(|other| links(other) == (other == binary)), "{binary}");
        assert_eq!(links("mlua"), binary == "rb-status", "{binary}");
        assert_eq!(links("kube-cel"), binary == "zservice", "{binary}");
    }
    Ok(())
}

#[test]
fn common_names_no_controller() -> Result<()> {
    for file in files_of_type(&repository().join("crates/common/src"), "rs")? {
        let text = std::fs::read_to_string(&file)?.to_lowercase();
        let named =
            BINARIES.into_iter().chain(["karmada", "kubermatic", "virtualcluster"]).find(|name| text.contains(name));
        assert_eq!(named, None, "{}", file.display());
    }
    Ok(())
}

#[test]
fn plans_use_no_client_clock_or_randomness() -> Result<()> {
    for binary in BINARIES {
        let mut files = files_of_type(&repository().join("crates").join(binary), "rs")?;
        files.retain(|file| file.components().any(|part| part.as_os_str() == "plan"));
        assert!(!files.is_empty(), "{binary} has no plan");
        for file in files
            .iter()
            .filter(|file| !file.strip_prefix(repository()).unwrap_or(file).to_string_lossy().contains("test"))
        {
            let text = std::fs::read_to_string(file)?;
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
            let impure = ["async fn", "async move", "async {", "::now()", "fastrand", "common::Client"]
                .into_iter()
                .find(|word| code.contains(word));
            assert_eq!(impure, None, "{}", file.display());
        }
    }
    Ok(())
}

#[test]
fn links_in_the_docs_lead_to_files_and_the_readme_lists_every_page() -> Result<()> {
    let (pages, readme) = (files_of_type(&repository().join("docs"), "md")?, repository().join("README.md"));
    for page in pages.iter().chain([&readme]) {
        let text = std::fs::read_to_string(page)?;
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            assert!(page.with_file_name(target).exists(), "{} links to {target}", page.display());
        }
    }
    let readme = std::fs::read_to_string(readme)?;
    for page in pages {
        let link = format!("]({})", page.strip_prefix(repository())?.display());
        assert!(readme.contains(&link), "the README has no {link}");
    }
    Ok(())
}
