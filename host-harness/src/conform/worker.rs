//! The process that runs the cases, seen from both sides. It reports over a socket that stands in
//! for its standard input, since drivers and layers print to its output.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::api::Module;
use super::outcome::{Outcome, Stop};
use super::{Args, Body, Case};

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// With the device's name.
    Started(String),
    Unusable(String),
    Passed,
    Unsupported(String),
    Failed(String),
}

pub(super) struct Worker {
    child: Child,
    reports: BufReader<UnixStream>,
    timeout: u64,
    /// It has reported a failure, and does no more.
    spent: bool,
}

impl Worker {
    pub(super) fn start(args: &Args, first: usize) -> Result<Worker> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Duration::from_secs(args.timeout)))?;
        let child = Command::new(std::env::current_exe()?)
            .args(["conform", &format!("--worker-from={first}")])
            .args([&format!("--device={}", args.device), "--"])
            .args(&args.plugin)
            .args(&args.filters)
            .stdin(OwnedFd::from(theirs))
            .spawn()
            .context("can't start the process that runs the cases")?;
        Ok(Worker { child, reports: BufReader::new(ours), timeout: args.timeout, spent: false })
    }

    /// The next report. Silence or death is a failure, but for a clean exit with no case `due`.
    pub(super) fn next(&mut self, due: bool) -> Option<Report> {
        if self.spent {
            return None;
        }
        let mut line = String::new();
        let report = match self.reports.read_line(&mut line).map(|_| serde_json::from_str(&line)) {
            Ok(Ok(report)) => report,
            Ok(Err(_)) => match self.child.wait() {
                Ok(status) if status.success() && !due => return None,
                Ok(status) => Report::Failed(format!("the process ended with {status}")),
                Err(error) => Report::Failed(format!("the process is gone: {error}")),
            },
            Err(_) => Report::Failed(format!("no answer within {} s", self.timeout)),
        };
        self.spent = matches!(report, Report::Failed(_));
        Some(report)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The worker's side.
pub(super) fn serve(module: Module, cases: &[&Case]) -> Result<()> {
    let mut socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    run(module, cases, |report| Ok(writeln!(socket, "{}", serde_json::to_string(&report)?)?))
}

/// Runs the cases up to the first that fails.
pub(super) fn run(
    module: Module,
    cases: &[&Case],
    mut report: impl FnMut(Report) -> Result<()>,
) -> Result<()> {
    match module.take_use().and_then(|()| module.describe(module.index)) {
        Ok(properties) => {
            report(Report::Started(properties.get("name").cloned().unwrap_or_default()))?
        }
        Err(stop) => return report(Report::Unusable(stop.to_string())),
    }
    let mut in_use = true;
    for (index, case) in cases.iter().enumerate() {
        let mut outcome = run_case(module, case, &mut in_use);
        if index + 1 == cases.len() && !matches!(outcome, Err(Stop::Failed(_) | Stop::Status(..))) {
            outcome = hold(module, &mut in_use, false).and(outcome);
        }
        match outcome {
            Ok(()) => report(Report::Passed)?,
            Err(Stop::Unsupported(what)) => report(Report::Unsupported(what))?,
            Err(stop) => return report(Report::Failed(stop.to_string())),
        }
    }
    Ok(())
}

/// Starting a driver is slow, so one use serves all the cases that don't need the module stopped.
fn hold(module: Module, in_use: &mut bool, wanted: bool) -> Outcome {
    match (std::mem::replace(in_use, wanted), wanted) {
        (false, true) => module.take_use(),
        (true, false) => module.release_use(),
        _ => Ok(()),
    }
}

fn run_case(module: Module, case: &Case, in_use: &mut bool) -> Outcome {
    hold(module, in_use, matches!(case.body, Body::Device(_)))?;
    let outcome = match case.body {
        Body::Stopped(body) => body(module),
        Body::Device(body) => module.with_device(&[], body),
    };
    if matches!(outcome, Ok(()) | Err(Stop::Unsupported(_))) {
        check_eq!(module.uses(), u64::from(*in_use), "module uses after the case");
    }
    outcome
}
