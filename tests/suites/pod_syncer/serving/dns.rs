//! Built-in DNS, and the ports and slice that lead to it.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};
use hickory_proto::rr::RecordType::{A, AAAA, PTR, SRV};
use serde_json::{Value, json};
use tests::{Binary, User, eventually, eventually_eq};

use super::resolver::{Resolver, Upstream, summary};
use super::{endpoint, own_loopback};
use crate::world::{Tenant, TenantCluster, World, apply_in, items, named, require, text};

const CLIENT: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);

/// The advertised address is only ever written down.
fn flags(advertised: &str, address: Ipv4Addr, upstream: &Upstream, more: &str) -> Vec<String> {
    let flags = format!(
        "--advertise-address={advertised} --tenant-bind-address={address} --dns-upstream={} {more}",
        upstream.address
    );
    flags.split_whitespace().map(str::to_owned).collect()
}

fn borrowed(flags: &[String]) -> Vec<&str> {
    flags.iter().map(String::as_str).collect()
}

fn status(address: impl ToString, ready: &str) -> Value {
    let address = address.to_string();
    json!({"podIP": address, "podIPs": [{"ip": address}], "conditions": [{"type": "Ready", "status": ready}]})
}

/// Plays the host's kubelet.
fn publish(tenant: &Tenant, pod: &str, address: impl ToString, ready: &str) -> Result<()> {
    tenant.copy("Pod", pod)?;
    tenant.patch_copy("Pod", &format!("{pod}/status"), json!({"status": status(address, ready)})).map(drop)
}

/// Gives the tenant a pod at `source` and a Service `web`, whose address on the host is returned.
fn settle_in(tenant: &Tenant, source: Ipv4Addr) -> Result<String> {
    tenant.pod("client")?;
    publish(tenant, "client", source, "True")?;
    tenant.apply("{kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}]}}")?;
    Ok(text(&tenant.copy("Service", "web")?["spec"]["clusterIP"]).to_owned())
}

fn add_database(tenant: &Tenant) -> Result<()> {
    tenant.apply(
        "{kind: Service, metadata: {name: db}, spec: {clusterIP: None, selector: {app: db}, ports: [{name: sql, port: 5432}]}}
---
{kind: Service, metadata: {name: docs}, spec: {type: ExternalName, externalName: docs.example}}",
    )?;
    for (pod, address, ready) in [("db-0", "10.1.0.1", "True"), ("db-1", "10.1.0.2", "False")] {
        tenant.pod_with(
            pod,
            "",
            &format!("metadata: {{labels: {{app: db}}}}, spec: {{hostname: {pod}, subdomain: db}}"),
        )?;
        publish(tenant, pod, address, ready)?;
    }
    Ok(())
}

/// The host object of this kind that leads to the tenant's ports.
fn front(tenant: &Tenant, kind: &str) -> Result<Value> {
    let is_it = |object: &Value| object["metadata"]["annotations"]["flotilla.dev/purpose"] == "dns";
    tenant.on_host(kind)?.into_iter().find(is_it).context("there is none")
}

fn lists(tenant: &Tenant, expected: &[&str]) -> Result<()> {
    eventually_eq("the slice's addresses", json!(expected), || {
        Ok(items(&front(tenant, "EndpointSlice")?["endpoints"])
            .iter()
            .map(|e| e["addresses"][0].clone())
            .collect::<Value>())
    })
}

