//! Kubeconfigs, outages and the independence of spokes.

use anyhow::Result;
use serde_json::json;
use tests::{Fault, Scratch};

use super::*;
use crate::clusters::{A_WHILE, east, event, holds, west};

#[test]
fn each_fault_of_a_kubeconfig_has_its_reason_and_heals() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("kubeconfig")?, east()?);
    let (user, secret) = (User::new_admin()?, "east-kubeconfig");
    let controller = fleet.start()?;
    let says = |reason, text| fleet.wait_for(SPOKE, "east", reason, text);
    fleet.declare_spoke("east", json!({}))?;
    says("SecretMissing", secret)?;
    fleet.hub.apply_secret(&fleet.ns, secret, "other", "x")?;
    says("KeyMissing", "value or kubeconfig")?;
    fleet.set_kubeconfig("east", &format!("users: [{{token: {}", user.token))?;
    says("KubeconfigInvalid", secret)?;
    fleet.set_kubeconfig("east", &User { token: "expired".into(), ..user.clone() }.kubeconfig(spoke.url()))?;
    says("Unauthorized", "")?;

    fleet.hub.apply_secret(&fleet.ns, secret, "kubeconfig", &user.kubeconfig(spoke.url()))?;
    let status = says("Connected", "")?;
    assert_eq!(status["clusterID"], spoke.field("Namespace", "", "kube-system", "/metadata/uid")?);
    assert_eq!(status["serverVersion"], spoke.request("GET", "/version", None)?["gitVersion"]);
    fleet.declare_spoke("east", json!({"kubeconfigSecretRef": {"key": "value"}}))?;
    says("KeyMissing", "")?;
    fleet.declare_spoke("east", json!({}))?;
    says("Connected", "")?;
    fleet.hub.delete("Secret", &fleet.ns, secret)?;
    says("SecretMissing", "")?;
    assert!(!controller.logs().contains(&user.token));
    Ok(())
}

#[test]
fn a_kubeconfig_may_run_a_program_or_name_a_server_only_as_the_flags_allow() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("policy")?, east()?);
    let (user, folder) = (User::new_admin()?, Scratch::new("plugin")?);
    let (ran, version) = (folder.path().join("ran"), "client.authentication.k8s.io/v1");
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": user.token}});
    let script = folder.write("plugin.sh", format!("touch '{}'\necho '{credential}'\n", ran.display()))?;
    let with_user = |name: &str, credentials: Value| {
        let mut kubeconfig = user.kubeconfig_value(spoke.url());
        kubeconfig["users"][0]["user"] = credentials;
        fleet.declare_spoke(name, json!({}))?;
        fleet.set_kubeconfig(name, &kubeconfig.to_string())
    };
    with_user("program", json!({"exec": {"apiVersion": version, "command": "/bin/sh", "args": [script]}}))?;
    with_user("file", json!({"tokenFile": folder.write("token", &user.token)?}))?;
    let unlisted = fleet.add_proxied_spoke("unlisted", spoke, json!({}))?;
    let servers = format!("--allowed-servers={}", spoke.url().trim_start_matches("https://"));

    let controller = fleet.start_with(fleet.hub.url(), &[&servers])?;
    for (name, field) in [("program", "exec"), ("file", "tokenFile"), ("unlisted", "server")] {
        fleet.wait_for(SPOKE, name, "KubeconfigRefused", field)?;
    }
    assert!(!ran.exists() && unlisted.seen().is_empty() && spoke.requests(&user)?.is_empty());

    controller.kill()?;
    let _controller = fleet.start_with(fleet.hub.url(), &[&servers, "--allow-exec=/bin/sh"])?;
    fleet.wait_for(SPOKE, "program", "Connected", "").map(drop)
}

#[test]
fn new_credentials_are_used_at_once_and_status_does_not_flicker() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("rotation")?, east()?);
    let old = fleet.add_spoke("east", spoke)?;
    let controller = fleet.synced(json!({}))?;
    let (on_hub, by_old) = (fleet.hub.wait_until_quiet(&controller.user)?, spoke.writes(&old)?);

    let new = User::new_admin()?;
    fleet.set_kubeconfig("east", &new.kubeconfig(spoke.url()))?;
    eventually("a new watch", || holds(spoke.requests(&new)?.iter().any(|request| request.verb == "watch")))?;
    assert_eq!(fleet.hub.wait_until_quiet(&controller.user)?, on_hub);
    fleet.share("a", "2")?;
    fleet.wait_for_value(spoke, "a", "2")?;
    assert_eq!((spoke.wait_until_quiet(&new)?.len(), spoke.writes(&old)?), (1, by_old));
    Ok(())
}

