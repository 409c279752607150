//! The Pod Security Standards, checked on the pod as the host would get it.

use k8s_openapi::api::core::v1::{
    AppArmorProfile, Container, PodSecurityContext, PodSpec, SELinuxOptions, SeccompProfile, SecurityContext,
    WindowsSecurityContextOptions,
};

use super::containers;
use crate::{
    api::SecurityLevel::{self, Baseline, Privileged, Restricted},
    plan::{object::Strings, refusal::Refusal, settings::Settings},
};

const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const SELINUX_TYPES: [&str; 5] = ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];

/// What a pod does, each with the level that it takes to be allowed to.
#[derive(Default)]
struct Findings(Vec<(SecurityLevel, String)>);

/// Returns the strictest level that the pod meets, or refuses it if the tenant's level is stricter still.
pub(super) fn admit(settings: &Settings, spec: &PodSpec, annotations: &Strings) -> Result<SecurityLevel, Refusal> {
    let allowed = settings.spec.policy.pod_security;
    let Findings(findings) = examine(spec, annotations);
    let beyond: Vec<&str> =
        findings.iter().filter(|(level, _)| *level > allowed).map(|(_, text)| text.as_str()).collect();
    if beyond.is_empty() {
        return Ok(findings.iter().map(|(level, _)| *level).max().unwrap_or(Restricted));
    }
    Err(Refusal::denied(format!(
        "this cluster's pods must meet the Pod Security level {allowed}: {}",
        beyond.join("; ")
    )))
}

/// The strictest level that a pod meets.
pub(super) fn level(spec: &PodSpec) -> SecurityLevel {
    examine(spec, &Strings::new()).0.into_iter().map(|(level, _)| level).max().unwrap_or(Restricted)
}

fn examine(spec: &PodSpec, annotations: &Strings) -> Findings {
    let mut findings = Findings::default();
    for (field, value) in [("hostNetwork", spec.host_network), ("hostPID", spec.host_pid), ("hostIPC", spec.host_ipc)] {
        findings.add(value == Some(true), Privileged, "the pod", format_args!("must not set {field}"));
    }
    for volume in spec.volumes.iter().flatten() {
        findings.add(
            volume.host_path.is_some(),
            Privileged,
            "the pod",
            format_args!("must not use hostPath (volume {:?})", volume.name),
        );
    }
    for (key, value) in annotations {
        let confined = value.is_empty() || value == "runtime/default" || value.starts_with("localhost/");
        let unconfined = key.starts_with("container.apparmor.security.beta.kubernetes.io/") && !confined;
        findings.add(unconfined, Privileged, "the pod", format_args!("must not set {key} to {value:?}"));
    }

    let pod = spec.security_context.clone().unwrap_or_default();
    let PodSecurityContext {
        app_armor_profile,
        run_as_non_root,
        run_as_user,
        se_linux_options,
        seccomp_profile,
        sysctls,
        windows_options,
        // No level limits these.
        fs_group: _,
        fs_group_change_policy: _,
        run_as_group: _,
        se_linux_change_policy: _,
        supplemental_groups: _,
        supplemental_groups_policy: _,
    } = &pod;
    findings.confinement("the pod", app_armor_profile, se_linux_options, seccomp_profile, windows_options);
    findings.user("the pod", *run_as_non_root, *run_as_user);
    for sysctl in sysctls.iter().flatten() {
        let is_unsafe = !SAFE_SYSCTLS.contains(&sysctl.name.as_str());
        findings.add(is_unsafe, Privileged, "the pod", format_args!("must not set the sysctl {}", sysctl.name));
    }

    let linux = spec.os.as_ref().is_none_or(|os| os.name != "windows");
    let ephemeral: Vec<Container> = spec.ephemeral_containers.iter().flatten().map(containers::as_container).collect();
    for container in containers::lasting(spec).chain(&ephemeral) {
        let who = format!("container {:?}", container.name);
        findings.network(&who, container);
        findings.container(&who, &container.security_context.clone().unwrap_or_default(), &pod, linux);
    }
    findings
}

impl Findings {
    fn add(&mut self, found: bool, needs: SecurityLevel, who: &str, rule: impl std::fmt::Display) {
        if found {
            self.0.push((needs, format!("{who} {rule}")));
        }
    }

