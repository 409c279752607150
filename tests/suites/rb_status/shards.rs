//! Bindings divided among shards.

use anyhow::{Context, Result, ensure};
use common::Shard;
use serde_json::{Value, json};
use tests::{Binary, Proxy, Shards, eventually};

use crate::world::{App, World, running, stays, workload_spec};

/// The first name for which `fits` accepts the permanent ID.
fn name_with(world: &World, fits: impl Fn(&str) -> bool) -> Result<String> {
    let mut names = (0..).map(|number| format!("app-{number}"));
    names.find(|name| fits(&world.app("apps/v1", "Deployment", name).id())).context("the names never end")
}

#[test]
fn each_binding_and_template_has_one_writer_while_two_shards_become_three() -> Result<()> {
    let world = World::new()?;
    let deploy = |shards: [u16; 2]| {
        let name = name_with(&world, |id| [2, 3].map(|count| Shard::of(id, count).index()) == shards)?;
        world.deployment(&name, &[0, 10])
    };
    let apps = [[0, 0], [1, 1], [0, 2], [1, 2]].into_iter().map(deploy).collect::<Result<Vec<App>>>()?;
    let three = Shards::from_two_to_three("rb-status", world.cluster, &["--namespaces", &world.namespace], |round| {
        apps.iter().try_for_each(|app| app.report("m1", &running(round)))?;
        apps.iter().try_for_each(|app| app.expect("/replicas", json!(10 + round)))
    })?;
    assert_eq!(
        three.writes()?.iter().filter(|write| write.code == 200).count(),
        2 * apps.len(),
        "only the last change needed writes"
    );
    Ok(())
}

#[test]
fn a_template_that_was_left_out_of_the_cache_is_found_when_its_binding_arrives() -> Result<()> {
    let world = World::new()?;
    let _shard =
        Binary::start("rb-status", world.cluster, &["--namespaces", &world.namespace, "--shards=2", "--shard=0"])?;
    let is_ours = |id: &str| Shard::of(id, 2).index() == 0;
    let early = world.deployment(&name_with(&world, is_ours)?, &[1])?;
    early.expect("/replicas", json!(1))?;
    let late = world.app("apps/v1", "Deployment", &name_with(&world, |id| is_ours(id) && id != early.id())?);
    late.create(workload_spec())?;
    // Its repair shows that the watch has passed the new template.
    early.patch_status(json!({"replicas": 9}))?;
    early.expect("/replicas", json!(1))?;
    late.add_work("m1", &running(2))?;
    late.bind(&["m1"], json!({}))?;
    late.expect("/replicas", json!(2))
}

#[test]
fn a_binding_that_moves_under_a_write_is_left_to_its_new_shard() -> Result<()> {
    let world = World::new()?;
    let shard_of = |id: &str| Shard::of(id, 2).index();
    let app = world.deployment(&name_with(&world, |id| shard_of(id) == 0)?, &[1])?;
    let other_id = (0..).map(|number| format!("{}-{number}", app.id())).find(|id| shard_of(id) == 1);
    let proxy = Proxy::start(world.cluster)?;
    let shard = world.start_behind(&proxy, &["--shards=2", "--shard=0", "--max-retry-delay=200ms"])?;
    app.expect("/replicas", json!(1))?;

    proxy.stall_watches("/resourcebindings");
    app.patch_binding(json!({"metadata": {"labels": {app.id_label(): other_id}}}))?;
    let items: Value = app.binding_status("/aggregatedStatus")?;
    app.report("m1", &running(2))?;
    eventually("the conflict", || {
        ensure!(world.cluster.writes(&shard.user)?.iter().any(|write| write.code == 409), "there is none");
        Ok(())
    })?;
    stays("the items", items, || app.binding_status("/aggregatedStatus"))
}
