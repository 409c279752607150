//! What the values mean, and which are refused.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::BINARIES;

use crate::helm::{Release, only};

fn refusal(binary: &str, values: &Value) -> Result<String> {
    Ok(format!(
        "{:#}",
        Release::of(binary, "a").render(values).err().with_context(|| format!("{values} was accepted"))?
    ))
}

#[test]
fn mistakes_are_refused_by_name() -> Result<()> {
    for binary in BINARIES {
        assert!(refusal(binary, &json!({"replicas": 2}))?.contains("replicas"));
        Release::of(binary, "a").render(&json!({"global": {"anything": 1}}))?;
    }
    let on = json!({"enabled": true});
    for (binary, values, named) in [
        ("zservice", json!({"image": {"pullpolicy": "Always"}}), "pullpolicy"),
        ("zservice", json!({"log": {"level": "loud"}}), "level"),
        ("zservice", json!({"namespaces": ["a,b"]}), "namespaces"),
        ("zservice", json!({"podDisruptionBudget": {"maxUnavailable": 0}}), "maxUnavailable"),
        ("zservice", json!({"monitoring": {"serviceMonitor": on, "podMonitor": on}}), "enable one"),
        ("rb-status", json!({"templateKinds": ["*"]}), "templateKinds"),
        ("seed-sync", json!({"namespaces": ["a"], "kubermaticNamespace": "b"}), "kubermaticNamespace"),
        ("pod-syncer", json!({"mode": "oneTenant"}), "oneTenant.namespace"),
        ("pod-syncer", json!({"mode": "oneTenant", "oneTenant": {"namespace": "b"}}), "set namespaces to [b]"),
    ] {
        let refusal = refusal(binary, &values)?;
        assert!(refusal.contains(named), "{refusal}");
    }
    Ok(())
}

#[test]
fn users_text_reaches_the_container_unchanged_and_a_digest_wins() -> Result<()> {
    let (selector, flag, digest) = ("a in (b,c),!d", "--context=x: {{ y }} #z", format!("sha256:{}", "0".repeat(64)));
    let image = json!({"repository": "example.com/z", "tag": "1", "digest": digest});
    let objects = Release::of("zservice", "a")
        .render(&json!({"watchLabelSelector": selector, "extraArgs": [flag], "image": image}))?;
    let container = &only(&objects, "Deployment")?["spec"]["template"]["spec"]["containers"][0];
    let args = container["args"].as_array().context("no args")?;
    assert!(args.contains(&format!("--watch-label-selector={selector}").into()));
    assert_eq!(args.last(), Some(&flag.into()));
    assert_eq!(container["image"], format!("example.com/z@{digest}"));
    Ok(())
}

#[test]
fn with_a_kubeconfig_nothing_is_granted_or_defined_in_the_pods_own_cluster() -> Result<()> {
    for binary in BINARIES {
        let objects = Release::of(binary, "a").render(&json!({"kubeconfig": {"secretName": "remote"}}))?;
        let mut kinds: Vec<_> = objects.iter().filter_map(|object| object["kind"].as_str()).collect();
        kinds.sort_unstable();
        assert_eq!(kinds, ["Deployment", "ServiceAccount"]);
        let pod = &only(&objects, "Deployment")?["spec"]["template"]["spec"];
        assert_eq!(
            (&pod["automountServiceAccountToken"], &pod["volumes"][0]["secret"]["secretName"]),
            (&json!(false), &json!("remote"))
        );
    }
    Ok(())
}
