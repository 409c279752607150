//! How a reconcile can fail.

use common::{Action, ApiError, Failure};

use crate::plan::refusal::Refusal;

pub(crate) type Outcome = Result<Action, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    /// Shown to the tenant.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("on the host: {0}")]
    Host(ApiError),
    #[error("in the tenant: {0}")]
    Tenant(ApiError),
    /// A cache is behind its server.
    #[error("an object changed while it was being synced")]
    Stale,
}

impl Error {
    /// The outcome of the host's answer to a write.
    pub(super) fn of_host_write(error: ApiError) -> Self {
        let refusal =
            error.status().filter(|_| !error.is_conflict()).and_then(|s| Refusal::from_host(s.code, &s.message));
        refusal.map_or(Self::Host(error), Self::Refused)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => Self::transient(refusal.reason.as_str(), refusal.message),
            Error::Host(cause) if !is_race(&cause) => Self::from(cause).context("on the host"),
            Error::Tenant(cause) if !is_race(&cause) => Self::from(cause).context("in the tenant"),
            race => Self::conflict(race.to_string()),
        }
    }
}

/// Whether someone else changed or removed the object first.
fn is_race(error: &ApiError) -> bool {
    error.is_conflict() || error.is_not_found() || error.is_already_exists()
}