#[test]
fn a_pod_resolves_its_clusters_names_and_nothing_of_the_hosts() -> Result<()> {
    let (address, upstream) = (own_loopback(), Upstream::start()?);
    let flags = flags("192.0.2.10", address, &upstream, "--host-cluster-domain=host.test");
    let world = World::with_flags("dns: {clusterDomain: dev.test}", &borrowed(&flags))?;
    world.reports("DNSAvailable", "Serving")?;
    let resolver = Resolver { source: CLIENT, server: endpoint(&world, address, "dnsPort")? };
    // k3k#161: the address that the tenant picks is taken on the host, and the name leads to the one that works.
    let taken = front(&world, "Service")?["spec"]["clusterIP"].clone();
    world.configure(json!({"network": {"serviceCIDR": taken}}))?;
    world.apply(&format!(
        "{{kind: Service, metadata: {{name: clash}}, spec: {{clusterIP: {taken}, ports: [{{port: 80}}]}}}}"
    ))?;
    let (web, full) = (settle_in(&world, CLIENT)?, |name: &str| format!("{name}.{}.svc.dev.test", world.ns));

    // The Service leads to the port, through the advertised address.
    lists(&world, &["192.0.2.10"])?;
    let (service, slice) = (front(&world, "Service")?, front(&world, "EndpointSlice")?);
    assert_eq!(slice["metadata"]["labels"]["kubernetes.io/service-name"], service["metadata"]["name"]);
    for name in ["dns", "dns-tcp"] {
        let (outer, inner) = (named(&service["spec"]["ports"], name), named(&slice["ports"], name));
        assert_eq!(
            json!([outer["port"], inner["port"], inner["protocol"]]),
            json!([53, resolver.server.port(), outer["protocol"]])
        );
    }

    world.configure(json!({"network": {"isolation": {}}}))?;
    for (peer, port) in [(text(&service["spec"]["clusterIP"]), 53), ("192.0.2.10", resolver.server.port())] {
        let ports = ["UDP", "TCP"].map(|protocol| json!({"protocol": protocol, "port": port}));
        let rule = json!({"to": [{"ipBlock": {"cidr": format!("{peer}/32")}}], "ports": ports});
        eventually("isolation to let DNS through", || {
            require(
                world.on_host("NetworkPolicy")?.iter().any(|policy| items(&policy["spec"]["egress"]).contains(&rule)),
            )
        })?;
    }

    // k3k#336: the short, the namespaced and the full name, by the pod's own search list.
    resolver.finds(&full("web"), A, &web)?;
    let config = world.copy("Pod", "client")?["spec"]["dnsConfig"].clone();
    assert_eq!(config["nameservers"], json!([service["spec"]["clusterIP"]]));
    let search = |name: &str| -> Result<String> {
        let tries =
            items(&config["searches"]).iter().map(|suffix| format!("{name}.{}", text(suffix))).chain([name.into()]);
        tries
            .map(|name| resolver.ask(&name, A))
            .find(|found| !matches!(found.as_deref(), Ok("NXDomain")))
            .context(name.to_owned())?
    };
    for name in ["web".to_owned(), format!("web.{}", world.ns), format!("WEB.{}.svc", world.ns), full("web")] {
        assert_eq!(search(&name)?, web, "{name}");
    }
    assert_eq!(search("kubernetes.default")?, text(&world.declared()?["status"]["endpoints"]["apiIP"]));
    assert_eq!(search("www.example")?, "203.0.113.1");
    assert_eq!(resolver.ask(&full("web"), AAAA)?, "NoError");
    assert_eq!(summary(&resolver.ask_over_tcp(&full("_http._tcp.web"), SRV)?), format!("0 100 80 {}.", full("web")));

    let given = world.copy("Service", "clash")?["spec"]["clusterIP"].clone();
    assert_ne!(given, taken);
    resolver.finds(&full("clash"), A, text(&given))?;

    add_database(&world)?;
    resolver.finds(&full("db"), A, "10.1.0.1")?;
    resolver.finds("1.0.1.10.in-addr.arpa", PTR, &format!("{}.", full("db-0.db")))?;
    assert_eq!(resolver.ask(&full("db-1.db"), A)?, "NXDomain");
    world.patch("Service", "db", json!({"spec": {"publishNotReadyAddresses": true}}))?;
    resolver.finds(&full("db-1.db"), A, "10.1.0.2")?;
    resolver.finds(&full("docs"), A, "203.0.113.1, docs.example.")?;
    world.delete("Service", "db")?;
    resolver.finds(&full("db-0.db"), A, "NXDomain")?;

    assert!(resolver.begin("big.example", A)?()?.metadata.truncation);
    assert_eq!(resolver.ask_over_tcp("big.example", A)?.answers.len(), 100);
    assert_eq!(resolver.ask("broken.example", A)?, "ServFail");
    for (name, kind) in [
        ("kubernetes.default.svc.host.test", A),
        ("kubernetes.default.svc.cluster.local", A),
        ("10.0.244.10.in-addr.arpa", PTR),
        ("9.113.0.203.in-addr.arpa", PTR),
    ] {
        assert_eq!(resolver.ask(name, kind)?, "NXDomain", "{name}");
    }
    assert_eq!(
        upstream.asked(),
        ["9.113.0.203.in-addr.arpa.", "big.example.", "broken.example.", "docs.example.", "www.example."]
    );

    let _idle = (0..140)
        .map(|_| Resolver { source: [127, 0, 1, 9].into(), ..resolver }.connect())
        .collect::<Result<Vec<_>>>()?;
    assert_eq!(summary(&resolver.ask_over_tcp(&full("web"), A)?), web);
    Ok(())
}

