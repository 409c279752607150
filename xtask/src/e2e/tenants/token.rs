//! A pod's short-lived token: it works on the tenant's API, is replaced in place, and really expires.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tests::eventually_within;
use tests::scenes::{heading, seen};

use super::tenant::{SHOP, Tenant};
use crate::e2e::site::Site;

const POD: &str = "caller";
const MOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const LIFETIME: Duration = Duration::from_secs(600);
/// Only the tenant has this account.
const ACCOUNT: &str = "system:serviceaccount:shop:default";

pub(super) struct Token {
    first: String,
    /// It was issued before this.
    seen_at: Instant,
}

/// Asks the API server, from the pod, who it is. Without `token`, kubectl finds everything as any client in a pod does.
fn who_am_i(tenant: &Tenant, token: Option<&str>) -> Result<String> {
    let mut args = vec!["exec", POD, "--container=kubectl", "--", "kubectl", "auth", "whoami"];
    args.push("--output=jsonpath={.status.userInfo.username}");
    let authority = format!("{MOUNT}/ca.crt");
    if let Some(token) = token {
        args.extend([
            "--server=https://kubernetes.default.svc",
            "--certificate-authority",
            &authority,
            "--token",
            token,
        ]);
    }
    tenant.kubectl(&args)
}

fn is_accepted(tenant: &Tenant, token: Option<&str>) -> Result<()> {
    let user = who_am_i(tenant, token)?;
    ensure!(user == ACCOUNT, "the pod is {user:?}");
    Ok(())
}

fn read(tenant: &Tenant, file: &str) -> Result<String> {
    tenant.shell(POD, &format!("cat {file}"))
}

/// The pod's default token, which lasts a year.
pub(super) fn mounted(tenant: &Tenant) -> Result<String> {
    read(tenant, &format!("{MOUNT}/token"))
}

/// Starts the pod. Other checks can run while its token ages.
pub(super) fn begin(site: &Site, tenant: &Tenant) -> Result<Token> {
    heading(&format!("{}: a pod calls the tenant's API with its mounted token", tenant.name));
    tenant.cluster.ensure_namespace(SHOP)?;
    let source = json!({"serviceAccountToken": {"path": "token", "expirationSeconds": LIFETIME.as_secs()}});
    tenant.create_pod(POD, json!({
        "volumes": [{"name": "brief", "projected": {"sources": [source]}}],
        "containers": [
            {"name": "shell", "image": site.busybox(), "command": ["sleep", "86400"], "volumeMounts": [{"name": "brief", "mountPath": "/brief"}]},
            // The image has no shell, and this is a way to keep it running.
            {"name": "kubectl", "image": site.reference("kubectl"), "command": ["kubectl", "proxy"]},
        ],
    }))?;
    tenant.ready_pod(POD, &Value::Null)?;
    let token =
        Token { seen_at: Instant::now(), first: tests::eventually("exec to work", || read(tenant, "/brief/token"))? };
    is_accepted(tenant, None)?;
    is_accepted(tenant, Some(&token.first))?;
    seen(tenant.name, format!("it is {ACCOUNT}, by the default token and by one of {LIFETIME:?}"));
    Ok(token)
}

impl Token {
    pub(super) fn finish(self, tenant: &Tenant) -> Result<()> {
        heading(&format!("{}: the token of {LIFETIME:?} is replaced, and the first ends in 401", tenant.name));
        // Each try starts a program on the node, so do not begin before one can succeed.
        std::thread::sleep(LIFETIME.saturating_sub(self.seen_at.elapsed()));
        // The server allows for a minute of skew between clocks.
        eventually_within(LIFETIME / 2, "the first token to expire", || match who_am_i(tenant, Some(&self.first)) {
            Err(error) if format!("{error:#}").contains("You must be logged in to the server (Unauthorized)") => Ok(()),
            outcome => bail!("the answer is {outcome:?}"),
        })?;
        let current = read(tenant, "/brief/token")?;
        ensure!(current != self.first, "the file still holds the expired token");
        is_accepted(tenant, Some(&current))?;
        seen(tenant.name, "the first token gets 401, and the one now in the file works");
        Ok(())
    }
}
