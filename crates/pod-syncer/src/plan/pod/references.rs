//! What the cache notes about a pod: the objects that it refers to, its node and its addresses.

use k8s_openapi::api::core::v1::{PodSpec, Volume};

use super::{containers, lifecycle::Progress, volumes};
use crate::plan::object::{Link, Object, Wire};

pub(crate) fn project(wire: Wire) -> Object {
    let mut pod = Object::from(wire);
    let spec: PodSpec = pod.spec_or_default();
    let mut links = references(&spec);
    links.extend(volumes::ephemeral_claims(&pod, &spec).map(Link::Claim));
    let progress = Progress::of(&pod);
    if !progress.is_finished() {
        links.push(Link::Active);
        // A pod on the host's network has the node's address, which is not the tenant's to point at.
        if spec.host_network != Some(true) {
            links.extend(progress.addresses().map(Link::Address));
        }
    }
    links.extend(spec.node_name.filter(|name| !name.is_empty()).map(Link::Node));
    links.sort();
    links.dedup();
    pod.links = links.into();
    pod
}

fn references(spec: &PodSpec) -> Vec<Link> {
    let mut links: Vec<Link> = spec.image_pull_secrets.iter().flatten().map(|r| Link::Secret(r.name.clone())).collect();
    links.extend(spec.volumes.iter().flatten().flat_map(of_volume));
    for (env, env_from) in containers::environments(spec) {
        for source in env.iter().filter_map(|variable| variable.value_from.as_ref()) {
            links.extend(source.config_map_key_ref.iter().map(|r| Link::ConfigMap(r.name.clone())));
            links.extend(source.secret_key_ref.iter().map(|r| Link::Secret(r.name.clone())));
        }
        for source in env_from {
            links.extend(source.config_map_ref.iter().map(|r| Link::ConfigMap(r.name.clone())));
            links.extend(source.secret_ref.iter().map(|r| Link::Secret(r.name.clone())));
        }
    }
    links
}

fn of_volume(volume: &Volume) -> Vec<Link> {
    let mut links: Vec<Link> = volume.config_map.iter().map(|r| Link::ConfigMap(r.name.clone())).collect();
    links.extend(volume.secret.iter().filter_map(|r| r.secret_name.clone()).map(Link::Secret));
    links.extend(volume.persistent_volume_claim.iter().map(|r| Link::Claim(r.claim_name.clone())));
    links.extend(volume.csi.iter().flat_map(|csi| &csi.node_publish_secret_ref).map(|r| Link::Secret(r.name.clone())));
    for source in volume.projected.iter().flat_map(|projected| &projected.sources).flatten() {
        links.extend(source.config_map.iter().map(|r| Link::ConfigMap(r.name.clone())));
        links.extend(source.secret.iter().map(|r| Link::Secret(r.name.clone())));
    }
    links
}
