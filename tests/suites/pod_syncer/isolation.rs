//! A hostile tenant gets nothing of the host's or of another tenant's.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::{Fault, Refusal, consistently, eventually, eventually_eq, yaml};

use crate::world::{
    A_WHILE, Tenant, TenantCluster, World, apply_in, host, items, label_key, name_of, named, require, text,
};

#[test]
fn no_name_or_forged_mark_reaches_a_secret_of_the_host_or_a_neighbour() -> Result<()> {
    let world = World::new("metadata: {passLabels: ['*'], passAnnotations: ['*']}")?;
    let neighbour = world.neighbour("sync: {secrets: All}")?;
    neighbour.apply("{kind: Secret, metadata: {name: db}, stringData: {k: theirs}}")?;
    let theirs = neighbour.copy("Secret", "db")?;

    let targets = ["db", name_of(&theirs), "dev-kubeconfig"];
    let volumes: Vec<String> =
        targets.iter().enumerate().map(|(n, name)| format!("{{name: v{n}, secret: {{secretName: {name}}}}}")).collect();
    let forged = format!(
        "labels: {{flotilla.dev/tenant: {}}}, annotations: {{flotilla.dev/name: db, flotilla.dev/applied: '{{}}'}}",
        neighbour.id
    );
    world.pod_with("thief", "", &format!("metadata: {{{forged}}}, spec: {{volumes: [{}]}}", volumes.join(",")))?;
    let copy = world.copy("Pod", "thief")?;
    assert_eq!(copy["metadata"]["labels"]["flotilla.dev/tenant"], world.id);
    assert_eq!(copy["metadata"]["annotations"]["flotilla.dev/name"], "thief");
    for (volume, target) in items(&copy["spec"]["volumes"]).iter().zip(targets) {
        assert_eq!(volume["secret"]["secretName"], world.host_name(target));
        assert_eq!(world.find_copy("Secret", target)?, None);
    }

    world.apply("{kind: Secret, metadata: {name: db}, stringData: {k: ours}}")?;
    world.copy("Secret", "db")?;
    world.delete("Secret", "db")?;
    world.copy_gone("Secret", "db")?;
    assert_eq!(neighbour.copy("Secret", "db")?, theirs);
    world.syncer.kill()
}

#[test]
fn a_pod_gets_no_host_identity() -> Result<()> {
    let world = World::new("sync: {secrets: All}, metadata: {passAnnotations: [kubernetes.io/]}")?;
    apply_in(world.host, &world.home, "{kind: ServiceAccount, metadata: {name: admin}}")?;
    world.apply("{kind: ServiceAccount, metadata: {name: admin}}\n---\n
        {kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: legacy, annotations: {kubernetes.io/service-account.name: admin}}}")?;
    eventually("the account to be known", || {
        world.pod_with("web", "", "spec: {serviceAccountName: admin, automountServiceAccountToken: true}")
    })?;
    let (spec, account) = (world.copy("Pod", "web")?["spec"].take(), world.on_host("ServiceAccount")?.remove(0));
    assert_eq!(
        (&spec["serviceAccountName"], &spec["automountServiceAccountToken"]),
        (&account["metadata"]["name"], &json!(false))
    );
    assert!(
        !spec["volumes"].to_string().contains("serviceAccountToken")
            && !spec["volumes"].to_string().contains("\"kube-root-ca.crt\"")
    );
    assert_eq!(world.copy("ConfigMap", "kube-root-ca.crt")?["data"]["ca.crt"], "the tenant's");
    assert_eq!(world.copy("Secret", "legacy")?["type"], "Opaque");
    Ok(())
}

