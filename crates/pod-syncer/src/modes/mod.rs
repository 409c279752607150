//! The three ways to run: many tenants from `VirtualCluster`s, one from flags, or as k3k's companion.

mod claims;
mod k3k;
mod many;
mod single;

use common::Runtime;

use crate::args::Args;

pub(crate) async fn run(args: Args, runtime: Runtime) -> anyhow::Result<()> {
    match (&args.tenant_name, &args.host_namespace, &args.tenant_kubeconfig_secret) {
        _ if args.k3k_companion => k3k::run(&args, &runtime).await,
        (Some(_), ..) if !runtime.args().shard().is_whole() => {
            anyhow::bail!("one tenant cannot be divided; leave out --shards or --tenant-name")
        }
        (Some(name), Some(namespace), Some(secret)) => single::run(&args, &runtime, namespace, name, secret).await?,
        _ => many::run(&args, &runtime).await,
    }
    Ok(())
}
