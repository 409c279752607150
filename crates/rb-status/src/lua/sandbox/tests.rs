//! What scripts see and may do. The limits that need a process are tested through the binary.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::plan::tables;

fn template(spec: Value) -> Value {
    json!({"kind": "Widget", "metadata": {"name": "w"}, "spec": spec})
}

fn run_source(source: &str, spec: Value) -> Result<Option<Value>, String> {
    Program::compile(source)?.run(&template(spec), &json!([]))
}

/// Runs `body`, which starts on line 2, with the template as `obj`.
fn run(body: &str, spec: Value) -> Result<Option<Value>, String> {
    run_source(
        &format!("local kube = require('kube') function AggregateStatus(obj, items)\n{body}\nreturn obj end"),
        spec,
    )
}

fn value_with(expression: &str, spec: Value) -> Value {
    run(&format!("obj.status = {{value = {expression}}}"), spec).unwrap().unwrap()["value"].clone()
}

fn value(expression: &str) -> Value {
    value_with(expression, json!({}))
}

fn error(body: &str) -> String {
    run(body, json!({})).unwrap_err()
}

#[test]
fn numbers_become_text_with_all_their_digits() {
    let third = "0.3333333333333333";
    let texts = "{tostring(1/3), '' .. 1/3, table.concat({1/3}), string.format('%s', 1/3), 10/2 .. '/' .. 2^53}";
    assert_eq!(value(texts), json!([third, third, third, third, "5/9007199254740992"]));
    assert_eq!(value("string.format('%d%% %5.2f %s %v', 7.9, 1/3, nil, true)"), "7%  0.33 nil true");
    assert_eq!(value_with("obj.spec", json!(1_234_567_890_123_456_789_i64)), 1_234_567_890_123_456_800_i64);
    assert_eq!(value("{10/2, 0.5, -0, unpack({1, 2})}"), json!([5, 0.5, 0, 1, 2]));
}

#[test]
fn pairs_follows_insertion_order() {
    let body = "local t, seen = {zebra = 1, apple = 2, 'first'}, {}
        for _, key in ipairs({'mango', 'kiwi', 'fig', 'plum'}) do t[key] = true end
        for key in pairs(t) do t.fig = nil; table.insert(seen, key) end
        obj.status = {seen = seen}";
    assert_eq!(run(body, json!({})), Ok(Some(json!({"seen": [1, "zebra", "apple", "mango", "kiwi", "plum"]}))));
}

#[test]
fn sorting_a_short_list_keeps_ties_in_order() {
    let sorted = |comparison: &str| {
        let body = format!(
            "table.sort(obj.spec, function(a, b) return a:sub(1, 1) {comparison} b:sub(1, 1) end)
            obj.status = {{list = table.concat(obj.spec, ' ')}}"
        );
        run(&body, json!(["b1", "a1", "b2", "a2", "b3", "a3"])).unwrap().unwrap()["list"].take()
    };
    assert_eq!(sorted("<"), "a1 a2 a3 b1 b2 b3");
    assert_eq!(sorted("<="), "a3 a2 a1 b3 b2 b1");
    for length in [0, 12, 13] {
        let body = "table.sort(obj.spec) obj.status = {list = table.concat(obj.spec, ' ')}";
        let expected = (0..length).map(|n| n.to_string()).collect::<Vec<_>>().join(" ");
        assert_eq!(run(body, (0..length).rev().collect()), Ok(Some(json!({"list": expected}))));
    }
    assert!(error("table.sort(nil)").starts_with("luaScript:2: bad argument #1 to 'sort'"));
    assert!(error("table.sort({1, 'a'})").starts_with("luaScript:2: attempt to compare"));
}

#[test]
fn a_range_to_concatenate_may_exceed_the_list() {
    let joined = |range: &str| value(&format!("table.concat({{'a', 'b'}}, ',', {range})"));
    assert_eq!(["1, 5", "0, 1", "2", "3", "nil, 9"].map(joined), ["a,b", "a", "b", "", "a,b"]);
}

#[test]
fn a_script_too_large_to_adapt_runs_as_written() {
    assert_eq!(value(&["'x'"; 150].join(" .. ")), "x".repeat(150));
}

