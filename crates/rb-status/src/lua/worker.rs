//! The child process that runs one script.
//!
//! It reads lines of JSON: first the source, then `[template, items]` for each call, which it answers with a [`Reply`].

use std::io::{self, BufRead, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sandbox::Program;

pub(crate) const SUBCOMMAND: &str = "lua-worker";
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(1);
const STACK_BYTES: usize = 8 << 20;

#[derive(Deserialize, Serialize)]
pub(super) enum Reply {
    Status(Option<Value>),
    Failed(String),
    /// The worker's last reply.
    TimedOut,
}

/// Serves calls until the input ends or a call overruns. The caller must then exit, which stops the script's thread.
pub(crate) fn serve() -> io::Result<()> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let mut lines = io::stdin().lock().lines();
    let Some(source) = lines.next() else { return Ok(()) };
    let source: String = serde_json::from_str(&source?)?;

    let (send_call, calls) = mpsc::channel::<(Value, Value)>();
    let (send_reply, replies) = mpsc::channel();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let program = Program::compile(&source);
        calls.iter().try_for_each(|(template, items)| {
            let result = program.as_ref().map_err(String::clone).and_then(|program| program.run(&template, &items));
            send_reply.send(result.map_or_else(Reply::Failed, Reply::Status))
        })
    })?;

    for line in lines {
        let reply = match serde_json::from_str(&line?) {
            Ok(call) => {
                send_call.send(call).map_err(io::Error::other)?;
                match replies.recv_timeout(TIME_LIMIT) {
                    Err(RecvTimeoutError::Timeout) => Reply::TimedOut,
                    reply => reply.map_err(io::Error::other)?,
                }
            }
            Err(error) => Reply::Failed(format!("the template or a member's status cannot be read: {error}")),
        };
        writeln!(io::stdout(), "{}", serde_json::to_string(&reply)?)?;
        if matches!(reply, Reply::TimedOut) {
            break;
        }
    }
    Ok(())
}
