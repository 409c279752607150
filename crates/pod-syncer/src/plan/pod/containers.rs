//! Containers of every sort. Only their environment refers to other objects.

use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, Container, EnvFromSource, EnvVar, EnvVarSource, EphemeralContainer, PodSpec,
};

use super::{Source, downward, service_links::Links};
use crate::plan::{
    object::{non_empty, to_json},
    refusal::Refusal,
};

/// Init containers, then the others.
pub(super) fn lasting(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten().chain(&spec.containers)
}

/// `env` and `envFrom` of every container, ephemeral ones included.
pub(super) fn environments(spec: &PodSpec) -> impl Iterator<Item = (&[EnvVar], &[EnvFromSource])> {
    let ephemeral = spec.ephemeral_containers.iter().flatten().map(|container| (&container.env, &container.env_from));
    let all = lasting(spec).map(|container| (&container.env, &container.env_from)).chain(ephemeral);
    all.map(|(env, env_from)| (env.as_deref().unwrap_or_default(), env_from.as_deref().unwrap_or_default()))
}

pub(super) fn reads_env_map(host: &PodSpec, env_map: &str) -> bool {
    let mut sources = environments(host).flat_map(|(_, env_from)| env_from);
    sources.any(|source| source.config_map_ref.as_ref().is_some_and(|reference| reference.name == env_map))
}

/// Whether the service links go into its own `env`, rather than into the pod's ConfigMap.
pub(super) fn has_own_links(container: &Container) -> bool {
    container.env_from.as_ref().is_none_or(Vec::is_empty)
}

/// An ephemeral container's fields are a container's and `targetContainerName`.
pub(super) fn as_container(ephemeral: &EphemeralContainer) -> Container {
    serde_json::from_value(to_json(ephemeral)).unwrap_or_default()
}

pub(super) fn translate(
    source: Source<'_>,
    container: &Container,
    links: &Links,
    env_map: &str,
) -> Result<Container, Refusal> {
    let mut host = container.clone();
    let Container {
        name,
        env,
        env_from,
        volume_devices,
        volume_mounts,
        // Copied; `security` has checked those that grant something.
        args: _,
        command: _,
        image: _,
        image_pull_policy: _,
        lifecycle: _,
        liveness_probe: _,
        ports: _,
        readiness_probe: _,
        resize_policy: _,
        resources: _,
        restart_policy: _,
        restart_policy_rules: _,
        security_context: _,
        startup_probe: _,
        stdin: _,
        stdin_once: _,
        termination_message_path: _,
        termination_message_policy: _,
        tty: _,
        working_dir: _,
    } = &mut host;

    // A volume that the pod does not declare could be one that the host's admission adds.
    let mounted = volume_mounts.iter().flatten().map(|mount| &mount.name);
    let devices = volume_devices.iter().flatten().map(|device| &device.name);
    let files = env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()?.file_key_ref.as_ref());
    for volume in mounted.chain(devices).chain(files.map(|file| &file.volume_name)) {
        if !source.spec.volumes.iter().flatten().any(|declared| declared.name == *volume) {
            return Err(Refusal::denied(format!(
                "container {name:?} uses the volume {volume:?}; declare it in spec.volumes"
            )));
        }
    }

    let (mut variables, mut sources) = (env.take().unwrap_or_default(), env_from.take().unwrap_or_default());
    for value_from in variables.iter_mut().filter_map(|variable| variable.value_from.as_mut()) {
        let EnvVarSource { config_map_key_ref, secret_key_ref, field_ref, file_key_ref: _, resource_field_ref: _ } =
            value_from;
        config_map_key_ref.iter_mut().for_each(|reference| source.redirect(&mut reference.name));
        secret_key_ref.iter_mut().for_each(|reference| source.redirect(&mut reference.name));
        field_ref.iter_mut().try_for_each(downward::redirect)?;
    }
    for EnvFromSource { config_map_ref, secret_ref, prefix: _ } in &mut sources {
        config_map_ref.iter_mut().for_each(|reference| source.redirect(&mut reference.name));
        secret_ref.iter_mut().for_each(|reference| source.redirect(&mut reference.name));
    }

    // A kubelet lets `envFrom` override service links, and `env` override both.
    if has_own_links(container) {
        variables = [links.in_front_of(&variables), variables].concat();
    } else {
        let reference = ConfigMapEnvSource { name: env_map.into(), optional: None };
        sources.insert(0, EnvFromSource { config_map_ref: Some(reference), ..EnvFromSource::default() });
    }
    (*env, *env_from) = (non_empty(variables), non_empty(sources));
    Ok(host)
}
