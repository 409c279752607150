//! The binaries and charts of one commit, and building those of an earlier one.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::{BINARIES, Binary, cargo, output, repository};

use super::surface::{self, Surface};
use crate::run;

pub(super) struct Release {
    checkout: PathBuf,
    programs: PathBuf,
}

impl Release {
    pub(super) fn current() -> Result<Self> {
        let built = BINARIES.into_iter().map(Binary::path).collect::<Result<Vec<_>>>()?;
        Ok(Self { checkout: repository().to_owned(), programs: built[0].with_file_name("") })
    }

    /// Builds a commit below `target/upgrade`, unless that was done before.
    pub(super) fn build(commit: &str) -> Result<Self> {
        let id = output(git().args(["rev-parse", "--verify", "--end-of-options", &format!("{commit}^{{commit}}")]));
        let id = id.with_context(|| format!("--from {commit} names no commit of this repository"))?;
        let metadata = output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
        let ours = PathBuf::from(surface::text(&serde_json::from_str::<Value>(&metadata)?["target_directory"]));
        let (folder, target) = (ours.join("upgrade").join(id.trim()), ours.join("upgrade/target"));
        let release = Self { checkout: folder.join("source"), programs: folder.join("bin") };
        if release.programs.exists() {
            return Ok(release);
        }
        std::fs::create_dir_all(&release.checkout)?;
        // Other commits are built in the same folder.
        let lock = std::fs::File::create(ours.join("upgrade/lock"))?;
        lock.lock()?;
        let archive = folder.join("source.tar");
        output(git().args(["archive", "--output"]).arg(&archive).arg(id.trim()))?;
        tar::Archive::new(std::fs::File::open(archive)?).unpack(&release.checkout)?;
        if !target.exists() {
            copy_libraries(&ours.join("debug"), &target.join("debug"))?;
        }
        let in_checkout = |args: &[&str]| {
            run(cargo()
                .current_dir(&release.checkout)
                .env("CARGO_TARGET_DIR", &target)
                .env("CARGO_INCREMENTAL", "0")
                .args(args))
        };
        // Cargo tells our crates' builds apart only by their files' times, so it might take another commit's for these.
        in_checkout(&["clean", "--workspace"])?;
        let binaries = BINARIES.iter().flat_map(|binary| ["--bin", binary]);
        in_checkout(&["build", "--locked", "--workspace"].into_iter().chain(binaries).collect::<Vec<_>>())?;
        let unfinished = folder.join("bin.partial");
        std::fs::create_dir_all(&unfinished)?;
        for binary in BINARIES {
            std::fs::rename(target.join("debug").join(binary), unfinished.join(binary))?;
        }
        std::fs::rename(unfinished, &release.programs)?;
        Ok(release)
    }

    pub(super) fn program(&self, binary: &str) -> PathBuf {
        self.programs.join(binary)
    }

    pub(super) fn chart(&self, binary: &str) -> PathBuf {
        self.checkout.join("charts").join(binary)
    }

    fn print(&self, binary: &str, args: &[&str]) -> Result<String> {
        output(Binary::command_at(&self.program(binary)).args(args))
    }

    pub(super) fn crds(&self, binary: &str) -> Result<Surface> {
        let crds = common::manifest::objects(self.print(binary, &["crds"])?.as_bytes())?;
        Ok(crds.iter().flat_map(surface::of_crd).collect())
    }

    /// A controller's commands, flags, CRD fields and chart values.
    pub(super) fn interface(&self, binary: &str) -> Result<Surface> {
        let help = self.print(binary, &["-h"])?;
        let mut all = surface::of_help(binary, &help);
        for subcommand in surface::subcommands(&help) {
            let name = format!("{binary} {subcommand}");
            all.extend(surface::of_help(&name, &self.print(binary, &[subcommand, "-h"])?));
            all.insert(name, json!({}));
        }
        all.extend(self.crds(binary)?);
        let values = serde_json::from_slice(&std::fs::read(self.chart(binary).join("values.schema.json"))?)?;
        all.extend(surface::of_schema(&format!("{binary} values"), &values));
        Ok(all)
    }
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(repository());
    git
}

/// Copies, with their times, what Cargo needs to find our compiled dependencies fresh. It rebuilds any that differ.
fn copy_libraries(from: &Path, to: &Path) -> Result<()> {
    std::fs::create_dir_all(to.join("deps"))?;
    let Ok(deps) = from.join("deps").read_dir() else { return Ok(()) };
    // Programs have no extension, and are most of the folder's size.
    let libraries =
        deps.flatten().map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end != "o"));
    output(Command::new("cp").arg("-a").args(libraries).arg(to.join("deps")))?;
    output(Command::new("cp").arg("-a").args([from.join("build"), from.join(".fingerprint")]).arg(to)).map(drop)
}
