//! Keys, certificates and kubeconfigs, as the files of a Secret.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use data_encoding::BASE64;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::json;

use crate::plan::credentials::{Authority, Content, Subject};

pub(super) type Files = BTreeMap<String, ByteString>;

/// Another machine's clock may be behind.
const BACKDATING: SignedDuration = SignedDuration::from_hours(1);

/// The authorities, which do not expire, and the key pair that signs service account tokens.
pub(super) struct Roots(pub Files);

fn file(name: String, text: String) -> (String, ByteString) {
    (name, ByteString(text.into_bytes()))
}

fn named(common_name: &str, group: Option<&str>) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    group.inspect(|group| name.push(DnType::OrganizationName, *group));
    name.push(DnType::CommonName, common_name);
    name
}

/// Stored authorities are rebuilt from this to sign, so the name must never change.
fn authority_params(authority: Authority) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = named(authority.stem(), Some("flotilla"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
    params
}

impl Roots {
    pub(super) fn generate() -> Result<Self> {
        let accounts = KeyPair::generate()?;
        let mut files = Files::from([
            file("sa.key".into(), accounts.serialize_pem()),
            file("sa.pub".into(), accounts.public_key_pem()),
        ]);
        for authority in Authority::ALL {
            let (key, stem) = (KeyPair::generate()?, authority.stem());
            let certificate = authority_params(authority).self_signed(&key)?;
            files.extend([
                file(format!("{stem}.crt"), certificate.pem()),
                file(format!("{stem}.key"), key.serialize_pem()),
            ]);
        }
        Ok(Self(files))
    }

    fn text(&self, name: &str) -> Result<&str> {
        self.0.get(name).and_then(|bytes| str::from_utf8(&bytes.0).ok()).with_context(|| format!("it has no {name}"))
    }

    pub(super) fn cluster_authority(&self) -> Result<&str> {
        self.text("ca.crt")
    }

    /// A certificate and its key.
    fn sign(&self, subject: &Subject, now: Timestamp, expiry: Timestamp) -> Result<(String, String)> {
        let key_file = format!("{}.key", subject.authority.stem());
        let signer = KeyPair::from_pem(self.text(&key_file)?).ok().with_context(|| format!("{key_file} is no key"))?;
        let time = |time: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + time.as_duration().unsigned_abs();
        let mut params = CertificateParams::new(subject.hosts.clone())?;
        params.distinguished_name = named(subject.user, subject.group);
        (params.not_before, params.not_after) = (time(now.checked_sub(BACKDATING)?), time(expiry));
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = match subject.hosts.is_empty() {
            true => vec![ExtendedKeyUsagePurpose::ClientAuth],
            false => vec![ExtendedKeyUsagePurpose::ServerAuth],
        };
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &Issuer::new(authority_params(subject.authority), signer))?;
        Ok((certificate.pem(), key.serialize_pem()))
    }

    /// `cluster` is the name that a kubeconfig gives its entries.
    pub(super) fn issue(&self, cluster: &str, content: &Content, now: Timestamp, expiry: Timestamp) -> Result<Files> {
        match content {
            Content::Files(subjects) => subjects.iter().try_fold(Files::new(), |mut files, (stem, subject)| {
                let (certificate, key) = self.sign(subject, now, expiry)?;
                files.extend([file(format!("{stem}.crt"), certificate), file(format!("{stem}.key"), key)]);
                Ok(files)
            }),
            Content::Kubeconfig { server, subject } => {
                let (certificate, key) = self.sign(subject, now, expiry)?;
                let [authority, certificate, key] =
                    [self.cluster_authority()?, &certificate, &key].map(|pem| BASE64.encode(pem.as_bytes()));
                let user = format!("{}@{cluster}", subject.user);
                let kubeconfig = json!({
                    "apiVersion": "v1", "kind": "Config", "current-context": cluster,
                    "clusters": [{"name": cluster, "cluster": {"server": server, "certificate-authority-data": authority}}],
                    "users": [{"name": user, "user": {"client-certificate-data": certificate, "client-key-data": key}}],
                    "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": user}}],
                });
                Ok([file("kubeconfig".into(), format!("{kubeconfig:#}\n"))].into())
            }
        }
    }
}
