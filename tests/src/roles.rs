//! The charts' RBAC rules, under which the controllers run in tests, so that a missing right fails one.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{BINARIES, Client, User, repository, yaml};

/// The group of a controller under test.
pub(crate) fn group_of(binary: &str) -> String {
    format!("chart:{binary}")
}

/// Every rule that a chart grants its controller with some values, apart from those for the Lease.
pub fn chart_rules(binary: &str) -> Result<Vec<Value>> {
    let path = repository().join("charts").join(binary).join("files/rules.yaml");
    let file = yaml(&std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?)?;
    let optional = file["optional"].as_object().into_iter().flat_map(|groups| groups.values());
    let lists = [&file["namespaced"], &file["cluster"]].into_iter().chain(optional);
    Ok(lists.filter_map(Value::as_array).flatten().cloned().collect())
}

/// What a controller under test may do: [`chart_rules`], and the election.
pub(crate) fn granted_rules(binary: &str) -> Result<Vec<Value>> {
    let mut rules = chart_rules(binary)?;
    rules.push(
        json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create", "get", "update"]}),
    );
    Ok(rules)
}

/// Whether a log line quotes an RBAC denial of `user` for something that `rules` do not grant.
pub(crate) fn is_true_denial(line: &str, user: &User, rules: &[Value]) -> bool {
    let line = line.replace('\\', "");
    let Some((_, denial)) = line.split_once(&format!("User \"{}\" cannot ", user.name)) else { return false };
    // VERB resource "RESOURCE" in API group "GROUP"
    let [verb, resource, _, group] = denial.split('"').take(4).collect::<Vec<_>>()[..] else { return true };
    let any_with_subresource = resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
    let wanted = [("verbs", verb.trim_end_matches(" resource ")), ("resources", resource), ("apiGroups", group)];
    let covers =
        |entry: &str, value: &str| entry == value || entry == "*" || Some(entry) == any_with_subresource.as_deref();
    let grants = |rule: &Value| {
        wanted.iter().all(|(field, value)| {
            rule[field].as_array().into_iter().flatten().filter_map(Value::as_str).any(|entry| covers(entry, value))
        })
    };
    !rules.iter().any(grants)
}

impl Client {
    pub(crate) fn install_chart_roles(&self) -> Result<()> {
        for binary in BINARIES {
            self.extend_chart_role(binary, "chart", &granted_rules(binary)?.into())?;
        }
        Ok(())
    }

    /// Gives a controller more rules, as a user would with `rbac.extraRules`. `name` tells such grants apart.
    pub fn extend_chart_role(&self, binary: &str, name: &str, rules: &Value) -> Result<()> {
        self.bind("Group", &group_of(binary), "", &format!("{binary}-{name}"), rules)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_denial_that_the_rules_explain_is_true() {
        let user = User { name: "u".to_owned(), token: String::new() };
        let rules = [json!({"apiGroups": [""], "resources": ["pods", "*/status"], "verbs": ["patch"]})];
        let is_true = |who: &str, verb: &str, resource: &str| {
            let error =
                format!(r#"User "{who}" cannot {verb} resource "{resource}" in API group "" in the namespace "a""#);
            is_true_denial(&json!({"error": error}).to_string(), &user, &rules)
        };
        assert!(is_true("u", "delete", "pods") && is_true("u", "patch", "secrets"));
        assert!(
            !is_true("u", "patch", "pods") && !is_true("u", "patch", "nodes/status") && !is_true("v", "delete", "pods")
        );
    }

    #[test]
    fn a_starting_servers_denial_of_the_lease_is_not_the_charts_fault() -> Result<()> {
        let user = User { name: "u".to_owned(), token: String::new() };
        let line = r#"User "u" cannot get resource "leases" in API group "coordination.k8s.io" in the namespace "a""#;
        assert!(!is_true_denial(line, &user, &granted_rules("zservice")?));
        Ok(())
    }
}
