//! Child processes and scratch folders that cannot outlive us.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, kill_process, prlimit};
use tempfile::TempDir;

use crate::{eventually, eventually_within};

const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Keeps a list of process IDs from its input. When that ends, as it does even if we are killed, it cleans up.
const REAPER: &str = r#"
ids=" "
while read -r sign id; do
  if [ "$sign" = + ]; then ids="$ids$id "; else ids="${ids%% $id *} ${ids#* $id }"; fi
done
[ "$ids" = " " ] || { kill -KILL $ids; sleep 0.3; }
rm -rf "$1"
"#;

struct Reaper {
    shell: Mutex<Child>,
    root: PathBuf,
}

static SHARED_REAPER: LazyLock<std::io::Result<Reaper>> = LazyLock::new(|| {
    let root = TempDir::with_prefix("flotilla-")?.keep();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", REAPER, "reaper"]).arg(&root).process_group(0);
    let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(Reaper { shell: Mutex::new(shell), root })
});

fn reaper() -> Result<&'static Reaper> {
    SHARED_REAPER.as_ref().map_err(|error| anyhow::anyhow!("cannot prepare a temporary folder: {error}"))
}

fn tell_reaper(shell: &mut Child, sign: char, id: u32) -> Result<()> {
    Ok(writeln!(shell.stdin.as_mut().context("shutting down")?, "{sign} {id}")?)
}

/// Ends every process that was started and removes every scratch folder. None can be started afterwards.
pub fn stop_everything() -> Result<()> {
    // `wait` closes the input first.
    reaper()?.shell.lock().wait()?;
    Ok(())
}

/// A command as one would type it, for messages.
pub fn command_line(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.display().to_string()).collect::<Vec<_>>().join(" ")
}

/// Runs a command to its end and returns its standard output. A failure holds all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    ensure!(output.status.success(), "`{}` ended with {}:\n{stdout}{stderr}", command_line(command), output.status);
    Ok(stdout)
}

/// A temporary folder.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new(prefix: &str) -> Result<Self> {
        Ok(Self(TempDir::with_prefix_in(format!("{prefix}-"), &reaper()?.root)?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes a file and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        let path = self.path().join(name);
        std::fs::write(&path, content)?;
        Ok(path.display().to_string())
    }

    /// Writes an executable file and returns its path.
    pub fn write_program(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        // A file that we had open for writing may be held by another thread's fork, and then refuses to run.
        let (source, path) = (self.write(&format!("{name}.source"), content)?, self.path().join(name));
        ensure!(Command::new("install").arg(source).arg(&path).status()?.success(), "cannot install {name}");
        Ok(path.display().to_string())
    }
}

/// A running program whose output goes to a file. Dropping it kills it.
pub struct Process {
    child: Mutex<(Child, Option<ExitStatus>)>,
    log: PathBuf,
}

impl Process {
    /// In a process group of its own, so that Ctrl-C reaches only us.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let output = File::options().create(true).append(true).open(log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        let mut shell = reaper()?.shell.lock();
        shell.stdin.as_ref().context("shutting down")?;
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        tell_reaper(&mut shell, '+', child.id())?;
        Ok(Self { child: Mutex::new((child, None)), log: log.to_owned() })
    }

    pub fn id(&self) -> u32 {
        self.child.lock().0.id()
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// All that it has printed.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn last_lines(&self, count: usize) -> String {
        let logs = self.logs();
        let lines: Vec<_> = logs.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }

    /// Does nothing once it has ended, since its ID may be another's by then.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        if let (child, None) = &*self.child.lock() {
            kill_process(Pid::from_child(child), signal)?;
        }
        Ok(())
    }

    pub fn set_limit(&self, resource: Resource, limit: u64) -> Result<()> {
        let id = Pid::from_child(&self.child.lock().0);
        prlimit(Some(id), resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
        Ok(())
    }

    /// Has the kernel end it if it takes more memory than this, or three minutes of processor time.
    pub fn cap(&self, mebibytes: u64) -> Result<()> {
        self.set_limit(Resource::Data, mebibytes << 20)?;
        self.set_limit(Resource::Cpu, 180)
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        let (child, status) = &mut *self.child.lock();
        if status.is_none() {
            *status = child.try_wait()?;
            if status.is_some() {
                tell_reaper(&mut reaper()?.shell.lock(), '-', child.id())?;
            }
        }
        Ok(*status)
    }

    /// Fails, with the end of its output, if it has ended.
    pub fn ensure_running(&self) -> Result<()> {
        match self.exit_status()? {
            Some(status) => bail!("{} ended with {status}:\n{}", self.log.display(), self.last_lines(15)),
            None => Ok(()),
        }
    }

    /// Waits for a step of its start, and gives up at once if it ends.
    pub fn wait_until<T>(&self, what: &str, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
        let outcome = eventually_within(START_TIMEOUT, what, || match self.ensure_running() {
            Ok(()) => probe().map(Ok),
            Err(ended) => Ok(Err(ended)),
        });
        outcome.with_context(|| self.last_lines(15))?
    }

    /// Waits for it to end.
    pub fn wait(&self) -> Result<ExitStatus> {
        eventually("the process to end", || self.exit_status().transpose().context("it is running"))?
    }

    /// Sends a signal and waits for it to end.
    pub fn stop(&self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // If this fails, the reaper has the last word.
        let _ = self.stop(Signal::KILL);
    }
}
