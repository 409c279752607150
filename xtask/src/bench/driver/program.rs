//! The processes that are measured.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use tests::{Binary, Process, Scratch};

use crate::usage::Usage;

pub(crate) enum Program {
    Ours(Box<Binary>),
    Peer { _group: Group, process: Process, _folder: Scratch },
}

/// Ends a peer's process group, with any servers in it, when dropped or when we end.
pub(crate) struct Group(Child);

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
