//! Alerts and dashboards: they fire when they should, name real series, and have a line in the docs.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::programs::PROMTOOL;
use tests::scenes::{Stage, await_reason};
use tests::{BINARIES, Scratch, eventually, output, repository};

use crate::helm::{Release, only};

struct Monitoring {
    rules: Value,
    dashboard: Value,
}

impl Monitoring {
    /// As rendered for the job `app` in the namespace `ns`, which the alert tests use.
    fn of(binary: &str) -> Result<Self> {
        let on = json!({"enabled": true});
        let objects = Release::of(binary, "ns")
            .render(&json!({"fullnameOverride": "app", "monitoring": {"prometheusRule": on, "dashboard": on}}))?;
        let dashboard =
            only(&objects, "ConfigMap")?["data"][format!("flotilla-{binary}.json")].as_str().context("no dashboard")?;
        Ok(Self {
            rules: only(&objects, "PrometheusRule")?["spec"].clone(),
            dashboard: serde_json::from_str(dashboard)?,
        })
    }

    fn alerts(&self, field: &str) -> Vec<String> {
        texts(&self.rules["groups"][0]["rules"], field).collect()
    }

    fn panel_queries(&self) -> Vec<String> {
        let panels = self.dashboard["panels"].as_array().into_iter().flatten();
        panels.flat_map(|panel| texts(&panel["targets"], "expr")).collect()
    }
}

fn texts<'a>(list: &'a Value, field: &'a str) -> impl Iterator<Item = String> + 'a {
    list.as_array().into_iter().flatten().filter_map(move |item| item[field].as_str().map(str::to_owned))
}

#[test]
fn every_alert_passes_its_promtool_test_and_has_a_line_in_the_docs() -> Result<()> {
    let manual = std::fs::read_to_string(repository().join("docs/operations.md"))?;
    for binary in BINARIES {
        let (scratch, monitoring) = (Scratch::new("alerts")?, Monitoring::of(binary)?);
        scratch.write("rules.yaml", monitoring.rules.to_string())?;
        let mut cases = String::new();
        for name in ["common.yaml".to_owned(), format!("{binary}.yaml")] {
            let text = std::fs::read_to_string(repository().join("tests/suites/charts/alerts").join(&name))?;
            output(Command::new(PROMTOOL.path("promtool")?).args(["test", "rules", &scratch.write(&name, &text)?]))?;
            cases += &text;
        }
        for alert in monitoring.alerts("alert") {
            assert!(cases.contains(&format!("alertname=\"{alert}\"")), "no test makes {alert} fire");
            assert!(
                manual.contains(&format!("| `{alert}` |")),
                "docs/operations.md does not say what to do about {alert}"
            );
        }
        let as_rule = |query: &String| json!({"record": "panel", "expr": query.replace("$__rate_interval", "5m")});
        let panels = json!({"groups": [{"name": "panels", "rules": monitoring.panel_queries().iter().map(as_rule).collect::<Vec<_>>()}]});
        let file = scratch.write("panels.yaml", panels.to_string())?;
        output(Command::new(PROMTOOL.path("promtool")?).args(["check", "rules", &file]))?;
    }
    Ok(())
}

/// The series that an expression names, each of which has a selector, and the labels that it selects or groups by.
fn names_in(expression: &str) -> (Vec<&str>, BTreeSet<&str>) {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let before = |mark: &'static str| {
        expression.match_indices(mark).filter_map(move |(at, _)| expression[..at].rsplit(is_separator).next())
    };
    let groups =
        expression.split("by (").skip(1).filter_map(|rest| rest.split(')').next()).flat_map(|list| list.split(", "));
    (before("{").collect(), before("=\"").chain(groups).collect())
}

#[test]
fn every_series_and_label_in_a_rule_or_panel_is_in_a_real_scrape() -> Result<()> {
    let stage = Stage::start(&["--leader-elect"])?;
    stage.play()?;
    // A finished run, for the series that counts those.
    let job =
        "{apiVersion: zelda.io/v1alpha1, kind: ZService, metadata: {name: once}, spec: {kind: Job, image: succeed:1}}";
    stage.host.apply_yaml("default", job)?;
    await_reason(&stage.host, ["ZService", "default", "once"], "Completed")?;

    for (binary, controller) in &stage.controllers {
        let monitoring = Monitoring::of(binary)?;
        let expressions = [monitoring.alerts("expr"), monitoring.panel_queries()].concat();
        assert!(expressions.len() > 16);
        eventually(&format!("the series of {binary}"), || {
            let scrape = controller.metrics()?;
            for expression in &expressions {
                let (series, labels) = names_in(expression);
                ensure!(!series.is_empty(), "{expression} has no selector");
                // Prometheus itself adds `up` and the labels of the target.
                let mut lines = Vec::new();
                for name in series.into_iter().filter(|name| *name != "up") {
                    let before = lines.len();
                    lines.extend(scrape.lines().filter(|line| line.split(['{', ' ']).next() == Some(name)));
                    ensure!(lines.len() > before, "there is no series {name}");
                }
                for label in labels.into_iter().filter(|label| !["job", "namespace", "pod"].contains(label)) {
                    ensure!(
                        lines.iter().any(|line| line.contains(&format!("{label}=\""))),
                        "{expression}: there is no label {label}"
                    );
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}
