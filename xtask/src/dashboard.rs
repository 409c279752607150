//! Grafana dashboards, from the short panel lists in `charts/_source`.

use serde_json::{Value, json};

const COLUMNS: usize = 3;
const SELECTOR: &str = r#"namespace="$namespace",job="$job""#;

pub(crate) fn dashboard(binary: &str, panels: &[Value]) -> Value {
    let variable = |label: &str, narrowed: &str| {
        let query = format!(r#"label_values(flotilla_build_info{{program="{binary}"{narrowed}}}, {label})"#);
        json!({"name": label, "type": "query", "datasource": source(), "query": query, "refresh": 2})
    };
    json!({
        "uid": format!("flotilla-{binary}"), "title": format!("Flotilla / {binary}"), "tags": ["flotilla"],
        "schemaVersion": 39, "refresh": "30s", "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": [
            {"name": "datasource", "type": "datasource", "query": "prometheus"},
            variable("namespace", ""),
            variable("job", r#",namespace="$namespace""#),
        ]},
        "panels": panels.iter().enumerate().map(panel).collect::<Vec<_>>(),
    })
}

fn source() -> Value {
    json!({"type": "prometheus", "uid": "${datasource}"})
}

fn panel((position, panel): (usize, &Value)) -> Value {
    let target = |((legend, expression), id): ((&String, &Value), char)| {
        let expression = expression.as_str().unwrap_or_default().replace("$release", SELECTOR);
        json!({"refId": id, "legendFormat": legend, "expr": expression})
    };
    let width = 24 / COLUMNS;
    json!({
        "id": position + 1, "type": "timeseries", "title": panel["title"], "datasource": source(),
        "gridPos": {"x": position % COLUMNS * width, "y": position / COLUMNS * 8, "w": width, "h": 8},
        "fieldConfig": {"defaults": {"unit": panel["unit"].as_str().unwrap_or("short"), "min": 0}, "overrides": []},
        "targets": panel["queries"].as_object().into_iter().flatten().zip('A'..).map(target).collect::<Vec<_>>(),
    })
}
