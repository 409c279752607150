//! Why a rule is not ready.

use std::fmt;

use common::ApiError;

use crate::api::ProblemEntry;

/// Reasons for `Ready=False`, the gravest first. The variants' names are public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    Suspended,
    InvalidRule,
    Forbidden,
    ControllerForbidden,
    KindNotServed,
    Conflict,
    Rejected,
    SpokeUnavailable,
    SourceMissing,
    Progressing,
}

impl Reason {
    const ALL: [Self; 10] = [
        Self::Suspended,
        Self::InvalidRule,
        Self::Forbidden,
        Self::ControllerForbidden,
        Self::KindNotServed,
        Self::Conflict,
        Self::Rejected,
        Self::SpokeUnavailable,
        Self::SourceMissing,
        Self::Progressing,
    ];

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.as_str() == text)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Suspended => "Suspended",
            Self::InvalidRule => "InvalidRule",
            Self::Forbidden => "Forbidden",
            Self::ControllerForbidden => "ControllerForbidden",
            Self::KindNotServed => "KindNotServed",
            Self::Conflict => "Conflict",
            Self::Rejected => "Rejected",
            Self::SpokeUnavailable => "SpokeUnavailable",
            Self::SourceMissing => "SourceMissing",
            Self::Progressing => "Progressing",
        }
    }

    /// Whether it takes a person to end it.
    pub(crate) fn stalls(self) -> bool {
        (Self::InvalidRule..=Self::Rejected).contains(&self)
    }
}

/// One thing that is wrong, and what it is wrong with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Problem {
    pub reason: Reason,
    pub object: String,
    pub message: String,
}

impl Problem {
    /// Five of these for each of hundreds of spokes must still fit into one object.
    const MAX_MESSAGE_BYTES: usize = 400;

    pub(crate) fn new(reason: Reason, object: impl fmt::Display, message: impl fmt::Display) -> Self {
        let message = common::text::truncate(&message.to_string(), Self::MAX_MESSAGE_BYTES);
        Self { reason, object: object.to_string(), message }
    }

    /// A request to the hub failed.
    pub(crate) fn on_hub(object: impl fmt::Display, error: &ApiError) -> Self {
        let reason = match error {
            _ if error.is_forbidden() => Reason::ControllerForbidden,
            ApiError::NotServed(_) => Reason::KindNotServed,
            _ => Reason::Progressing,
        };
        Self::new(reason, object, format_args!("on the hub, {error}"))
    }

    /// A request to a spoke failed.
    pub(crate) fn on_spoke(object: impl fmt::Display, error: &ApiError) -> Self {
        // Admission and quota refusals are 403 too; only the authorizer's wording tells them apart.
        let is_rbac = error.is_forbidden() && error.to_string().contains(" cannot ");
        let reason = match error {
            _ if is_rbac => Reason::ControllerForbidden,
            _ if error.is_conflict() || error.is_already_exists() => Reason::Progressing,
            ApiError::NotServed(_) => Reason::KindNotServed,
            // A field that the spoke's schema lacks, or a broken webhook, gives an InternalError or no reason.
            ApiError::Status(status) if !matches!(status.code, 401 | 429 | 502..) => Reason::Rejected,
            _ => Reason::SpokeUnavailable,
        };
        Self::new(reason, object, error)
    }

    pub(crate) fn entry(&self) -> ProblemEntry {
        ProblemEntry { object: self.object.clone(), reason: self.reason.as_str().into(), message: self.message.clone() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.object, self.message)
    }
}
