//! Fuzz targets for what goes into Lua and what comes out.

use common::json::Size;
use fuzzer::{Target, outline};
use mlua::chunk::ChunkMode;
use mlua::{Lua, LuaOptions, MultiValue, StdLib};
use serde_json::{Value, json};

use super::{convert, dialect};
use crate::plan::tables;

fn bare_state() -> Lua {
    let lua = Lua::new_with(StdLib::NONE, LuaOptions::default()).unwrap();
    lua.set_memory_limit(16 << 20).unwrap();
    lua
}

/// Lua has only doubles.
fn with_doubles(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64().unwrap() + 0.0),
        Value::Array(items) => items.iter().map(with_doubles).collect(),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), with_doubles(field))).collect(),
        other => other.clone(),
    }
}

#[test]
fn lua_conversion() {
    let samples = &[r#"{"a": [1, null, {}, -0.5, "x"], "1": {"": [[], true]}}"#, "[9007199254740993, 1e300, [[[2]]]]"];
    let words = &["null,", "{},", "[],", "[", "]", r#""k":1,"#, r#"{"k":"#, "}", "-", ".5", "e9", "e-320", "\\u0000"];
    let lua = bare_state();
    Target { samples, words, runs: 10_000 }.run(|bytes| {
        let mut value = json!({"value": serde_json::from_slice::<Value>(bytes).ok()?});
        let returned = convert::from_lua(convert::to_lua(&lua, &value).unwrap().as_table().unwrap());
        let size = Size::of(&value);
        assert_eq!(returned.is_ok(), size.depth <= 100, "{returned:?}");
        tables::drop_nulls(&mut value);
        tables::drop_empty_tables(&mut value);
        assert_eq!(with_doubles(&returned.ok()?), with_doubles(&value));
        Some((size.nodes, size.depth, outline(&value["value"].to_string())))
    });
}

/// Rewriting a script must not change whether it compiles, nor what it gives.
#[test]
fn lua_rewriting() {
    const HELPERS: &str = "local right, glue = nil, {}
        return setmetatable(glue, {__concat = function(a, b)
            if a == glue then right = b return glue end
            return a .. right
        end}), function(table) return table end";
    let samples = &[
        "local t = {a = 1, 'x' .. 2; b = {[[..]], \"}\\\"\"}} -- {\nreturn {t, t.a == 1, #t .. [=[]]]=]}",
        "local u = {} u.k = {1.5, [3] = 3, [2] = -2 .. ''} --[==[ } ]==]\nreturn {u, u, f{z = 1}, f'a' .. f\"b\"}",
    ];
    let words = &[
        "{", "}", "{}", "..", " .. ", "=", ",", ";", "(", ")", "[", "]", "[[", "]]", "--", "'", "\n", " f", " x ",
        "nil", " or ", "0/0", "1e3", ".", "#",
    ];
    Target { samples, words, runs: 3000 }.run_on_text(|source| {
        // A loop may not end. Nor can `...` be compared: a script gets the helpers there.
        if ["while", "repeat", "for", "function", "..."].iter().any(|word| source.contains(word)) {
            return None;
        }
        let lua = bare_state();
        let compile = |source: &[u8]| lua.load(source).set_mode(ChunkMode::Text).into_function();
        let as_written = compile(source.as_bytes()).ok()?;
        let adapted = match compile(&dialect::adapt(source)) {
            // Near the compiler's limits, a script runs as written.
            Err(error) if ["syntax levels", "too complex"].iter().any(|text| error.to_string().contains(text)) => {
                return None;
            }
            adapted => adapted.unwrap(),
        };
        let result = |script: mlua::Function| {
            let helpers: MultiValue = lua.load(HELPERS).eval().unwrap();
            let globals = lua.load("return {f = function(value) return value end}").eval().unwrap();
            script.set_environment(globals).unwrap();
            let returned = lua.create_sequence_from([script.call::<mlua::Value>(helpers).ok()?]).unwrap();
            Some(convert::from_lua(&returned).ok())
        };
        let expected = result(as_written);
        assert_eq!(result(adapted), expected);
        Some(expected.map(|value| outline(&json!(value).to_string())))
    });
}
