//! Deployments, each with a binding and three Works: a cold start, a burst, single changes and a restart.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::Scratch;

use super::{DIVIDED, Depth, Load, NAMESPACE, SAMPLES, Seeded, check_all, ensure_namespace};
use crate::bench::Options;
use crate::bench::driver::{CONNECTIONS, Object, Program, Server, Watch, Wire, in_parallel};
use crate::bench::report::Subject;
use crate::bench::trial::Trial;

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/load/deployments";
const BINDINGS: &str = "/apis/work.karmada.io/v1alpha2/namespaces/load/resourcebindings";
const MEMBERS: [&str; 3] = ["member000", "member001", "member002"];
/// In each member cluster.
const REPLICAS: usize = 10;
const LONG_AGO: &str = "2024-01-01T00:00:00Z";
const BURST_CONNECTIONS: usize = 8;

/// How many replicas each of a binding's Works reports as ready.
type Ready = [usize; MEMBERS.len()];

struct Bindings<'a> {
    seeded: Seeded,
    count: usize,
    depth: Depth,
    peer: Option<&'a str>,
}

pub(super) fn prepare(options: &Options, depth: Depth) -> Result<Box<dyn Load + '_>> {
    let (server, count) = (Server::start()?, options.objects(1000));
    server.install_foreign_crds("karmada")?;
    server.install_crds(&[
        policy_crd("PropagationPolicy", "Namespaced"),
        policy_crd("ClusterPropagationPolicy", "Cluster"),
    ])?;
    let wire = server.wire()?;
    let namespaces = MEMBERS.map(|member| format!("karmada-es-{member}"));
    for namespace in [NAMESPACE, "karmada-system"].into_iter().chain(namespaces.iter().map(String::as_str)) {
        ensure_namespace(&wire, namespace)?;
    }
    in_parallel(CONNECTIONS, count, |number| create(&wire, number))?;
    Ok(Box::new(Bindings { seeded: Seeded::new(server)?, count, depth, peer: options.rb_status_peer.as_deref() }))
}

impl Load for Bindings<'_> {
    fn subjects(&self) -> Vec<Subject> {
        match self.depth {
            Depth::Divided => DIVIDED.into(),
            Depth::Whole => [Subject::Flotilla]
                .into_iter()
                .chain(self.peer.map(|_| Subject::Peer))
                .chain([Subject::Floor])
                .collect(),
        }
    }

    fn run(&mut self, trial: &mut Trial) -> Result<()> {
        let wire = self.seeded.rewind(&[DEPLOYMENTS, BINDINGS, "/apis/work.karmada.io/v1alpha1/works"])?;
        let statuses = Watch::start(&wire, DEPLOYMENTS, |object, _| Ok(Some((number_of(&object)?, object.status))))?;
        let mut turn = Turn { ready: vec![[1; MEMBERS.len()]; self.count], wire, statuses };
        trial.observe("", [&self.seeded.server])?;
        trial.set("objects", self.count as f64);
        trial.phase("cold", |trial| self.start(trial).and_then(|()| turn.converged(trial, 0..self.count)))?;
        if self.depth == Depth::Whole && trial.subject() != Subject::Floor {
            self.change(trial, &mut turn)?;
        }
        turn.check()
    }
}

impl Bindings<'_> {
    fn start(&self, trial: &mut Trial) -> Result<()> {
        let server = &self.seeded.server;
        match (trial.subject(), self.peer) {
            (Subject::Floor, _) => floor(&Wire::new(&server.counted_kubeconfig()?)?, self.count),
            (Subject::Peer, Some(command)) => {
                let folder = Scratch::new("peer")?;
                let kubeconfig = folder.write("kubeconfig", server.counted_kubeconfig()?)?;
                Program::peer(command, &[("kubeconfig", &kubeconfig)], folder).map(|peer| trial.adopt(peer))
            }
            _ => trial.start("rb-status", server, &[]),
        }
    }

    fn change(&self, trial: &mut Trial, turn: &mut Turn) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut works: Vec<_> = (0..self.count).flat_map(|number| MEMBERS.map(|member| (number, member))).collect();
        random.shuffle(&mut works);
        turn.ready.fill([2; MEMBERS.len()]);
        trial.phase("burst", |trial| {
            in_parallel(BURST_CONNECTIONS, works.len(), |index| report(&turn.wire, works[index].0, works[index].1, 2))?;
            turn.converged(trial, 0..self.count)
        })?;
        trial.sum_up(&["cold", "burst"])?;

        trial.singles("single", 0..trial.options.samples(SAMPLES), |trial, _| {
            let number = random.usize(..self.count);
            turn.advance(number, random.usize(..MEMBERS.len()))?;
            Ok([turn.converged(trial, [number])?])
        })?;
        trial.set("single.requests_each", trial.get("single.requests")? / trial.get("single.changes")?);
        trial.rest("rest")?;

        trial.stop()?;
        turn.advance(self.count / 2, 0)?;
        trial.phase("restart", |trial| self.start(trial).and_then(|()| turn.converged(trial, [self.count / 2])))?;
        trial.set("restart.requests_each", trial.get("restart.requests")? / self.count as f64);
        Ok(())
    }
}

struct Turn {
    ready: Vec<Ready>,
    wire: Wire,
    statuses: Watch<usize, Value>,
}

impl Turn {
    fn advance(&mut self, number: usize, member: usize) -> Result<()> {
        let ready = &mut self.ready[number][member];
        *ready = *ready % (REPLICAS - 1) + 1;
        report(&self.wire, number, MEMBERS[member], *ready)
    }

    fn converged(&self, trial: &Trial, numbers: impl IntoIterator<Item = usize>) -> Result<Instant> {
        let ready = |number: usize| self.ready[number].iter().sum::<usize>();
        trial.wait(&self.statuses, numbers, |number, status| status["readyReplicas"] == ready(*number))
    }

