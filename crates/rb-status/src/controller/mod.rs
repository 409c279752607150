//! The running controller, in two stages.
//!
//! The binding stage writes a binding's status from its Works. It then hands the binding to the lane of its template's
//! kind, which writes the template's status. Each lane has its own queue and workers, so a slow script, webhook or API
//! holds up no other kind, and never a binding's own status.

mod binding_stage;
mod bindings;
mod lane;
mod lanes;
mod metrics;
mod news;
mod share;
mod status_writer;
mod templates;
mod works;

use std::sync::Arc;

use common::{Controller, NoArgs, Runtime};

use self::bindings::{Bindings, ScopedBindings};
use self::lanes::Lanes;
use self::news::NewsBoard;
use self::works::Works;

const SUCCEEDED: &str = "AggregateStatusSucceed";
const FAILED: &str = "AggregateStatusFailed";
/// Conflicts in a row after which a reconcile gives way and backs off.
const MAX_WRITE_TRIES: usize = 5;

/// What both stages read.
struct Context {
    runtime: Runtime,
    bindings: Bindings,
    works: Works,
    news: NewsBoard,
}

pub(crate) async fn run(_: NoArgs, runtime: Runtime) -> anyhow::Result<()> {
    let news = NewsBoard::new(&runtime);
    let bindings = Bindings::watch(&runtime, &news);
    let works = Works::watch(&runtime, &bindings, &news);
    let context = Arc::new(Context { runtime: runtime.clone(), bindings, works, news });
    let lanes = Arc::new(Lanes::watch(&context));

    // Without the Works a binding would lose its items, and without the scripts a template would get the wrong rule.
    context.works.listed().await;
    context.bindings.listed().await;
    lanes.load().await;

    let start = |bindings: &ScopedBindings| {
        let (context, lanes) = (context.clone(), lanes.clone());
        let reconcile = move |key| binding_stage::reconcile(context.clone(), lanes.clone(), key);
        let controller = Controller::new(&runtime, &bindings.queue).of_objects(bindings.objects.cache.has_key());
        runtime.spawn("bindings", controller.run(reconcile))
    };
    let _controllers: Vec<_> = context.bindings.all().map(start).collect();
    lanes.maintain().await
}
