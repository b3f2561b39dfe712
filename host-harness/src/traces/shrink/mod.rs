//! `maar shrink`: cuts a failing trace down to the calls that the failure needs.
//!
//! Dropping a call changes what later reads should return, so any cut would seem to keep a
//! mismatch. Cuts are therefore either those that can't reach the read, or ones after which a
//! reference supplies the reads anew.

mod cut;
mod trial;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use self::cut::Calls;
use self::trial::{Ending, Mode};
use super::compare::Comparison;
use super::side::{Reference, Side};
use super::source::{Trace, is_same_file, shown};
use super::text::{self, count};
use crate::Verdict;

/// Cut a failing trace down to the calls that the failure needs
#[derive(clap::Args)]
#[command(after_help = "\
Give it the options with which `maar replay` fails: by a mismatch, a fault, a crash or a hang.
A mismatch shrinks furthest when the trace matches on the reference.

Examples:
  maar shrink app.trace -o small.trace --plugin ./new_build.so
  maar shrink app.trace -o small.trace --device 0 --reference-device 1

Exit status: 0 if it wrote a trace that fails, 1 if FILE doesn't fail, 2 for an error.")]
pub(crate) struct Args {
    /// A trace that fails
    file: PathBuf,
    /// Where to write the small trace
    #[arg(short, long, value_name = "SMALL")]
    output: PathBuf,
    #[command(flatten)]
    side: Side,
    #[command(flatten)]
    reference: Reference,
    #[command(flatten)]
    comparison: Comparison,
    /// Also make the calls that failed in the recording, and shrink a failure that recurs
    #[arg(long)]
    retry: bool,
    /// Count a replay that takes longer as a hang, and shrink that
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    #[arg(long, hide = true, requires = "trial_file")]
    trial: Option<Mode>,
    #[arg(long, hide = true)]
    trial_file: Option<PathBuf>,
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    if let (Some(mode), Some(file)) = (args.trial, &args.trial_file) {
        return trial::main(&args, mode, file).map(|()| Verdict::Passed);
    }
    ensure!(
        !is_same_file(&args.output, &args.file),
        "-o names the trace itself. Choose another file."
    );
    ensure!(
        !args.output.exists() || args.output.is_file(),
        "{} is not a regular file",
        shown(&args.output)
    );
    let best = Trace::checked(&args.file)?;
    let calls = best.calls();
    // Beside the output, so that each success can be renamed to it.
    let folder =
        args.output.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let scratch = tempfile::Builder::new().prefix(".maar-shrink").tempdir_in(folder);
    let scratch = scratch.with_context(|| format!("can't write to {}", shown(folder)))?;

    let _reservation = maar_host::output::Reservation::new(&args.output)
        .with_context(|| format!("can't write {}", shown(&args.output)))?;

    let bar = text::progress("Shrinking", calls);
    bar.enable_steady_tick(Duration::from_millis(200));
    let (start, limit) =
        (Instant::now(), args.timeout.map(|seconds| Duration::from_secs(seconds.into())));
    let failure = trial::spawn(Mode::Replay, &args.file, limit)?;
    let name = match &failure {
        Ending::Error(message) => bail!("{message}"),
        Ending::Passed => {
            drop(bar);
            println!("The trace replays without a failure, so there is nothing to shrink.");
            return Ok(Verdict::Failed);
        }
        Ending::Mismatch(_) => "mismatch".to_owned(),
        Ending::Fault(..) => "fault".to_owned(),
        Ending::Signal(signal) => format!("crash (signal {signal})"),
        Ending::Hang => "hang".to_owned(),
    };
    // A cut may make a kernel loop for ever.
    let limit = limit.unwrap_or(start.elapsed() * 10 + Duration::from_secs(10));
    let candidate = scratch.path().join("candidate.trace");
    let mut shrinker =
        Shrinker { args: &args, best, failure, limit, candidate, bar, trials: 1, wrote: false };
    let note = shrinker.run()?;
    shrinker.bar.finish_and_clear();
    ensure!(shrinker.wrote, "the {name} didn't recur in a second replay, so it can't be shrunk");
    let (left, trials) = (shrinker.best.calls(), count(shrinker.trials, "trial"));
    println!(
        "Cut {} down to {left} in {trials}. {} gives the same {name}.",
        count(calls, "call"),
        shown(&args.output)
    );
    print_kernels(&mut shrinker.best)?;
    note.iter().for_each(|note| println!("{note}"));
    Ok(Verdict::Passed)
}

