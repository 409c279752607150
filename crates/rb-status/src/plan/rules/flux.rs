//! Rules for Flux's sources and deployers.

use super::members::Members;
use super::steps::Step::*;
use super::{Fields, Rule, RuleError};

const SOURCES: &str = "source.toolkit.fluxcd.io/v1beta2";
const REVISIONS: &[&str] = &["lastAppliedRevision", "lastAttemptedRevision"];

pub(super) const RULES: &[Rule] = &[
    Rule {
        api_version: "helm.toolkit.fluxcd.io/v2beta1",
        kinds: &["HelmRelease"],
        steps: &[
            Generation,
            MergeConditions,
            LastOrKeep(REVISIONS),
            LastOrKeep(&["lastAttemptedValuesChecksum", "helmChart", "lastReleaseRevision"]),
            Custom(failure_counters),
        ],
    },
    Rule {
        api_version: "kustomize.toolkit.fluxcd.io/v1",
        kinds: &["Kustomization"],
        steps: &[Generation, MergeConditions, LastOrKeep(REVISIONS)],
    },
    Rule {
        api_version: "source.toolkit.fluxcd.io/v1",
        kinds: &["GitRepository"],
        steps: &[Generation, MergeConditions, Last(&["artifact"])],
    },
    Rule {
        api_version: SOURCES,
        kinds: &["Bucket", "HelmRepository", "OCIRepository"],
        steps: &[Generation, MergeConditions, Last(&["artifact"]), LastText(&["url"])],
    },
    Rule {
        api_version: SOURCES,
        kinds: &["HelmChart"],
        steps: &[
            Generation,
            MergeConditions,
            Last(&["artifact"]),
            LastText(&["url", "observedChartName", "observedSourceArtifactRevision"]),
        ],
    },
];

/// Sums that appear with the first failure and then stay, even at 0.
fn failure_counters(members: &Members, status: &mut Fields) -> Result<(), RuleError> {
    for counter in ["failures", "installFailures", "upgradeFailures"] {
        let sum = members.sum(counter)?;
        if sum != 0 || status.contains_key(counter) {
            status.insert(counter.into(), sum);
        }
    }
    Ok(())
}
