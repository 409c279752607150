//! Each controller starts with the flags and the account that its chart gives it, and that account has no more.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tests::{BINARIES, Binary, Cluster, Scratch, User, chart_rules};

use crate::helm::{Release, only};

pub(crate) fn cluster() -> Result<&'static Cluster> {
    Cluster::shared("rights", |cluster| {
        BINARIES.into_iter().try_for_each(|binary| cluster.install_own_crds(binary))?;
        ["karmada", "kubermatic"].into_iter().try_for_each(|project| cluster.install_foreign_crds(project))
    })
}

pub(crate) fn account(cluster: &Cluster, namespace: &str, name: &str) -> Result<User> {
    let request = cluster.post("ServiceAccount", namespace, &format!("{name}/token"), &json!({"spec": {}}))?;
    let token = request["status"]["token"].as_str().context("no token")?.to_owned();
    Ok(User { name: format!("system:serviceaccount:{namespace}:{name}"), token })
}

/// Runs what the Deployment would, and waits until it is ready and leads.
fn run(cluster: &Cluster, binary: &str, objects: &[Value], user: &User, lease_namespace: &str) -> Result<()> {
    let scratch = Scratch::new("settings")?;
    for (name, content) in only(objects, "ConfigMap").iter().filter_map(|map| map["data"].as_object()).flatten() {
        scratch.write(name, content.as_str().unwrap_or_default())?;
    }
    let container = &only(objects, "Deployment")?["spec"]["template"]["spec"]["containers"][0];
    let mut args: Vec<String> = serde_json::from_value(container["args"].clone())?;
    args.retain(|arg| !arg.starts_with("--kubeconfig="));
    args.iter_mut().for_each(|arg| *arg = arg.replace("=/settings", &format!("={}", scratch.path().display())));
    let in_a_pod = ["--leader-elect", "--leader-election-namespace", lease_namespace];
    let controller = Binary::spawn(
        binary,
        cluster.url(),
        user,
        &in_a_pod.into_iter().chain(args.iter().map(String::as_str)).collect::<Vec<_>>(),
    )?;
    controller.wait_until_ready().with_context(|| format!("{binary} {args:?}"))?;
    tests::eventually_eq("it to lead", 1.0, || controller.metric("leader_election_master_status", &[]))
}

fn may(cluster: &Cluster, user: &User, verb: &str, group: &str, resource: &str, namespace: &str) -> Result<bool> {
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
    let spec = json!({"user": user.name, "resourceAttributes": attributes});
    let review = cluster
        .create(&json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}))?;
    Ok(review["status"]["allowed"] == true)
}

/// Installs a release into a new namespace and runs its controller. `values` is given that namespace.
fn install_and_run(binary: &str, values: impl Fn(&str) -> Value) -> Result<User> {
    let cluster = cluster()?;
    let release = Release::of(binary, &cluster.new_namespace(binary)?);
    let mut values = values(&release.namespace);
    values["crds"] = json!({"enabled": false});
    release.deploy(cluster, &values)?;
    let user = account(cluster, &release.namespace, binary)?;
    run(cluster, binary, &release.render(&values)?, &user, &release.namespace)?;
    Ok(user)
}

#[test]
fn default_values_are_enough_and_grant_what_the_other_suites_run_with() -> Result<()> {
    for binary in BINARIES {
        let user = install_and_run(binary, |_| json!({}))?;
        assert!(!may(cluster()?, &user, "update", "coordination.k8s.io", "leases", "kube-system")?, "{binary}");

        let (objects, tested) = (Release::of(binary, "a").render(&json!({}))?, chart_rules(binary)?);
        let role = objects.iter().find(|object| {
            object["metadata"]["name"] == format!("flotilla:a:{binary}") && object["kind"] == "ClusterRole"
        });
        for rule in role.and_then(|role| role["rules"].as_array()).context("no role")? {
            assert!(tested.contains(rule), "{binary}: {rule}");
            assert!(binary == "rb-status" || !rule.to_string().contains('*'), "{binary}: {rule}");
        }
    }
    Ok(())
}

#[test]
fn with_namespaces_a_controller_starts_and_has_no_hold_on_others() -> Result<()> {
    for binary in BINARIES {
        let user =
            install_and_run(binary, |namespace| json!({"namespaces": [namespace], "watchLabelSelector": "shard=a"}))?;
        for (verb, group, resource) in
            [("get", "", "secrets"), ("create", "", "pods"), ("patch", "apps", "deployments")]
        {
            assert!(!may(cluster()?, &user, verb, group, resource, "default")?, "{binary} may {verb} {resource}");
        }
    }
    Ok(())
}

#[test]
fn each_mode_starts_with_only_its_own_rights() -> Result<()> {
    let denied = |user: User, verb, group, resource| {
        may(cluster()?, &user, verb, group, resource, "default").map(|may| assert!(!may, "{resource}"))
    };
    let kubeconfigs = |mut values: Value| {
        values["allowedServers"] = json!(["*.example.com", "localhost:6443"]);
        values["allowInsecureTLS"] = true.into();
        values
    };
    denied(
        install_and_run("seed-sync", |_| kubeconfigs(json!({"mode": "rules", "hubID": "main"})))?,
        "get",
        "kubermatic.k8c.io",
        "seeds",
    )?;
    denied(
        install_and_run("seed-sync", |own| json!({"mode": "kubermatic", "kubermaticNamespace": own}))?,
        "get",
        "",
        "configmaps",
    )?;
    denied(install_and_run("pod-syncer", |_| kubeconfigs(json!({"mode": "k3kCompanion"})))?, "create", "", "pods")?;
    let one_tenant = |own: &str| {
        let tenant = json!({"name": "dev", "namespace": own, "kubeconfigSecret": "dev", "spec": {"paused": true}});
        json!({"mode": "oneTenant", "namespaces": [own], "oneTenant": tenant})
    };
    denied(install_and_run("pod-syncer", one_tenant)?, "list", "flotilla.dev", "virtualclusters")?;

    let custom = install_and_run("pod-syncer", |_| json!({"allowedCustomResources": ["widgets.a.example.com"]}))?;
    assert!(may(cluster()?, &custom, "create", "a.example.com", "widgets", "default")?);
    denied(custom, "create", "a.example.com", "gadgets")?;

    let listed = install_and_run("rb-status", |_| json!({"templateKinds": ["deployments.apps", "services"]}))?;
    assert!(may(cluster()?, &listed, "watch", "apps", "deployments", "default")?);
    denied(listed, "get", "", "secrets")
}

#[test]
fn the_shipped_manifest_is_all_that_rb_status_needs_on_karmadas_server() -> Result<()> {
    let cluster = cluster()?;
    cluster.ensure_namespace("karmada-system")?;
    cluster.apply_file("charts/rb-status/karmada-rbac.yaml")?;
    let objects = Release::of("rb-status", "elsewhere").render(&json!({"kubeconfig": {"secretName": "karmada"}}))?;
    run(cluster, "rb-status", &objects, &account(cluster, "karmada-system", "rb-status")?, "default")?;
    cluster.get("Lease", "karmada-system", "rb-status").map(drop)
}
