//! From a tenant's pod to the host pod. Every field of the spec is named here, so a new one fails the build.

use k8s_openapi::api::core::v1::{LocalObjectReference, PodSpec};
use serde_json::{Value, json};

use super::{Sent, Source, containers, dns, downward, placement, security, service_links::Links, tokens, volumes};
use crate::plan::{
    dns::{POD_NAME, pod_name},
    labels,
    metadata::Metadata,
    object::{Object, Strings, non_empty, to_json},
    refusal::Refusal,
};

/// What a translation reads besides the pod and the settings.
pub(crate) struct Surroundings<'a> {
    /// The host service account without rights.
    pub account: &'a str,
    pub api_ip: Option<&'a str>,
    pub dns_ip: Option<&'a str>,
    pub links: &'a Links,
    /// The tenant's namespaces, if `needs_namespace_list`.
    pub namespaces: &'a [&'a Object],
    /// The labels of the host node that the pod is bound to, if there is such a node.
    pub node_labels: Option<&'a Strings>,
}

#[derive(Debug)]
pub(crate) struct HostPod {
    pub spec: PodSpec,
    pub sent: Sent,
    /// Whether a container reads its service links from the pod's own ConfigMap.
    pub needs_env_map: bool,
    /// Why the pod will not see its fully qualified name, if it asked to.
    pub fqdn_warning: Option<&'static str>,
}

/// The host pod's metadata. `namespace_labels` already have their host keys.
pub(crate) fn metadata(source: Source<'_>, cluster_uid: &str, namespace_labels: Strings) -> Metadata {
    let mut metadata = Metadata::of_copy(source.settings, cluster_uid, "Pod", source.pod);
    metadata.labels.extend(namespace_labels.into_iter().filter(|(key, _)| labels::is_namespace_key(key)));
    metadata.annotations.extend(downward::carriers(source));
    metadata.annotations.extend(pod_name(source.spec).map(|name| (POD_NAME.to_owned(), name)));
    metadata
}

pub(crate) fn translate(
    source: Source<'_>,
    around: &Surroundings<'_>,
    metadata: &Metadata,
) -> Result<HostPod, Refusal> {
    let PodSpec {
        // Copied.
        active_deadline_seconds,
        host_ipc,
        host_network,
        host_pid,
        host_users,
        os,
        readiness_gates,
        resources,
        restart_policy,
        scheduling_gates,
        security_context,
        share_process_namespace,
        termination_grace_period_seconds,
        // Translated here.
        containers,
        init_containers,
        image_pull_secrets,
        // Translated by `volumes`, `dns`, `placement`, `service_links` and `tokens`.
        volumes: _,
        dns_config: _,
        dns_policy: _,
        host_aliases: _,
        hostname: _,
        hostname_override: _,
        set_hostname_as_fqdn: _,
        subdomain: _,
        affinity: _,
        node_name: _,
        node_selector: _,
        priority_class_name: _,
        runtime_class_name: _,
        tolerations: _,
        topology_spread_constraints: _,
        enable_service_links: _,
        service_account_name: _,
        // A pod cannot be created with these; `update` adds them.
        ephemeral_containers: _,
        // The host decides these.
        automount_service_account_token: _,
        overhead: _,
        preemption_policy: _,
        priority: _,
        scheduler_name: _,
        service_account: _,
        // They answer evictions in the tenant, which we see as a deletion.
        eviction_responders: _,
        // Refused.
        resource_claims,
        scheduling_group,
    } = source.spec;

    if resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()) {
        return Err(Refusal::unsupported("spec.resourceClaims: resource claims are not synced; remove them"));
    }
    if scheduling_group.is_some() {
        return Err(Refusal::unsupported("spec.schedulingGroup: scheduling groups are not synced; remove it"));
    }

    around.links.check_room(containers::lasting(source.spec).filter(|it| containers::has_own_links(it)).count())?;

    let env_map = source.attachment_name(&tokens::env_purpose(&source.pod.meta.uid));
    let translate = |container| containers::translate(source, container, around.links, &env_map);
    let pull_secrets = image_pull_secrets.iter().flatten().filter(|secret| !secret.name.is_empty());
    let pull_secrets = pull_secrets.map(|LocalObjectReference { name }| LocalObjectReference {
        name: source.settings.identity.copy_name(source.namespace(), name),
    });
    let mut spec = PodSpec {
        active_deadline_seconds: *active_deadline_seconds,
        host_ipc: *host_ipc,
        host_network: *host_network,
        host_pid: *host_pid,
        host_users: *host_users,
        os: os.clone(),
        readiness_gates: readiness_gates.clone(),
        resources: resources.clone(),
        restart_policy: restart_policy.clone(),
        scheduling_gates: scheduling_gates.clone(),
        security_context: security_context.clone(),
        share_process_namespace: *share_process_namespace,
        termination_grace_period_seconds: *termination_grace_period_seconds,
        containers: containers.iter().map(translate).collect::<Result<_, _>>()?,
        init_containers: non_empty(init_containers.iter().flatten().map(translate).collect::<Result<_, _>>()?),
        image_pull_secrets: non_empty(pull_secrets.collect()),
        volumes: non_empty(volumes::translate(source)?),
        service_account_name: Some(around.account.into()),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        ..PodSpec::default()
    };
    placement::translate(source, around, &mut spec)?;
    let fqdn_warning = dns::translate(source, around, &mut spec);
    let level = security::admit(source.settings, &spec, &metadata.passed_annotations)?;
    Ok(HostPod {
        needs_env_map: containers::reads_env_map(&spec, &env_map),
        sent: Sent::new(source, level),
        spec,
        fqdn_warning,
    })
}

impl HostPod {
    pub(crate) fn for_create(&self, source: Source<'_>, mut metadata: Metadata) -> Value {
        metadata.applied.pod = Some(self.sent.clone());
        let mut metadata = metadata.for_create();
        if let Some(owner) = &source.settings.owner {
            metadata.insert("ownerReferences".into(), to_json(&[owner]));
        }
        json!({"metadata": metadata, "spec": self.spec})
    }
}