#[test]
fn a_401_has_the_secret_read_again_although_its_watch_lags() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("expired")?, east()?);
    let to_hub = Proxy::start(fleet.hub)?;
    fleet.declare_spoke("east", json!({}))?;
    fleet.set_kubeconfig("east", &User { name: "nobody".into(), token: "expired".into() }.kubeconfig(spoke.url()))?;
    let _controller = fleet.start_with(to_hub.url(), &[])?;
    fleet.wait_for(SPOKE, "east", "Unauthorized", "")?;
    to_hub.stall_watches("/secrets");
    fleet.set_kubeconfig("east", &User::new_admin()?.kubeconfig(spoke.url()))?;
    fleet.wait_for(SPOKE, "east", "Connected", "").map(drop)
}

#[test]
fn a_hanging_spoke_delays_no_other_gets_four_writes_at_most_and_catches_up() -> Result<()> {
    let (fleet, slow, healthy) = (Fleet::new("hang")?, east()?, west()?);
    let proxy = fleet.add_proxied_spoke("east", slow, json!({}))?;
    fleet.add_spoke("west", healthy)?;
    let dead = fleet.add_proxied_spoke("gone", slow, json!({}))?;
    dead.go_down();
    let names: Vec<_> = (0..8).map(|index| format!("map-{index}")).collect();
    names.iter().try_for_each(|name| fleet.share(name, "1").map(drop))?;
    fleet.set_rule(json!({}))?;
    let controller = fleet.start_with(fleet.hub.url(), &["--concurrent=1"])?;
    eventually_eq("two synced spokes", 2, || fleet.hub.field(RULE, &fleet.ns, "rule", "/status/summary/spokesSynced"))?;

    let writes = || proxy.seen().iter().filter(|request| request.method == "PATCH").count();
    let before = writes();
    proxy.hang();
    names.iter().try_for_each(|name| fleet.share(name, "2").map(drop))?;
    names.iter().try_for_each(|name| fleet.wait_for_value(healthy, name, "2").map(drop))?;
    eventually("a write to hang", || holds(writes() > before))?;
    let in_flight = writes() - before;
    assert!(!controller.logs().contains("did not answer"), "the healthy spoke waited for the other's deadline");
    assert!((1..=4).contains(&in_flight), "{in_flight} writes in flight");
    let gone = &fleet.wait_for(RULE, "rule", "SpokeUnavailable", "east (SpokeUnavailable)")?["spokes"][1];
    assert_eq!((&gone["name"], &gone["synced"], &gone["desired"]), (&json!("gone"), &json!(0), &json!(8)));
    assert_eq!(controller.probe("/readyz")?.0, 200);

    fleet.share("map-0", "3")?;
    proxy.heal();
    proxy.cut();
    fleet.wait_for_value(slow, "map-0", "3")?;
    fleet.wait_for_value(slow, "map-7", "2").map(drop)
}

#[test]
fn copying_resumes_after_either_api_server_restarts() -> Result<()> {
    // One cluster is both hub and spoke, so that one restart breaks the watches on both sides.
    let fleet = Fleet::on(Cluster::shared("restarted", |cluster| cluster.install_own_crds("seed-sync"))?, "restart")?;
    let (cluster, target) = (fleet.hub, "replicas");
    fleet.add_spoke("itself", cluster)?;
    fleet.share("a", "1")?;
    fleet.set_rule(json!({"target": {"namespaces": [target]}}))?;
    // The chart's rights under another name: a starting server denies everything until it has loaded its roles.
    let user = User::new_limited()?;
    cluster.grant(&user, "", &tests::chart_rules("seed-sync")?.into())?;
    let _controller = fleet.start_as(&user, cluster.url(), &[])?;
    fleet.wait_for_reason("Synced")?;
    let uid = cluster.field(MAP, target, "a", "/metadata/uid")?;

    cluster.stop_apiserver();
    cluster.start_apiserver()?;
    fleet.share("a", "2")?;
    eventually_eq("the update", "2", || cluster.field(MAP, target, "a", "/data/key"))?;
    assert_eq!(cluster.field(MAP, target, "a", "/metadata/uid")?, uid);
    cluster.delete(MAP, target, "a")?;
    cluster.wait_for(MAP, target, "a").map(drop)
}

#[test]
fn a_watch_that_goes_silent_is_given_up() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("silent")?, east()?);
    let proxy = fleet.add_proxied_spoke("east", spoke, json!({}))?;
    let _controller = fleet.synced(json!({}))?;
    proxy.stall_watches("");
    spoke.delete(MAP, &fleet.ns, "a")?;
    tests::eventually_within(std::time::Duration::from_secs(100), "the repair", || spoke.get(MAP, &fleet.ns, "a"))
        .map(drop)
}

