//! Kubeconfigs that others wrote.
//!
//! A kubeconfig can run programs and send local files to a server of its choice. So one from a Secret is never loaded
//! as it is: a few fields are copied into a fresh configuration, and the rest are refused by name.

use std::path::{Path, PathBuf};

use base64::Engine;
use kube::config::{AuthInfo, Cluster, ExecConfig, ExecInteractiveMode, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::manifest::{Allowance, ParseError};

/// Why a kubeconfig cannot be used. Never quotes it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KubeconfigError {
    /// It is malformed or incomplete.
    #[error("{0}")]
    Invalid(String),
    /// It asks for something that the policy does not allow.
    #[error("its field {field} is not allowed: {cure}")]
    Refused {
        /// The field, as a kubeconfig spells it.
        field: String,
        /// What to do instead.
        cure: &'static str,
    },
}

/// What kubeconfigs from Secrets may do beyond naming an HTTPS server and inline credentials.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Kubeconfigs in Secrets")]
pub struct KubeconfigPolicy {
    /// Let kubeconfigs set insecure-skip-tls-verify
    #[arg(long)]
    pub allow_insecure_tls: bool,

    /// Let kubeconfigs run this credential plugin, with any arguments; may be repeated
    #[arg(long, value_name = "PATH")]
    pub allow_exec: Vec<PathBuf>,

    /// Accept only these servers, each as HOST, HOST:PORT or *.DOMAIN [default: any]
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    pub allowed_servers: Vec<String>,
}

fn invalid(problem: impl Into<String>) -> KubeconfigError {
    KubeconfigError::Invalid(problem.into())
}

fn refused(field: &str, cure: &'static str) -> KubeconfigError {
    KubeconfigError::Refused { field: crate::text::truncate(field, 64), cure }
}

fn is_set(field: &Option<String>) -> bool {
    field.as_deref().is_some_and(|value| !value.is_empty())
}

impl KubeconfigPolicy {
    /// The configuration for the current context of `kubeconfig`. Reads no file and runs no program.
    pub fn load(&self, kubeconfig: &[u8]) -> Result<kube::Config, KubeconfigError> {
        // A Secret holds 1 MiB at most.
        let kubeconfig = parse(kubeconfig, 1 << 20, 50_000)?;
        let (_, cluster, user) = select(&kubeconfig, None)?;
        self.check_fields(cluster, user)?;
        let server = server_url(cluster)?;
        self.check_server(&server)?;

        let mut config = kube::Config::new(server);
        config.root_cert = authorities(cluster)?;
        config.tls_server_name = cluster.tls_server_name.clone().filter(|name| !name.is_empty());
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
        config.disable_compression = cluster.disable_compression == Some(true);
        config.auth_info = self.credentials(user)?;
        Ok(config)
    }

    fn check_fields(&self, cluster: &Cluster, user: &AuthInfo) -> Result<(), KubeconfigError> {
        const LOCAL_FILE: &str = "it would read a local file; put the content in the kubeconfig itself";
        const CREDENTIALS: &str = "use token, or client-certificate-data and client-key-data";
        const IMPERSONATION: &str = "use credentials of that identity instead";
        let insecure = cluster.insecure_skip_tls_verify == Some(true) && !self.allow_insecure_tls;
        let fields = [
            ("certificate-authority", is_set(&cluster.certificate_authority), LOCAL_FILE),
            ("tokenFile", is_set(&user.token_file), LOCAL_FILE),
            ("client-certificate", is_set(&user.client_certificate), LOCAL_FILE),
            ("client-key", is_set(&user.client_key), LOCAL_FILE),
            ("auth-provider", user.auth_provider.is_some(), CREDENTIALS),
            ("username", is_set(&user.username), CREDENTIALS),
            ("password", user.password.is_some(), CREDENTIALS),
            ("as", is_set(&user.impersonate), IMPERSONATION),
            ("as-uid", is_set(&user.impersonate_uid), IMPERSONATION),
            ("as-groups", user.impersonate_groups.as_ref().is_some_and(|groups| !groups.is_empty()), IMPERSONATION),
            ("as-user-extra", user.impersonate_user_extra.as_ref().is_some_and(|map| !map.is_empty()), IMPERSONATION),
            ("proxy-url", is_set(&cluster.proxy_url), "name a server that can be reached directly"),
            ("insecure-skip-tls-verify", insecure, "give certificate-authority-data, or pass --allow-insecure-tls"),
        ];
        if let Some((field, _, cure)) = fields.iter().find(|(_, present, _)| *present) {
            return Err(refused(field, cure));
        }
        // A missing space after a colon turns a field and its secret value into one unknown key.
        let mut unknown = cluster.other.keys().chain(user.other.keys());
        unknown.next().map_or(Ok(()), |field| {
            Err(refused(
                field.split(|c: char| ": =".contains(c) || c.is_control()).next().unwrap_or_default(),
                "it is not known; remove it",
            ))
        })
    }

