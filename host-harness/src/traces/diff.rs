//! `maar diff`: runs a trace on two sides, and finds the first kernel whose output differs.

use std::hash::{DefaultHasher, Hasher};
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
use super::strays::{PORTION, Watch};
use super::text::count;
use super::{Failure, describe, verdict};
use crate::Verdict;

/// Run a trace on two plugins or devices, and find the first kernel whose output differs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  maar diff app.trace --device 0 --reference-device 1 --tolerance 1e-5
  maar diff app.trace --plugin ./new_build.so
  maar diff app.trace --set disable=addresses

Exit status: 0 if no output or read differs; 1 if one does, or if a kernel changes a buffer that
is not its output; 2 for an error.")]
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

/// Plays each call on the reference and on the other side, and compares what it wrote or read. Gives
/// the number of launches.
pub(super) fn run(trace: &mut Trace, sides: [&Side; 2], comparison: Comparison) -> Result<u64> {
    let players = sides.map(|side| Player::new(side, Options::default()));
    let mut pair = Pair { players, comparison, watch: Watch::default(), launches: 0 };
    trace.rewind(Some("Comparing"));
    let (mut spoilt, mut difference, mut last) = (None, None, 0);
    while spoilt.is_none() && difference.is_none() {
        let Some(step) = trace.next()? else { break };
        last = step.entry.number;
        spoilt = pair.watch.before(&step, &pair.players)?;
        if spoilt.is_none() {
            difference = pair.step(trace, &step)?;
        }
    }
    let Pair { players, watch, launches, .. } = pair;
    players.iter().try_for_each(|player| player.sync(last))?;
    // A stray write comes first, since it may be why a later result differs.
    let spoilt = if spoilt.is_some() { spoilt } else { watch.finish(&players, last)? };
    drop(players);
    match (spoilt, difference) {
        (Some(spoilt), _) => Err(spoilt.blame(trace, sides)?.into()),
        (_, Some(report)) => Err(Failure::Mismatch(last, report).into()),
        _ => Ok(launches),
    }
}

struct Pair {
    players: [Player; 2],
    comparison: Comparison,
    watch: Watch,
    launches: u64,
}

impl Pair {
    /// Gives the report of a difference.
    fn step(&mut self, trace: &mut Trace, step: &Step) -> Result<Option<String>> {
        self.players.iter_mut().try_for_each(|player| player.play(trace, step, &mut ()))?;
        self.launches += u64::from(step.kernel.is_some());
        let (place, mut bytes) = ((step.entry.target, step.entry.number), [Vec::new(), Vec::new()]);
        for (argument, used) in step.uses.iter().enumerate() {
            let is_read = matches!(step.entry.call, Call::Read { .. });
            if !used.access.writes && !is_read && (step.kernel.is_none() || self.watch.covers(used))
            {
                continue;
            }
            let (region, mut hasher) = (reached(step, used), DefaultHasher::new());
            for portion in region.pieces(PORTION) {
                for (player, bytes) in self.players.iter().zip(&mut bytes) {
                    player.peek(place, used.buffer, &portion, bytes)?;
                }
                let locate = |index| (source_offset(&portion, index as u64), used.access.element);
                if let Some(difference) =
                    self.comparison.first_difference(&bytes[0], &bytes[1], locate)
                {
                    let names =
                        self.players.each_ref().map(|player| player.device_names.join(", "));
                    let labels =
                        [format!("reference ({:?})", names[0]), format!("other ({:?})", names[1])];
                    let lines = self.comparison.report(&difference, [&labels[0], &labels[1]]);
                    return Ok(Some(format!(
                        "{}\n{lines}",
                        heading(step, argument, self.launches)
                    )));
                }
                // Each kernel gets equal input, so that tolerated differences don't add up.
                if bytes[0] != bytes[1] && !is_read {
                    self.players[1].poke(step, used.buffer, &portion, &bytes[0])?;
                }
                hasher.write(&bytes[0]);
            }
            if !is_read {
                self.watch.add(step, used, region, hasher.finish());
            }
        }
        Ok(None)
    }
}

/// The bytes of a buffer that a step may have written or read, as the source of a region.
fn reached(step: &Step, used: &Use) -> Region {
    match &step.entry.call {
        Call::Read { region, .. } => region.simplified(),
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
        _ if !step.uses[argument].access.writes => format!(
            "First difference: what {} reads, though no output differed\n  input: buffer #{buffer}\n\
             A kernel may have strayed from its buffers, which `maar replay --check` shows.",
            describe::title(step)
        ),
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
