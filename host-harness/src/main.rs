//! The `maar` command.
//!
//! Each subcommand is a module with an `Args` struct, whose doc comments are its help, and a
//! `main` that returns a [`Verdict`] or an error. Only this file prints errors and exits.

// First, so that the modules below get its macros.
#[macro_use]
mod print;

mod config;
mod conform;
mod devices;
mod doctor;
mod installation;
mod run;
mod soak;
mod traces;
mod worker;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A GPU runtime that JIT compilers load as a plugin.
#[derive(Parser)]
#[command(name = "maar", version, after_help = GETTING_STARTED)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const GETTING_STARTED: &str = "\
Getting started:
  maar devices                                  List the GPUs and their Halide targets
  maar run -- python app.py                     Run an unchanged program on Maar
  maar run --profile -- python app.py           See where its time goes
  maar run --record app.trace -- python app.py  Record it
  maar replay app.trace                         Run the recording again, on any machine

Exit status: 0 for success, 1 for a check that failed, 2 for an error.
`maar run` passes on its command's status. MAAR_LOG=debug prints a log.";

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Devices(devices::Args),
    Doctor(doctor::Args),
    Replay(traces::replay::Args),
    Show(traces::show::Args),
    Diff(traces::diff::Args),
    Shrink(traces::shrink::Args),
    Snapshot(traces::snapshot::Args),
    Conform(conform::Args),
    Soak(soak::Args),
    Config(config::Args),
}

/// What a subcommand found when it ran to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    /// Exit status 0.
    Passed,
    /// Exit status 1: a mismatch or a failed case, which the subcommand has printed.
    Failed,
    /// The status of the command that `maar run` ran.
    Status(u8),
}

fn main() -> ExitCode {
    // Rust ignores SIGPIPE, which would make `maar show | head` panic.
    maar_os::signals::end_on_broken_pipe();

    let result = match Cli::try_parse() {
        Ok(cli) => run(cli.command),
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => {
            print::note(help.print());
            Ok(Verdict::Passed)
        }
    };
    match print::finish().and(result) {
        Ok(Verdict::Passed) => ExitCode::SUCCESS,
        Ok(Verdict::Failed) => ExitCode::from(1),
        Ok(Verdict::Status(status)) => ExitCode::from(status),
        Err(error) => {
            eprintln!("maar: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(command: Command) -> anyhow::Result<Verdict> {
    // A write past `ulimit -f` then fails as one to a full disk does. `maar run` would pass this on.
    if !matches!(command, Command::Run(_)) {
        maar_os::signals::ignore_size_signal();
    }
    match command {
        Command::Run(args) => run::main(args),
        Command::Devices(args) => devices::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Replay(args) => traces::replay::main(args),
        Command::Show(args) => traces::show::main(args),
        Command::Diff(args) => traces::diff::main(args),
        Command::Shrink(args) => traces::shrink::main(args),
        Command::Snapshot(args) => traces::snapshot::main(args),
        Command::Conform(args) => conform::main(args),
        Command::Soak(args) => soak::main(args),
        Command::Config(args) => config::main(args),
    }
}

/// The value of `--check`.
fn check_kinds(text: &str) -> Result<String, &'static str> {
    let known = text.split(',').all(|kind| ["all", "bounds", "unwritten", "races"].contains(&kind));
    known.then(|| text.to_owned()).ok_or("use all, or any of bounds, unwritten and races")
}
