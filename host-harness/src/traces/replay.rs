//! `maar replay`: runs a trace again and compares every read.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use maar_host::trace::Call;

use super::compare::Comparison;
use super::model::{Step, Writer};
use super::player::{Observer, Options, Player};
use super::regions::{rows_overlap, source_offset};
use super::side::Side;
use super::source::{Trace, is_same_file};
use super::text::{count, escaped};
use super::{Failure, describe, verdict};
use crate::Verdict;

/// A mismatch shows where a result is wrong, and not why.
const ADVICE: &str = "\
The cause may be any earlier kernel. `maar replay --check` finds one that strays from its buffers,
and `maar diff` the first whose output differs between two devices.";

/// A timed run reads this far ahead with its clock stopped.
const CALLS_AHEAD: usize = 50_000;
const BYTES_AHEAD: u64 = 256 << 20;

/// Run a trace again, and compare every read with the recording
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  maar replay app.trace
  maar replay app.trace --device 1 --tolerance 1e-5
  maar replay app.trace --check
  maar replay app.trace --repeat 20 --profile

Exit status: 0 if all reads match; 1 for a mismatch or a fault of the device;
2 for a file that can't be used, or a device that lacks what the trace needs.")]
pub(crate) struct Args {
    /// A trace from `maar run --record`
    file: PathBuf,
    #[command(flatten)]
    side: Side,
    #[command(flatten)]
    comparison: Comparison,
    /// Run it N times, and print how long a run takes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Also make the calls that failed in the recording, to see whether they fail again
    #[arg(long)]
    retry: bool,
    /// Make kernels check their accesses, as `maar run --check` does. A CUDA trace then runs on Vulkan
    #[arg(long, value_name = "KINDS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "all", value_parser = crate::check_kinds)]
    check: Option<String>,
    /// Print a table of GPU time by kernel and by copy. Commands then run one at a time
    #[arg(long)]
    profile: bool,
    /// Write a timeline for ui.perfetto.dev. Commands then run one at a time
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
}

pub(crate) fn main(mut args: Args) -> Result<Verdict> {
    let mut trace = Trace::open(&args.file)?;
    print_notes(&mut trace, args.retry || args.check.is_some())?;
    let warm = args.repeat.is_some_and(|runs| runs > 1);
    args.side.settings.extend(args.check.take().map(|kinds| ("check".to_owned(), kinds)));
    let mut player = Player::new(&args.side, Options { retry: args.retry, warm, unzeroed: false });
    if args.profile {
        player.scope.start_profile()?;
    }
    let mut checker = Checker::new(args.comparison);
    if let Some(timeline) = &args.timeline {
        ensure!(
            !is_same_file(timeline, &args.file),
            "--timeline names the trace itself. Choose another file."
        );
        // A mistyped plugin must not cost the old timeline.
        args.side.plugin.as_ref().map(maar_host::find_plugin).transpose()?;
        player.scope.start_timeline(timeline)?;
    }
    let result = match args.repeat {
        None => run(&mut trace, &mut player, &mut checker).map(|()| Vec::new()),
        Some(runs) => time(&mut trace, &mut player, &mut checker, runs),
    };
    let calls = trace.calls();
    // This takes the progress bar off the terminal.
    drop(trace);
    if args.timeline.is_some() {
        // After a lost device this fails too, and the first failure says more.
        let stopped = player.scope.stop_timeline();
        if result.is_ok() {
            stopped?;
        }
    }
    if args.profile {
        println!("{}", player.scope.stop_profile()?);
    }
    verdict(result.map(|times| {
        let names: Vec<_> = player.device_names.iter().map(|name| format!("{name:?}")).collect();
        let devices = if names.is_empty() { "no device".to_owned() } else { names.join(" and ") };
        let runs = times.len().max(1) as u64;
        let (compared, others) = (checker.compared / runs, checker.uncompared / runs);
        println!(
            "Replayed {} on {devices}: {} compared, all match.",
            count(calls, "call"),
            count(compared, "read")
        );
        if others > 0 {
            println!(
                "Not compared: {} with no recorded data, or with overlapping rows.",
                count(others, "read")
            );
        }
        print_times(times);
    }))
}

/// Checks the whole file, and says what is unusual about it before a call may crash.
fn print_notes(trace: &mut Trace, retry: bool) -> Result<()> {
    let (mut failed, mut first_failure, mut last) = (0, None, None);
    while let Some(step) = trace.next()? {
        if let Some(end) = step.entry.outcome.as_ref().filter(|_| step.entry.value().is_none()) {
            failed += 1;
            first_failure.get_or_insert_with(|| {
                format!("{}: {}", describe::title(&step), escaped(&end.message))
            });
        }
        last = Some(step);
    }
    if let Some(first) = first_failure.filter(|_| !retry) {
        println!(
            "Skipping {} that failed in the recording (see --retry), first {first}",
            count(failed, "call")
        );
    }
    if trace.broke_off() {
        let place = last.map_or("before its first call".to_owned(), |step| {
            format!(
                "{} {}",
                if step.entry.outcome.is_none() { "in" } else { "after" },
                describe::title(&step)
            )
        });
        println!("The recording broke off {place}. Replaying up to there.");
    }
    Ok(())
}

