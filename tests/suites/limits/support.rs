//! Caps on a process. They count processor time, so a busy machine does not bring them closer.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::Result;
use tests::{Binary, Cluster, repository};

/// Many times what an unoptimised build needs, and far less than any of these inputs takes without its limit.
const PROCESSOR_SECONDS: u64 = 60;

pub(crate) static TOKIO: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().expect("threads can be started"));

pub(crate) fn cluster() -> Result<&'static Cluster> {
    Cluster::shared("limits", |cluster| {
        ["pod-syncer", "seed-sync", "zservice"].into_iter().try_for_each(|binary| cluster.install_own_crds(binary))
    })
}

#[derive(Debug, PartialEq)]
pub(crate) struct Outcome {
    /// `None` if a signal ended it, as a cap does.
    pub code: Option<i32>,
    pub output: String,
    pub errors: String,
}

/// Runs a command to its end within `mebibytes` of memory. Its standard input never ends.
pub(crate) fn run_capped(mebibytes: u64, binary: &str, args: &[&str]) -> Result<Outcome> {
    let caps = format!("ulimit -c 0; ulimit -d {} && ulimit -t {PROCESSOR_SECONDS} && exec \"$@\"", mebibytes << 10);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &caps, "sh"]).arg(Binary::path(binary)?).args(args).env_clear().current_dir(repository());
    let ended = command.stdin(Stdio::from(std::fs::File::open("/dev/zero")?)).output()?;
    let [output, errors] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    Ok(Outcome { code: ended.status.code(), output, errors })
}

/// A few hundred bytes of YAML that stand for ten thousand million values.
pub(crate) fn alias_bomb() -> String {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
    format!("a0: &a0 {{a: b}}\n{}", (1..=10).map(level).collect::<String>())
}

/// A JSON list of small maps, each of which takes 80 times its length once decoded.
pub(crate) fn dense_list(items: usize) -> String {
    format!("[{}{{}}]", r#"{"a":0},"#.repeat(items))
}
