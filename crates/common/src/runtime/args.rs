//! The flags that every binary has.

use std::ffi::OsString;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgAction, ValueEnum};
use tracing::level_filters::LevelFilter;

use crate::flags::namespace;
use crate::leader::Seats;
use crate::selector::is_dns_subdomain;
use crate::{Key, Selector, Shard, duration};

const ELECTION: &str = "Leader election";
const OBSERVING: &str = "Logs, probes and metrics";

/// The values of the shared flags.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster and work")]
pub struct CommonArgs {
    /// Kubeconfig file [default: the pod's ServiceAccount]
    #[arg(long, env = "KUBECONFIG", value_name = "FILE", hide_env_values = true)]
    pub(crate) kubeconfig: Option<OsString>,

    /// Context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,

    /// Work only in these namespaces, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = namespace)]
    pub namespaces: Vec<String>,

    /// Work only on root objects with these labels; each selector has its own Lease
    #[arg(long, value_name = "SELECTOR", default_value = "", hide_default_value = true)]
    pub watch_label_selector: Selector,

    /// Divide the work, by a hash, among this many processes; each has its own Lease
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    shards: u16,

    /// Which of the --shards this is, from 0
    #[arg(long, value_name = "INDEX")]
    shard: Option<u16>,

    /// Reconciles at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    pub concurrent: u16,

    /// Threads that do the work; raise it only if one core is not enough
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=64))]
    pub(crate) threads: u8,

    /// Delay after an object's first failure; it doubles with each further one
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = positive)]
    pub min_retry_delay: Duration,

    /// Longest delay after a failure
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = positive)]
    pub max_retry_delay: Duration,

    /// Cut a reconcile off, and retry it, after this time
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = positive)]
    pub reconcile_timeout: Duration,

    /// How long running reconciles may go on after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration::parse)]
    pub(crate) graceful_shutdown_timeout: Duration,

    /// Write only while holding a Lease; turn it off with --leader-elect=false
    #[arg(long, help_heading = ELECTION, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    pub(crate) leader_elect: bool,

    /// Namespace of the Lease [default: the kubeconfig's, or the pod's]
    #[arg(long, help_heading = ELECTION, env = "POD_NAMESPACE", value_name = "NAME", value_parser = namespace)]
    #[arg(hide_env_values = true)]
    leader_election_namespace: Option<String>,

    /// Name of the Lease [default: the program's]
    #[arg(long, help_heading = ELECTION, value_name = "NAME", value_parser = lease_name)]
    leader_election_id: Option<String>,

    /// Take turns with processes that have this Lease name and another --watch-label-selector
    #[arg(long, help_heading = ELECTION)]
    leader_election_exclusive: bool,

    /// How long a standby waits for a silent leader
    #[arg(long, help_heading = ELECTION, value_name = "TIME", default_value = "15s", value_parser = positive)]
    pub(crate) leader_election_lease_duration: Duration,

    /// How long a leader that cannot renew goes on writing
    #[arg(long, help_heading = ELECTION, value_name = "TIME", default_value = "10s", value_parser = positive)]
    pub(crate) leader_election_renew_deadline: Duration,

    /// Time between tries to take or renew the Lease
    #[arg(long, help_heading = ELECTION, value_name = "TIME", default_value = "2s", value_parser = positive)]
    pub(crate) leader_election_retry_period: Duration,

    /// Address for /metrics, or 0 for none
    #[arg(long, help_heading = OBSERVING, value_name = "ADDRESS", default_value = ":8080", value_parser = bind_address)]
    pub(crate) metrics_bind_address: BindAddress,

    /// Address for /healthz and /readyz, or 0 for none
    #[arg(long, help_heading = OBSERVING, value_name = "ADDRESS", default_value = ":8081", value_parser = bind_address)]
    pub(crate) health_probe_bind_address: BindAddress,

    /// Least severe level to log: error, warn, info, debug or trace
    #[arg(long, help_heading = OBSERVING, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: LevelFilter,

    /// Form of log lines
    #[arg(long, help_heading = OBSERVING, value_name = "FORMAT", default_value = "json")]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Json,
    Text,
}

/// `None` turns the server off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BindAddress(pub(crate) Option<SocketAddr>);

fn bind_address(text: &str) -> Result<BindAddress, &'static str> {
    let address = match text.strip_prefix(':') {
        _ if text == "0" => return Ok(BindAddress(None)),
        Some(port) => port.parse().ok().map(|port: u16| SocketAddr::from((Ipv6Addr::UNSPECIFIED, port))),
        None => text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6)),
    };
    address.map(|address| BindAddress(Some(address))).ok_or("expected :PORT, HOST:PORT or 0")
}

fn positive(text: &str) -> Result<Duration, String> {
    Some(duration::parse(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be above zero".to_owned())
}

fn lease_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 200 && is_dns_subdomain(text);
    is_valid.then(|| text.to_owned()).ok_or("expected up to 200 lower-case letters, digits, dashes and dots")
}

impl CommonArgs {
    /// The rules that span several flags.
    pub(crate) fn check(&self) -> Result<()> {
        let (count, last) = (self.shards, self.shards - 1);
        ensure!(
            self.shard.map_or(count == 1, |index| index < count),
            "--shards={count} needs a --shard from 0 to {last}"
        );
        ensure!(self.min_retry_delay <= self.max_retry_delay, "--min-retry-delay must not exceed --max-retry-delay");
        ensure!(
            self.leader_election_lease_duration > self.leader_election_renew_deadline,
            "--leader-election-lease-duration must be longer than --leader-election-renew-deadline"
        );
        ensure!(
            self.leader_election_renew_deadline > self.leader_election_retry_period.mul_f64(1.2),
            "--leader-election-renew-deadline must be longer than 1.2 times --leader-election-retry-period"
        );
        Ok(())
    }

    /// The part of the keys that this process works on.
    pub fn shard(&self) -> Shard {
        Shard::new(self.shard.unwrap_or(0), self.shards).unwrap_or(Shard::WHOLE)
    }

    /// Whether some root objects may be another process's, by hash or by label.
    pub fn is_divided(&self) -> bool {
        !self.shard().is_whole() || !self.watch_label_selector.selects_all()
    }

    pub(crate) fn seats(&self, program: &str, default_namespace: &str) -> Seats {
        let namespace = self.leader_election_namespace.as_deref().unwrap_or(default_namespace);
        let id = Key::new(namespace, self.leader_election_id.as_deref().unwrap_or(program));
        Seats::new(id, &self.watch_label_selector, self.shard(), self.leader_election_exclusive)
    }
}
