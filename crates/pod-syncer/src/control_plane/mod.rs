//! The commands that the tenant chart runs, so that it needs no image but ours and the control plane's.

pub(crate) mod certificates;
mod pki;
pub(crate) mod rights;

use anyhow::{Context, Result};
use common::Client;

/// For the cluster in `KUBECONFIG`, or else the pod's own.
async fn connect() -> Result<Client> {
    let config = match std::env::var_os("KUBECONFIG") {
        // Falling back to the pod's cluster would write a tenant's objects to its host.
        Some(_) => kube::Config::from_kubeconfig(&Default::default()).await.context("cannot read KUBECONFIG")?,
        None => kube::Config::incluster().context("this is no pod; set KUBECONFIG")?,
    };
    Client::new(config, "local", "pod-syncer").context("cannot use the kubeconfig")
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
