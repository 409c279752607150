//! Requests: what counts as gone, what is never overwritten, and what errors may say.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use common::{Api, ApiError, DeleteOptions, Deleted, Discovery, Key, Kind, Patch, Selector};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{Value, json};
use tests::{Fault, Proxy, User, eventually, yaml};

use crate::support::{block_on, cluster, config_map, connect};

fn config_maps(url: &str) -> Result<Api> {
    Ok(connect(url, &User::new_admin()?)?.api(&Kind::of::<ConfigMap>()))
}

#[test]
fn only_the_servers_own_not_found_for_that_object_means_gone() -> Result<()> {
    let (cluster, key) = (cluster()?, Key::new("default", "absent"));
    let proxy = Proxy::start(cluster)?;
    let api = config_maps(proxy.url())?;
    assert!(block_on(api.get(&key))?.is_none());
    assert_eq!(block_on(api.delete(&key, "uid", &DeleteOptions::default()))?, Deleted::AlreadyGone);

    let unserved = api.client().api(&Kind::namespaced("example.com/v1", "Absent", "absents"));
    assert!(block_on(unserved.get(&key)).is_err_and(|error| error.is_not_served()));

    let about_another = json!({"code": 404, "reason": "NotFound", "details": {"name": "other", "kind": "configmaps"}});
    for body in ["<html>hunter2</html>".to_owned(), about_another.to_string(), "{}".to_owned()] {
        proxy.set_rule(move |_| Fault::Answer(404, body.clone()));
        let error = block_on(api.get(&key)).err().context("a proxy's 404 passed for gone")?;
        assert!(!error.to_string().contains("hunter2"));
        assert!(block_on(api.delete(&key, "uid", &DeleteOptions::default())).is_err());
    }
    proxy.set_rule(|_| Fault::Answer(200, r#"{"metadata": {}}"#.to_owned()));
    assert!(block_on(api.list::<Value>(None, &Selector::default())).is_err(), "any JSON passed for an empty list");
    Ok(())
}

#[test]
fn creating_by_apply_never_touches_an_existing_object() -> Result<()> {
    let cluster = cluster()?;
    let (namespace, api) = (cluster.new_namespace("apply")?, config_maps(cluster.url())?);
    let key = Key::new(&namespace, "ours");
    block_on(api.apply_new(&key, &config_map(&namespace, "ours", json!({"a": "1", "b": "2"}))))?;
    block_on(api.patch(&key, Patch::Apply, &config_map(&namespace, "ours", json!({"a": "1"}))))?;
    assert_eq!(cluster.field("ConfigMap", &namespace, "ours", "/data")?, json!({"a": "1"}));

    let theirs = cluster.create(&config_map(&namespace, "theirs", json!({"a": "theirs"})))?;
    let taken =
        block_on(api.apply_new(&Key::new(&namespace, "theirs"), &config_map(&namespace, "theirs", json!({"a": "1"}))));
    assert!(taken.is_err_and(|error| error.is_already_exists()));
    assert_eq!(cluster.get("ConfigMap", &namespace, "theirs")?, theirs);
    Ok(())
}

#[test]
fn writes_pinned_to_a_uid_spare_a_successor() -> Result<()> {
    let cluster = cluster()?;
    let (namespace, api) = (cluster.new_namespace("uid")?, config_maps(cluster.url())?);
    let (key, successor) = (Key::new(&namespace, "a"), cluster.create(&config_map(&namespace, "a", json!({})))?);
    let mut pinned = config_map(&namespace, "a", json!({"a": "1"}));
    pinned["metadata"]["uid"] = "the-predecessor".into();
    for how in [Patch::Merge, Patch::Strategic, Patch::Apply] {
        assert!(block_on(api.patch(&key, how, &pinned)).is_err_and(|error| error.is_conflict()), "{how:?}");
    }
    let delete = |uid: &str| block_on(api.delete(&key, uid, &DeleteOptions::default()));
    assert!(delete("the-predecessor").is_err_and(|error| error.is_conflict()));
    assert!(matches!(delete(""), Err(ApiError::BadRequest(_))));
    let uid = successor["metadata"]["uid"].as_str().context("no UID")?;
    block_on(api.dry_run().delete(&key, uid, &DeleteOptions::default()))?;
    assert_eq!(cluster.get("ConfigMap", &namespace, "a")?, successor);

    assert_eq!(delete(uid)?, Deleted::Accepted);
    assert!(block_on(api.patch(&key, Patch::Apply, &pinned)).is_err(), "a pinned apply created the object");
    assert_eq!(cluster.find("ConfigMap", &namespace, "a")?, None);
    Ok(())
}

#[test]
fn a_refused_secret_is_not_quoted() -> Result<()> {
    let cluster = cluster()?;
    let namespace = cluster.new_namespace("secret")?;
    let api = connect(cluster.url(), &User::new_admin()?)?.api(&Kind::of::<Secret>());
    let stored = cluster.apply_secret(&namespace, "a", "password", "hunter2")?;
    let encoded = stored["data"]["password"].as_str().context("no data")?;
    let patch = json!({"immutable": "not a boolean"});
    let plain = cluster.patch("Secret", &namespace, "a", &patch).err().context("the server accepted it")?;
    assert!(format!("{plain:#}").contains(encoded), "the server no longer quotes the Secret: {plain:#}");

    let error = block_on(api.patch(&Key::new(&namespace, "a"), Patch::Merge, &patch)).err().context("accepted")?;
    assert!(error.is_invalid() && !format!("{error} {error:?}").contains(encoded), "{error:?}");
    Ok(())
}

#[test]
fn requests_have_a_deadline_and_only_throttled_ones_are_repeated() -> Result<()> {
    let (cluster, user) = (cluster()?, User::new_admin()?);
    let (namespace, proxy) = (cluster.new_namespace("retry")?, Proxy::start(cluster)?);
    let client = connect(proxy.url(), &user)?;
    let create = |client: &common::Client| {
        block_on(client.api(&Kind::of::<ConfigMap>()).create(&namespace, &config_map(&namespace, "a", json!({}))))
    };
    proxy.set_rule(|_| Fault::status(504, "Timeout"));
    assert!(create(&client).is_err_and(|error| error.is_unavailable()));
    assert_eq!(proxy.seen().len(), 1);

    let mut faults = vec![Fault::status(429, "TooManyRequests")];
    proxy.set_rule(move |_| faults.pop().unwrap_or(Fault::None));
    create(&client)?;
    assert_eq!(proxy.seen().len(), 3);

    proxy.hang();
    assert!(matches!(create(&client.with_timeout(Duration::from_millis(200))), Err(ApiError::Timeout(_))));

    let host = proxy.url().trim_start_matches("https://");
    let series =
        |code: &str| format!("rest_client_requests_total{{code=\"{code}\",host=\"{host}\",method=\"POST\"}} 1");
    let scrape = common::metrics::render();
    assert!(["504", "429", "201", "<error>"].iter().all(|code| scrape.contains(&series(code))), "{scrape}");
    drop(client);
    assert!(!common::metrics::render().contains(host), "a departed cluster kept its series");

    let request = eventually("the audit entry", || cluster.writes(&user)?.pop().context("none"))?;
    assert_eq!(request.user_agent, format!("test/{} (flotilla)", env!("CARGO_PKG_VERSION")));
    Ok(())
}

#[test]
fn large_lists_arrive_whole_through_compression() -> Result<()> {
    let cluster = cluster()?;
    let namespace = cluster.new_namespace("large")?;
    // The server compresses answers from 128 KiB.
    cluster.create(&config_map(&namespace, "a", json!({"text": "x".repeat(300_000)})))?;
    let listed: Vec<ConfigMap> = block_on(config_maps(cluster.url())?.list(Some(&namespace), &Selector::default()))?;
    assert_eq!(listed.iter().flat_map(|map| &map.data).map(|data| data["text"].len()).collect::<Vec<_>>(), [300_000]);
    Ok(())
}

#[test]
fn discovery_finds_a_kind_that_is_installed_later() -> Result<()> {
    let cluster = cluster()?;
    let discovery = Discovery::new(&connect(cluster.url(), &User::new_admin()?)?);
    let resolve = || block_on(discovery.resolve("late.example.com/v1", "Goose"));
    assert!(resolve().is_err_and(|error| error.is_not_served()));
    cluster.install_crds(&[yaml(
        "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: geese.late.example.com}
spec:
  group: late.example.com
  scope: Cluster
  names: {kind: Goose, plural: geese}
  versions: [{name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object}}}]",
    )?])?;
    eventually("discovery", || {
        let served = resolve()?;
        ensure!(served.kind == Kind::cluster_scoped("late.example.com/v1", "Goose", "geese"));
        ensure!(served.subresources == ["status"]);
        Ok(())
    })
}
