use serde_json::{Value, json};

use super::*;

fn kubeconfig(cluster: Value, user: Value) -> Vec<u8> {
    let extended = |mut base: Value, more: Value| {
        base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        base
    };
    let document = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": extended(json!({"server": "https://api.example.com:6443"}), cluster)}],
        "users": [{"name": "u", "user": extended(json!({"token": "hunter2"}), user)}],
    });
    document.to_string().into_bytes()
}

fn refused_field(policy: &KubeconfigPolicy, cluster: Value, user: Value) -> Option<String> {
    match policy.load(&kubeconfig(cluster, user)) {
        Ok(_) => None,
        Err(KubeconfigError::Refused { field, .. }) => Some(field),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn fields_outside_the_allow_list_are_refused_by_name() {
    let policy = KubeconfigPolicy::default();
    assert_eq!(refused_field(&policy, json!({}), json!({})), None);
    let on_user = json!({
        "exec": {"command": "plugin"}, "auth-provider": {"name": "gcp"}, "tokenFile": "t", "client-certificate": "c",
        "client-key": "k", "username": "u", "password": "p", "as": "root", "as-uid": "0", "as-groups": ["g"],
        "as-user-extra": {"a": ["b"]}, "invented-later": 1,
    });
    for (field, value) in on_user.as_object().unwrap() {
        assert_eq!(refused_field(&policy, json!({}), json!({field: value})).as_ref(), Some(field));
    }
    let on_cluster = json!({
        "certificate-authority": "ca", "proxy-url": "http://proxy.example.com", "insecure-skip-tls-verify": true,
        "server": "http://api.example.com", "invented-later": 1,
    });
    for (field, value) in on_cluster.as_object().unwrap() {
        assert_eq!(refused_field(&policy, json!({field: value}), json!({})).as_ref(), Some(field));
    }
}

#[test]
fn an_allowed_plugin_runs_only_from_its_own_path_and_without_variables() {
    let policy = KubeconfigPolicy { allow_exec: vec!["/opt/plugin".into()], ..Default::default() };
    let config = policy.load(&kubeconfig(json!({}), json!({"exec": {"command": "plugin"}}))).unwrap();
    assert_eq!(config.auth_info.exec.unwrap().command.as_deref(), Some("/opt/plugin"));
    let refusal = |exec: Value| refused_field(&policy, json!({}), json!({"exec": exec}));
    assert_eq!(refusal(json!({"command": "/other/plugin"})).as_deref(), Some("exec"));
    assert_eq!(
        refusal(json!({"command": "plugin", "env": [{"name": "A", "value": "b"}]})).as_deref(),
        Some("exec.env")
    );
}

#[test]
fn allowed_servers_match_whole_hosts() {
    let admitted = |allowed: &str| {
        let policy = KubeconfigPolicy { allowed_servers: vec![allowed.to_owned()], ..Default::default() };
        refused_field(&policy, json!({}), json!({})).is_none()
    };
    assert!(["api.example.com", "API.example.com:6443", "*.example.com"].into_iter().all(admitted));
    assert!(!["example.com", "api.example.com:443", "*ple.com", "*.api.example.com"].into_iter().any(admitted));
}

#[test]
fn a_mistyped_port_does_not_become_the_default_one() {
    let load = |server: &str| KubeconfigPolicy::default().load(&kubeconfig(json!({"server": server}), json!({})));
    for server in ["https://example.com:644e", "https://example.com:66443", "https://example.com@example.com"] {
        assert!(load(server).unwrap_err().to_string().contains("is not a URL"), "{server}");
    }
    for server in ["https://example.com", "https://[2001:db8::1]:6443/k8s", "https://[2001:db8::1]"] {
        assert!(load(server).is_ok(), "{server}");
    }
}

#[test]
fn errors_never_quote_credentials() {
    let malformed = [
        b"users:\n- user: {token: hunter2\n  x: [".to_vec(),
        b"hunter2".to_vec(),
        b"users: hunter2".to_vec(),
        kubeconfig(json!({"server": "https://me:hunter2@api.example.com"}), json!({})),
        kubeconfig(json!({"certificate-authority-data": "hunter2"}), json!({})),
        kubeconfig(json!({}), json!({"client-key-data": "hunter2"})),
        kubeconfig(json!({}), json!({"token:hunter2": null})),
        kubeconfig(json!({}), json!({"token\thunter2": null})),
    ];
    for kubeconfig in malformed {
        let error = KubeconfigPolicy::default().load(&kubeconfig).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_missing_user_does_not_become_anonymous() {
    let text =
        String::from_utf8(kubeconfig(json!({}), json!({}))).unwrap().replace(r#""user":"u""#, r#""user":"typo""#);
    let error = KubeconfigPolicy::default().load(text.as_bytes()).unwrap_err();
    assert_eq!(error.to_string(), r#"it has no user named "typo""#);
}

#[tokio::test]
async fn a_token_that_is_no_header_is_an_error_and_not_a_panic() {
    let cluster = json!({"insecure-skip-tls-verify": true});
    let policy = KubeconfigPolicy { allow_insecure_tls: true, ..Default::default() };
    let build = |token: &str| {
        let config = policy.load(&kubeconfig(cluster.clone(), json!({"token": token}))).unwrap();
        crate::Client::new(config, "remote", "test").map(drop)
    };
    assert!(build("two\nlines").unwrap_err().to_string().contains("token"));
    assert_eq!(build("ends-in-a-line-break\n"), Ok(()));
}
