//! A pod's names: its resolver, its hostname, and the aliases by which it finds the tenant's API server.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, EmptyDirVolumeSource, HostAlias, PodDNSConfig, PodDNSConfigOption, PodSpec,
    SeccompProfile, SecurityContext, Volume, VolumeMount,
};

use super::{Source, Surroundings, service_links::API_NAME};
use crate::plan::object::{cut, non_empty};

/// Of the init container and the volume that we add.
const HOSTS: &str = "flotilla-hosts";
const HOSTS_FILE: &str = "/etc/hosts";
const HOSTS_FOLDER: &str = "/flotilla-hosts";
/// Copies the file `$3` to `$4`, putting the name `$2` before the hostname `$1`. The names are arguments, never script.
pub(super) const HOSTS_SCRIPT: &str = r#"while read -r address names; do
  if [ "$names" = "$1" ]; then names="$2 $1"; fi
  printf '%s\t%s\n' "$address" "$names"
done < "$3" > "$4""#;

const MAX_NAME_SERVERS: usize = 3;
const MAX_HOSTNAME_OVERRIDE: usize = 64;

impl Source<'_> {
    /// Whether the pod resolves names through its cluster's DNS.
    pub(crate) fn uses_cluster_dns(&self) -> bool {
        match self.spec.dns_policy.as_deref().unwrap_or("ClusterFirst") {
            "ClusterFirst" => self.spec.host_network != Some(true),
            policy => policy == "ClusterFirstWithHostNet",
        }
    }
}

/// Returns a warning if the pod will not see its fully qualified name.
pub(super) fn translate(source: Source<'_>, around: &Surroundings<'_>, host: &mut PodSpec) -> Option<&'static str> {
    let (spec, domain) = (source.spec, &source.settings.spec.dns.cluster_domain);
    (host.dns_policy, host.dns_config) = if source.uses_cluster_dns() {
        (Some("None".into()), Some(cluster_resolver(source, around.dns_ip)))
    } else {
        (spec.dns_policy.clone(), spec.dns_config.clone())
    };

    let api_names = ["kubernetes".into(), "kubernetes.default".into(), API_NAME.into(), format!("{API_NAME}.{domain}")];
    let api = around.api_ip.map(|ip| HostAlias { ip: ip.into(), hostnames: Some(api_names.into()) });
    host.host_aliases = non_empty(spec.host_aliases.iter().flatten().cloned().chain(api).collect());

    let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
    let hostname = given(&spec.hostname).unwrap_or_else(|| {
        let name = given(&spec.hostname_override).unwrap_or_else(|| source.pod.meta.name.clone());
        cut(&name, 63).replace('.', "-").trim_end_matches('-').to_owned()
    });
    host.hostname = Some(hostname.clone());
    host.hostname_override = given(&spec.hostname_override);

    let subdomain =
        given(&spec.subdomain).filter(|_| spec.host_network != Some(true) && host.hostname_override.is_none())?;
    let fqdn = format!("{hostname}.{subdomain}.{}.svc.{domain}", source.namespace());
    if spec.set_hostname_as_fqdn == Some(true) {
        if fqdn.len() > MAX_HOSTNAME_OVERRIDE {
            return Some("the fully qualified name is longer than 64 characters, so the hostname is the short name");
        }
        host.hostname_override = Some(fqdn.clone());
    }
    match &source.settings.hosts_image {
        Some(image) if spec.os.as_ref().is_none_or(|os| os.name != "windows") => {
            add_hosts_file(host, image, hostname, fqdn);
            None
        }
        _ if host.hostname_override.is_some() => None,
        _ => Some(
            "the pod's hosts file lacks its fully qualified name; on Linux, pod-syncer adds it when run with --hosts-image",
        ),
    }
}

fn cluster_resolver(source: Source<'_>, dns_ip: Option<&str>) -> PodDNSConfig {
    let domain = &source.settings.spec.dns.cluster_domain;
    let PodDNSConfig { nameservers, searches, options } = source.spec.dns_config.clone().unwrap_or_default();
    let joined = |mut ours: Vec<String>, own: Option<Vec<String>>| {
        for entry in own.into_iter().flatten() {
            if !ours.contains(&entry) {
                ours.push(entry);
            }
        }
        ours
    };
    let mut nameservers = joined(dns_ip.map(str::to_owned).into_iter().collect(), nameservers);
    nameservers.truncate(MAX_NAME_SERVERS);
    let ours = vec![format!("{}.svc.{domain}", source.namespace()), format!("svc.{domain}"), domain.clone()];
    let mut options = options.unwrap_or_default();
    if options.iter().all(|option| option.name.as_deref() != Some("ndots")) {
        options.insert(0, PodDNSConfigOption { name: Some("ndots".into()), value: Some("5".into()) });
    }
    PodDNSConfig { nameservers: Some(nameservers), searches: Some(joined(ours, searches)), options: Some(options) }
}

/// The kubelet rewrites its own hosts file for each container, so ours is a second one, mounted over it.
fn add_hosts_file(host: &mut PodSpec, image: &str, hostname: String, fqdn: String) {
    let mount = |path: &str, sub_path| VolumeMount {
        name: HOSTS.into(),
        mount_path: path.into(),
        sub_path,
        ..VolumeMount::default()
    };
    for container in host.init_containers.iter_mut().flatten().chain(&mut host.containers) {
        let mounts = container.volume_mounts.get_or_insert_default();
        if mounts.iter().all(|mount| mount.mount_path != HOSTS_FILE) {
            mounts.push(mount(HOSTS_FILE, Some("hosts".into())));
        }
    }
    // It must pass whatever admission the pod passes: any quota and the strictest security level.
    let first = host.containers.first().cloned().unwrap_or_default();
    let pod_user = host.security_context.as_ref().and_then(|context| context.run_as_user);
    let user = first.security_context.and_then(|context| context.run_as_user).or(pod_user).filter(|user| *user != 0);
    let security = SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
        read_only_root_filesystem: Some(true),
        run_as_non_root: Some(true),
        run_as_user: user.or(Some(65534)),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..SecurityContext::default()
    };
    let command = ["sh", "-c", HOSTS_SCRIPT, "sh", &hostname, &fqdn, HOSTS_FILE, &format!("{HOSTS_FOLDER}/hosts")];
    let writer = Container {
        name: HOSTS.into(),
        image: Some(image.into()),
        command: Some(command.map(str::to_owned).into()),
        resources: first.resources,
        security_context: Some(security),
        volume_mounts: Some(vec![mount(HOSTS_FOLDER, None)]),
        ..Container::default()
    };
    host.init_containers.get_or_insert_default().insert(0, writer);
    let volume = Volume { name: HOSTS.into(), empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() };
    host.volumes.get_or_insert_default().push(volume);
}
