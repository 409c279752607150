//! pod-syncer runs the workloads of tenants, which are any Kubernetes API servers, on one host cluster.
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
