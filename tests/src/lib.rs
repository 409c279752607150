//! Real control planes, and what else the integration tests and the demo need to drive the controllers from outside.
//!
//! Everything is synchronous, speaks `serde_json::Value`, and listens on loopback. Every process ends with the one
//! that started it, however that ends.
//!
//! ```no_run
//! use serde_json::json;
//! use tests::{Binary, Cluster, eventually_eq};
//!
//! let cluster = Cluster::shared("example", |cluster| cluster.install_own_crds("zservice"))?;
//! let namespace = cluster.new_namespace("example")?;
//! let _controller = Binary::start("zservice", cluster, &["--namespaces", &namespace])?;
//! cluster.apply_yaml(&namespace, "{apiVersion: zelda.io/v1alpha1, kind: ZService, metadata: {name: a}, spec: {image: b}}")?;
//! eventually_eq("replicas", json!(1), || cluster.field("Deployment", &namespace, "a", "/spec/replicas"))?;
//! # anyhow::Ok(())
//! ```

mod audit;
mod binary;
mod client;
mod cluster;
mod crds;
mod files;
mod identity;
pub mod json;
mod json_server;
mod node;
mod objects;
mod process;
pub mod programs;
mod proxy;
mod roles;
pub mod scenes;
mod shards;
mod versions;
mod wait;

use std::net::Ipv4Addr;
use std::path::Path;

pub use audit::Request;
pub use binary::{BINARIES, Binary, cargo, without_cargo_variables};
pub use client::{Client, Refusal, Stream, http_get};
pub use cluster::{Backup, Cluster, ClusterOptions, Port};
pub use files::files_below;
pub use identity::{Pki, User};
pub use json_server::serve_json;
pub use node::SimulatedNode;
pub use objects::{condition, yaml};
pub use process::{Process, Scratch, Signal, command_line, output, stop_everything};
pub use proxy::{Fault, Proxy, Seen};
pub use roles::chart_rules;
pub use shards::Shards;
pub use wait::{consistently, eventually, eventually_eq, eventually_within, set_patience};

/// An address for one process to listen on, so that its ports are free whatever else runs.
pub fn own_loopback() -> Ipv4Addr {
    Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is a folder of the workspace")
}
