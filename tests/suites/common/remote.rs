//! Clients from kubeconfig Secrets, and finalizers.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tests::{Binary, Cluster, Pki, Scratch, User, eventually};

use crate::support::{cluster, config_map};

struct Following {
    cluster: &'static Cluster,
    namespace: String,
    fixture: Binary,
}

impl Following {
    fn start(args: &[&str]) -> Result<Self> {
        let cluster = cluster()?;
        let namespace = cluster.new_namespace("remote")?;
        let mut work = config_map(&namespace, "work", json!({"remote": "credentials"}));
        work["metadata"]["finalizers"] = json!(["example.com/other"]);
        cluster.create(&work)?;
        let fixture = Binary::start("fixture", cluster, &[&["--namespaces", &namespace], args].concat())?;
        Ok(Self { cluster, namespace, fixture })
    }

    fn store(&self, credentials: Value) -> Result<()> {
        let mut kubeconfig = User::harness().kubeconfig_value(self.cluster.url());
        kubeconfig["users"][0]["user"] = credentials;
        self.cluster.apply_secret(&self.namespace, "credentials", "kubeconfig", &kubeconfig.to_string()).map(drop)
    }

    fn expect(&self, text: &str) -> Result<()> {
        eventually(text, || {
            let seen = self.cluster.field("ConfigMap", &self.namespace, "work", "/data/seen")?;
            ensure!(seen.as_str().is_some_and(|seen| seen.contains(text)), "it says {seen}");
            Ok(())
        })
    }
}

#[test]
fn the_client_follows_the_secret_through_rotation_breakage_and_deletion() -> Result<()> {
    let following = Following::start(&[])?;
    let (cluster, namespace) = (following.cluster, &following.namespace);
    following.expect("does not exist")?;
    cluster.apply_secret(namespace, "credentials", "config", "")?;
    following.expect("has no key kubeconfig")?;

    let user = User::new_limited()?;
    following.store(json!({"token": user.token}))?;
    following.expect(&user.name)?;
    let (certificate, key) = Pki::shared().issue("by-certificate", &[])?;
    following.store(
        json!({"client-certificate-data": STANDARD.encode(certificate), "client-key-data": STANDARD.encode(key)}),
    )?;
    following.expect("by-certificate")?;

    cluster.apply_secret(namespace, "credentials", "kubeconfig", &format!("token: {}\n  broken: [", user.token))?;
    following.expect("not valid YAML or JSON at line 2")?;
    cluster.delete("Secret", namespace, "credentials")?;
    following.expect("does not exist")?;

    let told =
        [following.fixture.logs(), following.fixture.metrics()?, json!(cluster.events(namespace, "work")?).to_string()];
    assert!(told.iter().all(|text| !text.contains(&user.token)));
    Ok(())
}

#[test]
fn a_credential_plugin_runs_only_if_a_flag_allows_it() -> Result<()> {
    let (scratch, user) = (Scratch::new("plugin")?, User::new_limited()?);
    let version = "client.authentication.k8s.io/v1";
    let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": user.token}});
    let plugin = scratch.write_program("plugin", format!("#!/bin/sh\ntouch \"$0.ran\"\necho '{answer}'\n"))?;
    let credentials = json!({"exec": {"apiVersion": version, "command": plugin}});

    let strict = Following::start(&[])?;
    strict.store(credentials.clone())?;
    strict.expect("its field exec is not allowed")?;
    assert!(!scratch.path().join("plugin.ran").exists());

    let lenient = Following::start(&["--allow-exec", &plugin])?;
    lenient.store(credentials)?;
    lenient.expect(&user.name)
}

#[test]
fn what_a_plugin_prints_when_it_fails_to_renew_is_not_shown() -> Result<()> {
    let (scratch, user) = (Scratch::new("plugin")?, User::new_limited()?);
    let version = "client.authentication.k8s.io/v1";
    let status = json!({"token": user.token, "expirationTimestamp": "2020-01-01T00:00:00Z"});
    let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    let script =
        format!("#!/bin/sh\n[ ! -e \"$0.broken\" ] || {{ echo {} >&2; exit 1; }}\necho '{answer}'\n", user.token);
    let plugin = scratch.write_program("plugin", script)?;
    let following = Following::start(&["--allow-exec", &plugin])?;
    following.store(json!({"exec": {"apiVersion": version, "command": plugin}}))?;
    following.expect(&user.name)?;

    scratch.write("plugin.broken", "")?;
    let touch = json!({"data": {"again": "now"}});
    following.cluster.patch("ConfigMap", &following.namespace, "work", &touch)?;
    eventually("the failure to be logged", || {
        ensure!(following.fixture.logs().contains("credential plugin gave no credentials"), "it is not");
        Ok(())
    })?;
    assert!(!following.fixture.logs().contains(&user.token));
    Ok(())
}

#[test]
fn a_finalizer_comes_and_goes_without_touching_others() -> Result<()> {
    let following = Following::start(&[])?;
    let (cluster, namespace) = (following.cluster, &following.namespace);
    let finalizers = || cluster.field("ConfigMap", namespace, "work", "/metadata/finalizers");
    tests::eventually_eq("ours to come", json!(["example.com/other", "flotilla.dev/fixture"]), finalizers)?;
    cluster.delete("ConfigMap", namespace, "work")?;
    tests::eventually_eq("ours to go", json!(["example.com/other"]), finalizers)
}
