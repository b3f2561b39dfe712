//! `maar show`: prints what a trace holds.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use maar_host::abi::{MAAR_FORMAT_PTX, MAAR_FORMAT_SPIRV, MAAR_FORMAT_WGSL};
use maar_host::trace::Call;
use serde_json::{Value, json};

use super::commands::{self, Scheduler};
use super::model::Step;
use super::source::{PORTION, Trace, shown};
use super::{describe, text};
use crate::Verdict;

/// The summary names at most this many devices, and this many kernels.
const LISTED: usize = 1000;

/// Print a trace's summary and calls, or the command stream that they turn into
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  maar show app.trace | less
  maar show app.trace --commands
  maar show app.trace --extract kernels

#N stands for the buffer, program, kernel or device that call N made.")]
#[command(group = clap::ArgGroup::new("stream").args(["plugin", "device", "settings"]).multiple(true).requires("commands"))]
pub(crate) struct Args {
    /// A trace from `maar run --record`
    file: PathBuf,
    /// Print only the summary
    #[arg(long, conflicts_with_all = ["commands", "extract"])]
    summary: bool,
    /// Print the command stream: batches, copies, barriers with their reason, and dispatches
    #[arg(long, conflicts_with = "extract")]
    commands: bool,
    /// Print one JSON object
    #[arg(long, conflicts_with = "extract")]
    json: bool,
    /// Write each program to DIR/program-N.spv or .ptx, and list its kernels
    #[arg(long, value_name = "DIR")]
    extract: Option<PathBuf>,
    #[command(flatten, next_help_heading = "With --commands")]
    scheduler: Scheduler,
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let mut trace = Trace::open(&args.file)?;
    let mut summary = Summary::default();
    let read = summary.gather(&mut trace);
    // On a terminal the output itself shows progress.
    trace.rewind((!std::io::stdout().is_terminal()).then_some("Printing"));
    let out = &mut BufWriter::new(std::io::stdout());
    if args.json || args.commands || args.summary || args.extract.is_some() || summary.calls == 0 {
        read?;
    }
    let mut separator = "";
    let mut item = |out: &mut dyn Write, value: Value| {
        write!(out, "{}\n{}", std::mem::replace(&mut separator, ","), text::json(&value))
    };
    if let Some(folder) = &args.extract {
        extract(&mut trace, folder, out)?;
    } else if args.json {
        write!(out, "{{\"summary\":{}", text::json(&summary.json(&trace)))?;
        if args.commands {
            write!(out, ",\n\"commands\":[")?;
            args.scheduler.stream(&mut trace, |command| Ok(item(out, command)?))?;
        } else if !args.summary {
            write!(out, ",\n\"calls\":[")?;
            while let Some(step) = trace.next()? {
                item(out, describe::json(&step))?;
            }
        }
        writeln!(out, "{}}}", if args.summary { "" } else { "\n]" })?;
    } else if args.commands {
        args.scheduler
            .stream(&mut trace, |command| Ok(writeln!(out, "{}", commands::line(&command))?))?;
    } else {
        summary.print(&trace, out)?;
        if !args.summary {
            writeln!(out)?;
            // In a damaged file this lists the calls that can be read, and then fails.
            while let Some(step) = trace.next()? {
                writeln!(out, "{}", describe::line(&step, summary.devices.len() > 1))?;
            }
        }
    }
    out.flush()?;
    Ok(Verdict::Passed)
}

#[derive(Default)]
struct Summary {
    calls: u64,
    failed_calls: u64,
    launches: u64,
    programs: u64,
    buffers: u64,
    reads: u64,
    written_bytes: u64,
    read_bytes: u64,
    swaps: u64,
    /// The call that ends what was captured at a start in mid-run.
    start: Option<u64>,
    /// The last call, if it has no result.
    in_progress: Option<String>,
    plugins: HashMap<u64, String>,
    devices: BTreeMap<u64, Value>,
    /// Launches by kernel.
    kernels: BTreeMap<String, u64>,
}

impl Summary {
    fn gather(&mut self, trace: &mut Trace) -> Result<()> {
        while let Some(step) = trace.next()? {
            self.calls += 1;
            self.in_progress = step.entry.outcome.is_none().then(|| describe::title(&step));
            if step.entry.value().is_some() {
                self.add(&step);
            } else {
                self.failed_calls += u64::from(step.entry.outcome.is_some());
            }
        }
        Ok(())
    }

