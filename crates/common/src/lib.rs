//! The runtime that Flotilla's controllers share. It names no controller and none of their kinds.
//!
//! A controller's `main` is an [`App`]. Its set-up starts [`Watch`]es, which fill [`Cache`]s and put keys on a
//! [`Queue`]; a [`Controller`] then reconciles each key through an [`Api`]:
//!
//! ```no_run
//! use common::{Action, App, Controller, Kind, NoArgs, Queue, Runtime, Watch, predicate};
//! use k8s_openapi::api::core::v1::ConfigMap;
//!
//! async fn run(_: NoArgs, runtime: Runtime) -> anyhow::Result<()> {
//!     let queue = Queue::new("example");
//!     let maps = Watch::<ConfigMap>::whole(runtime.client(), &Kind::of::<ConfigMap>())
//!         .namespaces(&runtime.args().namespaces)
//!         .enqueue(&queue, predicate::always(), predicate::own_key)
//!         .required(runtime.readiness())
//!         .start();
//!     maps.listed().await;
//!     let reconcile = move |key| {
//!         let exists = maps.get(&key).is_some();
//!         async move {
//!             tracing::info!(exists, "reconciled");
//!             Ok(Action::Done)
//!         }
//!     };
//!     Controller::new(&runtime, &queue).run(reconcile).await;
//!     Ok(())
//! }
//!
//! let exit_code = App::new("example", "Logs ConfigMaps", Vec::new).run(run);
//! ```

#![warn(missing_docs)]

mod backoff;
mod client;
pub mod conditions;
mod discovery;
pub mod duration;
mod events;
mod failure;
pub mod finalizer;
pub mod flags;
#[cfg(test)]
mod fuzz;
pub mod hash;
pub mod json;
mod key;
mod leader;
mod lobby;
pub mod manifest;
pub mod metrics;
pub mod predicate;
pub mod quantity;
mod queue;
mod remote;
mod runtime;
pub mod selector;
mod shard;
pub mod text;
mod watch;

pub use backoff::Backoff;
pub use client::{
    Api, ApiError, Cause, Client, DeleteOptions, Deleted, Details, KubeconfigError, KubeconfigPolicy, Patch, Reply,
    Status, tls_provider,
};
pub use discovery::{Discovery, Served};
pub use events::{Event, Recorder};
pub use failure::{Class, Failure};
pub use key::{Key, Kind, StaticScope};
pub use lobby::{Lobby, Seat};
pub use predicate::Predicate;
pub use queue::{Action, Controller, Queue, QueueKey};
pub use remote::{KubeconfigSource, Remote, RemoteError, Remotes};
pub use runtime::{App, Check, CommonArgs, NoArgs, Readiness, Right, Runtime, Task};
pub use selector::Selector;
pub use shard::Shard;
pub use watch::{Cache, Cached, Change, Glance, Invalid, Origin, SyncState, Watch};
