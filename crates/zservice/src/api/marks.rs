//! Labels and annotations that we store in clusters. Their names are a compatibility promise.

pub(crate) const FIELD_MANAGER: &str = "flotilla-zservice";

/// Label: the ZService that an object belongs to. Child and pod caches are filtered by it.
pub(crate) const SERVICE: &str = "zelda.io/service";
/// Label: the kind of workload, so that a Service never selects the pods of a Job.
pub(crate) const KIND: &str = "zelda.io/kind";
pub(crate) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub(crate) const MANAGER: &str = "zservice";

/// On a Deployment, Service or long-running Pod: a digest of what we last sent.
pub(crate) const HASH: &str = "zelda.io/hash";
/// On a Job or Pod: the ControllerRevision that it was made from.
pub(crate) const REVISION: &str = "zelda.io/revision";
/// On a Job: which of its mutable fields we set, so that we unset no field of someone else's.
pub(crate) const JOB_FIELDS: &str = "zelda.io/job-fields";
/// On a pod template: `spec.run.id`, so that changing it restarts the pods.
pub(crate) const RUN_ID: &str = "zelda.io/run-id";
/// On a ZService: the last finished run, for restores that drop status.
pub(crate) const LAST_RUN: &str = "zelda.io/last-run";
