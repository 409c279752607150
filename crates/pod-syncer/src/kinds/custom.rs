//! A custom kind that the spec lists.

use std::sync::{Arc, OnceLock};

use common::{Action, Discovery};
use serde_json::{Value, json};

use super::claim;
use crate::{
    engine::{Context, Error, How, Outcome, Resource, Syncer, Triggers},
    plan::{
        custom::{self, Body, Exchange, Rule},
        marks,
        metadata::{Applied, Metadata},
        object::Object,
    },
};

pub(super) struct Customs {
    resource: Resource,
    rule: Rule,
    /// The tenant's.
    discovery: OnceLock<Discovery>,
}

fn exchange_of(host: &Object) -> Exchange {
    Applied::read(host).custom.unwrap_or_default()
}

impl Customs {
    pub(super) fn new(resource: Resource, rule: &Rule) -> Self {
        Self { resource, rule: rule.clone(), discovery: OnceLock::new() }
    }

    fn metadata(&self, cx: &Context<'_>, tenant: &Object, exchange: &Exchange) -> Metadata {
        let mut metadata = cx.copy_metadata(self.resource, tenant);
        metadata.applied.custom = Some(exchange.clone());
        metadata
    }

    /// Creates the copy or patches `host` with `request`, and notes what the host made of it.
    async fn send(
        &self,
        cx: &Context<'_>,
        body: &Body,
        host: Option<&Object>,
        request: Value,
    ) -> Result<Arc<Object>, Error> {
        let copies = cx.host(self.resource);
        if self.rule.has_selectors() {
            body.check_selectors(&cx.settings.identity, &self.rule, copies.preview(host, &request).await?)?;
        }
        let stored = match host {
            Some(host) => copies.patch(host, How::MERGE, request).await?,
            None => cx.create_copy(self.resource, &request).await?,
        };
        let mut exchange = exchange_of(&stored);
        exchange.note_body(body, &stored.spec_or_default());
        self.remember(cx, stored, exchange).await
    }

    async fn remember(&self, cx: &Context<'_>, host: Arc<Object>, exchange: Exchange) -> Result<Arc<Object>, Error> {
        if exchange == exchange_of(&host) {
            return Ok(host);
        }
        let applied = Applied { custom: Some(exchange), ..Applied::read(&host) };
        let patch = json!({"metadata": {"annotations": {marks::APPLIED: applied.text()}}});
        cx.host(self.resource).patch(&host, How::MERGE, patch).await
    }

    async fn push_down(&self, cx: &Context<'_>, tenant: &Object, host: &Arc<Object>) -> Result<Arc<Object>, Error> {
        let (body, exchange) = (Body::translate(&cx.settings.identity, &self.rule, tenant)?, exchange_of(host));
        let changes = exchange.body_changes(&body, &host.spec_or_default());
        let is_same_body = changes.is_empty() && exchange.has_sent(&body);
        match self.metadata(cx, tenant, &exchange.sending(&body)).patch(host, changes) {
            None => Ok(host.clone()),
            Some(patch) if is_same_body => cx.host(self.resource).patch(host, How::MERGE, patch).await,
            Some(patch) => self.send(cx, &body, Some(host), patch).await,
        }
    }

    /// Whether the tenant's CRD has the status subresource.
    async fn keeps_status_apart(&self, cx: &Context<'_>, ask_again: bool) -> Result<bool, Error> {
        let discovery = self.discovery.get_or_init(|| Discovery::new(&cx.client));
        if ask_again {
            discovery.forget(self.resource.api_version());
        }
        let served = discovery.resolve(self.resource.api_version(), self.resource.bare_name()).await;
        Ok(served.map_err(Error::Tenant)?.has_subresource("status"))
    }

    /// `delivered` says whether the host has the tenant's current generation.
    async fn report_up(
        &self,
        cx: &Context<'_>,
        tenant: &Object,
        host: Arc<Object>,
        delivered: bool,
    ) -> Result<(), Error> {
        if host.status.is_none() {
            return Ok(());
        }
        let apart = self.keeps_status_apart(cx, false).await?;
        // Without the subresource, writing a generation would make the next one.
        let observed = apart.then(|| tenant.meta.generation.saturating_sub((!delivered).into()));
        let Some(wanted) = custom::status_for(&cx.settings.identity, tenant, &host, observed) else { return Ok(()) };
        let mut exchange = exchange_of(&host);
        let changes = exchange.status_changes(&wanted, &tenant.status());
        if changes.is_empty() {
            return Ok(());
        }
        let how = if apart { How::MERGE.to("status") } else { How::MERGE };
        let shown = cx.tenant(self.resource).patch(tenant, how, json!({"status": changes})).await;
        let is_whole = shown.as_ref().is_ok_and(|shown| exchange.note_status(&wanted, &shown.status()));
        if !is_whole && self.keeps_status_apart(cx, true).await? != apart {
            return Err(Error::Stale);
        }
        shown?;
        self.remember(cx, host, exchange).await.map(drop)
    }
}

impl Syncer for Customs {
    fn name(&self) -> &'static str {
        "customresource"
    }

    fn resource(&self) -> Resource {
        self.resource
    }

    fn modify_controller(self: &Arc<Self>, triggers: &mut Triggers) {
        claim::wake_users(triggers, self.resource);
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        let body = Body::translate(&cx.settings.identity, &self.rule, tenant)?;
        if claim::are_usable(cx, tenant, &[]).await? {
            let mut request = body.fields.clone();
            request["apiVersion"] = self.resource.api_version().into();
            request["kind"] = self.resource.bare_name().into();
            request["metadata"] = self.metadata(cx, tenant, &Exchange::default().sending(&body)).for_create().into();
            self.send(cx, &body, None, request).await?;
        }
        Ok(Action::Done)
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        // Its removal brings us back to `sync_down`.
        if host.is_terminating() {
            return Ok(Action::Done);
        }
        let host = Arc::new(host.clone());
        let down = self.push_down(cx, tenant, &host).await;
        let up = self.report_up(cx, tenant, down.clone().unwrap_or(host), down.is_ok()).await;
        cx.both(down.map(drop), up)
    }
}
