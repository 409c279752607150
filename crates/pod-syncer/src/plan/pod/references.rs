//! What the cache notes about a pod: the objects that it refers to, its node and its addresses.
//!
//! Every event of every pod comes through here, so only those fields are decoded.

use serde::{Deserialize, de::IgnoredAny};

use super::{lifecycle::Progress, volumes};
use crate::plan::object::{Link, Object, Wire, short};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    host_network: Option<bool>,
    image_pull_secrets: Option<Vec<Named>>,
    volumes: Option<Vec<Volume>>,
    init_containers: Option<Vec<Container>>,
    containers: Option<Vec<Container>>,
    ephemeral_containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
struct Named {
    #[serde(default, alias = "secretName", alias = "claimName")]
    name: String,
}

/// A source of a variable, of many, or of a projected volume.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    #[serde(alias = "configMapRef", alias = "configMapKeyRef")]
    config_map: Option<Named>,
    #[serde(alias = "secretRef", alias = "secretKeyRef", alias = "nodePublishSecretRef")]
    secret: Option<Named>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    #[serde(default, deserialize_with = "short")]
    name: String,
    config_map: Option<Named>,
    secret: Option<Named>,
    persistent_volume_claim: Option<Named>,
    ephemeral: Option<IgnoredAny>,
    csi: Option<Reference>,
    projected: Option<Projected>,
}

#[derive(Deserialize)]
struct Projected {
    sources: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    #[serde(default, rename = "name", deserialize_with = "short")]
    _name: String,
    env: Option<Vec<Variable>>,
    env_from: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Variable {
    value_from: Option<Reference>,
}

pub(crate) fn project(wire: Wire) -> Object {
    let mut pod = Object::from(wire);
    let spec = pod.spec().unwrap_or_else(|_| {
        // A repeated key fails here but not in translation, which must not act on a node or volume that we missed.
        pod.unreadable = Some("spec has a repeated key, an overlong name or a value of the wrong type".into());
        Spec::default()
    });
    let mut links: Vec<Link> = each(spec.image_pull_secrets).map(|secret| Link::Secret(secret.name)).collect();
    links.extend(each(spec.volumes).flat_map(|volume| volume.links(&pod)));
    let containers = [spec.init_containers, spec.containers, spec.ephemeral_containers].into_iter().flat_map(each);
    links.extend(containers.flat_map(Container::links));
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

fn each<T>(list: Option<Vec<T>>) -> impl Iterator<Item = T> {
    list.unwrap_or_default().into_iter()
}

impl Reference {
    fn links(self) -> impl Iterator<Item = Link> {
        let config_map = self.config_map.map(|config_map| Link::ConfigMap(config_map.name));
        config_map.into_iter().chain(self.secret.map(|secret| Link::Secret(secret.name)))
    }
}

impl Volume {
    fn links(self, pod: &Object) -> impl Iterator<Item = Link> + use<> {
        let own_claim = self.ephemeral.map(|_| volumes::claim_name(pod, &self.name));
        let claims = self.persistent_volume_claim.map(|claim| claim.name).into_iter().chain(own_claim);
        let direct = Reference { config_map: self.config_map, secret: self.secret };
        let references = each(self.projected.and_then(|projected| projected.sources)).chain(self.csi).chain([direct]);
        references.flat_map(Reference::links).chain(claims.map(Link::Claim))
    }
}

impl Container {
    fn links(self) -> impl Iterator<Item = Link> {
        each(self.env).filter_map(|variable| variable.value_from).chain(each(self.env_from)).flat_map(Reference::links)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_reference_is_found() {
        let named = |name| json!({"name": name, "key": "key"});
        let spec = json!({
            "nodeName": "node",
            "imagePullSecrets": [named("s1")],
            "initContainers": [{"env": [{"value": "x"}, {"valueFrom": {"configMapKeyRef": named("c1")}}]}],
            "containers": [{"env": [{"valueFrom": {"secretKeyRef": named("s2")}}, {"valueFrom": {"fieldRef": {}}}]}],
            "ephemeralContainers": [{"envFrom": [{"configMapRef": named("c2")}, {"secretRef": named("s3")}]}],
            "volumes": [
                {"configMap": named("c3")},
                {"secret": {"secretName": "s4"}},
                {"csi": {"driver": "driver", "nodePublishSecretRef": named("s5")}},
                {"projected": {"sources": [{"configMap": named("c4")}, {"secret": named("s6")}, {"downwardAPI": {}}]}},
                {"persistentVolumeClaim": {"claimName": "data"}},
                {"name": "scratch", "ephemeral": {}},
                {"name": "empty", "emptyDir": {}},
            ],
        });
        let pod = json!({"metadata": {"name": "web"}, "spec": spec}).to_string();
        let config_maps = (1..=4).map(|number| Link::ConfigMap(format!("c{number}")));
        let secrets = (1..=6).map(|number| Link::Secret(format!("s{number}")));
        let others =
            [Link::Claim("data".into()), Link::Claim("web-scratch".into()), Link::Node("node".into()), Link::Active];
        let expected: Vec<_> = config_maps.chain(secrets).chain(others).collect();
        assert_eq!(*project(serde_json::from_str(&pod).unwrap()).links, expected);
    }

    #[test]
    fn a_pod_that_names_two_nodes_is_unreadable() {
        let pod = r#"{"metadata": {}, "spec": {"nodeName": "allowed", "nodeName": "forbidden"}}"#;
        assert!(project(serde_json::from_str(pod).unwrap()).unreadable.is_some());
    }
}
