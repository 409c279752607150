//! zservice turns a short ZService and shared templates into a Deployment, Job or Pod, and a Service.
//!
//! `plan` decides and `reconcile` acts, on what `world` has cached. `rollouts` stages changes to shared objects.
//! `offline` runs the same rendering on files.

mod api;
mod metrics;
mod offline;
mod plan;
mod reconcile;
mod rollouts;
mod world;

use std::process::ExitCode;
use std::sync::Arc;

use common::{App, Controller, NoArgs, Runtime};

use crate::world::World;

fn main() -> ExitCode {
    App::new("zservice", env!("CARGO_PKG_DESCRIPTION"), api::crds)
        .command("render", "Print the children of the ZServices in files, without a cluster", offline::run)
        .run(run)
}

async fn run(_: NoArgs, runtime: Runtime) -> anyhow::Result<()> {
    let world = Arc::new(World::watch(&runtime));
    runtime.set_up();
    // An absent reference or admission means something only once every cache is filled.
    world.listed().await;

    let (for_services, for_rollouts, inputs) = (world.clone(), world.clone(), world.clone());
    tokio::join!(
        Controller::new(&runtime, &world.service_queue)
            .of_objects(world.zservices.cache.has_key())
            .run(move |key| reconcile::reconcile(for_services.clone(), key)),
        Controller::new(&runtime, &world.rollout_queue)
            .of_objects(move |key| inputs.input(key).is_some() || !inputs.users_of(key).is_empty())
            .run(move |key| rollouts::reconcile(for_rollouts.clone(), key)),
    );
    Ok(())
}
