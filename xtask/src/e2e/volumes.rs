//! A default storage class for a cluster that has none, with a stock of folders on one node.

use anyhow::Result;
use serde_json::json;
use tests::scenes::await_field;

use super::site::Site;

/// The class, the namespace of the pod that makes the folders, and the start of the volumes' names.
pub(super) const STORAGE: &str = "flotilla-e2e-storage";
const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
const STOCK: [&str; 3] = ["a", "b", "c"];

pub(super) fn provide(site: &Site) -> Result<()> {
    let classes = site.cluster.list("StorageClass", "")?;
    if classes.iter().any(|class| class["metadata"]["annotations"][IS_DEFAULT] == "true") {
        return Ok(());
    }
    let folder = format!("/var/lib/{STORAGE}/{}", site.tag);
    site.cluster.ensure_namespace(STORAGE)?;
    site.cluster.wait_for("ServiceAccount", STORAGE, "default")?;
    site.cluster.create(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": STORAGE, "name": "mkdir"}, "spec": {
            "restartPolicy": "Never",
            "volumes": [{"name": "node", "hostPath": {"path": folder, "type": "DirectoryOrCreate"}}],
            "containers": [{
                "name": "mkdir", "image": site.busybox(), "command": ["mkdir"], "args": STOCK, "workingDir": "/node",
                "volumeMounts": [{"name": "node", "mountPath": "/node"}],
            }],
        }}),
    )?;
    let pod = await_field(&site.cluster, ["Pod", STORAGE, "mkdir"], "/status/phase", "Succeeded")?;
    let node = site.cluster.get("Node", "", pod["spec"]["nodeName"].as_str().unwrap_or_default())?;
    let hostname = "kubernetes.io/hostname";
    let on_node = json!({"matchExpressions": [{"key": hostname, "operator": "In", "values": [node["metadata"]["labels"][hostname]]}]});
    let labels = json!({STORAGE: site.tag});
    site.cluster.create(&json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
        "metadata": {"name": STORAGE, "labels": labels, "annotations": {IS_DEFAULT: "true"}},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    }))?;
    for name in STOCK {
        let metadata = json!({"name": format!("{STORAGE}-{name}"), "labels": labels});
        site.cluster.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": {
            "storageClassName": STORAGE, "capacity": {"storage": "5Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": format!("{folder}/{name}")}, "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        }}))?;
    }
    Ok(())
}

/// Removes what this run provided, if anything.
pub(super) fn remove(site: &Site) -> Result<()> {
    for kind in ["PersistentVolume", "StorageClass"] {
        for object in site.cluster.select(kind, "", &format!("{STORAGE}={}", site.tag))? {
            site.cluster.delete(kind, "", object["metadata"]["name"].as_str().unwrap_or_default())?;
        }
    }
    Ok(())
}
