//! Errors, which are the host's.

pub(crate) use maar_host::{Error, Result};
use maar_plugin_abi::{MAAR_OK, MaarError, MaarStatus, read};
use std::fmt::Display;
use std::io::Write;

/// Returns an error about the caller's input. Where Halide has a code of its own for it, that comes
/// first, and is the error's status: Halide's codes are negative, and Maar's positive.
macro_rules! bail {
    ($code:ident: $message:literal) => {
        return Err($crate::abi::error::Error::new($crate::abi::types::Code::$code as i32, $message))
    };
    ($($message:tt)*) => {
        return Err($crate::abi::error::invalid(format_args!($($message)*)))
    };
}
pub(crate) use bail;

#[cold]
pub(crate) fn invalid(message: std::fmt::Arguments) -> Error {
    Error::new(maar_plugin_abi::MAAR_INVALID_ARGUMENT, message.to_string())
}

pub(crate) trait Within {
    /// Says where the error arose.
    fn within(self, place: impl Display) -> Self;
}

impl Within for Error {
    #[cold]
    fn within(self, place: impl Display) -> Self {
        Self::new(self.status, format!("{place}: {}", self.message))
    }
}

/// Prints what the user must learn and no caller can be told.
pub(crate) fn notify(message: impl Display) {
    // Unlike `eprintln`, this doesn't panic when standard error is closed.
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// Runs one of the functions of maar_halide.h that give a status.
///
/// # Safety
/// `error` is null or writable.
pub(crate) unsafe fn status(
    error: *mut MaarError,
    body: impl FnOnce() -> Result<()>,
) -> MaarStatus {
    let Err(failure) = maar_host::catch(body) else { return MAAR_OK };
    // SAFETY: the caller passes null or a writable `error`.
    unsafe { read::report(error, &failure.message) };
    failure.status
}
