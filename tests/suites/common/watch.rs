//! Watches and caches through outages, bad objects and restored servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use common::{ApiError, Cache, Key, Kind, Origin, Patch, Watch};
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tests::{Cluster, Fault, Proxy, User, consistently, eventually, eventually_eq};

use crate::support::{block_on, cluster, config_map, connect, in_runtime};

#[derive(Deserialize)]
struct Painted {
    data: Paint,
}

#[derive(Deserialize)]
struct Paint {
    color: String,
}

/// A cache of ConfigMaps' colors, and a log of its changes.
struct Colors {
    cache: Cache<String>,
    changes: Arc<Mutex<Vec<String>>>,
}

impl Colors {
    fn watch(url: &str, namespaces: &[&str], adjust: impl FnOnce(Watch<String>) -> Watch<String>) -> Result<Self> {
        let (client, changes) = (connect(url, &User::new_admin()?)?, Arc::<Mutex<Vec<_>>>::default());
        let log = changes.clone();
        let watch = Watch::new(&client, &Kind::of::<ConfigMap>(), |map: Painted| map.data.color)
            .namespaces(namespaces)
            .index("color", |object| object.valid().cloned())
            .on_change(move |change| {
                let [old, new] = [change.old, change.new]
                    .map(|side| side.map_or("-", |side| side.valid().map_or("?", |color| color)));
                log.lock().push(format!("{:?} {} {old}>{new}", change.origin, change.object().key.name));
            });
        Ok(Self { cache: in_runtime(|| adjust(watch).start()), changes })
    }

    /// Waits for exactly these changes since the last call, in any order.
    fn expect(&self, expected: &[&str]) -> Result<()> {
        eventually_eq("the changes", expected, || {
            let mut changes = self.changes.lock().clone();
            changes.sort();
            Ok(changes)
        })?;
        self.changes.lock().clear();
        Ok(())
    }

    fn wait_until_stale(&self) -> Result<ApiError> {
        let error = eventually("an error", || self.cache.state().error.context("there is none"))?;
        ensure!(!self.cache.is_synced());
        Ok(error)
    }
}

fn paint(cluster: &Cluster, namespace: &str, name: &str, color: &str) -> Result<()> {
    cluster.apply(&config_map(namespace, name, json!({"color": color}))).map(drop)
}

#[test]
fn a_relist_reports_what_happened_during_an_outage() -> Result<()> {
    let cluster = cluster()?;
    let (namespace, proxy) = (&cluster.new_namespace("outage")?, Proxy::start(cluster)?);
    ["edited", "gone", "reborn", "same"].into_iter().try_for_each(|name| paint(cluster, namespace, name, "red"))?;
    let colors = Colors::watch(proxy.url(), &[namespace], |watch| watch.page_size(3))?;
    colors.expect(&[
        "InitialList edited ->red",
        "InitialList gone ->red",
        "InitialList reborn ->red",
        "InitialList same ->red",
    ])?;

    proxy.go_down();
    colors.wait_until_stale()?;
    paint(cluster, namespace, "edited", "blue")?;
    cluster.delete("ConfigMap", namespace, "gone")?;
    cluster.delete("ConfigMap", namespace, "reborn")?;
    paint(cluster, namespace, "reborn", "red")?;
    assert_eq!(colors.cache.count(), 4);

    proxy.heal();
    colors.expect(&["Relist edited red>blue", "Relist gone red>-", "Relist reborn ->red", "Relist reborn red>-"])?;
    assert!(colors.cache.is_synced());
    assert_eq!([colors.cache.by_index("color", "red").len(), colors.cache.by_index("color", "blue").len()], [2, 1]);
    Ok(())
}

#[test]
fn half_a_list_changes_nothing() -> Result<()> {
    let cluster = cluster()?;
    let (namespace, proxy) = (&cluster.new_namespace("half")?, Proxy::start(cluster)?);
    ["a", "b"].into_iter().try_for_each(|name| paint(cluster, namespace, name, "red"))?;
    let colors = Colors::watch(proxy.url(), &[namespace], |watch| watch.page_size(1))?;
    colors.expect(&["InitialList a ->red", "InitialList b ->red"])?;

    let cut_short = r#"{"kind": "ConfigMapList", "metadata": {"resourceVersion": "9"}, "items": ["#;
    proxy.set_rule(|seen| {
        if seen.path.contains("continue=") { Fault::Answer(200, cut_short.to_owned()) } else { Fault::None }
    });
    proxy.cut();
    eventually("the broken page", || {
        ensure!(matches!(colors.cache.state().error, Some(ApiError::Decode(_))));
        Ok(())
    })?;
    assert_eq!((colors.cache.count(), colors.changes.lock().len()), (2, 0));
    Ok(())
}

#[test]
fn an_object_that_does_not_decode_is_present_and_holds_no_other_back() -> Result<()> {
    let cluster = cluster()?;
    let namespace = &cluster.new_namespace("invalid")?;
    cluster.apply(&config_map(namespace, "bad", json!({"colour": "red"})))?;
    paint(cluster, namespace, "good", "red")?;
    let colors = Colors::watch(cluster.url(), &[namespace], |watch| watch)?;
    colors.expect(&["InitialList bad ->?", "InitialList good ->red"])?;
    let bad = colors.cache.get(&Key::new(namespace, "bad")).context("it looks deleted")?;
    assert_eq!(
        bad.value.as_ref().map_err(|invalid| invalid.error.to_string()),
        Err("data lacks the field `color`".into())
    );

    cluster.apply(&config_map(namespace, "good", json!({"colour": "red"})))?;
    paint(cluster, namespace, "bad", "blue")?;
    colors.expect(&["Event bad ?>blue", "Event good red>?"])
}

