use proptest::prelude::*;

use super::*;
use crate::plan::children::Parent;
use crate::plan::fixtures::{arbitrary_template, definition, seeded, shared};

fn rendered(spec: Value, inputs: &[Input]) -> Render {
    render("cart", &definition(spec), inputs).unwrap()
}

fn template(pod: Value) -> Input {
    shared(InputKind::ZRunTemplate, "t", json!({"template": {"spec": pod}}))
}

fn account() -> Input {
    let account = json!({
        "metadata": {"name": "robot", "namespace": "shop"},
        "imagePullSecrets": [{"name": "account"}, {"name": "registry"}],
        "secrets": [{"name": "bare"}, {"name": "spelled", "namespace": "shop"}, {"name": "foreign", "namespace": "other"}],
    });
    Input::from_object(InputKind::ServiceAccount, &account)
}

fn project(project: Value, registry: Value) -> Vec<Input> {
    vec![shared(InputKind::ZProject, "cart", project), shared(InputKind::ZRegistry, "corp", registry)]
}

#[test]
fn later_layers_win_and_ours_win_last() {
    let env = |value: &str| json!([{"name": value, "value": value}, {"name": "LAST", "value": value}]);
    let inputs =
        [template(json!({"serviceAccount": "old", "containers": [{"name": "main", "image": "no", "env": env("t")}]}))];
    let overrides = json!({
        "metadata": {"name": "other", "labels": {"zelda.io/service": "other", "team": "a"}},
        "spec": {"serviceAccountName": "no", "containers": [{"name": "side", "image": "s"}, {"name": "main", "image": "no", "env": env("o")}]},
    });
    let render = rendered(json!({"image": "app", "user": "robot", "env": env("z"), "overrides": overrides}), &inputs);
    let variable = |name: &str, value: &str| json!({"name": name, "value": value});
    let expected = json!({
        "metadata": {"labels": {
            "app.kubernetes.io/managed-by": "zservice", "zelda.io/kind": "Deployment", "zelda.io/service": "cart", "team": "a",
        }},
        "spec": {
            "serviceAccountName": "robot",
            "restartPolicy": "Always",
            "containers": [
                {"name": "main", "image": "app", "env": [variable("t", "t"), variable("LAST", "o"), variable("z", "z"), variable("o", "o")]},
                {"name": "side", "image": "s"},
            ],
        },
    });
    assert_eq!(render.template, expected);
}

#[test]
fn the_template_names_the_main_container() {
    let inputs = [shared(InputKind::ZRunTemplate, "t", json!({"mainContainer": "app"}))];
    let render = rendered(json!({"image": "i", "args": []}), &inputs);
    assert_eq!(render.template["spec"]["containers"], json!([{"name": "app", "image": "i", "args": []}]));
}

#[test]
fn the_image_is_host_prefix_repository_version_and_digest() {
    let bare = project(json!({"registry": "corp"}), json!({"host": "localhost:5000"}));
    assert_eq!(rendered(json!({"project": "cart", "digest": "sha256:0"}), &bare).image, "localhost:5000/cart@sha256:0");
    let full =
        project(json!({"registry": "corp", "repository": "a/b"}), json!({"host": "r.example", "pathPrefix": "p"}));
    let spec = json!({"project": "cart", "version": "1", "digest": "sha256:0"});
    assert_eq!(rendered(spec, &full).image, "r.example/p/a/b:1@sha256:0");
}

#[test]
fn the_projects_pull_policy_yields_to_any_layer() {
    let mut inputs = project(json!({"registry": "corp", "pullPolicy": "Always"}), json!({"host": "r.example"}));
    let policy = |inputs: &[Input]| {
        rendered(json!({"project": "cart", "version": "1"}), inputs).template["spec"]["containers"][0]["imagePullPolicy"].clone()
    };
    assert_eq!(policy(&inputs), "Always");
    inputs.push(template(json!({"containers": [{"name": "main", "imagePullPolicy": "Never"}]})));
    assert_eq!(policy(&inputs), "Never");
}