    fn check_server(&self, server: &http::Uri) -> Result<(), KubeconfigError> {
        if server.scheme_str() != Some("https") {
            return Err(refused("server", "it must start with https://"));
        }
        let host = server.host().unwrap_or_default().to_ascii_lowercase();
        let with_port = format!("{host}:{}", server.port_u16().unwrap_or(443));
        let admits = |allowed: &String| {
            let allowed = allowed.trim().to_ascii_lowercase();
            let suffix = allowed.strip_prefix('*').filter(|suffix| suffix.starts_with('.'));
            [&host, &with_port].iter().any(|name| suffix.map_or(**name == allowed, |suffix| name.ends_with(suffix)))
        };
        if self.allowed_servers.is_empty() || self.allowed_servers.iter().any(admits) {
            return Ok(());
        }
        Err(refused("server", "its host is not in --allowed-servers"))
    }

    fn credentials(&self, user: &AuthInfo) -> Result<AuthInfo, KubeconfigError> {
        use secrecy::ExposeSecret;

        let compact = |data: &str| Some(data.split_whitespace().collect::<String>()).filter(|data| !data.is_empty());
        let credentials = AuthInfo {
            token: user.token.clone().filter(|token| !token.expose_secret().trim().is_empty()),
            client_certificate_data: user.client_certificate_data.as_deref().and_then(compact),
            client_key_data: user.client_key_data.as_ref().and_then(|key| compact(key.expose_secret())).map(Into::into),
            exec: user.exec.as_ref().map(|exec| self.plugin(exec)).transpose()?,
            ..AuthInfo::default()
        };
        match (&credentials.client_certificate_data, &credentials.client_key_data) {
            (Some(_), None) | (None, Some(_)) => {
                Err(invalid("it needs both client-certificate-data and client-key-data"))
            }
            (None, None) if credentials.token.is_none() && credentials.exec.is_none() => {
                Err(invalid("its user has no credentials; set token, or client-certificate-data and client-key-data"))
            }
            _ => Ok(credentials),
        }
    }

    fn plugin(&self, exec: &ExecConfig) -> Result<ExecConfig, KubeconfigError> {
        let command = Path::new(exec.command.as_deref().unwrap_or_default());
        // A bare name is not looked up on PATH: it stands for the allowed program of that name.
        let is_meant = |allowed: &&PathBuf| *allowed == command || allowed.file_name() == Some(command.as_os_str());
        let Some(program) = self.allow_exec.iter().find(is_meant) else {
            return Err(refused("exec", "it would run a program; use inline credentials, or pass --allow-exec"));
        };
        if exec.env.as_ref().is_some_and(|env| !env.is_empty()) {
            return Err(refused("exec.env", "variables can make the plugin load other programs; use its arguments"));
        }
        Ok(ExecConfig {
            command: Some(program.to_string_lossy().into_owned()),
            interactive_mode: Some(ExecInteractiveMode::Never),
            provide_cluster_info: false,
            ..exec.clone()
        })
    }
}

