//! Pods: created on the host, bound and reported in the tenant, and ended on both sides.

pub(crate) mod attachments;
mod create;
mod down;

use std::{collections::HashMap, sync::Arc, time::Duration};

use common::{Action, DeleteOptions, Key};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodSpec;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    engine::{
        Context, Error, Flow, How, Outcome,
        Resource::{self, Node, Pod},
        Session, Side, Syncer, Triggers,
    },
    plan::{
        marks::{self, Origin},
        object::{Link, Object},
        pod::{
            Sent, Source,
            lifecycle::{self, Binding, Grace, Missing, Progress},
            status::{Delivery, Report},
        },
        refusal::{Reason, Refusal},
        table::Succession,
    },
};

const HOST_POD_GONE: (&str, &str) = ("HostPodDeleted", "the pod was deleted on the host");
/// How long a pod that nothing holds may take to go by itself.
const REMOVAL_TIME: Duration = Duration::from_secs(2);
const SCHEDULER_CONFLICT: &str = "SchedulerConflict";

#[derive(Default)]
pub(super) struct Pods {
    /// The last state of each tenant pod's copy, by the tenant pod's UID. A copy can start, end and go between two reconciles.
    last_seen: Mutex<HashMap<String, Arc<Object>>>,
    /// Since when each tenant pod has been there although nothing holds it, by its UID.
    overdue: Mutex<HashMap<String, Instant>>,
}

fn with_grace(seconds: Option<i64>) -> DeleteOptions {
    DeleteOptions { grace_period_seconds: seconds, ..DeleteOptions::default() }
}

/// Whether a Node in the tenant is someone else's, such as a real kubelet's.
fn is_foreign(session: &Session, node: &str) -> bool {
    session.tenant(Node).get(&Key::cluster_scoped(node)).is_some_and(|node| !session.tenant.identity.made(&node))
}

/// Sends a status if it differs, and returns the pod as it then is.
async fn send(cx: &Context<'_>, tenant: &Object, report: &Report) -> Result<Option<Arc<Object>>, Error> {
    let Some(patch) = report.patch(&cx.tenant.dropped_status_fields.lock()) else { return Ok(None) };
    let stored = cx.tenant(Pod).patch(tenant, How::MERGE.to("status").if_unchanged(), patch).await?;
    report.learn(&stored, &mut cx.tenant.dropped_status_fields.lock());
    Ok(Some(stored))
}

fn following(source: Source<'_>, host: &Object, delivery: &Delivery) -> Report {
    let mut report = Report::new(source.pod);
    report.follow(source, host, delivery, Timestamp::now());
    report
}

impl Pods {
    fn last_seen(&self, tenant: &Object) -> Option<Arc<Object>> {
        self.last_seen.lock().get(&tenant.meta.uid).cloned()
    }

    /// Ends a tenant pod whose copy is missing from the cache, once the host confirms that it is gone.
    async fn finish(&self, cx: &Context<'_>, tenant: &Object, cause: Option<(&str, &str)>) -> Outcome {
        match cx.live_copy(Pod).await? {
            Some(found) if cx.host(Pod).origin(&found).is_some() => return Err(Error::Stale),
            // It may be our copy, running on without its marks.
            Some(_) if Progress::of(tenant).has_started() || self.last_seen(tenant).is_some() => {
                return Err(Refusal::name_conflict().into());
            }
            _ => {}
        }
        let spec: PodSpec = tenant.spec_or_default();
        let source = Source { settings: &cx.settings, pod: tenant, spec: &spec };
        let mut report = match self.last_seen(tenant) {
            Some(host) => following(source, &host, &Delivery::default()),
            None => Report::new(tenant),
        };
        report.end(cause, Timestamp::now());
        let ended = match send(cx, tenant, &report).await {
            // A tenant that will not take the status must not keep the pod for ever.
            Err(Error::Tenant(error)) if error.is_invalid() => None,
            sent => sent?,
        };
        if tenant.meta.deletion_grace_period_seconds != Some(0) {
            cx.tenant(Pod).delete(ended.as_deref().unwrap_or(tenant), with_grace(Some(0))).await?;
        }
        Ok(Action::Done)
    }

    /// An API server removes a pod in two steps, and leaves the second undone if the caller goes away in between.
    async fn complete_removal(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        if !tenant.meta.finalizers.is_empty() {
            return Ok(Action::Done);
        }
        let waited = {
            // Locked first, so that the pod's deletion cannot pass between the test and the insert.
            let mut overdue = self.overdue.lock();
            if cx.tenant(Pod).get(&cx.key).is_none_or(|now| now.meta.uid != tenant.meta.uid) {
                return Ok(Action::Done);
            }
            overdue.entry(tenant.meta.uid.clone()).or_insert_with(Instant::now).elapsed()
        };
        match REMOVAL_TIME.checked_sub(waited) {
            Some(left) => Ok(Action::After(left)),
            None => cx.tenant(Pod).delete(tenant, with_grace(Some(0))).await.map(|()| Action::Done),
        }
    }

