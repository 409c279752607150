//! What tenants call: DNS and the kubelet API. Every replica serves both, on the same two ports for each tenant.

mod args;
mod dns;
mod kubelet;
mod metrics;
mod places;
mod replicas;
mod slice;
mod sockets;

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Duration,
};

use common::Right;
use tokio::{task::JoinSet, time::Instant};

pub(crate) use self::args::ServeArgs;
use self::{metrics::METRICS, replicas::Replicas, sockets::Sockets};
use crate::{
    api::{Kubelet, SecurityLevel, VirtualClusterSpec},
    engine::{Host, Resource, Tenant},
    plan::{
        cidr,
        object::Object,
        ports::{self, Ports},
        service,
        serving::{Serving, Unavailable},
        settings::{Caps, Settings},
    },
};

/// How long the leader waits for another program to let go of a tenant's ports before it picks others.
const PORT_PATIENCE: Duration = Duration::from_secs(30);

/// What all of a process's tenants share.
pub(crate) struct Shared {
    args: ServeArgs,
    replicas: Option<Replicas>,
    upstream: Arc<dns::Upstream>,
}

impl Shared {
    pub(crate) fn start(host: &Arc<Host>, namespaces: &[String], args: &ServeArgs) -> Arc<Self> {
        if args.advertise_address.is_some() {
            sockets::allow_many();
            let right = |subresource, verbs| {
                Right::new(&Resource::Pod.kind(), verbs).subresource(subresource).namespaces(namespaces)
            };
            host.runtime.needs(right("log", &["get"]));
            for subresource in ["exec", "attach", "portforward"] {
                host.runtime.needs(right(subresource, &["get", "create"]));
            }
        }
        let pods = args.replica_namespace.as_ref().zip(args.replica_selector.as_ref());
        Arc::new(Self {
            args: args.clone(),
            replicas: pods.map(|(namespace, selector)| Replicas::watch(host, namespace, selector)),
            upstream: Arc::new(dns::Upstream::new(args)),
        })
    }

    fn bind_address(&self) -> IpAddr {
        self.args.tenant_bind_address.or(self.args.advertise_address).unwrap_or(Ipv4Addr::LOCALHOST.into())
    }
}

/// The part of a spec that is served. It holds even if a fault elsewhere in the spec pauses the tenant.
#[derive(Clone, PartialEq)]
struct Offer {
    domain: String,
    kubelet: Kubelet,
    streams: usize,
    pod_security: SecurityLevel,
}

struct Listening {
    ports: Ports,
    tasks: JoinSet<()>,
}

/// One tenant's servers. Dropping this closes its ports and ends its streams.
pub(crate) struct Servers {
    tenant: Arc<Tenant>,
    shared: Arc<Shared>,
    offer: Option<Offer>,
    running: Option<(Arc<dns::Server>, Arc<kubelet::Server>)>,
    listening: Option<Listening>,
    /// Since when the stored ports could not be had.
    blocked_since: Option<Instant>,
    logged: Option<Unavailable>,
}

impl Drop for Servers {
    fn drop(&mut self) {
        metrics::forget_tenant(&self.tenant.label);
    }
}

impl Servers {
    pub(crate) fn new(tenant: &Arc<Tenant>, shared: &Arc<Shared>) -> Self {
        let (tenant, shared) = (tenant.clone(), shared.clone());
        Self { tenant, shared, offer: None, running: None, listening: None, blocked_since: None, logged: None }
    }

    pub(crate) fn configure(&mut self, spec: &VirtualClusterSpec, caps: &Caps) {
        self.offer = Some(Offer {
            domain: spec.dns.cluster_domain.clone(),
            kubelet: spec.kubelet.clone(),
            streams: spec.limits.streams.min(caps.limits.streams) as usize,
            pod_security: spec.policy.pod_security.min(caps.pod_security),
        });
    }

    /// Listens on the tenant's ports. Given `settings`, which only the leader is, it also picks and publishes them.
    pub(crate) async fn maintain(&mut self, settings: Option<&Settings>) -> Option<Serving> {
        let tenant = self.tenant.clone();
        let (slices, key) = (tenant.on_host(Resource::EndpointSlice), ports::key(&tenant.identity));
        let is_listed =
            [Resource::Pod, Resource::Service, Resource::EndpointSlice].map(|r| tenant.on_host(r).is_listed());
        let offer = self.offer.clone().filter(|_| is_listed == [true; 3])?;
        let (stored, advertised) = (slices.get(ports::PURPOSE, &key), self.shared.args.advertise_address);
        let stored = stored.as_deref();
        if advertised.is_none() && offer.kubelet.address.is_none() {
            (self.listening, self.running) = (None, None);
            metrics::forget_tenant(&tenant.label);
            if let Some(settings) = settings.filter(|_| stored.is_some()) {
                self.log(published(slice::write(&tenant, settings, stored, None).await).err());
            }
            return Some(Serving::neither(None, Unavailable::not_advertised()));
        }

        let (dns, kubelet) = self.running.get_or_insert_with(|| {
            (
                Arc::new(dns::Server::new(&tenant, &self.shared.upstream)),
                Arc::new(kubelet::Server::new(&tenant, &offer)),
            )
        });
        let (domain, credentials) = (dns.configure(&offer.domain), kubelet.configure(&offer));
        let mut outcome = self.listen(stored, settings.is_some()).await;
        METRICS.listening.with_label_values(&[&tenant.label]).set(self.listening.is_some().into());
        let ports = self.listening.as_ref().map(|listening| listening.ports);
        let replicas = self.shared.replicas.as_ref().map_or(Some(Vec::new()), Replicas::ready);
        if let (Some(settings), Some(ports), Some(replicas)) = (settings, ports, replicas) {
            outcome =
                published(slice::write(&tenant, settings, stored, Some(ports.slice(advertised, &replicas))).await);
        }
        self.log(outcome.clone().err());
        let stored_ports = slices.get(ports::PURPOSE, &key).and_then(|slice| Ports::of_slice(&slice));
        if let Err(why) = outcome {
            return Some(Serving::neither(stored_ports, why));
        }
        let route = self.route_through_service();
        let direct = match (&offer.kubelet.address, advertised) {
            (Some(address), None) if self.shared.args.tenant_bind_address.is_none() && address != "127.0.0.1" => {
                Some(Err(Unavailable::not_advertised()))
            }
            (None, Some(own)) if cidr::is_routable(own) => route.clone(),
            _ => Some(Ok(())),
        };
        Some(Serving {
            ports: Some(stored_ports?),
            dns: route.map(|route| route.and(domain)),
            kubelet: direct.zip(credentials).map(|(direct, credentials)| direct.and(credentials)),
        })
    }

