//! Releases of Kubernetes, and which of them a run uses.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

/// A release of Kubernetes 1, such as 1.34.3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    /// The oldest that all tests pass on. The charts ask for its minor version.
    pub const OLDEST: Self = Self { minor: 31, patch: 4 };
    /// The newest, and the one that is fetched unless another is named.
    pub const NEWEST: Self = Self { minor: 34, patch: 3 };

    /// Names the version of every cluster.
    pub const VARIABLE: &str = "FLOTILLA_KUBERNETES_VERSION";
    /// Names another for pod-syncer's tenants.
    pub const TENANT_VARIABLE: &str = "FLOTILLA_TENANT_VERSION";

    /// The version that this run names, if any.
    pub fn chosen() -> Result<Option<Self>> {
        Self::from_variable(Self::VARIABLE)
    }

    /// The version that this run names for pod-syncer's tenants, if any.
    pub fn chosen_for_tenants() -> Result<Option<Self>> {
        Ok(Self::from_variable(Self::TENANT_VARIABLE)?.or(Self::chosen()?))
    }

    fn from_variable(name: &str) -> Result<Option<Self>> {
        let text = std::env::var(name).ok().filter(|text| !text.is_empty());
        text.map(|text| text.parse().with_context(|| format!("cannot use {name}"))).transpose()
    }
}

impl FromStr for Version {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbered = || {
            let (minor, patch) = text.strip_prefix('v').unwrap_or(text).strip_prefix("1.")?.split_once('.')?;
            Some(Self { minor: minor.parse().ok()?, patch: patch.parse().ok()? })
        };
        match text {
            "oldest" => Ok(Self::OLDEST),
            "newest" => Ok(Self::NEWEST),
            _ => numbered()
                .with_context(|| format!("{text:?} is not oldest, newest or a whole version such as {}", Self::NEWEST)),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}.{}", self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_versions_are_read() {
        for (text, read) in [("1.31.4", "1.31.4"), ("v1.17.2", "1.17.2"), ("oldest", &Version::OLDEST.to_string())] {
            assert_eq!(text.parse::<Version>().unwrap().to_string(), read);
        }
        for text in ["1.31", "2.0.0", "1.31.x", "1.31.4/..", ""] {
            assert!(text.parse::<Version>().unwrap_err().to_string().contains("such as 1."), "{text}");
        }
    }
}
