//! ZServices with a template, a project and a port, in many namespaces: a cold start, single edits and a restart.
//!
//! No controller manager runs, so the Deployments get no pods.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tests::{Binary, Scratch, output};

use super::{DIVIDED, Depth, Load, NAMESPACES, SAMPLES, Seeded, WITH_FLOORS, check_all, ensure_namespace, own};
use crate::bench::Options;
use crate::bench::driver::{CONNECTIONS, Object, Server, Watch, Wire, in_parallel};
use crate::bench::report::Subject;
use crate::bench::trial::Trial;

const ZELDA: &str = "/apis/zelda.io/v1alpha1";
const ZSERVICES: &str = "/apis/zelda.io/v1alpha1/zservices";
const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";
const REVISIONS: &str = "/apis/apps/v1/controllerrevisions";

struct Services {
    seeded: Seeded,
    count: usize,
    depth: Depth,
    /// For each service, what the floor sends. It is learnt from the controller's first turn.
    needed: Vec<Writes>,
}

struct Writes {
    revision: Value,
    /// Each with the path of its collection.
    children: [(String, Value); 2],
    status: Value,
}

pub(super) fn prepare(options: &Options, depth: Depth) -> Result<Box<dyn Load>> {
    let (server, count) = (Server::start()?, options.objects(2000));
    server.install_own_crds("zservice")?;
    let wire = server.wire()?;
    in_parallel(CONNECTIONS, NAMESPACES.min(count), |number| {
        ensure_namespace(&wire, &namespace(number))?;
        shared_objects(number).iter().try_for_each(|object| server.create(object).map(drop))
    })?;
    in_parallel(CONNECTIONS, count, |number| {
        wire.create(&collection(ZELDA, number, "zservices"), &service(number)).map(drop)
    })?;
    Ok(Box::new(Services { seeded: Seeded::new(server)?, count, depth, needed: Vec::new() }))
}

impl Load for Services {
    fn subjects(&self) -> Vec<Subject> {
        if self.depth == Depth::Whole { WITH_FLOORS.into() } else { DIVIDED.into() }
    }

    fn run(&mut self, trial: &mut Trial) -> Result<()> {
        let wire = self.seeded.rewind(&[ZSERVICES])?;
        let server = &self.seeded.server;
        let reported =
            Watch::start(&wire, ZSERVICES, |service, _| Ok(Some((number_of(&service)?, is_reported(&service)))))?;
        trial.observe("", [server])?;
        trial.set("objects", self.count as f64);
        trial.phase("cold", |trial| {
            match trial.subject() {
                floor if floor.is_floor() => self.floor(floor, &Wire::new(&server.counted_kubeconfig()?)?)?,
                _ => trial.start("zservice", server, &[])?,
            }
            trial.wait(&reported, 0..self.count, |_, is_reported| *is_reported)
        })?;
        let mut versions = vec![1; self.count];
        if self.depth == Depth::Whole && trial.subject() == Subject::Flotilla {
            if self.needed.is_empty() && !trial.options.no_floor {
                self.needed = learn(&wire, self.count)?;
            }
            self.change(trial, &wire, &mut versions)?;
            trial.wait(&reported, 0..self.count, |_, is_reported| *is_reported)?;
        }
        check(&wire, &versions)
    }
}

impl Services {
    fn change(&self, trial: &mut Trial, wire: &Wire, versions: &mut [usize]) -> Result<()> {
        trial.sum_up(&["cold"])?;
        let images =
            Watch::start(wire, DEPLOYMENTS, |child, _| Ok(Some((number_of(&child)?, image_in(&child).clone()))))?;
        trial.singles("single", 0..trial.options.samples(SAMPLES), |trial, number| {
            versions[number] = 2;
            wire.merge(
                &format!("{}/{}", collection(ZELDA, number, "zservices"), name(number)),
                &json!({"spec": {"version": "2"}}),
            )?;
            Ok([trial.wait(&images, [number], |_, seen| *seen == image(2))?])
        })?;
        trial.rest("rest")?;
        trial.stop()?;
        trial.phase("restart", |trial| {
            trial.start("zservice", &self.seeded.server, &[])?;
            // A restart leaves no trace on the server, so only the controller can say that it has seen every service.
            trial.poll(Duration::from_millis(100), || {
                let reconciles =
                    trial.controller()?.metric("controller_runtime_reconcile_total", &[("controller", "zservice")])?;
                ensure!(reconciles >= self.count as f64, "it has made only {reconciles} reconciles");
                Ok(Instant::now())
            })
        })?;
        trial.set("restart.writes", trial.get("restart.writes")? + trial.get("restart.events")?);
        Ok(())
    }

    /// The revision, each child and one status.
    fn floor(&self, subject: Subject, wire: &Wire) -> Result<()> {
        in_parallel(CONNECTIONS, self.needed.len(), |number| {
            let Writes { revision, children, status } = &self.needed[number];
            wire.create(&collection("/apis/apps/v1", number, "controllerrevisions"), revision)?;
            children.iter().try_for_each(|(path, child)| own(subject, wire, path, child))?;
            wire.merge(&format!("{}/{}/status", collection(ZELDA, number, "zservices"), name(number)), status)
        })
    }
}

