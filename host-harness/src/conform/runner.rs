//! Runs cases in this process, and says how each ended.

use anyhow::Result;
use maar_host::Plugin;
use serde::{Deserialize, Serialize};

use super::api::Module;
use super::outcome::{Outcome, Stop};
use super::{Body, Case};

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// With the device's name.
    Started(String),
    Unusable(String),
    Passed,
    Unsupported(String),
    Failed(String),
}

/// Runs the cases up to the first that fails.
pub(crate) fn run(
    plugin: &Plugin,
    index: u32,
    cases: &[&Case],
    mut report: impl FnMut(Report) -> Result<()>,
) -> Result<()> {
    let module = Module { table: plugin.table(), index };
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
