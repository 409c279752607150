//! The controllers, run as the programs that users run.

use std::collections::HashMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::roles::{granted_rules, is_true_denial};
use crate::{Cluster, Process, Scratch, Signal, User, http_get, output, repository};

/// The controllers.
pub const BINARIES: [&str; 4] = ["pod-syncer", "rb-status", "seed-sync", "zservice"];

/// `cargo` at the root of the checkout.
pub fn cargo() -> Command {
    let mut cargo = without_cargo_variables(Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into())));
    cargo.current_dir(repository());
    cargo
}

/// Removes the variables that Cargo sets for the running program: build scripts watch them and would run again.
pub fn without_cargo_variables(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// A running controller. It dereferences to its [`Process`].
///
/// Dropping it kills it, shows the end of its log if the test fails, and fails the test if the controller panicked or
/// was denied something under its chart's rights.
pub struct Binary {
    process: Process,
    /// Whose requests in the audit log are this process's.
    pub user: User,
    /// The chart's rules, if it runs under them.
    rules: Option<Vec<Value>>,
    probes: String,
    metrics: String,
    _folder: Scratch,
}

impl Deref for Binary {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Binary {
    /// The path of a binary, built once in each process so that it is never stale.
    ///
    /// `FLOTILLA_BIN_DIR` names a folder of binaries to use instead.
    pub fn path(name: &str) -> Result<PathBuf> {
        static BUILT: LazyLock<Mutex<HashMap<String, PathBuf>>> = LazyLock::new(Mutex::default);
        if let Some(folder) = std::env::var_os("FLOTILLA_BIN_DIR") {
            return Ok(repository().join(folder).join(name));
        }
        let mut built = BUILT.lock();
        if !built.contains_key(name) {
            let printed = output(cargo().args([
                "build",
                "--workspace",
                "--message-format=json-render-diagnostics",
                "--bin",
                name,
            ]))?;
            let messages = serde_json::Deserializer::from_str(&printed).into_iter::<Value>();
            let path = messages.flatten().find_map(|message| message["executable"].as_str().map(PathBuf::from));
            built.insert(name.to_owned(), path.context("Cargo named no executable")?);
        }
        Ok(built[name].clone())
    }

    /// A command for a binary, without the variables that would point it at some other cluster.
    pub fn command(name: &str) -> Result<Command> {
        Ok(Self::command_at(&Self::path(name)?))
    }

    /// [`Binary::command`] for another build.
    pub fn command_at(path: &Path) -> Command {
        let mut command = Command::new(path);
        for variable in ["KUBECONFIG", "KUBERNETES_SERVICE_HOST", "POD_NAME", "POD_NAMESPACE"] {
            command.env_remove(variable);
        }
        command.env("RUST_BACKTRACE", "0");
        command
    }

    /// What `BINARY crds` prints.
    pub fn crds(name: &str) -> Result<Vec<Value>> {
        common::manifest::objects(output(Self::command(name)?.arg("crds"))?.as_bytes())
    }

    /// Runs a controller as a new user with its chart's rights, and waits until it is ready.
    ///
    /// There is no election unless `args`, which override the defaults, has `--leader-elect`.
    pub fn start(name: &str, cluster: &Cluster, args: &[&str]) -> Result<Self> {
        let binary = Self::spawn(name, cluster.url(), &User::new_admin()?, args)?;
        binary.wait_until_ready()?;
        Ok(binary)
    }

    /// Runs a controller against a cluster's or a proxy's `url`, and waits only until it listens.
    pub fn spawn(name: &str, url: &str, user: &User, args: &[&str]) -> Result<Self> {
        Self::spawn_at(&Self::path(name)?, name, url, user, args)
    }

    /// [`Binary::spawn`] for another build.
    pub fn spawn_at(path: &Path, name: &str, url: &str, user: &User, args: &[&str]) -> Result<Self> {
        let (folder, confined) = (Scratch::new(name)?, user.confined_to_chart(name));
        let mut command = Self::command_at(path);
        command.args(["--kubeconfig", &folder.write("kubeconfig", confined.as_ref().unwrap_or(user).kubeconfig(url))?]);
        command.args(["--leader-elect=false", "--log-level=debug"]);
        command.args(["--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0"]).args(args);
        let process = Process::spawn(&mut command, &folder.path().join(format!("{name}.log")))?;
        let address = |flag: &str| {
            process.wait_until("the controller to listen", || {
                let found = log_entries(&process).into_iter().find(|entry| entry["flag"] == flag);
                let found = found.and_then(|entry| Some(format!("http://{}", entry["address"].as_str()?)));
                found.context("no address is logged yet")
            })
        };
        let rules = confined.map(|_| granted_rules(name)).transpose()?;
        let (probes, metrics) = (address("--health-probe-bind-address")?, address("--metrics-bind-address")?);
        Ok(Self { process, user: user.clone(), rules, probes, metrics, _folder: folder })
    }

    /// The status and body of a probe, such as `/readyz`.
    pub fn probe(&self, path: &str) -> Result<(u16, String)> {
        http_get(&format!("{}{path}", self.probes))
    }

    pub fn wait_until_ready(&self) -> Result<()> {
        self.wait_until("the controller to be ready", || {
            let (code, body) = self.probe("/readyz")?;
            ensure!(code == 200, "{body}");
            Ok(())
        })
    }

    pub fn metrics_url(&self) -> String {
        format!("{}/metrics", self.metrics)
    }

    /// The text of a scrape.
    pub fn metrics(&self) -> Result<String> {
        Ok(http_get(&self.metrics_url())?.1)
    }

    /// The sum of the series of this name that have these labels. Fails if there is none.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let has_labels = |series: &str| {
            labels.iter().all(|(label, value)| {
                ['{', ','].iter().any(|before| series.contains(&format!("{before}{label}=\"{value}\"")))
            })
        };
        let scrape = self.metrics()?;
        let samples = scrape.lines().filter_map(|line| line.rsplit_once(' '));
        let samples = samples.filter(|(series, _)| series.split('{').next() == Some(name) && has_labels(series));
        let values = samples.map(|(_, value)| value.parse()).collect::<Result<Vec<f64>, _>>()?;
        values.into_iter().reduce(|sum, value| sum + value).with_context(|| format!("no series {name} {labels:?}"))
    }

    /// Its log so far, parsed.
    pub fn log_entries(&self) -> Vec<Value> {
        log_entries(&self.process)
    }

    /// Sends SIGTERM and waits.
    pub fn terminate(&self) -> Result<ExitStatus> {
        self.stop(Signal::TERM)
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&self) -> Result<()> {
        self.stop(Signal::KILL).map(drop)
    }
}

fn log_entries(process: &Process) -> Vec<Value> {
    process.logs().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

impl Drop for Binary {
    fn drop(&mut self) {
        // The test runner shows this only for a test that fails. The demo, which runs on the main thread, stays quiet.
        if std::thread::current().name() != Some("main") {
            eprintln!("--- the end of the log of {}\n{}", self.user.name, self.last_lines(40));
        }
        let logs = self.logs();
        // A server that has just started denies everything for a moment, so a denial counts only if the chart agrees.
        let lacks_right = |line: &str| self.rules.as_ref().is_some_and(|rules| is_true_denial(line, &self.user, rules));
        let is_fault = |line: &&str| line.contains(r#""msg":"panic""#) || lacks_right(line);
        if let Some(line) = logs.lines().find(is_fault) {
            assert!(std::thread::panicking(), "the controller panicked, or its chart lacks a right: {line}");
        }
    }
}
