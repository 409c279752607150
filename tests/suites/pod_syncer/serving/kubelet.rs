//! The kubelet API: from kubectl through both API servers to a host node, and who is let in.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tests::{Pki, Process, Scratch, User, eventually, eventually_eq, output, programs};

use super::host_kubelet::HostKubelet;
use super::resolver::Upstream;
use super::streams::{Identity, WEBSOCKET, get};
use super::{endpoint, own_loopback};
use crate::world::{Tenant, TenantCluster, World, text};

/// A user of the tenant's own authority with these verbs on `nodes/proxy`.
fn caller(cluster: &TenantCluster, verbs: &[&str]) -> Result<(User, Identity)> {
    let user = User::new_limited()?;
    cluster.grant(&user, "", &json!([{"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": verbs}]))?;
    Ok((user.clone(), Pki::shared().issue(&user.name, &[])?))
}

/// A new authority's certificate, and an administrator that it vouches for.
fn new_authority() -> Result<(String, Identity)> {
    let (mut own, mut client, key) = (CertificateParams::default(), CertificateParams::default(), KeyPair::generate()?);
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate()?)?;
    client.distinguished_name.push(DnType::OrganizationName, "system:masters");
    Ok((issuer.pem(), (client.signed_by(&key, &issuer)?.pem(), key.serialize_pem())))
}

/// Has the kubelet API show a certificate that `get` accepts.
fn add_serving_secret(tenant: &Tenant) -> Result<()> {
    let (certificate, key) = Pki::shared().issue("kubelet", &["localhost"])?;
    let (metadata, data) =
        (json!({"namespace": tenant.home, "name": "serving"}), json!({"tls.crt": certificate, "tls.key": key}));
    tenant
        .host
        .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
        .map(drop)
}

fn run_pod(tenant: &Tenant, kubelet: &HostKubelet) -> Result<()> {
    let containers = "[{name: app, image: a, stdin: true}, {name: waiting, image: a}]";
    tenant.apply(&format!("{{kind: Pod, metadata: {{name: web}}, spec: {{containers: {containers}}}}}"))?;
    tenant.start_copy("web", &kubelet.node)?;
    tenant.running("web").map(drop)
}

