//! ZServices divided among shards, by namespace and by label.

use anyhow::{Context, Result};
use common::Shard;
use serde_json::json;
use tests::{Shards, User};

use crate::support::{IMAGE, Site, cluster, stays};

fn template(site: &Site, sidecar: &str, rollout: &str) -> Result<()> {
    let template = format!("{{spec: {{containers: [{{name: side, image: '{sidecar}'}}]}}}}");
    site.put("ZRunTemplate", "t", &format!("{{rollout: {{{rollout}}}, template: {template}}}")).map(drop)
}

#[test]
fn each_object_has_one_writer_while_two_shards_become_three() -> Result<()> {
    let site = |shards: [u16; 2]| {
        let fits = |name: &String| [2, 3].map(|count| Shard::of(name, count).index()) == shards;
        let namespace = (0..).map(|number| format!("divided-{number}")).find(fits).context("the names never end")?;
        let site = Site::without_controller(&namespace)?;
        template(&site, "good", "")?;
        Ok(site)
    };
    let sites = [[0, 0], [1, 2]].into_iter().map(site).collect::<Result<Vec<_>>>()?;
    let namespaces = sites.iter().map(|site| site.namespace.as_str()).collect::<Vec<_>>().join(",");
    let three = Shards::from_two_to_three("zservice", cluster()?, &["--namespaces", &namespaces], |round| {
        sites.iter().try_for_each(|site| {
            site.ready_service("web", &format!("{{image: 'app:{round}', runTemplate: t}}"))?;
            site.wait_for_field("Deployment", "web", IMAGE, format!("app:{round}"))?;
            site.wait_for_field("ZRunTemplate", "t", "/status/updated", 1)
        })
    })?;
    assert_eq!(three.writers()?[&format!("deployments/{}/web", sites[1].namespace)], 2);
    Ok(())
}

#[test]
fn selectors_share_one_rollout_and_a_relabelled_service_keeps_its_children() -> Result<()> {
    let site = Site::without_controller(&cluster()?.new_namespace("selectors")?)?;
    let start = |selector| site.spawn(&User::new_admin()?, &["--watch-label-selector", selector]);
    let (rest, moved) = (start("!shard")?, start("shard=b")?);
    template(&site, "good", "maxInFlight: 1")?;
    site.ready_service("a", "{image: app, runTemplate: t}")?;
    site.ready_service("b", "{image: app, runTemplate: t}")?;
    let deployment = site.field("Deployment", "b", "/metadata/uid")?;
    site.patch("ZService", "b", "{metadata: {labels: {shard: b}}}")?;
    // A later change in the same watch shows that the old controller has seen the label.
    site.ready_service("a", "{image: 'app:2', runTemplate: t}")?;
    let earlier = [site.cluster.wait_until_quiet(&rest.user)?.len(), site.cluster.writes(&moved.user)?.len()];

    // The failure of one controller's service halts the other's.
    template(&site, "crash", "maxInFlight: 1, timeout: 1s")?;
    let halted = site.wait_for_condition("ZRunTemplate", "t", "Stalled", "RolloutHalted")?;
    assert_eq!((&halted["status"]["services"], &halted["status"]["failedServices"]), (&json!(2), &json!(["a"])));
    site.wait_for_lag("b", "RolloutHalted")?;
    let sidecar = "/spec/template/spec/containers/1/image";
    stays("good", || site.field("Deployment", "b", sidecar))?;

    template(&site, "better", "maxInFlight: 1")?;
    site.wait_for_field("Deployment", "b", sidecar, "better")?;
    site.wait_for_field("ZRunTemplate", "t", "/status/updated", 2)?;
    assert_eq!(site.field("Deployment", "b", "/metadata/uid")?, deployment);
    for (controller, earlier, not_its) in [(&rest, earlier[0], ["b", "b"]), (&moved, earlier[1], ["a", "t"])] {
        let writes = site.cluster.writes(&controller.user)?;
        assert!(writes[earlier..].iter().all(|write| !not_its.contains(&write.name.as_str())), "{writes:?}");
    }
    Ok(())
}
