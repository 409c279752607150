//! The child process that runs one script.
//!
//! It reads lines of JSON: first the source, then `[template, items, patience]` for each call, which gets a [`Reply`].

use std::io::{self, BufRead, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use mlua::{Function, Lua, LuaOptions, StdLib};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sandbox::Program;

pub(crate) const SUBCOMMAND: &str = "lua-worker";
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(1);
/// Processor time, so that a busy machine does not make every script look slow.
const BRIEF_LIMIT_SECONDS: f64 = 0.05;
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
const STACK_BYTES: usize = 8 << 20;
/// Lua's own limit does not see what the `kube` functions and the conversions allocate.
const MAX_PROCESS_BYTES: u64 = 512 << 20;

/// How long a call may run.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(crate) enum Patience {
    /// Enough for an ordinary script. The caller repeats a call that needs more where it is in nobody's way.
    Brief,
    Full,
}

#[derive(Deserialize, Serialize)]
pub(super) enum Reply {
    Status(Option<Value>),
    Failed(String),
    /// The worker's last reply, if patience was brief.
    Unfinished,
    /// The worker's last reply.
    TimedOut,
}

/// Serves calls until the input ends or a call overruns. The caller must then exit, which stops the script's thread.
pub(crate) fn serve() -> io::Result<()> {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let bytes = Some(getrlimit(Resource::Data).current.unwrap_or(u64::MAX).min(MAX_PROCESS_BYTES));
    setrlimit(Resource::Data, Rlimit { current: bytes, maximum: bytes })?;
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

    let lua = Lua::new_with(StdLib::OS, LuaOptions::default()).map_err(lua_failure)?;
    let clock = lua.load("os.clock").eval().map_err(lua_failure)?;
    for line in lines {
        let reply = match serde_json::from_str(&line?) {
            Ok((template, items, patience)) => {
                send_call.send((template, items)).map_err(io::Error::other)?;
                await_reply(&replies, patience, &clock)?
            }
            Err(error) => Reply::Failed(format!("the template or a member's status cannot be read: {error}")),
        };
        writeln!(io::stdout(), "{}", serde_json::to_string(&reply)?)?;
        if matches!(reply, Reply::Unfinished | Reply::TimedOut) {
            break;
        }
    }
    Ok(())
}

/// `clock` gives the seconds of processor time that this process has used.
fn await_reply(replies: &Receiver<Reply>, patience: Patience, clock: &Function) -> io::Result<Reply> {
    let used = || clock.call::<f64>(()).map_err(lua_failure);
    let (began, used_before) = (Instant::now(), used()?);
    loop {
        match replies.recv_timeout(CHECK_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => {}
            reply => return reply.map_err(io::Error::other),
        }
        let is_late = began.elapsed() >= TIME_LIMIT;
        // A brief call that is late was starved of processor time, which says nothing about the script.
        if patience == Patience::Brief && (is_late || used()? - used_before > BRIEF_LIMIT_SECONDS) {
            return Ok(Reply::Unfinished);
        }
        if is_late {
            return Ok(Reply::TimedOut);
        }
    }
}

fn lua_failure(error: mlua::Error) -> io::Error {
    io::Error::other(error.to_string())
}
