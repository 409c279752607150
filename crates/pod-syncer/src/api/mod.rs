//! The `VirtualCluster` resource: one tenant, and what it may do on the host.

mod spec;
mod status;

pub(crate) use spec::*;
pub(crate) use status::*;

/// Keeps a `VirtualCluster` until its deletion policy has been carried out.
pub(crate) const FINALIZER: &str = "flotilla.dev/tenant";

/// An operator sets this annotation to a token from the status to release a guard.
pub(crate) const CONFIRM: &str = "flotilla.dev/confirm";