#[test]
fn a_silent_connection_is_replaced_and_a_renewed_one_loses_nothing() -> Result<()> {
    let cluster = cluster()?;
    let (namespace, proxy) = (&cluster.new_namespace("silent")?, Proxy::start(cluster)?);
    let colors = Colors::watch(proxy.url(), &[namespace], |watch| watch.renew_after(Duration::from_secs(2)))?;
    eventually("a renewal", || {
        ensure!(proxy.seen().iter().filter(|seen| seen.is_watch()).count() > 1);
        Ok(())
    })?;
    paint(cluster, namespace, "a", "red")?;
    colors.expect(&["Event a ->red"])?;

    proxy.stall_watches("");
    paint(cluster, namespace, "a", "blue")?;
    colors.expect(&["Relist a red>blue"])
}

#[test]
fn our_own_write_is_visible_before_its_event_which_is_then_an_echo() -> Result<()> {
    let cluster = cluster()?;
    let (namespace, proxy) = (&cluster.new_namespace("echo")?, Proxy::start(cluster)?);
    paint(cluster, namespace, "a", "red")?;
    let colors = Colors::watch(proxy.url(), &[namespace], |watch| watch)?;
    colors.expect(&["InitialList a ->red"])?;

    proxy.stall_watches("");
    paint(cluster, namespace, "a", "green")?;
    let (api, key) =
        (connect(cluster.url(), &User::new_admin()?)?.api(&Kind::of::<ConfigMap>()), Key::new(namespace, "a"));
    colors.cache.record(&block_on(api.patch(&key, Patch::Merge, &json!({"data": {"color": "blue"}})))?)?;
    assert_eq!(colors.cache.get(&key).context("gone")?.value, Ok("blue".to_owned()));
    proxy.heal();
    colors.expect(&[&format!("{:?} a green>blue", Origin::Echo), "Event a red>green"])
}

#[test]
fn a_cache_is_synced_only_when_every_namespace_is_verified_and_within_its_limit() -> Result<()> {
    let cluster = cluster()?;
    let (one, other, proxy) = (&cluster.new_namespace("one")?, cluster.new_namespace("other")?, Proxy::start(cluster)?);
    paint(cluster, one, "a", "red")?;
    let refused = other.clone();
    proxy.set_rule(move |seen| {
        if seen.is_watch() && seen.path.contains(&refused) { Fault::status(403, "Forbidden") } else { Fault::None }
    });
    let trusted = Arc::new(AtomicBool::new(true));
    let verdict = trusted.clone();
    let verify = move || {
        std::future::ready(verdict.load(Ordering::SeqCst).then_some(()).ok_or(ApiError::Unverified("no".into())))
    };
    let colors = Colors::watch(proxy.url(), &[one, &other], |watch| watch.verify(verify).max_objects(1))?;
    colors.expect(&["InitialList a ->red"])?;
    assert!(colors.wait_until_stale()?.is_forbidden() && !colors.cache.is_listed());
    proxy.heal();
    eventually_eq("the cache to be synced", true, || Ok(colors.cache.is_synced()))?;

    paint(cluster, one, "b", "red")?;
    assert!(matches!(colors.wait_until_stale()?, ApiError::TooLarge(_)));
    trusted.store(false, Ordering::SeqCst);
    ["a", "b"].into_iter().try_for_each(|name| cluster.delete("ConfigMap", one, name).map(drop))?;
    eventually_eq("the refusal", Some(ApiError::Unverified("no".into())), || Ok(colors.cache.state().error))?;
    assert_eq!(colors.cache.count(), 1, "a list from an unverified server was believed");
    Ok(())
}

#[test]
fn dropping_a_cache_stops_its_watch_and_its_readers_know() -> Result<()> {
    let cluster = cluster()?;
    let namespace = &cluster.new_namespace("dropped")?;
    let colors = Colors::watch(cluster.url(), &[namespace], |watch| watch)?;
    block_on(colors.cache.listed());
    let reader = colors.cache.reader();
    drop(colors);
    eventually_eq("the reader to go stale", false, || Ok(reader.is_synced()))?;
    paint(cluster, namespace, "a", "red")?;
    consistently(Duration::from_millis(500), "nothing arrives", || {
        ensure!(reader.count() == 0);
        Ok(())
    })
}

#[test]
fn a_server_restored_from_a_backup_is_followed() -> Result<()> {
    let cluster = Cluster::start()?;
    let namespace = &cluster.new_namespace("restore")?;
    paint(&cluster, namespace, "a", "red")?;
    let backup = cluster.backup()?;
    // Puts the cache's version well ahead of any that the restored server reaches during the test.
    (0..100).try_for_each(|shade| paint(&cluster, namespace, "a", &format!("grey{shade}")))?;
    paint(&cluster, namespace, "b", "red")?;
    let colors = Colors::watch(cluster.url(), &[namespace], |watch| watch)?;
    colors.expect(&["InitialList a ->grey99", "InitialList b ->red"])?;

    cluster.restore(&backup)?;
    colors.expect(&["Relist a grey99>red", "Relist b red>-"])?;
    paint(&cluster, namespace, "a", "blue")?;
    colors.expect(&["Event a red>blue"])
}
