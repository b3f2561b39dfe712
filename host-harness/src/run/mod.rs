//! `maar run`: an unchanged program, with `libmaar.so` preloaded.
//!
//! The work is done inside the program, which gets its options as `MAAR_*` variables.

mod outputs;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use maar_os::child;

use crate::{Verdict, installation};
use outputs::Outputs;

/// Run an unchanged Halide, TVM or tinygrad program on Maar
///
/// The command keeps its streams, signals and exit status, and its child processes run on Maar
/// too. The first process to use a GPU writes the trace or timeline to FILE; each other one writes
/// its own beside it, with its process id in the name.
#[derive(clap::Args)]
#[command(
    verbatim_doc_comment,
    override_usage = "maar run [OPTIONS] -- COMMAND...",
    after_help = "\
Examples:
  maar run -- python app.py
  HL_JIT_TARGET=host-vulkan maar run --profile -- ./app
  HL_JIT_TARGET=host-cuda maar run --cuda-on vulkan -- ./app
  maar run --check -- python app.py
  maar run --record app.trace -- python app.py

The program must compile for a vulkan or cuda target; `maar devices` suggests one.
Exit status: the command's; 126 or 127 if it can't be run or found; 2 for a bad option."
)]
pub(crate) struct Args {
    /// Use this plugin: vulkan, cuda, null, one on MAAR_PLUGIN_PATH, or a file
    #[arg(long, value_name = "NAME|PATH")]
    plugin: Option<PathBuf>,
    /// Serve Halide's cuda target from this API. With vulkan, it needs no NVIDIA GPU
    #[arg(long, value_name = "API", value_parser = ["cuda", "vulkan"])]
    cuda_on: Option<String>,
    /// Make kernels check their accesses, and fail the launch that is at fault. Slow
    ///
    /// KINDS is all, or any of bounds, unwritten and races, with commas. Bounds are always checked.
    #[arg(long, value_name = "KINDS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "all", value_parser = crate::check_kinds)]
    check: Option<String>,
    /// Write the counters of all processes, added up, as a JSON object
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Record a trace for `maar replay`. It holds the program's kernels and data
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Write a timeline of calls, copies and kernels, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// Print a table of GPU time by kernel and by copy to stderr at the end
    #[arg(long)]
    profile: bool,
    /// Swap the plugin under the running program whenever its file is rebuilt
    #[arg(long)]
    watch: bool,
    /// The program and its arguments
    // The `--` is required, or `--record ./app x` would overwrite the program.
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn main(args: Args) -> Result<Verdict> {
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).env("MAAR_TVM", "1").env("MAAR_TINYGRAD", "1");
    child::preload(&mut command, &installation::library_dir()?, installation::LIBRARY)?;
    if let Some(plugin) = &args.plugin {
        // Check it now: the program may swallow the error, or change its folder.
        command.env("MAAR_PLUGIN", maar_host::Plugin::load(plugin)?.path());
    }
    if let Some(api) = &args.cuda_on {
        command.env("MAAR_CUDA_ON", api);
    }
    if let Some(kinds) = &args.check {
        command.env("MAAR_CHECK", kinds);
    }
    if args.watch {
        command.env("MAAR_WATCH", "1");
    }

    let outputs = Outputs::prepare(&args, &mut command)?;
    if outputs.is_empty() {
        return Ok(not_started(&args, &child::become_command(command)));
    }
    let status = match child::supervise(command) {
        Ok(status) => status,
        Err(error) => return Ok(not_started(&args, &error)),
    };
    match outputs.finish() {
        Err(error) if status.success() => return Err(error),
        // The command's own failure matters more.
        Err(error) => eprintln!("maar: {error:#}"),
        Ok(()) => {}
    }
    Ok(Verdict::Status(child::end_like(status)))
}

/// Gives the status that a shell would.
fn not_started(args: &Args, error: &io::Error) -> Verdict {
    eprintln!("maar: can't run {:?}: {error}", args.command[0]);
    Verdict::Status(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
