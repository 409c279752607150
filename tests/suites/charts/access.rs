//! What pod-syncer's chart does for tenants' DNS and kubelet API.

use anyhow::Result;
use serde_json::{Value, json};

use crate::helm::{Release, only};

fn render(values: Value) -> Result<Vec<Value>> {
    Release::of("pod-syncer", "system").render(&values)
}

#[test]
fn each_shard_advertises_its_own_pods_and_the_policy_admits_their_ports() -> Result<()> {
    let ports = json!({"first": 2000, "last": 2009});
    let objects = render(json!({"shards": 2, "networkPolicy": {"enabled": true}, "access": {"ports": ports}}))?;
    let deployments: Vec<&Value> = objects.iter().filter(|object| object["kind"] == "Deployment").collect();
    assert_eq!(deployments.len(), 2);
    for deployment in deployments {
        let labels = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let labels: Vec<String> =
            labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default())).collect();
        let container = deployment["spec"]["template"]["spec"]["containers"][0].to_string();
        let selector = format!("\"--replica-selector={}\"", labels.join(","));
        for expected in [&selector, "--tenant-ports=2000-2009", "FLOTILLA_ADVERTISE_ADDRESS", "preStop"] {
            assert!(container.contains(expected), "{expected} in {container}");
        }
    }
    let range = ["UDP", "TCP"].map(|protocol| json!({"protocol": protocol, "port": 2000, "endPort": 2009}));
    assert_eq!(only(&objects, "NetworkPolicy")?["spec"]["ingress"][1], json!({"ports": range}));
    Ok(())
}

#[test]
fn switched_off_it_advertises_nothing_and_may_enter_no_pod() -> Result<()> {
    for enabled in [true, false] {
        let text = Value::from(render(json!({"access": {"enabled": enabled}}))?).to_string();
        assert_eq!(["pods/exec", "FLOTILLA_ADVERTISE_ADDRESS"].map(|word| text.contains(word)), [enabled; 2]);
    }
    Ok(())
}
