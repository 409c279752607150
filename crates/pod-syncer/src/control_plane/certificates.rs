//! `tenant-certificates`: makes a control plane's Secrets if they are absent, and renews those that are due.

use anyhow::{Context, Result, bail, ensure};
use common::{Api, Key, Kind};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::pki::{Files, Roots};
use crate::plan::credentials::{self, CONTROL_PLANE, Content, Order};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The control plane's name; its Secrets are NAME-ca, NAME-certificates, NAME-kubeconfig and NAME-admin
    #[arg(long)]
    name: String,
    /// The namespace of the Secrets
    #[arg(long, value_name = "NAME")]
    namespace: String,
    /// A DNS name or IP address of the API server; repeat it for each
    #[arg(long = "host", value_name = "HOST", required = true)]
    hosts: Vec<String>,
    /// Where pod-syncer reaches the API server
    #[arg(long, value_name = "URL")]
    server: String,
    /// Where the administrator reaches it
    #[arg(long, value_name = "URL")]
    admin_server: String,
    /// How long certificates last
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    days: u16,
}

struct Secrets {
    api: Api,
    args: Args,
}

pub(crate) fn run(args: Args) -> Result<()> {
    super::block_on(async { Secrets { api: super::connect().await?.api(&Kind::of::<Secret>()), args }.ensure().await })
}

impl Secrets {
    fn key(&self, suffix: &str) -> Key {
        Key::new(&self.args.namespace, format!("{}-{suffix}", self.args.name))
    }

    /// Everything is read first, so that a refusal leaves nothing half done.
    async fn ensure(&self) -> Result<()> {
        let mut found = Vec::new();
        for (suffix, content) in credentials::wanted(&self.args.hosts, &self.args.server, &self.args.admin_server) {
            let key = self.key(suffix);
            found.push((self.read(&key).await?, key, content));
        }
        let roots_key = self.key("ca");
        let roots = match (self.read(&roots_key).await?, found.iter().find(|(secret, ..)| secret.is_some())) {
            (Some(secret), _) => Roots(secret.data.unwrap_or_default()),
            (None, Some((_, issued, _))) => bail!(
                "the Secret {roots_key} is missing, though {issued} came from it. Restore it; or, to void every \
                 certificate and token, delete the Secrets labelled {CONTROL_PLANE}={} and try again",
                self.args.name
            ),
            (None, None) => {
                let roots = Roots::generate()?;
                self.write(&roots_key, self.new_secret(&roots_key), roots.0.clone(), "created").await?;
                roots
            }
        };
        for (secret, key, content) in found {
            let due = self.due(&roots, &key, secret, &content);
            match due.with_context(|| format!("the Secret {roots_key} is damaged, so restore it"))? {
                Some((secret, files, outcome)) => self.write(&key, secret, files, &outcome).await?,
                None => eprintln!("Secret {key}: kept"),
            }
        }
        Ok(())
    }

    /// The Secret to write, its new files, and what to say afterwards.
    fn due(
        &self,
        roots: &Roots,
        key: &Key,
        secret: Option<Secret>,
        content: &Content,
    ) -> Result<Option<(Secret, Files, String)>> {
        let (order, now) = (Order::new(content, roots.cluster_authority()?, self.args.days), Timestamp::now());
        let outcome = match secret.as_ref().map(|secret| order.reason_to_renew(&secret.metadata, now)) {
            None => "created".to_owned(),
            Some(Some(reason)) => format!("renewed, since {reason}"),
            Some(None) => return Ok(None),
        };
        let mut secret = secret.unwrap_or_else(|| self.new_secret(key));
        secret.metadata.annotations.get_or_insert_default().extend(order.annotations(now));
        let cluster = format!("{}.{}", self.args.name, self.args.namespace);
        Ok(Some((secret, roots.issue(&cluster, content, now, order.expiry(now))?, outcome)))
    }

    async fn read(&self, key: &Key) -> Result<Option<Secret>> {
        let secret = self.api.get_as::<Secret>(key).await.with_context(|| format!("cannot read the Secret {key}"))?;
        ensure!(
            secret.as_ref().is_none_or(|secret| credentials::is_ours(&secret.metadata, &self.args.name)),
            "the Secret {key} is someone else's: it lacks the label {CONTROL_PLANE}={}. Choose another name",
            self.args.name
        );
        Ok(secret)
    }

    fn new_secret(&self, key: &Key) -> Secret {
        let mut secret = Secret::default();
        secret.metadata.name = Some(key.name.clone());
        secret.metadata.labels = Some([(CONTROL_PLANE.to_owned(), self.args.name.clone())].into());
        secret
    }

    /// Fails if the Secret has appeared or changed since it was read.
    async fn write(&self, key: &Key, mut secret: Secret, files: Files, outcome: &str) -> Result<()> {
        secret.data.get_or_insert_default().extend(files);
        let written = match secret.metadata.resource_version {
            Some(_) => self.api.replace(key, &secret).await,
            None => self.api.create(&key.namespace, &secret).await,
        };
        written.with_context(|| format!("cannot write the Secret {key}"))?;
        eprintln!("Secret {key}: {outcome}");
        Ok(())
    }
}
