//! One subject's turn under one load: its processes, and the figures of each phase.

use std::fmt::Debug;
use std::hash::Hash;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tests::{Binary, User};

use super::Options;
use super::driver::{Audit, Entry, Program, Server, Watch};
use super::report::{Run, SHARDS, Subject, percentile};
use crate::usage::Usage;

/// Longer than a one-second retry after a conflict.
const QUIET: Duration = Duration::from_millis(1200);
/// What a subject at rest may use in that time.
const QUIET_CPU_SECONDS: f64 = 0.06;
/// Between single changes, so that one's aftermath does not delay the next.
const PAUSE: Duration = Duration::from_millis(30);

pub(super) struct Trial<'a> {
    pub(super) options: &'a Options,
    programs: Vec<Program>,
    /// Each with the prefix for its requests' labels.
    audits: Vec<(&'static str, Audit)>,
    run: Run,
}

impl<'a> Trial<'a> {
    pub(super) fn new(subject: Subject, options: &'a Options) -> Self {
        Self { options, programs: Vec::new(), audits: Vec::new(), run: Run::new(subject) }
    }

    pub(super) fn subject(&self) -> Subject {
        self.run.subject
    }

    /// Counts the subject's requests to these servers from now on.
    pub(super) fn observe<'s>(
        &mut self,
        prefix: &'static str,
        servers: impl IntoIterator<Item = &'s Server>,
    ) -> Result<()> {
        servers.into_iter().try_for_each(|server| server.audit().map(|audit| self.audits.push((prefix, audit))))
    }

    /// Starts our controller, or each of its shards, with its chart's rights.
    pub(super) fn start(&mut self, binary: &str, server: &Server, args: &[&str]) -> Result<()> {
        let shards = match self.subject() {
            Subject::Shards => (0..SHARDS).map(|shard| format!("--shards={SHARDS} --shard={shard}")).collect(),
            _ => vec![String::new()],
        };
        for shard in shards {
            let users_own = self.options.controller_arg.iter().map(String::as_str);
            let args = ["--log-level=info"].into_iter().chain(args.iter().copied());
            let args: Vec<_> = args.chain(shard.split_whitespace()).chain(users_own).collect();
            self.adopt(Program::Ours(Binary::spawn(binary, server.url(), &User::new_admin()?, &args)?.into()));
        }
        Ok(())
    }

    pub(super) fn adopt(&mut self, program: Program) {
        self.programs.push(program);
    }

    pub(super) fn controller(&self) -> Result<&Binary> {
        match self.programs.first() {
            Some(Program::Ours(binary)) => Ok(binary),
            _ => anyhow::bail!("no controller of ours is running"),
        }
    }

    /// Notes the subject's peak memory, and each shard's share, and kills it.
    pub(super) fn stop(&mut self) -> Result<()> {
        for (shard, usage) in self.usages()?.into_iter().enumerate() {
            self.raise("peak_rss_mib", usage.peak_rss_mib);
            if matches!(self.subject(), Subject::Shards) {
                self.set(&format!("shard{shard}.cpu_s"), usage.cpu_seconds);
                self.set(&format!("shard{shard}.peak_rss_mib"), usage.peak_rss_mib);
            }
        }
        self.programs.clear();
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Run> {
        self.stop()?;
        let load = std::fs::read_to_string("/proc/loadavg")?;
        self.run.load_average = load.split(' ').next().unwrap_or_default().parse()?;
        Ok(self.run)
    }

    pub(super) fn end_of_log(&self) -> String {
        self.programs.iter().map(|program| program.process().last_lines(15)).collect::<Vec<_>>().join("\n\n")
    }

    pub(super) fn set(&mut self, figure: &str, value: f64) {
        self.run.figures.insert(figure.to_owned(), (value * 1000.0).round() / 1000.0);
    }

    fn raise(&mut self, figure: &str, value: f64) {
        self.set(figure, self.get(figure).map_or(value, |known| known.max(value)));
    }

    pub(super) fn get(&self, figure: &str) -> Result<f64> {
        self.run.figures.get(figure).copied().with_context(|| format!("{figure} has not been measured"))
    }

    /// Notes what some phases took together, under the name `work`.
    pub(super) fn sum_up(&mut self, phases: &[&str]) -> Result<()> {
        for figure in ["cpu_s", "seconds"] {
            let sum = phases.iter().map(|phase| self.get(&format!("{phase}.{figure}"))).sum::<Result<f64>>()?;
            self.set(&format!("work.{figure}"), sum);
        }
        Ok(())
    }

    /// Waits until each of these objects is in a wanted state, and says when the last one reached it.
    pub(super) fn wait<K: Debug + Eq + Hash + Send + 'static, S: Clone + Debug + PartialEq + Send + 'static>(
        &self,
        watch: &Watch<K, S>,
        keys: impl IntoIterator<Item = K>,
        is_wanted: impl Fn(&K, &S) -> bool,
    ) -> Result<Instant> {
        let (began, mut last) = (Instant::now(), None);
        for key in keys {
            let since = loop {
                match watch.reached(&key, |state| is_wanted(&key, state))? {
                    Some(since) => break since,
                    None => self
                        .check_patience(began)
                        .with_context(|| format!("{key:?} is {:?}", watch.state(&key).ok()))?,
                }
            };
            last = last.max(Some(since));
        }
        last.context("there is nothing to wait for")
    }

    /// Repeats a step of the subject's start until it succeeds.
    pub(super) fn poll<T>(&self, every: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(error) => self.check_patience(began).context(error)?,
            }
            sleep(every);
        }
    }

    fn check_patience(&self, began: Instant) -> Result<()> {
        self.programs.iter().try_for_each(|program| program.process().ensure_running())?;
        ensure!(began.elapsed() < self.options.timeout, "gave up after {:?}", self.options.timeout);
        Ok(())
    }

    /// Measures `act`, which says when the servers showed its outcome. CPU and requests count until the subject is quiet.
    pub(super) fn phase(&mut self, name: &str, act: impl FnOnce(&mut Self) -> Result<Instant>) -> Result<()> {
        self.news()?;
        let driver_cpu = || Usage::of(std::process::id()).map(|usage| usage.cpu_seconds);
        let (cpu, driver, clock, began) = (self.cpu_seconds()?, driver_cpu()?, Timestamp::now(), Instant::now());
        let seconds = act(self).with_context(|| format!("in the phase {name}"))?.duration_since(began).as_secs_f64();
        let driver = driver_cpu()? - driver;
        let requests = self.settle()?;
        let cpu = self.cpu_seconds()? - cpu;
        eprintln!("  {name}: {seconds:.2} s, {cpu:.2} s of CPU, {} requests", requests.len());

        let (events, others): (Vec<_>, Vec<_>) =
            requests.iter().map(|(_, entry)| entry).partition(|entry| entry.is_event());
        let writes: Vec<_> = others.iter().filter(|entry| entry.is_write()).map(|entry| entry.answered).collect();
        let last_write =
            writes.iter().max().map(|last| ("last_write_seconds", last.duration_since(clock).as_secs_f64()));
        let figures = [
            ("seconds", seconds),
            ("cpu_s", cpu),
            ("driver_cpu_s", driver),
            ("requests", others.len() as f64),
            ("writes", writes.len() as f64),
            ("events", events.iter().filter(|entry| entry.is_write()).count() as f64),
            ("rss_mib", self.usages()?.iter().map(|usage| usage.rss_mib).sum()),
        ];
        for (figure, value) in figures.into_iter().chain(last_write) {
            self.set(&format!("{name}.{figure}"), value);
        }
        let counts = self.run.requests.entry(name.to_owned()).or_default();
        for (prefix, entry) in &requests {
            *counts.entry(format!("{prefix}{}", entry.label())).or_default() += 1;
        }
        Ok(())
    }

    /// A phase in which nothing changes.
    pub(super) fn rest(&mut self, name: &str) -> Result<()> {
        self.phase(name, |trial| {
            sleep(trial.options.rest());
            Ok(Instant::now())
        })
    }

    /// A phase of changes that are made one at a time. `change` says when each of its effects showed.
    pub(super) fn singles<I: IntoIterator<Item = Instant>>(
        &mut self,
        name: &str,
        numbers: impl IntoIterator<Item = usize>,
        mut change: impl FnMut(&Self, usize) -> Result<I>,
    ) -> Result<()> {
        let (mut delays, mut changes) = (Vec::new(), 0.0);
        self.phase(name, |trial| {
            for number in numbers {
                let began = Instant::now();
                delays.extend(
                    change(trial, number)?.into_iter().map(|at| at.duration_since(began).as_secs_f64() * 1000.0),
                );
                changes += 1.0;
                sleep(PAUSE);
            }
            Ok(Instant::now())
        })?;
        for share in [50, 99] {
            self.set(&format!("{name}.p{share}_ms"), percentile(&mut delays, share).context("nothing was sampled")?);
        }
        self.set(&format!("{name}.changes"), changes);
        Ok(())
    }

    /// Waits until the subject neither writes nor computes, and gives the requests that were not yet counted.
    pub(super) fn settle(&mut self) -> Result<Vec<(&'static str, Entry)>> {
        let (began, mut requests) = (Instant::now(), self.news()?);
        loop {
            let cpu = self.cpu_seconds()?;
            sleep(QUIET.mul_f64(self.options.scale.clamp(0.1, 1.0)));
            let news = self.news()?;
            let is_quiet =
                !news.iter().any(|(_, entry)| entry.is_write()) && self.cpu_seconds()? - cpu < QUIET_CPU_SECONDS;
            requests.extend(news);
            if is_quiet {
                return Ok(requests);
            }
            self.check_patience(began).context("the subject does not come to rest")?;
        }
    }

    fn news(&mut self) -> Result<Vec<(&'static str, Entry)>> {
        let mut news = Vec::new();
        for (prefix, audit) in &mut self.audits {
            news.extend(audit.news()?.into_iter().map(|entry| (*prefix, entry)));
        }
        Ok(news)
    }

    fn usages(&self) -> Result<Vec<Usage>> {
        self.programs.iter().map(Program::usage).collect()
    }

    fn cpu_seconds(&self) -> Result<f64> {
        Ok(self.usages()?.iter().map(|usage| usage.cpu_seconds).sum())
    }
}
