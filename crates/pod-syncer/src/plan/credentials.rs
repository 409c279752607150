//! The Secrets of a control plane from the tenant chart: what each holds, and when it is written.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// A label whose value is the control plane's name. A Secret without it is never written.
pub(crate) const CONTROL_PLANE: &str = "flotilla.dev/control-plane";
/// A hash of everything that went into a Secret's certificates.
const ISSUED_FOR: &str = "flotilla.dev/issued-for";
const EXPIRES: &str = "flotilla.dev/expires";

const ADMINISTRATORS: Option<&str> = Some("system:masters");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Authority {
    Cluster,
    /// Apart from the cluster's, because its clients may claim to be any user.
    FrontProxy,
}

impl Authority {
    pub(crate) const ALL: [Self; 2] = [Self::Cluster, Self::FrontProxy];

    /// Its files' name without the extension, and also its common name.
    pub(crate) fn stem(self) -> &'static str {
        match self {
            Self::Cluster => "ca",
            Self::FrontProxy => "front-proxy-ca",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub user: &'static str,
    pub group: Option<&'static str>,
    /// Empty for a client.
    pub hosts: Vec<String>,
    pub authority: Authority,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// `STEM.crt` and `STEM.key` for each.
    Files(Vec<(&'static str, Subject)>),
    Kubeconfig {
        server: String,
        subject: Subject,
    },
}

/// The Secrets beside the authorities', by the ends of their names.
pub(crate) fn wanted(hosts: &[String], server: &str, admin_server: &str) -> [(&'static str, Content); 3] {
    let client = |user, group| Subject { user, group, hosts: Vec::new(), authority: Authority::Cluster };
    let files = vec![
        ("apiserver", Subject { hosts: hosts.to_vec(), ..client("kube-apiserver", None) }),
        ("kubelet-client", client("kube-apiserver-kubelet-client", None)),
        ("front-proxy-client", Subject { authority: Authority::FrontProxy, ..client("front-proxy-client", None) }),
        ("controller-manager", client("system:kube-controller-manager", None)),
        ("rights", client("flotilla:rights", ADMINISTRATORS)),
    ];
    [
        ("certificates", Content::Files(files)),
        ("kubeconfig", Content::Kubeconfig { server: server.into(), subject: client("flotilla:pod-syncer", None) }),
        ("admin", Content::Kubeconfig { server: admin_server.into(), subject: client("admin", ADMINISTRATORS) }),
    ]
}

pub(crate) fn is_ours(secret: &ObjectMeta, control_plane: &str) -> bool {
    secret.labels.as_ref().and_then(|labels| labels.get(CONTROL_PLANE)).is_some_and(|name| name == control_plane)
}

/// What a Secret's certificates are issued for.
pub(crate) struct Order {
    hash: String,
    lifetime: SignedDuration,
}

impl Order {
    /// `authority` is the certificate of the cluster's.
    pub(crate) fn new(content: &Content, authority: &str, days: u16) -> Self {
        let mut parts = vec![authority];
        match content {
            Content::Files(files) => {
                let hosts = files.iter().flat_map(|(_, subject)| &subject.hosts).map(String::as_str);
                parts.extend(files.iter().map(|(stem, _)| *stem).chain(hosts));
            }
            Content::Kubeconfig { server, .. } => parts.push(server),
        }
        parts[1..].sort_unstable();
        let hash = common::hash::name_hash(&[&parts.join("\n"), &days.to_string()]);
        Self { hash, lifetime: SignedDuration::from_hours(24 * i64::from(days)) }
    }

    pub(crate) fn expiry(&self, now: Timestamp) -> Timestamp {
        now.saturating_add(self.lifetime).unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn annotations(&self, now: Timestamp) -> BTreeMap<String, String> {
        [(ISSUED_FOR.into(), self.hash.clone()), (EXPIRES.into(), format!("{:.0}", self.expiry(now)))].into()
    }

    /// Why a Secret of ours must be issued again, if it must.
    pub(crate) fn reason_to_renew(&self, secret: &ObjectMeta, now: Timestamp) -> Option<&'static str> {
        let annotation = |key: &str| secret.annotations.as_ref()?.get(key);
        if annotation(ISSUED_FOR) != Some(&self.hash) {
            return Some("its names, server, lifetime or authority changed");
        }
        let left = annotation(EXPIRES).and_then(|text| text.parse().ok()).map(|expiry| now.duration_until(expiry));
        left.is_none_or(|left| left < self.lifetime / 2).then_some("half of its lifetime has passed")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orders(hosts: &[&str], admin_server: &str, authority: &str, days: u16) -> [Order; 3] {
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        wanted(&hosts, "https://dev", admin_server).map(|(_, content)| Order::new(&content, authority, days))
    }

    #[test]
    fn a_secret_is_renewed_for_its_own_inputs_and_from_half_its_life() {
        let day = |number: i64| Timestamp::from_second(number * 86_400).unwrap();
        let first = || orders(&["a", "b"], "https://x", "ca", 10);
        let stored =
            first().map(|order| ObjectMeta { annotations: Some(order.annotations(day(0))), ..Default::default() });
        for (orders, today, renewed) in [
            (first(), 5, [false, false, false]),
            (first(), 6, [true, true, true]),
            (first(), 11, [true, true, true]),
            (orders(&["b", "a"], "https://x", "ca", 10), 0, [false, false, false]),
            (orders(&["a", "c"], "https://x", "ca", 10), 0, [true, false, false]),
            (orders(&["a", "b"], "https://y", "ca", 10), 0, [false, false, true]),
            (orders(&["a", "b"], "https://x", "other", 10), 0, [true, true, true]),
            (orders(&["a", "b"], "https://x", "ca", 11), 0, [true, true, true]),
        ] {
            let found = [0, 1, 2].map(|index| orders[index].reason_to_renew(&stored[index], day(today)).is_some());
            assert_eq!(found, renewed, "on day {today}");
        }
    }
}
