//! Development commands. Run them from the root of the checkout, as `cargo xtask COMMAND`.

#![expect(clippy::print_stdout, reason = "a command-line tool")]

mod bench;
mod chaos;
mod dashboard;
mod demo;
mod dist;
mod e2e;
mod fuzz;
mod generate;
mod upgrade;
mod usage;

use std::collections::BTreeSet;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tests::cargo;
use tests::programs::{HELM_3, HELM_4, KUBERNETES, PROMTOOL, Version, kubernetes};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Flotilla's development commands")]
enum Task {
    /// Show each controller at work on real API servers
    Demo {
        /// Stay up afterwards, and print kubeconfigs and kubectl lines to try
        #[arg(long)]
        keep: bool,
    },
    /// Run the unit tests, and the integration tests on real API servers
    Test {
        /// The servers' version: oldest, newest, or one such as 1.31.4. It must stand before the other arguments
        #[arg(long, env = Version::VARIABLE, value_name = "VERSION")]
        kubernetes: Option<Version>,
        /// Another version for pod-syncer's tenants
        #[arg(long, env = Version::TENANT_VARIABLE, value_name = "VERSION")]
        tenant_kubernetes: Option<Version>,
        /// Passed on to `cargo test`, such as `--test zservice` or part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Fuzz the parsers
    Fuzz(fuzz::Options),
    /// Measure release binaries under load, in turns with a peer and with a bare client
    Bench(bench::Options),
    /// Upgrade from an earlier commit to the working tree on real API servers, and report what that disturbs
    UpgradeTest {
        /// The commit, branch or tag to start from
        #[arg(long, value_name = "COMMIT")]
        from: String,
    },
    /// Run the controllers under seeded faults, and check that nothing is lost, leaked or repeated
    Chaos(chaos::Options),
    /// Run the controllers under long churn, and check that they stop growing
    Soak(chaos::soak::Options),
    /// Get etcd and the Kubernetes programs, and print their folders in the form of PATH
    Programs,
    /// Make the charts from charts/_source and the binaries' CRDs
    Generate {
        /// Change nothing, and fail if a chart is stale
        #[arg(long)]
        check: bool,
    },
    /// Build images, packaged charts, archives and checksums into dist/, without a container engine
    Dist(dist::Options),
    /// Install the charts on the cluster in KUBECONFIG, from images pushed to E2E_REGISTRY, and test them
    E2e(e2e::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo { keep } => prepare().and_then(|()| demo::demo(keep)),
        Task::Bench(options) => bench::bench(&options),
        Task::Chaos(options) => prepare().and_then(|()| chaos::chaos(&options)),
        Task::Soak(options) => prepare().and_then(|()| chaos::soak::soak(&options)),
        Task::Generate { check } => generate::generate(check),
        Task::Dist(options) => dist::dist(&options),
        Task::E2e(options) => e2e::e2e(&options),
        Task::Test { kubernetes, tenant_kubernetes, args } => test(kubernetes, tenant_kubernetes, &args),
        Task::Fuzz(options) => fuzz::fuzz(&options),
        Task::UpgradeTest { from } => prepare().and_then(|()| upgrade::upgrade_test(&from)),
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
    if std::env::var_os("FLOTILLA_BIN_DIR").is_some() {
        return Ok(());
    }
    run(cargo().args(["build", "--workspace", "--bins"]))
}

fn test(version: Option<Version>, tenant_version: Option<Version>, args: &[String]) -> Result<()> {
    for bundle in [&HELM_3, &HELM_4, &PROMTOOL, &kubernetes(Some(Version::OLDEST))] {
        // A failure here is reported by the tests that need the program, and need not stop the others.
        let _ = bundle.path(bundle.programs[0]);
    }
    prepare()?;
    let mut command = cargo();
    command.args(["test", "--workspace", "--no-fail-fast"]).args(args);
    for (variable, version) in [(Version::VARIABLE, version), (Version::TENANT_VARIABLE, tenant_version)] {
        if let Some(version) = version {
            kubernetes(Some(version)).path("kube-apiserver")?;
            command.env(variable, version.to_string());
        }
    }
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // Tests mostly wait, so few cores can serve more of them; each may start servers, so many must not.
        let threads = std::thread::available_parallelism().map_or(6, usize::from).clamp(6, 12);
        command.env("RUST_TEST_THREADS", threads.to_string());
    }
    run(&mut command)
}

/// Runs a command with its output on the terminal.
fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "`{}` ended with {status}", tests::command_line(command));
    Ok(())
}
