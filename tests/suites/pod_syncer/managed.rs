//! For tests of kinds that controllers look after: real controller managers on both sides, and checks that they share.

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tests::{Cluster, Request, eventually_eq};

use crate::world::{Tenant, TenantCluster, World, apply_in, host, name_of};

const VOLUMES_AND_BUDGETS: &str = "persistentvolume-binder,pvc-protection,pv-protection,disruption";

/// Starts those controllers on the shared host. They touch nothing that other tests make.
pub(crate) fn manage_host() -> Result<()> {
    static STARTED: Mutex<bool> = Mutex::new(false);
    let mut started = STARTED.lock();
    if !*started {
        apply_in(host()?, "default", "{kind: ServiceAccount, metadata: {name: default}}")?;
        start(host()?, VOLUMES_AND_BUDGETS)?;
        *started = true;
    }
    Ok(())
}

fn start(cluster: &Cluster, controllers: &str) -> Result<()> {
    cluster.start_controller_manager(&[&format!("--controllers={controllers}"), "--pvclaimbinder-sync-period=1s"])
}

pub(crate) fn manage_tenant(cluster: &Cluster) -> Result<()> {
    start(cluster, &format!("{VOLUMES_AND_BUDGETS},serviceaccount,namespace,replicaset,ephemeral-volume"))
}

/// A tenant that has yet to be declared, with controllers on both sides.
pub(crate) fn managed_world() -> Result<World> {
    manage_host()?;
    let world = World::undeclared(TenantCluster::own(&[])?, &[])?;
    manage_tenant(&world.cluster)?;
    Ok(world)
}

pub(crate) fn uid(object: &Value) -> &str {
    crate::world::text(&object["metadata"]["uid"])
}

impl Tenant {
    /// Waits for the status to count this many `synced`, `refused` and `held` objects of a kind.
    pub(crate) fn counts(&self, plural: &str, [synced, refused, held]: [u32; 3]) -> Result<()> {
        let expected = json!({"synced": synced, "refused": refused, "held": held});
        eventually_eq(&format!("the counts of {plural}"), expected, || {
            Ok(self.declared()?["status"]["counts"][plural].take())
        })
    }

    /// Records a host Event about a copy, and waits for it in the tenant.
    pub(crate) fn relays_events(&self, kind: &str, name: &str) -> Result<()> {
        let (copy, original) = (self.copy(kind, name)?, self.get(kind, name)?);
        let about = |object: &Value| {
            let Value::Object(metadata) = &object["metadata"] else { return Value::Null };
            json!({
                "apiVersion": object["apiVersion"], "kind": object["kind"],
                "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"],
            })
        };
        self.host.create(&json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": self.home, "name": uid(&copy)},
            "involvedObject": about(&copy), "reason": "Noticed", "type": "Normal", "message": format!("saw {}", name_of(&copy)),
        }))?;
        let event = self.event(name, "Noticed")?;
        ensure!(
            event["involvedObject"] == about(&original) && event["message"] == format!("saw {name}"),
            "it is {event}"
        );
        Ok(())
    }
}

impl World {
    /// Checks that writes stop, and that another process finds nothing to write.
    pub(crate) fn rests_across_a_restart(&mut self) -> Result<()> {
        // The host's binder repeats its Events about a waiting claim, and each new count is passed on.
        let is_recount = |write: &Request| write.resource == "events" && write.verb == "patch";
        let mut before = self.settle_apart_from(is_recount)?;
        let on_host = self.host.writes(&self.syncer.user)?;
        before.retain(|write| !on_host.contains(write));
        self.restart(|_| Ok(()))?;
        self.syncing()?;
        let after = self.settle_apart_from(is_recount)?;
        ensure!(
            after == before,
            "it wrote {:?}",
            after.iter().filter(|write| !before.contains(write)).collect::<Vec<_>>()
        );
        Ok(())
    }
}
