//! Keeps the Service in line with the render.

use super::writes::Manner;
use super::{Pass, Step};
use crate::api::WorkloadKind;
use crate::plan::children::stamped;
use crate::plan::render::Render;
use crate::plan::{Verdict, drift};

impl Pass<'_> {
    pub(super) async fn converge_service(&mut self, render: &Render, selects: WorkloadKind) -> Step {
        let (store, name) = (&self.world.services, &self.key.name);
        let Some(object) = self.parent().service(render, selects).map(stamped) else {
            return match self.owned(store, name) {
                Some(unwanted) => self.delete(store, &unwanted, false).await,
                None => Ok(()),
            };
        };
        let live = self.obtain(store, &object, Manner::Applied).await?;
        // A cluster IP can be neither added nor removed.
        let must_be_replaced = live.is_headless() != (object["spec"]["clusterIP"] == "None");
        if must_be_replaced && !live.metadata.is_terminating() {
            self.try_out(store, &object).await?;
            self.delete(store, &live, false).await?;
        }
        if must_be_replaced || live.metadata.is_terminating() {
            self.note(Verdict::progressing(format!("Service {name} is being replaced")));
        } else if !drift::is_in_place(&object, &live.metadata) {
            self.apply(store, &live, &object).await?;
        }
        Ok(())
    }
}
