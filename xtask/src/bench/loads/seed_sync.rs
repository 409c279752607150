//! ConfigMaps of 1 KiB are copied by rule from a hub to many spokes.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::{Proxy, User, scenes};

use super::{DIVIDED, Load, NAMESPACE, WITH_FLOORS, check_all, clear, core, ensure_namespace, own};
use crate::bench::driver::{CONNECTIONS, Object, Server, Watch, Wire, in_parallel};
use crate::bench::report::Subject;
use crate::bench::trial::Trial;

const RULE: &str = "copy";

/// One rule for all spokes: a cold start, single changes with and without a hung spoke, and a restart.
pub(super) struct FanOut<'a>(pub(super) &'a [Server]);

/// A cold start with a namespace and a rule for each spoke.
pub(super) struct Divided<'a>(pub(super) &'a [Server]);

struct Hub {
    server: Server,
    wire: Wire,
    spokes: Vec<Spoke>,
    /// Of each source.
    editions: Vec<usize>,
}

struct Spoke {
    wire: Wire,
    editions: Watch<String, Value>,
}

impl Load for FanOut<'_> {
    fn subjects(&self) -> Vec<Subject> {
        WITH_FLOORS.into()
    }

    fn run(&mut self, trial: &mut Trial) -> Result<()> {
        let (mut hub, proxy) = (Hub::start(trial, self.0)?, Proxy::start(&self.0[0])?);
        let urls: Vec<_> = [proxy.url()].into_iter().chain(self.0[1..].iter().map(|spoke| spoke.url())).collect();
        if trial.subject().is_floor() {
            trial.phase("cold", |trial| {
                floor(trial.subject(), &urls, hub.editions.len()).and_then(|()| hub.converged(trial))
            })?;
            return hub.check();
        }
        hub.add_rule("fleet", &urls)?;
        trial.phase("cold", |trial| trial.start("seed-sync", &hub.server, &[]).and_then(|()| hub.converged(trial)))?;
        trial.sum_up(&["cold"])?;
        hub.wait_until_synced("fleet")?;

        let samples = 0..trial.options.samples(100);
        trial.singles("healthy", samples.clone(), |trial, sample| hub.edit(trial, sample))?;
        proxy.hang();
        trial.singles("hung", samples, |trial, sample| hub.edit(trial, sample))?;
        trial.set("hung.p99_ratio", trial.get("hung.p99_ms")? / trial.get("healthy.p99_ms")?);
        trial.phase("healed", |trial| {
            proxy.heal();
            proxy.cut();
            hub.converged(trial)
        })?;
        hub.wait_until_synced("fleet")?;
        trial.rest("rest")?;
        hub.check()?;
        trial.stop()
    }
}

impl Load for Divided<'_> {
    fn subjects(&self) -> Vec<Subject> {
        DIVIDED.into()
    }

    fn run(&mut self, trial: &mut Trial) -> Result<()> {
        let (hub, namespace) = (Hub::start(trial, self.0)?, |number| format!("fleet-{number}"));
        self.0.iter().enumerate().try_for_each(|(number, spoke)| hub.add_rule(&namespace(number), &[spoke.url()]))?;
        trial.phase("cold", |trial| trial.start("seed-sync", &hub.server, &[]).and_then(|()| hub.converged(trial)))?;
        (0..self.0.len()).try_for_each(|number| hub.wait_until_synced(&namespace(number)))?;
        hub.check()?;
        trial.stop()
    }
}

impl Hub {
    fn start(trial: &mut Trial, fleet: &[Server]) -> Result<Self> {
        let (server, count) = (Server::start()?, trial.options.objects(100));
        server.install_own_crds("seed-sync")?;
        in_parallel(CONNECTIONS, fleet.len(), |number| clear(&fleet[number].wire()?))?;
        let spoke = |server: &Server| {
            let (wire, path) = (server.wire()?, core(NAMESPACE, "configmaps"));
            let editions =
                Watch::start(&wire, &path, |mut map, _| Ok(Some((map.metadata.name, map.data["edition"].take()))))?;
            Ok(Spoke { wire, editions })
        };
        let spokes = fleet.iter().map(spoke).collect::<Result<_>>()?;
        trial.observe("hub: ", [&server])?;
        trial.observe("", fleet)?;
        trial.set("objects", (count * fleet.len()) as f64);
        Ok(Self { wire: server.wire()?, server, spokes, editions: vec![0; count] })
    }