#[test]
fn another_cluster_at_the_same_address_is_announced_and_filled() -> Result<()> {
    let (fleet, first, second) = (Fleet::new("replaced")?, east()?, west()?);
    let proxy = fleet.add_proxied_spoke("edge", first, json!({}))?;
    let _controller = fleet.synced(json!({}))?;
    fleet.wait_for(SPOKE, "edge", "Connected", "")?;

    proxy.retarget(second);
    fleet.wait_for_value(second, "a", "1")?;
    let id = second.field("Namespace", "", "kube-system", "/metadata/uid")?;
    event(fleet.hub, &fleet.ns, "edge", "ClusterReplaced", id.as_str().unwrap()).map(drop)
}

#[test]
fn another_cluster_is_noticed_though_no_rule_watches_the_spoke() -> Result<()> {
    let (fleet, first, second) = (Fleet::new("unwatched")?, east()?, west()?);
    let proxy = fleet.add_proxied_spoke("edge", first, json!({}))?;
    let _controller = fleet.start()?;
    fleet.wait_for(SPOKE, "edge", "Connected", "")?;

    proxy.retarget(second);
    let id = second.field("Namespace", "", "kube-system", "/metadata/uid")?;
    tests::eventually_within(std::time::Duration::from_secs(90), "the new ID", || {
        anyhow::ensure!(fleet.hub.field(SPOKE, &fleet.ns, "edge", "/status/clusterID")? == id, "it shows the old one");
        Ok(())
    })
}

#[test]
fn a_create_whose_answer_is_lost_is_recognised_as_ours() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("lost")?, east()?);
    spoke.ensure_namespace(&fleet.ns)?;
    let proxy = fleet.add_proxied_spoke("east", spoke, json!({}))?;
    proxy.set_rule(|request| if request.method == "PATCH" { Fault::LoseReply } else { Fault::None });
    proxy.stall_watches("");
    fleet.share("a", "1")?;
    fleet.set_rule(json!({}))?;
    let _controller = fleet.start()?;
    let replica = fleet.wait_for_value(spoke, "a", "1")?;
    proxy.set_rule(|_| Fault::None);
    fleet.wait_for_reason("Synced")?;
    assert_eq!(spoke.get(MAP, &fleet.ns, "a")?, replica);
    Ok(())
}

#[test]
fn a_replica_that_neither_an_answer_nor_the_watch_has_shown_is_still_cleaned_up() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("unseen")?, east()?);
    spoke.ensure_namespace(&fleet.ns)?;
    let proxy = fleet.add_proxied_spoke("east", spoke, json!({}))?;
    proxy.set_rule(|request| match request.method.as_str() {
        "PATCH" => Fault::LoseReply,
        "GET" if request.path.ends_with("/configmaps/a") => Fault::status(503, "ServiceUnavailable"),
        _ => Fault::None,
    });
    proxy.stall_watches("");
    fleet.share("a", "1")?;
    fleet.set_rule(json!({}))?;
    let _controller = fleet.start()?;
    fleet.wait_for_value(spoke, "a", "1")?;
    fleet.hub.delete(RULE, &fleet.ns, "rule")?;
    fleet.wait_for_reason("SpokeUnavailable")?;
    proxy.set_rule(|_| Fault::None);
    spoke.wait_until_gone(MAP, &fleet.ns, "a")?;
    proxy.heal();
    fleet.hub.wait_until_gone(RULE, &fleet.ns, "rule")
}

#[test]
fn a_suspended_spoke_gets_no_requests() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("suspend")?, east()?);
    let proxy = fleet.add_proxied_spoke("east", spoke, json!({}))?;
    let _controller = fleet.synced(json!({}))?;
    fleet.declare_spoke("east", json!({"suspend": true}))?;
    fleet.wait_for(SPOKE, "east", "Suspended", "")?;
    fleet.wait_for(RULE, "rule", "SpokeUnavailable", "Suspended")?;

    let before = proxy.seen().len();
    proxy.cut();
    fleet.share("a", "2")?;
    tests::consistently(A_WHILE, "no request comes", || holds(proxy.seen().len() == before))?;
    fleet.declare_spoke("east", json!({}))?;
    fleet.wait_for_value(spoke, "a", "2").map(drop)
}

#[test]
fn a_cluster_id_that_a_starting_server_denied_is_asked_for_again() -> Result<()> {
    let (fleet, spoke) = (Fleet::new("starting")?, east()?);
    let proxy = fleet.add_proxied_spoke("east", spoke, json!({}))?;
    let mut is_starting = true;
    proxy.set_rule(move |request| {
        let denies = request.path.contains("/kube-system") && std::mem::take(&mut is_starting);
        if denies { Fault::status(403, "Forbidden") } else { Fault::None }
    });
    let _controller = fleet.start()?;
    let id = spoke.field("Namespace", "", "kube-system", "/metadata/uid")?;
    eventually_eq("the clusterID", id, || fleet.hub.field(SPOKE, &fleet.ns, "east", "/status/clusterID"))
}