    async fn bind(&self, cx: &Context<'_>, tenant: &Object, node: &str) -> Result<(), Error> {
        let key = Key::cluster_scoped(node);
        if is_foreign(cx, node) {
            let message = format!(
                "the host runs the pod on {node:?}, but this cluster has a Node of its own with that name; remove that Node"
            );
            return Err(Refusal::new(Reason::NameConflict, message).into());
        }
        // The Node is on its way, and its arrival brings us back.
        if cx.tenant(Node).get(&key).is_none() && cx.host(Node).get(&key).is_some() {
            return Ok(());
        }
        let metadata = json!({"name": tenant.meta.name, "uid": tenant.meta.uid});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}});
        cx.tenant(Pod).post(&cx.key, "binding", &binding).await.map(drop)
    }

    /// The tenant has bound the pod to another node than the host's.
    async fn resolve_conflict(&self, cx: &Context<'_>, source: Source<'_>, host: &Object, started: bool) -> Outcome {
        let (tenant, foreign) = (source.pod, source.pod.node().is_some_and(|node| is_foreign(cx, node)));
        let message = "a scheduler in this cluster bound a pod that the host had already been given; stop it, or set spec.scheduling to Tenant";
        if lifecycle::is_ours_to_schedule(source) && !foreign {
            *cx.tenant.scheduler_conflict.lock() = Some(Instant::now());
            cx.tenant.wake();
            cx.warn(Pod, tenant, SCHEDULER_CONFLICT, message).await;
        }
        if started && !foreign {
            let mut report = Report::new(tenant);
            report.end(Some((SCHEDULER_CONFLICT, message)), Timestamp::now());
            let failed = send(cx, tenant, &report).await?;
            cx.tenant(Pod).delete(failed.as_deref().unwrap_or(tenant), DeleteOptions::default()).await?;
        } else if !host.is_terminating() {
            // Only as we saw it: a newer version may have started, or be on the right node after all.
            let unchanged = DeleteOptions {
                resource_version: Some(host.meta.resource_version.clone()),
                ..DeleteOptions::default()
            };
            cx.host(Pod).delete(host, unchanged).await?;
        }
        Ok(Action::Done)
    }
}

impl Syncer for Pods {
    const SUCCESSION: Succession = Succession::Replace;

