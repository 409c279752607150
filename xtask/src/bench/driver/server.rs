//! The control planes under a load.

use std::ops::Deref;

use anyhow::Result;
use parking_lot::Mutex;
use tests::{Cluster, ClusterOptions, Scratch, User};

use super::{Audit, Wire, in_parallel};

const AUDIT_LOG: &str = "audit.log";

/// It dereferences to its [`Cluster`], for the steps that are not measured.
pub(crate) struct Server {
    cluster: Cluster,
    folder: Scratch,
}

impl Deref for Server {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Server {
    pub(crate) fn start() -> Result<Self> {
        let folder = Scratch::new("bench")?;
        let apiserver_args = vec![
            format!("--audit-log-path={}", folder.write(AUDIT_LOG, "")?),
            // Administrators, as the peers and the floor are, would pass by the queues in which our controllers wait.
            "--enable-priority-and-fairness=false".to_owned(),
        ];
        let cluster = Cluster::start_with(ClusterOptions { service_account_admission: true, apiserver_args })?;
        Ok(Self { cluster, folder })
    }

    pub(crate) fn audit(&self) -> Result<Audit> {
        Audit::from_now(&self.folder.path().join(AUDIT_LOG))
    }

    /// For the driver, whose requests are not counted.
    pub(crate) fn wire(&self) -> Result<Wire> {
        Wire::new(&User::harness().kubeconfig(self.url()))
    }

    /// An administrator's kubeconfig for a subject, whose requests are.
    pub(crate) fn counted_kubeconfig(&self) -> Result<String> {
        Ok(User::new_admin()?.kubeconfig(self.url()))
    }
}

/// Tenants or spokes. They take long to start, so loads that follow each other share them.
pub(crate) struct Fleet {
    size: usize,
    servers: Vec<Server>,
}

impl Fleet {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, servers: Vec::new() }
    }

    pub(crate) fn start(&mut self) -> Result<&[Server]> {
        let (missing, cores) = (self.size - self.servers.len(), std::thread::available_parallelism()?.get());
        let servers = Mutex::new(&mut self.servers);
        in_parallel(2 * cores, missing, |_| Server::start().map(|server| servers.lock().push(server)))?;
        Ok(&self.servers)
    }

    /// Idle servers would take CPU from a load that does not need them.
    pub(crate) fn stop(&mut self) -> &[Server] {
        self.servers.clear();
        &self.servers
    }
}
