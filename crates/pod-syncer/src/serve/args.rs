//! The flags of DNS and the kubelet API.

use std::net::{IpAddr, SocketAddr};

use common::{Selector, flags::namespace, selector};

use crate::plan::ports::{PortRange, Reach};

const HEADING: &str = "Tenants' DNS and kubelet API";

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ServeArgs {
    /// Address at which the host's pods reach this replica [default: none, so there is no DNS and no kubelet API]
    #[arg(long, help_heading = HEADING, value_name = "IP", value_parser = one_machine)]
    #[arg(env = "FLOTILLA_ADVERTISE_ADDRESS", hide_env_values = true)]
    pub(super) advertise_address: Option<IpAddr>,

    /// Address that the tenants' ports listen on [default: the advertised one]
    #[arg(long, help_heading = HEADING, value_name = "IP")]
    pub(super) tenant_bind_address: Option<IpAddr>,

    /// Ports of which each tenant gets two
    #[arg(long, help_heading = HEADING, value_name = "FIRST-LAST", default_value = "10300-14299")]
    pub(super) tenant_ports: PortRange,

    /// Labels of the pods that serve the same tenants as this one [default: only the leader gets traffic]
    #[arg(long, help_heading = HEADING, value_name = "SELECTOR", value_parser = some_pods)]
    #[arg(requires = "replica_namespace")]
    pub(super) replica_selector: Option<Selector>,

    /// Namespace of those pods
    #[arg(long, help_heading = HEADING, value_name = "NAME", requires = "replica_selector", value_parser = namespace)]
    pub(super) replica_namespace: Option<String>,

    /// Name servers for names outside a tenant, separated by commas [default: those in /etc/resolv.conf]
    #[arg(long, help_heading = HEADING, value_name = "IP[:PORT]", value_delimiter = ',', value_parser = name_server)]
    pub(super) dns_upstream: Vec<SocketAddr>,

    /// Domains that tenants must not see into, besides cluster.local and the one in /etc/resolv.conf
    #[arg(long, help_heading = HEADING, value_name = "DOMAINS", value_delimiter = ',', value_parser = domain)]
    pub(super) host_cluster_domain: Vec<String>,
}

impl ServeArgs {
    pub(crate) fn reach(&self) -> Reach {
        Reach { advertised: self.advertise_address, namespace: self.replica_namespace.clone() }
    }
}

fn one_machine(text: &str) -> Result<IpAddr, &'static str> {
    let address = text.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified() && !ip.is_multicast());
    address.map(|ip| ip.to_canonical()).ok_or("expected one IP address of this machine, without a port")
}

fn some_pods(text: &str) -> Result<Selector, String> {
    let selector = text.parse::<Selector>().map_err(|error| error.to_string())?;
    Some(selector).filter(|selector| !selector.selects_all()).ok_or_else(|| "expected at least one label".into())
}

fn name_server(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53))).ok();
    address.filter(|address| address.port() > 0).ok_or("expected an address such as 192.0.2.1 or [2001:db8::1]:5353")
}

fn domain(text: &str) -> Result<String, &'static str> {
    let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
    let is_valid = name.len() <= 253 && name.split('.').all(selector::is_dns_label);
    is_valid.then_some(name).ok_or("expected a domain such as cluster.local")
}
