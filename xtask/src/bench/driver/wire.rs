//! A bare client. Unlike the harness's, it takes any kubeconfig, keeps many connections, and decodes no answer to a write.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use data_encoding::BASE64;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tests::Refusal;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body, http};

const JSON: &str = "application/json";
const WATCH_SECONDS: u64 = 120;

#[derive(Clone)]
pub(crate) struct Wire {
    agent: Agent,
    url: String,
    token: Option<String>,
    /// The server's certificate authority, as PEM.
    pub(crate) authority: String,
}

/// The parts of an object that loads look at.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Object {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Value,
    pub(crate) status: Value,
    pub(crate) data: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) generation: i64,
    pub(crate) deletion_timestamp: Option<String>,
}

#[derive(Deserialize)]
struct List<T> {
    metadata: Metadata,
    items: Vec<T>,
}

impl Wire {
    /// From the text of a kubeconfig with one cluster, on loopback, and one user.
    pub(crate) fn new(kubeconfig: &str) -> Result<Self> {
        let kubeconfig = tests::yaml(kubeconfig)?;
        let (cluster, user) = (&kubeconfig["clusters"][0]["cluster"], &kubeconfig["users"][0]["user"]);
        let url = cluster["server"].as_str().context("the kubeconfig names no server")?.trim_end_matches('/');
        let is_local = matches!(url.parse::<http::Uri>()?.host(), Some("127.0.0.1" | "localhost" | "[::1]"));
        ensure!(is_local, "refusing to put load on {url}, which is not on loopback");
        let authority =
            pem(cluster, "certificate-authority")?.context("the kubeconfig has no certificate authority")?;
        let identity = pem(user, "client-certificate")?.zip(pem(user, "client-key")?).map(|(certificate, key)| {
            anyhow::Ok(ClientCert::new_with_certs(&[Certificate::from_pem(&certificate)?], PrivateKey::from_pem(&key)?))
        });
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&[Certificate::from_pem(&authority)?]))
            .client_cert(identity.transpose()?)
            .unversioned_rustls_crypto_provider(common::tls_provider());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(Duration::from_secs(2 * WATCH_SECONDS)))
            .max_idle_connections(64)
            .max_idle_connections_per_host(64);
        let token = user["token"].as_str().map(|token| format!("Bearer {token}"));
        Ok(Self { agent: config.build().into(), url: url.to_owned(), token, authority: String::from_utf8(authority)? })
    }

    /// Gives the answer as it came.
    pub(crate) fn create(&self, path: &str, object: &Value) -> Result<Vec<u8>> {
        self.write("POST", path, JSON, object)
    }

    /// Creates an object unless its name is taken.
    pub(crate) fn ensure(&self, path: &str, object: &Value) -> Result<()> {
        match self.create(path, object) {
            Err(error) if Refusal::code_of(&error) != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    /// Server-side apply into the collection at `path`.
    pub(crate) fn apply(&self, path: &str, object: &Value) -> Result<()> {
        let name = object["metadata"]["name"].as_str().context("the object has no name")?;
        self.write("PATCH", &format!("{path}/{name}"), "application/apply-patch+yaml", object).map(drop)
    }

    pub(crate) fn merge(&self, path: &str, patch: &Value) -> Result<()> {
        self.write("PATCH", path, "application/merge-patch+json", patch).map(drop)
    }

    pub(crate) fn merge_by_keys(&self, path: &str, patch: &Value) -> Result<()> {
        self.write("PATCH", path, "application/strategic-merge-patch+json", patch).map(drop)
    }

    pub(crate) fn delete(&self, path: &str, options: &Value) -> Result<()> {
        self.write("DELETE", path, JSON, options).map(drop)
    }

    pub(crate) fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        Ok(self.read::<List<T>>(path)?.items)
    }

    /// The present version of a collection.
    pub(super) fn version(&self, path: &str) -> Result<String> {
        Ok(self.read::<List<Object>>(&format!("{path}?limit=1"))?.metadata.resource_version)
    }

    /// A line for each change after `version`, until the server ends the watch.
    pub(super) fn watch(&self, path: &str, version: &str) -> Result<impl BufRead + use<>> {
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}");
        Ok(BufReader::new(self.send("GET", &format!("{path}?{query}"), None)?.into_reader()))
    }

    fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(serde_json::from_slice(&bytes(self.send("GET", path, None)?)?)?)
    }

    fn write(&self, method: &str, path: &str, media: &str, body: &Value) -> Result<Vec<u8>> {
        // As the controllers do, since looking for unknown fields costs the server a second decoding.
        bytes(self.send(method, &format!("{path}?fieldManager=bench&fieldValidation=Ignore"), Some((media, body)))?)
    }

    fn send(&self, method: &str, path: &str, body: Option<(&str, &Value)>) -> Result<Body> {
        let mut request = http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(token) = &self.token {
            request = request.header("authorization", token);
        }
        let response = match body {
            Some((media, body)) => {
                self.agent.run(request.header("content-type", media).body(serde_json::to_vec(body)?)?)
            }
            None => self.agent.run(request.body(())?),
        };
        let (head, body) = response.with_context(|| format!("{method} {path}"))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let message = String::from_utf8_lossy(&bytes(body)?).into_owned();
        Err(anyhow!(Refusal { code: head.status.as_u16(), message }).context(format!("{method} {path}")))
    }
}

fn bytes(body: Body) -> Result<Vec<u8>> {
    Ok(body.into_with_config().read_to_vec()?)
}

/// A kubeconfig's certificate or key, given inline or as a file.
fn pem(section: &Value, field: &str) -> Result<Option<Vec<u8>>> {
    match (section[format!("{field}-data")].as_str(), section[field].as_str()) {
        (Some(data), _) => Ok(Some(BASE64.decode(data.as_bytes())?)),
        (None, file) => file.map(|file| std::fs::read(file).with_context(|| format!("cannot read {file}"))).transpose(),
    }
}