#[test]
fn floods_and_long_queries_are_cut_short_while_others_are_answered() -> Result<()> {
    let (address, upstream) = (own_loopback(), Upstream::start()?);
    let world = World::with_flags("", &borrowed(&flags("192.0.2.10", address, &upstream, "")))?;
    world.syncer.cap(512)?;
    let (web, name) = (settle_in(&world, CLIENT)?, format!("web.{}.svc.cluster.local", world.ns));
    let ours = Resolver { source: CLIENT, server: endpoint(&world, address, "dnsPort")? };
    ours.finds(&name, A, &web)?;
    ours.ask_padded(&name, 4096)?;
    assert!(ours.ask_padded(&name, 4097).is_err());

    let stranger = Resolver { source: Ipv4Addr::new(127, 0, 1, 2), ..ours };
    for (flooder, waiting, limit) in [(stranger, "held", 32.0), (ours, "forwarded", 128.0)] {
        let mut most = 0.0;
        for _ in 0..10 {
            (0..30).try_for_each(|_| flooder.begin("silent.example", A).map(drop))?;
            assert_eq!(ours.ask(&name, A)?, web);
            most = world.syncer.metric(&format!("flotilla_pod_syncer_dns_{waiting}_queries"), &[])?.max(most);
        }
        assert!((1.0..=limit).contains(&most), "{most} queries were {waiting} at once");
    }
    Ok(())
}

#[test]
fn only_a_tenants_own_pods_are_answered_even_on_a_port_that_was_anothers() -> Result<()> {
    let (address, upstream, other_client) = (own_loopback(), Upstream::start()?, Ipv4Addr::new(127, 0, 1, 2));
    // Room for two tenants.
    let flags = flags("192.0.2.10", address, &upstream, "--tenant-ports=10300-10303");
    let world = World::with_flags("", &borrowed(&flags))?;
    let neighbour = world.neighbour("")?;
    let (web, other_web) = (settle_in(&world, CLIENT)?, settle_in(&neighbour, other_client)?);
    let ours = Resolver { source: CLIENT, server: endpoint(&world, address, "dnsPort")? };
    let theirs = Resolver { source: other_client, server: endpoint(&neighbour, address, "dnsPort")? };
    let name = format!("web.{}.svc.cluster.local", world.ns);
    ours.finds(&name, A, &web)?;
    theirs.finds(&name, A, &other_web)?;
    let trespass = Resolver { server: theirs.server, ..ours }.begin(&name, A)?;
    let octets: Vec<&str> = other_web.rsplit('.').collect();
    assert_eq!(ours.ask(&format!("{}.in-addr.arpa", octets.join(".")), PTR)?, "NXDomain");

    // An init container's first lookup. A try that is too slow for the hold is made again with another pod.
    let mut last = 10;
    eventually("a held query to be answered", || {
        last += 1;
        let (pod, source) = (format!("new-{last}"), Ipv4Addr::new(127, 0, 1, last));
        world.pod(&pod)?;
        world.copy("Pod", &pod)?;
        let first = Resolver { source, ..ours }.begin(&name, A)?;
        // Queries are taken in order, so the first is being held by now.
        ours.ask(&name, A)?;
        publish(&world, &pod, source, "False")?;
        ensure!(summary(&first()?) == web, "it was not answered");
        Ok(())
    })?;
    assert_eq!(summary(&trespass()?), "Refused");

    let third = Tenant::new(&world.home, "third", TenantCluster::lease()?, &world.ns)?;
    third.declare("")?;
    third.reports("DNSAvailable", "NoFreePort")?;
    third.ready()?;
    // Its pod stays, and goes on asking at the port that it had.
    neighbour.edit(json!({"spec": {"deletionPolicy": "Orphan"}}))?;
    world.host.delete("VirtualCluster", &world.home, &neighbour.name)?;
    eventually("the port to close", || TcpStream::connect(theirs.server).err().context("it is open"))?;
    third.reports("DNSAvailable", "NoFreePort")?;
    world.host.delete("EndpointSlice", &world.home, text(&front(&neighbour, "EndpointSlice")?["metadata"]["name"]))?;
    assert_eq!(endpoint(&third, address, "dnsPort")?, theirs.server);
    assert_eq!(theirs.ask(&name, A)?, "Refused");
    assert_eq!(upstream.asked(), [""; 0]);
    Ok(())
}