pub(super) fn run(
    trace: &mut Trace,
    player: &mut Player,
    observer: &mut dyn Observer,
) -> Result<()> {
    trace.rewind(Some("Replaying"));
    while let Some(step) = trace.next()? {
        player.play(trace, &step, observer)?;
    }
    player.sync(trace.calls())
}

/// Times runs, leaving out the time to read the file and to compare.
fn time(
    trace: &mut Trace,
    player: &mut Player,
    checker: &mut Checker,
    runs: u32,
) -> Result<Vec<Duration>> {
    let (mut times, mut steps, mut whole) = (Vec::new(), Vec::new(), false);
    let bar = super::text::progress("Replaying", u64::from(runs) * trace.calls());
    for _ in 0..runs {
        let mut time = Duration::ZERO;
        checker.time = Duration::ZERO;
        trace.rewind(None);
        let mut played = 0;
        while played < trace.calls() {
            if !whole {
                read_ahead(trace, &mut steps)?;
                whole = steps.len() as u64 == trace.calls();
            }
            let Some(last) = steps.last() else { break };
            let start = Instant::now();
            steps.iter().try_for_each(|step| player.play(trace, step, checker))?;
            // Otherwise the device would work on while the clock is stopped.
            player.sync(last.entry.number)?;
            time += start.elapsed();
            played = last.entry.number;
            bar.inc(steps.len() as u64);
        }
        times.push(time.saturating_sub(checker.time));
        player.reset()?;
    }
    Ok(times)
}

fn read_ahead(trace: &mut Trace, steps: &mut Vec<Step>) -> Result<()> {
    steps.clear();
    let mut bytes = 0;
    while steps.len() < CALLS_AHEAD && bytes < BYTES_AHEAD {
        let Some(mut step) = trace.next()? else { break };
        if step.entry.data.len() <= BYTES_AHEAD {
            trace.load_ahead(&mut step)?;
        }
        bytes += step.entry.data.len() + step.weight();
        steps.push(step);
    }
    Ok(())
}

fn print_times(mut times: Vec<Duration>) {
    let milliseconds = |time: Duration| format!("{:.3} ms", time.as_secs_f64() * 1e3);
    let Some((first, later)) = times.split_first_mut() else { return };
    println!("First run, with start-up and compilation: {}", milliseconds(*first));
    later.sort();
    if let (Some(least), Some(most)) = (later.first(), later.last()) {
        let [median, least, most] = [later[later.len() / 2], *least, *most].map(milliseconds);
        println!(
            "{}: median {median}, min {least}, max {most}",
            count(later.len() as u64, "later run")
        );
    }
}

/// Compares each read with the recording.
pub(super) struct Checker {
    comparison: Comparison,
    compared: u64,
    uncompared: u64,
    time: Duration,
}

impl Checker {
    pub(super) fn new(comparison: Comparison) -> Self {
        Self { comparison, compared: 0, uncompared: 0, time: Duration::ZERO }
    }
}

impl Observer for Checker {
    fn read(&mut self, trace: &mut Trace, step: &Step, at: u64, found: &[u8]) -> Result<()> {
        let (Call::Read { buffer, region }, [used]) = (&step.entry.call, &step.uses[..]) else {
            return Ok(());
        };
        if step.entry.data.is_empty() || rows_overlap(region) {
            self.uncompared += u64::from(at == 0);
            return Ok(());
        }
        self.compared += u64::from(at == 0);
        let start = Instant::now();
        let expected = trace.data(step, at..at + found.len() as u64)?;
        let writer = |offset: u64| {
            step.writers.iter().rfind(|w| w.span.contains(&(used.place.offset + offset)))
        };
        let difference = self.comparison.first_difference(expected, found, |index| {
            let offset = source_offset(region, at + index as u64);
            (offset, writer(offset).and_then(|writer| writer.element))
        });
        self.time += start.elapsed();
        let Some(difference) = difference else { return Ok(()) };
        let report = format!(
            "Mismatch in {} of buffer #{buffer}\n  last meant to write there: {}\n{}\n{ADVICE}",
            describe::title(step),
            origin(writer(difference.offset)),
            self.comparison.report(&difference, ["recorded", "replayed"]),
        );
        Err(Failure::Mismatch(step.entry.number, report).into())
    }
}

fn origin(writer: Option<&Writer>) -> String {
    match writer {
        None => "no recent call".to_owned(),
        Some(Writer { call, launch: None, .. }) => format!("call {call}, which is no kernel"),
        Some(Writer { call, launch: Some((launch, kernel)), .. }) => {
            let copied =
                if call == launch { String::new() } else { format!(", copied by call {call}") };
            format!("kernel {kernel:?} in call {launch}{copied}")
        }
    }
}
