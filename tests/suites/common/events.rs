//! Events reach the server in a form that it accepts, and never hold their sender up.

use anyhow::{Context, Result};
use common::{Event, Key, Kind, Recorder};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::ClusterRole;
use tests::{Proxy, User, eventually, eventually_eq};

use crate::support::{cluster, connect, in_runtime};

fn recorder(url: &str) -> Result<Recorder> {
    let client = connect(url, &User::new_admin()?)?;
    Ok(in_runtime(|| Recorder::new(&client, "tester")))
}

#[test]
fn repeats_are_folded_and_a_changed_message_is_not() -> Result<()> {
    let cluster = cluster()?;
    let (recorder, key) = (recorder(cluster.url())?, Key::new(cluster.new_namespace("events")?, "a"));
    for message in ["one", "one", "one", "two"] {
        recorder.publish(Event::warning(&Kind::of::<ConfigMap>(), &key, "uid", "Broken", message));
    }
    eventually_eq("the Events", ["one", "two"], || {
        let events = cluster.events(&key.namespace, "a")?;
        let mut messages: Vec<_> =
            events.iter().filter_map(|event| event["message"].as_str().map(str::to_owned)).collect();
        messages.sort();
        Ok(messages)
    })
}

#[test]
fn long_text_and_odd_names_are_made_acceptable() -> Result<()> {
    let cluster = cluster()?;
    let key = Key::cluster_scoped(format!("system:Odd:{}", "n".repeat(240)));
    recorder(cluster.url())?.publish(Event::normal(&Kind::of::<ClusterRole>(), &key, "uid", "Done", "é".repeat(5000)));
    let event = eventually("the Event", || cluster.events("default", &key.name)?.pop().context("none"))?;
    assert_eq!(event["message"].as_str().map(str::len), Some(1023));
    assert_eq!((&event["type"], &event["source"]["component"]), (&"Normal".into(), &"tester".into()));
    Ok(())
}

#[test]
fn a_hung_server_costs_events_and_not_the_senders_time() -> Result<()> {
    let proxy = Proxy::start(cluster()?)?;
    proxy.hang();
    let recorder = recorder(proxy.url())?;
    for number in 0..3000 {
        let key = Key::new("default", number.to_string());
        recorder.publish(Event::normal(&Kind::of::<ConfigMap>(), &key, "uid", "Done", ""));
    }
    assert!(common::metrics::render().contains(r#"flotilla_events_total{result="dropped"}"#));
    Ok(())
}