    /// Fills a namespace with the sources, a SpokeCluster for each address, and a rule that joins them.
    fn add_rule(&self, namespace: &str, urls: &[&str]) -> Result<()> {
        ensure_namespace(&self.wire, namespace)?;
        let account = User { name: format!("system:serviceaccount:{namespace}:default"), token: String::new() };
        let reading = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]);
        self.server.grant(&account, namespace, &reading)?;
        let sources = core(namespace, "configmaps");
        in_parallel(CONNECTIONS, self.editions.len(), |number| {
            self.wire.create(&sources, &source(number, 0)).map(drop)
        })?;
        let create = |kind: &str, name: &str, spec: Value| {
            let metadata = json!({"namespace": namespace, "name": name});
            self.server.create(
                &json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}),
            )
        };
        for (number, url) in urls.iter().enumerate() {
            let (name, kubeconfig) = (format!("spoke-{number}"), User::new_admin()?.kubeconfig(url));
            self.server.apply_secret(namespace, &format!("{name}-kubeconfig"), "value", &kubeconfig)?;
            create("SpokeCluster", &name, json!({}))?;
        }
        let spec = json!({
            "sources": [{"apiVersion": "v1", "kind": "ConfigMap", "selector": {"matchLabels": {"share": "true"}}}],
            "spokes": {"selector": {}}, "target": {"namespaces": [NAMESPACE]},
        });
        create("ReplicationRule", RULE, spec).map(drop)
    }

    /// Says when the change showed on each spoke but the first, which may hang.
    fn edit(&mut self, trial: &Trial, sample: usize) -> Result<Vec<Instant>> {
        let number = sample % self.editions.len();
        self.editions[number] += 1;
        let edition = self.editions[number].to_string();
        let path = format!("{}/{}", core("fleet", "configmaps"), name(number));
        self.wire.merge(&path, &json!({"data": {"edition": edition}}))?;
        self.spokes[1..]
            .iter()
            .map(|spoke| trial.wait(&spoke.editions, [name(number)], |_, seen| *seen == edition))
            .collect()
    }

    fn converged(&self, trial: &Trial) -> Result<Instant> {
        let mut last = None;
        for (number, edition) in self.editions.iter().map(usize::to_string).enumerate() {
            for spoke in &self.spokes {
                last = last.max(Some(trial.wait(&spoke.editions, [name(number)], |_, seen| *seen == edition)?));
            }
        }
        last.context("there is no replica")
    }

    fn wait_until_synced(&self, namespace: &str) -> Result<()> {
        scenes::await_reason(&self.server, ["ReplicationRule", namespace, RULE], "Synced").map(drop)
    }

    fn check(&self) -> Result<()> {
        for spoke in &self.spokes {
            let replicas: Vec<Object> = spoke.wire.list(&core(NAMESPACE, "configmaps"))?;
            check_all(
                "replicas",
                &replicas.iter().enumerate().collect::<Vec<_>>(),
                self.editions.len(),
                |(number, replica)| {
                    let is_right = replica.metadata.name == name(*number)
                        && replica.data == source(*number, self.editions[*number])["data"];
                    ensure!(is_right, "{} has {}", replica.metadata.name, replica.data);
                    Ok(())
                },
            )?;
        }
        Ok(())
    }
}

/// One write for each replica, with a connection to each spoke.
fn floor(subject: Subject, urls: &[&str], count: usize) -> Result<()> {
    let (sources, path): (Vec<_>, _) =
        ((0..count).map(|number| source(number, 0)).collect(), core(NAMESPACE, "configmaps"));
    in_parallel(urls.len(), urls.len(), |spoke| {
        let wire = Wire::new(&User::new_admin()?.kubeconfig(urls[spoke]))?;
        sources.iter().try_for_each(|source| own(subject, &wire, &path, source))
    })
}

/// Lists give these in the order of their numbers.
fn name(number: usize) -> String {
    format!("settings-{number:05}")
}

fn source(number: usize, edition: usize) -> Value {
    let data = json!({"edition": edition.to_string(), "text": format!("{number:08}").repeat(128)});
    let metadata = json!({"name": name(number), "labels": {"share": "true"}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}