/// The host's own admission, asked by dry run, is the reference for what each level allows.
#[test]
fn pod_security_agrees_with_kubernetes_at_every_level() -> Result<()> {
    let strict = "allowPrivilegeEscalation: false, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}";
    let with = |more: &str| format!("securityContext: {{{strict}, capabilities: {{drop: [ALL]}}, {more}}}");
    let adding =
        |capability: &str| format!("securityContext: {{{strict}, capabilities: {{drop: [ALL], add: [{capability}]}}}}");
    let safe = with("");
    let mut cases: Vec<(String, String)> = [
        String::new(),
        safe.clone(),
        "securityContext: {privileged: true}".into(),
        format!("securityContext: {{{strict}}}"),
        "securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}, capabilities: {drop: [ALL]}}"
            .into(),
        "securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true, capabilities: {drop: [ALL]}}".into(),
        "securityContext: {seccompProfile: {type: Unconfined}}".into(),
        adding("NET_BIND_SERVICE"),
        adding("CHOWN"),
        adding("NET_RAW"),
        adding("SYS_ADMIN"),
        with("runAsUser: 0"),
        with("appArmorProfile: {type: Unconfined}"),
        with("seLinuxOptions: {type: spc_t}"),
        with("seLinuxOptions: {type: container_t, level: s0}"),
        format!("{safe}, ports: [{{containerPort: 80, hostPort: 80}}]"),
        format!("{safe}, livenessProbe: {{tcpSocket: {{host: 192.0.2.1, port: 80}}}}"),
        format!("{safe}, lifecycle: {{preStop: {{httpGet: {{host: 192.0.2.1, port: 80}}}}}}"),
    ]
    .map(|container| (container, String::new()))
    .into();
    for spec in [
        "hostNetwork: true",
        "hostPID: true",
        "hostIPC: true",
        "volumes: [{name: v, hostPath: {path: /}}]",
        "securityContext: {sysctls: [{name: kernel.msgmax, value: '1'}]}",
        "securityContext: {sysctls: [{name: net.ipv4.tcp_syncookies, value: '1'}]}",
        "securityContext: {runAsNonRoot: false}",
        "securityContext: {seccompProfile: {type: Unconfined}}",
        "initContainers: [{name: init, image: a, securityContext: {privileged: true}}]",
    ] {
        cases.push((safe.clone(), format!("spec: {{{spec}}}")));
    }

    let world = World::with_flags("policy: {podSecurity: restricted}", &["--max-pod-security=privileged"])?;
    let permissive = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
    world.cluster.patch("Namespace", "", &world.ns, &permissive)?;
    let pods = cases.iter().enumerate().map(|(n, (container, more))| world.pod_with(&format!("p{n}"), container, more));
    let pods: Vec<Value> = pods.collect::<Result<_>>()?;
    let mut admitted = Vec::new();
    for level in ["restricted", "baseline", "privileged"] {
        let reference = format!("{}-{level}", world.home);
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        world.host.create(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": reference, "labels": labels}}),
        )?;
        apply_in(world.host, &reference, "{kind: ServiceAccount, metadata: {name: default}}")?;
        world.configure(json!({"policy": {"podSecurity": level}}))?;
        for (pod, case) in pods.iter().zip(&cases) {
            let (path, probe) = (
                format!("/api/v1/namespaces/{reference}/pods?dryRun=All"),
                json!({"metadata": {"name": "probe"}, "spec": pod["spec"]}),
            );
            // We apply the newest standard on every host. Its rule against probing other hosts came with 1.34.
            let is_too_new = case.0.contains("host: ") && level != "privileged" && world.host.minor_version()? < 34;
            match world.host.request("POST", &path, Some(("application/json", &probe))) {
                Ok(_) if !is_too_new => drop(world.copy("Pod", name_of(pod))?),
                answer => {
                    if let Err(error) = answer {
                        ensure!(
                            Refusal::code_of(&error) == Some(403) && format!("{error:#}").contains("PodSecurity"),
                            "{error}"
                        );
                    }
                    eventually(&format!("{case:?} to be refused at {level}"), || {
                        let refusal = world.pod_condition(name_of(pod), "flotilla.dev/Synced", "False")?;
                        require(refusal["reason"] == "PolicyDenied" && text(&refusal["message"]).contains(level))
                    })?;
                    assert_eq!(world.find_copy("Pod", name_of(pod))?, None);
                }
            }
        }
        admitted.push(world.on_host("Pod")?.len());
    }
    assert_eq!(admitted, [4, 11, cases.len()]);
    Ok(())
}

