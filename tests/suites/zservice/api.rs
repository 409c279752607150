//! The CRDs on a real server, and that `zservice render` judges objects as the server does.

use anyhow::Result;
use serde_json::{Value, json};
use tests::Refusal;

use crate::offline::render;
use crate::support::{cluster, object};

const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// Kind, spec, and a word that both refusals must contain.
const INVALID: &[(&str, &str, &str)] = &[
    ("ZService", "{}", "exactly one of project and image"),
    ("ZService", "{image: a, project: b, version: '1'}", "exactly one of project and image"),
    ("ZService", "{project: b}", "version or a digest"),
    ("ZService", "{image: a, version: '1'}", "only with project"),
    ("ZService", "{project: b, version: 'a:b'}", "spec.version"),
    ("ZService", "{project: b, version: 1.4}", "spec.version"),
    ("ZService", "{project: b, digest: 'sha256:12'}", "spec.digest"),
    ("ZService", "{image: ''}", "spec.image"),
    ("ZService", "{image: a, kind: StatefulSet}", "spec.kind"),
    ("ZService", "{image: a, runTemplate: other/t}", "spec.runTemplate"),
    ("ZService", "{image: a, customHosts: [a, b, c, d, e, f, g, h, i]}", "spec.customHosts"),
    ("ZService", "{image: a, replicas: -1}", "spec.replicas"),
    ("ZService", "{image: a, replica: 2}", "spec.replica"),
    ("ZService", "{image: a, kind: Job, replicas: 0}", "must be 1 for kind Job"),
    ("ZService", "{image: a, kind: Pod, replicas: 2}", "0 or 1 for kind Pod"),
    ("ZService", "{image: a, job: {backoffLimit: 1}}", "only for kind Job"),
    ("ZService", "{image: a, kind: Job, service: {type: None}}", "a Job gets no Service"),
    ("ZService", "{image: a, env: [{value: a}]}", "spec.env[0].name"),
    ("ZService", "{image: a, ports: [{port: 0}]}", "spec.ports[0].port"),
    ("ZService", "{image: a, ports: [{port: 65536}]}", "spec.ports[0].port"),
    ("ZService", "{image: a, ports: [{port: 1, targetPort: 0}]}", "spec.ports[0].targetPort"),
    ("ZService", "{image: a, ports: [{port: 1, targetPort: '80'}]}", "spec.ports[0].targetPort"),
    ("ZService", "{image: a, ports: [{port: 1}, {port: 1, protocol: TCP}]}", "spec.ports[1]"),
    ("ZService", "{image: a, ports: [{port: 1, name: a}, {port: 2, name: a}]}", "names must be unique"),
    ("ZService", "{image: a, ports: [{port: 1, name: sixteen-letters1}]}", "spec.ports[0].name"),
    ("ZService", "{image: a, ports: [{port: 1, nodePort: 30000}]}", "nodePort needs"),
    ("ZService", "{image: a, ports: [{port: 1, nodePort: 30000}], service: {type: Headless}}", "nodePort needs"),
    ("ZService", "{image: a, run: {policy: Always}}", "spec.run.policy"),
    ("ZProject", "{}", "spec.registry"),
    ("ZProject", "{registry: r, repository: Upper}", "spec.repository"),
    ("ZProject", "{registry: r, repository: 'a:1'}", "spec.repository"),
    ("ZRegistry", "{host: 'https://r.example'}", "spec.host"),
    ("ZRegistry", "{host: r.example/path}", "spec.host"),
    ("ZRegistry", "{host: registry}", "or be localhost"),
    ("ZCustomHost", "{hostAliases: []}", "spec.hostAliases"),
    ("ZCustomHost", "{hostAliases: [{ip: 192.0.2.256, hostnames: [a]}]}", "IPv4 or IPv6"),
    ("ZCustomHost", "{hostAliases: [{ip: 192.0.2.1, hostnames: []}]}", "hostnames"),
    ("ZCustomHost", "{hostAliases: [{ip: 192.0.2.1, hostnames: ['a b']}]}", "hostnames[0]"),
    ("ZCustomHost", "{hostAliases: [{ip: '::1', hostnames: [a]}, {ip: '::1', hostnames: [b]}]}", "hostAliases[1]"),
    ("ZRunTemplate", "{rollout: {maxInFlight: 0}}", "maxInFlight"),
    ("ZRunTemplate", "{rollout: {maxInFlight: 0%}}", "maxInFlight"),
    ("ZRunTemplate", "{rollout: {maxInFlight: 101%}}", "maxInFlight"),
    ("ZRunTemplate", "{rollout: {maxFailed: -1}}", "maxFailed"),
    ("ZRunTemplate", "{rollout: {timeout: 2d}}", "timeout"),
    ("ZRunTemplate", "{rollout: {timeout: 0s}}", "longer than zero"),
];

fn submit(object: &Value) -> Result<Value> {
    let path = cluster()?.path(object["kind"].as_str().unwrap_or_default(), "default", "")?;
    cluster()?.request("POST", &format!("{path}?dryRun=All&fieldValidation=Strict"), Some(("application/json", object)))
}

