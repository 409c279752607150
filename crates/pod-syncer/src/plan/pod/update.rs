//! Changes to a pod that exists on the host. A field is sent when the tenant changes it, and not otherwise.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Container, EphemeralContainer, PodSpec, Toleration};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Source, containers, placement, security, service_links::Links, tokens};
use crate::{
    api::SecurityLevel,
    plan::{
        metadata::{Applied, fields},
        object::{Object, Strings, digest, to_json},
        refusal::Refusal,
    },
};

/// The tenant's values as they were last sent, mostly as digests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sent {
    /// By container.
    pub(super) images: Strings,
    resources: String,
    tolerations: String,
    placement: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gates: Vec<String>,
    /// The node that the host pod was pinned to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    /// What the pod needed when it was admitted, and the volumes that it had. A tenant could later misreport both.
    pub(super) level: SecurityLevel,
    pub(super) volumes: String,
}

impl Sent {
    pub(super) fn new(source: Source<'_>, level: SecurityLevel) -> Self {
        let spec = source.spec;
        let resources: Vec<_> = containers::lasting(spec).map(|container| &container.resources).collect();
        let node_affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        Self {
            images: containers::lasting(spec).map(|c| (c.name.clone(), digest(&c.image))).collect(),
            resources: digest(&(resources, &spec.resources)),
            tolerations: digest(&spec.tolerations),
            placement: digest(&(&spec.node_selector, node_affinity)),
            deadline: spec.active_deadline_seconds,
            gates: spec.scheduling_gates.iter().flatten().map(|gate| gate.name.clone()).collect(),
            pin: source.pod.node().map(str::to_owned),
            level,
            volumes: digest(&spec.volumes.iter().flatten().map(|volume| &volume.name).collect::<Vec<_>>()),
        }
    }

    /// What the host pod records. If someone removed the record, it is rebuilt from what the host pod has.
    pub(crate) fn read(source: Source<'_>, host: &Object) -> Self {
        Applied::read(host).pod.unwrap_or_else(|| {
            let on_host: PodSpec = host.spec_or_default();
            let mut sent = Self::new(source, security::level(&on_host));
            let seen = Self::new(Source { spec: &on_host, ..source }, sent.level);
            sent.images = seen.images.into_iter().filter(|(name, _)| sent.images.contains_key(name)).collect();
            (sent.deadline, sent.gates) = (seen.deadline, seen.gates);
            sent
        })
    }

    /// Whether the tenant has changed nothing since.
    pub(crate) fn is_current(&self, source: Source<'_>) -> bool {
        let now = Self { pin: self.pin.clone(), volumes: self.volumes.clone(), ..Self::new(source, self.level) };
        now == *self
    }
}

/// The writes that bring a host pod up to date. Each can be refused alone.
#[derive(Debug, Default)]
pub(crate) struct Update {
    /// `spec` for a strategic merge patch.
    pub spec: Map<String, Value>,
    /// The record once `spec` has been sent.
    pub sent: Sent,
    /// A strategic merge patch for `resize`.
    pub resize: Option<Value>,
    resources: String,
    pub ephemeral: Vec<EphemeralContainer>,
    /// Whether one of `ephemeral` reads its service links from the pod's own ConfigMap.
    pub needs_env_map: bool,
    /// Why something was left out.
    pub refusal: Option<Refusal>,
}

impl Update {
    /// `sent` once `resize` has been sent too.
    pub(crate) fn with_resize(&self, sent: Sent) -> Sent {
        Sent { resources: self.resources.clone(), ..sent }
    }
}

pub(crate) fn resize_unavailable() -> Refusal {
    Refusal::unsupported("the host cannot resize a pod in place; replace the pod instead")
}

