//! The fuzz target for name translation.

use std::collections::HashMap;

use common::selector::{is_dns_label, is_label_key};
use fuzzer::{Target, outline};
use serde_json::json;

use super::{
    labels,
    marks::{Identity, Origin, is_our_key, looks_like_host_name},
    testing::object,
};

#[test]
fn names() {
    let samples = &[
        "dev||shop|web",
        "dev|token/1|b-x-c|a",
        "a.b||default|1.conf",
        "dev||kube-system|nightly-report-generator-for-the-billing-worker-618",
    ];
    let words = &["|", "-", ".", "x", "-x-", "A", "/", ":", "-ntsbtgdojrm6kimgcfgp46moud"];
    let mut taken = HashMap::new();
    Target { samples, words, runs: 3000 }.run_on_text(|text| {
        let parts: Vec<_> = text.splitn(4, '|').collect();
        let [tenant, purpose, namespace, name] = parts[..] else { return None };
        // These come from the host or from us, and never hold NUL. A tenant's own server may send any namespace, but
        // the host refuses a label with NUL.
        if [tenant, purpose, namespace].concat().contains('\0') {
            return None;
        }
        let identity = Identity::new("team-a", tenant);
        let host_name = identity.host_name(purpose, namespace, name);
        // A Service's name is the strictest: it must also start with a letter.
        assert!(is_dns_label(&host_name) && host_name.starts_with(char::is_alphabetic), "{host_name}");
        assert!(looks_like_host_name(&host_name));
        assert_eq!(taken.entry(host_name.clone()).or_insert_with(|| text.to_owned()), text, "two share a name");

        let origin = Origin { kind: "Pod", purpose, namespace, name, uid: "uid" };
        let (marks, annotations) = identity.marks(origin, "cluster");
        let metadata = json!({"namespace": "team-a", "name": host_name, "labels": marks, "annotations": annotations});
        let copy = object(json!({"metadata": metadata}));
        assert_eq!(identity.origin("Pod", &copy), Some(origin));
        assert_eq!(Identity::new("team-a", &format!("{tenant}x")).origin("Pod", &copy), None);

        let keys = [labels::own_key(name), labels::namespace_key(name)];
        assert!(keys.iter().all(|key| is_label_key(key) && is_our_key(key)));
        assert_eq!(keys.map(|key| labels::is_namespace_key(&key)), [false, true]);
        Some((outline(host_name.rsplit_once('-')?.0), host_name.len()))
    });
}
