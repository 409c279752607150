//! Tenants divided among shards.

use anyhow::{Context, Result};
use common::{Shard, hash::name_hash};
use serde_json::json;
use tests::{Binary, Shards, condition, eventually_eq};

use crate::world::{Tenant, TenantCluster, World, force, host};

/// A name that puts a tenant in these shards of two and of three.
fn name_in(home: &str, shards: [u16; 2]) -> Result<String> {
    let fits = |name: &String| [2, 3].map(|count| Shard::of(&name_hash(&[home, name]), count).index()) == shards;
    (0..).map(|number| format!("tenant-{number}")).find(fits).context("the names never end")
}

#[test]
fn each_tenant_has_one_writer_and_keeps_its_pods_while_the_number_of_shards_changes() -> Result<()> {
    let home = host()?.new_namespace("home")?;
    let tenant = |shards| {
        let tenant = Tenant::new(&home, &name_in(&home, shards)?, TenantCluster::lease()?, "divided")?;
        tenant.declare("").map(|()| tenant)
    };
    let tenants = [[0, 0], [1, 2]].into_iter().map(tenant).collect::<Result<Vec<_>>>()?;
    let three = Shards::from_two_to_three("pod-syncer", host()?, &["--namespaces", &home], |round| {
        tenants.iter().try_for_each(|tenant| {
            let name = format!("web-{round}");
            tenant.pod(&name)?;
            tenant.copy("Pod", &name)?;
            tenant.ready()
        })
    })?;
    for tenant in &tenants {
        assert_eq!(tenant.live_host_pods()?.len(), 3);
        assert!(tenant.cluster.writes(&tenant.user)?.iter().all(|write| write.verb != "delete"));
    }
    assert!(three.members[1].metric("flotilla_pod_syncer_tenant_ready", &[]).is_err(), "it has no tenant");

    // What users do while no shard runs is the only difference that the next ones make.
    three.stop()?;
    let kept = |tenant: &Tenant| Ok([tenant.copy("Pod", "web-2")?, tenant.copy("Pod", "web-3")?]);
    let before = tenants.iter().map(kept).collect::<Result<Vec<_>>>()?;
    for tenant in &tenants {
        tenant.cluster.delete_with("Pod", &tenant.ns, "web-1", &force())?;
        tenant.pod("web-4")?;
    }
    let two = Shards::start("pod-syncer", host()?, &home, 2, &["--namespaces", &home])?;
    tenants.iter().try_for_each(|tenant| tenant.copy("Pod", "web-4").and(tenant.copy_gone("Pod", "web-1")))?;
    two.wait_until_quiet()?;
    two.writers()?;
    assert_eq!(tenants.iter().map(kept).collect::<Result<Vec<_>>>()?, before);
    Ok(())
}

#[test]
fn a_second_virtual_cluster_for_one_cluster_waits_though_it_is_in_another_shard() -> Result<()> {
    let (host, home) = (host()?, host()?.new_namespace("home")?);
    // Of two that are created within a second, the first name wins.
    let mut names = [name_in(&home, [0, 0])?, name_in(&home, [1, 1])?];
    names.sort();
    let [first, second] = &names;
    let tenant = Tenant::new(&home, first, TenantCluster::own(&[])?, "twice")?;
    let _two = Shards::start("pod-syncer", host, &home, 2, &["--namespaces", &home])?;
    tenant.declare("")?;
    tenant.pod("web")?;
    tenant.copy("Pod", "web")?;

    let (metadata, spec) = (json!({"namespace": home, "name": second}), tenant.declared()?["spec"].take());
    let twin =
        json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "VirtualCluster", "metadata": metadata, "spec": spec});
    host.create(&twin)?;
    let reason = || Ok(condition(&host.get("VirtualCluster", &home, second)?, "Ready")["reason"].clone());
    eventually_eq("the reason", json!("DuplicateTenant"), reason)?;
    let its_own = format!("flotilla.dev/tenant={}", name_hash(&[&home, second]));
    for kind in ["Pod", "ServiceAccount"] {
        assert!(host.select(kind, &home, &its_own)?.is_empty(), "it made a {kind}");
    }

    // Paused, so that the first could not put back a finalizer that the second took with it.
    let wants = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}";
    tenant.apply(&format!("{{kind: PersistentVolumeClaim, metadata: {{name: data}}, spec: {{{wants}}}}}"))?;
    tenant.copy("PersistentVolumeClaim", "data")?;
    tenant.configure(json!({"paused": true}))?;
    host.delete("VirtualCluster", &home, second)?;
    host.wait_until_gone("VirtualCluster", &home, second)?;
    let finalizers = tenant.get("PersistentVolumeClaim", "data")?["metadata"]["finalizers"].to_string();
    assert!(finalizers.contains("flotilla.dev/claim"), "{finalizers}");

    host.create(&twin)?;
    eventually_eq("the reason", json!("DuplicateTenant"), reason)?;
    host.delete("VirtualCluster", &home, first)?;
    eventually_eq("the reason", json!("Synced"), reason)
}

#[test]
fn a_relabelled_tenant_moves_with_its_pods() -> Result<()> {
    let world = World::with_flags("", &["--watch-label-selector=!shard"])?;
    let other =
        Binary::start("pod-syncer", world.host, &["--namespaces", &world.home, "--watch-label-selector=shard"])?;
    world.pod("before")?;
    let before = world.copy("Pod", "before")?;
    world.settle()?;
    world.edit(json!({"metadata": {"labels": {"shard": "b"}}}))?;
    let serves = |syncer: &Binary| syncer.metric("flotilla_pod_syncer_tenant_ready", &[]).ok();
    eventually_eq("the move", (None, Some(1.0)), || Ok((serves(&world.syncer), serves(&other))))?;
    world.pod("later")?;
    world.copy("Pod", "later")?;
    assert!(world.live_host_pods()?.contains(&before["metadata"]["uid"]));
    let old_writes = world.host.writes(&world.syncer.user)?;
    assert!(old_writes.iter().all(|write| write.verb != "delete" && write.name != world.host_name("later")));
    Ok(())
}
