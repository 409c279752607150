//! What is made for one pod alone: the Secret with its tokens, and the ConfigMap with its service links.
//!
//! They have a lane of their own, because tokens must stay fresh while a pod is frozen or its tenant paused.

use std::time::Duration;

use common::{Action, ApiError, DeleteOptions, Failure, Key};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PodSpec, ServiceAccount};
use serde::Deserialize;
use serde_json::{Map, json};

use super::create;
use crate::{
    engine::{
        Context, Error, How, Lane, Outcome,
        Resource::{self, ConfigMap, Pod, Secret},
        Session, Side, Triggers,
    },
    plan::{
        config::Content,
        marks::{self, Origin},
        object::{Link, Object, Strings},
        pod::{
            Source,
            service_links::Links,
            tokens::{self, Schedule, Wanted},
        },
    },
};

const MAX_TOKEN_BYTES: usize = 32 << 10;

pub(super) const KINDS: [Resource; 2] = [Secret, ConfigMap];

pub(super) fn is_attachment(origin: &Origin<'_>) -> bool {
    tokens::attached_to(origin.purpose).is_some()
}

pub(in crate::kinds) fn lane() -> Lane {
    let mut triggers = Triggers::default();
    triggers.on(Side::Host, Pod, |_, change| {
        change.created().and_then(Origin::claimed_by).iter().map(Origin::key).collect()
    });
    // A pod can return to the tenant, as after a restore, and find its copy still running.
    triggers.on(Side::Tenant, Pod, |_, change| {
        change.created().filter(|_| !change.announced).iter().map(|pod| pod.key()).collect()
    });
    for resource in KINDS {
        triggers.on(Side::Host, resource, |_, change| {
            change.old.as_deref().and_then(Origin::claimed_by).filter(is_attachment).iter().map(Origin::key).collect()
        });
    }
    let all_keys = |session: &Session| session.host(Pod).keys_of("", &Link::Active);
    Lane::new("token", triggers, all_keys, |cx| keep_fresh(cx).map(|outcome| outcome.map_err(Failure::from)).boxed())
        .also_while_paused()
}

async fn keep_fresh(cx: &Context<'_>) -> Outcome {
    let (Some(tenant), Some(host)) = (cx.tenant(Pod).get(&cx.key), cx.host(Pod).ours("", &cx.key)) else {
        return Ok(Action::Done);
    };
    if !host.links.contains(&Link::Active) || marks::records_another(&host, &tenant) {
        return Ok(Action::Done);
    }
    if [&tenant, &host].into_iter().any(|pod| marks::controlled_elsewhere(pod)) {
        // Nothing announces the end of that to this lane.
        return Ok(Action::After(Duration::from_secs(60)));
    }
    let spec: PodSpec = tenant.spec_or_default();
    let source = Source { settings: &cx.settings, pod: &tenant, spec: &spec };
    let next = ensure_tokens(cx, source).await?;

    let purpose = tokens::env_purpose(&tenant.meta.uid);
    let needs_env_map = host.links.contains(&Link::ConfigMap(cx.settings.identity.host_key(&purpose, &cx.key).name));
    if needs_env_map && !cx.settings.spec.paused && cx.host(ConfigMap).ours(&purpose, &cx.key).is_none() {
        let fixtures = cx.fixtures.lock().clone().ok_or(Error::Stale)?;
        ensure_env_map(cx, &tenant, &create::service_links(cx, source, &fixtures), false).await?;
    }
    Ok(next.map_or(Action::Done, |next| {
        Action::After(Timestamp::now().duration_until(next).try_into().unwrap_or_default())
    }))
}

/// Issues the pod's tokens that are missing or due, and returns when the next one is. A token that fails stays as it is.
pub(super) async fn ensure_tokens(cx: &Context<'_>, source: Source<'_>) -> Result<Option<Timestamp>, Error> {
    let (wanted, purpose) = (tokens::wanted(source), tokens::token_purpose(&source.pod.meta.uid));
    let secret = cx.host(Secret).ours(&purpose, &cx.key);
    let mut schedule = secret.as_deref().map(Schedule::read).unwrap_or_default();
    let (mut data, mut failure) = (Strings::new(), None);
    for token in &wanted {
        if !schedule.is_due(token, Timestamp::now()) {
            continue;
        }
        match request(cx, source, token).await {
            Ok((stored, lifetime)) => {
                schedule.record(&token.key, &stored, lifetime, Timestamp::now(), fastrand::f64());
                data.insert(token.key.clone(), stored);
            }
            Err(error) => failure = Some(error),
        }
    }
    if !data.is_empty() {
        let mut metadata = cx.marks(Secret, &purpose, &cx.key, &source.pod.meta.uid);
        metadata.annotations.extend(schedule.annotations());
        match secret {
            Some(secret) => {
                cx.host(Secret)
                    .patch(&secret, How::MERGE, json!({"metadata": metadata.changes(&secret), "data": data}))
                    .await?
            }
            None => {
                cx.host(Secret)
                    .create(&json!({"metadata": metadata.for_create(), "type": "Opaque", "data": data}))
                    .await?
            }
        };
    }
    failure.map_or(Ok(schedule.next(&wanted)), Err)
}

