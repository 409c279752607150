//! Failures of a reconcile, classed by what should happen next.

use std::time::Duration;

use crate::ApiError;

/// What should happen after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Nothing helps until an input changes, so there is no retry.
    Terminal,
    /// Something else is not ready. Looks again after this time, and does not count as an error.
    Waiting(Duration),
    /// Another writer was quicker. Retries with backoff, and does not count as an error.
    Conflict,
    /// May pass by itself. Retries with backoff.
    Transient {
        /// The shortest wait, if the server asked for one.
        not_before: Duration,
    },
}

/// Why a reconcile did not reach its goal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What happens next.
    pub class: Class,
    /// A stable CamelCase word, for conditions and Events.
    pub reason: &'static str,
    /// Names the object, the field and the cure.
    pub message: String,
}

impl Failure {
    /// See [`Class::Terminal`].
    pub fn terminal(reason: &'static str, message: impl Into<String>) -> Self {
        Self { class: Class::Terminal, reason, message: message.into() }
    }

    /// See [`Class::Waiting`].
    pub fn waiting(reason: &'static str, message: impl Into<String>, delay: Duration) -> Self {
        Self { class: Class::Waiting(delay), reason, message: message.into() }
    }

    /// See [`Class::Conflict`].
    pub fn conflict(message: impl Into<String>) -> Self {
        Self { class: Class::Conflict, reason: "Conflict", message: message.into() }
    }

    /// See [`Class::Transient`].
    pub fn transient(reason: &'static str, message: impl Into<String>) -> Self {
        Self { class: Class::Transient { not_before: Duration::ZERO }, reason, message: message.into() }
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(self, doing: impl std::fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }
}

/// Nothing becomes terminal here: even a refusal can end when a right, quota or webhook changes unseen.
impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        if error.is_conflict() || error.is_already_exists() {
            return Self::conflict(error.to_string());
        }
        let reason = match () {
            () if error.is_forbidden() => "Forbidden",
            () if error.is_unauthorized() => "Unauthorized",
            () if error.is_not_served() => "KindNotServed",
            () if error.is_invalid() => "Rejected",
            () if error.is_unavailable() => "Unavailable",
            () => "RequestFailed",
        };
        let class = Class::Transient { not_before: error.retry_after().unwrap_or_default() };
        Self { class, reason, message: error.to_string() }
    }
}
