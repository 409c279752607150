//! What a remote cluster's server may send.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use common::{Cache, Client, Discovery, Key, Kind, KubeconfigPolicy, Selector, Watch};
use serde_json::{Value, json};
use tests::{Binary, User, condition, eventually_eq, eventually_within};

use crate::rogue::{Rogue, added, compression_bomb, endless_line, object, page, stream, text};
use crate::support::{TOKIO, alias_bomb, cluster, dense_list};

/// Reaching a limit takes megabytes, which an unoptimised build on a busy machine reads slowly.
const PATIENCE: Duration = Duration::from_secs(600);

fn widgets() -> Kind {
    Kind::cluster_scoped("example.com/v1", "Widget", "widgets")
}

fn connect(rogue: &Rogue) -> Result<Client> {
    let _entered = TOKIO.enter();
    let config = KubeconfigPolicy::default().load(User::harness().kubeconfig(&rogue.url).as_bytes())?;
    Ok(Client::new(config, "rogue", "test")?.remote().with_timeout(Duration::from_secs(300)))
}

fn watch(rogue: &Rogue, adjust: impl FnOnce(Watch<Value>) -> Watch<Value>) -> Result<Cache<Value>> {
    let (client, _entered) = (connect(rogue)?, TOKIO.enter());
    Ok(adjust(Watch::new(&client, &widgets(), |object: Value| object)).start())
}

fn failure_of(cache: &Cache<Value>) -> Result<String> {
    eventually_within(PATIENCE, "the watch to fail", || Ok(cache.state().error.context("it has not")?.to_string()))
}

/// A list without end, each page of which has these items.
fn endless_pages(items: String) -> Result<Rogue> {
    let pages = AtomicUsize::new(0);
    Rogue::start(move |_| page(&items, &pages.fetch_add(1, Relaxed).to_string()))
}

#[test]
fn an_answer_is_bounded_before_and_after_unpacking_and_decoding() -> Result<()> {
    let get = |rogue: Rogue| {
        let answer = TOKIO.block_on(connect(&rogue)?.api(&widgets()).get_as::<Value>(&Key::cluster_scoped("a")));
        answer.err().context("it was accepted")
    };
    for (rogue, cause) in [
        (Rogue::start(|_| stream(endless_line()))?, "more than 16 MiB in one answer"),
        (Rogue::start(|_| compression_bomb())?, "more than 16 MiB in one answer"),
        (Rogue::start(|_| text(dense_list(200_000)))?, "more than 500000 keys and values"),
        (Rogue::start(|_| text("[".repeat(100_000)))?, "nested too deeply"),
    ] {
        let error = get(rogue)?.to_string();
        assert!(error.contains(cause), "{error}");
    }

    let (long, causes) = ("x".repeat(100_000), vec![json!({"message": "a"}); 50_000]);
    let refusal = json!({"code": 422, "reason": long, "message": long, "details": {"name": long, "causes": causes}});
    let error = get(Rogue::start(move |_| {
        let mut answer = text(refusal.to_string());
        *answer.status_mut() = http::StatusCode::UNPROCESSABLE_ENTITY;
        answer
    })?)?;
    assert!(error.is_invalid() && format!("{error:?}").len() < 20_000);
    Ok(())
}

#[test]
fn a_list_that_does_not_end_is_given_up() -> Result<()> {
    for (rogue, cause) in [
        (Rogue::start(|_| page(&object("a", 1, "0"), "again"))?, "names itself as the next one"),
        (endless_pages(String::new())?, "more than 1000 empty pages in a row"),
        (Rogue::start(|_| page(&vec!["0"; 250_001].join(","), ""))?, "more than 250000 objects in one page"),
    ] {
        let live = TOKIO.block_on(connect(&rogue)?.api(&widgets()).list::<Value>(None, &Selector::default()));
        let cache = watch(&rogue, |watch| watch)?;
        for error in [live.err().context("it was accepted")?.to_string(), failure_of(&cache)?] {
            assert!(error.contains(cause), "{error}");
        }
        assert!(!cache.is_listed());
    }

    let rogue = endless_pages(object("a", 1, &json!(vec![0; 100_000]).to_string()))?;
    let live = TOKIO.block_on(connect(&rogue)?.api(&widgets()).list::<Value>(None, &Selector::default()));
    assert!(live.is_err_and(|error| error.to_string().contains("1000000 keys and values in a list of widgets")));
    Ok(())
}

#[test]
fn a_cache_goes_stale_instead_of_growing() -> Result<()> {
    let long_names = endless_pages(object(&"a".repeat(1 << 20), 1, "0"))?;
    assert!(
        failure_of(&watch(&long_names, |watch| watch.max_bytes(2 << 20, |_| 0))?)?
            .contains("more than 2 MiB of widgets")
    );

    let ever_more = Rogue::watching(|| (0..).map(|n| added(&object(&n.to_string(), n, "0"))))?;
    let cache = watch(&ever_more, |watch| watch.max_bytes(10 << 20, |_| 1 << 20))?;
    assert!(failure_of(&cache)?.contains("more than 10 MiB of widgets") && cache.count() < 10);

    let one_line = Rogue::watching(endless_line)?;
    assert!(failure_of(&watch(&one_line, |watch| watch)?)?.contains("more than 16 MiB in one event"));
    Ok(())
}