    fn check(&self) -> Result<()> {
        check_all("Deployments", &self.wire.list(DEPLOYMENTS)?, self.ready.len(), |deployment: &Object| {
            let wanted = summed(self.ready[number_of(deployment)?]);
            ensure!(deployment.status == wanted, "{} has {}", deployment.metadata.name, deployment.status);
            Ok(())
        })?;
        check_all("bindings", &self.wire.list(BINDINGS)?, self.ready.len(), |binding: &Object| {
            let status = &binding.status;
            let holds = |kind: &str| tests::condition(&json!({"status": status}), kind)["status"] == "True";
            let is_right = status["aggregatedStatus"] == items(self.ready[number_of(binding)?])
                && status["lastScheduledTime"] == LONG_AGO
                && holds("Scheduled")
                && holds("FullyApplied");
            ensure!(is_right, "{} has {status}", binding.metadata.name);
            Ok(())
        })
    }
}

/// The binding's status and the template's.
fn floor(wire: &Wire, count: usize) -> Result<()> {
    let ready = [1; MEMBERS.len()];
    let conditions = [condition("Scheduled", "Success"), condition("FullyApplied", "FullyAppliedSuccess")];
    let binding = json!({"status": {"aggregatedStatus": items(ready), "conditions": conditions}});
    let template = json!({"status": summed(ready)});
    in_parallel(CONNECTIONS, count, |number| {
        wire.merge(&format!("{BINDINGS}/{}-deployment/status", name(number)), &binding)?;
        wire.merge(&format!("{DEPLOYMENTS}/{}/status", name(number)), &template)
    })
}

fn name(number: usize) -> String {
    format!("app-{number:05}")
}

fn number_of(object: &Object) -> Result<usize> {
    let name = &object.metadata.name;
    name.split('-').nth(1).and_then(|number| number.parse().ok()).with_context(|| format!("{name} is not of the load"))
}

fn works(member: &str) -> String {
    format!("/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-{member}/works")
}

fn create(wire: &Wire, number: usize) -> Result<()> {
    let (name, binding) = (name(number), format!("{}-deployment", name(number)));
    let made: Object =
        serde_json::from_slice(&wire.create(DEPLOYMENTS, &deployment(&name, REPLICAS * MEMBERS.len()))?)?;
    let labels = json!({"resourcebinding.karmada.io/permanent-id": made.metadata.uid});
    let resource = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "namespace": NAMESPACE, "name": name,
        "uid": made.metadata.uid, "resourceVersion": made.metadata.resource_version,
    });
    let object = json!({
        "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": {"name": binding, "labels": labels},
        "spec": {"resource": resource, "clusters": MEMBERS.map(|member| json!({"name": member, "replicas": REPLICAS}))},
    });
    wire.create(BINDINGS, &object)?;
    let scheduled = json!({"lastScheduledTime": LONG_AGO, "conditions": [condition("Scheduled", "Success")]});
    wire.merge(&format!("{BINDINGS}/{binding}/status"), &json!({"status": scheduled}))?;
    let owner = json!({"resourcebinding.karmada.io/namespace": NAMESPACE, "resourcebinding.karmada.io/name": binding});
    let work = json!({
        "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work",
        "metadata": {"name": name, "labels": labels, "annotations": owner},
        "spec": {"workload": {"manifests": [deployment(&name, REPLICAS)]}},
    });
    MEMBERS
        .into_iter()
        .try_for_each(|member| wire.create(&works(member), &work).and_then(|_| report(wire, number, member, 1)))
}

fn report(wire: &Wire, number: usize, member: &str, ready: usize) -> Result<()> {
    let identifier = json!({
        "ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments",
        "namespace": NAMESPACE, "name": name(number),
    });
    let status = json!({
        "conditions": [condition("Applied", "AppliedSuccessful")],
        "manifestStatuses": [{"identifier": identifier, "health": "Healthy", "status": member_status(ready)}],
    });
    wire.merge(&format!("{}/{}/status", works(member), name(number)), &json!({"status": status}))
}

fn deployment(name: &str, replicas: usize) -> Value {
    let setting = |number| json!({"name": format!("SETTING_{number}"), "value": format!("value-{number}-of-{name}")});
    let container = json!({
        "name": "app", "image": "example.com/app:1.0", "ports": [{"containerPort": 8080}],
        "env": (0..8).map(setting).collect::<Vec<_>>(),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
    });
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": NAMESPACE, "labels": labels},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    })
}

fn condition(kind: &str, reason: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": LONG_AGO})
}

fn counters(ready: usize, all: usize) -> Value {
    json!({
        "replicas": all, "updatedReplicas": all, "readyReplicas": ready, "availableReplicas": ready,
        "unavailableReplicas": all - ready, "observedGeneration": 1,
    })
}

fn member_status(ready: usize) -> Value {
    let mut status = counters(ready, REPLICAS);
    (status["generation"], status["resourceTemplateGeneration"]) = (1.into(), 1.into());
    status
}

fn summed(ready: Ready) -> Value {
    counters(ready.iter().sum(), REPLICAS * MEMBERS.len())
}

fn items(ready: Ready) -> Value {
    let item = |(member, ready)| json!({"clusterName": member, "applied": true, "health": "Healthy", "status": member_status(ready)});
    MEMBERS.into_iter().zip(ready).map(item).collect()
}

/// An empty stand-in for a kind without which Karmada's manager exits.
fn policy_crd(kind: &str, scope: &str) -> Value {
    let plural = kind.to_lowercase().replace("policy", "policies");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.policy.karmada.io")},
        "spec": {
            "group": "policy.karmada.io", "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
