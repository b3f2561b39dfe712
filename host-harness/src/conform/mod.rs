//! `maar conform`: holds a plugin to the ABI's rules.
//!
//! The cases run in a worker process, which is replaced after each failure, so that a crash, a
//! hang or a broken module costs one case and not the report.

#[macro_use]
mod outcome;
#[macro_use]
mod api;
mod cases;
pub(crate) mod kernels;
pub(crate) mod runner;

use std::ffi::OsString;

use anyhow::{Result, ensure};
use maar_host::Plugin;

use crate::Verdict;
use crate::worker::{self, Silence, Worker};
use api::{Device, Module};
use outcome::Outcome;
use runner::Report;

/// Check that a plugin keeps the ABI's rules
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  maar conform vulkan                       Run every case on device 0
  maar conform ./libmy_plugin.so copies     Run one topic
  MAAR_DISABLE=addresses maar conform vulkan

A case that needs an optional entry that the plugin lacks is unsupported, and no failure.")]
pub(crate) struct Args {
    /// The plugin's name or path
    #[arg(required_unless_present = "list")]
    plugin: Option<OsString>,
    /// Run only the cases whose "topic/name" contains one of these
    filters: Vec<String>,
    /// The device's index
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// List the cases, and run none
    #[arg(long)]
    list: bool,
    /// Fail a case that takes longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Run the cases in this process, as a debugger needs. The first failure ends the run
    #[arg(long)]
    in_process: bool,
    /// Be the worker, from this case on
    #[arg(long, hide = true)]
    worker_from: Option<usize>,
}

/// One rule, and the code that checks it.
pub(crate) struct Case {
    /// The path of its module, which is named after the topic.
    module: &'static str,
    name: &'static str,
    body: Body,
}

enum Body {
    /// It starts and ends with the module stopped.
    Stopped(fn(Module) -> Outcome),
    /// It gets a device of its own.
    Device(fn(Device) -> Outcome),
}

inventory::collect!(Case);

impl Case {
    pub(crate) fn title(&self) -> String {
        format!("{}/{}", self.module.rsplit("::").next().unwrap_or_default(), self.name)
    }
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let cases = select(&args.filters)?;
    if args.list {
        cases.iter().for_each(|case| println!("{}", case.title()));
        return Ok(Verdict::Passed);
    }
    let plugin = Plugin::load(args.plugin.clone().unwrap_or_default())?;
    if let Some(first) = args.worker_from {
        let rest = cases.get(first..).unwrap_or_default();
        runner::run(&plugin, args.device, rest, worker::sender()?)?;
        return Ok(Verdict::Passed);
    }
    let mut tally = Tally { plugin: &plugin, cases: &cases, counts: [0; 3] };
    if args.in_process {
        runner::run(&plugin, args.device, &cases, |report| tally.print(report))?;
    }
    while !args.in_process && tally.done() < cases.len() {
        let mut worker = Worker::start(args.timeout, |command| {
            command.args(["conform", &format!("--worker-from={}", tally.done())]);
            command.args([&format!("--device={}", args.device), "--"]);
            command.args(&args.plugin).args(&args.filters);
        })?;
        let mut failed = false;
        while !failed {
            let report = match worker.receive() {
                Ok(report) => report,
                Err(Silence::Ended(end)) if end.success() && tally.done() == cases.len() => break,
                Err(silence) => Report::Failed(silence.to_string()),
            };
            failed = matches!(report, Report::Failed(_));
            tally.print(report)?;
        }
    }
    let [passed, unsupported, failed] = tally.counts;
    println!("{passed} passed, {unsupported} unsupported, {failed} failed");
    Ok(if failed == 0 { Verdict::Passed } else { Verdict::Failed })
}

pub(crate) fn select(filters: &[String]) -> Result<Vec<&'static Case>> {
    let mut cases: Vec<&Case> = inventory::iter::<Case>().collect();
    cases.sort_by_key(|case| case.title());
    for filter in filters {
        let matches = cases.iter().any(|case| case.title().contains(filter));
        ensure!(matches, "no case's name contains {filter:?}; --list shows them");
    }
    cases.retain(|case| filters.is_empty() || filters.iter().any(|f| case.title().contains(f)));
    Ok(cases)
}

struct Tally<'a> {
    plugin: &'a Plugin,
    cases: &'a [&'a Case],
    /// Passed, unsupported and failed.
    counts: [usize; 3],
}

impl Tally<'_> {
    fn done(&self) -> usize {
        self.counts.iter().sum()
    }

    fn print(&mut self, report: Report) -> Result<()> {
        let title = self.cases.get(self.done()).map_or("exit".into(), |case| case.title());
        let (column, line) = match report {
            Report::Started(device) => {
                if self.done() == 0 {
                    println!("{:?}, on {device:?}", self.plugin);
                }
                return Ok(());
            }
            Report::Unusable(cause) => anyhow::bail!("can't use the plugin's device: {cause}"),
            Report::Passed => (0, format!("ok           {title}")),
            Report::Unsupported(what) => (1, format!("unsupported  {title}: {what}")),
            Report::Failed(cause) => (2, format!("FAILED       {title}: {cause}")),
        };
        println!("{line}");
        self.counts[column] += 1;
        Ok(())
    }
}
