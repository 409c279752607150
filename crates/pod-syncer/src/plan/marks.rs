//! Host names, and the marks that prove a host object is one tenant's. All of this is a stored format.

use common::{Key, hash::name_hash};

use super::object::{Object, Strings};

// Labels.
pub(crate) const TENANT: &str = "flotilla.dev/tenant";
pub(crate) const NAMESPACE: &str = "flotilla.dev/namespace";
// Annotations.
pub(crate) const NAME: &str = "flotilla.dev/name";
pub(crate) const KIND: &str = "flotilla.dev/kind";
pub(crate) const UID: &str = "flotilla.dev/uid";
pub(crate) const CLUSTER_UID: &str = "flotilla.dev/cluster-uid";
pub(crate) const PURPOSE: &str = "flotilla.dev/purpose";
pub(crate) const APPLIED: &str = "flotilla.dev/applied";
// Set by users.
pub(crate) const CONTROLLED_BY: &str = "flotilla.dev/controlled-by";
pub(crate) const SKIP_SYNC: &str = "flotilla.dev/skip-sync";

/// The value of the `controlled-by` annotation that names us.
pub(crate) const SYNCER_NAME: &str = "pod-syncer";

const STEM_LENGTH: usize = 36;
const HASH_LENGTH: usize = 26;

/// Which tenant, and where its copies live.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub host_namespace: String,
    pub name: String,
    pub id: String,
}

/// What a host object's marks say it was made from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Origin<'a> {
    pub kind: &'a str,
    /// Empty for a copy.
    pub purpose: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

impl<'a> Origin<'a> {
    /// The origin of the copy of a tenant's object.
    pub(crate) fn copy_of(kind: &'a str, object: &'a Object) -> Self {
        Self { kind, purpose: "", namespace: &object.meta.namespace, name: &object.meta.name, uid: &object.meta.uid }
    }

    /// What a host object claims. Only `Identity::origin` proves it.
    pub(crate) fn claimed_by(host: &'a Object) -> Option<Self> {
        Some(Self {
            kind: host.annotation(KIND)?,
            purpose: host.annotation(PURPOSE).unwrap_or_default(),
            namespace: host.label(NAMESPACE)?,
            name: host.annotation(NAME)?,
            uid: host.annotation(UID).unwrap_or_default(),
        })
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(self.namespace, self.name)
    }
}

impl Identity {
    pub(crate) fn new(host_namespace: &str, name: &str) -> Self {
        Self { host_namespace: host_namespace.into(), name: name.into(), id: name_hash(&[host_namespace, name]) }
    }

    pub(crate) fn host_name(&self, purpose: &str, namespace: &str, name: &str) -> String {
        host_name(&self.id, purpose, namespace, name)
    }

    pub(crate) fn copy_name(&self, namespace: &str, name: &str) -> String {
        self.host_name("", namespace, name)
    }

    pub(crate) fn host_key(&self, purpose: &str, key: &Key) -> Key {
        Key::new(&self.host_namespace, self.host_name(purpose, &key.namespace, &key.name))
    }

    /// The origin of a host object of this kind, if it is this tenant's.
    pub(crate) fn origin<'a>(&self, kind: &str, host: &'a Object) -> Option<Origin<'a>> {
        if host.meta.namespace != self.host_namespace || host.label(TENANT) != Some(&self.id) {
            return None;
        }
        Origin::claimed_by(host).filter(|origin| {
            origin.kind == kind && host.meta.name == self.host_name(origin.purpose, origin.namespace, origin.name)
        })
    }

    /// The labels and annotations from which `origin` proves ownership.
    pub(crate) fn marks(&self, origin: Origin<'_>, cluster_uid: &str) -> (Strings, Strings) {
        let labels = [(TENANT, self.id.as_str()), (NAMESPACE, origin.namespace)];
        let annotations = [
            (NAME, origin.name),
            (KIND, origin.kind),
            (UID, origin.uid),
            (CLUSTER_UID, cluster_uid),
            (PURPOSE, origin.purpose),
        ];
        (strings(labels), strings(annotations))
    }

    /// Whether we made this object in the tenant.
    pub(crate) fn made(&self, in_tenant: &Object) -> bool {
        in_tenant.label(TENANT) == Some(&self.id)
    }
}

pub(crate) fn strings<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Strings {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn host_name(tenant_id: &str, purpose: &str, namespace: &str, name: &str) -> String {
    let readable = name.chars().chain(['-']).chain(namespace.chars()).take(STEM_LENGTH);
    let mut stem = String::with_capacity(STEM_LENGTH + 1 + HASH_LENGTH);
    stem.extend(readable.map(|c| if c.is_ascii_lowercase() || c.is_ascii_digit() { c } else { '-' }));
    if !stem.starts_with(|c: char| c.is_ascii_lowercase()) {
        stem.insert(0, 'x');
    }
    stem.truncate(STEM_LENGTH);
    stem.truncate(stem.trim_end_matches('-').len());
    stem + "-" + &name_hash(&[tenant_id, purpose, namespace, name])
}

/// A cheap filter for names that cannot be ours.
pub(crate) fn looks_like_host_name(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, hash)| {
        hash.len() == HASH_LENGTH && hash.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7'))
    })
}

