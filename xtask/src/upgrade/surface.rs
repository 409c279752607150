//! What a release promises, as named facts, and which of them a later release breaks. Additions break nothing.

use std::collections::{BTreeMap, BTreeSet};

use common::json::contains;
use serde_json::{Value, json};
pub(super) use tests::json::{items, text};

/// Properties, mostly JSON Schema's keywords, by the name of a field, flag, series or mark.
pub(super) type Surface = BTreeMap<String, Value>;

/// What `old` allowed or held and `new` does not.
pub(super) fn losses(old: &Surface, new: &Surface) -> Vec<String> {
    let mut found = Vec::new();
    for (name, before) in old {
        let Some(after) = new.get(name) else {
            found.push(format!("{name} is gone"));
            continue;
        };
        let added = new.keys().filter(|key| !old.contains_key(*key));
        let new_fields: Vec<_> = added.filter_map(|key| key.strip_prefix(name)?.strip_prefix('.')).collect();
        let keywords: BTreeSet<_> = [before, after].into_iter().flat_map(fields).map(|(keyword, _)| keyword).collect();
        for keyword in keywords {
            let (before, after) = (&before[keyword], &after[keyword]);
            if before != after && !is_widening(keyword, before, after, &new_fields) {
                found.push(format!("{name}: {keyword} was {before} and is {after}"));
            }
        }
    }
    found
}

fn is_widening(keyword: &str, old: &Value, new: &Value, new_fields: &[&str]) -> bool {
    let is_within = |part: &Value, whole: &Value| items(part).iter().all(|item| items(whole).contains(item));
    match keyword {
        "offers" => is_within(old, new),
        "enum" => new.is_null() || (!old.is_null() && is_within(old, new)),
        "required" => is_within(new, old),
        "default" => old.is_object() && contains(new, old),
        "rules" => items(new).iter().all(|rule| {
            let is_about = |field| rule.as_str().is_some_and(|rule| rule.contains(&format!("has(self.{field})")));
            items(old).contains(rule) || new_fields.iter().any(is_about)
        }),
        "pattern" | "format" | "uniqueItems" | "additionalProperties" => new.is_null(),
        "nullable" | "x-kubernetes-preserve-unknown-fields" => *new == true,
        _ if keyword.starts_with("max") => new.is_null() || (!old.is_null() && new.as_f64() >= old.as_f64()),
        _ if keyword.starts_with("min") => new.is_null() || (!old.is_null() && new.as_f64() <= old.as_f64()),
        _ => false,
    }
}

pub(super) fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// One fact for each field.
pub(super) fn of_schema(name: &str, schema: &Value) -> Surface {
    let (mut surface, mut own) = (Surface::new(), json!({}));
    for (keyword, value) in fields(schema) {
        match keyword.as_str() {
            "description" | "title" | "$schema" => {}
            "properties" => {
                surface.extend(fields(value).flat_map(|(field, schema)| of_schema(&format!("{name}.{field}"), schema)));
            }
            "items" | "additionalProperties" if value.is_object() => {
                surface.extend(of_schema(&format!("{name}[]"), value))
            }
            "x-kubernetes-validations" => own["rules"] = items(value).iter().map(|rule| rule["rule"].clone()).collect(),
            _ => own[keyword] = value.clone(),
        }
    }
    surface.insert(name.to_owned(), own);
    surface
}

pub(super) fn of_crd(crd: &Value) -> Surface {
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let aliases = [items(&names["shortNames"]), items(&names["categories"])].concat();
    let own = json!({"kind": names["kind"], "scope": spec["scope"], "offers": aliases});
    let mut surface = Surface::from([(text(&crd["metadata"]["name"]).to_owned(), own)]);
    for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
        let name = format!("{}/{}", text(&names["kind"]), text(&version["name"]));
        surface.extend(of_schema(&name, &version["schema"]["openAPIV3Schema"]));
        surface.extend(fields(&version["subresources"]).map(|(part, paths)| (format!("{name}/{part}"), paths.clone())));
    }
    surface
}

