//! The tenant chart, which follows pod-syncer's CRD and the rights that it needs in a tenant.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use tests::{Binary, repository, yaml};

use super::{Files, metadata, read_tree, values_schema, with_notice};
use crate::dist::TENANT_CHART;

const DESCRIPTION: &str = "A virtual cluster for pod-syncer: its control plane, certificates and VirtualCluster";

pub(super) fn chart() -> Result<Files> {
    let mut files = read_tree(&repository().join("charts/_source").join(TENANT_CHART))?;
    let mut overrides = yaml(&files.remove(Path::new("schema.yaml")).context("the chart has no schema.yaml")?)?;
    let crd = Binary::crds("pod-syncer")?.pop().context("pod-syncer has no CRD")?;
    let mut spec = strict(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]);
    // The chart supplies what the CRD requires.
    spec["required"] = json!([]);
    overrides["virtualCluster"] = spec;
    let values = yaml(files.get(Path::new("values.yaml")).context("the chart has no values")?)?;
    let read = |path: &str| std::fs::read_to_string(repository().join(path));
    let made = [
        ("Chart.yaml", metadata(TENANT_CHART, DESCRIPTION)?),
        ("values.schema.json", format!("{:#}\n", values_schema(&values, &overrides)?)),
        ("files/syncer-role.yaml", read("docs/examples/pod-syncer/rights/tenant.yaml")?),
        ("templates/extra-objects.yaml", read("charts/_source/common/templates/extra-objects.yaml")?),
    ];
    files.extend(made.map(|(path, content)| (path.into(), content)));
    Ok(files.into_iter().map(|(path, content)| (path.clone(), with_notice(&path, &content))).collect())
}

/// A CRD's schema as one that refuses unknown fields, which the API server would drop: a mistyped policy must not pass.
fn strict(schema: &Value) -> Value {
    let kept = ["type", "enum", "required"].into_iter();
    let mut result: Map<_, _> = kept.filter_map(|key| Some((key.to_owned(), schema.get(key)?.clone()))).collect();
    for key in ["items", "additionalProperties"].into_iter().filter(|key| schema[key].is_object()) {
        result.insert(key.into(), strict(&schema[key]));
    }
    if let Some(fields) = schema["properties"].as_object() {
        result.insert("properties".into(), fields.iter().map(|(name, field)| (name.clone(), strict(field))).collect());
        result.entry("additionalProperties").or_insert((schema["x-kubernetes-preserve-unknown-fields"] == true).into());
    }
    result.into()
}
