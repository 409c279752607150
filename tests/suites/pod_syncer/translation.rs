//! What a pod looks like on the host, read the way a kubelet would read it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use common::hash::name_hash;
use serde_json::{Value, json};
use tests::{consistently, eventually, eventually_eq};

use crate::world::{A_WHILE, Tenant, World, apply_in, items, label_key, named, require, text};

fn downward(copy: &Value, reference: &Value) -> String {
    let path = text(&reference["fieldPath"]);
    let key = path.strip_prefix("metadata.annotations['").and_then(|rest| rest.strip_suffix("']"));
    key.map_or(format!("<{path}>"), |key| text(&copy["metadata"]["annotations"][key]).to_owned())
}

/// The environment of a copy's container: `envFrom` in order, then `env` in order, with `$(NAME)` expanded.
fn environment(tenant: &Tenant, pod: &str) -> Result<BTreeMap<String, String>> {
    let copy = tenant.copy("Pod", pod)?;
    let (container, mut variables) = (&copy["spec"]["containers"][0], BTreeMap::new());
    for source in items(&container["envFrom"]) {
        let map = tenant.host.get("ConfigMap", &tenant.home, text(&source["configMapRef"]["name"]))?;
        variables.extend(serde_json::from_value::<BTreeMap<String, String>>(map["data"].clone())?);
    }
    for variable in items(&container["env"]) {
        let value = match &variable["valueFrom"]["fieldRef"] {
            Value::Null => variables.iter().fold(text(&variable["value"]).to_owned(), |value, (name, known)| {
                value.replace(&format!("$({name})"), known)
            }),
            reference => downward(&copy, reference),
        };
        variables.insert(text(&variable["name"]).to_owned(), value);
    }
    Ok(variables)
}

#[test]
fn service_links_expand_and_yield_to_the_pods_own_values() -> Result<()> {
    let world = World::new("")?;
    world.apply(
        "{kind: Service, metadata: {name: db}, spec: {ports: [{name: sql, port: 5432}]}}\n---\n
        {kind: ConfigMap, metadata: {name: settings}, data: {DB_PORT: mine}}",
    )?;
    let address = world.copy("Service", "db")?["spec"]["clusterIP"].take();
    let url = "{name: URL, value: '$(DB_SERVICE_HOST):$(DB_SERVICE_PORT_SQL)'}";
    world.pod_with("plain", &format!("env: [{url}, {{name: DB_PORT, value: mine}}]"), "")?;
    world.pod_with("sourced", &format!("env: [{url}], envFrom: [{{configMapRef: {{name: settings}}}}]"), "")?;
    world.pod_with("unlinked", "", "spec: {enableServiceLinks: false}")?;
    world.copy("ConfigMap", "settings")?;
    for pod in ["plain", "sourced"] {
        let variables = environment(&world, pod)?;
        assert_eq!((&*variables["URL"], &*variables["DB_PORT"]), (&*format!("{}:5432", text(&address)), "mine"));
        assert_eq!(world.copy("Pod", pod)?["spec"]["enableServiceLinks"], false);
    }
    let variables = environment(&world, "unlinked")?;
    assert!(variables.keys().all(|name| name.starts_with("KUBERNETES_")), "{variables:?}");
    assert_eq!(
        (&*variables["KUBERNETES_SERVICE_HOST"], &*variables["KUBERNETES_SERVICE_PORT"]),
        ("kubernetes.default.svc", "443")
    );

    let links = world.copy("Pod", "sourced")?["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"].take();
    world.host.delete("ConfigMap", &world.home, text(&links))?;
    world.host.wait_for("ConfigMap", &world.home, text(&links))?;
    world.delete("Pod", "sourced")?;
    world.host.wait_until_gone("ConfigMap", &world.home, text(&links))
}

