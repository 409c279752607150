//! Fuzz targets for the shared parsers.

use std::collections::BTreeMap;

use fuzzer::{Target, outline};
use serde_json::Value;

use crate::json::{Size, count_nodes};
use crate::quantity::{ParseError, Quantity};
use crate::{KubeconfigPolicy, Selector, duration, manifest};

/// Splits off the digits and dots at the start, and reads them with the standard library.
fn leading_number(text: &str) -> Option<(f64, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    Some((text[..text.len() - rest.len()].parse().ok()?, rest))
}

/// A second, approximate reading of a quantity.
fn rough_quantity(text: &str) -> Option<f64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) = leading_number(unsigned)?;
    let step = |among: &str, letter: &str| among.find(letter).filter(|_| letter.len() == 1).map(|step| step as i32);
    let size = if let Some(step) = suffix.strip_suffix('i').and_then(|letter| step("KMGTPE", letter)) {
        (number * 1024_f64.powi(step + 1)).min(i64::MAX as f64)
    } else if suffix.is_empty() {
        number
    } else if let Some(step) = step("num0kMGTPE", suffix) {
        number * 1000_f64.powi(step - 3)
    } else {
        suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?;
        unsigned.parse().ok()?
    };
    Some(if text.starts_with('-') { -size } else { size })
}

#[test]
fn quantities() {
    let samples = &["500m", "1.5Gi", "-2", "12e6", "+.1n", "8Ei", "0.000000001E"];
    let words = &[".", "-", "+", "e", "E", "i", "Ki", "Ei", "n", "k", "T", "1", "1024", "e29", "e-9"];
    Target { samples, words, runs: 10_000 }.run_on_text(|text| {
        let quantity = match text.parse::<Quantity>() {
            Ok(quantity) => quantity,
            Err(error) => {
                match error {
                    ParseError::Malformed(_) => assert_eq!(rough_quantity(text), None),
                    ParseError::TooLarge(_) => assert!(rough_quantity(text).unwrap().abs() >= 1e29),
                    ParseError::TooLong => assert!(text.len() > 128),
                }
                return None;
            }
        };
        let (rough, printed) = (rough_quantity(text).unwrap(), quantity.to_string());
        let is_near = |value: f64| (value - rough).abs() <= 1.001e-9 + rough.abs() * 1e-12;
        assert!(is_near(quantity.to_f64()) && is_near(rough_quantity(&printed).unwrap()), "{printed} for {rough}");
        let again: Quantity = printed.parse().unwrap();
        assert_eq!((again, again.to_string()), (quantity, printed.clone()));
        assert_eq!(quantity.checked_sub(again).map(Quantity::is_zero), Some(true));
        if rough.abs() < 1e15 && !quantity.is_negative() {
            let [below, above] = [-1, 0].map(|less| Quantity::from_millis(quantity.millis() + less));
            assert!(below < quantity && quantity <= above);
        }
        Some((outline(text), printed.len(), printed.chars().last()))
    });
}

