//! Files as people type, paste and export them: the same result as a clean one, or a message that names the cause.

use anyhow::{Result, ensure};
use common::KubeconfigPolicy;
use serde_json::json;
use tests::{Process, Scratch, User, repository};

use crate::files::Readers;
use crate::support::cluster;

fn example(files: &[&str]) -> Result<String> {
    let read = |file: &&str| std::fs::read_to_string(repository().join("docs/examples").join(file));
    Ok(files.iter().map(read).collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

/// Other ways to save the same YAML.
fn same_as(text: &str) -> Vec<Vec<u8>> {
    let comments = "  # switched off\n".repeat(40);
    let lines = |change: &dyn Fn(&str) -> String| text.lines().map(change).collect::<String>();
    let is_number = |line: &str| line.rsplit_once(": ").is_some_and(|(_, value)| value.parse::<u8>().is_ok());
    vec![
        format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        lines(&|line| format!("{line}  \r\n{}", if line.ends_with(':') { &comments } else { "" })).into(),
        lines(&|line| format!("{line}{}\n", if is_number(line) { ".0" } else { "" })).into(),
    ]
}

/// Slips in front of a YAML map, and what a message must say of each.
fn slips(text: &str) -> [(String, &'static str); 4] {
    [
        (format!("```yaml\n{text}```\n"), "line 1 is a Markdown code fence"),
        (format!("// mine\na: 1\n{text}"), "line 1 is a // comment"),
        (format!("a:\u{a0}b\nc: d\n{text}"), "line 1 has a no-break space"),
        (format!("a:\n\u{a0}\u{a0}b: c\n{text}"), "a key has a no-break space"),
    ]
}

#[test]
fn the_offline_commands_print_the_same() -> Result<()> {
    let readers = Readers::new()?;
    for (reader, text) in [
        ("render", example(&["zservice/1-platform.yaml", "zservice/2-cart.yaml"])?),
        ("aggregate", example(&["rb-status/deployment.yaml", "rb-status/works.yaml"])?),
    ] {
        let read = |bytes: &[u8]| readers.read(reader, &readers.scratch.write("typed.yaml", bytes)?);
        let clean = read(text.as_bytes())?;
        assert_eq!(clean.code, Some(0), "{clean:?}");
        for variant in same_as(&text) {
            assert_eq!(read(&variant)?, clean, "{}", String::from_utf8_lossy(&variant));
        }
    }
    Ok(())
}

#[test]
fn every_reader_names_a_slip() -> Result<()> {
    let readers = Readers::new()?;
    let refuses = |reader, text: &str, cause| readers.refuses(reader, &readers.scratch.write("slip", text)?, cause);
    for reader in Readers::ALL {
        slips("paused: true\n").iter().try_for_each(|(text, cause)| refuses(reader, text, cause))?;
    }
    refuses("--kubeconfig", "users:\n- name: a\n\tuser: {}\n", "line 3 is indented with a tab")?;
    refuses("--kubeconfig", "users: []\nusers: []\n", "a key is given twice")?;
    refuses("--tenant-spec", "limits: {pods: '5'}", "spec.limits.pods must be a whole number")
}

/// A kubeconfig in YAML, whose certificate is broken into lines as `base64` prints it.
fn wrapped_kubeconfig(url: &str) -> Result<String> {
    let mut kubeconfig = User::harness().kubeconfig_value(url);
    let data = &mut kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"];
    let lines: Vec<_> = data.as_str().unwrap_or_default().as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
    *data = json!(lines.join("\n"));
    common::manifest::to_yaml(&[kubeconfig])
}

#[test]
fn a_kubeconfig_works_alike_in_a_file_and_in_a_secret() -> Result<()> {
    let (cluster, scratch, policy) = (cluster()?, Scratch::new("typed")?, KubeconfigPolicy::default());
    let (text, namespace) = (wrapped_kubeconfig(cluster.url())?, cluster.new_namespace("typed")?);
    let clean = policy.load(User::harness().kubeconfig(cluster.url()).as_bytes())?;
    for (number, variant) in same_as(&text).into_iter().enumerate() {
        let config = policy.load(&variant)?;
        assert_eq!((&config.cluster_url, &config.root_cert), (&clean.cluster_url, &clean.root_cert));
        assert_eq!(json!(config.auth_info), json!(clean.auth_info));

        let (mut command, lease) = (tests::Binary::command("fixture")?, format!("lease-{number}"));
        command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0", "--namespaces", &namespace]);
        command.args(["--leader-election-namespace", &namespace, "--leader-election-id", &lease]);
        command.args(["--kubeconfig", &scratch.write("kubeconfig", variant)?]);
        let fixture = Process::spawn(&mut command, &scratch.path().join("log"))?;
        fixture.wait_until("its Lease", || cluster.get("Lease", &namespace, &lease))?;
    }
    for (text, cause) in slips(&text) {
        ensure!(policy.load(text.as_bytes()).is_err_and(|error| error.to_string().contains(cause)), "{cause}");
    }
    Ok(())
}
