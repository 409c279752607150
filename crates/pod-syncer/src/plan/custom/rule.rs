//! Which custom kinds may be synced, and which of their fields name other objects.

use std::str::FromStr;

use common::selector::{is_dns_label, is_dns_subdomain};
use serde_json::{Map, Value};

use crate::{api::CustomResourceSync, plan::settings::Rejection};

/// Their objects are ours, are synced with checks of their own, or would hand out the host's rights.
const RESERVED_GROUPS: [&str; 5] =
    ["flotilla.dev", "networking.k8s.io", "discovery.k8s.io", "events.k8s.io", "rbac.authorization.k8s.io"];

/// Groups without a dot are built in, and hold the workloads that would get around Pod Security.
fn is_custom_group(group: &str) -> bool {
    group.contains('.') && is_dns_subdomain(group) && !RESERVED_GROUPS.contains(&group)
}

fn is_kind(kind: &str) -> bool {
    is_dns_label(&kind.to_ascii_lowercase())
}

/// A value of `--allow-custom-resource`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AllowedKind {
    group: String,
    version: Option<String>,
    /// The kind or its plural.
    name: String,
}

impl FromStr for AllowedKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected the name of a CRD, such as certificates.cert-manager.io; or KIND.GROUP, or GROUP/KIND";
        let (group, version, name) = match text.trim().split('/').collect::<Vec<_>>()[..] {
            [dotted] => dotted.split_once('.').map(|(name, group)| (group, None, name)).ok_or(expected)?,
            [group, name] => (group, None, name),
            [group, version, name] if is_dns_label(version) => (group, Some(version.to_owned()), name),
            _ => return Err(expected),
        };
        if RESERVED_GROUPS.contains(&group) {
            return Err("that group cannot be synced as a custom resource");
        }
        let allowed = Self { group: group.into(), version, name: name.into() };
        (is_custom_group(group) && is_kind(name)).then_some(allowed).ok_or(expected)
    }
}

impl AllowedKind {
    /// `plural` is `None` while the host has not said what it is.
    pub(crate) fn may_cover(&self, rule: &Rule, plural: Option<&str>) -> bool {
        let may_be_plural = plural.map_or(self.name == self.name.to_ascii_lowercase(), |plural| self.name == plural);
        self.group == rule.group
            && self.version.as_ref().is_none_or(|version| *version == rule.version)
            && (self.name.eq_ignore_ascii_case(&rule.kind) || may_be_plural)
    }
}

/// Field names from the top of an object. A list on the way stands for each of its items.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Path {
    parents: Vec<String>,
    pub last: String,
}

impl Path {
    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('$').unwrap_or(text);
        let field = |part: &str| {
            let name = part.trim_end_matches("[*]").trim_end_matches("[]");
            let is_plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-/".contains(c));
            is_plain.then(|| name.to_owned())
        };
        let mut parents: Vec<String> =
            text.strip_prefix('.').unwrap_or(text).split('.').map(field).collect::<Option<_>>()?;
        let is_body = !super::body::NOT_BODY.contains(&parents.first()?.as_str());
        parents.pop().filter(|_| is_body).map(|last| Self { parents, last })
    }

    /// The objects in `body` that hold the last field.
    pub(super) fn holders<'a>(&self, body: &'a mut Value) -> Vec<&'a mut Map<String, Value>> {
        let mut found = vec![body];
        for field in &self.parents {
            found = found.into_iter().filter_map(|value| value.get_mut(field)).flat_map(items).collect();
        }
        found.into_iter().filter_map(Value::as_object_mut).filter(|holder| holder.contains_key(&self.last)).collect()
    }

    /// The values in `body` that the path leads to.
    pub(super) fn values<'a>(&self, body: &'a mut Value) -> Vec<&'a mut Value> {
        self.holders(body).into_iter().filter_map(|holder| holder.get_mut(&self.last)).flat_map(items).collect()
    }
}

/// The items of a list, or else the value itself.
pub(super) fn items(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(list) => list.iter_mut().flat_map(items).collect(),
        Value::Null => Vec::new(),
        other => vec![other],
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.parents.iter().try_for_each(|field| write!(out, "{field}."))?;
        out.write_str(&self.last)
    }
}

/// An entry of `sync.customResources`, checked.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    pub group: String,
    pub version: String,
    pub kind: String,
    /// Each with the kind that it names.
    pub(super) references: Vec<(Path, String)>,
    pub(super) selectors: Vec<Path>,
}

