//! rb-status replaces Karmada's binding status controllers.
//!
//! It collects the statuses of a binding's Works into the binding, then folds them into the status of the template.

mod api;
mod controller;
mod interpreters;
mod lua;
mod offline;
mod plan;
mod webhook;

use std::process::ExitCode;

use common::App;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|word| word == lua::worker::SUBCOMMAND) {
        return lua::worker::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    App::new("rb-status", env!("CARGO_PKG_DESCRIPTION"), Vec::new)
        .command("aggregate", "Print the status that a template would get, without a cluster", offline::run)
        .run(controller::run)
}
