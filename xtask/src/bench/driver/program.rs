//! The processes that are measured.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tests::{Binary, Process, Scratch};

/// The unit of `/proc/PID/stat`, which Linux fixes for programs.
const TICKS_PER_SECOND: f64 = 100.0;

pub(crate) enum Program {
    Ours(Box<Binary>),
    Peer { _group: Group, process: Process, _folder: Scratch },
}

/// Ends a peer's process group, with any servers in it, when dropped or when we end.
pub(crate) struct Group(Child);

/// Of one process, without its children.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Usage {
    pub(crate) cpu_seconds: f64,
    pub(crate) rss_mib: f64,
    pub(crate) peak_rss_mib: f64,
}

impl Program {
    /// Runs a shell command in place of the shell, with each `{name}` of `values` filled in.
    pub(crate) fn peer(command: &str, values: &[(&str, &str)], folder: Scratch) -> Result<Self> {
        let (mut shell, mut script) = (Command::new("/bin/sh"), format!("exec {command}"));
        for (position, (name, _)) in (1..).zip(values) {
            script = script.replace(&format!("{{{name}}}"), &format!("\"${position}\""));
        }
        shell.args(["-c", &script, "peer"]).args(values.iter().map(|(_, value)| value));
        // A peer that is given no kubeconfig must not find the user's.
        shell.env("HOME", folder.path()).env_remove("KUBECONFIG").env_remove("KUBERNETES_SERVICE_HOST");
        let process = Process::spawn(&mut shell, &folder.path().join("peer.log"))?;
        let mut guard = Command::new("/bin/sh");
        guard.args(["-c", r#"read -r _; kill -s KILL -- "-$1""#, "guard", &process.id().to_string()]);
        let guard = guard.stdin(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn()?;
        Ok(Self::Peer { _group: Group(guard), process, _folder: folder })
    }

    pub(crate) fn process(&self) -> &Process {
        match self {
            Self::Ours(binary) => binary,
            Self::Peer { process, .. } => process,
        }
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        self.process().ensure_running()?;
        Usage::of(self.process().id())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // `wait` closes the input first.
        let _ = self.0.wait();
    }
}

impl Usage {
    pub(crate) fn of(id: u32) -> Result<Self> {
        let read = |file: &str| std::fs::read_to_string(format!("/proc/{id}/{file}"));
        Self::parse(&read("stat")?, &read("status")?).with_context(|| format!("process {id} has ended"))
    }

    fn parse(stat: &str, status: &str) -> Option<Self> {
        // The fields after the program's name, which may hold anything, begin with the third.
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks = user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()?;
        let mib = |field: &str| {
            let kib = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?;
            Some(kib.parse::<f64>().ok()? / 1024.0)
        };
        Some(Self { cpu_seconds: ticks / TICKS_PER_SECOND, rss_mib: mib("VmRSS:")?, peak_rss_mib: mib("VmHWM:")? })
    }
}

#[cfg(test)]
mod test {
    use super::*;

    #[test]
    fn usage_is_user_and_system_time_without_the_childrens() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 91 92 93 150 25 700 800 20 0 1";
        let usage = Usage::parse(stat, "VmPeak:\t9999 kB\nVmHWM:\t  3072 kB\nVmRSS:\t  2048 kB\n");
        assert_eq!(usage, Some(Usage { cpu_seconds: 1.75, rss_mib: 2.0, peak_rss_mib: 3.0 }));
        assert_eq!(Usage::parse(stat, "State:\tZ (zombie)\n"), None);
    }
}
