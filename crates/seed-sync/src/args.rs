//! The flags that only seed-sync has.

use anyhow::{Result, ensure};
use common::KubeconfigPolicy;
use common::selector::is_label_value;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Args {
    /// Which front ends run
    #[arg(long, value_enum, default_value_t = Mode::Auto)]
    pub mode: Mode,

    /// Marks this hub's replicas [default: the UID of the namespace kube-system]
    #[arg(long, value_name = "ID", value_parser = hub_id)]
    pub hub_id: Option<String>,

    /// Where Kubermatic's Seeds are [default: --namespaces if set, else kubermatic]
    #[arg(long, value_name = "NAME", value_parser = common::flags::namespace)]
    pub kubermatic_namespace: Option<String>,

    /// Make a SpokeCluster for each Cluster API Cluster
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set)]
    pub capi_discovery: bool,

    #[command(flatten)]
    pub kubeconfigs: KubeconfigPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Mode {
    /// Each one whose CRDs are served, also if they appear later
    Auto,
    /// Seed and KubermaticConfiguration
    Kubermatic,
    /// SpokeCluster and ReplicationRule
    Rules,
    /// Both, and a missing CRD is an error
    Both,
}

impl Args {
    pub(crate) fn check(&self) -> Result<()> {
        let is_useless = self.capi_discovery && self.mode == Mode::Kubermatic;
        ensure!(!is_useless, "--capi-discovery needs the rules front end; use --mode=rules, both or auto");
        Ok(())
    }
}

fn hub_id(text: &str) -> Result<String, &'static str> {
    let cure = "it becomes a label value, so use up to 63 letters, digits, '-', '_' and '.'";
    (!text.is_empty() && is_label_value(text)).then(|| text.to_owned()).ok_or(cure)
}