impl Rule {
    pub(crate) fn all(entries: &[CustomResourceSync]) -> Result<Vec<Self>, Rejection> {
        let mut rules: Vec<Self> = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let invalid = |problem| Rejection::invalid(format!("spec.sync.customResources[{index}].{problem}"));
            let rule = Self::new(entry).map_err(invalid)?;
            if rules.iter().any(|earlier| earlier.name() == rule.name()) {
                return Err(invalid(format!("kind: {} is listed twice; keep one entry", rule.name())));
            }
            rules.push(rule);
        }
        Ok(rules)
    }

    fn new(
        CustomResourceSync { group, version, kind, references, selector_paths }: &CustomResourceSync,
    ) -> Result<Self, String> {
        for (field, value, is_valid, example) in [
            ("group", group, is_custom_group(group), "the group of a CRD, such as cert-manager.io"),
            ("version", version, is_dns_label(version), "one such as v1"),
            ("kind", kind, is_kind(kind), "one such as Certificate"),
        ] {
            if !is_valid {
                return Err(format!("{field}: {value:?} cannot be synced; write {example}"));
            }
        }
        // A field that was translated twice would name nothing.
        let mut seen = std::collections::BTreeSet::new();
        let mut path = |field: &str, text: &str| match Path::parse(text) {
            Some(path) if seen.insert(path.clone()) => Ok(path),
            Some(_) => Err(format!("{field}: {text:?} is listed twice; keep one")),
            None => Err(format!(
                "{field}: {text:?} is no path outside metadata and status; write one like spec.routes[*].service.name"
            )),
        };
        let mut checked = Vec::new();
        for reference in references {
            if !is_kind(&reference.kind) || !reference.kind.starts_with(|c: char| c.is_ascii_uppercase()) {
                return Err(format!("references: {:?} is no kind; write one like Secret", reference.kind));
            }
            checked.push((path("references", &reference.path)?, reference.kind.clone()));
        }
        let selectors = selector_paths.iter().map(|text| path("selectorPaths", text)).collect::<Result<_, _>>()?;
        Ok(Self { group: group.clone(), version: version.clone(), kind: kind.clone(), references: checked, selectors })
    }

    pub(crate) fn has_selectors(&self) -> bool {
        !self.selectors.is_empty()
    }

    pub(crate) fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    /// The kind with its group, which tells it from a built-in kind of the same name.
    pub(crate) fn name(&self) -> String {
        format!("{}.{}", self.kind, self.group)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::testing::parse;

    fn rules(changes: &[Value]) -> Result<Vec<Rule>, String> {
        let entry = |change: &Value| {
            let mut entry = json!({"group": "example.com", "version": "v1", "kind": "Widget"});
            change.as_object().unwrap().iter().for_each(|(field, value)| entry[field] = value.clone());
            parse(entry)
        };
        Rule::all(&changes.iter().map(entry).collect::<Vec<_>>()).map_err(|rejection| rejection.message)
    }

    #[test]
    fn the_flag_names_one_kind_in_any_usual_spelling() {
        let rule = &rules(&[json!({})]).unwrap()[0];
        for (flag, covers) in [
            ("widgets.example.com", true),
            ("Widget.example.com", true),
            ("example.com/Widget", true),
            ("example.com/v1/Widget", true),
            ("example.com/v2/Widget", false),
            ("gadgets.example.com", false),
            ("widgets.sub.example.com", false),
        ] {
            assert_eq!(flag.parse::<AllowedKind>().unwrap().may_cover(rule, Some("widgets")), covers, "{flag}");
        }
        for flag in ["", "*", "widgets", "deployments.apps", "*.example.com", "roles.rbac.authorization.k8s.io"] {
            assert!(flag.parse::<AllowedKind>().is_err(), "{flag}");
        }
    }

    #[test]
    fn a_bad_entry_names_its_field() {
        let reference = |path: &str| json!({"path": path, "kind": "Secret"});
        for (change, field) in [
            (json!({"group": "apps"}), "group"),
            (json!({"group": "flotilla.dev"}), "group"),
            (json!({"version": "v1/../x"}), "version"),
            (json!({"kind": ""}), "kind"),
            (json!({"references": [reference("spec..name")]}), "references"),
            (json!({"references": [reference("spec.list[0].name")]}), "references"),
            (json!({"references": [reference("metadata.name")]}), "references"),
            (json!({"references": [reference("spec.a[*].b"), reference(".spec.a.b")]}), "references"),
            (json!({"references": [{"path": "spec.a", "kind": "secret"}]}), "references"),
            (json!({"selectorPaths": [""]}), "selectorPaths"),
        ] {
            let message = rules(&[change]).unwrap_err();
            assert!(message.starts_with(&format!("spec.sync.customResources[0].{field}:")), "{message}");
        }
        assert!(rules(&[json!({}), json!({"version": "v2"})]).unwrap_err().contains("listed twice"));
    }
}