    fn add(&mut self, step: &Step) {
        let maar_host::trace::Entry { number, target, ref call, ref data, .. } = step.entry;
        let short = |name: &str| text::short(name).to_owned();
        match call {
            Call::Start => self.start = Some(number),
            Call::UseModule { plugin, .. } if self.plugins.len() < LISTED => {
                _ = self.plugins.insert(number, short(plugin))
            }
            Call::Swap { .. } => self.swaps += 1,
            Call::OpenDevice { index, .. } if self.devices.len() < LISTED => {
                let device =
                    json!({"number": number, "plugin": self.plugins.get(&target), "index": index});
                self.devices.insert(number, device);
            }
            Call::Properties { properties } => {
                let Some(device) = self.devices.get_mut(&target) else { return };
                for (key, value) in properties.iter() {
                    if ["name", "driver_name", "driver_info"].contains(&&key[..])
                        && device[key].is_null()
                    {
                        device[key] = short(value).into();
                    }
                }
            }
            Call::Allocate { .. } | Call::WrapBuffer { .. } => self.buffers += 1,
            Call::CreateProgram { .. } => self.programs += 1,
            Call::Write { .. } | Call::Contents { .. } => self.written_bytes += data.len(),
            Call::Read { .. } => {
                (self.reads, self.read_bytes) = (self.reads + 1, self.read_bytes + data.len())
            }
            Call::Run(_) => {
                self.launches += 1;
                let name = short(step.kernel.as_deref().unwrap_or_default());
                if self.kernels.len() < LISTED || self.kernels.contains_key(&name) {
                    *self.kernels.entry(name).or_default() += 1;
                }
            }
            _ => {}
        }
    }

    fn json(&self, trace: &Trace) -> Value {
        json!({
            "file_bytes": trace.file_bytes(),
            "finished": !trace.is_unfinished(),
            "calls": self.calls,
            "failed_calls": self.failed_calls,
            "launches": self.launches,
            "programs": self.programs,
            "buffers": self.buffers,
            "reads": self.reads,
            "written_bytes": self.written_bytes,
            "read_bytes": self.read_bytes,
            "swaps": self.swaps,
            "start": self.start,
            "devices": self.devices.values().collect::<Vec<_>>(),
            "kernels": self.kernels,
        })
    }

    fn print(&self, trace: &Trace, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "File:      {} bytes", trace.file_bytes())?;
        for (number, device) in &self.devices {
            let [name, plugin, driver] =
                ["name", "plugin", "driver_info"].map(|key| text::json(&device[key]));
            let driver = if device["driver_info"].is_null() {
                String::new()
            } else {
                format!(", driver {driver}")
            };
            writeln!(out, "Device:    #{number} {name}, plugin {plugin}{driver}")?;
        }
        writeln!(out, "Calls:     {}, of which {} failed", self.calls, self.failed_calls)?;
        writeln!(out, "Buffers:   {}", self.buffers)?;
        writeln!(out, "Programs:  {}", self.programs)?;
        writeln!(out, "Written:   {} bytes", self.written_bytes)?;
        writeln!(
            out,
            "Read:      {} bytes in {}",
            self.read_bytes,
            text::count(self.reads, "read")
        )?;
        writeln!(out, "Launches:  {}", self.launches)?;
        for (name, launches) in &self.kernels {
            writeln!(out, "  {launches:>7}  {name:?}")?;
        }
        if self.swaps > 0 {
            writeln!(out, "Swaps:     {}", self.swaps)?;
        }
        if let Some(start) = self.start {
            writeln!(
                out,
                "The recording began in mid-run. The calls before {start} rebuild what was live."
            )?;
        }
        if trace.broke_off() {
            let place = self
                .in_progress
                .as_ref()
                .map_or(format!("after call {}", self.calls), |call| format!("in {call}"));
            writeln!(out, "The recording broke off {place}.")?;
        }
        Ok(())
    }
}

/// Files are named by call numbers, never by text from the trace.
fn extract(trace: &mut Trace, folder: &Path, out: &mut dyn Write) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("can't create {}", shown(folder)))?;
    while let Some(step) = trace.next()? {
        match &step.entry.call {
            &Call::CreateProgram { format } => {
                let code = trace.data(&step, 0..PORTION)?;
                let (extension, code) = match format {
                    MAAR_FORMAT_SPIRV => ("spv", code),
                    MAAR_FORMAT_PTX => ("ptx", code.strip_suffix(&[0]).unwrap_or(code)),
                    MAAR_FORMAT_WGSL => ("wgsl", code.strip_suffix(&[0]).unwrap_or(code)),
                    _ => ("bin", code),
                };
                let path = folder.join(format!("program-{}.{extension}", step.entry.number));
                std::fs::write(&path, code)
                    .with_context(|| format!("can't write {}", shown(&path)))?;
                writeln!(out, "{}", shown(&path))?;
            }
            Call::CreateKernel { program, name, .. } => {
                writeln!(out, "  kernel {name:?} of program-{program}")?
            }
            _ => {}
        }
    }
    Ok(())
}
