//! Many tenants of one pod-syncer.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;

use super::pods::{Pods, Stage, declare_tenant, start_syncer};
use super::{DIVIDED, Load, SAMPLES, clear, ensure_namespace};
use crate::bench::driver::{CONNECTIONS, Server, Watch, in_parallel, joined};
use crate::bench::report::Subject;
use crate::bench::trial::Trial;

/// What an idle tenant costs, and what one tenant's burst does to another's latency.
pub(super) struct Neighbours<'a>(pub(super) &'a [Server]);

/// A cold start with pods in every tenant.
pub(super) struct Divided<'a>(pub(super) &'a [Server]);

struct Host<'a> {
    server: Server,
    tenants: &'a [Server],
    is_ready: Watch<String, bool>,
}

/// A tenant's pods, and their copies.
struct Tenant {
    own: Pods,
    copies: Pods,
}

fn home(tenant: usize) -> String {
    format!("tenant-{tenant}")
}

impl<'a> Host<'a> {
    fn start(trial: &mut Trial, tenants: &'a [Server]) -> Result<Self> {
        let server = Server::start()?;
        server.install_own_crds("pod-syncer")?;
        let wire = server.wire()?;
        in_parallel(CONNECTIONS, tenants.len(), |number| {
            ensure_namespace(&wire, &home(number)).and_then(|()| clear(&tenants[number].wire()?))
        })?;
        let is_ready = Watch::start(&wire, "/apis/flotilla.dev/v1alpha1/virtualclusters", |cluster, _| {
            let object = serde_json::json!({"status": cluster.status});
            Ok(Some((cluster.metadata.namespace, tests::condition(&object, "Ready")["status"] == "True")))
        })?;
        trial.observe("", [&server])?;
        trial.observe("tenant: ", tenants)?;
        Ok(Self { server, tenants, is_ready })
    }

    fn declare(&self, mut numbers: Range<usize>) -> Result<()> {
        numbers.try_for_each(|number| declare_tenant(&self.server, &home(number), &self.tenants[number]))
    }

    fn connect(&self, trial: &Trial, numbers: Range<usize>) -> Result<Instant> {
        self.declare(numbers.clone())?;
        trial.wait(&self.is_ready, numbers.map(home), |_, is_ready| *is_ready)
    }

    fn tenant(&self, number: usize) -> Result<Tenant> {
        let own = Pods::in_tenant(self.tenants[number].wire()?)?;
        Ok(Tenant { own, copies: Pods::on_host(self.server.wire()?, &home(number))? })
    }
}

impl Load for Neighbours<'_> {
    fn subjects(&self) -> Vec<Subject> {
        vec![Subject::Flotilla]
    }

    fn run(&mut self, trial: &mut Trial) -> Result<()> {
        let (host, tenants, burst) = (Host::start(trial, self.0)?, self.0.len(), trial.options.objects(1000));
        start_syncer(trial, &host.server)?;
        trial.phase("first", |trial| host.connect(trial, 0..1))?;
        trial.phase("further", |trial| host.connect(trial, 1..tenants))?;
        trial.rest("rest")?;
        trial
            .set("further.mib_each", (trial.get("rest.rss_mib")? - trial.get("first.rss_mib")?) / (tenants - 1) as f64);

        let (quiet, noisy, mut created) = (host.tenant(0)?, host.tenant(1)?, 0);
        let mut single = |trial: &Trial, _| {
            created += 1;
            quiet.own.create(created - 1)?;
            Ok([quiet.copies.reach(trial, created - 1..created, Stage::Created)?])
        };
        trial.singles("alone", 0..trial.options.samples(SAMPLES), &mut single)?;
        // The second burst goes straight to the host. It shows how much of the delay is the busy servers' own.
        let strangers = Pods::on_host(host.server.wire()?, "strangers")?;
        for (phase, target, effect) in
            [("beside_burst", &noisy.own, &noisy.copies), ("beside_bare_burst", &strangers, &strangers)]
        {
            std::thread::scope(|scope| {
                let creating = scope.spawn(|| in_parallel(CONNECTIONS, burst, |number| target.create(number)));
                let has_failed = || creating.is_finished() && !target.has_seen(burst - 1);
                let while_it_lasts =
                    (0..).take_while(|sample| *sample == 0 || !(effect.has_seen(burst - 1) || has_failed()));
                trial.singles(phase, while_it_lasts, &mut single)?;
                joined(creating)
            })?;
            effect.reach(trial, 0..burst, Stage::Created)?;
            trial.set(
                &format!("{phase}.p99_ratio"),
                trial.get(&format!("{phase}.p99_ms"))? / trial.get("alone.p99_ms")?,
            );
        }
        trial.set("objects", burst as f64);
        trial.sum_up(&["beside_burst"])?;
        quiet.copies.check(0..created, Stage::Created)?;
        noisy.copies.check(0..burst, Stage::Created)?;
        trial.stop()
    }
}

impl Load for Divided<'_> {
    fn subjects(&self) -> Vec<Subject> {
        DIVIDED.into()
    }

    fn run(&mut self, trial: &mut Trial) -> Result<()> {
        let (host, each) = (Host::start(trial, self.0)?, trial.options.objects(1000).div_ceil(self.0.len()));
        let tenants = (0..self.0.len()).map(|number| host.tenant(number)).collect::<Result<Vec<_>>>()?;
        in_parallel(CONNECTIONS, tenants.len(), |tenant| {
            (0..each).try_for_each(|number| tenants[tenant].own.create(number))
        })?;
        host.declare(0..tenants.len())?;
        trial.set("objects", (each * tenants.len()) as f64);
        trial.phase("cold", |trial| {
            start_syncer(trial, &host.server)?;
            tenants.iter().try_fold(Instant::now(), |last, tenant| {
                Ok(last.max(tenant.copies.reach(trial, 0..each, Stage::Created)?))
            })
        })?;
        tenants.iter().try_for_each(|tenant| tenant.copies.check(0..each, Stage::Created))?;
        trial.stop()
    }
}
