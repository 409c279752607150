//! Development commands. Run them from the root of the checkout, as `cargo xtask COMMAND`.

#![expect(clippy::print_stdout, reason = "a command-line tool")]

use std::collections::BTreeSet;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;
use tests::cargo;
use tests::programs::KUBERNETES;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Flotilla's development commands")]
enum Task {
    /// Run the unit tests, and the integration tests on real API servers
    Test {
        /// Passed on to `cargo test`, such as `--test zservice` or part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Get etcd and the Kubernetes programs, and print their folders in the form of PATH
    Programs,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test { args } => test(&args),
        Task::Programs => program_folders().map(|folders| println!("{folders}")),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn program_folders() -> Result<String> {
    let paths = KUBERNETES.programs.iter().map(|name| KUBERNETES.path(name)).collect::<Result<Vec<_>>>()?;
    let folders: BTreeSet<_> = paths.iter().filter_map(|path| path.parent()).collect();
    Ok(std::env::join_paths(folders)?.display().to_string())
}

/// Does the slow steps where their progress shows; the harness would do them unseen.
fn prepare() -> Result<()> {
    program_folders()?;
    run(cargo().args(["build", "--workspace", "--bins"]))
}

fn test(args: &[String]) -> Result<()> {
    prepare()?;
    let mut command = cargo();
    command.args(["test", "--workspace", "--no-fail-fast"]).args(args);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // Tests mostly wait, so few cores can serve more of them; each may start servers, so many must not.
        let threads = std::thread::available_parallelism().map_or(4, usize::from).clamp(4, 8);
        command.env("RUST_TEST_THREADS", threads.to_string());
    }
    run(&mut command)
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status()?;
    let args: Vec<_> = command.get_args().map(|arg| arg.display().to_string()).collect();
    ensure!(status.success(), "cargo {} ended with {status}", args.join(" "));
    Ok(())
}