/// A token in the form that a Secret stores, and its lifetime in seconds.
async fn request(cx: &Context<'_>, source: Source<'_>, token: &Wanted) -> Result<(String, i64), Error> {
    #[derive(Deserialize)]
    struct Answer {
        spec: Granted,
        status: Issued,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Granted {
        expiration_seconds: Option<i64>,
    }
    #[derive(Deserialize)]
    struct Issued {
        token: String,
    }

    let accounts = cx.client.api(&common::Kind::of::<ServiceAccount>()).subresource("token");
    let answer =
        accounts.post(&Key::new(&cx.key.namespace, source.service_account()), &token.request(source.pod)).await;
    if let Err(error) = &answer
        && !error.is_unavailable()
        && error.status().is_some_and(|status| status.details.kind != "pods")
    {
        cx.warn(Pod, source.pod, "TokenRequestFailed", &format!("cannot get a service account token: {error}")).await;
    }
    let Answer { spec, status } = answer.and_then(|reply| reply.decode()).map_err(Error::Tenant)?;
    if status.token.len() > MAX_TOKEN_BYTES {
        return Err(Error::Tenant(ApiError::TooLarge(format!("{MAX_TOKEN_BYTES} bytes in a token"))));
    }
    // The server may grant less than was asked for.
    let lifetime = spec.expiration_seconds.unwrap_or(token.lifetime).min(token.lifetime);
    Ok((data_encoding::BASE64.encode(status.token.as_bytes()), lifetime))
}

/// `refresh` is for a pod that has yet to be created; a running one keeps the links that it started with.
pub(super) async fn ensure_env_map(cx: &Context<'_>, pod: &Object, links: &Links, refresh: bool) -> Result<(), Error> {
    let purpose = tokens::env_purpose(&pod.meta.uid);
    let content = Content { data: Some(links.0.clone()), ..Content::default() };
    match cx.host(ConfigMap).ours(&purpose, &cx.key) {
        None => drop(
            cx.host(ConfigMap)
                .create(&content.for_create(&cx.marks(ConfigMap, &purpose, &cx.key, &pod.meta.uid)))
                .await?,
        ),
        Some(existing) => {
            let changes = if refresh { content.changes(&existing) } else { Map::new() };
            if !changes.is_empty() {
                cx.host(ConfigMap).patch(&existing, How::MERGE, changes.into()).await?;
            }
        }
    }
    Ok(())
}

/// Removes what was made for pods of this name that neither have a host pod nor will get one.
pub(super) async fn remove_spent(cx: &Context<'_>) -> Result<(), Error> {
    let is_for = |host: &Object, uid: &str| marks::recorded_uid(host).is_none_or(|recorded| recorded == uid);
    for resource in KINDS {
        for attachment in cx.host(resource).find(&cx.key.namespace, &Link::Pod(cx.key.name.clone())) {
            let Some(uid) =
                cx.host(resource).origin(&attachment).and_then(|origin| tokens::attached_to(origin.purpose))
            else {
                continue;
            };
            let will_run =
                |pod: &Object| pod.meta.uid == uid && !pod.is_terminating() && pod.links.contains(&Link::Active);
            let keep = cx.tenant(Pod).get(&cx.key).is_some_and(|pod| will_run(&pod))
                || cx.host(Pod).get(&cx.settings.identity.host_key("", &cx.key)).is_some_and(|host| is_for(&host, uid))
                || attachment.is_terminating()
                || marks::controlled_elsewhere(&attachment)
                || cx.host(resource).was_deleted(&attachment);
            if !keep && cx.live_copy(Pod).await?.is_none_or(|host| !is_for(&host, uid)) {
                cx.host(resource).delete(&attachment, DeleteOptions::default()).await?;
            }
        }
    }
    Ok(())
}

/// The age in seconds of the oldest token of an unfinished pod.
pub(crate) fn oldest_token_age(session: &Session) -> i64 {
    let pods = session.host(Pod).find("", &Link::Active);
    let secrets = pods.iter().filter_map(|pod| Origin::claimed_by(pod)).filter_map(|origin| {
        session.host(Secret).get(&session.tenant.identity.host_key(&tokens::token_purpose(origin.uid), &origin.key()))
    });
    let oldest = secrets.filter_map(|secret| Schedule::read(&secret).oldest()).min();
    oldest.map_or(0, |oldest| oldest.duration_until(Timestamp::now()).as_secs())
}
