//! `maar diff`: runs a trace on two sides, and finds the first kernel whose output differs.

use std::path::PathBuf;

use anyhow::Result;
use maar_host::Region;
use maar_host::trace::Call;

use super::compare::Comparison;
use super::model::{Step, Use};
use super::player::{Options, Player};
use super::regions::{reversed, rows_overlap, source_offset};
use super::side::{Reference, Side};
use super::source::Trace;
use super::text::count;
use super::{Failure, describe, verdict};
use crate::Verdict;

/// How much of a buffer is compared at once.
const PORTION: u64 = 16 << 20;

/// Run a trace on two plugins or devices, and find the first kernel whose output differs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  maar diff app.trace --device 0 --reference-device 1 --tolerance 1e-5
  maar diff app.trace --plugin ./new_build.so
  maar diff app.trace --set disable=addresses

Exit status: 0 if no output differs, 1 if one does, 2 for an error.")]
pub(crate) struct Args {
    /// A trace from `maar run --record`
    file: PathBuf,
    #[command(flatten)]
    side: Side,
    #[command(flatten)]
    reference: Reference,
    #[command(flatten)]
    comparison: Comparison,
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let mut trace = Trace::checked(&args.file)?;
    let reference = args.reference.side();
    if reference == args.side {
        println!("Both sides are the same, so only a kernel whose output varies can differ.");
    }
    let result = run(&mut trace, [&reference, &args.side], args.comparison);
    drop(trace);
    verdict(result.map(|launches| println!("No output differs in {}.", count(launches, "launch"))))
}

/// Plays each call on the reference and on the other side, and compares what it wrote. Gives the
/// number of launches.
pub(super) fn run(trace: &mut Trace, sides: [&Side; 2], comparison: Comparison) -> Result<u64> {
    let mut players = sides.map(|side| Player::new(side, Options::default()));
    let (mut launches, mut bytes) = (0, [Vec::new(), Vec::new()]);
    trace.rewind(Some("Comparing"));
    while let Some(step) = trace.next()? {
        players.iter_mut().try_for_each(|player| player.play(trace, &step, &mut ()))?;
        launches += u64::from(step.kernel.is_some());
        for (argument, used) in step.uses.iter().enumerate().filter(|(_, used)| used.access.writes)
        {
            let region = written(&step, used);
            for portion in region.pieces(PORTION) {
                for (player, bytes) in players.iter().zip(&mut bytes) {
                    player.peek(&step, used.buffer, &portion, bytes)?;
                }
                let locate = |index| (source_offset(&portion, index as u64), used.access.element);
                if let Some(difference) = comparison.first_difference(&bytes[0], &bytes[1], locate)
                {
                    let names = players.each_ref().map(|player| player.device_names.join(", "));
                    let labels =
                        [format!("reference ({:?})", names[0]), format!("other ({:?})", names[1])];
                    let lines = comparison.report(&difference, [&labels[0], &labels[1]]);
                    let report = format!("{}\n{lines}", heading(&step, argument, launches));
                    return Err(Failure::Mismatch(step.entry.number, report).into());
                }
                // Each kernel gets equal input, so that tolerated differences don't add up.
                if bytes[0] != bytes[1] {
                    players[1].poke(&step, used.buffer, &portion, &bytes[0])?;
                }
            }
        }
    }
    players.iter().try_for_each(|player| player.sync(trace.calls()))?;
    Ok(launches)
}

/// The bytes of a buffer that a step may have written, as the source of a region.
fn written(step: &Step, used: &Use) -> Region {
    match &step.entry.call {
        Call::Write { region, .. } | Call::Copy { region, .. }
            if region.is_empty() || !rows_overlap(region) =>
        {
            reversed(&region.simplified())
        }
        _ => Region::contiguous(
            used.span.start - used.place.offset,
            0,
            used.span.end - used.span.start,
        ),
    }
}

fn heading(step: &Step, argument: usize, launch: u64) -> String {
    let (number, buffer) = (step.entry.number, step.uses[argument].buffer);
    match &step.kernel {
        Some(kernel) => format!(
            "First difference: kernel {kernel:?} in call {number} (launch {launch})\n  \
             output: buffer #{buffer}, its buffer argument {argument}"
        ),
        None => format!(
            "First difference: {}, which is no kernel\n  output: buffer #{buffer}",
            describe::title(step)
        ),
    }
}
