//! Certificates and users. All clusters of one process share them, so that one cluster can stand in for another.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use crate::BINARIES;
use crate::roles::group_of;

/// A server reads its tokens only at start, so users are handed out from a stock.
const USERS_OF_EACH_SORT: usize = 1000;
/// The group whose requests go to the audit log.
pub(crate) const AUDITED: &str = "audited";

/// One authority, and a serving certificate for loopback, as PEM.
pub struct Pki {
    pub authority: String,
    pub certificate: String,
    pub key: String,
    issuer: CertifiedIssuer<'static, KeyPair>,
    secret: String,
}

static PKI: LazyLock<Pki> = LazyLock::new(|| Pki::new().expect("keys can be generated"));

fn params(common_name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// rcgen's own choice, P-384, is far slower than the keys that clusters use.
pub(crate) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

impl Pki {
    pub fn shared() -> &'static Self {
        &PKI
    }

    fn new() -> Result<Self> {
        let mut authority = params("flotilla-test-ca", &[])?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(authority, new_key()?)?;
        // A fresh private key is as good a source of secret randomness as any.
        let secret = common::hash::sha256_hex(&new_key()?.serialize_der());
        let mut pki = Self { authority: issuer.pem(), certificate: String::new(), key: String::new(), issuer, secret };
        (pki.certificate, pki.key) = pki.issue("server", &["127.0.0.1", "localhost", "kubernetes.default.svc"])?;
        Ok(pki)
    }

    /// A certificate and its key, for a server with these hosts or a client with this name.
    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Result<(String, String)> {
        let key = new_key()?;
        Ok((params(common_name, hosts)?.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()))
    }

    /// Settings for a TLS server with a certificate for these hosts.
    pub fn server_config(&self, hosts: &[&str]) -> Result<rustls::ServerConfig> {
        let (certificate, key) = self.issue("server", hosts)?;
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
        Ok(rustls::ServerConfig::builder_with_provider(common::tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?)
    }

    pub(crate) fn client_config(&self) -> Result<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.issuer.der().clone())?;
        Ok(rustls::ClientConfig::builder_with_provider(common::tls_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth())
    }
}

/// An identity that every cluster knows.
#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub token: String,
}

impl User {
    fn named(name: String) -> Self {
        Self { token: common::hash::name_hash(&[&PKI.secret, &name]), name }
    }

    /// The administrator behind the harness's own requests, which are not audited.
    pub fn harness() -> Self {
        Self::named("harness".to_owned())
    }

    /// An administrator that nobody else uses, so that its requests can be counted.
    ///
    /// A controller that is started as this user gets its chart's rights instead.
    pub fn new_admin() -> Result<Self> {
        Self::next("admin")
    }

    /// A user without rights. See [`crate::Cluster::grant`].
    pub fn new_limited() -> Result<Self> {
        Self::next("limited")
    }

    fn next(sort: &str) -> Result<Self> {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        let number = TAKEN.fetch_add(1, Ordering::Relaxed);
        ensure!(number < USERS_OF_EACH_SORT, "the stock of users is spent");
        Ok(Self::named(format!("{sort}-{number}")))
    }

    /// For an administrator of the stock, the same name with only the rights of a controller's chart.
    pub(crate) fn confined_to_chart(&self, binary: &str) -> Option<Self> {
        let token = common::hash::name_hash(&[&PKI.secret, &self.name, binary]);
        (self.name.starts_with("admin-") && BINARIES.contains(&binary)).then(|| Self { name: self.name.clone(), token })
    }

    /// A kubeconfig for this user and the server at `url`: a cluster's or a proxy's.
    pub fn kubeconfig(&self, url: &str) -> String {
        format!("{:#}\n", self.kubeconfig_value(url))
    }

    /// [`User::kubeconfig`], to be edited.
    pub fn kubeconfig_value(&self, url: &str) -> Value {
        let cluster = json!({"server": url, "certificate-authority-data": STANDARD.encode(&PKI.authority)});
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": self.name, "user": {"token": self.token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": self.name}}],
        })
    }
}

/// The content of the API server's `--token-auth-file`.
pub(crate) fn token_file() -> &'static str {
    static FILE: LazyLock<String> = LazyLock::new(|| {
        let line = |user: User, groups: &str| format!("{},{},{},\"{groups}\"\n", user.token, user.name, user.name);
        let stock = (0..USERS_OF_EACH_SORT).flat_map(|number| {
            let admin = User::named(format!("admin-{number}"));
            let confined = BINARIES
                .map(|binary| Some(line(admin.confined_to_chart(binary)?, &format!("{},{AUDITED}", group_of(binary)))));
            let plain = [
                line(admin, &format!("system:masters,{AUDITED}")),
                line(User::named(format!("limited-{number}")), AUDITED),
            ];
            confined.into_iter().flatten().chain(plain)
        });
        stock.chain([line(User::harness(), "system:masters")]).collect()
    });
    &FILE
}