/// Each part of a text that could be the hash at the end of a host name.
pub(crate) fn possible_hashes(text: &str) -> impl Iterator<Item = &str> {
    text.split('-').skip(1).filter_map(|rest| rest.get(..HASH_LENGTH))
}

/// The UID of the tenant object that a host object was made from, unless that mark was removed.
pub(crate) fn recorded_uid(host: &Object) -> Option<&str> {
    host.annotation(UID).filter(|uid| !uid.is_empty())
}

/// Whether `host` was made from an earlier object with the name of `tenant`.
pub(crate) fn records_another(host: &Object, tenant: &Object) -> bool {
    recorded_uid(host).is_some_and(|uid| uid != tenant.meta.uid)
}

pub(crate) fn controlled_elsewhere(object: &Object) -> bool {
    object.label(CONTROLLED_BY).is_some_and(|value| !value.is_empty())
        || object.annotation(CONTROLLED_BY).is_some_and(|value| !value.is_empty() && value != SYNCER_NAME)
}

pub(crate) fn is_frozen(tenant: &Object) -> bool {
    tenant.annotation(SKIP_SYNC) == Some("true") && !tenant.is_terminating()
}

/// Whether a label or annotation key is in or under our domain.
pub(crate) fn is_our_key(key: &str) -> bool {
    let domain = key.split_once('/').map_or(key, |(domain, _)| domain).to_ascii_lowercase();
    domain == "flotilla.dev" || domain.ends_with(".flotilla.dev")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::testing::{copy_of, identity, named, seeded};

    #[test]
    fn names_match_the_stored_format() {
        let tenant = identity();
        assert_eq!(tenant.id, "i7qlmrowrhyey5ebnfsvj7moc6");
        assert_eq!(tenant.copy_name("c", "a-x-b"), "a-x-b-c-ntsbtgdojrm6kimgcfgp46moud");
        assert_eq!(tenant.copy_name("b-x-c", "a"), "a-b-x-c-dm3qgx47ra7y6d5a4mid7tlxrm");
        assert_eq!(tenant.copy_name("default", "1.conf"), "x1-conf-default-f4qvqfjxcmbcqwmpnfitih4zfj");
    }

    #[test]
    fn long_names_with_a_shared_start_differ() {
        let name = |n| identity().copy_name("default", &format!("nightly-report-generator-for-the-billing-worker-{n}"));
        assert_ne!(name(618), name(1998));
        assert_eq!(name(618).len(), 63);
    }

    #[test]
    fn every_mark_is_needed_to_prove_ownership() {
        let ours = copy_of("Pod", &named("web"));
        assert_eq!(identity().origin("Pod", &ours).map(|origin| origin.name), Some("web"));
        assert_eq!(identity().origin("Secret", &ours), None);
        let forgeries: [fn(&mut Object); 6] = [
            |host| host.meta.namespace = "team-b".into(),
            |host| host.meta.name = "web".into(),
            |host| drop(host.meta.labels.insert(TENANT.into(), "other".into())),
            |host| drop(host.meta.labels.insert(NAMESPACE.into(), "other".into())),
            |host| drop(host.meta.annotations.insert(NAME.into(), "other".into())),
            |host| drop(host.meta.annotations.insert(PURPOSE.into(), "token/1".into())),
        ];
        for forge in forgeries {
            let mut host = ours.clone();
            forge(&mut host);
            assert_eq!(identity().origin("Pod", &host), None, "{host:?}");
        }
    }

    #[test]
    fn our_domain_includes_its_subdomains_only() {
        for key in ["flotilla.dev/uid", "l.flotilla.dev/x", "Flotilla.Dev/uid", "flotilla.dev"] {
            assert!(is_our_key(key), "{key}");
        }
        for key in ["notflotilla.dev/x", "flotilla.dev.example.com/x", "app"] {
            assert!(!is_our_key(key), "{key}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_name_becomes_a_dns_label(namespace in ".{0,70}", name in ".{0,260}") {
            let host = identity().copy_name(&namespace, &name);
            prop_assert!(host.len() <= 63 && looks_like_host_name(&host));
            prop_assert!(host.starts_with(|c: char| c.is_ascii_lowercase()));
            prop_assert!(host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
        }

        #[test]
        fn moving_the_boundary_changes_the_name(a in "[a-c]{1,5}", b in "[a-c]{1,5}", c in "[a-c]{1,5}") {
            let tenant = identity();
            prop_assert_ne!(tenant.copy_name(&format!("{b}-{c}"), &a), tenant.copy_name(&c, &format!("{a}-{b}")));
        }
    }
}