#[test]
fn the_downward_api_gives_the_tenants_values_and_keeps_them_current() -> Result<()> {
    let world = World::new("")?;
    let paths = [
        "metadata.name",
        "metadata.namespace",
        "metadata.uid",
        "spec.serviceAccountName",
        "metadata.labels['app']",
        "metadata.annotations['note']",
        "status.podIP",
    ];
    let env: Vec<Value> = paths
        .iter()
        .enumerate()
        .map(|(n, path)| json!({"name": format!("V{n}"), "valueFrom": {"fieldRef": {"fieldPath": path}}}))
        .collect();
    let volumes = "[{name: a, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}},
        {name: b, projected: {sources: [{downwardAPI: {items: [{path: notes, fieldRef: {fieldPath: metadata.annotations}}]}}]}}]";
    let more = format!(
        "metadata: {{labels: {{app: web, tier: front}}, annotations: {{note: 'say \"hi\"'}}}}, spec: {{volumes: {volumes}}}"
    );
    let pod = world.pod_with("web", &format!("env: {}", json!(env)), &more)?;
    let variables = environment(&world, "web")?;
    let values: Vec<&str> = (0..paths.len()).map(|n| variables[&format!("V{n}")].as_str()).collect();
    assert_eq!(
        values,
        ["web", &world.ns, text(&pod["metadata"]["uid"]), "default", "web", "say \"hi\"", "<status.podIP>"]
    );

    let files = || {
        let copy = world.copy("Pod", "web")?;
        let pointers = [
            "/spec/volumes/0/downwardAPI",
            "/spec/volumes/1/projected/sources/0/downwardAPI",
            "/spec/volumes/2/projected/sources/2/downwardAPI",
        ];
        Ok(pointers
            .map(|pointer| downward(&copy, &copy.pointer(pointer).unwrap_or(&Value::Null)["items"][0]["fieldRef"])))
    };
    assert_eq!(files()?, ["app=\"web\"\ntier=\"front\"", r#"note="say \"hi\"""#, &world.ns]);
    world.patch("Pod", "web", json!({"metadata": {"labels": {"tier": null}, "annotations": {"note": null}}}))?;
    eventually_eq("the files", ["app=\"web\"", "", &world.ns], files)?;
    assert_eq!(environment(&world, "web")?["V5"], "");
    Ok(())
}

#[test]
fn pods_search_the_tenants_domains_and_find_its_api_server() -> Result<()> {
    let world = World::new("dns: {clusterDomain: dev.local}")?;
    assert!(text(&world.reports("APIAddressUsable", "Unusable")?["message"]).contains("127.0.0.1"));
    world.pod("web.1")?;
    world.pod_with(
        "tuned",
        "",
        "spec: {dnsConfig: {searches: [corp.example], options: [{name: ndots, value: '2'}]}}",
    )?;
    let (spec, endpoints) =
        (world.copy("Pod", "web.1")?["spec"].take(), world.declared()?["status"]["endpoints"].take());
    let searches = [format!("{}.svc.dev.local", world.ns), "svc.dev.local".into(), "dev.local".into()];
    assert_eq!((&spec["dnsPolicy"], &spec["hostname"]), (&json!("None"), &json!("web-1")));
    assert_eq!(
        spec["dnsConfig"],
        json!({"nameservers": [endpoints["dnsIP"]], "searches": searches, "options": [{"name": "ndots", "value": "5"}]})
    );
    let tuned = world.copy("Pod", "tuned")?["spec"]["dnsConfig"].take();
    assert_eq!(
        (&tuned["searches"][3], &tuned["options"]),
        (&json!("corp.example"), &json!([{"name": "ndots", "value": "2"}]))
    );
    let names = ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.dev.local"];
    assert_eq!(spec["hostAliases"], json!([{"ip": endpoints["apiIP"], "hostnames": names}]));

    // The address that pods already have starts to work, and outlasts the Service behind it.
    world.configure(json!({"api": {"address": "192.0.2.5", "port": 6443}}))?;
    world.reports("APIAddressUsable", "Usable")?;
    let service = world.host_name_in("default", "kubernetes");
    let slice =
        world.host.select("EndpointSlice", &world.home, &format!("kubernetes.io/service-name={service}"))?.remove(0);
    assert_eq!(
        (&slice["endpoints"][0]["addresses"], &slice["ports"][0]["port"]),
        (&json!(["192.0.2.5"]), &json!(6443))
    );
    world.host.delete("Service", &world.home, &service)?;
    assert_eq!(world.host.wait_for("Service", &world.home, &service)?["spec"]["clusterIP"], endpoints["apiIP"]);

    let front = apply_in(
        world.host,
        &world.home,
        "{kind: Service, metadata: {name: front}, spec: {ports: [{port: 8443}]}}",
    )?["spec"]["clusterIP"]
        .take();
    let api = [
        json!({"serviceRef": {"name": "front"}, "port": null}),
        json!({"serviceRef": null, "address": front, "port": 8443}),
    ];
    for (n, api) in api.into_iter().enumerate() {
        world.configure(json!({"api": api}))?;
        world.configure(json!({"api": {"advertise": "IP"}}))?;
        world.pod(&format!("p{n}"))?;
        let variables = environment(&world, &format!("p{n}"))?;
        assert_eq!(
            (&*variables["KUBERNETES_SERVICE_HOST"], &*variables["KUBERNETES_SERVICE_PORT"]),
            (text(&front), "8443")
        );
    }
    Ok(())
}

#[test]
fn pods_wait_for_the_tenants_own_dns_service_whose_copy_is_restored() -> Result<()> {
    let world = World::new("dns: {mode: Tenant}")?;
    world.pod("web")?;
    world.pod_with("coredns", "", "spec: {dnsPolicy: Default}")?;
    world.copy("Pod", "coredns")?;
    world.event("web", "WaitingForDNS")?;
    consistently(A_WHILE, "the pod waits", || require(world.find_copy("Pod", "web")?.is_none()))?;

    let original = apply_in(
        &world.cluster,
        "kube-system",
        "{kind: Service, metadata: {name: kube-dns}, spec: {ports: [{port: 53}]}}",
    )?;
    let name = world.host_name_in("kube-system", "kube-dns");
    let address = world.host.wait_for("Service", &world.home, &name)?["spec"]["clusterIP"].take();
    world.copy_shows("Pod", "web", "/spec/dnsConfig/nameservers", json!([address]))?;
    world.reports("DNSAvailable", "TenantDNS")?;
    world.settle()?;
    world.host.delete("Service", &world.home, &name)?;
    assert_eq!(world.host.wait_for("Service", &world.home, &name)?["spec"]["clusterIP"], address);
    assert_eq!(
        world.cluster.field("Service", "kube-system", "kube-dns", "/metadata/uid")?,
        original["metadata"]["uid"]
    );
    Ok(())
}

#[test]
fn affinity_keeps_its_meaning_and_label_keys_are_merged_once() -> Result<()> {
    let world = World::new("")?;
    let rule = "labelSelector: {matchLabels: {app: web}}, matchLabelKeys: [rev], topologyKey: zone";
    let spec = format!("affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{rule}, namespaceSelector: {{}}}}]}}}},
        topologySpreadConstraints: [{{{rule}, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}}]");
    world.pod_with("web", "", &format!("metadata: {{labels: {{app: web, rev: '7'}}}}, spec: {{{spec}}}"))?;
    let spec = world.copy("Pod", "web")?["spec"].take();
    let mut selector = json!({
        "matchLabels": {label_key("app"): "web", "flotilla.dev/tenant": world.id},
        "matchExpressions": [{"key": label_key("rev"), "operator": "In", "values": ["7"]}],
    });
    let terms = &spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(*terms, json!([{"labelSelector": selector, "topologyKey": "zone"}]));
    selector["matchLabels"]["flotilla.dev/namespace"] = world.ns.as_str().into();
    assert_eq!(spec["topologySpreadConstraints"][0]["labelSelector"], selector);

    let key = format!("n.flotilla.dev/{}", name_hash(&["team"]));
    for team in [json!("blue"), Value::Null] {
        world.cluster.patch("Namespace", "", &world.ns, &json!({"metadata": {"labels": {"team": team}}}))?;
        world.copy_shows("Pod", "web", &format!("/metadata/labels/{}", key.replace('/', "~1")), team)?;
    }
    Ok(())
}

#[test]
fn what_we_add_for_a_subdomain_passes_the_pods_own_admission() -> Result<()> {
    let world = World::with_flags("policy: {podSecurity: restricted}", &["--hosts-image=busybox:1"])?;
    world.host.patch(
        "Namespace",
        "",
        &world.home,
        &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    )?;
    apply_in(
        world.host,
        &world.home,
        "{kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.cpu: 1}}, status: {hard: {requests.cpu: 1}, used: {requests.cpu: 0}}}",
    )?;
    let container =
        "resources: {requests: {cpu: 10m}}, securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true,
        seccompProfile: {type: RuntimeDefault}, capabilities: {drop: [ALL]}}";
    world.pod_with("db-0", container, "spec: {hostname: db-0, subdomain: db, setHostnameAsFQDN: true}")?;
    let spec = world.copy("Pod", "db-0")?["spec"].take();
    let writer = &spec["initContainers"][0];
    assert_eq!((&writer["image"], &writer["resources"]), (&json!("busybox:1"), &spec["containers"][0]["resources"]));
    let fqdn = format!("db-0.db.{}.svc.cluster.local", world.ns);
    assert!(
        items(&writer["command"]).contains(&json!(fqdn))
            && spec["subdomain"].is_null()
            && spec["setHostnameAsFQDN"].is_null()
    );
    assert_eq!(named(&spec["containers"][0]["volumeMounts"], "flotilla-hosts")["mountPath"], "/etc/hosts");
    // Which of the two depends on the host's version.
    if spec["hostnameOverride"] != fqdn { world.event("db-0", "HostnameNotQualified").map(drop) } else { Ok(()) }
}

/// The token that a pod's copy would find at a path of a projected volume, and the Secret and key that it comes from.
fn mounted_token(tenant: &Tenant, volume: usize) -> Result<(String, Value)> {
    let source = tenant.copy("Pod", "web")?["spec"]["volumes"][volume]["projected"]["sources"][0]["secret"].take();
    assert_eq!(source["items"][0]["path"], "token");
    let secret = tenant.host.get("Secret", &tenant.home, text(&source["name"]))?;
    let stored = secret["data"][text(&source["items"][0]["key"])].as_str().context("the key is missing")?;
    Ok((String::from_utf8(data_encoding::BASE64.decode(stored.as_bytes())?)?, secret))
}

fn is_accepted(cluster: &tests::Cluster, token: &str, audiences: &[&str]) -> Result<bool> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token, "audiences": audiences}});
    let answer =
        cluster.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", Some(("application/json", &review)))?;
    Ok(answer["status"]["authenticated"] == true)
}