/// Revisions and statuses are those that the controller wrote. Children are rendered, since stored ones hold defaults.
fn learn(wire: &Wire, count: usize) -> Result<Vec<Writes>> {
    let folder = Scratch::new("render")?;
    let inputs: Vec<_> = (0..NAMESPACES.min(count)).flat_map(shared_objects).chain((0..count).map(service)).collect();
    let file = folder.write("inputs.json", json!({"apiVersion": "v1", "kind": "List", "items": inputs}).to_string())?;
    let rendered = common::manifest::objects(
        output(Binary::command("zservice")?.args(["render", "-o", "json", "-f", &file]))?.as_bytes(),
    )?;
    let text = |object: &Value, pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
    let key = |object: &Value| (text(object, "/kind"), text(object, "/metadata/name"));
    let mut objects: HashMap<_, _> =
        rendered.into_iter().chain(wire.list(REVISIONS)?).map(|object| (key(&object), object)).collect();
    let writes = |(number, service): (usize, Object)| {
        let mut take = |kind: &str, name: String| {
            objects.remove(&(kind.to_owned(), name)).with_context(|| format!("a {kind} is missing"))
        };
        // Items of a list come without their kind.
        let mut revision = take("", text(&service.status, "/revision"))?;
        let fields = revision["metadata"].as_object_mut().context("a revision has no metadata")?;
        fields.retain(|field, _| ["name", "labels", "annotations", "ownerReferences"].contains(&field.as_str()));
        let (mut deployment, mut ports) = (take("Deployment", name(number))?, take("Service", name(number))?);
        for child in [&mut deployment, &mut ports] {
            child["metadata"]["ownerReferences"] = revision["metadata"]["ownerReferences"].clone();
        }
        let children = [
            (collection("/apis/apps/v1", number, "deployments"), deployment),
            (collection("/api/v1", number, "services"), ports),
        ];
        Ok(Writes { revision, children, status: json!({"status": service.status}) })
    };
    let mut services: Vec<Object> = wire.list(ZSERVICES)?;
    services.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    services.into_iter().enumerate().map(writes).collect()
}

fn check(wire: &Wire, versions: &[usize]) -> Result<()> {
    let count = versions.len();
    check_all("ZServices", &wire.list(ZSERVICES)?, count, |service: &Object| {
        let is_right = is_reported(service) && service.status["image"] == image(versions[number_of(service)?]);
        ensure!(is_right, "{} has {}", service.metadata.name, service.status);
        Ok(())
    })?;
    check_all("Deployments", &wire.list(DEPLOYMENTS)?, count, |child: &Object| {
        let is_right = *image_in(child) == image(versions[number_of(child)?]) && child.spec["replicas"] == 3;
        ensure!(is_right, "{} has {}", child.metadata.name, child.spec);
        Ok(())
    })?;
    check_all("Services", &wire.list("/api/v1/services?labelSelector=zelda.io/service")?, count, |child: &Object| {
        ensure!(child.spec["ports"][0]["targetPort"] == 8080, "{} has {}", child.metadata.name, child.spec);
        Ok(())
    })?;
    check_all("revisions", &wire.list::<serde::de::IgnoredAny>(REVISIONS)?, versions.iter().sum(), |_| Ok(()))
}

fn is_reported(service: &Object) -> bool {
    service.status["observedGeneration"] == service.metadata.generation && !service.status["workload"].is_null()
}

fn name(number: usize) -> String {
    format!("app-{number:06}")
}

fn number_of(object: &Object) -> Result<usize> {
    Ok(object.metadata.name.trim_start_matches("app-").parse()?)
}

fn namespace(number: usize) -> String {
    format!("team-{}", number % NAMESPACES)
}

fn collection(root: &str, number: usize, resource: &str) -> String {
    format!("{root}/namespaces/{}/{resource}", namespace(number))
}

fn image(version: usize) -> String {
    format!("images.example.com/shop:{version}")
}

fn image_in(deployment: &Object) -> &Value {
    &deployment.spec["template"]["spec"]["containers"][0]["image"]
}

fn object(kind: &str, number: usize, name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": namespace(number), "name": name});
    json!({"apiVersion": "zelda.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn shared_objects(number: usize) -> [Value; 3] {
    let container = json!({
        "name": "main", "env": [{"name": "LOG", "value": "info"}, {"name": "REGION", "value": "eu"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    });
    let pod = json!({"securityContext": {"runAsNonRoot": true}, "containers": [container]});
    [
        object("ZRunTemplate", number, "standard", json!({"template": {"spec": pod}})),
        object("ZRegistry", number, "corp", json!({"host": "images.example.com", "pullSecrets": ["corp-pull"]})),
        object("ZProject", number, "shop", json!({"registry": "corp"})),
    ]
}

fn service(number: usize) -> Value {
    let spec = json!({
        "project": "shop", "version": "1", "runTemplate": "standard", "replicas": 3,
        "env": [{"name": "NAME", "value": name(number)}], "ports": [{"port": 80, "targetPort": 8080}],
    });
    object("ZService", number, &name(number), spec)
}