/// The flags in the `-h` text of `command`.
pub(super) fn of_help(command: &str, help: &str) -> Surface {
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines() {
        let begins_flag = line.starts_with("      --") || line.starts_with("  -");
        match entries.last_mut() {
            Some(entry) if !begins_flag && line.starts_with("       ") => *entry += &format!(" {}", line.trim()),
            _ => entries.push(line.trim().to_owned()),
        }
    }
    let mut surface = Surface::new();
    for entry in entries.iter().filter(|entry| entry.starts_with('-')) {
        let note = |label: &str| Some(entry.split_once(&format!("[{label}: "))?.1.split_once(']')?.0);
        let values: Option<Vec<_>> = note("possible values").map(|values| values.split(", ").collect());
        let fact = json!({"default": note("default"), "enum": values, "offers": Vec::from_iter(note("env"))});
        let spellings = entry.split_whitespace().take_while(|word| word.starts_with('-'));
        surface.extend(spellings.map(|flag| (format!("{command} {}", flag.trim_end_matches(',')), fact.clone())));
    }
    surface
}

/// The subcommands in a `-h` text.
pub(super) fn subcommands(help: &str) -> Vec<&str> {
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).collect()
}

/// The series in a scrape, and their labels.
pub(super) fn of_scrape(binary: &str, scrape: &str) -> Surface {
    let fact = |line: &str| {
        let (name, labels) = line.split_once(['{', ' '])?;
        let labels: Vec<_> = labels.split("\",").filter_map(|pair| Some(pair.split_once("=\"")?.0)).collect();
        Some((format!("{binary} series {name}"), json!({"offers": labels})))
    };
    scrape.lines().filter(|line| !line.starts_with('#')).filter_map(fact).collect()
}

#[cfg(test)]
mod test {
    use tests::yaml;

    use super::*;

    fn breaks(old: &str, new: &str) -> bool {
        let [old, new] = [old, new].map(|schema| of_schema("spec", &yaml(&format!("{{title: t, {schema}}}")).unwrap()));
        !losses(&old, &new).is_empty()
    }

    #[test]
    fn a_schema_may_widen_and_may_not_narrow() {
        for (narrow, wide) in [
            ("properties: {a: {}}", "properties: {a: {}, b: {properties: {c: {}}, required: [c]}}"),
            ("items: {enum: [a]}", "items: {enum: [a, b]}"),
            ("enum: [a]", ""),
            ("required: [a, b]", "required: [a]"),
            ("maxLength: 5", "maxLength: 6"),
            ("maxItems: 5", ""),
            ("minimum: 1", "minimum: 0"),
            ("minimum: 0", ""),
            ("pattern: a", ""),
            ("default: {a: 1}", "default: {a: 1, b: 2}"),
            ("", "x-kubernetes-preserve-unknown-fields: true"),
            ("x-kubernetes-validations: [{rule: self > 0}]", ""),
        ] {
            assert!(!breaks(narrow, wide) && breaks(wide, narrow), "{narrow}; {wide}");
        }
        for (one, other) in [("type: string", "type: integer"), ("default: 1", "default: 2"), ("default: 1", "")] {
            assert!(breaks(one, other) && breaks(other, one), "{one}; {other}");
        }
        assert!(!breaks("description: a", "properties: {b: {}}, x-kubernetes-validations: [{rule: '!has(self.b)'}]"));
    }

    #[test]
    fn flags_are_read_from_wrapped_help() {
        let help = "Commands:\n  crds  Print\n        them\n  help  Help\n\nOptions:\n  -o, --output <FORM>\n          \
            Unlike --x [default: yaml] [possible\n          values: yaml, json]\n      --file <F>  A file [env: FILE]\n";
        let output = json!({"default": "yaml", "enum": ["yaml", "json"], "offers": []});
        let file = json!({"default": null, "enum": null, "offers": ["FILE"]});
        assert_eq!(json!(of_help("z", help)), json!({"z -o": output, "z --output": output, "z --file": file}));
        assert_eq!(subcommands(help), ["crds"]);
    }

    #[test]
    fn a_series_may_gain_a_label_and_may_not_lose_one() {
        let [one, two] = ["# HELP a\na{x=\"1\"} 1\nb 2\n", "a{x=\"1\",y=\"2\"} 1\n"].map(|text| of_scrape("z", text));
        assert_eq!(losses(&one, &two), ["z series b is gone"]);
        assert_eq!(losses(&two, &one), [r#"z series a: offers was ["x","y"] and is ["x"]"#]);
    }
}
