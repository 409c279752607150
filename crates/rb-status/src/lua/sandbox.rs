//! Compiles a script once and runs each call in a new Lua state with a memory limit.

use std::io::Write;

use mlua::chunk::ChunkMode;
use mlua::{Function, Lua, LuaOptions, LuaString, MultiValue, StdLib, Table};
use serde_json::Value;

use super::{convert, dialect, kube};

const ENTRY_POINT: &str = "AggregateStatus";
const MEMORY_LIMIT_MIB: usize = 64;
const MAX_MESSAGE_CHARS: usize = 600;

/// The bytecode of the prelude and of one script.
pub(super) struct Program {
    prelude: Vec<u8>,
    script: Vec<u8>,
}

impl Program {
    pub(super) fn compile(source: &str) -> Result<Self, String> {
        let lua = new_state().map_err(describe)?;
        let compile = |name: &str, source: &[u8]| {
            let chunk = lua.load(source).set_name(name).set_mode(ChunkMode::Text);
            chunk.into_function().map(|function| function.dump(false)).map_err(describe)
        };
        // Syntax errors should quote what the user wrote, and adapting may exceed a limit of the compiler.
        let as_written = compile("=luaScript", source.as_bytes())?;
        let script = compile("=luaScript", &dialect::adapt(source)).unwrap_or(as_written);
        Ok(Self { prelude: compile("=prelude", include_bytes!("prelude.lua"))?, script })
    }

    /// The status of the object that the script returns.
    pub(super) fn run(&self, template: &Value, items: &Value) -> Result<Option<Value>, String> {
        let lua = new_state().map_err(describe)?;
        let returned = self.call(&lua, template, items).map_err(describe)?;
        let mlua::Value::Table(table) = returned else {
            return Err(format!(
                "{ENTRY_POINT} returned {}; return the object, as a table",
                convert::type_name(&returned)
            ));
        };
        let mut object = convert::from_lua(&table).map_err(|error| format!("{ENTRY_POINT} returned {error}"))?;
        if object["kind"] != template["kind"] || object["metadata"]["name"] != template["metadata"]["name"] {
            return Err(format!(
                "{ENTRY_POINT} must return the whole object, with its kind and metadata.name unchanged"
            ));
        }
        match object.get_mut("status").map(Value::take) {
            Some(status) if !status.is_object() => {
                Err(format!("{ENTRY_POINT} returned a status that is not a table of named fields"))
            }
            status => Ok(status),
        }
    }

    fn call(&self, lua: &Lua, template: &Value, items: &Value) -> mlua::Result<mlua::Value> {
        let load = |bytecode| lua.load(bytecode).set_mode(ChunkMode::Binary);
        let helpers: MultiValue = load(&self.prelude[..]).call(host_functions(lua)?)?;
        load(&self.script[..]).call::<()>(helpers)?;
        let entry_point: Function = (lua.globals().get(ENTRY_POINT))
            .map_err(|_| mlua::Error::runtime(format!("the script must define the global function {ENTRY_POINT}")))?;
        entry_point.call((convert::to_lua(lua, template)?, convert::to_lua(lua, items)?))
    }
}

fn new_state() -> mlua::Result<Lua> {
    let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS, LuaOptions::default())?;
    lua.set_memory_limit(MEMORY_LIMIT_MIB << 20)?;
    Ok(lua)
}

/// What the prelude needs from Rust.
fn host_functions(lua: &Lua) -> mlua::Result<Table> {
    let host = lua.create_table()?;
    host.set("kube", kube::functions(lua)?)?;
    host.set("number_text", lua.create_function(|_, number| Ok(dialect::number_text(number)))?)?;
    let print = |_: &Lua, line: LuaString| Ok(std::io::stderr().write_all(&line.as_bytes())?);
    host.set("print", lua.create_function(print)?)?;
    Ok(host)
}

/// One short line, without Lua's stack trace.
fn describe(error: mlua::Error) -> String {
    let text = match error {
        mlua::Error::CallbackError { cause, .. } => return describe((*cause).clone()),
        mlua::Error::MemoryError(_) => return format!("the script used more than {MEMORY_LIMIT_MIB} MiB of memory"),
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => message,
        other => other.to_string(),
    };
    let message = text.split("\nstack traceback:").next().unwrap_or_default();
    message.chars().take(MAX_MESSAGE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests;
