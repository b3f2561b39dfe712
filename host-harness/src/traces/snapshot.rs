//! `maar snapshot`: holds a folder of traces to their stored command streams.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use maar_host::output::Output;
use maar_host::trace::Reader;
use similar::TextDiff;

use super::commands::{self, Scheduler};
use super::source::{Trace, shown};
use super::text::{count, escaped};
use crate::Verdict;

/// A snapshot's file is named as its trace, and then this.
const EXTENSION: &str = "commands";
/// The first line of a snapshot, before the version of its text form.
const HEADING: &str = "maar commands ";
const VERSION: &str = "1";
/// Begins the second line, which names the scheduler. The first release wrote no such line.
const MAKER: &str = "made by ";
/// A longer diff is cut short.
const SHOWN_LINES: usize = 200;

/// Check that each trace in a folder still gives its stored command stream. It needs no GPU
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  maar run --record traces/blur.trace -- python blur.py
  maar snapshot traces --update    Write traces/blur.trace.commands, for you to commit
  maar snapshot traces             In CI: print a diff and exit with 1 if it has changed")]
pub(crate) struct Args {
    /// A folder of traces
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Store the command streams as they are now, and remove those whose trace is gone
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    scheduler: Scheduler,
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let unreadable = || format!("can't read the folder {}", shown(&args.folder));
    let files =
        args.folder.read_dir().and_then(|files| files.map(|file| Ok(file?.path())).collect());
    let files: BTreeSet<PathBuf> = files.with_context(unreadable)?;
    let traces: Vec<_> = files.iter().filter(|file| is_trace(file)).collect();
    ensure!(
        !traces.is_empty(),
        "{} holds no trace. Make one with `maar run --record`.",
        shown(&args.folder)
    );

    let maker = args.scheduler.version()?;
    let (mut changed, mut unusable) = (0, 0);
    for trace in &traces {
        match check(trace, &args, &maker) {
            Ok(same) => changed += u64::from(!same),
            Err(error) => {
                let (name, cause) = (format!("{}: ", shown(trace)), format!("{error:#}"));
                println!("error    {name}{}", cause.trim_start_matches(&name));
                unusable += 1;
            }
        }
    }
    for orphan in
        files.iter().filter(|file| is_snapshot(file) && !files.contains(&file.with_extension("")))
    {
        if args.update {
            std::fs::remove_file(orphan)
                .with_context(|| format!("can't remove {}", shown(orphan)))?;
        }
        println!(
            "{} {}: its trace is gone",
            if args.update { "removed " } else { "extra   " },
            shown(orphan)
        );
        changed += 1;
    }
    ensure!(unusable == 0, "{} could not be checked", count(unusable, "trace"));
    let traces = count(traces.len() as u64, "trace");
    if args.update || changed == 0 {
        println!("{traces}, {} changed.", count(changed, "snapshot"));
        return Ok(Verdict::Passed);
    }
    println!(
        "{traces}, {} out of date. If that is intended, run again with --update.",
        count(changed, "snapshot")
    );
    Ok(Verdict::Failed)
}

/// A damaged trace must fail the check, not drop out of it, so names count as well as contents.
fn is_trace(file: &Path) -> bool {
    use maar_host::trace::Error::{Empty, Foreign, Io, NoFile};
    file.extension().is_some_and(|extension| extension == "trace")
        || snapshot_of(file).is_file()
        || !matches!(Reader::open(file), Err(Empty | Foreign | Io(_) | NoFile))
}

fn is_snapshot(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == EXTENSION)
        && file.is_file()
        && read(file).is_ok_and(|text| text.starts_with(HEADING))
}

fn snapshot_of(trace: &Path) -> PathBuf {
    let mut name = trace.as_os_str().to_owned();
    name.push(format!(".{EXTENSION}"));
    name.into()
}

/// A snapshot's text as we wrote it, without what editors and Git add or change: a byte order mark,
/// line ends, trailing spaces and blank lines.
fn read(file: &Path) -> std::io::Result<String> {
    let bytes = std::fs::read(file)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let lines = text.split(['\n', '\r']).map(str::trim_end).filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

/// A stored snapshot, cut into its parts.
struct Snapshot<'a> {
    text: &'a str,
    version: Option<&'a str>,
    maker: Option<&'a str>,
    commands: &'a str,
}

impl<'a> Snapshot<'a> {
    fn parse(text: &'a str) -> Self {
        let mut commands = text;
        let mut take_line = |start: &str| {
            let rest = commands.strip_prefix(start)?;
            let line;
            (line, commands) = rest.split_once('\n').unwrap_or((rest, ""));
            Some(line)
        };
        let (version, maker) = (take_line(HEADING), take_line(MAKER));
        Self { text, version, maker, commands }
    }

    fn holds(&self, commands: &str) -> bool {
        self.version == Some(VERSION) && self.commands == commands
    }
}

/// Gives whether the stored snapshot was right.
fn check(path: &Path, args: &Args, maker: &str) -> Result<bool> {
    let mut trace = Trace::checked(path)?;
    let mut now = String::new();
    trace.rewind(Some("Scheduling"));
    args.scheduler.stream(&mut trace, |command| {
        now.extend([&commands::line(&command), "\n"]);
        Ok(())
    })?;

    let file = snapshot_of(path);
    let text = match read(&file) {
        Ok(text) => Some(text),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => bail!("can't read {}: {error}", shown(&file)),
    };
    let stored = text.as_deref().map(Snapshot::parse);
    let same = stored.as_ref().is_some_and(|stored| stored.holds(&now));
    let same_maker = stored.as_ref().is_some_and(|stored| stored.maker == Some(maker));
    match stored {
        _ if args.update && !(same && same_maker) => {
            let text = format!("{HEADING}{VERSION}\n{MAKER}{maker}\n{now}");
            Output::open(&file)
                .and_then(|output| output.replace(text.as_bytes()))
                .with_context(|| format!("can't write {}", shown(&file)))?;
            println!("wrote    {}", shown(&file));
        }
        _ if same => println!("ok       {}", shown(path)),
        None => println!("missing  {}", shown(&file)),
        Some(Snapshot { version: Some(version), .. }) if version != VERSION => {
            bail!("its snapshot has version {version:?}; this Maar reads {VERSION}. Update Maar.")
        }
        Some(stored) => {
            println!("changed  {}", shown(path));
            // Another maker is no part of the difference.
            let line = stored.maker.map_or(String::new(), |name| format!("{MAKER}{name}\n"));
            print_diff(stored.text, &format!("{HEADING}{VERSION}\n{line}{now}"));
            if stored.version.is_some() && !same_maker {
                println!(
                    "The snapshot was made by {}, and this is {maker}. So the difference may come \
                     from another version's scheduler, and not from the program. To take today's, \
                     run again with --update on the traces that the snapshots were made from.",
                    stored.maker.map_or("an earlier Maar".into(), escaped)
                );
            }
        }
    }
    Ok(same)
}

fn print_diff(stored: &str, now: &str) {
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(stored, now);
    let text = diff.unified_diff().header("stored", "now").to_string();
    let mut lines = text.lines();
    lines.by_ref().take(SHOWN_LINES).for_each(|line| println!("{}", escaped(line)));
    match lines.count() as u64 {
        0 => {}
        rest => println!("... and {}", count(rest, "more line")),
    }
}
