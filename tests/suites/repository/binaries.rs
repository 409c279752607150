//! The shared surface, on each real binary.

use anyhow::{Result, ensure};
use tests::{BINARIES, Binary, Cluster, User, eventually, eventually_eq, output, repository};

fn flags(binary: &str) -> Result<Vec<String>> {
    let help = output(Binary::command(binary)?.arg("--help"))?;
    let words = help.lines().filter_map(|line| line.split_whitespace().next().filter(|_| line.starts_with("      --")));
    Ok(words.map(|word| word.split(['[', '=']).next().unwrap_or(word).to_owned()).collect())
}

#[test]
fn every_binary_has_the_shared_flags_and_every_flag_is_documented() -> Result<()> {
    let read = |page: &str| std::fs::read_to_string(repository().join("docs").join(page));
    let mut shared = flags("fixture")?;
    shared.retain(|flag| !flag.starts_with("--allow"));
    assert!(shared.contains(&"--leader-elect".to_owned()));
    for binary in BINARIES {
        let (flags, manual) = (flags(binary)?, read("operations.md")? + &read(&format!("{binary}.md"))?);
        assert!(shared.iter().all(|flag| flags.contains(flag)), "{binary}");
        for flag in flags {
            assert!(
                ['`', ' ', '='].iter().any(|end| manual.contains(&format!("`{flag}{end}"))),
                "{binary} {flag} is not documented"
            );
        }
        assert_eq!(
            output(Binary::command(binary)?.arg("--version"))?,
            format!("{binary} {}\n", env!("CARGO_PKG_VERSION"))
        );
    }
    Ok(())
}

#[test]
fn every_binary_names_a_missing_crd_heals_and_hands_over() -> Result<()> {
    let cluster = Cluster::start()?;
    let replica = |binary| Binary::spawn(binary, cluster.url(), &User::new_admin()?, &["--leader-elect"]);
    let leading = |replica: &Binary| replica.metric("leader_election_master_status", &[]);
    let named = ["virtualclusters", "resourcebindings", "replicationrules", "zservices"];
    let leaders = BINARIES.into_iter().map(replica).collect::<Result<Vec<_>>>()?;
    for (leader, kind) in leaders.iter().zip(named) {
        eventually(&format!("{kind} to be named"), || {
            let (code, body) = leader.probe("/readyz")?;
            ensure!(code == 500 && body.contains(kind), "{body}");
            ensure!(leader.logs().contains(kind), "the log is silent");
            Ok(())
        })?;
    }
    cluster.install_foreign_crds("karmada")?;
    BINARIES.into_iter().try_for_each(|binary| cluster.install_own_crds(binary))?;

    for (leader, binary) in leaders.iter().zip(BINARIES) {
        leader.wait_until_ready()?;
        eventually_eq("the first to lead", 1.0, || leading(leader))?;
        let standby = replica(binary)?;
        standby.wait_until_ready()?;
        assert_eq!(leading(&standby)?, 0.0, "{binary}");
        assert_eq!(leader.terminate()?.code(), Some(0), "{binary}");
        assert!(leader.logs().contains("released the Lease"), "{binary}");
        eventually_eq("the standby to lead", 1.0, || leading(&standby))?;
    }
    Ok(())
}