pub(super) fn parse(bytes: &[u8], max_bytes: usize, max_nodes: usize) -> Result<Kubeconfig, KubeconfigError> {
    // Twice what extensions need. This runs on a worker thread, whose stack is small.
    const MAX_DEPTH: usize = 24;
    let mut documents =
        Allowance::new(max_bytes, max_nodes, MAX_DEPTH).documents(bytes).map_err(|error| match error {
            ParseError::Malformed { summary, .. } => invalid(format!("it is {summary}")),
            other => invalid(format!("it is {other}")),
        })?;
    documents.retain(|document| !document.is_null());
    match &documents[..] {
        [] => Err(invalid("it is empty")),
        [document] if document.is_object() => crate::json::decode_value(document).map_err(|e| invalid(e.to_string())),
        [_] => Err(invalid("it has no fields; check that it was not base64-encoded twice")),
        _ => Err(invalid("it has several YAML documents; keep one")),
    }
}

/// The name, cluster and user of a context. Without a current context, a lone one is meant.
pub(super) fn select<'a>(
    kubeconfig: &'a Kubeconfig,
    context: Option<&'a str>,
) -> Result<(&'a str, &'a Cluster, &'a AuthInfo), KubeconfigError> {
    let current = kubeconfig.current_context.as_deref().filter(|name| !name.is_empty());
    let name = match (context.or(current), &kubeconfig.contexts[..]) {
        (Some(name), _) => name,
        (None, [only]) => &only.name,
        (None, _) => return Err(invalid("it has no current-context; set one")),
    };
    let missing =
        |what: &str, name: &str| invalid(format!("it has no {what} named {:?}", crate::text::truncate(name, 128)));
    let context = kubeconfig.contexts.iter().find(|named| named.name == name).and_then(|named| named.context.as_ref());
    let context = context.ok_or_else(|| missing("context", name))?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster);
    let cluster =
        cluster.and_then(|named| named.cluster.as_ref()).ok_or_else(|| missing("cluster", &context.cluster))?;
    let user_name = context.user.as_deref().unwrap_or_default();
    let user = kubeconfig.auth_infos.iter().find(|named| named.name == user_name);
    let user = user.and_then(|named| named.auth_info.as_ref()).ok_or_else(|| missing("user", user_name))?;
    Ok((name, cluster, user))
}

pub(super) fn server_url(cluster: &Cluster) -> Result<http::Uri, KubeconfigError> {
    let text = cluster.server.as_deref().unwrap_or_default();
    let is_plain = |url: &http::Uri| {
        let (host, authority) = (url.host().unwrap_or_default(), url.authority().map_or("", |whole| whole.as_str()));
        // A port that is no number would count as none, and so lead to whatever listens on the default one.
        let is_only_address = match authority.strip_prefix(host) {
            Some("" | ":") => true,
            rest => rest.and_then(|rest| rest.strip_prefix(':')).is_some_and(|port| port.parse::<u16>().is_ok()),
        };
        let has_host = !host.is_empty() && (host.starts_with('[') || !host.contains(['[', ']']));
        matches!(url.scheme_str(), Some("http" | "https")) && has_host && is_only_address && url.query().is_none()
    };
    let url = text.parse().ok().filter(|url| text.len() <= 2048 && is_plain(url));
    url.ok_or_else(|| invalid("its server is not a URL of the form https://HOST:PORT"))
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, KubeconfigError> {
    let data: String = cluster.certificate_authority_data.as_deref().unwrap_or_default().split_whitespace().collect();
    if data.is_empty() {
        return Ok(None);
    }
    let pem = base64::engine::general_purpose::STANDARD.decode(data).unwrap_or_default();
    match CertificateDer::pem_slice_iter(&pem).map(|der| der.map(|der| der.to_vec())).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(Some(certificates)),
        _ => Err(invalid("its certificate-authority-data is not a base64-encoded PEM certificate")),
    }
}

#[cfg(test)]
mod tests;
