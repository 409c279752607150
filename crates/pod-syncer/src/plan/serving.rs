//! Whether a tenant's DNS and kubelet API are available, and the conditions that say so.

use common::conditions::Conditions;
use jiff::Timestamp;

use super::ports::Ports;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unavailable {
    reason: &'static str,
    pub message: String,
}

/// `None` in place of an outcome means that it is not known yet.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Serving {
    pub ports: Option<Ports>,
    pub dns: Option<Result<(), Unavailable>>,
    pub kubelet: Option<Result<(), Unavailable>>,
}

impl Unavailable {
    pub(crate) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub(crate) fn not_advertised() -> Self {
        Self::new(
            "NoServer",
            "DNS and logs are unavailable: pod-syncer runs without --advertise-address; set that flag",
        )
    }
}

impl Serving {
    pub(crate) fn neither(ports: Option<Ports>, why: Unavailable) -> Self {
        Self { ports, dns: Some(Err(why.clone())), kubelet: Some(Err(why)) }
    }

    /// With `own_dns`, the tenant's own name server is the one that counts.
    pub(crate) fn set_conditions(&self, conditions: &mut Conditions, own_dns: bool, generation: i64, now: Timestamp) {
        for (kind, outcome, success) in [
            ("DNSAvailable", self.dns.as_ref().filter(|_| !own_dns), "pod-syncer answers at dnsIP"),
            ("KubeletAPIAvailable", self.kubelet.as_ref(), "pod-syncer serves logs, exec, attach and port-forward"),
        ] {
            match outcome {
                Some(Ok(())) => conditions.set(kind, true, "Serving", success, generation, now),
                Some(Err(why)) => conditions.set(kind, false, why.reason, &why.message, generation, now),
                None => {}
            }
        }
    }
}