#[test]
fn pull_secrets_keep_their_order_and_only_a_user_adds_its_secrets() {
    let mut inputs =
        project(json!({"registry": "corp"}), json!({"host": "r.example", "pullSecrets": ["registry", "template"]}));
    inputs.extend([template(json!({"imagePullSecrets": [{"name": "template"}]})), account()]);
    let names = |user: Value| {
        let overrides = json!({"spec": {"imagePullSecrets": [{"name": "override"}]}});
        let render =
            rendered(json!({"project": "cart", "version": "1", "user": user, "overrides": overrides}), &inputs);
        items(&render.template["spec"]["imagePullSecrets"])
            .iter()
            .map(|secret| secret["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(json!("robot")), ["template", "override", "registry", "account", "bare", "spelled"]);
    assert_eq!(names(Value::Null), ["template", "override", "registry", "account"]);
}

#[test]
fn host_aliases_are_grouped_and_the_later_address_of_a_family_wins() {
    let alias = |ip: &str, names: &[&str]| json!({"ip": ip, "hostnames": names});
    let hosts = |name, aliases: Value| shared(InputKind::ZCustomHost, name, json!({"hostAliases": aliases}));
    let inputs = [
        template(json!({"hostAliases": [alias("192.0.2.1", &["db"]), alias("2001:db8::1", &["db"])]})),
        hosts("second", json!([alias("192.0.2.3", &["db"]), alias("2001:DB8:0::1", &["mail"])])),
        hosts("first", json!([alias("192.0.2.2", &["db", "cache"])])),
    ];
    let overrides = json!({"spec": {"hostAliases": [alias("192.0.2.2", &["queue"])]}});
    let render = rendered(json!({"image": "i", "customHosts": ["first", "second"], "overrides": overrides}), &inputs);
    let expected =
        [alias("2001:db8::1", &["db", "mail"]), alias("192.0.2.2", &["queue", "cache"]), alias("192.0.2.3", &["db"])];
    assert_eq!(render.template["spec"]["hostAliases"], json!(expected));
}

#[test]
fn the_restart_policy_suits_the_kind() {
    for (kind, layered, expected) in [
        ("Deployment", json!("Never"), "Always"),
        ("Job", json!("Always"), "Never"),
        ("Job", json!("OnFailure"), "OnFailure"),
        ("Job", json!(null), "Never"),
        ("Pod", json!(null), "Always"),
        ("Pod", json!("Never"), "Never"),
    ] {
        let render = rendered(json!({"kind": kind, "image": "i"}), &[template(json!({"restartPolicy": layered}))]);
        assert_eq!(render.template["spec"]["restartPolicy"], expected, "{kind} {layered}");
    }
}

#[test]
fn only_the_block_for_the_kind_is_used_and_a_job_is_created_without_its_ttl() {
    let blocks = json!({"deployment": {"minReadySeconds": 5}, "job": {"backoffLimit": 1, "parallelism": 2}});
    let inputs = [shared(InputKind::ZRunTemplate, "t", blocks)];
    let spec = json!({"kind": "Job", "image": "i", "ports": [{"port": 80}], "job": {"backoffLimit": 0, "ttlSecondsAfterFinished": 9}});
    let job = rendered(spec, &inputs);
    assert_eq!((&job.deployment, &job.service), (&DeploymentOptions::default(), &None));
    let object = Parent { namespace: "shop", name: "cart", uid: None }.run(&job, 3);
    assert_eq!(object["metadata"]["name"], "cart-3");
    assert_eq!(object["spec"], json!({"backoffLimit": 0, "parallelism": 2, "template": job.template}));
    assert_eq!(rendered(json!({"image": "i"}), &inputs).job, JobOptions::default());
}

#[test]
fn ports_are_named_by_protocol_and_number() {
    let spec = json!({"image": "i", "service": {"type": "Headless"}, "ports": [{"port": 53}, {"port": 53, "protocol": "UDP", "targetPort": "dns"}]});
    let expected = json!({"type": "ClusterIP", "clusterIP": "None", "ports": [
        {"name": "tcp-53", "port": 53, "protocol": "TCP", "targetPort": 53},
        {"name": "udp-53", "port": 53, "protocol": "UDP", "targetPort": "dns"},
    ]});
    assert_eq!(rendered(spec, &[]).service.unwrap()["spec"], expected);
    assert_eq!(
        rendered(json!({"image": "i", "service": {"type": "None"}, "ports": [{"port": 53}]}), &[]).service,
        None
    );
}

#[test]
fn errors_name_the_object_and_field() {
    let broken = [template(json!({"volumes": 1}))];
    let pod = |pod: Value| json!({"kind": "Pod", "image": "i", "overrides": {"spec": pod}});
    for (spec, inputs, expected) in [
        (
            json!({"image": "i", "runTemplate": "t"}),
            &broken[..],
            "ZRunTemplate t: spec.template.spec.volumes: must be a list",
        ),
        (
            pod(json!({"containers": [{"name": "main", "$patch": "delete"}]})),
            &[],
            "main container main cannot be removed",
        ),
        (pod(json!({"restartPolicy": "always"})), &[], "restartPolicy: always is not"),
        (pod(json!({"hostAliases": [{"ip": "db", "hostnames": []}]})), &[], "needs an IP address"),
        (
            json!({"image": "i", "ports": [{"port": 1, "name": "tcp-2"}, {"port": 2}]}),
            &[],
            "spec.ports[1]: the name \"tcp-2\"",
        ),
    ] {
        let verdict = render("cart", &definition(spec), inputs).unwrap_err();
        assert!(verdict.reason == Reason::InvalidSpec && verdict.message.contains(expected), "{verdict:?}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_layer_can_displace_our_image_or_labels(base in arbitrary_template(), overrides in arbitrary_template()) {
        let inputs = [shared(InputKind::ZRunTemplate, "t", json!({"template": base})), account()];
        if let Ok(render) = render("cart", &definition(json!({"image": "app", "overrides": overrides})), &inputs) {
            prop_assert_eq!(&render.template["spec"]["containers"][0]["image"], "app");
            prop_assert_eq!(&render.template["metadata"]["labels"][marks::SERVICE], "cart");
        }
    }
}