pub(crate) fn update(source: Source<'_>, host: &PodSpec, last: &Sent, links: &Links) -> Update {
    let now = Sent::new(source, last.level);
    let mut update = Update { sent: last.clone(), resources: now.resources.clone(), ..Update::default() };
    let allowed = source.settings.spec.policy.pod_security;
    // New code must not get into a pod that the tenant could no longer create.
    let outgrown = (last.level > allowed).then(|| {
        Refusal::denied(format!(
            "the pod does not meet the Pod Security level {allowed}, so it cannot be changed; replace it"
        ))
    });

    for (field, list) in
        [("initContainers", source.spec.init_containers.as_deref()), ("containers", Some(&source.spec.containers))]
    {
        let changed = |container: &&Container| {
            last.images.get(&container.name).is_some_and(|sent| *sent != digest(&container.image))
        };
        let changed: Vec<&Container> = list.into_iter().flatten().filter(changed).collect();
        if !changed.is_empty() && outgrown.is_some() {
            update.refusal = outgrown.clone();
        } else if !changed.is_empty() {
            update.sent.images.extend(changed.iter().map(|c| (c.name.clone(), digest(&c.image))));
            update
                .spec
                .insert(field.into(), changed.iter().map(|c| json!({"name": c.name, "image": c.image})).collect());
        }
    }
    if now.deadline != last.deadline {
        // The host's admission may have set a shorter one, and a deadline can only shrink.
        if let Some(deadline) = now.deadline.filter(|new| host.active_deadline_seconds.is_none_or(|old| *new < old)) {
            update.spec.insert("activeDeadlineSeconds".into(), deadline.into());
        }
        update.sent.deadline = now.deadline;
    }
    if now.tolerations != last.tolerations {
        let current = host.tolerations.as_deref().unwrap_or_default();
        let merged = merge_tolerations(current, placement::tolerations(source));
        if merged != current {
            update.spec.insert("tolerations".into(), to_json(&merged));
        }
        update.sent.tolerations = now.tolerations.clone();
    }
    if let Err(refusal) = narrow_and_ungate(source, &now, &mut update) {
        update.refusal = Some(refusal);
    }
    if now.resources != last.resources {
        update.resize = Some(resize(source.spec, last));
    }

    let is_new =
        |container: &&EphemeralContainer| host.ephemeral_containers.iter().flatten().all(|c| c.name != container.name);
    let added: Vec<_> = source.spec.ephemeral_containers.iter().flatten().filter(is_new).collect();
    for container in &added {
        let translated = match &outgrown {
            Some(refusal) => Err(refusal.clone()),
            None if now.volumes != last.volumes => {
                Err(Refusal::denied("spec.volumes changed since the pod was created"))
            }
            None => links.check_room(added.len()).and_then(|()| ephemeral(source, host, last, container, links)),
        };
        match translated {
            Ok(container) => {
                update.needs_env_map |= container.env_from.is_some();
                update.ephemeral.push(container);
            }
            Err(refusal) => update.refusal = Some(refusal),
        }
    }
    update
}

/// Both go in one patch, so a gate is never lifted before the placement that it waited for.
fn narrow_and_ungate(source: Source<'_>, now: &Sent, update: &mut Update) -> Result<(), Refusal> {
    if now.placement != update.sent.placement {
        update.spec.insert("nodeSelector".into(), to_json(&placement::node_selector(source)?));
        if let Some(affinity) = placement::node_affinity(source, update.sent.pin.as_deref()) {
            update.spec.insert("affinity".into(), json!({"nodeAffinity": affinity}));
        }
        update.sent.placement = now.placement.clone();
    }
    let lifted = update.sent.gates.extract_if(.., |gate| !now.gates.contains(gate));
    let removals: Vec<Value> = lifted.map(|gate| json!({"name": gate, "$patch": "delete"})).collect();
    if !removals.is_empty() {
        update.spec.insert("schedulingGates".into(), removals.into());
    }
    Ok(())
}

/// Tolerations can only be added, or have their time changed.
fn merge_tolerations(current: &[Toleration], wanted: Vec<Toleration>) -> Vec<Toleration> {
    let timeless = |it: &Toleration| [&it.key, &it.operator, &it.value, &it.effect].map(Clone::clone);
    let mut merged = current.to_vec();
    let mut places: HashMap<_, _> = merged.iter().enumerate().rev().map(|(place, it)| (timeless(it), place)).collect();
    for toleration in wanted {
        let place = *places.entry(timeless(&toleration)).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(present) => *present = toleration,
            None => merged.push(toleration),
        }
    }
    merged
}

fn resize(spec: &PodSpec, last: &Sent) -> Value {
    let sizes = |list: &[Container]| -> Vec<Value> {
        let ours = list.iter().filter(|container| last.images.contains_key(&container.name));
        ours.filter_map(|c| Some(json!({"name": c.name, "resources": c.resources.as_ref()?}))).collect()
    };
    let mut patch = fields(json!({
        "containers": sizes(&spec.containers),
        "initContainers": sizes(spec.init_containers.as_deref().unwrap_or_default()),
        "resources": spec.resources,
    }));
    patch.retain(|_, value| !value.is_null() && *value != json!([]));
    json!({"spec": patch})
}

fn ephemeral(
    source: Source<'_>,
    host: &PodSpec,
    last: &Sent,
    container: &EphemeralContainer,
    links: &Links,
) -> Result<EphemeralContainer, Refusal> {
    let target = container.target_container_name.clone().filter(|name| !name.is_empty());
    if let Some(name) = target.as_ref().filter(|name| !last.images.contains_key(*name)) {
        return Err(Refusal::denied(format!("targetContainerName: {name:?} is not one of the pod's containers")));
    }
    let env_map = source.attachment_name(&tokens::env_purpose(&source.pod.meta.uid));
    let translated = containers::translate(source, &containers::as_container(container), links, &env_map)?;
    let translated = EphemeralContainer {
        target_container_name: target,
        ..serde_json::from_value(to_json(&translated)).unwrap_or_default()
    };
    let alone = PodSpec {
        ephemeral_containers: Some(vec![translated.clone()]),
        security_context: host.security_context.clone(),
        os: host.os.clone(),
        ..PodSpec::default()
    };
    security::admit(source.settings, &alone, &Strings::new())?;
    Ok(translated)
}