#[test]
fn the_libraries_are_those_of_karmada() {
    let absent =
        "{type(io), type(debug), type(coroutine), type(os.execute), type(os.getenv), type(require('os').exit)}";
    assert_eq!(value(absent), json!(vec!["nil"; 6]));
    let forbidden = "collectgarbage dofile load loadfile loadstring getfenv setfenv getmetatable setmetatable rawequal \
                     rawget rawset module newproxy package.loadlib string.dump string.gsub string.rep";
    for name in forbidden.split(' ') {
        assert_eq!(
            error(&format!("{name}('x')")),
            format!("luaScript:2: {name} is not available to interpreter scripts")
        );
    }
    assert!(error("('x'):rep(2)").contains("not available"));
    assert!(error("require('json')").contains("module json not found"));
    assert!(error("local s = 'x' for i = 1, 20 do s = s .. s end s:upper()").contains("at most 1000000 bytes"));
    let working = "{os.date('!%Y-%m-%d', 86400), ('a=1'):match('(%a)=(%d)'), ('a b'):gmatch('%a')(), math.max(1, 2)}";
    assert_eq!(value(working), json!(["1970-01-02", "a", "a", 2]));
}

#[test]
fn errors_name_the_line_of_the_script() {
    for (body, expected) in [
        ("local x = obj.a.b", "luaScript:2: attempt to index field 'a' (a nil value)"),
        ("local x = 'a' .. obj.b", "luaScript:2: attempt to concatenate a nil value"),
        ("local x = {} .. 'a'", "luaScript:2: attempt to concatenate a table value"),
        ("string.upper(nil)", "luaScript:2: bad argument #1 to 'upper' (string expected, got nil)"),
        ("for _ in pairs(obj.a) do end", "luaScript:2: bad argument #1 to 'pairs' (table expected, got nil)"),
        ("kube.getResourceQuantity('-1')", "luaScript:2: kube.getResourceQuantity: -1 is negative"),
        ("kube.resourceAdd(1)", "luaScript:2: kube.resourceAdd: a quantity must be a string, not a number"),
        ("local x = = {}", "luaScript:2: unexpected symbol near '='"),
    ] {
        assert_eq!(error(body), expected);
    }
    assert_eq!(error("local s = 'x' for i = 1, 16 do s = s .. s end error(s)").len(), MAX_MESSAGE_CHARS);
}

#[test]
fn results_that_are_not_the_object_are_refused() {
    for (body, expected) in [
        ("do return end", "returned nil"),
        ("do return 7 end", "returned a number"),
        ("do return {status = {a = 1}} end", "must return the whole object"),
        ("obj.metadata.name = 'other'", "must return the whole object"),
        ("obj.status = 'ready'", "not a table of named fields"),
        ("obj.status = {a = {print}}", "a function at status.a.1"),
        ("obj.status = {a = 0/0}", "NaN or an infinity at status.a"),
        ("obj.status = {1, a = 2}", "both names and numbers as keys at status"),
        ("obj.status = {a = {[2] = 1}}", "a list with gaps at status.a"),
        ("obj.status = {[true] = 1}", "neither a string nor a whole number"),
        ("obj.status = {again = obj}", "contains itself at status.again"),
        ("for i = 1, 200 do obj.status = {a = obj.status} end", "nested more than 100 deep"),
        ("local t = {1} for i = 1, 16 do t = {t, t} end obj.status = {t = t}", "more than 4 MiB"),
        ("local t = 'x' for i = 1, 40 do t = i < 16 and t .. t or {t, t} end obj.status = {t = t}", "more than 4 MiB"),
    ] {
        assert!(error(body).contains(expected), "{body}: {}", error(body));
    }
    assert!(run_source("AggregateStatus = 1", json!({})).unwrap_err().contains("must define the global function"));
    assert!(run_source("\u{1b}Lua", json!({})).unwrap_err().contains("binary chunk"));
}

#[test]
fn memory_and_recursion_are_limited() {
    assert_eq!(error("local s = 'x' while true do s = s .. s end"), "the script used more than 64 MiB of memory");
    assert!(error("local function f() return 1 + f() end f()").contains("stack overflow"));
}

