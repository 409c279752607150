//! Flags, probes, logs and metrics, as an operator meets them.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tests::{Binary, Process, Scratch, Signal, User, eventually, eventually_eq};

use crate::support::{cluster, config_map};

/// The exit status and the one line of a start that is refused.
fn refusal(args: &[&str]) -> Result<(Option<i32>, String)> {
    let scratch = Scratch::new("refusal")?;
    let quiet = ["--metrics-bind-address=0", "--health-probe-bind-address=0"];
    let process = Process::spawn(Binary::command("fixture")?.args(quiet).args(args), &scratch.path().join("log"))?;
    let (status, text) = (process.wait()?, process.logs());
    ensure!(text.lines().count() == 1 && text.starts_with("fixture: "), "{args:?} printed {text:?}");
    Ok((status.code(), text))
}

#[test]
fn a_bad_flag_stops_the_start_with_one_sentence_that_names_it() -> Result<()> {
    for flag in [
        "--concurrent=0",
        "--leader-elect=perhaps",
        "--leader-election-lease-duration=5s",
        "--leader-election-retry-period=9s",
        "--log-format=xml",
        "--log-level=loud",
        "--metrics-bind-address=8080",
        "--min-retry-delay=5",
        "--min-retry-delay=1h",
        "--namespaces=a,B",
        "--no-such-flag",
        "--shard=1",
        "--shards=0",
        "--shards=2",
        "--shards=65",
        "--watch-label-selector=a b",
    ] {
        let (status, text) = refusal(&[flag])?;
        assert_eq!(status, Some(2), "{text}");
        assert!(text.contains(flag.split('=').next().unwrap_or(flag)), "{flag}: {text}");
    }
    Ok(())
}

#[test]
fn a_bad_kubeconfig_or_a_taken_port_stops_the_start_with_one_sentence() -> Result<()> {
    let (scratch, taken) = (Scratch::new("kubeconfig")?, TcpListener::bind("127.0.0.1:0")?);
    let good = User::harness().kubeconfig(cluster()?.url());
    let file = |name: &str, text: &str| scratch.write(name, text).map(|path| format!("--kubeconfig={path}"));
    let cases = [
        (vec![], "no cluster is named"),
        (vec![format!("--kubeconfig={}/absent", scratch.path().display())], "No such file"),
        (vec![file("empty", "")?], "it is empty"),
        (vec![file("broken", "token: hunter2\n  a: [")?], "not valid YAML or JSON at line 2"),
        (vec![file("server", &good.replace("https://", ""))?], "its server is not a URL"),
        (vec![file("good", &good)?, "--context=other".to_owned()], "no context named \"other\""),
        (vec![file("good", &good)?, format!("--metrics-bind-address={}", taken.local_addr()?)], "cannot listen on"),
    ];
    for (args, expected) in cases {
        let (status, text) = refusal(&args.iter().map(String::as_str).collect::<Vec<_>>())?;
        assert!(status == Some(1) && text.contains(expected) && !text.contains("hunter2"), "{args:?}: {text}");
    }
    Ok(())
}

#[test]
fn kubeconfig_files_from_the_variable_are_merged_and_their_paths_are_their_own() -> Result<()> {
    let (cluster, user, scratch) = (cluster()?, User::new_admin()?, Scratch::new("merged")?);
    let namespace = cluster.new_namespace("merged")?;
    let mut first = user.kubeconfig_value(cluster.url());
    first["users"] = json!([]);
    scratch.write("token", &user.token)?;
    let second = format!("\u{feff}users:\r\n- name: {}\r\n  user: {{tokenFile: token}}\r\n", user.name);
    let files = [scratch.write("first", first.to_string())?, scratch.write("second", second)?].join(":");

    let mut command = Binary::command("fixture")?;
    command.env("KUBECONFIG", files).env("POD_NAMESPACE", &namespace).env("POD_NAME", "pod-a");
    command.args([
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
        "--log-format=text",
        "--namespaces",
        &namespace,
    ]);
    let process = Process::spawn(&mut command, &scratch.path().join("log"))?;
    let lease = cluster.wait_for("Lease", &namespace, "fixture").with_context(|| process.logs())?;
    assert!(lease["spec"]["holderIdentity"].as_str().is_some_and(|holder| holder.starts_with("pod-a_")));
    assert_eq!(process.stop(Signal::TERM)?.code(), Some(0));
    assert!(
        process.logs().contains(&format!(" info released the Lease lease={namespace}/fixture\n")),
        "{}",
        process.logs()
    );
    Ok(())
}

