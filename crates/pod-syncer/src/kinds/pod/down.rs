//! Sending a tenant's changes to a host pod. One refused change holds no other back, and none replaces the pod.

use std::sync::Arc;

use common::Key;
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Map, Value, json};

use super::{attachments, create};
use crate::{
    engine::{
        Context, Error, How,
        Resource::{Namespace, Pod},
    },
    plan::{
        event::in_tenant_names,
        labels, marks,
        metadata::Applied,
        object::Object,
        pod::{
            self, Sent, Source,
            lifecycle::Progress,
            service_links::Links,
            status::{self, Delivery},
        },
    },
};

pub(super) struct Pushed {
    /// The host pod, if it was changed.
    pub host: Option<Arc<Object>>,
    pub delivery: Delivery,
    /// The first thing that went wrong.
    pub outcome: Result<(), Error>,
}

struct Pusher<'a> {
    cx: &'a Context<'a>,
    original: &'a Object,
    pushed: Pushed,
}

pub(super) async fn push(cx: &Context<'_>, source: Source<'_>, host: &Object, sent: Sent) -> Pushed {
    let mut pusher =
        Pusher { cx, original: host, pushed: Pushed { host: None, delivery: Delivery::default(), outcome: Ok(()) } };
    pusher.metadata(source, &sent).await;
    if !Progress::of(host).is_finished() {
        if !sent.is_current(source) || source.spec.ephemeral_containers.is_some() {
            Box::pin(pusher.spec(source, &sent)).await;
        }
        if let Some(patch) = status::gates_patch(source, host) {
            pusher.send(How::STRATEGIC.to("status"), patch).await;
        }
    }
    let mut pushed = pusher.pushed;
    pushed.delivery.complete = pushed.outcome.is_ok();
    pushed
}

impl Pusher<'_> {
    fn host(&self) -> &Object {
        self.pushed.host.as_deref().unwrap_or(self.original)
    }

    fn fail(&mut self, error: Error) {
        if self.pushed.outcome.is_ok() {
            self.pushed.outcome = Err(error);
        }
    }

    async fn try_send(&mut self, how: How, patch: Value) -> Result<(), Error> {
        self.pushed.host = Some(self.cx.host(Pod).patch(self.host(), how, patch).await?);
        Ok(())
    }

    async fn send(&mut self, how: How, patch: Value) {
        if let Err(error) = self.try_send(how, patch).await {
            self.fail(error);
        }
    }

    async fn metadata(&mut self, source: Source<'_>, sent: &Sent) {
        let cx = self.cx;
        let namespace_labels = match cx.tenant(Namespace).get(&Key::cluster_scoped(&cx.key.namespace)) {
            Some(namespace) => labels::translate(&namespace.meta.labels, labels::namespace_key),
            None => self.host().meta.labels.clone(),
        };
        let mut metadata = pod::metadata(source, &cx.cluster_uid, namespace_labels);
        crate::kinds::isolation::label_pod(cx, &mut metadata, Some(self.host()));
        metadata.applied.pod = Some(sent.clone());
        let mut changes = metadata.changes(self.host());
        changes.extend(pod::owner_changes(&cx.settings, self.host()));
        if !changes.is_empty() {
            self.send(How::STRATEGIC, json!({"metadata": changes})).await;
        }
    }

    /// A patch of `spec` that also records `sent`.
    fn recording(&self, sent: Sent, spec: Map<String, Value>) -> Value {
        let applied = Applied { pod: Some(sent), ..Applied::read(self.host()) };
        json!({"metadata": {"annotations": {marks::APPLIED: applied.text()}}, "spec": spec})
    }

    async fn spec(&mut self, source: Source<'_>, sent: &Sent) {
        let (cx, on_host): (_, PodSpec) = (self.cx, self.host().spec_or_default());
        let fixtures = cx.fixtures.lock().clone();
        let links = match (&source.spec.ephemeral_containers, fixtures) {
            (None, _) => Links::default(),
            (Some(_), Some(fixtures)) => create::service_links(cx, source, &fixtures),
            (Some(_), None) => return self.fail(Error::Stale),
        };
        let update = pod::update(source, &on_host, sent, &links);
        if let Some(refusal) = &update.refusal {
            self.fail(refusal.clone().into());
        }
        if update.sent != *sent {
            // Tolerations are one list, to which the host may add too.
            let how =
                if update.spec.contains_key("tolerations") { How::STRATEGIC.if_unchanged() } else { How::STRATEGIC };
            self.send(how, self.recording(update.sent.clone(), update.spec.clone())).await;
        }
        if let Some(resize) = &update.resize {
            let infeasible = match self.try_send(How::STRATEGIC.to("resize"), resize.clone()).await {
                Ok(()) => {
                    let sent = update.with_resize(Sent::read(source, self.host()));
                    self.send(How::STRATEGIC, self.recording(sent, Map::new())).await;
                    None
                }
                Err(Error::Host(error)) if error.is_not_served() => Some(pod::resize_unavailable()),
                Err(Error::Refused(refusal)) => Some(refusal),
                Err(error) => {
                    self.fail(error);
                    None
                }
            };
            if let Some(refusal) = infeasible {
                self.pushed.delivery.infeasible =
                    Some(in_tenant_names(&cx.settings.identity, source.pod, &refusal.message));
                self.fail(refusal.into());
            }
        }
        if update.needs_env_map
            && let Err(error) = attachments::ensure_env_map(cx, source.pod, &links, false).await
        {
            return self.fail(error);
        }
        for container in &update.ephemeral {
            let patch = json!({"spec": {"ephemeralContainers": [container]}});
            self.send(How::STRATEGIC.to("ephemeralcontainers"), patch).await;
        }
    }
}