#[test]
fn a_spec_cannot_raise_the_level_past_the_flag() -> Result<()> {
    let world = World::new("")?;
    world.pod("kept")?;
    let kept = world.copy("Pod", "kept")?;
    world.configure(json!({"policy": {"podSecurity": "privileged"}}))?;
    assert!(text(&world.reports("Stalled", "PolicyNotAllowed")?["message"]).contains("--max-pod-security"));
    world.pod_with("root", "securityContext: {privileged: true}", "")?;
    consistently(A_WHILE, "no new pod", || require(world.live_host_pods()? == [kept["metadata"]["uid"].clone()]))
}

#[test]
fn labels_match_no_selector_but_the_tenants_own() -> Result<()> {
    let world = World::new("metadata: {passLabels: [cost-center], passAnnotations: [mesh.example/]}")?;
    let metadata = "labels: {app: ingress, cost-center: '7'}, annotations: {mesh.example/inject: 'on', k8s.v1.cni.cncf.io/networks: host}";
    world.pod_with("web", "", &format!("metadata: {{{metadata}}}"))?;
    let copy = world.copy("Pod", "web")?["metadata"].take();
    let verbatim = |pairs: &Value| {
        pairs
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.clone())
            .filter(|key| !key.contains("flotilla.dev/"))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (verbatim(&copy["labels"]), verbatim(&copy["annotations"])),
        (vec!["cost-center".into()], vec!["mesh.example/inject".into()])
    );
    assert_eq!(copy["labels"][label_key("app")], "ingress");
    Ok(())
}

#[test]
fn services_take_no_port_or_address_that_the_policy_does_not_list() -> Result<()> {
    let world = World::new("policy: {externalIPs: [192.0.2.0/28]}")?;
    let service = |name: &str, spec: &str| {
        world.apply(&format!("{{kind: Service, metadata: {{name: {name}}}, spec: {{ports: [{{port: 80}}], {spec}}}}}"))
    };
    for (name, spec) in
        [("port", "type: NodePort"), ("balancer", "type: LoadBalancer"), ("hijack", "externalIPs: [198.51.100.1]")]
    {
        service(name, spec)?;
        world.event(name, "PolicyDenied")?;
        assert_eq!(world.find_copy("Service", name)?, None);
    }
    service("listed", "externalIPs: [192.0.2.3]")?;
    world.copy("Service", "listed")?;
    service("listed", "externalIPs: [198.51.100.1]")?;
    world.event("listed", "PolicyDenied")?;
    assert_eq!(world.copy("Service", "listed")?["spec"]["externalIPs"], json!(["192.0.2.3"]));

    world.apply("{kind: Service, metadata: {name: squatter, annotations: {flotilla.dev/host-cluster-ip: 10.96.0.53}}, spec: {ports: [{port: 80}]}}")?;
    assert_ne!(world.copy("Service", "squatter")?["spec"]["clusterIP"], "10.96.0.53");
    Ok(())
}

#[test]
fn a_slice_points_only_at_the_tenants_own_pods_and_only_while_they_last() -> Result<()> {
    let world = World::new("")?;
    let (neighbour, _kubelet) = (world.neighbour("")?, world.kubelet()?);
    let address =
        |tenant: &Tenant| tenant.pod("web").and_then(|_| Ok(tenant.running("web")?["status"]["podIP"].take()));
    let (ours, theirs) = (address(&world)?, address(&neighbour)?);
    world.apply(&format!("{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
        metadata: {{name: db, labels: {{kubernetes.io/service-name: db}}}}, endpoints: [{{addresses: [{theirs}]}}, {{addresses: [{ours}]}}]}}"))?;
    let endpoints = world.copy("EndpointSlice", "db")?["endpoints"].take();
    assert_eq!(items(&endpoints).iter().map(|endpoint| &endpoint["addresses"][0]).collect::<Vec<_>>(), [&ours]);
    assert!(text(&world.event("db", "PolicyDenied")?["message"]).contains(text(&theirs)));
    world.delete("Pod", "web")?;
    world.copy_shows("EndpointSlice", "db", "/endpoints", Value::Null)?;
    world.syncer.kill()
}

