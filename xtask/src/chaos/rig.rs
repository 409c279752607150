//! The control planes, which one run after another uses.

use std::collections::HashMap;

use anyhow::Result;
use parking_lot::Mutex;
use tests::{BINARIES, Cluster, Request, User};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Site {
    /// Where all four controllers run: the host, the hub and Karmada's API server.
    Home,
    /// The tenant, the spoke and the Kubermatic seed.
    Remote,
    /// Empty until it replaces the remote cluster.
    Spare,
}

const SITES: [Site; 3] = [Site::Home, Site::Remote, Site::Spare];

/// Whom one controller acts as: at home, and with either of two credentials elsewhere.
pub(super) struct Users {
    pub home: User,
    pub remote: [User; 2],
}

#[derive(Default)]
struct Audit {
    offsets: [u64; 3],
    unread: Vec<(Site, Request)>,
}

pub(super) struct Rig {
    clusters: Vec<Cluster>,
    users: HashMap<&'static str, Users>,
    audit: Mutex<Audit>,
}

impl Rig {
    pub(super) fn start() -> Result<Self> {
        let mut slots = SITES.map(|site| (site, None));
        super::in_parallel(&mut slots, |(site, slot)| {
            let cluster = slot.insert(Cluster::start()?);
            if *site == Site::Home {
                BINARIES.into_iter().try_for_each(|binary| cluster.install_own_crds(binary))?;
                cluster.install_foreign_crds("karmada")?;
            }
            cluster.install_foreign_crds("kubermatic")
        })?;
        let users =
            |binary| Ok((binary, Users { home: User::new_admin()?, remote: [User::new_admin()?, User::new_admin()?] }));
        Ok(Self {
            clusters: slots.into_iter().filter_map(|(_, cluster)| cluster).collect(),
            users: BINARIES.into_iter().map(users).collect::<Result<_>>()?,
            audit: Mutex::default(),
        })
    }

    pub(super) fn at(&self, site: Site) -> &Cluster {
        &self.clusters[site as usize]
    }

    pub(super) fn users(&self, binary: &str) -> &Users {
        &self.users[binary]
    }

    /// What a controller has changed since the last call, according to the servers' audit logs.
    pub(super) fn take_writes(&self, binary: &str) -> Result<Vec<(Site, Request)>> {
        let (Audit { offsets, unread }, users) = (&mut *self.audit.lock(), self.users(binary));
        for site in SITES {
            let writes = self.at(site).new_writes(&mut offsets[site as usize])?.into_iter();
            unread.extend(writes.filter(|write| write.code < 300 && !write.is_dry_run).map(|write| (site, write)));
        }
        let is_its = |write: &Request| users.remote.iter().chain([&users.home]).any(|user| user.name == write.user);
        Ok(unread.extract_if(.., |(_, write)| is_its(write)).collect())
    }
}
