//! pod-syncer's own flags.

use std::path::PathBuf;

use common::{KubeconfigPolicy, flags::namespace, quantity::Quantity, selector};

use crate::{
    api::{Limits, SecurityLevel},
    plan::{custom::AllowedKind, settings::Caps},
    serve::ServeArgs,
};

const ONE_TENANT: &str = "One tenant, without the VirtualCluster CRD";
const CAPS: &str = "What any tenant may have";

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Args {
    /// Only delete the tenant pods of k3k host pods that are being deleted
    #[arg(long, conflicts_with = "tenant_name")]
    pub k3k_companion: bool,

    /// Image with a POSIX shell, for the init container that puts a pod's fully qualified name in its hosts file
    #[arg(long, value_name = "IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    hosts_image: Option<String>,

    /// Serve only this tenant
    #[arg(long, help_heading = ONE_TENANT, value_name = "NAME", value_parser = tenant_name)]
    #[arg(requires_all = ["host_namespace", "tenant_kubeconfig_secret"])]
    pub tenant_name: Option<String>,

    /// Namespace of the tenant's host copies and kubeconfig Secret
    #[arg(long, help_heading = ONE_TENANT, value_name = "NAME", requires = "tenant_name", value_parser = namespace)]
    pub host_namespace: Option<String>,

    /// Secret with the tenant's kubeconfig, under the key "kubeconfig" unless --tenant-spec names another
    #[arg(long, help_heading = ONE_TENANT, value_name = "NAME", requires = "tenant_name", value_parser = secret_name)]
    pub tenant_kubeconfig_secret: Option<String>,

    /// YAML or JSON file with a VirtualCluster, or just its spec
    #[arg(long, help_heading = ONE_TENANT, value_name = "FILE", requires = "tenant_name")]
    pub tenant_spec: Option<PathBuf>,

    /// Most permissive Pod Security level
    #[arg(long, help_heading = CAPS, value_name = "LEVEL", default_value = "baseline")]
    max_pod_security: SecurityLevel,

    /// Custom kind that a tenant's spec may sync, as the name of its CRD; may be repeated
    #[arg(long, help_heading = CAPS, value_name = "PLURAL.GROUP", value_delimiter = ',')]
    allow_custom_resource: Vec<AllowedKind>,

    /// Unfinished host pods
    #[arg(long, help_heading = CAPS, value_name = "N", default_value_t = Limits::default().pods)]
    max_pods: u32,

    /// Host copies of all kinds
    #[arg(long, help_heading = CAPS, value_name = "N", default_value_t = Limits::default().objects)]
    max_objects: u32,

    /// Requests a second to the host [default: no limit]
    #[arg(long, help_heading = CAPS, value_name = "N")]
    max_qps: Option<u32>,

    /// Objects of one kind worked on at once
    #[arg(long, help_heading = CAPS, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    max_workers: u32,

    /// Log, exec, attach and port-forward streams open at once, on each replica
    #[arg(long, help_heading = CAPS, value_name = "N", default_value_t = 500)]
    max_streams: u32,

    /// Memory for the caches of a tenant's objects; past it, that tenant is not synced
    #[arg(long, help_heading = CAPS, value_name = "SIZE", default_value = "256Mi", value_parser = bytes)]
    pub max_tenant_cache: usize,

    #[command(flatten)]
    pub serve: ServeArgs,

    #[command(flatten)]
    pub kubeconfigs: KubeconfigPolicy,
}

impl Args {
    pub(crate) fn caps(&self) -> Caps {
        Caps {
            pod_security: self.max_pod_security,
            limits: Limits {
                pods: self.max_pods,
                objects: self.max_objects,
                qps: self.max_qps,
                workers: self.max_workers,
                streams: self.max_streams,
            },
            custom_kinds: self.allow_custom_resource.clone(),
            hosts_image: self.hosts_image.clone(),
            reach: self.serve.reach(),
        }
    }
}

fn secret_name(text: &str) -> Result<String, &'static str> {
    let expected = "expected the name of a Secret in --host-namespace";
    selector::is_dns_subdomain(text).then(|| text.into()).ok_or(expected)
}

fn tenant_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 200 && selector::is_dns_subdomain(text);
    is_valid.then(|| text.into()).ok_or("expected up to 200 lower-case letters, digits, dashes and dots")
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let size = text.parse::<Quantity>().ok().and_then(|size| usize::try_from(size.units()).ok());
    size.filter(|size| *size >= 1 << 20).ok_or("expected a size of at least 1Mi, such as 256Mi")
}
