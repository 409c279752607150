//! The rule for Kyverno's policies.

use super::members::Members;
use super::steps::Step::*;
use super::{Fields, Rule, RuleError};

pub(super) const RULES: &[Rule] = &[Rule {
    api_version: "kyverno.io/v1",
    kinds: &["Policy", "ClusterPolicy"],
    steps: &[Replace, MergeConditions, Last(&["ready", "autogen"]), Custom(rule_counts)],
}];

fn rule_counts(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    let mut counts = Fields::new();
    for kind in ["validate", "generate", "mutate", "verifyimages"] {
        counts.insert(kind.into(), members.sum_by(&format!("rulecount.{kind}"), |status| &status["rulecount"][kind])?);
    }
    status.insert("rulecount".into(), counts.into());
    Ok(())
}