#[test]
fn an_oversized_object_is_unreadable_but_present_and_the_next_is_read() -> Result<()> {
    let objects =
        [("dense", dense_list(200_000)), ("deep", "[".repeat(9000) + &"]".repeat(9000)), ("fine", "0".into())];
    let events = objects.map(|(name, data)| added(&object(name, 2, &data)));
    let rogue = Rogue::watching(move || events.clone().into_iter())?;
    let cache = watch(&rogue, |watch| watch)?;
    let get = |name: &str| cache.get(&Key::cluster_scoped(name)).context("it looks deleted");
    assert!(eventually_within(PATIENCE, "the last object", || get("fine"))?.valid().is_some());
    for (name, cause) in [("dense", "more than 500000 keys and values"), ("deep", "nested too deeply")] {
        let invalid = get(name)?.value.clone().err().context("it was decoded")?;
        assert!(invalid.error.to_string().contains(cause), "{}", invalid.error);
        assert_eq!(json!(invalid.meta.labels), json!({"a": "b"}), "its marks were lost");
    }
    Ok(())
}

#[test]
fn an_event_is_judged_whole_though_its_metadata_comes_first() -> Result<()> {
    let watch_with = |rest: &'static str| {
        let start = r#"{"kind":"Widget","metadata":{"name":"a","uid":"a","resourceVersion":"2","managedFields":[]}"#;
        let rogue = Rogue::watching(move || [added(&format!("{start}{rest}"))].into_iter())?;
        watch(&rogue, |watch| watch).map(|cache| (rogue, cache))
    };
    let (_rogue, cache) = watch_with(r#"},"later":{}"#)?;
    eventually_eq("a readable object", Some(true), || Ok(cache.all().pop().map(|object| object.value.is_ok())))?;
    let (_rogue, cache) = watch_with(r#","data":{"#)?;
    assert!(failure_of(&cache)?.contains("is not a watch event") && cache.count() == 0);
    Ok(())
}

/// A slow machine only makes the flood slower still.
#[test]
fn a_flood_of_events_is_slowed_and_none_is_lost() -> Result<()> {
    const EVENTS: usize = 49_152;
    let bookmark = r#"{"type":"BOOKMARK","object":{"metadata":{}}}"#;
    let flood = bytes::Bytes::from(format!("{bookmark}\n").repeat(EVENTS));
    let rogue = Rogue::watching(move || [flood.clone(), added(&object("last", 2, "0"))].into_iter())?;
    let (began, cache) = (Instant::now(), watch(&rogue, |watch| watch)?);
    eventually_within(PATIENCE, "the last event", || cache.get(&Key::cluster_scoped("last")).context("it is late"))?;
    assert!(began.elapsed() >= Duration::from_millis(1900), "two thirds are the burst, and the rest takes 2 s");
    Ok(())
}

#[test]
fn discovery_does_not_multiply_what_it_is_sent() -> Result<()> {
    let resource =
        |name: &str| json!({"name": name, "singularName": "", "namespaced": false, "kind": "Widget", "verbs": []});
    let resources = [vec![resource("widgets"); 3], vec![resource("widgets/status"), resource("widgetsets/scale")]];
    let listing = json!({"groupVersion": "example.com/v1", "resources": resources.concat()}).to_string();
    let rogue = Rogue::start(move |_| text(listing.clone()))?;
    let served = TOKIO.block_on(Discovery::new(&connect(&rogue)?).resolve("example.com/v1", "Widget"))?;
    assert_eq!(served.subresources, ["status"]);
    Ok(())
}

#[test]
fn hostile_spokes_are_named_while_a_good_one_is_served() -> Result<()> {
    let cluster = cluster()?;
    let namespace = &cluster.new_namespace("spokes")?;
    let controller = Binary::start("seed-sync", cluster, &["--namespaces", namespace])?;
    controller.cap(256)?;
    let version = r#"{"gitVersion": "v1"}"#;
    let dense = bytes::Bytes::from(dense_list(600_000));
    let rogues = [
        Rogue::start(|_| compression_bomb())?,
        Rogue::start(move |path| if path == "/version" { text(version) } else { text(dense.clone()) })?,
    ];
    let kubeconfig = |url: &str| User::harness().kubeconfig(url);
    let spokes = [
        ("bomb", kubeconfig(&rogues[0].url), "more than 16 MiB in one answer"),
        ("dense", kubeconfig(&rogues[1].url), "more than 500000 keys and values"),
        ("aliases", alias_bomb(), "too large once its YAML aliases are written out"),
        ("maps", dense_list(100_000), "more than 50000 keys and values"),
        ("deep", "- ".repeat(100_000), "nested more than 24 deep"),
    ];
    let declare = |name: &str, kubeconfig: &str| {
        cluster.apply_secret(namespace, name, "kubeconfig", kubeconfig)?;
        let (metadata, spec) =
            (json!({"namespace": namespace, "name": name}), json!({"kubeconfigSecretRef": {"name": name}}));
        cluster.create(
            &json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "SpokeCluster", "metadata": metadata, "spec": spec}),
        )
    };
    let ready = |name: &str| {
        controller.ensure_running()?;
        anyhow::Ok(condition(&cluster.get("SpokeCluster", namespace, name)?, "Ready").clone())
    };
    for (name, kubeconfig, cause) in &spokes {
        declare(name, kubeconfig)?;
        eventually_within(PATIENCE, &format!("the refusal of {name}"), || {
            let ready: Value = ready(name)?;
            ensure!(ready["status"] == "False" && ready["message"].to_string().contains(cause), "{ready}");
            Ok(())
        })?;
    }
    let good = tests::Cluster::start()?;
    declare("good", &kubeconfig(good.url()))?;
    eventually_eq("the good spoke", json!("True"), || Ok(ready("good")?["status"].clone()))
}
