//! Converts between JSON and Lua values, as Karmada does.

use std::ffi::c_void;
use std::fmt;

use mlua::{Lua, Table};
use serde_json::{Map, Value};

use crate::plan::tables;

const MAX_DEPTH: usize = 100;
/// More than the API server accepts in one object. A table used many times counts each time.
const MAX_SIZE_MIB: usize = 4;
/// What a value counts towards the size, apart from its text.
const VALUE_BYTES: usize = 8;
/// A table counts for more, since the controller needs hundreds of bytes to hold even the smallest.
const TABLE_BYTES: usize = 32;

/// Nulls vanish, also from arrays, and every number becomes a double.
pub(super) fn to_lua(lua: &Lua, value: &Value) -> mlua::Result<mlua::Value> {
    Ok(match value {
        Value::Null => mlua::Nil,
        Value::Bool(flag) => mlua::Value::Boolean(*flag),
        Value::Number(number) => number.as_f64().map_or(mlua::Nil, mlua::Value::Number),
        Value::String(text) => mlua::Value::String(lua.create_string(text)?),
        Value::Array(elements) => {
            let table = lua.create_table_with_capacity(elements.len(), 0)?;
            for element in elements.iter().filter(|element| !element.is_null()) {
                table.raw_push(to_lua(lua, element)?)?;
            }
            mlua::Value::Table(table)
        }
        Value::Object(fields) => {
            let table = lua.create_table_with_capacity(0, fields.len())?;
            for (name, field) in fields {
                table.raw_set(name.as_str(), to_lua(lua, field)?)?;
            }
            mlua::Value::Table(table)
        }
    })
}

/// A Lua value that JSON cannot hold, and where it is.
#[derive(Debug)]
pub(super) struct NotJson {
    what: String,
    /// Innermost key first.
    path: Vec<String>,
}

impl fmt::Display for NotJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_KEYS: usize = 8;
        f.write_str(&self.what)?;
        for (depth, key) in self.path.iter().rev().take(SHOWN_KEYS).enumerate() {
            write!(f, "{}{key:.64}", if depth == 0 { " at " } else { "." })?;
        }
        Ok(())
    }
}

fn not_json(what: impl ToString) -> NotJson {
    NotJson { what: what.to_string(), path: Vec::new() }
}

/// Keys 1 to n make an array, string keys an object. Empty tables are dropped, because they could be either.
pub(super) fn from_lua(table: &Table) -> Result<Value, NotJson> {
    let mut value = Encoder { bytes_left: MAX_SIZE_MIB << 20, open_tables: Vec::new() }.table(table)?;
    tables::drop_empty_tables(&mut value);
    Ok(value)
}

/// A value's type, with its article.
pub(super) fn type_name(value: &mlua::Value) -> String {
    match value {
        mlua::Value::Nil => "nil".into(),
        mlua::Value::Integer(_) => "a number".into(),
        other => format!("a {}", other.type_name()),
    }
}

struct Encoder {
    bytes_left: usize,
    open_tables: Vec<*const c_void>,
}

impl Encoder {
    fn spend(&mut self, bytes: usize) -> Result<(), NotJson> {
        let left = self.bytes_left.checked_sub(bytes);
        self.bytes_left = left.ok_or_else(|| not_json(format!("more than {MAX_SIZE_MIB} MiB of data")))?;
        Ok(())
    }

    fn text(&mut self, text: &mlua::LuaString) -> Result<String, NotJson> {
        self.spend(text.as_bytes().len())?;
        Ok(text.to_string_lossy())
    }

    fn value(&mut self, value: &mlua::Value) -> Result<Value, NotJson> {
        self.spend(VALUE_BYTES)?;
        match value {
            mlua::Value::Boolean(flag) => Ok((*flag).into()),
            mlua::Value::Integer(number) => Ok(tables::number(*number as f64).unwrap_or_default()),
            mlua::Value::Number(number) => tables::number(*number).ok_or_else(|| not_json("NaN or an infinity")),
            mlua::Value::String(text) => self.text(text).map(Value::from),
            mlua::Value::Table(table) => self.table(table),
            other => Err(not_json(type_name(other))),
        }
    }

    fn table(&mut self, table: &Table) -> Result<Value, NotJson> {
        if self.open_tables.contains(&table.to_pointer()) {
            return Err(not_json("a table that contains itself"));
        }
        if self.open_tables.len() == MAX_DEPTH {
            return Err(not_json(format!("tables nested more than {MAX_DEPTH} deep")));
        }
        self.spend(TABLE_BYTES)?;
        self.open_tables.push(table.to_pointer());
        let (mut fields, mut elements) = (Map::new(), Vec::new());
        for pair in table.pairs::<mlua::Value, mlua::Value>() {
            let (key, value) = pair.map_err(not_json)?;
            let value = self.value(&value).map_err(|mut error| {
                error.path.push(key.to_string().unwrap_or_default());
                error
            })?;
            match key {
                mlua::Value::String(name) => drop(fields.insert(self.text(&name)?, value)),
                mlua::Value::Integer(index) => elements.push((index, value)),
                _ => return Err(not_json("a table with a key that is neither a string nor a whole number")),
            }
        }
        self.open_tables.pop();

        elements.sort_unstable_by_key(|(index, _)| *index);
        if elements.is_empty() {
            Ok(fields.into())
        } else if !fields.is_empty() {
            Err(not_json("a table with both names and numbers as keys"))
        } else if elements.iter().zip(1..).any(|((index, _), expected)| *index != expected) {
            Err(not_json("a list with gaps"))
        } else {
            Ok(elements.into_iter().map(|(_, element)| element).collect())
        }
    }
}
