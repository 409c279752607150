//! seed-sync copies objects from a hub cluster to spoke clusters: Kubermatic's Seeds, or whatever a rule chooses.

mod api;
mod args;
mod kubermatic;
mod link;
mod meter;
mod plan;
mod rules;
mod served;

use std::process::ExitCode;

use anyhow::Result;
use common::{App, Kind, Recorder, Runtime};

use crate::args::{Args, Mode};

fn main() -> ExitCode {
    App::new("seed-sync", env!("CARGO_PKG_DESCRIPTION"), api::crds).run(run)
}

async fn run(args: Args, runtime: Runtime) -> Result<()> {
    args.check()?;
    let events = Recorder::new(runtime.client(), "seed-sync");
    let no_crds = "neither replicationrules nor Kubermatic's seeds are served; apply the output of `seed-sync crds`";
    let any_front_end = runtime.readiness().check("front end", no_crds);
    // Gives a check that holds readiness back until the front end has declared its own.
    let turn_of = async |mode: Mode, kinds: [Kind; 2]| {
        match args.mode {
            Mode::Auto => served::any(runtime.client(), &kinds).await,
            chosen if chosen == mode || chosen == Mode::Both => {}
            _ => std::future::pending().await,
        }
        let starting = runtime.readiness().check(format!("{mode:?}").to_lowercase(), "it is being set up");
        any_front_end.pass();
        tracing::info!(?mode, "starting a front end");
        starting
    };
    let rules = async {
        let starting = turn_of(Mode::Rules, rules::kinds()).await;
        rules::run(&args, &runtime, &events, starting).await;
    };
    let kubermatic = async {
        let starting = turn_of(Mode::Kubermatic, kubermatic::kinds()).await;
        kubermatic::run(&args, &runtime, &events, starting).await;
    };
    runtime.set_up();
    tokio::join!(rules, kubermatic);
    Ok(())
}