    fn confinement(
        &mut self,
        who: &str,
        app_armor: &Option<AppArmorProfile>,
        se_linux: &Option<SELinuxOptions>,
        seccomp: &Option<SeccompProfile>,
        windows: &Option<WindowsSecurityContextOptions>,
    ) {
        let loose = |kind: &str| !["RuntimeDefault", "Localhost"].contains(&kind);
        let rule = "type must be RuntimeDefault or Localhost";
        self.add(
            app_armor.as_ref().is_some_and(|p| loose(&p.type_)),
            Privileged,
            who,
            format_args!("appArmorProfile.{rule}"),
        );
        self.add(
            seccomp.as_ref().is_some_and(|p| loose(&p.type_)),
            Privileged,
            who,
            format_args!("seccompProfile.{rule}"),
        );
        let custom = se_linux.as_ref().is_some_and(|SELinuxOptions { type_, user, role, level: _ }| {
            !SELINUX_TYPES.contains(&type_.as_deref().unwrap_or_default())
                || user.iter().chain(role).any(|v| !v.is_empty())
        });
        self.add(custom, Privileged, who, "must not set a custom seLinuxOptions type, user or role");
        let host_process = windows.as_ref().is_some_and(|options| options.host_process == Some(true));
        self.add(host_process, Privileged, who, "must not set windowsOptions.hostProcess");
    }

    fn user(&mut self, who: &str, non_root: Option<bool>, user: Option<i64>) {
        self.add(non_root == Some(false), Baseline, who, "must not set runAsNonRoot to false");
        self.add(user == Some(0), Baseline, who, "must not set runAsUser to 0");
    }

    /// A probe or hook with a host makes the kubelet send a request from the node's network.
    fn network(&mut self, who: &str, container: &Container) {
        let host_port = container.ports.iter().flatten().any(|port| port.host_port.is_some_and(|port| port != 0));
        self.add(host_port, Privileged, who, "must not use a hostPort");
        let probes =
            [&container.liveness_probe, &container.readiness_probe, &container.startup_probe].into_iter().flatten();
        let hooks =
            container.lifecycle.iter().flat_map(|lifecycle| [&lifecycle.post_start, &lifecycle.pre_stop]).flatten();
        let actions = probes.map(|p| (&p.http_get, &p.tcp_socket)).chain(hooks.map(|h| (&h.http_get, &h.tcp_socket)));
        let mut hosts =
            actions.flat_map(|(http, tcp)| http.iter().flat_map(|a| &a.host).chain(tcp.iter().flat_map(|a| &a.host)));
        self.add(
            hosts.any(|host| !host.is_empty()),
            Privileged,
            who,
            "must not set a host in a probe or lifecycle hook",
        );
    }

    fn container(&mut self, who: &str, context: &SecurityContext, pod: &PodSecurityContext, linux: bool) {
        let SecurityContext {
            allow_privilege_escalation,
            app_armor_profile,
            capabilities,
            privileged,
            proc_mount,
            run_as_non_root,
            run_as_user,
            se_linux_options,
            seccomp_profile,
            windows_options,
            // No level limits these.
            read_only_root_filesystem: _,
            run_as_group: _,
        } = context;
        self.add(*privileged == Some(true), Privileged, who, "must not be privileged");
        self.add(
            proc_mount.as_ref().is_some_and(|mount| mount != "Default"),
            Privileged,
            who,
            "must use the default procMount",
        );
        self.confinement(who, app_armor_profile, se_linux_options, seccomp_profile, windows_options);
        self.user(who, *run_as_non_root, *run_as_user);
        self.add(run_as_non_root.or(pod.run_as_non_root).is_none(), Baseline, who, "must set runAsNonRoot to true");

        let capabilities = capabilities.clone().unwrap_or_default();
        for added in capabilities.add.iter().flatten() {
            let needs = if BASELINE_CAPABILITIES.contains(&added.as_str()) { Baseline } else { Privileged };
            self.add(added != "NET_BIND_SERVICE", needs, who, format_args!("must not add the capability {added}"));
        }
        if linux {
            self.add(
                capabilities.drop.iter().flatten().all(|name| name != "ALL"),
                Baseline,
                who,
                "must drop ALL capabilities",
            );
            self.add(
                *allow_privilege_escalation != Some(false),
                Baseline,
                who,
                "must set allowPrivilegeEscalation to false",
            );
            self.add(
                seccomp_profile.is_none() && pod.seccomp_profile.is_none(),
                Baseline,
                who,
                "must set a seccompProfile",
            );
        }
    }
}