#[test]
fn kubectl_reaches_a_container_through_the_tenants_api_server() -> Result<()> {
    let (scratch, address, (certificate, key)) =
        (Scratch::new("kubectl")?, own_loopback(), Pki::shared().issue("apiserver", &[])?);
    let cluster = TenantCluster::own(&[
        &format!("--kubelet-client-certificate={}", scratch.write("client.crt", certificate)?),
        &format!("--kubelet-client-key={}", scratch.write("client.key", key)?),
    ])?;
    let rights = json!([{"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get", "create"]}]);
    cluster.grant(&User { name: "apiserver".into(), token: String::new() }, "", &rights)?;
    let world = World::undeclared(cluster, &[&format!("--tenant-bind-address={address}")])?;
    world.declare(&format!("kubelet: {{address: {address}}}"))?;
    world.reports("KubeletAPIAvailable", "Serving")?;
    let kubelet = HostKubelet::start(&world)?;
    run_pod(&world, &kubelet)?;
    let port = endpoint(&world, address, "kubeletPort")?.port();
    world.shows("Node", &kubelet.node, "/status/daemonEndpoints/kubeletEndpoint/Port", port)?;
    world.shows("Node", &kubelet.node, "/status/addresses", json!([{"type": "InternalIP", "address": address}]))?;

    let program = programs::KUBERNETES.path("kubectl")?;
    let kubectl = |arguments: &str| {
        let mut command = Command::new(&program);
        command.arg("--kubeconfig").arg(world.cluster.kubeconfig_path()).env("HOME", scratch.path());
        command.current_dir(scratch.path()).args(["--namespace", &world.ns]).args(arguments.split(' '));
        command
    };
    let on_host = format!("{}/{}/app", world.home, world.host_name("web"));
    let last_call = || kubelet.calls().pop().context("the host's kubelet was not called");

    let logs = eventually("logs", || {
        output(&mut kubectl("logs web -c app -p --timestamps --tail=3 --limit-bytes=900 --since=1m"))
    })?;
    let options = "limitBytes=900&previous=true&sinceSeconds=60&tailLines=3&timestamps=true";
    assert_eq!(logs, format!("/containerLogs/{on_host}?{options}\n"));
    let logs = output(&mut kubectl("logs web -c app --since-time=2026-01-01T00:00:00Z"))?;
    assert!(logs.ends_with("?sinceTime=2026-01-01T00%3A00%3A00Z\n"), "{logs}");
    let complaint = String::from_utf8(kubectl("logs web -c waiting").output()?.stderr)?;
    assert!(complaint.contains("pod \"web\" is waiting to start"), "{complaint}");

    let streams = || world.syncer.metric("flotilla_pod_syncer_streams", &[]);
    let follower = Process::spawn(&mut kubectl("logs web -c app -f"), &scratch.path().join("follow.log"))?;
    follower
        .wait_until("a line while the log is open", || follower.logs().find("follow=true").context("there is none"))?;
    eventually_eq("one open stream", 1.0, streams)?;
    drop(follower);
    eventually_eq("the stream to be freed", 0.0, streams)?;

    let input: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
    let file = scratch.write("input", &input)?;
    for websockets in ["true", "false"] {
        // Two spaces give an empty argument.
        let mut exec = kubectl("exec -i web -c app -- exit 7  a&container=waiting");
        let ended = exec.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets).stdin(File::open(&file)?).output()?;
        let errors = String::from_utf8(ended.stderr)?;
        assert!(ended.status.code() == Some(7) && errors.starts_with("done\n") && ended.stdout == input, "{errors}");
        let command = "command=exit&command=7&command=&command=a%26container%3Dwaiting";
        assert!(
            last_call()?.head.contains(&format!(" /exec/{on_host}?{command}&error=1&input=1&output=1 ")),
            "{:?}",
            last_call()?.head
        );
    }

    output(&mut kubectl("cp input web:/data/copy -c app"))?;
    let (archive, mut copied) = (last_call()?.input, Vec::new());
    tar::Archive::new(&archive[..]).entries()?.next().context("it is empty")??.read_to_end(&mut copied)?;
    assert!(copied == input);

    let typed = File::open(scratch.write("typed", "hello")?)?;
    assert_eq!(kubectl("attach -i web -c app").stdin(typed).output()?.stdout, b"hello");
    assert!(last_call()?.head.contains(&format!(" /attach/{on_host}?")));

    let api: SocketAddr = world.cluster.url().trim_start_matches("https://").parse()?;
    let target =
        format!("/api/v1/namespaces/{}/pods/web/exec?container=app&command=sh&stdin=1&stdout=1&tty=1", world.ns);
    let headers = format!("{WEBSOCKET}Authorization: Bearer {}\r\n", User::harness().token);
    assert_eq!(get(api, None, &target, &headers)?.type_at_terminal()?[&1], "hello{\"Width\":120,\"Height\":40}\n");

    let forwarder =
        Process::spawn(&mut kubectl("port-forward --address=127.0.0.1 web :80"), &scratch.path().join("forward.log"))?;
    let local: SocketAddr = forwarder.wait_until("the forwarded port", || {
        Ok(forwarder
            .logs()
            .split_once("from ")
            .and_then(|(_, rest)| rest.split_once(' '))
            .context("no port")?
            .0
            .parse()?)
    })?;
    let (mut connection, mut echo) = (TcpStream::connect(local)?, [0; 4]);
    connection.write_all(b"ping")?;
    connection.read_exact(&mut echo)?;
    assert_eq!(&echo, b"PING");
    drop(forwarder);
    eventually_eq("every stream to be freed", 0.0, streams)
}

