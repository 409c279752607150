//! The value `shards`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::{BINARIES, Binary, eventually};

use crate::helm::{Release, only};
use crate::rights::{account, cluster};

fn selects(selector: &Value, deployment: &Value) -> bool {
    let labels = &deployment["spec"]["template"]["metadata"]["labels"];
    selector.as_object().is_some_and(|terms| terms.iter().all(|(label, value)| labels[label] == *value))
}

#[test]
fn what_belongs_to_a_shard_selects_its_pods_only_and_the_rest_selects_all() -> Result<()> {
    let on = json!({"enabled": true});
    let values = json!({
        "shards": 3, "replicaCount": 2, "networkPolicy": on, "monitoring": {"serviceMonitor": on},
        "fullnameOverride": "app", "podLabels": {"flotilla.dev/shard": "mine"},
    });
    for binary in BINARIES {
        let objects = Release::of(binary, "a").render(&values)?;
        let all = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
        let selected = |selector: &Value| -> Vec<_> {
            all("Deployment").filter(|one| selects(selector, one)).map(|one| one["metadata"]["name"].clone()).collect()
        };
        let names = ["app-0-of-3", "app-1-of-3", "app-2-of-3"];
        for (kind, selector) in [
            ("Deployment", "/spec/selector"),
            ("Deployment", "/spec/template/spec/topologySpreadConstraints/0/labelSelector"),
            ("PodDisruptionBudget", "/spec/selector"),
        ] {
            let each = all(kind).map(|object| Some(selected(&object.pointer(selector)?["matchLabels"])));
            assert_eq!(each.flatten().collect::<Vec<_>>(), names.map(|name| [name]), "{binary} {kind}");
        }
        assert_eq!(selected(&only(&objects, "Service")?["spec"]["selector"]), names);
        assert_eq!(selected(&only(&objects, "NetworkPolicy")?["spec"]["podSelector"]["matchLabels"]), names);
    }
    Ok(())
}

#[test]
fn one_shard_keeps_the_plain_name_and_selector_and_bad_counts_are_refused() -> Result<()> {
    let objects = Release::of("zservice", "a").render(&json!({}))?;
    let deployment = only(&objects, "Deployment")?;
    assert_eq!(deployment["metadata"]["name"], "zservice");
    assert_eq!(
        deployment["spec"]["selector"],
        json!({"matchLabels": {"app.kubernetes.io/name": "zservice", "app.kubernetes.io/instance": "zservice"}})
    );
    assert!(!deployment.to_string().contains("shard"));

    for values in [json!({"shards": 0}), json!({"shards": 65}), json!({"shards": 2, "mode": "oneTenant"})] {
        let refusal = Release::of("pod-syncer", "a").render(&values).err().context("it was accepted")?;
        assert!(format!("{refusal:#}").contains("shards"), "{refusal:#}");
    }
    Ok(())
}

/// As in a cluster, the old pods outlive the upgrade, which has already changed their rights.
#[test]
fn an_upgrade_to_another_count_replaces_the_deployments_and_the_new_pods_are_ready_while_they_wait() -> Result<()> {
    let cluster = cluster()?;
    let release = Release::of("zservice", &cluster.new_namespace("shards")?);
    let namespace = release.namespace.as_str();
    let mut old: Vec<Binary> = Vec::new();
    for count in [1, 2, 1] {
        release.deploy(cluster, &json!({"shards": count, "namespaces": [namespace], "crds": {"enabled": false}}))?;
        let start = |deployment: &Value| {
            let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().context("no args")?;
            let mut all = vec!["--leader-elect", "--leader-election-namespace", namespace];
            // Expiry must not hide a handover that fails.
            all.extend(["--leader-election-lease-duration=1h", "--leader-election-renew-deadline=50m"]);
            all.extend(args.iter().filter_map(Value::as_str));
            Binary::spawn("zservice", cluster.url(), &account(cluster, namespace, "zservice")?, &all)
        };
        let new = cluster.list("Deployment", namespace)?.iter().map(start).collect::<Result<Vec<_>>>()?;
        assert_eq!(new.len(), count);
        new.iter().try_for_each(Binary::wait_until_ready)?;
        let leads = |pod: &Binary| pod.logs().contains(r#""msg":"leading""#);
        assert!(old.is_empty() || !new.iter().any(leads));
        old.iter().try_for_each(|pod| pod.terminate().map(drop))?;
        eventually("the new pods to lead", || {
            ensure!(new.iter().all(leads), "one does not");
            Ok(())
        })?;
        old = new;
    }
    Ok(())
}
