//! Node leases. They are renewed outside the work queues, so that a busy or paused tenant does not evict its pods.

use std::{collections::HashMap, sync::Arc, time::Duration};

use common::{Api, ApiError, Client, DeleteOptions, Key, Kind, Patch};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    engine::{Resource::Node, Session},
    plan::{
        marks::{self, Identity},
        node::NodeView,
        object::{Object, Wire},
    },
};

const NAMESPACE: &str = "kube-node-lease";
const DURATION_SECONDS: i32 = 40;
const RENEW_EVERY: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 8;

pub(crate) async fn keep_renewed(session: Arc<Session>) {
    let leases = session.client.with_max_in_flight(AT_ONCE).api(&Kind::of::<Lease>());
    let mut due: HashMap<String, Instant> = HashMap::new();
    loop {
        let nodes = live_nodes(&session);
        due = nodes.into_iter().map(|node| due.remove_entry(&node).unwrap_or((node, Instant::now()))).collect();
        let now = Instant::now();
        let overdue: Vec<String> = due.iter().filter(|(_, at)| **at <= now).map(|(node, _)| node.clone()).collect();
        let renewals = futures::stream::iter(overdue).map(|node| async {
            let outcome = renew(&session, &leases, &node).await;
            if let Err(error) = &outcome {
                tracing::debug!(tenant = session.tenant.label, node, %error, "cannot renew a node lease");
            }
            (node, now + if outcome.is_ok() { RENEW_EVERY } else { RETRY_AFTER })
        });
        due.extend(renewals.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);
        // The pause bounds the work that a stream of node changes can cause.
        tokio::time::sleep(Duration::from_millis(250)).await;
        let next = due.values().min().copied().unwrap_or(now + RENEW_EVERY);
        let _ = tokio::time::timeout_at(next, session.leases_due.notified()).await;
    }
}

/// Our Nodes whose host node is ready. Leases wait for no other list, so after an outage they go first.
fn live_nodes(session: &Session) -> Vec<String> {
    if !session.may_write() || !session.tenant(Node).is_synced() {
        return Vec::new();
    }
    let is_ready = |node: &Object| {
        session.host(Node).get(&node.key()).is_some_and(|host| host.spec_or_default::<NodeView>().is_ready())
    };
    let ours =
        session.tenant(Node).all().into_iter().filter(|node| session.tenant.identity.made(node) && is_ready(node));
    ours.filter(|node| !session.tenant(Node).was_deleted(node)).map(|node| node.meta.name.clone()).collect()
}

async fn renew(session: &Session, leases: &Api, node: &str) -> Result<(), ApiError> {
    let id = &session.tenant.identity.id;
    let spec = json!({"holderIdentity": node, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": MicroTime(Timestamp::now())});
    let if_ours = json!([
        {"op": "test", "path": format!("/metadata/labels/{}", marks::TENANT.replace('/', "~1")), "value": id},
        {"op": "add", "path": "/spec", "value": spec},
    ]);
    match leases.patch(&Key::new(NAMESPACE, node), Patch::Json, &if_ours).await {
        Err(error) if error.is_not_found() => {
            session.tenant.verify(&session.client).await?;
            let lease = json!({"metadata": {"name": node, "labels": {marks::TENANT: id}}, "spec": spec});
            leases.create(NAMESPACE, &lease).await.map(drop)
        }
        renewed => renewed.map(drop),
    }
}

pub(crate) async fn remove(client: &Client, identity: &Identity, node: &str) -> Result<(), ApiError> {
    let (leases, key) = (client.api(&Kind::of::<Lease>()), Key::new(NAMESPACE, node));
    if let Some(lease) = leases.get_as::<Wire>(&key).await?.map(Object::from).filter(|lease| identity.made(lease)) {
        leases.delete(&key, &lease.meta.uid, &DeleteOptions::default()).await?;
    }
    Ok(())
}