#[test]
fn tokens_are_the_tenants_last_as_asked_and_are_refreshed_in_place() -> Result<()> {
    let world = World::new("")?;
    let volume = "{name: vault, projected: {sources: [{serviceAccountToken: {path: token, audience: vault, expirationSeconds: 600}}]}}";
    let pod = world.pod_with("web", "", &format!("spec: {{volumes: [{volume}]}}"))?;
    let ((short, secret), (default, _)) = (mounted_token(&world, 0)?, mounted_token(&world, 1)?);
    assert!(is_accepted(&world.cluster, &short, &["vault"])? && is_accepted(&world.cluster, &default, &[])?);
    assert!(!is_accepted(&world.cluster, &short, &[])? && !is_accepted(world.host, &default, &[])?);
    let claims: Value = serde_json::from_slice(
        &data_encoding::BASE64URL_NOPAD.decode(short.split('.').nth(1).context("no claims")?.as_bytes())?,
    )?;
    let issued = claims["iat"].as_i64().context("no time")?;
    assert_eq!(
        (&claims["exp"], &claims["kubernetes.io"]["pod"]["uid"]),
        (&json!(issued + 600), &pod["metadata"]["uid"])
    );
    assert!(
        !(world.copy("Pod", "web")?.to_string() + &secret["metadata"].to_string()).contains(&short[short.len() - 40..])
    );

    // Moving the due time stands in for five minutes passing.
    const DUE: &str = "flotilla.dev/token-refresh";
    let mut due: Value = serde_json::from_str(text(&secret["metadata"]["annotations"][DUE]))?;
    let wait = text(&due["vault.0"]).parse::<jiff::Timestamp>()?.as_second() - issued;
    assert!((270..=330).contains(&wait), "{wait}");
    world.patch("Pod", "web", json!({"metadata": {"annotations": {"flotilla.dev/skip-sync": "true"}}}))?;
    world.configure(json!({"paused": true}))?;
    world
        .proxy
        .set_rule(|seen| if seen.path.contains("/token") { tests::Fault::status(500, "") } else { tests::Fault::None });
    let requests = || world.proxy.seen().iter().filter(|seen| seen.path.contains("/token")).count();
    let (earlier, name) = (requests(), crate::world::name_of(&secret));
    due["vault.0"] = json!(jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2));
    world.host.patch("Secret", &world.home, name, &json!({"metadata": {"annotations": {DUE: due.to_string()}}}))?;
    eventually("a failed refresh to be retried", || require(requests() >= earlier + 2))?;
    assert_eq!(mounted_token(&world, 0)?.0, short);

    world.proxy.heal();
    eventually("a new token", || require(mounted_token(&world, 0)?.0 != short))?;
    let (fresh, same_secret) = mounted_token(&world, 0)?;
    assert!(is_accepted(&world.cluster, &fresh, &["vault"])?);
    assert_eq!((&same_secret["metadata"]["uid"], mounted_token(&world, 1)?.0), (&secret["metadata"]["uid"], default));

    world.host.delete("Secret", &world.home, name)?;
    eventually("the Secret to be restored", || mounted_token(&world, 1).map(drop))
}
