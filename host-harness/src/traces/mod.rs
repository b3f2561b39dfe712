//! The subcommands that work on traces, and what they share.
//!
//! A [`source::Trace`] gives checked steps, a [`player::Player`] makes them on a plugin, and each
//! subcommand is a loop over the two.

pub(crate) mod diff;
pub(crate) mod replay;
pub(crate) mod show;
pub(crate) mod shrink;
pub(crate) mod snapshot;

mod commands;
mod compare;
mod describe;
mod kernels;
mod model;
mod player;
mod regions;
mod side;
mod source;
mod strays;
mod text;

use anyhow::Result;

use crate::Verdict;

/// What a replay is there to find, as opposed to a reason why it can't run. Each holds its report.
#[derive(Debug)]
enum Failure {
    /// The call with this number gave other bytes.
    Mismatch(u64, String),
    /// The call with this number ended with a fault of the device, the driver or the plugin.
    Fault(u64, maar_host::abi::MaarStatus, String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::Mismatch(_, report) | Self::Fault(_, _, report)) = self;
        f.write_str(report)
    }
}

impl std::error::Error for Failure {}

/// Prints a [`Failure`], and passes other errors on.
fn verdict(result: Result<()>) -> Result<Verdict> {
    let Err(error) = result else { return Ok(Verdict::Passed) };
    println!("{}", error.downcast::<Failure>()?);
    Ok(Verdict::Failed)
}
