//! What can go wrong with a request.

use std::time::Duration;

use serde::Deserialize;

use crate::json::DecodeError;
use crate::text::truncate;

/// A failed request. Its text is safe for logs, Events and status.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    /// The server refused.
    #[error("{}", .0.message)]
    Status(Box<Status>),
    /// The server does not serve this kind or API version.
    #[error("the API server does not serve {0}; install its CustomResourceDefinition")]
    NotServed(String),
    /// No answer. A write may or may not have happened.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// No answer in time. A write may or may not have happened.
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    /// The answer is larger than we accept.
    #[error("the API server sent more than {0}")]
    TooLarge(String),
    /// The answer is not what the API promises.
    #[error("cannot read the API server's answer: {0}")]
    Decode(#[from] DecodeError),
    /// The request was not sent, because it names no valid object.
    #[error("{0}")]
    BadRequest(String),
    /// The write was not sent, because this replica does not hold the Lease.
    #[error("this replica is not the leader")]
    NotLeader,
    /// A watch's `verify` hook refused the server.
    #[error("{0}")]
    Unverified(String),
}

/// A refusal, from the API server or from a proxy before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The HTTP status.
    pub code: u16,
    /// Such as `NotFound`. Empty if the answer was no Kubernetes `Status`.
    pub reason: String,
    /// The server's explanation, cut to a bounded length.
    pub message: String,
    /// What the refusal is about.
    pub details: Details,
}

/// The subject of a [`Status`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    /// The object's name.
    pub name: String,
    /// Usually the plural of its kind.
    pub kind: String,
    /// One for each invalid field.
    pub causes: Vec<Cause>,
    /// How long the server asks us to wait.
    pub retry_after_seconds: Option<u32>,
}

/// One cause of a refusal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Cause {
    /// Such as `FieldValueInvalid`.
    pub reason: String,
    /// The field's path.
    pub field: String,
    /// The explanation.
    pub message: String,
}

impl Status {
    const MAX_MESSAGE_BYTES: usize = 2048;
    const MAX_CAUSES: usize = 100;

    /// A body that is no `Status` is dropped: it may be anything, and we must not repeat it.
    pub(crate) fn from_answer(code: u16, body: &[u8]) -> Self {
        let status = crate::json::decode::<Self>(body).ok().filter(|status| status.code == code);
        let mut status = status.unwrap_or(Self { code, ..Self::default() });
        if status.message.is_empty() {
            status.message = format!("the server answered with HTTP status {code}");
        }
        let Self { reason, message, details: Details { name, kind, causes, .. }, .. } = &mut status;
        causes.truncate(Self::MAX_CAUSES);
        causes.shrink_to_fit();
        let of_causes = causes.iter_mut().flat_map(|cause| [&mut cause.reason, &mut cause.field, &mut cause.message]);
        for text in [reason, message, name, kind].into_iter().chain(of_causes) {
            *text = truncate(text, Self::MAX_MESSAGE_BYTES);
        }
        status
    }

    /// Validation errors and webhooks may quote the object, so for a Secret only the names of fields are kept.
    pub(crate) fn hide_values(&mut self) {
        let is_immutable = self.message.contains("field is immutable");
        let is_plain_refusal = self.code == 403 && !self.message.contains("denied");
        if is_plain_refusal || matches!(self.code, 401 | 404 | 409 | 429) {
            return;
        }
        let fields: Vec<_> = self.details.causes.iter().map(|cause| cause.field.as_str()).collect();
        let fields = if fields.is_empty() { String::new() } else { format!(" because of {}", fields.join(", ")) };
        let hint = if is_immutable { "field is immutable" } else { "its message is withheld, as it may quote data" };
        let message = format!("the API server refused the Secret with HTTP status {}{fields}: {hint}", self.code);
        self.message = truncate(&message, Self::MAX_MESSAGE_BYTES);
        self.details.causes.iter_mut().for_each(|cause| cause.message.clear());
    }
}

impl ApiError {
    /// The refusal, if the server answered with one.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Status(status) => Some(status),
            _ => None,
        }
    }

    /// The HTTP status of a refusal.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    fn has_reason(&self, reason: &str) -> bool {
        self.status().is_some_and(|status| status.reason == reason)
    }

    /// The server says that a named object does not exist: the one asked for or, on a create, its namespace.
    /// A proxy's 404 and a kind that is not served do not count.
    pub fn is_not_found(&self) -> bool {
        self.has_reason("NotFound") && self.status().is_some_and(|status| !status.details.name.is_empty())
    }

    /// The object changed since we read it, or has another UID.
    pub fn is_conflict(&self) -> bool {
        let is_uid = |cause: &Cause| cause.field == "metadata.uid";
        self.has_reason("Conflict") || self.status().is_some_and(|status| status.details.causes.iter().any(is_uid))
    }

    /// The name is taken.
    pub fn is_already_exists(&self) -> bool {
        self.has_reason("AlreadyExists")
    }

    /// The server does not serve the kind.
    pub fn is_not_served(&self) -> bool {
        matches!(self, Self::NotServed(_))
    }

    /// The credentials were not accepted (401).
    pub fn is_unauthorized(&self) -> bool {
        self.code() == Some(401)
    }

    /// RBAC, a quota or an admission rule said no (403).
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// The object is not acceptable as it is (400, 413 or 422).
    pub fn is_invalid(&self) -> bool {
        matches!(self.code(), Some(400 | 413 | 422)) && !self.is_conflict()
    }

    /// The server is away or overloaded.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Timeout(_)) || matches!(self.code(), Some(429 | 500..))
    }

    /// How long the server asks us to wait, up to a minute.
    pub fn retry_after(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.status()?.details.retry_after_seconds?.min(60).into()))
    }
}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        Self::Status(Box::new(status))
    }
}
