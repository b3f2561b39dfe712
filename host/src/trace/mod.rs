//! The trace format, which `docs/trace-format.md` specifies.
//!
//! A trace is a list of calls, each with its data and its outcome. [`Writer`] turns them into a
//! stream of records and [`Reader`] turns that back; neither one's memory grows with the trace.

mod call;
mod chunks;
mod compressor;
mod format;
mod journal;
mod reader;
mod spill;
#[cfg(test)]
mod tests;
mod writer;

pub use call::{Call, Launch, Outcome, Pairs};
pub use reader::{Blob, Entry, Reader};
pub use writer::Writer;

/// The version of the format that this build writes, and the latest that it reads.
pub const VERSION: u32 = 1;

/// Why a trace can't be read or written. The text is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("a trace must be a regular file, not a folder, a pipe or a device")]
    NoFile,
    #[error("the file is empty")]
    Empty,
    #[error("the file is not a Maar trace")]
    Foreign,
    #[error("the trace has format version {0}; this Maar reads version {VERSION}. Update Maar.")]
    NewerVersion(u32),
    #[error("the trace holds a kind of record that only a newer Maar knows. Update Maar.")]
    NewerRecord,
    #[error("the trace is truncated: it ends after {0} bytes. Copy the whole file again.")]
    Truncated(u64),
    #[error("the trace is damaged: {0}")]
    Damaged(String),
    #[error("{what} takes {bytes} bytes; a trace allows {limit}")]
    TooLarge { what: &'static str, bytes: u64, limit: u64 },
    #[error("another run is writing it. Choose another file.")]
    Busy,
    #[error("the recording belongs to the process that this one was forked from")]
    Forked,
    #[error("the recording was stopped by an earlier error")]
    Stopped,
}
