//! A tenant that sends too much costs only itself.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tests::{Fault, condition, eventually_within};

use crate::world::{World, text};

#[test]
fn a_huge_pod_or_a_hostile_server_holds_up_nobody_else() -> Result<()> {
    let world = World::new("")?;
    world.syncer.cap(512)?;
    let container = json!({"name": "app", "image": "app:1", "args": vec!["a"; 60_000]});
    let metadata = json!({"namespace": world.ns, "name": "huge"});
    let huge = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}});
    world.cluster.create(&huge)?;
    let refusal = world.event("huge", "Unsupported")?;
    assert!(text(&refusal["message"]).contains("more than 50000 keys and values"), "{refusal}");
    world.pod("small")?;
    world.copy("Pod", "small")?;
    assert_eq!(world.find_copy("Pod", "huge")?, None);

    let neighbour = world.neighbour("")?;
    // Objects that do not decode escape --max-tenant-cache.
    let metadata = json!({"name": "a", "annotations": {"a": "a".repeat(1 << 20)}});
    let items = json!([{"metadata": metadata, "data": 1}]).to_string();
    let mut pages = 0;
    world.proxy.set_rule(move |seen| {
        if !seen.path.starts_with("/api/v1/configmaps?") {
            return Fault::None;
        }
        pages += 1;
        Fault::Answer(200, format!(r#"{{"kind": "List", "metadata": {{"continue": "{pages}"}}, "items": {items}}}"#))
    });
    world.proxy.cut();
    neighbour.pod("web")?;
    neighbour.copy("Pod", "web")?;
    eventually_within(Duration::from_secs(600), "the tenant to be refused", || {
        world.syncer.ensure_running()?;
        let declared = world.declared()?;
        let message = text(&condition(&declared, "Ready")["message"]);
        ensure!(message.contains("more than 128 MiB of configmaps"), "{message}");
        Ok(())
    })?;
    assert!(world.find_copy("Pod", "small")?.is_some());
    neighbour.ready()
}
