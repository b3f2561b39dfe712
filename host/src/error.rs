//! Failures, as the ABI reports them.

use crate::abi::{MAAR_INTERNAL, MAAR_INVALID_ARGUMENT, MAAR_IO_ERROR, MaarStatus, read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

/// A failed call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// One of the ABI's `MAAR_*` codes, never `MAAR_OK`.
    pub status: MaarStatus,
    pub message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    pub fn new(status: MaarStatus, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn io(verb: &str, path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::new(MAAR_IO_ERROR, format!("can't {verb} {}: {cause}", path.display()))
    }

    /// Says what was being done.
    pub(crate) fn during(self, what: impl std::fmt::Display) -> Self {
        Self::new(self.status, format!("{what}: {}", self.message))
    }
}

impl From<read::BadArgument> for Error {
    fn from(bad: read::BadArgument) -> Self {
        Self::new(MAAR_INVALID_ARGUMENT, bad.0)
    }
}

impl From<crate::abi::settings::BadValue> for Error {
    fn from(bad: crate::abi::settings::BadValue) -> Self {
        Self::new(MAAR_INVALID_ARGUMENT, bad.to_string())
    }
}

/// Turns a panic into an error, for code that C calls.
#[doc(hidden)]
#[inline]
pub fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Error::new(MAAR_INTERNAL, format!("a bug in Maar: {text}")))
    })
}
