//! What differs between releases of Kubernetes.

use std::io::Write;

use anyhow::{Context, Result};

use crate::Client;
use crate::programs::Version;

impl Client {
    /// The server's minor version: 34 for 1.34.3.
    pub fn minor_version(&self) -> Result<u32> {
        let answer = self.request("GET", "/version", None)?;
        let minor = answer["gitVersion"].as_str().and_then(|version| version.split('.').nth(1)?.parse().ok());
        minor.with_context(|| format!("{answer} names no version"))
    }

    /// Whether the server is older than 1.`minor`, which brought `feature`. If so, the run's output says that the
    /// test does not apply, even when it passes. Where the older behaviour can be asserted, do that instead.
    pub fn lacks(&self, feature: &str, minor: u32) -> Result<bool> {
        let found = self.minor_version()?;
        if found < minor {
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            // The test runner hides what `eprintln!` prints.
            writeln!(std::io::stderr(), "NOT APPLICABLE on 1.{found}: {feature} needs 1.{minor} ({test})")?;
        }
        Ok(found < minor)
    }
}

/// The flag that closes the fixed, unauthenticated port which old programs open by default.
pub(crate) fn without_insecure_port(program: &str, version: Option<Version>) -> Option<&'static str> {
    match (program, version?.minor) {
        ("kube-apiserver", ..20) => Some("--insecure-port=0"),
        ("kube-controller-manager", ..22) => Some("--port=0"),
        _ => None,
    }
}