#[test]
fn nulls_and_empty_tables_vanish() {
    let spec = json!({"list": [null, 1, {}, null, 2], "none": null, "outer": {"inner": []}});
    assert_eq!(value_with("obj.spec", spec.clone()), json!({"list": [1, 2], "outer": {}}));
    assert_eq!(value_with("{#obj.spec.list, obj.spec.list[1], #items}", spec), json!([3, 1, 0]));
    assert_eq!(run("obj.status = {}", json!({})), Ok(None));
    assert_eq!(value_with("{obj.spec, obj.spec}", json!({"a": 1})), json!([{"a": 1}, {"a": 1}]));
}

#[test]
fn no_call_sees_what_another_left_behind() {
    let source = "function AggregateStatus(obj)
        calls, string.calls = (calls or 0) + 1, (string.calls or 0) + 1
        type, error, next = '', '', ''
        obj.status = {calls = calls .. string.calls}
        return obj end";
    let program = Program::compile(source).unwrap();
    for _ in 0..2 {
        assert_eq!(program.run(&template(json!({})), &json!([])), Ok(Some(json!({"calls": "11"}))));
    }
}

#[test]
fn the_kube_module_adds_quantities() {
    let sums = "{kube.resourceAdd(nil, '500m', '2'), kube.resourceAdd(), kube.getResourceQuantity('1Ki')}";
    assert_eq!(value(sums), json!(["2500m", "0", 1024]));
    assert_eq!(value("type(select(2, pcall(kube.resourceAdd, 'lots')))"), "string");
}

#[test]
fn the_kube_module_reads_pod_templates() {
    let pod = json!({"spec": {
        "serviceAccountName": "default",
        "nodeSelector": {"disk": "ssd"},
        "overhead": {"cpu": "10m"},
        "initContainers": [{"resources": {"requests": {"cpu": "1", "memory": "3Gi"}}}],
        "containers": [
            {"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 4, "memory": "1Gi", "example.com/gpu": 2}}},
            {"resources": {"requests": {"cpu": "250m"}}, "envFrom": [{"secretRef": {"name": "key"}}]},
        ],
        "volumes": [
            {"projected": {"sources": [{"configMap": {"name": "settings"}}, {"secret": {"name": "key"}}]}},
            {"persistentVolumeClaim": {"claimName": "data"}},
        ],
    }});
    let expected = json!({
        "nodeClaim": {"nodeSelector": {"disk": "ssd"}},
        "resourceRequest": {"cpu": "1260m", "memory": "3Gi", "example.com/gpu": "2"},
    });
    assert_eq!(value_with("kube.accuratePodRequirements(obj.spec)", pod.clone()), expected);
    let needs = |kind, name| json!({"apiVersion": "v1", "kind": kind, "namespace": "shop", "name": name});
    assert_eq!(
        value_with("kube.getPodDependencies(obj.spec, 'shop')", pod),
        json!([needs("ConfigMap", "settings"), needs("Secret", "key"), needs("PersistentVolumeClaim", "data")])
    );
    assert_eq!(
        value("{type(kube.accuratePodRequirements({})), type(kube.getPodDependencies({}, nil))}"),
        json!(["nil", "nil"])
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The compiled-in third-party rules rely on this being all that a trip through Lua changes.
    #[test]
    fn a_round_trip_loses_only_nulls_and_empty_tables(json in crate::plan::fixtures::any_json("\\PC{0,3}")) {
        let mut expected = json!({"value": json});
        let lua = new_state().unwrap();
        let table = convert::to_lua(&lua, &expected).unwrap();
        let returned = convert::from_lua(table.as_table().unwrap()).unwrap();
        tables::drop_nulls(&mut expected);
        tables::drop_empty_tables(&mut expected);
        prop_assert_eq!(returned, expected);
    }

    #[test]
    fn adapting_any_text_keeps_its_lines(source in "[-\\[\\]={}.\"'\\\\a é\n,]{0,30}") {
        let lines = |text: &[u8]| text.iter().filter(|byte| **byte == b'\n').count();
        prop_assert_eq!(lines(&dialect::adapt(&source)), lines(source.as_bytes()));
    }
}