#[test]
fn the_server_and_render_refuse_the_same_objects() -> Result<()> {
    let mut cases = Vec::new();
    for (index, (kind, spec, word)) in INVALID.iter().enumerate() {
        cases.push((object(kind, "default", &format!("case-{index}"), spec)?, *word));
    }
    for name in ["1st", "a.b", &"a".repeat(53)] {
        cases.push((object("ZService", "default", name, "image: a")?, "metadata.name must be"));
    }
    let objects: Vec<_> = cases.iter().map(|(object, _)| object).collect();
    let offline = render(&["-f", "-"], json!(objects).to_string().as_bytes())?;
    assert_eq!((offline.code, offline.output.as_str()), (1, ""));
    for (object, word) in &cases {
        let refusal = submit(object).expect_err(&object.to_string());
        assert!(
            matches!(Refusal::code_of(&refusal), Some(400 | 422)) && format!("{refusal:#}").contains(word),
            "{refusal:#}"
        );
        let subject = format!(
            "standard input: {} default/{}: ",
            object["kind"].as_str().unwrap(),
            object["metadata"]["name"].as_str().unwrap()
        );
        assert!(
            offline.errors.lines().any(|line| line.contains(&subject) && line.contains(word)),
            "{object}\n{}",
            offline.errors
        );
    }
    Ok(())
}

#[test]
fn the_server_and_render_accept_the_same_objects() -> Result<()> {
    let objects = [
        object(
            "ZService",
            "default",
            &"a".repeat(52),
            &format!("{{project: p, digest: '{DIGEST}', replicas: null, env: null}}"),
        )?,
        object(
            "ZService",
            "default",
            "b",
            "{image: a, service: {type: LoadBalancer}, ports: [{port: 1, nodePort: 30000, targetPort: h2c}]}",
        )?,
        object("ZService", "default", "c", "{image: a, kind: Pod, replicas: 0, resources: {limits: {cpu: 1}}}")?,
        object(
            "ZProject",
            "default",
            "p",
            "{registry: r, repository: a/b_c.d-e, rollout: {maxInFlight: 100%, timeout: 1h30m}}",
        )?,
        object("ZRegistry", "default", "r", "{host: localhost, rollout: {maxInFlight: 3}}")?,
        object("ZRegistry", "default", "r6", "host: '[2001:db8::1]:5000'")?,
        object("ZCustomHost", "default", "h", "hostAliases: [{ip: '2001:db8::1', hostnames: [a.b]}]")?,
    ];
    objects.iter().try_for_each(|object| submit(object).map(drop))?;
    let offline = render(&["-f", "-"], json!(objects).to_string().as_bytes())?;
    assert_eq!((offline.code, offline.errors.as_str()), (0, ""));
    Ok(())
}

#[test]
fn the_server_fills_in_defaults_and_keeps_free_form_fields() -> Result<()> {
    let overrides = json!({"spec": {"volumes": [{"name": "v", "$patch": "delete"}]}});
    let service = submit(&object(
        "ZService",
        "default",
        "a",
        &format!("{{image: a, ports: [{{port: 1}}], overrides: {overrides}}}"),
    )?)?;
    let expected = json!({
        "kind": "Deployment", "image": "a", "replicas": 1, "suspend": false, "overrides": overrides,
        "ports": [{"port": 1, "protocol": "TCP"}], "run": {"policy": "OnSpecChange", "onChange": "Wait"},
    });
    assert_eq!((&service["spec"], &service["status"]), (&expected, &json!({"observedGeneration": -1})));
    let rollout = json!({"maxInFlight": "10%", "maxFailed": 0, "timeout": "10m", "suspend": false});
    for spec in ["{}", "rollout: {}"] {
        let template = submit(&object("ZRunTemplate", "default", "a", spec)?)?;
        assert_eq!(template["spec"], json!({"mainContainer": "main", "rollout": rollout}));
    }
    Ok(())
}

#[test]
fn kubectl_gets_columns_and_a_short_name() -> Result<()> {
    let columns = |plural: &str| -> Result<Vec<Value>> {
        let columns = cluster()?.field(
            "CustomResourceDefinition",
            "",
            &format!("{plural}.zelda.io"),
            "/spec/versions/0/additionalPrinterColumns",
        )?;
        Ok(columns.as_array().unwrap().iter().map(|column| column["name"].clone()).collect())
    };
    assert_eq!(columns("zservices")?, ["Kind", "Ready", "Reason", "Replicas", "Image", "Template", "Message", "Age"]);
    for plural in ["zruntemplates", "zprojects", "zregistries", "zcustomhosts"] {
        assert_eq!(columns(plural)?, ["Ready", "Reason", "Services", "Updated", "Failed", "Age"]);
    }
    let names = cluster()?.field("CustomResourceDefinition", "", "zservices.zelda.io", "/status/acceptedNames")?;
    assert_eq!((&names["shortNames"], &names["categories"]), (&json!(["zsvc"]), &json!(["flotilla"])));
    Ok(())
}
