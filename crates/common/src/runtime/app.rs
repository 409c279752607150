//! A binary's `main`: reads the command line, then runs a command or the controller.

use std::io::Write;
use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Context, Error, Result, anyhow};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use futures::future::OptionFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info, warn};

use super::{CommonArgs, Runtime, batching, logging, server};
use crate::client::home_config;
use crate::leader::{Elector, Seats};
use crate::{Client, manifest, metrics};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const USAGE_ERROR: u8 = 2;

/// With glibc's, a fifth of the CPU went on allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Handler = Box<dyn FnOnce(&ArgMatches) -> Result<()>>;

/// For a controller that has no flags of its own.
#[derive(Clone, Copy, Debug, Args)]
pub struct NoArgs {}

/// Describes a binary.
///
/// It exits with 0 after a signal, 1 after a failure or a lost Lease, and 2 after a bad flag.
#[must_use]
pub struct App {
    name: &'static str,
    about: &'static str,
    commands: Vec<(Command, Handler)>,
}

impl App {
    /// `crds` gives the CustomResourceDefinitions that the binary owns, for its `crds` command.
    pub fn new(name: &'static str, about: &'static str, crds: fn() -> Vec<CustomResourceDefinition>) -> Self {
        let print = move |_: NoArgs| Ok(std::io::stdout().write_all(manifest::to_yaml(&crds())?.as_bytes())?);
        Self { name, about, commands: Vec::new() }.command("crds", "Print the CRDs that this program owns", print)
    }

    /// Adds a command that needs no cluster. An error is printed as one message and gives exit status 1.
    pub fn command<A: Args>(
        mut self,
        name: &'static str,
        about: &'static str,
        run: impl FnOnce(A) -> Result<()> + 'static,
    ) -> Self {
        let command = A::augment_args(Command::new(name)).about(about).long_about(None);
        self.commands.push((command, Box::new(move |matches| run(A::from_arg_matches(matches)?))));
        self
    }

    /// Runs the command that was asked for, or else `controller` with its own flags `A`.
    ///
    /// `controller` runs on every replica: it starts its watches, then its [`crate::Controller`]s, and never returns
    /// unless it fails.
    pub fn run<A: Args, F: Future<Output = Result<()>>>(self, controller: impl FnOnce(A, Runtime) -> F) -> ExitCode {
        let (name, (commands, handlers)): (_, (Vec<_>, Vec<_>)) = (self.name, self.commands.into_iter().unzip());
        let cli = CommonArgs::augment_args(A::augment_args(Command::new(name)).next_help_heading(None));
        let cli = cli.about(self.about).long_about(None).version(VERSION).args_override_self(true);
        let cli = cli.subcommands(&commands).args_conflicts_with_subcommands(true).subcommand_negates_reqs(true);
        let matches = match cli.try_get_matches() {
            Ok(matches) => matches,
            Err(error) if error.use_stderr() => return refuse(name, &usage_sentence(&error), USAGE_ERROR),
            Err(help) => help.exit(),
        };
        for (command, handler) in commands.iter().zip(handlers) {
            if let Some(matches) = matches.subcommand_matches(command.get_name()) {
                return match handler(matches) {
                    Err(error) if !is_closed_pipe(&error) => refuse(name, &format!("{error:#}"), 1),
                    _ => ExitCode::SUCCESS,
                };
            }
        }
        let parse = || {
            let args = CommonArgs::from_arg_matches(&matches)?;
            args.check()?;
            anyhow::Ok((args, A::from_arg_matches(&matches)?))
        };
        match parse() {
            Ok((args, own)) => serve(name, args, |runtime| controller(own, runtime))
                .unwrap_or_else(|error| refuse(name, &format!("{error:#}").replace('\n', " "), 1)),
            Err(error) => refuse(name, &error.to_string(), USAGE_ERROR),
        }
    }
}

fn refuse(name: &str, sentence: &str, status: u8) -> ExitCode {
    eprintln!("{name}: {sentence}");
    status.into()
}

/// A reader such as `head` has had enough, which is no failure.
fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

/// clap's message and its tip on one line, without the usage block.
fn usage_sentence(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    format!("{}; see --help", words.join(" ").trim_start_matches("error: ").replace(" tip: ", "; "))
}

