//! The certificate that we show, and the authority whose certificates we accept. Both may change at any time.

use std::sync::{Arc, LazyLock};

use common::{Cache, Key, Watch};
use k8s_openapi::api::core::v1::Secret;
use rustls::{
    DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{
        NoServerSessionStorage, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::{
    api::Kubelet,
    engine::{Resource, Session, Tenant},
    plan::{
        config::{Content, Summary},
        serving::Unavailable,
    },
};

type Authority = Arc<dyn ClientCertVerifier>;

/// The key under which an API server publishes its `--client-ca-file`.
const PUBLISHED_KEY: &str = "client-ca-file";

static SELF_SIGNED: LazyLock<Option<Arc<CertifiedKey>>> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["pod-syncer".to_owned()]).ok()?;
    identity(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())
});

fn published_in() -> Key {
    Key::new("kube-system", "extension-apiserver-authentication")
}

fn identity(chain: &[u8], key: &[u8]) -> Option<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().ok()?;
    CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key).ok()?, &common::tls_provider()).ok().map(Arc::new)
}

fn authority(bundle: &[u8]) -> Option<Authority> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).map_while(Result::ok));
    WebPkiClientVerifier::builder_with_provider(roots.into(), common::tls_provider()).build().ok()
}

/// What a Secret beside the `VirtualCluster` holds.
struct Followed<T> {
    key: Key,
    cache: Cache<Option<T>>,
}

impl<T: Clone + Send + Sync + 'static> Followed<T> {
    fn start(tenant: &Arc<Tenant>, name: &str, read: impl Fn(&Secret) -> Option<T> + Send + Sync + 'static) -> Self {
        let (key, on_change) = (Key::new(&tenant.identity.host_namespace, name), tenant.clone());
        let on_state = tenant.clone();
        let watch = Watch::new(tenant.host.runtime.client(), &Resource::Secret.kind(), move |secret| read(&secret));
        let cache = watch.only(&key).on_change(move |_| on_change.wake()).on_state(move |_| on_state.wake()).start();
        Self { key, cache }
    }

    fn get(&self) -> Option<T> {
        self.cache.get(&self.key)?.valid()?.clone()
    }

    fn check(&self, reason: &'static str, field: &str, content: &str) -> Option<Result<(), Unavailable>> {
        let state = self.cache.state();
        let message =
            || format!("the Secret {} must exist and hold {content}; correct it or spec.kubelet.{field}", self.key);
        (state.listed || state.error.is_some())
            .then(|| self.get().map(drop).ok_or_else(|| Unavailable::new(reason, message())))
    }
}

fn entry<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

pub(super) struct Credentials {
    serving: Option<Followed<Arc<CertifiedKey>>>,
    given: Option<Followed<Authority>>,
    /// The tenant's own authority, and the UID and version of the ConfigMap that it came from.
    published: tokio::sync::Mutex<Option<([String; 2], Option<Authority>)>>,
}

impl Credentials {
    pub(super) fn follow(tenant: &Arc<Tenant>, spec: &Kubelet) -> Self {
        let pair = |secret: &Secret| identity(entry(secret, "tls.crt")?, entry(secret, "tls.key")?);
        Self {
            serving: spec.serving_cert_secret_ref.as_ref().map(|secret| Followed::start(tenant, &secret.name, pair)),
            given: spec.client_ca_secret_ref.clone().map(|reference| {
                Followed::start(tenant, &reference.name, move |secret| authority(entry(secret, &reference.key)?))
            }),
            published: tokio::sync::Mutex::default(),
        }
    }

    /// `None` while that is not known.
    pub(super) fn check(&self, session: Option<&Session>) -> Option<Result<(), Unavailable>> {
        let authority = match &self.given {
            Some(given) => {
                given.check("ClientCAMissing", "clientCASecretRef", "CA certificates in PEM under the given key")?
            }
            None => {
                let maps = Some(session?.tenant(Resource::ConfigMap)).filter(|maps| maps.is_listed())?;
                let summary = maps.get(&published_in()).map(|map| map.spec_or_default::<Summary>());
                let message = "the tenant publishes no client CA; start its API server with --client-ca-file, or set spec.kubelet.clientCASecretRef";
                let found = summary.filter(|summary| summary.data.contains_key(PUBLISHED_KEY));
                found.map(drop).ok_or_else(|| Unavailable::new("ClientCAMissing", message))
            }
        };
        let Some(serving) = &self.serving else { return Some(authority) };
        Some(authority.and(serving.check(
            "ServingCertInvalid",
            "servingCertSecretRef",
            "a matching tls.crt and tls.key",
        )?))
    }

    /// For one connection.
    pub(super) fn server_config(&self) -> Option<ServerConfig> {
        let identity = self.serving.as_ref().and_then(Followed::get).or_else(|| SELF_SIGNED.clone())?;
        let provider = common::tls_provider();
        let holders = Arc::new(KeyHolders(provider.signature_verification_algorithms));
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().ok()?;
        let mut config =
            builder.with_client_cert_verifier(holders).with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Some(config)
    }

    /// Whether the tenant's authority, as it is now, vouches for a client's chain.
    pub(super) async fn vouches_for(&self, session: &Session, chain: &[CertificateDer<'_>]) -> bool {
        let Some((own, issuers)) = chain.split_first() else { return false };
        let authority = match &self.given {
            Some(given) => given.get(),
            None => self.published(session).await,
        };
        authority.is_some_and(|authority| authority.verify_client_cert(own, issuers, UnixTime::now()).is_ok())
    }

    /// The cache has no data, only the news that it has changed.
    async fn published(&self, session: &Session) -> Option<Authority> {
        let (maps, mut last) = (session.tenant(Resource::ConfigMap), self.published.lock().await);
        let version = maps.get(&published_in()).map(|map| [map.meta.uid.clone(), map.meta.resource_version.clone()])?;
        if last.as_ref().is_none_or(|(read_at, _)| *read_at != version) {
            let map: Content = maps.fetch_as(&published_in()).await.ok()??;
            *last = Some((version, map.data.and_then(|data| authority(data.get(PUBLISHED_KEY)?.as_bytes()))));
        }
        last.as_ref()?.1.clone()
    }
}

/// Proves only that a client holds the key of the certificate that it shows. Its issuer is checked with the request,
/// which can wait for the tenant's authority and be answered with 401.
#[derive(Debug)]
struct KeyHolders(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for KeyHolders {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
