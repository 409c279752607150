//! pod-syncer lends a host cluster's nodes to tenants: control planes that have none of their own.
//!
//! `plan` decides, `kinds` carries out, `engine` is what all kinds share, `tenant` looks after one tenant from its
//! first connection to its removal, `serve` is its DNS and kubelet API, and `modes` says which tenants there are.
//! `control_plane` has the commands that the tenant chart runs.

mod api;
mod args;
mod control_plane;
mod engine;
mod kinds;
mod modes;
mod plan;
mod serve;
mod tenant;

use kube::CustomResourceExt;

fn main() -> std::process::ExitCode {
    let crds = || vec![api::VirtualCluster::crd()];
    common::App::new("pod-syncer", env!("CARGO_PKG_DESCRIPTION"), crds)
        .command(
            "tenant-certificates",
            "For the tenant chart: create or renew its Secrets",
            control_plane::certificates::run,
        )
        .command("tenant-rights", "For the tenant chart: keep roles in place until stopped", control_plane::rights::run)
        .run(modes::run)
}
