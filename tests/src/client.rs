//! A plain blocking client. It shares no code with the controllers' own, so that one cannot hide the other's faults.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::json::{items, text};
use crate::{Pki, User, eventually_within};

const JSON: &str = "application/json";
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

/// An answer with a status of 400 or above. Find it with `error.downcast_ref()`.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "HTTP {}: {}", self.code, self.message)
    }
}

impl std::error::Error for Refusal {}

impl Refusal {
    /// The status behind an error, if a server refused.
    pub fn code_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.code)
    }
}

#[derive(Clone)]
struct Resource {
    root: String,
    plural: String,
    namespaced: bool,
}

/// Talks to one API server as one user. A [`crate::Cluster`] dereferences to its administrator's.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: String,
    token: Option<String>,
    resources: Arc<Mutex<HashMap<String, Resource>>>,
}

/// The events of a watch.
pub type Stream = Box<dyn Iterator<Item = Result<Value>> + Send>;

fn agent(tls: TlsConfig) -> Agent {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None).tls_config(tls);
    config.timeout_global(Some(Duration::from_secs(60))).max_idle_connections_per_host(8).build().into()
}

/// The status and body of a plain HTTP address, such as a probe's.
pub fn http_get(url: &str) -> Result<(u16, String)> {
    let mut response = agent(TlsConfig::default()).get(url).call()?;
    Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
}

impl Client {
    pub fn new(url: &str, user: &User) -> Result<Self> {
        Ok(Self { token: Some(user.token.clone()), ..Self::without_credentials(url)? })
    }

    /// For a server that adds them itself, such as `kubectl proxy`.
    pub fn without_credentials(url: &str) -> Result<Self> {
        let roots = RootCerts::new_with_certs(&[Certificate::from_pem(Pki::shared().authority.as_bytes())?]);
        let agent = agent(crate::programs::tls_with(roots));
        Ok(Self { agent, url: url.to_owned(), token: None, resources: Arc::default() })
    }

    /// Such as `https://127.0.0.1:12345`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Any request. `body` is a content type and its JSON. An answer that is no JSON comes as a string.
    pub fn request(&self, method: &str, path: &str, body: Option<(&str, &Value)>) -> Result<Value> {
        read(self.send(method, path, JSON, body)?)
    }

    /// Follows a kind for some seconds, beginning with an `ADDED` for each object that exists.
    pub fn watch(&self, kind: &str, namespace: &str, seconds: u32) -> Result<Stream> {
        // Without a version the server waits for its cache to catch up with etcd, and on etcd 3.4 may give up.
        let path = format!("{}?watch=true&resourceVersion=0&timeoutSeconds={seconds}", self.path(kind, namespace, "")?);
        let lines = BufReader::new(self.send("GET", &path, JSON, None)?.into_reader()).lines();
        Ok(Box::new(lines.map(|line| Ok(serde_json::from_str(&line?)?))))
    }

    fn send(&self, method: &str, path: &str, accept: &str, body: Option<(&str, &Value)>) -> Result<ureq::Body> {
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let mut request = request.header("accept", accept);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let response = match body {
            Some((media, body)) => self.agent.run(request.header("content-type", media).body(body.to_string())?),
            None => self.agent.run(request.body(())?),
        };
        let (head, body) = response.with_context(|| format!("{method} {path}"))?.into_parts();
        if head.status.as_u16() < 400 {
            return Ok(body);
        }
        let answer = read(body)?;
        let message = answer["message"].as_str().map_or_else(|| answer.to_string(), str::to_owned);
        Err(Refusal { code: head.status.as_u16(), message }).with_context(|| format!("{method} {path}"))
    }

    /// The path of an object or, without a name, of a collection. An empty namespace means all.
    ///
    /// `kind` is `Kind`, `Kind.group` or `Kind.version.group`. `name` may end in a subresource, as in `web/scale`.
    pub fn path(&self, kind: &str, namespace: &str, name: &str) -> Result<String> {
        let known = || self.resources.lock().get(kind).cloned().with_context(|| format!("{kind} is not served"));
        let Resource { root, plural, namespaced } = known().or_else(|_| {
            // Discovery lags a little behind a new CRD.
            eventually_within(Duration::from_secs(20), "discovery", || self.discover().and_then(|()| known()))
        })?;
        let scope =
            if namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
        Ok(format!("{root}{scope}/{plural}/{name}").trim_end_matches('/').to_owned())
    }

    /// Built-in groups and preferred versions come first, and the first to claim a spelling keeps it.
    fn discover(&self) -> Result<()> {
        let mut found = HashMap::new();
        for prefix in ["/api", "/apis"] {
            for group in self.groups(prefix)? {
                let name = text(&group["metadata"]["name"]);
                for listing in items(&group["versions"]) {
                    let version = text(&listing["version"]);
                    let root = format!("{prefix}/{name}/{version}").replace("//", "/");
                    for resource in items(&listing["resources"]) {
                        let (kind, namespaced) =
                            (text(&resource["responseKind"]["kind"]), resource["scope"] == "Namespaced");
                        let resource =
                            Resource { root: root.clone(), plural: text(&resource["resource"]).into(), namespaced };
                        for spelling in [format!("{kind}.{version}.{name}"), format!("{kind}.{name}"), kind.into()] {
                            found.entry(spelling).or_insert_with(|| resource.clone());
                        }
                    }
                }
            }
        }
        *self.resources.lock() = found;
        Ok(())
    }

    /// Aggregated discovery. Servers before 1.27 have none, so its form is then built from a request for each version.
    fn groups(&self, prefix: &str) -> Result<Vec<Value>> {
        let answer = read(self.send("GET", prefix, DISCOVERY, None)?)?;
        let versions = match answer["kind"].as_str() {
            Some("APIVersions") => vec![json!({"groupVersion": "v1", "version": "v1"})],
            Some("APIGroupList") => {
                items(&answer["groups"]).iter().flat_map(|group| items(&group["versions"])).cloned().collect()
            }
            _ => return Ok(items(&answer["items"]).to_vec()),
        };
        let resource = |old: &Value| {
            let scope = if old["namespaced"] == true { "Namespaced" } else { "Cluster" };
            json!({"resource": old["name"], "responseKind": {"kind": old["kind"]}, "scope": scope})
        };
        let group = |version: &Value| {
            let path = text(&version["groupVersion"]);
            let listing = self.request("GET", &format!("{prefix}/{path}"), None)?;
            let resources: Value = items(&listing["resources"])
                .iter()
                .filter(|old| !text(&old["name"]).contains('/'))
                .map(resource)
                .collect();
            let name = path.split_once('/').map(|(name, _)| name);
            Ok(
                json!({"metadata": {"name": name}, "versions": [{"version": version["version"], "resources": resources}]}),
            )
        };
        versions.iter().map(group).collect()
    }
}

fn read(body: ureq::Body) -> Result<Value> {
    let bytes = body.into_with_config().limit(1 << 30).read_to_vec()?;
    Ok(serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()))
}