/// A second, approximate reading of a duration, in nanoseconds.
fn rough_duration(text: &str) -> Option<f64> {
    let (number, rest) = leading_number(text)?;
    let units =
        [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("μs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 6e10), ("h", 3.6e12)];
    let (rest, scale) = units.iter().find_map(|(unit, scale)| Some((rest.strip_prefix(unit)?, scale)))?;
    Some(number * scale + if rest.is_empty() { 0.0 } else { rough_duration(rest)? })
}

#[test]
fn durations() {
    let samples = &["250ms", "1m30s", "1.5h", "+.5s", "0", "2562047h47m16.854775807s"];
    let words = &[".", "+", "-", "ns", "us", "µs", "ms", "s", "m", "h", "1", "333333333"];
    Target { samples, words, runs: 10_000 }.run_on_text(|text| {
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let rough = if unsigned == "0" { Some(0.0) } else { rough_duration(unsigned) };
        let Ok(parsed) = duration::parse(text) else {
            assert!(rough.is_none_or(|nanos| nanos > 9.2233e18), "refused, but it is {rough:?} ns");
            return None;
        };
        let (nanos, rough) = (parsed.as_nanos(), rough.unwrap());
        // Each term may lose a fraction of a nanosecond.
        assert!((nanos as f64 - rough).abs() <= text.len() as f64 + rough * 1e-12, "{nanos} for {rough}");
        assert_eq!(duration::parse(&format!("{nanos}ns")), Ok(parsed));
        Some((outline(text), nanos.checked_ilog10()))
    });
}

#[test]
fn selectors() {
    let samples = &["a=1, b != 2", "example.com/c in (x, y),!d,e", "f==,g notin (z)"];
    let words = &[",", "=", "==", "!=", "!", "(", ")", " in ", " notin ", "in", "/", ".", "-", "a", "&", "%"];
    Target { samples, words, runs: 10_000 }.run_on_text(|text| {
        // As a value, no text may say more than "this label equals me".
        if let Ok(equals) = Selector::equals("k", text) {
            assert_eq!(equals.to_string().parse().as_ref(), Ok(&equals));
            assert!(equals.matches(&BTreeMap::from([("k".to_owned(), text.to_owned())])));
        }
        let selector: Selector = text.parse().ok()?;
        let printed = selector.to_string();
        assert!(printed.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=!(), ".contains(c)), "{printed}");
        assert_eq!(printed.parse().as_ref(), Ok(&selector));
        assert_eq!(selector.selects_all(), text.trim().is_empty());
        let words = |text: &str| -> std::collections::BTreeSet<String> {
            let is_gap = |c: char| c.is_whitespace() || "=!(),".contains(c);
            text.split(is_gap).filter(|word| !word.is_empty()).map(str::to_owned).collect()
        };
        assert_eq!(words(&printed), words(text), "a word was lost or made up");
        Some(outline(&printed))
    });
}

#[test]
fn kubeconfigs() {
    const SECRET_LINE: &str = "\n    token: hunter2\n";
    let samples = &[
        "current-context: c\ncontexts:\n- name: c\n  context:\n    cluster: k\n    user: u\nclusters:\n- name: k\n  \
         cluster:\n    server: https://api.example.com:6443\nusers:\n- name: u\n  user:\n    token: hunter2\n",
        "{contexts: [{name: c, context: {cluster: k, user: u}}], users: [{name: u, user: &u {token: t}}],\n\
         clusters: [{name: k, cluster: {server: 'https://example.org:8443/path'}}]}",
    ];
    let words = &[
        "    tokenFile: /token\n",
        "    client-certificate: /crt\n",
        "    client-key: /key\n",
        "    client-key-data: YQ==\n    client-certificate-data: YQ==\n",
        "    certificate-authority: /ca\n",
        "    insecure-skip-tls-verify: yes\n",
        "    proxy-url: http://example.net\n",
        "    exec: {command: plugin}\n",
        "    auth-provider: {name: gcp}\n",
        "    as: root\n",
        "    username: u\n",
        "    <<: {tokenFile: /token}\n",
        "current-context: |\n",
        "@example.net",
        ".example.net",
        "example.net/",
        "http://",
        "#",
        "?",
        ":",
        "[",
        "]",
        "*u",
        "---\n",
    ];
    let allowed_servers = vec!["*.example.com".to_owned(), "example.org:8443".to_owned(), "example.net:443".to_owned()];
    let policy = KubeconfigPolicy { allowed_servers, ..KubeconfigPolicy::default() };
    Target { samples, words, runs: 1000 }.run_on_text(|text| {
        let config = match policy.load(text.as_bytes()) {
            Ok(config) => config,
            Err(error) => {
                let (message, is_intact) = (error.to_string(), text.contains(SECRET_LINE));
                assert!(
                    !(is_intact && text.matches("hunter2").count() == 1 && message.contains("hunter2")),
                    "{message}"
                );
                assert!(message.len() < 1024 && !message.contains(char::is_control), "{message:?}");
                return message.split(['"', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9']).next().map(outline);
            }
        };
        let url = config.cluster_url.to_string().to_ascii_lowercase();
        let authority = url.strip_prefix("https://").unwrap().split('/').next().unwrap();
        let (host, port) = authority.rsplit_once(':').unwrap_or((authority, ""));
        let port: u16 = if port.is_empty() { 443 } else { port.parse().unwrap() };
        let is_listed = [("example.org", 8443), ("example.net", 443)].contains(&(host, port));
        assert!((is_listed || host.ends_with(".example.com")) && !host.contains(['@', ':', '[', ']']), "{url}");
        assert!(!config.accept_invalid_certs && config.proxy_url.is_none() && config.headers.is_empty());
        let credentials = serde_json::to_value(&config.auth_info).unwrap();
        let mut fields = credentials.as_object().unwrap().iter().filter(|(_, value)| !value.is_null()).peekable();
        assert!(fields.peek().is_some(), "anonymous");
        assert!(fields.all(|(field, _)| ["token", "client-certificate-data", "client-key-data"].contains(&&**field)));
        Some(outline(&url))
    });
}

#[test]
fn manifests() {
    // Files are read on the main thread, which has this much stack.
    let thread = std::thread::Builder::new().name("fuzz::manifests".into()).stack_size(8 << 20);
    thread.spawn(check_manifests).unwrap().join().unwrap();
}

fn check_manifests() {
    let samples = &[
        "kind: A\nmode: 0644\nlist:\n- a: 1.5\n- &x [yes, ~, 'b']\n- *x\n---\n# note\ntext: |\n  one\n   two\n",
        "kind: PodList\napiVersion: v1\nitems:\n- {a: \"\\u00e9\\n\", <<: {b: 1e3}}\n- ? k\n  : >-\n    folded\n",
        r#"{"kind": "A", "a": [1, -2.5e10, null, {"": "x y"}]} {"kind": "List", "items": [{"b": "\\"}]}"#,
    ];
    let words = &[
        "\n", "  ", "- ", ": ", "? ", ",", "#", "{", "}", "[", "]", "'", "|", ">+", "&x ", "*x", "<<", "!!str ", "---",
        "...", "\\n", "\\r", "\\t", "\\u0000", "\\u0085", "\\ufeff", "null", "on", "0x1F", "0o7", "1_0", ".inf", "=",
    ];
    Target { samples, words, runs: 1000 }.run(|bytes| {
        let objects = match manifest::objects(bytes) {
            Ok(objects) => objects,
            Err(error) => return Err(format!("{error:#}").split(' ').take(7).map(outline).collect::<String>()),
        };
        assert!(objects.iter().all(Value::is_object));
        let same = |form: &str, bytes: &[u8]| {
            let again = manifest::objects(bytes).map_err(|error| format!("{error:#}"));
            assert_eq!(again.as_ref(), Ok(&objects), "as {form}: {}", bytes.escape_ascii());
        };
        same("printed YAML", manifest::to_yaml(&objects).unwrap().as_bytes());
        same("printed JSON", objects.iter().map(Value::to_string).collect::<String>().as_bytes());
        if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains(['\r', '\u{feff}'])) {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            same("UTF-16 with CRLF", &windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        }
        let whole = Value::from(objects);
        let size = Size::of(&whole);
        assert_eq!(count_nodes(format!("{whole:#}").as_bytes()), size.nodes);
        Ok((size.nodes, size.depth, size.bytes / 8))
    });
}
