//! Rendering: a pure function from a ZService and its inputs to a pod template and workload settings.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::inputs::{Account, Input};
use super::merge::{as_map, items, list_at, map_at, merge};
use super::{Reason, Verdict, children};
use crate::api::{
    DEFAULT_MAIN_CONTAINER, Definition, DeploymentOptions, HostAlias, InputKind, JobOptions, Port, ServiceType,
    WorkloadKind, ZCustomHostSpec, ZProjectSpec, ZRegistrySpec, ZRunTemplateSpec, marks,
};

/// Metadata that says which object something is. It is ours or the server's to set, never a template's.
const IDENTITY: [&str; 11] = [
    "name",
    "generateName",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "ownerReferences",
    "managedFields",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// Everything that the children are made from. It is stored in revisions, so its JSON form must stay readable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Render {
    pub kind: WorkloadKind,
    pub image: String,
    pub template: Value,
    #[serde(default)]
    pub deployment: DeploymentOptions,
    #[serde(default)]
    pub job: JobOptions,
    /// The Service's `metadata` and `spec`, without its selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Value>,
}

impl Render {
    pub(crate) fn runs_once(&self) -> bool {
        self.template["spec"]["restartPolicy"] != "Always"
    }

    /// Tells the pods of one render from those of another. It reads only saved data, so an upgrade cannot change it.
    pub(crate) fn pod_hash(&self) -> String {
        super::digest(&self.template)
    }

    /// Whether the pods of both renders ask a quota for the same.
    pub(crate) fn needs_same_resources(&self, other: &Self) -> bool {
        let resources = |render: &Self| -> Vec<Value> {
            let pod = &render.template["spec"];
            let containers = items(&pod["initContainers"]).iter().chain(items(&pod["containers"]));
            containers.chain([pod]).map(|part| part["resources"].clone()).collect()
        };
        resources(self) == resources(other)
    }
}

pub(crate) fn render(name: &str, definition: &Definition, inputs: &[Input]) -> Result<Render, Verdict> {
    let of_kind = |kind| inputs.iter().filter(move |input| input.version.kind == kind);
    let run_template = run_template(inputs)?;
    let project = of_kind(InputKind::ZProject).next().map(Input::decode::<ZProjectSpec>).transpose()?;
    let registry = of_kind(InputKind::ZRegistry).next().map(Input::decode::<ZRegistrySpec>).transpose()?;
    let account = of_kind(InputKind::ServiceAccount).next().map(Input::decode::<Account>).transpose()?;
    let main = run_template.as_ref().map_or(DEFAULT_MAIN_CONTAINER, |template| &template.main_container);
    let image = image(definition, project.as_ref(), registry.as_ref())?;

    let mut template = layers(definition, main, run_template.as_ref())?;
    let pod = map_at(&mut template, "spec");
    let container = list_at(pod, "containers").iter_mut().find(|container| container["name"] == main);
    let container = as_map(container.ok_or_else(|| invalid(format!("the main container {main} cannot be removed")))?);
    container.insert("image".into(), json!(image));
    if let Some(policy) = project.and_then(|project| project.pull_policy) {
        container.entry("imagePullPolicy").or_insert(json!(policy));
    }

    let account = account.unwrap_or_default();
    let mut secrets = registry.map(|registry| registry.pull_secrets).unwrap_or_default();
    secrets.extend(account.image_pull_secrets);
    if let Some(user) = &definition.user {
        pod.remove("serviceAccount");
        pod.insert("serviceAccountName".into(), json!(user));
        secrets.extend(account.secrets);
    }
    add_pull_secrets(pod, &secrets);

    let mut aliases = Vec::new();
    // By the spec's order, not the inputs': a name may be listed twice, and the later mention wins.
    for name in &definition.custom_hosts {
        for input in of_kind(InputKind::ZCustomHost).filter(|input| input.version.name == *name) {
            aliases.extend(input.decode::<ZCustomHostSpec>()?.host_aliases);
        }
    }
    add_host_aliases(pod, aliases)?;
    set_restart_policy(pod, definition.kind)?;
    set_metadata(map_at(&mut template, "metadata"), name, definition);

    let (deployment, job) = run_template.map(|template| (template.deployment, template.job)).unwrap_or_default();
    let is = |kind| definition.kind == kind;
    Ok(Render {
        kind: definition.kind,
        image,
        template: template.into(),
        deployment: deployment.filter(|_| is(WorkloadKind::Deployment)).unwrap_or_default(),
        job: definition.job.unwrap_or_default().over(job.filter(|_| is(WorkloadKind::Job)).unwrap_or_default()),
        service: service(definition)?,
    })
}