    fn name(&self) -> &'static str {
        "pod"
    }

    fn resource(&self) -> Resource {
        Pod
    }

    /// A pod that never reached the host, and went while we were away, has left only its attachments.
    fn other_keys(&self, session: &Session) -> Vec<Key> {
        attachments::KINDS.into_iter().flat_map(|kind| session.host(kind).keys_of("", &Link::Attachment)).collect()
    }

    fn modify_controller(self: &Arc<Self>, triggers: &mut Triggers) {
        let this = self.clone();
        triggers.on(Side::Host, Pod, move |session, change| {
            if let Some(host) = change.new.as_ref().or(change.old.as_ref())
                && let Some(origin) = session.host(Pod).origin(host)
            {
                // Locked first, so that the pod's deletion cannot pass between the test and the insert.
                let mut last_seen = this.last_seen.lock();
                if session.tenant(Pod).get(&origin.key()).is_some_and(|tenant| tenant.meta.uid == origin.uid) {
                    last_seen.insert(origin.uid.into(), host.clone());
                }
            }
            Vec::new()
        });
        let this = self.clone();
        triggers.on(Side::Tenant, Pod, move |_, change| {
            if let Some(gone) = change.deleted() {
                this.last_seen.lock().remove(&gone.meta.uid);
                this.overdue.lock().remove(&gone.meta.uid);
            }
            Vec::new()
        });
        triggers.on(Side::Tenant, Resource::Namespace, |session, change| {
            let relabelled = change
                .new
                .iter()
                .filter(|new| change.old.as_ref().is_none_or(|old| old.meta.labels != new.meta.labels));
            relabelled
                .flat_map(|namespace| session.tenant(Pod).keys_of(&namespace.meta.name, &Link::Namespace))
                .collect()
        });
        for side in [Side::Tenant, Side::Host] {
            triggers.on(side, Node, |session, change| {
                let same = change.both().is_some_and(|(old, new)| old.meta.labels == new.meta.labels);
                let links = change.objects().take(usize::from(!same)).map(|node| Link::Node(node.meta.name.clone()));
                links
                    .flat_map(|link| {
                        [session.tenant(Pod).keys_of("", &link), session.host(Pod).keys_of("", &link)].concat()
                    })
                    .collect()
            });
        }
        super::claim::wake_users(triggers, Pod);
        super::isolation::relabel_pods(triggers);
        for resource in attachments::KINDS {
            triggers.on(Side::Host, resource, |session, change| {
                let origin = change.created().and_then(Origin::claimed_by).filter(attachments::is_attachment);
                origin
                    .map(|origin| origin.key())
                    .filter(|key| session.host(Pod).ours("", key).is_none())
                    .into_iter()
                    .collect()
            });
        }
    }

    fn start(&self, cx: &Context<'_>) -> Result<Flow, Error> {
        let runs_elsewhere = cx.tenant(Pod).get(&cx.key).is_some_and(|tenant| {
            tenant.node().is_some_and(|node| {
                is_foreign(cx, node) && self.last_seen(&tenant).is_none_or(|host| host.node() != Some(node))
            })
        });
        Ok(if runs_elsewhere && cx.host(Pod).ours("", &cx.key).is_none() { Flow::Skip } else { Flow::Continue })
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        match lifecycle::without_host(tenant, self.last_seen(tenant).as_deref()) {
            Missing::Create => {
                // We may have bound the pod to its earlier copy's node, and the next one must then go there too.
                if tenant.node().is_none() && self.last_seen(tenant).is_some_and(|host| host.node().is_some()) {
                    let live = cx.tenant(Pod).fetch(&cx.key).await?;
                    if live.is_none_or(|live| live.meta.resource_version != tenant.meta.resource_version) {
                        return Err(Error::Stale);
                    }
                }
                create::create(cx, tenant).await
            }
            Missing::End => self.finish(cx, tenant, Some(HOST_POD_GONE)).await,
            // We failed it, and were stopped before we could delete it.
            Missing::Keep if lifecycle::has_reason(tenant, HOST_POD_GONE.0) && !cx.tenant(Pod).was_deleted(tenant) => {
                self.finish(cx, tenant, None).await
            }
            Missing::Keep => {
                self.last_seen.lock().remove(&tenant.meta.uid);
                Ok(Action::Done)
            }
        }
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        let spec: PodSpec = tenant.spec()?;
        let source = Source { settings: &cx.settings, pod: tenant, spec: &spec };
        let sent = Sent::read(source, host);
        let binding = lifecycle::binding(tenant, host, sent.pin.as_deref());
        if let Binding::Repin | Binding::Fail = binding {
            return self.resolve_conflict(cx, source, host, binding == Binding::Fail).await;
        }
        if host.is_terminating() {
            let reported = send(cx, tenant, &following(source, host, &Delivery::default())).await;
            if let Some(grace) = lifecycle::tenant_deletion(tenant, host) {
                let current = reported.as_ref().ok().and_then(Option::as_deref).unwrap_or(tenant);
                cx.tenant(Pod).delete(current, with_grace(Some(grace))).await?;
            }
            return reported.map(|_| Action::Done);
        }
        let down::Pushed { host: updated, delivery, outcome } = down::push(cx, source, host, sent).await;
        let up = match binding {
            Binding::Bind(node) => self.bind(cx, tenant, node).await,
            _ => send(cx, tenant, &following(source, updated.as_deref().unwrap_or(host), &delivery)).await.map(drop),
        };
        cx.both(outcome, up)
    }

    async fn terminating(&self, cx: &Context<'_>, tenant: &Object, host: Option<&Object>) -> Outcome {
        let Some(host) = host else {
            if cx.tenant(Pod).was_deleted(tenant) {
                return Ok(Action::Done);
            }
            if tenant.meta.deletion_grace_period_seconds == Some(0) && Progress::of(tenant).is_finished() {
                return self.complete_removal(cx, tenant).await;
            }
            return self.finish(cx, tenant, None).await;
        };
        let deleted = match lifecycle::host_deletion(tenant, host) {
            Some(Grace::Default) => cx.host(Pod).delete(host, with_grace(None)).await,
            Some(Grace::Seconds(seconds)) => cx.host(Pod).delete(host, with_grace(Some(seconds))).await,
            None => Ok(()),
        };
        let spec: PodSpec = tenant.spec_or_default();
        let source = Source { settings: &cx.settings, pod: tenant, spec: &spec };
        let reported = send(cx, tenant, &following(source, host, &Delivery::default())).await;
        deleted.and(reported).map(|_| Action::Done)
    }

    async fn refused(&self, cx: &Context<'_>, tenant: &Object, refusal: &Refusal) -> Result<(), Error> {
        // This reconcile may already have written a newer status.
        let Some(current) = cx.tenant(Pod).get(&cx.key).filter(|current| current.meta.uid == tenant.meta.uid) else {
            return Ok(());
        };
        let mut report = Report::new(&current);
        report.refuse(refusal, Timestamp::now());
        send(cx, &current, &report).await.map(drop)
    }

    async fn end(&self, cx: &Context<'_>) -> Result<(), Error> {
        let left_alone =
            cx.tenant(Pod).get(&cx.key).is_some_and(|pod| marks::is_frozen(&pod) || marks::controlled_elsewhere(&pod));
        if left_alone { Ok(()) } else { attachments::remove_spent(cx).await }
    }
}
