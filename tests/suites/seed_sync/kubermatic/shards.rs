//! Seeds divided among shards, by their namespace.

use anyhow::Result;
use common::Shard;
use tests::Shards;

use super::*;
use crate::clusters::east;

#[test]
fn only_the_shard_of_its_namespace_works_on_a_seed() -> Result<()> {
    let (installation, cluster) = (Installation::new("divided")?, east()?);
    let Installation { master, ns } = &installation;
    let two = Shards::start("seed-sync", master, ns, 2, &["--mode=kubermatic", "--namespaces", ns])?;
    two.wait_until_leading()?;
    installation.add_seed("east", cluster)?;
    cluster.wait_for(SEED, ns, "east")?;
    two.wait_until_quiet()?;
    let owner = usize::from(Shard::of(ns, 2).index());
    assert_eq!(two.writers()?.into_values().collect::<Vec<_>>(), [owner]);
    assert!(master.requests(&two.members[1 - owner].user)?.iter().all(|request| request.name != "east"));
    Ok(())
}