#[test]
fn only_the_tenants_own_authorised_callers_reach_only_its_own_containers() -> Result<()> {
    let address = own_loopback();
    let flags = [
        "--advertise-address=192.0.2.10",
        &format!("--tenant-bind-address={address}"),
        &format!("--dns-upstream={}", Upstream::start()?.address),
    ];
    let world = World::with_flags("kubelet: {servingCertSecretRef: {name: serving}}, limits: {streams: 2}", &flags)?;
    world.syncer.cap(512)?;
    world.reports("KubeletAPIAvailable", "ServingCertInvalid")?;
    add_serving_secret(&world)?;
    world.reports("KubeletAPIAvailable", "Serving")?;
    let neighbour =
        world.neighbour("kubelet: {servingCertSecretRef: {name: serving}, clientCASecretRef: {name: ca}}")?;
    neighbour.reports("KubeletAPIAvailable", "ClientCAMissing")?;
    let kubelet = HostKubelet::start(&world)?;
    run_pod(&world, &kubelet).and(run_pod(&neighbour, &kubelet))?;
    let (ours, theirs) = (endpoint(&world, address, "kubeletPort")?, endpoint(&neighbour, address, "kubeletPort")?);
    let service = world.declared()?["status"]["endpoints"]["dnsIP"].clone();
    world.shows("Node", &kubelet.node, "/status/addresses/0/address", service)?;

    let ((_, admin), (_, reader)) = (caller(&world.cluster, &["get", "create"])?, caller(&world.cluster, &["get"])?);
    let ((authority, their_admin), nobody) = (new_authority()?, Pki::shared().issue("nobody", &[])?);
    let (logs, exec) =
        (format!("/containerLogs/{}/web/app", world.ns), format!("/exec/{}/web/app?command=sh&output=1", world.ns));
    let code = |server, identity: Option<&Identity>, target: &str| Ok(get(server, identity, target, WEBSOCKET)?.code);
    let becomes = |expected: u16, server, identity: &Identity, target: &str| {
        eventually_eq(target, expected, || code(server, Some(identity), target))
    };

    // A CA that is named and missing lets nobody in, not even the tenant's own.
    assert_eq!(code(theirs, Some(&admin), &logs)?, 401);
    world.host.apply_secret(&world.home, "ca", "ca.crt", &authority)?;
    for (server, identity, owner) in
        [(ours, &admin, &*world), (ours, &reader, &*world), (theirs, &their_admin, &neighbour)]
    {
        becomes(200, server, identity, &logs)?;
        eventually("the log", || {
            ensure!(
                get(server, Some(identity), &logs, "")?.text()?.contains(&owner.host_name("web")),
                "it is another's"
            );
            Ok(())
        })?;
    }

    let (reached, uid) = (kubelet.calls().len(), world.get("Pod", "web")?["metadata"]["uid"].clone());
    for (server, identity, target, expected) in [
        (ours, None, &logs, 401),
        (ours, Some(&their_admin), &logs, 401),
        (theirs, Some(&admin), &logs, 401),
        (ours, Some(&nobody), &logs, 403),
        (ours, Some(&nobody), &logs.replace("web", "missing"), 403),
        (ours, Some(&reader), &exec, 403),
        (ours, Some(&admin), &"/pods".to_owned(), 404),
        (ours, Some(&admin), &logs.replace("app", "sidecar"), 404),
        (ours, Some(&admin), &exec.replace("/app", "/another-uid/app"), 404),
        (ours, Some(&admin), &format!("/containerLogs/{}/{}/app", world.home, neighbour.host_name("web")), 404),
        (ours, Some(&admin), &logs.replace("web", &format!("..%2F{}", neighbour.host_name("web"))), 404),
    ] {
        assert_eq!(code(server, identity, target)?, expected, "{target}");
    }
    // The refusal may be lost to a reset, since the rest of the request goes unread.
    let padded = get(ours, Some(&admin), &logs, &format!("Padding: {}\r\n", "x".repeat(200 << 10)));
    assert!(padded.ok().is_none_or(|answer| answer.code == 431));
    assert_eq!(kubelet.calls().len(), reached);

    // A WebSocket is spliced too, and the caller's token stays behind: the host would take it for ours.
    let target = format!("/exec/{}/web/{}/app?command=exit&command=3&input=1&output=1&tty=1", world.ns, text(&uid));
    let headers = format!("{WEBSOCKET}Authorization: Bearer planted\r\nImpersonate-User: nobody\r\n");
    let said = eventually("a terminal", || get(ours, Some(&admin), &target, &headers)?.type_at_terminal())?;
    assert!(said[&1].starts_with("hello{\"Width\":120") && said[&3].contains(r#""message":"3""#), "{said:?}");

    let follow = || {
        let open = || {
            Some(get(ours, Some(&admin), &format!("{logs}?follow=true"), "")?)
                .filter(|a| a.code == 200)
                .context("refused")
        };
        eventually("a stream", open)
    };
    let (first, _second) = (follow()?, follow()?);
    let _idle = (0..140).map(|_| TcpStream::connect(ours)).collect::<Result<Vec<_>, _>>()?;
    assert_eq!(code(ours, Some(&admin), &logs)?, 429);
    becomes(200, theirs, &their_admin, &logs)?;
    drop(first);
    becomes(200, ours, &admin, &logs)?;

    let (rotated, new_admin) = new_authority()?;
    world.host.apply_secret(&world.home, "ca", "ca.crt", &rotated)?;
    becomes(200, theirs, &new_admin, &logs)?;
    assert_eq!(code(theirs, Some(&their_admin), &logs)?, 401);

    // While paused, the copy of an earlier pod of that name stays on the host.
    world.configure(json!({"paused": true}))?;
    becomes(200, ours, &admin, &logs)?;
    world.cluster.delete_with("Pod", &world.ns, "web", &crate::world::force())?;
    world.pod("web")?;
    becomes(404, ours, &admin, &logs)?;
    tests::consistently(crate::world::A_WHILE, "its successor gets nothing", || {
        crate::world::require(code(ours, Some(&admin), &logs)? == 404)
    })?;

    world.proxy.go_down();
    becomes(403, ours, &admin, &logs)
}
