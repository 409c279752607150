//! Storage: claims go down, and the tenant is shown a stand-in for each host volume and each class.

pub(crate) mod claim;
pub(crate) mod class;
pub(crate) mod volume;

/// The provisioner of the classes, and the driver of the volumes, that the tenant sees. Nobody runs it.
const DRIVER: &str = "pod-syncer.flotilla.dev";