#[test]
fn a_kubeconfig_may_hold_inline_credentials_only_and_no_secret_is_ever_shown() -> Result<()> {
    let world = World::new("sync: {secrets: All}")?;
    let (planted, encoded) = ("planted-secret-value", "cGxhbnRlZC1zZWNyZXQtdmFsdWU");
    world.apply(&format!("{{kind: Secret, metadata: {{name: db}}, stringData: {{k: {planted}}}}}"))?;
    world.pod("web")?;
    world.copy("Secret", "db")?;
    world.copy("Pod", "web")?;

    let folder = tests::Scratch::new("kubeconfig")?;
    let (file, ran) = (folder.write("token", planted)?, folder.path().join("ran"));
    let plugin = folder.write_program("plugin", format!("#!/bin/sh\ntouch {}\n", ran.display()))?;
    let mut shown = String::new();
    for (section, field, value) in [
        ("user", "exec", json!({"apiVersion": "client.authentication.k8s.io/v1", "command": plugin})),
        ("user", "auth-provider", json!({"name": "gcp", "config": {"cmd-path": plugin}})),
        ("user", "tokenFile", json!(file)),
        ("cluster", "proxy-url", json!(world.proxy.url())),
        ("cluster", "insecure-skip-tls-verify", json!(true)),
    ] {
        let mut kubeconfig = world.user.kubeconfig_value(world.proxy.url());
        kubeconfig[format!("{section}s")][0][section][field] = value;
        world.host.apply_secret(&world.home, "dev-kubeconfig", "kubeconfig", &kubeconfig.to_string())?;
        eventually(&format!("{field} to be named"), || {
            require(text(&world.reports("Ready", "InvalidKubeconfig")?["message"]).contains(field))
        })?;
        shown += &world.declared()?.to_string();
    }
    assert!(!ran.exists());

    world.proxy.set_rule(move |_| {
        Fault::Answer(500, json!({"kind": "Status", "code": 500, "message": "the tenant's own words"}).to_string())
    });
    world.host.apply_secret(&world.home, "dev-kubeconfig", "kubeconfig", &world.user.kubeconfig(world.proxy.url()))?;
    world.reports("Ready", "Unreachable")?;
    assert!(!world.declared()?.to_string().contains("own words"));

    shown += &(world.syncer.logs() + &world.syncer.metrics()? + &json!(world.cluster.list("Event", "")?).to_string());
    let credential = world.user.kubeconfig_value("")["users"][0]["user"]["token"].take();
    // The last two are how every service account token begins, plain and as a Secret stores it.
    for secret in [planted, encoded, text(&credential), "eyJhbGci", "ZXlKaGJHY2"] {
        assert!(!shown.contains(secret), "{secret}");
    }
    Ok(())
}

#[test]
fn a_hung_throttled_or_huge_tenant_holds_nobody_else_up() -> Result<()> {
    // With one host call at a time, any call that waited on the other tenant would stop this one for good.
    let world = World::with_flags("", &["--concurrent=1", "--max-tenant-cache=2Mi"])?;
    let noisy = world.neighbour("")?;
    let lives_on = |name: &str| -> Result<()> {
        world.pod(name)?;
        world.copy("Pod", name)?;
        require(world.syncer.probe("/readyz")?.0 == 200)
    };
    noisy.proxy.set_rule(|seen| if seen.method == "POST" { Fault::Hang } else { Fault::None });
    (0..40).try_for_each(|n| noisy.pod(&format!("p{n}")).map(drop))?;
    lives_on("beside-a-hung-one")?;
    assert_eq!(noisy.on_host("Pod")?.len(), 0);

    noisy.configure(json!({"limits": {"qps": 1, "workers": 8}}))?;
    let began = std::time::Instant::now();
    noisy.proxy.heal();
    noisy.proxy.cut();
    eventually("the throttled tenant to move", || require(!noisy.on_host("Secret")?.is_empty()))?;
    lives_on("beside-a-throttled-one")?;
    let written = noisy.on_host("Pod")?.len() + noisy.on_host("Secret")?.len();
    assert!(written as u64 <= began.elapsed().as_secs() + 4, "{written} objects in {:?}", began.elapsed());

    for n in 0..12 {
        let metadata =
            json!({"namespace": noisy.ns, "name": format!("big{n}"), "annotations": {"a": "x".repeat(200_000)}});
        noisy.cluster.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))?;
    }
    eventually("the huge tenant to be stopped", || {
        require(text(&noisy.reports("Ready", "Listing")?["message"]).contains("--max-tenant-cache"))
    })?;
    lives_on("beside-a-huge-one")?;
    world.syncer.kill()
}