    /// Whether traffic to the tenant's host Service comes here. `None` while there is no such Service.
    fn route_through_service(&self) -> Option<Result<(), Unavailable>> {
        let Some(own) = self.shared.args.advertise_address else { return Some(Err(Unavailable::not_advertised())) };
        let unusable =
            |problem| Err(Unavailable::new("AddressUnusable", format!("--advertise-address {own} {problem}")));
        if !cidr::is_routable(own) {
            return Some(unusable("is not one that pods can reach; give one that is"));
        }
        let copy = self.tenant.on_host(Resource::Service).get(ports::PURPOSE, &ports::key(&self.tenant.identity))?;
        let same_family = service::address(&copy.spec_or_default())?.contains(':') == own.is_ipv6();
        Some(if same_family {
            Ok(())
        } else {
            unusable("is not of the IP family of the host's Services; give one that is")
        })
    }

    async fn listen(&mut self, stored: Option<&Object>, may_pick: bool) -> Result<(), Unavailable> {
        // A task ends only by a panic.
        self.listening.take_if(|listening| listening.tasks.try_join_next().is_some());
        let (range, address) = (self.shared.args.tenant_ports, self.shared.bind_address());
        let current = self.listening.as_ref().map(|listening| listening.ports);
        let reported = Ports::of_status(&self.tenant.endpoints.lock());
        let known = stored.and_then(Ports::of_slice).or(current).or(reported);
        let known = known.filter(|ports| !may_pick || range.contains(*ports));
        if known.is_some() && known == current {
            self.blocked_since = None;
            return Ok(());
        }
        self.listening = None;
        let all = self.tenant.on_host(Resource::EndpointSlice).of_all_tenants();
        let others = ports::claims_of_others(&self.tenant.identity, all.iter().map(Arc::as_ref));
        let failure = |error: io::Error| {
            let cure = "check --tenant-bind-address and --tenant-ports";
            Unavailable::new("CannotListen", format!("cannot listen on {address}: {error}; {cure}"))
        };
        if let Some(ports) = known.filter(|ports| !ports.are_taken(stored, &others)) {
            let Err(error) = self.open(ports).await else { return Ok(()) };
            if !may_pick || self.blocked_since.get_or_insert_with(Instant::now).elapsed() < PORT_PATIENCE {
                return Err(failure(error));
            }
        }
        if !may_pick {
            return Ok(());
        }
        for ports in range.candidates(&self.tenant.identity, &others) {
            match self.open(ports).await {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                opened => return opened.map_err(failure),
            }
        }
        Err(Unavailable::new("NoFreePort", "DNS and logs are unavailable: every port is taken; widen --tenant-ports"))
    }

    async fn open(&mut self, ports: Ports) -> io::Result<()> {
        let (sockets, mut tasks) = (Sockets::bind(self.shared.bind_address(), ports).await?, JoinSet::new());
        if let Some((dns, kubelet)) = &self.running {
            tasks.spawn(dns.clone().serve_datagrams(sockets.dns_udp));
            tasks.spawn(dns.clone().serve_connections(sockets.dns_tcp));
            tasks.spawn(kubelet.clone().serve(sockets.kubelet));
        }
        tracing::debug!(
            tenant = self.tenant.label,
            dns = ports.dns,
            kubelet = ports.kubelet,
            "opened the tenant's ports"
        );
        self.listening = Some(Listening { ports, tasks });
        Ok(())
    }

    /// A standby has no other way to tell.
    fn log(&mut self, problem: Option<Unavailable>) {
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.logged) {
            tracing::warn!(tenant = self.tenant.label, error = problem.message, "cannot serve DNS and the kubelet API");
        }
        self.logged = problem;
    }
}

/// A race or an outage is over by the next pass, and says nothing about the slice.
fn published(outcome: Result<(), common::ApiError>) -> Result<(), Unavailable> {
    match outcome {
        Err(error) if matches!(error.code(), Some(400 | 403 | 422)) || error.is_already_exists() => {
            Err(Unavailable::new(
                "HostRefused",
                format!("cannot write the EndpointSlice that leads to pod-syncer: {error}"),
            ))
        }
        _ => Ok(()),
    }
}
