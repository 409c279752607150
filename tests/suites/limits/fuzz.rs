//! Fuzz targets in which a real API server is the judge.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use common::Selector;
use common::quantity::Quantity;
use fuzzer::{Target, outline};
use serde_json::{Value, json};

use crate::support::cluster;

#[test]
fn quantities_on_a_server() -> Result<()> {
    let samples = &["500m", "1.5Gi", "2", "12e6", "+.1n", "8Ei", "0.000000001E"];
    let words = &[".", "+", "e", "E", "i", "Ki", "Ei", "n", "k", "T", "1", "1024", "e-9"];
    let mut accepted = BTreeMap::new();
    Target { samples, words, runs: 2000 }.run_on_text(|text| {
        // The server takes minutes over a huge exponent, and beyond 1000E it has no suffix and prints a wrong number.
        let has_long_exponent = text.split_once(['e', 'E']).is_some_and(|(_, exponent)| exponent.len() > 3);
        let quantity =
            text.parse::<Quantity>().ok().filter(|quantity| quantity.to_f64() < 1e20 && !has_long_exponent)?;
        if !quantity.is_negative() {
            accepted.insert(text.to_owned(), quantity);
        }
        Some((outline(text), quantity.to_string().len()))
    });
    let (cluster, accepted) = (cluster()?, Vec::from_iter(accepted));
    for batch in accepted.chunks(500) {
        // A volume's size is kept as it is, where a container's resources are rounded to thousandths.
        let volume = |(n, size): (usize, &str)| json!({"name": format!("v{n}"), "emptyDir": {"sizeLimit": size}});
        let volumes: Value = batch.iter().map(|(text, _)| text.as_str()).enumerate().map(volume).collect();
        let spec = json!({"containers": [{"name": "a", "image": "a"}], "volumes": volumes});
        let template = json!({"metadata": {"name": "a"}, "template": {"spec": spec}});
        let path = "/api/v1/namespaces/default/podtemplates?dryRun=All";
        let stored = cluster.request("POST", path, Some(("application/json", &template)))?;
        for (n, (text, ours)) in batch.iter().enumerate() {
            let theirs = stored["template"]["spec"]["volumes"][n]["emptyDir"]["sizeLimit"].as_str().context("lost")?;
            assert_eq!(theirs.parse().as_ref(), Ok(ours), "the server reads {text} as {theirs}");
        }
    }
    Ok(())
}

#[test]
fn selectors_on_a_server() -> Result<()> {
    let cluster = cluster()?;
    let namespace = &cluster.new_namespace("selectors")?;
    let label_sets =
        [json!({}), json!({"a": "x"}), json!({"a": "", "b": "y"}), json!({"a": "in", "in": "x", "b": "x"})];
    for (n, labels) in label_sets.iter().enumerate() {
        let metadata = json!({"namespace": namespace, "name": format!("n{n}"), "labels": labels});
        cluster.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))?;
    }
    let samples = &["a=x", "a in (x, y),!b", "a==,b notin (x)", "a != x, b"];
    let words = &[",", "=", "!=", "!", "(", ")", " in ", " notin ", "in", "notin", "a", "b", "x", "y"];
    let mut accepted = BTreeSet::new();
    Target { samples, words, runs: 400 }.run_on_text(|text| {
        let printed = text.parse::<Selector>().ok()?.to_string();
        accepted.insert(printed.clone());
        Some(outline(&printed))
    });
    for text in accepted {
        let selector: Selector = text.parse()?;
        let labels_of = |map: &Value| serde_json::from_value(map.clone()).unwrap_or_default();
        let ours: Vec<_> = label_sets.iter().map(labels_of).filter(|labels| selector.matches(labels)).collect();
        let theirs = cluster.select("ConfigMap", namespace, &text).with_context(|| format!("selecting {text:?}"))?;
        assert_eq!(ours, Vec::from_iter(theirs.iter().map(|map| labels_of(&map["metadata"]["labels"]))), "{text}");
    }
    Ok(())
}