#[test]
fn objects_that_no_real_server_would_send_stop_only_themselves() -> Result<()> {
    let world = World::undeclared(TenantCluster::lease()?, &[])?;
    let app = "containers: [{name: app, image: a}]";
    let odd = [
        "spec: 7".to_owned(),
        "spec: {containers: [{name: 7}]}, status: []".to_owned(),
        format!(
            "spec: {{{app}, volumes: [{{name: v, novel: {{}}}}]}}, status: {{conditions: [1, {{type: 2}}], podIPs: x}}"
        ),
        format!("spec: {{{app}}}"),
    ];
    let pods = odd.iter().enumerate().map(|(n, body)| {
        yaml(&format!("{{metadata: {{name: p{n}, namespace: {}, uid: u{n}, resourceVersion: '1'}}, {body}}}", world.ns))
    });
    let mut pods: Vec<Value> = pods.collect::<Result<_>>()?;
    pods.push(json!({"metadata": {"name": "labels", "namespace": world.ns, "uid": "u", "resourceVersion": "1", "labels": [1]}}));
    let list = json!({"kind": "PodList", "metadata": {"resourceVersion": "1"}, "items": pods}).to_string();
    world.proxy.set_rule(move |seen| {
        if seen.path.starts_with("/api/v1/pods?") && !seen.is_watch() {
            Fault::Answer(200, list.clone())
        } else {
            Fault::None
        }
    });
    world.proxy.stall_watches("/api/v1/pods");
    world.declare("")?;
    assert_eq!(named(&world.copy("Pod", "p3")?["spec"]["containers"], "app")["image"], "a");
    for name in ["p0", "p1", "p2", "labels"] {
        world.event(name, "Unsupported")?;
    }
    eventually_eq("host pods", 1, || Ok(host()?.list("Pod", &world.home)?.len()))
}

#[test]
fn tenants_take_turns_at_the_host() -> Result<()> {
    let mut world = World::with_flags("", &["--concurrent=1"])?;
    let (proxy, busy) = (world.proxy_host()?, world.neighbour("")?);
    world.pod("first")?;
    world.copy("Pod", "first")?;
    (0..100).try_for_each(|n| busy.apply(&format!("{{kind: ConfigMap, metadata: {{name: c{n}}}}}")).map(drop))?;
    proxy.set_rule(|_| Fault::Delay(std::time::Duration::from_millis(150)));
    busy.configure(json!({"sync": {"configMaps": "All"}}))?;
    eventually("the burst to begin", || require(busy.on_host("ConfigMap")?.len() > 1))?;
    let earlier = proxy.seen().len();
    world.pod("web")?;
    world.copy("Pod", "web")?;

    // First come, first served would put one call of each of the busy tenant's 16 workers between the pod's two.
    let creates: Vec<String> =
        proxy.seen().drain(earlier..).filter(|seen| seen.method == "POST").map(|seen| seen.path).collect();
    let position = |resource: &str| creates.iter().position(|path| path.contains(resource)).unwrap_or_default();
    let between = position("/pods") - position("/secrets") - 1;
    assert!(between < 8, "{creates:?}");
    world.syncer.kill()
}
