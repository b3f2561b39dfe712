//! Trying a candidate. Each trial is a process of its own, because it may crash or hang.

use std::borrow::Cow;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use maar_host::Region;
use maar_host::abi::MaarStatus;
use maar_host::trace::{Call, Outcome, Writer};

use super::{Args, cut};
use crate::traces::model::{Step, Use};
use crate::traces::player::{Observer, Options, Player};
use crate::traces::replay::{self, Checker};
use crate::traces::side::Side;
use crate::traces::source::{PORTION, Trace};
use crate::traces::{Failure, diff};

/// Begins the line that holds a trial's ending, among whatever drivers print.
const MARK: &str = "maar trial: ";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Mode {
    /// Replays the candidate.
    Replay,
    /// Replays it on the reference.
    Reference,
    /// Gives its reads what the reference returns, then replays it.
    Refresh,
    /// Replaces it with the first call in which the sides differ, then replays that.
    Isolate,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Ending {
    Passed,
    /// In the call with this number.
    Mismatch(u64),
    Fault(u64, MaarStatus),
    Signal(i32),
    Hang,
    /// The trace couldn't be replayed, for this reason.
    Error(String),
}

impl Ending {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Mismatch(_), Self::Mismatch(_)) => true,
            (Self::Fault(_, status), Self::Fault(_, other)) => status == other,
            _ => self == other,
        }
    }
}

/// Runs `maar shrink` again with the user's options, as a trial of `file`.
pub(super) fn spawn(mode: Mode, file: &Path, limit: Option<Duration>) -> Result<Ending> {
    let mode = clap::ValueEnum::to_possible_value(&mode).context("no such mode")?;
    let mut output = tempfile::tempfile()?;
    let mut child = Command::new(std::env::current_exe()?)
        .args(["shrink", "--trial", mode.get_name(), "--trial-file"])
        .arg(std::path::absolute(file)?)
        .args(std::env::args_os().skip(2))
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .spawn()
        .context("can't start a trial")?;
    let start = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if limit.is_some_and(|limit| start.elapsed() > limit) {
            child.kill()?;
            child.wait()?;
            return Ok(Ending::Hang);
        }
        std::thread::sleep(Duration::from_millis(2));
    };
    let mut bytes = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().rev().find_map(|line| line.strip_prefix(MARK)).unwrap_or_default();
    Ok(match (maar_os::child::fatal_signal(status), &line.split(' ').collect::<Vec<_>>()[..]) {
        (_, ["mismatch", call]) => Ending::Mismatch(call.parse()?),
        (_, ["fault", call, status]) => Ending::Fault(call.parse()?, status.parse()?),
        (Some(signal), _) => Ending::Signal(signal),
        (_, ["passed"]) => Ending::Passed,
        _ => Ending::Error(text.trim().trim_start_matches("maar: ").to_owned()),
    })
}

/// The trial's own `main`.
pub(super) fn main(args: &Args, mode: Mode, file: &Path) -> Result<()> {
    // A hundred trials that crash must not leave a hundred core files, and one that hangs must not
    // outlive its parent.
    maar_os::child::leave_no_core_file();
    maar_os::child::end_with_parent();
    let reference = args.reference.side();
    if matches!(mode, Mode::Refresh | Mode::Isolate) {
        let (mut trace, new) = (Trace::checked(file)?, file.with_extension("new"));
        let mut writer = cut::create(&new)?;
        let player = Player::new(&reference, Options::default());
        if mode == Mode::Refresh {
            refresh(&mut trace, player, &mut writer)?;
        } else {
            let found = diff::run(&mut trace, [&reference, &args.side], args.comparison);
            let Some(Failure::Mismatch(call, _)) =
                found.err().and_then(|error| error.downcast().ok())
            else {
                bail!("no call's output differs");
            };
            isolate(&mut trace, call, player, &mut writer)?;
        }
        writer.finish()?;
        std::fs::rename(new, file)?;
    }
    let side: &Side = if mode == Mode::Reference { &reference } else { &args.side };
    let mut player = Player::new(side, Options { retry: args.retry, ..Options::default() });
    let result =
        replay::run(&mut Trace::checked(file)?, &mut player, &mut Checker::new(args.comparison));
    match result.err().map(anyhow::Error::downcast).transpose()? {
        None => println!("\n{MARK}passed"),
        Some(Failure::Mismatch(call, _)) => println!("\n{MARK}mismatch {call}"),
        Some(Failure::Fault(call, status, _)) => println!("\n{MARK}fault {call} {status}"),
    }
    Ok(())
}

impl Observer for Writer {
    fn read(&mut self, _trace: &mut Trace, _step: &Step, _at: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.more_data(bytes)?)
    }
}

/// Copies a trace, with the reads that `player` gives.
fn refresh(trace: &mut Trace, mut player: Player, writer: &mut Writer) -> Result<()> {
    trace.rewind(None);
    while let Some(step) = trace.next()? {
        cut::begin(trace, &step, false, writer)?;
        player.play(trace, &step, writer)?;
        cut::end(&step, writer)?;
    }
    Ok(())
}

/// Writes one call of a trace, between what its buffers hold on `player` before it and after it.
fn isolate(trace: &mut Trace, call: u64, mut player: Player, writer: &mut Writer) -> Result<()> {
    let needed = cut::closure(trace, |number| number == call)?;
    let mut bytes = Vec::new();
    trace.rewind(None);
    while let Some(step) = trace.next()?.filter(|step| step.entry.number <= call) {
        let mut uses: Vec<&Use> = step.uses.iter().filter(|_| step.entry.number == call).collect();
        uses.sort_by_key(|used| (used.buffer, !used.access.writes));
        uses.dedup_by_key(|used| used.buffer);
        let mut capture = |player: &Player, writer: &mut Writer, used: &Use, call: Call| {
            writer.call(step.entry.target, &call)?;
            for portion in Region::contiguous(0, 0, used.place.bytes).pieces(PORTION) {
                player.peek(
                    (step.entry.target, step.entry.number),
                    used.buffer,
                    &portion,
                    &mut bytes,
                )?;
                writer.more_data(&bytes)?;
            }
            anyhow::Ok(writer.outcome(&Outcome::success(0))?)
        };
        for used in &uses {
            let contents =
                Call::Contents { buffer: used.buffer, offset: 0, bytes: used.place.bytes };
            capture(&player, writer, used, contents)?;
        }
        player.play(trace, &step, &mut ())?;
        if needed.contains(&step.entry.number) {
            cut::begin(trace, &step, false, writer)?;
            cut::end(&step, writer)?;
        }
        for used in uses.iter().filter(|used| used.access.writes) {
            let region = Cow::Owned(Region::contiguous(0, 0, used.place.bytes));
            capture(&player, writer, used, Call::Read { buffer: used.buffer, region })?;
        }
    }
    Ok(())
}
