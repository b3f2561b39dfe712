//! `maar doctor`: tries a device on all that Maar asks of one, and writes a report for a bug.
//!
//! This process never loads the plugin. A worker takes the steps, and is replaced after each failure.

mod examination;
mod expectations;
mod finding;
mod kernels;
mod operands;
mod privacy;
mod report;
mod routes;
mod speeds;
mod steps;
mod traps;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::Verdict;
use crate::worker::{self, Silence, Worker};
use finding::Finding;
use report::Report;

/// Each hang or loss may reset the GPU that draws the owner's screen.
const MOST_STALLS: usize = 3;

/// Test a GPU and its driver, and write a report to attach to a bug
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  maar doctor                     Test the first Vulkan device
  maar doctor --device 1          Test another; `maar devices` lists them
  maar doctor kernels/ptx warps   Run only some of the checks

The report holds no user or host name, path, UUID or environment, and is sent nowhere.
Exit status: 0, or 1 if a check failed. A warning is no failure.")]
pub(crate) struct Args {
    /// Run only the checks whose name contains one of these
    filters: Vec<String>,
    /// The plugin whose device is tested
    #[arg(long, value_name = "NAME|PATH", default_value = "vulkan")]
    plugin: OsString,
    /// The device's index
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// Where to write the report
    #[arg(long, value_name = "FILE", default_value = "maar-doctor.txt")]
    report: PathBuf,
    /// Fail a check that takes longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Be the worker, from this step on
    #[arg(long, hide = true)]
    worker_from: Option<usize>,
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let steps = steps::select(&args.filters)?;
    let plugin = maar_host::find_plugin(&args.plugin)?;
    if let Some(first) = args.worker_from {
        let rest = steps.get(first..).unwrap_or_default();
        steps::take(&plugin, args.device, rest, worker::sender()?)?;
        return Ok(Verdict::Passed);
    }

    let mut report = Report::create(&args.report, &plugin, steps.len())?;
    let (mut worker, mut stalls) = (None, 0);
    for (index, step) in steps.iter().enumerate() {
        report.begin(&step.title())?;
        let serving = match &mut worker {
            Some(serving) => serving,
            None => worker.insert(start(&args, index)?),
        };
        let finding = match serving.receive() {
            Ok(finding) => finding,
            Err(Silence::Ended(end)) if end.success() && index + 1 == steps.len() => {
                Finding::Passed
            }
            Err(hang @ Silence::Hung(_)) => Finding::Stalled(hang.to_string()),
            Err(crash) => Finding::Failed(crash.to_string()),
        };
        report.end(&step.title(), &finding)?;
        stalls += usize::from(matches!(finding, Finding::Stalled(_)));
        if finding.is_failure() {
            worker = None;
            if index == 0 || stalls == MOST_STALLS {
                break;
            }
        }
    }
    report.finish()
}

fn start(args: &Args, first: usize) -> Result<Worker> {
    Worker::start(args.timeout, |command| {
        let mut plugin = OsString::from("--plugin=");
        plugin.push(&args.plugin);
        command.args(["doctor", &format!("--worker-from={first}")]).arg(plugin);
        command.args([&format!("--device={}", args.device), "--"]).args(&args.filters);
    })
}