pub(crate) fn run_template(inputs: &[Input]) -> Result<Option<ZRunTemplateSpec>, Verdict> {
    inputs.iter().find(|input| input.version.kind == InputKind::ZRunTemplate).map(Input::decode).transpose()
}

fn layers(
    definition: &Definition,
    main: &str,
    run_template: Option<&ZRunTemplateSpec>,
) -> Result<Map<String, Value>, Verdict> {
    let only = |container: Value| json!({"spec": {"containers": [container]}});
    let own = only(json!({
        "name": main,
        "command": definition.command,
        "args": definition.args,
        "env": Some(&definition.env).filter(|env| !env.is_empty()),
        "envFrom": definition.env_from,
        "resources": definition.resources,
    }));
    let shared = format!("ZRunTemplate {}: spec.template", definition.run_template.as_deref().unwrap_or_default());
    let mut template = Map::new();
    for (source, layer) in [
        ("the main container", Some(&only(json!({"name": main})))),
        (&shared, run_template.and_then(|run_template| run_template.template.as_ref())),
        ("the ZService's own fields, at template", Some(&own)),
        ("spec.overrides", definition.overrides.as_ref()),
    ] {
        if let Some(layer) = layer {
            merge(&mut template, layer).map_err(|error| invalid(format!("{source}{error}")))?;
        }
    }
    Ok(template)
}

fn image(
    definition: &Definition,
    project: Option<&ZProjectSpec>,
    registry: Option<&ZRegistrySpec>,
) -> Result<String, Verdict> {
    let (name, project, registry) = match (&definition.image, &definition.project, project, registry) {
        (Some(image), None, ..) => return Ok(image.clone()),
        (None, Some(name), Some(project), Some(registry)) => (name, project, registry),
        _ => return Err(invalid("spec: set exactly one of project and image".into())),
    };
    if definition.version.is_none() && definition.digest.is_none() {
        return Err(invalid("spec.version: project needs a version or a digest".into()));
    }
    let parts = [
        ("", Some(&registry.host)),
        ("/", registry.path_prefix.as_ref()),
        ("/", project.repository.as_ref().or(Some(name))),
        (":", definition.version.as_ref()),
        ("@", definition.digest.as_ref()),
    ];
    Ok(parts.into_iter().filter_map(|(separator, part)| Some([separator, part?])).flatten().collect())
}

fn add_pull_secrets(pod: &mut Map<String, Value>, names: &[String]) {
    let listed = items(pod.get("imagePullSecrets").unwrap_or(&Value::Null));
    let mut seen: HashSet<_> = listed.iter().filter_map(|secret| secret["name"].as_str()).collect();
    let new: Vec<_> = names.iter().filter(|name| seen.insert(name)).map(|name| json!({"name": name})).collect();
    if !new.is_empty() {
        list_at(pod, "imagePullSecrets").extend(new);
    }
}