/// An error means that the process did not start. Later failures go to the log.
fn serve<F>(name: &'static str, args: CommonArgs, controller: impl FnOnce(Runtime) -> F) -> Result<ExitCode>
where
    F: Future<Output = Result<()>>,
{
    // Otherwise the pages of a list would add up in memory, freed but not yet given back.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    // The work is mostly waiting for API servers, and handing it from thread to thread costs CPU and memory.
    let tokio = match args.threads {
        1 => Builder::new_current_thread().on_thread_park(batching::let_work_gather).enable_all().build()?,
        threads => Builder::new_multi_thread().worker_threads(threads.into()).enable_all().build()?,
    };
    let outcome = tokio.block_on(async {
        let signals = Signals::listen()?;
        let config = home_config(args.kubeconfig.as_deref(), args.context.as_deref()).await?;
        let seats = args.seats(name, &config.default_namespace);
        let client = Client::new(config, "local", name).context("cannot use the kubeconfig")?;
        let runtime = Runtime::new(name, args, client);
        let servers = server::bind(runtime.args(), runtime.readiness()).await?;

        logging::init(name, runtime.args().log_level, runtime.args().log_format);
        // The controller's first step checks its own flags, and a refusal there is a failure to start too.
        let mut controller = pin!(controller(runtime.clone()));
        if let std::task::Poll::Ready(outcome) = futures::poll!(&mut controller) {
            return Err(outcome.err().unwrap_or_else(ended));
        }
        info!(program = name, version = VERSION, server = %runtime.client().server(), "starting");
        metrics::gauge("flotilla_build_info", "Always 1.", &["program", "version"])
            .with_label_values(&[name, VERSION])
            .set(1);
        let shard = runtime.args().shard();
        metrics::gauge("flotilla_shards", "How many shards there are, by the one that this is.", &["shard"])
            .with_label_values(&[shard.to_string()])
            .set(shard.count().into());
        let _servers: Vec<_> = servers.into_iter().map(|server| runtime.spawn("http", server.serve())).collect();
        let shared = runtime.0.clone();
        let _rights = runtime.spawn("rights", async move { shared.rights.review(shared.client.clone()).await });

        Ok(match supervise(&runtime, elector(&runtime, seats), signals, controller).await {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                error!(error = format!("{error:#}"), "stopping");
                ExitCode::FAILURE
            }
        })
    });
    // A blocked thread, such as one in a credential plugin, must not hold the exit up.
    tokio.shutdown_background();
    outcome
}

fn ended() -> Error {
    anyhow!("the controller ended unexpectedly")
}

fn elector(runtime: &Runtime, seats: Seats) -> Option<Elector> {
    let gate = runtime.lifecycle().gate.clone();
    if !runtime.args().leader_elect {
        gate.open_for_good();
        return None;
    }
    let check = runtime.readiness().check("lease", "not read yet");
    Some(Elector::new(runtime.client(), runtime.args(), seats, gate, check))
}

/// Runs until a signal has been followed by a drain, or something fails. Renewals go on during the drain.
async fn supervise(
    runtime: &Runtime,
    mut elector: Option<Elector>,
    mut signals: Signals,
    controller: impl Future<Output = Result<()>>,
) -> Result<()> {
    let shutdown = async {
        signals.next().await;
        info!("draining");
        tokio::select! {
            drained = tokio::time::timeout(runtime.args().graceful_shutdown_timeout, runtime.lifecycle().drain()) => {
                Ok(drained.is_ok())
            }
            () = signals.next() => Err(anyhow!("a second signal cut the drain short")),
        }
    };
    let outcome = tokio::select! {
        drained = shutdown => drained,
        Some(loss) = OptionFuture::from(elector.as_mut().map(Elector::run)) => Err(loss),
        outcome = controller => Err(outcome.err().unwrap_or_else(ended)),
        () = runtime.0.crashed.cancelled() => Err(anyhow!("{}", runtime.0.crash.get().map_or("", String::as_str))),
    };
    runtime.lifecycle().gate.close();
    match (outcome?, &mut elector) {
        (true, Some(elector)) => elector.release().await,
        (true, None) => {}
        // A write may still be on its way, so the next leader must wait for the Lease to expire.
        (false, _) => warn!("reconciles were still running at the end of --graceful-shutdown-timeout"),
    }
    Ok(())
}

struct Signals(Signal, Signal);

impl Signals {
    fn listen() -> Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
