//! Pins what is stored in clusters. A fact that is added passes; one that is changed, narrowed or removed fails.

use anyhow::{Context, Result, ensure};
use common::hash::name_hash;
use serde_json::{Value, json};
use tests::{BINARIES, User, eventually, repository};

use super::fleet::{Fleet, Objects};
use super::release::Release;
use super::surface::{Surface, fields, items, losses, text};

const REFRESH: &str = "FLOTILLA_REFRESH_SNAPSHOTS";
/// Marks whose values hold a time or a process's identity. Only their presence is pinned.
const VARYING: [&str; 4] =
    ["flotilla.dev/shard-1", "flotilla.dev/token-issued", "flotilla.dev/token-refresh", "zelda.io/last-run"];
/// What later reconciles read back, or what cannot be changed without replacing the object.
const PARTS: [&str; 8] = [
    "/metadata/finalizers",
    "/spec/selector",
    "/spec/template/metadata/labels",
    "/status/tenantID",
    "/status/inventory",
    "/status/inputs",
    "/status/revision",
    "/status/run/name",
];

/// Compares with a file in `xtask/snapshots`, which has a name and a JSON value on each line.
fn check(file: &str, now: &Surface) -> Result<()> {
    let path = repository().join("xtask/snapshots").join(file);
    if std::env::var_os(REFRESH).is_some() {
        std::fs::write(&path, now.iter().map(|(name, fact)| format!("{name}\t{fact}\n")).collect::<String>())?;
    }
    let read = |line: &str| {
        let (name, fact) = line.split_once('\t').with_context(|| format!("{file} has a line without a tab: {line}"))?;
        Ok((name.to_owned(), serde_json::from_str(fact)?))
    };
    let pinned = std::fs::read_to_string(&path)?.lines().map(read).collect::<Result<Surface>>()?;
    ensure!(!pinned.is_empty(), "{file} pins nothing");
    let lost = losses(&pinned, now).join("\n");
    ensure!(lost.is_empty(), "this breaks what clusters already hold:\n{lost}\nIf that is meant, run with {REFRESH}=1");
    Ok(())
}

/// The names, marks and managers of every object that a controller wrote.
fn stored_formats(objects: &Objects) -> Result<Surface> {
    let mut all = Surface::new();
    for (name, object) in objects {
        let metadata = &object["metadata"];
        let mut managers: Vec<_> =
            items(&metadata["managedFields"]).iter().map(|entry| text(&entry["manager"])).collect();
        managers.retain(|manager| manager.starts_with("flotilla-"));
        managers.dedup();
        if managers.is_empty() {
            continue;
        }
        all.insert(format!("{name} managers"), json!({"offers": managers}));
        for (key, value) in fields(&metadata["labels"]).chain(fields(&metadata["annotations"])) {
            if ["flotilla.dev/", "zelda.io/", "managed-by"].iter().any(|ours| key.contains(ours)) {
                all.insert(format!("{name} {key}"), stable_part(text(&object["kind"]), key, text(value))?);
            }
        }
        let saved = (object["kind"] == "ControllerRevision").then_some("/data");
        for part in PARTS.into_iter().chain(saved) {
            all.extend(object.pointer(part).map(|value| (format!("{name} {part}"), json!({"is": value}))));
        }
    }
    let mut all = json!(all).to_string();
    for (varying, stable) in objects.iter().flat_map(|(name, object)| stand_ins(name, object)) {
        all = all.replace(&varying, &stable);
    }
    Ok(serde_json::from_str(&all)?)
}

/// What every run has in common of a mark's value.
fn stable_part(kind: &str, key: &str, value: &str) -> Result<Value> {
    Ok(match (kind, key) {
        _ if VARYING.contains(&key) => json!({}),
        // These digests cover the owner's UID.
        ("Deployment" | "Service", "zelda.io/hash") => json!({"length": value.len()}),
        ("Pod", "flotilla.dev/applied") => {
            let applied: Value = serde_json::from_str(value)?;
            // So does that of the volumes, through the name of the token's Secret.
            let parts = fields(&applied["pod"]).filter(|(part, _)| *part != "volumes");
            json!({"offers": parts.map(|part| json!(part)).collect::<Value>()})
        }
        _ => json!({"is": value}),
    })
}

/// Replacements for a UID and for the hashes of it. A hash that is computed in another way stays, and so fails.
fn stand_ins(name: &str, object: &Value) -> Vec<(String, String)> {
    let [uid, namespace, own] = ["uid", "namespace", "name"].map(|field| text(&object["metadata"][field]));
    let derived = |purpose: &str| {
        let hash = name_hash(&[&name_hash(&["team-a", "dev"]), &format!("{purpose}/{uid}"), namespace, own]);
        (hash, format!("<hash of {purpose}>"))
    };
    let owner = (format!("-{:.8}-", name_hash(&[uid])), "-<hash of owner>-".to_owned());
    vec![(uid.to_owned(), format!("<UID of {name}>")), owner, derived("token"), derived("env")]
}

#[test]
fn crd_schemas_only_widen() -> Result<()> {
    let release = Release::current()?;
    let crds = BINARIES.into_iter().map(|binary| release.crds(binary)).collect::<Result<Vec<_>>>()?;
    check("crds.tsv", &crds.into_iter().flatten().collect())
}

#[test]
fn names_marks_leases_and_revisions_keep_their_form() -> Result<()> {
    let (fleet, release, user) = (Fleet::start()?, Release::current()?, User::new_admin()?);
    BINARIES.into_iter().try_for_each(|binary| fleet.host.install_own_crds(binary))?;
    let run = |binary: &str, flags: &[&str]| fleet.run(&release.program(binary), binary, &user, flags);
    let controllers = BINARIES.into_iter().map(|binary| run(binary, &[])).collect::<Result<Vec<_>>>()?;
    // These have no work, and are here for the names of their Leases.
    let _selective = run("zservice", &["--watch-label-selector=tier=a", "--namespaces=default"])?;
    let _shard = run("zservice", &["--shards=2", "--shard=1", "--leader-election-id=sharded", "--namespaces=default"])?;
    let _node = fleet.fill()?;
    if std::env::var_os(REFRESH).is_some() {
        fleet.settle(&controllers, &user)?;
    }
    eventually("the pinned formats", || check("formats.tsv", &stored_formats(&fleet.objects()?)?))
}
