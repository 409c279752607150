//! Runs the fuzz targets for longer than the tests do.

use anyhow::Result;
use fuzzer::{SCALE_VARIABLE, SEED_VARIABLE};
use tests::cargo;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Chooses the inputs; the same seed and scale give the same ones
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Try this many times as many inputs as the tests do
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    scale: u64,
    /// A target's name, such as fuzz::quantities
    #[arg(default_value = "fuzz::")]
    target: String,
}

pub(crate) fn fuzz(options: &Options) -> Result<()> {
    let mut command = cargo();
    command.args(["test", "--workspace", "--no-fail-fast", "--quiet", "--lib", "--bins", "--test", "limits"]);
    command.args([&options.target, "--", "--nocapture"]);
    crate::run(command.env(SEED_VARIABLE, options.seed.to_string()).env(SCALE_VARIABLE, options.scale.to_string()))
}
