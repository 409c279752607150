//! What is known of one tenant apart from its connection: its settings, which cluster it is, and what is being held.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use common::{ApiError, Client, Key};
use parking_lot::{Mutex, RwLock};
use tokio::{sync::Notify, time::Instant};

use super::{
    Host, Resource, Session, metrics,
    turns::{Place, Turn},
};
use crate::api::Endpoints;
use crate::plan::{
    breaker::Breaker,
    marks::{self, Identity},
    object::{Link, Wire, cut},
    seniority::Seniority,
    settings::Settings,
};

/// Which cluster the tenant is: the UID of its `kube-system` namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cluster {
    pub pinned: Option<String>,
    /// Set while another cluster answers; empty if that one has no such namespace.
    pub impostor: Option<String>,
}

pub(crate) struct Tenant {
    pub host: Arc<Host>,
    pub identity: Identity,
    /// `namespace/name`, for logs and metrics.
    pub label: String,
    /// The scope of its objects in the host's indexes.
    pub(super) scope: String,
    settings: RwLock<Option<Arc<Settings>>>,
    cluster: Mutex<Cluster>,
    /// Between equals, the first to connect wins.
    seniority: Mutex<(Seniority, u64)>,
    /// The operator's token.
    pub confirmation: Mutex<Option<String>>,
    pub breaker: Mutex<Breaker>,
    pub dropped_status_fields: Mutex<BTreeSet<String>>,
    /// The addresses that pods have been given.
    pub endpoints: Mutex<Endpoints>,
    /// When a scheduler in the tenant last bound a pod that was the host's to place.
    pub scheduler_conflict: Mutex<Option<Instant>>,
    /// The stored status says that the host may have policies that isolate the tenant.
    pub was_isolated: AtomicBool,
    session: RwLock<Weak<Session>>,
    place: Place,
    pub(super) woken: Arc<Notify>,
}

impl Tenant {
    pub(crate) fn new(host: &Arc<Host>, identity: Identity) -> Arc<Self> {
        let tenant = Arc::new(Self {
            host: host.clone(),
            label: format!("{}/{}", identity.host_namespace, identity.name),
            scope: format!("{}/{}", identity.host_namespace, identity.id),
            place: Place::new(&identity.id),
            identity,
            settings: RwLock::default(),
            cluster: Mutex::default(),
            seniority: Mutex::default(),
            confirmation: Mutex::default(),
            breaker: Mutex::default(),
            dropped_status_fields: Mutex::default(),
            endpoints: Mutex::default(),
            scheduler_conflict: Mutex::default(),
            was_isolated: AtomicBool::new(false),
            session: RwLock::default(),
            woken: Arc::default(),
        });
        host.tenants.write().insert(tenant.identity.id.clone(), Arc::downgrade(&tenant));
        tenant
    }

    /// Takes the tenant out of the host's routes and the metrics.
    pub(crate) fn retire(&self) {
        self.host.tenants.write().remove(&self.identity.id);
        metrics::forget_tenant(&self.label);
        self.host.wake_all();
    }

    /// Has the tenant's supervisor look at it again.
    pub(crate) fn wake(&self) {
        self.woken.notify_one();
    }

    pub(crate) async fn until_woken(&self) {
        self.woken.notified().await;
    }

    pub(crate) fn session(&self) -> Option<Arc<Session>> {
        self.session.read().upgrade()
    }

    pub(super) fn attach(&self, session: &Arc<Session>) {
        *self.session.write() = Arc::downgrade(session);
    }

    pub(crate) fn set_settings(&self, settings: Arc<Settings>) {
        *self.settings.write() = Some(settings);
    }

    pub(crate) fn cluster(&self) -> Cluster {
        self.cluster.lock().clone()
    }

    pub(crate) fn pin(&self, uid: &str) {
        static PINS: AtomicU64 = AtomicU64::new(0);
        *self.cluster.lock() = Cluster { pinned: Some(uid.into()), impostor: None };
        self.seniority.lock().1 = PINS.fetch_add(1, Relaxed);
        self.host.wake_all();
    }

    /// The cluster that the newest of the tenant's host objects came from. They outlive a `VirtualCluster`.
    pub(crate) fn cluster_of_copies(&self) -> Option<String> {
        let resources = Resource::ON_HOST.into_iter().filter(|resource| resource.is_marked());
        let ours = resources.flat_map(|resource| {
            let found = [Link::Copy, Link::Fixture].map(|link| self.host.store(resource).find(&self.scope, "", &link));
            found.into_iter().flatten().filter(move |object| self.identity.origin(resource.name(), object).is_some())
        });
        let marked = ours.filter(|object| object.annotation(marks::CLUSTER_UID).is_some_and(|uid| !uid.is_empty()));
        marked.max_by_key(|object| object.meta.creation_timestamp)?.annotation(marks::CLUSTER_UID).map(str::to_owned)
    }

    /// Asks which cluster answers, pins the first, and fails for any other.
    pub(crate) async fn verify(&self, client: &Client) -> Result<(), ApiError> {
        let namespaces = client.api(&Resource::Namespace.kind()).metadata_only();
        let found = namespaces.get_as::<Wire>(&Key::cluster_scoped("kube-system")).await?;
        // It goes into status and marks, so it may be nothing but a UID.
        let found: String =
            found.iter().flat_map(|namespace| cut(&namespace.metadata.uid, 64).chars()).filter(is_plain).collect();
        let (first, same, news) = {
            let mut cluster = self.cluster.lock();
            let first = cluster.pinned.is_none() && !found.is_empty();
            if first {
                cluster.pinned = Some(found.clone());
            }
            let impostor = Some(found.clone()).filter(|found| cluster.pinned.as_ref() != Some(found));
            (first, impostor.is_none(), std::mem::replace(&mut cluster.impostor, impostor.clone()) != impostor)
        };
        if first {
            self.pin(&found);
        } else if news {
            self.wake();
        }
        if same { Ok(()) } else { Err(ApiError::Unverified("this is not the cluster that was pinned".into())) }
    }

    pub(crate) fn set_seniority(&self, seniority: Seniority) {
        self.seniority.lock().0 = seniority;
    }

    /// The tenant that has a better right to this one's cluster.
    pub(crate) fn duplicate_of(&self) -> Option<String> {
        let pinned = self.cluster().pinned?;
        let claimants =
            self.host.all_tenants().into_iter().filter(|any| any.cluster.lock().pinned.as_ref() == Some(&pinned));
        let senior = claimants.min_by_key(|claimant| *claimant.seniority.lock())?;
        (senior.identity.id != self.identity.id).then(|| senior.label.clone())
    }

    /// Waits for this tenant's turn to call the host.
    pub(crate) async fn turn(&self) -> Turn<'_> {
        let qps = self.settings.read().as_ref().and_then(|settings| settings.spec.limits.qps);
        self.host.line.turn(&self.place, qps).await
    }
}

fn is_plain(c: &char) -> bool {
    c.is_ascii_alphanumeric() || *c == '-'
}
