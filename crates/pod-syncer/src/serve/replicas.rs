//! The addresses of the replicas that are ready to serve this process's tenants.

use std::{net::IpAddr, sync::Arc};

use common::{Cache, Selector, Watch};

use crate::{
    engine::{Host, Resource},
    plan::{
        dns::PodState,
        object::{Object, Wire},
    },
};

pub(super) struct Replicas(Cache<Vec<IpAddr>>);

impl Replicas {
    pub(super) fn watch(host: &Arc<Host>, namespace: &str, selector: &Selector) -> Self {
        let ready_addresses = |pod: Wire| {
            let state = PodState::of(&Object::from(pod));
            if state.is_ready { state.addresses } else { Vec::new() }
        };
        let (runtime, woken) = (&host.runtime, Arc::downgrade(host));
        let watch = Watch::new(runtime.client(), &Resource::Pod.kind(), ready_addresses);
        let watch = watch.namespaces([namespace]).labels(selector).required(runtime.readiness());
        Self(watch.on_change(move |_| drop(woken.upgrade().inspect(|host| host.wake_all()))).start())
    }

    /// `None` until they are known.
    pub(super) fn ready(&self) -> Option<Vec<IpAddr>> {
        self.0.is_listed().then(|| self.0.all().iter().filter_map(|pod| pod.valid()).flatten().copied().collect())
    }
}
