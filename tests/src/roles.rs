//! The charts' RBAC rules, under which the controllers run in tests, so that a missing right fails one.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{BINARIES, Client, repository, yaml};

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

impl Client {
    pub(crate) fn install_chart_roles(&self) -> Result<()> {
        for binary in BINARIES {
            let mut rules = chart_rules(binary)?;
            rules.push(json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create", "get", "update"]}));
            self.extend_chart_role(binary, "chart", &rules.into())?;
        }
        Ok(())
    }

    /// Gives a controller more rules, as a user would with `rbac.extraRules`. `name` tells such grants apart.
    pub fn extend_chart_role(&self, binary: &str, name: &str, rules: &Value) -> Result<()> {
        self.bind("Group", &group_of(binary), "", &format!("{binary}-{name}"), rules)
    }
}
