//! Whether a caller gets a stream: who it is, what the tenant allows it, and whether the pod is the tenant's own.

use std::sync::Arc;

use common::Kind;
use http::StatusCode;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};

use super::tls::Credentials;
use crate::{
    api::SecurityLevel,
    engine::{
        Resource::{ConfigMap, Pod},
        Session, Tenant,
    },
    plan::{
        caller::Caller,
        kubelet::{Call, Denial},
        object::Object,
        pod::{Source, entry},
    },
};

/// The pod that a call may reach.
pub(super) struct Pair {
    pub tenant: Arc<Object>,
    pub host: Arc<Object>,
}

pub(super) async fn authenticate(
    tenant: &Tenant,
    credentials: &Credentials,
    chain: &[CertificateDer<'_>],
) -> Result<(Arc<Session>, Caller), Denial> {
    let unknown = || Denial::new(StatusCode::UNAUTHORIZED, "a client certificate from this cluster's CA is required");
    let caller = chain.first().and_then(Caller::of_certificate).ok_or_else(unknown)?;
    let is_usable = |session: &Arc<Session>| {
        [Pod, ConfigMap].iter().all(|kind| session.tenant(*kind).is_listed()) && tenant.cluster().impostor.is_none()
    };
    let session = tenant.session().filter(is_usable).ok_or_else(|| {
        Denial::new(StatusCode::SERVICE_UNAVAILABLE, "pod-syncer is not connected to this cluster; try again")
    })?;
    if credentials.vouches_for(&session, chain).await { Ok((session, caller)) } else { Err(unknown()) }
}

pub(super) async fn authorise(
    session: &Session,
    caller: &Caller,
    call: &Call,
    allowed: SecurityLevel,
) -> Result<Pair, Denial> {
    let host = session.host(Pod).ours("", &call.pod);
    // Before anything is said about the pod.
    review(session, caller, call.route.verb(), host.as_deref().and_then(Object::node).unwrap_or_default()).await?;
    let (tenant, host) = session.tenant(Pod).get(&call.pod).zip(host).ok_or_else(|| entry::no_such_pod(call))?;
    let source = Source { settings: &session.settings(), pod: &tenant, spec: &tenant.spec_or_default() };
    entry::check(call, source, &host, allowed)?;
    Ok(Pair { tenant, host })
}

async fn review(session: &Session, caller: &Caller, verb: &str, node: &str) -> Result<(), Denial> {
    let about = json!({"verb": verb, "version": "v1", "resource": "nodes", "subresource": "proxy", "name": node});
    let review = json!({"spec": {"user": caller.user, "groups": caller.groups, "resourceAttributes": about}});
    let reviews = session.client.ungated().api(&Kind::of::<SubjectAccessReview>());
    let message = match reviews.create("", &review).await.and_then(|reply| reply.decode::<Value>()) {
        Ok(review) if review["status"]["allowed"] == true => return Ok(()),
        Ok(_) => format!("the user {:?} may not {verb} nodes/proxy; grant it that right", caller.user),
        Err(error) => {
            tracing::warn!(tenant = session.tenant.label, %error, "cannot review a caller of the kubelet API");
            let cure = match error.is_forbidden() {
                true => "pod-syncer must be allowed to create subjectaccessreviews",
                false => "the cluster's API server did not answer, so try again",
            };
            format!("the caller's rights cannot be checked; {cure}")
        }
    };
    Err(Denial::new(StatusCode::FORBIDDEN, message))
}