#[test]
fn answers_go_on_without_the_tenant_and_without_the_leader() -> Result<()> {
    let (addresses, upstream) = ([own_loopback(), own_loopback()], Upstream::start()?);
    let shared = "--leader-elect --leader-election-lease-duration=35s --leader-election-renew-deadline=30s \
        --leader-election-namespace={home} --replica-namespace={home} --replica-selector=shard=a";
    let flags = |n: usize| flags(&format!("192.0.2.1{n}"), addresses[n], &upstream, shared);
    let world = World::with_flags("", &borrowed(&flags(0)))?;
    let start = |n| {
        let flags: Vec<String> = flags(n).iter().map(|flag| flag.replace("{home}", &world.home)).collect();
        let flags = [&["--namespaces", &world.home][..], &borrowed(&flags)].concat();
        Binary::spawn("pod-syncer", world.host.url(), &User::new_admin()?, &flags)
    };
    let (standby, web) = (start(1)?, settle_in(&world, CLIENT)?);
    add_database(&world)?;
    let port = endpoint(&world, addresses[0], "dnsPort")?.port();
    let answers = |n: usize| {
        let resolver = Resolver { source: CLIENT, server: SocketAddr::from((addresses[n], port)) };
        let expected =
            [("web", &*web), ("db-0.db", "10.1.0.1"), ("docs", "203.0.113.1, docs.example."), ("no", "NXDomain")];
        expected
            .into_iter()
            .try_for_each(|(name, data)| resolver.finds(&format!("{name}.{}.svc.cluster.local", world.ns), A, data))
    };
    answers(0).and(answers(1))?;

    apply_in(world.host, &world.home, "{kind: ServiceAccount, metadata: {name: default}}")?;
    let replica = |n: usize, shard: &str, ready: &str| {
        let pod = format!(
            "{{kind: Pod, metadata: {{name: r{n}, labels: {{shard: {shard}}}}}, spec: {{containers: [{{name: a, image: a}}]}}}}"
        );
        apply_in(world.host, &world.home, &pod)?;
        world.host.patch_status("Pod", &world.home, &format!("r{n}"), &status(format!("192.0.2.1{n}"), ready))
    };
    for (n, shard, ready) in [(2, "b", "True"), (3, "a", "False"), (0, "a", "True"), (1, "a", "True")] {
        replica(n, shard, ready)?;
    }
    lists(&world, &["192.0.2.10", "192.0.2.11"])?;
    eventually("the alias to be stored", || {
        let stored = front(&world, "Service")?["metadata"]["annotations"]["flotilla.dev/external-names"].clone();
        text(&stored).contains("/docs ").then_some(()).context("it is not")
    })?;

    world.configure(json!({"paused": true}))?;
    answers(0)?;
    world.proxy.go_down();
    world.reports("Connected", "Unreachable")?;
    answers(0).and(answers(1))?;

    world.syncer.terminate()?;
    answers(1)?;
    replica(0, "a", "False")?;
    lists(&world, &["192.0.2.11"])?;
    assert_eq!(standby.metric("leader_election_master_status", &[])?, 1.0);
    world.host.delete("EndpointSlice", &world.home, text(&front(&world, "EndpointSlice")?["metadata"]["name"]))?;
    lists(&world, &["192.0.2.11"])?;

    // This one has never seen the tenant.
    let restarted = start(0)?;
    answers(0)?;
    assert_eq!(world.host.writes(&restarted.user)?, []);
    assert_eq!(endpoint(&world, addresses[0], "dnsPort")?.port(), port);
    Ok(())
}

#[test]
fn without_an_advertised_address_the_status_says_what_is_missing() -> Result<()> {
    let world = World::new("")?;
    for kind in ["DNSAvailable", "KubeletAPIAvailable"] {
        let condition = world.reports(kind, "NoServer")?;
        assert!(condition["status"] == "False" && text(&condition["message"]).contains("--advertise-address"));
    }
    assert_eq!(world.declared()?["status"]["endpoints"]["dnsPort"], Value::Null);
    Ok(())
}