/// Groups names by address. A name keeps one address of each family: the last that it was given.
fn add_host_aliases(pod: &mut Map<String, Value>, shared: Vec<HostAlias>) -> Result<(), Verdict> {
    let unusable = |alias: &dyn std::fmt::Display| {
        invalid(format!("hostAliases: {alias} needs an IP address in `ip` and a list of names in `hostnames`"))
    };
    let layered = pod.remove("hostAliases").unwrap_or_default();
    let layered = items(&layered).iter().map(|alias| HostAlias::deserialize(alias).map_err(|_| unusable(alias)));
    let (mut groups, mut group_of) = (Vec::<(IpAddr, Vec<String>)>::new(), HashMap::new());
    // For each name and family: its group, and when it joined that.
    let (mut placed, mut turns) = (HashMap::new(), 0_usize..);
    for alias in layered.chain(shared.into_iter().map(Ok)) {
        let alias = alias?;
        let address: IpAddr = alias.ip.parse().map_err(|_| unusable(&json!(alias)))?;
        let group = *group_of.entry(address).or_insert(groups.len());
        if group == groups.len() {
            groups.push((address, Vec::new()));
        }
        for (name, turn) in alias.hostnames.into_iter().zip(&mut turns) {
            let place = placed.entry((name, address.is_ipv4())).or_insert((group, turn));
            if place.0 != group {
                *place = (group, turn);
            }
        }
    }
    let in_order: BTreeMap<_, _> = placed.into_iter().map(|((name, _), place)| (place, name)).collect();
    in_order.into_iter().for_each(|((group, _), name)| groups[group].1.push(name));
    for (address, names) in groups.into_iter().filter(|(_, names)| !names.is_empty()) {
        list_at(pod, "hostAliases").push(json!({"ip": address, "hostnames": names}));
    }
    Ok(())
}

fn set_restart_policy(pod: &mut Map<String, Value>, kind: WorkloadKind) -> Result<(), Verdict> {
    let layered = pod.get("restartPolicy").map(|policy| policy.as_str().unwrap_or("that value"));
    let policy = match (kind, layered) {
        (WorkloadKind::Deployment, _) | (WorkloadKind::Pod, None | Some("Always" | "")) => "Always",
        (_, Some("OnFailure")) => "OnFailure",
        (WorkloadKind::Job, _) | (WorkloadKind::Pod, Some("Never")) => "Never",
        // A typing mistake must not turn a long-running Pod into one that runs once.
        (WorkloadKind::Pod, Some(other)) => {
            return Err(invalid(format!("restartPolicy: {other} is not Always, OnFailure or Never")));
        }
    };
    pod.insert("restartPolicy".into(), json!(policy));
    Ok(())
}

fn set_metadata(metadata: &mut Map<String, Value>, name: &str, definition: &Definition) {
    metadata.retain(|field, _| !IDENTITY.contains(&field.as_str()));
    map_at(metadata, "labels").extend(children::labels(name, Some(definition.kind)));
    if let Some(id) = &definition.run.id {
        map_at(metadata, "annotations").insert(marks::RUN_ID.into(), json!(id));
    }
}

fn service(definition: &Definition) -> Result<Option<Value>, Verdict> {
    let options = definition.service.clone().unwrap_or_default();
    if definition.ports.is_empty() || definition.kind == WorkloadKind::Job || options.type_ == ServiceType::None {
        return Ok(None);
    }
    let ports: Vec<Value> = definition.ports.iter().map(service_port).collect();
    for (index, port) in ports.iter().enumerate() {
        if ports[..index].iter().any(|earlier| earlier["name"] == port["name"]) {
            return Err(invalid(format!("spec.ports[{index}]: the name {} is taken; set another", port["name"])));
        }
    }
    let spec = match options.type_ {
        ServiceType::Headless => json!({"type": "ClusterIP", "clusterIP": "None", "ports": ports}),
        other => json!({"type": other, "ports": ports}),
    };
    let metadata = if options.annotations.is_empty() { json!({}) } else { json!({"annotations": options.annotations}) };
    Ok(Some(json!({"metadata": metadata, "spec": spec})))
}

fn service_port(port: &Port) -> Value {
    let mut rendered = json!(port);
    let fields = as_map(&mut rendered);
    fields.entry("name").or_insert_with(|| json!(format!("{:?}-{}", port.protocol, port.port).to_lowercase()));
    fields.entry("targetPort").or_insert(json!(port.port));
    rendered
}

fn invalid(message: String) -> Verdict {
    Verdict::stalled(Reason::InvalidSpec, message)
}

#[cfg(test)]
mod tests;
