//! A tenant's volume claims, and stand-ins for the host's provisioner and for both sides' protection controllers.

use anyhow::Result;
use serde_json::{Value, json};
use tests::json::{is_terminating, name_of, uid_of};

use crate::chaos::oracle::pod_syncer::{CLAIM, VOLUME, on_host, stand_in};
use crate::chaos::oracle::{Place, work_of};
use crate::chaos::plot::Plot;
use crate::chaos::rig::Site;

/// Makes the claim, or gives it a new label.
pub(super) fn write(plot: &mut Plot<'_>, name: &str) -> Result<()> {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let labels = json!({"edition": plot.serial().to_string()});
    plot.apply(&plot.place(plot.remote, CLAIM, name), json!({"metadata": {"labels": labels}, "spec": spec})).map(drop)
}

pub(super) fn delete(plot: &mut Plot<'_>, name: &str) -> Result<()> {
    let place = plot.place(plot.remote, CLAIM, name);
    let Some(claim) = plot.find(&place)? else { return Ok(()) };
    plot.ledger.release([on_host(plot, CLAIM, "", name), stand_in(plot, &claim)]);
    plot.delete(&place)?;
    tend(plot)
}

/// A claim whose copy a restore has lost gets no other, so its user starts afresh.
pub(super) fn delete_lost(plot: &mut Plot<'_>) -> Result<()> {
    for claim in plot.list(plot.remote, CLAIM)? {
        let copy = plot.find(&on_host(plot, CLAIM, "", name_of(&claim)))?;
        if copy.is_none_or(|copy| work_of(&copy) != uid_of(&claim) || is_terminating(&copy)) {
            delete(plot, name_of(&claim))?;
        }
    }
    Ok(())
}

pub(super) fn tend(plot: &mut Plot<'_>) -> Result<()> {
    for (site, kind) in [(plot.remote, CLAIM), (plot.remote, VOLUME), (Site::Home, CLAIM)] {
        for object in plot.list(site, kind)? {
            let place = plot.place(site, kind, name_of(&object));
            if is_terminating(&object) {
                plot.lift_builtin_finalizers(&place, &object)?;
            } else if site == Site::Home && object["status"]["phase"] != "Bound" {
                provision(plot, &place, &object)?;
            }
        }
    }
    Ok(())
}

/// A second disk for one tenant's claim counts as running twice.
fn provision(plot: &mut Plot<'_>, place: &Place, copy: &Value) -> Result<()> {
    let (name, size) = (format!("disk-{}", uid_of(copy)), json!({"storage": "1Gi"}));
    let spec = json!({
        "capacity": size, "accessModes": ["ReadWriteOnce"], "csi": {"driver": "example.com", "volumeHandle": name},
        "claimRef": {"namespace": place.namespace, "name": place.name, "uid": uid_of(copy)},
    });
    plot.apply(&plot.place(Site::Home, VOLUME, &name).within(""), json!({"spec": spec}))?;
    let unchanged = |object: &Value| json!({"resourceVersion": object["metadata"]["resourceVersion"]});
    let binding = json!({"metadata": unchanged(copy), "spec": {"volumeName": name}});
    let Some(bound) = plot.patch(place, &binding)? else { return Ok(()) };
    let status = json!({"phase": "Bound", "capacity": size, "accessModes": ["ReadWriteOnce"]});
    if plot.patch(&place.status(), &json!({"metadata": unchanged(&bound), "status": status}))?.is_some() {
        plot.ledger.note_start(work_of(copy), uid_of(copy));
    }
    Ok(())
}