fn print_kernels(trace: &mut Trace) -> Result<()> {
    let (mut launches, mut last) = (0, None);
    trace.rewind(None);
    while let Some(step) = trace.next()? {
        launches += u64::from(step.kernel.is_some());
        last = step.kernel.or(last);
    }
    match last {
        None => println!("It launches no kernel."),
        Some(kernel) if launches == 1 => println!("Its one launch is of kernel {kernel:?}."),
        Some(kernel) => println!("The last of its {launches} launches is of kernel {kernel:?}."),
    }
    Ok(())
}

struct Shrinker<'a> {
    args: &'a Args,
    /// The smallest trace that fails so far, and how it fails.
    best: Trace,
    failure: Ending,
    limit: Duration,
    candidate: PathBuf,
    bar: ProgressBar,
    trials: u64,
    wrote: bool,
}

impl Shrinker<'_> {
    /// Gives advice, if there is any.
    fn run(&mut self) -> Result<Option<&'static str>> {
        let Ending::Mismatch(read) = self.failure else {
            let last = if let Ending::Fault(call, _) = self.failure { call } else { u64::MAX };
            self.try_with(Mode::Replay, |number| number <= last)?;
            self.bisect(Mode::Replay)?;
            return Ok(None);
        };
        let calls = cut::slice(&mut self.best, read)?;
        // Where calls out of the read's reach matter, as to a missing barrier, keep them for now.
        if !self.attempt(Mode::Replay, &calls)?
            && !self.try_with(Mode::Replay, |number| number <= read)?
        {
            return Ok(None);
        }
        // The user's word that the reference is right is enough; the default must earn it.
        let reference = self.args.reference.side();
        let trusted = reference != self.args.side
            && (reference != Side::default()
                || trial::spawn(Mode::Reference, &self.args.output, Some(self.limit))?
                    == Ending::Passed);
        if !trusted
            || !(self.try_with(Mode::Isolate, |_| true)?
                || self.try_with(Mode::Refresh, |_| true)?)
        {
            return Ok(Some(
                "It keeps every call that the read depends on. To cut further, name a plugin, device \
                 or setting on which the trace matches, with the --reference options.",
            ));
        }
        self.bisect(Mode::Refresh)?;
        Ok(None)
    }

    /// Drops runs of calls, from long runs down to single calls.
    fn bisect(&mut self, mode: Mode) -> Result<()> {
        let mut length = self.best.calls().div_ceil(2);
        while length > 0 {
            let (mut end, before) = (self.best.calls(), self.best.calls());
            // From the end, because a call that is dropped frees those that made its arguments.
            while end > 0 {
                let start = end.saturating_sub(length);
                let calls = cut::closure(&mut self.best, |number| number <= start || end < number)?;
                if (calls.len() as u64) < self.best.calls() {
                    self.attempt(mode, &calls)?;
                }
                end = start.min(self.best.calls());
            }
            length = if length == 1 && self.best.calls() < before { 1 } else { length / 2 };
            length = length.min(self.best.calls());
        }
        Ok(())
    }

    fn try_with(&mut self, mode: Mode, wanted: impl Fn(u64) -> bool) -> Result<bool> {
        let calls = cut::closure(&mut self.best, wanted)?;
        self.attempt(mode, &calls)
    }

    /// Makes these calls the best trace, if they fail as it does.
    fn attempt(&mut self, mode: Mode, calls: &Calls) -> Result<bool> {
        let with_reads = mode == Mode::Replay && matches!(self.failure, Ending::Mismatch(_));
        cut::write(&mut self.best, calls, with_reads, &self.candidate)?;
        // Isolating waits for each kernel, so it may take any multiple of a replay.
        let limit = Some(self.limit).filter(|_| mode != Mode::Isolate);
        let ending = trial::spawn(mode, &self.candidate, limit)?;
        self.trials += 1;
        if !ending.is_like(&self.failure) {
            return Ok(false);
        }
        let output = &self.args.output;
        std::fs::rename(&self.candidate, output)
            .with_context(|| format!("can't write {}", shown(output)))?;
        (self.best, self.failure, self.wrote) = (Trace::quiet(output)?, ending, true);
        self.bar.set_position(self.bar.length().unwrap_or(0).saturating_sub(self.best.calls()));
        self.bar.set_message(format!("{} left", count(self.best.calls(), "call")));
        Ok(true)
    }
}
