//! pod-syncer lends a host cluster's nodes to tenants: control planes that have none of their own.
//!
//! `plan` decides, `kinds` carries out, `engine` is what all kinds share, `tenant` looks after one tenant from its
//! first connection to its removal, and `modes` says which tenants there are.

mod api;
mod args;
mod engine;
mod kinds;
mod modes;
mod plan;
mod tenant;

use kube::CustomResourceExt;

fn main() -> std::process::ExitCode {
    let crds = || vec![api::VirtualCluster::crd()];
    common::App::new("pod-syncer", env!("CARGO_PKG_DESCRIPTION"), crds).run(modes::run)
}
