//! PodDisruptionBudgets, so that evictions on the host respect them. Each side computes its own status.

use common::Action;
use k8s_openapi::api::policy::v1::PodDisruptionBudgetSpec;

use crate::{
    engine::{
        Context, Outcome,
        Resource::{self, DisruptionBudget},
        Syncer,
    },
    plan::{budget, object::Object},
};

pub(super) struct Budgets;

async fn push_down(cx: &Context<'_>, tenant: &Object, host: Option<&Object>) -> Outcome {
    let mut spec = budget::translate(&cx.settings.identity, tenant)?;
    let last = || host?.spec_or_default::<PodDisruptionBudgetSpec>().min_available;
    spec.min_available = spec.min_available.or_else(last);
    // Otherwise the tenant's status brings us back.
    if spec.min_available.is_some() {
        cx.mirror(DisruptionBudget, &cx.copy_metadata(DisruptionBudget, tenant), &spec, host).await?;
    }
    Ok(Action::Done)
}

impl Syncer for Budgets {
    fn name(&self) -> &'static str {
        "poddisruptionbudget"
    }

    fn resource(&self) -> Resource {
        DisruptionBudget
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        push_down(cx, tenant, None).await
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        push_down(cx, tenant, Some(host)).await
    }
}
