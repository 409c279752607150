//! Runs users' Lua scripts, each in child processes of its own.
//!
//! No hook can interrupt Lua inside a C function, and its pattern matcher can overflow the stack. A process can always
//! be ended, and its crash is only an error here.

mod convert;
mod dialect;
#[cfg(test)]
mod fuzz;
mod kube;
mod sandbox;
pub(crate) mod worker;

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

pub(crate) use self::worker::Patience;
use self::worker::Reply;
use crate::api::binding::Item;

/// A worker enforces the time limit itself. This catches one that cannot even do that.
const REPLY_DEADLINE: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: u64 = 8 << 20;
const IDLE_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScriptError {
    #[error("{0}")]
    Failed(String),
    #[error("the script ran for more than {} s; look for a loop that does not end", worker::TIME_LIMIT.as_secs())]
    TimedOut,
    #[error("the script needs more than a brief run")]
    Unfinished,
    #[error(
        "the script's process ended without a result; look for a very long pattern, very deep nesting or huge values"
    )]
    Crashed,
    #[error("cannot start a process for the script: {0}")]
    Spawn(#[source] io::Error),
}

/// Where a script's `print` goes.
#[derive(Clone, Copy)]
pub(crate) enum Printing {
    Discarded,
    ToStderr,
}

type IdleWorkers = Mutex<Vec<(Worker, Instant)>>;

/// One script and its idle workers. Dropping it ends them.
pub(crate) struct Script {
    source: String,
    printing: Printing,
    idle: OnceLock<Arc<IdleWorkers>>,
}

impl Script {
    /// Starts no process until the first call.
    pub(crate) fn new(source: &str, printing: Printing) -> Self {
        Self { source: source.into(), printing, idle: OnceLock::new() }
    }

    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// Calls `AggregateStatus` and gives the status of the object that it returns.
    pub(crate) async fn aggregate(
        &self,
        template: &RawValue,
        items: &[Item],
        patience: Patience,
    ) -> Result<Option<Value>, ScriptError> {
        let idle = self.idle.get_or_init(|| {
            let idle = Arc::default();
            tokio::spawn(retire_idle_workers(Arc::downgrade(&idle)));
            idle
        });
        let rested = std::iter::from_fn(|| idle.lock().pop()).find_map(|(worker, _)| worker.if_alive());
        let mut worker = match rested {
            Some(worker) => worker,
            None => Worker::spawn(self.printing).map_err(ScriptError::Spawn)?,
        };
        let reply = tokio::time::timeout(REPLY_DEADLINE, worker.call(&self.source, &(template, items, patience))).await;
        let result = match reply {
            Ok(Ok(Reply::Status(status))) => Ok(status),
            Ok(Ok(Reply::Failed(message))) => Err(ScriptError::Failed(message)),
            Ok(Ok(Reply::Unfinished)) => return Err(ScriptError::Unfinished),
            Ok(Ok(Reply::TimedOut)) | Err(_) => return Err(ScriptError::TimedOut),
            Ok(Err(_)) => return Err(ScriptError::Crashed),
        };
        idle.lock().push((worker, Instant::now()));
        result
    }
}

async fn retire_idle_workers(idle: Weak<IdleWorkers>) {
    loop {
        tokio::time::sleep(IDLE_LIFETIME).await;
        let Some(idle) = idle.upgrade() else { return };
        idle.lock().retain(|(_, since)| since.elapsed() < IDLE_LIFETIME);
    }
}

struct Worker {
    /// Killed when dropped.
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    has_source: bool,
}

impl Worker {
    fn spawn(printing: Printing) -> io::Result<Self> {
        let mut process = Command::new(own_program()?)
            .arg(worker::SUBCOMMAND)
            .env_clear()
            .envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)))
            // What the allocator maps in advance counts against the worker's memory limit, however it was built.
            .env("MIMALLOC_ARENA_RESERVE", "32MiB")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(match printing {
                Printing::Discarded => Stdio::null(),
                Printing::ToStderr => Stdio::inherit(),
            })
            .kill_on_drop(true)
            .spawn()?;
        let (requests, replies) = process.stdin.take().zip(process.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { process, requests, replies: BufReader::new(replies), has_source: false })
    }

    fn if_alive(mut self) -> Option<Self> {
        matches!(self.process.try_wait(), Ok(None)).then_some(self)
    }

    async fn call(&mut self, source: &str, request: &impl Serialize) -> io::Result<Reply> {
        if !std::mem::replace(&mut self.has_source, true) {
            self.send(&source).await?;
        }
        self.send(request).await?;
        let mut line = Vec::new();
        (&mut self.replies).take(MAX_REPLY_BYTES).read_until(b'\n', &mut line).await?;
        Ok(serde_json::from_slice(&line)?)
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        // Raw JSON may have been printed over several lines.
        line.retain(|byte| *byte != b'\n');
        line.push(b'\n');
        self.requests.write_all(&line).await
    }
}

/// The running program, on Linux even after its file has been replaced.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
