//! Why a tenant's object does not reach the host, in words that the tenant may see.

use std::time::Duration;

use super::{
    node::amounts,
    object::{Object, Strings},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    PolicyDenied,
    Unsupported,
    QuotaExceeded,
    HostRefused,
    NameConflict,
    HostUnavailable,
    HostClaimLost,
    HostClaimHeld,
}

impl Reason {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::PolicyDenied => "PolicyDenied",
            Self::Unsupported => "Unsupported",
            Self::QuotaExceeded => "QuotaExceeded",
            Self::HostRefused => "HostRefused",
            Self::NameConflict => "NameConflict",
            Self::HostUnavailable => "HostUnavailable",
            Self::HostClaimLost => "HostClaimLost",
            Self::HostClaimHeld => "HostClaimHeld",
        }
    }

    /// The wait after `failures` earlier tries. `None` if only a change can help.
    pub(crate) fn retry_after(self, failures: u32) -> Option<Duration> {
        let longest = match self {
            Self::PolicyDenied | Self::Unsupported => return None,
            Self::QuotaExceeded | Self::HostUnavailable => 60,
            Self::HostRefused | Self::NameConflict | Self::HostClaimLost | Self::HostClaimHeld => 300,
        };
        Some(Duration::from_secs(2u64.saturating_pow(failures).min(longest)))
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub reason: Reason,
    pub message: String,
}

impl Refusal {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub(crate) fn denied(message: impl Into<String>) -> Self {
        Self::new(Reason::PolicyDenied, message)
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(Reason::Unsupported, message)
    }

    pub(crate) fn name_conflict() -> Self {
        let message = "the host has another object under this one's host name; ask its administrator to remove it";
        Self::new(Reason::NameConflict, message)
    }

    /// The refusal in an answer from the host. `None` if the host failed rather than refused.
    pub(crate) fn from_host(code: u16, message: &str) -> Option<Self> {
        let reason = match code {
            403 if message.contains("exceeded quota") => Reason::QuotaExceeded,
            400 | 403 | 413 | 422 => Reason::HostRefused,
            _ => return None,
        };
        Some(Self::new(reason, message))
    }
}

/// Whether a ResourceQuota's change or removal may let in what it refused before.
pub(crate) fn quota_has_more_room(old: &Object, new: Option<&Object>) -> bool {
    #[derive(Default, serde::Deserialize)]
    #[serde(default)]
    struct Usage {
        hard: Strings,
        used: Strings,
    }
    new.is_none_or(|new| {
        let (old, new): (Usage, Usage) = (old.status(), new.status());
        let used = amounts(&new.used);
        old.hard != new.hard
            || amounts(&old.used).iter().any(|(name, before)| used.get(name).is_none_or(|now| now < before))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_has_its_own_retry_schedule() {
        let waits = |reason: Reason| [0, 3, u32::MAX].map(|n| reason.retry_after(n).map(|wait| wait.as_secs()));
        assert_eq!(waits(Reason::PolicyDenied), [None; 3]);
        assert_eq!(waits(Reason::Unsupported), [None; 3]);
        assert_eq!(waits(Reason::QuotaExceeded), [Some(1), Some(8), Some(60)]);
        assert_eq!(waits(Reason::HostRefused), [Some(1), Some(8), Some(300)]);
    }

    #[test]
    fn host_answers_are_refusals_only_when_the_host_decided() {
        let reason = |code, message| Refusal::from_host(code, message).map(|refusal| refusal.reason);
        assert_eq!(reason(403, "pods \"a\" is forbidden: exceeded quota: q"), Some(Reason::QuotaExceeded));
        assert_eq!(reason(403, "failed quota: q: must specify cpu"), Some(Reason::HostRefused));
        assert_eq!(reason(422, "invalid"), Some(Reason::HostRefused));
        for code in [401, 404, 409, 429, 500, 503] {
            assert_eq!(reason(code, "exceeded quota"), None);
        }
    }

    #[test]
    fn a_quota_has_more_room_when_it_changes_goes_or_is_used_less() {
        let quota = |hard, used| {
            crate::plan::testing::object(serde_json::json!({"status": {"hard": {"cpu": hard}, "used": {"cpu": used}}}))
        };
        let full = quota("2", "1500m");
        assert!(!quota_has_more_room(&full, Some(&quota("2", "2"))));
        assert!(quota_has_more_room(&full, Some(&quota("2", "1"))));
        assert!(quota_has_more_room(&full, Some(&quota("4", "2"))));
        assert!(quota_has_more_room(&full, None));
    }
}
