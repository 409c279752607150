//! A tenant's own NetworkPolicies.

use common::Action;

use crate::{
    engine::{
        Context, Outcome,
        Resource::{self, NetworkPolicy},
        Syncer,
    },
    plan::{network, object::Object},
};

pub(super) struct Policies;

async fn push_down(cx: &Context<'_>, tenant: &Object, host: Option<&Object>) -> Outcome {
    let spec = network::translate(&cx.settings, &cx.key.namespace, tenant.spec()?)?;
    cx.mirror(NetworkPolicy, &cx.copy_metadata(NetworkPolicy, tenant), &spec, host).await.map(|()| Action::Done)
}

impl Syncer for Policies {
    fn name(&self) -> &'static str {
        "networkpolicy"
    }

    fn resource(&self) -> Resource {
        NetworkPolicy
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        push_down(cx, tenant, None).await
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        push_down(cx, tenant, Some(host)).await
    }
}