#[test]
fn missing_rights_are_named_and_heal_without_a_restart() -> Result<()> {
    let (cluster, user) = (cluster()?, User::new_limited()?);
    let namespace = &cluster.new_namespace("rights")?;
    cluster.create(&config_map(namespace, "work", json!({"pause": "0"})))?;
    let args = ["--namespaces", namespace, "--leader-elect", "--leader-election-namespace", namespace];
    let fixture = Binary::spawn("fixture", cluster.url(), &user, &args)?;
    eventually("the probe and the log to name them", || {
        let ((code, body), logs) = (fixture.probe("/readyz")?, fixture.logs().replace('\\', ""));
        for right in
            ["cannot list resource \"configmaps\"", "cannot get resource \"leases\"", "patch configmaps in namespace"]
        {
            ensure!(code == 500 && body.contains(right) && logs.contains(right), "{right} is not in {body}");
        }
        Ok(())
    })?;
    assert_eq!(fixture.probe("/healthz")?, (200, "ok".to_owned()));

    let rules = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["fixture"], "verbs": ["get", "update"]},
    ]);
    cluster.grant(&user, namespace, &rules)?;
    fixture.wait_until_ready()?;
    assert!(fixture.probe("/readyz?verbose")?.1.contains("[+]watch configmaps ok"));
    eventually_eq("the work", json!("yes"), || cluster.field("ConfigMap", namespace, "work", "/data/ended"))
}

#[test]
fn a_failure_is_one_log_line_and_shows_in_controller_runtimes_series() -> Result<()> {
    let cluster = cluster()?;
    let namespace = &cluster.new_namespace("metrics")?;
    cluster.create(&config_map(namespace, "bad", json!({"pause": "soon"})))?;
    let fixture = Binary::start("fixture", cluster, &["--namespaces", namespace])?;
    let count = |name: &str| fixture.metric(name, &[("controller", "fixture")]);
    eventually_eq("the failure", 1.0, || count("controller_runtime_terminal_reconcile_errors_total"))?;

    let mut warnings = fixture.log_entries();
    warnings.retain(|entry| entry["level"] == "warn");
    let expected = json!([{"controller": "fixture", "namespace": namespace, "name": "bad", "reason": "Invalid"}]);
    assert!(
        common::json::contains(&json!(warnings), &expected) && warnings[0]["reconcileID"].is_string(),
        "{warnings:?}"
    );

    for (series, value) in [
        ("controller_runtime_reconcile_total", 1.0),
        ("controller_runtime_reconcile_errors_total", 1.0),
        ("controller_runtime_reconcile_panics_total", 0.0),
        ("controller_runtime_reconcile_timeouts_total", 0.0),
        ("controller_runtime_reconcile_time_seconds_count", 1.0),
        ("controller_runtime_max_concurrent_reconciles", 16.0),
        ("controller_runtime_active_workers", 0.0),
        ("workqueue_depth", 0.0),
        ("workqueue_adds_total", 1.0),
        ("workqueue_retries_total", 0.0),
        ("workqueue_queue_duration_seconds_count", 1.0),
        ("workqueue_work_duration_seconds_count", 1.0),
        ("workqueue_unfinished_work_seconds", 0.0),
        ("workqueue_longest_running_processor_seconds", 0.0),
    ] {
        eventually_eq(series, value, || count(series))?;
    }
    for series in
        ["rest_client_requests_total", "process_resident_memory_bytes", "process_open_fds", "flotilla_build_info"]
    {
        assert!(fixture.metric(series, &[])? > 0.0, "{series}");
    }
    assert_eq!(fixture.metric("flotilla_watches_stale", &[("resource", "configmaps")])?, 0.0);
    Ok(())
}

#[test]
fn an_idle_client_is_dropped_and_keeps_nobody_waiting() -> Result<()> {
    let cluster = cluster()?;
    let fixture = Binary::start("fixture", cluster, &["--namespaces", &cluster.new_namespace("idle")?])?;
    let url = fixture.metrics_url();
    let mut idle = TcpStream::connect(url.trim_start_matches("http://").trim_end_matches("/metrics"))?;
    assert!(fixture.metrics()?.contains("flotilla_build_info"));
    idle.set_read_timeout(Some(Duration::from_secs(60)))?;
    idle.read_to_end(&mut Vec::new()).context("the connection was kept open")?;
    Ok(())
}
