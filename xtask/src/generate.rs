//! Makes `charts/BINARY` from `charts/_source` and the binary's own CRDs.
//!
//! A chart must stand alone, so what all four share is copied into each. In the sources, `CHART` stands for the name.

mod tenant;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use common::manifest;
use serde_json::{Map, Value, json};
use tests::programs::HELM_4;
use tests::{BINARIES, Binary, Scratch, files_below, output, repository, yaml};

use crate::dist::TENANT_CHART;
use crate::{VERSION, dashboard};

const NOTICE: &str = "Made by `cargo xtask generate` from charts/_source. Edit it there.";

/// Contents by path within a chart.
type Files = BTreeMap<PathBuf, String>;

/// Writes the charts or, with `check`, fails if that would change them.
pub(crate) fn generate(check: bool) -> Result<()> {
    for name in BINARIES.into_iter().chain([TENANT_CHART]) {
        let files = if name == TENANT_CHART { tenant::chart()? } else { chart(name)? };
        let folder = repository().join("charts").join(name);
        if folder.exists() && read_tree(&folder)? == files {
            continue;
        }
        if check {
            bail!("charts/{name} is stale; run `cargo xtask generate`");
        }
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        write_tree(&folder, &files)?;
        println!("wrote charts/{name}");
    }
    Ok(())
}

pub(crate) fn write_tree(folder: &Path, files: &Files) -> Result<()> {
    for (path, content) in files {
        let path = folder.join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
        std::fs::write(path, content)?;
    }
    Ok(())
}

/// Every file below `folder`, by relative path.
pub(crate) fn read_tree(folder: &Path) -> Result<Files> {
    let read = |path: PathBuf| Ok((path.strip_prefix(folder)?.to_owned(), std::fs::read_to_string(&path)?));
    files_below(folder)?.into_iter().map(read).collect()
}

fn chart(binary: &str) -> Result<Files> {
    // A file that both folders have is the controller's own part followed by the common one.
    let mut files = Files::new();
    for part in [binary, "common"] {
        for (path, content) in read_tree(&repository().join("charts/_source").join(part))? {
            let file = files.entry(path).or_default();
            *file += &format!("{}{}", if file.is_empty() { "" } else { "\n" }, content.replace("CHART", binary));
        }
    }
    let mut take = |name: &str| files.remove(Path::new(name)).with_context(|| format!("{binary} has no {name}"));
    let (values, overrides) = (take("values.yaml")?, yaml(&take("schema.yaml")?)?);
    let alerts = json!({"groups": [{"name": binary, "rules": manifest::objects(take("alerts.yaml")?.as_bytes())?}]});
    let panels = manifest::objects(take("panels.yaml")?.as_bytes())?;
    let made = [
        ("Chart.yaml", metadata(binary, &description(binary)?)?),
        ("values.schema.json", format!("{:#}\n", values_schema(&yaml(&values)?, &overrides)?)),
        ("values.yaml", values),
        ("files/alerts.yaml", manifest::to_yaml(&[alerts])?),
        ("files/dashboard.json", format!("{:#}\n", dashboard::dashboard(binary, &panels))),
    ];
    files.extend(made.map(|(path, content)| (path.into(), content)));
    for crd in Binary::crds(binary)? {
        let name = crd["metadata"]["name"].as_str().context("a CRD has no name")?;
        files.insert(format!("files/crds/{name}.yaml").into(), manifest::to_yaml(&[&crd])?);
    }
    if binary == "rb-status" {
        files.insert("karmada-rbac.yaml".into(), karmada_rbac(&files)?);
    }
    Ok(files.into_iter().map(|(path, content)| (path.clone(), with_notice(&path, &content))).collect())
}

fn metadata(name: &str, description: &str) -> Result<String> {
    manifest::to_yaml(&[json!({
        "apiVersion": "v2", "type": "application", "name": name, "description": description,
        "version": VERSION, "appVersion": VERSION, "kubeVersion": ">=1.31.0-0",
    })])
}

/// The chart's account and roles with default values, and a token, for Karmada's own API server.
fn karmada_rbac(chart: &Files) -> Result<String> {
    let (folder, namespace) = (Scratch::new("chart")?, "karmada-system");
    write_tree(folder.path(), chart)?;
    let mut helm = Command::new(HELM_4.path("helm")?);
    helm.args(["template", "rb-status", "--show-only=templates/rbac.yaml", "--namespace", namespace])
        .arg(folder.path());
    let mut objects = manifest::objects(output(&mut helm)?.as_bytes())?;
    for object in &mut objects {
        object["metadata"]["labels"] = json!({"app.kubernetes.io/name": "rb-status"});
    }
    let annotations = json!({"kubernetes.io/service-account.name": "rb-status"});
    objects.push(json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"namespace": namespace, "name": "rb-status-token", "annotations": annotations},
    }));
    manifest::to_yaml(&objects)
}

fn with_notice(path: &Path, content: &str) -> String {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("yaml" | "tpl") if path.starts_with("templates") => format!("{{{{- /* {NOTICE} */}}}}\n{content}"),
        // Users copy values.yaml and edit it.
        Some("yaml") if !path.ends_with("values.yaml") => format!("# {NOTICE}\n{content}"),
        _ => content.to_owned(),
    }
}

/// The one in the package's manifest.
pub(crate) fn description(binary: &str) -> Result<String> {
    let manifest = std::fs::read_to_string(repository().join("crates").join(binary).join("Cargo.toml"))?;
    let line = manifest.lines().find_map(|line| line.strip_prefix("description = "));
    Ok(serde_json::from_str(line.context("the package has no description")?)?)
}

fn values_schema(values: &Value, overrides: &Value) -> Result<Value> {
    let mut unused = overrides.as_object().cloned().unwrap_or_default();
    let mut schema = infer(values, "", &mut unused);
    ensure!(unused.is_empty(), "schema.yaml names values that do not exist: {:?}", unused.keys().collect::<Vec<_>>());
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    // A parent chart passes `global`, and commonly switches a subchart with `enabled`.
    schema["properties"]["global"] = json!({"type": "object"});
    schema["properties"]["enabled"] = json!({"type": "boolean"});
    Ok(schema)
}

fn infer(value: &Value, path: &str, overrides: &mut Map<String, Value>) -> Value {
    if let Some(schema) = overrides.remove(path) {
        return schema;
    }
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let field = |(name, value): (&String, _)| {
                (name.clone(), infer(value, format!("{path}.{name}").trim_start_matches('.'), overrides))
            };
            json!({"type": "object", "additionalProperties": false, "properties": fields.iter().map(field).collect::<Map<_, _>>()})
        }
        Value::Object(_) => json!({"type": "object"}),
        Value::Array(_) => json!({"type": "array", "items": {"type": "object"}}),
        Value::Bool(_) => json!({"type": "boolean"}),
        Value::Number(_) => json!({"type": "integer"}),
        Value::String(_) | Value::Null => json!({"type": "string"}),
    }
}

#[cfg(test)]
mod test {
    #[test]
    fn the_committed_charts_are_current() {
        super::generate(true).unwrap();
    }
}
