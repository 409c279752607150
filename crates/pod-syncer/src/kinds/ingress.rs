//! Ingresses: the spec goes down, and the load balancer's addresses come up.

use common::Action;
use k8s_openapi::api::networking::v1::IngressSpec;

use crate::{
    engine::{
        Context, Error, How, Outcome,
        Resource::{self, Ingress},
        Syncer,
    },
    plan::{
        ingress,
        metadata::Applied,
        object::{Object, digest},
    },
};

const CLASS: &str = "ingressClassName";

pub(super) struct Ingresses;

async fn push_down(cx: &Context<'_>, tenant: &Object, host: Option<&Object>) -> Result<(), Error> {
    let mut spec = ingress::translate(&cx.settings, tenant)?;
    let mut metadata = cx.copy_metadata(Ingress, tenant).without_annotations(|key| key == ingress::CLASS_ANNOTATION);
    match (&spec.ingress_class_name, host) {
        (Some(class), _) => drop(metadata.applied.options.insert(CLASS.into(), digest(class))),
        // A class that we did not send is the host's default.
        (None, Some(host)) if !Applied::read(host).options.contains_key(CLASS) => {
            spec.ingress_class_name = host.spec_or_default::<IngressSpec>().ingress_class_name;
        }
        (None, _) => {}
    }
    cx.mirror(Ingress, &metadata, &spec, host).await
}

impl Syncer for Ingresses {
    fn name(&self) -> &'static str {
        "ingress"
    }

    fn resource(&self) -> Resource {
        Ingress
    }

    async fn sync_down(&self, cx: &Context<'_>, tenant: &Object) -> Outcome {
        push_down(cx, tenant, None).await.map(|()| Action::Done)
    }

    async fn sync(&self, cx: &Context<'_>, tenant: &Object, host: &Object) -> Outcome {
        let down = push_down(cx, tenant, Some(host)).await;
        let up = match ingress::status_patch(tenant, host) {
            Some(patch) => cx.tenant(Ingress).patch(tenant, How::MERGE.to("status"), patch).await.map(drop),
            None => Ok(()),
        };
        cx.both(down, up)
    }
}
