//! Takes the place of the standard printing macros, which panic on a full disk.

use std::fmt::Arguments;
use std::io::{self, Write};
use std::sync::OnceLock;

use anyhow::{Result, bail};

static FAILURE: OnceLock<io::Error> = OnceLock::new();

macro_rules! println {
    ($($text:tt)*) => { $crate::print::line(format_args!($($text)*)) };
}

macro_rules! eprintln {
    ($($text:tt)*) => { $crate::print::remark(format_args!($($text)*)) };
}

/// A failure lets the subcommand end as usual, and [`finish`] reports it.
pub(crate) fn line(text: Arguments) {
    if FAILURE.get().is_none() {
        note(writeln!(io::stdout(), "{text}"));
    }
}

/// There is nowhere to report a failure.
pub(crate) fn remark(text: Arguments) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Takes the outcome of a write to standard output.
pub(crate) fn note(written: io::Result<()>) {
    if let Err(error) = written {
        FAILURE.get_or_init(|| error);
    }
}

/// Fails if any output was lost.
pub(crate) fn finish() -> Result<()> {
    note(io::stdout().flush());
    FAILURE.get().map_or(Ok(()), |error| bail!("can't write to standard output: {error}"))
}
